//! Works out how a file that names no encoding is written.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;
use std::os::fd::BorrowedFd;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, ISO_2022_JP, UTF_8, UTF_16BE, UTF_16LE};

use super::iso_2022_jp;
use crate::wire::WorkerError;
use crate::worker::fs::read_at;

/// How much of a file decides whether it is text. git looks as far.
pub const SNIFF_BYTES: usize = 8000;
const SCANNED_BLOCK: usize = 128 * 1024;
/// A guess of a legacy encoding is trusted from this many bytes beyond ASCII, of so many values.
const MIN_EVIDENCE_BYTES: usize = 24;
const MIN_EVIDENCE_VALUES: usize = 4;
/// Text is surely UTF-8 with this many good characters beyond ASCII, and as many for each bad one.
pub const MIN_UTF8_CHARACTERS: usize = 8;

/// The encoding that a file seems to be in.
#[derive(Clone, Copy)]
pub struct Guess {
    pub encoding: &'static Encoding,
    /// It rests on too little text.
    pub is_weak: bool,
}

impl Guess {
    pub fn of(layout: Layout, bytes: &[u8]) -> Guess {
        let encoding = layout.encoding_of(bytes);
        let is_marked = layout != Layout::Bytes || Encoding::for_bom(bytes).is_some();
        Guess {
            encoding,
            is_weak: !is_marked && !is_evident(sample_of(bytes), encoding),
        }
    }

    /// For a file that begins with `start`: `None` if all is ASCII. It reads on if it must.
    pub fn of_file(
        layout: Layout,
        file: BorrowedFd,
        start: &[u8],
        is_whole_file: bool,
    ) -> Result<Option<Guess>, WorkerError> {
        if layout != Layout::Bytes {
            return Ok(Some(Guess::of(layout, start)));
        }
        let sample = sample_of_file(usize::MAX, file, start, is_whole_file)?;
        Ok((!sample.is_empty()).then(|| Guess::of(layout, &sample)))
    }

    /// A name that is given for many files at once leaves those alone that are plainly Unicode.
    pub fn yields_to_name(self) -> bool {
        self.is_weak || ![UTF_8, UTF_16LE, UTF_16BE].contains(&self.encoding)
    }
}

fn is_evident(sample: &[u8], encoding: &'static Encoding) -> bool {
    if encoding == ISO_2022_JP || str::from_utf8(sample).is_ok() {
        return true;
    }
    if encoding == UTF_8 {
        let tally = Tally::of(sample, UTF_8);
        return tally.good >= MIN_UTF8_CHARACTERS * tally.bad;
    }
    let evidence = sample.iter().filter(|byte| !byte.is_ascii());
    evidence.clone().count() >= MIN_EVIDENCE_BYTES
        && evidence.collect::<BTreeSet<_>>().len() >= MIN_EVIDENCE_VALUES
}

/// How many of the first `bytes` are ASCII, and stand for that.
fn ascii_up_to(bytes: &[u8]) -> usize {
    let ascii = Encoding::ascii_valid_up_to(bytes);
    iso_2022_jp::first_shift(&bytes[..ascii]).unwrap_or(ascii)
}

pub fn is_ascii(bytes: &[u8]) -> bool {
    ascii_up_to(bytes) == bytes.len()
}

