//! Operations that change nothing.

use std::rc::Rc;
use std::slice;

use super::lookup::{LIST_FOLDER, ask, find, kind_of, resolve_any};
use crate::coordinator::error::Result;
use crate::coordinator::grants::{Checked, LockOptions, Need};
use crate::coordinator::queue::Access;
use crate::coordinator::request::{Answered, Request};
use crate::policy::{AbsPath, FileKind, Ops, RelPath};
use crate::wire::{
    Chunk, CountLines, Encoding, EventKind, Excerpt, FileMatches, Gaps, Kind, ListQuery, Matches,
    Meta, Page, Read, SearchQuery, StartWatch, TextFacts, TextQuery,
};

/// Lines are not counted in a larger file.
const MAX_COUNTED_BYTES: u64 = 1 << 30;
const READ_FILE: Need = Need::of(Ops::READ, FileKind::File);

pub struct Readout {
    pub path: AbsPath,
    pub chunk: Chunk,
    pub lock_id: Option<String>,
}

pub struct Listing {
    /// The real path of the folder.
    pub folder: AbsPath,
    pub page: Page,
    /// Where the next page starts, if there is one.
    pub next: Option<RelPath>,
}

pub async fn read_text(request: &Request, raw_path: &str, query: TextQuery) -> Result<Excerpt> {
    let path = request.enter(raw_path, Access::Read).await?;
    request.session.limiter.admit_reading()?;
    let (at, (excerpt, snapshot)) = ask(request, path, READ_FILE, &query).await?;
    request.count_read(slice::from_ref(at.path()), excerpt.text.len())?;
    let seen = (at.path().clone(), snapshot);
    request.log.borrow_mut().seen.push(seen);
    Ok(excerpt)
}

pub async fn read(
    request: &Request,
    raw_path: &str,
    range: &Read,
    lock: &LockOptions,
) -> Result<Readout> {
    let access = if lock.keep {
        Access::Change
    } else {
        Access::Read
    };
    let path = request.enter(raw_path, access).await?;
    request.session.limiter.admit_reading()?;
    let readout = read_uncounted(request, path, range, lock).await?;
    let mut counted = request.count_read(slice::from_ref(&readout.path), readout.chunk.bytes_read);
    // A read of no bytes only takes a lock, or asks for the version.
    if range.length > 0 {
        let seen = (readout.path.clone(), readout.chunk.snapshot);
        request.log.borrow_mut().seen.push(seen);
    }
    // After a refusal, by the log too, the peer would not learn the id of a lock that it took.
    if let Some(taken) = &readout.lock_id
        && lock.keep
        && lock.id.is_none()
    {
        counted = counted.and_then(|()| request.write_log(None));
        request.is_logged.set(counted.is_ok());
        if counted.is_err() {
            let locks = request.session.locks;
            locks.release(|kept| kept.id == *taken).await;
        }
    }
    counted.map(|()| readout)
}

async fn read_uncounted(
    request: &Request,
    path: AbsPath,
    range: &Read,
    lock: &LockOptions,
) -> Result<Readout> {
    let Answered {
        at,
        reply,
        ticket,
        claim,
    } = request.send(path, READ_FILE, lock, range).await?;
    Ok(Readout {
        lock_id: request.session.locks.settle(claim, &at, &ticket.worker),
        path: at.path().clone(),
        chunk: reply,
    })
}

/// Takes a lock to keep, if it can be had, and returns its id.
pub(super) async fn lock(request: &Request, path: AbsPath) -> Option<String> {
    let nothing = Read {
        offset: 0,
        length: 0,
        encoding: Encoding::Bytes,
    };
    let keep = LockOptions {
        keep: true,
        id: None,
    };
    let readout = read_uncounted(request, path, &nothing, &keep).await;
    readout.ok()?.lock_id
}

/// Waits for the earlier requests on the locked file, so that it can be sent right behind a write.
pub async fn unlock(request: &Request, id: &str) -> Result<bool> {
    let locks = request.session.locks;
    request
        .enter_with(|| Ok(Vec::from_iter(locks.path_of(id))), Access::Change)
        .await?;
    Ok(!locks.release(|lock| lock.id == id).await.is_empty())
}

/// Takes one place in the queue for a request that will read all of these in turn.
pub async fn queue_reads(request: &Request, raw_paths: &[String]) -> Result<()> {
    let paths = raw_paths.iter().filter_map(|raw| request.locate(raw).ok());
    let locate = || Ok(Vec::from_iter(paths));
    request.enter_with(locate, Access::Read).await?;
    // Each is logged when it is read.
    request.log.take();
    Ok(())
}

pub async fn stat(request: &Request, raw_path: &str) -> Result<Meta> {
    let path = request.enter(raw_path, Access::Read).await?;
    Ok(find(request, path, Ops::STAT).await?.1)
}

