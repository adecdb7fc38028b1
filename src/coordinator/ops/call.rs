//! One request on its way to a worker and back.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::intent::OpenChange;
use super::run::Touched;
use crate::coordinator::grants::locks::{Claim, LockOptions};
use crate::coordinator::grants::{Checked, Dialect, Grant, MAX_LINK_HOPS, Need};
use crate::coordinator::ipc::{Death, Failure, Request, Worker};
use crate::coordinator::prompts::Asking;
use crate::coordinator::queue::{Access, PathGuard};
use crate::coordinator::session::REPLY_BUDGET;
use crate::coordinator::{Code, Error, Result, Session, random_u64};
use crate::io::Flag;
use crate::policy::{AbsPath, Ops};
use crate::state::lock_file::LockFile;
use crate::state::undo::format::change_id;
use crate::wire::{Digest, Op, Reply, TextQuery, WorkerError};

/// How often a path that another program changed under us is looked at again.
pub(super) const RACE_RETRIES: usize = 16;

pub struct Call {
    pub session: &'static Session,
    pub(super) dialect: Dialect,
    /// Raised by the face. A change that it stops halfway is taken back.
    pub cancelled: Flag,
    pub(super) on_progress: Option<Rc<dyn Fn(u64)>>,
    pub(super) asking: Asking,
    pub(super) is_the_user: bool,
    pub(super) has_waited: Cell<bool>,
    /// The approvals that this call has used.
    pub(super) approved: RefCell<Vec<Digest>>,
    pub(super) change: RefCell<Option<OpenChange>>,
    /// A failed change is being reversed, which must not be cancelled, nor recorded in its turn.
    pub(super) is_taking_back: Cell<bool>,
    /// For the audit log: the paths that it named or reached, and the bytes that it read or wrote.
    pub(super) paths: RefCell<Touched>,
    pub(super) method: RefCell<String>,
    pub(super) path_locks: RefCell<LockFile>,
    pub(super) bytes: Cell<u64>,
    turn: OnceCell<PathGuard>,
    /// What the reply will draw on.
    pub(super) sources: RefCell<Vec<Checked>>,
}

/// A worker's reply, with how it was reached.
pub(super) struct Answered {
    pub at: Checked,
    pub reply: Reply,
    pub request: Request,
    pub claim: Claim,
}

/// Why an attempt gave no reply.
pub(super) enum Miss {
    WorkerError(WorkerError),
    Refused(Error),
}

impl From<Error> for Miss {
    fn from(error: Error) -> Miss {
        Miss::Refused(error)
    }
}

impl Miss {
    pub fn on(self, path: &AbsPath) -> Error {
        match self {
            Miss::WorkerError(fault) => Error::from_fault(fault, path),
            Miss::Refused(error) => error,
        }
    }
}

/// A worker that answers one kind of request with another's reply is not believed again.
pub(super) fn unexpected(request: &Request) -> Error {
    request.worker.kill(Death::Misbehaved);
    Code::Io.because("the worker gave an impossible answer and was replaced; try again")
}

/// The pause before each new try at a locked file.
pub(super) fn lock_pauses(dialect: Dialect) -> impl Iterator<Item = Duration> {
    let (tries, pause): (u64, fn(u64) -> u64) = match dialect {
        Dialect::Files => (3, |earlier| 10_000 << (2 * earlier) >> 1),
        // About five seconds. Uneven pauses keep two sessions from falling into step.
        Dialect::Tools => (500, |earlier| {
            500 + random_u64() % (1_000 + 1_000 * earlier.min(17))
        }),
    };
    let deadline = Instant::now() + Duration::from_secs(6);
    (0..tries)
        .take_while(move |_| Instant::now() < deadline)
        .map(move |earlier| Duration::from_micros(pause(earlier)))
}

/// How much memory the reply to `op` may take.
fn reply_weight(op: &Op) -> usize {
    match op {
        Op::Read(read) => read.length,
        Op::List(list) => list.query.max_bytes.min(REPLY_BUDGET / 8),
        Op::ReadText {
            query: Some(TextQuery { max_bytes, .. }),
            ..
        } => *max_bytes,
        Op::ReadBefore { length, .. } => *length,
        _ => 0,
    }
}

