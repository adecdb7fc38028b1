//! Questions for the user: consent to a path, or approval of a change.
//!
//! A question goes to the terminal, and to the host's dialog where there is one. The first answer counts,
//! and silence is no.

mod answer;
mod prompt;
mod question;

use std::rc::Rc;
use std::time::Duration;

pub use answer::{Answerer, GrantOptions};
pub use prompt::{Page, Part, QuestionInfo, cut_notice};
pub use question::{Question, Questions, Subject, Verdict};

/// How a face lets one request wait for the user.
#[derive(Clone, Default)]
pub struct Asking {
    pub dialog: Option<Rc<dyn Dialog>>,
    /// Zero makes the request fail at once, naming the question.
    pub timeout: Duration,
    /// The wait is pointless once the host says that it cannot show the question.
    pub only_for_dialog: bool,
}

/// A host that can show a question.
pub trait Dialog {
    fn show(self: Rc<Self>, question: &Rc<Question>);
}

impl Asking {
    /// Returns when the question is settled or the patience is used up.
    pub(super) async fn wait(&self, question: &Rc<Question>) {
        if let Some(dialog) = self
            .dialog
            .clone()
            .filter(|_| question.allows_dialog() && !question.shown.replace(true))
        {
            dialog.show(question);
        }
        let timeout = if question.is_open() {
            self.timeout
        } else {
            question.session.policy.limits.operation_time
        };
        if timeout.is_zero() {
            return;
        }
        tokio::select! {
            () = question.settled.wait() => {}
            () = tokio::time::sleep(timeout) => {}
            () = question.dialog_failed.wait(), if self.only_for_dialog => {}
            () = question.dismissed.wait(), if question.is_open() => {}
            () = question.session.questions.hung_up.wait(), if question.is_open() => {}
        }
    }
}
