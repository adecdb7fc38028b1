//! The questions that a tree's calls have raised, and their answers.

use std::collections::BTreeMap;

use crate::config::ChangeKinds;
use crate::policy::AbsPath;
use crate::wire::supervisor::Question;

pub enum Verdict {
    Yes,
    No(String),
    Pending,
    /// It is pending from now on, and must be sent.
    New(Question),
}

/// `None` while a question is open.
#[derive(Default)]
pub struct Approvals(BTreeMap<Question, Option<Result<(), String>>>);

impl Approvals {
    /// `held` are those of the call's `kinds` that `--ask` names.
    pub fn check(
        &mut self,
        grant: &AbsPath,
        kinds: ChangeKinds,
        mut held: ChangeKinds,
        unsaved: Option<&str>,
    ) -> Verdict {
        for (question, answer) in &self.0 {
            if question.grant == *grant && *answer == Some(Ok(())) {
                held.remove(ChangeKinds::from_bits_truncate(question.kinds));
            }
        }
        if held.is_empty() && unsaved.is_none() {
            return Verdict::Yes;
        }
        let question = Question {
            grant: grant.clone(),
            kinds: unsaved.map_or(held, |_| kinds).bits(),
            unsaved: unsaved.map(String::from),
        };
        match self.0.get(&question) {
            Some(Some(Ok(()))) => Verdict::Yes,
            Some(Some(Err(reason))) => Verdict::No(reason.clone()),
            Some(None) => Verdict::Pending,
            None => {
                self.0.insert(question.clone(), None);
                Verdict::New(question)
            }
        }
    }

    pub fn answer(&mut self, question: &Question, answer: Result<(), String>) {
        if let Some(slot) = self.0.get_mut(question) {
            *slot = Some(answer);
        }
    }

    pub fn is_pending(&self) -> bool {
        self.0.values().any(Option::is_none)
    }

    pub fn withdraw(&mut self) -> Vec<Question> {
        let open = self.0.extract_if(.., |_, answer| answer.is_none());
        Vec::from_iter(open.map(|(question, _)| question))
    }

    /// A no lasts for one change. So does a yes, unless it `stays`.
    pub fn end_change(&mut self, stays: bool) {
        self.0.retain(|_, answer| stays && *answer == Some(Ok(())));
    }
}
