//! What a command has changed, in bounded memory.

use crate::policy::AbsPath;
use crate::wire::supervisor::ChangedPath;
use crate::wire::{Kind, Meta};

const MAX_PATHS: usize = 1000;
const MAX_FOLDERS: usize = 100;
const MAX_IDS: usize = 100;

#[derive(Default)]
pub struct Changed {
    /// The latest changes that have ended and left something, oldest first.
    pub ids: Vec<String>,
    /// The first of those outside ignored folders. Several changes can each name a path.
    pub paths: Vec<ChangedPath>,
    pub ignored: Vec<IgnoredFolder>,
    /// Work trees, each with what has happened to its repository.
    pub git: Vec<(AbsPath, String)>,
    /// How many further paths were changed.
    pub omitted: u64,
}

/// An ignored folder or a cache, with the numbers of files.
#[derive(Default)]
pub struct IgnoredFolder {
    pub path: AbsPath,
    pub added: u64,
    pub modified: u64,
    pub deleted: u64,
}

impl Changed {
    pub fn add_id(&mut self, id: String) {
        if self.ids.len() == MAX_IDS {
            self.ids.remove(0);
        }
        self.ids.push(id);
    }

    pub fn add_git(&mut self, top: AbsPath, words: String) {
        if self.git.len() < MAX_FOLDERS {
            self.git.push((top, words));
        } else {
            self.omitted += 1;
        }
    }

    pub fn add(&mut self, changed: ChangedPath) {
        let Some(folder) = &changed.ignored_folder else {
            if self.paths.len() < MAX_PATHS {
                self.paths.push(changed);
            } else {
                self.omitted += 1;
            }
            return;
        };
        let Some(folder) = self.folder(folder) else {
            self.omitted += 1;
            return;
        };
        let is_file = |meta: Option<Meta>| meta.is_some_and(|meta| meta.kind != Kind::Folder);
        match (is_file(changed.before), is_file(changed.after)) {
            (false, true) => folder.added += 1,
            (true, true) => folder.modified += 1,
            (true, false) => folder.deleted += 1,
            (false, false) => {}
        }
    }

    fn folder(&mut self, path: &AbsPath) -> Option<&mut IgnoredFolder> {
        let is_new = self.ignored.iter().all(|known| known.path != *path);
        if is_new && self.ignored.len() < MAX_FOLDERS {
            self.ignored.push(IgnoredFolder {
                path: path.clone(),
                ..IgnoredFolder::default()
            });
        }
        self.ignored.iter_mut().find(|known| known.path == *path)
    }
}
