//! Keeps a `connect` from blocking the supervisor. `O_NONBLOCK` would not do: the tree shares that
//! flag with us, and can clear it at any moment.

use std::time::Duration;

use nix::sys::signal::{SigEvent, SigevNotify, Signal};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;
use rustix::io::Errno;

use crate::sandbox::process;

const SIGNAL: Signal = Signal::SIGVTALRM;
/// It repeats, since the first signal may come before the call.
const INTERVAL: Duration = Duration::from_micros(250);

#[derive(Default)]
pub struct Alarm(Option<Timer>);

impl Alarm {
    /// `call` fails with `EINTR` if it waits.
    pub fn bound<T>(&mut self, call: impl FnOnce() -> Result<T, Errno>) -> Result<T, Errno> {
        self.set(INTERVAL).map_err(|_| Errno::NOBUFS)?;
        let outcome = call();
        let _ = self.set(Duration::ZERO);
        outcome
    }

    fn set(&mut self, interval: Duration) -> nix::Result<()> {
        let timer = match &mut self.0 {
            Some(timer) => timer,
            none => none.insert(new_timer()?),
        };
        let expiration = Expiration::Interval(interval.into());
        timer.set(expiration, TimerSetTimeFlags::empty())
    }
}

fn new_timer() -> nix::Result<Timer> {
    process::be_interrupted_by(SIGNAL)?;
    let event = SigEvent::new(SigevNotify::SigevSignal {
        signal: SIGNAL,
        si_value: 0,
    });
    Timer::new(ClockId::CLOCK_MONOTONIC, event)
}
