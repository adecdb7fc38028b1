//! One path of a live grant, and what a tree may do there. The gate's judge decides.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{AtFlags, FileType, MemfdFlags};
use rustix::io::Errno;

use super::{Allowed, Use, explain};
use crate::config::Policy;
use crate::credentials;
use crate::gate::{Disk, Judge, Objection, Op};
use crate::policy::{AbsPath, Coverage, FileKind, Operation, Ops, RelPath, View, decide};
use crate::run::handle::{describe, errno_of, look, open_real, type_of};
use crate::run::target::{Stop, Target};
use crate::sandbox::pinned::{How, open_unpinned};
use crate::util::filesystem::is_local;
use crate::wire::command::GrantView;
use crate::wire::{Identity, Kind, Meta};

pub struct Grant<'a> {
    pub coverage: Coverage,
    pub judge: Judge<'a>,
    policy: &'a Policy,
    /// The granted folder, or the one that holds the file.
    folder: OwnedFd,
    folder_path: AbsPath,
    identity: Identity,
    is_local: bool,
    /// From that folder to the granted path.
    way: RelPath,
}

/// The disk as one call sees it.
struct Scene<'a> {
    grant: &'a Grant<'a>,
    /// The call's own path, which has been looked at already.
    path: &'a RelPath,
    found: Option<Kind>,
    target: &'a Target,
    arriving: FileKind,
}

pub fn in_memory(bytes: impl AsRef<[u8]>) -> Result<File, Errno> {
    let mut file = File::from(rustix::fs::memfd_create("grantfs", MemfdFlags::CLOEXEC)?);
    let written = file.write_all(bytes.as_ref()).and_then(|()| file.rewind());
    written.map(|()| file).map_err(errno_of)
}

fn is_device((handle, meta): &(OwnedFd, Meta)) -> bool {
    meta.kind == Kind::Other && !matches!(type_of(handle), Ok(FileType::Fifo | FileType::Socket))
}

impl Disk for Scene<'_> {
    fn open(&self, path: &RelPath, how: How) -> Result<OwnedFd, Errno> {
        self.grant.open(path, how)
    }

    fn kind_at(&self, path: &RelPath) -> Result<Kind, Errno> {
        if path == self.path {
            return self.found.ok_or(Errno::NOENT);
        }
        let whole = self.grant.way.join(path);
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH;
        let stat = rustix::fs::statat(&self.grant.folder, whole.bytes(), flags)?;
        Ok(Kind::listed(FileType::from_raw_mode(stat.st_mode)).unwrap_or_default())
    }

    fn is_on_local_top(&self, path: &RelPath) -> bool {
        if !self.grant.is_local || path != self.path {
            return false;
        }
        let nearest = match (self.target.meta(), &self.target.parent) {
            (Some(meta), _) => Ok(*meta),
            (None, Some(parent)) => describe(parent),
            (None, None) => return false,
        };
        nearest.is_ok_and(|meta| meta.identity.device == self.grant.identity.device)
    }

    fn arriving_kind(&self) -> FileKind {
        self.arriving
    }

    fn may_hold_credential(&self, path: &RelPath) -> bool {
        let file = self.open(path, How::Read);
        !matches!(file.and_then(blanked), Ok(None))
    }
}

/// The file's bytes as they are shown, if it holds a credential.
fn blanked(file: OwnedFd) -> Result<Option<Vec<u8>>, Errno> {
    let mut bytes = Vec::new();
    let mut start = File::from(file).take(credentials::MAX_BYTES as u64 + 1);
    start.read_to_end(&mut bytes).map_err(errno_of)?;
    if bytes.len() > credentials::MAX_BYTES {
        return Err(Errno::FBIG);
    }
    Ok(credentials::blank(&bytes))
}

