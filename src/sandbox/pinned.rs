//! System calls whose pointer arguments come from one read-only page.
//!
//! seccomp cannot follow a pointer but can compare it. So the permitted `open_how` values and
//! constant strings sit at fixed addresses, and the filter allows only those addresses.

use std::ffi::{CStr, CString};
use std::io;
use std::mem::{MaybeUninit, offset_of};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use libc::{SYS_openat2, SYS_statx, syscall};
use rustix::fs::{AtFlags, RenameFlags, Statx, StatxAttributes, StatxTimestamp};
use rustix::io::{Errno, Result};

use super::checked;
use crate::policy::path::MAX_NAME;
use crate::util::failpoint;
use crate::wire::{Identity, Kind, Meta, Time};

/// Low, so that the filter can confine `munmap` and `mremap` to what lies above.
const ADDRESS: usize = 0x10_0000;
/// The largest page size in use.
const LENGTH: usize = 64 * 1024;
/// The kernel may ignore an address's top byte, so a tagged address could name the page.
const TAGGED_ADDRESSES: u64 = 1 << 56;
/// A scoped `openat2` fails with `EAGAIN` whenever anything on the system is renamed.
const OPEN_TRIES: usize = 64;

#[derive(Clone, Copy, Debug)]
pub enum How {
    /// `O_PATH` on the name itself, even a link.
    Path,
    /// `O_PATH` on a folder.
    Parent,
    Folder,
    Read,
    Update,
    Append,
    /// A new file, as open as the umask allows.
    Create,
    /// A new file for the owner alone.
    Private,
}

const HOW_NAMES: [&str; 8] = [
    "path", "parent", "folder", "read", "update", "append", "create", "private",
];

#[repr(C)]
struct Page {
    /// `struct open_how`: flags, mode, resolve.
    hows: [[u64; 3]; 8],
    empty: [u8; 1],
    dot: [u8; 2],
    temp: [u8; MAX_NAME + 1],
    name: [u8; MAX_NAME + 1],
}

/// A path argument.
#[derive(Clone, Copy, Debug)]
pub enum Name<'a> {
    /// The worker's temp file.
    Temp,
    /// A one-file grant's file.
    Granted,
    Other(&'a [u8]),
}

/// A name in a folder.
pub type At<'a> = (BorrowedFd<'a>, Name<'a>);

