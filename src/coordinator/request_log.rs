//! What the audit log will say about one request.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::value::RawValue;

use super::error::{Code, Error, Result};
use super::limiter::Limiter;
use crate::audit::writer::{AuditLog, LogEntry};
use crate::policy::AbsPath;
use crate::wire::Snapshot;

/// Further paths go into further records.
pub const PATHS_PER_RECORD: usize = 128;

/// Repeats of it are counted, and their number is logged a second later.
pub fn note_denial(audit: &'static AuditLog, entry: &LogEntry) {
    if audit.note_denial(entry) {
        tokio::task::spawn_local(async move {
            tokio::time::sleep(Duration::from_secs(1)).await;
            audit.flush();
        });
    }
}

#[derive(Default)]
pub struct RequestLog {
    /// The paths that it named or reached, each once, in that order.
    paths: Vec<AbsPath>,
    known: BTreeSet<AbsPath>,
    /// Read or written.
    pub bytes: u64,
    pub change_id: Option<String>,
    /// The reply carries contents of some of the paths, so it must not be sent without the record.
    pub has_contents: bool,
    /// The files that the client will have seen, if the reply is sent.
    pub seen: Vec<(AbsPath, Snapshot)>,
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
        self.has_contents |= part.has_contents;
        self.seen.extend(part.seen);
    }

    /// `error` is what the request failed with. A denial also counts towards an alert. Fails
    /// with what to send instead, if the reply's contents could not be named.
    pub fn write(
        &self,
        audit: &'static AuditLog,
        limiter: &Limiter,
        method: &str,
        arguments: Option<&RawValue>,
        error: Option<&Error>,
    ) -> Result<()> {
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
        let mut note_other_paths = |event| {
            groups.try_for_each(|paths| {
                audit.try_note(&LogEntry {
                    paths,
                    outcome,
                    ..LogEntry::of(event, method)
                })
            })
        };
        // Only a denial's message is logged. Others may quote a file.
        let is_denial =
            |error: &&Error| error.code == Code::Denied || error.data.contains_key("retryAfter");
        let Some(denial) = error.filter(is_denial) else {
            let noted = audit.try_note(&entry);
            return match noted.and_then(|()| note_other_paths("request")) {
                Err(cause) if self.has_contents => Err(self.withheld(cause)),
                _ => Ok(()),
            };
        };
        let entry = LogEntry {
            event: "denial",
            detail: Some(&denial.message),
            ..entry
        };
        note_denial(audit, &entry);
        let _ = note_other_paths("denial");
        if denial.code == Code::Denied {
            limiter.count_denial();
        }
        Ok(())
    }

    fn withheld(&self, cause: std::io::Error) -> Error {
        let what = match &self.change_id {
            Some(id) => format!("the change {id} is recorded, but its reply is withheld"),
            None => "the read was refused".into(),
        };
        Code::Io.because(format!(
            "{what}, because it could not be logged ({cause}); the user must make room in \
             grantfs's state folder"
        ))
    }
}
