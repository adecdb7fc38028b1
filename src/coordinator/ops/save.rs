//! Puts in the undo store what a step is about to lose.

use sha2::{Digest as _, Sha256};

use super::Call;
use super::call::unexpected;
use super::intent::unrecorded;
use super::step::{Action, Recorded, Step};
use crate::coordinator::{Code, Error, Result};
use crate::policy::AbsPath;
use crate::policy::path::RawPath;
use crate::state::hex;
use crate::state::undo::format::{self, Effect, Fingerprint, OWNER_BITS, Record, Saved, State};
use crate::wire::{Kind, Op, Place, Reply, WorkerError, digest};

const BLOCK_BYTES: u64 = 1 << 20;

impl Call {
    /// Records a step, unless it is part of taking a failed change back. Steps that are recorded together
    /// share one sync.
    pub(super) async fn record(&self, step: &mut Step) -> Result<()> {
        if step.recorded.is_some() || self.is_taking_back.get() {
            return Ok(());
        }
        let number = self.change.borrow().as_ref().map(|open| open.number);
        let number = number.ok_or_else(|| {
            Code::Io.because("a change was attempted before its intent was recorded")
        })?;
        let (path, journal) = (step.at.path().clone(), &self.session.journal);

        journal.check_in_place().map_err(unrecorded)?;

        let mut effects = Vec::new();
        let parents = std::iter::successors(Some(path.parent()), |folder| Some(folder.parent()));
        for parent in parents
            .take(step.staged.missing_parents)
            .collect::<Vec<_>>()
            .into_iter()
            .rev()
        {
            effects.push((
                parent,
                Effect::Set {
                    before: State::Absent,
                    after: State::Folder { mode: 0 },
                },
            ));
        }
        effects.extend(
            self.effect(step, number)
                .await?
                .map(|effect| (path, effect)),
        );
        let mut diff = step
            .diff
            .take()
            .map(|diff| self.save_diff(number, &diff))
            .transpose()?;

        let mut change = self.change.borrow_mut();
        let Some(open) = change.as_mut() else {
            return Ok(());
        };
        let recorded = step.recorded.insert(Recorded {
            journal,
            change: number,
            indexes: open.next_step..open.next_step,
        });
        let is_target = |path: &AbsPath| path == step.at.path();
        for (path, effect) in effects {
            let diff = diff.take_if(|_| is_target(&path));
            let written = format::RecordedStep {
                index: open.next_step,
                grant: step.at.grant().path.clone(),
                path,
                effect,
                diff,
                access: step.access,
            };
            journal
                .write(number, Record::Step(Box::new(written)))
                .map_err(unrecorded)?;
            open.next_step += 1;
            recorded.indexes.end = open.next_step;
        }
        // A step that loses nothing need not wait for the disk, beyond the change's first.
        if step.staged.before.is_some() || open.made == 0 {
            open.due.1 = journal.position();
        }
        Ok(())
    }

    async fn effect(&self, step: &Step, number: u64) -> Result<Option<Effect>> {
        let staged = &step.staged;
        let new = Fingerprint {
            length: staged.length,
            sha256: staged.digest.map(|hash| hex(&hash)),
        };
        let after = match (&step.action, staged.before) {
            (Action::Mode(mode), Some(old)) => {
                let (before, after) = (old.mode & OWNER_BITS, mode & OWNER_BITS);
                return Ok((before != after).then_some(Effect::OwnerMode { before, after }));
            }
            (Action::Folder, Some(_)) | (Action::Mode(_), None) => return Ok(None),
            (Action::Folder, None) => State::Folder { mode: 0 },
            (Action::Remove, _) => State::Absent,
            (Action::Link(target), _) => State::Link {
                target: RawPath(target.clone()),
            },
            (Action::Rename(to), before) => {
                let version = before
                    .map(|meta| meta.version().to_string())
                    .unwrap_or_default();
                return Ok(Some(Effect::Move {
                    to: step.at.grant().folder.join(to),
                    version,
                }));
            }
            (Action::Write(Place::Whole), _) => State::File(new),
            // Writing no bytes leaves no hole, whatever the offset.
            (Action::Write(_), None) if step.offset() == 0 || new.length == 0 => State::File(new),
            (Action::Write(_), None) => State::File(Fingerprint {
                length: step.offset().saturating_add(new.length),
                sha256: None,
            }),
            (Action::Write(place), Some(before)) => {
                let (offset, old) = (step.offset(), self.save_lost(step, number).await?);
                let grown = if new.length == 0 {
                    before.size
                } else {
                    before.size.max(offset.saturating_add(new.length))
                };
                let new_size = if let Place::Restore { size, .. } = place {
                    *size
                } else {
                    grown
                };
                return Ok(Some(Effect::Patch {
                    offset,
                    old,
                    old_size: before.size,
                    new,
                    new_size,
                }));
            }
        };
        let before = match (staged.before, &staged.link_target) {
            (None, _) => State::Absent,
            (Some(meta), _) if meta.kind == Kind::Folder => State::Folder { mode: meta.mode },
            (Some(meta), Some(target)) if meta.kind == Kind::Link => State::Link {
                target: RawPath(target.to_vec()),
            },
            (Some(meta), _) => {
                self.save_lost(step, number)
                    .await?
                    .map_or(State::Unsaved, |content| State::Saved {
                        content,
                        mode: meta.mode,
                        group: meta.group,
                        modified: (meta.modified.seconds, meta.modified.nanos),
                    })
            }
        };
        Ok(Some(Effect::Set { before, after }))
    }

