//! The commands that a user runs in a terminal.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use super::{DEADLINE, Peer, Process, World};

#[derive(Debug)]
#[must_use = "say how the command should exit"]
pub struct Output {
    /// `None` after a signal.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self:?}");
        self
    }

    /// Asserts success, and returns stdout.
    #[track_caller]
    pub fn succeeds(self) -> String {
        self.exits(0).stdout
    }

    /// Asserts failure with a reason on stderr and nothing on stdout.
    #[track_caller]
    pub fn fails(self, code: i32, mentioning: &str) {
        let output = self.exits(code);
        assert!(
            output.stderr.contains(mentioning),
            "expected {mentioning:?} on stderr: {output:?}"
        );
        assert_eq!(output.stdout, "");
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.succeeds()).unwrap()
    }
}

/// A command that has been started. Dropping it kills it.
pub struct Running {
    pub process: Process,
    child: Child,
    description: String,
    stdout: File,
    stderr: File,
}

impl Running {
    fn start(command: &mut Command) -> Self {
        let stdout = tempfile::tempfile().unwrap();
        let stderr = tempfile::tempfile().unwrap();
        command
            .stdout(stdout.try_clone().unwrap())
            .stderr(stderr.try_clone().unwrap());
        let child = command.spawn().unwrap();
        let process = Process::open(child.id()).unwrap();
        Self {
            process,
            child,
            description: format!("{command:?}"),
            stdout,
            stderr,
        }
    }

    #[track_caller]
    pub fn finish(mut self) -> Output {
        let in_time = self.process.exits_within(DEADLINE);
        if !in_time {
            self.child.kill().unwrap();
        }
        let code = self.child.wait().unwrap().code();
        let output = Output {
            code,
            stdout: contents(&self.stdout),
            stderr: contents(&self.stderr),
        };
        assert!(in_time, "{} did not end: {output:?}", self.description);
        output
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl World {
    /// Runs `grantfs ARGS` to its end, without input.
    #[track_caller]
    pub fn cli(&self, args: &[&str]) -> Output {
        self.run(self.command(args).stdin(Stdio::null()))
    }

    #[track_caller]
    pub fn run(&self, command: &mut Command) -> Output {
        Running::start(command).finish()
    }

    /// Starts `grantfs ARGS`, without input and without waiting.
    pub fn begin(&self, args: &[&str]) -> Running {
        Running::start(self.command(args).stdin(Stdio::null()))
    }

    /// This peer's entry in `status`, which may also list the user's other sessions.
    #[track_caller]
    pub fn find_session(&self, peer: &Peer) -> Option<Value> {
        let status = self.cli(&["status", "--json"]).json();
        let sessions = status["sessions"].as_array().unwrap();
        sessions
            .iter()
            .find(|session| session["pid"] == peer.process.pid)
            .cloned()
    }

    #[track_caller]
    pub fn session(&self, peer: &Peer) -> Value {
        self.find_session(peer).expect("the session is in status")
    }

    /// The worker that now serves the grant of `path`.
    #[track_caller]
    pub fn worker(&self, peer: &Peer, path: &str) -> Process {
        let session = self.session(peer);
        let grants = session["grants"].as_array().unwrap();
        let grant = grants
            .iter()
            .find(|grant| grant["path"] == path)
            .expect("the grant is in status");
        // Tests signal it, so a wrong number in `status` must not be believed.
        let mut descendants = peer.process.family().into_iter().skip(1);
        descendants
            .find(|process| grant["workerPid"] == process.pid)
            .expect("the worker is in the session")
    }
}

/// Reads by position, because a child that is still writing shares the file's offset.
pub(super) fn contents(file: &File) -> String {
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}
