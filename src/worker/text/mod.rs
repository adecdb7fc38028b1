//! Files as text: encodings, lines, edits and diffs.

mod batch;
pub mod charset;
pub mod diff;
pub mod document;
pub mod edit;
pub mod encoder;
pub mod encoding;
pub mod iso_2022_jp;
pub mod lines;
mod loose;
mod miss;
pub mod pattern;
pub mod replace;
mod splice;

/// Lines with their ends. A final newline does not start another line.
fn lines_of(text: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> + Clone {
    text.split_inclusive(|byte| *byte == b'\n')
}

fn count_newlines(text: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', text).count()
}

/// `text` with each CRLF as LF.
pub fn with_lf(text: &[u8]) -> std::borrow::Cow<'_, [u8]> {
    let mut plain = Vec::new();
    let mut copied = 0;
    for at in memchr::memchr_iter(b'\r', text).filter(|at| text.get(at + 1) == Some(&b'\n')) {
        plain.extend_from_slice(&text[copied..at]);
        copied = at + 1;
    }
    if copied == 0 {
        return text.into();
    }
    plain.extend_from_slice(&text[copied..]);
    plain.into()
}
