//! Serves `/proc`, terminals and devices, and what the caller holds already.

use std::os::fd::OwnedFd;

use rustix::fs::{FileType, Mode, OFlags, fstat, major, minor};
use rustix::io::Errno;

use crate::policy::path::components;
use crate::run::handle::{self, HANDLE};
use crate::run::procfs::{Thread, numbers_in};
use crate::run::target::Target;
use crate::run::tracer::Tracer;
use crate::wire::Kind;
use crate::wire::supervisor::{HOST, TreeId};

/// What `ps` needs of a process. A session's commands may read these of each other.
const LISTED: &str = "stat statm status cmdline comm task wchan cgroup";
/// What a tree may also read of its own processes. `mem` and `net` are not among them.
const OWN: &str = "auxv children cpuset environ fd fdinfo gid_map io limits loginuid maps mountinfo \
                   mounts oom_adj oom_score oom_score_adj sched schedstat smaps smaps_rollup uid_map";

/// Whether `Special::open` may serve it.
pub fn may_serve(target: &Target) -> bool {
    target.path.bytes().starts_with(b"/proc") || target.kind() == Some(Kind::Other)
}

/// The terminal's end of a pseudo-terminal that a tree has opened.
struct Pty {
    tree: TreeId,
    device: u64,
    /// It loses its link when the other end is closed, and its number may then be anyone's.
    handle: OwnedFd,
}

/// The pseudo-terminals that the session has opened, and the user's terminal.
pub struct Special {
    users_terminal: Option<u64>,
    ptys: Vec<Pty>,
}

impl Special {
    /// `has_terminal` is for a wrapped host. Call it before sealing.
    pub fn new(has_terminal: bool) -> Special {
        Special {
            users_terminal: Thread::own().terminal().filter(|_| has_terminal),
            ptys: Vec::new(),
        }
    }

    /// `None` for a target that is none of these.
    pub fn open(
        &mut self,
        tracer: &Tracer,
        thread: Thread,
        target: &Target,
        flags: OFlags,
    ) -> Option<Result<OwnedFd, Errno>> {
        let (handle, meta) = target.found.as_ref()?;
        match target.path.bytes().strip_prefix(b"/proc") {
            Some(b"") => Some(reopen(handle, flags)),
            Some(rest @ [b'/', b'0'..=b'9', ..]) => {
                Some(open_in_process(tracer, thread, rest, handle, flags))
            }
            _ if meta.kind == Kind::Other => self.open_device(tracer, thread, handle, flags),
            _ => None,
        }
    }

    fn open_device(
        &mut self,
        tracer: &Tracer,
        thread: Thread,
        handle: &OwnedFd,
        flags: OFlags,
    ) -> Option<Result<OwnedFd, Errno>> {
        let stat = fstat(handle).ok()?;
        if FileType::from_raw_mode(stat.st_mode) != FileType::CharacterDevice {
            return None;
        }
        let tree = tracer.tree_of(thread.0)?;
        Some(match (major(stat.st_rdev), minor(stat.st_rdev)) {
            // null, zero, full, random and urandom.
            (1, 3 | 5 | 7 | 8 | 9) => reopen(handle, flags),
            // `/dev/tty` means the caller's own terminal.
            (5, 0) => {
                let terminal = thread.terminal();
                let is_users =
                    tree == HOST && terminal.is_some() && terminal == self.users_terminal;
                match terminal.and_then(|device| self.pty(tree, device)) {
                    Some(pty) => reopen(&pty.handle, flags),
                    None if is_users => reopen(handle, flags),
                    None => Err(Errno::NXIO),
                }
            }
            (5, 2) => self.open_new_pty(tree, handle, flags),
            // Consoles, serial lines and pseudo-terminals.
            (4 | 136..=143, _) => match self.pty(tree, stat.st_rdev) {
                Some(pty) => reopen(&pty.handle, flags),
                None => open_held(thread, handle, flags),
            },
            _ => return None,
        })
    }

