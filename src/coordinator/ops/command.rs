//! Starting, reading and stopping commands. The supervisor runs them.

use std::rc::Rc;
use std::slice;
use std::time::{Duration, Instant};

use super::lookup::{LIST_FOLDER, resolve};
use crate::audit::writer::LogEntry;
use crate::config::ChangeKinds;
use crate::coordinator::change::{self, Intent};
use crate::coordinator::error::{Cause, Code, Error, Result};
use crate::coordinator::grants::{Checked, Need};
use crate::coordinator::ipc::Supervisor;
use crate::coordinator::prompts::{PromptOptions, Question};
use crate::coordinator::queue::Access;
use crate::coordinator::request::Request;
use crate::coordinator::session::Session;
use crate::coordinator::supervision;
use crate::coordinator::trees::{Changed, Command, TreeState};
use crate::policy::{AbsPath, FileKind, Ops};
use crate::util::escape::{Escaped, clipped};
use crate::wire::command::Ending;
use crate::wire::supervisor::{Job, Output, ToSupervisor};
use crate::wire::{Kind, WorkerError};

/// It goes into the log whole.
const MAX_COMMAND_BYTES: usize = 32 * 1024;
const MAX_BACKGROUND: usize = 16;
/// For a script that has piped in a quick command, and closed its end.
const TIME_AFTER_HANG_UP: Duration = Duration::from_secs(2);

pub struct Invocation<'a> {
    pub command: &'a str,
    pub cwd: &'a str,
    /// `None` runs it in the background.
    pub timeout: Option<Duration>,
    /// Of the output's start, and again of its end.
    pub kept_bytes: usize,
}

/// What a command has done since the last reply about it.
#[derive(Default)]
pub struct Ran {
    /// Of a background command.
    pub id: Option<String>,
    /// The granted folder that it started in.
    pub top: AbsPath,
    /// `None` while it runs, or if the supervisor could not say.
    pub ending: Option<Ending>,
    pub output: Output,
    pub changed: Changed,
    /// The reply is to be this error, and to say the rest all the same.
    pub failure: Option<Error>,
}

fn supervisor_of(request: &Request) -> Result<&'static Supervisor> {
    let supervisor = request.session.supervisor;
    supervisor.ok_or_else(|| Code::Denied.because("this session runs no commands"))
}

pub async fn run_command(request: &Request, invocation: &Invocation<'_>) -> Result<Ran> {
    let session = request.session;
    let supervisor = supervisor_of(request)?;
    if invocation.command.len() > MAX_COMMAND_BYTES || invocation.command.contains('\0') {
        let advice = "write a script, and run that";
        return Err(Code::InvalidParams.because(format!(
            "the command is over {MAX_COMMAND_BYTES} bytes, or has a NUL; {advice}"
        )));
    }
    let cwd = working_folder(request, invocation.cwd).await?;
    let Some(timeout) = invocation.timeout else {
        check_room_in_background(session)?;
        let tree = start(request, supervisor, invocation, &cwd)?;
        return Ok(report(request, &tree, Output::default(), None));
    };
    let _turn = request
        .unless_cancelled(session.trees.foreground.acquire())
        .await?;
    let tree = start(request, supervisor, invocation, &cwd)?;
    let unanswered = wait_in_foreground(request, &tree).await;
    tree.leaves_questions.set(matches!(unanswered, Ok(Some(_))));
    supervision::stop(supervisor, &tree).await;
    let unanswered = unanswered?;

    let mut ran = report_end(request, &tree);
    if let Some(question) = unanswered {
        // Otherwise each repetition would ask again about what the one before had been allowed.
        tree.approvals.take().iter().for_each(|it| it.give_back());
        ran.failure = ran.failure.or(Some(pending(question, &ran.changed)));
    } else if ran.ending == Some(Ending::TimedOut) {
        let longest = session.policy.limits.command_time;
        ran.failure.get_or_insert(Code::Timeout.because(format!(
            "the command was killed after {} s; give a longer timeout, up to {}, or run it in the background",
            timeout.min(longest).as_secs(),
            longest.as_secs()
        )));
    }
    Ok(ran)
}

/// Waits up to `wait` for the command to end.
pub async fn read_command(request: &Request, id: &str, wait: Duration) -> Result<Ran> {
    let session = request.session;
    let supervisor = supervisor_of(request)?;
    let tree = background_command(request, id)?;
    session.limiter.admit_reading()?;
    let waited = async {
        tokio::select! {
            () = tree.ended.cancelled() => {}
            () = tokio::time::sleep(wait.min(session.policy.limits.command_time)) => {}
            () = session.prompts.hung_up.cancelled() => {}
            never = report_progress(request) => never,
        }
    };
    request.unless_cancelled(waited).await?;

    let _reading = request.unless_cancelled(tree.reading.lock()).await?;
    if tree.is_running() {
        supervisor.send(&ToSupervisor::Read(tree.number));
        let answered = async {
            while tree.is_running() && tree.output.borrow().is_none() {
                let arrival = tree.has_output.notified();
                tree.ended.run_until_cancelled(arrival).await;
            }
        };
        supervisor.wait_for(answered).await;
    }
    let Some(mut output) = tree.output.take() else {
        return Ok(report_end(request, &tree));
    };
    output.advice.extend(tree.open_question().map(|question| {
        format!(
            "it waits until the user runs `grantfs approve {}` in a terminal, to {}",
            question.id,
            question.headline()
        )
    }));
    Ok(report(request, &tree, output, None))
}

