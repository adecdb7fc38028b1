//! Carries out the plan of an undo.

use rustix::io::Errno;
use sha2::{Digest as _, Sha256};

use super::model::{Expected, Stored};
use super::plan::{Action, ActionKind, NOT_EMPTY, Plan};
use super::restorers::Restorers;
use super::{damaged, unreadable};
use crate::coordinator::grants::Checked;
use crate::coordinator::ops::LockOptions;
use crate::coordinator::ops::call::Miss;
use crate::coordinator::ops::step::Batch;
use crate::coordinator::{Code, Result};
use crate::policy::{Ops, RelPath};
use crate::state::hex;
use crate::wire::{Change, Content, Diff, Existing, Op, Place, Version};

pub async fn carry_out(restorers: &Restorers<'_>, plan: &mut Plan<'_>) -> Result<()> {
    let mut versions_left = Vec::<Option<Version>>::new();
    for action in &plan.actions {
        let path = &action.path;
        let version = action.expected.and_then(|expected| match expected {
            Expected::Version(version) => Some(version),
            Expected::LeftBy(earlier) => versions_left[earlier],
        });
        versions_left.push(match perform(restorers, action, version).await {
            Ok(left) => left,
            Err(Miss::WorkerError(fault)) if fault.is(Errno::NOTEMPTY) => {
                plan.leftovers
                    .insert(path.clone(), format!("{path} {NOT_EMPTY}"));
                None
            }
            Err(miss) => return Err(miss.on(path)),
        });
        restorers
            .call
            .on_progress
            .as_ref()
            .inspect(|report| report(versions_left.len() as u64));
    }
    Ok(())
}

/// Returns the version that it leaves at the path, where that is known.
async fn perform(
    restorers: &Restorers<'_>,
    action: &Action<'_>,
    version: Option<Version>,
) -> Result<Option<Version>, Miss> {
    let mut at = restorers.authorize(&action.path)?;
    let existing = if action.expected.is_some() {
        Existing::Required
    } else {
        Existing::Refused
    };
    let change = match &action.kind {
        ActionKind::Remove => Change::Remove,
        ActionKind::MakeFolder(None) => Change::MakeFolder {
            make_parents: false,
        },
        ActionKind::MakeFolder(Some(mode)) => {
            make(
                restorers,
                &at,
                Change::MakeFolder {
                    make_parents: false,
                },
                None,
            )
            .await?;
            Change::SetFolderMode(*mode)
        }
        ActionKind::SetMode(mode) => Change::SetFolderMode(*mode),
        ActionKind::MakeLink(target) => Change::MakeLink {
            target: target.to_vec().into(),
            existing,
        },
        ActionKind::PutFile(stored, attributes) => {
            let put = async {
                upload(restorers, &at, *stored).await?;
                make(
                    restorers,
                    &at,
                    Change::Adopt {
                        attributes: *attributes,
                        existing,
                    },
                    version,
                )
                .await
            };
            return restorers
                .call
                .with_temp_file(&at, &restorers.of(at.grant()).await?, put)
                .await;
        }
        ActionKind::Patch { old, offset, size } => Change::Write {
            content: Content::Bytes(old.history.whole(old.saved).map_err(unreadable)?.into()),
            place: Place::Restore {
                offset: *offset,
                size: *size,
            },
            existing,
            make_parents: false,
            diff: Diff::Never,
        },
        ActionKind::MoveTo(to) => {
            let shared = restorers.call.session.grants.shared_grant(
                &at,
                &restorers.authorize(to)?,
                Ops::RENAME,
            );
            at = shared.ok_or_else(|| {
                Code::Denied.because(format!("no grant allows moving it back to {to}"))
            })?;
            Change::Rename {
                to: to.relative_to(&at.grant().folder).unwrap_or_default(),
                overwrite: false,
            }
        }
    };
    make(restorers, &at, change, version).await
}

async fn make(
    restorers: &Restorers<'_>,
    at: &Checked,
    change: Change,
    version: Option<Version>,
) -> Result<Option<Version>, Miss> {
    let restorer = restorers.of(at.grant()).await?;
    let step = restorers
        .call
        .stage_at(
            at,
            &restorer,
            &LockOptions::default(),
            Batch::new().stage(change, version),
        )
        .await?;
    let committed = restorers.call.commit(step, true).await?;
    Ok(committed.meta.map(|meta| meta.version()))
}

async fn upload(
    restorers: &Restorers<'_>,
    at: &Checked,
    Stored { history, saved }: Stored<'_>,
) -> Result<(), Miss> {
    let restorer = restorers.of(at.grant()).await?;
    let mut hasher = Sha256::new();
    let mut offset = 0;
    // An empty file has no piece, but its temp file must still be made.
    for index in 0..saved.pieces.len().max(1) {
        let piece = saved.pieces.get(index).map(|piece| history.piece(*piece));
        let bytes = piece.transpose().map_err(unreadable)?.unwrap_or_default();
        hasher.update(&bytes);
        let length = bytes.len() as u64;
        let mut upload = Op::Upload {
            path: RelPath::default(),
            offset,
            bytes: bytes.into(),
        };
        restorers
            .call
            .exchange(at, &restorer, &LockOptions::default(), &mut upload)
            .await?;
        offset += length;
    }
    if hex(&hasher.finalize()) != saved.sha256 {
        return Err(damaged(at.path()).into());
    }
    Ok(())
}
