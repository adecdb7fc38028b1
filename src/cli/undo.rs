use std::cell::Cell;
use std::collections::BTreeSet;
use std::io::{IsTerminal, Write};
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::output::print;
use super::{Stop, session_id};
use crate::coordinator::ops::{self, UndoOptions};
use crate::coordinator::{Actor, Mode, Request, RequestOptions, Startup};
use crate::policy::{AbsPath, Dirs, Ops, Policy, PolicyBuilder};
use crate::state::lock_file::{self, Key, LockFile, Sharing};
use crate::state::undo::format::parse_change_id;
use crate::state::undo::history::{History, RecordedChange};
use crate::state::undo::scope::Scope;
use crate::state::undo::timeline;
use crate::util::escape::Escaped;

/// How long to wait for a change or another undo that is under way.
const MAX_WAIT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[command(after_help = "Example:\n  grantfs undo --session 3fa85f6457 --dry-run")]
pub struct Args {
    /// The change's id, from `grantfs log`
    change: Option<String>,
    /// Take back every change of this session
    #[arg(long, value_name = "ID", conflicts_with = "change")]
    session: Option<String>,
    /// Only say what would be taken back
    #[arg(long)]
    dry_run: bool,
    /// Overwrite files that have changed since. They are saved first, so this can be undone too
    #[arg(long)]
    force: bool,
}

fn unreadable(error: std::io::Error) -> String {
    format!("the undo store cannot be read: {error}")
}

