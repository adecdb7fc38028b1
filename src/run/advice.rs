//! What the sandbox refused a command or a host, and the flag that would allow it.

use std::collections::{BTreeSet, VecDeque};

use crate::config::{Policy, server};
use crate::policy::{AbsPath, FileKind, Reason, Rule, decide_read};
use crate::util::escape::clipped;
use crate::wire::command::{Denial, Output};

/// Programs try many paths that they can do without, so the latest count.
const MAX_ADVISED: usize = 6;
/// A program must not be able to push older records out of the log.
const MAX_LOGGED: usize = 1000;
const MAX_REASON_BYTES: usize = 1000;
/// No flag should open these, and what is missing there is rarely the cause.
const NEVER_ADVISED: [&str; 3] = ["/proc", "/sys", "/dev"];

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Refusal {
    Network,
    Read(AbsPath),
    Write(AbsPath),
    /// In a grant, but not to be read.
    Hidden(AbsPath),
    /// A write to a granted file itself.
    Change(AbsPath),
    Processes,
}

#[derive(Default)]
pub struct Refusals {
    latest: VecDeque<Refusal>,
    /// Each is logged once.
    seen: BTreeSet<Refusal>,
    unlogged: Vec<Refusal>,
}

impl Refusals {
    pub fn note(&mut self, refusal: Refusal) {
        if let Refusal::Read(path) | Refusal::Write(path) = &refusal {
            let path = path.as_path();
            if NEVER_ADVISED.iter().any(|top| path.starts_with(top))
                && !path.starts_with("/dev/shm")
            {
                return;
            }
        }
        if self.seen.len() < MAX_LOGGED && self.seen.insert(refusal.clone()) {
            self.unlogged.push(refusal.clone());
        }
        self.latest.retain(|known| *known != refusal);
        self.latest.push_front(refusal);
        self.latest.truncate(MAX_ADVISED);
    }

    /// The supervisor hears nothing of a deletion, a move or a new link. But `rm`, `mv` and their
    /// like name the path that they were refused.
    pub fn note_output(&mut self, output: &Output, grant: &AbsPath) {
        let text = [&output.start[..], &output.end[..]].concat();
        let inside = format!("{grant}/");
        let is_refusal = |line: &str| {
            let has_error = line.ends_with("Permission denied") || line.ends_with("not permitted");
            has_error && line.contains(&inside)
        };
        let is_known = self
            .latest
            .iter()
            .any(|it| matches!(it, Refusal::Change(_)));
        if !is_known && String::from_utf8_lossy(&text).lines().any(is_refusal) {
            self.note(Refusal::Change(grant.clone()));
        }
    }

    /// The lines for a reply, for what has been refused since the last call.
    pub fn take_advice(&mut self, policy: &Policy) -> Vec<String> {
        todo!()
    }

    /// What the log has not been told yet.
    pub fn take_unlogged(&mut self, policy: &Policy) -> Vec<Denial> {
        todo!()
    }

    pub fn advice(&self, policy: &Policy, mirror: &AbsPath) -> Vec<String> {
        let advise = |refusal: &Refusal| refusal.advice(policy, Some(mirror));
        self.latest.iter().filter_map(advise).collect()
    }

    /// Those that are new since the last call. A host has no mirror.
    pub fn take_denials(&mut self, policy: &Policy, mirror: Option<&AbsPath>) -> Vec<Denial> {
        let is_last = self.seen.len() == MAX_LOGGED && !self.unlogged.is_empty();
        let describe = |refusal: Refusal| {
            let reason = clipped(&refusal.advice(policy, mirror)?, MAX_REASON_BYTES);
            let path = refusal.path().cloned();
            Some(Denial { path, reason })
        };
        let mut denials = Vec::from_iter(self.unlogged.drain(..).filter_map(describe));
        denials.extend(is_last.then(|| Denial {
            path: None,
            reason: format!("it was refused {MAX_LOGGED} paths, and further ones are not logged"),
        }));
        denials
    }
}

impl Refusal {
    fn path(&self) -> Option<&AbsPath> {
        use Refusal::*;
        match self {
            Network | Processes => None,
            Read(path) | Write(path) | Hidden(path) | Change(path) => Some(path),
        }
    }

    /// `None` for the folders above the work, which many tools search.
    fn advice(&self, policy: &Policy, mirror: Option<&AbsPath>) -> Option<String> {
        let is_above_work = |path: &AbsPath| {
            let mut tops = policy.entries.iter().map(|entry| &entry.path);
            mirror.is_some_and(|mirror| path.covers(mirror))
                || tops.any(|top| path.strictly_covers(top))
        };
        let mut warning = "";
        if let Refusal::Read(path) | Refusal::Write(path) | Refusal::Hidden(path) = self
            && let Err(reason) = decide_read(&policy.rules, path, FileKind::Unknown)
        {
            if is_above_work(path) {
                return None;
            }
            let is_own = matches!(reason, Reason::Rule(Rule::OwnFiles));
            if is_own || matches!(self, Refusal::Hidden(_)) {
                return Some(reason.explain(path));
            }
            // Outside the grants, lifting a pattern would not help. Only a flag does.
            if let Err(forbidden) = server::check_readable(policy, "--command-read", path) {
                return Some(forbidden);
            }
            warning = ", which may be a secret";
        }
        let allow = "the user can allow that with";
        Some(match self {
            Refusal::Read(path) if is_above_work(path) => return None,
            Refusal::Network => {
                format!("it has no network, not even loopback; {allow} --command-net")
            }
            Refusal::Read(path) => {
                format!("it could not read or run {path}{warning}; {allow} --command-read")
            }
            Refusal::Write(path) if is_above_work(path) || path.as_path() == "/tmp" => {
                format!("it could not write in {path}; use $TMPDIR")
            }
            Refusal::Write(path) => {
                format!("it could not write to {path}{warning}; {allow} --command-write")
            }
            Refusal::Hidden(path) => format!("reading {path} is not granted"),
            // Hosts look there by themselves.
            Refusal::Processes if mirror.is_none() => return None,
            Refusal::Processes => {
                "it cannot list processes; use `jobs` or `$!`, since none outlives its command"
                    .into()
            }
            Refusal::Change(path) if path.ancestors().any(|it| it.name() == b".git") => format!(
                "it could not write to {path}: .git is read-only to a command, so leave staging, \
                 commits and branches to the user; plain `mv`, `git show HEAD:FILE >FILE` and \
                 `git apply` work"
            ),
            Refusal::Change(path) if mirror.is_none() => {
                format!("it could not write to {path}: a host changes files with grantfs's tools")
            }
            Refusal::Change(path) => format!(
                "it could not write to {path}: real paths and installed packages are \
                 read-only to a command, so use paths relative to cwd"
            ),
        })
    }
}
