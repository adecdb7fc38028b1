//! Rates, quotas and alerts. Only our own code enforces these.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::clients::hash_of;
use super::error::{Code, Error, Result};
use super::ipc::Supervisor;
use crate::audit::writer::{AuditLog, LogEntry};
use crate::config::Policy;
use crate::policy::AbsPath;
use crate::state::carried::Carried;
use crate::util::bucket::Bucket;
use crate::util::timestamp;
use crate::wire::supervisor::{ToSupervisor, Used};

const ALERT_WINDOW: Duration = Duration::from_secs(60);
const MAX_ALERTS: usize = 16;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Alert {
    pub time: String,
    pub kind: String,
    pub message: String,
}

/// A count that starts afresh each minute.
struct Window {
    since: Cell<Instant>,
    count: Cell<usize>,
    /// One alert a window is enough, and after `resume` the user has seen this one.
    raised: Cell<bool>,
}

impl Window {
    fn new() -> Window {
        Window {
            since: Cell::new(Instant::now()),
            count: Cell::new(0),
            raised: Cell::new(false),
        }
    }

    /// True if a new window began.
    fn roll(&self) -> bool {
        let is_over = self.since.get().elapsed() > ALERT_WINDOW;
        if is_over {
            self.since.set(Instant::now());
            self.count.set(0);
            self.raised.set(false);
        }
        is_over
    }

    fn crosses(&self, amount: usize, threshold: usize) -> bool {
        self.roll();
        self.count.update(|count| count.saturating_add(amount));
        self.count.get() >= threshold && !self.raised.replace(true)
    }
}

/// Counts what a session does, and refuses or suspends it past the policy's limits.
pub struct Limiter {
    session_id: &'static str,
    policy: &'static Policy,
    audit: &'static AuditLog,
    carried: &'static Carried,
    supervisor: Option<&'static Supervisor>,
    operations: Bucket,
    searches: Bucket,
    reading: Bucket,
    writing: Bucket,
    read: Cell<usize>,
    written: Cell<u64>,
    denials: Window,
    files_read: Window,
    deletions: Window,
    /// Hashes of the paths read in this window.
    distinct: RefCell<BTreeSet<u64>>,
    alerts: RefCell<VecDeque<Alert>>,
    suspended: Cell<bool>,
}

fn used_up(what: &str, quota: usize) -> Error {
    Code::Quota.because(format!(
        "the session's quota of {quota} bytes {what} does not allow this; \
         only the user can raise it"
    ))
}

impl Limiter {
    pub fn new(
        session_id: &'static str,
        policy: &'static Policy,
        audit: &'static AuditLog,
        carried: &'static Carried,
        supervisor: Option<&'static Supervisor>,
    ) -> Limiter {
        let bucket = |per_second: usize| Bucket::new(per_second as f64, 2.0 * per_second as f64);
        let limits = &policy.limits;
        Limiter {
            session_id,
            policy,
            audit,
            carried,
            supervisor,
            operations: bucket(limits.operations_per_second),
            searches: bucket(limits.searches_per_second),
            reading: bucket(limits.read_bytes_per_second),
            writing: bucket(limits.written_bytes_per_second),
            read: Cell::new(0),
            written: Cell::new(0),
            denials: Window::new(),
            files_read: Window::new(),
            deletions: Window::new(),
            distinct: RefCell::default(),
            alerts: RefCell::default(),
            suspended: Cell::new(carried.suspended),
        }
    }

    pub fn is_suspended(&self) -> bool {
        self.suspended.get()
    }

    pub fn alerts(&self) -> Vec<Alert> {
        self.alerts.borrow().iter().cloned().collect()
    }

    pub fn check_not_suspended(&self) -> Result<()> {
        if self.suspended.get() {
            let command = format!("grantfs resume {}", self.session_id);
            let message =
                format!("the session is suspended after an alert; the user can run `{command}`");
            return Err(Code::Denied.because(message));
        }
        Ok(())
    }

    pub fn admit_operation(&self) -> Result<()> {
        self.check_not_suspended()?;
        Ok(self.operations.take(1.0, "operations")?)
    }

    /// A further page waits for its turn: refusing it would only break off a result halfway.
    pub async fn admit_search(&self, is_continued: bool) -> Result<()> {
        let wait = self.searches.wait();
        if !is_continued || wait > Duration::from_secs(1) {
            return Ok(self.searches.take(1.0, "searches")?);
        }
        self.searches.charge(1.0);
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
        Ok(())
    }

    pub fn admit_reading(&self) -> Result<()> {
        self.check_not_suspended()?;
        Ok(self.reading.take(0.0, "bytes read")?)
    }

