//! Takes changes back, by restorers. An undo is a change too: it is audited, and what it overwrites is saved.

mod model;
mod plan;
mod restore;
mod restorers;

use std::collections::{BTreeMap, BTreeSet};

use super::Call;
use super::intent::{Intent, unrecorded};
use crate::coordinator::queue::Access;
use crate::coordinator::{Code, Error, Result};
use crate::policy::{AbsPath, ChangeKinds, Rules};
use crate::state::lock_file::{Key, Sharing};
use crate::state::undo::format::change_id;
use crate::state::undo::history::{History, RecordedChange};
use crate::state::undo::timeline;
use crate::state::undo::undone::{self, Progress};
use plan::{ActionKind, Plan, Planner};
use restorers::Restorers;

/// The kernel searches a file's locks one by one. An undo of more paths locks their grants instead.
const MAX_LOCKED_PATHS: usize = 256;

#[derive(Clone, Copy, Default)]
pub struct UndoOptions {
    pub dry_run: bool,
    /// Overwrite files that have changed since.
    pub force: bool,
    /// All that came after the oldest change is being taken back too.
    pub is_whole_session: bool,
}

/// What an undo could not put back.
#[derive(Default)]
pub struct Leftovers(pub Vec<String>);

fn unreadable(error: std::io::Error) -> Error {
    Code::Io.because(format!("the undo store cannot be read: {error}"))
}

fn damaged(path: &AbsPath) -> Error {
    Code::Io.because(format!(
        "the saved copy of {path} is damaged, so it was not restored"
    ))
}

fn named_paths(changes: &[RecordedChange]) -> BTreeSet<&AbsPath> {
    changes
        .iter()
        .flat_map(|change| &change.begin.paths)
        .collect()
}

fn paths_to_lock(changes: &[RecordedChange]) -> Vec<AbsPath> {
    let mut paths = named_paths(changes);
    if paths.len() > MAX_LOCKED_PATHS {
        paths = changes
            .iter()
            .flat_map(|change| &change.steps)
            .map(|step| &step.grant)
            .collect();
    }
    paths.into_iter().cloned().collect()
}

fn intent_to_undo(changes: &[RecordedChange], plan: &Plan, is_asked: bool) -> Result<Intent> {
    let paths = named_paths(changes).into_iter().cloned().collect();
    let mut intent = Intent::new("undo the change to", ChangeKinds::NONE, paths);
    for action in &plan.actions {
        let (kinds, verb) = match &action.kind {
            ActionKind::SetMode(_) => continue,
            ActionKind::MoveTo(to) => (ChangeKinds::RENAME, format!("move back to {to} from")),
            ActionKind::Remove => (ChangeKinds::DELETE, "delete".into()),
            _ if action.expected.is_none() => (ChangeKinds::ADD, "bring back".into()),
            _ => (ChangeKinds::OVERWRITE, "overwrite".into()),
        };
        intent.kinds = intent.kinds.with(kinds);
        intent.shows(format_args!("{verb} {}", action.path));
    }
    for change in changes {
        intent.names(&change.id);
        for step in change.steps.iter().filter(|_| is_asked) {
            let Some(diff) = &step.diff else { continue };
            let diff = change.history.whole(diff).map_err(unreadable)?;
            let diff = String::from_utf8_lossy(&diff);
            intent.shows(format_args!(
                "\\ This is taken back in {}:\n{}",
                step.path,
                diff.trim_end_matches('\n')
            ));
        }
    }
    intent.saves(plan.lost_bytes);
    intent.exclusive = paths_to_lock(changes);
    // Undoing an undo is a change like any other.
    intent.is_undo = changes.iter().any(|change| !change.begin.is_undo);
    Ok(intent)
}

/// The files cannot show that a later change has moved or deleted what `change` touched.
fn check_not_displaced(change: &RecordedChange) -> Result<()> {
    // The policy of `grantfs undo` lifts every pattern.
    let rules = Rules::built_in();
    let is_guarded = |folder: &AbsPath| rules.forbidding_link(folder).is_some();
    let Some(later) = change
        .history
        .displacing(change, is_guarded)
        .map_err(unreadable)?
    else {
        return Ok(());
    };
    let (id, summary) = (&later.id, later.summary());
    Err(Code::Conflict.because(format!(
        "{id} ({summary}) came later, so nothing was undone; undo that first"
    )))
}

/// The real run finds damage as it restores.
fn check_saved_bytes(plan: &Plan) -> Result<()> {
    for action in &plan.actions {
        if let ActionKind::PutFile(stored, _) | ActionKind::Patch { old: stored, .. } = action.kind
        {
            stored
                .history
                .for_each_piece(stored.saved, drop)
                .map_err(|_| damaged(&action.path))?;
        }
    }
    Ok(())
}

