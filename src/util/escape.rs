//! Shows a peer's text or a file's name so that it cannot act on a terminal or forge a line.

use std::fmt::{self, Write};

pub struct Escaped<T>(pub T);

/// Controls, line separators, and the invisible marks that reorder or hide text.
pub fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(
            c,
            '\u{ad}' | '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{feff}'
        )
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{e0000}'..='\u{e007f}')
}

impl<T: AsRef<[u8]>> fmt::Display for Escaped<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bytes = self.0.as_ref();
        // Most names are printable ASCII.
        if bytes.iter().all(|byte| matches!(byte, b' '..=b'~'))
            && let Ok(text) = str::from_utf8(bytes)
        {
            return f.write_str(text);
        }
        for chunk in bytes.utf8_chunks() {
            let mut rest = chunk.valid();
            while let Some((at, c)) = rest.char_indices().find(|(_, c)| is_unsafe(*c)) {
                write!(f, "{}{}", &rest[..at], c.escape_default())?;
                rest = &rest[at + c.len_utf8()..];
            }
            f.write_str(rest)?;
            for byte in chunk.invalid() {
                write!(f, "\\x{byte:02x}")?;
            }
        }
        Ok(())
    }
}

/// A program's output, with its line ends and tabs but nothing else that could act on a terminal.
pub fn plain_text(bytes: &[u8]) -> String {
    let mut text = String::new();
    for part in bytes.split_inclusive(|byte| matches!(byte, b'\n' | b'\t')) {
        let _ = match part {
            [rest @ .., kept @ (b'\n' | b'\t')] => {
                write!(text, "{}{}", Escaped(rest), char::from(*kept))
            }
            _ => write!(text, "{}", Escaped(part)),
        };
    }
    text
}

/// At most `limit` bytes of `text`, with a mark where it was cut.
pub fn clipped(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    format!("{}…", &text[..text.floor_char_boundary(limit)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_what_could_forge_output_and_nothing_else() {
        assert_eq!(
            Escaped("a\n\x1b[2J\u{202e}é").to_string(),
            "a\\n\\u{1b}[2J\\u{202e}é"
        );
        assert_eq!(Escaped(b"caf\xe9").to_string(), "caf\\xe9");
    }
}
