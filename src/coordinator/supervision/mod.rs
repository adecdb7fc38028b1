//! Serves the supervisor: opens and closes its changes, asks the user for it, and logs its trees.
//!
//! It handles hostile input, so what it sends is bounded here, and a message about a tree that is
//! not running is dropped.

mod approval;
mod change;

use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::slice;

use futures_util::future::join_all;
use tokio::sync::{Mutex, mpsc};

pub use change::has_no_step;

use super::ipc::Supervisor;
use super::request_log::note_denial;
use super::session::Session;
use super::trees::TreeState;
use crate::audit::writer::LogEntry;
use crate::util::escape::{Escaped, clipped};
use crate::wire::command::{Denial, Ending};
use crate::wire::supervisor::{Finished, FromSupervisor, HOST, Output, ToSupervisor};

/// Of a reason, a piece of advice or a host's command line.
const MAX_TEXT_BYTES: usize = 8192;
const MAX_ADVICE: usize = 64;
const MAX_WAITING_CONNECTIONS: usize = 64;

pub const GONE: &str = "the supervisor of commands has died; the user must restart the session";

/// The one task that listens to the supervisor.
struct SupervisorListener {
    session: &'static Session,
    supervisor: &'static Supervisor,
    connections: mpsc::Sender<OwnedFd>,
}

pub struct WrappedHost {
    tree: Rc<TreeState>,
    connections: Mutex<mpsc::Receiver<OwnedFd>>,
}

/// Listens for the rest of the session. Call it once the coordinator is sealed.
pub fn start(session: &'static Session) {
    listen(session);
}

/// The same under `run`, where it also lets the host start. Call it once the policy is granted.
pub fn start_host(session: &'static Session) -> WrappedHost {
    let tree = session.trees.add(TreeState {
        number: HOST,
        ..TreeState::default()
    });
    let connections = Mutex::new(listen(session));
    WrappedHost { tree, connections }
}

fn listen(session: &'static Session) -> mpsc::Receiver<OwnedFd> {
    let (connections, accepted) = mpsc::channel(MAX_WAITING_CONNECTIONS);
    if let Some(supervisor) = session.supervisor {
        let listener = SupervisorListener {
            session,
            supervisor,
            connections,
        };
        session.workers.supervisor.set(Some(supervisor));
        session.workers.tell_supervisor();
        session.workers.tell_of_moves();
        if session.limiter.is_suspended() {
            session.limiter.tell_supervisor();
        }
        tokio::task::spawn_local(listener.run());
    }
    accepted
}

/// Returns when every tree is dead, and its change is closed.
pub async fn stop_all(session: &'static Session) {
    let Some(supervisor) = session.supervisor else {
        return;
    };
    session.trees.is_closed.set(true);
    let trees = session.trees.all();
    join_all(trees.iter().map(|tree| stop(supervisor, tree))).await;
    supervisor.stop().await;
}

pub async fn stop(supervisor: &Supervisor, tree: &TreeState) {
    if tree.is_running() {
        supervisor.send(&ToSupervisor::Stop(tree.number));
        supervisor.wait_for(tree.ended.cancelled()).await;
    }
}

impl WrappedHost {
    /// The next connection that `grantfs attach` makes. `None` once the host has ended.
    pub async fn accept(&self) -> Option<OwnedFd> {
        let mut connections = self.connections.lock().await;
        tokio::select! {
            biased;
            () = self.tree.ended.cancelled() => None,
            connection = connections.recv() => connection,
        }
    }
}

impl SupervisorListener {
    async fn run(self) {
        let session = self.session;
        let handle = |message, descriptors| _ = self.handle(message, descriptors);
        self.supervisor.listen(handle).await;
        session.trees.is_closed.set(true);
        for tree in session.trees.all().iter().filter(|tree| tree.is_running()) {
            self.end(tree, Err(GONE.into()));
        }
    }

