use serde_json::json;

use super::Stop;
use super::output::{print, print_json};
use crate::config::Dirs;
use crate::coordinator::control::{Controller, GrantStatus, SessionStatus};
use crate::util::escape::Escaped;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  grantfs status --json")]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<(), Stop> {
    let (mut sessions, complaints) = Controller::new(&Dirs::find()?).sessions();
    for complaint in &complaints {
        tracing::warn!("{complaint}");
    }
    for session in &mut sessions {
        session.recent.clear();
    }
    if args.json {
        print_json(&json!({"sessions": sessions}));
    } else if sessions.is_empty() {
        print("No live sessions.");
    } else {
        sessions.iter().for_each(show);
    }
    Ok(())
}

/// The mode, the process and the peer's name.
pub(super) fn describe(session: &SessionStatus) -> String {
    let mode = format!("{:?}", session.mode).to_lowercase();
    let suffix = format!(" (session {})", session.id);
    let name = session.requester.strip_suffix(&suffix).unwrap_or_default();
    format!("{mode}  pid {}  {name}", session.pid)
}

fn show(session: &SessionStatus) {
    let say = |line: String| print(Escaped(line));
    let id = &session.id;
    let heading = format!("session {id}  {}", describe(session));
    say(heading.trim_end().into());
    if session.suspended {
        say(format!("  suspended: `grantfs resume {id}` lets it go on"));
    }
    for GrantStatus { grant, worker_pid } in &session.grants {
        let (id, path, ops) = (&grant.id, &grant.path, grant.operations.join(","));
        let worker = worker_pid.map_or("no worker".into(), |pid| format!("worker {pid}"));
        let mut line = match &grant.host {
            Some(host) => format!("  grant {id}  {host}  {ops}"),
            None => format!("  grant {id}  {path}  {ops}  {worker}"),
        };
        if let Some(time) = &grant.expires_at {
            line += &format!("  until {time}");
        }
        say(line);
    }
    for path in &session.locks {
        say(format!("  lock {path}"));
    }
    for alert in &session.alerts {
        say(format!("  alert {}  {}", alert.time, alert.message));
    }
    for question in &session.pending {
        let id = &question.id;
        say(format!(
            "  pending {id}: `grantfs approve {id}` or `grantfs deny {id}`"
        ));
        for line in question.prompt().lines() {
            print(format_args!("    {line}"));
        }
    }
}
