//! Which records the user asked for.

use jiff::Timestamp;
use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;

use super::Args;
use crate::audit::record::Record;
use crate::cli::{Stop, locate};
use crate::config::{Dirs, dirs, units};
use crate::policy::AbsPath;
use crate::util::timestamp;

pub struct Filter {
    /// As it was typed, and with links resolved.
    path: Option<[AbsPath; 2]>,
    since: Option<String>,
    until: Option<String>,
    only_changes: bool,
    only_refusals: bool,
    is_json: bool,
}

/// A duration ago, or a time, which is local unless it names its offset.
pub fn moment(text: &str) -> Result<Timestamp, String> {
    let text = text.trim();
    let (zone, now) = (TimeZone::system(), Timestamp::now());
    let moment = if let Ok(exact) = text.parse() {
        Some(exact)
    } else if let Ok(local) = text.parse::<DateTime>() {
        zone.to_timestamp(local).ok()
    } else if text.contains(':') {
        // A bare number would be taken for an hour, and `14:30:00` for a duration.
        let today = zone.to_datetime(now).date();
        let time = text.parse::<Time>().ok();
        time.and_then(|time| zone.to_timestamp(today.to_datetime(time)).ok())
    } else {
        let ago = units::duration(text.trim_end_matches("ago")).ok();
        ago.and_then(|ago| now.checked_sub(ago).ok())
    };
    moment.ok_or("write a time like 14:30 or 2026-03-01T14:30, or a duration ago like 2h".into())
}

impl Filter {
    pub fn new(args: &Args, dirs: &Dirs) -> Result<Filter, Stop> {
        let path = args.path.as_ref().map(|path| locate(path, dirs));
        let path = path.transpose()?;
        Ok(Filter {
            path: path.map(|path| [AbsPath::from_path(&path), dirs::real(&path)]),
            since: args.since.map(timestamp),
            until: args.until.map(timestamp),
            only_changes: args.changes,
            only_refusals: args.denied,
            is_json: args.json,
        })
    }

    pub fn accepts(&self, record: &Record) -> bool {
        // Deleting or moving a folder names only the folder.
        let concerns = |wanted: &AbsPath| {
            let mut paths = record.paths.iter();
            paths.any(|path| wanted.covers(path) || record.is_change() && path.covers(wanted))
        };
        // A command's many paths would bury the changes, unless the user is looking for one.
        let names_changed_path = record.event == "changed" && self.path.is_some();
        // A program expects one record for each change.
        let tells_of_git = record.event == "changed" && record.what == "git" && !self.is_json;
        let (since, until) = (self.since.as_deref(), self.until.as_deref());
        let spellings = self.path.as_ref();
        (!self.only_changes || record.is_change() || names_changed_path || tells_of_git)
            && (!self.only_refusals || record.is_refusal())
            && since.is_none_or(|since| record.time >= since)
            && until.is_none_or(|until| record.time <= until)
            && spellings.is_none_or(|both| both.iter().any(concerns))
    }
}
