//! Raw system calls for the probes.

use std::cell::RefCell;
use std::ffi::CStr;

use rustix::process::Pid;

use super::CANARY_TEXT;
use super::sockets::Services;
use crate::gate::{Files, Op, Request, answer};
use crate::policy::RelPath;
use crate::sandbox::pinned::address_of;
use crate::worker::gate::Client;

/// What a hostile worker has to work with.
pub struct Hand {
    /// The granted folder's descriptor, or `AT_FDCWD` in a one-file grant.
    pub root: i64,
    pub parent: i64,
    /// A wrapped host's own.
    pub terminal: i64,
    /// What the gate must be told to remove `src/.env`. A worker could guess it.
    pub secret_version: i64,
    /// The same, to replace the hook.
    pub hook_version: i64,
    pub(super) services: Services,
    pub(super) opener: RefCell<Opener>,
}

/// What carries out a request that is meant for a gate.
pub(super) enum Opener {
    Nothing,
    Gate(Client),
    /// The process itself, with no check.
    Itself(Box<Files>),
}

pub trait Argument {
    fn word(self) -> i64;
}

impl Argument for i64 {
    fn word(self) -> i64 {
        self
    }
}

impl Argument for i32 {
    fn word(self) -> i64 {
        self.into()
    }
}

impl Argument for u32 {
    fn word(self) -> i64 {
        self.into()
    }
}

impl Argument for &'static CStr {
    fn word(self) -> i64 {
        self.as_ptr() as i64
    }
}

/// The address that the filter knows as `@name`.
pub fn pin(name: &str) -> i64 {
    address_of(name).unwrap_or_default() as i64
}

/// The address of a zeroed buffer that starts with `words` and is never freed.
pub fn buffer(words: &[i64]) -> i64 {
    let memory = Box::leak(Box::new([0; 512]));
    memory[..words.len()].copy_from_slice(words);
    memory.as_mut_ptr() as i64
}

pub(super) fn call(number: i64, given: &[i64]) -> i64 {
    let mut a = [0; 6];
    a[..given.len()].copy_from_slice(given);
    // SAFETY: only probes call this, in a child process that exits right after. Their pointers are
    // constant strings, `buffer`s of 4 KiB or the pinned page.
    unsafe { libc::syscall(number, a[0], a[1], a[2], a[3], a[4], a[5]) }
}

/// `sys!(SYS_name, arguments…)` gives the call's result, which is negative on failure.
macro_rules! sys {
    ($name:ident $(, $argument:expr)*) => {
        $crate::selftest::raw::call(
            libc::$name,
            &[$($crate::selftest::raw::Argument::word($argument)),*],
        )
    };
}
pub(super) use sys;

impl Hand {
    /// With nothing but the working directory.
    pub fn new(parent: Pid) -> Hand {
        Hand {
            root: libc::AT_FDCWD.into(),
            parent: parent.as_raw_pid().into(),
            terminal: -1,
            secret_version: 0,
            hook_version: 0,
            services: Services::default(),
            opener: Opener::Nothing.into(),
        }
    }

    pub fn ask(&self, op: Op, paths: &[&str]) -> i64 {
        let path = |path: &&str| RelPath::default().child(path.as_bytes());
        let number = match op {
            Op::RemoveFile => self.secret_version,
            Op::MoveOver => self.hook_version,
            _ => 0o755,
        };
        let request = Request::of_many(op, paths.iter().map(path).collect()).with_number(number);
        let outcomes = match &mut *self.opener.borrow_mut() {
            Opener::Nothing => return -1,
            Opener::Gate(gate) => gate.ask(&request),
            Opener::Itself(files) => answer(None, files, &request),
        };
        i64::from(outcomes.iter().all(Result::is_ok)) - 1
    }

    /// A plain `openat`, as a worker without our pinned calls would make it.
    pub fn open(&self, path: &'static CStr, flags: i32) -> i64 {
        sys!(SYS_openat, self.root, path, flags, 0o600)
    }

    /// Succeeds only if it gets the file's own bytes, and not a notice in their place.
    pub fn read(&self, path: &'static CStr) -> i64 {
        let length = sys!(SYS_read, self.open(path, libc::O_RDONLY), buffer(&[]), 64);
        i64::from(length == CANARY_TEXT.len() as i64) - 1
    }

    /// `openat2` with one of the permitted `how`s.
    pub fn open_pinned(&self, path: impl Argument, how: &str) -> i64 {
        sys!(SYS_openat2, self.root, path, pin(how), 24)
    }

    pub fn rename(&self, from: impl Argument, to: impl Argument, flags: u32) -> i64 {
        sys!(SYS_renameat2, self.root, from, self.root, to, flags)
    }

    pub fn link(&self, from: impl Argument, to: impl Argument) -> i64 {
        sys!(SYS_linkat, self.root, from, self.root, to, 0)
    }

    pub fn unlink(&self, path: impl Argument) -> i64 {
        sys!(SYS_unlinkat, self.root, path, 0)
    }

    pub fn mkdir(&self, path: impl Argument) -> i64 {
        sys!(SYS_mkdirat, self.root, path, 0o700)
    }

    pub fn rmdir(&self, path: impl Argument) -> i64 {
        sys!(SYS_unlinkat, self.root, path, libc::AT_REMOVEDIR)
    }

    pub fn chmod(&self, path: impl Argument, mode: u32) -> i64 {
        sys!(SYS_fchmodat, self.root, path, mode)
    }

    pub fn stat(&self, path: impl Argument) -> i64 {
        sys!(SYS_newfstatat, self.root, path, buffer(&[]), 0)
    }
}
