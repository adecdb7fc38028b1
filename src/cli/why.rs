use std::path::PathBuf;

use serde_json::json;

use super::output::{print, print_json};
use super::policy_flags::PolicyFlags;
use super::{Stop, locate, reported_unless};
use crate::coordinator::grants::{file_uri, grant_policy_and_walk};
use crate::coordinator::{Mode, Request, RequestOptions, Startup, ops};
use crate::policy::{AbsPath, Ops};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  grantfs why write ~/project/.git/config --write ~/project")]
pub struct Args {
    /// read, list, watch, create, write, delete or rename
    #[arg(value_parser = |name: &str| Ops::named([name]))]
    op: Ops,
    path: PathBuf,
    /// As for `serve`
    #[arg(value_name = "DIR")]
    folders: Vec<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    policy: PolicyFlags,
}

pub fn run(args: Args, matches: &clap::ArgMatches) -> Result<(), Stop> {
    let (policy, dirs) = args.policy.build(Some(args.folders), matches)?;
    let path = AbsPath::from_path(&locate(&args.path, &dirs)?);
    let why = Startup::begin(Mode::Why, policy, dirs)?.run_command(&[], async |session| {
        grant_policy_and_walk(session).await?;
        let request = Request::new(session, "why", RequestOptions::default());
        ops::explain(&request, args.op, &file_uri(&path)).await
    })?;
    if args.json {
        print_json(&json!({
            "allowed": why.allowed,
            "path": why.path.text(),
            "rule": why.rule,
            "layer": why.layer,
        }));
    } else {
        let verdict = if why.allowed { "allowed" } else { "denied" };
        print(format!("{verdict}: {} {}", args.op, why.path));
        print(format!("rule:    {}\nlayer:   {}", why.rule, why.layer));
    }
    reported_unless(why.allowed)
}
