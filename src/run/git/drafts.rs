//! A tree that opens one of git's small files to write it gets a draft in memory. What it writes
//! there lands once it has been judged.
//!
//! The real file is held open meanwhile, so it is recorded like any that a tree has open.

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;

use rustix::fs::OFlags;

use super::calls::GitPath;
use super::made::Made;
use super::names::Judged;
use super::{Place, Scene, land, small};
use crate::run::access::{Access, Use, in_memory};
use crate::run::advice::Refusal;
use crate::run::handle::{errno_of, reopen};
use crate::run::target::{Stop, Target};
use crate::sandbox::lease;
use crate::wire::supervisor::TreeId;

/// Each is read before every call.
const MAX_OPEN: usize = 16;
const MAX_BYTES: usize = 4 << 20;

struct Draft {
    tree: TreeId,
    target: Target,
    place: Place,
    file: Judged,
    real: File,
    /// It only reads, so a lease tells when the tree has closed its own descriptor.
    memory: OwnedFd,
    /// What the real file held when it was opened.
    original: Vec<u8>,
    /// What was last judged, and the verdict.
    judged: Option<(Vec<u8>, Result<(), String>)>,
    has_landed: bool,
}

#[derive(Default)]
pub struct Drafts {
    open: Vec<Draft>,
    /// The loop passes these on to their trees.
    pub refused: Vec<(TreeId, Refusal)>,
}

/// Emptied first, since new bytes followed by old ones have not been judged.
fn overwrite(real: &File, bytes: &[u8]) -> std::io::Result<()> {
    real.set_len(0)?;
    real.write_all_at(bytes, 0)
}

impl Drafts {
    pub fn is_full(&self) -> bool {
        self.open.len() >= MAX_OPEN
    }

    /// Starts a draft of `real`, and returns the tree's descriptor for it.
    pub fn add(
        &mut self,
        tree: TreeId,
        path: GitPath,
        file: Judged,
        real: File,
        flags: OFlags,
    ) -> Result<OwnedFd, Stop> {
        let target = path.target;
        // An empty one would stop the user's git in every worktree.
        if file == Judged::CommonDir && target.found.is_none() {
            overwrite(&real, small::COMMON_DIR).map_err(errno_of)?;
        }
        let original = land::read(target, file)?;
        let memory = in_memory(&original)?.into();
        let theirs = reopen(&memory, flags)?;
        let handle = real.try_clone().map_err(errno_of)?;
        let draft = Draft {
            tree,
            target: Target::of(handle.into(), target.path.clone())?,
            memory: reopen(&memory, OFlags::RDONLY)?,
            place: path.place,
            file,
            real,
            original,
            judged: None,
            has_landed: false,
        };
        self.open.push(draft);
        Ok(theirs)
    }

    /// Call it before answering any call, since the writer need not make another. The drafts of a
    /// tree that has `ended` land for the last time.
    pub fn land(&mut self, access: &Access, made: &Made, ended: Option<TreeId>) {
        for mut draft in std::mem::take(&mut self.open) {
            // In this order, nothing that is written before the close is missed.
            let is_closed = ended == Some(draft.tree) || lease::probe(draft.memory.as_fd()).is_ok();
            let verdict = draft.land(access, made);
            if !is_closed {
                self.open.push(draft);
            } else if let Err(why) = verdict {
                self.refused.push((draft.tree, draft.give_up(access, &why)));
            }
        }
    }
}

impl Draft {
    fn land(&mut self, access: &Access, made: &Made) -> Result<(), String> {
        let written = self.read().map_err(|error| error.to_string())?;
        if let Some((last, verdict)) = &self.judged
            && *last == written
        {
            return verdict.clone();
        }
        let mut verdict = self.judge(access, made, &written);
        if verdict.is_ok() {
            self.has_landed = true;
            verdict = overwrite(&self.real, &written).map_err(|error| error.to_string());
        }
        self.judged = Some((written, verdict.clone()));
        verdict
    }

    fn read(&self) -> std::io::Result<Vec<u8>> {
        let mut written = Vec::new();
        let memory = File::from(reopen(&self.memory, OFlags::RDONLY)?);
        memory
            .take(MAX_BYTES as u64 + 1)
            .read_to_end(&mut written)?;
        Ok(written)
    }

    /// A revocation does not end a process for holding a draft.
    fn is_granted(&self, access: &Access) -> bool {
        access.check_in_git(&self.target, Use::Write).is_ok()
    }

    fn judge(&self, access: &Access, made: &Made, written: &[u8]) -> Result<(), String> {
        if !self.is_granted(access) {
            return Err("it is no longer granted".into());
        }
        if written.len() > MAX_BYTES {
            return Err(format!("it is over {} MiB", MAX_BYTES >> 20));
        }
        let scene = Scene {
            policy: access.policy,
            place: &self.place,
            is_new: made.has_repository(&self.place.common),
            is_guarded: &|path| access.is_guarded(path),
            is_writable: &|path| access.may_change(path),
        };
        if self.file != Judged::GitFile {
            return small::check(&scene, self.file, written);
        }
        // The tree could remove that repository, and put a link to any other in its place.
        let common = small::git_folder_in(&scene, written)?.common;
        if made.has_repository(&common) && !common.parent().covers(&self.target.path) {
            return Err("a new repository's worktree must lie inside it; add it there".into());
        }
        Ok(())
    }

    /// The start of a refused to-do list may have landed, by which git would drop the other commits.
    fn give_up(&self, access: &Access, why: &str) -> Refusal {
        if self.has_landed && self.is_granted(access) {
            let _ = overwrite(&self.real, &self.original);
        }
        let path = &self.target.path;
        Refusal::Explained(
            path.clone(),
            format!("what it wrote to {path} was dropped: {why}"),
        )
    }
}
