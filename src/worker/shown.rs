//! A worker cannot make a file in memory. So while a `Blanked` lives, `read_at` answers for its
//! descriptor from the bytes that were scanned, and no code that reads has to know.

use std::cell::RefCell;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::rc::Rc;

thread_local! {
    /// The descriptor of this thread's `Blanked`, and what is shown of it.
    pub static SHOWN: RefCell<Option<(RawFd, Rc<[u8]>)>> = const { RefCell::new(None) };
}

/// What a read of `file` must give in place of the bytes on disk, if anything.
pub fn instead(file: BorrowedFd, offset: u64, length: usize) -> Option<Vec<u8>> {
    SHOWN.with_borrow(|shown| {
        let (descriptor, bytes) = shown.as_ref()?;
        (*descriptor == file.as_raw_fd()).then(|| part(bytes, offset, length))
    })
}

/// Up to `length` of `bytes`, from `offset`.
pub fn part(bytes: &[u8], offset: u64, length: usize) -> Vec<u8> {
    let rest = bytes.get(offset as usize..).unwrap_or_default();
    rest[..length.min(rest.len())].to_vec()
}
