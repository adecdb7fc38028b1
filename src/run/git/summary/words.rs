//! An account in one line. Names are a peer's text, so each is escaped and cut.

use std::collections::BTreeSet;

use super::account::{Account, Action, BRANCHES, HEAD, Moved, STASH};
use crate::policy::AbsPath;
use crate::util::escape::{Escaped, clipped};
use crate::util::phrases::{counted, some_of};

const MAX_NAME_BYTES: usize = 80;
const MAX_NAMES: usize = 4;
const MAX_PATHS: usize = 10;
const MAX_BRANCHES: usize = 6;
const TAGS: &str = "refs/tags/";
const REMOTES: &str = "refs/remotes/";

/// Quotes keep a name with spaces from passing for our own words.
fn shown(name: impl AsRef<[u8]>) -> String {
    let name = clipped(&Escaped(name).to_string(), MAX_NAME_BYTES);
    match name.contains(char::is_whitespace) {
        true => format!("\"{}\"", name.replace('"', "\\\"")),
        false => name,
    }
}

pub fn short_name(name: &str) -> String {
    let mut prefixes = [BRANCHES, TAGS, REMOTES].into_iter();
    match prefixes.find_map(|prefix| name.strip_prefix(prefix)) {
        None if name == HEAD => "a detached HEAD".into(),
        short => shown(short.unwrap_or(name)),
    }
}

fn short_id(id: &str) -> String {
    shown(&id[..id.floor_char_boundary(7)])
}

fn listed(names: &[String], most: usize) -> String {
    some_of(names.iter().take(most), names.len())
}

/// `None` if there is nothing to tell, as after `git gc`.
pub fn of(account: &Account) -> Option<String> {
    let is_linked = account.folder != account.common;
    let noun = if is_linked { "worktree" } else { "repository" };
    let mut clauses = Vec::new();
    match &account.head {
        [None, None] => return None,
        [Some(_), None] => return Some(format!("removed the {noun}")),
        [None, Some(_)] => clauses.push(format!("new {noun}")),
        [Some(_), Some(_)] => {}
    }
    let all = account.refs.iter();
    let mut branches = Vec::from_iter(all.filter_map(|(name, moved)| branch(name, moved)));
    if branches.len() > MAX_BRANCHES {
        let more = format!("{} more branches", branches.len() - MAX_BRANCHES + 1);
        branches.splice(MAX_BRANCHES - 1.., [more]);
    }
    clauses.extend(branches);
    clauses.extend(switch(account));
    clauses.extend(other_refs(account));
    clauses.extend(stashes(account));
    if !account.settings.is_empty() && (is_linked || account.head[0].is_some()) {
        let keys = Vec::from_iter(account.settings.iter().map(shown));
        clauses.push(format!("changed {}", listed(&keys, MAX_NAMES)));
    }
    for (paths, verb) in [(&account.staged, "staged"), (&account.unstaged, "unstaged")] {
        if !paths.is_empty() {
            clauses.push(format!("{} {verb}", counted(paths.len(), "file")));
        }
    }
    match &account.unfinished {
        [_, Some(what)] => clauses.push(format!("{} is unfinished", Escaped(what))),
        [Some(what), None] => clauses.push(format!("ended {}", Escaped(what))),
        [None, None] => {}
    }
    clauses.extend(warnings(account));
    (!clauses.is_empty()).then(|| clauses.join("; "))
}

/// How many of the new commits the branch still has, and what else has moved it.
fn net_steps(moved: &Moved) -> (usize, Vec<&'static str>) {
    let mut start = moved.old.as_ref();
    let mut commits = Vec::new();
    let mut verbs = Vec::new();
    for (action, id) in &moved.steps {
        if *action == Action::Create && moved.old.is_none() || start == Some(id) {
            (start, commits, verbs) = (Some(id), Vec::new(), Vec::new());
            continue;
        }
        let is_back = matches!(action, Action::Reset | Action::Other);
        if is_back && let Some(position) = commits.iter().position(|it| *it == id) {
            commits.truncate(position + 1);
            continue;
        }
        let verb = match action {
            Action::Commit => None,
            Action::Amend => commits.pop().is_none().then_some("amended"),
            Action::Rebase => Some("rebased"),
            Action::FastForward => Some("fast-forwarded"),
            Action::Reset => Some("reset"),
            Action::Create | Action::Other => Some("moved"),
        };
        match action {
            Action::Commit | Action::Amend => commits.push(id),
            Action::Rebase | Action::FastForward => {}
            Action::Reset | Action::Create | Action::Other => commits.clear(),
        }
        verbs.extend(verb.filter(|verb| !verbs.contains(verb)));
    }
    (commits.len(), verbs)
}