impl Call {
    pub fn new(session: &'static Session, dialect: Dialect) -> Call {
        Call {
            session,
            dialect,
            cancelled: Flag::default(),
            on_progress: None,
            asking: Asking::default(),
            is_the_user: false,
            has_waited: Cell::new(false),
            approved: RefCell::default(),
            change: RefCell::default(),
            is_taking_back: Cell::new(false),
            paths: RefCell::default(),
            method: RefCell::default(),
            path_locks: RefCell::new(LockFile::new(&session.state)),
            bytes: Cell::new(0),
            turn: OnceCell::new(),
            sources: RefCell::default(),
        }
    }

    pub fn reporting(self, on_progress: Option<Rc<dyn Fn(u64)>>) -> Call {
        Call {
            on_progress,
            ..self
        }
    }

    pub fn asking(self, asking: Asking) -> Call {
        Call { asking, ..self }
    }

    /// For the user's own command, which needs nobody's approval.
    pub fn by_the_user(self) -> Call {
        Call {
            is_the_user: true,
            ..self
        }
    }

    /// The id of the change that this call made, if it made one.
    pub fn change_id(&self) -> Option<String> {
        self.change
            .borrow()
            .as_ref()
            .filter(|open| open.made > 0)
            .map(|open| change_id(&self.session.id, open.number))
    }

    /// A test for the moment the reply is written: the error to send instead, if its grant has ended by then.
    pub fn withdrawal(&self) -> impl Fn() -> Option<Error> + use<> {
        let (grants, sources) = (&self.session.grants, self.sources.take());
        let revocations = grants.revocations();
        move || {
            let inside_wider = |at: &Checked| grants.revoked_since(revocations, at);
            sources
                .iter()
                .find_map(|at| at.grant().ended().or_else(|| inside_wider(at)))
        }
    }

    /// Makes the paths absolute, and waits until earlier requests are done with them.
    pub(super) async fn enter<const N: usize>(
        &self,
        raw_path: [&str; N],
        access: Access,
    ) -> Result<[AbsPath; N]> {
        let locate = || {
            raw_path
                .iter()
                .map(|path| self.session.grants.locate(path, self.dialect))
                .collect()
        };
        let paths = self.enter_with(locate, access).await?;
        Ok(std::array::from_fn(|index| paths[index].clone()))
    }

    /// The same for a delete or a rename, which act on a link itself.
    pub(super) async fn enter_names<const N: usize>(
        &self,
        raw_path: [&str; N],
    ) -> Result<[AbsPath; N]> {
        let locate = |path| self.session.grants.locate_name(path, self.dialect);
        let paths = self
            .enter_with(
                || raw_path.into_iter().map(locate).collect(),
                Access::Change,
            )
            .await?;
        Ok(std::array::from_fn(|index| paths[index].clone()))
    }

    pub(super) async fn enter_with(
        &self,
        paths: impl FnOnce() -> Result<Vec<AbsPath>>,
        access: Access,
    ) -> Result<Vec<AbsPath>> {
        let order = &self.session.order;
        // A call that has its place already must not wait behind a consent that came later.
        let admission = if self.turn.get().is_none() {
            Some(order.admission().await)
        } else {
            None
        };
        let paths = paths()?;
        paths.iter().for_each(|path| self.touch(path));
        let turn = self.turn.get_or_init(|| order.join(access, paths.clone()));
        drop(admission);
        self.unless_cancelled(turn.wait()).await?;
        Ok(paths)
    }

