//! One request on its way from a frontend to workers and back.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

use serde_json::value::RawValue;
use tokio_util::sync::CancellationToken;

use super::clients::Client;
use super::error::{Cause, Code, Error, Result};
use super::grants::{
    Checked, Claim, Grant, LockOptions, MAX_LINK_HOPS, Need, PrivilegedWorker, RelativePaths,
};
use super::ipc::{OnProgress, Ticket, Worker};
use super::prompts::{PromptOptions, Question, Verdict};
use super::queue::{Access, PathGuard};
use super::request_log::RequestLog;
use super::session::{REPLY_BUDGET, Session};
use crate::policy::{AbsPath, Ops};
use crate::state::lock_file::{Key, LockFile, Sharing};
use crate::util::random_u64;
use crate::wire::spawn::Role;
use crate::wire::{Digest, WorkerError, WorkerOp};

/// How often a path that another program changed under us is looked at again.
pub const RACE_RETRIES: usize = 16;
/// A file that changes while the user decides needs a new approval, but not for ever.
const MAX_QUESTIONS: usize = 2;

/// On whose behalf a request runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Actor {
    #[default]
    Peer,
    /// The user's own command, which needs no approval and has no quota.
    User,
    /// grantfs itself, taking back a change that failed halfway.
    Rollback,
}

/// How long to wait for a file that someone else has locked.
#[derive(Clone, Copy, Debug, Default)]
pub enum LockWait {
    /// About a tenth of a second.
    Brief,
    /// About five seconds.
    #[default]
    Long,
}

impl LockWait {
    /// The pause before each new try.
    pub fn pauses(self) -> impl Iterator<Item = Duration> {
        let deadline = Instant::now() + Duration::from_secs(6);
        let micros = move |earlier: u64| match self {
            LockWait::Brief => [5_000, 20_000, 80_000].get(earlier as usize).copied(),
            // Uneven pauses keep two sessions from falling into step.
            LockWait::Long => Some(500 + random_u64() % (1_000 + 1_000 * earlier.min(17))),
        };
        let pauses = (0..500).map_while(micros).map(Duration::from_micros);
        pauses.take_while(move |_| Instant::now() < deadline)
    }
}

/// All that differs between frontends.
#[derive(Clone, Default)]
pub struct RequestOptions {
    pub actor: Actor,
    pub client: Client,
    /// Other copies of the same program may count as this client.
    pub is_client_shared: bool,
    pub relative_paths: RelativePaths,
    pub lock_wait: LockWait,
    pub prompt: PromptOptions,
    /// The client shows a question that it finds in the reply, and then repeats the call.
    pub asks_in_reply: bool,
    pub on_progress: Option<OnProgress>,
    /// The size of a reply for this client, in place of the policy's.
    pub output_bytes: Option<usize>,
    /// For the log: what was asked, besides paths and contents.
    pub arguments: Option<Box<RawValue>>,
}

/// A worker's reply, with how it was reached.
pub struct Answered<T> {
    pub at: Checked,
    pub reply: T,
    pub ticket: Ticket,
    pub claim: Claim,
}

pub struct Request {
    pub session: &'static Session,
    /// Raised by the frontend. A change that it stops halfway is taken back.
    pub cancellation: CancellationToken,
    pub(super) options: RequestOptions,
    pub(super) log: RefCell<RequestLog>,
    /// Its record was written before its end.
    pub(super) is_logged: Cell<bool>,
    /// The approvals that it has used, which hold if it has to start over.
    pub(super) approvals: RefCell<Vec<Digest>>,
    /// The number and next step of a change of which nothing was made, for the next attempt.
    pub(super) unused_change: Cell<Option<(u64, u64)>>,
    /// Its locks against other sessions' changes.
    pub(super) path_locks: RefCell<LockFile>,
    /// What the reply will draw on.
    pub(super) sources: RefCell<Vec<Checked>>,
    method: &'static str,
    place_in_queue: OnceCell<PathGuard>,
    privileged: RefCell<Vec<(Rc<Grant>, PrivilegedWorker)>>,
}

