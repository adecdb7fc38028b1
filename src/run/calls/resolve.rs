//! Looks a path up as the caller would.
//!
//! The kernel does that, unless a link leads into `/proc`. Such a path is walked here, since to the
//! kernel `/proc/self` would mean the supervisor.

use std::os::fd::OwnedFd;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use super::request::{Name, Subject};
use crate::policy::AbsPath;
use crate::run::handle::{
    HANDLE, describe, open_entry, open_real, open_without_links, present_name,
};
use crate::run::procfs::Thread;
use crate::run::target::Target;
use crate::wire::{Kind, Meta};

/// The kernel's limit.
const MAX_LINKS: usize = 40;
const DELETED: &[u8] = b" (deleted)";

type Found = Option<(OwnedFd, Meta)>;

/// What a path ends in.
#[derive(Clone, Copy, PartialEq)]
pub enum Last {
    Name,
    /// A name and a slash, so only a folder will do.
    Slash,
    Dot,
    DotDot,
    Root,
}

/// Whether the target's path still leads to it.
#[derive(Clone, Copy, PartialEq)]
pub enum Naming {
    Named,
    Deleted,
    /// A pipe, a socket or a memfd. The path is that of the link in `/proc`.
    Pathless,
}

pub struct Resolved {
    pub target: Target,
    pub last: Last,
    pub naming: Naming,
    /// The caller's descriptor, if the path ended in one.
    pub descriptor: Option<i32>,
}

impl Resolved {
    fn named(target: Target) -> Resolved {
        Resolved {
            target,
            last: Last::Name,
            naming: Naming::Named,
            descriptor: None,
        }
    }

    /// `path` is the folder's, and `found` what has `name` there.
    fn in_folder((folder, mut path): (OwnedFd, AbsPath), name: &[u8], found: Found) -> Resolved {
        path.push(name);
        let parent = Some(folder);
        let target = Target {
            path,
            parent,
            found,
        };
        Resolved::named(target)
    }

    pub fn found(&self) -> Result<&(OwnedFd, Meta), Errno> {
        self.target.found.as_ref().ok_or(Errno::NOENT)
    }

    pub fn parent(&self) -> Result<&OwnedFd, Errno> {
        self.target.parent.as_ref().ok_or(Errno::NOENT)
    }

    /// Whether the path ends in a name that could be made or removed.
    pub fn is_entry(&self) -> bool {
        matches!(self.last, Last::Name | Last::Slash)
    }
}

pub fn subject(thread: Thread, subject: &Subject) -> Result<Resolved, Errno> {
    match subject {
        Subject::Named(name, follows) => existing(thread, name, *follows),
        Subject::Opened(descriptor) if thread.rights_of(*descriptor)?.is_empty() => {
            Err(Errno::BADF)
        }
        Subject::Opened(descriptor) => opened(thread, *descriptor),
    }
}

/// The file that `name` leads to. Its `parent` may be missing.
pub fn existing(thread: Thread, name: &Name, follows: bool) -> Result<Resolved, Errno> {
    if name.path.is_empty() {
        return opened(thread, name.start);
    }
    let mut flags = HANDLE;
    flags.set(OFlags::NOFOLLOW, !follows);
    if let Some((handle, path)) = by_kernel(thread, name.start, &name.path, flags)? {
        return Ok(Resolved::named(Target::of(handle, path)?));
    }
    let wants_folder = name.path.ends_with(b"/");
    let resolved = Walk::new(thread, name)?.finish(follows || wants_folder)?;
    let is_folder = resolved.found()?.1.kind == Kind::Folder;
    if resolved.last == Last::Slash && !is_folder {
        return Err(Errno::NOTDIR);
    }
    Ok(resolved)
}

/// The last name of the path, which may be free, with the folder that holds it.
pub fn entry(thread: Thread, name: &Name, follows: bool) -> Result<Resolved, Errno> {
    let after_slash = memchr::memrchr(b'/', &name.path).map_or(0, |slash| slash + 1);
    let (folder, last) = name.path.split_at(after_slash);
    if !matches!(last, b"" | b"." | b"..")
        && let Some(parent) = by_kernel(thread, name.start, folder, HANDLE | OFlags::DIRECTORY)?
    {
        let found = look_up(&parent.0, last)?;
        if !(follows && is_link(&found)) {
            return Ok(Resolved::in_folder(parent, last, found));
        }
    }
    Walk::new(thread, name)?.finish(follows)
}

