//! Copies a surveyed tree. Bytes pass from the source's worker through here to a restorer at the destination.

use sha2::{Digest as _, Sha256};

use super::Call;
use super::call::{Answered, unexpected};
use super::reading::ReadRange;
use super::step::{Batch, Step};
use crate::coordinator::grants::locks::LockOptions;
use crate::coordinator::grants::{Checked, Need, PrivilegedWorker};
use crate::coordinator::{Code, Error, Result};
use crate::policy::{Ops, RelPath};
use crate::wire::{
    Attributes, Change, Chunk, Data, Encoding, Existing, Kind, Op, Reply, TreeEntry, WorkerError,
};

const BLOCK_BYTES: usize = 1 << 20;

pub(super) struct Copier<'a> {
    call: &'a Call,
    from: &'a Checked,
    restorer: PrivilegedWorker,
}

impl<'a> Copier<'a> {
    /// `existing` says whether a file at the top may be replaced.
    pub async fn run(
        call: &'a Call,
        from: &'a Checked,
        to: &'a Checked,
        entries: &[TreeEntry],
        existing: Existing,
    ) -> Result<()> {
        let mut ends = Vec::with_capacity(entries.len());
        for entry in entries {
            let shape = entry.meta.kind.shape();
            let source = call.authorize_beneath(from, &entry.path, Need::of(Ops::READ, shape))?;
            if entry.meta.kind == Kind::Other {
                return Err(
                    Error::from_fault(WorkerError::WrongKind(Kind::Other), source.path())
                        .adding("Nothing was changed"),
                );
            }
            ends.push((
                source,
                call.authorize_beneath(to, &entry.path, Need::of(Ops::CREATE, shape))?,
            ));
        }
        Copier {
            call,
            from,
            restorer: to.grant().restorer().await?,
        }
        .copy_all(entries, &ends, existing)
        .await
    }

    async fn copy_all(
        &self,
        entries: &[TreeEntry],
        ends: &[(Checked, Checked)],
        existing: Existing,
    ) -> Result<()> {
        for (done, (entry, (source, target))) in entries.iter().zip(ends).enumerate() {
            let existing = if entry.path.is_empty() {
                existing
            } else {
                Existing::Refused
            };
            match entry.meta.kind {
                Kind::File => self.copy_file(entry, source, target, existing).await?,
                Kind::Link => {
                    let link = Change::MakeLink {
                        target: entry.target.clone().unwrap_or_default(),
                        existing,
                    };
                    self.commit(self.stage(target, link).await?).await?;
                }
                Kind::Folder | Kind::Other => {
                    let step = self
                        .stage(
                            target,
                            Change::MakeFolder {
                                make_parents: false,
                            },
                        )
                        .await?;
                    if step.staged.before.is_some() {
                        return Err(Error::from_fault(
                            rustix::io::Errno::EXIST.into(),
                            target.path(),
                        ));
                    }
                    self.commit(step).await?;
                    // As closed to others as the source from the start, but open to us until it is filled.
                    self.set_mode(target, entry.meta.mode | 0o700).await?;
                }
            }
            self.call
                .on_progress
                .as_ref()
                .inspect(|report| report(done as u64 + 1));
        }
        for (entry, (_, target)) in entries.iter().zip(ends).rev() {
            if entry.meta.kind == Kind::Folder && entry.meta.mode & 0o700 != 0o700 {
                self.set_mode(target, entry.meta.mode).await?;
            }
        }
        Ok(())
    }

    async fn stage(&self, at: &Checked, change: Change) -> Result<Step> {
        self.call
            .stage_at(
                at,
                &self.restorer.0,
                &LockOptions::default(),
                Batch::new().stage(change, None),
            )
            .await
    }

    async fn commit(&self, step: Step) -> Result<()> {
        let path = step.at.path().clone();
        self.call
            .commit(step, true)
            .await
            .map(drop)
            .map_err(|miss| miss.on(&path))
    }

    async fn set_mode(&self, folder: &Checked, mode: u32) -> Result<()> {
        self.commit(self.stage(folder, Change::SetFolderMode(mode)).await?)
            .await
    }

    async fn copy_file(
        &self,
        entry: &TreeEntry,
        source: &Checked,
        target: &Checked,
        existing: Existing,
    ) -> Result<()> {
        let (call, restorer) = (self.call, self.restorer.0.clone());
        let copy = async {
            let (mut offset, mut hasher) = (0, Sha256::new());
            loop {
                let (bytes, eof) = self.read(entry, source, offset).await?;
                hasher.update(&bytes);
                let length = bytes.len() as u64;
                let mut upload = Op::Upload {
                    path: RelPath::default(),
                    offset,
                    bytes: bytes.into(),
                };
                let uploaded = call
                    .exchange(target, &restorer, &LockOptions::default(), &mut upload)
                    .await;
                uploaded.map_err(|miss| miss.on(target.path()))?;
                offset += length;
                if eof {
                    break;
                }
            }
            let attributes = Attributes {
                mode: entry.meta.mode,
                group: Some(entry.meta.group),
                modified: Some(entry.meta.modified),
            };
            let mut step = self
                .stage(
                    target,
                    Change::Adopt {
                        attributes,
                        existing,
                    },
                )
                .await?;
            // A drop box cannot be read back, and undo must still recognise the copy.
            let sent = hasher.finalize().into();
            step.staged.length = offset;
            if *step.staged.digest.get_or_insert(sent) != sent {
                return Err(Code::Io.because(format!(
                    "the copy of {} did not read back the same",
                    source.path()
                )));
            }
            self.commit(step).await
        };
        call.with_temp_file(target, &restorer, copy).await
    }

    async fn read(
        &self,
        entry: &TreeEntry,
        source: &Checked,
        offset: u64,
    ) -> Result<(Vec<u8>, bool)> {
        let mut op = ReadRange {
            offset,
            length: BLOCK_BYTES,
            encoding: Encoding::Bytes,
        }
        .into_op();
        let worker = self.from.grant().worker().await?;
        let answered = self
            .call
            .exchange(source, &worker, &LockOptions::default(), &mut op)
            .await;
        let Answered { reply, request, .. } = answered.map_err(|miss| miss.on(source.path()))?;
        let Reply::Chunk(Chunk {
            data: Data::Bytes(bytes),
            meta,
            eof,
            ..
        }) = reply
        else {
            return Err(unexpected(&request));
        };
        let end = offset + bytes.len() as u64;
        if meta.version() != entry.meta.version()
            || end > entry.meta.size
            || eof != (end == entry.meta.size)
            || !eof && bytes.is_empty()
        {
            return Err(Error::from_fault(WorkerError::Raced, source.path()));
        }
        Ok((bytes.into_vec(), eof))
    }
}
