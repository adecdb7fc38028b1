//! Counts what a change uses against what the coordinator has allowed it.

use std::mem::take;
use std::time::{Duration, Instant};

use crate::undo::store::open::total_written;
use crate::wire::supervisor::{Allowance, Used};

/// How long the coordinator's no stands, before it is asked again.
const REFUSAL_LIFE: Duration = Duration::from_secs(1);

/// A request to the coordinator that calls wait for.
#[derive(Default)]
pub enum Asking {
    #[default]
    None,
    /// With `total_written` at the time, since the answer may not count what came later.
    Sent(u64),
    Refused(String, Instant),
}

impl Asking {
    pub fn refusal(&self) -> Option<&str> {
        match self {
            Asking::Refused(reason, time) if time.elapsed() < REFUSAL_LIFE => Some(reason),
            _ => None,
        }
    }

    fn written_before(&self) -> u64 {
        match self {
            Asking::Sent(written) => *written,
            _ => total_written(),
        }
    }

    /// True if the caller is to send it.
    pub fn start(&mut self) -> bool {
        let is_due = !matches!(self, Asking::Sent(_)) && self.refusal().is_none();
        if is_due {
            *self = Asking::Sent(total_written());
        }
        is_due
    }
}

#[derive(Default)]
pub struct Budget {
    allowance: Allowance,
    /// `total_written` when the allowance was asked for.
    written_before: u64,
    /// Since the last report.
    pub used: Used,
    /// The length of the change's file at the last report.
    reported_length: u64,
    /// When the allowance was given, unless bytes have been saved since.
    pub renewed: Option<Instant>,
    pub count: Asking,
}

impl Budget {
    pub fn new(allowance: Allowance, request: &Asking) -> Budget {
        Budget {
            allowance,
            written_before: request.written_before(),
            renewed: Some(Instant::now()),
            ..Budget::default()
        }
    }

    pub fn room(&self) -> u64 {
        let used = total_written() - self.written_before;
        self.allowance.saved_bytes.saturating_sub(used)
    }

    /// Whether a new count would give no more room.
    pub fn is_fresh(&self) -> bool {
        self.renewed.is_some_and(|at| at.elapsed() < REFUSAL_LIFE)
    }

    pub fn may_delete(&self) -> bool {
        self.used.deletions < self.allowance.deletions
    }

    /// `length` is that of the change's file.
    pub fn report(&mut self, length: u64) -> Used {
        self.allowance.deletions = self.allowance.deletions.saturating_sub(self.used.deletions);
        self.used.saved_bytes = length.saturating_sub(self.reported_length);
        self.reported_length = length;
        take(&mut self.used)
    }

    pub fn renew(&mut self, answer: Result<Allowance, String>) {
        let now = Instant::now();
        self.count = match answer {
            Ok(allowance) => {
                self.allowance = allowance;
                self.written_before = self.count.written_before();
                self.renewed = Some(now);
                match allowance.deletions {
                    0 => Asking::Refused("it may delete no more files for now".into(), now),
                    _ => Asking::None,
                }
            }
            Err(reason) => Asking::Refused(reason, now),
        };
    }
}