/// `None` if the path must be walked.
fn by_kernel(
    thread: Thread,
    start: i32,
    path: &[u8],
    flags: OFlags,
) -> Result<Option<(OwnedFd, AbsPath)>, Errno> {
    let mut whole = Vec::new();
    if !path.starts_with(b"/") {
        match rustix::fs::readlinkat(CWD, thread.link_to(start), Vec::new()) {
            Ok(folder) => whole = folder.into_bytes(),
            Err(_) => return Ok(None),
        }
        if !whole.starts_with(b"/") || whole.ends_with(DELETED) {
            return Ok(None);
        }
        whole.push(b'/');
    }
    whole.extend_from_slice(path);
    let handle = match open_without_links(&whole[..], flags) {
        Ok(handle) => handle,
        Err(Errno::NOENT) => return Err(Errno::NOENT),
        Err(Errno::LOOP) => return Ok(through_links(&whole, flags)),
        Err(_) => return Ok(None),
    };
    // If a folder moves meanwhile, `..` leads elsewhere than its spelling says.
    let real = match whole.split(|byte| *byte == b'/').any(|name| name == b"..") {
        true => path_of(&handle)?,
        false => AbsPath::root().join(whole),
    };
    Ok(Some((handle, real)))
}

/// Only a success counts, since a name may be missing from our `/proc/self` and not from the caller's.
fn through_links(path: &[u8], flags: OFlags) -> Option<(OwnedFd, AbsPath)> {
    let only_text = ResolveFlags::NO_MAGICLINKS;
    let handle = rustix::fs::openat2(CWD, path, flags, Mode::empty(), only_text).ok()?;
    if is_in_proc(&handle).ok()? {
        return None;
    }
    let real = path_of(&handle).ok()?;
    Some((handle, real))
}

fn is_in_proc(handle: &OwnedFd) -> Result<bool, Errno> {
    Ok(rustix::fs::fstatfs(handle)?.f_type == rustix::fs::PROC_SUPER_MAGIC)
}

fn look_up(folder: &OwnedFd, name: &[u8]) -> Result<Found, Errno> {
    match open_entry(folder, name) {
        Err(Errno::NOENT) => Ok(None),
        other => other.map(Some),
    }
}

fn is_link(found: &Found) -> bool {
    matches!(found, Some((_, meta)) if meta.kind == Kind::Link)
}

/// `None` for what never had a path.
fn naming_of(handle: &OwnedFd) -> Result<Option<(AbsPath, Naming)>, Errno> {
    let text = present_name(handle)?;
    if !text.starts_with(b"/") {
        return Ok(None);
    }
    let path = AbsPath::root().join(&text);
    let Some(former) = text.strip_suffix(DELETED) else {
        return Ok(Some((path, Naming::Named)));
    };
    // A memfd's name is its maker's choice, slashes included.
    if text.starts_with(b"/memfd:") {
        return Ok(None);
    }
    let identity = describe(handle)?.identity;
    let at_path = open_real(&path).and_then(describe);
    if at_path.is_ok_and(|other| other.identity == identity) {
        return Ok(Some((path, Naming::Named)));
    }
    Ok(Some((AbsPath::root().join(former), Naming::Deleted)))
}

/// For a handle that has just been reached by name.
fn path_of(handle: &OwnedFd) -> Result<AbsPath, Errno> {
    match naming_of(handle)? {
        Some((path, Naming::Named)) => Ok(path),
        _ => Err(Errno::NOENT),
    }
}

fn open_start(thread: Thread, descriptor: i32) -> Result<OwnedFd, Errno> {
    match rustix::fs::open(thread.link_to(descriptor), HANDLE, Mode::empty()) {
        Err(Errno::NOENT) => Err(Errno::BADF),
        other => other,
    }
}

fn opened(thread: Thread, descriptor: i32) -> Result<Resolved, Errno> {
    let link = AbsPath::root().join(thread.link_to(descriptor));
    behind(thread, link, open_start(thread, descriptor)?, Last::Name)
}

/// What one of the caller's links in `/proc` stands for.
fn behind(thread: Thread, link: AbsPath, handle: OwnedFd, last: Last) -> Result<Resolved, Errno> {
    let descriptor = number(link.name());
    let (path, naming) = naming_of(&handle)?.unwrap_or((link, Naming::Pathless));
    let resolved = Resolved {
        target: Target::of(handle, path)?,
        last,
        naming,
        descriptor,
    };
    // Anything can be held with `O_PATH`. Once it is deleted, its former path says nothing of it:
    // the tree can move the folder, or make one of that name in `/tmp`.
    let (handle, meta) = resolved.found()?;
    if naming == Naming::Deleted
        && meta.kind != Kind::Folder
        && descriptor.is_some_and(|number| thread.opened_with(number, handle).is_none())
    {
        return Err(Errno::ACCESS);
    }
    Ok(resolved)
}

fn number(name: &[u8]) -> Option<i32> {
    str::from_utf8(name).ok()?.parse().ok()
}

struct Walk {
    thread: Thread,
    folder: OwnedFd,
    /// The names still to come, the next one last.
    rest: Vec<Vec<u8>>,
    ends_in_slash: bool,
    links: usize,
}

