//! Writing and editing files, and making a folder.

use super::lookup::{refuse_final_slash, refuse_twin_parent};
use crate::config::ChangeKinds;
use crate::coordinator::change::{self, Applied, Intent, Plan, Preview, Write};
use crate::coordinator::error::{Cause, Code, Result};
use crate::coordinator::grants::{LockOptions, Need};
use crate::coordinator::queue::Access;
use crate::coordinator::request::{RACE_RETRIES, Request};
use crate::coordinator::session::Session;
use crate::policy::{AbsPath, FileKind, Ops};
use crate::util::random_u64;
use crate::wire::{Change, Content, Diff, Existing, Place, Prepare, Version, WorkerError};

const MAX_EDITED_FILES: usize = 100;
const BULK_BYTES: usize = 256 * 1024;

#[derive(Clone)]
pub struct WriteOptions {
    pub place: Place,
    pub existing: Existing,
    pub make_parents: bool,
    pub executable: Option<bool>,
    pub if_version: Option<Version>,
    pub lock: LockOptions,
    pub preview: Preview,
}

impl WriteOptions {
    /// For a whole file.
    pub fn new(existing: Existing) -> WriteOptions {
        WriteOptions {
            place: Place::Whole,
            existing,
            make_parents: false,
            executable: None,
            if_version: None,
            lock: LockOptions::default(),
            preview: Preview::default(),
        }
    }
}

pub async fn write(
    request: &Request,
    raw_path: &str,
    content: Content,
    options: WriteOptions,
) -> Result<Applied> {
    let (place, existing, preview) = (options.place, options.existing, options.preview);
    let path = request.enter(raw_path, Access::Change).await?;
    refuse_final_slash(raw_path, &path)?;
    let verb = match (&content, place) {
        (_, Place::End) => "append to",
        (Content::Edits { .. }, _) => "edit",
        _ => "overwrite",
    };
    let diff = if preview.diff_bytes > 0 || matches!(content, Content::Edits { .. }) {
        Diff::OfText
    } else {
        diff_to_keep(request.session, &content, place)
    };
    let write = write_of(request.session, path, content, diff, &options, random_u64());
    match apply_writes(request, verb, vec![write], preview, options.make_parents).await {
        // The worker treats the file as one to be created wherever `write` is missing.
        Err(error) if error.code == Code::Exists && existing == Existing::Allowed => {
            Err(Code::Denied.because(
                "the file exists, and only create is granted there, not write; \
             choose a new name, or ask the user",
            ))
        }
        outcome => outcome,
    }
}

fn write_of(
    session: &Session,
    path: AbsPath,
    content: Content,
    diff: Diff,
    options: &WriteOptions,
    batch: u64,
) -> Write {
    let change = Change::Write {
        content,
        place: options.place,
        existing: options.existing,
        make_parents: false,
        diff,
        executable: options.executable,
    };
    // seccomp lets only a worker with `write` set a mode.
    let needs_write = options.existing == Existing::Required || options.executable == Some(true);
    let ops = if needs_write { Ops::WRITE } else { Ops::CREATE };
    let if_version = options.if_version.map(|it| session.seen.after_renames(it));
    Write {
        path,
        need: Need::of(ops, FileKind::File),
        op: Prepare {
            change,
            if_version,
            batch,
        },
        lock: options.lock.clone(),
    }
}

/// The log and the user's prompt show a diff. Bulk data must not fill the undo store with its own.
fn diff_to_keep(session: &Session, content: &Content, place: Place) -> Diff {
    let policy = session.policy;
    let writing = ChangeKinds::ADD | ChangeKinds::OVERWRITE;
    if policy.settings.ask.intersects(writing) {
        return Diff::Always;
    }
    let is_upload = matches!(content, Content::Bytes(_)) && place != Place::Whole;
    let is_store_half_full = session.records.undo.room() < policy.limits.undo_bytes as u64 / 2;
    if content.length() > BULK_BYTES && (is_upload || is_store_half_full) {
        return Diff::Never;
    }
    Diff::OfText
}

/// Edits several files as one change.
pub async fn edit_files(
    request: &Request,
    files: Vec<(String, Content)>,
    preview: Preview,
) -> Result<Applied> {
    if files.is_empty() || files.len() > MAX_EDITED_FILES {
        return Err(Code::InvalidParams.because(format!(
            "files must list from 1 to {MAX_EDITED_FILES} files"
        )));
    }
    let located = files.iter().map(|(raw_path, _)| request.locate(raw_path));
    let locate = || located.collect();
    let paths: Vec<_> = request.enter_with(locate, Access::Change).await?;
    let contents = files.into_iter().map(|(_, content)| content);
    edit_together(request, paths.into_iter().zip(contents), preview).await
}

/// The request has its place in the queue for these paths already.
pub(super) async fn edit_together(
    request: &Request,
    files: impl Iterator<Item = (AbsPath, Content)>,
    preview: Preview,
) -> Result<Applied> {
    let batch = random_u64();
    let (session, options) = (request.session, WriteOptions::new(Existing::Required));
    let edit = |(path, content)| write_of(session, path, content, Diff::OfText, &options, batch);
    apply_writes(request, "edit", files.map(edit).collect(), preview, false).await
}

pub async fn make_folder(
    request: &Request,
    raw_path: &str,
    make_parents: bool,
    lock: LockOptions,
) -> Result<Applied> {
    let path = request.enter(raw_path, Access::Change).await?;
    let change = Change::MakeFolder {
        make_parents: false,
        existing: Existing::Allowed,
    };
    let op = Prepare {
        change,
        if_version: None,
        batch: random_u64(),
    };
    let writes = vec![Write {
        path,
        need: Need::of(Ops::CREATE, FileKind::Folder),
        op,
        lock,
    }];
    apply_writes(request, "create", writes, Preview::default(), make_parents).await
}

/// Starts over if another program gets to the file first, and to make missing parents.
async fn apply_writes(
    request: &Request,
    verb: &'static str,
    writes: Vec<Write>,
    preview: Preview,
    mut may_make_parents: bool,
) -> Result<Applied> {
    let intent = Intent::new(verb, ChangeKinds::empty(), Vec::new());
    let mut plan = Plan {
        intent,
        writes,
        preview,
        ..Plan::default()
    };
    let mut retries = 0..RACE_RETRIES;
    loop {
        let error = match change::apply(request, &plan).await {
            Ok(applied) => return Ok(applied),
            Err(error) => error,
        };
        match &error.cause {
            Cause::Overtaken if retries.next().is_some() => {}
            Cause::Worker(said) if may_make_parents && said.0 == WorkerError::NoParent => {
                Box::pin(refuse_twin_parent(request, &said.1)).await?;
                may_make_parents = false;
                if let Change::Write { make_parents, .. }
                | Change::MakeFolder { make_parents, .. } = &mut plan.writes[0].op.change
                {
                    *make_parents = true;
                }
            }
            _ => return Err(error),
        }
    }
}
