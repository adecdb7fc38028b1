//! Works out the bytes that a write will put in the file, and its diff.

use std::cell::RefCell;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use encoding_rs::{Encoding, ISO_2022_JP, UTF_8, UTF_16BE, UTF_16LE};

use crate::wire::{Content, Diff, Place, Prepared, Replacement, WorkerError};
use crate::worker::fs::read_at;
use crate::worker::text::charset::{self, Guess, Layout, SNIFF_BYTES};
use crate::worker::text::document::Document;
use crate::worker::text::encoder::Encoder;
use crate::worker::text::pattern::Pattern;
use crate::worker::text::replace::Replacer;
use crate::worker::text::{diff, edit, encoding};

/// How far an append looks for a byte beyond ASCII, so that a huge log does not stall each one.
const MAX_SCANNED_BYTES: usize = 64 << 20;
/// An append to a longer file does not read it whole.
const SHORT_BYTES: u64 = 64 * 1024;
/// How much of its end is read for context instead.
const CONTEXT_BYTES: u64 = 2048;

/// A write at an offset in a longer file is compared only with the bytes that it covers.
const MAX_PATCHED_BYTES: u64 = 4 << 20;

/// A replacement holds up the grant's other requests, and no cancellation reaches it. So it gets
/// this long for a file, and a second more for each MiB, up to the most.
const REPLACING_SECONDS: u64 = 2;
const MAX_REPLACING_SECONDS: u64 = 20;