pub async fn stop_command(request: &Request, id: &str) -> Result<Ran> {
    let supervisor = supervisor_of(request)?;
    let tree = background_command(request, id)?;
    supervision::stop(supervisor, &tree).await;
    Ok(report_end(request, &tree))
}

/// The ids of the background commands that are `wanted`.
fn ids(session: &Session, wanted: impl Fn(&TreeState) -> bool) -> Vec<String> {
    let mut trees = session.trees.all();
    trees.retain(|tree| tree.is_background() && wanted(tree));
    let commands = trees.iter().flat_map(|tree| &tree.command);
    commands.map(|command| command.id.clone()).collect()
}

fn check_room_in_background(session: &Session) -> Result<()> {
    let running = ids(session, TreeState::is_running);
    if running.len() < MAX_BACKGROUND {
        return Ok(());
    }
    Err(Code::Quota.because(format!(
        "{MAX_BACKGROUND} commands are running in the background already; stop one of {}",
        running.join(", ")
    )))
}

fn background_command(request: &Request, id: &str) -> Result<Rc<TreeState>> {
    let is_own = |tree: &TreeState| tree.client == request.options.client;
    for tree in request.session.trees.all() {
        let has_id = tree.command.as_ref().is_some_and(|it| it.id == id.trim());
        if has_id && tree.is_background() && is_own(&tree) {
            return Ok(tree);
        }
    }
    let running = ids(request.session, |tree| is_own(tree) && tree.is_running());
    let advice = if running.is_empty() {
        "none is running".into()
    } else {
        format!("these are running: {}", running.join(", "))
    };
    Err(Code::InvalidParams.because(format!(
        "no background command has the id {}; {advice}",
        Escaped(clipped(id, 100))
    )))
}

/// Waits for the changes that came earlier. It keeps no place in the queue, or a long command
/// would hold up every write.
async fn working_folder(request: &Request, raw_path: &str) -> Result<Checked> {
    let queue = &request.session.queue;
    let admission = queue.admission().await;
    let place = queue.join(Access::Scan, vec![AbsPath::root()]);
    drop(admission);
    request.unless_cancelled(place.wait()).await?;
    let path = request.locate(raw_path)?;
    request.log.borrow_mut().name(&path);
    let (at, meta) = resolve(request, path, LIST_FOLDER, true).await?;
    match meta.map(|meta| meta.kind) {
        Some(Kind::Folder) => {
            request.authorize(at.path().clone(), Need::of(Ops::READ, FileKind::Folder))
        }
        Some(kind) => Err(Error::from_worker(WorkerError::WrongKind(kind), at.path())),
        None => Err(Error::from_worker(rustix::io::Errno::NOENT, at.path())),
    }
}

fn start(
    request: &Request,
    supervisor: &Supervisor,
    invocation: &Invocation<'_>,
    cwd: &Checked,
) -> Result<Rc<TreeState>> {
    let session = request.session;
    let (command, timeout) = (invocation.command, invocation.timeout);
    if session.trees.is_closed.get() {
        return Err(Code::Io.because(supervision::GONE));
    }
    session.limiter.admit_reading()?;
    let paths = vec![cwd.path().clone()];
    let mut intent = Intent::new("run a command in", ChangeKinds::COMMAND, paths);
    let place = timeout.map_or("\\ In the background, with no time limit:\n", |_| "");
    intent.listing = format!("{place}{command}\n");
    intent.basis = [&[u8::from(timeout.is_some())], command.as_bytes()].concat();
    change::approve_alone(request, intent)?;

    session.grants.check_still_granted(cwd)?;
    let usable = session.grants.usable_paths(cwd.grant());
    let top = usable.into_iter().find(|top| top.covers(cwd.path()));
    let top = top.ok_or_else(|| Code::Denied.because("cwd is no longer granted"))?;
    let number = session.trees.next_number();
    let id = format!("{}-r{number}", session.id);
    let logged = session.records.audit.require(&LogEntry {
        id: Some(&id),
        paths: slice::from_ref(cwd.path()),
        detail: Some(command),
        ..LogEntry::of("command", "start")
    });
    logged.map_err(Error::unrecorded)?;

    session.workers.tell_supervisor();
    let job = Job {
        command: command.into(),
        working_folder: cwd.path().clone(),
        timeout: timeout.map(|timeout| timeout.min(session.policy.limits.command_time)),
        kept_bytes: invocation.kept_bytes,
    };
    supervisor.send(&ToSupervisor::Run(number, job));
    Ok(session.trees.add(TreeState {
        number,
        client: request.options.client,
        prompt: timeout.map_or_else(PromptOptions::default, |_| request.options.prompt.clone()),
        command: Some(Command {
            id,
            text: command.into(),
            working_folder: cwd.path().clone(),
            top,
            is_background: timeout.is_none(),
            kept_bytes: invocation.kept_bytes,
            withdrawals: withdrawals(session),
        }),
        ..TreeState::default()
    }))
}

