//! What the sandbox refused a command, and the flag that would allow it.

use std::collections::VecDeque;

use crate::policy::{AbsPath, FileKind, Policy, Reason, Rule, decide_read, server};

/// Programs try many paths that they can do without, so the latest count.
const MAX_KEPT: usize = 6;
/// No flag should open these, and what is missing there is rarely the cause.
const NEVER_ADVISED: [&str; 3] = ["/proc", "/sys", "/dev"];

#[derive(PartialEq)]
pub enum Refusal {
    Network,
    Read(AbsPath),
    Write(AbsPath),
    /// In a grant, but not to be read.
    Hidden(AbsPath),
    /// A write to a granted file itself.
    Change(AbsPath),
}

#[derive(Default)]
pub struct Refusals(VecDeque<Refusal>);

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
        self.0.retain(|known| *known != refusal);
        self.0.push_front(refusal);
        self.0.truncate(MAX_KEPT);
    }

    /// `mirror` is where the command ran. The folders above it are searched by many tools.
    pub fn advice(&self, policy: &Policy, mirror: &AbsPath) -> Vec<String> {
        let is_above_work = |path: &AbsPath| {
            path.covers(mirror)
                || policy
                    .entries
                    .iter()
                    .any(|entry| path.strictly_covers(&entry.path))
        };
        let advise = |refusal: &Refusal| {
            let mut warning = "";
            if let Refusal::Read(path) | Refusal::Write(path) | Refusal::Hidden(path) = refusal
                && let Err(reason) = decide_read(&policy.rules, path, FileKind::Unknown)
            {
                if is_above_work(path) {
                    return None;
                }
                let is_own = matches!(reason, Reason::Rule(Rule::OwnFiles));
                if is_own || matches!(refusal, Refusal::Hidden(_)) {
                    return Some(reason.explain(path));
                }
                // Outside the grants, lifting a pattern would not help. Only a flag does.
                if let Err(forbidden) = server::check_readable(policy, "--command-read", path) {
                    return Some(forbidden);
                }
                warning = ", which may be a secret";
            }
            Some(match refusal {
                Refusal::Read(path) if is_above_work(path) => return None,
                Refusal::Network => "it has no network, not even loopback; the user can allow that with --command-net".into(),
                Refusal::Read(path) => format!("it could not read or run {path}{warning}; the user can allow that with --command-read"),
                Refusal::Write(path) if is_above_work(path) || path.as_path() == "/tmp" => {
                    format!("it could not write in {path}; use $TMPDIR")
                }
                Refusal::Write(path) => format!("it could not write to {path}{warning}; the user can allow that with --command-write"),
                Refusal::Hidden(path) => format!("reading {path} is not granted"),
                Refusal::Change(path) => format!(
                    "it could not write to {path}: real paths, .git and installed packages are \
                     read-only to a command, so use paths relative to cwd"
                ),
            })
        };
        self.0.iter().filter_map(advise).collect()
    }
}
