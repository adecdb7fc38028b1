//! The commands that tell a live session to do something.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::output::print;
use super::remember::Remembering;
use super::{Stop, locate, session_id};
use crate::config::values::{Item, Wanted};
use crate::config::{Dirs, dirs, units};
use crate::coordinator::control::{Command, Controller};
use crate::coordinator::prompts::GrantOptions;
use crate::policy::hosts::HostPattern;
use crate::policy::{AbsPath, Ops};

#[derive(Args)]
#[command(after_help = "Examples:
  grantfs approve 3fa85f6457-p1 --ops read,list --for 10m
  grantfs approve 3fa85f6457-p2 --all-for 10m
  grantfs approve 3fa85f6457-p3 --always")]
pub struct Approve {
    /// The request's id, from `grantfs status`
    id: String,
    /// Approve only this of the requested paths, or one beneath them
    #[arg(long, value_name = "PATH")]
    only: Vec<PathBuf>,
    /// Also approve this session's later changes of the same kind, for this long, such as 10m
    #[arg(long, value_name = "DURATION", value_parser = units::duration)]
    all_for: Option<Duration>,
    /// Also remember this host for the project's later sessions
    #[arg(long, conflicts_with_all = ["only", "all_for", "ops", "lifetime"])]
    always: bool,
    #[command(flatten)]
    terms: TermFlags,
}

#[derive(Args)]
struct TermFlags {
    /// The operations to grant, such as read,list
    #[arg(long, value_name = "OPS")]
    ops: Option<Ops>,
    /// End the grant after this long, such as 10m
    #[arg(long = "for", value_name = "DURATION", value_parser = units::duration)]
    lifetime: Option<Duration>,
}

impl TermFlags {
    fn with_paths(self, only: Vec<AbsPath>) -> GrantOptions {
        GrantOptions {
            only,
            ops: self.ops,
            lifetime: self.lifetime,
        }
    }
}

pub fn approve(args: Approve) -> Result<(), Stop> {
    let dirs = Dirs::find()?;
    let mut only = Vec::new();
    for path in &args.only {
        only.push(dirs::real(&locate(path, &dirs)?));
    }
    let Approve { id, all_for, .. } = args;
    let terms = args.terms.with_paths(only);
    let remembering = args.always.then(|| Remembering::of(&id, &dirs));
    let remembering = remembering.transpose()?;
    send(&id.clone(), Command::Approve { id, terms, all_for })?;
    if let Some(remembering) = remembering {
        print(remembering.save()?);
    }
    Ok(())
}

#[derive(Args)]
#[command(after_help = "Example:\n  grantfs deny 3fa85f6457-p1 --reason 'keep the old tests'")]
pub struct Deny {
    /// The request's id, from `grantfs status`
    id: String,
    /// Tell the agent why, or what to do instead
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

pub fn deny(Deny { id, reason }: Deny) -> Result<(), Stop> {
    let reason = reason.filter(|reason| !reason.trim().is_empty());
    send(&id.clone(), Command::Deny { id, reason })
}

#[derive(Args)]
#[command(after_help = "Examples:
  grantfs grant 3fa85f6457 ~/work/report --ops write --for 1h
  grantfs grant 3fa85f6457 --net api.example.com")]
pub struct Grant {
    /// The session's id, from `grantfs status`
    session: String,
    /// Without --ops it gets what the policy pre-approves there, or else read, list and watch
    #[arg(required_unless_present = "net")]
    path: Option<PathBuf>,
    /// Give its commands this host, in place of a path
    #[arg(long, value_name = "HOST[:PORT]", value_parser = one_host)]
    #[arg(conflicts_with_all = ["path", "ops"])]
    net: Option<HostPattern>,
    #[command(flatten)]
    terms: TermFlags,
}

fn one_host(text: &str) -> Result<HostPattern, String> {
    match Wanted::read(text)? {
        Wanted::Host(host) => Ok(host),
        Wanted::Packages => {
            Err("it is set up when a session starts; restart with it, or name each host".into())
        }
    }
}

pub fn grant(args: Grant) -> Result<(), Stop> {
    let session = session_id(&args.session)?;
    if let Some(host) = args.net {
        let lifetime = args.terms.lifetime;
        return send(session, Command::GrantHost { host, lifetime });
    }
    let path = locate(&args.path.unwrap_or_default(), &Dirs::find()?)?;
    let path = AbsPath::from_path(&path);
    let terms = args.terms.with_paths(Vec::new());
    send(session, Command::Grant { path, terms })
}

#[derive(Args)]
#[command(after_help = "Example:\n  grantfs revoke 3fa85f6457-g1")]
pub struct Revoke {
    /// The grant's id, from `grantfs status`
    grant: String,
}

pub fn revoke(Revoke { grant }: Revoke) -> Result<(), Stop> {
    send(&grant.clone(), Command::Revoke { grant })
}

#[derive(Args)]
pub struct WholeSession {
    /// The session's id, from `grantfs status`
    session: String,
}

pub fn tell(args: WholeSession, command: Command) -> Result<(), Stop> {
    send(session_id(&args.session)?, command)
}

/// Sends a command to the live session that `id` belongs to, and prints its answer.
fn send(id: &str, command: Command) -> Result<(), Stop> {
    print(Controller::new(&Dirs::find()?).send(id, &command)?);
    Ok(())
}
