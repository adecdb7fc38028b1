//! Replacing a pattern in all the files that a search finds, as one change.

use rustix::io::Errno;

use super::read::search;
use super::write::edit_together;
use crate::coordinator::change::{Applied, Preview};
use crate::coordinator::error::{Code, Error, Result};
use crate::coordinator::grants::Need;
use crate::coordinator::queue::Access;
use crate::coordinator::request::Request;
use crate::policy::{AbsPath, FileKind, Ops};
use crate::wire::{Content, Filter, Gaps, Matches, Replacement, Report, SearchQuery};

/// Each stays open and locked until it is written, and a worker has 4,096 descriptors.
const MAX_FILES: usize = 3000;
/// For their names, in the worker's reply.
const MAX_NAMES_BYTES: usize = 4 << 20;
/// Each file's write holds a copy.
const MAX_REPLACEMENT_BYTES: usize = 16 * 1024;
const NARROW: &str = "A narrower path or glob takes fewer files";

pub struct Replaced {
    /// The real path that was searched.
    pub top: AbsPath,
    pub applied: Applied,
    /// Files that match, and that the policy lets be read but not changed.
    pub read_only: Vec<AbsPath>,
    pub gaps: Gaps,
}

/// The search only picks the files. Each is matched again under its lock, as it is by then.
pub async fn replace(
    request: &Request,
    raw_path: &str,
    replacement: &Replacement,
    filter: Filter,
    preview: Preview,
) -> Result<Replaced> {
    if replacement.text.len() > MAX_REPLACEMENT_BYTES {
        return Err(Code::InvalidParams.because(format!(
            "the replacement is over {MAX_REPLACEMENT_BYTES} bytes; edit the files by name instead"
        )));
    }
    request.enter(raw_path, Access::Change).await?;
    let query = SearchQuery {
        report: Report::Files,
        filter,
        max_results: Some(MAX_FILES as u64),
        max_bytes: MAX_NAMES_BYTES,
        ..replacement.query()
    };
    let take_paths = |top: &AbsPath, matches: &mut Matches| {
        if matches.more || matches.files.len() > MAX_FILES {
            matches.files.clear();
            return Err(Code::Quota.because(format!(
                "too many files match; one change takes at most {MAX_FILES}. {NARROW}"
            )));
        }
        let paths = matches.files.iter().map(|file| top.join(&file.path));
        Ok((top.clone(), Vec::from_iter(paths), matches.gaps.clone()))
    };
    let (top, paths, gaps) = search(request, raw_path, &query, take_paths).await??;

    let mut writable = Vec::new();
    let mut read_only = Vec::new();
    let mut first_refusal = None;
    for path in paths {
        match request.authorize(path.clone(), Need::of(Ops::WRITE, FileKind::File)) {
            Ok(_) => writable.push(path),
            Err(refusal) => {
                first_refusal.get_or_insert(refusal);
                read_only.push(path);
            }
        }
    }
    if let Some(refusal) = first_refusal.take_if(|_| writable.is_empty()) {
        return Err(refusal);
    }
    let with_content = |path| (path, Content::Replace(replacement.clone()));
    let applied = edit_together(request, writable.into_iter().map(with_content), preview)
        .await
        .map_err(with_way_out)?;
    if let Some(refusal) = first_refusal {
        request.log_refusal(&read_only, &refusal);
    }
    Ok(Replaced {
        top,
        applied,
        read_only,
        gaps,
    })
}

fn with_way_out(error: Error) -> Error {
    let is_total = error.code == Code::Quota && !error.data.contains_key("retryAfter");
    match error.worker_error() {
        Some(_) if error.is(Errno::MFILE) => error.adding(NARROW),
        Some(_) => error.adding(
            "No file was changed. If only this one is in the way, leave it out with \
             excludePatterns, and edit it by itself",
        ),
        None if is_total => error.adding(NARROW),
        None => error,
    }
}
