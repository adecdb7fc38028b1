//! Works out how a file that names no encoding is written.

use std::borrow::Cow;
use std::ops::Range;
use std::os::fd::BorrowedFd;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use super::encoding;
use crate::wire::WorkerError;
use crate::worker::fs::read_at;

/// How much of a file decides whether it is text. git looks as far.
pub const SNIFF_BYTES: usize = 8000;
/// How far to look for the first byte beyond ASCII, so that a huge log does not stall its worker.
const MAX_SCANNED_BYTES: usize = 64 << 20;
const SCANNED_BLOCK: usize = 128 * 1024;

/// What the start of a file tells: how wide its newline is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    /// UTF-8, or a legacy encoding that keeps ASCII as it is.
    Bytes,
    Utf16(&'static Encoding),
}

pub fn not_text() -> WorkerError {
    let cause = "this is a binary file, not text: its start has NUL or control bytes";
    WorkerError::Invalid(format!("{cause}; read_media_file returns it as base64"))
}

impl Layout {
    /// `None` for binary data.
    pub fn sniff(bytes: &[u8]) -> Option<Layout> {
        let start = &bytes[..bytes.len().min(SNIFF_BYTES)];
        if memchr::memchr(0, start).is_none() && utf16_by_bom(start).is_none() {
            return (!is_noise(start)).then_some(Layout::Bytes);
        }
        let units = start.as_chunks::<2>().0;
        if units.contains(&[0, 0]) {
            return None;
        }
        utf16_by_bom(start)
            .or_else(|| utf16_by_zeros(units))
            .map(Layout::Utf16)
    }

    pub fn newline(self) -> &'static [u8] {
        match self {
            Layout::Bytes => b"\n",
            Layout::Utf16(encoding) if encoding == UTF_16LE => b"\n\0",
            Layout::Utf16(_) => b"\0\n",
        }
    }

    /// The encoding of a file that begins with `start`: `None` if all is ASCII. It reads on if it
    /// must.
    pub fn encoding_of_file(
        self,
        file: BorrowedFd,
        start: &[u8],
        is_whole_file: bool,
    ) -> Result<Option<&'static Encoding>, WorkerError> {
        if let Layout::Utf16(encoding) = self {
            return Ok(Some(encoding));
        }
        let mut ascii = Encoding::ascii_valid_up_to(start);
        if is_whole_file || sample_at(ascii).end <= start.len() {
            return Ok((ascii < start.len()).then(|| self.encoding_of(start)));
        }
        let mut seen = start.len();
        while ascii == seen {
            let block = read_at(file, seen as u64, SCANNED_BLOCK)?;
            if block.is_empty() || seen >= MAX_SCANNED_BYTES {
                return Ok(None);
            }
            ascii += Encoding::ascii_valid_up_to(&block);
            seen += block.len();
        }
        let range = sample_at(ascii);
        let sample = read_at(file, range.start as u64, range.len())?;
        Ok(Some(self.encoding_of(&sample)))
    }

    /// Whether `part` can be shown as it is, which spares a search for the file's encoding.
    pub fn is_plain(self, part: &[u8], starts_as_ascii: impl FnOnce() -> bool) -> bool {
        self == Layout::Bytes
            && (part.is_ascii() || (starts_as_ascii() && str::from_utf8(part).is_ok()))
    }

    /// The encoding of `bytes`, judged by themselves.
    pub fn encoding_of(self, bytes: &[u8]) -> &'static Encoding {
        match (self, std::str::from_utf8(bytes)) {
            (Layout::Utf16(encoding), _) => encoding,
            (Layout::Bytes, Ok(_)) => UTF_8,
            (Layout::Bytes, Err(_)) => guess(bytes),
        }
    }
}

fn is_noise(start: &[u8]) -> bool {
    let is_rare_control = |byte: &&u8| matches!(byte, 1..=6 | 14..=26 | 28..=31);
    std::str::from_utf8(start).is_err()
        && start.iter().filter(is_rare_control).count() * 20 > start.len()
}

