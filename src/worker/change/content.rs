//! Works out the bytes that a write will put in the file, and its diff.

use std::os::fd::BorrowedFd;

use encoding_rs::{Encoding, UTF_8};

use crate::wire::{Content, Diff, Place, WorkerError};
use crate::worker::fs::read_at;
use crate::worker::text::charset::{self, Document, Layout, SNIFF_BYTES};
use crate::worker::text::{diff, edit, encoding};

/// An append to a longer file does not read it whole.
const SHORT_BYTES: u64 = 64 * 1024;
/// How much of its end is read for context instead.
const CONTEXT_BYTES: u64 = 2048;

/// A write at an offset in a longer file is compared only with the bytes that it covers.
const MAX_PATCHED_BYTES: u64 = 4 << 20;

/// What a write will put in the file.
pub struct NewContent {
    pub bytes: Vec<u8>,
    pub diff: Option<String>,
    pub is_unchanged: bool,
}

/// A write whose bytes are still to be worked out.
pub struct Writing<'a> {
    /// The file as it is, and its size.
    pub old: Option<(BorrowedFd<'a>, u64)>,
    pub place: Place,
    pub max_bytes: usize,
    pub diff: Diff,
}

impl Writing<'_> {
    fn too_large(&self, advice: &str) -> WorkerError {
        WorkerError::TooLarge(format!(
            "it is over the limit of {} bytes for one write; {advice}",
            self.max_bytes
        ))
    }

    fn old_bytes(&self) -> Result<Vec<u8>, WorkerError> {
        match self.old {
            Some((_, size)) if size > self.max_bytes as u64 => {
                Err(self.too_large("it can only be appended to or replaced"))
            }
            Some((file, size)) => read_at(file, 0, size as usize),
            None => Ok(Vec::new()),
        }
    }

    pub fn work_out(&self, content: Content) -> Result<NewContent, WorkerError> {
        let bytes = match content {
            Content::Bytes(bytes) => bytes.into_vec(),
            Content::Text { text, label } => encoding::encode(text, encoding::by_label(&label)?)?,
            Content::LikeFile(text) => {
                let encoding = self.encoding_for(&text)?;
                encoding::encode_like_file(text, encoding)?
            }
            Content::Edits(edits) => {
                let document = Document::decode(self.old_bytes()?)?;
                let edited = edit::apply(&document.text, &edits, self.max_bytes)?;
                let diff = (self.diff != Diff::Never).then(|| diff::hunks(&document.text, &edited));
                return Ok(NewContent {
                    diff,
                    is_unchanged: edited == document.text,
                    bytes: document.encode(edited)?,
                });
            }
        };
        if bytes.len() > self.max_bytes {
            return Err(self.too_large("write it in chunks with append"));
        }
        let diff = match self.diff {
            Diff::Never => None,
            _ => Some(self.diff_to(&bytes)?),
        };
        Ok(NewContent {
            diff,
            bytes,
            is_unchanged: false,
        })
    }

    /// The encoding in which to add `text`.
    fn encoding_for(&self, text: &str) -> Result<&'static Encoding, WorkerError> {
        let Some((file, size)) = self.old else {
            return Ok(UTF_8);
        };
        let start = read_at(file, 0, SNIFF_BYTES)?;
        match Layout::sniff(&start) {
            Some(Layout::Bytes) if text.is_ascii() => Ok(UTF_8),
            Some(layout) => {
                let is_whole = start.len() as u64 == size;
                let encoding = layout.encoding_of_file(file, &start, is_whole)?;
                Ok(encoding.unwrap_or(UTF_8))
            }
            None => Ok(UTF_8),
        }
    }

    /// Reading a long file to number its lines would slow every append, so this hunk is placed by
    /// its offset.
    fn diff_at_end(&self, file: BorrowedFd, size: u64, bytes: &[u8]) -> Option<String> {
        let start = read_at(file, 0, SNIFF_BYTES).ok()?;
        let layout = Layout::sniff(&start)?;
        if layout == Layout::Bytes && Layout::sniff(bytes) != Some(layout) {
            return None;
        }
        let offset = (size - CONTEXT_BYTES) & !1;
        let end = read_at(file, offset, CONTEXT_BYTES as usize + 1).ok()?;
        let first_line =
            memchr::memchr(b'\n', &end).map(|at| (at + 1).next_multiple_of(layout.newline().len()));
        let (mark, old) = match first_line.and_then(|at| end.get(at..)) {
            Some(lines) => ("", lines),
            None => ("…", &[][..]),
        };
        let new = [old, bytes].concat();
        let encoding = if layout.is_plain(&new, || start.is_ascii()) {
            Some(UTF_8)
        } else {
            layout.encoding_of_file(file, &start, false).ok()?
        };
        let old = [mark, &charset::readable(old, encoding)].concat();
        let new = [mark, &charset::readable(&new, encoding)].concat();
        let hunk = diff::hunks(old.as_bytes(), new.as_bytes());
        Some(with_heading(&format!("end of file, byte {size}"), &hunk))
    }

    fn diff_to(&self, bytes: &[u8]) -> Result<String, WorkerError> {
        let size = self.old.map_or(0, |(_, size)| size);
        let offset = match self.place {
            Place::Whole if size > self.max_bytes as u64 => {
                let note = format!("\\ Not shown: the {size} bytes that are replaced\n");
                return Ok(note + &self.compare(Vec::new(), bytes.to_vec(), bytes.len()));
            }
            Place::Whole => {
                return Ok(self.compare(self.old_bytes()?, bytes.to_vec(), bytes.len()));
            }
            Place::At(offset) | Place::Restore { offset, .. } => offset,
            Place::End => size,
        };
        let is_long_append = self.place == Place::End && size > SHORT_BYTES;
        if let Some((file, _)) = self.old.filter(|_| is_long_append)
            && let Some(hunk) = self.diff_at_end(file, size, bytes)
        {
            return Ok(hunk);
        }
        let read = |offset, length| match self.old {
            Some((file, _)) => read_at(file, offset, length),
            None => Ok(Vec::new()),
        };
        if is_long_append || size > MAX_PATCHED_BYTES || offset > size {
            let hunks = self.compare(read(offset, bytes.len())?, bytes.to_vec(), bytes.len());
            return Ok(with_heading(&format!("from byte {offset}"), &hunks));
        }
        let old = read(0, size as usize)?;
        let (head, rest) = old.split_at(old.len().min(offset as usize));
        let new = [head, bytes, rest.get(bytes.len()..).unwrap_or_default()].concat();
        Ok(self.compare(old, new, bytes.len()))
    }

    /// `written` is the number of bytes that the peer sent.
    fn compare(&self, old: Vec<u8>, new: Vec<u8>, written: usize) -> String {
        let is_text = Layout::sniff(&old).is_some() && Layout::sniff(&new).is_some();
        if !is_text && self.diff != Diff::Always {
            return format!("\\ Not shown: {written} bytes go into a file that is binary\n");
        }
        let as_text = |bytes: Vec<u8>| {
            if !is_text {
                return bytes;
            }
            Document::decode(bytes.clone()).map_or(bytes, |document| document.text)
        };
        let old = as_text(old);
        let new = as_text(new);
        let has_crlf = |text: &[u8]| memchr::memmem::find(text, b"\r\n").is_some();
        let note = match (is_text, has_crlf(&old), has_crlf(&new)) {
            (false, ..) => "\\ Binary, shown as text\n",
            // The hunks leave line ends out, unless they are the whole change.
            (true, true, false) if self.diff == Diff::Always => {
                "\\ Line ends change from CRLF to LF\n"
            }
            (true, false, true) if self.diff == Diff::Always => {
                "\\ The new text has CRLF line ends\n"
            }
            _ => "",
        };
        note.to_owned() + &diff::hunks(&old, &new)
    }
}

/// `hunks` of a part of a file, whose line numbers would mislead.
fn with_heading(heading: &str, hunks: &str) -> String {
    let reheaded = |line: &str| {
        if line.starts_with("@@") {
            format!("@@ {heading} @@\n")
        } else {
            line.into()
        }
    };
    hunks.split_inclusive('\n').map(reheaded).collect()
}
