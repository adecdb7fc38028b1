//! Keeps the start and the end of what a command prints.

mod screen;

use std::io::{ErrorKind, PipeReader, Read};

use self::screen::{Screen, starts_character};
use crate::util::escape::plain_text;
use crate::wire::supervisor::Output;

/// At least this much of the end can still be redrawn.
const SCREEN_BYTES: usize = 16 << 10;

pub struct Capture {
    pub pipe: PipeReader,
    pub has_ended: bool,
    kept_bytes: usize,
    start: Vec<u8>,
    omitted_bytes: u64,
    screen: Screen,
}

impl Capture {
    pub fn new(pipe: PipeReader, kept_bytes: usize) -> Capture {
        Capture {
            pipe,
            has_ended: false,
            kept_bytes,
            start: Vec::new(),
            omitted_bytes: 0,
            screen: Screen::default(),
        }
    }

    /// Reads once. False at the pipe's end, and if the pipe does not block and is empty.
    pub fn read(&mut self) -> bool {
        let mut buffer = [0; 64 * 1024];
        let length = match self.pipe.read(&mut buffer) {
            Ok(length) => length,
            Err(error) => return error.kind() == ErrorKind::Interrupted,
        };
        self.screen.write(&buffer[..length]);
        let room = self.kept_bytes.max(SCREEN_BYTES);
        if self.screen.text().len() > 2 * room {
            self.keep_on_screen(room);
        }
        length > 0
    }

    /// What has been read since the last call, as a terminal would show it. Its `advice` is empty.
    pub fn take(&mut self) -> Output {
        self.keep_on_screen(self.kept_bytes);
        let output = Output {
            start: plain_text(&std::mem::take(&mut self.start)),
            omitted_bytes: std::mem::take(&mut self.omitted_bytes),
            end: plain_text(self.screen.text()),
            advice: Vec::new(),
        };
        self.screen.scroll(self.screen.text().len());
        output
    }

    /// What is before those last bytes goes to `start`, while that has room.
    fn keep_on_screen(&mut self, bytes: usize) {
        let text = self.screen.text();
        let leaving = character_start(text, text.len().saturating_sub(bytes));
        let mut kept = 0;
        if self.omitted_bytes == 0 {
            kept = character_start(text, leaving.min(self.kept_bytes - self.start.len()));
        }
        self.start.extend(&text[..kept]);
        self.omitted_bytes += (leaving - kept) as u64;
        self.screen.scroll(leaving);
    }
}

/// Of the character that holds the byte `at`.
fn character_start(text: &[u8], at: usize) -> usize {
    let is_start = |at: &usize| text.get(*at).is_none_or(|byte| starts_character(*byte));
    (at.saturating_sub(3)..=at).rfind(is_start).unwrap_or(at)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn captured(bytes: Vec<u8>, kept_bytes: usize) -> Output {
        let (reader, mut writer) = std::io::pipe().unwrap();
        std::thread::spawn(move || writer.write_all(&bytes).unwrap());
        let mut capture = Capture::new(reader, kept_bytes);
        while capture.read() {
            assert!(capture.screen.text().len() <= 2 * SCREEN_BYTES);
        }
        let output = capture.take();
        let again = capture.take();
        assert_eq!(
            (again.start + &again.end, again.omitted_bytes),
            ("".into(), 0)
        );
        output
    }

    #[test]
    fn one_long_line_is_cut_between_characters_and_counted() {
        let line = format!("start{}end", "€".repeat(100_000));
        let output = captured(line.clone().into(), 1000);
        assert!(line.starts_with(&output.start) && output.start.len() > 990);
        assert!(line.ends_with(&output.end) && output.end.len() > 990);
        let kept = output.start.len() + output.end.len();
        assert_eq!(kept + output.omitted_bytes as usize, line.len());
    }

    #[test]
    fn redrawn_text_takes_no_room_and_other_bytes_are_escaped() {
        let frames = String::from_iter((0..=50_000).map(|n| format!("\r\x1b[32m{n}\x1b[0m")));
        let output = captured([frames.as_bytes(), b"\ncaf\xe9\0"].concat(), 100);
        assert_eq!(output.omitted_bytes, 0);
        assert_eq!(output.start + &output.end, "50000\ncaf\\xe9\\u{0}");
    }
}