thread_local! {
    /// One replacement goes through many files, and compiling it takes longer than most of them.
    static LAST_REPLACER: RefCell<Option<(Replacement, Replacer)>> = const { RefCell::new(None) };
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

    /// Returns the bytes. What the coordinator is to know of them goes in `facts`.
    pub fn work_out(&self, content: Content, facts: &mut Prepared) -> Result<Vec<u8>, WorkerError> {
        match content {
            Content::Bytes(bytes) => self.put(bytes.into_vec(), None, facts),
            Content::Text { text, label } => {
                let named = encoding::by_label(&label)?;
                self.check_aligned(named)?;
                self.put(encoding::encode(text, named)?, Some(named), facts)
            }
            Content::LikeFile { text, label } => {
                let named = encoding::named(label.as_deref())?;
                self.put(self.encode_like_file(text, named)?, named, facts)
            }
            Content::Edits { edits, label } => {
                let named = encoding::named(label.as_deref())?;
                self.edit(named, facts, |document| {
                    edit::apply(document, &edits, self.max_bytes)
                })
            }
            Content::Replace(replacement) => self.replace(replacement, facts),
        }
    }

    fn replace(
        &self,
        replacement: Replacement,
        facts: &mut Prepared,
    ) -> Result<Vec<u8>, WorkerError> {
        let replacer = match LAST_REPLACER.take() {
            Some((last, replacer)) if last == replacement => replacer,
            _ => {
                let pattern = Pattern::new(&replacement.query())?;
                Replacer::new(pattern, &replacement.text, replacement.literal)?
            }
        };
        let mut named = encoding::named_for_many(replacement.encoding.as_deref())?;
        if named.is_some() && !self.guess()?.is_some_and(Guess::yields_to_name) {
            named = None;
        }
        let mebibytes = self.old.map_or(0, |(_, size)| size >> 20);
        let time = Duration::from_secs(MAX_REPLACING_SECONDS.min(REPLACING_SECONDS + mebibytes));
        let outcome = self.edit(named, facts, |document| {
            replacer.apply(document, self.max_bytes, time)
        });
        LAST_REPLACER.set(Some((replacement, replacer)));
        outcome
    }

    /// `change` returns the number of its replacements.
    fn edit(
        &self,
        named: Option<&'static Encoding>,
        facts: &mut Prepared,
        change: impl FnOnce(&mut Document) -> Result<u64, WorkerError>,
    ) -> Result<Vec<u8>, WorkerError> {
        let mut document = Document::decode(self.old_bytes()?, named)?;
        let before = document.text.clone();
        facts.replacements = change(&mut document)?;
        let bytes = document.encode()?;
        facts.is_unchanged = document.text == before;
        facts.diff = match self.diff {
            Diff::Never => None,
            _ if facts.is_unchanged => Some(String::new()),
            // Its characters are stored as ASCII, which is what any other program would see.
            _ if document.encoding() == ISO_2022_JP => {
                Some(diff::hunks(&self.old_bytes()?, &bytes))
            }
            _ => Some(naming_note(named) + &diff::hunks(&before, &document.text)),
        };
        Ok(bytes)
    }

    /// `named` is the encoding of `bytes`, if the peer has named it.
    fn put(
        &self,
        bytes: Vec<u8>,
        named: Option<&'static Encoding>,
        facts: &mut Prepared,
    ) -> Result<Vec<u8>, WorkerError> {
        if bytes.len() > self.max_bytes {
            return Err(self.too_large("write it in chunks with append"));
        }
        facts.conversion = self.conversion(&bytes, named)?;
        let note = match &facts.conversion {
            Some((old, new)) => format!("\\ The encoding changes from {old} to {new}\n"),
            None => naming_note(named),
        };
        // Any other name could show a script as harmless characters to the user who approves it.
        let shown_as = named.filter(|named| *named != UTF_8 && named.is_ascii_compatible());
        facts.diff = match self.diff {
            Diff::Never => None,
            _ => Some(note + &self.diff_to(&bytes, shown_as)?),
        };
        Ok(bytes)
    }

    /// The start of the file, which is empty for a new one.
    fn start(&self) -> Result<Vec<u8>, WorkerError> {
        self.old
            .map_or(Ok(Vec::new()), |(file, _)| read_at(file, 0, SNIFF_BYTES))
    }

    /// `None` for a file that is new, binary or all ASCII.
    fn guess(&self) -> Result<Option<Guess>, WorkerError> {
        let start = self.start()?;
        let (Some((file, size)), Some(layout)) = (self.old, Layout::sniff(&start)) else {
            return Ok(None);
        };
        Guess::of_file(layout, file, &start, start.len() as u64 == size)
    }

    /// The old and the new encoding's names, if replacing the file with `bytes` surely changes it.
    fn conversion(
        &self,
        bytes: &[u8],
        named: Option<&'static Encoding>,
    ) -> Result<Option<(String, String)>, WorkerError> {
        if self.place != Place::Whole || bytes.is_empty() {
            return Ok(None);
        }
        let Some(Guess { encoding: old, .. }) = self.guess()? else {
            return Ok(None);
        };
        let new = named.or_else(|| Some(Layout::sniff(bytes)?.encoding_of(bytes)));
        // Between two legacy encodings, it may be only the guess that differs.
        let is_unicode = |encoding| [UTF_8, UTF_16LE, UTF_16BE].contains(&encoding);
        let new = new.filter(|new| *new != old && (is_unicode(old) || is_unicode(new)));
        Ok(new.map(|new| (old.name().into(), new.name().into())))
    }

    fn encode_like_file(
        &self,
        text: String,
        named: Option<&'static Encoding>,
    ) -> Result<Vec<u8>, WorkerError> {
        let start = self.start()?;
        let stays = self.place != Place::Whole && !start.is_empty();
        let Some((file, size)) = self.old.filter(|_| stays) else {
            let encoding = named.unwrap_or(UTF_8);
            return encoding::encode(with_bom(text, encoding, &start), encoding);
        };
        let encoder = match (Layout::sniff_as(&start, named), named) {
            (None, _) => Encoder::afresh(named.unwrap_or(UTF_8)),
            (Some(Layout::Bytes), None) if text.is_ascii() => Encoder::afresh(UTF_8),
            (Some(_), _) => {
                let is_whole = start.len() as u64 == size;
                let sample = charset::sample_of_file(MAX_SCANNED_BYTES, file, &start, is_whole)?;
                let is_unknown = sample.is_empty() && size > MAX_SCANNED_BYTES as u64;
                if is_unknown && named.is_none() && Layout::sniff(&start) == Some(Layout::Bytes) {
                    return Err(WorkerError::Invalid(
                        "nothing was changed, because the file's first 64 MiB are ASCII and do \
                         not show its encoding; pass the encoding that get_file_info gives"
                            .into(),
                    ));
                }
                Encoder::for_file(&start, &sample, named)?
            }
        };
        self.check_aligned(encoder.encoding)?;
        encoder.encode(text.as_bytes())
    }

    /// After a stray byte, every appended character would read as another.
    fn check_aligned(&self, encoding: &'static Encoding) -> Result<(), WorkerError> {
        let is_odd = self.old.is_some_and(|(_, size)| size % 2 == 1);
        if self.place == Place::End && is_odd && [UTF_16LE, UTF_16BE].contains(&encoding) {
            return Err(WorkerError::Invalid(
                "UTF-16 cannot be appended, because the file has an odd length and so ends in \
                 half a character; write all of it again"
                    .into(),
            ));
        }
        Ok(())
    }

    /// Reading a long file to number its lines would slow every append, so this hunk is placed by
    /// its offset.
    fn diff_at_end(
        &self,
        file: BorrowedFd,
        size: u64,
        bytes: &[u8],
        named: Option<&'static Encoding>,
    ) -> Option<String> {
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
        let encoding = if named.is_some() {
            named
        } else if layout.is_plain(&new, || start.is_ascii()) {
            Some(UTF_8)
        } else {
            layout.encoding_of_file(file, &start, false).ok()?
        };
        let encoding = encoding.unwrap_or_else(|| layout.encoding_of(&new));
        let encoding = Some(if encoding == ISO_2022_JP {
            UTF_8
        } else {
            encoding
        });
        let old = [mark, &charset::readable(old, encoding)].concat();
        let new = [mark, &charset::readable(&new, encoding)].concat();
        let hunk = diff::hunks(old.as_bytes(), new.as_bytes());
        Some(with_heading(&format!("end of file, byte {size}"), &hunk))
    }

    fn diff_to(
        &self,
        bytes: &[u8],
        named: Option<&'static Encoding>,
    ) -> Result<String, WorkerError> {
        let compare = |old, new| self.compare(old, new, bytes.len(), named);
        let size = self.old.map_or(0, |(_, size)| size);
        let offset = match self.place {
            Place::Whole if size > self.max_bytes as u64 => {
                let note = format!("\\ Not shown: the {size} bytes that are replaced\n");
                return Ok(note + &compare(Vec::new(), bytes.to_vec()));
            }
            Place::Whole => {
                return Ok(compare(self.old_bytes()?, bytes.to_vec()));
            }
            Place::At(offset) | Place::Restore { offset, .. } => offset,
            Place::End => size,
        };
        let is_long_append = self.place == Place::End && size > SHORT_BYTES;
        if let Some((file, _)) = self.old.filter(|_| is_long_append)
            && let Some(hunk) = self.diff_at_end(file, size, bytes, named)
        {
            return Ok(hunk);
        }
        let read = |offset, length| match self.old {
            Some((file, _)) => read_at(file, offset, length),
            None => Ok(Vec::new()),
        };
        if is_long_append || size > MAX_PATCHED_BYTES || offset > size {
            let hunks = compare(read(offset, bytes.len())?, bytes.to_vec());
            return Ok(with_heading(&format!("from byte {offset}"), &hunks));
        }
        let old = read(0, size as usize)?;
        let (head, rest) = old.split_at(old.len().min(offset as usize));
        let new = [head, bytes, rest.get(bytes.len()..).unwrap_or_default()].concat();
        Ok(compare(old, new))
    }

    /// `written` is the number of bytes that the peer sent, and `named` their legacy encoding.
    fn compare(
        &self,
        old: Vec<u8>,
        new: Vec<u8>,
        written: usize,
        named: Option<&'static Encoding>,
    ) -> String {
        let is_text = Layout::sniff(&old).is_some() && Layout::sniff(&new).is_some();
        if !is_text && self.diff != Diff::Always {
            return format!("\\ Not shown: {written} bytes go into a file that is binary\n");
        }
        let as_text = |bytes: Vec<u8>, named| {
            if !is_text {
                return bytes;
            }
            match Document::decode(bytes.clone(), named) {
                Ok(document) if document.encoding() != ISO_2022_JP => document.text,
                _ => bytes,
            }
        };
        let is_old_utf8 = str::from_utf8(&old).is_ok();
        let old = as_text(old, named.filter(|_| !is_old_utf8));
        let new = as_text(new, named);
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

/// Text that starts a file. UTF-16 gets a BOM, unless the old file, from `start`, did without.
fn with_bom(text: String, encoding: &'static Encoding, start: &[u8]) -> String {
    let is_utf16 = encoding == UTF_16LE || encoding == UTF_16BE;
    let did_without =
        Layout::sniff(start) == Some(Layout::Utf16(encoding)) && Encoding::for_bom(start).is_none();
    if is_utf16 && !did_without && !text.starts_with('\u{feff}') {
        return format!("\u{feff}{text}");
    }
    text
}

/// A line for the diff, since the peer's choice of an encoding decides what the bytes are.
fn naming_note(named: Option<&'static Encoding>) -> String {
    let named = named.filter(|named| *named != UTF_8);
    named.map_or(String::new(), |named| {
        format!("\\ Written in {}\n", named.name())
    })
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
