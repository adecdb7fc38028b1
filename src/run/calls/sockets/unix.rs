//! A tree's Unix sockets. It reaches those that its session has bound, and no other.
//!
//! Where a socket file lies proves nothing, since a writable folder can hold the user's. But each
//! `bind` makes a new file, which no other socket can ever have. So we remember those files.

use std::collections::HashMap;
use std::os::fd::OwnedFd;

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::net::sockopt::socket_type;
use rustix::net::{AddressFamily, Shutdown, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::fchdir;
use sha2::{Digest, Sha256};

use super::may_reach;
use crate::policy::AbsPath;
use crate::run::advice::Refusal;
use crate::run::calls::context::Context;
use crate::run::calls::request::Name;
use crate::run::handle::{HANDLE, describe, open_entry, own_name, type_of};
use crate::run::target::Stop;
use crate::util::random_uuid;
use crate::wire::supervisor::{HOST, TreeId};
use crate::wire::{Identity, Kind, Meta};

/// Each costs the supervisor a descriptor.
const MAX_FILES: usize = 512;
/// The C library asks these about users and hosts, or logs there, and does without them.
const ROUTINE: [&str; 5] = [
    "/run/nscd",
    "/run/systemd/userdb",
    "/run/systemd/resolve",
    "/run/systemd/journal",
    "/var/lib/sss",
];

enum Address<'a> {
    Path(&'a [u8]),
    Abstract(&'a [u8]),
    /// `bind` chooses an abstract name.
    Unnamed,
}

struct SocketFile {
    tree: TreeId,
    kind: SocketType,
    /// It keeps the inode's number from going to another file.
    handle: OwnedFd,
}

#[derive(Default)]
pub struct Unix {
    files: HashMap<Identity, SocketFile>,
    /// What the session's abstract names really start with.
    prefix: Option<String>,
}

impl Unix {
    /// Forgets the files whose sockets are closed.
    pub fn sweep(&mut self) {
        self.files.retain(|_, file| file.is_in_use());
    }

    /// Abstract names have no owner. Under a prefix, a tree can neither reach the user's nor take
    /// one that the user's programs look for. The hash makes room for the prefix.
    fn private_name(&mut self, tree: TreeId, name: &[u8]) -> Result<SocketAddrUnix, Errno> {
        let session = self.prefix.get_or_insert_with(random_name);
        let owner = if tree == HOST { "host" } else { "commands" };
        let prefix = format!("grantfs-{session}-{owner}-");
        // It has this name from `getsockname`.
        if name.starts_with(prefix.as_bytes()) {
            return SocketAddrUnix::new_abstract_name(name);
        }
        let private = prefix + &hex::encode(&Sha256::digest(name)[..16]);
        SocketAddrUnix::new_abstract_name(private.as_bytes())
    }
}

impl SocketFile {
    fn is_in_use(&self) -> bool {
        // A socket of the wrong type is noticed even before it listens.
        let other_kind = match self.kind {
            SocketType::STREAM => SocketType::SEQPACKET,
            _ => SocketType::STREAM,
        };
        let has_name = describe(&self.handle).is_ok_and(|meta| meta.links > 0);
        has_name && address_of(&self.handle).is_ok_and(|it| is_taken(&it, other_kind))
    }
}

fn random_name() -> String {
    random_uuid().simple().to_string()
}

fn address_of(handle: &OwnedFd) -> Result<SocketAddrUnix, Errno> {
    SocketAddrUnix::new(own_name(handle))
}

/// Whether a socket listens there, or has another type. Its owner notices nothing: ours is connected
/// already, which the kernel checks last.
fn is_taken(address: &SocketAddrUnix, kind: SocketType) -> bool {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let pair = rustix::net::socketpair(AddressFamily::UNIX, kind, flags, None);
    pair.and_then(|(end, _other)| rustix::net::connect(end, address)) != Err(Errno::CONNREFUSED)
}

/// Reads a `sockaddr_un`.
fn parse(address: &[u8]) -> Result<Address<'_>, Errno> {
    let family = AddressFamily::UNIX.as_raw().to_ne_bytes();
    let name = address.strip_prefix(&family).ok_or(Errno::INVAL)?;
    if address.len() > size_of::<libc::sockaddr_un>() {
        return Err(Errno::INVAL);
    }
    Ok(match name {
        [] => Address::Unnamed,
        [0, name @ ..] => Address::Abstract(name),
        _ => Address::Path(&name[..memchr::memchr(0, name).unwrap_or(name.len())]),
    })
}

fn name_of(path: &[u8]) -> Name {
    Name {
        start: libc::AT_FDCWD,
        path: path.to_vec(),
    }
}

/// A datagram socket could send to any address without a `connect`.
pub fn check_kind(kind: i32) -> Result<(), Stop> {
    match kind {
        libc::SOCK_STREAM | libc::SOCK_SEQPACKET => Ok(()),
        _ => Err(Refusal::SocketKind.into()),
    }
}

pub fn bind(context: &mut Context, socket: &OwnedFd, address: &[u8]) -> Result<(), Stop> {
    let name = match parse(address)? {
        Address::Path(path) => return bind_file(context, socket, path),
        Address::Abstract(name) => name.to_vec(),
        Address::Unnamed => random_name().into_bytes(),
    };
    let unix = &mut context.calls.net.unix;
    let address = unix.private_name(context.caller.tree, &name)?;
    Ok(rustix::net::bind(socket, &address)?)
}

/// It is judged and recorded as `mkfifo` is.
fn bind_file(context: &mut Context, socket: &OwnedFd, path: &[u8]) -> Result<(), Stop> {
    let entry = context.entry(&name_of(path), false)?;
    if entry.target.found.is_some() {
        return Err(Errno::ADDRINUSE.into());
    }
    if path.ends_with(b"/") {
        return Err(Errno::NOENT.into());
    }
    check_room(&mut context.calls.net.unix, &entry.target.path)?;
    let (parent, name) = (entry.parent()?, entry.target.path.name());
    let cwd = context.thread().link_to(libc::AT_FDCWD);
    let cwd = context.confirm(rustix::fs::open(cwd, HANDLE, Mode::empty())?)?;
    // Programs pass on what `getsockname` says, so the caller's spelling is kept where it can be.
    let (start, spelling) = match leads_into(parent, &cwd, path) {
        true => (&cwd, path),
        false => (parent, name),
    };
    let bind = || bind_at(socket, start, spelling);
    context.create(&entry.target, Kind::Other, bind)?;

    // Something outside the session may have swapped a name meanwhile. Ours does not listen yet.
    let kind = socket_type(socket)?;
    let made = open_entry(parent, name).ok();
    let Some((handle, meta)) = made.filter(|it| is_idle_socket(it, kind)) else {
        let _ = rustix::net::shutdown(socket, Shutdown::Both);
        return Err(Errno::ADDRINUSE.into());
    };
    let tree = context.caller.tree;
    let files = &mut context.calls.net.unix.files;
    files.insert(meta.identity, SocketFile { tree, kind, handle });
    Ok(())
}

fn check_room(unix: &mut Unix, path: &AbsPath) -> Result<(), Stop> {
    if unix.files.len() >= MAX_FILES {
        unix.sweep();
    }
    if unix.files.len() < MAX_FILES {
        return Ok(());
    }
    let words = format!(
        "it could not make {path}, since the session has {MAX_FILES} socket files in use; close some"
    );
    let refusal = Refusal::Explained(path.clone(), words);
    Err(Stop::Refused(Errno::NOBUFS, refusal))
}

/// Whether `path` names an entry of `parent` for us too. Links in `/proc` do not count, since the
/// tree can change those without us.
fn leads_into(parent: &OwnedFd, start: &OwnedFd, path: &[u8]) -> bool {
    let after_slash = memchr::memrchr(b'/', path).map_or(0, |slash| slash + 1);
    let folder = [&path[..after_slash], b"."].concat();
    let (flags, resolve) = (HANDLE | OFlags::DIRECTORY, ResolveFlags::NO_MAGICLINKS);
    let found = rustix::fs::openat2(start, folder, flags, Mode::empty(), resolve);
    match (found.and_then(describe), describe(parent)) {
        (Ok(found), Ok(parent)) => found.identity == parent.identity,
        _ => false,
    }
}

/// There is no `bindat`, and a whole path may be too long for an address.
fn bind_at(socket: &OwnedFd, start: &OwnedFd, path: &[u8]) -> Result<(), Errno> {
    let address = SocketAddrUnix::new(path)?;
    if path.starts_with(b"/") {
        return rustix::net::bind(socket, &address);
    }
    let ours = rustix::fs::open(c"/proc/self/cwd", HANDLE, Mode::empty())?;
    fchdir(start)?;
    let outcome = rustix::net::bind(socket, &address);
    let _ = fchdir(ours);
    outcome
}

fn is_idle_socket((handle, meta): &(OwnedFd, Meta), kind: SocketType) -> bool {
    // After some umasks nobody can connect, and so we cannot ask. No service has such a socket.
    let is_closed = meta.mode & libc::S_IWUSR == 0;
    let is_idle = is_closed || address_of(handle).is_ok_and(|it| !is_taken(&it, kind));
    is_idle && type_of(handle) == Ok(FileType::Socket)
}

pub fn connect(context: &mut Context, socket: &OwnedFd, address: &[u8]) -> Result<(), Stop> {
    match parse(address)? {
        Address::Path(path) => connect_to_file(context, socket, path),
        Address::Abstract(name) => connect_to_name(context, socket, name),
        Address::Unnamed => Err(Errno::INVAL.into()),
    }
}

fn connect_to_file(context: &mut Context, socket: &OwnedFd, path: &[u8]) -> Result<(), Stop> {
    let file = context.existing(&name_of(path), true)?;
    let (handle, meta) = file.found()?;
    let address = address_of(handle)?;
    let known = context.calls.net.unix.files.get(&meta.identity);
    if known.is_some_and(|it| may_reach(context.caller.tree, it.tree)) {
        return start(context, socket, &address);
    }
    // By this error a server knows a stale file, which it then removes.
    if type_of(handle)? != FileType::Socket || !is_taken(&address, socket_type(socket)?) {
        return Err(Errno::CONNREFUSED.into());
    }
    let path = &file.target.path;
    if ROUTINE.iter().any(|top| path.as_path().starts_with(top)) {
        return Err(Errno::ACCESS.into());
    }
    Err(Refusal::Socket(path.clone()).into())
}

fn connect_to_name(context: &mut Context, socket: &OwnedFd, name: &[u8]) -> Result<(), Stop> {
    let unix = &mut context.calls.net.unix;
    let address = unix.private_name(context.caller.tree, name)?;
    let outcome = start(context, socket, &address);
    if matches!(outcome, Err(Stop::Failed(Errno::CONNREFUSED)))
        && is_taken(
            &SocketAddrUnix::new_abstract_name(name)?,
            socket_type(socket)?,
        )
    {
        return Err(Stop::Refused(Errno::CONNREFUSED, Refusal::AbstractSocket));
    }
    outcome
}

/// While the backlog is full, the call is parked.
fn start(context: &mut Context, socket: &OwnedFd, address: &SocketAddrUnix) -> Result<(), Stop> {
    let alarm = &mut context.calls.net.alarm;
    match alarm.bound(|| rustix::net::connect(socket, address)) {
        Err(Errno::INTR) => Err(Stop::Wait),
        outcome => Ok(outcome?),
    }
}
