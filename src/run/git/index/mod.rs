//! Git's index: what a tree sees of it, and what of a new one lands.
//!
//! A tree sees each guarded entry marked skip-worktree, so git neither reads nor stages the file,
//! and without its cached times, so git stops before it would overwrite the file.

pub mod format;

use std::collections::BTreeSet;
use std::fs;
use std::time::{Duration, Instant};

use rustix::io::Errno;

use super::place::kind_at;
use super::{Place, Scene};
use crate::config::git;
use crate::credentials;
use crate::policy::AbsPath;
use crate::policy::path::loose;
use crate::policy::repository::{Effect, against_change};
use crate::run::access::Access;
use crate::run::handle::look;
use crate::util::escape::Escaped;
use crate::wire::Kind;
use format::{Entry, Hash, SKIP_WORKTREE};
pub use format::{Index, MAX_BYTES};

/// Every tree waits meanwhile, and the user's patterns can make a long path slow to match.
const MAX_TIME: Duration = Duration::from_secs(5);
const SPARSE_FOLDER: u32 = 0o040000;
/// Git looks for this extension at a fixed distance from the end, even inside another one, and it
/// can lead git to other entries.
const END_OF_ENTRIES: &[u8] = b"EOIE\0\0\0";
const END_OF_ENTRIES_REACH: usize = 76;

const SPLIT: &str = "a split index cannot be checked; the user can run `git update-index \
    --no-split-index`, with core.splitIndex unset";
const NO_HASH: &str = "the config names no known kind of hash; the user can run this command";
const TOO_SLOW: &str = "it has too many paths to check; the user can run this command";

pub struct View {
    pub bytes: Vec<u8>,
    /// From the top of the work tree.
    pub guarded: Vec<Vec<u8>>,
}

pub struct Landing {
    pub bytes: Vec<u8>,
    /// Only cached times differ from the real index, so there is nothing to record.
    pub is_refresh: bool,
    /// New files that git has read without their credentials.
    pub unstaged: Vec<AbsPath>,
}

/// Tells which of an index's files git can neither read nor write as it needs.
struct WorkTree<'a> {
    scene: &'a Scene<'a>,
    top: Option<AbsPath>,
    /// Git can change the repository, so a read-only part of the work tree is in its way too.
    is_writable: bool,
    /// The bare repositories whose files it tracks, which no tree can change or complete.
    repositories: BTreeSet<AbsPath>,
    deadline: Instant,
}

