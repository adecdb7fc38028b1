//! What users see of git: "2 commits on fix/login", and never git's own files.
//!
//! The supervisor works out an account of each repository when a change ends, and stores it with
//! the change. Git is never run, since a tree has written to the repository.

mod account;
mod files;
mod objects;
mod refs;
mod staged;
mod watch;
mod words;

use std::collections::{BTreeMap, BTreeSet};

use self::account::Account;
use self::objects::Objects;
use crate::policy::AbsPath;
use crate::undo::Differences;
use crate::undo::store::format::Effect;
use crate::undo::store::history::RecordedChange;
use crate::util::escape::Escaped;
pub use watch::Watch;

const NOT_RECORDED: &str = "changed by a command that is still running or was cut off; \
    `git reflog` says how";

/// Whether it is one of the names that git writes for itself. A hook is not.
pub fn is_own_file(path: &AbsPath) -> bool {
    super::undo::listed(path).is_some()
}

/// What a tool wrote, where the user had lifted the protection, is a file like any other.
pub fn is_by_command(change: &RecordedChange) -> bool {
    change.begin.is_open || change.begin.takes_back()
}

/// Takes git's own files out of the net effect of `changes`, with the new folders that hold them.
pub fn hide(changes: &[RecordedChange], differences: &mut Differences) {
    let by_tools = changes.iter().filter(|change| !is_by_command(change));
    let (mut written, mut moved) = (BTreeSet::new(), BTreeSet::new());
    for step in by_tools.flat_map(|change| &change.steps) {
        match step.effect {
            Effect::Move { .. } => moved.extend(step.touched()),
            _ => written.extend(step.touched()),
        }
    }
    let is_moved = |path: &AbsPath| path.ancestors().any(|above| moved.contains(&above));
    let is_hidden =
        |path: &AbsPath| is_own_file(path) && !written.contains(path) && !is_moved(path);
    let mut holders = BTreeSet::new();
    for (path, each) in differences.extract_if(.., |path, _| is_hidden(path)) {
        holders.extend(path.above_git().filter(|_| !each.now.is_absent()));
    }
    for folder in holders.iter().flat_map(AbsPath::ancestors) {
        let each = differences.get(&folder);
        if each.is_some_and(|each| each.before.is_absent()) {
            differences.remove(&folder);
        }
    }
}

/// What some changes have done to repositories, taken together.
#[derive(Default)]
pub struct Summary {
    accounts: Vec<Account>,
    /// For each work tree, the words of the changes that have no account.
    others: BTreeSet<(AbsPath, String)>,
}

impl Summary {
    /// `changes` are latest first.
    pub fn of(changes: &[RecordedChange]) -> Summary {
        let mut others = BTreeSet::new();
        let mut accounts = BTreeMap::<AbsPath, Account>::new();
        for change in changes.iter().rev().filter(|change| !change.is_undone) {
            for note in &change.git {
                let Ok(later) = serde_json::from_str::<Account>(&note.account) else {
                    others.insert((note.top.clone(), note.words.clone()));
                    continue;
                };
                match accounts.get_mut(&later.folder) {
                    Some(earlier) => earlier.append(later),
                    None => drop(accounts.insert(later.folder.clone(), later)),
                }
            }
            if change.begin.is_open && change.is_unfinished && change.git.is_empty() {
                let own = change.touched().filter(|path| is_own_file(path));
                let tops = own.filter_map(AbsPath::above_git);
                others.extend(tops.map(|top| (top, NOT_RECORDED.into())));
            }
        }
        let mut accounts = Vec::from_iter(accounts.into_values());
        accounts.iter_mut().for_each(staged::check_again);
        Summary { accounts, others }
    }

    /// Each work tree, with what has happened there. The words are safe to show.
    pub fn lines(&self) -> Vec<(AbsPath, String)> {
        let mut lines = Vec::new();
        for account in &self.accounts {
            lines.extend(words::of(account).map(|words| (account.top.clone(), words)));
        }
        for (top, words) in &self.others {
            lines.push((top.clone(), Escaped(words).to_string()));
        }
        lines
    }

    pub fn commits(&self) -> Commits<'_> {
        let open = |account: &Account| Objects::new(&account.common, objects::deadline());
        Commits(self.accounts.iter().map(|it| (it, open(it))).collect())
    }
}

/// Looks into the branches that some changes have moved.
pub struct Commits<'a>(Vec<(&'a Account, Objects)>);

impl Commits<'_> {
    /// For each branch on which the file has changed.
    pub fn versions_of(&mut self, path: &AbsPath) -> Vec<Versions> {
        let mut found = Vec::new();
        for (account, objects) in &mut self.0 {
            let Some(inside) = path.relative_to(&account.top) else {
                continue;
            };
            objects.deadline = objects::deadline();
            for (name, moved) in account.branches() {
                let commits = [moved.base.as_deref(), moved.new.as_deref()];
                let [old, new] = commits.map(|commit| objects.entry(commit?, inside.bytes())?);
                if old != new {
                    let texts = [old, new].map(|entry| objects.blob(&entry?.id));
                    let branch = words::short_name(name);
                    found.push(Versions { branch, texts });
                }
            }
        }
        found
    }
}

pub struct Versions {
    pub branch: String,
    /// Before the changes and after them. `None` where the file is missing or too large.
    pub texts: [Option<Vec<u8>>; 2],
}
