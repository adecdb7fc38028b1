//! The command line: a file for each command, or for a few short ones of a kind.

mod attach;
mod config;
mod control;
mod diff;
mod doctor;
mod effect;
mod gateway;
mod git_apply;
mod log;
mod manual;
mod output;
mod pager;
mod policy_flags;
mod preload;
mod proxy;
mod remember;
mod review;
mod run;
mod secrets;
mod selftest;
mod serve;
mod show;
mod status;
mod summary;
mod token;
mod top;
mod undo;
mod why;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::config::{Dirs, PolicyError, absolute};
use crate::coordinator::control::Command::{Disconnect, Resume};
use crate::state::is_session_id;
use crate::util::{failpoint, stderr};

const EXAMPLES: &str = "Examples:
  grantfs run claude                         # run an agent in the sandbox, in this folder
  grantfs review                             # keep or take back what it changed
  grantfs config cursor ~/project --install  # or only give an agent the MCP server";

/// Runs a coding agent in a sandbox, or serves it chosen files over MCP, and lets you take back
/// what it changed
#[derive(Parser)]
#[command(
    name = "grantfs",
    version,
    override_usage = "grantfs <COMMAND>\n       grantfs [POLICY] <DIR>..."
)]
#[command(after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

// Deferred, so that a start builds the flags of one command only.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Run an agent in a sandbox, where it keeps to the policy and its changes can be undone
    Run(run::Args),
    /// Be a filesystem MCP server on stdio; `grantfs DIR...` is the same
    Serve(serve::Args),
    /// Inside `run`: be that session's MCP server on stdio
    #[command(after_help = "Example, as a host's MCP server:\n  grantfs attach")]
    Attach,
    /// Answer SEP-1708's files/* requests on stdio, with no handshake
    #[command(after_help = "Example:\n  grantfs broker --read . < requests.jsonl")]
    Broker(policy_flags::PolicyFlags),
    /// Stand between an agent and an MCP server, local or remote, and answer the server's files/*
    /// requests
    Proxy(proxy::Args),
    /// Be a filesystem MCP server over HTTP, with a sandboxed session for each user
    Gateway(gateway::Args),
    /// Make a token, and add its user to a gateway's users file
    Token(token::Args),
    /// Print or install the entry with which an agent starts grantfs as its MCP server
    Config(config::Args),
    /// Show the live sessions, their grants, and the requests that wait for you
    Status(status::Args),
    /// Print a waiting request, or a change, with its whole diff
    Show(show::Args),
    /// Say yes to a waiting request, or to a part of it
    Approve(control::Approve),
    /// Say no to a waiting request
    Deny(control::Deny),
    /// Give a live session a host, or a path under a --root, or give back a revoked one
    Grant(control::Grant),
    /// End a grant and those beneath it, and close their files or connections
    Revoke(control::Revoke),
    /// End a session, with all that it started
    #[command(after_help = "Example:\n  grantfs disconnect 3fa85f6457")]
    Disconnect(control::WholeSession),
    /// Let a session go on that an alert has suspended
    #[command(after_help = "Example:\n  grantfs resume 3fa85f6457")]
    Resume(control::WholeSession),
    /// Watch the live sessions, and answer their requests
    #[command(after_help = top::HELP)]
    Top,
    /// Show what sessions have asked for and done, oldest first
    Log(log::Args),
    /// Show what is different because of a session, as a patch
    Diff(diff::Args),
    /// Go through what a session did, and keep or drop each file and hunk
    Review(review::Args),
    /// Take back changes, by default the latest, whole or in part
    Undo(undo::Args),
    /// Say whether a policy allows an operation, by which rule, and which layer enforces it
    Why(why::Args),
    /// Show what this kernel enforces, and what to do if it is too old
    Doctor(doctor::Args),
    /// Try to break out of real sandboxes on this machine, and show which layer stops each attempt
    Selftest(selftest::Args),
    /// Print the script that completes grantfs's commands and flags in a shell
    #[command(after_help = "Example:\n  grantfs completions bash > \
                      ~/.local/share/bash-completion/completions/grantfs")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Write the manual pages
    #[command(after_help = "Example:\n  grantfs man ~/.local/share/man/man1")]
    Man {
        /// The folder for the pages, which is made if it does not exist
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
}

/// Why a command did not succeed.
enum Stop {
    /// Exit 2: the command line or a profile is wrong.
    Usage(String),
    /// Exit 1.
    Failed(String),
    /// Exit 1; the output has said why.
    Reported,
    /// With the code of a program that it ran.
    Exited(u8),
}

impl From<String> for Stop {
    fn from(message: String) -> Stop {
        Stop::Failed(message)
    }
}

