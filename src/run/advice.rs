//! What the sandbox refused a command or a host, and the way out.

use std::collections::{BTreeSet, VecDeque};

use crate::config::{Policy, server};
use crate::policy::path::components;
use crate::policy::{AbsPath, FileKind, decide_read};
use crate::util::escape::clipped;
use crate::wire::command::Denial;

/// Programs try many paths that they can do without, so the latest count.
const MAX_ADVISED: usize = 6;
const MAX_KEPT: usize = 64;
/// A program must not be able to push older records out of the log.
const MAX_LOGGED: usize = 1000;
const MAX_REASON_BYTES: usize = 1000;
/// No flag should open these, and what is missing there is rarely the cause.
const NEVER_ADVISED: [&str; 3] = ["/proc", "/sys", "/dev"];
const CARGO_LOCKS: [&[u8]; 2] = [b".package-cache", b".global-cache"];
/// It tries no connection then, so only these words show what it lacked.
const CARGO_OFFLINE: [&str; 2] = ["you're using offline mode", "but --offline was specified"];
/// Programs look here for settings that they can do without.
const PROBED: [&str; 4] = ["/etc", "/run", "/var/lib", "/var/cache"];
const OWN_SOCKETS: &str = "no flag opens the Unix sockets of programs outside the sandbox, so start \
    a server of your own, or leave that to the user";
const UNREADABLE: &str = "it could not read or run";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Refusal {
    /// An IP socket that is not TCP.
    Datagrams,
    /// Another program listens there.
    LocalPort(u16),
    /// A socket's own address is not on loopback.
    OuterAddress,
    /// One that no flag allows.
    SocketKind,
    /// A Unix socket of another program.
    Socket(AbsPath),
    AbstractSocket,
    /// Outside the policy.
    Read(AbsPath),
    Write(AbsPath),
    /// `/tmp` or its like, as a whole.
    SharedFolder(AbsPath),
    /// With a sentence that names the cause and the way out.
    Explained(AbsPath, String),
    Debugger,
}

#[derive(Default)]
pub struct Refusals {
    /// The latest first, and one for each cause.
    latest: VecDeque<Refusal>,
    /// The same for those that a program has probably passed over.
    probes: VecDeque<Refusal>,
    /// Each is logged once.
    seen: BTreeSet<Refusal>,
    unlogged: Vec<Refusal>,
}

fn is_in_any(tops: &[&str], path: &AbsPath) -> bool {
    tops.iter().any(|top| path.as_path().starts_with(top))
}

fn is_bytecode(path: &AbsPath) -> bool {
    components(path.bytes()).any(|name| name == b"__pycache__")
}

/// Outside the policy, what every build tries and does without. It is neither logged nor explained.
fn is_routine(path: &AbsPath) -> bool {
    let is_cargos_lock = CARGO_LOCKS
        .iter()
        .any(|start| path.name().starts_with(start));
    let is_kernels = is_in_any(&NEVER_ADVISED, path) && !is_in_any(&["/dev/shm"], path);
    is_kernels || is_cargos_lock || is_bytecode(path)
}

/// Whether a refusal in the log is of a look for settings. A write or a likely secret is not.
pub fn is_logged_probe(path: &AbsPath, reason: &str) -> bool {
    is_in_any(&PROBED, path) && reason.starts_with(&format!("{UNREADABLE} {path};"))
}

/// Many tools search the folders above their work.
fn is_above_work(policy: &Policy, path: &AbsPath) -> bool {
    let mut entries = policy.entries.iter();
    entries.any(|entry| path.strictly_covers(&entry.path))
}

impl Refusals {
    pub fn note(&mut self, refusal: Refusal) {
        if let Refusal::Read(path) | Refusal::Write(path) = &refusal
            && is_routine(path)
        {
            return;
        }
        // The C library tries a datagram socket at each lookup, to sort the addresses.
        let is_logged = !matches!(refusal, Refusal::Datagrams | Refusal::SocketKind);
        if is_logged && self.seen.len() < MAX_LOGGED && self.seen.insert(refusal.clone()) {
            self.unlogged.push(refusal.clone());
        }
        let queue = match refusal.is_probe() {
            true => &mut self.probes,
            false => &mut self.latest,
        };
        queue.retain(|known| !known.has_cause_of(&refusal));
        queue.push_front(refusal);
        queue.truncate(MAX_KEPT);
    }

    /// For the refusals since the last call. One that a program can usually do without counts only
    /// if `output` names its path.
    pub fn take_advice(&mut self, policy: &Policy, output: &str) -> Vec<String> {
        let mut advice = Vec::new();
        for refusal in self.latest.drain(..).chain(self.probes.drain(..)) {
            let is_noise = refusal.is_probe() || refusal.is_search(policy);
            let is_named = match refusal.path() {
                Some(path) => names(output, path),
                None => advice.is_empty() && is_about_denial(output),
            };
            if advice.len() < MAX_ADVISED && (is_named || !is_noise) {
                advice.push(refusal.words(policy));
            }
        }
        let is_offline = !policy.hosts.wants_packages && !policy.extra_access.command.network;
        if is_offline && CARGO_OFFLINE.iter().any(|words| output.contains(words)) {
            let way = "the user can allow its registry with --net @packages";
            advice.push(format!(
                "cargo has only the crates in the user's cache; {way}"
            ));
        }
        advice
    }

    /// Those that are new since the last call.
    pub fn take_unlogged(&mut self, policy: &Policy) -> Vec<Denial> {
        let is_last = self.seen.len() == MAX_LOGGED && !self.unlogged.is_empty();
        let mut denials = Vec::new();
        for refusal in self.unlogged.drain(..).filter(|it| !it.is_search(policy)) {
            denials.push(Denial {
                path: refusal.path().cloned(),
                reason: refusal.words(policy),
            });
        }
        denials.extend(is_last.then(|| Denial {
            path: None,
            reason: format!("it was refused {MAX_LOGGED} paths, and further ones are not logged"),
        }));
        denials
    }
}

