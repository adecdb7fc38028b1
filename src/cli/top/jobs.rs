//! The work that can block, each piece on a thread of its own.

use std::os::unix::process::CommandExt;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::Duration;

use crate::cli::log::diff;
use crate::cli::remember::Remembering;
use crate::cli::show;
use crate::config::Dirs;
use crate::coordinator::control::{Command, Controller, SessionStatus};
use crate::coordinator::prompts::GrantOptions;
use crate::undo::store::format::parse_change_id;

const POLL_INTERVAL: Duration = Duration::from_millis(400);

/// An action that the user has chosen, with the id that it acts on.
#[derive(Clone, Debug, PartialEq)]
pub enum Job {
    Approve(String),
    /// Approves a host, and remembers it for the project.
    ApproveAlways(String),
    Deny(String),
    Revoke(String),
    Resume(String),
    Undo(String),
    Diff(String),
}

pub enum News {
    /// Those that answered, and a complaint for each that did not.
    Sessions(Vec<SessionStatus>, Vec<String>),
    Outcome(Result<String, String>),
    /// A change's or a question's id, and its escaped lines.
    Diff(String, Vec<String>),
}

pub struct Jobs {
    dirs: Dirs,
    sender: SyncSender<News>,
    receiver: Receiver<News>,
}

impl Jobs {
    pub fn start(dirs: Dirs) -> Jobs {
        let (sender, receiver) = mpsc::sync_channel(4);
        let jobs = Jobs {
            dirs: dirs.clone(),
            sender: sender.clone(),
            receiver,
        };
        thread::spawn(move || {
            loop {
                // Made afresh, because the first session makes the runtime folder.
                let (sessions, complaints) = Controller::new(&dirs).sessions();
                if sender.send(News::Sessions(sessions, complaints)).is_err() {
                    break;
                }
                thread::sleep(POLL_INTERVAL);
            }
        });
        jobs
    }

    pub fn run(&self, job: Job) {
        let sender = self.sender.clone();
        let dirs = self.dirs.clone();
        thread::spawn(move || drop(sender.send(perform(job, &dirs))));
    }

    pub fn news(&self) -> impl Iterator<Item = News> {
        self.receiver.try_iter()
    }
}

fn perform(job: Job, dirs: &Dirs) -> News {
    let send = |id: &str, command| Controller::new(dirs).send(id, &command);
    News::Outcome(match job {
        Job::Approve(id) => approve(dirs, &id),
        Job::ApproveAlways(id) => approve_always(dirs, &id),
        Job::Deny(id) => send(&id.clone(), Command::Deny { id, reason: None }),
        Job::Revoke(id) => send(&id, Command::Revoke { grant: id.clone() }),
        Job::Resume(id) => send(&id, Command::Resume),
        Job::Undo(id) => undo(&id),
        Job::Diff(id) => {
            let lines = whole_diff(dirs, &id).unwrap_or_else(|why| vec![why]);
            return News::Diff(id, lines);
        }
    })
}

fn approve(dirs: &Dirs, id: &str) -> Result<String, String> {
    let command = Command::Approve {
        id: id.into(),
        terms: GrantOptions::default(),
        all_for: None,
    };
    Controller::new(dirs).send(id, &command)
}

fn approve_always(dirs: &Dirs, id: &str) -> Result<String, String> {
    let remembering = Remembering::of(id, dirs)?;
    let granted = approve(dirs, id)?;
    Ok(format!("{granted}\n{}", remembering.save()?))
}

/// Of a change, or of a question that is waiting.
fn whole_diff(dirs: &Dirs, id: &str) -> Result<Vec<String>, String> {
    if parse_change_id(id).is_none() {
        return show::question(dirs, id);
    }
    let mut lines = Vec::new();
    diff::of_change(&dirs.state, id, &mut |line| {
        lines.push(line.into());
        true
    })?;
    Ok(lines)
}

/// An undo confines its process for good, so it needs one of its own.
fn undo(change: &str) -> Result<String, String> {
    // In its own group, it finishes even if the terminal closes.
    let run = |program| {
        std::process::Command::new(program)
            .args(["undo", "--", change])
            .process_group(0)
            .output()
    };
    let output = std::env::current_exe()
        .and_then(run)
        .map_err(|error| format!("cannot run undo: {error}"))?;
    let said = [output.stdout, output.stderr].concat();
    let said = String::from_utf8_lossy(&said);
    let lines = said.lines().filter(|line| !line.starts_with("restored "));
    let said = Vec::from_iter(lines).join("\n");
    match output.status.success() {
        true => Ok(said),
        false => Err(said),
    }
}