#[derive(Clone, Copy)]
pub struct Pinned(&'static Page);

fn hows(may_read: bool) -> [[u64; 3]; 8] {
    let resolve = if failpoint::is_on(failpoint::PLAIN_OPEN) {
        0
    } else {
        libc::RESOLVE_BENEATH | libc::RESOLVE_NO_SYMLINKS
    };
    let how = |flags: i32, mode| [flags as u64, mode, resolve];
    // O_NONBLOCK, because a FIFO would block the open; the type is checked afterwards.
    let careful = libc::O_NONBLOCK | libc::O_NOCTTY;
    let access = if may_read {
        libc::O_RDWR
    } else {
        libc::O_WRONLY
    };
    let new = libc::O_CREAT | libc::O_EXCL | access;
    [
        how(libc::O_PATH | libc::O_NOFOLLOW, 0),
        how(libc::O_PATH | libc::O_DIRECTORY, 0),
        how(libc::O_RDONLY | libc::O_DIRECTORY, 0),
        how(libc::O_RDONLY | careful, 0),
        how(libc::O_RDWR | careful, 0),
        how(libc::O_RDWR | libc::O_APPEND | careful, 0),
        how(new, 0o666),
        how(new, 0o600),
    ]
}

fn terminated(name: &[u8]) -> io::Result<[u8; MAX_NAME + 1]> {
    let mut field = [0; MAX_NAME + 1];
    field[..MAX_NAME]
        .get_mut(..name.len())
        .ok_or(Errno::NAMETOOLONG)?
        .copy_from_slice(name);
    Ok(field)
}

/// Whether this kernel has `mseal`, which came with Linux 6.10.
pub fn has_mseal() -> bool {
    // SAFETY: sealing no bytes changes nothing.
    unsafe { syscall(libc::SYS_mseal, 0usize, 0usize, 0usize) == 0 }
}

/// The value of an `@name` in `worker.toml`.
pub fn address_of(name: &str) -> Option<u64> {
    let offset = match name {
        "null" => return Some(0),
        "tagged_addresses" => return Some(TAGGED_ADDRESSES),
        "above_page" => LENGTH,
        "empty" => offset_of!(Page, empty),
        "dot" => offset_of!(Page, dot),
        "temp" => offset_of!(Page, temp),
        "name" => offset_of!(Page, name),
        _ => {
            let name = name.strip_prefix("how_")?;
            let index = HOW_NAMES.iter().position(|how| *how == name)?;
            offset_of!(Page, hows) + index * size_of::<[u64; 3]>()
        }
    };
    Some((ADDRESS + offset) as u64)
}

/// Opens `path` beneath `folder` as a worker would, for the spawner, whose filter pins nothing.
pub fn open_unpinned(folder: BorrowedFd, path: &[u8], how: How) -> Result<OwnedFd> {
    open(folder, &c_string(path)?, &hows(false)[how as usize])
}

fn open(folder: BorrowedFd, path: &CStr, how: &[u64; 3]) -> Result<OwnedFd> {
    for _ in 0..OPEN_TRIES {
        // SAFETY: both pointers are valid for the call, and the size is that of `how`.
        let result =
            unsafe { syscall(SYS_openat2, folder.as_raw_fd(), path.as_ptr(), how, 24usize) };
        match checked(result) {
            Err(Errno::AGAIN | Errno::INTR) => {}
            // SAFETY: the kernel has just given us this descriptor, and nothing else owns it.
            other => return other.map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }),
        }
    }
    Err(Errno::AGAIN)
}

fn c_string(path: &[u8]) -> Result<CString> {
    CString::new(if path.is_empty() { b"." } else { path }).map_err(|_| Errno::INVAL)
}

/// Describes an open file. `empty` must be an empty string.
pub fn describe(file: BorrowedFd, empty: &CStr) -> Result<Meta> {
    let mut buffer = MaybeUninit::<Statx>::zeroed();
    let fd = file.as_raw_fd();
    let flags = libc::AT_EMPTY_PATH;
    let mask = libc::STATX_BASIC_STATS | libc::STATX_BTIME;
    // SAFETY: the string is terminated and the buffer has the size that the kernel writes.
    checked(unsafe { syscall(SYS_statx, fd, empty.as_ptr(), flags, mask, &mut buffer) })?;
    // SAFETY: the struct holds only integers and started out zeroed.
    Ok(meta_of(&unsafe { buffer.assume_init() }))
}

pub fn meta_of(stat: &Statx) -> Meta {
    let time = |stamp: StatxTimestamp| Time {
        seconds: stamp.tv_sec,
        nanos: stamp.tv_nsec,
    };
    Meta {
        kind: match u32::from(stat.stx_mode) & libc::S_IFMT {
            libc::S_IFREG => Kind::File,
            libc::S_IFDIR => Kind::Folder,
            libc::S_IFLNK => Kind::Link,
            _ => Kind::Other,
        },
        identity: Identity {
            device: libc::makedev(stat.stx_dev_major, stat.stx_dev_minor),
            inode: stat.stx_ino,
        },
        size: stat.stx_size,
        mode: u32::from(stat.stx_mode) & 0o7777,
        owner: stat.stx_uid,
        group: stat.stx_gid,
        links: stat.stx_nlink,
        is_mounted: stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT),
        modified: time(stat.stx_mtime),
        changed: time(stat.stx_ctime),
        accessed: time(stat.stx_atime),
        created: (stat.stx_mask & libc::STATX_BTIME != 0).then(|| time(stat.stx_btime)),
    }
}

