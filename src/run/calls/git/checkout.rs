//! Lets git finish a checkout without the guarded files that it would add.

use rustix::fs::Mode;

use crate::policy::repository::{self, Effect};
use crate::policy::{AbsPath, FileKind, Rule};
use crate::run::access::Use;
use crate::run::advice::Refusal;
use crate::run::calls::context::Context;
use crate::run::calls::request::Name;
use crate::run::git::{Place, is_in_work_tree, kind_at};
use crate::run::target::Target;
use crate::wire::Kind;

/// The index's lock, if the caller itself holds it.
fn held_lock<'a>(context: &'a Context) -> Option<&'a AbsPath> {
    let mut locks = context.calls.git.made.locks();
    let held = locks
        .find(|(lock, maker)| maker.thread == context.call.thread && lock.name() == b"index.lock");
    held.map(|(lock, _)| lock)
}

/// Whether `path` is guarded, and the caller itself holds the index's lock of its work tree. A hook
/// does not, so it is refused like any program.
fn is_checked_out(context: &Context, path: &AbsPath, is_guarded: impl Fn() -> bool) -> bool {
    let Some(lock) = held_lock(context) else {
        return false;
    };
    if path.above_git().is_some() || !is_guarded() {
        return false;
    }
    let top = Place::of(context.calls.access.policy, lock).and_then(|place| place.work_tree());
    let inside = top.and_then(|top| path.relative_to(&top));
    inside.is_some_and(|inside| is_in_work_tree(inside.bytes()))
}

/// Whether git may not put anything at `path`. A bare repository is closed like a protected folder.
fn is_closed(context: &Context, path: &AbsPath, is_folder: bool) -> bool {
    let (access, rules) = (&context.calls.access, &context.calls.access.policy.rules);
    access.policy.entry_for(path).is_some()
        && !context.caller.confinement.may_write(path)
        && (!is_folder && access.is_guarded(path)
            || !access.may_change(path)
            || repository::against_change(rules, path, Effect::Puts, kind_at).is_some())
}

/// True if git is to be told that it has removed or made the file. The reply then names it.
pub fn leaves_out(context: &mut Context, target: &Target) -> bool {
    let path = &target.path;
    let is_left_out = is_checked_out(context, path, || is_closed(context, path, false));
    if is_left_out {
        note_left_out(context, path);
    }
    is_left_out
}

/// True if git is to be told that it has made the folder, where not even an empty one may be.
pub fn leaves_out_folder(context: &Context, target: &Target) -> bool {
    let path = &target.path;
    is_checked_out(context, path, || is_closed(context, path, true))
}

/// True if git is to be told that it has made `name`, beneath a folder that was left out.
pub fn leaves_out_beneath(context: &mut Context, name: &Name, kind: Kind) -> bool {
    if held_lock(context).is_none() {
        return false;
    }
    let nearest = memchr::memrchr_iter(b'/', &name.path).find_map(|slash| {
        let folder = Name {
            start: name.start,
            path: name.path[..slash].into(),
        };
        Some((slash, context.entry(&folder, false).ok()?.target))
    });
    let Some((slash, folder)) = nearest else {
        return false;
    };
    if folder.found.is_some() || !leaves_out_folder(context, &folder) {
        return false;
    }
    if kind == Kind::File {
        note_left_out(context, &folder.path.join(&name.path[slash + 1..]));
    }
    true
}

fn note_left_out(context: &mut Context, path: &AbsPath) {
    let words = format!(
        "git finished without writing {path}, which a command may not change; tell the user, who \
         can run `git restore --ignore-skip-worktree-bits` on it"
    );
    context
        .caller
        .refusals
        .note(Refusal::Explained(path.clone(), words));
    context.caller.guarded.note_left_out(path);
}

/// Git looks at a link that it has made, so an empty folder stands in for it.
pub fn leaves_out_link(context: &mut Context, target: &Target) -> bool {
    leaves_out(context, target) && (target.found.is_some() || makes_folder(context, target))
}

/// True if a guarded folder has been made for git, which would otherwise give up its checkout.
pub fn makes_folder(context: &mut Context, target: &Target) -> bool {
    let (access, path) = (&context.calls.access, &target.path);
    let is_guarded = || {
        let rule = access.policy.rules.guards(path, FileKind::Folder);
        rule.is_some_and(|rule| rule != Rule::OwnFiles)
            && access.may_change(path)
            && access.suspension.is_none()
            && context.check(target, Use::Create(Kind::Folder)).is_err()
    };
    if context.calls.git.folders.is_full() || !is_checked_out(context, path, is_guarded) {
        return false;
    }
    let Some(parent) = &target.parent else {
        return false;
    };
    if rustix::fs::mkdirat(parent, path.name(), Mode::RWXU).is_err() {
        return false;
    }
    context.calls.git.folders.add(context.caller.tree, path);
    true
}
