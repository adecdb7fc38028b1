//! Tools that read files.

use serde_json::json;

use super::args::{Bare, Count, Flag, List, arguments};
use super::change::ENCODING;
use super::hints::with_lookalike;
use super::output::{Binary, Output};
use super::page::{budget, size};
use crate::config::limits::REPLY_BYTES;
use crate::coordinator::grants::{LockOptions, file_uri};
use crate::coordinator::ops::Readout;
use crate::coordinator::{Code, Request, Result, ops};
use crate::mcp::mime;
use crate::util::escape::{Escaped, clipped};
use crate::wire::{Cut, Data, Encoding, Excerpt, Kind, Read, Selection, TextQuery, Time};

/// Base64 adds a third, and the result is sent twice.
const MAX_MEDIA_BYTES: usize = (REPLY_BYTES - 32 * 1024) / 2 / 4 * 3;
/// What each of several files gets at the least.
const SMALLEST_SHARE: usize = 700;

arguments!(OnePath { path: String = "" });

arguments!(Text {
    path: String = "",
    head: Count = "Only the first N lines",
    tail: Count = "Only the last N lines",
    start_line: Count = "First line, from 1",
    end_line: Count = "Last line, inclusive",
    start_byte: Count = "Bytes to skip from the start of startLine",
    encoding: Option<String> = ENCODING,
    line_numbers: Flag = "Each line as 12|text",
});

impl Text {
    /// The arguments of a note may be added to the call that was cut, and then replace its `head`
    /// or `tail`.
    fn continued(mut self) -> Text {
        if self.start_line.0.is_some() && self.end_line.0 == self.head.0 {
            self.head.0 = None;
        }
        if self.start_byte.0.is_some() {
            self.tail.0 = None;
        }
        self
    }

    fn selection(&self) -> Result<Selection> {
        let (start, end, skip) = (self.start_line.0, self.end_line.0, self.start_byte.0);
        let has_range = start.or(end).or(skip).is_some();
        let (first, skip) = (start.unwrap_or(1), skip.unwrap_or(0));
        let last = end.unwrap_or(u64::MAX);
        match (self.head.0, self.tail.0, has_range) {
            (Some(last), None, false) => Ok(Selection::Lines { first, last, skip }),
            (None, Some(count), false) => Ok(Selection::Tail(count)),
            (None, None, _) if 1 <= first && first <= last => {
                Ok(Selection::Lines { first, last, skip })
            }
            (None, None, _) => Err(Code::InvalidParams
                .because("lines count from 1, and endLine cannot be before startLine")),
            _ => Err(Code::InvalidParams
                .because("give only one of head, tail, and a range of startLine and endLine")),
        }
    }
}

fn guess_note(encoding: &str) -> String {
    let encoding = Escaped(clipped(encoding, 20));
    format!(
        "{encoding} is a guess from little text; if it is wrong, give read_text_file an encoding"
    )
}

/// The text, with the note that continues it if it was cut. `had_start_byte` is about the call.
fn with_note(excerpt: Excerpt, selection: Selection, had_start_byte: bool, tool: &str) -> String {
    let mut text = excerpt.text;
    if let Some(guessed) = excerpt.guessed {
        add_note(&mut text, &guess_note(&guessed));
    }
    let (what, arguments) = match excerpt.cut {
        None => return text,
        Some(Cut::Before { start, bytes_left }) => (
            format!("the first {} of these lines are left out", size(bytes_left)),
            json!({"startByte": start}),
        ),
        Some(Cut::After {
            line,
            skip,
            bytes_left,
        }) => {
            let mut arguments = json!({"startLine": line});
            // Left as it was, the call's own startByte would skip a part of the next line.
            if skip > 0 || had_start_byte {
                arguments["startByte"] = skip.into();
            }
            if let Selection::Lines { last, .. } = selection
                && last != u64::MAX
            {
                arguments["endLine"] = last.into();
            }
            let what = format!("{} of the file is left", size(bytes_left));
            (what, arguments)
        }
    };
    let note = format!("Cut: {what}. Continue{tool} with {arguments}");
    add_note(&mut text, &note);
    text
}

fn add_note(text: &mut String, note: &str) {
    let gap = if text.ends_with('\n') { "" } else { "\n" };
    text.extend([gap, "[", note, "]"]);
}

async fn excerpt(request: &Request, path: &str, query: &TextQuery) -> Result<Excerpt> {
    let read = async |path: &str| ops::read_text(request, path, query.clone()).await;
    with_lookalike(request, path, read).await
}

pub async fn text(request: &Request, args: Text) -> Result<String> {
    let args = args.continued();
    let query = TextQuery {
        selection: args.selection()?,
        encoding: args.encoding.clone(),
        numbered: args.line_numbers.0,
        max_bytes: request.output_bytes(),
    };
    let mut excerpt = excerpt(request, &args.path, &query).await?;
    // As the official server does, for a tail only.
    if args.tail.0.is_some() {
        excerpt.text = excerpt.text.replace("\r\n", "\n");
    }
    // The official server joins the lines of a head or a tail, with no newline after the last.
    if args.head.0.or(args.tail.0).is_some()
        && excerpt.cut.is_none()
        && excerpt.text.ends_with('\n')
    {
        excerpt.text.pop();
    }
    let had_start_byte = args.start_byte.0.is_some();
    Ok(with_note(excerpt, query.selection, had_start_byte, ""))
}

