//! Asks the user about each host once.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::rc::Rc;

use crate::coordinator::prompts::{Answerer, MakeGrants, Prompts, Question, Subject, Verdict};
use crate::coordinator::trees::TreeState;
use crate::policy::hosts::HostPattern;
use crate::wire::{digest, encode};

pub struct HostQuestions {
    prompts: &'static Prompts,
    /// A wrapped host has the screen, so only the terminal's notification can tell the user.
    rings: bool,
    /// Those that are open, and those that the user has declined.
    asked: RefCell<BTreeMap<HostPattern, Rc<Question>>>,
}

fn still_counts(question: &Question) -> bool {
    matches!(question.verdict(), None | Some(Verdict::Declined))
}

impl HostQuestions {
    /// Call it before the coordinator is sealed.
    pub fn new(prompts: &'static Prompts, has_host: bool) -> HostQuestions {
        HostQuestions {
            prompts,
            rings: has_host && io::stderr().is_terminal(),
            asked: RefCell::default(),
        }
    }

    /// The earlier question about `host`, or a new one. `None` if there are too many.
    pub fn about(
        &self,
        host: &HostPattern,
        tree: &TreeState,
        grant: MakeGrants,
    ) -> Option<Rc<Question>> {
        let mut asked = self.asked.borrow_mut();
        asked.retain(|_, question| still_counts(question));
        if let Some(earlier) = asked.get(host) {
            return Some(Rc::clone(earlier));
        }
        let subject = Subject::Host {
            host: host.clone(),
            grant: Cell::new(Some(grant)),
        };
        let listing = tree.command.as_ref().map_or(String::new(), |command| {
            let extent = "A yes covers the whole session. The first command to try it is";
            format!("\\ {extent}:\n{}\n", command.text)
        });
        let key = digest(&encode(host));
        let question = self.prompts.ask(key, Vec::new(), subject, listing).ok()?;
        if self.rings {
            // A terminal that does not know this sequence rings for the second bell.
            let news = format!("grantfs: allow {host}? grantfs approve {}", question.id);
            crate::util::stderr::write(&format!("\x1b]9;{news}\x07\x07"));
        }
        asked.insert(host.clone(), Rc::clone(&question));
        Some(question)
    }

    /// The user has granted `pattern` unasked.
    pub fn withdraw(&self, pattern: &HostPattern) {
        let mut asked = self.asked.borrow_mut();
        for (_, question) in asked.extract_if(.., |host, _| pattern.contains(host)) {
            let _ = question.decline(Answerer::Withdrawal, None);
        }
    }
}
