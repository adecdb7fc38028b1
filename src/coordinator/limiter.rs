//! Rates, quotas and alerts. Only our own code enforces these.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{Code, Result, Session};
use crate::policy::{AbsPath, Limits};
use crate::state::audit::writer::LogEntry;
use crate::util::timestamp;

const ALERT_WINDOW: Duration = Duration::from_secs(60);
const MAX_ALERTS: usize = 16;

/// A token bucket that can go into debt, since the size of a read is known only afterwards.
pub(super) struct Bucket {
    per_second: f64,
    burst: f64,
    level: Cell<(f64, Instant)>,
}

impl Bucket {
    pub fn new(per_second: f64, burst: f64) -> Bucket {
        Bucket {
            per_second,
            burst,
            level: Cell::new((burst, Instant::now())),
        }
    }

    fn of(per_second: usize) -> Bucket {
        Bucket::new(per_second as f64, 2.0 * per_second as f64)
    }

    fn level(&self) -> f64 {
        let ((level, then), now) = (self.level.get(), Instant::now());
        self.level.set((
            (level + (now - then).as_secs_f64() * self.per_second).min(self.burst),
            now,
        ));
        self.level.get().0
    }

    pub fn charge(&self, amount: f64) {
        self.level.set((self.level() - amount, self.level.get().1));
    }

    /// How long until there is a token.
    pub fn wait(&self) -> Duration {
        Duration::try_from_secs_f64((1.0 - self.level()).max(0.0) / self.per_second)
            .unwrap_or(Duration::MAX)
    }

    pub fn take(&self, amount: f64, what: &str) -> Result<()> {
        let seconds = (self.wait().as_secs_f64() * 1000.0).ceil() / 1000.0;
        if seconds > 0.0 {
            return Err(Code::Quota
                .because(format!("too many {what}; try again in {seconds} s"))
                .with("retryAfter", seconds));
        }
        self.charge(amount);
        Ok(())
    }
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Alert {
    pub time: String,
    pub kind: String,
    pub message: String,
}

pub struct Limiter {
    operations: Bucket,
    searches: Bucket,
    reading: Bucket,
    writing: Bucket,
    read: Cell<u64>,
    written: Cell<u64>,
    denials: Window,
    files_read: Window,
    deletions: Window,
    /// Hashes of the paths read in this window.
    distinct: RefCell<BTreeSet<u64>>,
    pub(super) alerts: RefCell<VecDeque<Alert>>,
    pub(super) suspended: Cell<bool>,
}

impl Limiter {
    pub fn new(limits: &Limits) -> Limiter {
        Limiter {
            operations: Bucket::of(limits.operations_per_second),
            searches: Bucket::of(limits.searches_per_second),
            reading: Bucket::of(limits.read_bytes_per_second),
            writing: Bucket::of(limits.written_bytes_per_second),
            read: Cell::new(0),
            written: Cell::new(0),
            denials: Window::new(),
            files_read: Window::new(),
            deletions: Window::new(),
            distinct: RefCell::default(),
            alerts: RefCell::default(),
            suspended: Cell::new(false),
        }
    }
}

fn used_up(what: &str, most: usize) -> super::Error {
    Code::Quota.because(format!(
        "the session's quota of {most} bytes {what} does not allow this; only the user can raise it"
    ))
}

impl Session {
    pub(super) fn check_not_suspended(&self) -> Result<()> {
        if self.guard.suspended.get() {
            let command = format!("grantfs resume {}", self.id);
            return Err(Code::Denied.because(format!(
                "the session is suspended after an alert; the user can run `{command}`"
            )));
        }
        Ok(())
    }

    pub(super) fn admit_operation(&self) -> Result<()> {
        self.check_not_suspended()?;
        self.guard.operations.take(1.0, "operations")
    }

