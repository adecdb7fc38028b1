//! The open questions, and the answers that have not been used yet.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use tokio_util::sync::CancellationToken;

use super::question::{Origin, Question, Subject};
use super::standing::StandingApprovals;
use crate::audit::writer::{AuditLog, LogEntry};
use crate::config::Policy;
use crate::policy::AbsPath;
use crate::util::bucket::{Bucket, TooMany};
use crate::util::escape::clipped;
use crate::wire::Digest;

/// About hosts, and as many about files.
const MAX_OPEN: usize = 16;
const MAX_SETTLED: usize = 256;
const MAX_OPEN_DIFF_BYTES: usize = 256 << 20;
/// Beyond a first burst, one question a minute that the user does not approve.
const UNWANTED_BURST: f64 = 20.0;

pub struct Prompts {
    session_id: &'static str,
    policy: &'static Policy,
    audit: &'static AuditLog,
    unwanted: Bucket,
    /// Programs try hosts of their own accord, which must leave room for the other questions.
    unwanted_hosts: Bucket,
    /// The peer has hung up, so no request should go on waiting for the user.
    pub hung_up: CancellationToken,
    pub standing: StandingApprovals,
    requester: RefCell<Option<String>>,
    questions: RefCell<Vec<Rc<Question>>>,
    last_number: Cell<u64>,
}

impl Prompts {
    pub fn new(
        session_id: &'static str,
        policy: &'static Policy,
        audit: &'static AuditLog,
    ) -> Prompts {
        Prompts {
            session_id,
            policy,
            audit,
            unwanted: Bucket::new(1.0 / 60.0, UNWANTED_BURST),
            unwanted_hosts: Bucket::new(1.0 / 60.0, UNWANTED_BURST),
            hung_up: CancellationToken::new(),
            standing: StandingApprovals::default(),
            requester: RefCell::default(),
            questions: RefCell::default(),
            last_number: Cell::new(0),
        }
    }

    /// Says who asks: a command, a URL, or the name that a client gives itself. The first counts.
    pub fn introduce(&self, name: &str) {
        if self.requester.borrow().is_none() {
            let name = clipped(name, 120);
            self.audit.note(&LogEntry {
                detail: Some(&name),
                ..LogEntry::of("peer", "")
            });
            self.requester.replace(Some(name));
        }
    }

    /// The name is quoted, since a client chooses its own.
    pub fn requester(&self) -> String {
        match &*self.requester.borrow() {
            Some(name) => format!("{name:?} (session {})", self.session_id),
            None => format!("session {}", self.session_id),
        }
    }

    fn find(&self, wanted: impl Fn(&Question) -> bool) -> Option<Rc<Question>> {
        let mut questions = self.questions.borrow_mut();
        questions.retain(|question| !question.is_stale());
        questions.iter().rfind(|question| wanted(question)).cloned()
    }

    pub fn by_id(&self, id: &str) -> Option<Rc<Question>> {
        self.find(|question| question.id == id)
    }

    pub fn by_token(&self, token: &str) -> Option<Rc<Question>> {
        self.find(|question| question.takes_token(token))
    }

    /// The question about the same thing that is open, or has an unused answer.
    pub fn by_key(&self, key: Digest) -> Option<Rc<Question>> {
        self.find(|question| question.key == key && !question.is_used())
    }

    pub fn open(&self) -> Vec<Rc<Question>> {
        let mut questions = self.questions.borrow().clone();
        questions.retain(|question| question.is_open());
        questions
    }

    /// Puts a new question to the user. `diff` may be empty.
    pub fn ask(
        &'static self,
        key: Digest,
        paths: Vec<AbsPath>,
        subject: Subject,
        diff: String,
    ) -> Result<Rc<Question>, TooMany> {
        let is_host = matches!(subject, Subject::Host { .. });
        self.check_room(is_host, &diff)?;
        let unwanted = match is_host {
            true => &self.unwanted_hosts,
            false => &self.unwanted,
        };
        unwanted.take(1.0, "requests that the user did not approve")?;
        self.last_number.update(|number| number + 1);
        let id = format!("{}-p{}", self.session_id, self.last_number.get());
        let origin = Origin {
            name: self.requester(),
            policy: self.policy,
            audit: self.audit,
            unwanted,
            hung_up: &self.hung_up,
            standing: &self.standing,
        };
        let question = Question::open(origin, id, key, paths, subject, diff);

        let mut questions = self.questions.borrow_mut();
        if questions.len() >= MAX_SETTLED
            && let Some(oldest) = questions.iter().position(|question| !question.is_open())
        {
            questions.remove(oldest);
        }
        questions.push(Rc::clone(&question));
        Ok(question)
    }

    fn check_room(&self, is_host: bool, diff: &str) -> Result<(), TooMany> {
        let mut open = self.open();
        open.retain(|it| matches!(it.subject, Subject::Host { .. }) == is_host);
        let diff_bytes: usize = open.iter().map(|it| it.diff.borrow().len()).sum();
        let waiting = if open.len() >= MAX_OPEN {
            format!("{MAX_OPEN} requests")
        } else if !diff.is_empty() && diff_bytes > MAX_OPEN_DIFF_BYTES {
            format!("over {} MiB of diffs", MAX_OPEN_DIFF_BYTES >> 20)
        } else {
            return Ok(());
        };
        let message = format!("{waiting} are waiting for the user already; wait for the answers");
        Err(TooMany {
            message,
            retry_after: None,
        })
    }
}
