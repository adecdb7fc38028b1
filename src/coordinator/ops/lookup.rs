//! Finds out what a path leads to.

use rustix::io::Errno;

use crate::coordinator::error::{Code, Error, Result};
use crate::coordinator::grants::{Checked, LockOptions, Need, file_uri};
use crate::coordinator::request::Request;
use crate::policy::{AbsPath, FileKind, Ops};
use crate::wire::{FindSimilar, Meta, Stat, WorkerOp};

pub(super) const LIST_FOLDER: Need = Need::of(Ops::LIST, FileKind::Folder);
pub const LOOKS_ALIKE: &str = "which differs only in Unicode form or kind of space";

/// Has a worker do `op`, which keeps nothing. Returns the path without links, and the reply.
pub(super) async fn ask<O: WorkerOp>(
    request: &Request,
    path: AbsPath,
    need: Need,
    op: &O,
) -> Result<(Checked, O::Reply)> {
    let answered = request.send(path, need, LockOptions::BRIEF, op).await?;
    Ok((answered.at, answered.reply))
}

/// The path without links, and what is there. Without `follow`, a link in the last place stays.
pub(super) async fn resolve(
    request: &Request,
    path: AbsPath,
    need: Need,
    follow: bool,
) -> Result<(Checked, Option<Meta>)> {
    ask(request, path, need, &Stat { follow }).await
}

/// The same, where it may be a file or a folder. Patterns can tell the two apart.
pub(super) async fn resolve_any(
    request: &Request,
    path: AbsPath,
    ops: Ops,
    follow: bool,
) -> Result<(Checked, Option<Meta>)> {
    let (at, meta) = resolve(request, path, Need::of(ops, FileKind::Unseen), follow).await?;
    let need = Need::of(ops, kind_of(meta));
    request.session.grants.check_rules(at.path(), need)?;
    Ok((at, meta))
}

pub(super) fn kind_of(meta: Option<Meta>) -> FileKind {
    meta.map_or(FileKind::Unknown, |meta| meta.kind.into())
}

/// What `path` leads to, which must exist.
pub(super) async fn find(request: &Request, path: AbsPath, ops: Ops) -> Result<(Checked, Meta)> {
    let (at, meta) = resolve_any(request, path, ops, true).await?;
    let meta = meta.ok_or_else(|| Error::from_worker(Errno::NOENT, at.path()))?;
    Ok((at, meta))
}

/// Finds the entry itself, never a link's target, and checks that it may go.
pub(super) async fn find_removable(
    request: &Request,
    path: AbsPath,
    ops: Ops,
) -> Result<(Checked, Meta)> {
    let (at, meta) = resolve_any(request, path, ops, false).await?;
    request.session.grants.check_displace(&at)?;
    let meta = meta.ok_or_else(|| Error::from_worker(Errno::NOENT, at.path()))?;
    Ok((at, meta))
}

/// For a delete or a rename, which act on a link itself.
pub(super) fn locate_name(request: &Request, raw_path: &str) -> Result<AbsPath> {
    let resolver = request.session.resolver;
    resolver.locate_name(raw_path, request.options.relative_paths)
}

/// A final slash means "inside this folder" to whoever wrote it, so it must not come to name a file.
pub(super) fn refuse_final_slash(raw_path: &str, path: &AbsPath) -> Result<()> {
    if raw_path.ends_with('/') {
        let message = format!("{path}/ names a folder; add the file's own name to the path");
        return Err(Code::InvalidParams.because(message));
    }
    Ok(())
}

fn is_plain(path: &AbsPath) -> bool {
    path.bytes().iter().all(u8::is_ascii_graphic)
}

/// The only existing path that differs from the missing `path` in Unicode form or kind of space.
pub async fn find_lookalike(request: &Request, path: &AbsPath) -> Option<AbsPath> {
    let need = Need::of(Ops::LIST, FileKind::Unknown);
    if is_plain(path) {
        return None;
    }
    let at = request.authorize(path.clone(), need).ok()?;
    if !at.grant().is_folder() {
        return None;
    }
    let (at, similar) = ask(request, path.clone(), need, &FindSimilar).await.ok()?;
    Some(at.grant().folder.join(similar?)).filter(|other| other != path)
}

/// The same, for a path as the peer wrote it.
pub async fn find_lookalike_of(request: &Request, raw_path: &str) -> Option<AbsPath> {
    find_lookalike(request, &request.locate(raw_path).ok()?).await
}

/// A parent of `path` made beside its look-alike would hide that folder's files from reads by this
/// spelling.
pub(super) async fn refuse_twin_parent(request: &Request, path: &AbsPath) -> Result<()> {
    let mut missing = None;
    let folders = path.ancestors().skip(1);
    for folder in folders.take_while(|folder| !is_plain(folder)) {
        let Ok((_, None)) = resolve(request, folder.clone(), LIST_FOLDER, true).await else {
            break;
        };
        missing = Some(folder);
    }
    let Some(missing) = missing else {
        return Ok(());
    };
    match find_lookalike(request, &missing).await {
        None => Ok(()),
        Some(other) => Err(Code::NotFound.because(format!(
            "the folder {missing} does not exist, but {other} does, {LOOKS_ALIKE}; \
             start the path with {}",
            file_uri(&other)
        ))),
    }
}
