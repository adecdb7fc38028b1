//! Takes over the terminal, and gives it back after a return, a panic or a signal.

use std::fmt::Display;
use std::io::{self, IsTerminal};
use std::thread::JoinHandle;

use nix::sys::signal::Signal::{self, *};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{DisableBracketedPaste, DisableMouseCapture, EnableBracketedPaste};
use ratatui::crossterm::terminal::is_raw_mode_enabled;
use ratatui::crossterm::{cursor, execute};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use crate::sandbox::process::default_signals;

/// Those that would end or stop us, and that another process sends.
#[rustfmt::skip]
const SIGNALS: [Signal; 15] = [
    SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SIGALRM, SIGVTALRM, SIGPROF,
    SIGABRT, SIGXCPU, SIGXFSZ, SIGIO, SIGPWR,
];

/// `instead` names the commands that do without a terminal.
pub fn require(command: &str, instead: &str) -> Result<(), String> {
    if io::stdin().is_terminal() && io::stdout().is_terminal() {
        return Ok(());
    }
    Err(format!(
        "`grantfs {command}` needs a terminal; scripts can use {instead}"
    ))
}

pub fn unusable(error: impl Display) -> String {
    format!("the terminal cannot be used: {error}")
}

pub fn with_screen(work: impl FnOnce(&mut DefaultTerminal) -> io::Result<()>) -> io::Result<()> {
    let _signals = RestoreOnSignal::start()?;
    let earlier_hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        restore();
        earlier_hook(panic);
    }));
    let outcome = ratatui::try_init().and_then(|mut screen| {
        // Pasted text would otherwise arrive as keys, and any `a` in it would approve.
        execute!(io::stdout(), EnableBracketedPaste)?;
        work(&mut screen)
    });
    restore();
    outcome
}

/// For work that takes over the terminal by itself.
pub fn without_pasting<T>(work: impl FnOnce() -> T) -> io::Result<T> {
    let _signals = RestoreOnSignal::start()?;
    let _ = execute!(io::stdout(), EnableBracketedPaste);
    let outcome = work();
    let _ = execute!(io::stdout(), DisableBracketedPaste, cursor::Show);
    // The picker does not clean up when it fails to start.
    if is_raw_mode_enabled().unwrap_or(false) {
        restore();
    }
    Ok(outcome)
}

fn restore() {
    let _ = execute!(
        io::stdout(),
        DisableMouseCapture,
        DisableBracketedPaste,
        cursor::Show
    );
    let _ = ratatui::try_restore();
}

/// Its thread ends the process itself: once the terminal has hung up, a read of keys may never
/// return. Neither the thread nor its handlers outlast it, since an undo may then fork.
struct RestoreOnSignal(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

impl RestoreOnSignal {
    fn start() -> io::Result<RestoreOnSignal> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_io()
            .build()?;
        let _inside = runtime.enter();
        for number in SIGNALS.map(|each| each as i32) {
            let mut arrivals = signal(SignalKind::from_raw(number))?;
            runtime.spawn(async move {
                arrivals.recv().await;
                // Keeps another frame from following.
                let _screen = io::stdout().lock();
                restore();
                std::process::exit(128 + number);
            });
        }
        let (stop, stopped) = oneshot::channel();
        let thread = std::thread::spawn(move || {
            let _ = runtime.block_on(stopped);
        });
        Ok(RestoreOnSignal(Some((stop, thread))))
    }
}

impl Drop for RestoreOnSignal {
    fn drop(&mut self) {
        let _ = default_signals(&SIGNALS);
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