/// The facts are missing where the file may not or cannot be read; `Some(None)` is a binary file.
pub async fn describe(
    request: &Request,
    raw_path: &str,
) -> Result<(Meta, Option<Option<TextFacts>>)> {
    let path = request.enter(raw_path, Access::Read).await?;
    let (at, meta) = find(request, path, Ops::STAT).await?;
    if meta.kind != Kind::File || meta.size > MAX_COUNTED_BYTES || !at.ops().contains(Ops::READ) {
        return Ok((meta, None));
    }
    let counted = ask(request, at.path().clone(), READ_FILE, &CountLines).await;
    Ok((meta, counted.ok().map(|(_, facts)| facts)))
}

pub async fn list(request: &Request, raw_path: &str, query: &ListQuery) -> Result<Listing> {
    let session = request.session;
    let access = if query.max_depth > 1 {
        Access::Scan
    } else {
        Access::Read
    };
    let path = request.enter(raw_path, access).await?;
    if query.filter.glob.is_some() {
        session.limiter.admit_search(query.after.is_some()).await?;
    }
    let (at, mut page) = ask(request, path, LIST_FOLDER, query).await?;
    let grants = session.grants;
    page.entries
        .retain(|entry| grants.may_show(&at, &entry.path, entry.kind.into(), Ops::LIST));
    recheck_examples(request, &at, &mut page.gaps);
    let last = page.entries.last().filter(|_| page.more);
    let next = last.map(|entry| entry.path.clone());
    Ok(Listing {
        folder: at.path().clone(),
        page,
        next,
    })
}

/// The names of what was skipped get the same second look as results.
fn recheck_examples(request: &Request, at: &Checked, gaps: &mut Gaps) {
    let grants = &request.session.grants;
    gaps.examples
        .retain(|gap| grants.may_show(at, &gap.path, gap.kind.into(), Ops::LIST));
}

/// What the read quota counts: the lines, or else the name, which tells that the file matches.
fn bytes_shown(path: &AbsPath, file: &FileMatches) -> usize {
    if file.lines.is_empty() {
        return file.path.bytes().len().max(path.name().len());
    }
    file.lines.iter().map(|line| line.text.len()).sum()
}

/// `show` gets the real path that was searched, and removes the matches that the peer will not be
/// sent. The rest are logged and counted as read.
pub async fn search<T>(
    request: &Request,
    raw_path: &str,
    query: &SearchQuery,
    show: impl FnOnce(&AbsPath, &mut Matches) -> T,
) -> Result<T> {
    let session = request.session;
    let path = request.enter(raw_path, Access::Scan).await?;
    session.limiter.admit_reading()?;
    session.limiter.admit_search(query.after.is_some()).await?;
    let (top, meta) = find(request, path.clone(), Ops::READ).await?;
    let mut query = query.clone();
    // Replies give real paths, so behind a link those are what the peer excludes.
    if *top.path() != path {
        let real = format!("{}/", top.path());
        for glob in &mut query.filter.excludes {
            if let Some(rest) = glob.strip_prefix(&real) {
                *glob = format!("./{rest}");
            }
        }
    }
    if meta.kind == Kind::Folder {
        request.authorize(top.path().clone(), LIST_FOLDER)?;
    }
    let need = Need::of(Ops::READ, meta.kind.into());
    let (at, mut matches) = ask(request, top.path().clone(), need, &query).await?;
    for file in &matches.files {
        request.wait_for_walk(&at.path().join(&file.path)).await?;
    }
    let grants = session.grants;
    matches
        .files
        .retain(|file| grants.may_show(&at, &file.path, FileKind::File, Ops::READ));
    recheck_examples(request, &at, &mut matches.gaps);
    let shown = show(at.path(), &mut matches);
    let (mut files, mut bytes) = (Vec::new(), 0);
    for file in &matches.files {
        let path = at.path().join(&file.path);
        bytes += bytes_shown(&path, file);
        files.push(path);
    }
    request.count_read(&files, bytes)?;
    Ok(shown)
}

/// Returns the watch's id.
pub async fn watch(
    request: &Request,
    raw_path: &str,
    recursive: bool,
    wanted: Vec<EventKind>,
) -> Result<String> {
    let watches = request.session.watches;
    let path = request.enter(raw_path, Access::Read).await?;
    let place = watches.reserve(recursive)?;
    let (_, meta) = resolve_any(request, path.clone(), Ops::WATCH, true).await?;
    let start = StartWatch {
        key: place.key,
        recursive,
    };
    let need = Need::of(Ops::WATCH, kind_of(meta));
    let Answered { at, ticket, .. } = request.send(path, need, LockOptions::BRIEF, &start).await?;
    Ok(watches.add(place, at, Rc::clone(&ticket.worker), raw_path, wanted))
}

/// What the watch cannot see, if anything.
pub fn watch_warning(request: &Request, id: &str) -> Option<String> {
    request.session.watches.warning(id)
}

pub async fn unwatch(request: &Request, id: &str) -> Result<bool> {
    request.enter_with(|| Ok([]), Access::Read).await?;
    let removed = request.session.watches.remove(|watch| watch.id == id);
    Ok(!removed.is_empty())
}
