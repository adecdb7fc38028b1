//! The sessions' state as rows that can be selected.

use super::text::{BAD, FAINT, PLAIN, STRONG, Text, WAITING};
use crate::cli::log::diff::shown;
use crate::cli::log::words::local_time;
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
    Event { seq: u64, change: Option<String> },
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
    pub fn new(session: &str, item: Item, label: Text, details: Vec<Text>) -> Row {
        Row {
            key: Key {
                session: session.into(),
                item,
            },
            label,
            details,
            is_cut: false,
        }
    }

    pub fn is_request(&self) -> bool {
        matches!(self.key.item, Item::Request(_))
    }

    pub fn is_change(&self) -> bool {
        matches!(
            self.key.item,
            Item::Event {
                change: Some(_),
                ..
            }
        )
    }

    pub fn is_event(&self) -> bool {
        matches!(self.key.item, Item::Event { .. })
    }
}

/// Requests come first, since somebody is waiting for them.
pub fn of_sessions(sessions: &[SessionStatus], complaints: &[String]) -> Vec<Row> {
    let mut rows = Vec::new();
    for session in sessions {
        rows.extend(
            session
                .pending
                .iter()
                .map(|question| request(&session.id, question)),
        );
    }
    for complaint in complaints {
        let advice = Text::new(
            "It may be stopped or busy. Its requests wait until it answers.",
            PLAIN,
        );
        rows.push(Row::new(
            "",
            Item::Silent(complaint.clone()),
            Text::new(complaint, BAD),
            vec![advice],
        ));
    }
    for session in sessions {
        rows.push(heading(session));
        for alert in session.alerts.iter().rev() {
            let words = format!("{} {}", local_time(&alert.time, "%T"), alert.message);
            let item = Item::Alert(format!("{} {}", alert.time, alert.kind));
            let label = format!("  alert {words}");
            rows.push(Row::new(
                &session.id,
                item,
                Text::new(label, BAD),
                vec![Text::new(words, PLAIN)],
            ));
        }
        rows.extend(
            session
                .grants
                .iter()
                .map(|status| grant(&session.id, status)),
        );
        for path in &session.locks {
            let label = Text::new(format!("  lock  {path}"), FAINT);
            let details = vec![Text::new(
                format!("Session {} keeps a lock on {path}", session.id),
                PLAIN,
            )];
            rows.push(Row::new(
                &session.id,
                Item::Lock(path.clone()),
                label,
                details,
            ));
        }
    }
    rows
}

fn request(session: &str, question: &QuestionInfo) -> Row {
    let mut details = vec![Text::new(
        format!("{} asks to {}", question.requester, question.summary),
        STRONG,
    )];
    if question.is_cut {
        details.insert(0, Text::new(cut_notice(&question.id), WAITING));
    }
    if question.paths.len() > 1 {
        details.extend(
            question
                .paths
                .iter()
                .map(|path| Text::new(format!("  {path}"), PLAIN)),
        );
    }
    if question.kind == "consent" && !question.message.is_empty() {
        details.push(Text::new(
            "Its own words, which grantfs has not checked:",
            FAINT,
        ));
        details.push(Text::quoted(&question.message));
    }
    let diff = question.diff.as_deref().unwrap_or_default();
    details.extend(
        diff.split_terminator('\n')
            .map(|line| Text::of_diff(&shown(line))),
    );
    let label = Text::new(
        format!("request {}  {}", question.id, question.summary),
        WAITING,
    );
    Row {
        is_cut: question.is_cut,
        ..Row::new(session, Item::Request(question.id.clone()), label, details)
    }
}

fn heading(session: &SessionStatus) -> Row {
    let id = &session.id;
    let (state, style) = if session.suspended {
        ("  SUSPENDED", BAD.bold())
    } else {
        ("", STRONG)
    };
    let label = Text::new(format!("session {id}{state}  {}", describe(session)), style);
    let grants = session.grants.len();
    let locks = session.locks.len();
    let requests = session.pending.len();
    let mut details = vec![
        Text::new(&session.requester, STRONG),
        Text::new(
            format!("Grants: {grants}. Locks: {locks}. Requests: {requests}."),
            PLAIN,
        ),
    ];
    if session.suspended {
        details.push(Text::new(
            "An alert suspended it. Press c to let it go on.",
            BAD,
        ));
    }
    Row::new(id, Item::Session, label, details)
}

fn grant(session: &str, GrantStatus { grant, worker_pid }: &GrantStatus) -> Row {
    let ends = grant
        .expires_at
        .as_ref()
        .map(|time| local_time(time, "%F %T"));
    let worker = worker_pid.map_or("none now".into(), |pid| format!("pid {pid}"));
    let details = vec![
        Text::new(format!("Grant {} of {}", grant.id, grant.path), STRONG),
        Text::new(
            format!("Operations: {}", grant.operations.join(", ")),
            PLAIN,
        ),
        Text::new(
            format!("Ends: {}", ends.as_deref().unwrap_or("with the session")),
            PLAIN,
        ),
        Text::new(format!("Worker: {worker}"), PLAIN),
    ];
    let label = Text::new(
        format!("  grant {}  {}", grant.operations.join(","), grant.path),
        PLAIN,
    );
    Row::new(session, Item::Grant(grant.id.clone()), label, details)
}