fn branch(full_name: &str, moved: &Moved) -> Option<String> {
    let (count, verbs) = net_steps(moved);
    let is_same = moved.old == moved.new && moved.old_name.is_none();
    if is_same || !(full_name.starts_with(BRANCHES) || full_name == HEAD && count > 0) {
        return None;
    }
    let name = short_name(full_name);
    let old_name = moved.old_name.as_deref().map(short_name);
    let mut remarks = Vec::from_iter(old_name.iter().map(|old| format!("renamed from {old}")));
    remarks.extend(verbs.iter().map(|verb| verb.to_string()));
    let clause = match (&moved.old, &moved.new) {
        (old, None) => {
            let (name, id) = (old_name.unwrap_or(name), short_id(old.as_ref()?));
            return Some(format!("deleted branch {name} (was {id})"));
        }
        (old, _) if count > 0 => {
            if old.is_none() && full_name != HEAD {
                remarks.insert(0, "new branch".into());
            }
            format!("{} on {name}", counted(count, "commit"))
        }
        (None, _) => format!("new branch {name}"),
        (old, new) if old == new => return Some(format!("renamed branch {} to {name}", old_name?)),
        (Some(old), Some(new)) => {
            remarks.retain(|remark| remark != "moved");
            format!("moved {name} from {} to {}", short_id(old), short_id(new))
        }
    };
    match remarks.is_empty() {
        true => Some(clause),
        false => Some(format!("{clause} ({})", remarks.join(", "))),
    }
}

fn switch(account: &Account) -> Option<String> {
    let [Some(old), Some(new)] = &account.head else {
        return None;
    };
    let [old_name, name] = [old, new].map(|it| it.strip_prefix("ref:").map(str::trim));
    let moved = name.and_then(|name| account.refs.get(name));
    let is_renamed = old_name.is_some() && moved.and_then(|it| it.old_name.as_deref()) == old_name;
    match name {
        _ if old == new || is_renamed => None,
        Some(name) => Some(format!("switched to {}", short_name(name))),
        None => Some(format!("HEAD is detached at {}", short_id(new))),
    }
}

fn other_refs(account: &Account) -> Vec<String> {
    let mut groups =
        ["new tag", "moved tag", "deleted tag", "updated", "deleted"].map(|it| (it, Vec::new()));
    for (name, moved) in &account.refs {
        let group = match (name.starts_with(TAGS), &moved.old, &moved.new) {
            (_, old, new) if old == new || Account::is_checked_out(name) => continue,
            (true, None, _) => 0,
            (true, _, Some(_)) => 1,
            (true, _, None) => 2,
            (false, _, Some(_)) => 3,
            (false, _, None) => 4,
        };
        groups[group].1.push(short_name(name));
    }
    let mut clauses = Vec::new();
    for (words, names) in groups.iter().filter(|(_, names)| !names.is_empty()) {
        let plural = if words.ends_with("tag") && names.len() > 1 {
            "s"
        } else {
            ""
        };
        clauses.push(format!("{words}{plural} {}", listed(names, MAX_NAMES)));
    }
    clauses
}

fn stashes(account: &Account) -> Vec<String> {
    let both = account.stashes.clone().unwrap_or_default();
    let [old, new] = both.map(BTreeSet::from_iter);
    let mut clauses = Vec::new();
    for (verb, ids) in [("added", &new - &old), ("removed", &old - &new)] {
        match ids.len() {
            0 => {}
            1 => clauses.push(format!("1 stash {verb}")),
            count => clauses.push(format!("{count} stashes {verb}")),
        }
    }
    if clauses.is_empty() && account.refs.get(STASH).is_some_and(|it| it.old != it.new) {
        clauses.push("changed the stash".into());
    }
    clauses
}

fn warnings(account: &Account) -> Vec<String> {
    let standing = account
        .refs
        .values()
        .filter(|it| it.new.is_some() && it.new != it.old);
    let committed = BTreeSet::from_iter(standing.flat_map(|moved| &moved.guarded));
    let staged = BTreeSet::from_iter(account.guarded.intersection(&account.staged));
    let name = |path: &&AbsPath| match path.relative_to(&account.top) {
        Some(inside) => shown(inside),
        None => shown(path.bytes()),
    };
    let mut clauses = Vec::new();
    for (paths, how) in [(committed, "changed in commits"), (staged, "staged")] {
        let names = Vec::from_iter(paths.iter().map(name));
        if !names.is_empty() {
            let names = listed(&names, MAX_PATHS);
            clauses.push(format!(
                "protected paths {how}, which a checkout writes: {names}"
            ));
        }
    }
    if account.is_unchecked {
        clauses.push("not all of it could be checked for protected paths".into());
    }
    clauses
}
