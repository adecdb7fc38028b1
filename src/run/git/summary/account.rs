//! What changes have done to one work tree and its repository. Its text is not safe to show.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::policy::AbsPath;

pub const HEAD: &str = "HEAD";
pub const BRANCHES: &str = "refs/heads/";
pub const STASH: &str = "refs/stash";

/// The undo store holds it as JSON.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Account {
    pub top: AbsPath,
    /// As in `Place`.
    pub folder: AbsPath,
    pub common: AbsPath,
    /// Before and after. `None` while there is no repository or worktree.
    pub head: [Option<String>; 2],
    /// `HEAD` is among them if commits were made while it was detached.
    pub refs: BTreeMap<String, Moved>,
    /// The ids of the stashes before and after, if they were touched.
    pub stashes: Option<[Vec<String>; 2]>,
    pub settings: BTreeSet<String>,
    /// Of the paths whose entries in the index changed, those that differ from `HEAD`.
    pub staged: BTreeSet<AbsPath>,
    /// Those that no longer do, though `HEAD` has not moved.
    pub unstaged: BTreeSet<AbsPath>,
    /// Those of `staged` that are hidden or protected.
    pub guarded: BTreeSet<AbsPath>,
    /// Such as "a rebase", before and after.
    pub unfinished: [Option<String>; 2],
    /// Something could not be searched for guarded paths.
    pub is_unchecked: bool,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Moved {
    pub old: Option<String>,
    pub new: Option<String>,
    /// What `new` is compared with: `old`, or for a new ref what was checked out.
    pub base: Option<String>,
    pub old_name: Option<String>,
    /// From the reflog, oldest first, each with the id that it led to.
    pub steps: Vec<(Action, String)>,
    /// The hidden or protected paths in which `new` differs from `base`.
    pub guarded: BTreeSet<AbsPath>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    Create,
    Commit,
    Amend,
    Rebase,
    Reset,
    FastForward,
    Other,
}

impl Action {
    /// By the message in a reflog.
    pub fn of(message: &str) -> Action {
        let (command, rest) = message.split_once(": ").unwrap_or((message, ""));
        match command.split(' ').next().unwrap_or_default() {
            _ if command == "commit (amend)" => Action::Amend,
            "commit" => Action::Commit,
            _ if command.ends_with("(finish)") => Action::Rebase,
            _ if rest.to_lowercase().starts_with("fast-forward") => Action::FastForward,
            "cherry-pick" | "revert" | "am" | "merge" | "pull" => Action::Commit,
            "reset" => Action::Reset,
            _ => Action::Other,
        }
    }
}

/// Adds what `later` has to `ours`, unless that takes back what `opposite` has.
fn add_unless_opposed<T: Ord>(
    ours: &mut BTreeSet<T>,
    opposite: &mut BTreeSet<T>,
    later: BTreeSet<T>,
) {
    ours.extend(later.into_iter().filter(|each| !opposite.remove(each)));
}

impl Account {
    /// The refs that the user may check out or apply.
    pub fn is_checked_out(name: &str) -> bool {
        name.starts_with(BRANCHES) || name == HEAD || name == STASH
    }

    pub fn branches(&self) -> impl Iterator<Item = (&String, &Moved)> {
        let is_branch = |name: &str| name.starts_with(BRANCHES) || name == HEAD;
        let all = self.refs.iter();
        all.filter(move |(name, moved)| is_branch(name) && moved.new.is_some())
    }

    /// Makes it the account of both.
    pub fn append(&mut self, later: Account) {
        self.top = later.top;
        [_, self.head[1]] = later.head;
        [_, self.unfinished[1]] = later.unfinished;
        for (name, moved) in later.refs {
            let earlier = self.refs.remove(moved.old_name.as_ref().unwrap_or(&name));
            let both = match earlier {
                Some(earlier) => earlier.then(moved),
                None => moved,
            };
            self.refs.insert(name, both);
        }
        if let Some([before, after]) = later.stashes {
            self.stashes.get_or_insert([before, Vec::new()])[1] = after;
        }
        self.settings.extend(later.settings);
        add_unless_opposed(&mut self.staged, &mut self.unstaged, later.staged);
        add_unless_opposed(&mut self.unstaged, &mut self.staged, later.unstaged);
        self.guarded.extend(later.guarded);
        self.is_unchecked |= later.is_unchecked;
    }
}

impl Moved {
    fn then(mut self, later: Moved) -> Moved {
        self.new = later.new;
        if self.old.is_some() {
            self.old_name = self.old_name.or(later.old_name);
        }
        self.steps.extend(later.steps);
        self.guarded.extend(later.guarded);
        self
    }
}
