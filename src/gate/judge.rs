//! The second check. It believes nothing that the worker says, and looks at the disk itself. The
//! supervisor asks it about a process tree's calls too.

use std::os::fd::OwnedFd;

use rustix::io::Errno;

use super::files::Files;
use super::matcher::{Matcher, Verdict};
use super::request::{Op, Request};
use super::short_names;
use crate::policy::path::{MAX_NAME, components, depth, fold, is_temp_name, loose};
use crate::policy::repository::{self, Effect};
use crate::policy::{
    AbsPath, Coverage, FileKind, GitNames, Operation, Ops, Reason, RelPath, Restriction,
    RestrictionSet, Rule, Rules, Source, View, decide, package_depth,
};
use crate::sandbox::pinned::How;
use crate::util::filesystem;
use crate::wire::spawn::Role;
use crate::wire::{Kind, WorkerError};

/// How a judge looks at its grant. No link is followed.
pub trait Disk {
    fn open(&self, path: &RelPath, how: How) -> Result<OwnedFd, Errno>;

    fn kind_at(&self, path: &RelPath) -> Result<Kind, Errno>;

    /// Whether the grant's top is on a local filesystem, and `path` on the same. Another may have
    /// been mounted at any time.
    fn is_on_local_top(&self, path: &RelPath) -> bool;

    /// What `Op::Place` and `Op::PlaceOver` would put there.
    fn arriving_kind(&self) -> FileKind;

    /// For a file that is served blanked. A gate reads no contents, so it goes by the name alone.
    fn may_hold_credential(&self, _: &RelPath) -> bool {
        true
    }
}

impl Disk for Files {
    fn open(&self, path: &RelPath, how: How) -> Result<OwnedFd, Errno> {
        Files::open(self, path, how)
    }

    fn kind_at(&self, path: &RelPath) -> Result<Kind, Errno> {
        Files::kind_at(self, path)
    }

    fn is_on_local_top(&self, path: &RelPath) -> bool {
        self.is_local_folder(path.parent())
    }

    fn arriving_kind(&self) -> FileKind {
        self.temp_kind()
    }
}

/// Why a judge says no.
#[derive(Debug)]
pub enum Objection {
    /// The policy's reason against one of these operations.
    Policy(AbsPath, Ops, Box<Reason>),
    /// The gate's matcher refuses what the policy's allows.
    Matcher(AbsPath),
    /// The file would get a name under which it is served plain.
    Unblanks(AbsPath),
    ShortName,
    Failed(Errno),
}

type Ruling = Result<(), Objection>;

#[derive(Clone)]
pub struct Judge<'a> {
    rules: &'a Rules,
    matcher: Matcher<'a>,
    grant: Coverage,
    restrictions: Vec<Restriction>,
    told: RestrictionSet,
    role: Role,
    pub git_names: GitNames,
    spares_packages: bool,
}

/// Only plain names, so that no path leaves the grant or names a temp file.
pub fn is_plain(path: &RelPath) -> bool {
    path.is_empty() || path.bytes().split(|byte| *byte == b'/').all(is_plain_name)
}

fn is_plain_name(name: &[u8]) -> bool {
    let is_temp = name.starts_with(b".") && is_temp_name(&loose(name));
    !is_temp && !matches!(name, b"" | b"." | b"..")
}

fn require(is_allowed: bool) -> Result<(), WorkerError> {
    is_allowed.then_some(()).ok_or(WorkerError::Refused)
}

fn kind_at(disk: &impl Disk, path: &RelPath) -> FileKind {
    disk.kind_at(path).map_or(FileKind::Unseen, FileKind::from)
}

fn list(disk: &impl Disk, folder: &RelPath) -> Result<Vec<(Vec<u8>, Kind)>, Errno> {
    let mut entries = Vec::new();
    filesystem::list(disk.open(folder, How::Folder)?, |name, entry| {
        let look = || disk.kind_at(&folder.child(name)).unwrap_or(Kind::Folder);
        let kind = Kind::listed(entry.file_type()).unwrap_or_else(look);
        entries.push((name.to_vec(), kind));
    })?;
    Ok(entries)
}