    /// A further page waits for its turn: refusing it would only break off a result halfway.
    pub(super) async fn admit_search(&self, is_continued: bool) -> Result<()> {
        let (searches, wait) = (&self.guard.searches, self.guard.searches.wait());
        if !is_continued || wait > Duration::from_secs(1) {
            return searches.take(1.0, "searches");
        }
        searches.charge(1.0);
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
        Ok(())
    }

    pub(super) fn admit_reading(&self) -> Result<()> {
        self.check_not_suspended()?;
        self.guard.reading.take(0.0, "bytes read")
    }

    /// Refuses to hand over what would pass the quota.
    pub(super) fn count_reading(&self, path: &AbsPath, bytes: u64) -> Result<()> {
        let (guard, limits) = (&self.guard, &self.policy.limits);
        if guard.read.get() + bytes > limits.read_bytes as u64 {
            return Err(used_up("read", limits.read_bytes));
        }
        guard.read.update(|total| total + bytes);
        guard.reading.charge(bytes as f64);
        if guard.files_read.roll() {
            guard.distinct.borrow_mut().clear();
        }
        let mut hasher = DefaultHasher::new();
        path.hash(&mut hasher);
        let is_new =
            !guard.files_read.raised.get() && guard.distinct.borrow_mut().insert(hasher.finish());
        if is_new && guard.files_read.crosses(1, limits.alert_files_read) {
            self.alert(
                "bulk reading",
                format!(
                    "{} different files were read within a minute",
                    limits.alert_files_read
                ),
            );
        }
        Ok(())
    }

    pub(super) fn admit_writing(&self, bytes: u64) -> Result<()> {
        let (guard, most) = (&self.guard, self.policy.limits.written_bytes);
        if guard.written.get().saturating_add(bytes) > most as u64 {
            return Err(used_up("written", most));
        }
        guard.writing.take(bytes as f64, "bytes written")?;
        guard.written.update(|total| total + bytes);
        Ok(())
    }

    /// Counted before the deletion, so that a suspension stops it.
    pub(super) fn admit_deleting(&self, entries: usize) -> Result<()> {
        if entries > 0
            && self
                .guard
                .deletions
                .crosses(entries, self.policy.limits.alert_deletions)
        {
            self.alert(
                "mass deletion",
                format!(
                    "{} entries were to be deleted within a minute",
                    self.guard.deletions.count.get()
                ),
            );
        }
        self.check_not_suspended()
    }

    pub(super) fn count_denial(&self) {
        let threshold = self.policy.limits.alert_denials;
        if !self.guard.suspended.get() && self.guard.denials.crosses(1, threshold) {
            self.alert(
                "denials",
                format!("{threshold} requests were denied within a minute"),
            );
        }
    }

    fn alert(&self, kind: &str, message: String) {
        self.audit.note(&LogEntry {
            detail: Some(&message),
            ..LogEntry::of("alert", kind)
        });
        tracing::warn!("alert: {message}");
        if self.policy.settings.suspend_on_alert && !self.guard.suspended.replace(true) {
            self.audit.note(&LogEntry::of("suspend", kind));
        }
        let mut alerts = self.guard.alerts.borrow_mut();
        if alerts.len() == MAX_ALERTS {
            alerts.pop_front();
        }
        alerts.push_back(Alert {
            time: timestamp(jiff::Timestamp::now()),
            kind: kind.into(),
            message,
        });
    }

    /// False if it was not suspended.
    pub(super) fn resume(&self) -> bool {
        let guard = &self.guard;
        if !guard.suspended.replace(false) {
            return false;
        }
        // What raised the alert gets a minute to finish. Further denials count afresh.
        [&guard.files_read, &guard.deletions]
            .iter()
            .for_each(|window| window.since.set(Instant::now()));
        guard.denials.count.set(0);
        guard.denials.raised.set(false);
        self.audit.note(&LogEntry {
            by: Some("terminal"),
            ..LogEntry::of("resume", "")
        });
        true
    }
}
