//! Plans an undo without touching a file, so that it is refused whole, and a dry run says what the real one does.
//!
//! A step is recorded before it is made, so each is compared with the model first: it may have been made,
//! not made, or changed since by someone else.

use std::collections::BTreeMap;

use rustix::io::Errno;

use super::model::{Expected, Model, Node, Origin, Stored};
use super::restorers::Restorers;
use crate::coordinator::ops::tree::Plan as Transfer;
use crate::coordinator::{Code, Error, Result};
use crate::policy::{AbsPath, Ops};
use crate::state::undo::format::{Effect, Fingerprint, OWNER_BITS, RecordedStep, State};
use crate::state::undo::history::{History, RecordedChange};
use crate::wire::{Attributes, Detail, Kind, Time};

const MAX_NAMED: usize = 5;
pub const NOT_EMPTY: &str = "was kept, because other files are in it now";

pub struct Action<'a> {
    pub path: AbsPath,
    /// `None` where nothing must be.
    pub expected: Option<Expected>,
    pub kind: ActionKind<'a>,
}

pub enum ActionKind<'a> {
    Remove,
    /// Without a mode, it gets that of any new folder.
    MakeFolder(Option<u32>),
    SetMode(u32),
    MakeLink(&'a [u8]),
    PutFile(Stored<'a>, Attributes),
    /// Writes the old bytes in place, and gives the file its old size.
    Patch {
        old: Stored<'a>,
        offset: u64,
        size: u64,
    },
    MoveTo(AbsPath),
}

#[derive(Default)]
pub struct Plan<'a> {
    pub actions: Vec<Action<'a>>,
    /// Why each of these paths will not be put back.
    pub leftovers: BTreeMap<AbsPath, String>,
    /// The bytes that the actions replace or remove.
    pub lost_bytes: u64,
}

enum Finding {
    Made,
    /// It never happened, or has been put back.
    NotMade,
    Changed,
}

pub struct Planner<'a> {
    restorers: &'a Restorers<'a>,
    model: Model<'a>,
    plan: Plan<'a>,
}

