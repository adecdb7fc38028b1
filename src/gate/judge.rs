//! The second check. It believes nothing that the worker says, and looks at the disk itself.

use rustix::io::Errno;

use super::files::Files;
use super::matcher::{Matcher, Verdict};
use super::request::Op;
use super::short_names;
use crate::policy::path::{MAX_NAME, depth, is_temp_name, loose};
use crate::policy::repository::{self, Effect};
use crate::policy::{
    AbsPath, Coverage, FileKind, Operation, Ops, RelPath, Restriction, Rules, Source, View, decide,
};
use crate::wire::spawn::Role;
use crate::wire::{Kind, WorkerError};

#[derive(Clone)]
pub struct Judge<'a> {
    rules: &'a Rules,
    matcher: Matcher<'a>,
    grant: Coverage,
    restrictions: Vec<Restriction>,
    role: Role,
}

/// Only plain names, so that no path leaves the grant or names a temp file.
pub fn is_plain(path: &RelPath) -> bool {
    let is_plain = |name: &[u8]| {
        let is_temp = name.starts_with(b".") && is_temp_name(&loose(name));
        !is_temp && !matches!(name, b"" | b"." | b"..")
    };
    path.is_empty() || path.bytes().split(|byte| *byte == b'/').all(is_plain)
}

