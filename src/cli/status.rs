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
    let id = &session.id;
    print(Escaped(
        format!("session {id}  {}", describe(session)).trim_end(),
    ));
    if session.suspended {
        print(Escaped(format!(
            "  suspended: `grantfs resume {id}` lets it go on"
        )));
    }
    for GrantStatus { grant, worker_pid } in &session.grants {
        let worker = worker_pid.map_or("no worker".into(), |pid| format!("worker {pid}"));
        let until = grant
            .expires_at
            .as_ref()
            .map_or(String::new(), |time| format!("  until {time}"));
        print(Escaped(format!(
            "  grant {}  {}  {}  {worker}{until}",
            grant.id,
            grant.path,
            grant.operations.join(",")
        )));
    }
    for path in &session.locks {
        print(Escaped(format!("  lock {path}")));
    }
    for alert in &session.alerts {
        print(Escaped(format!(
            "  alert {}  {}",
            alert.time, alert.message
        )));
    }
    for question in &session.pending {
        print(Escaped(format!(
            "  pending {0}: `grantfs approve {0}` or `grantfs deny {0}`",
            question.id
        )));
        for line in question.prompt().lines() {
            print(format_args!("    {line}"));
        }
    }
}
