//! Running a command in a mirror of a grant, and landing what it changed.

use std::pin::pin;
use std::rc::Rc;
use std::slice;
use std::time::Duration;

use super::land::{Landed, land};
use super::lookup::resolve;
use crate::audit::writer::LogEntry;
use crate::config::ChangeKinds;
use crate::coordinator::change::{self, Intent};
use crate::coordinator::error::{Cause, Code, Error, Result};
use crate::coordinator::grants::{Checked, Need};
use crate::coordinator::ipc::{Finished, Runner, log_denial};
use crate::coordinator::queue::Access;
use crate::coordinator::request::Request;
use crate::policy::{AbsPath, FileKind, Ops};
use crate::util::escape::Escaped;
use crate::wire::command::{Ending, GrantView, Job, Outcome};
use crate::wire::{Kind, WorkerError};

/// It goes into the log whole.
const MAX_COMMAND_BYTES: usize = 32 * 1024;
/// For a script that has piped in a quick command, and closed its end.
const TIME_AFTER_HANG_UP: Duration = Duration::from_secs(2);

pub struct Invocation<'a> {
    pub command: &'a str,
    pub cwd: &'a str,
    pub timeout: Duration,
    /// Of the output's start, and again of its end.
    pub kept_bytes: usize,
}

pub struct Ran {
    /// The folder that was mirrored, which the paths are relative to.
    pub top: AbsPath,
    finished: Rc<Finished>,
    /// The error is why nothing has landed.
    pub landed: Result<Landed>,
}

impl Ran {
    pub fn outcome(&self) -> &Outcome {
        &self.finished.outcome
    }
}

pub async fn run_command(request: &Request, invocation: &Invocation<'_>) -> Result<Ran> {
    let session = request.session;
    let limits = &session.policy.limits;
    let runner = session.workers.runner.as_ref();
    let runner = runner.ok_or_else(|| Code::Denied.because("this session runs no commands"))?;
    if invocation.command.len() > MAX_COMMAND_BYTES || invocation.command.contains('\0') {
        let advice = "write a script, and run that";
        return Err(Code::InvalidParams.because(format!(
            "the command is over {MAX_COMMAND_BYTES} bytes, or has a NUL; {advice}"
        )));
    }
    let cwd = working_folder(request, invocation.cwd).await?;
    let _turn = request
        .unless_cancelled(session.commands.turn.lock())
        .await?;
    let usable = session.grants.usable_paths(cwd.grant());
    let top = usable.into_iter().find(|top| top.covers(cwd.path()));
    let top = top.ok_or_else(|| Code::Denied.because("cwd is no longer granted"))?;

    let revocations = session.grants.revocations();
    let sources = readable_by_commands(request);
    let call = || {
        (
            invocation.command.to_owned(),
            cwd.path().clone(),
            session.records.undo.position(),
            revocations,
        )
    };
    let check_not_revoked = || match session.grants.revocations() == revocations {
        true => Ok(()),
        false => Err(stopped()),
    };
    let finished = match session.commands.take_held(&call(), 2 * limits.request_life) {
        Some(held) => held,
        None => {
            let finished = execute(request, runner, invocation, &cwd, &top).await;
            check_not_revoked()?;
            Rc::new(finished?)
        }
    };
    let differences = &finished.differences;
    let place =
        (!differences.is_empty()).then(|| session.queue.join(Access::Change, vec![top.clone()]));
    if let Some(place) = &place {
        request.unless_cancelled(place.wait()).await?;
        check_not_revoked()?;
    }
    // First, since an error after the landing would hide it.
    let output = &finished.outcome.output;
    request.count_read(&[], output.start.len() + output.end.len())?;
    let landed = match &finished.outcome.ending {
        Ending::Exited(_) | Ending::Signalled(_) if differences.is_empty() => Ok(Landed::default()),
        Ending::Exited(_) | Ending::Signalled(_) => land(request, invocation.command, &top, differences).await,
        Ending::TimedOut => Err(Code::Timeout.because(format!(
            "the command was killed after {} s, and nothing was changed; give a longer timeout, up to {}",
            invocation.timeout.min(limits.command_time).as_secs(),
            limits.command_time.as_secs()
        ))),
        Ending::OverLimit(limit) => Err(Code::Quota.because(format!("nothing was changed: {limit}"))),
        Ending::Stopped => return Err(stopped()),
    };
    if let Err(
        error @ Error {
            cause: Cause::Pending(_),
            ..
        },
    ) = landed
    {
        session.commands.hold(call(), finished);
        return Err(error.adding(
            "The command has run, and the repeated call gives its result without running it again",
        ));
    }
    sources.iter().for_each(|at| request.draw_on(at));
    Ok(Ran {
        top,
        finished,
        landed,
    })
}

