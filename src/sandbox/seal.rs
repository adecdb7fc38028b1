//! Seals a process: a straight list of steps, each with its own error.

use seccompiler::SeccompAction;

use super::landlock::Domain;
use super::seccomp::Filters;
use super::{SandboxSpec, SealError, SealStep, pinned, process};

/// Call it while the process has one thread: a Landlock domain covers only the caller and the
/// threads that it starts later.
pub fn seal(spec: SandboxSpec) -> Result<(), SealError> {
    process::ignore_signals(spec.ignored_signals).step("ignore signals")?;
    process::drop_capabilities().step("drop capabilities")?;
    if !spec.execs {
        process::wipe_environment();
        process::forbid_dumps().step("become non-dumpable")?;
    }
    if let Some(parent) = spec.parent {
        process::die_with(parent).step("tie the process's life to its parent's")?;
    }
    if spec.leaves_terminal {
        rustix::process::setsid().step("leave the terminal's session")?;
    }
    if spec.layers.has_landlock() {
        let mut domain = Domain::new(spec.exceptions)?;
        (spec.allow)(&mut domain)?;
        domain.enforce()?;
    }
    let otherwise = if spec.kills {
        SeccompAction::KillProcess
    } else {
        SeccompAction::Errno(libc::ENOSYS as u32)
    };
    let filters = Filters::compile(&spec.calls, &|name| values(name, &spec.pins), otherwise)?;
    (spec.before_seccomp)()?;
    if spec.layers.has_seccomp() {
        filters.install()?;
    }
    Ok(())
}

/// What `@name` stands for.
fn values(name: &str, pins: &[(&str, u64)]) -> Vec<u64> {
    let mut values = Vec::from_iter(pinned::address_of(name));
    values.extend(pins.iter().filter(|pin| pin.0 == name).map(|pin| pin.1));
    values
}