impl Walk {
    fn new(thread: Thread, name: &Name) -> Result<Walk, Errno> {
        let folder = match name.path.starts_with(b"/") {
            true => open_root()?,
            false => open_start(thread, name.start)?,
        };
        let mut walk = Walk {
            thread,
            folder,
            rest: Vec::new(),
            ends_in_slash: false,
            links: 0,
        };
        walk.put_in_front(&name.path);
        Ok(walk)
    }

    fn put_in_front(&mut self, path: &[u8]) {
        self.ends_in_slash |= self.rest.is_empty() && path.ends_with(b"/");
        let names = path.rsplit(|byte| *byte == b'/');
        self.rest
            .extend(names.filter(|name| !name.is_empty()).map(Vec::from));
    }

    fn finish(mut self, follows: bool) -> Result<Resolved, Errno> {
        while let Some(name) = self.rest.pop() {
            if !self.rest.is_empty() {
                self.pass(&name)?;
                continue;
            }
            let last = match &name[..] {
                b"." => Last::Dot,
                b".." => Last::DotDot,
                _ if self.ends_in_slash => Last::Slash,
                _ => Last::Name,
            };
            if matches!(last, Last::Dot | Last::DotDot) {
                self.pass(&name)?;
                return self.end_at_folder(last);
            }
            let found = look_up(&self.folder, &name)?;
            if follows && is_link(&found) {
                match self.follow(&name)? {
                    Some((link, handle)) => return behind(self.thread, link, handle, last),
                    None => continue,
                }
            }
            let path = path_of(&self.folder)?;
            let entry = Resolved::in_folder((self.folder, path), &name, found);
            return Ok(Resolved { last, ..entry });
        }
        self.end_at_folder(Last::Root)
    }

    fn end_at_folder(self, last: Last) -> Result<Resolved, Errno> {
        let (path, naming) = naming_of(&self.folder)?.ok_or(Errno::NOTDIR)?;
        Ok(Resolved {
            target: Target::of(self.folder, path)?,
            last,
            naming,
            descriptor: None,
        })
    }

    /// Goes through a name that must lead to a folder.
    fn pass(&mut self, name: &[u8]) -> Result<(), Errno> {
        let flags = HANDLE | OFlags::NOFOLLOW | OFlags::DIRECTORY;
        match rustix::fs::openat(&self.folder, name, flags, Mode::empty()) {
            Ok(folder) => self.folder = folder,
            Err(Errno::NOTDIR) => {
                if let Some((_, handle)) = self.follow(name)? {
                    self.folder = handle;
                }
            }
            Err(errno) => return Err(errno),
        }
        Ok(())
    }

    /// Puts a link's text in front of the rest. A process's links in `/proc` stand for files, not
    /// for text: for one of those it returns the link's path and the file.
    fn follow(&mut self, name: &[u8]) -> Result<Option<(AbsPath, OwnedFd)>, Errno> {
        self.links += 1;
        if self.links > MAX_LINKS {
            return Err(Errno::LOOP);
        }
        if is_in_proc(&self.folder)? {
            return self.follow_in_proc(name);
        }
        self.follow_text(name)?;
        Ok(None)
    }

    fn follow_text(&mut self, name: &[u8]) -> Result<(), Errno> {
        let text = match rustix::fs::readlinkat(&self.folder, name, Vec::new()) {
            Err(Errno::INVAL) => return Err(Errno::NOTDIR),
            other => other?.into_bytes(),
        };
        if text.starts_with(b"/") {
            self.folder = open_root()?;
        }
        self.put_in_front(&text);
        Ok(())
    }

    fn follow_in_proc(&mut self, name: &[u8]) -> Result<Option<(AbsPath, OwnedFd)>, Errno> {
        let mut link = path_of(&self.folder)?;
        link.push(name);
        let inside = link.bytes().strip_prefix(b"/proc/").ok_or(Errno::ACCESS)?;
        let first = inside.split(|byte| *byte == b'/').next();
        if let Some(owner) = first.and_then(number) {
            if !self.thread.is_with(owner) {
                return Err(Errno::ACCESS);
            }
            let handle = rustix::fs::openat(&self.folder, name, HANDLE, Mode::empty())?;
            return Ok(Some((link, handle)));
        }
        match inside {
            b"self" => self.put_in_front(self.thread.process()?.to_string().as_bytes()),
            b"thread-self" => {
                let text = format!("{}/task/{}", self.thread.process()?, self.thread.0);
                self.put_in_front(text.as_bytes());
            }
            _ => self.follow_text(name)?,
        }
        Ok(None)
    }
}

fn open_root() -> Result<OwnedFd, Errno> {
    rustix::fs::open(c"/", HANDLE, Mode::empty())
}
