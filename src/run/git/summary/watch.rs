//! Keeps what a change overwrites in git's folders, and compares it with what the change left.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::account::{Account, Action, HEAD, Moved, STASH};
use super::files::{self, Earlier, NOW};
use super::objects::{self, Objects};
use super::refs::{self, Refs, TABLES};
use super::{staged, words};
use crate::config::Policy;
use crate::policy::{AbsPath, FileKind, Ops};
use crate::run::changes::Observer;
use crate::run::git::Place;
use crate::run::git::config::text::{Key, Text, by_key};
use crate::run::git::undo::listed;
use crate::wire::supervisor::GitNote;

const MAX_KEPT_BYTES: usize = 256 << 20;
/// What a path costs, besides its file.
const PATH_BYTES: usize = 1024;
/// For all the accounts of a change. Past it, only the words are stored.
const MAX_STORED_BYTES: usize = 1 << 20;

/// Besides the refs and `MARKS`, the files that an account compares.
#[rustfmt::skip]
const COMPARED: &[&str] = &[
    "HEAD", "index", "config", "info/exclude", "packed-refs", "logs/refs/stash", TABLES,
];

/// The files that show an unfinished operation. The first that is there counts.
const MARKS: &[(&str, &str)] = &[
    ("rebase-merge/head-name", "a rebase"),
    ("rebase-apply/applying", "`git am`"),
    ("rebase-apply/next", "a rebase"),
    ("MERGE_HEAD", "a merge"),
    ("CHERRY_PICK_HEAD", "a cherry-pick"),
    ("REVERT_HEAD", "a revert"),
    ("BISECT_START", "a bisection"),
];

/// The refs of such operations.
const PASSING_REFS: [&str; 2] = ["refs/bisect/", "refs/rewritten/"];

const UNCHECKED: &str = "too much was changed to sum it up, or to look for protected paths";

struct Touched {
    place: Place,
    /// Known beforehand for a linked worktree, which may be removed.
    top: Option<AbsPath>,
    /// It is the repository's first folder that the change touched, and answers for what they share.
    is_first: bool,
}

/// One tree's open change.
#[derive(Default)]
pub struct Watch {
    earlier: Earlier,
    kept_bytes: usize,
    folders: BTreeMap<AbsPath, Touched>,
    repositories: BTreeSet<AbsPath>,
    /// Where the first path was that there was no room for.
    overflow: Option<AbsPath>,
}

impl Watch {
    /// Where a linked worktree has brought the repository, the refs are told of that worktree, whose
    /// paths the user's patterns are about.
    fn prefer_granted(&mut self, policy: &Policy) {
        for brought in &policy.brought {
            let Some(place) = listed(&brought.own.join(HEAD)).filter(Place::is_linked) else {
                continue;
            };
            let Some(main) = self.folders.get_mut(&place.common).filter(|it| it.is_first) else {
                continue;
            };
            main.is_first = false;
            let touched = Touched {
                place,
                top: Some(brought.work_tree.clone()),
                is_first: true,
            };
            self.folders.insert(brought.own.clone(), touched);
        }
    }

    fn keep(&mut self, path: &AbsPath) {
        if !self.earlier.has(path) {
            let bytes = files::read(path);
            self.kept_bytes += PATH_BYTES + bytes.as_ref().map_or(0, Vec::len);
            self.earlier.0.insert(path.clone(), bytes);
        }
    }
}

impl Observer for Watch {
    fn before(&mut self, path: &AbsPath) {
        // The `.git` file of a worktree is no git folder.
        let Some(place) = listed(path).filter(|place| !place.name.is_empty()) else {
            return;
        };
        if self.kept_bytes > MAX_KEPT_BYTES {
            self.overflow.get_or_insert_with(|| place.common.parent());
            return;
        }
        let name = place.name.bytes();
        let mut compared = COMPARED.iter().chain(MARKS.iter().map(|(mark, _)| mark));
        if name == TABLES.as_bytes() && !self.earlier.has(path) {
            for table in refs::tables(&NOW, &place.folder) {
                self.keep(&table);
            }
        }
        if name.starts_with(b"refs/") || compared.any(|it| it.as_bytes() == name) {
            self.keep(path);
        }
        if !self.folders.contains_key(&place.folder) {
            self.kept_bytes += PATH_BYTES;
            let touched = Touched {
                top: place.is_linked().then(|| place.work_tree()).flatten(),
                is_first: self.repositories.insert(place.common.clone()),
                place,
            };
            self.folders.insert(touched.place.folder.clone(), touched);
        }
    }

