//! The command line: one file per command.

mod approve;
mod attach;
mod broker;
mod completions;
mod config;
mod deny;
mod diff;
mod disconnect;
mod doctor;
mod effect;
mod gateway;
mod git_apply;
mod grant;
mod log;
mod man;
mod output;
mod pager;
mod policy_flags;
mod preload;
mod proxy;
mod resume;
mod review;
mod revoke;
mod run;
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
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::config::{Dirs, PolicyError};
use crate::coordinator::control::{self, Controller};
use crate::state::is_session_id;
use crate::util::stderr;

const EXAMPLES: &str = "Examples:
  grantfs ~/project                     # serve a folder to the MCP host that started this
  grantfs run -- claude                 # run a host that cannot leave the policy
  grantfs config claude-code ~/project  # print the configuration for that host";

/// Gives AI agents and MCP servers access to chosen files, and has the Linux kernel enforce the
/// choice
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
    /// Be a filesystem MCP server on stdio; `grantfs DIR...` is the same
    Serve(serve::Args),
    /// Run an agent host so that it reads only what the policy allows, and changes files only
    /// through grantfs
    Run(run::Args),
    /// Inside `run`: be that session's MCP server on stdio
    Attach(attach::Args),
    /// Answer SEP-1708's files/* requests on stdio, with no handshake
    Broker(broker::Args),
    /// Stand between a host and an MCP server, local or remote, and answer the server's files/*
    /// requests
    Proxy(proxy::Args),
    /// Be a filesystem MCP server over HTTP, with a sandboxed session for each user
    Gateway(gateway::Args),
    /// Make a token, and add its user to a gateway's users file
    Token(token::Args),
    /// Print the configuration with which an MCP host starts grantfs
    Config(config::Args),
    /// Show the live sessions, their grants, and the requests that wait for you
    Status(status::Args),
    /// Print a waiting request, or a change, with its whole diff
    Show(show::Args),
    /// Say yes to a waiting request, or to a part of it
    Approve(approve::Args),
    /// Say no to a waiting request
    Deny(deny::Args),
    /// Give a live session a path under one of its roots, or give back a revoked one
    Grant(grant::Args),
    /// End a grant, and those beneath it, by killing their workers
    Revoke(revoke::Args),
    /// End a session, with its workers and its server
    Disconnect(disconnect::Args),
    /// Let a session go on that an alert has suspended
    Resume(resume::Args),
    /// Watch the live sessions, and answer their requests
    Top(top::Args),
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
    Completions(completions::Args),
    /// Write the manual pages
    Man(man::Args),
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

/// Sends a command to the live session that `id` belongs to, and prints its answer.
fn control(id: &str, command: &control::Command) -> Result<(), Stop> {
    output::print(Controller::new(&Dirs::find()?).send(id, command)?);
    Ok(())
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
    if !is_bare || Command::has_subcommand(word) || std::path::Path::new(word).exists() {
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
    let is_command = |word: &str| {
        Command::has_subcommand(word) || ["help", "-h", "--help", "-V", "--version"].contains(&word)
    };
    if let Some(word) = arguments.get(1).and_then(|first| first.to_str())
        && let Some(meant) = misspelt_command(word).filter(|_| !is_command(word))
    {
        let message = format!("there is no command or folder '{word}'; did you mean '{meant}'?");
        Cli::command()
            .error(clap::error::ErrorKind::InvalidSubcommand, message)
            .exit();
    }
    if arguments
        .get(1)
        .is_some_and(|first| !first.to_str().is_some_and(is_command))
    {
        arguments.insert(1, "serve".into());
    }
    if arguments.get(1).is_some_and(|first| first == "run")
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
    if !crate::util::failpoint::listed().is_empty() {
        tracing::warn!(
            "this build is broken on purpose: GRANTFS_FAULT={}",
            crate::util::failpoint::listed()
        );
    }
    let outcome = match cli.command {
        Command::Serve(args) => serve::run(args, matches),
        Command::Run(args) => run::run(args, matches),
        Command::Attach(_) => attach::run(),
        Command::Broker(args) => broker::run(args, matches),
        Command::Proxy(args) => proxy::run(args, matches),
        Command::Gateway(args) => gateway::run(args),
        Command::Token(args) => token::run(&args),
        Command::Config(args) => config::run(args, matches),
        Command::Completions(args) => completions::run(&args),
        Command::Man(args) => man::run(&args),
        Command::Status(args) => status::run(&args),
        Command::Show(args) => show::run(&args),
        Command::Revoke(args) => revoke::run(&args),
        Command::Approve(args) => approve::run(args),
        Command::Deny(args) => deny::run(&args),
        Command::Grant(args) => grant::run(&args),
        Command::Resume(args) => resume::run(&args),
        Command::Top(_) => top::run(),
        Command::Log(args) => log::run(&args),
        Command::Diff(args) => diff::run(&args),
        Command::Review(args) => review::run(&args),
        Command::Undo(args) => undo::run(&args),
        Command::Why(args) => why::run(args, matches),
        Command::Disconnect(args) => disconnect::run(&args),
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