/// Returns when the command has ended, or must be stopped. Then it gives the question that nobody
/// has answered in time.
async fn wait_in_foreground(request: &Request, tree: &TreeState) -> Result<Option<Rc<Question>>> {
    let hung_up = async {
        request.session.prompts.hung_up.cancelled().await;
        tokio::time::sleep(TIME_AFTER_HANG_UP).await
    };
    tokio::select! {
        biased;
        () = tree.ended.cancelled() => Ok(None),
        _ = request.unless_cancelled(hung_up) => Err(Error::cancelled()),
        question = unanswered(request, tree) => Ok(Some(question)),
        never = report_progress(request) => never,
    }
}

/// The first question that stays open for `answer_wait`, and for as long as a dialog shows it.
/// A dialog that needs the reply gets it at once, if the command can start over.
async fn unanswered(request: &Request, tree: &TreeState) -> Rc<Question> {
    let answer_wait = request.session.policy.limits.answer_wait;
    loop {
        let Some(question) = tree.open_question() else {
            tree.has_asked.notified().await;
            continue;
        };
        let asks_in_reply = request.options.asks_in_reply && question.allows_dialog();
        if asks_in_reply && supervision::has_no_step(request.session, tree) {
            return question;
        }
        let in_terminal = tokio::time::timeout(answer_wait, question.settled.wait());
        let _ = tokio::join!(in_terminal, question.wait(&request.options.prompt));
        if question.is_open() {
            return question;
        }
    }
}

/// In seconds.
async fn report_progress<Never>(request: &Request) -> Never {
    let started = Instant::now();
    while let Some(report) = &request.options.on_progress {
        tokio::time::sleep(Duration::from_secs(1)).await;
        report(started.elapsed().as_secs());
    }
    std::future::pending().await
}

fn pending(question: Rc<Question>, changed: &Changed) -> Error {
    let error = Error::pending(question);
    if changed.ids.is_empty() {
        return error;
    }
    // A command that has done part of its work must not be run again unseen.
    let advice = "The command was stopped there. What it had changed stays, and the repeated call \
                  runs it from its start";
    error.caused_by(Cause::Other).adding(advice)
}

/// A count that moves whenever commands lose access to something.
fn withdrawals(session: &Session) -> usize {
    session.grants.revocations() + session.supervisor.map_or(0, Supervisor::losses)
}

fn report_end(request: &Request, tree: &TreeState) -> Ran {
    let ending = tree.ending.borrow().clone();
    let ending = ending.unwrap_or_else(|| Err(supervision::GONE.into()));
    report(request, tree, tree.last_output.take(), Some(ending))
}

/// It does not fail, since an error would hide the command's changes.
fn report(
    request: &Request,
    tree: &TreeState,
    mut output: Output,
    ending: Option<Result<Ending, String>>,
) -> Ran {
    let Some(command) = &tree.command else {
        return Ran::default();
    };
    let refused_hosts = request.session.net.take_advice(tree);
    output.advice.splice(..0, refused_hosts);
    let failure = match &ending {
        Some(Err(why)) => Some(Code::Io.because(format!("the command failed: {why}"))),
        Some(Ok(Ending::OverLimit(limit))) => {
            Some(Code::Quota.because(format!("the command was killed: {limit}")))
        }
        _ => None,
    };
    let mut ran = Ran {
        id: command.is_background.then(|| command.id.clone()),
        top: command.top.clone(),
        ending: ending.and_then(Result::ok),
        output,
        changed: tree.changed.take(),
        failure,
    };
    if let Err(error) = admit_output(request, command, &ran.output) {
        let state = ran.ending.as_ref();
        let state = state.map_or("It is still running".into(), Ending::to_string);
        ran.failure = Some(error.adding(state));
        // Nothing is left to withdraw, and a withdrawal would not name the changes.
        request.sources.take();
        ran.output = Output::default();
        ran.changed = Changed {
            ids: ran.changed.ids,
            ..Changed::default()
        };
    }
    ran
}

/// A command can read every grant, and print at any time what it has read.
fn admit_output(request: &Request, command: &Command, output: &Output) -> Result<()> {
    let session = request.session;
    let readable = session.grants.readable();
    if withdrawals(session) != command.withdrawals {
        return Err(Code::Denied.because(
            "access was taken away after the command started, so its output is withheld; \
             start it anew to see any",
        ));
    }
    request.count_read(&[], output.start.len() + output.end.len())?;
    // The reply must be withdrawn with any of them.
    for each in readable {
        let need = Need::of(Ops::READ, FileKind::Unseen);
        if let Ok(at) = request.authorize(AbsPath::root().join(&each.path), need) {
            request.draw_on(&at);
        }
    }
    Ok(())
}