    fn finish(&mut self, policy: &Policy) -> Vec<GitNote> {
        let mut watch = std::mem::take(self);
        watch.prefer_granted(policy);
        let deadline = objects::deadline();
        let mut notes = Vec::new();
        let mut room = MAX_STORED_BYTES;
        for touched in watch.folders.values() {
            let Some(account) = compare(&watch.earlier, touched, policy, deadline) else {
                watch.overflow = Some(touched.place.common.parent());
                break;
            };
            let mut stored = serde_json::to_string(&account).unwrap_or_default();
            match room.checked_sub(stored.len()) {
                Some(rest) => room = rest,
                None => stored.clear(),
            }
            if account.head != [None, None] {
                notes.push(GitNote {
                    words: words::of(&account).unwrap_or_default(),
                    top: account.top,
                    account: stored,
                });
            }
        }
        notes.extend(watch.overflow.map(|top| GitNote {
            top,
            words: UNCHECKED.into(),
            account: String::new(),
        }));
        notes
    }
}

/// `None` if the time is up.
fn compare(
    earlier: &Earlier,
    touched: &Touched,
    policy: &Policy,
    deadline: Instant,
) -> Option<Account> {
    let in_time = || (Instant::now() < deadline).then_some(());
    in_time()?;
    let place = &touched.place;
    let Place { folder, common, .. } = place;
    let sides = [earlier, &NOW].map(|files| Refs::new(files, place));
    let top = place.work_tree().or(touched.top.clone());
    let mut account = Account {
        top: top.unwrap_or_else(|| folder.clone()),
        folder: folder.clone(),
        common: common.clone(),
        head: sides.each_ref().map(|refs| refs.value(HEAD.as_bytes())),
        ..Account::default()
    };
    account.unfinished = [0, 1].map(|side| unfinished([earlier, &NOW][side], &sides[side], folder));
    if account.head[1].is_none() {
        return Some(account);
    }
    let heads = sides.each_ref().map(|refs| refs.resolve(HEAD.as_bytes()));
    if touched.is_first {
        for name in touched_refs(earlier, common, &sides) {
            in_time()?;
            add_ref(&mut account, &name, &sides, &heads[0]);
        }
        let old_names = account.refs.values().filter_map(|it| it.old_name.clone());
        let old_names = BTreeSet::from_iter(old_names);
        account
            .refs
            .retain(|name, it| it.new.is_some() || !old_names.contains(name));
        if earlier.has(&common.join("logs").join(STASH)) || earlier.has(&common.join(TABLES)) {
            account.stashes = Some(sides.each_ref().map(stashes));
        }
        account.settings = changed_settings(earlier, common);
    }
    add_detached(&mut account, &sides[1], &heads);

    let mut objects = Objects::new(common, deadline);
    if let Some(index) = earlier.0.get(&folder.join("index")) {
        let index = index.as_deref().unwrap_or_default();
        staged::find(&mut account, index, &heads, &mut objects);
    }
    account.is_unchecked |= find_guarded(&mut account, policy, &mut objects, deadline).is_none();
    Some(account)
}

fn unfinished(files: &Earlier, refs: &Refs, folder: &AbsPath) -> Option<String> {
    // With reftables, some of the marks are refs.
    let is_there = |mark: &str| {
        files.read(&folder.join(mark)).is_some()
            || refs.has_tables && refs.value(mark.as_bytes()).is_some()
    };
    let (_, words) = MARKS.iter().find(|(mark, _)| is_there(mark))?;
    Some(words.to_string())
}

fn touched_refs(
    earlier: &Earlier,
    common: &AbsPath,
    [before, now]: &[Refs; 2],
) -> BTreeSet<Vec<u8>> {
    let folder = common.join("refs");
    let loose = earlier
        .beneath(&folder)
        .filter_map(|it| it.relative_to(common));
    let mut names = BTreeSet::from_iter(loose.map(|name| name.bytes().to_vec()));
    if earlier.has(&common.join("packed-refs")) || earlier.has(&common.join(TABLES)) {
        names.extend(before.differing(now));
    }
    let is_passing = |name: &[u8]| {
        PASSING_REFS
            .iter()
            .any(|it| name.starts_with(it.as_bytes()))
    };
    names.retain(|name| name.starts_with(b"refs/") && !is_passing(name));
    names
}

