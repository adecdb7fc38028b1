//! What a command may read in the grants. The gate's judge decides, on the real path.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{CWD, MemfdFlags, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use crate::config::Policy;
use crate::credentials;
use crate::gate::{Judge, short_names};
use crate::policy::{AbsPath, Coverage, RelPath, Rules};
use crate::sandbox::pinned::{How, describe, open_unpinned};
use crate::wire::command::GrantView;
use crate::wire::spawn::Role;
use crate::wire::{Kind, Meta};

/// One path of a live grant.
pub struct Source<'a> {
    pub path: AbsPath,
    judge: Judge<'a>,
    rules: &'a Rules,
    /// The granted folder, or the one that holds the file, and the way from there to `path`.
    folder: OwnedFd,
    way: RelPath,
    is_folder: bool,
    refuses_hard_links: bool,
}

#[derive(Default)]
pub struct ReadableGrants<'a>(Vec<Option<Source<'a>>>);

/// An `O_PATH` descriptor. A path of the policy has no link in it, unless it was swapped.
pub fn open_real(path: &AbsPath) -> Result<OwnedFd, Errno> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    rustix::fs::openat2(
        CWD,
        path.as_path(),
        flags,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS,
    )
}

impl<'a> Source<'a> {
    /// `None` unless the policy itself allows as much, and the folder is the one that was granted.
    fn new(policy: &'a Policy, readable: &GrantView) -> Option<Source<'a>> {
        let absolute = |path| AbsPath::root().join(path);
        let path = absolute(&readable.path);
        let most = match readable.by_user {
            true => policy.ceiling_at(&path),
            false => policy.approved_at(&path),
        };
        let coverage = Coverage {
            path: path.clone(),
            is_folder: readable.is_folder,
            ops: readable.ops.intersection(most),
            by_user: readable.by_user,
        };
        let mut judge = Judge::new(&policy.rules, coverage, policy.restrictions(), Role::Worker);
        for (narrower, ops) in &readable.narrower {
            judge.restrict(absolute(narrower), *ops);
        }
        let folder = open_real(&absolute(&readable.folder.0)).ok()?;
        let source = Source {
            way: readable.path.relative_to(&readable.folder.0)?,
            is_folder: readable.is_folder,
            refuses_hard_links: policy.settings.refuse_hard_links,
            path,
            judge,
            rules: &policy.rules,
            folder,
        };
        let identity = describe(source.folder.as_fd(), c"").ok()?.identity;
        (identity == readable.folder.1).then_some(source)
    }

    /// For an entry of a folder that has been opened.
    pub fn shows(&self, path: &RelPath, kind: Kind) -> bool {
        self.judge.may_visit(path, kind.into())
    }

    pub fn may_read(&self, path: &RelPath, kind: Kind) -> bool {
        match kind {
            Kind::Folder => self.judge.may_list(path),
            Kind::File | Kind::Link => self.judge.may_read(path, kind.into()),
            Kind::Other => false,
        }
    }

    /// Opens a file or a folder for reading, if the policy allows that.
    pub fn open(&self, path: &RelPath, kind: Kind) -> Result<OwnedFd, Errno> {
        let open = |path: &RelPath, how| open_unpinned(self.folder.as_fd(), path.bytes(), how);
        let whole = self.way.join(path);
        if !self.may_read(path, kind) || short_names::check(&whole, true, open).is_err() {
            return Err(Errno::ACCESS);
        }
        let file = open(
            &whole,
            if kind == Kind::Folder {
                How::Folder
            } else {
                How::Read
            },
        )?;
        let meta = describe(file.as_fd(), c"")?;
        if meta.kind != kind || self.refuses(&meta) {
            return Err(Errno::ACCESS);
        }
        if kind == Kind::Folder {
            return Ok(file);
        }
        let shown = self.blanked(path, file.into());
        shown.map(OwnedFd::from).map_err(|_| Errno::ACCESS)
    }

    /// `file` itself, or a copy in memory if it has a credential to blank.
    pub fn blanked(&self, path: &RelPath, mut file: File) -> io::Result<File> {
        if !self.rules.blanks(&self.path.join(path)) {
            return Ok(file);
        }
        let mut bytes = Vec::new();
        (&file)
            .take(credentials::MAX_BYTES as u64 + 1)
            .read_to_end(&mut bytes)?;
        if bytes.len() > credentials::MAX_BYTES {
            return Err(Errno::FBIG.into());
        }
        if let Some(shown) = credentials::blank(&bytes) {
            file = rustix::fs::memfd_create("blanked", MemfdFlags::CLOEXEC)?.into();
            file.write_all(&shown)?;
        }
        file.rewind()?;
        Ok(file)
    }

    pub fn refuses(&self, meta: &Meta) -> bool {
        self.refuses_hard_links && meta.kind == Kind::File && meta.links > 1
    }
}

impl<'a> ReadableGrants<'a> {
    pub fn new(policy: &'a Policy, readable: &[GrantView]) -> ReadableGrants<'a> {
        ReadableGrants(
            readable
                .iter()
                .map(|each| Source::new(policy, each))
                .collect(),
        )
    }

    /// In the order of the message.
    pub fn source(&self, index: usize) -> Option<&Source<'a>> {
        self.0.get(index)?.as_ref()
    }

    pub fn sources(&self) -> impl Iterator<Item = &Source<'a>> {
        self.0.iter().flatten()
    }

    /// `None` for a path that no grant covers. `path` has no link in it.
    pub fn open(&self, path: &AbsPath, kind: Kind) -> Option<Result<OwnedFd, Errno>> {
        let attempts = self.sources().filter_map(|source| {
            let inside = path.relative_to(&source.path)?;
            (source.is_folder || inside.is_empty()).then(|| source.open(&inside, kind))
        });
        attempts.reduce(Result::or)
    }
}
