//! What a gate makes of git's listed names.

use std::os::fd::OwnedFd;

use rustix::io::Errno;

use crate::gate::{Disk, Judge, Op};
use crate::policy::{AbsPath, Coverage, FileKind, Ops, RelPath, Rules};
use crate::sandbox::pinned::How;
use crate::wire::Kind;
use crate::wire::spawn::Role;

/// A repository with the submodule `lib/logs`.
struct WithSubmodule;

impl Disk for WithSubmodule {
    fn open(&self, _: &RelPath, _: How) -> Result<OwnedFd, Errno> {
        Err(Errno::NOENT)
    }

    fn kind_at(&self, path: &RelPath) -> Result<Kind, Errno> {
        match path.bytes() == b".git/modules/lib/logs/HEAD" {
            true => Ok(Kind::File),
            false => Err(Errno::NOENT),
        }
    }

    fn is_on_local_top(&self, _: &RelPath) -> bool {
        true
    }

    fn arriving_kind(&self) -> FileKind {
        FileKind::File
    }
}

fn allows(role: Role, has_commands: bool, ops: Ops, op: Op, path: &str) -> bool {
    let top = AbsPath::root().join("project");
    let rules = Rules::built_in_for(top.clone(), top.join("state"));
    let paths = [top.join(path).relative_to(&top).unwrap()];
    let grant = Coverage {
        path: top,
        is_folder: true,
        ops,
        by_user: false,
    };
    let mut judge = Judge::new(&rules, grant, Vec::new(), role);
    if has_commands {
        judge.git_names = super::is_listed;
    }
    judge.rule_on(&WithSubmodule, op, &paths).is_ok()
}

#[test]
fn only_a_privileged_worker_in_a_session_with_commands_changes_gits_listed_names() {
    let listed = ".git/HEAD .git/index.lock .git/refs/heads/fix.key .git/worktrees/w/commondir \
        .git/modules/lib/logs/config two/.git";
    let others = ".git/hooks/pre-commit .git/commondir .git/config.worktree .git/Config \
        .git/objects/info/alternates .git/modules/lib/logs/hooks/x .git/refs/.git/hooks/x \
        .husky/.git/HEAD .env";
    for op in [Op::PlaceOver, Op::RemoveFile] {
        for path in listed.split(' ') {
            assert!(allows(Role::Privileged, true, Ops::ALL, op, path), "{path}");
            assert!(!allows(Role::Privileged, false, Ops::ALL, op, path));
            assert!(!allows(Role::Privileged, true, Ops::VIEW, op, path));
            assert!(!allows(Role::Worker, true, Ops::ALL, op, path));
            assert!(!allows(
                Role::Privileged,
                true,
                Ops::ALL,
                Op::NewTempLink,
                path
            ));
        }
        for path in others.split(' ') {
            assert!(
                !allows(Role::Privileged, true, Ops::ALL, op, path),
                "{path}"
            );
        }
    }
}
