//! Taking changes back. An undo is a change too: it is logged, and what it overwrites is saved.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write as _;

use crate::config::ChangeKinds;
use crate::coordinator::change::{
    self, Action, Contents, Expected, Intent, Plan, Reversal, Step, plan_reversal, steps_for,
};
use crate::coordinator::error::{Code, Error, Result};
use crate::coordinator::queue::Access;
use crate::coordinator::request::{Actor, Request};
use crate::policy::{AbsPath, FileKind, Operation, Rules, View, decide};
use crate::state::lock_file::{Key, Sharing};
use crate::undo::plan::{self, NOT_EMPTY, Refusal};
use crate::undo::store::format::UNDO_VERB;
use crate::undo::store::history::RecordedChange;
use crate::undo::store::timeline;
use crate::undo::store::undone::Progress;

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

/// An undo that the user's own command has planned.
pub struct Planned {
    pub plan: std::result::Result<plan::Plan, Refusal>,
    /// Those that were chosen, if that is not all that the changes did.
    pub paths: Option<Vec<AbsPath>>,
    /// The ids of the changes of which something stays.
    pub in_part: BTreeSet<String>,
}

impl Planned {
    pub fn new(plan: std::result::Result<plan::Plan, Refusal>) -> Planned {
        Planned {
            plan,
            paths: None,
            in_part: BTreeSet::new(),
        }
    }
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

fn is_own(request: &Request, change: &RecordedChange) -> bool {
    let authors = &request.session.authors;
    authors.is_by(change.number, request.options.client)
}

/// Up to `count` of this client's changes with numbers under `below`, latest first.
pub async fn own_changes(
    request: &Request,
    count: usize,
    below: u64,
) -> Result<Vec<RecordedChange>> {
    enter_everywhere(request, Access::Scan).await?;
    let wanted = |change: &RecordedChange| {
        let is_listed = !change.is_unfinished || change.begin.is_open;
        is_listed && change.number < below && is_own(request, change)
    };
    let latest = request.session.history().latest(count, wanted);
    latest.map_err(Error::unreadable_store)
}

/// Takes back one of this client's changes, by default the last that still stands. `None` if
/// there is no such change.
pub async fn undo_own(
    request: &Request,
    number: Option<u64>,
) -> Result<Option<(RecordedChange, Undone)>> {
    let session = request.session;
    if number.is_none() && request.options.is_client_shared {
        return Err(Code::InvalidParams.because(
            "the last change may be another client's, so nothing was undone; give the id of your \
             own, from the list of changes",
        ));
    }
    enter_everywhere(request, Access::Change).await?;
    request
        .lock_paths(&[(Key::session(session.id), Sharing::Exclusive)])
        .await?;
    let found = match number {
        Some(number) => session.history().find(number),
        None => session
            .history()
            .latest(1, |change| change.is_standing() && is_own(request, change))
            .map(|mut latest| latest.pop()),
    };
    let found = found.map_err(Error::unreadable_store)?;
    let Some(change) = found.filter(|change| is_own(request, change)) else {
        return Ok(None);
    };
    if change.is_undone {
        return Err(Code::InvalidParams.because(format!("{} has been undone already", change.id)));
    }
    check_not_open(request, &change)?;
    let changes = timeline::for_changes(vec![change.clone()]).map_err(Error::unreadable_store)?;
    let undone = undo(request, &changes, None, UndoOptions::default()).await?;
    Ok(Some((change, undone)))
}

/// Its command would go on from files that are no longer as it left them.
fn check_not_open(request: &Request, change: &RecordedChange) -> Result<()> {
    let Some(tree) = request.session.trees.making(change.number) else {
        return Ok(());
    };
    let way = match &tree.command {
        Some(command) if command.is_background => {
            format!(
                "stop the command {}, or try again in a few seconds",
                command.id
            )
        }
        Some(_) => "wait for its command to end".into(),
        None => "try again in a few seconds".into(),
    };
    let id = &change.id;
    Err(Code::Locked.because(format!(
        "{id} is still being made, so nothing was undone; {way}"
    )))
}

/// `changes` are latest first.
pub async fn undo(
    request: &Request,
    changes: &[RecordedChange],
    planned: Option<&Planned>,
    options: UndoOptions,
) -> Result<Undone> {
    let mut intent = intent_for(changes, planned);
    for path in &intent.paths {
        request.log.borrow_mut().name(path);
    }
    request
        .lock_paths(&Key::of_paths(&intent.exclusive, Sharing::Exclusive))
        .await?;
    if !options.force && !options.is_whole_session {
        for change in changes {
            if !change.is_unfinished || !change.begin.takes_back() {
                check_not_displaced(change, changes)?;
            }
        }
    }
    let Reversal {
        steps,
        mut leftovers,
        lost_bytes,
    } = match planned {
        Some(planned) => steps_for(request, &planned.plan).await?,
        None => plan_reversal(request, changes, options.force).await?,
    };
    let mut change_id = None;
    if options.dry_run {
        check_saved_bytes(&steps)?;
    } else {
        intent.saves(lost_bytes);
        describe_steps(&mut intent, &steps);
        if request.options.actor == Actor::Peer {
            count_steps(&mut intent, &steps);
            if !request.session.policy.settings.ask.is_empty() {
                add_diffs(&mut intent, changes)?;
            }
        }
        let mut undoes = BTreeMap::<_, Vec<_>>::new();
        for change in changes {
            let is_part = planned.is_some_and(|it| it.in_part.contains(&change.id));
            let progress = if is_part {
                Progress::InPart
            } else {
                Progress::Finished
            };
            let marks = undoes.entry(change.history.folder.clone()).or_default();
            marks.push((change.number, progress));
        }
        let plan = Plan {
            intent,
            steps,
            undoes,
            ..Plan::default()
        };
        let applied = change::apply(request, &plan).await?;
        for folder in applied.kept {
            leftovers.insert(folder, NOT_EMPTY.into());
        }
        change_id = applied.change_id;
    }
    let sentences = leftovers.iter().map(|(path, why)| format!("{path} {why}"));
    Ok(Undone {
        change_id,
        leftovers: sentences.collect(),
    })
}

fn intent_for(changes: &[RecordedChange], planned: Option<&Planned>) -> Intent {
    let all = changes.iter().flat_map(|change| &change.begin.paths);
    let paths: BTreeSet<_> = match planned.and_then(|planned| planned.paths.as_ref()) {
        Some(paths) => paths.iter().collect(),
        None => all.collect(),
    };
    let paths = paths.into_iter().cloned().collect();
    let mut intent = Intent::new(UNDO_VERB, ChangeKinds::empty(), paths);
    intent.exclusive = if intent.paths.len() <= MAX_LOCKED_PATHS {
        intent.paths.clone()
    } else {
        let steps = changes.iter().flat_map(|change| &change.steps);
        let grants = BTreeSet::from_iter(steps.map(|step| &step.grant));
        grants.into_iter().cloned().collect()
    };
    intent.undoes = changes.iter().map(|change| change.id.clone()).collect();
    intent.basis = intent.undoes.concat().into();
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

/// For the quotas and alerts.
fn count_steps(intent: &mut Intent, steps: &[Step]) {
    for step in steps {
        let bytes = match &step.action {
            Action::PutFile { contents, .. } => match contents {
                Contents::File(_, meta) => meta.size,
                Contents::Store(stored) => stored.saved.length(),
                Contents::Memory(bytes) => bytes.len() as u64,
            },
            Action::Patch { old, .. } => old.saved.length(),
            _ => 0,
        };
        intent.written_bytes = intent.written_bytes.saturating_add(bytes);
        if matches!(step.action, Action::Remove | Action::RemoveIfEmpty) {
            intent.deleted_entries += 1;
        }
    }
}

/// The user who approves an undo sees what it takes back.
fn add_diffs(intent: &mut Intent, changes: &[RecordedChange]) -> Result<()> {
    for change in changes {
        for step in &change.steps {
            let Some(diff) = &step.diff else { continue };
            let diff = change.history.whole(diff);
            let diff = diff.map_err(Error::unreadable_store)?;
            let _ = writeln!(intent.listing, "\\ This is taken back in {}:", step.path);
            intent.listing += &String::from_utf8_lossy(&diff);
        }
    }
    Ok(())
}

/// The files cannot show that a later change has moved or deleted what `change` touched.
fn check_not_displaced(change: &RecordedChange, all: &[RecordedChange]) -> Result<()> {
    // The policy of `grantfs undo` lifts every pattern.
    let rules = Rules::built_in();
    let view = View::of(&rules);
    let is_guarded =
        |folder: &AbsPath| decide(view, folder, FileKind::Link, Operation::PlaceLink).is_err();
    let is_undone_too = |later: &RecordedChange| all.iter().any(|each| each.id == later.id);
    let displacing = change.history.displacing(change, is_guarded, is_undone_too);
    match displacing.map_err(Error::unreadable_store)? {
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
