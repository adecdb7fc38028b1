//! Takes over the terminal, and gives it back after a return, a panic or a signal.

use std::io;

use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{DisableBracketedPaste, DisableMouseCapture, EnableBracketedPaste};
use ratatui::crossterm::terminal::is_raw_mode_enabled;
use ratatui::crossterm::{cursor, execute};
use tokio::signal::unix::{SignalKind, signal};

pub fn with_screen(work: impl FnOnce(&mut DefaultTerminal) -> io::Result<()>) -> io::Result<()> {
    restore_on_signal()?;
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
pub fn without_pasting<T>(work: impl FnOnce() -> T) -> T {
    let _ = execute!(io::stdout(), EnableBracketedPaste);
    let outcome = work();
    let _ = execute!(io::stdout(), DisableBracketedPaste, cursor::Show);
    // The picker does not clean up when it fails to start.
    if is_raw_mode_enabled().unwrap_or(false) {
        let _ = execute!(io::stdout(), DisableMouseCapture);
        restore();
    }
    outcome
}

fn restore() {
    let _ = execute!(io::stdout(), DisableBracketedPaste, cursor::Show);
    let _ = ratatui::try_restore();
}

/// The thread ends the process itself: once the terminal has hung up, a read of keys may never
/// return.
fn restore_on_signal() -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build()?;
    let _inside = runtime.enter();
    for kind in [
        SignalKind::hangup(),
        SignalKind::interrupt(),
        SignalKind::quit(),
        SignalKind::terminate(),
    ] {
        let mut arrivals = signal(kind)?;
        runtime.spawn(async move {
            arrivals.recv().await;
            // Keeps another frame from following.
            let _screen = io::stdout().lock();
            restore();
            std::process::exit(128 + kind.as_raw_value());
        });
    }
    std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    Ok(())
}
