//! Writing a file and making a folder.

use super::call::{Miss, RACE_RETRIES};
use super::intent::Intent;
use super::step::{Action, Batch, Step};
use super::{Call, diff};
use crate::coordinator::grants::locks::LockOptions;
use crate::coordinator::grants::{Checked, Dialect, Need, file_uri};
use crate::coordinator::queue::Access;
use crate::coordinator::{Code, Error, Result};
use crate::policy::{AbsPath, ChangeKinds, FileKind, Ops};
use crate::wire::{
    self, Change, Content, Diff, Existing, Meta, Op, Place, Prepare, Version, WorkerError,
};

const BULK_BYTES: usize = 256 * 1024;
const LOOKS_ALIKE: &str = "which differs only in Unicode form or kind of space";

pub struct Write {
    pub content: Content,
    pub place: Place,
    pub existing: Existing,
    pub make_parents: bool,
    pub if_version: Option<Version>,
    /// Bounds the diff, where the peer is to see it.
    pub diff_bytes: usize,
    pub dry_run: bool,
}

impl Write {
    pub fn of(content: Content, existing: Existing) -> Write {
        Write {
            content,
            place: Place::Whole,
            existing,
            make_parents: false,
            if_version: None,
            diff_bytes: 0,
            dry_run: false,
        }
    }
}

/// What the peer is to see of a change.
#[derive(Clone, Copy, Default)]
struct Showing {
    /// How much of the diff. None for 0.
    diff_bytes: usize,
    /// It is only shown, and not made.
    dry_run: bool,
}

pub struct Changed {
    pub path: AbsPath,
    pub staged: wire::Prepared,
    pub after: Option<Meta>,
    pub lock_id: Option<String>,
}

impl Changed {
    /// With at most `diff_bytes` of the step's diff.
    pub(super) fn preview(step: &Step, diff_bytes: usize) -> Changed {
        let diff = step
            .diff
            .as_deref()
            .filter(|_| diff_bytes > 0)
            .map(|whole| diff::cut(whole, diff_bytes));
        let staged = wire::Prepared {
            diff,
            ..step.staged.clone()
        };
        Changed {
            path: step.at.path().clone(),
            staged,
            after: None,
            lock_id: None,
        }
    }
}

/// A final slash means "inside this folder" to whoever wrote it, so it must not come to name a file.
pub(super) fn refuse_folder_spelling(raw_path: &str, path: &AbsPath) -> Result<()> {
    if raw_path.ends_with('/') {
        return Err(Code::InvalidParams.because(format!(
            "{path}/ names a folder; add the file's own name to the path"
        )));
    }
    Ok(())
}

/// Listings show some bytes of a name as escapes, which a path does not understand.
fn escape_advice(path: &[u8]) -> Option<&'static str> {
    let has_escape = path
        .windows(2)
        .any(|pair| matches!(pair, [b'\\', b'x' | b'u' | b'n' | b'r' | b't']));
    has_escape.then_some(
        r"For a name listed with escapes, give a percent-encoded file:// URI: %E9 for \xe9, %0A for \n",
    )
}

fn is_edit(op: &Op) -> bool {
    matches!(
        op,
        Op::Prepare(Prepare {
            change: Change::Write {
                content: Content::Edits(_),
                ..
            },
            ..
        })
    )
}

impl Call {
    pub async fn write(&self, raw_path: &str, write: Write, wish: &LockOptions) -> Result<Changed> {
        let [path] = self.enter([raw_path], Access::Change).await?;
        refuse_folder_spelling(raw_path, &path)?;
        let Write {
            content,
            place,
            existing,
            make_parents,
            if_version,
            diff_bytes,
            dry_run,
        } = write;
        let need = Need::of(
            if existing == Existing::Required {
                Ops::WRITE
            } else {
                Ops::CREATE
            },
            FileKind::File,
        );
        let showing = Showing {
            diff_bytes,
            dry_run,
        };
        let diff = if diff_bytes > 0 {
            Diff::OfText
        } else {
            self.diff_to_keep(&content, place)
        };
        let op = Batch::new().stage(
            Change::Write {
                content,
                place,
                existing,
                make_parents,
                diff,
            },
            if_version,
        );
        let only_what_is_granted = |at: &Checked, op: &mut Op| {
            if let Op::Prepare(Prepare {
                change: Change::Write {
                    existing: allowed, ..
                },
                ..
            }) = op
            {
                *allowed = if at.ops().has(Ops::WRITE) {
                    existing
                } else {
                    Existing::Refused
                };
            }
            Ok(())
        };
        match self
            .change(path.clone(), need, op, wish, showing, only_what_is_granted)
            .await
        {
            Err(error) if existing == Existing::Required => {
                match self.other_spelling(&error, &path).await {
                    Some(advice) => Err(error.adding(advice)),
                    None => Err(self.advise_on_write(error, existing)),
                }
            }
            changed => changed.map_err(|error| self.advise_on_write(error, existing)),
        }
    }

