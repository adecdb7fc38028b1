//! Hands undo the bytes that a write will leave, less those that the old file shares with them.

use std::os::fd::AsFd;

use super::target::Target;
use crate::wire::{NewBytes, Place, WorkerError};
use crate::worker::fs::read_at;

const BLOCK_BYTES: usize = 64 * 1024;
/// Only an append, or text that has a diff, is worth more than a block.
const MAX_BYTES: usize = 4 << 20;

/// `None` if they are too many.
pub fn new_bytes(
    target: Option<&Target>,
    bytes: &[u8],
    place: Place,
    has_diff: bool,
) -> Result<Option<NewBytes>, WorkerError> {
    let (same_start, same_end) = match target {
        Some(target) if place == Place::Whole && bytes.len() > BLOCK_BYTES => {
            shared(target, bytes)?
        }
        _ => (0, 0),
    };
    let middle = &bytes[same_start..bytes.len() - same_end];
    let most = if has_diff || place == Place::End {
        MAX_BYTES
    } else {
        BLOCK_BYTES
    };
    if middle.len() > most {
        return Ok(None);
    }
    Ok(Some(NewBytes {
        same_start: same_start as u64,
        middle: middle.to_vec().into(),
        same_end: same_end as u64,
    }))
}

/// How much of the start, and of the end, is as in the old file, in whole blocks.
fn shared(target: &Target, bytes: &[u8]) -> Result<(usize, usize), WorkerError> {
    let Some(file) = &target.file else {
        return Ok((0, 0));
    };
    let size = target.meta.size as usize;
    let most = size.min(bytes.len());
    let mut start = 0;
    for block in bytes[..most].chunks_exact(BLOCK_BYTES) {
        if read_at(file.as_fd(), start as u64, BLOCK_BYTES)? != block {
            break;
        }
        start += BLOCK_BYTES;
    }
    let mut end = 0;
    for block in bytes[bytes.len() - (most - start)..].rchunks_exact(BLOCK_BYTES) {
        if read_at(file.as_fd(), (size - end - BLOCK_BYTES) as u64, BLOCK_BYTES)? != block {
            break;
        }
        end += BLOCK_BYTES;
    }
    Ok((start, end))
}
