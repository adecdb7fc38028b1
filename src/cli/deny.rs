use super::{Stop, control};
use crate::coordinator::control::Command;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  grantfs deny 3fa85f6457-p1")]
pub struct Args {
    /// The request's id, from `grantfs status`
    id: String,
}

pub fn run(args: &Args) -> Result<(), Stop> {
    control(
        &args.id,
        &Command::Deny {
            id: args.id.clone(),
        },
    )
}