    pub(super) async fn unless_cancelled<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        tokio::select! {
            biased;
            () = self.cancelled.wait(), if !self.is_taking_back.get() => Err(Error::cancelled()),
            done = work => Ok(done),
        }
    }

    pub(super) fn authorize(&self, path: AbsPath, need: Need) -> Result<Checked> {
        let holder = self.session.locks.holder(&path);
        self.session.grants.authorize(path, need, holder.as_ref())
    }

    /// Sends `op` to the worker for `path`. The kernel follows no link: the worker reports it, and the
    /// path that it leads to is judged and routed afresh.
    pub(super) async fn route(
        &self,
        mut path: AbsPath,
        need: Need,
        wish: &LockOptions,
        op: &mut Op,
        adjust: impl Fn(&Checked, &mut Op) -> Result<()>,
    ) -> Result<Answered> {
        for hop in 0..=MAX_LINK_HOPS {
            let at = self
                .session
                .grants
                .mistaken(&path, hop > 0)
                .map_or_else(|| self.authorize(path, need), Ok)?;
            adjust(&at, op)?;
            let worker = at.grant().worker().await?;
            path = match self.exchange(&at, &worker, wish, op).await {
                Err(Miss::WorkerError(WorkerError::Link { depth, target })) => self
                    .session
                    .grants
                    .follow(&at.grant().folder, &at.relative(), depth, &target)?,
                Err(Miss::WorkerError(WorkerError::Quoting(text))) => {
                    self.session.admit_reading()?;
                    self.hand_over(
                        at.path(),
                        text.split_once('\n').map_or(0, |(_, lines)| lines.len()),
                    )?;
                    return Err(Error::from_fault(WorkerError::Quoting(text), at.path()));
                }
                outcome => return outcome.map_err(|miss| miss.on(at.path())),
            };
            self.touch(&path);
            if let Some(turn) = self.turn.get() {
                self.unless_cancelled(turn.extend(&path)).await?;
            }
        }
        Err(Code::InvalidPath.because(format!(
            "{path} is a link loop, or over {MAX_LINK_HOPS} links; name the real path"
        )))
    }

    /// One operation on one checked path, tried again while the file is locked or changing.
    pub(super) async fn exchange(
        &self,
        at: &Checked,
        worker: &Rc<Worker>,
        wish: &LockOptions,
        op: &mut Op,
    ) -> Result<Answered, Miss> {
        let session = self.session;
        let (mut pauses, mut races) = (lock_pauses(self.dialect), 0..RACE_RETRIES);
        let revocations = session.grants.revocations();
        self.remember_source(at);
        loop {
            let weight = reply_weight(op).min(REPLY_BUDGET) as u32;
            let budget = self
                .unless_cancelled(session.reply_budget.acquire_many(weight))
                .await?;
            if weight > 0 {
                self.unless_cancelled(session.room()).await?;
            }
            let claim = match op {
                Op::Read(_) | Op::Prepare(_) => {
                    session
                        .locks
                        .claim(at, worker, wish, &session.policy.limits)?
                }
                _ => Claim::default(),
            };
            let walked = match op {
                Op::Watch { .. } => Ops::WATCH,
                Op::Search(_) => Ops::STAT,
                _ => Ops::LIST,
            };
            op.aim(
                at.relative(),
                || session.grants.excluded(at, walked),
                claim.locking,
            );
            let mut request = worker.request(
                op,
                self.on_progress
                    .clone()
                    .filter(|_| matches!(op, Op::List(_) | Op::Search(_) | Op::ReadText { .. })),
            );
            let outcome = self
                .unless_cancelled(self.outcome(at.grant(), at.path(), &mut request))
                .await?;
            drop(budget);
            session
                .grants
                .revoked_since(revocations, at)
                .map_or(Ok(()), Err)?;
            match outcome {
                Ok(reply) => {
                    return Ok(Answered {
                        at: at.clone(),
                        reply,
                        request,
                        claim,
                    });
                }
                Err(Miss::WorkerError(WorkerError::Raced)) if races.next().is_some() => {}
                Err(Miss::WorkerError(fault @ (WorkerError::Locked | WorkerError::Raced))) => {
                    match pauses.next() {
                        Some(pause) => self.unless_cancelled(tokio::time::sleep(pause)).await?,
                        None => return Err(Miss::WorkerError(fault)),
                    }
                }
                Err(miss) => return Err(miss),
            }
        }
    }

    pub(super) async fn outcome(
        &self,
        grant: &Grant,
        path: &AbsPath,
        request: &mut Request,
    ) -> Result<Reply, Miss> {
        request
            .outcome(self.session.policy.limits.operation_time)
            .await
            .map_err(|failure| match failure {
                Failure::WorkerError(fault) => Miss::WorkerError(fault),
                died => Miss::Refused(grant.explain(died, path)),
            })
    }

    fn remember_source(&self, at: &Checked) {
        let mut sources = self.sources.borrow_mut();
        let includes = |known: &Checked| {
            Rc::ptr_eq(known.grant(), at.grant()) && known.path().covers(at.path())
        };
        if !sources.iter().any(includes) {
            sources.push(at.clone());
        }
    }
}
