//! One question, from being asked to its answer being used.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use serde::{Deserialize, Serialize};
use tokio::sync::SetOnce;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::standing::StandingApprovals;
use crate::audit::writer::{AuditLog, LogEntry};
use crate::config::{ChangeKinds, Policy};
use crate::policy::hosts::HostPattern;
use crate::policy::{AbsPath, Ops};
use crate::undo::store::format::summary;
use crate::util::bucket::Bucket;
use crate::util::escape::clipped;
use crate::util::random_uuid;
use crate::wire::Digest;

const MAX_LOGGED_PATHS: usize = 16;
const MAX_REASON_BYTES: usize = 2000;

/// What a question needs of the session that asks it.
pub(super) struct Origin {
    pub name: String,
    pub policy: &'static Policy,
    pub audit: &'static AuditLog,
    pub unwanted: &'static Bucket,
    pub hung_up: &'static CancellationToken,
    pub standing: &'static StandingApprovals,
}

pub enum Subject {
    Consent {
        /// What a plain yes grants.
        ops: Ops,
        /// What the user may pick from.
        offered: Ops,
        /// The peer's own words.
        message: String,
        /// Makes the grants. It holds the paths open, so that what is granted is what was shown.
        grant: Cell<Option<MakeGrants>>,
    },
    Host {
        host: HostPattern,
        grant: Cell<Option<MakeGrants>>,
    },
    Change {
        verb: &'static str,
        kinds: ChangeKinds,
        /// Why it could not be undone.
        unsaved: Option<String>,
    },
}

pub type MakeGrants = Box<dyn FnOnce(GrantOptions) -> LocalBoxFuture<'static, Granted>>;

/// How the user narrows a consent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GrantOptions {
    /// Empty for all that were asked for.
    pub only: Vec<AbsPath>,
    pub ops: Option<Ops>,
    pub lifetime: Option<Duration>,
}

/// What came of an approved consent.
#[derive(Clone, Default)]
pub struct Granted {
    /// Each grant's id, and a line about it for the user.
    pub grants: Vec<(String, String)>,
    pub paths: Vec<AbsPath>,
    /// Why any path could not be granted after all.
    pub problems: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Approved,
    Declined,
    /// The question was left open for too long.
    Unanswered,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answerer {
    /// With the caller's uid.
    Terminal(u32),
    Host,
    Timeout,
    /// The calls that waited for it have gone.
    Withdrawal,
}

/// A host that can show a question.
pub trait Dialog {
    /// The dialog is to close when the question is settled, or `abandoned` is cancelled.
    fn show(self: Rc<Self>, question: &Rc<Question>, abandoned: CancellationToken);
}

/// How a frontend lets one request wait for the user.
#[derive(Clone, Default)]
pub struct PromptOptions {
    pub dialog: Option<Rc<dyn Dialog>>,
    /// Zero makes the request fail at once, naming the question.
    pub timeout: Duration,
    /// The wait is pointless once the host says that it cannot show the question.
    pub only_for_dialog: bool,
}

pub struct Question {
    pub id: String,
    pub paths: Vec<AbsPath>,
    pub subject: Subject,
    /// Names the question in a 2026-era `requestState`. It cannot be guessed, and works once.
    pub token: String,
    /// The verdict has taken effect.
    pub settled: SetOnce<()>,
    /// The host could not show the question.
    pub dialog_failed: CancellationToken,
    /// The host closed its dialog without a choice, so only the terminal is left.
    pub dismissed: CancellationToken,
    /// The same for the same call on the same version of the files.
    pub(super) key: Digest,
    /// Whole while the question is open, and empty afterwards.
    pub(super) diff: RefCell<String>,
    origin: Origin,
    verdict: Cell<Option<Verdict>>,
    /// Why the user declined, if they said.
    reason: RefCell<Option<String>>,
    granted: RefCell<Granted>,
    deadline: Cell<Instant>,
    /// The flag that closes its dialog, once one has been shown.
    shown: RefCell<Option<CancellationToken>>,
    waiters: Cell<usize>,
    is_token_spent: Cell<bool>,
    /// An answer covers one call.
    is_used: Cell<bool>,
    /// Whether the log took its `ask` record.
    pub is_logged: Cell<bool>,
}

/// A request that waits for a question. If the last one is cancelled, the dialog closes, and the
/// next request shows a new one.
struct Asker<'a> {
    question: &'a Question,
    is_cancelled: bool,
}

impl Drop for Asker<'_> {
    fn drop(&mut self) {
        let Question { waiters, shown, .. } = self.question;
        waiters.update(|count| count - 1);
        if self.is_cancelled
            && waiters.get() == 0
            && let Some(abandoned) = shown.take()
        {
            abandoned.cancel();
        }
    }
}