impl Pinned {
    /// Maps the page for the rest of the process's life.
    pub fn map(temp: &[u8], name: &[u8], may_read: bool) -> io::Result<Pinned> {
        let page = Page {
            hows: hows(may_read),
            empty: [0],
            dot: *b".\0",
            temp: terminated(temp)?,
            name: terminated(name)?,
        };
        let writable = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
        // SAFETY: MAP_FIXED_NOREPLACE never replaces a mapping. The new one is aligned and large
        // enough for a `Page`, is written before it turns read-only, and is never unmapped.
        unsafe {
            let mapped = libc::mmap(ADDRESS as *mut _, LENGTH, writable, flags, -1, 0);
            if mapped as usize != ADDRESS {
                return Err(io::Error::last_os_error());
            }
            mapped.cast::<Page>().write(page);
            checked(libc::mprotect(mapped, LENGTH, libc::PROT_READ))?;
            // The filter alone keeps the page in place. `mseal` is a second lock, where the kernel
            // has it.
            syscall(libc::SYS_mseal, mapped, LENGTH, 0usize);
            Ok(Pinned(&*mapped.cast::<Page>()))
        }
    }

    /// rustix hands a `&CStr` to the kernel as it is, so its wrappers keep these addresses.
    fn string(field: &'static [u8]) -> &'static CStr {
        CStr::from_bytes_until_nul(field).unwrap_or_default()
    }

    fn with<T>(self, name: Name, call: impl FnOnce(&CStr) -> Result<T>) -> Result<T> {
        match name {
            Name::Temp => call(Pinned::string(&self.0.temp)),
            Name::Granted => call(Pinned::string(&self.0.name)),
            Name::Other(path) => call(&c_string(path)?),
        }
    }

    pub fn open(self, folder: BorrowedFd, name: Name, how: How) -> Result<OwnedFd> {
        self.with(name, |name| open(folder, name, &self.0.hows[how as usize]))
    }

    pub fn stat(self, file: BorrowedFd) -> Result<Meta> {
        describe(file, Pinned::string(&self.0.empty))
    }

    /// `link` was opened with `How::Path`.
    pub fn read_link(self, link: BorrowedFd) -> Result<Vec<u8>> {
        rustix::fs::readlinkat(link, Pinned::string(&self.0.empty), Vec::new())
            .map(CString::into_bytes)
    }

    pub fn rename(self, from: At, to: At, overwrite: bool) -> Result<()> {
        let mut flags = RenameFlags::empty();
        flags.set(RenameFlags::NOREPLACE, !overwrite);
        self.rename_with(from, to, flags)
    }

    pub fn rename_with(self, from: At, to: At, flags: RenameFlags) -> Result<()> {
        failpoint::crash_point();
        self.with(from.1, |old| {
            self.with(to.1, |new| {
                rustix::fs::renameat_with(from.0, old, to.0, new, flags)
            })
        })
    }

    pub fn unlink(self, folder: BorrowedFd, name: Name, is_folder: bool) -> Result<()> {
        failpoint::crash_point();
        let mut flags = AtFlags::empty();
        flags.set(AtFlags::REMOVEDIR, is_folder);
        self.with(name, |name| rustix::fs::unlinkat(folder, name, flags))
    }

    pub fn link_temp_to(self, folder: BorrowedFd, target: &[u8]) -> Result<()> {
        rustix::fs::symlinkat(target, folder, Pinned::string(&self.0.temp))
    }

    /// Gives the temp file a second name in the same folder.
    pub fn link_temp_as(self, folder: BorrowedFd, name: Name) -> Result<()> {
        let temp = Pinned::string(&self.0.temp);

        self.with(name, |name| {
            rustix::fs::linkat(folder, temp, folder, name, AtFlags::empty())
        })
    }

    /// Watches `folder`, or the granted file. Returns the watch descriptor.
    pub fn watch(self, inotify: BorrowedFd, folder: Option<BorrowedFd>, mask: u32) -> Result<i32> {
        let flags = rustix::fs::inotify::WatchFlags::from_bits_retain(mask | libc::IN_DONT_FOLLOW);
        let name = match folder {
            Some(folder) => rustix::process::fchdir(folder).map(|()| &self.0.dot[..])?,
            None => &self.0.name[..],
        };
        rustix::fs::inotify::add_watch(inotify, Pinned::string(name), flags)
    }
}
