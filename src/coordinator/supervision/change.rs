//! A tree's change, from its intent in the log to its end. The supervisor records its steps.

use std::fs::File;
use std::io;
use std::rc::Rc;
use std::slice;
use std::time::{Duration, Instant};

use crate::audit::writer::LogEntry;
use crate::coordinator::error::{Code, Error, Result};
use crate::coordinator::ipc::Supervisor;
use crate::coordinator::request_log::PATHS_PER_RECORD;
use crate::coordinator::session::{Records, Session};
use crate::coordinator::trees::{OpenChange, TreeState};
use crate::policy::AbsPath;
use crate::run::git::summary::is_own_file;
use crate::state::lock_file::{Key, LockFile, Sharing};
use crate::undo::store::format::{Begin, change_id};
use crate::util::escape::clipped;
use crate::util::timestamp;
use crate::wire::supervisor::{Allowance, ChangedPath, GitNote, ToSupervisor};
use crate::wire::{Kind, Meta, Snapshot};

const VERB: &str = "change";
/// Of the command, in the change's records.
const MAX_NAMED_BYTES: usize = 120;
const MAX_GIT_BYTES: usize = 8192;
const MAX_UNDO_WAIT: Duration = Duration::from_secs(60);

/// Answers `Open`.
pub async fn open(
    session: &'static Session,
    supervisor: &Supervisor,
    tree: Rc<TreeState>,
    command: String,
    path: AbsPath,
) {
    let Some(lock) = tree.ended.run_until_cancelled(wait_for_undo(session)).await else {
        return;
    };
    tree.is_opening.set(false);
    if !tree.is_running() {
        return;
    }
    abandon(session, &tree);
    let opened = lock.and_then(|lock| {
        let allowance = allowance(session)?;
        let (number, file) =
            begin(session, &tree, &command, &path, lock).map_err(Error::unrecorded)?;
        Ok((number, file, allowance))
    });
    match opened {
        Ok((number, file, allowance)) => {
            let answer = ToSupervisor::Opened(tree.number, Ok((number, allowance)));
            supervisor.send_with(&answer, file.into());
        }
        Err(error) => supervisor.send(&ToSupervisor::Opened(tree.number, Err(error.message))),
    }
}