impl Question {
    pub(super) fn open(
        origin: Origin,
        id: String,
        key: Digest,
        paths: Vec<AbsPath>,
        subject: Subject,
        diff: String,
    ) -> Rc<Question> {
        let question = Rc::new(Question {
            id,
            paths,
            subject,
            token: random_uuid().simple().to_string(),
            settled: SetOnce::new(),
            dialog_failed: CancellationToken::new(),
            dismissed: CancellationToken::new(),
            key,
            diff: RefCell::new(diff),
            verdict: Cell::new(None),
            reason: RefCell::default(),
            granted: RefCell::default(),
            deadline: Cell::new(Instant::now() + origin.policy.limits.request_life),
            shown: RefCell::default(),
            waiters: Cell::new(0),
            is_token_spent: Cell::new(false),
            is_used: Cell::new(false),
            is_logged: Cell::new(false),
            origin,
        });
        let headline = question.headline();
        let reason = match &question.subject {
            Subject::Consent { message, .. } if !message.is_empty() => Some(&**message),
            _ => None,
        };
        let noted = question.origin.audit.try_note(&LogEntry {
            detail: Some(&headline),
            reason,
            host: question.host().as_deref(),
            ..question.log_entry("ask")
        });
        question.is_logged.set(noted.is_ok());
        tracing::info!("waiting for `grantfs approve {}`: {headline}", question.id);
        tokio::task::spawn_local(Rc::clone(&question).time_out());
        question
    }

    async fn time_out(self: Rc<Self>) {
        let settled = tokio::time::timeout_at(self.deadline.get(), self.settled.wait());
        if settled.await.is_err() {
            let _ = self.decline(Answerer::Timeout, None);
        }
    }

    pub fn is_about_change(&self) -> bool {
        matches!(self.subject, Subject::Change { .. })
    }

    /// The one that it is about, as `--net` takes it.
    pub(super) fn host(&self) -> Option<String> {
        match &self.subject {
            Subject::Host { host, .. } => Some(host.to_string()),
            _ => None,
        }
    }

