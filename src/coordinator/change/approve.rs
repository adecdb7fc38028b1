//! The second stop of a change: the user's approval, where the policy or a loss calls for it.

use std::fmt::Write as _;
use std::rc::Rc;

use sha2::{Digest as _, Sha256};

use super::plan::Intent;
use super::prepare::PreparedChange;
use crate::coordinator::error::{Code, Error, Result};
use crate::coordinator::prompts::{Answerer, Question, Subject, Verdict};
use crate::coordinator::request::{Actor, Request};
use crate::wire::Digest;

/// Leave to make a change. Only `approve` gives it, and a transaction cannot begin without it.
pub struct Approval {
    was_shown: bool,
    /// The question with which the user approved it in advance.
    pub in_advance: Option<String>,
    /// The answer that gives it, and the key of its question, unless the request has used it before.
    unused: Option<(Rc<Question>, Digest)>,
}

impl Approval {
    const UNSEEN: Approval = Approval {
        was_shown: false,
        in_advance: None,
        unused: None,
    };

    /// Whether the user saw the change. Only the versions that they saw may then be changed.
    pub fn was_shown(&self) -> bool {
        self.was_shown
    }

    /// An answer covers one request.
    pub fn use_up(self, request: &Request) {
        if let Some((question, key)) = self.unused {
            question.use_up();
            request.approvals.borrow_mut().push(key);
        }
    }
}

pub fn approve(request: &Request, change: &PreparedChange) -> Result<Approval> {
    let session = request.session;
    let intent = &change.intent;
    // Nobody should be asked about a change that could not be recorded.
    session.check_records().map_err(Error::unrecorded)?;
    let held = session.policy.settings.ask.intersection(intent.kinds);
    if intent.unsaved.is_none() && held.is_empty() || request.options.actor != Actor::Peer {
        return Ok(Approval::UNSEEN);
    }
    let key = key_of(intent);
    if request.approvals.borrow().contains(&key) {
        return Ok(Approval {
            was_shown: true,
            ..Approval::UNSEEN
        });
    }
    let Some(question) = session.prompts.by_key(key) else {
        let in_advance = session.prompts.standing.covering(held);
        if in_advance.is_some() && intent.unsaved.is_none() {
            return Ok(Approval {
                in_advance,
                ..Approval::UNSEEN
            });
        }
        let subject = Subject::Change {
            verb: intent.verb,
            kinds: intent.kinds,
            unsaved: intent.unsaved.clone(),
        };
        let question =
            session
                .prompts
                .ask(key, intent.paths.clone(), subject, whole_diff(change))?;
        // A diff quotes the file, and a dialog would take it to the host.
        if !question.is_logged.get() && !change.writes.is_empty() {
            let _ = question.decline(Answerer::Withdrawal, None);
            question.use_up();
            return Err(Code::Io.because(
                "the change was refused, because its question could not be logged; the user \
                 must make room in grantfs's state folder",
            ));
        }
        return Err(Error::pending(question));
    };
    match question.verdict() {
        None => Err(Error::pending(question)),
        Some(Verdict::Approved) => Ok(Approval {
            was_shown: true,
            unused: Some((question, key)),
            ..Approval::UNSEEN
        }),
        Some(Verdict::Declined | Verdict::Unanswered) => {
            question.use_up();
            Err(Code::Denied.because(question.refusal()))
        }
    }
}

/// The same for the same change to the same versions of the files.
fn key_of(intent: &Intent) -> Digest {
    let mut hasher = Sha256::new_with_prefix(intent.verb);
    for path in &intent.paths {
        hasher.update([path.bytes(), b"\0"].concat());
    }
    hasher.update(&intent.basis);
    hasher.update([u8::from(intent.unsaved.is_some())]);
    hasher.finalize().into()
}

fn whole_diff(change: &PreparedChange) -> String {
    let mut text = change.intent.listing.clone();
    for write in &change.writes {
        if let Some(diff) = &write.facts.diff {
            let _ = write!(text, "--- {}\n{diff}", write.at.path());
        }
    }
    text
}