impl<'a> Planner<'a> {
    /// `changes` are latest first. With `force`, what has changed since is overwritten.
    pub async fn plan(
        restorers: &'a Restorers<'a>,
        changes: &'a [RecordedChange],
        force: bool,
    ) -> Result<Plan<'a>> {
        let mut planner = Planner {
            restorers,
            model: Model::new(restorers),
            plan: Plan::default(),
        };
        let mut conflicts = Vec::new();
        for change in changes {
            for step in change.steps.iter().rev() {
                let reversed = match planner.compare(step, change.is_unfinished).await {
                    Ok(Finding::NotMade) => Ok(()),
                    Ok(Finding::Made) => planner.reverse(&change.history, step).await,
                    Ok(Finding::Changed) if force => planner.overwrite(&change.history, step).await,
                    Ok(Finding::Changed) => {
                        conflicts.push(&step.path);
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
        if conflicts.is_empty() {
            Ok(planner.plan)
        } else {
            Err(planner.changed_since(conflicts))
        }
    }

    fn changed_since(&self, mut paths: Vec<&AbsPath>) -> Error {
        paths.sort();
        paths.dedup();
        let named: Vec<_> = paths
            .iter()
            .take(MAX_NAMED)
            .map(ToString::to_string)
            .collect();
        let more = match paths.len() - named.len() {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        let advice = match self.restorers.call.is_the_user {
            true => "add --force to overwrite",
            false => "undo the later changes first, or ask the user",
        };
        Code::Conflict.because(format!(
            "{}{more} changed since, so nothing was undone; {advice}",
            named.join(", ")
        ))
    }

    async fn compare(&mut self, step: &RecordedStep, is_unfinished: bool) -> Result<Finding> {
        let path = &step.path;
        let now = self.model.get(path).await?;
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
            (Effect::Move { to, .. }, None) => (self.model.get(to).await?.is_some(), false),
            (Effect::Move { to, version }, Some(node)) => {
                let is_same =
                    matches!(node.expected, Expected::Version(now) if now.to_string() == *version);
                (
                    false,
                    is_same || is_unfinished && self.model.get(to).await?.is_none(),
                )
            }
            // A later chmod stays, and is no conflict.
            (Effect::OwnerMode { after, .. }, now) => {
                let is_as_left =
                    |node: &Node| node.kind == Kind::Folder && node.mode & OWNER_BITS == *after;
                (now.as_ref().is_some_and(is_as_left), true)
            }
        };
        Ok(match (is_made, is_not_made) {
            (true, _) => Finding::Made,
            (false, true) => Finding::NotMade,
            (false, false) => Finding::Changed,
        })
    }

    async fn is_in(&self, path: &AbsPath, now: &Option<Node<'_>>, state: &State) -> Result<bool> {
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
        file: &Node<'_>,
        size: u64,
        offset: u64,
        part: &Fingerprint,
    ) -> Result<bool> {
        let Some(expected) = part.sha256.as_ref().filter(|_| file.size == size) else {
            return Ok(file.size == size);
        };
        let range = offset.min(size)..offset.saturating_add(part.length).min(size);
        match self.model.hash(file, range).await? {
            Some(found) => Ok(found == *expected),
            // Without a hash, only a change that is still under way can vouch for the file.
            None if self.restorers.call.is_taking_back.get() => Ok(true),
            None => Err(Code::Denied.because(format!(
                "this session may not read {path} to see that it is unchanged; the user can run `grantfs undo`"
            ))),
        }
    }

    /// What is at the path is someone else's work, so it is replaced only whole, and only if it can be saved.
    async fn overwrite(&mut self, history: &'a History, step: &'a RecordedStep) -> Result<()> {
        let path = &step.path;
        if let Effect::Patch { .. } = step.effect {
            self.leave(
                path,
                "was kept: it has changed since a write in place, of which only a part was saved",
            );
            return Ok(());
        }
        let room = self
            .restorers
            .call
            .session
            .journal
            .room()
            .saturating_sub(self.plan.lost_bytes);
        let obstacle = match self.model.get(path).await? {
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
            }) if !self.is_readable(&file).await => "cannot be read",
            _ => return self.reverse(history, step).await,
        };
        Err(Code::Conflict.because(format!(
            "{path} has changed since and {obstacle}, so it cannot be saved; move it away first"
        )))
    }

    async fn is_readable(&self, file: &AbsPath) -> bool {
        let Ok(at) = self.restorers.authorize(file) else {
            return false;
        };
        self.restorers
            .examine(
                &at,
                Detail::Hash {
                    offset: 0,
                    length: 0,
                },
            )
            .await
            .is_ok()
    }

    async fn reverse(&mut self, history: &'a History, step: &'a RecordedStep) -> Result<()> {
        let path = &step.path;
        match (&step.effect, self.model.get(path).await?) {
            (
                Effect::Set {
                    before: State::Unsaved | State::File(_),
                    ..
                }
                | Effect::Patch { old: None, .. },
                _,
            ) => {
                self.leave(path, "was not saved, and cannot be restored");
            }
            (Effect::Set { before, .. }, now) => self.restore(history, step, before, now).await?,
            (Effect::Move { to, .. }, in_the_way) => self.move_back(path, to, in_the_way).await?,
            (
                Effect::Patch {
                    offset,
                    old: Some(saved),
                    old_size,
                    ..
                },
                Some(mut file),
            ) => {
                check_writable(path, &file)?;
                let old = Stored { history, saved };
                self.plan.lost_bytes += saved.length() + file.size.saturating_sub(*old_size);
                let action = self.push(
                    path,
                    Some(&file),
                    ActionKind::Patch {
                        old,
                        offset: *offset,
                        size: *old_size,
                    },
                );
                file.expected = Expected::LeftBy(action);
                file.size = *old_size;
                file.patches
                    .extend((saved.length() > 0).then_some((*offset, old)));
                self.model.set(path, Some(file));
            }
            (Effect::OwnerMode { before, .. }, Some(mut folder)) => {
                folder.mode = folder.mode & !OWNER_BITS | before & OWNER_BITS;
                self.push(path, Some(&folder), ActionKind::SetMode(folder.mode));
                self.model.set(path, Some(folder));
            }
            (Effect::Patch { .. } | Effect::OwnerMode { .. }, None) => {}
        }
        Ok(())
    }

    async fn restore(
        &mut self,
        history: &'a History,
        step: &RecordedStep,
        wanted: &'a State,
        mut now: Option<Node<'a>>,
    ) -> Result<()> {
        let path = &step.path;
        let wants_folder = matches!(wanted, State::Folder { .. });
        let is_in_the_way = |node: &mut Node| {
            *wanted == State::Absent || wants_folder != (node.kind == Kind::Folder)
        };
        if let Some(node) = now.take_if(is_in_the_way)
            && !self.remove(path, &node).await?
        {
            return Ok(());
        }
        if *wanted == State::Absent || wants_folder && now.is_some() {
            return Ok(());
        }
        self.prepare_parent(path).await?;
        let next = self.plan.actions.len();
        let (action, node) = match wanted {
            State::Folder { mode } => (
                ActionKind::MakeFolder(Some(*mode)),
                Node::new(Kind::Folder, *mode, next),
            ),
            State::Link { target } => {
                let mut link = Node::new(Kind::Link, 0o777, next);
                link.target.clone_from(&target.0);
                (ActionKind::MakeLink(&target.0), link)
            }
            State::Saved {
                content,
                mode,
                group,
                modified: (seconds, nanos),
            } => {
                // A chmod or chgrp since the step is not part of it. Reverting that could open the file to others again.
                let file = now.as_ref().filter(|now| now.kind == Kind::File);
                let later = file.filter(|now| {
                    step.access
                        .is_some_and(|left| left != (now.mode & 0o777, now.group))
                });
                let (mode, group) = later.map_or((*mode, *group), |now| (now.mode, now.group));
                let stored = Stored {
                    history,
                    saved: content,
                };
                let mut file = Node::new(Kind::File, mode, next);
                file.origin = Origin::Store(stored);
                file.group = group;
                file.size = content.length();
                // Whatever a later step could not put back, the whole file now is.
                self.plan.leftovers.remove(path);
                let modified = Some(Time {
                    seconds: *seconds,
                    nanos: *nanos,
                });
                (
                    ActionKind::PutFile(
                        stored,
                        Attributes {
                            mode,
                            group: Some(group),
                            modified,
                        },
                    ),
                    file,
                )
            }
            State::Absent | State::File(_) | State::Unsaved => return Ok(()),
        };
        self.count_loss(now.as_ref());
        self.push(path, now.as_ref(), action);
        self.model.set(path, Some(node));
        Ok(())
    }

    /// False for a folder that holds someone else's files, which not even `--force` deletes.
    async fn remove(&mut self, path: &AbsPath, node: &Node<'a>) -> Result<bool> {
        if node.kind == Kind::Folder && !self.model.is_empty(node).await? {
            self.leave(path, NOT_EMPTY);
            return Ok(false);
        }
        self.prepare_parent(path).await?;
        self.count_loss(Some(node));
        self.push(path, Some(node), ActionKind::Remove);
        self.model.set(path, None);
        // Changes made side by side each record a parent that they share, and only the last finds it empty.
        self.plan.leftovers.remove(path);
        Ok(true)
    }

    /// Checks that a name can be changed in the folder above `path`, and makes that folder if it has gone.
    async fn prepare_parent(&mut self, path: &AbsPath) -> Result<()> {
        let mut missing = Vec::new();
        let mut child = path.clone();
        while self.model.sees_parent_of(&child)? {
            let parent = child.parent();
            match self.model.get(&parent).await? {
                Some(
                    folder @ Node {
                        kind: Kind::Folder, ..
                    },
                ) => {
                    check_writable(&child, &folder)?;
                    break;
                }
                Some(_) => return Err(Error::from_fault(Errno::NOTDIR.into(), path)),
                None => missing.push(parent.clone()),
            }
            child = parent;
        }
        for folder in missing.iter().rev() {
            let action = self.push(folder, None, ActionKind::MakeFolder(None));
            self.model
                .set(folder, Some(Node::new(Kind::Folder, 0o755, action)));
        }
        Ok(())
    }

    async fn move_back(
        &mut self,
        original: &AbsPath,
        moved: &AbsPath,
        in_the_way: Option<Node<'a>>,
    ) -> Result<()> {
        let Some(node) = self.model.get(moved).await? else {
            self.leave(moved, "is gone, so it cannot be moved back");
            return Ok(());
        };
        if let Some(other) = in_the_way
            && !self.remove(original, &other).await?
        {
            self.leave(moved, "was not moved back, because its old name is in use");
            return Ok(());
        }
        let call = self.restorers.call;
        let from = self.restorers.authorize(moved)?;
        if call
            .session
            .grants
            .shared_grant(&from, &self.restorers.authorize(original)?, Ops::RENAME)
            .is_none()
        {
            return Err(
                Code::Denied.because(format!("no grant allows moving {moved} back to {original}"))
            );
        }
        // Something protected may have been put in the folder since.
        if let (Origin::Disk(source), false) =
            (&node.origin, call.is_the_user || call.is_taking_back.get())
        {
            call.session.grants.check_movable(&from)?;
            let source = &self.restorers.authorize(source)?;
            call.survey(
                Transfer {
                    source,
                    destination: Some(original),
                    removing: true,
                },
                false,
            )
            .await?;
        }
        if node.kind == Kind::Folder && moved.parent() != original.parent() {
            check_writable(moved, &node)?;
        }
        self.prepare_parent(moved).await?;
        self.prepare_parent(original).await?;
        self.push(moved, Some(&node), ActionKind::MoveTo(original.clone()));
        self.model.rename(moved, original, node);
        Ok(())
    }

    /// Returns the action's index.
    fn push(&mut self, path: &AbsPath, now: Option<&Node>, kind: ActionKind<'a>) -> usize {
        self.plan.actions.push(Action {
            path: path.clone(),
            expected: now.map(|node| node.expected),
            kind,
        });
        self.plan.actions.len() - 1
    }

    fn count_loss(&mut self, node: Option<&Node>) {
        let bytes = node
            .filter(|node| node.kind == Kind::File)
            .map_or(0, |file| file.size);
        self.plan.lost_bytes = self.plan.lost_bytes.saturating_add(bytes);
    }

    fn leave(&mut self, path: &AbsPath, why: &str) {
        self.plan
            .leftovers
            .insert(path.clone(), format!("{path} {why}"));
    }
}

/// `node` is what must be written to change `path`.
fn check_writable(path: &AbsPath, node: &Node) -> Result<()> {
    if node.is_writable() {
        Ok(())
    } else {
        Err(Error::from_fault(Errno::ACCESS.into(), path))
    }
}
