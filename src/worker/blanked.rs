//! A file that may hold a credential, as the peer gets it.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::rc::Rc;

use super::Context;
use super::fs::read_at;
use super::shown::{SHOWN, part};
use crate::credentials::{self, MAX_BYTES, MUST_STAY, WAY_OUT};
use crate::policy::{Ops, RelPath};
use crate::sandbox::pinned::How;
use crate::wire::spawn::Role;
use crate::wire::{Place, WorkerError};

/// Keep it for as long as the file is read for the peer. A thread has one at a time.
#[must_use]
pub struct Blanked {
    real: Vec<u8>,
    shown: Rc<[u8]>,
}

fn too_large() -> WorkerError {
    WorkerError::TooLarge(format!(
        "it may hold a credential, and is over the {MAX_BYTES} bytes that are looked through; \
         {WAY_OUT}"
    ))
}

/// A privileged worker undoes, which needs the real bytes.
pub fn applies(context: &Context, path: &RelPath) -> bool {
    let Context { fs, policy, .. } = context;
    fs.role == Role::Worker
        && fs.ops.contains(Ops::READ)
        && policy.rules.blanks(&context.folder_path.join(path))
}

/// Whether the file at `path` holds a credential, or is too large to tell.
pub fn holds_credential(context: &Context, path: &RelPath) -> bool {
    applies(context, path) && has_credential_inside(context, path)
}

/// The same, whatever the file's name.
pub fn has_credential_inside(context: &Context, path: &RelPath) -> bool {
    let Ok(file) = context.fs.open_file(path, How::Read) else {
        return false;
    };
    match read_whole(context, file.as_fd()) {
        Ok(bytes) => credentials::blank(&bytes).is_some(),
        Err(_) => true,
    }
}

pub fn read_whole(context: &Context, file: BorrowedFd) -> Result<Vec<u8>, WorkerError> {
    let size = context.fs.pinned.stat(file)?.size;
    if size > MAX_BYTES as u64 {
        return Err(too_large());
    }
    read_at(file, 0, size as usize)
}

/// Refuses to delete, replace or rename a file with a credential.
pub fn check_removal(context: &Context, path: &RelPath) -> Result<(), WorkerError> {
    if must_stay(context, path) {
        return Err(WorkerError::Credential(format!("{MUST_STAY}; {WAY_OUT}")));
    }
    Ok(())
}

/// Whether deleting the file would lose a credential. What an installed package ships is not the
/// user's.
pub fn must_stay(context: &Context, path: &RelPath) -> bool {
    let rules = &context.policy.rules;
    holds_credential(context, path) && !rules.is_in_package(&context.folder_path.join(path))
}

/// `old` after a write of `bytes` at `offset`.
fn patched(old: &[u8], offset: usize, bytes: &[u8]) -> Vec<u8> {
    let mut new = old.to_vec();
    new.resize(old.len().max(offset + bytes.len()), 0);
    new[offset..offset + bytes.len()].copy_from_slice(bytes);
    new
}

impl Blanked {
    /// `None` for a file that is served as it is.
    pub fn serve(
        context: &Context,
        path: &RelPath,
        file: BorrowedFd,
    ) -> Result<Option<Blanked>, WorkerError> {
        if !applies(context, path) {
            return Ok(None);
        }
        let real = read_whole(context, file)?;
        let shown = Rc::from(credentials::blank(&real).unwrap_or_else(|| real.clone()));
        SHOWN.set(Some((file.as_raw_fd(), Rc::clone(&shown))));
        Ok(Some(Blanked { real, shown }))
    }

    /// What to write at `place` for the peer's `bytes`, so that each credential stays.
    pub fn put_back(&self, place: Place, bytes: Vec<u8>) -> Result<Vec<u8>, WorkerError> {
        let shown = &self.shown[..];
        if shown == self.real {
            return Ok(bytes);
        }
        let offset = match place {
            Place::Whole => 0,
            Place::At(offset) | Place::Restore { offset, .. } => offset as usize,
            Place::End => shown.len(),
        };
        if offset.saturating_add(bytes.len()) > MAX_BYTES {
            return Err(too_large());
        }
        let refused = |refusal| WorkerError::Credential(format!("{refusal}; or {WAY_OUT}"));
        if place == Place::Whole {
            return credentials::put_back(&self.real, &bytes).map_err(refused);
        }
        let written = patched(shown, offset, &bytes);
        let whole = credentials::put_back(&self.real, &written).map_err(refused)?;
        let bytes = part(&whole, offset as u64, bytes.len());
        if patched(&self.real, offset, &bytes) != whole {
            let message = "the write would move a part of a credential; write the whole file";
            return Err(WorkerError::Credential(message.into()));
        }
        Ok(bytes)
    }
}

impl Drop for Blanked {
    fn drop(&mut self) {
        SHOWN.set(None);
    }
}