impl<'a> Grant<'a> {
    /// It gets no more than the policy itself allows. `None` unless the folder is the one that was
    /// granted.
    pub fn new(policy: &'a Policy, view: &GrantView) -> Option<Grant<'a>> {
        let absolute = |path| AbsPath::root().join(path);
        let path = absolute(&view.path);
        let most = policy.most_at(&path, view.by_user);
        let coverage = Coverage {
            path,
            is_folder: view.is_folder,
            ops: view.ops.intersection(most),
            by_user: view.by_user,
        };
        let mut grant = Grant::open_in(policy, coverage, absolute(&view.folder.0))?;
        for (narrower, ops) in &view.narrower {
            grant.judge.restrict(absolute(narrower), *ops);
        }
        (grant.identity == view.folder.1).then_some(grant)
    }

    /// For a `--command-read` path inside the policy, where the rules still hold.
    pub fn to_read(policy: &'a Policy, path: &AbsPath) -> Option<Grant<'a>> {
        let coverage = Coverage {
            path: path.clone(),
            is_folder: path.as_path().is_dir(),
            ops: Ops::VIEW,
            by_user: false,
        };
        Grant::open_in(policy, coverage, path.parent())
    }

    fn open_in(policy: &'a Policy, coverage: Coverage, folder_path: AbsPath) -> Option<Grant<'a>> {
        let folder = open_real(&folder_path).ok()?;
        Some(Grant {
            judge: Judge::for_tree(&policy.rules, coverage.clone(), policy.restrictions()),
            identity: describe(&folder).ok()?.identity,
            is_local: is_local(folder.as_fd()),
            way: coverage.path.relative_to(&folder_path)?,
            coverage,
            policy,
            folder,
            folder_path,
        })
    }

    fn open(&self, path: &RelPath, how: How) -> Result<OwnedFd, Errno> {
        open_unpinned(self.folder.as_fd(), self.way.join(path).bytes(), how)
    }

    /// The target's path in the grant, if nothing but the judge stands in the way.
    fn enter(&self, target: &Target) -> Result<RelPath, Stop> {
        if look(&self.folder_path).map(|meta| meta.identity) != Ok(self.identity) {
            let words =
                "is no longer the folder that was granted; the user must start a new session";
            return Err(explain::off_limits(&self.folder_path, words));
        }
        if target.found.as_ref().is_some_and(is_device) {
            let words = "is a device, which no grant opens";
            return Err(explain::off_limits(&target.path, words));
        }
        let inside = target.path.relative_to(&self.coverage.path);
        inside.ok_or(Stop::Failed(Errno::ACCESS))
    }

    fn scene<'b>(&'b self, path: &'b RelPath, target: &'b Target, arriving: Kind) -> Scene<'b> {
        Scene {
            grant: self,
            path,
            found: target.kind(),
            target,
            arriving: arriving.into(),
        }
    }

    fn rule_on(&self, path: &RelPath, target: &Target, wanted: Use) -> Result<(), Objection> {
        let arriving = match wanted {
            Use::Create(kind) => kind,
            _ => Kind::File,
        };
        let scene = self.scene(path, target, arriving);
        let kind = scene.found.map_or(FileKind::Unknown, FileKind::from);
        let op = match wanted {
            Use::Read | Use::Execute | Use::Watch => {
                let ops = explain::needed(target, wanted);
                self.judge.ask(path, kind, Operation::Use(ops))?;
                return self.judge.check_spelling(&scene, path);
            }
            Use::Write => Op::Update,
            Use::SetAttributes => Op::SetMode,
            Use::Create(Kind::Folder) => Op::MakeFolder,
            Use::Create(_) => Op::Place,
            Use::Remove if kind == FileKind::Folder => Op::RemoveFolder,
            Use::Remove => Op::RemoveFile,
        };
        self.judge.rule_on(&scene, op, std::slice::from_ref(path))?;
        match op {
            Op::RemoveFolder => self.judge.may_displace(path),
            _ => Ok(()),
        }
    }

    /// What is shown of the target, if it is served blanked and holds a credential.
    fn blanked(&self, path: &RelPath, target: &Target) -> Result<Option<Vec<u8>>, Stop> {
        let Some((_, meta)) = &target.found else {
            return Ok(None);
        };
        if meta.kind != Kind::File || !self.judge.blanks(&target.path) {
            return Ok(None);
        }
        let file = self.open(path, How::Read)?;
        // Another file has taken its name, so nothing is known of this one.
        if describe(&file)?.identity != meta.identity {
            return Err(Errno::STALE.into());
        }
        match blanked(file) {
            Err(Errno::FBIG) => Err(explain::too_large_to_blank(&target.path)),
            other => Ok(other?),
        }
    }

    fn check_links(&self, target: &Target) -> Result<(), Stop> {
        let is_linked = |(_, meta): &(_, Meta)| meta.kind == Kind::File && meta.links > 1;
        if self.policy.settings.refuse_hard_links && target.found.as_ref().is_some_and(is_linked) {
            return Err(explain::hard_link(&target.path));
        }
        Ok(())
    }

    /// A file with a credential stays as and where it is.
    fn check_changeable(&self, path: &RelPath, target: &Target) -> Result<(), Stop> {
        match self.blanked(path, target)? {
            Some(_) => Err(explain::credential(self.policy, &target.path)),
            None => Ok(()),
        }
    }

    fn allowed(&self) -> Allowed {
        Allowed::Granted(self.coverage.path.clone())
    }

    pub fn check(&self, target: &Target, wanted: Use) -> Result<Allowed, Stop> {
        let path = self.enter(target)?;
        if let Err(objection) = self.rule_on(&path, target, wanted) {
            let comment = explain::comment_for(&objection, target).filter(|_| wanted == Use::Read);
            let stop = explain::objection(self.policy, objection, &target.path);
            return match (comment, stop) {
                (Some(comment), Stop::Refused(_, refusal)) => {
                    Ok(Allowed::Instead(in_memory(comment)?, Some(refusal)))
                }
                (_, stop) => Err(stop),
            };
        }
        if wanted != Use::Remove {
            self.check_links(target)?;
        }
        match wanted {
            Use::Watch | Use::Create(_) => {}
            Use::Read => {
                if let Some(shown) = self.blanked(&path, target)? {
                    return Ok(Allowed::Instead(in_memory(shown)?, None));
                }
            }
            _ => self.check_changeable(&path, target)?,
        }
        Ok(self.allowed())
    }

    /// `run::git` has its say too, and hides the credentials there.
    pub fn check_in_git(&self, target: &Target, wanted: Use) -> Result<Allowed, Stop> {
        let path = self.enter(target)?;
        let scene = self.scene(&path, target, Kind::File);
        let kind = match wanted {
            Use::Create(kind) => kind,
            _ => scene.found.unwrap_or(Kind::File),
        };
        let ops = explain::needed(target, wanted);
        let ruling = self.judge.rule_in_git(&scene, &path, kind.into(), ops);
        ruling.map_err(|objection| explain::objection(self.policy, objection, &target.path))?;
        if wanted != Use::Remove {
            self.check_links(target)?;
        }
        Ok(self.allowed())
    }

    /// For a file that may be read: whether it is shown as it is, and no rule keeps it from changing.
    pub fn is_unguarded(&self, path: &AbsPath) -> bool {
        let rules = View::of(&self.policy.rules);
        if decide(
            rules,
            path,
            FileKind::File,
            Operation::UseInTree(Ops::WRITE),
        )
        .is_err()
        {
            return false;
        }
        if !self.judge.blanks(path) {
            return true;
        }
        let inside = path.relative_to(&self.coverage.path).unwrap_or_default();
        let shown = self.open(&inside, How::Read).and_then(blanked);
        matches!(shown, Ok(None) | Err(Errno::NOENT))
    }

    /// The grant covers both names.
    pub fn check_rename(&self, from: &Target, to: &Target) -> Result<Allowed, Stop> {
        let paths = [self.enter(from)?, self.enter(to)?];
        let scene = self.scene(&paths[0], from, Kind::File);
        let ruling = self.judge.rule_on(&scene, Op::Move, &paths);
        ruling.map_err(|objection| explain::objection(self.policy, objection, &from.path))?;
        self.check_links(from)?;
        self.check_changeable(&paths[0], from)?;
        match to.found {
            Some(_) => self.check(to, Use::Remove),
            None => Ok(self.allowed()),
        }
    }

    /// The grant covers both names. A new name would let the file be changed, so the old one must.
    pub fn check_link(&self, from: &Target, to: &Target) -> Result<Allowed, Stop> {
        let kind = from.kind().ok_or(Errno::NOENT)?;
        self.check(from, Use::SetAttributes)?;
        if self.policy.settings.refuse_hard_links {
            return Err(explain::hard_link(&to.path));
        }
        // The user may add a credential later, which would show under the new name.
        if self.judge.unblanks(&self.enter(from)?, &self.enter(to)?) {
            return Err(Errno::XDEV.into());
        }
        self.check(to, Use::Create(kind))
    }
}
