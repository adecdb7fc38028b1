//! A record in words, escaped.

use std::fmt::{self, Display};

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::audit::record::Record;
use crate::policy::AbsPath;
use crate::run::git::summary::is_own_file;
use crate::undo::store::format::{MAX_LOGGED_PATHS, UNDO_VERB};
use crate::util::escape::Escaped;
use crate::util::phrases::{counted, some_of};

const MAX_PATHS: usize = 8;

/// A stored time on the user's clock. `format` is as for `strftime`.
pub fn local_time(stored: &str, format: &str) -> String {
    match stored.parse::<Timestamp>() {
        Ok(time) => TimeZone::system()
            .to_datetime(time)
            .strftime(format)
            .to_string(),
        Err(_) => Escaped(stored).to_string(),
    }
}

/// Its paths, and the work tree of those that are left out. A refusal names any path.
fn without_gits_files<'a>(record: &'a Record) -> (Vec<&'a AbsPath>, Option<AbsPath>) {
    let is_by_command = match record.event {
        "changed" => true,
        "intent" => matches!(&*record.what, "change" | UNDO_VERB),
        "request" => record.what.contains("undo"),
        _ => false,
    };
    let paths = record.paths.iter();
    let (own, others): (Vec<_>, _) = paths.partition(|it| is_by_command && is_own_file(it));
    (others, own.first().and_then(|path| path.above_git()))
}

/// A record on one line, without its time and session.
pub struct Words<'a>(pub &'a Record<'a>);

impl Display for Words<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let record = self.0;
        let event = match record.event {
            "intent" => "change",
            other => other,
        };
        write!(f, "{:8}", Escaped(event).to_string())?;
        let operations = record.operations.join(",");
        // What grantfs decided comes before the paths, which a peer chooses.
        let words = [
            record.id,
            Some(&*record.what),
            Some(&*operations),
            record.outcome,
        ];
        for word in words.into_iter().flatten().filter(|word| !word.is_empty()) {
            write!(f, " {}", Escaped(word))?;
        }
        if let Some(by) = record.by {
            write!(f, " by {}", Escaped(by))?;
        }
        if let Some(uid) = record.uid {
            write!(f, " (uid {uid})")?;
        }
        let (paths, repository) = without_gits_files(record);
        if let Some(top) = repository.filter(|_| paths.is_empty()) {
            write!(f, " the repository {top}")?;
        }
        match (record.event, &*record.what, &paths[..]) {
            (_, _, []) | ("ask", _, [_]) => {}
            (_, "move" | "copy", [from, to]) => write!(f, " {from} to {to}")?,
            (_, _, [only]) => write!(f, " {only}")?,
            ("intent", _, all) if record.paths.len() == MAX_LOGGED_PATHS => {
                let first = Vec::from_iter(all.iter().take(MAX_PATHS).map(ToString::to_string));
                write!(f, " {} and many more", first.join(", "))?
            }
            (_, _, all) => write!(f, " {}", some_of(all.iter().take(MAX_PATHS), all.len()))?,
        }
        if let Some(host) = record.host.filter(|_| record.event != "ask") {
            write!(f, " {}", Escaped(host))?;
        }
        if let Some(bytes) = record.bytes {
            write!(f, " ({})", counted(bytes as usize, "byte"))?;
        }
        match (record.event, record.count) {
            (_, None) | ("intent", Some(1)) => {}
            ("intent", Some(count)) => write!(f, " ({count} entries)")?,
            ("traffic", Some(count)) => {
                let connections = counted(count as usize, "connection");
                let sent = counted(record.sent.unwrap_or(0) as usize, "byte");
                let received = record.received.unwrap_or(0);
                write!(f, " ({connections}, {sent} sent, {received} received)")?
            }
            ("repeated", Some(count)) if record.host.is_some() => {
                write!(f, " (denied {})", counted(count as usize, "more time"))?
            }
            ("repeated", Some(count)) => write!(f, " (denied again, {count} in a row)")?,
            ("gap", Some(count)) => write!(f, " ({count} records could not be written)")?,
            ("rotate", Some(count)) => write!(f, " (kept from record {count})")?,
            (_, Some(count)) => write!(f, " ({count})")?,
        }
        if let Some(arguments) = record.arguments {
            write!(f, " {}", Escaped(arguments.get()))?;
        }
        if !record.undoes.is_empty() {
            let (shown, rest) = record.undoes.split_at(record.undoes.len().min(MAX_PATHS));
            let more = if rest.is_empty() { "" } else { ", ..." };
            write!(f, " (undoes {}{more})", Escaped(shown.join(", ")))?;
        }
        match (record.event, &record.detail) {
            (_, None) => Ok(()),
            ("intent", Some(why)) => write!(f, " - cannot be undone: {}", Escaped(why)),
            ("peer", Some(name)) => write!(f, " \"{}\"", Escaped(name)),
            (_, Some(detail)) => write!(f, " - {}", Escaped(detail)),
        }?;
        if let Some(version) = record.version {
            write!(f, ", grantfs {}", Escaped(version))?;
        }
        match &record.reason {
            Some(reason) => write!(f, " - reason: \"{}\"", Escaped(reason)),
            None => Ok(()),
        }
    }
}