/// Whether `bytes` are ISO-2022-JP, which is also valid as UTF-8.
pub fn is_shifted(bytes: &[u8]) -> bool {
    let ascii = ascii_up_to(bytes);
    bytes.get(ascii).is_some_and(u8::is_ascii) && iso_2022_jp::fits(sample_of(bytes))
}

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

    /// The same for a file whose encoding the peer may have named.
    pub fn sniff_as(bytes: &[u8], named: Option<&'static Encoding>) -> Option<Layout> {
        match named {
            None => Layout::sniff(bytes),
            Some(named) if named == UTF_16LE || named == UTF_16BE => {
                let units = bytes[..bytes.len().min(SNIFF_BYTES)].as_chunks::<2>().0;
                (!units.contains(&[0, 0])).then_some(Layout::Utf16(named))
            }
            Some(_) => Layout::sniff(bytes).map(|_| Layout::Bytes),
        }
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
        Ok(Guess::of_file(self, file, start, is_whole_file)?.map(|guess| guess.encoding))
    }

    /// Whether `part` can be shown as it is, which spares a search for the file's encoding.
    pub fn is_plain(self, part: &[u8], starts_as_ascii: impl FnOnce() -> bool) -> bool {
        if self != Layout::Bytes {
            return false;
        }
        is_ascii(part) || (!part.is_ascii() && starts_as_ascii() && str::from_utf8(part).is_ok())
    }

    /// The encoding of `bytes`, judged by themselves.
    pub fn encoding_of(self, bytes: &[u8]) -> &'static Encoding {
        match (self, std::str::from_utf8(bytes)) {
            (Layout::Utf16(encoding), _) => encoding,
            (Layout::Bytes, Ok(_)) if is_shifted(bytes) => ISO_2022_JP,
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

/// The part of `bytes` that their encoding is judged by.
pub fn sample_of(bytes: &[u8]) -> &[u8] {
    let Range { start, end } = sample_at(ascii_up_to(bytes));
    &bytes[start..end.min(bytes.len())]
}

/// Bytes that hold the sample of a file that begins with `start`, or none if the first `reach` are
/// ASCII.
pub fn sample_of_file<'a>(
    reach: usize,
    file: BorrowedFd,
    start: &'a [u8],
    is_whole_file: bool,
) -> Result<Cow<'a, [u8]>, WorkerError> {
    let mut ascii = ascii_up_to(start);
    if is_whole_file || sample_at(ascii).end <= start.len() {
        return Ok(if ascii < start.len() { start } else { &[] }.into());
    }
    let mut seen = start.len();
    while ascii == seen {
        let block = read_at(file, seen as u64, SCANNED_BLOCK)?;
        if block.is_empty() || seen >= reach {
            return Ok(Cow::default());
        }
        ascii += ascii_up_to(&block);
        seen += block.len();
    }
    let range = sample_at(ascii);
    Ok(read_at(file, range.start as u64, range.len())?.into())
}

/// How well a sample decodes: its characters beyond ASCII, and its damaged places.
pub struct Tally {
    pub good: usize,
    pub bad: usize,
}

impl Tally {
    pub fn of(sample: &[u8], encoding: &'static Encoding) -> Tally {
        let text = readable(sample, Some(encoding));
        // A file may hold U+FFFD itself, and a full sample may end within a character.
        let written = memchr::memmem::find_iter(sample, "\u{fffd}").count();
        let is_cut = sample.len() == sample_at(0).len() && text.ends_with('\u{fffd}');
        let excused = written + usize::from(is_cut);
        let bad = text.matches('\u{fffd}').count().saturating_sub(excused);
        let beyond_ascii = text.chars().filter(|c| !c.is_ascii()).count();
        Tally {
            good: beyond_ascii - bad,
            bad,
        }
    }
}

fn guess(bytes: &[u8]) -> &'static Encoding {
    let sample = sample_of(bytes);
    let tally = Tally::of(sample, UTF_8);
    // A few bad bytes among good UTF-8 are damage, not another encoding.
    if tally.good >= tally.bad || bytes.starts_with(b"\xef\xbb\xbf") {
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

/// How many bytes from `offset` on belong to a UTF-8 character that starts before it.
pub fn rest_of_character(text: &[u8], offset: usize) -> usize {
    let is_lead = |at: &usize| text.get(*at).is_none_or(|byte| byte & 0xc0 != 0x80);
    let lead = (offset.saturating_sub(3)..=offset).rfind(is_lead);
    let Some(lead) = lead.filter(|lead| *lead < offset && *lead < text.len()) else {
        return 0;
    };
    let chunk = text[lead..text.len().min(lead + 4)].utf8_chunks().next();
    let character = chunk.and_then(|chunk| chunk.valid().chars().next());
    character.map_or(0, |it| (lead + it.len_utf8()).saturating_sub(offset))
}
