//! A token bucket that can go into debt, since the size of a read is known only afterwards.

use std::cell::Cell;
use std::time::{Duration, Instant};

pub struct Bucket {
    per_second: f64,
    burst: f64,
    level: Cell<f64>,
    filled_at: Cell<Instant>,
}

/// A limit has been reached.
pub struct TooMany {
    pub message: String,
    /// In seconds, where waiting helps.
    pub retry_after: Option<f64>,
}

impl Bucket {
    pub fn new(per_second: f64, burst: f64) -> Bucket {
        Bucket {
            per_second,
            burst,
            level: Cell::new(burst),
            filled_at: Cell::new(Instant::now()),
        }
    }

    fn fill(&self) -> f64 {
        let now = Instant::now();
        let gained = (now - self.filled_at.replace(now)).as_secs_f64() * self.per_second;
        self.level.update(|level| (level + gained).min(self.burst));
        self.level.get()
    }

    pub fn charge(&self, amount: f64) {
        self.level.set(self.fill() - amount);
    }

    /// How long until there is a token.
    pub fn wait(&self) -> Duration {
        let missing = (1.0 - self.fill()).max(0.0);
        Duration::try_from_secs_f64(missing / self.per_second).unwrap_or(Duration::MAX)
    }

    pub fn take(&self, amount: f64, what: &str) -> Result<(), TooMany> {
        let seconds = (self.wait().as_secs_f64() * 1000.0).ceil() / 1000.0;
        if seconds > 0.0 {
            let message = format!("too many {what}; try again in {seconds} s");
            return Err(TooMany {
                message,
                retry_after: Some(seconds),
            });
        }
        self.charge(amount);
        Ok(())
    }
}
