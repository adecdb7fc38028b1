//! Bounds the requests in flight. Past the bound, input is left unread.

use tokio::sync::{Semaphore, SemaphorePermit};

/// A request counts as at least this much, which allows 1,024 small ones.
const SMALLEST_BYTES: usize = 8 * 1024;
const TOTAL_BYTES: usize = 8 << 20;

/// A budget of bytes for the requests in flight.
#[derive(Clone, Copy)]
pub struct Admission(&'static Semaphore);

impl Default for Admission {
    fn default() -> Admission {
        Admission(Box::leak(Box::new(Semaphore::new(TOTAL_BYTES))))
    }
}

impl Admission {
    /// Hold the result until the request is answered. One request always fits, however large.
    pub async fn admit(self, bytes: usize) -> Option<SemaphorePermit<'static>> {
        self.0
            .acquire_many(bytes.clamp(SMALLEST_BYTES, TOTAL_BYTES) as u32)
            .await
            .ok()
    }

    pub async fn all_answered(self) {
        self.admit(TOTAL_BYTES).await;
    }

    pub fn is_idle(self) -> bool {
        self.0.available_permits() == TOTAL_BYTES
    }
}
