//! Shows how far a long undo has come: a bar on a terminal, and otherwise a line each second.

use std::cell::Cell;
use std::io::{IsTerminal, Write};
use std::rc::Rc;
use std::time::{Duration, Instant};

const BAR_WIDTH: u64 = 30;
const CLEAR_LINE: &str = "\r\x1b[K";

struct Progress {
    total: u64,
    on_terminal: bool,
    last_shown: Cell<Instant>,
    has_bar: Cell<bool>,
}

/// To be called with the number of steps made. The bar goes when the result is dropped.
pub fn progress(total: usize) -> Rc<dyn Fn(u64)> {
    let progress = Progress {
        total: total as u64,
        on_terminal: std::io::stderr().is_terminal(),
        last_shown: Cell::new(Instant::now()),
        has_bar: Cell::new(false),
    };
    Rc::new(move |done| progress.show(done))
}

impl Progress {
    fn show(&self, done: u64) {
        let pause = Duration::from_millis(if self.on_terminal { 100 } else { 1000 });
        let total = self.total;
        if self.last_shown.get().elapsed() < pause || done >= total {
            return;
        }
        self.last_shown.set(Instant::now());
        if !self.on_terminal {
            return write(&format!("restored {done} of {total}\n"));
        }
        let filled = "#".repeat((done * BAR_WIDTH / total) as usize);
        let width = BAR_WIDTH as usize;
        write(&format!(
            "{CLEAR_LINE}[{filled:-<width$}] restored {done} of {total}"
        ));
        self.has_bar.set(true);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.has_bar.get() {
            write(CLEAR_LINE);
        }
    }
}

fn write(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}
