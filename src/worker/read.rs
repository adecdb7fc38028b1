//! Reads a file: a range of bytes, or lines of text.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use sha2::{Digest as _, Sha256};

use super::Context;
use super::blanked::Blanked;
use super::fs::read_at;
use super::listing::Listing;
use super::locks::{Locks, handle, try_lock};
use super::pool::Job;
use super::text::charset;
use super::text::encoding::{self, MAX_CHARACTER_BYTES};
use super::text::iso_2022_jp::Shift;
use super::text::lines::{TextFile, fits_escaped};
use crate::config::limits::REPLY_BYTES;
use crate::policy::path::is_temp_name;
use crate::policy::{Ops, RelPath};
use crate::sandbox::pinned::How;
use crate::wire::spawn::Role;
use crate::wire::{
    Chunk, Data, Detail, Encoding, Examined, Kind, Locking, Meta, Read, Reply, Snapshot, Target,
    TextQuery, WorkerError,
};

/// A larger file is scanned on the pool, where it holds up no small request.
const QUICK_BYTES: u64 = 4 << 20;
/// Up to this size, a file that is read is also hashed. A change reports as much of the old file.
const SNAPSHOT_BYTES: u64 = 64 * 1024;
const HASHED_BLOCK: u64 = 256 * 1024;

/// Taken before the contents are read, so that a save in between counts as not seen, and before
/// they are blanked, since a write compares the real bytes.
fn snapshot(file: BorrowedFd, meta: &Meta) -> Snapshot {
    let is_small = meta.size <= SNAPSHOT_BYTES;
    let bytes = is_small.then(|| read_at(file, 0, meta.size as usize).ok());
    Snapshot::of(meta, bytes.flatten().as_deref())
}

/// Lines of a text file, or with no query its line count and encoding. Answers the job.
pub fn text(
    job: Arc<Job>,
    locks: &mut Locks,
    path: &RelPath,
    query: Option<TextQuery>,
) -> Result<(), WorkerError> {
    let context = job.context;
    let named = encoding::named(query.as_ref().and_then(|query| query.encoding.as_deref()))?;
    let (file, meta) = locks.open_for_reading(&context.fs, path, Locking::Brief)?;
    let path = path.clone();
    let work = move || {
        let seen = snapshot(file.as_fd(), &meta);
        let likely = query.as_ref().map_or(64 * 1024, |query| query.max_bytes);
        let outcome = Blanked::serve(context, &path, file.as_fd()).and_then(|_blanked| {
            let text = TextFile::open(&job, file.as_fd(), &meta, likely, named)?;
            match (text, &query) {
                (Some(text), Some(query)) => Ok(Reply::Excerpt((text.excerpt(query)?, seen))),
                (None, Some(_)) => Err(charset::not_text()),
                (text, None) => text.map(|text| text.facts()).transpose().map(Reply::Facts),
            }
        });
        // The lock must be gone before the peer can act on the reply.
        drop(file);
        job.finish(outcome);
    };
    if meta.size <= QUICK_BYTES {
        work()
    } else {
        context.pool.submit(work)
    }
    Ok(())
}

/// What undo needs to tell whether a path has changed.
pub fn examine(job: &Job, path: &RelPath, detail: Detail) -> Result<Option<Examined>, WorkerError> {
    let fs = &job.context.fs;
    let Some(mut meta) = fs.look(path, false)? else {
        return Ok(None);
    };
    let target = match meta.kind {
        Kind::Link => Some(fs.link_target(path)?.into()),
        _ => None,
    };
    let mut digest = None;
    if let (Detail::Hash { offset, length }, Kind::File) = (detail, meta.kind) {
        let file = handle(fs.open(path, How::Read)?);
        fs.check_links(file.as_fd())?;
        let mut hasher = Sha256::new();
        // A file that someone keeps locked would stop the undo, which is better known beforehand.
        try_lock(file.as_fd(), false)?;
        meta = fs.pinned.stat(file.as_fd())?;
        let end = offset.saturating_add(length).min(meta.size);
        for start in (offset..end).step_by(HASHED_BLOCK as usize) {
            let length = (end - start).min(HASHED_BLOCK) as usize;
            hasher.update(read_at(file.as_fd(), start, length)?);
            job.advance(0);
        }
        digest = Some(hasher.finalize().into());
    }
    let mut entries = None;
    let mut names = Vec::new();
    if let (Detail::Entries | Detail::Names, Kind::Folder) = (detail, meta.kind)
        && fs.ops.contains(Ops::LIST)
        && let Ok(folder) = fs.open(path, How::Folder)
    {
        let listing = Listing::read(job.context, (folder.as_fd(), path), |_, _| true)?;
        entries = Some(listing.len() as u64);
        let is_in_git = job.context.folder_path.join(path).above_git().is_some();
        if matches!(detail, Detail::Names) && fs.role == Role::Privileged && is_in_git {
            let all = listing.iter().filter(|(name, _)| !is_temp_name(name));
            names.extend(all.map(|(name, _)| name.to_vec().into()));
        }
    }
    Ok(Some(Examined {
        meta,
        target,
        digest,
        entries,
        names,
    }))
}