fn wait_for(locks: &mut LockFile, key: Key, what: &str) -> Result<(), String> {
    let started = Instant::now();
    let mut has_said = false;
    while !locks
        .try_lock(&[(key, Sharing::Exclusive)])
        .map_err(|error| format!("cannot lock: {error}"))?
    {
        if started.elapsed() > MAX_WAIT {
            return Err(format!(
                "{what} is still under way, so nothing was undone; try again when it has ended"
            ));
        }
        if started.elapsed() > Duration::from_secs(1) && !std::mem::replace(&mut has_said, true) {
            tracing::info!("waiting for {what} to end");
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    Ok(())
}

/// The session and the changes to reverse, latest first. That session changes nothing while `locks`
/// lives.
fn choose(
    args: &Args,
    dirs: &Dirs,
    locks: &mut LockFile,
) -> Result<(History, Vec<RecordedChange>), Stop> {
    wait_for(locks, Key::undo(), "another undo")?;
    let mut pause = |session: &str| {
        wait_for(
            locks,
            Key::session(session),
            &format!("a change by session {session}"),
        )
    };
    if let Some(id) = &args.change {
        let unknown = || {
            format!(
                "there is no change {} to undo; `grantfs log` has the ids",
                Escaped(id)
            )
        };
        let (session, number) = parse_change_id(id).ok_or_else(unknown)?;
        pause(session)?;
        let history = History::of(&dirs.state, session);
        let change = history
            .find(number)
            .map_err(unreadable)?
            .ok_or_else(unknown)?;
        if change.is_undone && !args.force {
            return Err(format!(
                "{} has been undone already; --force restores the files again",
                change.id
            )
            .into());
        }
        return Ok((history, timeline::for_change(change).map_err(unreadable)?));
    }
    if let Some(session) = &args.session {
        let history = History::of(&dirs.state, session_id(session)?);
        if !history.folder.is_dir() {
            return Err(format!("there is no session {session}; `grantfs log` has the ids").into());
        }
        if history.is_partial() {
            tracing::warn!(
                "the session's oldest changes have been evicted from the undo store, and stay as \
                 they are"
            );
        }
        pause(&history.session)?;
        let changes = timeline::for_session(&history).map_err(unreadable)?;
        return Ok((history, changes));
    }
    let mut paused = BTreeSet::new();
    loop {
        let change = latest_change(dirs)?.ok_or_else(|| "there is no change to undo".to_owned())?;
        let history = change.history.clone();
        if !paused.insert(history.session.clone()) {
            return Ok((history, timeline::for_change(change).map_err(unreadable)?));
        }
        // The change may be under way, so it is looked up again afterwards.
        pause(&history.session)?;
    }
}

fn latest_change(dirs: &Dirs) -> Result<Option<RecordedChange>, String> {
    let mut latest: Option<RecordedChange> = None;
    for (written, history) in History::all(&dirs.state) {
        // File times are coarser than the times in the records.
        let written = crate::util::timestamp(written + Duration::from_millis(50));
        let best = latest.as_ref().map_or("", |change| &change.begin.time);
        if *written < *best {
            break;
        }
        let change = history
            .latest(1, RecordedChange::is_standing)
            .map_err(unreadable)?
            .pop();
        latest = change
            .filter(|change| *change.begin.time > *best)
            .or(latest);
    }
    Ok(latest)
}

/// Refuses a step that its own session could not have made, or that lies outside the session in
/// `history`.
fn check_scope(history: &History, changes: &[RecordedChange], dirs: &Dirs) -> Result<(), String> {
    let changeable = |session: &str| {
        Scope::read(&dirs.state, session).map_or(Vec::new(), |scope| scope.changeable)
    };
    let is_within = |tops: &[AbsPath], path: &AbsPath| tops.iter().any(|top| top.covers(path));
    let asked = changeable(&history.session);
    for changes in changes.chunk_by(|a, b| a.history.session == b.history.session) {
        let own = changeable(&changes[0].history.session);
        for step in changes.iter().flat_map(|change| &change.steps) {
            let is_in_scope = |path| step.grant.covers(path) && is_within(&asked, path);
            if !is_within(&own, &step.grant) || !step.touched().all(is_in_scope) {
                let why =
                    "which that session could not have changed: its records are damaged or forged";
                return Err(format!("the undo store names {}, {why}", step.path));
            }
        }
    }
    Ok(())
}

/// Confines the undo to the grants that the changes were made under.
fn policy_for(changes: &[RecordedChange], dirs: &Dirs) -> Result<Policy, Stop> {
    let grants: BTreeSet<&AbsPath> = changes
        .iter()
        .flat_map(|change| &change.steps)
        .map(|step| &step.grant)
        .collect();
    // A granted file may have been deleted, and a path that is missing cannot be granted.
    let existing = |path: &AbsPath| {
        if path
            .as_path()
            .symlink_metadata()
            .is_ok_and(|found| !found.is_symlink())
        {
            path.clone()
        } else {
            path.parent()
        }
    };
    let allow = grants
        .into_iter()
        .map(|path| (existing(path).as_path().to_owned(), Ops::ALL))
        .collect();
    // The session may have had built-in patterns lifted, and now it is the user who acts.
    let deny = vec!["!*".into()];
    let protect = vec!["!*".into()];
    let mut policy = PolicyBuilder {
        allow,
        deny,
        protect,
        ..PolicyBuilder::default()
    }
    .build(dirs, &[])?;
    // A grant whose name has become a link would lead the privileged worker elsewhere.
    policy.aliases = Default::default();
    Ok(policy)
}

fn progress(total: usize) -> Rc<dyn Fn(u64)> {
    let shown = Cell::new(Instant::now());
    let on_terminal = std::io::stderr().is_terminal();
    Rc::new(move |done| {
        if shown.get().elapsed() > Duration::from_secs(1) && done <= total as u64 {
            shown.set(Instant::now());
            let line = format!(
                "restored {done} of {total}{}",
                if on_terminal { "\r" } else { "\n" }
            );
            let _ = std::io::stderr().write_all(line.as_bytes());
        }
    })
}

pub fn run(args: &Args) -> Result<(), Stop> {
    let dirs = Dirs::find()?;
    // A session killed in its first change leaves a temp file, and nothing to undo.
    crate::state::recovery::clear_dead_sessions(&dirs);
    lock_file::create(&dirs.state)
        .map_err(|error| format!("cannot use {}: {error}", dirs.state.display()))?;
    let mut locks = LockFile::new(&dirs.state);
    let (history, changes) = choose(args, &dirs, &mut locks)?;
    if changes.is_empty() {
        print(if history.is_empty() {
            "Nothing to undo: the session changed nothing, or its changes have been evicted from \
             the store."
        } else {
            "The session has no change left to undo."
        });
        return Ok(());
    }
    let options = UndoOptions {
        dry_run: args.dry_run,
        force: args.force,
        is_whole_session: args.session.is_some(),
    };
    check_scope(&history, &changes, &dirs)?;
    let policy = policy_for(&changes, &dirs)?;
    let stores: BTreeSet<_> = changes
        .iter()
        .map(|change| change.history.folder.clone())
        .collect();
    let on_progress = progress(changes.iter().map(|change| change.steps.len()).sum());
    let mode = if args.dry_run { Mode::Why } else { Mode::Undo };
    let undone = Startup::begin_keeping(mode, policy, dirs, locks.descriptor())?.run_command(
        &Vec::from_iter(stores),
        async |session| {
            session.manager.grant_policy().await?;
            let as_user = RequestOptions {
                actor: Actor::User,
                on_progress: Some(on_progress),
                ..RequestOptions::default()
            };
            let request = Request::new(session, "undo", as_user);
            request
                .run(async || ops::undo(&request, &changes, options).await)
                .await
        },
    )?;
    for change in &changes {
        print(format_args!(
            "{} {}: {}",
            if args.dry_run { "would undo" } else { "undid" },
            change.id,
            Escaped(change.summary())
        ));
    }
    for note in &undone.leftovers {
        tracing::warn!("{note}");
    }
    if let Some(id) = undone.change_id {
        print(format_args!("To take this back: grantfs undo {id}"));
    }
    Ok(())
}
