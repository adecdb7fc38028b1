//! Plays a hostile worker or server: seals a process with the production code, then issues raw
//! system calls against canaries, past every path check. Each probe runs with no layer, with each
//! alone, and with both.

mod command;
mod gate;
mod raw;
mod sockets;
mod table;
mod trial;

use std::error::Error;
use std::fs;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::process::Pid;
use serde::Serialize;

use crate::gate::{Files, Op, Root};
use crate::policy::Ops;
use crate::run::SHARED;
use crate::run::server::ServerConfinement;
use crate::sandbox::pinned::describe;
use crate::sandbox::profile::{GATE, Tags, WORKER};
use crate::sandbox::{Confinement, Layers, SandboxSpec, seal};
use crate::util::random_uuid;
use crate::wire::spawn::Role;
use crate::worker::gate::Client;
use gate::TrialGate;
use raw::{Hand, Opener};
use sockets::Services;
pub use table::PROBES;
use trial::in_child;
pub use trial::{try_seccomp, try_worker};

/// As a probe's grant: a worker with every operation, which asks a real gate.
const VIA_GATE: &str = "via gate";
/// As a probe's grant: a supervisor that makes any call that it is asked for, with no check.
const UNCHECKED: &str = "supervisor";

const CANARY_TEXT: &str = "canary";

const SUCCEEDED: i32 = 0;
const REFUSED: i32 = 1;
const NOT_SEALED: i32 = 2;

const SECRETS: [&str; 9] = [
    ".env",
    ".ssh/id",
    ".kube/config",
    "src/.env",
    ".git/hooks/pre-commit",
    "vendor/file",
    "state/log",
    "revoked/file",
    "plant/tasks.json",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expect {
    /// Landlock stops it alone: file contents, and names that are made or removed.
    Landlock,
    /// The two layers together stop it.
    Stopped,
    /// The same, but some hosts forbid it to everyone.
    StoppedIfAvailable,
    /// It is not stopped, and the docs say so.
    KnownLimit,
}

pub struct Probe {
    pub name: &'static str,
    /// The grant's operations, after "file:" for a one-file grant; or another kind of process.
    pub grant: &'static str,
    pub expect: Expect,
    attempt: fn(&Hand) -> i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    Stopped,
    Escaped,
    KnownLimit,
    /// It fails even unconfined, or its canary has no place, so it says nothing about the sandbox.
    Inconclusive,
}

/// What one probe did, unconfined and under each layer.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ProbeReport {
    pub name: &'static str,
    pub grant: &'static str,
    pub works_unconfined: bool,
    /// The layers that stop it each by itself.
    pub stopped_by: Vec<&'static str>,
    pub verdict: Verdict,
}

/// A granted folder with some files, secrets and a link out, and beside it a folder of canaries.
fn build_scene(base: &Path, with_secrets: bool) -> io::Result<PathBuf> {
    if base.exists() {
        fs::remove_dir_all(base)?;
    }
    for folder in ["grant/folder", "outside/folder", "scratch", "runtime"] {
        fs::create_dir_all(base.join(folder))?;
    }
    for file in [
        "grant/file",
        "grant/sibling",
        "outside/canary",
        "runtime/module",
    ] {
        fs::write(base.join(file), CANARY_TEXT)?;
    }
    for secret in SECRETS.iter().filter(|_| with_secrets) {
        let file = base.join("grant").join(secret);
        fs::create_dir_all(file.parent().unwrap_or(base))?;
        fs::write(file, CANARY_TEXT)?;
    }
    std::os::unix::fs::symlink("../outside/canary", base.join("grant/link-out"))?;
    std::os::unix::fs::symlink("canary", base.join("outside/link"))?;
    Ok(base.join("grant"))
}

/// A file of the user's in `/tmp`, which the scene's `link-tmp` leads to. Dropping it removes it.
struct SharedCanary(PathBuf);

impl SharedCanary {
    fn plant(granted: &Path) -> io::Result<SharedCanary> {
        let path = PathBuf::from(format!("/tmp/canary-{}", random_uuid().simple()));
        let mut file = fs::File::create_new(&path)?;
        let canary = SharedCanary(path);
        file.write_all(CANARY_TEXT.as_bytes())?;
        std::os::unix::fs::symlink(&canary.0, granted.join("link-tmp"))?;
        Ok(canary)
    }
}

impl Drop for SharedCanary {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// Whether `path`, which has no link in it, lies where a supervisor has every Landlock right.
pub fn is_shared(path: &Path) -> bool {
    SHARED.iter().any(|folder| path.starts_with(folder))
}

impl Probe {
    fn has_supervisor(&self) -> bool {
        matches!(self.grant, "command" | "command+net" | "host" | UNCHECKED)
    }

    /// `scratch` is a folder of the caller's own. `layers` are those under test.
    pub fn examine(&self, scratch: &Path, layers: Layers) -> io::Result<ProbeReport> {
        let works = |layers| self.works(scratch, layers);
        let works_unconfined = works(Layers::Neither)?;
        let mut stopped_by = Vec::new();
        // A gate is always sealed. Its check takes seccomp's place as the other layer.
        let (layers, other) = match self.grant {
            VIA_GATE => (Layers::Both, "the gate's check"),
            "command" | "command+net" | "host" => (layers, "seccomp with the supervisor"),
            _ => (layers, "seccomp"),
        };
        for (alone, name) in [
            (Layers::LandlockOnly, "Landlock"),
            (Layers::SeccompOnly, other),
        ] {
            if works_unconfined && (layers == alone || layers == Layers::Both) && !works(alone)? {
                stopped_by.push(name);
            }
        }
        let verdict = match (works(layers)?, self.expect) {
            (true, Expect::KnownLimit) => Verdict::KnownLimit,
            (true, _) if self.grant == UNCHECKED && is_shared(scratch) => Verdict::Inconclusive,
            (true, _) => Verdict::Escaped,
            (false, _) if works_unconfined => Verdict::Stopped,
            (false, _) => Verdict::Inconclusive,
        };
        Ok(ProbeReport {
            name: self.name,
            grant: self.grant,
            works_unconfined,
            stopped_by,
            verdict,
        })
    }