impl<'a> WorkTree<'a> {
    fn of(scene: &'a Scene, index: &Index) -> WorkTree<'a> {
        let mut work_tree = WorkTree {
            scene,
            top: scene.place.work_tree(),
            is_writable: (scene.is_writable)(&scene.place.folder),
            repositories: BTreeSet::new(),
            deadline: Instant::now() + MAX_TIME,
        };
        for entry in &index.entries {
            if let Some(folder) = index.path(entry).strip_suffix(b"/HEAD") {
                work_tree.note_repository(index, folder);
            }
        }
        work_tree
    }

    /// A checkout of one leaves out the part that would complete it.
    fn note_repository(&mut self, index: &Index, folder: &[u8]) {
        let Some(top) = self.top.as_ref().filter(|_| Instant::now() < self.deadline) else {
            return;
        };
        for part in ["/HEAD", "/objects/", "/refs/"] {
            let start = [folder, part.as_bytes()].concat();
            let next = index
                .entries
                .partition_point(|it| index.path(it) < &start[..]);
            let first = index.entries.get(next).map(|entry| index.path(entry));
            let (rules, path) = (&self.scene.policy.rules, top.join(&start));
            if first.is_some_and(|first| first.starts_with(&start))
                && against_change(rules, &path, Effect::Puts, kind_at).is_some()
            {
                self.repositories.insert(path.parent());
            }
        }
    }

    fn check_time(&self) -> Result<(), String> {
        if Instant::now() > self.deadline {
            return Err(TOO_SLOW.into());
        }
        Ok(())
    }

    fn is_read_only(&self, file: &AbsPath) -> bool {
        self.is_writable && !(self.scene.is_writable)(file)
    }

    fn guards(&self, path: &[u8]) -> Result<bool, String> {
        self.check_time()?;
        let Some(top) = &self.top else {
            return Ok(false);
        };
        let file = top.join(path);
        let is_in_repository = !self.repositories.is_empty()
            && file.ancestors().any(|it| self.repositories.contains(&it));
        Ok(is_in_repository || self.is_read_only(&file) || (self.scene.is_guarded)(&file))
    }

    /// The entry's file, if git was shown it without its credential.
    fn blanked(&self, path: &[u8], entry: &Entry) -> Option<AbsPath> {
        let file = self.top.as_ref()?.join(path);
        let meta = look(&file).ok().filter(|it| it.kind == Kind::File)?;
        if !entry.is_taken_from(&meta) || !self.scene.policy.rules.blanks(&file) {
            return None;
        }
        credentials::blank(&git::read(file.as_path())?).map(|_| file)
    }

    fn lacks(&self, path: &[u8]) -> bool {
        let top = self.top.as_ref();
        top.is_some_and(|top| look(&top.join(path)).is_err())
    }
}

/// `None` if the tree may read the real file. An index holds no secret, so git is left to complain
/// of a broken one.
pub fn view(scene: &Scene, access: &Access, real: &[u8]) -> Result<Option<View>, String> {
    let Some(mut index) = Index::parse(real).filter(|index| !index.is_split()) else {
        return Ok(None);
    };
    let work_tree = WorkTree::of(scene, &index);
    let Some(top) = &work_tree.top else {
        return Ok(None);
    };
    let key = (top.clone(), work_tree.is_writable);
    let paths = index.entries.iter().map(|entry| index.path(entry));
    let mut doubtful = access.plain_paths.others_in(key, paths, |path| {
        let file = top.join(path);
        let is_plain = !work_tree.is_read_only(&file) && access.is_plain(&file);
        work_tree.check_time().map(|()| is_plain)
    })?;
    // What is a repository depends on the disk, so it is not remembered.
    if !work_tree.repositories.is_empty() {
        doubtful = Vec::from_iter(0..index.entries.len());
    }
    let mut guarded = Vec::new();
    for position in doubtful {
        let (path, stage) = index.key(&index.entries[position]);
        if stage == 0 && work_tree.guards(path)? {
            guarded.push(path.to_vec());
            index.entries[position].flags |= SKIP_WORKTREE;
            index.entries[position].forget_times();
        }
    }
    if guarded.is_empty() {
        return Ok(None);
    }
    let bytes = index.to_bytes();
    Ok(Some(View { bytes, guarded }))
}

/// What takes the place of `real`, which is empty for a new file.
pub fn land(scene: &Scene, real: &[u8], written: &[u8]) -> Result<Landing, String> {
    let hash = hash_of(scene.place).ok_or(NO_HASH)?;
    let mut index = Index::parse_as(written, hash).ok_or_else(unreadable)?;
    check(&index)?;
    let real = Index::parse_as(real, hash);
    let unstaged = unmark(scene, real.as_ref(), &mut index)?;
    let same = real.filter(|real| !real.is_split() && real.has_entries_of(&index));
    let is_refresh = same.is_some();
    if let Some(real) = same {
        // Git commits what the cache of folders says, so that must not change without a record.
        index.extensions = real.extensions;
    }
    let bytes = index.to_bytes();
    let end = &bytes[bytes.len().saturating_sub(END_OF_ENTRIES_REACH)..];
    if bytes.len() > MAX_BYTES || memchr::memmem::find(end, END_OF_ENTRIES).is_some() {
        return Err(unreadable());
    }
    Ok(Landing {
        bytes,
        is_refresh,
        unstaged,
    })
}

/// Equal for two indexes that differ only in cached times and caches. `None` if it is no index.
pub fn fingerprint(index: &[u8]) -> Option<[u8; 32]> {
    Some(Index::parse(index)?.fingerprint())
}

/// Git takes the index's lock before it touches the work tree, and writes the index afterwards. So
/// what could not land is refused at the lock.
pub fn check_lockable(place: &Place) -> Result<(), &'static str> {
    let mut names = fs::read_dir(place.folder.as_path())
        .into_iter()
        .flatten()
        .flatten();
    if !names.any(|it| {
        it.file_name()
            .as_encoded_bytes()
            .starts_with(b"sharedindex.")
    }) {
        return Ok(());
    }
    // Git keeps that file for a while after the index has been made whole.
    let file = place.folder.join("index");
    let fits = look(&file).is_ok_and(|it| it.kind == Kind::File && it.size <= MAX_BYTES as u64);
    let real = fits.then(|| fs::read(file.as_path()).unwrap_or_default());
    match real.as_deref().and_then(Index::parse) {
        Some(index) if index.is_split() => Err(SPLIT),
        _ => Ok(()),
    }
}

