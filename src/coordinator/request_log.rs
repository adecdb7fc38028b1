//! What the audit log will say about one request.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::value::RawValue;

use super::error::{Code, Error};
use super::limiter::Limiter;
use crate::audit::writer::{AuditLog, LogEntry};
use crate::policy::AbsPath;

/// Further paths go into further records.
const PATHS_PER_RECORD: usize = 128;

#[derive(Default)]
pub struct RequestLog {
    /// The paths that it named or reached, each once, in that order.
    paths: Vec<AbsPath>,
    known: BTreeSet<AbsPath>,
    /// Read or written.
    pub bytes: u64,
    pub change_id: Option<String>,
}

impl RequestLog {
    pub fn name(&mut self, path: &AbsPath) {
        if self.known.insert(path.clone()) {
            self.paths.push(path.clone());
        }
    }

    pub fn last_path(&self) -> Option<&AbsPath> {
        self.paths.last()
    }

    pub fn merge(&mut self, part: RequestLog) {
        for path in &part.paths {
            self.name(path);
        }
        self.bytes += part.bytes;
    }

    /// `error` is what the request failed with. A denial also counts towards an alert.
    pub fn write(
        &self,
        audit: &'static AuditLog,
        limiter: &Limiter,
        method: &str,
        arguments: Option<&RawValue>,
        error: Option<&Error>,
    ) {
        let mut groups = self.paths.chunks(PATHS_PER_RECORD);
        let outcome = Some(error.map_or("ok", |error| error.code.name()));
        let entry = LogEntry {
            id: self.change_id.as_deref(),
            paths: groups.next().unwrap_or_default(),
            outcome,
            arguments,
            bytes: Some(self.bytes).filter(|bytes| *bytes > 0),
            ..LogEntry::of("request", method)
        };
        let note_other_paths = |event| {
            for paths in groups {
                audit.note(&LogEntry {
                    paths,
                    outcome,
                    ..LogEntry::of(event, method)
                });
            }
        };
        // Only a denial's message is logged. Others may quote a file.
        let is_denial =
            |error: &&Error| error.code == Code::Denied || error.data.contains_key("retryAfter");
        let Some(denial) = error.filter(is_denial) else {
            audit.note(&entry);
            return note_other_paths("request");
        };
        if audit.note_denial(&LogEntry {
            event: "denial",
            detail: Some(&denial.message),
            ..entry
        }) {
            tokio::task::spawn_local(async move {
                tokio::time::sleep(Duration::from_secs(1)).await;
                audit.flush();
            });
        }
        note_other_paths("denial");
        if denial.code == Code::Denied {
            limiter.count_denial();
        }
    }
}
