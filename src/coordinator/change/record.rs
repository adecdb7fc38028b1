//! Writes a change's intent to the log, and to the undo store what each step is about to lose.

use std::io;
use std::ops::Range;

use sha2::{Digest as _, Sha256};

use super::plan::Intent;
use super::step::{PreparedStep, StepKind};
use crate::audit::writer::{AuditLog, LogEntry};
use crate::config::Policy;
use crate::coordinator::error::{Error, Result};
use crate::coordinator::session::{Records, Session};
use crate::policy::path::RawPath;
use crate::state::hex;
use crate::undo::store::format::{
    Begin, Effect, Fingerprint, MAX_LOGGED_PATHS, ModeChange, OWNER_BITS, Record, RecordedStep,
    Saved, State, change_id,
};
use crate::undo::store::writer::{Position, UndoWriter};
use crate::util::timestamp;
use crate::wire::{Kind, Meta, Place, ReadBefore, WorkerError, digest};

const BLOCK_BYTES: u64 = 1 << 20;
/// So many written bytes are kept however full the store is.
const SMALL_BYTES: u64 = 4096;

pub struct Recorder {
    pub id: String,
    pub number: u64,
    pub next_step: u64,
    /// Steps that were, or may have been, made.
    pub made: usize,
    policy: &'static Policy,
    audit: &'static AuditLog,
    undo: &'static UndoWriter,
    /// The user has agreed to lose what cannot be saved.
    may_lose: bool,
    /// How much of the log, and of the undo store, must be on disk before the next step.
    log_due: u64,
    undo_due: Position,
}

/// A step's lines in the undo store. Dropping this marks them as not made, unless they stand.
pub struct Recorded {
    undo: &'static UndoWriter,
    change: u64,
    indexes: Range<u64>,
    /// The step may have been made.
    pub stands: bool,
}

impl Drop for Recorded {
    fn drop(&mut self) {
        // Without the mark, undo finds the file as it was and passes over the step all the same.
        for index in self.indexes.clone().filter(|_| !self.stands) {
            let _ = self.undo.write(self.change, Record::Void(index));
        }
    }
}

impl Recorder {
    /// `unused` is the number and next step of an earlier attempt that made nothing.
    pub fn begin(
        session: &Session,
        intent: &Intent,
        unused: Option<(u64, u64)>,
        may_lose: bool,
        approved_by: Option<&str>,
    ) -> io::Result<Recorder> {
        let Records { audit, undo, .. } = session.records;
        let (number, next_step) = unused.unwrap_or_else(|| (undo.next_change(), 0));
        let id = change_id(session.id, number);
        let paths = &intent.paths[..intent.paths.len().min(MAX_LOGGED_PATHS)];
        let time = timestamp(jiff::Timestamp::now());
        let begin = Begin {
            time,
            verb: intent.verb.into(),
            paths: paths.into(),
            is_undo: intent.is_undo,
            command: None,
            is_open: false,
        };
        undo.write(number, Record::Begin(begin))?;
        let log_due = audit.require(&LogEntry {
            id: Some(&id),
            by: approved_by,
            paths,
            bytes: Some(intent.written_bytes).filter(|bytes| *bytes > 0),
            count: Some(intent.deleted_entries as u64).filter(|count| *count > 0),
            before: intent.hashes.0.map(|hash| hex(&hash)),
            after: intent.hashes.1.map(|hash| hex(&hash)),
            detail: intent.unsaved.as_deref(),
            undoes: &intent.undoes[..intent.undoes.len().min(MAX_LOGGED_PATHS)],
            ..LogEntry::of("intent", intent.verb)
        })?;
        let policy = session.policy;
        Ok(Recorder {
            id,
            number,
            next_step,
            made: 0,
            policy,
            audit,
            undo,
            may_lose,
            log_due,
            undo_due: undo.position(),
        })
    }

    /// Steps that are recorded together share one sync.
    pub async fn record(&mut self, step: &PreparedStep) -> Result<Recorded> {
        self.undo.check_in_place().map_err(Error::unrecorded)?;
        let path = step.at.path();
        let mut recorded = Recorded {
            undo: self.undo,
            change: self.number,
            indexes: self.next_step..self.next_step,
            stands: false,
        };
        let grant = step.at.grant().path();
        let mut lines = Vec::new();
        let parents = Vec::from_iter(path.ancestors().skip(1).take(step.facts.missing_parents));
        for parent in parents.into_iter().rev() {
            let effect = Effect::Set {
                before: State::Absent,
                after: State::Folder { mode: 0 },
            };
            lines.push(RecordedStep::new(0, grant.clone(), parent, effect));
        }
        if let Some(effect) = self.effect(step).await? {
            lines.push(self.line(step, effect).map_err(Error::unrecorded)?);
        }
        for mut line in lines {
            line.index = self.next_step;
            self.undo
                .write(self.number, Record::Step(Box::new(line)))
                .map_err(Error::unrecorded)?;
            self.next_step += 1;
            recorded.indexes.end = self.next_step;
        }
        // A step that loses nothing need not wait for the disk, beyond the change's first.
        if (step.facts.before.is_some() && !recorded.indexes.is_empty()) || self.made == 0 {
            self.undo_due = self.undo.position();
        }
        Ok(recorded)
    }