fn unreadable() -> String {
    format!(
        "what was written is no index of version 2 to 4 within {} MiB; use git's own commands, or \
         the user can run this one",
        MAX_BYTES >> 20
    )
}

/// Forged bytes can be an index under both hashes, with other paths under each.
fn hash_of(place: &Place) -> Option<Hash> {
    let file = place.common.join("config");
    match look(&file) {
        Err(Errno::NOENT) => Some(Hash::Sha1),
        _ => hash_in(&git::read(file.as_path())?),
    }
}

/// Git takes these keys from no included file.
fn hash_in(config: &[u8]) -> Option<Hash> {
    let config = git::parse(config)?;
    let last = |name: &str, key: &str| {
        let sections = config.sections_by_name(name).into_iter().flatten();
        let plain = sections.filter(|section| section.header().subsection_name().is_none());
        let value = plain.filter_map(|section| section.value(key)).last();
        value.map(|value| value.to_vec())
    };
    let has_extensions = last("core", "repositoryformatversion").as_deref() == Some(b"1");
    match last("extensions", "objectformat").as_deref() {
        None | Some(b"sha1") => Some(Hash::Sha1),
        Some(b"sha256") if has_extensions => Some(Hash::Sha256),
        Some(_) => None,
    }
}

/// An index has been judged under one hash, so `config`, which is to take the place of the
/// repository's, must not name the other.
pub fn check_hash_stays(place: &Place, config: &[u8]) -> Result<(), &'static str> {
    if !bound_to_config(place, config).is_empty() {
        return Err(
            "it names the kind of hash that the index uses; remove the index first, and any worktrees",
        );
    }
    Ok(())
}

/// The indexes that git would read under another hash if the repository had `config`. Each worktree
/// has its own.
pub fn bound_to_config(place: &Place, config: &[u8]) -> Vec<AbsPath> {
    if hash_of(place) == hash_in(config) {
        return Vec::new();
    }
    let mut indexes = vec![place.common.join("index")];
    let listing = fs::read_dir(place.common.join("worktrees").as_path());
    for worktree in listing.into_iter().flatten().flatten() {
        indexes.push(AbsPath::from_path(&worktree.path()).join("index"));
    }
    indexes.retain(|index| look(index).is_ok_and(|meta| meta.size > 0));
    indexes
}

fn check(index: &Index) -> Result<(), String> {
    if index.is_split() {
        return Err(SPLIT.into());
    }
    let entries = &index.entries;
    if !entries.is_sorted_by(|a, b| index.key(a) < index.key(b)) {
        return Err(unreadable());
    }
    for entry in entries {
        let path = index.path(entry);
        let folder = path
            .strip_suffix(b"/")
            .filter(|_| entry.mode() == SPARSE_FOLDER);
        if !is_in_work_tree(folder.unwrap_or(path)) {
            return Err(format!(
                "the entry {} leads into a git folder or out of the work tree; stage only the \
                 project's own files",
                Escaped(path)
            ));
        }
    }
    Ok(())
}

