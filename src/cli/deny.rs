use super::{Stop, control};
use crate::coordinator::control::Command;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  grantfs deny 3fa85f6457-p1 --reason 'keep the old tests'")]
pub struct Args {
    /// The request's id, from `grantfs status`
    id: String,
    /// Tell the peer why, or what to do instead
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

pub fn run(args: &Args) -> Result<(), Stop> {
    control(
        &args.id,
        &Command::Deny {
            id: args.id.clone(),
            reason: args
                .reason
                .clone()
                .filter(|reason| !reason.trim().is_empty()),
        },
    )
}
