use std::path::PathBuf;
use std::time::Duration;

use super::{Stop, control};
use crate::config::{Dirs, absolute, dirs, units};
use crate::coordinator::control::Command;
use crate::coordinator::prompts::GrantOptions;
use crate::policy::Ops;

const EXAMPLES: &str = "Examples:
  grantfs approve 3fa85f6457-p1 --ops read,list --for 10m
  grantfs approve 3fa85f6457-p2 --all-for 10m";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The request's id, from `grantfs status`
    id: String,
    /// Approve only this of the requested paths, or one beneath them
    #[arg(long, value_name = "PATH")]
    only: Vec<PathBuf>,
    /// Also approve this session's later changes of the same kind, for this long, such as 10m
    #[arg(long, value_name = "DURATION", value_parser = units::duration)]
    all_for: Option<Duration>,
    #[command(flatten)]
    terms: TermFlags,
}

#[derive(clap::Args)]
pub struct TermFlags {
    /// The operations to grant, such as read,list
    #[arg(long, value_name = "OPS")]
    ops: Option<Ops>,
    /// End the grant after this long, such as 10m
    #[arg(long = "for", value_name = "DURATION", value_parser = units::duration)]
    lifetime: Option<Duration>,
}

impl TermFlags {
    pub fn terms(&self) -> GrantOptions {
        GrantOptions {
            only: Vec::new(),
            ops: self.ops,
            lifetime: self.lifetime,
        }
    }
}

pub fn run(args: Args) -> Result<(), Stop> {
    let home = Dirs::find()?.home;
    let real = |path: &PathBuf| absolute(path, home.as_ref()).map(|path| dirs::real(&path));
    let only = args
        .only
        .iter()
        .map(real)
        .collect::<Result<_, _>>()
        .map_err(Stop::Usage)?;
    control(
        &args.id,
        &Command::Approve {
            id: args.id.clone(),
            all_for: args.all_for,
            terms: GrantOptions {
                only,
                ..args.terms.terms()
            },
        },
    )
}