    pub fn kind(&self) -> &'static str {
        match self.subject {
            Subject::Consent { .. } | Subject::Host { .. } => "consent",
            Subject::Change { .. } => "approval",
        }
    }

    /// One line, with none of the peer's words.
    pub fn headline(&self) -> String {
        match &self.subject {
            Subject::Consent { ops, .. } => summary(&format!("allow {ops} on"), &self.paths),
            Subject::Host { host, .. } => format!("connect to {host}"),
            Subject::Change { verb, unsaved, .. } => {
                let what = summary(verb, &self.paths);
                match unsaved {
                    Some(why) => format!("{what}, which cannot be undone ({why})"),
                    None => what,
                }
            }
        }
    }

    pub(super) fn requester(&self) -> String {
        self.origin.name.clone()
    }

    fn log_entry(&self, event: &'static str) -> LogEntry<'_> {
        let paths = &self.paths[..self.paths.len().min(MAX_LOGGED_PATHS)];
        LogEntry {
            id: Some(&self.id),
            paths,
            ..LogEntry::of(event, self.kind())
        }
    }

    pub fn is_open(&self) -> bool {
        self.verdict.get().is_none()
    }

    pub(super) fn is_used(&self) -> bool {
        self.is_used.get()
    }

    /// Its answer has been kept for long enough.
    pub(super) fn is_stale(&self) -> bool {
        !self.is_open() && self.deadline.get() <= Instant::now()
    }

    pub fn allows_dialog(&self) -> bool {
        self.is_open()
            && !self.dismissed.is_cancelled()
            && !self.origin.policy.settings.terminal_only
    }

    pub(super) fn takes_token(&self, token: &str) -> bool {
        self.token == token && !self.is_used.get() && !self.is_token_spent.get()
    }

    pub fn spend_token(&self) {
        self.is_token_spent.set(true);
    }

    /// The answer, once it has taken effect.
    pub fn verdict(&self) -> Option<Verdict> {
        self.verdict.get().filter(|_| self.settled.initialized())
    }

    /// The same call must then ask again.
    pub fn use_up(&self) {
        self.is_used.set(true);
    }

    /// The call that used the answer is to be repeated.
    pub fn give_back(&self) {
        self.is_used.set(false);
    }

    pub fn granted(&self) -> Granted {
        self.granted.borrow().clone()
    }

    /// Shows the dialog, and returns when the question is settled or `options` allow no more.
    pub async fn wait(self: &Rc<Self>, options: &PromptOptions) {
        if let Some(dialog) = &options.dialog
            && self.allows_dialog()
            && self.shown.borrow().is_none()
        {
            let abandoned = CancellationToken::new();
            self.shown.replace(Some(abandoned.clone()));
            Rc::clone(dialog).show(self, abandoned);
        }
        // A consent that has been approved is still starting its workers.
        let timeout = if self.is_open() {
            options.timeout
        } else {
            self.origin.policy.limits.operation_time
        };
        if timeout.is_zero() {
            return;
        }
        self.waiters.update(|count| count + 1);
        let mut waiter = Asker {
            question: self,
            is_cancelled: true,
        };
        tokio::select! {
            () = self.settled.wait() => {}
            () = tokio::time::sleep(timeout) => {}
            () = self.dialog_failed.cancelled(), if options.only_for_dialog => {}
            () = self.dismissed.cancelled(), if self.is_open() => {}
            () = self.origin.hung_up.cancelled(), if self.is_open() => {}
        }
        waiter.is_cancelled = false;
    }

    /// The first answer counts.
    fn answer(&self, verdict: Verdict, by: Answerer, reason: Option<&str>) -> Result<(), String> {
        if !self.is_open() || by == Answerer::Host && !self.allows_dialog() {
            return Err(format!(
                "{} has been answered already, or has expired",
                self.id
            ));
        }
        let outcome = match verdict {
            Verdict::Approved => "approved",
            Verdict::Declined | Verdict::Unanswered => "declined",
        };
        let (by, uid) = match by {
            Answerer::Terminal(uid) => ("terminal", Some(uid)),
            Answerer::Host => ("host", None),
            Answerer::Timeout => ("timeout", None),
            Answerer::Withdrawal => ("withdrawal", None),
        };
        let reason = reason.map(|reason| clipped(reason, MAX_REASON_BYTES));
        self.origin.audit.note(&LogEntry {
            outcome: Some(outcome),
            by: Some(by),
            uid,
            reason: reason.as_deref(),
            host: self.host().as_deref(),
            ..self.log_entry("answer")
        });
        self.verdict.set(Some(verdict));
        self.reason.replace(reason);
        self.diff.take();
        self.deadline
            .set(Instant::now() + self.origin.policy.limits.request_life);
        Ok(())
    }

    /// The user's reason, to follow the news that they declined.
    pub fn reason_given(&self) -> String {
        let reason = self.reason.borrow();
        reason
            .as_ref()
            .map_or(String::new(), |reason| format!(". Their reason: {reason}"))
    }

    /// What the peer is told of a change that the user has declined.
    pub fn refusal(&self) -> String {
        let (what, reason) = (self.headline(), self.reason_given());
        format!("the user declined to {what}; do not try it another way{reason}")
    }

    pub fn decline(&self, by: Answerer, reason: Option<&str>) -> Result<String, String> {
        if matches!(by, Answerer::Timeout | Answerer::Withdrawal) {
            self.answer(Verdict::Unanswered, by, None)?;
            self.use_up();
        } else {
            self.answer(Verdict::Declined, by, reason)?;
        }
        if let Subject::Consent { grant, .. } | Subject::Host { grant, .. } = &self.subject {
            grant.take();
        }
        let _ = self.settled.set(());
        Ok(format!("denied {}", self.id))
    }

    /// Returns what was approved, for the user to read.
    pub async fn approve(&self, options: &GrantOptions, by: Answerer) -> Result<String, String> {
        self.check_options(options)?;
        self.answer(Verdict::Approved, by, None)?;
        self.origin.unwanted.charge(-1.0);
        let (Subject::Consent { grant, .. } | Subject::Host { grant, .. }) = &self.subject else {
            let _ = self.settled.set(());
            return Ok(format!("approved {}: {}", self.id, self.headline()));
        };
        if let Some(grant) = grant.take() {
            self.granted.replace(grant(options.clone()).await);
        }
        let _ = self.settled.set(());
        let granted = self.granted();
        if granted.grants.is_empty() {
            return Err(format!(
                "nothing was granted: {}",
                granted.problems.join("; ")
            ));
        }
        let lines = granted.grants.into_iter().map(|(_, line)| line);
        Ok(Vec::from_iter(lines.chain(granted.problems)).join("\n"))
    }

    /// Approves it, and for a while the session's later changes of its kind.
    pub async fn approve_all(
        &self,
        options: &GrantOptions,
        by: Answerer,
        time: Duration,
    ) -> Result<String, String> {
        let Subject::Change { kinds, .. } = self.subject else {
            return Err("--all-for is for a change; --for bounds a consent".into());
        };
        let said = self.approve(options, by).await?;
        self.origin.standing.add(&self.id, kinds, time);
        let kinds = kinds.names().join(" or ");
        let kinds = kinds.replace("command", "run commands");
        Ok(format!(
            "{said}\nFor {:#}, this session may also {kinds} without asking, where that can be \
             undone. To end that early: grantfs deny {}",
            jiff::SignedDuration::try_from(time).unwrap_or_default(),
            self.id
        ))
    }

    fn check_options(&self, options: &GrantOptions) -> Result<(), String> {
        if let Subject::Host { .. } = self.subject {
            return match options.only.is_empty() && options.ops.is_none() {
                true => Ok(()),
                false => Err("--only and --ops are for paths; --for bounds a host's grant".into()),
            };
        }
        let Subject::Consent { offered, .. } = self.subject else {
            if *options == GrantOptions::default() {
                return Ok(());
            }
            let rule = "a change is approved whole or not at all";
            return Err(format!("--only, --ops and --for narrow a consent; {rule}"));
        };
        let was_asked = |path: &&AbsPath| self.paths.iter().any(|asked| asked.covers(path));
        if let Some(stray) = options.only.iter().find(|path| !was_asked(path)) {
            let rule = "--only takes a requested path, or one beneath it";
            return Err(format!("{stray} was not asked for; {rule}"));
        }
        match options.ops {
            Some(ops) if !offered.contains(ops) => {
                Err(format!("--ops can only choose from {offered}"))
            }
            _ => Ok(()),
        }
    }
}