fn require(is_allowed: bool) -> Result<(), WorkerError> {
    is_allowed.then_some(()).ok_or(WorkerError::Refused)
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
            role,
        }
    }

    /// The user has left only `ops` on `path`.
    pub fn restrict(&mut self, path: AbsPath, ops: Ops) {
        let source = Source::GivenBack;
        let is_older = |other: &Restriction| other.path == path && other.source == source;
        self.restrictions.retain(|other| !is_older(other));
        if ops != Ops::ALL {
            self.restrictions.push(Restriction { path, ops, source });
        }
    }

    /// Both the policy's decision and the gate's own matcher must allow it.
    fn allows(&self, path: &RelPath, kind: FileKind, operation: Operation) -> bool {
        let path = self.grant.path.join(path);
        let view = View {
            rules: self.rules,
            grant: Some(&self.grant),
            restrictions: &self.restrictions,
        };
        let verdict = |depth, least| self.matcher.verdict(&path, kind, depth, least);
        let verdict = match operation {
            Operation::Use(ops) if ops.intersects(Ops::CHANGE) => verdict(0, Verdict::Protected),
            Operation::Use(_) => verdict(0, Verdict::Hidden),
            Operation::Visit(_) => verdict(depth(path.bytes()).saturating_sub(1), Verdict::Hidden),
            Operation::UseInTree(_) | Operation::PlaceLink | Operation::Displace => Verdict::Open,
        };
        verdict == Verdict::Open && decide(view, &path, kind, operation).is_ok()
    }

    /// A privileged worker may make any change where the grant allows one. It also saves, removes
    /// and restores what an installed package ships.
    fn may(&self, ops: Ops, path: &RelPath, kind: FileKind) -> bool {
        let is_privileged = self.role == Role::Privileged;
        let ops = if is_privileged && ops != Ops::READ {
            Ops::CHANGE
        } else {
            ops
        };
        self.allows(path, kind, Operation::Use(ops))
            || is_privileged && self.allows(path, kind, Operation::UseInTree(ops))
    }

    pub fn may_read(&self, path: &RelPath, kind: FileKind) -> bool {
        self.may(Ops::READ, path, kind)
    }

    pub fn may_list(&self, folder: &RelPath) -> bool {
        self.allows(folder, FileKind::Folder, Operation::Use(Ops::LIST))
    }

    /// For an entry of a folder that has been judged.
    pub fn may_visit(&self, path: &RelPath, kind: FileKind) -> bool {
        self.allows(path, kind, Operation::Visit(Ops::READ))
    }

    /// A drop box may look, to learn what is in its way. So may a grant that removes a package.
    fn may_look(&self, path: &RelPath, kind: FileKind) -> bool {
        self.allows(path, kind, Operation::Use(Ops::STAT))
            || self.allows(path, kind, Operation::UseInTree(Ops::CHANGE))
    }

    /// Whether a pattern or a fixed path goes through this folder.
    pub fn is_on_the_way(&self, folder: &RelPath) -> bool {
        !self.allows(folder, FileKind::Folder, Operation::PlaceLink)
            || !self.allows(folder, FileKind::Folder, Operation::Displace)
    }

    /// Judges one part of a request. `sibling` is a path that the same request has been allowed.
    pub fn check(
        &self,
        files: &Files,
        op: Op,
        paths: &[RelPath],
        sibling: Option<&RelPath>,
    ) -> Result<(), WorkerError> {
        let path = &paths[0];
        let is_named = |path: &RelPath| !path.is_empty() || op == Op::Look;
        require(paths.iter().all(|path| is_plain(path) && is_named(path)))?;
        if path.name().len() > MAX_NAME {
            return Err(Errno::NAMETOOLONG.into());
        }
        let kind = || files.kind_at(path).map_or(FileKind::Unseen, FileKind::from);
        let file = FileKind::File;
        let has_judged_folder = sibling.is_some_and(|sibling| sibling.parent() == path.parent());
        require(match op {
            Op::Look => self.may_look(path, FileKind::Unknown) || self.may_look(path, kind()),
            Op::Read if has_judged_folder && self.role == Role::Worker => {
                self.may_visit(path, file)
            }
            Op::Read | Op::ReadTemp => self.may_read(path, file),
            Op::Update | Op::Append | Op::CopyXattrs => {
                self.grant.ops.contains(Ops::WRITE) && self.may(Ops::WRITE, path, file)
            }
            Op::SetMode | Op::SetTime => self.may(Ops::WRITE, path, kind()),
            Op::SetTempXattrs
            | Op::SetTempMode
            | Op::SetTempGroup
            | Op::SetTempTime
            | Op::NewPrivateTemp => self.may(Ops::WRITE, path, file),
            Op::SetFolderXattrs | Op::SetFolderGroup => {
                self.role == Role::Privileged && self.may(Ops::WRITE, path, FileKind::Folder)
            }
            // It reaches only the name that the last `PlaceOver` was allowed.
            Op::PutBack => true,
            Op::NewTemp => self.may(Ops::CREATE, path, file),
            Op::NewTempLink => self.role == Role::Privileged && self.may(Ops::CREATE, path, file),
            // Its name is the worker's own, and it must go even from a folder that was revoked.
            Op::RemoveTemp => self.grant.ops.intersects(Ops::CHANGE),
            Op::MakeFolder => self.may(Ops::CREATE, path, FileKind::Folder),
            Op::RemoveFolder => self.may(Ops::DELETE, path, FileKind::Folder),
            Op::RemoveFile => self.may(Ops::DELETE, path, file) && self.may_unlink(path, kind()),
            Op::Place => self.may_arrive(Ops::CREATE, path, files.temp_kind()),
            Op::PlaceOver => {
                self.may_arrive(Ops::WRITE, path, files.temp_kind())
                    && self.may_unlink(path, kind())
            }
            Op::Move => self.may_move(files, path, &paths[1])?,
            Op::MoveOver => {
                self.may(Ops::DELETE, &paths[1], kind()) && self.may_move(files, path, &paths[1])?
            }
        })?;
        require(match op {
            Op::Look | Op::Read | Op::ReadTemp | Op::RemoveTemp => true,
            Op::RemoveFile | Op::RemoveFolder => {
                self.spares_repositories(files, path, Effect::Removes)
            }
            Op::Move | Op::MoveOver => {
                self.spares_repositories(files, path, Effect::Removes)
                    && self.spares_repositories(files, &paths[1], Effect::Puts)
            }
            _ => self.spares_repositories(files, path, Effect::Puts),
        })?;
        let may_list = self.grant.ops.contains(Ops::LIST);
        let open = |path: &RelPath, how| files.open(path, how);
        paths
            .iter()
            .try_for_each(|path| short_names::check(path, may_list, open))
    }

    /// Whether the change neither makes nor alters a git repository. Above the grant, the gate
    /// sees nothing.
    fn spares_repositories(&self, files: &Files, path: &RelPath, effect: Effect) -> bool {
        let kind_at = |path: &AbsPath| match files.kind_at(&path.relative_to(&self.grant.path)?) {
            Ok(kind) => Some(kind.into()),
            Err(Errno::MFILE | Errno::NFILE | Errno::NOMEM | Errno::AGAIN | Errno::IO) => {
                Some(FileKind::Unknown)
            }
            Err(_) => None,
        };
        let path = self.grant.path.join(path);
        repository::against_change(self.rules, &path, effect, kind_at).is_none()
    }

    /// A link that leads to something guarded must stay.
    fn may_unlink(&self, path: &RelPath, kind: FileKind) -> bool {
        kind != FileKind::Link || self.allows(path, kind, Operation::Displace)
    }

    fn may_arrive(&self, ops: Ops, path: &RelPath, kind: FileKind) -> bool {
        self.may(ops, path, kind)
            && (kind != FileKind::Link || self.allows(path, kind, Operation::PlaceLink))
    }

    /// A gate reads no contents, so it goes by the names alone. Undo may put any file back.
    fn unblanks(&self, from: &RelPath, to: &RelPath) -> bool {
        let blanks = |path| self.rules.blanks(&self.grant.path.join(path));
        self.role == Role::Worker && blanks(from) && !blanks(to)
    }

    /// Judges both names of every entry that would move.
    pub fn may_move(&self, files: &Files, from: &RelPath, to: &RelPath) -> Result<bool, Errno> {
        let may_displace = |path| self.allows(path, FileKind::Unknown, Operation::Displace);
        let may_go = |entry: &RelPath, kind: FileKind| {
            let ops = Ops::RENAME;
            self.grant.ops.contains(ops)
                && (kind != FileKind::File || !self.unblanks(&from.join(entry), &to.join(entry)))
                && self.allows(&from.join(entry), kind, Operation::Use(ops))
                && self.allows(&to.join(entry), kind, Operation::Use(Ops::CREATE))
                && (kind != FileKind::Link || self.may_arrive(Ops::CREATE, &to.join(entry), kind))
        };
        let top = RelPath::default();
        // The refusal must be the same whether or not the name exists.
        if !may_go(&top, FileKind::Unseen) {
            return Ok(false);
        }
        let kind = files.kind_at(from)?;
        if !may_go(&top, kind.into()) {
            return Ok(false);
        }
        // A file can take nothing with it, and cannot stand in for a folder that matters.
        if kind != Kind::File && !(may_displace(from) && may_displace(to)) {
            return Ok(false);
        }
        let mut folders = Vec::from_iter((kind == Kind::Folder).then_some(top));
        while let Some(folder) = folders.pop() {
            let entries = match files.list(&from.join(&folder)) {
                Err(Errno::NOENT) => continue,
                // Undo must not be held up by a folder that another user has made since.
                Err(Errno::ACCESS) if self.role == Role::Privileged => continue,
                other => other?,
            };
            for (name, kind) in entries {
                let entry = folder.child(&name);
                if !is_temp_name(&name) && !may_go(&entry, kind.into()) {
                    return Ok(false);
                }
                // A repository does not move with a folder above it.
                if repository::mark(&name).is_some()
                    && !self.spares_repositories(files, &from.join(&entry), Effect::Removes)
                {
                    return Ok(false);
                }
                folders.extend((kind == Kind::Folder).then_some(entry));
            }
        }
        Ok(true)
    }
}
