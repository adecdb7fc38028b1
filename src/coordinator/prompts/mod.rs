//! Questions for the user: consent to a path or a host, or approval of a change.
//!
//! A question goes to the terminal, and to the host's dialog where there is one. The first answer
//! counts, and silence is no.

mod display;
mod question;
mod standing;
mod table;

pub use display::{Page, Part, QuestionInfo, cut_notice};
pub use question::{
    Answerer, Dialog, GrantOptions, Granted, MakeGrants, PromptOptions, Question, Subject, Verdict,
};
pub use table::Prompts;
