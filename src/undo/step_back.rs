//! Takes one recorded write out of one file. A step is recorded before it is made, so it is first
//! compared with the file: it may have been made, not made, or changed since by something else.

use std::collections::BTreeMap;

use super::content::{Content, Patch, Stored};
use super::disk::Disk;
use super::merge;
use super::node::{Body, Node, are_same_xattrs, nanos};
use super::store::format::{Effect, Found, Held, RecordedStep, State, Time};
use super::store::history::RecordedChange;
use crate::wire::Xattrs;

const NOT_SAVED: &str = "was not saved";
const PART_SAVED: &str = "has changed since a write in place, of which only a part was saved";
/// How long after its last record a killed change may still have written.
const UNRECORDED_NANOS: Time = 2_000_000_000;

/// What the net effect is for, which decides what becomes of a file that has changed since.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// `diff` and `review`. It is marked, and an append is still found in it.
    Show,
    /// As `Show`, but what has changed since a command is not marked, which saves reading it.
    Count,
    /// It is marked, and only replaced whole.
    Undo,
    /// It is marked only if the step cannot be merged out.
    Merge,
}

impl Purpose {
    pub(super) fn shows(self) -> bool {
        matches!(self, Purpose::Show | Purpose::Count)
    }
}

pub struct StepBack<'a, D> {
    pub disk: &'a D,
    pub purpose: Purpose,
    pub change: &'a RecordedChange,
    pub step: &'a RecordedStep,
}

