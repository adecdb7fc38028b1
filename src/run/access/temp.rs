//! The temporary folders that all programs share. A tree may use only what its session made there.

use std::collections::HashMap;
use std::path::Path;

use rustix::io::Errno;

use super::Use;
use super::explain::refused;
use crate::config::dirs;
use crate::policy::AbsPath;
use crate::policy::path::{components, fold};
use crate::run::advice::Refusal;
use crate::run::folder::remove_tree;
use crate::run::handle::look;
use crate::run::target::{Stop, Target};
use crate::wire::supervisor::TreeId;
use crate::wire::{Identity, Meta, Time};

/// How the names start under which the user's programs look for each other, or for code to run.
#[rustfmt::skip]
const MEETING_PLACES: [&str; 15] = [
    ".", "tmux-", "ssh-", "emacs", "grantfs-", "nvim", "vscode-", "screen-", "uscreens", "krb5cc", "dbus-",
    "pulse-", "runtime-", "systemd-", "node_modules",
];
const MAX_ENTRIES: usize = 50_000;
/// Below this many names, those that have gone are not worth forgetting.
const FIRST_SWEEP: usize = 1024;

/// An inode's number is soon used again, but not with the same time of birth.
type Mark = (Identity, Option<Time>);

pub struct SharedTemp {
    folders: Vec<AbsPath>,
    /// The session's entries directly in those folders, and the tree that made each.
    made: HashMap<AbsPath, (Mark, TreeId)>,
    next_sweep: usize,
}

fn mark(meta: &Meta) -> Mark {
    (meta.identity, meta.created)
}

fn is_unchanged(entry: &AbsPath, (known, _): &(Mark, TreeId)) -> bool {
    look(entry).is_ok_and(|meta| mark(&meta) == *known)
}

impl SharedTemp {
    pub fn new(folders: &[impl AsRef<Path>]) -> SharedTemp {
        SharedTemp {
            folders: folders.iter().map(|it| dirs::real(it.as_ref())).collect(),
            made: HashMap::new(),
            next_sweep: FIRST_SWEEP,
        }
    }

    /// The shared folder that is or holds `path`.
    pub fn folder_of(&self, path: &AbsPath) -> Option<&AbsPath> {
        self.folders.iter().find(|folder| folder.covers(path))
    }

    pub fn check(&self, folder: &AbsPath, target: &Target, wanted: Use) -> Result<(), Stop> {
        let path = &target.path;
        let Some(name) = components(&path.bytes()[folder.bytes().len()..]).next() else {
            return Err(Refusal::SharedFolder(path.clone()).into());
        };
        let entry = folder.join(name);
        let is_entry = entry == *path;
        if is_entry && target.found.is_none() && matches!(wanted, Use::Create(_)) {
            return self.check_new(path);
        }
        let is_ours = match (self.made.get(&entry), &target.found) {
            (None, _) => false,
            (Some((known, _)), Some((_, meta))) if is_entry => mark(meta) == *known,
            (Some(known), _) => is_unchanged(&entry, known),
        };
        match (is_ours, wanted.changes()) {
            (true, _) => Ok(()),
            (false, false) => Err(Refusal::Read(path.clone()).into()),
            (false, true) if !is_entry => Err(Refusal::Write(path.clone()).into()),
            (false, true) => {
                let words = format!(
                    "it could not change {path}, since this session did not make it; use \
                     another name or $TMPDIR, or the user can allow that with --command-write"
                );
                Err(refused(path, words))
            }
        }
    }

    fn check_new(&self, path: &AbsPath) -> Result<(), Stop> {
        let name = fold(path.name());
        let starts_with = |start: &&str| name.starts_with(start.as_bytes());
        if MEETING_PLACES.iter().any(starts_with) {
            let words = format!(
                "it could not make {path}, since the user's programs meet under such names; use \
                 another name or $TMPDIR"
            );
            return Err(refused(path, words));
        }
        if self.made.len() >= MAX_ENTRIES && self.made.iter().all(|(it, was)| is_unchanged(it, was))
        {
            let folder = path.parent();
            let words = format!(
                "it has made {MAX_ENTRIES} entries directly in {folder} and its like; remove some, \
                 or use a folder there or $TMPDIR"
            );
            let refusal = Refusal::Explained(folder, words);
            return Err(Stop::Refused(Errno::NOSPC, refusal));
        }
        Ok(())
    }

    pub fn note_made(&mut self, tree: TreeId, path: &AbsPath) {
        if !self.folders.contains(&path.parent()) {
            return;
        }
        if self.made.len() >= self.next_sweep {
            self.made.retain(|entry, known| is_unchanged(entry, known));
            self.next_sweep = (2 * self.made.len()).clamp(FIRST_SWEEP, MAX_ENTRIES);
        }
        if let Ok(meta) = look(path) {
            self.made.insert(path.clone(), (mark(&meta), tree));
        }
    }

    pub fn made_by(&self, tree: TreeId, folder: &Path) -> Vec<AbsPath> {
        let mut entries = Vec::new();
        for (entry, known) in &self.made {
            if known.1 == tree && entry.as_path().starts_with(folder) && is_unchanged(entry, known)
            {
                entries.push(entry.clone());
            }
        }
        entries
    }

    /// No process of a tree may be left, so nothing here is swapped for a link meanwhile.
    pub fn clear_up(&mut self) {
        for (entry, known) in self.made.drain() {
            if is_unchanged(&entry, &known) {
                remove_tree(entry.as_path());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_that_have_gone_are_forgotten() {
        let folder = tempfile::tempdir().unwrap();
        let mut temp = SharedTemp::new(&[folder.path()]);
        let top = temp.folders[0].clone();

        for number in 0..3 * FIRST_SWEEP {
            let path = top.join(number.to_string());
            std::fs::write(path.as_path(), "").unwrap();
            temp.note_made(1, &path);
            if number > 0 {
                std::fs::remove_file(path.as_path()).unwrap();
            }
        }

        assert!(temp.made.len() <= FIRST_SWEEP);
        assert!(temp.made.contains_key(&top.join("0")));
    }
}
