//! Carries out an undo, in a session of its own.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::slice;
use std::time::{Duration, Instant};

use super::progress::progress;
use crate::cli::Stop;
use crate::cli::output::print;
use crate::config::{Dirs, Policy, PolicyBuilder};
use crate::coordinator::ops::{self, Planned, UndoOptions};
use crate::coordinator::{Actor, Mode, Request, RequestOptions, Startup};
use crate::policy::Ops;
use crate::run::git;
use crate::state::lock_file::{self, Key, LockFile, Sharing};
use crate::undo::store::history::RecordedChange;
use crate::undo::{self, Choice, Differences, LocalDisk, at_once};
use crate::util::escape::Escaped;

/// How long to wait for a change or another undo that is under way.
const MAX_WAIT: Duration = Duration::from_secs(30);
/// A host's or a background command's change ends when it has been quiet for two seconds.
const MAX_COMMAND_WAIT: Duration = Duration::from_secs(4);

/// The only undo that is running, for as long as it lives.
pub struct Undo {
    dirs: Dirs,
    locks: LockFile,
    /// The paused sessions in which a command or host still had a change open.
    busy: BTreeSet<String>,
}

impl Undo {
    pub fn begin(dirs: &Dirs) -> Result<Undo, String> {
        // A session killed in its first change leaves a temp file, and nothing to undo.
        crate::state::recovery::clear_dead_sessions(dirs);
        lock_file::create(&dirs.state)
            .map_err(|error| format!("cannot use {}: {error}", dirs.state.display()))?;
        let mut locks = LockFile::new(&dirs.state);
        wait_for(&mut locks, Key::undo(), "another undo", MAX_WAIT)?;
        let dirs = dirs.clone();
        Ok(Undo {
            dirs,
            locks,
            busy: BTreeSet::new(),
        })
    }

    /// That session begins no change from now on.
    pub fn pause(&mut self, session: &str) -> Result<(), String> {
        let what = format!("a change by session {session}");
        wait_for(&mut self.locks, Key::session(session), &what, MAX_WAIT)?;
        // A server that always writes its log must not keep the other changes from being undone.
        let key = Key::open_changes(session);
        if !self.busy.contains(session)
            && wait_for(&mut self.locks, key, &what, MAX_COMMAND_WAIT).is_err()
        {
            self.busy.insert(session.into());
        }
        Ok(())
    }

    /// Of a change that was open when it was read, only the start is known.
    fn check_not_open(&self, changes: &[RecordedChange]) -> Result<(), String> {
        for change in changes {
            if !change.is_unfinished || !change.begin.is_open {
                continue;
            }
            let now = change.history.find(change.number).ok().flatten();
            let was_killed =
                now.is_some_and(|now| now.is_unfinished && now.last_record == change.last_record);
            if !was_killed || self.busy.contains(&change.history.session) {
                return Err(format!(
                    "{} ({}) was still being made, so nothing was undone; try again when that \
                     command has ended or been stopped",
                    change.id,
                    Escaped(change.summary())
                ));
            }
        }
        Ok(())
    }

    /// Takes back what `choice` names of `changes`. It must name none of git's own files.
    pub fn take_back_part(
        self,
        changes: Vec<RecordedChange>,
        choice: &Choice,
        options: UndoOptions,
    ) -> Result<(), Stop> {
        self.check_not_open(&changes)?;
        let policy = policy_for(&changes, &self.dirs)?;
        let mut planned = Planned::new(at_once(undo::plan(&LocalDisk, choice, options.force)));
        let differing = choice.chosen().filter(|each| !each.is_same);
        planned.paths = Some(differing.map(|each| each.path.clone()).collect());
        let stores = stores_of(&changes);
        let mut narrowed = Vec::new();
        for (change, is_whole) in choice.narrow(changes) {
            let is_whole = is_whole && git::undo::files_of(slice::from_ref(&change)).is_empty();
            planned
                .in_part
                .extend((!is_whole).then(|| change.id.clone()));
            narrowed.push(change);
        }
        self.run(policy, &stores, &narrowed, &planned, options)
    }

