use std::cell::Cell;

use tokio::sync::Notify;

/// A flag that is raised once. Any number of tasks can wait for it.
#[derive(Default)]
pub struct Flag {
    raised: Cell<bool>,
    notify: Notify,
}

impl Flag {
    pub fn raise(&self) {
        self.raised.set(true);
        self.notify.notify_waiters();
    }

    pub fn is_raised(&self) -> bool {
        self.raised.get()
    }

    pub async fn wait(&self) {
        while !self.raised.get() {
            self.notify.notified().await;
        }
    }
}
