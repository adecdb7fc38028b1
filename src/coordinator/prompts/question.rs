//! The open questions, and the answers that have not been used yet.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use tokio::time::Instant;

use super::Answerer;
use crate::coordinator::grants::{Consent, Wanted};
use crate::coordinator::limiter::Bucket;
use crate::coordinator::{Code, Error, Result, Session};
use crate::io::Flag;
use crate::policy::AbsPath;
use crate::state::audit::writer::LogEntry;
use crate::wire::Digest;

const MAX_OPEN: usize = 16;
const MAX_SETTLED: usize = 256;
const MAX_OPEN_DIFF_BYTES: usize = 256 << 20;
/// Beyond a first burst, one question a minute that the user does not approve.
const UNWANTED_BURST: f64 = 20.0;

pub enum Subject {
    /// The paths are held open meanwhile, so that what is granted is what was shown.
    Consent {
        wanted: RefCell<Vec<Wanted>>,
        message: String,
    },
    Change {
        verb: &'static str,
        /// The question takes it over, to drop it with the answer.
        diff: Option<String>,
        unsaved: Option<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Approved,
    Declined,
}

pub struct Question {
    pub id: String,
    pub paths: Vec<AbsPath>,
    pub subject: Subject,
    /// Names the question in a 2026-era `requestState`. It cannot be guessed, and works once.
    pub token: String,
    /// The verdict has taken effect.
    pub settled: Flag,
    pub(super) session: &'static Session,
    pub(super) verdict: Cell<Option<Verdict>>,
    pub(super) deadline: Cell<Instant>,
    pub(super) shown: Cell<bool>,
    /// The host could not show it, so a tool call should not wait for that.
    pub(super) dialog_failed: Flag,
    /// The host closed its dialog without a choice, so only the terminal is left.
    pub(super) dismissed: Flag,
    /// Whole while the question is open, and empty afterwards.
    pub(super) diff: RefCell<String>,
    token_spent: Cell<bool>,
    lapsed: Cell<bool>,
    pub(in crate::coordinator) granted: RefCell<Consent>,
    /// The same for the same call on the same version of the files.
    key: Digest,
    /// An answer covers one call.
    used: Cell<bool>,
}

pub struct Questions {
    all: RefCell<Vec<Rc<Question>>>,
    last_number: Cell<u64>,
    pub(super) unwanted: Bucket,
    pub(in crate::coordinator) hung_up: Flag,
}

impl Default for Questions {
    fn default() -> Questions {
        Questions {
            all: RefCell::default(),
            last_number: Cell::new(0),
            unwanted: Bucket::new(1.0 / 60.0, UNWANTED_BURST),
            hung_up: Flag::default(),
        }
    }
}

impl Question {
    pub fn is_open(&self) -> bool {
        self.verdict.get().is_none()
    }

    pub fn allows_dialog(&self) -> bool {
        self.is_open() && !self.dismissed.is_raised() && !self.session.policy.settings.terminal_only
    }

    /// Uses up the answer, once it has taken effect.
    pub(in crate::coordinator) fn take_verdict(&self) -> Option<Verdict> {
        self.verdict
            .get()
            .filter(|_| self.settled.is_raised())
            .inspect(|_| self.used.set(true))
    }

    pub(in crate::coordinator) fn verdict(&self) -> Option<Verdict> {
        self.verdict.get()
    }

    pub fn spend_token(&self) {
        self.token_spent.set(true);
    }

    /// Whether its answer is still to come, or to be collected. A consent whose grants have all ended is not.
    fn is_current(&self) -> bool {
        let grants = &self.granted.borrow().grants;
        let has_ended = !grants.is_empty() && grants.iter().all(|grant| grant.ended().is_some());
        !self.used.get() && !has_ended
    }

    pub fn dismiss_dialog(&self) {
        self.dismissed.raise();
    }

    pub fn stop_waiting(&self) {
        self.dialog_failed.raise();
    }

    pub(in crate::coordinator) fn has_lapsed(&self) -> bool {
        self.lapsed.get()
    }

    /// Nobody answered. The same call may ask again.
    pub(super) fn lapse(&self) {
        self.lapsed.set(true);
        self.used.set(true);
    }