/// The output may quote any of these, so the reply must be withdrawn with any of them.
fn readable_by_commands(request: &Request) -> Vec<Checked> {
    let check = |each: &GrantView| {
        let need = Need::of(Ops::READ, FileKind::Unseen);
        request
            .authorize(AbsPath::root().join(&each.path), need)
            .ok()
    };
    let readable = request.session.grants.readable();
    readable.iter().filter_map(check).collect()
}

fn stopped() -> Error {
    Code::Denied
        .because("the command was killed because access was taken away, and nothing was changed")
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
    let (at, meta) = resolve(request, path, Need::of(Ops::LIST, FileKind::Folder), true).await?;
    match meta.map(|meta| meta.kind) {
        Some(Kind::Folder) => {
            request.authorize(at.path().clone(), Need::of(Ops::READ, FileKind::Folder))
        }
        Some(kind) => Err(Error::from_worker(WorkerError::WrongKind(kind), at.path())),
        None => Err(Error::from_worker(rustix::io::Errno::NOENT, at.path())),
    }
}

async fn execute(
    request: &Request,
    runner: &Runner,
    invocation: &Invocation<'_>,
    cwd: &Checked,
    top: &AbsPath,
) -> Result<Finished> {
    let session = request.session;
    let limits = &session.policy.limits;
    let Invocation { command, .. } = *invocation;
    session.limiter.admit_reading()?;
    let mut intent = Intent::new(
        "run a command in",
        ChangeKinds::COMMAND,
        vec![cwd.path().clone()],
    );
    intent.basis = command.into();
    intent.listing = format!("{command}\n");
    change::approve_alone(request, intent)?;

    session.grants.check_still_granted(cwd)?;
    let readable = session.grants.readable();
    let is_mirrored = |each: &GrantView| {
        AbsPath::root().join(&each.path) == *top && each.ops.contains(Ops::READ | Ops::LIST)
    };
    let job = Job {
        command: command.into(),
        mirrored: readable.iter().position(is_mirrored).ok_or_else(stopped)?,
        working_folder: cwd.path().relative_to(top).unwrap_or_default(),
        timeout: invocation.timeout.min(limits.command_time),
        kept_bytes: invocation.kept_bytes,
        readable,
    };
    let audit = &session.records.audit;
    let entry = |what, detail| LogEntry {
        paths: slice::from_ref(cwd.path()),
        detail: Some(detail),
        ..LogEntry::of("command", what)
    };
    audit
        .require(&entry("start", command))
        .map_err(Error::unrecorded)?;
    let mut run = pin!(runner.run(job, limits, request.options.on_progress.as_ref()));
    let hung_up = async {
        session.prompts.hung_up.cancelled().await;
        tokio::time::sleep(TIME_AFTER_HANG_UP).await
    };
    let finished = tokio::select! {
        biased;
        finished = &mut run => finished.map_err(|why| Code::Io.because(format!("the command did not run: {}", Escaped(why)))),
        _ = request.unless_cancelled(hung_up) => {
            drop(tokio::join!(runner.stop(), run));
            Err(Error::cancelled())
        }
    };
    for denial in finished.iter().flat_map(|it| &it.outcome.denials) {
        log_denial(audit, "command", denial);
    }
    let ending = finished.as_ref().map(|finished| &finished.outcome.ending);
    let ending = ending.map_or_else(|error| error.message.clone(), ToString::to_string);
    audit.note(&entry("end", &ending));
    finished
}
