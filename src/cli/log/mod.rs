//! `grantfs log`: the flags, and the loop that prints records.

mod check;
pub(super) mod diff;
pub(super) mod filter;
mod merge;
mod notify;
mod printer;
pub(super) mod words;

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;

use self::filter::Filter;
use self::merge::Merge;
use self::notify::Notifier;
use self::printer::Printer;
use super::{Stop, reported_unless, session_id};
use crate::audit::reader;
use crate::audit::record::Record;
use crate::config::Dirs;
use crate::util::escape::Escaped;

const FOLLOW_INTERVAL: Duration = Duration::from_millis(200);
const LISTING_FLAGS: [&str; 10] = [
    "user", "denied", "json", "path", "since", "until", "changes", "last", "follow", "notify",
];
const EXAMPLES: &str = "Examples:
  grantfs log --changes --since 2h --path src
  grantfs log --diff 3fa85f6457-c2
  grantfs log --follow --notify --last 10";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Print the stored records, one JSON object a line
    #[arg(long)]
    json: bool,
    /// Only this session
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// Only records about this path or what is beneath it, and changes to the folders above it
    #[arg(long, value_name = "PATH")]
    path: Option<PathBuf>,
    /// Only from this time on: 14:30, 2026-03-01, "2026-03-01 14:30", or a duration ago such as 2h
    #[arg(long, value_name = "TIME", value_parser = filter::moment)]
    since: Option<Timestamp>,
    /// Only up to this time
    #[arg(long, value_name = "TIME", value_parser = filter::moment, conflicts_with = "follow")]
    until: Option<Timestamp>,
    /// Only changes to files, with the ids that --diff and `grantfs undo` take
    #[arg(long)]
    changes: bool,
    /// Only refusals: by the policy, a limit or you
    #[arg(long, conflicts_with = "changes")]
    denied: bool,
    /// Only the sessions of this user of a gateway
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Only the last N of the records that match
    #[arg(long, short = 'n', value_name = "N")]
    last: Option<usize>,
    /// Go on printing records as they are written
    #[arg(long, short)]
    follow: bool,
    /// With --follow, raise a desktop notification for each new question and alert
    #[arg(long, requires = "follow")]
    notify: bool,
    /// Show what this change did
    #[arg(long, value_name = "CHANGE")]
    #[arg(conflicts_with_all = LISTING_FLAGS, conflicts_with = "session")]
    diff: Option<String>,
    /// Check the hash chains; exit 1 if a record was altered, removed or reordered
    #[arg(long, conflicts_with_all = LISTING_FLAGS, conflicts_with = "diff")]
    verify: bool,
}

pub fn run(args: &Args) -> Result<(), Stop> {
    let dirs = Dirs::find()?;
    if let Some(change) = &args.diff {
        return diff::print(&dirs.state, change);
    }
    let all = || {
        reader::sessions(&dirs.state).map_err(|error| format!("the logs cannot be read: {error}"))
    };
    let sessions = || match &args.session {
        Some(only) => Ok([only.clone()].into()),
        None => all(),
    };
    if let Some(only) = &args.session
        && !all()?.contains(session_id(only)?)
    {
        return Err(format!("there is no session {only}; `grantfs log` has the ids").into());
    }
    if args.verify {
        return check::run(&dirs.state, &sessions()?);
    }

    let filter = Filter::new(args, &dirs)?;
    let mut notifier = args.notify.then(Notifier::find).transpose()?;
    let mut merge = Merge::new(&dirs.state, args.user.as_deref());
    let mut printer = Printer::new(args.json, &dirs.state);
    merge.refresh(sessions()?);
    print_so_far(&mut merge, &filter, args.last, &mut printer);
    if !args.follow {
        if let Some(user) = args.user.as_ref().filter(|_| !merge.has_found_user) {
            return Err(format!("no log is of a gateway user {}", Escaped(user)).into());
        }
        return reported_unless(!merge.is_incomplete);
    }
    loop {
        std::thread::sleep(FOLLOW_INTERVAL);
        merge.refresh(sessions()?);
        merge.drain(|record, line| {
            if filter.accepts(record) {
                if let Some(notifier) = &mut notifier {
                    notifier.consider(record);
                }
                printer.print(record, line);
            }
        });
        printer.flush();
    }
}

fn print_so_far(merge: &mut Merge, filter: &Filter, last: Option<usize>, out: &mut Printer) {
    let mut held = VecDeque::new();
    merge.drain(|record, line| match last {
        _ if !filter.accepts(record) => {}
        None => out.print(record, line),
        Some(last) => {
            held.push_back(line.to_vec());
            held.drain(..held.len().saturating_sub(last));
        }
    });
    for line in &held {
        if let Ok(record) = Record::parse(line) {
            out.print(&record, line);
        }
    }
    out.flush();
}