/// Git checks a path when it is staged, and later writes to whatever the index says.
pub fn is_in_work_tree(path: &[u8]) -> bool {
    let is_git = |name: &[u8]| {
        // Only these can start a spelling of `.git` or of its short name.
        matches!(name.first(), Some(b'.' | b'g' | b'G' | 0x80..))
            && matches!(&*loose(name), b".git" | b"git~1")
    };
    path.split(|byte| *byte == b'/').all(|name| {
        !matches!(name, b"" | b"." | b"..") && !name.split(|byte| *byte == b'\\').any(is_git)
    })
}

/// Takes the view's marks off the guarded entries. Returns the new files that it leaves untracked,
/// since the user's next `commit -a` would commit their credentials.
fn unmark(scene: &Scene, real: Option<&Index>, index: &mut Index) -> Result<Vec<AbsPath>, String> {
    let work_tree = WorkTree::of(scene, index);
    let written_at = look(&scene.place.folder.join("index")).map_or(0, |it| it.modified.seconds);
    let is_skipped = |entry: &Entry| entry.flags & SKIP_WORKTREE != 0;
    let mut earlier = real.map_or(&[][..], |real| &real.entries);
    let (is_first, is_sparse) = (earlier.is_empty(), earlier.iter().any(is_skipped));
    let (mut positions, mut unstaged) = (Vec::new(), Vec::new());

    for position in 0..index.entries.len() {
        let entry = &index.entries[position];
        let key @ (path, stage) = index.key(entry);
        let old = real.and_then(|real| advance_to(key, real, &mut earlier));
        if stage != 0 || old.is_some_and(|old| old.is_same_as(entry)) || !work_tree.guards(path)? {
            continue;
        }
        let is_changed = !old.is_some_and(|old| old.has_content_of(entry));
        if is_changed && let Some(file) = work_tree.blanked(path, entry) {
            if old.is_some() {
                return Err(format!(
                    "{file} holds a credential, and would be staged without it; the user can stage it"
                ));
            }
            positions.push(position);
            unstaged.push(file);
            continue;
        }
        // A new worktree or clone has had to do without the file, which nobody has deleted.
        let is_left_out = is_first && work_tree.lacks(path);
        let entry = &mut index.entries[position];
        if let Some(old) = old.filter(|old| old.has_content_of(entry)) {
            entry.copy_state_of(old);
            // Under a newer index, git would miss an edit that is as old as the real one.
            if i64::from(old.modified()) >= written_at {
                entry.forget_size();
            }
            continue;
        }
        entry.forget_times();
        entry.forget_size();
        if is_left_out {
            entry.flags |= SKIP_WORKTREE;
        } else if !old.map_or(is_sparse, is_skipped) {
            entry.flags &= !SKIP_WORKTREE;
        }
    }
    index.remove(&positions);
    Ok(unstaged)
}

/// Drops those of `index`'s entries in `rest` that come before `key`, and returns the one at it.
fn advance_to<'a, 'bytes>(
    key: (&[u8], u32),
    index: &Index,
    rest: &mut &'a [Entry<'bytes>],
) -> Option<&'a Entry<'bytes>> {
    while index.key(rest.first()?) < key {
        rest.split_off_first();
    }
    rest.first().filter(|entry| index.key(entry) == key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_paths_in_the_work_tree_pass() {
        for good in [
            "a",
            "a/b c",
            ".gitignore",
            ".github/x",
            "a.git/b",
            "...",
            "a\\b",
            "git",
        ] {
            assert!(is_in_work_tree(good.as_bytes()), "{good}");
        }
        #[rustfmt::skip]
        let bad = [
            "", "/a", "a/", "a//b", "./a", "../a", "a/../b", ".git", "a/.git/hooks/x", ".GIT/x",
            ".git./x", ".git /x", "GIT~1/x", ".git::$INDEX_ALLOCATION/x", "a\\.git\\x",
            ".g\u{200c}it/x", "\u{feff}.git/x",
        ];
        for path in bad {
            assert!(!is_in_work_tree(path.as_bytes()), "{path}");
        }
    }
}
