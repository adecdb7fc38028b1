//! Answers the calls that a command's filter holds for its supervisor.
//!
//! The command can change a path after it has been read here. So nothing rests on a call that goes
//! on: Landlock judges that one afresh. What is done here is done on our own descriptor.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, Timespec, Timestamps};
use rustix::io::Errno;

use super::CommandConfinement;
use super::advice::{Refusal, Refusals};
use super::notify::{Answer, Call, Listener};
use super::readable::ReadableGrants;
use crate::policy::AbsPath;
use crate::run::descendants;
use crate::sandbox::pinned::describe;
use crate::wire::Kind;
use crate::wire::packet::socket_pair;

/// Opening this gives a wrapped host a connection to its session.
pub const ATTACH_PATH: &str = "/dev/grantfs";
const AT_CWD: u64 = libc::AT_FDCWD as u64;
/// Names that would lead to our own process, and what they mean in the caller's folder in `/proc`.
const OWN_NAMES: [(&str, &str); 6] = [
    ("/proc/self/", ""),
    ("/proc/thread-self/", ""),
    ("/dev/fd", "fd"),
    ("/dev/stdin", "fd/0"),
    ("/dev/stdout", "fd/1"),
    ("/dev/stderr", "fd/2"),
];

pub struct Calls<'a> {
    pub grants: ReadableGrants<'a>,
    confinement: &'a CommandConfinement,
    pub refusals: Refusals,
    /// Our ends of new connections, for a wrapped host. `None` where there are none to be had.
    pub connections: Option<Vec<OwnedFd>>,
    /// Landlock lets a wrapped host read these for good, so after a revocation we must refuse them.
    pub programs: BTreeSet<AbsPath>,
}

/// What a path led to.
struct Found {
    handle: OwnedFd,
    path: AbsPath,
}

fn own_name(handle: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", handle.as_raw_fd())
}

/// Looks `path` up as the caller would from the descriptor `start`. An empty one is `start` itself.
fn find(call: &Call, start: u64, path: &[u8], follows: bool) -> Result<Found, Errno> {
    let caller = format!("/proc/{}/", call.thread);
    let own = OWN_NAMES.iter().find_map(|(name, meaning)| {
        Some((meaning.as_bytes(), path.strip_prefix(name.as_bytes())?))
    });
    let whole = match (own, start as i32) {
        (Some((meaning, rest)), _) => [caller.as_bytes(), meaning, rest].concat(),
        _ if path.starts_with(b"/") => path.into(),
        (None, libc::AT_FDCWD) => [caller.as_bytes(), b"cwd/", path].concat(),
        (None, fd) if path.is_empty() => format!("{caller}fd/{fd}").into(),
        (None, fd) => [format!("{caller}fd/{fd}/").as_bytes(), path].concat(),
    };
    let mut flags = OFlags::PATH | OFlags::CLOEXEC;
    flags.set(OFlags::NOFOLLOW, !follows && !path.is_empty());
    let handle = rustix::fs::openat(CWD, whole, flags, Mode::empty())?;
    let real = rustix::fs::readlinkat(CWD, own_name(&handle), Vec::new())?;
    // A pipe or a socket has no path.
    let real = real.as_bytes().strip_prefix(b"/").ok_or(Errno::PERM)?;
    let path = AbsPath::root().join(real);
    Ok(Found { handle, path })
}

