//! The event loop, on the calling thread.

use tokio::runtime::{Builder, LocalOptions, LocalRuntime};
use tokio::signal::unix::{SignalKind, signal};

/// It is never dropped: nothing is left to clean up, and `disconnect` learns of the exit when its
/// connection closes.
pub fn event_loop() -> std::io::Result<&'static LocalRuntime> {
    let mut builder = Builder::new_current_thread();
    let runtime = builder.enable_all().build_local(LocalOptions::default())?;
    Ok(Box::leak(Box::new(runtime)))
}

pub fn block_on<T>(work: impl Future<Output = Result<T, String>>) -> Result<T, String> {
    let runtime = event_loop().map_err(|error| format!("cannot start the event loop: {error}"))?;
    runtime.block_on(work)
}

pub fn termination() -> std::io::Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
    })
}
