//! Text in a named encoding, without replacement characters: what does not convert is an error.

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

use crate::util::escape::{Escaped, clipped};
use crate::wire::WorkerError;

/// No encoding takes more bytes for one character.
pub const MAX_CHARACTER_BYTES: usize = 4;

fn find(label: &str, advice: &str) -> Result<&'static Encoding, WorkerError> {
    Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
        let label = Escaped(clipped(label, 40));
        WorkerError::Invalid(format!("\"{label}\" is not an encoding; use {advice}"))
    })
}

pub fn by_label(label: &str) -> Result<&'static Encoding, WorkerError> {
    find(label, "utf-8, base64 or a WHATWG label")
}

/// For a tool's `encoding`, which may be left out.
pub fn named(label: Option<&str>) -> Result<Option<&'static Encoding>, WorkerError> {
    let advice = "a WHATWG label, such as utf-8, utf-16le, windows-1252, shift_jis, gbk or euc-kr";
    let label = label.filter(|label| !label.is_empty());
    label.map(|label| find(label, advice)).transpose()
}

/// For the `encoding` of a tool that goes through many files.
pub fn named_for_many(label: Option<&str>) -> Result<Option<&'static Encoding>, WorkerError> {
    match named(label)? {
        Some(named) if named == UTF_16LE || named == UTF_16BE => Err(WorkerError::Invalid(
            "UTF-16 is recognised in each file; leave encoding out".into(),
        )),
        named => Ok(named),
    }
}

pub fn decode(bytes: &[u8], encoding: &'static Encoding) -> Option<String> {
    encoding
        .decode_without_bom_handling_and_without_replacement(bytes)
        .map(String::from)
}

/// Decodes the longest start of `bytes` that is within `length` and ends on a character boundary,
/// or one character where `length` holds none. Returns the text and the bytes used.
pub fn decode_start(
    bytes: &[u8],
    length: usize,
    encoding: &'static Encoding,
) -> Option<(String, usize)> {
    let attempt = |end: usize| Some((decode(bytes.get(..end)?, encoding)?, end));
    if bytes.len() <= length || length == 0 {
        return attempt(bytes.len().min(length));
    }
    let shorter = (length.saturating_sub(MAX_CHARACTER_BYTES - 1).max(1)..=length).rev();
    shorter
        .chain(length + 1..=MAX_CHARACTER_BYTES)
        .find_map(attempt)
}

/// For a peer that named the encoding.
pub fn encode(text: String, encoding: &'static Encoding) -> Result<Vec<u8>, WorkerError> {
    convert(text, encoding).map_err(|missing| {
        let name = encoding.name();
        WorkerError::Invalid(format!(
            "{name} has no {missing:?}; leave that character out, or use utf-8"
        ))
    })
}

/// For a tool, which adds to a file that has this encoding.
pub fn encode_like_file(text: String, encoding: &'static Encoding) -> Result<Vec<u8>, WorkerError> {
    convert(text, encoding).map_err(|missing| {
        WorkerError::Invalid(format!(
            "the file is in {}, which has no {missing:?}; leave that character out, name the \
             file's real encoding, or make the file UTF-8 by writing all of it with write_file",
            encoding.name()
        ))
    })
}

/// Fails with the first character that the encoding lacks.
fn convert(text: String, encoding: &'static Encoding) -> Result<Vec<u8>, char> {
    if encoding == UTF_8 {
        return Ok(text.into_bytes());
    }
    // The WHATWG encoder for UTF-16 gives UTF-8.
    if encoding == UTF_16LE || encoding == UTF_16BE {
        let unit = if encoding == UTF_16LE {
            u16::to_le_bytes
        } else {
            u16::to_be_bytes
        };
        return Ok(text.encode_utf16().flat_map(unit).collect());
    }
    let (bytes, _, lossy) = encoding.encode(&text);
    if lossy {
        return Err(text
            .chars()
            .find(|c| encoding.encode(c.encode_utf8(&mut [0; 4])).2)
            .unwrap_or('?'));
    }
    Ok(bytes.into_owned())
}
