//! Recent records, gathered from the sessions' answers. They stay after their session has ended.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::rows::{Item, Key, Row};
use super::text::{BAD, FAINT, PLAIN, STRONG};
use crate::audit::record::Record;
use crate::cli::log::words::{Words, local_time};
use crate::coordinator::control::SessionStatus;

/// Of changes, and of the rest: a flood of reads must not push out what can be undone.
const MAX_KEPT: usize = 200;

/// The recent audit records, by time, session and `seq`.
#[derive(Default)]
pub struct Activity(BTreeMap<(String, String, u64), Row>);

impl Activity {
    pub fn gather(&mut self, sessions: &[SessionStatus], selected: Option<&Key>) {
        let values = sessions.iter().flat_map(|session| &session.recent);
        for record in values.filter_map(|value| Record::deserialize(value).ok()) {
            // A change that went well has a row already, from its intent.
            if record.change().is_none() || record.is_change() {
                let order = (record.time.into(), record.session.into(), record.seq);
                self.0.entry(order).or_insert_with(|| row(&record));
            }
        }
        let changes = self.0.values().filter(|row| row.is_change()).count();
        let mut left = [self.0.len() - changes, changes];
        self.0.retain(|_, row| {
            let later = &mut left[usize::from(row.is_change())];
            *later -= 1;
            *later < MAX_KEPT || selected == Some(&row.key)
        });
    }

    /// Latest first.
    pub fn rows(&self) -> impl Iterator<Item = &Row> {
        self.0.values().rev()
    }
}

fn row(record: &Record) -> Row {
    let style = match record.event {
        "alert" | "suspend" | "kill" | "denial" | "repeated" | "gap" => BAD,
        "intent" => STRONG,
        _ => PLAIN,
    };
    let time = local_time(record.time, "%T");
    let words = Words(record).to_string();
    let item = match record.change() {
        Some(id) => Item::Change(record.seq, id.into()),
        None => Item::Event(record.seq),
    };
    Row::new(record.session, item, &format!("{time} {words}"), style)
        .with(format!("{time}, session {}", record.session), FAINT)
        .with(words, PLAIN)
}