pub async fn deprecated(request: &Request, args: Bare<Text>) -> Result<String> {
    text(request, args.0).await
}

arguments!(Multiple { paths: List<String> = "" });

pub async fn multiple(request: &Request, args: Multiple) -> Result<String> {
    let all = args.paths.0;
    let mut room = budget(request) - 200;
    if all.is_empty() {
        return Err(Code::InvalidParams.because("paths must list at least one file"));
    }
    ops::queue_reads(request, &all).await?;
    let read = async |path: &str, share: usize| {
        let label = Escaped(clipped(path, 300)).to_string();
        let query = TextQuery {
            selection: Selection::ALL,
            encoding: None,
            numbered: false,
            max_bytes: share
                .saturating_sub(label.len() + 8)
                .max(SMALLEST_SHARE / 2),
        };
        match request.part(excerpt(request, path, &query)).await {
            Ok(excerpt) => {
                let is_cut = excerpt.cut.is_some();
                let text = with_note(excerpt, Selection::ALL, false, " in read_text_file");
                (is_cut, format!("{label}:\n{text}\n"))
            }
            Err(error) => {
                let error = clipped(&error.to_string(), query.max_bytes);
                (false, format!("{label}: Error - {error}"))
            }
        }
    };
    let mut sections = Vec::new();
    while sections.len() < all.len() && (room >= SMALLEST_SHARE || sections.is_empty()) {
        let share = room / (all.len() - sections.len());
        let section = read(&all[sections.len()], share.max(SMALLEST_SHARE)).await;
        room = room.saturating_sub(section.1.len() + 5);
        sections.push(section);
    }
    // What the small files did not use goes to the ones that were cut.
    for (section, path) in sections.iter_mut().zip(&all) {
        let (is_cut, _) = *section;
        if is_cut && room >= SMALLEST_SHARE {
            room += section.1.len();
            *section = read(path, room).await;
            room = room.saturating_sub(section.1.len());
        }
    }
    let read = sections.len();
    let left = all.len() - sections.len();
    let mut sections: Vec<_> = sections.into_iter().map(|(_, section)| section).collect();
    if left > 0 {
        sections.push(format!(
            "[Cut: only the first {read} paths were read. Ask again for the other {left}]"
        ));
    }
    Ok(sections.join("\n---\n"))
}

pub async fn media(request: &Request, args: OnePath) -> Result<Output> {
    let range = Read {
        offset: 0,
        length: MAX_MEDIA_BYTES,
        encoding: Encoding::Bytes,
    };
    let read = async |path: &str| ops::read(request, path, &range, LockOptions::BRIEF).await;
    let Readout { path, chunk, .. } = with_lookalike(request, &args.path, read).await?;
    match chunk.data {
        Data::Bytes(bytes) if chunk.eof => Ok(Output::Binary(Binary {
            uri: file_uri(&path),
            mime_type: mime::for_media(&bytes),
            bytes: bytes.into_vec(),
        })),
        _ => Err(Code::Quota.because(format!(
            "{path} has {}, and a reply can carry {}; ask the user for a smaller version",
            size(chunk.meta.size),
            size(MAX_MEDIA_BYTES as u64)
        ))),
    }
}

/// As JavaScript prints a date, in UTC.
fn date(time: Time) -> String {
    let format = "%a %b %d %Y %H:%M:%S GMT+0000 (Coordinated Universal Time)";
    jiff::Timestamp::from_second(time.seconds)
        .map_or("unknown".into(), |time| time.strftime(format).to_string())
}

pub async fn info(request: &Request, args: OnePath) -> Result<String> {
    let describe = async |path: &str| ops::describe(request, path).await;
    let (meta, facts) = with_lookalike(request, &args.path, describe).await?;
    let mut lines = vec![
        format!("size: {}", meta.size),
        format!("created: {}", date(meta.created.unwrap_or(meta.modified))),
        format!("modified: {}", date(meta.modified)),
        format!("accessed: {}", date(meta.accessed)),
        format!("isDirectory: {}", meta.kind == Kind::Folder),
        format!("isFile: {}", meta.kind == Kind::File),
        format!("permissions: {:03o}", meta.mode & 0o777),
        format!("hardLinks: {}", meta.links),
    ];
    match facts {
        Some(Some(facts)) => {
            lines.push(format!("lines: {}", facts.lines));
            let encoding = Escaped(clipped(&facts.encoding, 40));
            lines.push(format!("encoding: {encoding}"));
            if facts.is_weak_guess {
                lines.push(format!("encodingNote: {}", guess_note(&facts.encoding)));
            }
        }
        Some(None) => lines.push("encoding: binary".into()),
        None => {}
    }
    lines.extend((meta.kind == Kind::File).then(|| format!("version: {}", meta.exact_version())));
    Ok(lines.join("\n"))
}