impl Call {
    pub fn history(&self) -> History {
        History {
            session: self.session.id.clone(),
            folder: self.session.journal.folder.clone(),
        }
    }

    /// This session's latest changes, once those that were sent earlier have been made.
    pub async fn changes(
        &self,
        most: usize,
        wanted: impl Fn(&RecordedChange) -> bool,
    ) -> Result<Vec<RecordedChange>> {
        self.enter_with(|| Ok(vec![AbsPath::root()]), Access::Scan)
            .await?;
        self.paths.take();
        self.history()
            .latest(most, |change| !change.is_unfinished && wanted(change))
            .map_err(unreadable)
    }

    /// One of this session's changes; by default the last that still stands.
    pub async fn undo_own(&self, number: Option<u64>) -> Result<(RecordedChange, Leftovers)> {
        self.enter_with(|| Ok(vec![AbsPath::root()]), Access::Change)
            .await?;
        self.paths.take();
        self.lock_keys(&[(Key::session(&self.session.id), Sharing::Exclusive)])
            .await?;
        let history = self.history();
        let found = match number {
            Some(number) => history.find(number),
            None => history
                .latest(1, RecordedChange::is_standing)
                .map(|mut latest| latest.pop()),
        };
        let missing = || {
            Code::NotFound
                .because("this session has no such change to undo; list_changes shows them")
        };
        let change = found.map_err(unreadable)?.ok_or_else(missing)?;
        if change.is_undone {
            return Err(
                Code::InvalidParams.because(format!("{} has been undone already", change.id))
            );
        }
        let changes = timeline::for_change(change.clone()).map_err(unreadable)?;
        let leftovers = self.undo(&changes, UndoOptions::default()).await?;
        Ok((change, leftovers))
    }

    /// `changes` are latest first. If one fails, `run` puts everything back as it was.
    pub async fn undo(
        &self,
        changes: &[RecordedChange],
        options: UndoOptions,
    ) -> Result<Leftovers> {
        named_paths(changes)
            .into_iter()
            .for_each(|path| self.touch(path));
        self.lock_keys(&Key::of_paths(&paths_to_lock(changes), Sharing::Exclusive))
            .await?;
        if !options.force && !options.is_whole_session {
            changes.last().map(check_not_displaced).transpose()?;
        }
        let restorers = Restorers::new(self);
        let mut plan = Planner::plan(&restorers, changes, options.force).await?;
        if options.dry_run {
            check_saved_bytes(&plan)?;
        } else {
            let is_asked =
                !self.is_the_user && self.session.policy.settings.ask != ChangeKinds::NONE;
            self.begin(intent_to_undo(changes, &plan, is_asked)?)
                .await?;
            self.mark(changes, Progress::Started)?;
            restore::carry_out(&restorers, &mut plan).await?;
            self.mark(changes, Progress::Finished)?;
        }
        Ok(Leftovers(plan.leftovers.into_values().collect()))
    }

    fn mark(&self, changes: &[RecordedChange], progress: Progress) -> Result<()> {
        let own_number = self.change.borrow().as_ref().map_or(0, |open| open.number);
        let own_id = change_id(&self.session.id, own_number);
        let mut numbers = BTreeMap::<_, Vec<_>>::new();
        for change in changes {
            numbers
                .entry(&change.history.folder)
                .or_default()
                .push(change.number);
        }
        for (folder, numbers) in numbers {
            undone::mark(
                folder,
                &numbers,
                &own_id,
                progress,
                self.session.policy.sync,
            )
            .map_err(unrecorded)?;
        }
        Ok(())
    }

    /// Ends a change that failed, with nothing of it left if that can be done.
    pub(super) async fn take_back(&self, error: Error) -> Error {
        let Some((number, 1..)) = self
            .change
            .borrow()
            .as_ref()
            .map(|open| (open.number, open.made))
        else {
            self.end_change(false);
            return error;
        };
        self.is_taking_back.set(true);
        let history = self.history();
        let reverted = async {
            let Some(change) = history.find(number).map_err(unreadable)? else {
                return Ok(false);
            };
            let change = Some(change);
            let restorers = Restorers::new(self);
            let mut plan = Planner::plan(&restorers, change.as_slice(), false).await?;
            restore::carry_out(&restorers, &mut plan).await?;
            Result::<_>::Ok(plan.leftovers.is_empty())
        };
        if reverted.await.unwrap_or(false) {
            self.end_change(false);
            return error.adding("Whatever this request had changed was put back");
        }
        // A revocation must not replace this error with its own, which lacks the advice.
        self.sources.take();
        if self.session.check_records().is_err() {
            return error.adding("Some of the change may have been made, and cannot be taken back");
        }
        let command = format!("grantfs undo {}", change_id(&self.session.id, number));
        error.adding(format!(
            "Some of the change may have been made; the user can take it back with `{command}`"
        ))
    }
}
