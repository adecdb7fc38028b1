//! Breaks grantfs on purpose, to show that the kernel holds when our code does not.
//!
//! Without the `fault-injection` feature everything here is constant, and compiles to nothing. With it,
//! `GRANTFS_FAULT` names the faults, separated by commas.

/// The path check allows everything.
pub const ALLOW_ALL: &str = "allow-all";
/// A grant covers every path that starts with the same characters (CVE-2025-53110).
pub const PREFIX_MATCH: &str = "prefix-match";
/// A link's target is not judged (CVE-2025-53109).
pub const FOLLOW_LINKS: &str = "follow-links";
/// The gate's check allows everything.
pub const GATE_ALLOWS_ALL: &str = "gate-allow-all";
/// Workers and gates open without `RESOLVE_BENEATH` and `RESOLVE_NO_SYMLINKS`, which leaves Landlock on its own.
pub const PLAIN_OPEN: &str = "plain-open";

#[cfg(feature = "fault-injection")]
mod state {
    use std::sync::atomic::AtomicUsize;
    use std::sync::{LazyLock, Mutex};

    pub static FAULTS: LazyLock<String> =
        LazyLock::new(|| std::env::var("GRANTFS_FAULT").unwrap_or_default());
    pub static PROCESS: Mutex<&str> = Mutex::new("coordinator");
    pub static STEPS: AtomicUsize = AtomicUsize::new(0);
}

/// Call it at start, before the environment is wiped.
pub fn listed() -> &'static str {
    #[cfg(feature = "fault-injection")]
    return &state::FAULTS;
    #[cfg(not(feature = "fault-injection"))]
    ""
}

#[inline]
pub fn is_on(fault: &str) -> bool {
    cfg!(feature = "fault-injection") && listed().split(',').any(|listed| listed == fault)
}

#[inline]
pub fn breaks_path_check() -> bool {
    [ALLOW_ALL, PREFIX_MATCH, FOLLOW_LINKS]
        .into_iter()
        .any(is_on)
}

/// `without-rule:N` leaves out the seccomp rule with that index in `worker.toml`,
/// `without-gate-rule:N` one in `gate.toml`, and `without-git-rule:N` one in `git.toml`.
#[inline]
pub fn drops_rule(kind: &str, index: usize) -> bool {
    cfg!(feature = "fault-injection") && is_on(&format!("without-{kind}:{index}"))
}

/// Names this process for `crash:PROCESS:N`.
#[inline]
pub fn become_process(_name: &'static str) {
    #[cfg(feature = "fault-injection")]
    if let Ok(mut process) = state::PROCESS.lock() {
        *process = _name;
        state::STEPS.store(0, std::sync::atomic::Ordering::Relaxed);
    }
}

/// With `crash:PROCESS:N`, that process dies at its Nth such point, with no chance to clean up.
#[inline]
pub fn crash_point() {
    #[cfg(feature = "fault-injection")]
    if let Ok(process) = state::PROCESS.lock() {
        let step = state::STEPS.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        if is_on(&format!("crash:{process}:{step}")) {
            // Where the filter has no `kill`, it ends the process itself, just as abruptly.
            let _ = rustix::process::kill_process(
                rustix::process::getpid(),
                rustix::process::Signal::KILL,
            );
        }
    }
}

/// With `pause-until:PATH`, the process goes no further until that file exists.
#[inline]
pub fn pause_point() {
    #[cfg(feature = "fault-injection")]
    if let Some(path) = listed().strip_prefix("pause-until:") {
        // The filter allows no sleep.
        while std::fs::metadata(path).is_err() {}
    }
}

/// With `no-walk-until:PATH`, no background walk begins until that file exists.
#[inline]
pub fn holds_walk() -> bool {
    let path = listed().strip_prefix("no-walk-until:");
    path.is_some_and(|path| std::fs::metadata(path).is_err())
}
