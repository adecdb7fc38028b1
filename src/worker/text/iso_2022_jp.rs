//! ISO-2022-JP is stored as ASCII, and what a byte means depends on the last escape before it.

use std::os::fd::BorrowedFd;

use encoding_rs::ISO_2022_JP;

use crate::wire::WorkerError;
use crate::worker::fs::read_at;

const ESCAPE: u8 = 0x1b;
const ESCAPE_BYTES: u64 = 3;
const BLOCK_BYTES: u64 = 64 * 1024;

/// Where `bytes` first shift to characters of two bytes.
pub fn first_shift(bytes: &[u8]) -> Option<usize> {
    let is_shift = |at: &usize| matches!(bytes[*at..], [_, b'$', b'B' | b'@', ..]);
    memchr::memchr_iter(ESCAPE, bytes).find(is_shift)
}

/// Whether `sample`, which may be cut at its end, shifts and is valid. A terminal's escapes are not.
pub fn fits(sample: &[u8]) -> bool {
    if first_shift(sample).is_none() {
        return false;
    }
    let mut decoder = ISO_2022_JP.new_decoder_without_bom_handling();
    let mut text = String::with_capacity(3 * sample.len() + 16);
    let (_, _, is_damaged) = decoder.decode_to_string(sample, &mut text, false);
    !is_damaged
}

/// The escape that is in force at some offset of a file.
pub struct Shift {
    pub escape: Vec<u8>,
    /// The offset after it.
    end: u64,
}

impl Shift {
    /// Each line starts unshifted.
    pub fn before(file: BorrowedFd, offset: u64) -> Result<Shift, WorkerError> {
        let mut end = offset;
        while end > 0 {
            let start = end.saturating_sub(BLOCK_BYTES);
            let block = read_at(file, start, (end - start) as usize)?;
            match memchr::memrchr2(ESCAPE, b'\n', &block) {
                Some(at) if block[at] == ESCAPE => {
                    let at = start + at as u64;
                    return Ok(Shift {
                        escape: read_at(file, at, ESCAPE_BYTES as usize)?,
                        end: at + ESCAPE_BYTES,
                    });
                }
                None if !block.is_empty() => end = start,
                _ => break,
            }
        }
        Ok(Shift {
            escape: Vec::new(),
            end: offset,
        })
    }

    /// The first character boundary at or after `offset`.
    pub fn boundary(&self, offset: u64) -> u64 {
        let width = if self.escape.get(1) == Some(&b'$') {
            2
        } else {
            1
        };
        self.end + offset.saturating_sub(self.end).next_multiple_of(width)
    }

    /// What a decoder needs ahead of `part`. Two escapes in a row would be an error.
    pub fn prefix_for(&self, part: &[u8]) -> &[u8] {
        match part.first() {
            None | Some(&ESCAPE) => &[],
            Some(_) => &self.escape,
        }
    }
}