    /// Waits until the intent and the saved bytes are on disk.
    pub async fn make_durable(&mut self) -> Result<()> {
        let log_due = std::mem::take(&mut self.log_due);
        let undo_due = std::mem::take(&mut self.undo_due);
        if !self.policy.sync || (log_due, undo_due) == Default::default() {
            return Ok(());
        }
        // Changes that arrived together get to write their records first, and then share the sync.
        tokio::task::yield_now().await;
        self.undo.sync_to(undo_due).map_err(Error::unrecorded)?;
        self.audit.sync_to(log_due).map_err(Error::unrecorded)
    }

    pub fn end(&self, remains: bool) {
        // Without this line, undo looks at the files to see how far the change got.
        let _ = self.undo.write(self.number, Record::End(remains));
    }

    fn line(&self, step: &PreparedStep, effect: Effect) -> io::Result<RecordedStep> {
        let grant = step.at.grant().path().clone();
        let mut line = RecordedStep::new(0, grant, step.at.path().clone(), effect);
        line.access = step.access;
        if matches!(line.effect, Effect::Set { .. }) {
            line.xattrs.clone_from(&step.facts.xattrs);
            line.new_xattrs.clone_from(&step.new_xattrs);
        }
        line.written = self.save_written(step, &line.effect)?;
        if let Some(diff) = &step.facts.diff {
            line.diff = Some(self.save_diff(diff)?);
        }
        Ok(line)
    }

    /// What the new file shares with the old one is not stored twice.
    fn save_written(&self, step: &PreparedStep, effect: &Effect) -> io::Result<Option<Saved>> {
        let (old, after) = match effect {
            Effect::Set {
                before,
                after: State::File(after),
            } => match before {
                State::Saved { content, .. } => (Some(content), after),
                _ => (None, after),
            },
            Effect::Patch { new, .. } => (None, new),
            _ => return Ok(None),
        };
        let (Some(new), Some(sha256)) = (&step.facts.new_bytes, &after.sha256) else {
            return Ok(None);
        };
        // Half of the store is left to the bytes that changes lose, which matter more.
        let reserved = self.policy.limits.undo_bytes as u64 / 2;
        let length = new.middle.len() as u64;
        if length > SMALL_BYTES && length + reserved > self.undo.room() {
            return Ok(None);
        }
        let mut pieces = self.save_pieces(&new.middle)?;
        if let Some(old) = old {
            let end = old.length().saturating_sub(new.same_end)..old.length();
            pieces = [old.pieces_in(0..new.same_start), pieces, old.pieces_in(end)].concat();
        }
        let sha256 = sha256.clone();
        let written = Saved { sha256, pieces };
        Ok((written.length() == after.length).then_some(written))
    }

    async fn effect(&self, step: &PreparedStep) -> Result<Option<Effect>> {
        let facts = &step.facts;
        let new = Fingerprint {
            length: facts.length,
            sha256: facts.digest.map(|hash| hex(&hash)),
        };
        let end = step.offset().saturating_add(new.length);
        let after = match (&step.kind, facts.before) {
            (StepKind::Mode(mode), Some(old)) => {
                return Ok(ModeChange::between(old.mode, *mode).map(Effect::FolderMode));
            }
            // Taking back more would open a private folder to others, if undo has to keep it.
            (StepKind::FirstMode(mode), Some(old)) => {
                let change = ModeChange::between(old.mode & OWNER_BITS, mode & OWNER_BITS);
                return Ok(change.map(Effect::FolderMode));
            }
            (StepKind::Folder, Some(_)) | (StepKind::Mode(_) | StepKind::FirstMode(_), None) => {
                return Ok(None);
            }
            (StepKind::Folder, None) => State::Folder { mode: 0 },
            (StepKind::Removal, _) => State::Absent,
            (StepKind::Link(target), _) => State::Link {
                target: RawPath(target.clone()),
            },
            (StepKind::Rename(to), before) => {
                let version = before
                    .map(|meta| meta.version().to_string())
                    .unwrap_or_default();
                return Ok(Some(Effect::Move {
                    to: step.at.grant().folder.join(to),
                    version,
                }));
            }
            (StepKind::Write(Place::Whole), _) => State::File(new),
            // Writing no bytes leaves no hole, whatever the offset.
            (StepKind::Write(_), None) if step.offset() == 0 || new.length == 0 => State::File(new),
            (StepKind::Write(_), None) => State::File(Fingerprint {
                length: end,
                sha256: None,
            }),
            (StepKind::Write(place), Some(before)) => {
                let new_size = match place {
                    Place::Restore { size, .. } => *size,
                    _ if new.length == 0 => before.size,
                    _ => before.size.max(end),
                };
                let old = self.save_lost(step).await?;
                return Ok(Some(Effect::Patch {
                    offset: step.offset(),
                    old,
                    old_size: before.size,
                    new,
                    new_size,
                }));
            }
        };
        Ok(Some(Effect::Set {
            before: self.state_before(step).await?,
            after,
        }))
    }