/// Undo may put back git's own files and folders, by name. It moves none, and makes no link.
fn restores_git(judge: &Judge, disk: &impl Disk, op: Op, path: &RelPath) -> bool {
    let ops = match op {
        _ if judge.role != Role::Privileged => return false,
        Op::Move | Op::MoveOver | Op::NewTempLink => return false,
        Op::Place | Op::PlaceOver if disk.arriving_kind() == FileKind::Link => return false,
        Op::Look | Op::Read | Op::ReadTemp => Ops::READ,
        _ => Ops::CHANGE,
    };
    let top = &judge.grant.path;
    let look = |at: &AbsPath| Some(disk.kind_at(&at.relative_to(top)?).ok()?.into());
    (judge.git_names)(&top.join(path), &look)
        && judge
            .rule_in_git(disk, path, kind_at(disk, path), ops)
            .is_ok()
}

impl<'a> Judge<'a> {
    pub fn new(
        rules: &'a Rules,
        grant: Coverage,
        restrictions: Vec<Restriction>,
        role: Role,
    ) -> Judge<'a> {
        Judge {
            rules,
            matcher: Matcher::new(rules),
            grant,
            restrictions,
            told: RestrictionSet::default(),
            role,
            git_names: |_, _| false,
            spares_packages: false,
        }
    }

    /// For a process tree, to which the built-in patterns do not apply inside an installed package.
    pub fn for_tree(
        rules: &'a Rules,
        grant: Coverage,
        restrictions: Vec<Restriction>,
    ) -> Judge<'a> {
        Judge {
            spares_packages: true,
            ..Judge::new(rules, grant, restrictions, Role::Worker)
        }
    }

    /// The user has left only `ops` on `path`.
    pub fn restrict(&mut self, path: AbsPath, ops: Ops) {
        let source = Source::GivenBack;
        self.told.remove(&path);
        if ops != Ops::ALL {
            self.told.insert(Restriction { path, ops, source });
        }
    }

    fn view(&self) -> View<'_> {
        View {
            rules: self.rules,
            grant: Some(&self.grant),
            restrictions: &self.restrictions,
            many: &self.told,
        }
    }

    /// What the grant allows on `path`, before the rules.
    pub fn granted(&self, path: &AbsPath) -> Ops {
        self.view().allowed(path)
    }

    /// The installed package whose contents, such as `path`, are spared. A git folder is never.
    fn spared_package(&self, path: &AbsPath) -> Option<AbsPath> {
        if !self.spares_packages {
            return None;
        }
        let package = package_depth(&fold(path.bytes()), self.rules.named_depth(path.bytes()))?;
        let levels = depth(path.bytes()).saturating_sub(package);
        if levels == 0 || components(&loose(path.bytes())).any(|name| name == b".git") {
            return None;
        }
        path.ancestors().nth(levels)
    }

    /// Whether a file at `path` is served with its credentials blanked.
    pub fn blanks(&self, path: &AbsPath) -> bool {
        self.rules.blanks(path) && self.spared_package(path).is_none()
    }

    /// Both the policy's decision and the gate's own matcher must allow it.
    pub fn ask(&self, path: &RelPath, kind: FileKind, operation: Operation) -> Ruling {
        let path = self.grant.path.join(path);
        // The depth below which the matcher looks, and the mildest verdict that refuses.
        let question = match operation {
            Operation::Use(ops) if ops.intersects(Ops::CHANGE) => Some((0, Verdict::Protected)),
            Operation::Use(_) => Some((0, Verdict::Hidden)),
            Operation::Visit(_) => Some((depth(path.bytes()).saturating_sub(1), Verdict::Hidden)),
            Operation::UseInTree(_)
            | Operation::UseInGit(_)
            | Operation::PlaceLink
            | Operation::Displace => None,
        };
        let package = self.spared_package(&path);
        let (operation, matched, matched_kind) = match (operation, &package) {
            (Operation::Use(ops), Some(package)) => {
                (Operation::UseInTree(ops), package, FileKind::Folder)
            }
            _ => (operation, &path, kind),
        };
        if let Err(reason) = decide(self.view(), &path, kind, operation) {
            return Err(Objection::Policy(path, operation.ops(), reason.into()));
        }
        if let Some((depth, least)) = question
            && self.matcher.verdict(matched, matched_kind, depth, least) != Verdict::Open
        {
            return Err(Objection::Matcher(path));
        }
        Ok(())
    }

    /// For a process tree, at or in a git folder. The supervisor judges what is in that folder.
    pub fn rule_in_git(
        &self,
        disk: &impl Disk,
        path: &RelPath,
        kind: FileKind,
        ops: Ops,
    ) -> Ruling {
        self.ask(path, kind, Operation::UseInGit(ops))?;
        let whole = self.grant.path.join(path);
        let is_change = ops.intersects(Ops::CHANGE);
        let least = if is_change {
            Verdict::Protected
        } else {
            Verdict::Hidden
        };
        let above = whole.above_git().unwrap_or_else(|| whole.parent());
        if self.matcher.verdict(&above, FileKind::Folder, 0, least) != Verdict::Open {
            return Err(Objection::Matcher(whole));
        }
        if is_change && path.name() == b".git" {
            self.spares_repositories(disk, path, Effect::Puts)?;
        }
        if ops == Ops::DELETE && kind != FileKind::File {
            self.may_displace(path)?;
        }
        self.check_spelling(disk, path)
    }

    fn allows(&self, path: &RelPath, kind: FileKind, operation: Operation) -> bool {
        self.ask(path, kind, operation).is_ok()
    }

    /// A privileged worker may make any change where the grant allows one. It also saves, removes
    /// and restores what an installed package ships.
    fn may(&self, ops: Ops, path: &RelPath, kind: FileKind) -> Ruling {
        if self.role != Role::Privileged {
            return self.ask(path, kind, Operation::Use(ops));
        }
        let ops = if ops == Ops::READ { ops } else { Ops::CHANGE };
        self.ask(path, kind, Operation::Use(ops))
            .or_else(|_| self.ask(path, kind, Operation::UseInTree(ops)))
    }

    /// Refuses unless `holds`, for want of `ops`.
    fn needs(&self, holds: bool, ops: Ops, path: &RelPath) -> Ruling {
        if holds {
            return Ok(());
        }
        let path = self.grant.path.join(path);
        Err(Objection::Policy(path, ops, Reason::NotGranted.into()))
    }

    fn needs_granted(&self, ops: Ops, path: &RelPath) -> Ruling {
        self.needs(self.grant.ops.intersects(ops), ops, path)
    }

    fn needs_privilege(&self, path: &RelPath) -> Ruling {
        self.needs(self.role == Role::Privileged, Ops::WRITE, path)
    }

    pub fn may_read(&self, path: &RelPath, kind: FileKind) -> bool {
        self.may(Ops::READ, path, kind).is_ok()
    }

    /// A drop box may look, to learn what is in its way. So may a grant that removes a package.
    fn may_look(&self, path: &RelPath, kind: FileKind) -> Ruling {
        self.ask(path, kind, Operation::Use(Ops::STAT))
            .or_else(|_| self.ask(path, kind, Operation::UseInTree(Ops::CHANGE)))
    }

    /// The folder of the first of several files to open, if it may be read. Its entries then need
    /// to be judged only by their own names.
    pub fn shared_folder(&self, request: &Request) -> Option<RelPath> {
        let [first, _, ..] = &request.paths[..] else {
            return None;
        };
        let folder = first.parent();
        let is_shared = self.role == Role::Worker && request.op.takes_many();
        (is_shared && self.may_read(&folder, FileKind::Folder)).then_some(folder)
    }

    /// Judges one part of a request, whose `shared_folder` is given.
    pub fn check(
        &self,
        files: &Files,
        op: Op,
        paths: &[RelPath],
        shared_folder: Option<&RelPath>,
    ) -> Result<(), WorkerError> {
        let path = &paths[0];
        // A command can change the granted folder's own mode and xattrs, so undo must.
        let restores_access = self.role == Role::Privileged
            && self.grant.is_folder
            && matches!(op, Op::SetMode | Op::SetFolderPermissions);
        for path in paths {
            require(is_plain(path))?;
            require(!path.is_empty() || op == Op::Look || restores_access)?;
        }
        if path.name().len() > MAX_NAME {
            return Err(Errno::NAMETOOLONG.into());
        }
        let is_open_entry = shared_folder.is_some_and(|folder| *folder == path.parent())
            && self.allows(path, FileKind::Unknown, Operation::Visit(Ops::READ));
        let ruling = if is_open_entry {
            self.check_spelling(files, path)
        } else {
            self.rule_on(files, op, paths)
        };
        ruling.map_err(|objection| match objection {
            Objection::ShortName => WorkerError::ShortName,
            Objection::Failed(errno) => errno.into(),
            _ => WorkerError::Refused,
        })
    }

    /// Judges `op` on paths that have no link above their last name.
    pub fn rule_on(&self, disk: &impl Disk, op: Op, paths: &[RelPath]) -> Ruling {
        if !restores_git(self, disk, op, &paths[0]) {
            self.may_do(disk, op, paths)?;
        }
        self.op_spares_repositories(disk, op, paths)?;
        for path in paths {
            self.check_spelling(disk, path)?;
        }
        Ok(())
    }

    /// Refuses a short name, and any spelling of a temp file's.
    pub fn check_spelling(&self, disk: &impl Disk, path: &RelPath) -> Ruling {
        if !is_plain(path) {
            return Err(self.against(path, Rule::OwnFiles));
        }
        let may_list = self.grant.ops.contains(Ops::LIST);
        let open = |path: &RelPath, how| disk.open(path, how);
        short_names::check(path, may_list, || disk.is_on_local_top(path), open)
            .map_err(|_| Objection::ShortName)
    }

    fn against(&self, path: &RelPath, rule: Rule) -> Objection {
        let path = self.grant.path.join(path);
        Objection::Policy(path, Ops::NONE, Reason::Rule(rule).into())
    }

    fn may_do(&self, disk: &impl Disk, op: Op, paths: &[RelPath]) -> Ruling {
        let path = &paths[0];
        let file = FileKind::File;
        match op {
            Op::Look => self
                .may_look(path, FileKind::Unknown)
                .or_else(|_| self.may_look(path, kind_at(disk, path))),
            Op::Read | Op::ReadIfFile | Op::ReadTemp => self.may(Ops::READ, path, file),
            Op::Update | Op::Append => {
                self.needs_granted(Ops::WRITE, path)?;
                self.may(Ops::WRITE, path, file)
            }
            Op::SetMode | Op::SetTime => self.may(Ops::WRITE, path, kind_at(disk, path)),
            Op::Stage | Op::SetTempPermissions => self.may(Ops::WRITE, path, file),
            Op::SetFolderPermissions => {
                self.needs_privilege(path)?;
                self.may(Ops::WRITE, path, FileKind::Folder)
            }
            // It reaches only the name that the last `PlaceOver` was allowed.
            Op::PutBack => Ok(()),
            Op::NewTemp => self.may(Ops::CREATE, path, file),
            Op::NewTempLink => {
                self.needs_privilege(path)?;
                self.may(Ops::CREATE, path, file)
            }
            // Its name is the worker's own, and it must go even from a folder that was revoked.
            Op::RemoveTemp => self.needs_granted(Ops::CHANGE, path),
            Op::MakeFolder => self.may(Ops::CREATE, path, FileKind::Folder),
            Op::RemoveFolder => self.may(Ops::DELETE, path, FileKind::Folder),
            Op::RemoveFile => {
                self.may(Ops::DELETE, path, file)?;
                self.may_unlink(path, kind_at(disk, path))
            }
            Op::Place => self.may_arrive(Ops::CREATE, path, disk.arriving_kind()),
            Op::PlaceOver => {
                self.may_arrive(Ops::WRITE, path, disk.arriving_kind())?;
                self.may_unlink(path, kind_at(disk, path))
            }
            Op::Move => self.may_move(disk, path, &paths[1]),
            Op::MoveOver => {
                self.may(Ops::DELETE, &paths[1], kind_at(disk, path))?;
                self.may_move(disk, path, &paths[1])
            }
        }
    }

    fn op_spares_repositories(&self, disk: &impl Disk, op: Op, paths: &[RelPath]) -> Ruling {
        let path = &paths[0];
        match op {
            Op::Look | Op::Read | Op::ReadIfFile | Op::ReadTemp | Op::RemoveTemp => Ok(()),
            // It reaches only the temp file, which is judged when it is made and when it is placed.
            Op::SetTempPermissions => Ok(()),
            Op::RemoveFile | Op::RemoveFolder => {
                self.spares_repositories(disk, path, Effect::Removes)
            }
            Op::Move | Op::MoveOver => {
                self.spares_repositories(disk, path, Effect::Removes)?;
                self.spares_repositories(disk, &paths[1], Effect::Puts)
            }
            _ => self.spares_repositories(disk, path, Effect::Puts),
        }
    }

    /// The change must neither make nor alter a git repository. Above the grant, a judge sees
    /// nothing.
    fn spares_repositories(&self, disk: &impl Disk, path: &RelPath, effect: Effect) -> Ruling {
        let kind_at = |path: &AbsPath| match disk.kind_at(&path.relative_to(&self.grant.path)?) {
            Ok(kind) => Some(kind.into()),
            Err(Errno::MFILE | Errno::NFILE | Errno::NOMEM | Errno::AGAIN | Errno::IO) => {
                Some(FileKind::Unknown)
            }
            Err(_) => None,
        };
        let whole = self.grant.path.join(path);
        match repository::against_change(self.rules, &whole, effect, kind_at) {
            Some(rule) => Err(self.against(path, rule)),
            None => Ok(()),
        }
    }

    /// A link that leads to something guarded must stay.
    fn may_unlink(&self, path: &RelPath, kind: FileKind) -> Ruling {
        match kind {
            FileKind::Link => self.ask(path, kind, Operation::Displace),
            _ => Ok(()),
        }
    }

    fn may_arrive(&self, ops: Ops, path: &RelPath, kind: FileKind) -> Ruling {
        self.may(ops, path, kind)?;
        match kind {
            FileKind::Link => self.ask(path, kind, Operation::PlaceLink),
            _ => Ok(()),
        }
    }

    /// Whether only the first name is served blanked. Undo may put any file back.
    pub fn unblanks(&self, from: &RelPath, to: &RelPath) -> bool {
        self.role == Role::Worker
            && self.blanks(&self.grant.path.join(from))
            && !self.blanks(&self.grant.path.join(to))
    }

    /// Judges one entry, without what it holds.
    fn may_rename(&self, disk: &impl Disk, from: &RelPath, to: &RelPath, kind: FileKind) -> Ruling {
        self.needs_granted(Ops::RENAME, from)?;
        self.ask(from, kind, Operation::Use(Ops::RENAME))?;
        self.ask(to, kind, Operation::Use(Ops::CREATE))?;
        if kind == FileKind::File && self.unblanks(from, to) && disk.may_hold_credential(from) {
            return Err(Objection::Unblanks(self.grant.path.join(from)));
        }
        match kind {
            FileKind::Link => self.may_arrive(Ops::CREATE, to, kind),
            _ => Ok(()),
        }
    }

    pub fn may_displace(&self, path: &RelPath) -> Ruling {
        self.ask(path, FileKind::Unknown, Operation::Displace)
    }

    /// Judges both names of every entry that would move.
    pub fn may_move(&self, disk: &impl Disk, from: &RelPath, to: &RelPath) -> Ruling {
        // The refusal must be the same whether or not the name exists.
        self.may_rename(disk, from, to, FileKind::Unseen)?;
        let kind = disk.kind_at(from).map_err(Objection::Failed)?;
        self.may_rename(disk, from, to, kind.into())?;
        // A file can take nothing with it, and cannot stand in for a folder that matters.
        if kind != Kind::File {
            self.may_displace(from)?;
            self.may_displace(to)?;
        }
        let mut folders = Vec::from_iter((kind == Kind::Folder).then(RelPath::default));
        while let Some(folder) = folders.pop() {
            let entries = match list(disk, &from.join(&folder)) {
                Err(Errno::NOENT) => continue,
                // Undo must not be held up by a folder that another user has made since.
                Err(Errno::ACCESS) if self.role == Role::Privileged => continue,
                other => other.map_err(Objection::Failed)?,
            };
            for (name, kind) in entries {
                let entry = folder.child(&name);
                let (old, new) = (from.join(&entry), to.join(&entry));
                if !is_temp_name(&name) {
                    self.may_rename(disk, &old, &new, kind.into())?;
                }
                // A repository does not move with a folder above it.
                if repository::mark(&name).is_some() {
                    self.spares_repositories(disk, &old, Effect::Removes)?;
                }
                folders.extend((kind == Kind::Folder).then_some(entry));
            }
        }
        Ok(())
    }
}
