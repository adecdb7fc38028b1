//! Writes new text into a file in the file's own encoding, or refuses: encodings are never mixed.

use std::collections::BTreeSet;

use encoding_rs::{Encoding, UTF_8};

use super::charset::{self, Guess, Layout, MIN_UTF8_CHARACTERS, Tally, not_text};
use super::encoding;
use crate::wire::WorkerError;

pub struct Encoder {
    pub encoding: &'static Encoding,
    doubt: Option<Doubt>,
}

/// The file may be in another encoding.
struct Doubt {
    reason: String,
    /// The file has these already, so writing them again adds no new kind of bytes.
    known: BTreeSet<char>,
}

impl Encoder {
    /// For a file of which nothing stays.
    pub fn afresh(encoding: &'static Encoding) -> Encoder {
        Encoder {
            encoding,
            doubt: None,
        }
    }

    /// `start` is the start of the file, and `bytes` all of it, or the part where it leaves ASCII.
    pub fn for_file(
        start: &[u8],
        bytes: &[u8],
        named: Option<&'static Encoding>,
    ) -> Result<Encoder, WorkerError> {
        let layout = Layout::sniff_as(start, named).ok_or_else(not_text)?;
        let (encoding, reason) = match named {
            Some(named) => {
                check_layout(start, layout, named)?;
                let reason = doubt_about_name(charset::sample_of(bytes), named);
                (named, reason.filter(|_| layout == Layout::Bytes))
            }
            None => {
                let guess = Guess::of(layout, bytes);
                (guess.encoding, doubt_about_guess(guess))
            }
        };
        let doubt = reason.map(|reason| {
            let text = charset::readable(bytes, Some(encoding));
            let mut known = BTreeSet::new();
            known.extend(text.chars().filter(|character| !character.is_ascii()));
            Doubt { reason, known }
        });
        Ok(Encoder { encoding, doubt })
    }

    /// Damage in UTF-8 stays as it is.
    pub fn encode(&self, text: &[u8]) -> Result<Vec<u8>, WorkerError> {
        if let Some(Doubt { reason, known }) = &self.doubt {
            let mut characters = text.utf8_chunks().flat_map(|chunk| chunk.valid().chars());
            if let Some(new) = characters.find(|c| !c.is_ascii() && !known.contains(c)) {
                return Err(WorkerError::Invalid(format!(
                    "nothing was changed, because {new:?} might not be written in the file's \
                     encoding: {reason}. Or make the file UTF-8 by writing all of it with \
                     write_file"
                )));
            }
        }
        if self.encoding == UTF_8 {
            return Ok(text.to_vec());
        }
        let text = str::from_utf8(text).map_err(|_| not_text())?;
        encoding::encode_like_file(text.into(), self.encoding)
    }
}

/// A name overrides a guess, but neither a BOM nor the width of the file's characters.
fn check_layout(start: &[u8], layout: Layout, named: &'static Encoding) -> Result<(), WorkerError> {
    let actual = match (Encoding::for_bom(start), Layout::sniff(start)) {
        (Some((marked, _)), _) | (None, Some(Layout::Utf16(marked))) => marked,
        (None, Some(Layout::Bytes)) if layout != Layout::Bytes && reads_as_bytes(start) => {
            Layout::Bytes.encoding_of(start)
        }
        _ => named,
    };
    if actual == named {
        return Ok(());
    }
    Err(WorkerError::Invalid(format!(
        "the file's start shows it to be in {}, not {}; leave encoding out, or convert the file \
         by writing all of it with write_file",
        actual.name(),
        named.name()
    )))
}

/// UTF-16 without a zero byte has no line end, and is hardly ever UTF-8 too.
fn reads_as_bytes(start: &[u8]) -> bool {
    !start.is_empty() && (start.ends_with(b"\n") || str::from_utf8(start).is_ok())
}

fn doubt_about_guess(guess: Guess) -> Option<String> {
    let guessed = guess.encoding.name().to_ascii_lowercase();
    guess.is_weak.then(|| {
        format!(
            "it has too little text to tell that by. Name it, as in encoding: \"{guessed}\" if it \
             reads right as it is"
        )
    })
}

fn doubt_about_name(sample: &[u8], named: &'static Encoding) -> Option<String> {
    let as_utf8 = Tally::of(sample, UTF_8);
    // A few characters of two bytes each can be UTF-8 by chance. Single bytes hardly ever are.
    let enough = if named.is_single_byte() {
        1
    } else {
        MIN_UTF8_CHARACTERS
    };
    if named != UTF_8 && as_utf8.bad == 0 && as_utf8.good >= enough {
        return Some("it is UTF-8, so leave encoding out".into());
    }
    let tally = Tally::of(sample, named);
    (tally.bad > tally.good).then(|| {
        let likely = Layout::Bytes.encoding_of(sample).name();
        format!(
            "it is not valid {}. Name another encoding, such as {likely}",
            named.name()
        )
    })
}
