//! Which files are outputs, whose bytes are not saved.
//!
//! A tree can write ignore files and tags. So those of this session decide only how changes are
//! summed up, and a later session, which cannot tell who wrote them, is protected in two ways:
//! ignore rules cover only files that a session's trees made, and nothing of the user's gets
//! beneath a tag unsaved.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::files;
use super::ignored::{Ignored, PYTHON_CACHE, TAG};
use crate::policy::AbsPath;
use crate::policy::path::loose;
use crate::undo::store::format::{Time, time_of};
use crate::util::filesystem;
use crate::wire::{Kind, Meta};

/// Further files are saved like the user's.
const MAX_OWN_FILES: usize = 200_000;
const MAX_SEARCHED_ENTRIES: usize = 100_000;

pub struct Outputs {
    /// By the rules and tags that the session found.
    users: Ignored,
    /// By those that are there now.
    present: Ignored,
    /// The files that the session's trees made, as they left them.
    own: HashSet<u64>,
}

fn key(meta: &Meta) -> u64 {
    let mut hasher = DefaultHasher::new();
    meta.identity.hash(&mut hasher);
    let written = (meta.kind == Kind::File).then_some(meta.modified);
    for time in [meta.created, written].into_iter().flatten() {
        (time.seconds, time.nanos).hash(&mut hasher);
    }
    meta.size.hash(&mut hasher);
    hasher.finish()
}

pub fn is_tag(path: &AbsPath) -> bool {
    // A filesystem may fold case, even beyond ASCII.
    path.name().len() >= TAG.len() && *loose(path.name()) == *b"cachedir.tag"
}

impl Outputs {
    pub fn new() -> Outputs {
        Outputs {
            users: Ignored::as_of(time_of(jiff::Timestamp::now())),
            present: Ignored::as_of(Time::MAX),
            own: HashSet::new(),
        }
    }

    pub fn is_own(&self, meta: &Meta) -> bool {
        !self.own.is_empty() && self.own.contains(&key(meta))
    }

    pub fn add_own(&mut self, meta: &Meta) {
        if self.own.len() < MAX_OWN_FILES {
            self.own.insert(key(meta));
        }
    }

    pub fn remove_own(&mut self, meta: &Meta) {
        self.own.remove(&key(meta));
    }

    /// `is_own` says that the trees made the file, and that nothing else has written to it.
    pub fn is_output(&mut self, grant: &AbsPath, path: &AbsPath, is_own: bool) -> bool {
        if self.users.is_cached_file(grant, path) {
            return true;
        }
        is_own && (self.present.is_cached_file(grant, path) || self.users.ignores_file(grant, path))
    }

    /// Whether this session or a later one would not save the file.
    pub fn is_cached_file(&mut self, grant: &AbsPath, path: &AbsPath) -> bool {
        self.present.is_cached_file(grant, path) || self.users.is_cached_file(grant, path)
    }

    /// A folder whose tag has been deleted in this change may still count as a cache.
    pub fn is_tagged(&mut self, grant: &AbsPath, folder: &AbsPath) -> bool {
        self.present.folder(grant, folder).is_tagged || self.users.folder(grant, folder).is_tagged
    }

    /// Whether a folder's new name could make a cache of files in it that are none.
    pub fn becomes_cache(&mut self, grant: &AbsPath, from: &AbsPath, to: &AbsPath) -> bool {
        let is_named_so = to.name() == PYTHON_CACHE && from.name() != PYTHON_CACHE;
        (is_named_so || self.is_tagged(grant, &to.parent())) && !self.is_tagged(grant, from)
    }

    /// The highest ignored folder, cache or folder of packages that is or holds `path`.
    pub fn ignored_top(&mut self, grant: &AbsPath, path: &AbsPath, kind: Kind) -> Option<AbsPath> {
        let folder = match kind {
            Kind::Folder => path.clone(),
            _ => path.parent(),
        };
        let present = self.present.folder(grant, &folder).summed_top.clone();
        // A cache that has been deleted has no tag any more.
        present.or_else(|| self.users.folder(grant, &folder).summed_top.clone())
    }

    /// `is_being_made` knows the trees' files that are still open.
    pub fn holds_only_own(&self, top: &AbsPath, is_being_made: impl Fn(&AbsPath) -> bool) -> bool {
        let mut pending = vec![top.clone()];
        let mut searched = 0;
        while let Some(path) = pending.pop() {
            let Ok(meta) = files::look(&path) else {
                return false;
            };
            if meta.kind == Kind::File && !self.is_own(&meta) && !is_being_made(&path) {
                return false;
            }
            if meta.kind != Kind::Folder {
                continue;
            }
            let listed = files::open(&path).and_then(|(folder, _)| {
                filesystem::list(&folder, |name, _| {
                    searched += 1;
                    pending.extend((searched <= MAX_SEARCHED_ENTRIES).then(|| path.join(name)));
                })
            });
            if listed.is_err() || searched > MAX_SEARCHED_ENTRIES {
                return false;
            }
        }
        true
    }

    /// Call it before a tree changes `path`.
    pub fn expect_change(&mut self, path: &AbsPath) {
        if path.name() == b".gitignore" {
            self.users.keep_rules(path);
        }
    }

    /// Call it when `path` has been made, or has got a new name.
    pub fn note_new(&mut self, path: &AbsPath, kind: Kind) {
        if kind == Kind::Folder {
            self.users.forget(path);
            self.present.forget(path);
        } else if is_tag(path) {
            self.present.forget(&path.parent());
        }
    }

    pub fn forget_present_rules(&mut self) {
        self.present.forget(&AbsPath::root());
    }

    /// The user may have changed rules and tags between two changes.
    pub fn forget_rules(&mut self) {
        self.users.forget(&AbsPath::root());
        self.forget_present_rules();
    }
}
