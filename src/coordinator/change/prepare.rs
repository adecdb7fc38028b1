//! The first stop of a change: its writes are worked out, and nothing is touched.

use std::collections::BTreeSet;
use std::slice;

use super::diff;
use super::plan::{Intent, Plan, Preview, Write, Written};
use super::repositories;
use super::stale::refuse_stale;
use super::step::{PreparedStep, StepKind};
use crate::config::ChangeKinds;
use crate::coordinator::error::{Cause, Code, Error, Result};
use crate::coordinator::request::Request;
use crate::policy::AbsPath;
use crate::policy::repository::Effect;
use crate::state::lock_file::{Key, Sharing};
use crate::wire::{Locking, WorkerError, digest};

pub struct PreparedChange {
    /// The plan's, with what the writes have turned out to be.
    pub intent: Intent,
    /// Those that will change something.
    pub writes: Vec<PreparedStep>,
    /// All of them, as the peer may see them.
    pub shown: Vec<Written>,
}

pub async fn prepare(request: &Request, plan: &Plan) -> Result<PreparedChange> {
    // Before the files' own locks, for which a move or an undo may be waiting with these.
    if !plan.writes.is_empty() && !plan.preview.dry_run {
        let paths = plan.writes.iter().map(|write| &write.path);
        request
            .lock_paths(&Key::of_paths(paths, Sharing::Shared))
            .await?;
    }
    let mut writes = prepare_writes(request, &plan.writes).await?;
    let written = Vec::from_iter(writes.iter().map(|write| write.at.path().clone()));
    let adds_mark = repositories::check_plan(request, plan, &written)?;
    refuse_stale(request, plan, &writes)?;
    let shown = show(request, &writes, plan.preview)?;
    writes.retain(|write| !plan.preview.dry_run && !changes_nothing(write));

    let mut intent = plan.intent.clone();
    for write in &writes {
        add_to_intent(&mut intent, write);
    }
    intent.adds_git_mark = adds_mark.then_some(written);
    if let ([only], []) = (&writes[..], &plan.steps[..]) {
        intent.hashes = (
            only.facts.old_bytes.as_ref().map(|bytes| digest(bytes)),
            only.facts.digest,
        );
        if only.facts.before.is_none() {
            intent.verb = "create";
        }
    }
    if intent.lost_bytes > request.session.records.undo.room() {
        intent.unsaved = Some("it is too large for the undo store".into());
    }
    Ok(PreparedChange {
        intent,
        writes,
        shown,
    })
}

async fn prepare_writes(request: &Request, writes: &[Write]) -> Result<Vec<PreparedStep>> {
    // Sessions that lock in one order cannot each hold what the other waits for.
    let mut by_path: Vec<_> = writes.iter().enumerate().collect();
    by_path.sort_by_key(|(_, write)| &write.path);
    let mut prepared = Vec::<(usize, PreparedStep)>::new();
    let mut paths = BTreeSet::new();
    let mut bytes = 0u64;
    for (index, write) in by_path {
        let step = prepare_write(request, write).await?;
        let path = step.at.path();
        if !paths.insert(path.clone()) {
            let message = format!("{path} is listed twice; put its edits in one entry");
            return Err(Code::InvalidParams.because(message));
        }
        bytes = bytes.saturating_add(step.facts.length.max(step.old_size()));
        if writes.len() > 1 && bytes > request.session.policy.limits.file_bytes as u64 {
            return Err(Code::Quota
                .because("the files are too large to edit together; edit fewer at a time"));
        }
        prepared.push((index, step));
    }
    prepared.sort_by_key(|(index, _)| *index);
    Ok(prepared.into_iter().map(|(_, step)| step).collect())
}