impl<'a> Calls<'a> {
    pub fn new(grants: ReadableGrants<'a>, confinement: &'a CommandConfinement) -> Calls<'a> {
        Calls {
            grants,
            confinement,
            refusals: Refusals::default(),
            connections: None,
            programs: BTreeSet::new(),
        }
    }

    /// Answers the call that a poll has announced.
    pub fn answer_next(&mut self, listener: &Listener) {
        let Some(call) = listener.receive() else {
            return;
        };
        let [a, b, c, d, ..] = call.args;
        let is_waiting = || listener.is_waiting(&call);
        let answer = match call.number {
            libc::SYS_openat => self.open(&call, a, b, c),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_open => self.open(&call, AT_CWD, a, b),
            libc::SYS_execve => self.note_exec(&call, a),
            libc::SYS_mkdirat => self.note_new_name(&call, a, b),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_mkdir => self.note_new_name(&call, AT_CWD, a),
            libc::SYS_linkat => self.note_link(&call, (a, b)),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_link => self.note_link(&call, (AT_CWD, a)),
            libc::SYS_fchmod => Answer::Done(self.chmod(&call, (a, 0), b, is_waiting)),
            libc::SYS_fchmodat => Answer::Done(self.chmod(&call, (a, b), c, is_waiting)),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_chmod => Answer::Done(self.chmod(&call, (AT_CWD, a), b, is_waiting)),
            libc::SYS_utimensat => Answer::Done(self.set_times(&call, (a, b), c, d, is_waiting)),
            // Its arguments are numbers, which cannot change.
            libc::SYS_kill | libc::SYS_tgkill | libc::SYS_tkill => {
                match descendants::may_signal(call.thread, a as i32) {
                    true => Answer::Continue,
                    false => Answer::Done(Err(Errno::PERM)),
                }
            }
            _ => {
                if matches!(a as i32, libc::AF_INET | libc::AF_INET6) {
                    self.refusals.note(Refusal::Network);
                }
                Answer::Done(Err(Errno::ACCESS))
            }
        };
        listener.answer(&call, answer);
    }

    fn open(&mut self, call: &Call, start: u64, address: u64, flags: u64) -> Answer {
        let flags = OFlags::from_bits_retain(flags as u32);
        let Ok(path) = call.read_path(address) else {
            return Answer::Continue;
        };
        let opened = if path == ATTACH_PATH.as_bytes() {
            self.connect().map(Ok)
        } else if flags.intersects(OFlags::RWMODE | OFlags::CREATE | OFlags::TRUNC) {
            self.note_write(call, start, &path);
            None
        } else {
            self.open_to_read(call, start, &path, flags)
        };
        let closes_on_exec = flags.contains(OFlags::CLOEXEC);
        match opened {
            Some(Ok(file)) => Answer::Descriptor {
                file,
                closes_on_exec,
            },
            Some(Err(errno)) => Answer::Done(Err(errno)),
            None => Answer::Continue,
        }
    }

    fn connect(&mut self) -> Option<OwnedFd> {
        let (ours, theirs) = socket_pair(rustix::net::SocketType::STREAM).ok()?;
        self.connections.as_mut()?.push(ours);
        Some(theirs)
    }

    /// `None` leaves it to Landlock.
    fn open_to_read(
        &mut self,
        call: &Call,
        start: u64,
        path: &[u8],
        flags: OFlags,
    ) -> Option<Result<OwnedFd, Errno>> {
        let follows = !flags.contains(OFlags::NOFOLLOW);
        let found = find(call, start, path, follows)
            .ok()
            .filter(|_| !path.is_empty())?;
        if self.confinement.may_write(&found.path) {
            return None;
        }
        let kind = describe(found.handle.as_fd(), c"").ok()?.kind;
        let is_wrong_kind = flags.contains(OFlags::DIRECTORY) && kind != Kind::Folder;
        if is_wrong_kind || !matches!(kind, Kind::File | Kind::Folder) {
            return None;
        }
        // A process's own entries only. The rest of `/proc` shows other people's.
        if AbsPath::root()
            .join(format!("proc/{}", call.thread))
            .covers(&found.path)
        {
            let flags = OFlags::RDONLY | OFlags::CLOEXEC;
            return rustix::fs::open(own_name(&found.handle), flags, Mode::empty())
                .ok()
                .map(Ok);
        }
        match self.grants.open(&found.path, kind) {
            Some(Ok(file)) => return Some(Ok(file)),
            _ if self.programs.contains(&found.path) => return Some(Err(Errno::ACCESS)),
            _ if self.confinement.may_read(&found.path) => {}
            Some(Err(_)) => self.refusals.note(Refusal::Hidden(found.path)),
            None if found.path.as_path() == "/proc" => self.refusals.note(Refusal::Processes),
            None => self.refusals.note(Refusal::Read(found.path)),
        }
        None
    }

    fn note_exec(&mut self, call: &Call, address: u64) -> Answer {
        let found = call
            .read_path(address)
            .and_then(|path| find(call, AT_CWD, &path, true));
        let Ok(Found { path, .. }) = found else {
            return Answer::Continue;
        };
        match self.grants.open(&path, Kind::File) {
            Some(Ok(_)) => {}
            _ if self.programs.contains(&path) => return Answer::Done(Err(Errno::ACCESS)),
            None if !self.confinement.may_read(&path) => self.refusals.note(Refusal::Read(path)),
            _ => {}
        }
        Answer::Continue
    }

    fn note_new_name(&mut self, call: &Call, start: u64, address: u64) -> Answer {
        if let Ok(path) = call.read_path(address)
            && find(call, start, &path, false).is_err()
        {
            self.note_write(call, start, &path);
        }
        Answer::Continue
    }

    /// inotify tells a file's folder neither of a new hard link nor of a write through it. Setting
    /// the mode that the file already has makes the mirror look there.
    fn note_link(&self, call: &Call, file: (u64, u64)) -> Answer {
        if let Ok(Found { handle, .. }) = self.find_writable(call, file, true)
            && let Ok(meta) = describe(handle.as_fd(), c"")
        {
            let _ = rustix::fs::chmod(own_name(&handle), Mode::from_raw_mode(meta.mode));
        }
        Answer::Continue
    }

    fn note_write(&mut self, call: &Call, start: u64, path: &[u8]) {
        let parent = memchr::memrchr(b'/', path).map_or(&b"."[..], |at| &path[..=at]);
        let found = find(call, start, path, true).or_else(|_| find(call, start, parent, true));
        if let Some(Found { path, .. }) = found
            .ok()
            .filter(|it| !self.confinement.may_write(&it.path))
        {
            let is_granted = self
                .grants
                .sources()
                .any(|source| source.path.covers(&path));
            let refusal = if is_granted {
                Refusal::Change
            } else {
                Refusal::Write
            };
            self.refusals.note(refusal(path));
        }
    }

    /// What a descriptor and a path's address name, if it lies in a writable folder. Without an
    /// address it is the descriptor's own file.
    fn find_writable(
        &self,
        call: &Call,
        (start, address): (u64, u64),
        follows: bool,
    ) -> Result<Found, Errno> {
        let path = if address == 0 {
            Vec::new()
        } else {
            call.read_path(address)?
        };
        let found = find(call, start, &path, follows)?;
        match self.confinement.may_write(&found.path) {
            true => Ok(found),
            false => Err(Errno::PERM),
        }
    }

    fn chmod(
        &self,
        call: &Call,
        target: (u64, u64),
        mode: u64,
        is_waiting: impl Fn() -> bool,
    ) -> Result<(), Errno> {
        let found = self.find_writable(call, target, true)?;
        if !is_waiting() {
            return Err(Errno::SRCH);
        }
        let without_setuid = Mode::from_raw_mode(mode as u32 & 0o1777);
        rustix::fs::chmod(own_name(&found.handle), without_setuid)
    }

    fn set_times(
        &self,
        call: &Call,
        target: (u64, u64),
        address: u64,
        flags: u64,
        is_waiting: impl Fn() -> bool,
    ) -> Result<(), Errno> {
        let follows = flags as i32 & libc::AT_SYMLINK_NOFOLLOW == 0;
        let found = self.find_writable(call, target, follows)?;
        let mut words = [0, libc::UTIME_NOW, 0, libc::UTIME_NOW].map(i64::to_ne_bytes);
        if address != 0 {
            call.read(address, words.as_flattened_mut())?;
        }
        if !is_waiting() {
            return Err(Errno::SRCH);
        }
        let words = words.map(i64::from_ne_bytes);
        let time = |at: usize| Timespec {
            tv_sec: words[at],
            tv_nsec: words[at + 1],
        };
        let times = Timestamps {
            last_access: time(0),
            last_modification: time(2),
        };
        rustix::fs::utimensat(&found.handle, "", &times, AtFlags::EMPTY_PATH)
    }
}