    fn open_new_pty(
        &mut self,
        tree: TreeId,
        dev_ptmx: &OwnedFd,
        flags: OFlags,
    ) -> Result<OwnedFd, Errno> {
        let master = reopen(dev_ptmx, flags)?;
        let name = rustix::pty::ptsname(&master, Vec::new())?;
        let handle = rustix::fs::open(name, HANDLE, Mode::empty())?;
        let device = fstat(&handle)?.st_rdev;
        self.ptys.retain(Pty::is_alive);
        self.ptys.push(Pty {
            tree,
            device,
            handle,
        });
        Ok(master)
    }

    fn pty(&self, tree: TreeId, device: u64) -> Option<&Pty> {
        let mut ptys = self.ptys.iter();
        ptys.find(|pty| pty.tree == tree && pty.device == device && pty.is_alive())
    }
}

impl Pty {
    fn is_alive(&self) -> bool {
        fstat(&self.handle).is_ok_and(|stat| stat.st_nlink > 0)
    }
}

/// `rest` follows `/proc`, and begins with an id.
fn open_in_process(
    tracer: &Tracer,
    thread: Thread,
    rest: &[u8],
    handle: &OwnedFd,
    flags: OFlags,
) -> Result<OwnedFd, Errno> {
    let names = Vec::from_iter(components(rest).map(|name| str::from_utf8(name).unwrap_or("?")));
    let ([id, "task", _, entry @ ..] | [id, entry @ ..]) = &names[..] else {
        return Err(Errno::ACCESS);
    };
    if let ["fd", _] = entry {
        return open_held(thread, handle, flags);
    }
    let id = id.parse().map_err(|_| Errno::ACCESS)?;
    // We have let go of a process that has ended, but its parent may not have.
    let of_parent = || tracer.tree_of(Thread(id).status().id("PPid")?);
    let owner = tracer.tree_of(id).or_else(of_parent).ok_or(Errno::ACCESS)?;
    let is_in = |list: &str| entry.is_empty() || list.split(' ').any(|name| name == entry[0]);
    let is_shown = match tracer.tree_of(thread.0) == Some(owner) {
        true => is_in(LISTED) || is_in(OWN),
        false => owner != HOST && is_in(LISTED),
    };
    if !is_shown || writes(flags) {
        return Err(Errno::ACCESS);
    }
    reopen(handle, flags)
}

/// Opens what the caller has open already, if that is with at least this access.
fn open_held(thread: Thread, handle: &OwnedFd, flags: OFlags) -> Result<OwnedFd, Errno> {
    let mut numbers = numbers_in(&format!("/proc/{}/fd", thread.0)).into_iter();
    let number = numbers.find(|number| holds(thread, *number, handle, flags));
    let number = number.ok_or(Errno::ACCESS)?;
    // A socket cannot be opened, nor can another user's pipe or terminal. The caller may have put
    // something else there by now, but only what it holds.
    reopen(handle, flags).or_else(|errno| thread.duplicate(number).or(Err(errno)))
}

/// For a file that the policy refuses, but to which the user has redirected the caller's output
/// or input. `/dev/stderr` then leads there.
pub fn open_standard_stream(thread: Thread, target: &Target, flags: OFlags) -> Option<OwnedFd> {
    let (handle, meta) = target.found.as_ref()?;
    if meta.kind == Kind::Folder {
        return None;
    }
    let number = (0..=2).find(|number| holds(thread, *number, handle, flags))?;
    thread.duplicate(number).ok()
}

/// Whether the caller's descriptor is for this file, with at least the `wanted` access.
fn holds(thread: Thread, number: i32, handle: &OwnedFd, wanted: OFlags) -> bool {
    let Some(held) = thread.opened_with(number, handle) else {
        return false;
    };
    let access = held & OFlags::ACCMODE;
    access == OFlags::RDWR || access == wanted & OFlags::ACCMODE && writes(access) == writes(wanted)
}

fn writes(flags: OFlags) -> bool {
    flags.intersects(OFlags::ACCMODE | OFlags::TRUNC)
}

/// With only the flags that mean something here.
fn reopen(handle: &OwnedFd, flags: OFlags) -> Result<OwnedFd, Errno> {
    let kept = OFlags::ACCMODE | OFlags::APPEND | OFlags::TRUNC | OFlags::DIRECTORY;
    handle::reopen(handle, flags & (kept | OFlags::NONBLOCK))
}