    async fn state_before(&self, step: &PreparedStep) -> Result<State> {
        let Some(Meta {
            kind,
            mode,
            group,
            modified,
            ..
        }) = step.facts.before
        else {
            return Ok(State::Absent);
        };
        Ok(match (kind, &step.facts.link_target) {
            (Kind::Folder, _) => State::Folder { mode },
            (Kind::Link, Some(target)) => State::Link {
                target: RawPath(target.to_vec()),
            },
            _ => match self.save_lost(step).await? {
                Some(content) => State::Saved {
                    content,
                    mode,
                    group,
                    modified: (modified.seconds, modified.nanos),
                },
                None => State::Unsaved,
            },
        })
    }

    /// `None` only where the user has agreed to the loss.
    async fn save_lost(&self, step: &PreparedStep) -> Result<Option<Saved>> {
        let range = step.lost_range();
        let raced = || Error::from_worker(WorkerError::Raced, step.at.path());
        let is_readable = step.facts.is_open
            && step
                .facts
                .before
                .is_some_and(|meta| meta.kind == Kind::File);
        // The room was checked for the whole change. Here only a file that has grown since is caught.
        let room = if self.may_lose {
            self.undo.room()
        } else {
            self.policy.limits.undo_bytes as u64
        };
        if !is_readable || range.end - range.start > room {
            return if self.may_lose {
                Ok(None)
            } else {
                Err(raced())
            };
        }
        if let Some(bytes) = step
            .facts
            .old_bytes
            .as_ref()
            .filter(|bytes| range == (0..bytes.len() as u64))
        {
            return self.save(bytes).map(Some).map_err(Error::unrecorded);
        }
        let mut hasher = Sha256::new();
        let mut pieces = Vec::new();
        for offset in range.clone().step_by(BLOCK_BYTES as usize) {
            let length = (range.end - offset).min(BLOCK_BYTES) as usize;
            let block = step
                .follow_up(&ReadBefore {
                    prepared: step.ticket.id,
                    offset,
                    length,
                })
                .await?;
            if block.len() != length {
                return Err(raced());
            }
            hasher.update(&block);
            pieces.push(
                self.undo
                    .save(self.number, &block)
                    .map_err(Error::unrecorded)?,
            );
            self.undo.flush().map_err(Error::unrecorded)?;
        }
        Ok(Some(Saved {
            sha256: hex(&hasher.finalize()),
            pieces,
        }))
    }

    /// The old bytes matter more, so a large diff is kept only where the store has room.
    fn save_diff(&self, diff: &str) -> io::Result<Saved> {
        if diff.len() as u64 > self.undo.room().max(BLOCK_BYTES) {
            return self.save(b"\\ Not kept: the undo store had no room for the diff\n");
        }
        self.save(diff.as_bytes())
    }

    fn save(&self, bytes: &[u8]) -> io::Result<Saved> {
        Ok(Saved {
            sha256: hex(&digest(bytes)),
            pieces: self.save_pieces(bytes)?,
        })
    }

    /// Less than a block goes out with the step's own line, in one write.
    fn save_pieces(&self, bytes: &[u8]) -> io::Result<Vec<(u32, u64, u32)>> {
        let mut pieces = Vec::new();
        for block in bytes.chunks(BLOCK_BYTES as usize) {
            pieces.push(self.undo.save(self.number, block)?);
            if block.len() == BLOCK_BYTES as usize {
                self.undo.flush()?;
            }
        }
        Ok(pieces)
    }
}
