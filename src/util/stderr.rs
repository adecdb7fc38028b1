//! Diagnostics that never wait for their reader. A session that is stuck in a write cannot be
//! revoked.
//!
//! Non-blocking mode belongs to an open file, and the host's stderr is shared with other programs.
//! So a pipe or a terminal is opened anew, and a socket is told with each call.

use std::io::Write;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::Result;
use rustix::net::SendFlags;
use rustix::stdio::stderr;

#[derive(Clone, Copy)]
enum Sink {
    /// A regular file, or a non-blocking copy of our own.
    Direct,
    Socket,
    /// It could not be opened anew, as when it belongs to another user.
    Shared,
}

static SINK: OnceLock<Sink> = OnceLock::new();
static DROPPED_LINES: AtomicUsize = AtomicUsize::new(0);
static IS_MID_LINE: AtomicBool = AtomicBool::new(false);

/// From now on `write` drops what stderr has no room for, also in forked children. Call it before
/// sealing.
pub fn never_block() {
    let kind = rustix::fs::fstat(stderr()).map(|stat| FileType::from_raw_mode(stat.st_mode));
    let sink = match kind {
        Ok(FileType::Socket) => Sink::Socket,
        Ok(FileType::Fifo | FileType::CharacterDevice) => {
            open_anew().map_or(Sink::Shared, |()| Sink::Direct)
        }
        _ => Sink::Direct,
    };
    let _ = SINK.set(sink);
}

fn open_anew() -> Result<()> {
    let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    rustix::stdio::dup2_stderr(rustix::fs::open("/proc/self/fd/2", flags, Mode::empty())?)
}

/// Writes `text`, after the count of the lines that were dropped before it.
pub fn write(text: &str) {
    let Some(&sink) = SINK.get() else {
        let _ = std::io::stderr().write_all(text.as_bytes());
        return;
    };
    let mut rest = text.as_bytes();
    if report_dropped(sink) {
        rest = offer(sink, rest);
    }
    if !rest.is_empty() {
        DROPPED_LINES.fetch_add(memchr::memchr_iter(b'\n', rest).count().max(1), Relaxed);
    }
}

/// A last chance to say that lines were dropped.
pub fn finish() {
    write("");
}

/// False if there is still no room.
fn report_dropped(sink: Sink) -> bool {
    let count = DROPPED_LINES.load(Relaxed);
    if count == 0 {
        return true;
    }
    let start = if IS_MID_LINE.load(Relaxed) { "\n" } else { "" };
    let report = format!("{start}grantfs: warning: stderr was full; lines dropped: {count}\n");
    let is_written = offer(sink, report.as_bytes()).is_empty();
    if is_written {
        DROPPED_LINES.fetch_sub(count, Relaxed);
    }
    is_written
}

/// Returns what was not taken.
fn offer(sink: Sink, mut bytes: &[u8]) -> &[u8] {
    while !bytes.is_empty() {
        let Ok(length @ 1..) = rustix::io::retry_on_intr(|| write_once(sink, bytes)) else {
            break;
        };
        IS_MID_LINE.store(bytes[length - 1] != b'\n', Relaxed);
        bytes = &bytes[length..];
    }
    bytes
}

fn write_once(sink: Sink, bytes: &[u8]) -> Result<usize> {
    match sink {
        Sink::Direct => rustix::io::write(stderr(), bytes),
        Sink::Socket => {
            rustix::net::send(stderr(), bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)
        }
        Sink::Shared => write_briefly_unblocked(bytes),
    }
}

/// Other programs see the changed mode for the length of one call.
fn write_briefly_unblocked(bytes: &[u8]) -> Result<usize> {
    let flags = rustix::fs::fcntl_getfl(stderr())? - OFlags::ASYNC;
    if flags.contains(OFlags::NONBLOCK) {
        return rustix::io::write(stderr(), bytes);
    }
    rustix::fs::fcntl_setfl(stderr(), flags | OFlags::NONBLOCK)?;
    let written = rustix::io::write(stderr(), bytes);
    let _ = rustix::fs::fcntl_setfl(stderr(), flags);
    written
}
