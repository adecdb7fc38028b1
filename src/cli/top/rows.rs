//! The sessions' state as rows that can be selected.

use ratatui::style::Style;

use super::text::{BAD, FAINT, PLAIN, STRONG, Text, WAITING};
use crate::cli::log::words::local_time;
use crate::cli::pager::shown;
use crate::cli::status::describe;
use crate::coordinator::control::{GrantStatus, SessionStatus};
use crate::coordinator::prompts::{QuestionInfo, cut_notice};

/// What a row stands for. The selection is one of these and never a position, so it stays on its
/// item.
#[derive(Clone, Debug, PartialEq)]
pub enum Item {
    Request(String),
    Session,
    Grant(String),
    Lock(String),
    Alert(String),
    Silent(String),
    /// A record, by its `seq`.
    Event(u64),
    /// The record of a change, and the change's id.
    Change(u64, String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Key {
    pub session: String,
    pub item: Item,
}

#[derive(Clone)]
pub struct Row {
    pub key: Key,
    pub label: Text,
    pub details: Vec<Text>,
    /// The details are only the start of a request.
    pub is_cut: bool,
}

impl Row {
    pub fn new(session: &str, item: Item, label: &str, style: Style) -> Row {
        let session = session.into();
        Row {
            key: Key { session, item },
            label: Text::new(label, style),
            details: Vec::new(),
            is_cut: false,
        }
    }

    /// Adds a line to the details.
    pub fn with(mut self, line: impl AsRef<str>, style: Style) -> Row {
        self.details.push(Text::new(line, style));
        self
    }

    pub fn is_request(&self) -> bool {
        matches!(self.key.item, Item::Request(_))
    }

    pub fn is_change(&self) -> bool {
        matches!(self.key.item, Item::Change(..))
    }

    pub fn is_event(&self) -> bool {
        matches!(self.key.item, Item::Event(_) | Item::Change(..))
    }
}

/// Requests come first, since somebody is waiting for them.
pub fn of_sessions(sessions: &[SessionStatus], complaints: &[String]) -> Vec<Row> {
    let mut rows = Vec::new();
    for session in sessions {
        rows.extend(session.pending.iter().map(|it| request(&session.id, it)));
    }
    for complaint in complaints {
        let advice = "It may be stopped or busy. Its requests wait until it answers.";
        let item = Item::Silent(complaint.clone());
        rows.push(Row::new("", item, complaint, BAD).with(advice, PLAIN));
    }
    for session in sessions {
        let id = &session.id;
        rows.push(heading(session));
        for alert in session.alerts.iter().rev() {
            let words = format!("{} {}", local_time(&alert.time, "%T"), alert.message);
            let item = Item::Alert(format!("{} {}", alert.time, alert.kind));
            rows.push(Row::new(id, item, &format!("  alert {words}"), BAD).with(words, PLAIN));
        }
        rows.extend(session.grants.iter().map(|status| grant(id, status)));
        for path in &session.locks {
            let label = format!("  lock  {path}");
            let row = Row::new(id, Item::Lock(path.clone()), &label, FAINT);
            rows.push(row.with(format!("Session {id} keeps a lock on {path}"), PLAIN));
        }
    }
    rows
}

fn request(session: &str, question: &QuestionInfo) -> Row {
    let QuestionInfo { id, summary, .. } = question;
    let label = format!("request {id}  {summary}");
    let mut row = Row::new(session, Item::Request(id.clone()), &label, WAITING);
    row.is_cut = question.is_cut;
    if question.is_cut {
        row = row.with(cut_notice(id), WAITING);
    }
    row = row.with(format!("{} asks to {summary}", question.requester), STRONG);
    if question.paths.len() > 1 {
        for path in &question.paths {
            row = row.with(format!("  {path}"), PLAIN);
        }
    }
    if question.kind == "consent" && !question.message.is_empty() {
        row = row.with("Its own words, which grantfs has not checked:", FAINT);
        row.details.push(Text::quoted(&question.message));
    }
    if question.host.is_some() {
        row = row.with(
            "Press A to approve it and remember it for this project.",
            FAINT,
        );
    }
    let diff = question.diff.as_deref().unwrap_or_default();
    for line in diff.split_terminator('\n') {
        row.details.push(Text::of_diff(&shown(line)));
    }
    row
}

fn heading(session: &SessionStatus) -> Row {
    let id = &session.id;
    let (state, style) = match session.suspended {
        true => ("  SUSPENDED", BAD.bold()),
        false => ("", STRONG),
    };
    let label = format!("session {id}{state}  {}", describe(session));
    let grants = session.grants.len();
    let locks = session.locks.len();
    let requests = session.pending.len();
    let counts = format!("Grants: {grants}. Locks: {locks}. Requests: {requests}.");
    let row = Row::new(id, Item::Session, &label, style)
        .with(&session.requester, STRONG)
        .with(counts, PLAIN);
    match session.suspended {
        true => row.with("An alert suspended it. Press c to let it go on.", BAD),
        false => row,
    }
}

fn grant(session: &str, GrantStatus { grant, worker_pid }: &GrantStatus) -> Row {
    let ends = match &grant.expires_at {
        Some(time) => local_time(time, "%F %T"),
        None => "with the session".into(),
    };
    let worker = worker_pid.map_or("none now".into(), |pid| format!("pid {pid}"));
    let operations = grant.operations.join(", ");
    let target = grant.host.as_ref().unwrap_or(&grant.path);
    let label = format!("  grant {}  {target}", grant.operations.join(","));
    let row = Row::new(session, Item::Grant(grant.id.clone()), &label, PLAIN)
        .with(format!("Grant {} of {target}", grant.id), STRONG)
        .with(format!("Operations: {operations}"), PLAIN)
        .with(format!("Ends: {ends}"), PLAIN);
    match grant.host {
        Some(_) => row.with("Revoking it closes its open connections.", FAINT),
        None => row.with(format!("Worker: {worker}"), PLAIN),
    }
}