async fn prepare_write(request: &Request, write: &Write) -> Result<PreparedStep> {
    let answered = request
        .send(write.path.clone(), write.need, &write.lock, &write.op)
        .await;
    if let Err(Error {
        cause: Cause::Worker(said),
        ..
    }) = &answered
        && let (WorkerError::Quoting(text), path) = &**said
    {
        count_quoted(
            request,
            path,
            text.split_once('\n').map_or(0, |(_, lines)| lines.len()),
        )?;
    }
    // The gate gives no reason.
    if let Err(Error {
        cause: Cause::Worker(said),
        ..
    }) = &answered
        && let (WorkerError::Refused, path) = &**said
    {
        repositories::check_path(request, path, Effect::Puts)?;
    }
    let mut step = PreparedStep::new(answered?, &write.op.change);
    // There are two sides, a byte that does not decode takes three, and each line gets a mark.
    let max_diff_bytes = 8 * request.session.policy.limits.file_bytes.max(4 << 20);
    step.complete_diff(max_diff_bytes).await?;
    Ok(step)
}

fn changes_nothing(write: &PreparedStep) -> bool {
    // A folder that exists is locked by making it again.
    let keeps_lock = matches!(write.claim.locking, Locking::Keep(_));
    let is_folder_there = matches!(write.kind, StepKind::Folder) && write.facts.before.is_some();
    write.facts.is_unchanged || is_folder_there && !keeps_lock
}

fn show(request: &Request, writes: &[PreparedStep], preview: Preview) -> Result<Vec<Written>> {
    let diff_bytes = preview.diff_bytes;
    let lengths: Vec<_> = writes.iter().map(|write| write.facts.diff_length).collect();
    let mut shown = Vec::new();
    for (PreparedStep { at, facts, .. }, share) in
        writes.iter().zip(diff::shares(&lengths, diff_bytes))
    {
        let whole = facts.diff.as_deref().filter(|_| diff_bytes > 0);
        let note = match facts.becomes_executable.filter(|_| whole.is_some()) {
            Some(true) => "\\ The file becomes executable\n",
            Some(false) => "\\ The file stops being executable\n",
            None => "",
        };
        let hunks = diff::cut(whole.unwrap_or_default(), share - note.len());
        let old = facts.before.filter(|_| whole.is_some());
        shown.push(Written {
            path: at.path().clone(),
            is_new: facts.before.is_none(),
            length: facts.length,
            quoted_bytes: old.map(|old| hunks.len().min(old.size as usize)),
            diff: note.to_owned() + &hunks,
            is_unchanged: facts.is_unchanged,
            replacements: facts.replacements,
            conversion: facts.conversion.clone(),
        });
    }
    if !preview.is_counted_later {
        count_diffs(request, &shown)?;
    }
    Ok(shown)
}

/// Logs and counts what these diffs quote.
pub fn count_diffs<'a>(
    request: &Request,
    shown: impl IntoIterator<Item = &'a Written>,
) -> Result<()> {
    for written in shown {
        if let Some(bytes) = written.quoted_bytes {
            count_quoted(request, &written.path, bytes)?;
        }
    }
    Ok(())
}

/// A diff or an error that quotes a file is a read of it.
fn count_quoted(request: &Request, path: &AbsPath, bytes: usize) -> Result<()> {
    request.session.limiter.admit_reading()?;
    request.count_read(slice::from_ref(path), bytes)
}

fn add_to_intent(intent: &mut Intent, write: &PreparedStep) {
    let lost = write.lost_range();
    let kind = if lost.is_empty() {
        ChangeKinds::ADD
    } else {
        ChangeKinds::OVERWRITE
    };
    intent.kinds = intent.kinds.union(kind);
    intent.paths.push(write.at.path().clone());
    intent.written_bytes = intent.written_bytes.saturating_add(write.facts.length);
    intent.saves(lost.end - lost.start);
    intent.depends_on(write.facts.before.as_ref());
    for position in [lost.start, lost.end, write.offset()] {
        intent.basis.extend(position.to_le_bytes());
    }
    intent.basis.extend(write.facts.digest.unwrap_or_default());
    if let Some(executable) = write.facts.becomes_executable {
        let not = if executable { "" } else { "not " };
        let line = format!("{} will {not}be executable\n", write.at.path());
        intent.basis.extend(line.bytes());
        intent.listing += &line;
    }
}