fn utf16_by_bom(start: &[u8]) -> Option<&'static Encoding> {
    Encoding::for_bom(start)
        .map(|(encoding, _)| encoding)
        .filter(|encoding| *encoding != UTF_8)
}

/// Without a BOM, UTF-16 shows as ASCII with a zero beside nearly every byte.
fn utf16_by_zeros(units: &[[u8; 2]]) -> Option<&'static Encoding> {
    let is_text = |unit: u16| matches!(unit, 0x09 | 0x0a | 0x0c | 0x0d | 0x20..=0x7e);
    let is_mostly_text = |value_of: fn([u8; 2]) -> u16| {
        let count = units
            .iter()
            .filter(|unit| is_text(value_of(**unit)))
            .count();
        units.len() >= 2 && count * 4 >= units.len() * 3
    };
    if is_mostly_text(u16::from_le_bytes) {
        return Some(UTF_16LE);
    }
    is_mostly_text(u16::from_be_bytes).then_some(UTF_16BE)
}

/// Detection is slow, so it sees only the part where ASCII stops being enough, after `ascii` bytes.
fn sample_at(ascii: usize) -> Range<usize> {
    let start = ascii.saturating_sub(256);
    start..start + 2 * SNIFF_BYTES
}

fn guess(bytes: &[u8]) -> &'static Encoding {
    let Range { start, end } = sample_at(Encoding::ascii_valid_up_to(bytes));
    let sample = &bytes[start..end.min(bytes.len())];
    let mut valid = 0;
    let mut invalid = 0;
    for chunk in sample.utf8_chunks() {
        valid += chunk.valid().chars().filter(|c| !c.is_ascii()).count();
        invalid += usize::from(!chunk.invalid().is_empty());
    }
    // A few bad bytes among good UTF-8 are damage, not another encoding.
    if valid >= invalid || bytes.starts_with(b"\xef\xbb\xbf") {
        return UTF_8;
    }
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(sample, false);
    detector.guess(None, Utf8Detection::Deny)
}

/// A part of a file, for showing: what does not decode becomes U+FFFD.
///
/// A few words are too little to guess from, so `known`, from [`Layout::encoding_of_file`], comes
/// first.
pub fn readable<'a>(part: &'a [u8], known: Option<&'static Encoding>) -> Cow<'a, str> {
    known
        .unwrap_or_else(|| Layout::Bytes.encoding_of(part))
        .decode_without_bom_handling(part)
        .0
}

/// A whole file as UTF-8 that turns back into exactly its bytes. A UTF-8 file stays as it is,
/// damage included.
pub struct Document {
    pub text: Vec<u8>,
    encoding: &'static Encoding,
}

impl Document {
    pub fn decode(bytes: Vec<u8>) -> Result<Document, WorkerError> {
        let layout = Layout::sniff(&bytes).ok_or_else(not_text)?;
        let guessed = layout.encoding_of(&bytes);
        if guessed == UTF_8 {
            return Ok(Document {
                text: bytes,
                encoding: UTF_8,
            });
        }
        let faithful = |encoding| {
            let text = encoding::decode(&bytes, encoding)?;
            (encoding::encode(text.clone(), encoding).ok()? == bytes).then(|| Document {
                text: text.into(),
                encoding,
            })
        };
        // Every byte is a character in windows-1252, so it always comes back the same.
        let document = match layout {
            Layout::Bytes => faithful(guessed).or_else(|| faithful(WINDOWS_1252)),
            Layout::Utf16(_) => faithful(guessed),
        };
        let damaged = "this UTF-16 text is damaged, so an edit would change other bytes too";
        document.ok_or_else(|| WorkerError::Invalid(damaged.into()))
    }

    /// `text` in this document's encoding.
    pub fn encode(&self, text: Vec<u8>) -> Result<Vec<u8>, WorkerError> {
        if self.encoding == UTF_8 {
            return Ok(text);
        }
        let text = String::from_utf8(text).map_err(|_| not_text())?;
        encoding::encode_like_file(text, self.encoding)
    }
}