pub fn chunk(
    context: &Context,
    locks: &mut Locks,
    target: &Target,
    request: &Read,
) -> Result<Chunk, WorkerError> {
    let result = read_locked(context, locks, target, request);
    // A failed read returns no lock id, so nobody could release the lock.
    if let (Err(_), Locking::Keep(key)) = (&result, target.locking) {
        locks.release(key);
    }
    result
}

fn read_locked(
    context: &Context,
    locks: &mut Locks,
    target: &Target,
    request: &Read,
) -> Result<Chunk, WorkerError> {
    let (file, meta) = locks.open_for_reading(&context.fs, &target.scope.path, target.locking)?;
    // A file that is read in many chunks is not hashed for each.
    let snapshot = match request.offset {
        0 => snapshot(file.as_fd(), &meta),
        _ => Snapshot::of(&meta, None),
    };
    let _blanked = Blanked::serve(context, &target.scope.path, file.as_fd())?;
    let left = usize::try_from(meta.size.saturating_sub(request.offset)).unwrap_or(usize::MAX);
    // A little more, to see whether the file ends here and where the last character does.
    let wanted = request.length.saturating_add(MAX_CHARACTER_BYTES);
    // Files in /proc and /sys have contents but no size.
    let wanted = if meta.size == 0 && request.offset < 1 << 32 {
        wanted
    } else {
        wanted.min(left)
    };
    let mut bytes = read_at(file.as_fd(), request.offset, wanted)?;
    let available = bytes.len();

    let (data, bytes_read) = match &request.encoding {
        Encoding::Bytes => {
            bytes.truncate(request.length);
            (Data::Bytes(bytes.into()), available.min(request.length))
        }
        Encoding::Text(label) => {
            let encoding = encoding::by_label(label)?;
            let mut prefix = Vec::new();
            if encoding == encoding_rs::ISO_2022_JP {
                prefix.extend(Shift::before(file.as_fd(), request.offset)?.prefix_for(&bytes));
                bytes.splice(..0, prefix.iter().copied());
            }
            let (text, used) = decode(&bytes, prefix.len(), request, encoding)?;
            (Data::Text(text), used)
        }
    };
    Ok(Chunk {
        data,
        bytes_read,
        meta,
        snapshot,
        eof: bytes_read == available,
    })
}

/// The first `added` bytes are not the file's, and do not count.
fn decode(
    bytes: &[u8],
    added: usize,
    request: &Read,
    encoding: &'static encoding_rs::Encoding,
) -> Result<(String, usize), WorkerError> {
    let mut length = request.length;
    loop {
        // After an escape, a character has two bytes at the most.
        let reach = if added > 0 && length == 1 { 2 } else { length };
        let decoded = encoding::decode_start(bytes, reach.saturating_add(added), encoding);
        let is_useful = |used: usize| used > added || used == added && (length == 0 || added == 0);
        let Some((text, used)) = decoded.filter(|(_, used)| is_useful(*used)) else {
            let name = encoding.name();
            let offset = request.offset;
            return Err(WorkerError::Invalid(format!(
                "the bytes from offset {offset} are not {name} text; read them with encoding \
                 \"base64\", or name the file's encoding"
            )));
        };
        if fits_escaped(&text, REPLY_BYTES) {
            return Ok((text, used - added));
        }
        length = (used - added) / 2;
    }
}
