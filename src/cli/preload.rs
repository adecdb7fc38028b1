//! A preloaded library, such as an allocator, makes system calls that our filters kill for.

use std::os::unix::process::CommandExt;
use std::process::Command;

const VARIABLE: &str = "LD_PRELOAD";

fn is_set() -> bool {
    std::env::var_os(VARIABLE).is_some_and(|libraries| !libraries.is_empty())
}

/// Starts the program again without `LD_PRELOAD`, or says what a sudden death would mean.
pub fn avoid() {
    // No loader runs for a static program.
    if cfg!(target_feature = "crt-static") {
        return;
    }
    let mut arguments = std::env::args_os();
    // As in `--server-env LD_PRELOAD`.
    let is_wanted = std::env::args_os().any(|word| word.to_string_lossy().ends_with(VARIABLE));
    if is_set()
        && !is_wanted
        && let (Ok(program), Some(name)) = (std::env::current_exe(), arguments.next())
    {
        let mut again = Command::new(program);
        let _ = again.arg0(name).args(arguments).env_remove(VARIABLE).exec();
    }
    let listed = std::fs::read("/etc/ld.so.preload").unwrap_or_default();
    if is_set() || !listed.trim_ascii().is_empty() {
        tracing::warn!(
            "a library is preloaded by {VARIABLE} or /etc/ld.so.preload; if grantfs dies of \
             SIGSYS, seccomp has stopped that library: use grantfs's static build"
        );
    }
}
