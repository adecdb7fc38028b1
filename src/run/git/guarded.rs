//! When git must write a guarded file, it stops before it has touched anything, or finishes
//! without that file. A bare refusal would leave a merge or a rebase half done.
//!
//! The index's view stops git for a tracked file. For a new one, git is handed a file that is
//! thrown away.

use std::cell::RefCell;
use std::collections::BTreeSet;

use rustix::fs::{AtFlags, Mode};

use super::{Place, index};
use crate::policy::{AbsPath, FileKind, Rule};
use crate::run::access::Use;
use crate::run::advice::Refusal;
use crate::run::calls::Context;
use crate::run::handle::open_real;
use crate::run::target::Target;
use crate::util::escape::Escaped;
use crate::wire::Kind;
use crate::wire::supervisor::TreeId;

/// For each list of paths that is kept.
const MAX_PATHS: usize = 10_000;
const MAX_NAMED: usize = 5;
/// Git's words for a marked entry. The path is quoted in the same line, or listed below it.
const COMPLAINTS: [&str; 4] = [
    "would be overwritten by",
    "' not uptodate",
    "outside of your sparse-checkout definition",
    "did not match any file(s) known to git",
];

/// The guarded folders that were made so that git could go on. They stay empty, and are not
/// recorded.
#[derive(Default)]
pub struct Folders(Vec<(TreeId, AbsPath)>);

impl Folders {
    /// Call it when the tree has written the index, and when it has ended.
    pub fn remove(&mut self, tree: TreeId) {
        let made = Vec::from_iter(self.0.extract_if(.., |(maker, _)| *maker == tree));
        for (_, path) in made.iter().rev() {
            if let Ok(parent) = open_real(&path.parent()) {
                let _ = rustix::fs::unlinkat(parent, path.name(), AtFlags::REMOVEDIR);
            }
        }
    }
}

/// Whether `path` is guarded, and the caller itself holds the index's lock of its work tree. A hook
/// does not, so it is refused like any program.
fn is_checked_out(context: &Context, path: &AbsPath, is_guarded: impl Fn() -> bool) -> bool {
    let mut locks = context.calls.git.made.locks();
    let held = locks
        .find(|(lock, maker)| maker.thread == context.call.thread && lock.name() == b"index.lock");
    let Some((lock, _)) = held else {
        return false;
    };
    if path.above_git().is_some() || !is_guarded() {
        return false;
    }
    let top = Place::of(context.calls.access.policy, lock).and_then(|place| place.work_tree());
    let inside = top.and_then(|top| path.relative_to(&top));
    inside.is_some_and(|inside| index::is_in_work_tree(inside.bytes()))
}

/// True if git is to be told that it has removed or made the file. The reply then names it.
pub fn leaves_out(context: &mut Context, target: &Target) -> bool {
    let (access, path) = (&context.calls.access, &target.path);
    let is_guarded = || {
        access.policy.entry_for(path).is_some()
            && !context.caller.confinement.may_write(path)
            && (access.is_guarded(path) || !access.may_change(path))
    };
    if !is_checked_out(context, path, is_guarded) {
        return false;
    }
    let words = format!(
        "git finished without writing {path}, which a command may not change; tell the user, who \
         can run `git restore --ignore-skip-worktree-bits` on it"
    );
    context
        .caller
        .refusals
        .note(Refusal::Explained(path.clone(), words));
    let left_out = &mut context.caller.guarded.left_out;
    if left_out.len() < MAX_PATHS {
        left_out.insert(path.to_string());
    }
    true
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
    let has_room = context.calls.git.folders.0.len() < MAX_PATHS;
    if !has_room || !is_checked_out(context, path, is_guarded) {
        return false;
    }
    let Some(parent) = &target.parent else {
        return false;
    };
    if rustix::fs::mkdirat(parent, path.name(), Mode::RWXU).is_err() {
        return false;
    }
    let folders = &mut context.calls.git.folders.0;
    folders.push((context.caller.tree, path.clone()));
    true
}

/// The first few, and how many more there are.
fn listed(names: BTreeSet<String>) -> String {
    let names = Vec::from_iter(names);
    match names.split_at_checked(MAX_NAMED) {
        Some((first, rest @ [_, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

/// What one tree's git has met.
#[derive(Default)]
pub struct Guarded {
    /// The entries that its views of an index have marked.
    marked: RefCell<BTreeSet<Vec<u8>>>,
    left_out: BTreeSet<String>,
}

impl Guarded {
    pub fn note_marked(&self, paths: Vec<Vec<u8>>) {
        let mut marked = self.marked.borrow_mut();
        let room = MAX_PATHS - marked.len();
        marked.extend(paths.into_iter().take(room));
    }

    /// `output` is what the tree has printed since the last call.
    pub fn take_advice(&mut self, output: &str) -> Vec<String> {
        let mut advice = Vec::new();
        let blamed = self.blamed_in(output);
        if !blamed.is_empty() {
            advice.push(format!(
                "git stopped because a command may not change or stage {}, whatever git blames; \
                 stashing will not help, but the user can run this command",
                listed(blamed)
            ));
        }
        // Of refusals with one cause, only the latest is explained.
        let left_out = std::mem::take(&mut self.left_out);
        if left_out.len() > 1 {
            advice.push(format!("git could not write {}", listed(left_out)));
        }
        advice
    }

    /// Git blames local changes or a sparse checkout for a marked entry.
    fn blamed_in(&self, output: &str) -> BTreeSet<String> {
        let marked = self.marked.borrow();
        let complains = |line: &str| COMPLAINTS.iter().any(|words| line.contains(words));
        let mut blamed = BTreeSet::new();
        for line in output.lines().skip_while(|line| !complains(line)) {
            let quoted = line
                .split_once('\'')
                .and_then(|(_, rest)| rest.rsplit_once('\''));
            let in_quotes = quoted.filter(|_| complains(line)).map(|(path, _)| path);
            let path = in_quotes.unwrap_or(line.trim()).as_bytes();
            if marked.contains(path) {
                blamed.insert(Escaped(path).to_string());
            }
        }
        blamed
    }
}
