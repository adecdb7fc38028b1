//! Text on its way to the screen: escaped, styled and wrapped.

use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};

use crate::util::escape::Escaped;

pub const PLAIN: Style = Style::new();
pub const STRONG: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dim();
pub const GOOD: Style = Style::new().fg(Color::Green);
pub const BAD: Style = Style::new().fg(Color::Red);
pub const WAITING: Style = Style::new().fg(Color::Yellow).bold();
const HUNK: Style = Style::new().fg(Color::Cyan);

/// The only way onto the screen for anything that a session has said.
#[derive(Clone)]
pub struct Text {
    /// Starts each wrapped line, so that a peer's words never start one.
    mark: &'static str,
    escaped: String,
    style: Style,
}

impl Text {
    pub fn new(text: impl AsRef<str>, style: Style) -> Text {
        Text {
            mark: "",
            escaped: Escaped(text.as_ref()).to_string(),
            style,
        }
    }

    pub fn quoted(text: &str) -> Text {
        Text {
            mark: "| ",
            ..Text::new(text, PLAIN)
        }
    }

    pub fn of_diff(line: &str) -> Text {
        let style = match line.bytes().next() {
            Some(b'+') => GOOD,
            Some(b'-') => BAD,
            Some(b'@') => HUNK,
            _ => PLAIN,
        };
        Text {
            style,
            ..Text::quoted(line)
        }
    }

    /// On one line. The middle gives way, because a path's end says the most.
    pub fn fitted(&self, width: usize) -> Line<'static> {
        let text = &self.escaped;
        if fitting(text.chars(), width) == text.len() {
            return Line::styled(text.clone(), self.style);
        }
        let start = fitting(text.chars(), width * 2 / 3);
        let end_width = (width - width * 2 / 3).saturating_sub(1);
        let end = text.len() - fitting(text.chars().rev(), end_width);
        let start = text[..start]
            .rfind([' ', '/'])
            .filter(|at| start - at < 12)
            .map_or(start, |at| at + 1);
        let end = text[end..]
            .find([' ', '/'])
            .filter(|at| *at < 12)
            .map_or(end, |at| end + at);
        Line::styled(format!("{}…{}", &text[..start], &text[end..]), self.style)
    }

    /// On as many lines as it takes: nothing that the user approves may hide past the edge.
    pub fn wrapped(&self, width: usize) -> Vec<Line<'_>> {
        let mut lines = Vec::new();
        let mut rest = self.escaped.as_str();
        let mut mark = self.mark;
        loop {
            let mut end = fitting(rest.chars(), width.saturating_sub(mark.len()).max(2));
            if end < rest.len() {
                end = rest[..end]
                    .rfind(' ')
                    .filter(|space| *space > end / 2)
                    .map_or(end, |space| space + 1);
            }
            let (line, later) = rest.split_at(end.max(rest.ceil_char_boundary(1)));
            lines.push(Line::from(vec![
                Span::styled(mark, FAINT),
                Span::styled(line, self.style),
            ]));
            if later.is_empty() {
                return lines;
            }
            // A continuation must not pass for a line of the diff.
            (rest, mark) = (later, if self.mark.is_empty() { "  " } else { ":  " });
        }
    }
}

/// How many bytes of these characters fit in `width` columns.
fn fitting(characters: impl Iterator<Item = char>, width: usize) -> usize {
    let mut used = 0;
    let fits = |character: &char| {
        used += match character {
            ' '..='~' => 1,
            // It takes no room itself, but widens the character before it.
            '\u{fe0f}' => 1,
            _ => Span::raw(&*character.encode_utf8(&mut [0; 4])).width(),
        };
        used <= width
    };
    characters.take_while(fits).map(char::len_utf8).sum()
}
