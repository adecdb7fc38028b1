//! Plans an undo without touching a file, so that it is refused whole, and a dry run says what the real one does.
//!
//! A step is recorded before it is made, so each is compared with the model first: it may have been made,
//! not made, or changed since by someone else.

use std::collections::{BTreeMap, BTreeSet};

use rustix::io::Errno;

use super::model::{Model, Node, Origin};
use super::plan::{Action, Contents, Expected, Step, Stored};
use super::scan::scan_tree;
use crate::coordinator::error::{Code, Error, Result};
use crate::coordinator::request::{Actor, Request};
use crate::policy::{AbsPath, Ops, Transfer};
use crate::state::undo::format::{Effect, Fingerprint, OWNER_BITS, RecordedStep, State};
use crate::state::undo::history::{History, RecordedChange};
use crate::wire::spawn::Role;
use crate::wire::{Attributes, Detail, Existing, Kind, Time};

const MAX_NAMED: usize = 5;

/// The steps that take changes back.
#[derive(Default)]
pub struct Reversal {
    pub steps: Vec<Step>,
    /// Why each of these paths will not be put back.
    pub leftovers: BTreeMap<AbsPath, &'static str>,
    /// The bytes that the steps replace or remove.
    pub lost_bytes: u64,
}

impl Reversal {
    pub const NOT_EMPTY: &str = "was kept, because other files are in it now";
}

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
        model: Model::new(request),
        reversal: Reversal::default(),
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
    Ok(planner.reversal)
}

fn changed_since(paths: &BTreeSet<&AbsPath>, actor: Actor) -> Error {
    let named: Vec<_> = paths
        .iter()
        .take(MAX_NAMED)
        .map(ToString::to_string)
        .collect();
    let more = match paths.len() - named.len() {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    let advice = match actor {
        Actor::User => "add --force to overwrite",
        Actor::Peer | Actor::Rollback => "undo the later changes first, or ask the user",
    };
    let named = named.join(", ");
    Code::Conflict.because(format!(
        "{named}{more} changed since, so nothing was undone; {advice}"
    ))
}

struct Planner<'a> {
    request: &'a Request,
    model: Model<'a>,
    reversal: Reversal,
}