impl<D: Disk> StepBack<'_, D> {
    pub async fn unset(&self, node: &mut Node, before: &State, after: &State) {
        let mut merged = None;
        if let Some(held) = self.step.held {
            merged = self.release(node, held);
            if held.is_skipped && self.purpose.shows() {
                node.is_skipped = true;
                return;
            }
        } else if !node.is_in(self.disk, after).await {
            if node.is_in(self.disk, before).await {
                node.lost = None;
                return;
            }
            if *before == State::Unsaved && self.change.is_unfinished {
                return;
            }
            merged = self.merged(self.step, node);
        }
        let is_skipped = self.step.held.is_some_and(|held| held.is_skipped);
        let before = if is_skipped { &State::Absent } else { before };
        let Some(mut old) = Node::saved(&self.change.history, before) else {
            node.lost = Some(NOT_SAVED.into());
            return;
        };
        old.xattrs = self.step.xattrs.clone();
        old.is_skipped = is_skipped;
        if let Some(merged) = merged {
            old.body = Body::File(merged);
            old.attributes.modified = None;
        }
        let are_files = old.content().and(node.content()).is_some();
        let is_still_there = are_files || old.is_folder() && node.is_folder();
        if is_still_there {
            self.keep_later_access(node, &mut old).await;
        }
        // Changes made side by side each record a parent that they share, so an earlier one must
        // still find its files there.
        if is_still_there || node.is_folder() && old.is_absent() {
            old.now_at = node.now_at.take();
            old.copied_to = node.copied_to.take();
        }
        old.mismatches = std::mem::take(&mut node.mismatches);
        *node = old;
    }

    /// The last thing that the open-ended change found at the path.
    fn final_result(&self) -> Option<&Found> {
        let results = &self.change.results;
        let until = self.step.held?.until?;
        let index = results.binary_search_by_key(&until, |result| result.time);
        Some(&results[index.ok()?].found)
    }

    /// While an open-ended change held the path, it explains any mismatch. Returns the file without
    /// the change, if that had to be merged.
    fn release(&self, node: &mut Node, held: Held) -> Option<Content> {
        let span = self.step.time..held.until.unwrap_or(Time::MAX);
        node.mismatches.retain(|it| !span.contains(&it.time));
        if held.until.is_none() {
            // A rename sets the change time too.
            let on_disk = node.meta.filter(|_| node.moved.is_none());
            let time = on_disk
                .map(|meta| meta.changed)
                .or(node.attributes.modified);
            let last = self.change.last_record.saturating_add(UNRECORDED_NANOS);
            if !node.is_folder() && time.is_some_and(|time| nanos(time) > last) {
                node.note_mismatch(last, String::new());
            }
            return None;
        }
        let Some(Found::File { content, .. }) = self.final_result() else {
            return None;
        };
        let own = node.mismatches.iter().position(|it| it.time == span.end)?;
        if self.purpose != Purpose::Merge {
            return None;
        }
        let mut step = self.step.clone();
        step.written = content.clone();
        step.time = node.mismatches.remove(own).time;
        self.merged(&step, node)
    }

    /// A chmod, chgrp or setfacl since the step is no part of it. Reverting that could open the file
    /// to others again.
    async fn keep_later_access(&self, node: &Node, old: &mut Node) {
        let now = (node.attributes.mode & 0o777, node.attributes.group);
        let has_later_mode = match (self.final_result(), self.step.access) {
            (Some(Found::File { mode, .. } | Found::Folder { mode }), _) => !node.has_mode(*mode),
            (_, Some((mode, group))) => now != (mode, Some(group)),
            _ => false,
        };
        let left = self.step.new_xattrs.as_ref();
        let now = match (&node.xattrs, &node.now_at) {
            (None, Some(path)) if left.is_some() => self.disk.xattrs(path).await,
            (known, _) => known.clone(),
        };
        let mut has_later_acl = false;
        let keeps_xattrs = match (left.zip(now), self.step.held) {
            (Some((left, now)), _) => {
                has_later_acl = acls(left) != acls(&now);
                !are_same_xattrs(&now, left)
            }
            // Only the time can show that they have not been changed since.
            (None, Some(held)) => {
                let last = self.change.last_record.saturating_add(UNRECORDED_NANOS);
                let until = held.until.unwrap_or(last);
                node.meta.is_none_or(|meta| nanos(meta.changed) > until)
            }
            (None, None) => left.is_none(),
        };
        if has_later_mode || has_later_acl {
            old.attributes.mode = node.attributes.mode;
            old.attributes.group = node.attributes.group;
        }
        if has_later_mode || keeps_xattrs {
            old.xattrs = node.xattrs.clone();
        }
    }

    pub async fn unpatch(&self, node: &mut Node) {
        let Effect::Patch {
            offset,
            old,
            old_size,
            new,
            new_size,
        } = &self.step.effect
        else {
            return;
        };
        // It only set the time.
        if new.length == 0 && old_size == new_size {
            return;
        }
        let mut is_made = false;
        if let Some(file) = node.content() {
            is_made = file.size == *new_size && file.has_at(self.disk, *offset, new).await;
            if !is_made
                && file.size == *old_size
                && let Some(old) = old
                && file.has_at(self.disk, *offset, &old.fingerprint()).await
            {
                return;
            }
            // A kill can stop a write in place halfway.
            let between = *old_size.min(new_size)..=*old_size.max(new_size);
            is_made |= self.change.is_unfinished && between.contains(&file.size);
        }
        node.attributes.modified = None;
        if !is_made && let Some(merged) = self.merged(self.step, node) {
            node.body = Body::File(merged);
            return;
        }
        let Some(old) = old else {
            node.lost = Some(NOT_SAVED.into());
            return;
        };
        if let Body::File(file) = &mut node.body
            && (is_made || self.purpose.shows() && file.has_at(self.disk, *offset, new).await)
        {
            return file.patch(Patch {
                old: Stored::new(&self.change.history, old),
                offset: *offset,
                size: *old_size,
            });
        }
        node.lost = Some(PART_SAVED.into());
    }

    fn without(&self, step: &RecordedStep, node: &Node) -> Result<Content, String> {
        let file = node.content().ok_or("it is no longer a file")?;
        merge::check_size(file.size)?;
        let now = file.whole().map_err(|error| error.to_string())?;
        merge::without(&self.change.history, step, &now).map(Content::of_bytes)
    }

    /// `node` is not as the step left it. It is marked so, unless a merge was asked for and works.
    fn merged(&self, step: &RecordedStep, node: &mut Node) -> Option<Content> {
        if self.purpose == Purpose::Merge {
            let merged = self.without(step, node);
            return merged
                .map_err(|why| node.note_mismatch(step.time, why))
                .ok();
        }
        node.note_mismatch(step.time, String::new());
        if self.purpose.shows() && matches!(step.effect, Effect::Patch { .. }) {
            return self.without(step, node).ok();
        }
        None
    }
}

fn acls(xattrs: &Xattrs) -> BTreeMap<&[u8], &[u8]> {
    let is_acl = |(name, _): &(&[u8], _)| !name.starts_with(b"user.");
    xattrs.iter().filter(is_acl).collect()
}
