use super::Stop;
use super::policy_flags::{PolicyFlags, warn_of_unused_flags};
use crate::coordinator::{Mode, Startup};
use crate::mcp::broker;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  grantfs broker --read . < requests.jsonl")]
pub struct Args {
    #[command(flatten)]
    policy: PolicyFlags,
}

pub fn run(args: Args, matches: &clap::ArgMatches) -> Result<(), Stop> {
    let (policy, dirs) = args.policy.build(None, matches)?;
    warn_of_unused_flags(&policy);
    Ok(Startup::begin(Mode::Broker, policy, dirs)?.run(broker::run, async || {})?)
}