    /// What the peer is told while the question is open.
    pub fn pending(&self) -> Error {
        let (id, what) = (&self.id, self.headline());
        let advice = format!(
            "Ask the user to run `grantfs approve {id}` in a terminal, then repeat this exact call. \
             `grantfs show {id}` shows them all of it"
        );
        Code::Pending
            .because(format!(
                "the user must approve this first: {what}. {advice}"
            ))
            .with("pendingId", &**id)
    }
}

impl Questions {
    fn find(&self, wanted: impl Fn(&Question) -> bool) -> Option<Rc<Question>> {
        let mut all = self.all.borrow_mut();
        all.retain(|question| question.is_open() || question.deadline.get() > Instant::now());
        all.iter().rev().find(|question| wanted(question)).cloned()
    }

    pub fn by_id(&self, id: &str) -> Option<Rc<Question>> {
        self.find(|question| question.id == id)
    }

    pub fn by_token(&self, token: &str) -> Option<Rc<Question>> {
        self.find(|question| {
            question.token == token && !question.used.get() && !question.token_spent.get()
        })
    }

    pub fn open(&self) -> Vec<Rc<Question>> {
        self.all
            .borrow()
            .iter()
            .filter(|question| question.is_open())
            .cloned()
            .collect()
    }
}

impl Session {
    /// The question with this key that is open or has an unused answer, or else a new one.
    pub(in crate::coordinator) fn question(
        &'static self,
        key: Digest,
        paths: Vec<AbsPath>,
        mut subject: Subject,
    ) -> Result<Rc<Question>> {
        let questions = &self.questions;
        if let Some(earlier) =
            questions.find(|question| question.key == key && question.is_current())
        {
            return Ok(earlier);
        }
        if questions.open().len() >= MAX_OPEN {
            return Err(Code::Quota.because(format!(
                "{MAX_OPEN} requests are waiting for the user already; wait for the answers"
            )));
        }
        let diff = match &mut subject {
            Subject::Change { diff, .. } => diff.take().unwrap_or_default(),
            Subject::Consent { .. } => String::new(),
        };
        let held: usize = questions
            .open()
            .iter()
            .map(|question| question.diff.borrow().len())
            .sum();
        if !diff.is_empty() && held > MAX_OPEN_DIFF_BYTES {
            return Err(Code::Quota.because(format!(
                "over {} MiB of diffs are waiting for the user already; wait for the answers",
                MAX_OPEN_DIFF_BYTES >> 20
            )));
        }
        questions
            .unwanted
            .take(1.0, "requests that the user did not approve")?;
        questions.last_number.update(|number| number + 1);
        let question = Rc::new(Question {
            id: format!("{}-p{}", self.id, questions.last_number.get()),
            paths,
            subject,
            token: crate::util::random_uuid().simple().to_string(),
            settled: Flag::default(),
            session: self,
            verdict: Cell::new(None),
            deadline: Cell::new(Instant::now() + self.policy.limits.request_life),
            shown: Cell::new(false),
            dialog_failed: Flag::default(),
            dismissed: Flag::default(),
            diff: RefCell::new(diff),
            token_spent: Cell::new(false),
            lapsed: Cell::new(false),
            granted: RefCell::default(),
            key,
            used: Cell::new(false),
        });
        let mut all = questions.all.borrow_mut();
        if let Some(oldest) = all
            .iter()
            .position(|question| !question.is_open())
            .filter(|_| all.len() >= MAX_SETTLED)
        {
            all.remove(oldest);
        }
        all.push(Rc::clone(&question));

        let headline = question.headline();
        let (id, paths) = (
            Some(&*question.id),
            &question.paths[..question.paths.len().min(16)],
        );
        self.audit.note(&LogEntry {
            id,
            paths,
            detail: Some(&headline),
            ..LogEntry::of("ask", question.kind())
        });
        tracing::info!("waiting for `grantfs approve {}`: {headline}", question.id);
        tokio::task::spawn_local(time_out(Rc::clone(&question)));
        Ok(question)
    }
}

async fn time_out(question: Rc<Question>) {
    if tokio::time::timeout_at(question.deadline.get(), question.settled.wait())
        .await
        .is_err()
    {
        let _ = question.decline(Answerer::Nobody);
    }
}
