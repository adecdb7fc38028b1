//! Text as a terminal of endless width would show it.
//!
//! Only escape sequences go through the parser, so that plain output costs no more than a copy.

use anstyle_parse::{Params, Parser, Perform};
use memchr::{memchr, memchr3, memrchr};

const BACKSPACE: u8 = 0x08;
const ESCAPE: u8 = 0x1b;
/// A longer sequence is given up, as is one that a line's end interrupts. A terminal would
/// swallow all later output.
const MAX_SEQUENCE_BYTES: usize = 8 << 10;
/// A move of the cursor adds no more spaces than this.
const MAX_PADDING: usize = 200;

#[derive(Default)]
pub struct Screen {
    page: Page,
    /// The escape sequence that has begun, and its length so far.
    sequence: Option<(Parser, usize)>,
}

impl Screen {
    pub fn write(&mut self, mut bytes: &[u8]) {
        while let Some(&byte) = bytes.first() {
            if self.sequence.is_some() || byte == ESCAPE {
                self.parse(byte);
                bytes = &bytes[1..];
                continue;
            }
            let plain = memchr3(ESCAPE, b'\r', BACKSPACE, bytes).unwrap_or(bytes.len());
            match byte {
                b'\r' => self.page.cursor = self.page.line_start(),
                BACKSPACE => self.page.move_left(1),
                _ => self.page.put(&bytes[..plain]),
            }
            bytes = &bytes[plain.max(1)..];
        }
    }

    fn parse(&mut self, byte: u8) {
        let (parser, length) = self.sequence.get_or_insert_default();
        *length += 1;
        if byte == b'\n' || *length > MAX_SEQUENCE_BYTES {
            self.sequence = None;
            return self.write(&[byte]);
        }
        parser.advance(&mut self.page, byte);
        if std::mem::take(&mut self.page.has_ended_sequence) && byte != ESCAPE {
            self.sequence = None;
        }
    }

    pub fn text(&self) -> &[u8] {
        &self.page.text
    }

    /// Forgets that much of the text's start.
    pub fn scroll(&mut self, bytes: usize) {
        self.page.text.drain(..bytes);
        self.page.cursor = self.page.cursor.saturating_sub(bytes);
    }
}

/// Bytes that are not UTF-8 stay as they are. A character counts as one column.
#[derive(Default)]
struct Page {
    text: Vec<u8>,
    cursor: usize,
    /// Set by the parser, for `Screen` to take.
    has_ended_sequence: bool,
}

pub fn starts_character(byte: u8) -> bool {
    !matches!(byte, 0x80..0xc0)
}

fn width(text: &[u8]) -> usize {
    text.iter().filter(|byte| starts_character(**byte)).count()
}

impl Page {
    fn line_start(&self) -> usize {
        memrchr(b'\n', &self.text[..self.cursor]).map_or(0, |at| at + 1)
    }

    fn line_end(&self) -> usize {
        memchr(b'\n', &self.text[self.cursor..]).map_or(self.text.len(), |at| self.cursor + at)
    }

    fn column(&self) -> usize {
        width(&self.text[self.line_start()..self.cursor])
    }

    /// The place that many columns to the right, or the line's end.
    fn after(&self, columns: usize) -> usize {
        let mut starts =
            (self.cursor..self.text.len()).filter(|at| starts_character(self.text[*at]));
        let place = starts.nth(columns).unwrap_or(self.text.len());
        memchr(b'\n', &self.text[self.cursor..place]).map_or(place, |at| self.cursor + at)
    }

    fn put(&mut self, mut bytes: &[u8]) {
        while self.cursor < self.text.len() {
            let Some(end) = memchr(b'\n', bytes) else {
                return self.overwrite(bytes);
            };
            self.overwrite(&bytes[..end]);
            self.cursor = self.line_end();
            if self.cursor == self.text.len() {
                self.text.push(b'\n');
            }
            self.cursor += 1;
            bytes = &bytes[end + 1..];
        }
        self.text.extend_from_slice(bytes);
        self.cursor = self.text.len();
    }

    fn overwrite(&mut self, bytes: &[u8]) {
        let covered = self.cursor..self.after(width(bytes));
        self.text.splice(covered, bytes.iter().copied());
        self.cursor += bytes.len();
    }

    fn move_left(&mut self, columns: usize) {
        let line = self.line_start()..self.cursor;
        let starts = line.rev().filter(|at| starts_character(self.text[*at]));
        self.cursor = starts.take(columns).last().unwrap_or(self.cursor);
    }

