//! Takes the user's answer.

use std::time::Duration;

use tokio::time::Instant;

use super::{Question, Subject, Verdict};
use crate::policy::{AbsPath, Ops};
use crate::state::audit::writer::LogEntry;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answerer {
    Terminal,
    Host,
    /// The question was left open for too long.
    Nobody,
}

/// How the user narrows a consent.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct GrantOptions {
    /// Empty for all that were asked for.
    pub only: Vec<AbsPath>,
    pub ops: Option<Ops>,
    pub lifetime: Option<Duration>,
}

impl Answerer {
    fn name(self) -> &'static str {
        match self {
            Answerer::Terminal => "terminal",
            Answerer::Host => "host",
            Answerer::Nobody => "timeout",
        }
    }
}

impl Question {
    /// The first answer counts.
    fn decide(&self, verdict: Verdict, by: Answerer) -> Result<(), String> {
        if !self.is_open() || by == Answerer::Host && !self.allows_dialog() {
            return Err(format!(
                "{} has been answered already, or has expired",
                self.id
            ));
        }
        let (session, outcome) = (
            self.session,
            if verdict == Verdict::Approved {
                "approved"
            } else {
                "declined"
            },
        );
        let entry = LogEntry {
            id: Some(&self.id),
            outcome: Some(outcome),
            by: Some(by.name()),
            ..LogEntry::of("answer", self.kind())
        };
        session.audit.note(&LogEntry {
            paths: &self.paths[..self.paths.len().min(16)],
            ..entry
        });
        self.verdict.set(Some(verdict));
        self.diff.take();
        self.deadline
            .set(Instant::now() + session.policy.limits.request_life);
        Ok(())
    }

    pub fn decline(&self, by: Answerer) -> Result<String, String> {
        self.decide(Verdict::Declined, by)?;
        if let Subject::Consent { wanted, .. } = &self.subject {
            wanted.take();
        }
        if by == Answerer::Nobody {
            self.lapse();
        }
        self.settled.raise();
        Ok(format!("denied {}", self.id))
    }

    /// Returns what was approved, for the user to read.
    pub async fn approve(&self, terms: &GrantOptions, by: Answerer) -> Result<String, String> {
        let session = self.session;
        let Subject::Consent { wanted, .. } = &self.subject else {
            if *terms != GrantOptions::default() {
                return Err(
                    "--only, --ops and --for narrow a consent; a change is approved whole or not at all"
                        .into(),
                );
            }
            self.decide(Verdict::Approved, by)?;
            session.questions.unwanted.charge(-1.0);
            self.settled.raise();
            return Ok(format!("approved {}: {}", self.id, self.headline()));
        };
        if self.is_open() {
            terms.check_against(&wanted.borrow())?;
        }
        self.decide(Verdict::Approved, by)?;
        session.questions.unwanted.charge(-1.0);
        let (mut consent, problems) = session.grant_wanted(wanted.take(), terms).await;
        consent.refusals.clone_from(&problems);
        let lines: Vec<_> = consent
            .grants
            .iter()
            .map(|grant| grant.to_string())
            .chain(problems)
            .collect();
        let any_granted = !consent.grants.is_empty();
        self.granted.replace(consent);
        self.settled.raise();
        if any_granted {
            Ok(lines.join("\n"))
        } else {
            Err(format!("nothing was granted: {}", lines.join("; ")))
        }
    }
}
