//! Git in commands and wrapped hosts.

mod calls;
mod config;
mod index;
mod places;
mod readme;
mod refs;
mod routes;
mod seeded;
mod settings;
mod summary;
mod twin;
mod undo;

use std::env;
use std::ops::Deref;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::support::{Output, Peer, World};

const SETTINGS: &str = "[user]\nname = Pat\nemail = pat@example.invalid\n\
                        [init]\ndefaultBranch = main\n";

/// The flags of `git init` for the usual format, and for the two others.
const FILES: &str = "";
const REFTABLE: &str = "--ref-format=reftable";
const SHA256: &str = "--object-format=sha256";

/// A world whose user has a name in git's global settings. The root is the work tree.
struct Repo(World);

impl Deref for Repo {
    type Target = World;

    fn deref(&self) -> &World {
        &self.0
    }
}

impl Repo {
    /// An empty root, which is no repository yet.
    fn unborn() -> Self {
        let world = World::new();
        world.write(&format!("{}/.gitconfig", world.home), SETTINGS);
        Self(world)
    }

    /// Branch `main` has one commit, `start`, in which `a.txt` holds `one`.
    fn new() -> Self {
        Self::tracking(&[])
    }

    /// The same, with more files that hold `one`.
    fn tracking(files: &[&str]) -> Self {
        let repo = Self::unborn();
        repo.git("init -q");
        repo.start(files);
        repo
    }

    /// The same as `new` in that format, or `None` if the installed git lacks it.
    fn in_format(format: &str) -> Option<Self> {
        let repo = Self::unborn();
        let init = repo.try_sh(&format!("git init -q {format}"));
        if format != FILES && init.stderr.contains("unknown option") {
            eprintln!("not tested: the installed git has no {format}");
            return None;
        }
        init.succeeds();
        repo.start(&[]);
        Some(repo)
    }

    /// The files are old, because git reads again any file that is as new as the index.
    fn start(&self, files: &[&str]) {
        for file in ["a.txt"].iter().chain(files) {
            self.write(file, "one\n");
        }
        let files = files.join("' '");
        self.sh(&format!(
            "touch -cd 2001-01-01 a.txt '{files}' 2>/dev/null; git add -Af && git commit -qm start"
        ));
    }

    /// These four replace the world's, so that the same git runs inside and outside.
    fn program(&self, program: &str) -> Command {
        with_installed_git(self.0.program(program))
    }

    fn command(&self, args: &[&str]) -> Command {
        with_installed_git(self.0.command(args))
    }

    #[track_caller]
    fn cli(&self, args: &[&str]) -> Output {
        self.run(self.command(args).stdin(Stdio::null()))
    }

    #[track_caller]
    fn serve(&self, policy: &[&str]) -> Peer {
        Peer::spawn(self.command(&["serve"]).args(policy)).initialized()
    }

    /// The user's own shell, outside the sandbox.
    #[track_caller]
    fn try_sh(&self, script: &str) -> Output {
        let mut shell = self.program("/bin/sh");
        shell.env("GIT_CONFIG_NOSYSTEM", "1");
        shell.env("GIT_EDITOR", "true");
        self.run(shell.args(["-c", script]).stdin(Stdio::null()))
    }

    /// Asserts success, and returns stdout.
    #[track_caller]
    fn sh(&self, script: &str) -> String {
        let output = self.try_sh(script);
        assert_eq!(output.code, Some(0), "{script}: {output:?}");
        output.stdout
    }

    /// The user's own git. A shell splits the words.
    #[track_caller]
    fn git(&self, words: &str) -> String {
        self.sh(&format!("git {words}"))
    }

    /// A session that may run commands in the root.
    #[track_caller]
    fn commands(&self, flags: &[&str]) -> Peer {
        self.serve(&[&[".", "--no-sync", "--commands"], flags].concat())
    }

    /// Runs a script by `run_command`, in a session of its own.
    #[track_caller]
    fn inside(&self, script: &str) -> Said {
        let mut host = self.commands(&[]);
        let said = run(&mut host, script);
        host.finish();
        said
    }

    /// Runs a script as the host of `grantfs run`. The text is stdout, then stderr.
    #[track_caller]
    fn wrapped(&self, flags: &[&str], script: &str) -> Said {
        let output = self.cli(&[&["run"], flags, &["--", "sh", "-c", script]].concat());
        Said {
            is_ok: output.code == Some(0),
            text: output.stdout + &output.stderr,
        }
    }

    /// Refs, `HEAD`, the index, status and stashes, as the user's git shows them. It writes nothing.
    #[track_caller]
    fn state(&self) -> String {
        self.sh(STATE)
    }

    #[track_caller]
    fn fsck(&self) {
        self.git("fsck --strict --no-dangling");
    }
}

/// The first git on the developer's `PATH` is tested, which may be newer than the system's.
fn with_installed_git(mut command: Command) -> Command {
    let path = env::var_os("PATH").unwrap();
    let folder = env::split_paths(&path).find(|folder| folder.join("git").is_file());
    let folder = folder.expect("git is installed");
    command.env("PATH", format!("{}:/usr/bin:/bin", folder.display()));
    command
}

const STATE: &str = "set -e; export GIT_OPTIONAL_LOCKS=0
    echo refs:; git for-each-ref
    echo HEAD:; git symbolic-ref -q HEAD || git rev-parse HEAD
    echo index:; git ls-files --stage -v
    echo status:; git status --porcelain -uall
    echo stashes:; git stash list --format='%H %gs'";

/// How a confined script ended, and all that the model or the user was told.
#[derive(Debug)]
struct Said {
    is_ok: bool,
    text: String,
}

impl Said {
    /// Asserts that the script exited with 0, and returns the text.
    #[track_caller]
    fn ok(self) -> String {
        assert!(self.is_ok, "{}", self.text);
        self.text
    }

    /// Asserts that it did not, and that the text has these words.
    #[track_caller]
    fn fails(self, mentioning: &str) -> String {
        assert!(
            !self.is_ok && self.text.contains(mentioning),
            "expected a failure with {mentioning:?}: {}",
            self.text
        );
        self.text
    }
}

/// One `run_command`. The text is the whole reply.
#[track_caller]
fn run(host: &mut Peer, script: &str) -> Said {
    let outcome = host.tool("run_command", json!({"command": script}));
    let text = outcome.text().to_owned();
    Said {
        is_ok: text.starts_with("Exit code 0"),
        text,
    }
}