    /// The log and the user's prompt show a diff. Bulk data must not fill the undo store with its own.
    fn diff_to_keep(&self, content: &Content, place: Place) -> Diff {
        let policy = self.session.policy;
        if policy
            .settings
            .ask
            .has_any(ChangeKinds::ADD.with(ChangeKinds::OVERWRITE))
        {
            return Diff::Always;
        }
        let is_upload = matches!(content, Content::Bytes(_)) && place != Place::Whole;
        let is_store_half_full = self.session.journal.room() < policy.limits.undo_bytes as u64 / 2;
        if content.length() > BULK_BYTES && (is_upload || is_store_half_full) {
            Diff::Never
        } else {
            Diff::OfText
        }
    }

    /// A look-alike is never changed in place of the missing `path`, so the peer is told how to name it.
    pub(super) async fn other_spelling(&self, error: &Error, path: &AbsPath) -> Option<String> {
        if error.code != Code::NotFound || self.dialect != Dialect::Tools {
            return None;
        }
        match Box::pin(self.look_alike(path))
            .await
            .filter(|other| other != path)
        {
            Some(other) => Some(format!(
                "{other} exists, {LOOKS_ALIKE}; name it as {}",
                file_uri(&other)
            )),
            None => escape_advice(path.bytes()).map(String::from),
        }
    }

    /// `error`, with how to name the path that was probably meant, if `raw_path` was not found.
    pub async fn advise_on_spelling(&self, error: Error, raw_path: &str) -> Error {
        let Ok(path) = self.session.grants.locate(raw_path, self.dialect) else {
            return error;
        };
        self.other_spelling(&error, &path)
            .await
            .into_iter()
            .fold(error, Error::adding)
    }

    /// A parent made beside its look-alike would hide that folder's files from reads by this spelling.
    async fn refuse_twin_parent(&self, step: &Step) -> Result<()> {
        let missing =
            (0..step.staged.missing_parents).fold(step.at.path().clone(), |path, _| path.parent());
        let Some(other) = self
            .look_alike(&missing)
            .await
            .filter(|other| *other != missing)
        else {
            return Ok(());
        };
        Err(Code::NotFound.because(format!(
            "the folder {missing} does not exist, but {other} does, {LOOKS_ALIKE}; start the path with {}",
            file_uri(&other)
        )))
    }

    fn advise_on_write(&self, error: Error, existing: Existing) -> Error {
        const ONLY_CREATE: &str = "the file exists, and only create is granted there, not write; \
                                   choose a new name, or ask the user";
        match error.code {
            Code::Exists if existing == Existing::Allowed => Code::Denied.because(ONLY_CREATE),
            Code::NotFound if existing == Existing::Required => error.adding(match self.dialect {
                Dialect::Files => "To make a new file, pass create: true",
                Dialect::Tools => "To make a new file, use write_file",
            }),
            _ => error,
        }
    }

    pub async fn make_folder(
        &self,
        raw_path: &str,
        make_parents: bool,
        wish: &LockOptions,
    ) -> Result<Changed> {
        let [path] = self.enter([raw_path], Access::Change).await?;
        let op = Batch::new().stage(Change::MakeFolder { make_parents }, None);
        self.change(
            path,
            Need::of(Ops::CREATE, FileKind::Folder),
            op,
            wish,
            Showing::default(),
            |_, _| Ok(()),
        )
        .await
    }

    /// A diff quotes the old file, so showing it is reading.
    pub(super) fn hand_over_diff(&self, shown: &Changed) -> Result<()> {
        let Some((diff, old)) = shown.staged.diff.as_ref().zip(shown.staged.before) else {
            return Ok(());
        };
        self.session.admit_reading()?;
        self.hand_over(&shown.path, diff.len().min(old.size as usize))
    }

    /// A change of one step. It starts over if another program got to the file first.
    async fn change(
        &self,
        path: AbsPath,
        need: Need,
        mut op: Op,
        wish: &LockOptions,
        showing: Showing,
        adjust: impl Fn(&Checked, &mut Op) -> Result<()>,
    ) -> Result<Changed> {
        if !showing.dry_run {
            self.lock_for_writing(std::slice::from_ref(&path)).await?;
        }
        let mut races = 0..RACE_RETRIES;
        loop {
            let answered = self
                .route(path.clone(), need, wish, &mut op, &adjust)
                .await?;
            let step = self.with_whole_diff(Step::from(answered, &op)?).await?;
            if step.staged.missing_parents > 0 {
                Box::pin(self.refuse_twin_parent(&step)).await?;
            }
            let shown = Changed::preview(&step, showing.diff_bytes);
            self.hand_over_diff(&shown)?;
            if showing.dry_run || step.staged.is_unchanged {
                return Ok(shown);
            }
            let verb = match (&step.action, step.staged.before) {
                (Action::Folder, Some(_)) if !wish.keep => return Ok(shown),
                (_, None) | (Action::Folder, _) => "create",
                (Action::Write(Place::End), _) => "append to",
                _ if is_edit(&op) => "edit",
                _ => "overwrite",
            };
            self.begin(Intent::of_steps(verb, &[&step])).await?;
            match self.commit(step, true).await {
                Ok(done) => {
                    return Ok(Changed {
                        after: done.meta,
                        lock_id: done.lock_id,
                        ..shown
                    });
                }
                Err(Miss::WorkerError(WorkerError::Raced | WorkerError::Link { .. }))
                    if races.next().is_some() => {}
                Err(miss) => return Err(miss.on(&shown.path)),
            }
        }
    }
}