    /// The old bytes matter more, so a large diff is kept only where the store has room.
    fn save_diff(&self, number: u64, diff: &str) -> Result<Saved> {
        let journal = &self.session.journal;
        if diff.len() as u64 <= BLOCK_BYTES {
            return self.save_small(number, diff.as_bytes());
        }
        if diff.len() as u64 > journal.room() {
            return self.save_small(
                number,
                b"\\ Not kept: the undo store had no room for the diff\n",
            );
        }
        let mut pieces = Vec::new();
        for block in diff.as_bytes().chunks(BLOCK_BYTES as usize) {
            pieces.push(journal.save(number, block).map_err(unrecorded)?);
            journal.flush().map_err(unrecorded)?;
        }
        Ok(Saved {
            sha256: hex(&digest(diff.as_bytes())),
            pieces,
        })
    }

    fn save_small(&self, number: u64, bytes: &[u8]) -> Result<Saved> {
        let piece = (!bytes.is_empty())
            .then(|| self.session.journal.save(number, bytes))
            .transpose()
            .map_err(unrecorded)?;
        Ok(Saved {
            sha256: hex(&digest(bytes)),
            pieces: Vec::from_iter(piece),
        })
    }

    /// `None` only where the user has agreed to the loss.
    async fn save_lost(&self, step: &Step, number: u64) -> Result<Option<Saved>> {
        let (range, journal, path) = (step.lost_range(), &self.session.journal, step.at.path());
        let may_lose = self.is_the_user
            || self
                .change
                .borrow()
                .as_ref()
                .is_some_and(|open| open.may_lose);
        let is_readable = step.staged.is_open
            && step
                .staged
                .before
                .is_some_and(|meta| meta.kind == Kind::File);
        // The room was checked for the whole change. Here only a file that has grown since is caught.
        let most = if may_lose {
            journal.room()
        } else {
            self.session.policy.limits.undo_bytes as u64
        };
        if !is_readable || range.end - range.start > most {
            return if may_lose {
                Ok(None)
            } else {
                Err(Error::from_fault(WorkerError::Raced, path))
            };
        }
        if let Some(bytes) = step
            .staged
            .old_bytes
            .as_ref()
            .filter(|bytes| range == (0..bytes.len() as u64))
        {
            return self.save_small(number, bytes).map(Some);
        }
        let (mut hasher, mut pieces) = (Sha256::new(), Vec::new());
        for offset in range.clone().step_by(BLOCK_BYTES as usize) {
            let length = (range.end - offset).min(BLOCK_BYTES) as usize;
            let mut request = step.request.worker.request(
                &Op::ReadBefore {
                    stage: step.request.id,
                    offset,
                    length,
                },
                None,
            );
            let block = match self
                .outcome(step.at.grant(), path, &mut request)
                .await
                .map_err(|miss| miss.on(path))?
            {
                Reply::Bytes(block) if block.len() == length => block,
                Reply::Bytes(_) => return Err(Error::from_fault(WorkerError::Raced, path)),
                _ => return Err(unexpected(&request)),
            };
            hasher.update(&block);
            pieces.push(journal.save(number, &block).map_err(unrecorded)?);
            journal.flush().map_err(unrecorded)?;
        }
        Ok(Some(Saved {
            sha256: hex(&hasher.finalize()),
            pieces,
        }))
    }

    /// Waits until the intent and the saved bytes are on disk.
    pub(super) async fn make_durable(&self) -> Result<()> {
        let (session, due) = (
            self.session,
            self.change
                .borrow_mut()
                .as_mut()
                .map(|open| std::mem::take(&mut open.due)),
        );
        let Some((logged, saved)) =
            due.filter(|due| session.policy.sync && *due != Default::default())
        else {
            return Ok(());
        };
        // Changes that arrived together get to write their records first, and then share the sync.
        tokio::task::yield_now().await;
        session
            .journal
            .sync_to(saved)
            .and_then(|()| session.audit.sync_to(logged))
            .map_err(unrecorded)
    }
}
