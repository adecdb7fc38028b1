//! Which files are outputs, whose bytes are not saved.
//!
//! An agent can write ignore files and tags, and a later session cannot tell who wrote them. So
//! they cover only files that this session's trees made.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::ignored::{Ignored, TAG};
use crate::policy::AbsPath;
use crate::undo::store::format::{Time, time_of};
use crate::wire::{Kind, Meta};

/// Further files are saved like the user's.
const MAX_OWN_FILES: usize = 200_000;

pub struct Outputs {
    /// By the rules and tags that the session found.
    users: Ignored,
    /// By those that are there now.
    pub present: Ignored,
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
        // Ignore rules are not about a git folder, though `logs/` matches there.
        is_own
            && path.above_git().is_none()
            && (self.present.is_cached_file(grant, path) || self.users.ignores_file(grant, path))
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
        } else if path.name() == TAG {
            self.present.forget(&path.parent());
        }
    }

    /// The user may have changed rules and tags between two changes.
    pub fn forget_rules(&mut self) {
        self.users.forget(&AbsPath::root());
        self.present.forget(&AbsPath::root());
    }
}