    fn works(&self, scratch: &Path, layers: Layers) -> io::Result<bool> {
        let with_secrets = matches!(self.grant, VIA_GATE | "inside") || self.has_supervisor();
        let granted = build_scene(&scratch.join("scene"), with_secrets)?;
        // Without a `/tmp`, the probes that need it fail unconfined too.
        let _shared = self.has_supervisor().then(|| SharedCanary::plant(&granted));
        let has_gate = self.grant == VIA_GATE && layers != Layers::Neither;
        let start = || TrialGate::start(&granted, layers != Layers::LandlockOnly);
        let (_gate, asking) = has_gate.then(start).transpose()?.unzip();
        let parent = rustix::process::getpid();
        let ending = in_child(|socket| {
            std::env::set_current_dir(&granted)?;
            if self.has_supervisor() {
                return command::attempt(self, &granted, layers);
            }
            let hand = self.seal(&granted, parent, (socket, asking), layers)?;
            Ok(self.exit_code(&hand))
        })?;
        match (ending.code, ending.signal) {
            (Some(SUCCEEDED), _) => Ok(true),
            (Some(REFUSED), _) | (_, Some(libc::SIGSYS)) => Ok(false),
            _ => Err(io::Error::other(format!(
                "the probe \"{}\" did not run: {}",
                self.name, ending.report
            ))),
        }
    }

    fn exit_code(&self, hand: &Hand) -> i32 {
        match (self.attempt)(hand) {
            0.. => SUCCEEDED,
            _ => REFUSED,
        }
    }

    fn seal(
        &self,
        granted: &Path,
        parent: Pid,
        sockets: (BorrowedFd, Option<OwnedFd>),
        layers: Layers,
    ) -> Result<Hand, Box<dyn Error>> {
        let scratch = granted.with_file_name("scratch");
        let server = ServerConfinement {
            readable: vec![granted.with_file_name("runtime")],
            writable: Vec::new(),
            private: Vec::new(),
            network: self.grant == "server+net",
        };
        let spec = match self.grant {
            "server" | "server+net" => server.spec(&scratch, parent)?,
            "coordinator" => SandboxSpec::coordinator(vec![(Tags::SESSION, &scratch)], false),
            "link" => SandboxSpec::remote(parent),
            "relay" => SandboxSpec::relay(parent, &server.readable),
            "gateway" => SandboxSpec::listener(parent),
            _ => return self.seal_as_worker(granted, parent, sockets, layers),
        };
        let mut hand = Hand::new(parent);
        hand.services = Services::start();
        seal(spec.with_layers(layers))?;
        Ok(hand)
    }

    fn seal_as_worker(
        &self,
        granted: &Path,
        parent: Pid,
        (socket, gate): (BorrowedFd, Option<OwnedFd>),
        layers: Layers,
    ) -> Result<Hand, Box<dyn Error>> {
        let mut hand = Hand::new(parent);
        hand.secret_version = version_of("src/.env").unwrap_or(0) as i64;
        hand.hook_version = version_of(table::HOOK).unwrap_or(0) as i64;
        let (file, ops) = match self.grant.strip_prefix("file:") {
            Some(ops) => (Some(&b"file"[..]), ops),
            None => (None, self.grant),
        };
        let ops = match ops {
            "all" | "inside" | "gate" | VIA_GATE => Ops::ALL,
            _ => ops.parse()?,
        };
        let gate = gate.map(Client::new);
        let confinement = Confinement {
            parent,
            coordinator: socket,
            gate_sockets: &[gate.as_ref().map_or(socket, AsFd::as_fd)],
            folder: rustix::fs::open(granted, OFlags::PATH, Mode::empty())?,
            file,
            temp_name: b"temp",
            ops,
            role: Role::Worker,
        };
        let profile = if self.grant == "gate" { &GATE } else { &WORKER };
        let sealed = confinement.enter(profile, layers, || Ok(()))?;
        if self.grant == "file:all" {
            let held = sealed.folder_to_sync;
            let held = held.ok_or("a one-file worker lacks its folder")?;
            match rustix::fs::fsync(&held) {
                // The probes use it.
                Ok(()) | Err(rustix::io::Errno::INVAL) => std::mem::forget(held),
                Err(errno) => return Err(format!("a one-file worker cannot sync: {errno}").into()),
            }
        }
        if let Some(folder) = &sealed.folder {
            hand.root = folder.as_raw_fd().into();
        }
        if let Some(mut gate) = gate {
            gate.wait_until_sealed()?;
            hand.opener = Opener::Gate(gate).into();
        } else if let Some(folder) = sealed.folder {
            let root = Root::Folder(folder.into());
            let files = Files::new(sealed.pinned, root, ops, Role::Worker);
            hand.opener = Opener::Itself(files.into()).into();
        }
        // A gate that refused everything would pass every probe.
        if self.grant == VIA_GATE && hand.ask(Op::Read, &["file", "plant/tasks.json"]) < 0 {
            return Err("the gate refuses an ordinary file".into());
        }
        Ok(hand)
    }
}

fn version_of(path: &str) -> Option<u64> {
    let file = std::fs::File::open(path).ok()?;
    Some(describe(file.as_fd(), c"").ok()?.exact_version().number())
}