fn add_ref(account: &mut Account, name: &[u8], [before, now]: &[Refs; 2], head: &Option<String>) {
    let mut moved = Moved {
        old: before.resolve(name),
        new: now.resolve(name),
        ..Moved::default()
    };
    if moved.old == moved.new {
        return;
    }
    let log = now.log(name);
    let name = String::from_utf8_lossy(name).into_owned();
    // The reflog is followed back from the ref's new value to its old one.
    let mut at = moved.new.clone();
    for entry in log {
        if at == moved.old {
            break;
        }
        if let Some(names) = entry.message.strip_prefix("Branch: renamed ") {
            let old_name = names.split(' ').next().unwrap_or_default();
            moved.old = before.resolve(old_name.as_bytes());
            moved.old_name = moved.old.is_some().then(|| old_name.into());
            continue;
        }
        let Some(id) = entry.new.filter(|id| Some(id) == at.as_ref()) else {
            break;
        };
        let is_copy = entry.message.starts_with("Branch: copied ");
        at = entry.old.filter(|_| !is_copy);
        let action = match Action::of(&entry.message) {
            Action::Other if at.is_none() => Action::Create,
            action => action,
        };
        moved.steps.push((action, id));
    }
    if let Some(id) = at.filter(|id| Some(id) != moved.old.as_ref()) {
        let action = if moved.old.is_none() {
            Action::Create
        } else {
            Action::Other
        };
        moved.steps.push((action, id));
    }
    moved.steps.reverse();
    moved.base = moved.old.clone().filter(|_| name != STASH).or(head.clone());
    account.refs.insert(name, moved);
}

/// No branch shows what was done while `HEAD` is detached.
fn add_detached(account: &mut Account, now: &Refs, [old, new]: &[Option<String>; 2]) {
    if account.head[1] != *new || old == new {
        return;
    }
    let mut steps = Vec::new();
    for entry in now.log(HEAD.as_bytes()) {
        let action = Action::of(&entry.message);
        if entry.new == *old || !matches!(action, Action::Commit | Action::Amend) {
            break;
        }
        steps.extend(entry.new.map(|id| (action, id)));
    }
    steps.reverse();
    let moved = Moved {
        old: old.clone(),
        new: new.clone(),
        base: old.clone(),
        steps,
        ..Moved::default()
    };
    account.refs.insert(HEAD.into(), moved);
}

fn stashes(refs: &Refs) -> Vec<String> {
    let entries = refs.log(STASH.as_bytes()).into_iter();
    entries.filter_map(|entry| entry.new).collect()
}

/// Only the keys, since a value may hold a credential.
fn changed_settings(earlier: &Earlier, common: &AbsPath) -> BTreeSet<String> {
    let sides = |name| {
        let path = common.join(name);
        let old = earlier.0.get(&path)?.clone().unwrap_or_default();
        Some([old, files::read(&path).unwrap_or_default()]).filter(|[old, new]| old != new)
    };
    let mut keys = BTreeSet::new();
    match sides("config").map(|both| both.map(|bytes| Text::parse(&bytes))) {
        Some([Ok(old), Ok(new)]) => {
            let (old, new) = (by_key(old.settings()), by_key(new.settings()));
            let all = old.keys().chain(new.keys());
            keys.extend(
                all.filter(|key| old.get(*key) != new.get(*key))
                    .map(|key| spelled(key)),
            );
        }
        Some(_) => drop(keys.insert("config".into())),
        None => {}
    }
    keys.extend(sides("info/exclude").map(|_| "info/exclude".into()));
    keys
}

fn spelled(key: &Key) -> String {
    let middle = match &key.section.name {
        // It may be a URL with a token.
        Some(name) if name.contains(&b':') => ".*".into(),
        Some(name) => format!(".{}", String::from_utf8_lossy(name)),
        None => String::new(),
    };
    format!("{}{middle}.{}", key.section.kind, key.name)
}

/// Plumbing can stage or commit a file that no command may write. `None` if it could not see all.
fn find_guarded(
    account: &mut Account,
    policy: &Policy,
    objects: &mut Objects,
    deadline: Instant,
) -> Option<()> {
    let top = &account.top;
    let is_writable = |path: &AbsPath| policy.approved_at(path).intersects(Ops::CHANGE);
    let is_top_writable = is_writable(top);
    let guarded = |paths: Vec<AbsPath>| {
        let mut found = BTreeSet::new();
        for path in paths {
            if Instant::now() > deadline {
                return None;
            }
            let has_rule = policy.rules.guards(&path, FileKind::File).is_some();
            if has_rule || is_top_writable && !is_writable(&path) {
                found.insert(path);
            }
        }
        Some(found)
    };
    account.guarded = guarded(account.staged.iter().cloned().collect())?;
    let mut checked = Some(());
    for (name, moved) in &mut account.refs {
        if let Some(new) = moved.new.as_ref().filter(|_| Account::is_checked_out(name)) {
            let paths = objects.differing(moved.base.as_deref(), new);
            match paths.and_then(|paths| guarded(paths.iter().map(|it| top.join(it)).collect())) {
                Some(found) => moved.guarded = found,
                None => checked = None,
            }
        }
    }
    checked
}
