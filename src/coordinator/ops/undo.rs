//! Taking changes back. An undo is a change too: it is logged, and what it overwrites is saved.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write as _;

use crate::coordinator::change::{
    self, Action, Contents, Expected, Intent, Plan, Reversal, Step, plan_reversal,
};
use crate::coordinator::error::{Code, Error, Result};
use crate::coordinator::queue::Access;
use crate::coordinator::request::{Actor, Request};
use crate::policy::{AbsPath, ChangeKinds, FileKind, Operation, Rules, View, decide};
use crate::state::lock_file::{Key, Sharing};
use crate::state::undo::history::RecordedChange;
use crate::state::undo::timeline;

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

/// What came of an undo.
pub struct Undone {
    /// Its own id, if it changed anything.
    pub change_id: Option<String>,
    /// A sentence for each path that it could not put back.
    pub leftovers: Vec<String>,
}

/// Waits for every earlier change of this connection, wherever it is.
async fn enter_everywhere(request: &Request, access: Access) -> Result<()> {
    request.enter_with(|| Ok([AbsPath::root()]), access).await?;
    request.log.take();
    Ok(())
}

/// Up to `count` of this session's changes with numbers under `below`, latest first.
pub async fn own_changes(
    request: &Request,
    count: usize,
    below: u64,
) -> Result<Vec<RecordedChange>> {
    enter_everywhere(request, Access::Scan).await?;
    let wanted = |change: &RecordedChange| !change.is_unfinished && change.number < below;
    request
        .session
        .history()
        .latest(count, wanted)
        .map_err(Error::unreadable_store)
}

/// Takes back one of this session's changes, by default the last that still stands. `None` if
/// there is no such change.
pub async fn undo_own(
    request: &Request,
    number: Option<u64>,
) -> Result<Option<(RecordedChange, Undone)>> {
    let session = request.session;
    enter_everywhere(request, Access::Change).await?;
    request
        .lock_paths(&[(Key::session(session.id), Sharing::Exclusive)])
        .await?;
    let found = match number {
        Some(number) => session.history().find(number),
        None => session
            .history()
            .latest(1, RecordedChange::is_standing)
            .map(|mut latest| latest.pop()),
    };
    let Some(change) = found.map_err(Error::unreadable_store)? else {
        return Ok(None);
    };
    if change.is_undone {
        return Err(Code::InvalidParams.because(format!("{} has been undone already", change.id)));
    }
    let changes = timeline::for_change(change.clone()).map_err(Error::unreadable_store)?;
    Ok(Some((
        change,
        undo(request, &changes, UndoOptions::default()).await?,
    )))
}

/// `changes` are latest first.
pub async fn undo(
    request: &Request,
    changes: &[RecordedChange],
    options: UndoOptions,
) -> Result<Undone> {
    let mut intent = intent_for(changes);
    for path in &intent.paths {
        request.log.borrow_mut().name(path);
    }
    request
        .lock_paths(&Key::of_paths(&intent.exclusive, Sharing::Exclusive))
        .await?;
    if let Some(change) = changes
        .last()
        .filter(|_| !options.force && !options.is_whole_session)
    {
        check_not_displaced(change)?;
    }
    let Reversal {
        steps,
        mut leftovers,
        lost_bytes,
    } = plan_reversal(request, changes, options.force).await?;
    let mut change_id = None;
    if options.dry_run {
        check_saved_bytes(&steps)?;
    } else {
        intent.saves(lost_bytes);
        describe_steps(&mut intent, &steps);
        if request.options.actor == Actor::Peer
            && request.session.policy.settings.ask != ChangeKinds::empty()
        {
            add_diffs(&mut intent, changes)?;
        }
        let mut undoes = BTreeMap::<_, Vec<_>>::new();
        for change in changes {
            undoes
                .entry(change.history.folder.clone())
                .or_default()
                .push(change.number);
        }
        let plan = Plan {
            intent,
            steps,
            undoes: undoes.into_iter().collect(),
            ..Plan::default()
        };
        let applied = change::apply(request, &plan).await?;
        leftovers.extend(
            applied
                .kept
                .into_iter()
                .map(|folder| (folder, Reversal::NOT_EMPTY)),
        );
        change_id = applied.change_id;
    }
    let leftovers = leftovers
        .iter()
        .map(|(path, why)| format!("{path} {why}"))
        .collect();
    Ok(Undone {
        change_id,
        leftovers,
    })
}