    /// `None` if the message is dropped.
    fn handle(&self, message: FromSupervisor, mut descriptors: Vec<OwnedFd>) -> Option<()> {
        let (session, supervisor) = (self.session, self.supervisor);
        let running = |number| session.trees.running(number);
        session.grants.walks.note_use();
        match message {
            FromSupervisor::Restricted => {}
            FromSupervisor::Active => {
                tokio::task::spawn_local(async {
                    let walks = &session.grants.walks;
                    walks.catch_up().await;
                    if walks.is_behind() {
                        supervisor.send(&ToSupervisor::Walked { is_behind: true });
                        walks.finish().await;
                    }
                    supervisor.send(&ToSupervisor::Walked { is_behind: false });
                });
            }
            FromSupervisor::Open {
                tree,
                command,
                path,
            } => {
                let tree = running(tree).filter(|tree| !tree.is_opening.replace(true))?;
                let command = command_of(&tree, &command);
                tokio::task::spawn_local(change::open(session, supervisor, tree, command, path));
            }
            FromSupervisor::Ask {
                tree,
                question,
                command,
                path,
            } => {
                let tree = running(tree)?;
                let command = command_of(&tree, &command);
                approval::ask(session, supervisor, tree, question, &command, &path);
            }
            FromSupervisor::Withdrawn(tree, question) => {
                approval::withdraw(session, &*running(tree)?, |about| *about == question);
            }
            FromSupervisor::Count(tree, used) => {
                session.limiter.count_used(used);
                let allowance = change::allowance(session).map_err(|error| error.message);
                supervisor.send(&ToSupervisor::Counted(tree, allowance));
            }
            FromSupervisor::Changed(tree, paths) => change::note(session, &*running(tree)?, paths),
            FromSupervisor::Git(tree, note) => change::note_git(session, &*running(tree)?, note),
            FromSupervisor::Closed {
                tree,
                used,
                remains,
            } => {
                session.limiter.count_used(used);
                change::close(session, &*running(tree)?, remains);
            }
            FromSupervisor::Denied(tree, denial) => self.log_denial(&*running(tree)?, &denial),
            FromSupervisor::Output(tree, output) => {
                let tree = running(tree)?;
                tree.output.replace(Some(bounded(&tree, output)));
                tree.has_output.notify_one();
            }
            FromSupervisor::Ended(tree, finished) => self.end(&*running(tree)?, finished),
            // Without a free descriptor, the connection is lost.
            FromSupervisor::Attached => self.connections.try_send(descriptors.pop()?).ok()?,
        }
        Some(())
    }

    fn log_denial(&self, tree: &TreeState, denial: &Denial) {
        let session = self.session;
        let who = if tree.number == HOST {
            "host"
        } else {
            "command"
        };
        let entry = LogEntry {
            paths: denial.path.as_slice(),
            detail: Some(&clipped(&denial.reason, MAX_TEXT_BYTES)),
            ..LogEntry::of("denial", who)
        };
        note_denial(&session.records.audit, &entry);
        // Honest programs try many paths in the home folder and the system.
        let path = denial.path.as_ref();
        if path.is_some_and(|path| session.policy.entry_for(path).is_some()) {
            session.limiter.count_denial();
        }
    }

    fn end(&self, tree: &TreeState, finished: Result<Finished, String>) {
        let session = self.session;
        change::abandon(session, tree);
        approval::withdraw(session, tree, |_| true);
        let tame = |text: &str| Escaped(clipped(text, MAX_TEXT_BYTES)).to_string();
        let ending = match finished {
            Ok(Finished { ending, output }) => {
                tree.last_output.replace(bounded(tree, output));
                Ok(match ending {
                    Ending::OverLimit(limit) => Ending::OverLimit(tame(&limit)),
                    other => other,
                })
            }
            Err(why) => Err(tame(&why)),
        };
        if let Some(command) = &tree.command {
            let detail = ending.as_ref().map_or_else(Clone::clone, Ending::to_string);
            session.records.audit.note(&LogEntry {
                id: Some(&command.id),
                paths: slice::from_ref(&command.working_folder),
                detail: Some(&detail),
                ..LogEntry::of("command", "end")
            });
        }
        tree.ending.replace(Some(ending));
        tree.ended.cancel();
        if !tree.is_background() {
            session.trees.remove(tree.number);
        }
    }
}

/// Only for the host do we need the supervisor's word.
fn command_of(tree: &TreeState, said: &str) -> String {
    match &tree.command {
        Some(command) => command.text.clone(),
        None => clipped(said, MAX_TEXT_BYTES),
    }
}

fn bounded(tree: &TreeState, output: Output) -> Output {
    let kept_bytes = tree.command.as_ref().map_or(0, |it| it.kept_bytes);
    // Escapes can make the text several times as long as the bytes that were kept.
    let room = 8 * kept_bytes + MAX_TEXT_BYTES;
    let advice = output.advice.iter().take(MAX_ADVICE);
    Output {
        start: clipped(&output.start, room),
        omitted_bytes: output.omitted_bytes.min(u64::MAX / 2),
        end: clipped(&output.end, room),
        advice: advice.map(|line| clipped(line, MAX_TEXT_BYTES)).collect(),
    }
}
