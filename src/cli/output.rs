//! What commands print.

use std::fmt::{self, Display};
use std::io::{self, ErrorKind, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::Registry;

pub fn print(text: impl Display) {
    writeln!(io::stdout().lock(), "{text}").unwrap_or_else(|error| give_up(error));
}

/// A closed pipe, as in `grantfs status | head -1`, ends the command quietly. A full disk does not.
pub fn give_up(error: io::Error) -> ! {
    if error.kind() == ErrorKind::BrokenPipe {
        std::process::exit(0);
    }
    tracing::error!("cannot write the output: {error}");
    std::process::exit(1);
}

pub fn allows_colour() -> bool {
    std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

pub fn print_json(value: &impl serde::Serialize) {
    let mut json = serde_json::to_vec(value).unwrap_or_default();
    crate::audit::writer::escape_invisible(&mut json);
    print(String::from_utf8_lossy(&json));
}

static SPEAKER: OnceLock<String> = OnceLock::new();

/// Names a session in its messages, where several share one stderr.
pub fn speak_for(name: &str) {
    let _ = SPEAKER.set(format!("{name}: "));
}

static IS_QUIET: AtomicBool = AtomicBool::new(false);

pub fn set_quiet(is_quiet: bool) {
    IS_QUIET.store(is_quiet, Ordering::Relaxed);
}

struct Stderr;

impl<S: Subscriber> Layer<S> for Stderr {
    fn enabled(&self, metadata: &tracing::Metadata, _: Context<S>) -> bool {
        metadata.target().starts_with("grantfs")
    }

    fn on_event(&self, event: &Event, _: Context<S>) {
        if IS_QUIET.load(Ordering::Relaxed) {
            return;
        }
        let is_warning = *event.metadata().level() == Level::WARN;
        let label = if is_warning { "warning: " } else { "" };
        let speaker = SPEAKER.get().map_or("", String::as_str);
        let mut line = format!("grantfs: {speaker}{label}");
        event.record(&mut |_: &tracing::field::Field, value: &dyn fmt::Debug| {
            line += &format!("{value:?}")
        });
        line.push('\n');
        crate::util::stderr::write(&line);
    }
}

/// A session's stdout carries only protocol.
pub fn log_to_stderr() {
    let _ = tracing::subscriber::set_global_default(Registry::default().with(Stderr));
}

/// From now on no diagnostic holds up a session. Call it before sealing.
pub fn never_block() {
    crate::util::stderr::never_block();
    if rustix::termios::isatty(rustix::stdio::stderr()) {
        // Under `stty tostop`, a write would stop a session that runs in the background.
        let _ = crate::sandbox::process::ignore_signals(&[nix::sys::signal::Signal::SIGTTOU]);
    }
}
