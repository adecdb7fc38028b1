use std::path::PathBuf;

use serde_json::json;

use super::output::{print, print_json};
use super::policy_flags::{IfEmpty, PolicyFlags};
use super::{Stop, locate, reported_unless};
use crate::config::values::Wanted;
use crate::config::{Dirs, Policy, remembered};
use crate::coordinator::grants::{file_uri, grant_policy_and_walk};
use crate::coordinator::{Mode, Request, RequestOptions, Startup, ops};
use crate::policy::hosts::{Endpoint, HostPattern};
use crate::policy::{AbsPath, Ops};

const BY_COORDINATOR: &str =
    "grantfs's own code: the coordinator's check; seccomp hands it every connection";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  grantfs why write ~/project/.git/config --write ~/project
  grantfs why connect api.example.com --net '*.example.com'")]
pub struct Args {
    /// read, list, watch, create, write, delete, rename or connect
    #[arg(value_parser = Op::parse)]
    op: Op,
    /// For connect, a HOST[:PORT] or a URL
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

#[derive(Clone, Copy)]
enum Op {
    OnPath(Ops),
    Connect,
}

impl Op {
    fn parse(name: &str) -> Result<Op, String> {
        if name.trim().eq_ignore_ascii_case("connect") {
            return Ok(Op::Connect);
        }
        let ops = Ops::named([name]).map_err(|why| format!("{why}, or connect"))?;
        Ok(Op::OnPath(ops))
    }
}

struct Answer {
    allowed: bool,
    /// The operation and its object, for the first line.
    what: String,
    /// The object's key and value in JSON.
    object: (&'static str, String),
    rule: String,
    layer: &'static str,
}

pub fn run(args: Args, matches: &clap::ArgMatches) -> Result<(), Stop> {
    let is_json = args.json;
    let why = match args.op {
        Op::OnPath(op) => about_path(op, args, matches)?,
        Op::Connect => about_host(args, matches)?,
    };
    if is_json {
        print_json(&json!({
            "allowed": why.allowed,
            why.object.0: why.object.1,
            "rule": why.rule,
            "layer": why.layer,
        }));
    } else {
        let verdict = if why.allowed { "allowed" } else { "denied" };
        print(format!("{verdict}: {}", why.what));
        print(format!("rule:    {}\nlayer:   {}", why.rule, why.layer));
    }
    reported_unless(why.allowed)
}

fn about_path(op: Ops, args: Args, matches: &clap::ArgMatches) -> Result<Answer, Stop> {
    let (policy, dirs) = args.policy.build(Some(args.folders), matches)?;
    let path = AbsPath::from_path(&locate(&args.path, &dirs)?);
    let why = Startup::begin(Mode::Why, policy, dirs)?.run_command(&[], async |session| {
        grant_policy_and_walk(session).await?;
        let request = Request::new(session, "why", RequestOptions::default());
        ops::explain(&request, op, &file_uri(&path)).await
    })?;
    Ok(Answer {
        allowed: why.allowed,
        what: format!("{op} {}", why.path),
        object: ("path", why.path.text().to_string()),
        rule: why.rule,
        layer: why.layer,
    })
}

/// Answers for a command under `run`, without a lookup or a connection.
fn about_host(mut args: Args, matches: &clap::ArgMatches) -> Result<Answer, Stop> {
    let endpoint = HostPattern::parse_endpoint(&args.path.to_string_lossy());
    let endpoint = endpoint.map_err(|why| Stop::Usage(format!("that is no host: {why}")))?;
    args.policy.commands.commands = true;
    args.policy.if_empty = IfEmpty::GrantWorkingFolder;
    let (policy, dirs) = args.policy.build(Some(args.folders), matches)?;
    let (decided, layer) = match policy.extra_access.command.network {
        true => (Ok("--command-net gives the whole network".into()), "none"),
        false => (decide(&policy, &dirs, &endpoint), BY_COORDINATOR),
    };
    Ok(Answer {
        allowed: decided.is_ok(),
        what: format!("connect {endpoint}"),
        object: ("host", endpoint.to_string()),
        rule: decided.unwrap_or_else(|refusal| refusal),
        layer,
    })
}

/// The rule that allows it, or the one that refuses it.
fn decide(policy: &Policy, dirs: &Dirs, endpoint: &Endpoint) -> Result<String, String> {
    let rules = &policy.hosts;
    if let Some(why) = rules.forbids(endpoint) {
        return Err(why);
    }
    let Some(grant) = rules.approved.iter().find(|it| it.covers(endpoint)) else {
        let host = HostPattern::of(endpoint);
        let mut rule = format!("it is not granted; --net {host} allows it");
        if rules.waits {
            rule += ", and --ask net holds the connection for the user";
        }
        if endpoint.host.is_loopback() {
            rule += "; a command's own listener there needs no grant";
        }
        return Err(rule);
    };
    let mut rule = format!("the policy grants {grant}");
    if let Some(project) = &rules.project {
        let file = remembered::file_of(project, dirs);
        if remembered::read(&file)?.contains(&Wanted::Host(grant.clone())) {
            rule += &format!(", which is remembered in {}", AbsPath::from_path(&file));
        }
    }
    let may_be_private = rules.may_be_private.iter().any(|it| it.covers(endpoint));
    if endpoint.host.addresses().is_empty() && !may_be_private {
        rule += "; if the name leads to a private address, that must be granted too";
    }
    Ok(rule)
}