impl Planner<'_> {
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
        match self.model.hash(file, range).await? {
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
            self.leave(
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
            .saturating_sub(self.reversal.lost_bytes);
        let nothing = Detail::Hash {
            offset: 0,
            length: 0,
        };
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
            }) if self.model.examine(&file, nothing).await.is_err() => "cannot be read",
            _ => return self.reverse(history, step).await,
        };
        Err(Code::Conflict.because(format!(
            "{path} has changed since and {obstacle}, so it cannot be saved; move it away first"
        )))
    }

    async fn reverse(&mut self, history: &History, step: &RecordedStep) -> Result<()> {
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
                let old = Stored {
                    history: history.clone(),
                    saved: saved.clone(),
                };
                if saved.length() > 0 {
                    file.patches.push((*offset, old.clone()));
                }
                self.count_loss(
                    saved
                        .length()
                        .saturating_add(file.size.saturating_sub(*old_size)),
                );
                let patch = Action::Patch {
                    old,
                    offset: *offset,
                    size: *old_size,
                };
                file.expected = Expected::LeftBy(self.push(path, Some(&file), patch)?);
                file.size = *old_size;
                self.model.set(path, Some(file));
            }
            (Effect::OwnerMode { before, .. }, Some(mut folder)) => {
                folder.mode = folder.mode & !OWNER_BITS | before & OWNER_BITS;
                self.push(path, Some(&folder), Action::SetFolderMode(folder.mode))?;
                self.model.set(path, Some(folder));
            }
            (Effect::Patch { .. } | Effect::OwnerMode { .. }, None) => {}
        }
        Ok(())
    }

    async fn restore(
        &mut self,
        history: &History,
        step: &RecordedStep,
        wanted: &State,
        mut now: Option<Node>,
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
        let index = self.reversal.steps.len();
        let existing = if now.is_some() {
            Existing::Required
        } else {
            Existing::Refused
        };
        let (action, node) = match wanted {
            State::Folder { mode } => {
                let action = Action::MakeFolder {
                    mode: Some(*mode),
                    existing: Existing::Allowed,
                };
                (action, Node::new(Kind::Folder, *mode, index))
            }
            State::Link { target } => {
                let mut link = Node::new(Kind::Link, 0o777, index);
                link.target.clone_from(&target.0);
                (
                    Action::MakeLink {
                        target: target.0.clone(),
                        existing,
                    },
                    link,
                )
            }
            State::Saved {
                content,
                mode,
                group,
                modified: (seconds, nanos),
            } => {
                let (mode, group) = later_access(step, now.as_ref()).unwrap_or((*mode, *group));
                let stored = Stored {
                    history: history.clone(),
                    saved: content.clone(),
                };
                let mut file = Node::new(Kind::File, mode, index);
                file.origin = Origin::Store(stored.clone());
                file.group = group;
                file.size = content.length();
                // Whatever a later step could not put back, the whole file now is.
                self.reversal.leftovers.remove(path);
                let modified = Some(Time {
                    seconds: *seconds,
                    nanos: *nanos,
                });
                let attributes = Attributes {
                    mode,
                    group: Some(group),
                    modified,
                };
                (
                    Action::PutFile {
                        contents: Contents::Store(stored),
                        attributes,
                        existing,
                    },
                    file,
                )
            }
            State::Absent | State::File(_) | State::Unsaved => return Ok(()),
        };
        self.count_loss(now.as_ref().map_or(0, Node::file_size));
        self.push(path, now.as_ref(), action)?;
        self.model.set(path, Some(node));
        Ok(())
    }

    /// False for a folder that holds someone else's files, which not even `--force` deletes.
    async fn remove(&mut self, path: &AbsPath, node: &Node) -> Result<bool> {
        if node.kind == Kind::Folder && !self.model.is_empty(node).await? {
            self.leave(path, Reversal::NOT_EMPTY);
            return Ok(false);
        }
        self.prepare_parent(path).await?;
        self.count_loss(node.file_size());
        self.push(path, Some(node), Action::RemoveIfEmpty)?;
        self.model.set(path, None);
        // Changes made side by side each record a parent that they share, and only the last
        // finds it empty.
        self.reversal.leftovers.remove(path);
        Ok(true)
    }

    /// Checks that a name can be changed in the folder above `path`, and makes that folder if it
    /// has gone.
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
                Some(_) => return Err(Error::from_worker(Errno::NOTDIR, path)),
                None => missing.push(parent.clone()),
            }
            child = parent;
        }
        for folder in missing.iter().rev() {
            let index = self.push(
                folder,
                None,
                Action::MakeFolder {
                    mode: None,
                    existing: Existing::Allowed,
                },
            )?;
            self.model
                .set(folder, Some(Node::new(Kind::Folder, 0o755, index)));
        }
        Ok(())
    }

    async fn move_back(
        &mut self,
        original: &AbsPath,
        moved: &AbsPath,
        in_the_way: Option<Node>,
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
        let grants = self.request.session.grants;
        let from = self.model.authorize(moved)?;
        let Some(shared) =
            grants.shared_grant(&from, &self.model.authorize(original)?, Ops::RENAME)
        else {
            return Err(
                Code::Denied.because(format!("no grant allows moving {moved} back to {original}"))
            );
        };
        // Something protected may have been put in the folder since.
        if let (Origin::Disk(source), Actor::Peer) = (&node.origin, self.request.options.actor) {
            grants.check_displace(&from)?;
            let source = self.model.authorize(source)?;
            scan_tree(
                self.request,
                &source,
                Transfer::MoveTo(original.clone()),
                false,
            )
            .await?;
        }
        if node.kind == Kind::Folder && moved.parent() != original.parent() {
            check_writable(moved, &node)?;
        }
        self.prepare_parent(moved).await?;
        self.prepare_parent(original).await?;
        let rename = Action::Rename {
            to: original.clone(),
            kind: node.kind,
            replaced: None,
        };
        self.reversal
            .steps
            .push(Step::new(shared, Role::Privileged, rename, node.expected));
        self.model.rename(moved, original, node);
        Ok(())
    }

    /// Returns the step's index.
    fn push(&mut self, path: &AbsPath, now: Option<&Node>, action: Action) -> Result<usize> {
        let expected = now.map_or(Expected::Anything, |node| node.expected);
        self.reversal.steps.push(Step::new(
            self.model.authorize(path)?,
            Role::Privileged,
            action,
            expected,
        ));
        Ok(self.reversal.steps.len() - 1)
    }

    fn count_loss(&mut self, bytes: u64) {
        self.reversal.lost_bytes = self.reversal.lost_bytes.saturating_add(bytes);
    }

    fn leave(&mut self, path: &AbsPath, why: &'static str) {
        self.reversal.leftovers.insert(path.clone(), why);
    }
}

/// A chmod or chgrp since the step is not part of it. Reverting that could open the file to
/// others again.
fn later_access(step: &RecordedStep, now: Option<&Node>) -> Option<(u32, u32)> {
    let file = now.filter(|node| node.kind == Kind::File)?;
    (step.access? != (file.mode & 0o777, file.group)).then_some((file.mode, file.group))
}

/// `node` is what must be written to change `path`. Where only some may, the kernel has the last word.
fn check_writable(path: &AbsPath, node: &Node) -> Result<()> {
    if node.mode & 0o222 == 0 {
        return Err(Error::from_worker(Errno::ACCESS, path));
    }
    Ok(())
}
