//! Refuses to overwrite a save that the client has not seen, and keeps `Seen` in step with the
//! client's own changes.

use std::collections::BTreeMap;

use super::plan::{Plan, Write};
use super::step::{PreparedStep, StepKind};
use crate::coordinator::error::{Error, Result};
use crate::coordinator::request::Request;
use crate::coordinator::session::Mode;
use crate::policy::AbsPath;
use crate::wire::{Change, Content, Kind, Meta, Place, Snapshot, WorkerError};

fn before(step: &PreparedStep) -> Option<Snapshot> {
    let meta = step.facts.before.filter(|meta| meta.kind == Kind::File)?;
    let bytes = step.facts.old_bytes.as_ref().map(|bytes| &bytes[..]);
    Some(Snapshot::of(&meta, bytes))
}

/// Edits are worked out from the file as it is now, and so keep what others have saved.
fn replaces_contents(write: &Write) -> bool {
    matches!(
        write.op.change,
        Change::Write {
            place: Place::Whole,
            content: Content::Bytes(_) | Content::Text { .. } | Content::LikeFile { .. },
            ..
        }
    )
}

/// `steps` are the plan's writes, prepared.
pub fn refuse_stale(request: &Request, plan: &Plan, steps: &[PreparedStep]) -> Result<()> {
    let (seen, client) = (&request.session.seen, request.options.client);
    for (write, step) in plan.writes.iter().zip(steps) {
        if !replaces_contents(write) {
            continue;
        }
        let (path, now) = (step.at.path(), before(step));
        // The worker has checked `ifVersion`, and the same bytes again lose nothing.
        if let Some(now) = now
            && write.op.if_version.is_none()
            && (now.digest.is_none() || now.digest != step.facts.digest)
            && seen.is_stale(client, path, now)
        {
            let stale = WorkerError::Stale(Some(now.version));
            return Err(Error::from_worker(stale, path));
        }
        // A program that only ever writes a file has `ifVersion`, and would never read it again.
        let is_model = matches!(request.session.mode, Mode::Serve | Mode::Run);
        if !plan.preview.dry_run && (is_model || seen.knows(client, path)) {
            seen.catch_up(client, path, now);
        }
    }
    Ok(())
}

/// Reports the steps of one change to `Seen`.
#[derive(Default)]
pub struct OwnSteps {
    /// Each copy so far, by its source. If the source is then removed, the file was moved.
    copies: BTreeMap<AbsPath, (AbsPath, Snapshot)>,
    /// The file that the next rename replaces.
    replaced: Option<Snapshot>,
}

impl OwnSteps {
    pub fn copied(&mut self, source: &AbsPath, to: &AbsPath, copy: Snapshot) {
        self.copies.insert(source.clone(), (to.clone(), copy));
    }

    pub fn will_replace(&mut self, held: &PreparedStep) {
        self.replaced = before(held);
    }

    /// `left` is what the worker found afterwards.
    pub fn made(&mut self, request: &Request, step: &PreparedStep, left: Option<Meta>) {
        let (seen, client) = (&request.session.seen, request.options.client);
        let (path, before) = (step.at.path(), before(step));
        let after = left.map(|meta| Snapshot::of(&meta, None));
        match &step.kind {
            StepKind::Write(place) => {
                let digest = step.facts.digest.filter(|_| *place == Place::Whole);
                let after = after.map(|after| Snapshot { digest, ..after });
                seen.changed(client, path, before, after);
            }
            StepKind::Removal | StepKind::Link(_) => match (before, self.copies.remove(path)) {
                (Some(before), Some((to, copy))) => {
                    // The copy was reported as a write, so start from an empty destination.
                    seen.changed(client, &to, Some(copy), None);
                    seen.moved_file(client, (path, before), (&to, copy));
                }
                _ => seen.changed(client, path, before, None),
            },
            StepKind::Rename(to) => {
                let to = step.at.grant().folder.join(to);
                seen.changed(client, &to, self.replaced.take(), None);
                let Some(before) = before else {
                    return seen.moved_folder(client, path, &to);
                };
                let after = after.unwrap_or(before);
                seen.renamed(before.version, after.version);
                seen.moved_file(client, (path, before), (&to, after));
            }
            StepKind::Folder | StepKind::Mode(_) | StepKind::FirstMode(_) => {}
        }
    }
}
