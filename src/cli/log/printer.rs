//! Prints records in bulk.

use std::io::{self, BufWriter, Stdout, Write};
use std::path::Path;

use super::words::{Words, local_time};
use crate::audit::record::Record;
use crate::audit::writer::escape_invisible;
use crate::cli::output::give_up;
use crate::state::SESSIONS_FOLDER;
use crate::undo::store::format::parse_change_id;
use crate::undo::store::undone::{Progress, Undone};
use crate::util::escape::Escaped;

pub struct Printer {
    out: BufWriter<Stdout>,
    json: bool,
    undone: Undone,
    /// The last second that was printed, as stored and as shown. Most records share theirs.
    second: (String, String),
}

impl Printer {
    pub fn new(json: bool, state: &Path) -> Printer {
        Printer {
            out: BufWriter::with_capacity(64 * 1024, io::stdout()),
            json,
            undone: Undone::new(&state.join(SESSIONS_FOLDER)),
            second: Default::default(),
        }
    }

    pub fn print(&mut self, record: &Record, stored: &[u8]) {
        self.write(record, stored)
            .unwrap_or_else(|error| give_up(error));
    }

    fn write(&mut self, record: &Record, stored: &[u8]) -> io::Result<()> {
        if self.json {
            // The writer has escaped it, unless somebody else wrote it.
            let mut line = stored.to_vec();
            if !stored.is_ascii() || stored.contains(&0x7f) {
                escape_invisible(&mut line);
            }
            self.out.write_all(&line)?;
            return self.out.write_all(b"\n");
        }
        let second = record.time.split('.').next().unwrap_or_default();
        if self.second.0 != second {
            self.second = (second.into(), local_time(record.time, "%F %T"));
        }
        let marks = self.undo_marks(record);
        let (time, session) = (&self.second.1, Escaped(record.session));
        writeln!(self.out, "{time}  {session}  {}{marks}", Words(record))
    }

    /// For a change, what has been taken back of it.
    fn undo_marks(&mut self, record: &Record) -> String {
        let change = record.id.filter(|_| record.event == "intent");
        let Some((session, number)) = change.and_then(parse_change_id) else {
            return String::new();
        };
        let mark = |(undo, progress)| match progress {
            Progress::InPart => format!(" [undone in part by {}]", Escaped(undo)),
            _ => format!(" [undone by {}]", Escaped(undo)),
        };
        let undos = self.undone.standing_undos(session, number);
        undos.into_iter().map(mark).collect()
    }

    pub fn flush(&mut self) {
        self.out.flush().unwrap_or_else(|error| give_up(error));
    }
}