/// No change begins while the session's changes are being undone. The session's own lock is not
/// kept, or a server that always writes its log would keep every undo out.
async fn wait_for_undo(session: &Session) -> Result<LockFile> {
    let take = |locks: &mut LockFile, key| {
        let taken = locks.try_lock(&[(key, Sharing::Shared)]);
        taken.map_err(Error::unrecorded)
    };
    let started = Instant::now();
    while started.elapsed() < MAX_UNDO_WAIT {
        let mut brief = LockFile::new(&session.records.state);
        let mut kept = LockFile::new(&session.records.state);
        if take(&mut brief, Key::session(session.id))?
            && take(&mut kept, Key::open_changes(session.id))?
        {
            return Ok(kept);
        }
        drop(brief);
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Err(Code::Locked.because("an undo of this session's changes is under way; try again shortly"))
}

/// What a change may use from now on.
pub fn allowance(session: &Session) -> Result<Allowance> {
    Ok(Allowance {
        deletions: session.limiter.admit_tree()?,
        saved_bytes: session.records.undo.room(),
    })
}

fn begin(
    session: &Session,
    tree: &TreeState,
    command: &str,
    path: &AbsPath,
    lock: LockFile,
) -> io::Result<(u64, File)> {
    let Records { audit, undo, .. } = session.records;
    session.check_records()?;
    let command = clipped(command, MAX_NAMED_BYTES);
    let arguments = serde_json::value::to_raw_value(&serde_json::json!({"command": command}))?;
    let (number, file) = undo.open_change(Begin {
        time: timestamp(jiff::Timestamp::now()),
        verb: VERB.into(),
        paths: vec![path.clone()],
        is_undo: false,
        command: Some(command),
        is_open: true,
    })?;
    session.authors.note(number, tree.client);
    let id = change_id(session.id, number);
    let logged = audit.require(&LogEntry {
        id: Some(&id),
        paths: slice::from_ref(path),
        arguments: Some(&arguments),
        ..LogEntry::of("intent", VERB)
    });
    let synced = logged.and_then(|end| audit.sync_to(if session.policy.sync { end } else { 0 }));
    synced.inspect_err(|_| _ = undo.end_open_change(number, false))?;
    tree.change.replace(Some(OpenChange {
        number,
        id,
        _lock: lock,
    }));
    Ok((number, file))
}

/// Logs the paths, and keeps them for the reply.
pub fn note(session: &Session, tree: &TreeState, paths: Vec<ChangedPath>) {
    let Some(open) = &*tree.change.borrow() else {
        return;
    };
    let names = paths
        .iter()
        .flat_map(|it| it.moved_from.iter().chain([&it.path]));
    for paths in Vec::from_iter(names.cloned()).chunks(PATHS_PER_RECORD) {
        session.records.audit.note(&LogEntry {
            id: Some(&open.id),
            paths,
            ..LogEntry::of("changed", "")
        });
    }
    for changed in paths {
        note_seen(session, tree, &changed);
        if tree.command.is_some() && !is_own_file(&changed.path) {
            tree.changed.borrow_mut().add(changed);
        }
    }
}

/// The same for what the change has done to a repository.
pub fn note_git(session: &Session, tree: &TreeState, note: GitNote) {
    let open = tree.change.borrow();
    let Some(open) = open.as_ref().filter(|_| !note.words.is_empty()) else {
        return;
    };
    let words = clipped(&note.words, MAX_GIT_BYTES);
    session.records.audit.note(&LogEntry {
        id: Some(&open.id),
        paths: slice::from_ref(&note.top),
        detail: Some(&words),
        ..LogEntry::of("changed", "git")
    });
    if tree.command.is_some() {
        tree.changed.borrow_mut().add_git(note.top, words);
    }
}

/// What a client's own command has saved is not another program's save.
fn note_seen(session: &Session, tree: &TreeState, changed: &ChangedPath) {
    let (seen, client, path) = (&session.seen, tree.client, &changed.path);
    let file = |meta: Option<Meta>| {
        let meta = meta.filter(|meta| meta.kind == Kind::File)?;
        Some(Snapshot::of(&meta, None))
    };
    let is_folder = changed.after.is_some_and(|meta| meta.kind == Kind::Folder);
    let (before, after) = (file(changed.before), file(changed.after));
    match (&changed.moved_from, before, after) {
        (Some(from), ..) if is_folder => seen.moved_folder(client, from, path),
        (Some(from), Some(before), Some(after)) => {
            seen.moved_file(client, (from, before), (path, after));
        }
        _ => seen.changed(client, path, before, after),
    }
}

pub fn close(session: &Session, tree: &TreeState, remains: bool) {
    let Some(open) = tree.change.take() else {
        return;
    };
    // Without its end, undo looks at the files to see how far the change got.
    let _ = session.records.undo.end_open_change(open.number, remains);
    if remains {
        return tree.changed.borrow_mut().add_id(open.id);
    }
    session.records.audit.note(&LogEntry {
        id: Some(&open.id),
        ..LogEntry::of("changed", "nothing")
    });
}

/// Whether the tree has no open change, or one that has done nothing.
pub fn has_no_step(session: &Session, tree: &TreeState) -> bool {
    let open = tree.change.borrow();
    open.as_ref()
        .is_none_or(|open| matches!(session.history().find(open.number), Ok(None)))
}

/// For a change that the supervisor did not close. Its last step may not have been made, so it is
/// left without an end, like that of a killed session.
pub fn abandon(session: &Session, tree: &TreeState) {
    // The tree may have died before it heard that its change was open.
    if has_no_step(session, tree) {
        return close(session, tree, false);
    }
    if let Some(open) = tree.change.take() {
        session.records.marker.keep();
        tree.changed.borrow_mut().add_id(open.id);
    }
}