impl Request {
    /// `method` is its name in the log.
    pub fn new(
        session: &'static Session,
        method: &'static str,
        options: RequestOptions,
    ) -> Request {
        Request {
            session,
            cancellation: CancellationToken::new(),
            options,
            log: RefCell::default(),
            is_logged: Cell::new(false),
            approvals: RefCell::default(),
            unused_change: Cell::new(None),
            path_locks: RefCell::new(LockFile::new(&session.records.state)),
            sources: RefCell::default(),
            method,
            place_in_queue: OnceCell::new(),
            privileged: RefCell::default(),
        }
    }

    pub fn output_bytes(&self) -> usize {
        let limits = &self.session.policy.limits;
        self.options.output_bytes.unwrap_or(limits.output_bytes)
    }

    /// Runs `attempt` under the rate limit, and logs the outcome. A change that needs the user
    /// lets go of everything, and is attempted again after the answer.
    pub async fn run<T>(&self, attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
        let attempts = async {
            self.session.limiter.admit_operation()?;
            let mut questions = 0..MAX_QUESTIONS;
            loop {
                match attempt().await {
                    Err(Error {
                        cause: Cause::Pending(question),
                        ..
                    }) if question.is_about_change() && questions.next().is_some() => {
                        self.let_go();
                        Box::pin(self.wait_for_user(question)).await?;
                    }
                    outcome => return outcome,
                }
            }
        };
        let outcome = attempts.await;
        self.let_go();
        if !self.is_logged.get() {
            self.write_log(outcome.as_ref().err())?;
        }
        outcome
    }

