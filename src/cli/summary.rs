//! What `grantfs run` says when it ends: what was changed, and what was refused.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

use super::effect::{self, Pair, Sorter, relative};
use super::undo::project::working_folder;
use crate::audit::reader::LogReader;
use crate::audit::record::{ROUTINE, Record, UNGRANTED};
use crate::policy::AbsPath;
use crate::policy::hosts::{Endpoint, HostName, HostPattern};
use crate::run::advice::is_logged_probe;
use crate::run::packages;
use crate::state::scope::Scope;
use crate::undo::Purpose;
use crate::undo::store::history::History;
use crate::util::escape::{Escaped, clipped};
use crate::util::phrases::some_of;

/// The user is waiting for the prompt. After this, the changes are not counted.
const MAX_WAIT: Duration = Duration::from_secs(2);
const MAX_NAMES: usize = 4;
const MAX_NAME_BYTES: usize = 80;
/// Past this many, different refusals are no longer counted.
const MAX_REFUSALS: usize = 10_000;

/// Call it once the session has ended.
pub fn print(session: &str, state: &Path) {
    let folder = working_folder().unwrap_or_else(|_| AbsPath::root());
    let history = History::of(state, session);
    let (sender, receiver) = mpsc::channel();
    let seen_from = folder.clone();
    let _ = std::thread::Builder::new().spawn(move || sender.send(changes(&history, &seen_from)));
    let refused = refusals(session, state, &folder);
    let changed = match receiver.recv_timeout(MAX_WAIT) {
        Ok(Ok(lines)) => lines,
        Ok(Err(error)) => vec![format!("the changes cannot be read: {error}")],
        Err(_) => vec!["too much was changed to count it now".into()],
    };
    for line in changed.iter().chain(&refused) {
        tracing::info!("{line}");
    }
    if !refused.is_empty() {
        tracing::info!("`grantfs log --denied --session {session}` says why, and what allows it");
    }
    if !changed.is_empty() {
        tracing::info!("`grantfs review` shows the changes, and takes back those that you untick");
    }
}

fn listed_names(names: impl Iterator<Item = String>, count: usize) -> String {
    let first = names.take(MAX_NAMES);
    some_of(first.map(|name| clipped(&name, MAX_NAME_BYTES)), count)
}

fn name(path: &AbsPath, folder: &AbsPath) -> String {
    match folder.strictly_covers(path) {
        true => Escaped(relative(path, folder)).to_string(),
        false => path.to_string(),
    }
}

fn file_name(pair: &Pair, folder: &AbsPath) -> String {
    let new = name(&pair.new.path, folder);
    match pair.is_move() {
        true => format!("{new} (from {})", name(&pair.old.path, folder)),
        false => new,
    }
}

fn changes(history: &History, folder: &AbsPath) -> io::Result<Vec<String>> {
    let changes = history.since(0)?;
    let (mut differences, summary) = effect::shown(&changes, Purpose::Count, &[]);
    differences.retain(|_, each| !each.is_same);
    let overview = Sorter::new(&changes).sort(&differences, &[]);
    let listed = &overview.listed;
    let files = listed.files.iter().map(|pair| file_name(pair, folder));
    let folders = (listed.empty_folders.iter()).map(|each| name(&each.path, folder));
    let count = listed.files.len() + listed.empty_folders.len();
    let mut lines = Vec::new();
    if count > 0 {
        let names = listed_names(files.chain(folders), count);
        lines.push(format!("{}: {names}", listed.tally()));
    }
    let ignored = overview.ignored_lines(folder);
    lines.extend(ignored.iter().take(MAX_NAMES).cloned());
    if ignored.len() > MAX_NAMES {
        let more = ignored.len() - MAX_NAMES;
        lines.push(format!("and files in {more} more ignored folders"));
    }
    let git = effect::git::lines(&summary, folder, &[]);
    lines.extend(git.iter().take(MAX_NAMES).cloned());
    if git.len() > MAX_NAMES {
        lines.push(format!("and git in {} more folders", git.len() - MAX_NAMES));
    }
    Ok(lines)
}

fn refusals(session: &str, state: &Path, folder: &AbsPath) -> Vec<String> {
    let granted = Scope::read(state, session).map_or(Vec::new(), |scope| scope.changeable);
    let mut log = LogReader::new(state, session);
    let mut line = Vec::new();
    // A host looks for its settings in many places, so refusals in the project come first.
    let mut refused = BTreeSet::new();
    let mut hosts = BTreeSet::new();
    while refused.len() + hosts.len() < MAX_REFUSALS && log.next_line(&mut line).unwrap_or(false) {
        let Ok(record) = Record::parse(&line) else {
            continue;
        };
        if let ("grant", Some(host)) = (record.event, record.host) {
            hosts.remove(host);
        }
        if !record.is_refusal() {
            continue;
        }
        if let Some(path) = record.paths.first() {
            if is_logged_probe(path, record.detail.as_deref().unwrap_or_default()) {
                continue;
            }
            let is_outside = !granted.iter().any(|grant| grant.covers(path));
            refused.insert((is_outside, name(path, folder)));
        } else if let Some(host) = record.host {
            match record.outcome {
                // Answers and repeats only add to a denial, and may come after a grant.
                _ if record.event != "denial" => {}
                Some(UNGRANTED) => hosts.extend(flag_value(host)),
                Some(ROUTINE) => {}
                _ => _ = refused.insert((true, Escaped(host).to_string())),
            }
        } else if let Some(detail) = &record.detail {
            let what = detail.split([':', ';']).next().unwrap_or(detail);
            refused.insert((true, Escaped(what).to_string()));
        }
    }
    let count = refused.len();
    let names = listed_names(refused.into_iter().map(|(_, name)| name), count);
    let mut lines = Vec::from_iter((count > 0).then(|| format!("refused: {names}")));
    if !hosts.is_empty() {
        let names = listed_names(hosts.iter().cloned(), hosts.len());
        let flags = hosts.iter().take(MAX_NAMES);
        let flags = Vec::from_iter(flags.map(|host| format!("--net {host}"))).join(" ");
        let mut parsed = hosts.iter().flat_map(|host| HostName::parse(host));
        let or_all = match parsed.any(|host| packages::is_public(&host)) {
            true => ", or --net @packages for your package registries",
            false => "",
        };
        lines.push(format!(
            "refused to connect to {names}; to allow that, add {flags}{or_all}"
        ));
    }
    lines
}

/// What `--net` needs for a logged `HOST:PORT`.
fn flag_value(logged: &str) -> Option<String> {
    let HostPattern { host, port, .. } = HostPattern::parse(logged).ok()?;
    Some(HostPattern::of(&Endpoint { host, port: port? }).to_string())
}
