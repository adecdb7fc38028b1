//! Which records the user asked for.

use jiff::Timestamp;
use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;

use super::Args;
use crate::audit::record::Record;
use crate::cli::Stop;
use crate::config::{Dirs, absolute, dirs, units};
use crate::policy::AbsPath;
use crate::util::timestamp;

pub struct Filter {
    /// As it was typed, and with links resolved.
    path: Option<[AbsPath; 2]>,
    since: Option<String>,
    until: Option<String>,
    only_changes: bool,
    only_refusals: bool,
}

/// A duration ago, or a time, which is local unless it names its offset.
pub fn moment(text: &str) -> Result<Timestamp, String> {
    let text = text.trim();
    let local = |time: DateTime| TimeZone::system().to_timestamp(time).ok();
    // A bare number would be taken for an hour, and `14:30:00` for a duration.
    let today = || {
        let date = TimeZone::system().to_datetime(Timestamp::now()).date();
        local(date.to_datetime(text.parse::<Time>().ok()?))
    };
    let ago = || {
        Timestamp::now()
            .checked_sub(units::duration(text.trim_end_matches("ago")).ok()?)
            .ok()
    };
    let moment = text.parse().ok().or_else(|| local(text.parse().ok()?));
    moment
        .or_else(|| if text.contains(':') { today() } else { ago() })
        .ok_or_else(|| {
            "write a time like 14:30 or 2026-03-01T14:30, or a duration ago like 2h".into()
        })
}

impl Filter {
    pub fn new(args: &Args, dirs: &Dirs) -> Result<Filter, Stop> {
        let path = args
            .path
            .as_ref()
            .map(|path| absolute(path, dirs.home.as_ref()));
        let path = path.transpose().map_err(Stop::Usage)?;
        Ok(Filter {
            path: path.map(|path| [AbsPath::from_path(&path), dirs::real(&path)]),
            since: args.since.map(timestamp),
            until: args.until.map(timestamp),
            only_changes: args.changes,
            only_refusals: args.denied,
        })
    }

    pub fn accepts(&self, record: &Record) -> bool {
        // Deleting or moving a folder names only the folder.
        let concerns = |wanted: &AbsPath| {
            record
                .paths
                .iter()
                .any(|path| wanted.covers(path) || record.is_change() && path.covers(wanted))
        };
        // A command's many paths would bury the changes, unless the user is looking for one.
        let names_changed_path = record.event == "changed" && self.path.is_some();
        (!self.only_changes || record.is_change() || names_changed_path)
            && (!self.only_refusals || record.is_refusal())
            && self
                .since
                .as_deref()
                .is_none_or(|since| record.time >= since)
            && self
                .until
                .as_deref()
                .is_none_or(|until| record.time <= until)
            && self
                .path
                .as_ref()
                .is_none_or(|spellings| spellings.iter().any(concerns))
    }
}
