//! A process that reads git's index for a worker whose grant does not hold it. It tells the worker
//! only the tracked paths inside the grant, and the paths that the repository's settings name.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Mutex;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::net::SocketType;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::git_index::{MAX_INDEX_BYTES, Tracked};
use crate::config::git;
use crate::policy::path::MAX_PATH;
use crate::policy::{AbsPath, Ops, RelPath};
use crate::sandbox::pinned::{How, Name, Pinned};
use crate::sandbox::profile::GIT;
use crate::sandbox::{Confinement, Layers, process};
use crate::wire::spawn::Role;
use crate::wire::{self, GitPaths, HEADER_BYTES, Kind, Meta, Version};
use crate::worker::fs::read_at;
use crate::worker::pool::lock;

#[derive(Serialize, Deserialize)]
enum GitQuestion {
    /// A folder of the grant, and the version of its index that the worker has.
    Tracked(RelPath, Option<Version>),
    /// A configuration file, from `/`.
    Settings(RelPath),
}

/// The index's version and, if that is news, its paths. `None` if it cannot be read.
type Answer<Paths> = Option<(Version, Paths)>;

/// The worker's end.
pub struct GitReader(Mutex<File>);

impl GitReader {
    /// Call it before sealing.
    pub fn start(grant: &AbsPath) -> Option<OwnedFd> {
        let (ours, theirs) = wire::packet::socket_pair(SocketType::STREAM).ok()?;
        let parent = rustix::process::getpid();
        process::fork(|| serve(grant, parent, theirs.into()).unwrap_or(0)).ok()?;
        Some(ours)
    }

    pub fn new(socket: OwnedFd) -> GitReader {
        GitReader(Mutex::new(socket.into()))
    }

    /// What is tracked beneath `folder`, relative to it.
    pub fn ask(&self, folder: &RelPath, known: Option<Version>) -> Answer<Tracked> {
        let question = GitQuestion::Tracked(folder.clone(), known);
        let (version, paths): (Version, ByteBuf) = self.exchange(question)?;
        Some((version, Tracked::from_list(&paths)))
    }

    /// What `file` names, if it is the configuration of the repository that the grant is in.
    pub fn settings(&self, file: RelPath) -> Option<GitPaths> {
        self.exchange(GitQuestion::Settings(file))
    }

    fn exchange<T: DeserializeOwned>(&self, question: GitQuestion) -> Option<T> {
        let socket = &mut *lock(&self.0);
        socket.write_all(&wire::encode(&question)).ok()?;
        receive(socket, usize::MAX)?
    }
}

/// Must be asked before sealing.
pub fn has_repository_above(grant: &AbsPath) -> bool {
    let mut above = grant.as_path().ancestors().skip(1);
    above.any(|folder| folder.join(".git").symlink_metadata().is_ok())
}

fn receive<T: DeserializeOwned>(socket: &mut File, max_bytes: usize) -> Option<T> {
    let mut header = [0; HEADER_BYTES];
    socket.read_exact(&mut header).ok()?;
    let mut body = vec![0; wire::frame_length(&header).filter(|length| *length < max_bytes)?];
    socket.read_exact(&mut body).ok()?;
    wire::decode(&body)
}

fn serve(grant: &AbsPath, parent: rustix::process::Pid, mut socket: File) -> Option<i32> {
    let root = rustix::fs::openat2(CWD, "/", OFlags::PATH, Mode::empty(), ResolveFlags::empty());
    let confinement = Confinement {
        parent,
        coordinator: socket.as_fd(),
        gate_sockets: &[],
        folder: root.ok()?,
        file: None,
        temp_name: b"",
        ops: Ops::READ,
        role: Role::Worker,
    };
    let sealed = confinement.enter(&GIT, Layers::Both, || Ok(())).ok()?;
    let root = sealed.folder?;
    let disk = Disk(sealed.pinned, root.as_fd());
    loop {
        let answer = match receive(&mut socket, 2 * MAX_PATH)? {
            GitQuestion::Settings(file) => {
                wire::encode(&disk.settings(grant, &AbsPath::root().join(&file)))
            }
            GitQuestion::Tracked(folder, known) => {
                wire::encode(&disk.tracked_beneath(&grant.join(&folder), known))
            }
        };
        socket.write_all(&answer).ok()?;
    }
}

/// The files beneath `/` that the spawner may read.
struct Disk<'a>(Pinned, BorrowedFd<'a>);

impl Disk<'_> {
    fn open(&self, path: &AbsPath, how: How) -> Result<(OwnedFd, Meta), Errno> {
        let name = Name::Other(path.bytes().get(1..).unwrap_or_default());
        let file = self.0.open(self.1, name, how)?;
        let meta = self.0.stat(file.as_fd())?;
        Ok((file, meta))
    }

    fn read(&self, path: &AbsPath, max_bytes: usize) -> Option<Vec<u8>> {
        let (file, meta) = self.open(path, How::Read).ok()?;
        let fits = meta.kind == Kind::File && meta.size <= max_bytes as u64;
        fits.then(|| read_at(file.as_fd(), 0, meta.size as usize).ok())?
    }

    /// The top of the worktree that `folder` is in, and its git folder.
    fn repository_of(&self, folder: &AbsPath) -> Option<(AbsPath, AbsPath)> {
        let is_top = |top: &AbsPath| self.open(&top.join(".git"), How::Path).is_ok();
        let top = folder.ancestors().find(is_top)?;
        let git = match self.read(&top.join(".git"), MAX_PATH) {
            Some(text) => top.join(text.strip_prefix(b"gitdir: ")?.trim_ascii_end()),
            None => top.join(".git"),
        };
        Some((top, git))
    }

    fn settings(&self, grant: &AbsPath, file: &AbsPath) -> Option<GitPaths> {
        let (_, git) = self.repository_of(grant)?;
        if *file != git.join("config") && *file != git.join("config.worktree") {
            return None;
        }
        let mut paths = git::paths_in(&self.read(file, MAX_INDEX_BYTES)?);
        // It may hold a credential.
        paths.only_line.clear();
        Some(paths)
    }

    fn tracked_beneath(&self, folder: &AbsPath, known: Option<Version>) -> Answer<ByteBuf> {
        let (top, git) = self.repository_of(folder)?;
        let version = match self.open(&git.join("index"), How::Path) {
            // A new repository has no index, and tracks nothing.
            Err(Errno::NOENT) => {
                let (_, meta) = self.open(&git, How::Path).ok()?;
                return Some((meta.exact_version(), ByteBuf::new()));
            }
            index => index.ok()?.1.exact_version(),
        };
        if known == Some(version) {
            return Some((version, ByteBuf::new()));
        }
        let read = |name: &str| self.read(&git.join(name), MAX_INDEX_BYTES);
        let tracked = Tracked::parse(&read("index")?, read)?;
        let paths = tracked.list(folder.relative_to(&top)?.bytes());
        Some((version, paths.into()))
    }
}