impl From<PolicyError> for Stop {
    fn from(error: PolicyError) -> Stop {
        match error {
            PolicyError::Invalid(message) => Stop::Usage(message),
            PolicyError::Unusable(message) => Stop::Failed(message),
        }
    }
}

/// A path from the command line, made absolute.
fn locate(path: &Path, dirs: &Dirs) -> Result<PathBuf, Stop> {
    absolute(path, dirs.home.as_ref()).map_err(Stop::Usage)
}

/// For a command whose output has said what is wrong, if anything is.
fn reported_unless(is_good: bool) -> Result<(), Stop> {
    is_good.then_some(()).ok_or(Stop::Reported)
}

fn session_id(id: &str) -> Result<&str, String> {
    Some(id)
        .filter(|id| is_session_id(id))
        .ok_or_else(|| format!("{id:?} is not a session's id; `grantfs status` lists them"))
}

/// Every command with its flags.
fn described() -> clap::Command {
    let mut all = Cli::command().disable_help_subcommand(true);
    all.build();
    all
}

/// The command that a word such as `stauts` was meant to be, unless it names a file.
fn misspelt_command(word: &str) -> Option<String> {
    let is_bare = word.bytes().all(|byte| byte.is_ascii_alphabetic());
    if !is_bare || Path::new(word).exists() {
        return None;
    }
    let word = word.to_ascii_lowercase();
    let all = Cli::command();
    let names = all.get_subcommands().map(clap::Command::get_name);
    let (slips, name) = names
        .map(|name| (strsim::osa_distance(&word, name), name))
        .min()?;
    (slips <= word.len().max(name.len()) / 3).then(|| name.into())
}

/// `grantfs DIR...` means `grantfs serve DIR...`, so that it can stand in for the official server.
fn arguments() -> Vec<OsString> {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    let Some(first) = arguments.get(1).map(|first| first.to_string_lossy()) else {
        return arguments;
    };
    let asks_for_help = ["help", "-h", "--help", "-V", "--version"].contains(&&*first);
    if !Command::has_subcommand(&first) && !asks_for_help {
        if let Some(meant) = misspelt_command(&first) {
            let message =
                format!("there is no command or folder '{first}'; did you mean '{meant}'?");
            Cli::command()
                .error(clap::error::ErrorKind::InvalidSubcommand, message)
                .exit();
        }
        arguments.insert(1, "serve".into());
    } else if first == "run"
        && let Some(at) = run::missing_separator(&arguments[2..])
    {
        arguments.insert(2 + at, "--".into());
    }
    arguments
}

pub fn main() -> ExitCode {
    let matches = Cli::command().get_matches_from(arguments());
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let matches = matches
        .subcommand()
        .map_or(&matches, |(_, matches)| matches);
    output::log_to_stderr();
    preload::avoid();
    if matches!(
        cli.command,
        Command::Serve(_) | Command::Broker(_) | Command::Proxy(_) | Command::Gateway(_)
    ) {
        output::never_block();
    }
    let faults = failpoint::listed();
    if !faults.is_empty() {
        tracing::warn!("this build is broken on purpose: GRANTFS_FAULT={faults}");
    }
    let outcome = match cli.command {
        Command::Serve(args) => serve::run(args, matches),
        Command::Run(args) => run::run(args, matches),
        Command::Attach => attach::run(),
        Command::Broker(policy) => serve::broker(policy, matches),
        Command::Proxy(args) => proxy::run(args, matches),
        Command::Gateway(args) => gateway::run(args),
        Command::Token(args) => token::run(&args),
        Command::Config(args) => config::run(args, matches),
        Command::Completions { shell } => manual::completions(shell),
        Command::Man { folder } => manual::pages(&folder),
        Command::Status(args) => status::run(&args),
        Command::Show(args) => show::run(&args),
        Command::Revoke(args) => control::revoke(args),
        Command::Approve(args) => control::approve(args),
        Command::Deny(args) => control::deny(args),
        Command::Grant(args) => control::grant(args),
        Command::Resume(args) => control::tell(args, Resume),
        Command::Top => top::run(),
        Command::Log(args) => log::run(&args),
        Command::Diff(args) => diff::run(&args),
        Command::Review(args) => review::run(&args),
        Command::Undo(args) => undo::run(&args),
        Command::Why(args) => why::run(args, matches),
        Command::Disconnect(args) => control::tell(args, Disconnect),
        Command::Selftest(args) => selftest::run(&args),
        Command::Doctor(args) => doctor::run(&args),
    };
    stderr::finish();
    let (code, message) = match outcome {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Stop::Reported) => return ExitCode::FAILURE,
        Err(Stop::Exited(code)) => return ExitCode::from(code),
        Err(Stop::Failed(message)) => (1, message),
        Err(Stop::Usage(message)) => (2, message),
    };
    tracing::error!("{message}");
    ExitCode::from(code)
}
