//! A real gate for the probes that ask one, as a hostile worker would.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use rustix::net::SocketType;
use rustix::process::{Pid, Signal, WaitOptions};

use crate::gate::{self, Assignment};
use crate::policy::{AbsPath, Coverage, Ops, Restriction, Rules, Source};
use crate::sandbox::process;
use crate::wire::packet::socket_pair;
use crate::wire::spawn::{Role, encode_restriction};

/// Dropping it ends the gate.
pub struct TrialGate {
    pid: Pid,
    _coordinator: OwnedFd,
}

impl TrialGate {
    /// In `granted`, `vendor` is read-only, `revoked` is revoked, and `state` is grantfs's own.
    /// Also returns the worker's socket.
    pub fn start(granted: &Path, judges: bool) -> io::Result<(TrialGate, OwnedFd)> {
        let path = AbsPath::from_path(granted);
        let (asking, worker) = socket_pair(SocketType::SEQPACKET)?;
        let (ours, coordinator) = socket_pair(SocketType::STREAM)?;
        rustix::io::write(&ours, &encode_restriction(&path.join("revoked"), Ops::NONE))?;
        let vendor = Restriction {
            path: path.join("vendor"),
            ops: Ops::VIEW,
            source: Source::Policy {
                is_file: false,
                askable: Ops::NONE,
            },
        };
        let assignment = Assignment {
            rules: &Rules::built_in_for(path.clone(), path.join("state")),
            git_names: |_, _| false,
            restrictions: vec![vendor],
            grant: Coverage {
                path,
                is_folder: true,
                ops: Ops::ALL,
                by_user: false,
            },
            role: Role::Worker,
            parent: rustix::process::getpid(),
            worker,
            readers: Vec::new(),
            coordinator,
            folder: rustix::fs::open(granted, OFlags::PATH, Mode::empty())?,
            temp_name: b".grantfs-0.tmp",
            judges,
        };
        let pid = process::fork(|| gate::run(assignment))?;
        Ok((
            TrialGate {
                pid,
                _coordinator: ours,
            },
            asking,
        ))
    }
}

impl Drop for TrialGate {
    fn drop(&mut self) {
        let _ = rustix::process::kill_process(self.pid, Signal::KILL);
        let _ = rustix::process::waitpid(Some(self.pid), WaitOptions::empty());
    }
}
