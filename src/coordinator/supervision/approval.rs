//! Puts a tree's questions to the user, while its calls are parked.

use std::rc::Rc;
use std::slice;

use crate::audit::writer::LogEntry;
use crate::config::ChangeKinds;
use crate::coordinator::ipc::Supervisor;
use crate::coordinator::prompts::{Answerer, Question, Subject, Verdict};
use crate::coordinator::session::Session;
use crate::coordinator::trees::{Asked, TreeState};
use crate::policy::AbsPath;
use crate::util::escape::{Escaped, clipped};
use crate::wire::supervisor::{self, ToSupervisor};
use crate::wire::{digest, encode};

const MAX_REASON_BYTES: usize = 1000;
/// Further yeses are not kept for a repeated call.
const MAX_KEPT_APPROVALS: usize = 64;

/// Answers `Ask`, at once or when the user has.
pub fn ask(
    session: &'static Session,
    supervisor: &'static Supervisor,
    tree: Rc<TreeState>,
    about: supervisor::Question,
    command: &str,
    path: &AbsPath,
) {
    if tree.asked.borrow().iter().any(|it| it.about == about) {
        return;
    }
    match question_for(session, &tree, &about, command, path) {
        Ok(Some(question)) => {
            tree.asked.borrow_mut().push(Asked {
                about,
                question: Rc::clone(&question),
            });
            tree.has_asked.notify_one();
            tokio::task::spawn_local(pass_on_answer(supervisor, tree, question));
        }
        answer => {
            let answer = answer.map(drop);
            supervisor.send(&ToSupervisor::Approval(tree.number, about, answer));
        }
    }
}

/// `None` if the user has approved it in advance.
fn question_for(
    session: &Session,
    tree: &TreeState,
    about: &supervisor::Question,
    command: &str,
    path: &AbsPath,
) -> Result<Option<Rc<Question>>, String> {
    let prompts = session.prompts;
    let kinds = ChangeKinds::from_bits_truncate(about.kinds) - ChangeKinds::COMMAND;
    let folder = tree.command.as_ref().map(|it| &it.working_folder);
    let key = digest(&encode(&(command, folder, tree.client, about)));
    if let Some(question) = prompts.by_key(key) {
        return Ok(Some(question));
    }
    let held = session.policy.settings.ask.intersection(kinds);
    if about.unsaved.is_none()
        && let Some(id) = prompts.standing.covering(held)
    {
        session.records.audit.note(&LogEntry {
            id: Some(&id),
            paths: slice::from_ref(path),
            outcome: Some("approved"),
            by: Some("advance"),
            ..LogEntry::of("answer", "approval")
        });
        return Ok(None);
    }
    let unsaved = about.unsaved.as_ref();
    let subject = Subject::Change {
        verb: verb_for(kinds),
        kinds,
        unsaved: unsaved.map(|why| Escaped(clipped(why, MAX_REASON_BYTES)).to_string()),
    };
    let extent = if tree.is_foreground() {
        "until it ends"
    } else {
        "by any of its processes, until they pause"
    };
    // Our own words come first, so that the command cannot push them out of sight.
    let listing = format!(
        "\\ The first is {path}\n\\ A yes covers every {} in there, {extent}. The command is:\n{command}\n",
        kinds.names().join(" or ")
    );
    let asked = prompts.ask(key, vec![about.grant.clone()], subject, listing);
    asked.map(Some).map_err(|too_many| too_many.message)
}

fn verb_for(kinds: ChangeKinds) -> &'static str {
    match kinds {
        ChangeKinds::ADD => "let a command add files in",
        ChangeKinds::DELETE => "let a command delete files in",
        ChangeKinds::RENAME => "let a command rename files in",
        ChangeKinds::OVERWRITE => "let a command overwrite files in",
        _ => "let a command change files in",
    }
}

async fn pass_on_answer(supervisor: &Supervisor, tree: Rc<TreeState>, question: Rc<Question>) {
    let settled = question.settled.wait();
    if tree.ended.run_until_cancelled(settled).await.is_none() || tree.leaves_questions.get() {
        return;
    }
    let mut all = tree.asked.borrow_mut();
    let Some(index) = all.iter().position(|it| it.question.id == question.id) else {
        return;
    };
    let Asked { about, .. } = all.remove(index);
    question.use_up();
    let answer = match question.verdict() {
        Some(Verdict::Approved) => Ok(()),
        Some(Verdict::Declined) => Err(question.refusal()),
        _ => Err("the user did not answer in time".into()),
    };
    let mut approvals = tree.approvals.borrow_mut();
    if answer.is_ok() && tree.is_foreground() && approvals.len() < MAX_KEPT_APPROVALS {
        approvals.push(question);
    }
    supervisor.send(&ToSupervisor::Approval(tree.number, about, answer));
}

/// No call of the tree waits for the `chosen` questions any more.
pub fn withdraw(
    session: &Session,
    tree: &TreeState,
    chosen: impl Fn(&supervisor::Question) -> bool,
) {
    if tree.leaves_questions.get() {
        return;
    }
    let mut all = tree.asked.borrow_mut();
    let withdrawn = Vec::from_iter(all.extract_if(.., |asked| chosen(&asked.about)));
    drop(all);
    for Asked { question, .. } in withdrawn {
        let waits = |other: &Rc<TreeState>| {
            let asked = other.asked.borrow();
            asked.iter().any(|it| it.question.id == question.id)
        };
        if !session.trees.all().iter().any(waits) {
            let _ = question.decline(Answerer::Withdrawal, None);
        }
    }
}