    /// Counts `bytes` of these files' contents, or refuses them if they would pass the quota.
    pub fn count_reading(&self, files: &[AbsPath], bytes: usize) -> Result<()> {
        let limits = &self.policy.limits;
        if self.read.get() + bytes > limits.read_bytes {
            return Err(used_up("read", limits.read_bytes));
        }
        self.read.update(|total| total + bytes);
        self.reading.charge(bytes as f64);
        if self.files_read.roll() {
            self.distinct.borrow_mut().clear();
        }
        for path in files.iter().take_while(|_| !self.files_read.raised.get()) {
            let is_new = self.distinct.borrow_mut().insert(hash_of(path));
            let threshold = limits.alert_files_read;
            if is_new && self.files_read.crosses(1, threshold) {
                let message = format!("{threshold} different files were read within a minute");
                self.alert("bulk reading", message);
            }
        }
        Ok(())
    }

    fn count_deletions(&self, entries: usize) {
        let threshold = self.policy.limits.alert_deletions;
        if entries > 0 && self.deletions.crosses(entries, threshold) {
            let count = self.deletions.count.get();
            let message = format!("{count} entries were to be deleted within a minute");
            self.alert("mass deletion", message);
        }
    }

    /// Counted before the change, so that a suspension stops it.
    pub fn admit_change(&self, deleted_entries: usize, written_bytes: u64) -> Result<()> {
        let limits = &self.policy.limits;
        self.count_deletions(deleted_entries);
        self.check_not_suspended()?;
        if self.written.get().saturating_add(written_bytes) > limits.written_bytes as u64 {
            return Err(used_up("written", limits.written_bytes));
        }
        self.writing.take(written_bytes as f64, "bytes written")?;
        self.written.update(|total| total + written_bytes);
        Ok(())
    }

    /// Lets a command or host change files. Returns how many it may delete before it must report.
    pub fn admit_tree(&self) -> Result<u64> {
        let limits = &self.policy.limits;
        self.admit_change(0, 0)?;
        if self.written.get() >= limits.written_bytes as u64 {
            return Err(used_up("written", limits.written_bytes));
        }
        self.deletions.roll();
        let mut left = limits.alert_deletions;
        if !self.deletions.raised.get() {
            left = left.saturating_sub(self.deletions.count.get());
        }
        Ok(left.max(1) as u64)
    }

    /// What a command or host has done can be counted only afterwards.
    pub fn count_used(&self, used: Used) {
        self.count_deletions(used.deletions as usize);
        self.writing.charge(used.written_bytes as f64);
        self.written
            .update(|total| total.saturating_add(used.written_bytes));
    }

    /// Tells commands and a wrapped host whether the session is suspended.
    pub fn tell_supervisor(&self) {
        if let Some(supervisor) = self.supervisor {
            let reason = self.check_not_suspended().err().map(|error| error.message);
            supervisor.send(&ToSupervisor::Suspended(reason));
        }
    }

    pub fn count_denial(&self) {
        let threshold = self.policy.limits.alert_denials;
        if !self.suspended.get() && self.denials.crosses(1, threshold) {
            let message = format!("{threshold} requests were denied within a minute");
            self.alert("denials", message);
        }
    }

    fn alert(&self, kind: &str, message: String) {
        self.audit.note(&LogEntry {
            detail: Some(&message),
            ..LogEntry::of("alert", kind)
        });
        tracing::warn!("alert: {message}");
        if self.policy.settings.suspend_on_alert && !self.suspended.replace(true) {
            self.carried.note_suspended(true);
            self.tell_supervisor();
            self.audit.note(&LogEntry::of("suspend", kind));
        }
        let mut alerts = self.alerts.borrow_mut();
        if alerts.len() == MAX_ALERTS {
            alerts.pop_front();
        }
        let time = timestamp(jiff::Timestamp::now());
        alerts.push_back(Alert {
            time,
            kind: kind.into(),
            message,
        });
    }

    /// False if it was not suspended.
    pub fn resume(&self) -> bool {
        if !self.suspended.replace(false) {
            return false;
        }
        self.carried.note_suspended(false);
        self.tell_supervisor();
        // What raised the alert gets a minute to finish. Further denials count afresh.
        self.files_read.since.set(Instant::now());
        self.deletions.since.set(Instant::now());
        self.denials.count.set(0);
        self.denials.raised.set(false);
        self.audit.note(&LogEntry {
            by: Some("terminal"),
            ..LogEntry::of("resume", "")
        });
        true
    }
}
