//! The bytes of a whole file, on their way from their source to a privileged worker.

use sha2::{Digest as _, Sha256};

use super::plan::{Contents, Step, Stored};
use crate::coordinator::error::{Error, Result};
use crate::coordinator::grants::LockOptions;
use crate::coordinator::request::Request;
use crate::state::hex;
use crate::wire::spawn::Role;
use crate::wire::{Digest, Encoding, Read, Upload, WorkerError};

const BLOCK_BYTES: usize = 1 << 20;

pub async fn read_whole(request: &Request, step: &Step, contents: &Contents) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let keep = async |_, block| {
        bytes.extend::<Vec<u8>>(block);
        Ok(())
    };
    for_each_block(request, step, contents, keep).await?;
    Ok(bytes)
}

/// Fills the worker's temp file. Returns the length and the hash of what was sent.
pub async fn upload(request: &Request, step: &Step, contents: &Contents) -> Result<(u64, Digest)> {
    let send = async |offset, block: Vec<u8>| {
        let bytes = block.into();
        let upload = Upload { offset, bytes };
        let sent = request.send_to(&step.at, step.role, LockOptions::BRIEF, &upload);
        sent.await.map(drop)
    };
    for_each_block(request, step, contents, send).await
}

/// Hands `each` every block with its offset, and fails afterwards if the store's copy is damaged.
async fn for_each_block(
    request: &Request,
    step: &Step,
    contents: &Contents,
    mut each: impl AsyncFnMut(u64, Vec<u8>) -> Result<()>,
) -> Result<(u64, Digest)> {
    let mut hasher = Sha256::new();
    let mut length = 0;
    for index in 0.. {
        let offset = length;
        let (block, is_last) = read_block(request, contents, index, offset).await?;
        hasher.update(&block);
        length += block.len() as u64;
        each(offset, block).await?;
        if is_last {
            break;
        }
    }
    let digest: Digest = hasher.finalize().into();
    match contents {
        Contents::Store(stored) if stored.saved.sha256 != hex(&digest) => {
            Err(Error::damaged_copy(step.at.path()))
        }
        _ => Ok((length, digest)),
    }
}

/// The block with this index, which starts at `offset`, and whether it is the last.
async fn read_block(
    request: &Request,
    contents: &Contents,
    index: usize,
    offset: u64,
) -> Result<(Vec<u8>, bool)> {
    let (source, found) = match contents {
        Contents::File(source, found) => (source, found),
        Contents::Memory(bytes) => {
            let block = bytes.chunks(BLOCK_BYTES).nth(index).unwrap_or_default();
            return Ok((block.into(), (index + 1) * BLOCK_BYTES >= bytes.len()));
        }
        Contents::Store(Stored { history, saved }) => {
            // An empty file has no piece.
            let piece = saved
                .pieces
                .get(index)
                .map(|piece| history.piece(*piece))
                .transpose();
            let bytes = piece.map_err(Error::unreadable_store)?.unwrap_or_default();
            return Ok((bytes, index + 1 >= saved.pieces.len()));
        }
    };
    let read = Read {
        offset,
        length: BLOCK_BYTES,
        encoding: Encoding::Bytes,
    };
    let chunk = request
        .send_to(source, Role::Worker, LockOptions::BRIEF, &read)
        .await?
        .reply;
    let end = offset + chunk.bytes_read as u64;
    let is_consistent = if chunk.eof {
        end == found.size
    } else {
        offset < end && end < found.size
    };
    if chunk.meta.version() != found.version() || !is_consistent {
        return Err(Error::from_worker(WorkerError::Raced, source.path()));
    }
    Ok((chunk.data.into_bytes(), chunk.eof))
}