    /// Runs a part of the request that may fail by itself, and logs such a failure separately.
    pub async fn part<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let whole = self.log.take();
        let outcome = work.await;
        let outcome = outcome.or_else(|error| self.write_log(Some(&error)).and(Err(error)));
        let part = self.log.replace(whole);
        self.log.borrow_mut().merge(part);
        outcome
    }

    /// Logs one denial for `paths`, although the request goes on.
    pub(super) fn log_refusal(&self, paths: &[AbsPath], refusal: &Error) {
        let whole = self.log.take();
        for path in paths {
            self.log.borrow_mut().name(path);
        }
        let _ = self.write_log(Some(refusal));
        self.log.replace(whole);
    }

    async fn wait_for_user(&self, question: Rc<Question>) -> Result<()> {
        self.unless_cancelled(question.wait(&self.options.prompt))
            .await?;
        match question.verdict() {
            None => Err(Error::pending(question)),
            Some(Verdict::Unanswered) => {
                Err(Code::Denied.because("the user did not answer in time, so nothing was done"))
            }
            Some(Verdict::Approved | Verdict::Declined) => {
                self.session.limiter.check_not_suspended()
            }
        }
    }

    fn let_go(&self) {
        self.dismiss_privileged_workers();
        self.path_locks.borrow_mut().unlock_all();
    }

    pub(super) fn dismiss_privileged_workers(&self) {
        self.privileged.take();
    }

    pub(super) fn write_log(&self, error: Option<&Error>) -> Result<()> {
        let (session, log) = (self.session, self.log.take());
        let (audit, arguments) = (&session.records.audit, self.options.arguments.as_deref());
        log.write(audit, session.limiter, self.method, arguments, error)?;
        for (path, file) in log.seen.iter().filter(|_| error.is_none()) {
            session.seen.read(self.options.client, path, *file);
        }
        Ok(())
    }

    pub(super) fn locate(&self, raw_path: &str) -> Result<AbsPath> {
        self.session
            .resolver
            .locate(raw_path, self.options.relative_paths)
    }

    /// Makes the path absolute, and waits until earlier requests are done with it.
    pub(super) async fn enter(&self, raw_path: &str, access: Access) -> Result<AbsPath> {
        let locate = || Ok([self.locate(raw_path)?]);
        let [path] = self.enter_with(locate, access).await?;
        Ok(path)
    }

    /// The same for any paths. `locate` runs once the consents that were sent earlier are through.
    pub(super) async fn enter_with<P: AsRef<[AbsPath]>>(
        &self,
        locate: impl FnOnce() -> Result<P>,
        access: Access,
    ) -> Result<P> {
        let queue = &self.session.queue;
        // A request that has its place already must not wait behind a consent that came later.
        let admission = match self.place_in_queue.get() {
            None => Some(queue.admission().await),
            Some(_) => None,
        };
        let paths = locate()?;
        for path in paths.as_ref() {
            self.log.borrow_mut().name(path);
        }
        let place = self
            .place_in_queue
            .get_or_init(|| queue.join(access, paths.as_ref().to_vec()));
        drop(admission);
        self.unless_cancelled(place.wait()).await?;
        for path in paths.as_ref() {
            self.wait_for_walk(path).await?;
        }
        Ok(paths)
    }

    /// After a pause, the user may have made links that only a new walk finds.
    pub(super) async fn wait_for_walk(&self, path: &AbsPath) -> Result<()> {
        let grants = self.session.grants;
        self.unless_cancelled(grants.walks.catch_up()).await?;
        if grants.walks.is_behind() && grants.all().iter().any(|grant| grant.covers(path)) {
            self.unless_cancelled(grants.walks.finish_for(path)).await?;
        }
        Ok(())
    }

    pub(super) async fn unless_cancelled<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        tokio::select! {
            biased;
            () = self.cancellation.cancelled() => Err(Error::cancelled()),
            done = work => Ok(done),
        }
    }

    /// A file that this connection keeps locked is served by the worker that holds the lock.
    pub(super) fn authorize(&self, path: AbsPath, need: Need) -> Result<Checked> {
        let holder = self.session.locks.holder(&path);
        self.session.grants.authorize(path, need, holder.as_ref())
    }

    /// Sends `op` to the worker for `path`. The kernel follows no link: the worker reports it, and
    /// the path that it leads to is judged and routed afresh.
    pub(super) async fn send<O: WorkerOp>(
        &self,
        mut path: AbsPath,
        need: Need,
        lock: &LockOptions,
        op: &O,
    ) -> Result<Answered<O::Reply>> {
        let session = self.session;
        for _hop in 0..=MAX_LINK_HOPS {
            self.wait_for_walk(&path).await?;
            let at = self.authorize(path.clone(), need);
            #[cfg(feature = "fault-injection")]
            let at = at.or_else(|error| {
                let grants = session.grants.all();
                super::grants::fault_injection::authorize(grants, &path, _hop > 0).ok_or(error)
            });
            let at = at?;
            let outcome = self.send_to(&at, Role::Worker, lock, op).await;
            let link = outcome.as_ref().err().and_then(Error::worker_error);
            let Some(WorkerError::Link { depth, target }) = link else {
                return outcome;
            };
            let folder = &at.grant().folder;
            path = session
                .resolver
                .follow(folder, at.relative(), *depth, target)?;
            self.log.borrow_mut().name(&path);
            if let Some(place) = self.place_in_queue.get() {
                self.unless_cancelled(place.extend(&path)).await?;
            }
        }
        let message =
            format!("{path} is a link loop, or over {MAX_LINK_HOPS} links; name the real path");
        Err(Code::InvalidPath.because(message))
    }

    /// One operation on one checked path, tried again while the file is locked or changing.
    pub(super) async fn send_to<O: WorkerOp>(
        &self,
        at: &Checked,
        role: Role,
        lock: &LockOptions,
        op: &O,
    ) -> Result<Answered<O::Reply>> {
        let worker = self.worker(at.grant(), role).await?;
        let mut pauses = self.options.lock_wait.pauses();
        let mut races = 0..RACE_RETRIES;
        let grants = self.session.grants;
        let revocations = grants.revocations();
        self.draw_on(at);
        loop {
            let sending = self.send_once(at, &worker, lock, op);
            let outcome = self.unless_cancelled(sending).await?;
            grants.check_not_revoked_since(revocations, at)?;
            match outcome.as_ref().err().and_then(Error::worker_error) {
                Some(WorkerError::Raced) if races.next().is_some() => {}
                Some(WorkerError::Raced | WorkerError::Locked)
                    if let Some(pause) = pauses.next() =>
                {
                    self.unless_cancelled(tokio::time::sleep(pause)).await?;
                }
                _ => return outcome,
            }
        }
    }

    async fn send_once<O: WorkerOp>(
        &self,
        at: &Checked,
        worker: &Rc<Worker>,
        lock: &LockOptions,
        op: &O,
    ) -> Result<Answered<O::Reply>> {
        let session = self.session;
        let message = op.as_op();
        // A peer that does not read its replies must not make us hold ever more of them.
        let reply_bytes = message.reply_bytes().min(REPLY_BUDGET);
        let _budget = session.reply_budget.acquire_many(reply_bytes as u32).await;
        if reply_bytes > 0 {
            session.peer.room().await;
        }
        let mut target = at.target();
        let mut claim = Claim::default();
        if message.can_keep_lock() {
            claim = session.locks.claim(at.path(), worker, lock)?;
            target.locking = claim.locking;
        }
        target.scope.excluded = session.grants.excluded(at.grant(), message.walks_with());
        if message.walks_with().contains(Ops::READ) {
            let unlisted = session.grants.excluded(at.grant(), Ops::LIST);
            let unlisted: HashSet<_> = unlisted.into_iter().collect();
            let mut list_only = target.scope.excluded.clone();
            list_only.retain(|path| !unlisted.contains(path));
            target.scope.list_only = list_only;
        }
        let on_progress = self.options.on_progress.clone();
        let on_progress = on_progress.filter(|_| message.shows_progress());
        match worker.call(&target, op, on_progress).await {
            Ok((reply, ticket)) => Ok(Answered {
                at: at.clone(),
                reply,
                ticket,
                claim,
            }),
            Err(failure) => Err(at.grant().explain(failure, at.path())),
        }
    }

    /// The grant's own worker, or a privileged one that lives until the request ends.
    pub(super) async fn worker(&self, grant: &Rc<Grant>, role: Role) -> Result<Rc<Worker>> {
        let workers = self.session.workers;
        if role == Role::Worker {
            return workers.worker(grant).await;
        }
        for (known, started) in self.privileged.borrow().iter() {
            if Rc::ptr_eq(known, grant) {
                return Ok(Rc::clone(&started.0));
            }
        }
        let started = workers.privileged_worker(grant).await?;
        let worker = Rc::clone(&started.0);
        self.privileged
            .borrow_mut()
            .push((Rc::clone(grant), started));
        Ok(worker)
    }

    /// Keeps the locks until the request ends, or waits for the user.
    pub(super) async fn lock_paths(&self, keys: &[(Key, Sharing)]) -> Result<()> {
        // With the first of them, or this and an undo of the session could wait for each other.
        let keys = [keys, &[(Key::session(self.session.id), Sharing::Shared)]].concat();
        let mut pauses = LockWait::Long.pauses();
        let try_lock = || self.path_locks.borrow_mut().try_lock(&keys);
        while !try_lock().map_err(Error::unrecorded)? {
            let Some(pause) = pauses.next() else {
                let busy =
                    "a move, a copy, a delete or an undo is under way there; try again shortly";
                return Err(Code::Locked
                    .because(busy)
                    .with("lockedBy", "another_process"));
            };
            self.unless_cancelled(tokio::time::sleep(pause)).await?;
        }
        Ok(())
    }

    /// Logs and counts contents on their way to the peer: `bytes` in all, from these files.
    pub(super) fn count_read(&self, files: &[AbsPath], bytes: usize) -> Result<()> {
        if let Err(error) = self.session.records.audit.check_in_place() {
            return Err(Code::Io.because(format!(
                "the read was refused, because it could not be logged ({error}); \
                 the user must restart the session"
            )));
        }
        self.session.limiter.count_reading(files, bytes)?;
        let mut log = self.log.borrow_mut();
        for file in files {
            log.name(file);
        }
        log.bytes += bytes as u64;
        log.has_contents |= !files.is_empty();
        Ok(())
    }

    pub(super) fn draw_on(&self, at: &Checked) {
        let mut sources = self.sources.borrow_mut();
        let includes = |known: &Checked| {
            Rc::ptr_eq(known.grant(), at.grant()) && known.path().covers(at.path())
        };
        // The entries of a tree come after its top, and looking further back would be quadratic.
        if !sources.iter().rev().take(8).any(includes) {
            sources.push(at.clone());
        }
    }

    /// A test for the moment that the reply is written: the error to send instead, if its grant
    /// has ended by then.
    pub fn withdrawal(&self) -> impl Fn() -> Option<Error> + use<> {
        let grants = self.session.grants;
        let sources = self.sources.take();
        let revocations = grants.revocations();
        let check = move |at: &Checked| {
            at.grant().check_live()?;
            grants.check_not_revoked_since(revocations, at)
        };
        move || sources.iter().find_map(|at| check(at).err())
    }
}
