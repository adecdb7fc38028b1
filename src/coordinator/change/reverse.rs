//! Plans an undo without touching a file, so that it is refused whole, and a dry run says what the real one does.
//!
//! A step is recorded before it is made, so each is compared with the model first: it may have been made,
//! not made, or changed since by someone else.

use std::collections::BTreeSet;

use super::model::{Node, Origin};
use super::plan::{Expected, Stored};
use super::restore::{Restorer, Reversal, Wanted, changed_since};
use crate::coordinator::error::{Code, Result};
use crate::coordinator::request::{Actor, Request};
use crate::policy::AbsPath;
use crate::undo::store::format::{Effect, Fingerprint, RecordedStep, State};
use crate::undo::store::history::{History, RecordedChange};
use crate::wire::{Attributes, Detail, Kind, Time};

enum Finding {
    Made,
    /// It never happened, or has been put back.
    NotMade,
    Changed,
}

/// `changes` are latest first. With `force`, what has changed since is overwritten.
pub async fn plan_reversal(
    request: &Request,
    changes: &[RecordedChange],
    force: bool,
) -> Result<Reversal> {
    let mut planner = Planner {
        request,
        restorer: Restorer::new(request),
    };
    let mut conflicts = BTreeSet::new();
    for change in changes {
        for step in change.steps.iter().rev() {
            let reversed = match planner.compare(step, change.is_unfinished).await {
                Ok(Finding::NotMade) => Ok(()),
                Ok(Finding::Made) => planner.reverse(&change.history, step).await,
                Ok(Finding::Changed) if force => planner.overwrite(&change.history, step).await,
                Ok(Finding::Changed) => {
                    conflicts.insert(&step.path);
                    // As if forced, so that only real conflicts are named after this one.
                    planner.reverse(&change.history, step).await
                }
                Err(error) => Err(error),
            };
            if conflicts.is_empty() {
                reversed?;
            }
        }
    }
    if !conflicts.is_empty() {
        return Err(changed_since(&conflicts, request.options.actor));
    }
    Ok(planner.restorer.reversal)
}

struct Planner<'a> {
    request: &'a Request,
    restorer: Restorer<'a>,
}

