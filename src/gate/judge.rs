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
    path.is_empty() || path.bytes().split(|byte| *byte == b'/').all(is_plain_name)
}

fn is_plain_name(name: &[u8]) -> bool {
    let is_temp = name.starts_with(b".") && is_temp_name(&loose(name));
    !is_temp && !matches!(name, b"" | b"." | b"..")
}

fn require(is_allowed: bool) -> Result<(), WorkerError> {
    is_allowed.then_some(()).ok_or(WorkerError::Refused)
}

fn kind_at(files: &Files, path: &RelPath) -> FileKind {
    files.kind_at(path).map_or(FileKind::Unseen, FileKind::from)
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
        self.restrictions
            .retain(|other| other.path != path || other.source != source);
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
        // The depth below which the matcher looks, and the mildest verdict that refuses.
        let question = match operation {
            Operation::Use(ops) if ops.intersects(Ops::CHANGE) => Some((0, Verdict::Protected)),
            Operation::Use(_) => Some((0, Verdict::Hidden)),
            Operation::Visit(_) => Some((depth(path.bytes()).saturating_sub(1), Verdict::Hidden)),
            Operation::UseInTree(_) | Operation::PlaceLink | Operation::Displace => None,
        };
        if let Some((depth, least)) = question
            && self.matcher.verdict(&path, kind, depth, least) != Verdict::Open
        {
            return false;
        }
        decide(view, &path, kind, operation).is_ok()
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
        for path in paths {
            require(is_plain(path))?;
            require(!path.is_empty() || op == Op::Look)?;
        }
        if path.name().len() > MAX_NAME {
            return Err(Errno::NAMETOOLONG.into());
        }
        let has_judged_folder = sibling.map(RelPath::parent) == Some(path.parent());
        require(self.may_do(files, op, paths, has_judged_folder)?)?;
        require(self.op_spares_repositories(files, op, paths))?;
        let may_list = self.grant.ops.contains(Ops::LIST);
        for path in paths {
            short_names::check(path, may_list, |path: &RelPath, how| files.open(path, how))?;
        }
        Ok(())
    }

    fn may_do(
        &self,
        files: &Files,
        op: Op,
        paths: &[RelPath],
        has_judged_folder: bool,
    ) -> Result<bool, Errno> {
        let path = &paths[0];
        let file = FileKind::File;
        Ok(match op {
            Op::Look => {
                self.may_look(path, FileKind::Unknown) || self.may_look(path, kind_at(files, path))
            }
            Op::Read if has_judged_folder && self.role == Role::Worker => {
                self.may_visit(path, file)
            }
            Op::Read | Op::ReadTemp => self.may_read(path, file),
            Op::Update | Op::Append | Op::CopyXattrs => {
                self.grant.ops.contains(Ops::WRITE) && self.may(Ops::WRITE, path, file)
            }
            Op::SetMode | Op::SetTime => self.may(Ops::WRITE, path, kind_at(files, path)),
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
            Op::RemoveFile => {
                self.may(Ops::DELETE, path, file) && self.may_unlink(path, kind_at(files, path))
            }
            Op::Place => self.may_arrive(Ops::CREATE, path, files.temp_kind()),
            Op::PlaceOver => {
                self.may_arrive(Ops::WRITE, path, files.temp_kind())
                    && self.may_unlink(path, kind_at(files, path))
            }
            Op::Move => self.may_move(files, path, &paths[1])?,
            Op::MoveOver => {
                self.may(Ops::DELETE, &paths[1], kind_at(files, path))
                    && self.may_move(files, path, &paths[1])?
            }
        })
    }

    fn op_spares_repositories(&self, files: &Files, op: Op, paths: &[RelPath]) -> bool {
        let path = &paths[0];
        match op {
            Op::Look | Op::Read | Op::ReadTemp | Op::RemoveTemp => true,
            Op::RemoveFile | Op::RemoveFolder => {
                self.spares_repositories(files, path, Effect::Removes)
            }
            Op::Move | Op::MoveOver => {
                self.spares_repositories(files, path, Effect::Removes)
                    && self.spares_repositories(files, &paths[1], Effect::Puts)
            }
            _ => self.spares_repositories(files, path, Effect::Puts),
        }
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
        self.role == Role::Worker
            && self.rules.blanks(&self.grant.path.join(from))
            && !self.rules.blanks(&self.grant.path.join(to))
    }

    /// Judges one entry, without what it holds.
    fn may_rename(&self, from: &RelPath, to: &RelPath, kind: FileKind) -> bool {
        if !self.grant.ops.contains(Ops::RENAME) {
            return false;
        }
        if kind == FileKind::File && self.unblanks(from, to) {
            return false;
        }
        if kind == FileKind::Link && !self.may_arrive(Ops::CREATE, to, kind) {
            return false;
        }
        self.allows(from, kind, Operation::Use(Ops::RENAME))
            && self.allows(to, kind, Operation::Use(Ops::CREATE))
    }

    fn may_displace(&self, path: &RelPath) -> bool {
        self.allows(path, FileKind::Unknown, Operation::Displace)
    }

    /// Judges both names of every entry that would move.
    pub fn may_move(&self, files: &Files, from: &RelPath, to: &RelPath) -> Result<bool, Errno> {
        // The refusal must be the same whether or not the name exists.
        if !self.may_rename(from, to, FileKind::Unseen) {
            return Ok(false);
        }
        let kind = files.kind_at(from)?;
        if !self.may_rename(from, to, kind.into()) {
            return Ok(false);
        }
        // A file can take nothing with it, and cannot stand in for a folder that matters.
        if kind != Kind::File && !(self.may_displace(from) && self.may_displace(to)) {
            return Ok(false);
        }
        let mut folders = Vec::from_iter((kind == Kind::Folder).then(RelPath::default));
        while let Some(folder) = folders.pop() {
            let entries = match files.list(&from.join(&folder)) {
                Err(Errno::NOENT) => continue,
                // Undo must not be held up by a folder that another user has made since.
                Err(Errno::ACCESS) if self.role == Role::Privileged => continue,
                other => other?,
            };
            for (name, kind) in entries {
                let entry = folder.child(&name);
                let (old, new) = (from.join(&entry), to.join(&entry));
                if !is_temp_name(&name) && !self.may_rename(&old, &new, kind.into()) {
                    return Ok(false);
                }
                // A repository does not move with a folder above it.
                if repository::mark(&name).is_some()
                    && !self.spares_repositories(files, &old, Effect::Removes)
                {
                    return Ok(false);
                }
                folders.extend((kind == Kind::Folder).then_some(entry));
            }
        }
        Ok(true)
    }
}