    fn move_right(&mut self, columns: usize) {
        let place = self.after(columns);
        let missing = columns.saturating_sub(width(&self.text[self.cursor..place]));
        self.cursor = place;
        self.overwrite(&[b' '; MAX_PADDING][..missing.min(MAX_PADDING)]);
    }

    fn move_up(&mut self, lines: usize, column: usize) {
        let ends = memchr::memrchr_iter(b'\n', &self.text[..self.cursor]);
        self.cursor = ends.take(lines).last().unwrap_or(self.cursor);
        self.move_to_column(column);
    }

    fn move_down(&mut self, lines: usize, column: usize) {
        let ends = memchr::memchr_iter(b'\n', &self.text[self.cursor..]);
        self.cursor += ends.take(lines).last().map_or(0, |at| at + 1);
        self.move_to_column(column);
    }

    fn move_to_column(&mut self, column: usize) {
        self.cursor = self.line_start();
        self.move_right(column);
    }

    fn erase_rest_of_line(&mut self) {
        self.text.drain(self.cursor..self.line_end());
    }

    fn erase_line(&mut self) {
        self.cursor = self.line_start();
        self.erase_rest_of_line();
    }
}

impl Perform for Page {
    /// The parser has dropped a sequence that it cannot read.
    fn print(&mut self, c: char) {
        self.has_ended_sequence = true;
        self.put(c.encode_utf8(&mut [0; 4]).as_bytes());
    }

    fn osc_dispatch(&mut self, _: &[&[u8]], _: bool) {
        self.has_ended_sequence = true;
    }

    fn esc_dispatch(&mut self, _: &[u8], _: bool, _: u8) {
        self.has_ended_sequence = true;
    }

    /// Clearing the screen is left out, so the text before it stays, as in a scrollback.
    fn csi_dispatch(&mut self, params: &Params, intermediates: &[u8], _: bool, action: u8) {
        self.has_ended_sequence = true;
        let number = params.iter().flatten().next().map_or(0, |n| *n as usize);
        let count = number.max(1);
        match action {
            _ if !intermediates.is_empty() => {}
            b'A' => self.move_up(count, self.column()),
            b'B' => self.move_down(count, self.column()),
            b'C' => self.move_right(count),
            b'D' => self.move_left(count),
            b'E' => self.move_down(count, 0),
            b'F' => self.move_up(count, 0),
            b'G' => self.move_to_column(count - 1),
            b'J' if number == 0 => self.text.truncate(self.cursor),
            b'K' if number == 0 => self.erase_rest_of_line(),
            b'K' => self.erase_line(),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::string::bytes_regex;

    use super::*;

    #[test]
    fn shows_what_a_terminal_would_however_the_bytes_arrive() {
        for (written, expected) in [
            ("a\r\nb\r\n", "a\nb\n"),
            ("10%\r20%\r100%\ndone\n", "100%\ndone\n"),
            ("long line\rab\n", "abng line\n"),
            ("long line\r\x1b[Kab\n", "ab\n"),
            ("long line\x1b[2K\x1b[1Gab", "ab"),
            ("██  1\r███ 2", "███ 2"),
            ("\x1b[1;31mred\x1b[0m\x1b(B\x1b[?25l\tx", "red\tx"),
            ("\x1b]8;;http://a\x1b\\link\x1b]8;;\x07.", "link."),
            ("wait |\x08/\x08ok", "wait ok"),
            ("a 1\nb 1\n\x1b[2Aa 2\nb 2\nend", "a 2\nb 2\nend"),
            ("keep\na\nb\n\x1b[2F\x1b[Jc\n", "keep\nc\n"),
            ("a\nb\x1b[A\rx\x1b[B\ry", "x\ny"),
            ("a\x1b[3Cb", "a   b"),
            ("error\n\x1b[H\x1b[2J\x1b[3Jagain", "error\nagain"),
            ("\x1b]never ended\nnext\n", "\nnext\n"),
        ] {
            for step in [1, 3, written.len()] {
                let mut screen = Screen::default();
                for part in written.as_bytes().chunks(step) {
                    screen.write(part);
                }
                let shown = String::from_utf8_lossy(screen.text());
                assert_eq!(shown, expected, "{written:?} in parts of {step}");
            }
        }
    }

    proptest::proptest! {
        #[test]
        fn any_bytes_leave_the_cursor_in_the_text(
            parts in vec(bytes_regex(r"(?s-u)\x1b\[[0-3]?[A-K]|[\r\n\x08\x1b]|.").unwrap(), 0..80)
        ) {
            let mut screen = Screen::default();
            for part in &parts {
                screen.write(part);
                assert!(screen.page.cursor <= screen.text().len());
            }
        }
    }
}
