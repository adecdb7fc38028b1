//! Lets a session that is told to end wait until each change is whole or gone.

use tokio::sync::{RwLock, RwLockReadGuard};
use tokio_util::sync::CancellationToken;

use super::error::{Error, Result};

#[derive(Default)]
pub struct OpenChanges {
    /// No change may begin, and one that has far to go is to be taken back.
    pub closing: CancellationToken,
    /// Each change holds it shared.
    open: RwLock<()>,
}

impl OpenChanges {
    /// The change is open for as long as the result lives.
    pub fn begin(&self) -> Result<RwLockReadGuard<'_, ()>> {
        if self.closing.is_cancelled() {
            return Err(Error::cancelled());
        }
        self.open.try_read().map_err(|_| Error::cancelled())
    }

    /// Returns when no change is open.
    pub async fn close(&self) {
        self.closing.cancel();
        drop(self.open.write().await);
    }
}
