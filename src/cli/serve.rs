use std::fs::File;
use std::path::PathBuf;

use super::Stop;
use super::policy_flags::{IfEmpty, PolicyFlags, warn_of_unused_flags};
use crate::coordinator::{Mode, Session, Startup};
use crate::mcp::{broker, serve};
use crate::run::ATTACH_PATH;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  grantfs serve ~/project --read ~/docs --deny '*.sqlite'")]
pub struct Args {
    /// A folder in which every operation is allowed
    #[arg(value_name = "DIR")]
    folders: Vec<PathBuf>,
    /// If the policy cannot be used, as when its folders are gone, grant nothing instead of exiting
    #[arg(long)]
    or_empty: bool,
    #[command(flatten)]
    policy: PolicyFlags,
    /// Set by a gateway.
    #[arg(long, hide = true)]
    gateway_user: Option<String>,
    #[arg(long, hide = true)]
    gateway_state: Option<String>,
}

pub fn run(args: Args, matches: &clap::ArgMatches) -> Result<(), Stop> {
    // So that an entry from `config` works in a wrapped host, where no second sandbox can start.
    if args.gateway_user.is_none()
        && let Ok(session) = File::open(ATTACH_PATH)
    {
        tracing::warn!("inside `grantfs run`, that session's policy holds in place of these flags");
        return super::attach::pass_on(session);
    }
    let user = args.gateway_user.as_ref();
    let name = user.map(|user| format!("gateway user {user}"));
    if let Some(name) = &name {
        super::output::speak_for(name);
    }
    let (mut policy, dirs) = match args.policy.build(Some(args.folders), matches) {
        Err(Stop::Usage(why) | Stop::Failed(why)) if args.or_empty => {
            tracing::warn!("nothing is granted: {why}");
            let mut empty = PolicyFlags::default();
            empty.if_empty = IfEmpty::Allow;
            empty.build(None, matches)?
        }
        built => built?,
    };
    policy.written.gateway_user = args.gateway_user;
    policy.written.gateway_state = args.gateway_state;
    let frontend = async |session: &'static Session, input, output| {
        if let Some(name) = &name {
            session.prompts.introduce(name);
        }
        serve::run(session, input, output).await
    };
    Ok(Startup::begin(Mode::Serve, policy, dirs)?.run(frontend, async || {})?)
}

pub fn broker(flags: PolicyFlags, matches: &clap::ArgMatches) -> Result<(), Stop> {
    let (policy, dirs) = flags.build(None, matches)?;
    warn_of_unused_flags(&policy);
    Ok(Startup::begin(Mode::Broker, policy, dirs)?.run(broker::run, async || {})?)
}
