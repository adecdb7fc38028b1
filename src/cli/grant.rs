use std::path::PathBuf;

use super::approve::TermFlags;
use super::{Stop, control, session_id};
use crate::config::{Dirs, absolute};
use crate::coordinator::control::Command;
use crate::policy::AbsPath;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  grantfs grant 3fa85f6457 ~/work/report --ops write --for 1h")]
pub struct Args {
    /// The session's id, from `grantfs status`
    session: String,
    /// Without --ops it gets what the policy pre-approves there, or else read, list and watch
    path: PathBuf,
    #[command(flatten)]
    terms: TermFlags,
}

pub fn run(args: &Args) -> Result<(), Stop> {
    let path = absolute(&args.path, Dirs::find()?.home.as_ref()).map_err(Stop::Usage)?;
    control(
        session_id(&args.session)?,
        &Command::Grant {
            path: AbsPath::from_path(&path),
            terms: args.terms.terms(),
        },
    )
}