/// Whether a line of `output` complains of `path`.
fn names(output: &str, path: &AbsPath) -> bool {
    let text = path.text();
    let goes_on = |c: char| c == '/' || c.is_alphanumeric();
    let mut places = output.match_indices(&*text);
    places.any(|(at, _)| !output[at + text.len()..].starts_with(goes_on))
}

fn is_about_denial(output: &str) -> bool {
    output.contains("ermission denied") || output.contains("EACCES")
}

impl Refusal {
    fn path(&self) -> Option<&AbsPath> {
        use Refusal::*;
        match self {
            Datagrams | LocalPort(_) | OuterAddress | SocketKind | AbstractSocket | Debugger => {
                None
            }
            Socket(path) => Some(path),
            Read(path) | Write(path) | SharedFolder(path) | Explained(path, _) => Some(path),
        }
    }

    fn is_probe(&self) -> bool {
        match self {
            Refusal::Read(path) => is_in_any(&PROBED, path),
            Refusal::Explained(path, _) => is_bytecode(path),
            Refusal::SharedFolder(_) | Refusal::Datagrams | Refusal::SocketKind => true,
            _ => false,
        }
    }

    fn is_search(&self, policy: &Policy) -> bool {
        matches!(self, Refusal::Read(path) | Refusal::SharedFolder(path) if is_above_work(policy, path))
    }

    /// Whether both would be explained alike, as the files of one `rm -r` are.
    fn has_cause_of(&self, other: &Refusal) -> bool {
        let cause = |path: &AbsPath, words: &str| words.replace(&path.to_string(), "");
        match (self, other) {
            (Refusal::Explained(path, words), Refusal::Explained(other, other_words)) => {
                words.len() + other.bytes().len() == other_words.len() + path.bytes().len()
                    && cause(path, words) == cause(other, other_words)
            }
            _ => self == other,
        }
    }

    fn words(&self, policy: &Policy) -> String {
        let allow = "the user can allow that with";
        let words = match self {
            Refusal::Datagrams => format!(
                "it can use TCP, but not UDP or raw sockets; {allow} --command-net, which opens the \
                 whole network"
            ),
            Refusal::LocalPort(port) => format!(
                "it could not connect to localhost:{port}, where a program outside the sandbox \
                 listens; {allow} --net localhost:{port}"
            ),
            Refusal::OuterAddress => format!(
                "it could not bind a socket to an address beyond loopback; use localhost or \
                 0.0.0.0, or {allow} --command-net, which opens the whole network"
            ),
            Refusal::SocketKind => "it cannot use Unix datagram sockets, or other families than IP \
                and Unix; use a stream or seqpacket socket"
                .into(),
            Refusal::Socket(path) => format!("it could not connect to {path}; {OWN_SOCKETS}"),
            Refusal::AbstractSocket => {
                format!("it could not connect to an abstract socket; {OWN_SOCKETS}")
            }
            Refusal::Debugger => "it cannot use ptrace, since grantfs traces it already, so \
                debuggers, strace and LeakSanitizer fail; print what you need, or leave that to the user"
                .into(),
            Refusal::SharedFolder(path) => format!(
                "it cannot list or change {path} itself, which holds the user's files too; make a \
                 folder there, or use $TMPDIR"
            ),
            Refusal::Explained(_, words) => words.clone(),
            Refusal::Read(path) if let Some(words) = missing_repository(policy, path) => words,
            Refusal::Read(path) if is_above_work(policy, path) => {
                format!("it could not list {path}, which is above the granted folders; {allow} --read")
            }
            Refusal::Read(path) => match server::check_readable(policy, "--command-read", path) {
                Err(forbidden) => forbidden,
                Ok(()) => {
                    let warning = warning(policy, path);
                    format!("{UNREADABLE} {path}{warning}; {allow} --command-read")
                }
            },
            Refusal::Write(path) if is_above_work(policy, &path.parent()) => format!(
                "it could not write to {path}{}, which is outside the granted folders; use \
                 $TMPDIR, or {allow} --write",
                warning(policy, path)
            ),
            Refusal::Write(path) => {
                let warning = warning(policy, path);
                format!("it could not write to {path}{warning}; {allow} --command-write")
            }
        };
        clipped(&words, MAX_REASON_BYTES)
    }
}

/// For a read outside the policy, if that is git's look for its repository.
fn missing_repository(policy: &Policy, path: &AbsPath) -> Option<String> {
    let top = path.above_git()?;
    let way = format!("the user can add --read {top} for status, diff and log");
    let mut entries = policy.entries.iter();
    if let Some(entry) = entries.find(|entry| top.strictly_covers(&entry.path)) {
        return Some(format!(
            "git needs the whole repository, and {} is only a part of it; {way}, or --write {top} \
             for commits too",
            entry.path
        ));
    }
    (path.name() == b"HEAD").then(|| {
        format!(
            "git could not read the repository at {top}; {way}. A worktree or submodule brings its \
             git folder only if the policy names its top, the system's policy allows that folder, \
             and the two name each other, which `git worktree repair` mends"
        )
    })
}

/// Outside the grants, only a flag opens a path, and no pattern then guards it.
fn warning(policy: &Policy, path: &AbsPath) -> &'static str {
    match decide_read(&policy.rules, path, FileKind::Unknown) {
        Ok(_) => "",
        Err(_) => ", which may be a secret",
    }
}
