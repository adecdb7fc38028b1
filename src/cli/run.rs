//! `grantfs run`: this process forks a session and the host's supervisor, and then only waits.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use nix::sys::signal::SigSet;
use rustix::net::SocketType;
use rustix::process::{Pid, WaitOptions};

use super::policy_flags::{IfEmpty, PolicyFlags};
use super::{Stop, output, secrets, summary};
use crate::config::{Dirs, Policy};
use crate::coordinator::{Session, Startup};
use crate::mcp::serve;
use crate::run::host::Host;
use crate::run::net::relay;
use crate::run::supervisor::supervise_host;
use crate::run::{Environment, HostSignals, Runtime, entry};
use crate::sandbox::process;
use crate::state::new_session_id;
use crate::wire::packet::socket_pair;

const USAGE: &str = "grantfs run [OPTIONS] <AGENT>...
       grantfs run [OPTIONS] [DIR]... -- <AGENT>...";
const EXAMPLES: &str = "Examples:
  grantfs run claude
  grantfs run ~/project --read ~/docs --ask delete -- codex";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, override_usage = USAGE)]
pub struct Args {
    /// A folder in which every operation is allowed [default: the working directory]
    #[arg(value_name = "DIR")]
    folders: Vec<PathBuf>,
    /// claude, codex, gemini, opencode or any other program, with its arguments. After a DIR, it
    /// needs --
    #[arg(last = true, required = true, value_name = "AGENT")]
    host: Vec<OsString>,
    #[command(flatten)]
    policy: PolicyFlags,
}

/// Whether `word` is a flag whose value is the next word.
pub(super) fn takes_next_word(word: &str, flags: &clap::Command) -> bool {
    let mut with_values = flags
        .get_arguments()
        .filter(|flag| flag.get_action().takes_values());
    with_values.any(|flag| {
        let is_long = flag
            .get_long()
            .is_some_and(|long| word == format!("--{long}"));
        let is_short = flag
            .get_short()
            .is_some_and(|short| word == format!("-{short}"));
        (is_long || is_short) && !flag.is_require_equals_set()
    })
}

/// Where `--` was left out of the words that follow `run`.
pub fn missing_separator(words: &[OsString]) -> Option<usize> {
    let flags = <Args as clap::Args>::augment_args(clap::Command::new("run"));
    let mut at = 0;
    while let Some(flag) = words.get(at)?.to_str().filter(|word| word.starts_with('-')) {
        if flag == "--" {
            return None;
        }
        at += 1 + usize::from(takes_next_word(flag, &flags));
    }
    let first = Path::new(&words[at]);
    if !words[at..].iter().any(|word| word == "--") {
        return (!first.is_dir()).then_some(at);
    }
    // That `--` may be the program's own, as in `git checkout -- FILE`.
    (!first.exists() && Runtime::find(&words[at], &[]).is_some()).then_some(at)
}

pub fn run(mut args: Args, matches: &clap::ArgMatches) -> Result<(), Stop> {
    args.policy.commands.commands = true;
    args.policy.if_empty = IfEmpty::GrantWorkingFolder;
    let projects = Vec::from_iter(args.folders.iter().cloned().chain([".".into()]));
    let [deny, protect] = entry::patterns(&args.host, Dirs::find()?.home.as_ref(), &projects);
    args.policy.deny.splice(..0, deny);
    args.policy.protect.splice(..0, protect);
    let (mut policy, dirs) = args.policy.build(Some(args.folders), matches)?;
    crate::sandbox::support()?;
    let commands = Environment::find(&policy, &dirs)?;
    let mut settings = relay::Settings::find();
    let host = Host::prepare(&args.host, &commands, &mut policy, &dirs, &mut settings)?;
    let name = args.host[0].to_string_lossy();
    let code = start_and_wait(host, commands, settings, &name, policy, dirs);
    match code.map_err(|error| format!("cannot start the host: {error}"))? {
        0 => Ok(()),
        code => Err(Stop::Exited(code)),
    }
}

fn exit_code(outcome: Result<u8, String>) -> i32 {
    outcome
        .inspect_err(|message| tracing::error!("{message}"))
        .map_or(1, i32::from)
}

fn start_and_wait(
    host: Host,
    commands: Environment,
    settings: relay::Settings,
    name: &str,
    policy: Policy,
    dirs: Dirs,
) -> io::Result<u8> {
    let signals = HostSignals::start()?;
    let (sessions_end, hosts_end) = socket_pair(SocketType::STREAM)?;
    let (to_relay, relays_end) = relay::supervisor_sockets()?;
    let parent = rustix::process::getpid();
    let (id, state) = (new_session_id(), dirs.state.clone());
    // Each child must drop the other's end, or neither would see the other go.
    let mut sessions_end = Some((sessions_end, (settings, relays_end)));
    let home = std::rc::Rc::clone(&host.home);
    // Only a child's copy is taken.
    let mut policy = Some(policy);
    let supervisor = process::fork(|| {
        sessions_end.take();
        let Some(policy) = policy.take() else {
            return 1;
        };
        exit_code(supervise_host(
            host,
            commands,
            (Box::leak(Box::new(policy)), &dirs),
            (hosts_end, to_relay),
            &signals,
        ))
    })?;
    let session = process::fork(|| {
        let served = sessions_end
            .zip(policy.take())
            .map_or(Ok(()), |((socket, relay), policy)| {
                serve_host(&id, name, policy, dirs, (supervisor, socket), relay, parent)
            });
        exit_code(served.map(|()| 0))
    })?;
    policy.into_iter().for_each(secrets::warn_of_granted);
    let code = home.share_login_during(|| signals.wait_for(supervisor));
    let _ = rustix::process::waitpid(Some(session), WaitOptions::empty());
    summary::print(&id, &state);
    code
}

/// The terminal is the host's, so the session leaves it.
fn leave_terminal(parent: Pid, sockets: [&OwnedFd; 2]) -> io::Result<()> {
    process::die_with(parent)?;
    rustix::process::setsid()?;
    SigSet::empty().thread_set_mask()?;
    let [first, second] = sockets.map(AsFd::as_fd);
    process::detach(&[rustix::stdio::stderr(), first, second])
}

fn serve_host(
    id: &str,
    name: &str,
    policy: Policy,
    dirs: Dirs,
    (supervisor, socket): (Pid, OwnedFd),
    relay: (relay::Settings, OwnedFd),
    parent: Pid,
) -> Result<(), String> {
    leave_terminal(parent, [&socket, &relay.1])
        .map_err(|error| format!("cannot start the session: {error}"))?;
    output::never_block();
    let is_on_terminal = io::stderr().is_terminal();
    let mut startup = Startup::begin_with_host(policy, dirs, (supervisor, socket), relay)?;
    startup.id = id.into();
    let frontend = async |session: &'static Session, _, _| {
        session.prompts.introduce(name);
        session
            .manager
            .grant_policy()
            .await
            .map_err(|error| error.message)?;
        // A line of ours would break up the host's screen. `status` and `top` have the questions.
        output::set_quiet(is_on_terminal);
        let served = serve::run_attached(session).await;
        output::set_quiet(false);
        served
    };
    startup.run(frontend, async || {})
}