fn intent_for(changes: &[RecordedChange]) -> Intent {
    let paths: BTreeSet<_> = changes
        .iter()
        .flat_map(|change| change.begin.paths.clone())
        .collect();
    let mut intent = Intent::new(
        "undo the change to",
        ChangeKinds::empty(),
        paths.into_iter().collect(),
    );
    intent.exclusive = if intent.paths.len() <= MAX_LOCKED_PATHS {
        intent.paths.clone()
    } else {
        let steps = changes.iter().flat_map(|change| &change.steps);
        BTreeSet::from_iter(steps.map(|step| &step.grant))
            .into_iter()
            .cloned()
            .collect()
    };
    intent.basis = changes
        .iter()
        .flat_map(|change| change.id.bytes())
        .collect();
    // Undoing an undo is a change like any other.
    intent.is_undo = changes.iter().any(|change| !change.begin.is_undo);
    intent
}

fn describe_steps(intent: &mut Intent, steps: &[Step]) {
    for step in steps {
        let (kind, verb) = match &step.action {
            Action::SetFolderMode(_) | Action::ReleaseLocks => continue,
            Action::Rename { to, .. } => (ChangeKinds::RENAME, format!("move back to {to} from")),
            Action::Remove | Action::RemoveIfEmpty => (ChangeKinds::DELETE, "delete".into()),
            Action::MakeFolder { .. }
            | Action::MakeLink { .. }
            | Action::PutFile { .. }
            | Action::Patch { .. } => match step.expected {
                Expected::Anything => (ChangeKinds::ADD, "bring back".into()),
                _ => (ChangeKinds::OVERWRITE, "overwrite".into()),
            },
        };
        intent.kinds = intent.kinds.union(kind);
        let _ = writeln!(intent.listing, "{verb} {}", step.at.path());
    }
}

/// The user who approves an undo sees what it takes back.
fn add_diffs(intent: &mut Intent, changes: &[RecordedChange]) -> Result<()> {
    for change in changes {
        for step in &change.steps {
            let Some(diff) = &step.diff else { continue };
            let diff = change
                .history
                .whole(diff)
                .map_err(Error::unreadable_store)?;
            let _ = writeln!(intent.listing, "\\ This is taken back in {}:", step.path);
            intent.listing += &String::from_utf8_lossy(&diff);
        }
    }
    Ok(())
}

/// The files cannot show that a later change has moved or deleted what `change` touched.
fn check_not_displaced(change: &RecordedChange) -> Result<()> {
    // The policy of `grantfs undo` lifts every pattern.
    let rules = Rules::built_in();
    let is_guarded = |folder: &AbsPath| {
        decide(
            View::of(&rules),
            folder,
            FileKind::Link,
            Operation::PlaceLink,
        )
        .is_err()
    };
    match change
        .history
        .displacing(change, is_guarded)
        .map_err(Error::unreadable_store)?
    {
        None => Ok(()),
        Some(later) => Err(Code::Conflict.because(format!(
            "{} ({}) came later, so nothing was undone; undo that first",
            later.id,
            later.summary()
        ))),
    }
}

/// The real run finds damage as it restores.
fn check_saved_bytes(steps: &[Step]) -> Result<()> {
    for step in steps {
        if let Action::PutFile {
            contents: Contents::Store(stored),
            ..
        }
        | Action::Patch { old: stored, .. } = &step.action
        {
            let checked = stored.history.for_each_piece(&stored.saved, drop);
            checked.map_err(|_| Error::damaged_copy(step.at.path()))?;
        }
    }
    Ok(())
}
