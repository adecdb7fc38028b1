use super::{Stop, control};
use crate::coordinator::control::Command;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  grantfs revoke 3fa85f6457-g1")]
pub struct Args {
    /// The grant's id, from `grantfs status`
    grant: String,
}

pub fn run(args: &Args) -> Result<(), Stop> {
    control(
        &args.grant,
        &Command::Revoke {
            grant: args.grant.clone(),
        },
    )
}