    /// `changes` are latest first.
    pub fn take_back(self, changes: &[RecordedChange], options: UndoOptions) -> Result<(), Stop> {
        self.check_not_open(changes)?;
        let policy = policy_for(changes, &self.dirs)?;
        let plan = at_once(git::undo::plan_all(&LocalDisk, changes, options.force));
        let stores = stores_of(changes);
        self.run(policy, &stores, changes, &Planned::new(plan), options)
    }

    /// The same, where `merged` is their net effect with later edits kept.
    pub fn take_back_merged(
        self,
        changes: &[RecordedChange],
        merged: Differences,
        options: UndoOptions,
    ) -> Result<(), Stop> {
        self.check_not_open(changes)?;
        let policy = policy_for(changes, &self.dirs)?;
        let plan = at_once(git::undo::plan_merged(&LocalDisk, changes, merged));
        self.run(
            policy,
            &stores_of(changes),
            changes,
            &Planned::new(plan),
            options,
        )
    }

    fn run(
        self,
        policy: Policy,
        stores: &[PathBuf],
        changes: &[RecordedChange],
        planned: &Planned,
        options: UndoOptions,
    ) -> Result<(), Stop> {
        let plan = planned.plan.as_ref();
        let steps = plan.map_or(0, |plan| plan.operations.len());
        let as_user = RequestOptions {
            actor: Actor::User,
            on_progress: Some(progress(steps)),
            ..RequestOptions::default()
        };
        let (mode, verb) = match options.dry_run {
            true => (Mode::Why, "would undo"),
            false => (Mode::Undo, "undid"),
        };
        crate::sandbox::discount_present_memory();
        let startup =
            Startup::begin_keeping(mode, policy, self.dirs, self.locks.descriptor().as_slice())?;
        let undone = startup.run_command(stores, async |session| {
            session.manager.grant_policy().await?;
            let request = Request::new(session, "undo", as_user);
            let attempt = async || ops::undo(&request, changes, Some(planned), options).await;
            request.run(attempt).await
        })?;
        for change in changes {
            let is_part = planned.in_part.contains(&change.id);
            let how = if is_part { " in part" } else { "" };
            let summary = Escaped(change.summary());
            print(format!("{verb} {}{how}: {summary}", change.id));
        }
        for note in &undone.leftovers {
            tracing::warn!("{note}");
        }
        if let Some(id) = undone.change_id {
            print(format_args!("To take this back: grantfs undo {id}"));
        }
        if !undone.leftovers.is_empty() {
            return Err(Stop::Failed("the undo is incomplete".into()));
        }
        Ok(())
    }
}

fn stores_of(changes: &[RecordedChange]) -> Vec<PathBuf> {
    let stores = changes.iter().map(|change| change.history.folder.clone());
    Vec::from_iter(BTreeSet::from_iter(stores))
}

fn wait_for(locks: &mut LockFile, key: Key, what: &str, longest: Duration) -> Result<(), String> {
    let started = Instant::now();
    let mut has_said = false;
    while !locks
        .try_lock(&[(key, Sharing::Exclusive)])
        .map_err(|error| format!("cannot lock: {error}"))?
    {
        if started.elapsed() > longest {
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

/// Confines the undo to the grants that the changes were made under.
fn policy_for(changes: &[RecordedChange], dirs: &Dirs) -> Result<Policy, Stop> {
    let steps = changes.iter().flat_map(|change| &change.steps);
    let mut builder = PolicyBuilder::default();
    for grant in BTreeSet::from_iter(steps.map(|step| &step.grant)) {
        // A granted file may have been deleted, and a path that is missing cannot be granted.
        let existing = match grant.as_path().symlink_metadata() {
            Ok(found) if !found.is_symlink() => grant.clone(),
            _ => grant.parent(),
        };
        builder.allow.push((existing.as_path().into(), Ops::ALL));
    }
    // The session may have had built-in patterns lifted, and now it is the user who acts.
    builder.deny.push("!*".into());
    builder.protect.push("!*".into());
    let mut policy = builder.build(dirs, &[])?;
    // A grant whose name has become a link would lead the privileged worker elsewhere.
    policy.aliases = Default::default();
    Ok(policy)
}