impl Planner<'_> {
    async fn compare(&mut self, step: &RecordedStep, is_unfinished: bool) -> Result<Finding> {
        let path = &step.path;
        let now = self.restorer.model.get(path).await?;
        let (is_made, is_not_made) = match (&step.effect, &now) {
            (Effect::Set { after, .. }, _) if self.is_in(path, &now, after).await? => (true, false),
            (
                Effect::Set {
                    before: State::Unsaved,
                    ..
                },
                _,
            ) => (false, is_unfinished),
            (Effect::Set { before, .. }, _) => (false, self.is_in(path, &now, before).await?),
            (
                Effect::Patch {
                    offset,
                    old,
                    old_size,
                    new,
                    new_size,
                },
                Some(
                    file @ Node {
                        kind: Kind::File, ..
                    },
                ),
            ) => {
                if self.holds(path, file, *new_size, *offset, new).await? {
                    return Ok(Finding::Made);
                }
                let is_old = match old {
                    Some(old) => {
                        self.holds(path, file, *old_size, *offset, &old.fingerprint())
                            .await?
                    }
                    None => false,
                };
                // A kill can stop a write in place halfway.
                let is_between =
                    (*old_size.min(new_size)..=*old_size.max(new_size)).contains(&file.size);
                (!is_old && is_unfinished && is_between, is_old)
            }
            (Effect::Patch { .. }, _) => (false, false),
            (Effect::Move { to, .. }, None) => {
                (self.restorer.model.get(to).await?.is_some(), false)
            }
            (Effect::Move { to, version }, Some(node)) => {
                let is_same =
                    matches!(node.expected, Expected::Version(now) if now.to_string() == *version);
                (
                    false,
                    is_same || is_unfinished && self.restorer.model.get(to).await?.is_none(),
                )
            }
            // A later chmod stays, and is no conflict.
            (Effect::FolderMode(change), now) => {
                let is_as_left = |node: &Node| {
                    node.kind == Kind::Folder && change.reverse(node.mode) != node.mode
                };
                (now.as_ref().is_some_and(is_as_left), true)
            }
        };
        Ok(match (is_made, is_not_made) {
            (true, _) => Finding::Made,
            (false, true) => Finding::NotMade,
            (false, false) => Finding::Changed,
        })
    }

    async fn is_in(&self, path: &AbsPath, now: &Option<Node>, state: &State) -> Result<bool> {
        let Some(node) = now else {
            return Ok(*state == State::Absent);
        };
        let whole = match (state, node.kind) {
            (State::Folder { .. }, Kind::Folder) => return Ok(true),
            (State::Link { target }, Kind::Link) => return Ok(node.target == target.0),
            (State::Saved { content, .. }, Kind::File) => content.fingerprint(),
            (State::File(fingerprint), Kind::File) => fingerprint.clone(),
            _ => return Ok(false),
        };
        self.holds(path, node, whole.length, 0, &whole).await
    }

    /// Whether the file has `size`, and `part` at `offset`.
    async fn holds(
        &self,
        path: &AbsPath,
        file: &Node,
        size: u64,
        offset: u64,
        part: &Fingerprint,
    ) -> Result<bool> {
        let Some(expected) = part.sha256.as_ref().filter(|_| file.size == size) else {
            return Ok(file.size == size);
        };
        let range = offset.min(size)..offset.saturating_add(part.length).min(size);
        match self.restorer.model.hash(file, range).await? {
            Some(found) => Ok(found == *expected),
            // Without a hash, only a change that is still under way can vouch for the file.
            None if self.request.options.actor == Actor::Rollback => Ok(true),
            None => Err(Code::Denied.because(format!(
                "this session may not read {path} to see that it is unchanged; the user can run `grantfs undo`"
            ))),
        }
    }

    /// What is at the path is someone else's work, so it is replaced only whole, and only if it
    /// can be saved.
    async fn overwrite(&mut self, history: &History, step: &RecordedStep) -> Result<()> {
        let path = &step.path;
        if let Effect::Patch { .. } = step.effect {
            self.restorer.leave(
                path,
                "was kept: it has changed since a write in place, of which only a part was saved",
            );
            return Ok(());
        }
        let room = self
            .request
            .session
            .records
            .undo
            .room()
            .saturating_sub(self.restorer.reversal.lost_bytes);
        let nothing = Detail::Hash {
            offset: 0,
            length: 0,
        };
        let obstacle = match self.restorer.model.get(path).await? {
            Some(Node {
                kind: Kind::Other, ..
            }) => "is a FIFO, socket or device",
            Some(Node {
                kind: Kind::File,
                size,
                ..
            }) if size > room => "is too large",
            Some(Node {
                kind: Kind::File,
                origin: Origin::Disk(file),
                ..
            }) if self.restorer.model.examine(&file, nothing).await.is_err() => "cannot be read",
            _ => return self.reverse(history, step).await,
        };
        Err(Code::Conflict.because(format!(
            "{path} has changed since and {obstacle}, so it cannot be saved; move it away first"
        )))
    }

    async fn reverse(&mut self, history: &History, step: &RecordedStep) -> Result<()> {
        let path = &step.path;
        match (&step.effect, self.restorer.model.get(path).await?) {
            (
                Effect::Set {
                    before: State::Unsaved | State::File(_),
                    ..
                }
                | Effect::Patch { old: None, .. },
                _,
            ) => {
                self.restorer
                    .leave(path, "was not saved, and cannot be restored");
            }
            (Effect::Set { before, .. }, now) => {
                let wanted = wanted(history, step, before, now.as_ref());
                self.restorer.restore(path, &wanted, now).await?
            }
            (Effect::Move { to, .. }, in_the_way) => {
                self.restorer.move_back(path, to, in_the_way).await?
            }
            (
                Effect::Patch {
                    offset,
                    old: Some(saved),
                    old_size,
                    ..
                },
                Some(file),
            ) => {
                let old = Stored::new(history, saved);
                self.restorer.patch(path, file, (*offset, old), *old_size)?;
            }
            (Effect::FolderMode(change), Some(folder)) => {
                let mode = change.reverse(folder.mode);
                self.restorer.set_folder_mode(path, folder, mode)?;
            }
            (Effect::Patch { .. } | Effect::FolderMode(_), None) => {}
        }
        Ok(())
    }
}

/// What was there before `step`, which is a state that was saved.
fn wanted(history: &History, step: &RecordedStep, before: &State, now: Option<&Node>) -> Wanted {
    match before {
        State::Folder { mode } => Wanted::Folder(*mode),
        State::Link { target } => Wanted::Link(target.0.clone()),
        State::Saved {
            content,
            mode,
            group,
            modified: (seconds, nanos),
        } => {
            let (mode, group) = later_access(step, now).unwrap_or((*mode, *group));
            let (seconds, nanos) = (*seconds, *nanos);
            Wanted::File {
                origin: Origin::Store(Stored::new(history, content)),
                size: content.length(),
                attributes: Attributes {
                    mode,
                    group: Some(group),
                    modified: Some(Time { seconds, nanos }),
                },
            }
        }
        State::Absent | State::File(_) | State::Unsaved => Wanted::Absent,
    }
}

/// A chmod or chgrp since the step is not part of it. Reverting that could open the file to
/// others again.
fn later_access(step: &RecordedStep, now: Option<&Node>) -> Option<(u32, u32)> {
    let file = now.filter(|node| node.kind == Kind::File)?;
    (step.access? != (file.mode & 0o777, file.group)).then_some((file.mode, file.group))
}
