use serde_json::json;

use super::output::{print, print_json};
use super::{Stop, secrets};
use crate::config::Limits;
use crate::sandbox::{self, FLOOR_ABI, Support};
use crate::selftest;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  grantfs doctor")]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// What newer kernels add, by its name in JSON. Without it, seccomp covers it.
const FEATURES: [(&str, &str); 4] = [
    ("truncate", "Landlock governs truncation (Linux 6.2)"),
    ("tcp", "Landlock governs TCP (Linux 6.7)"),
    ("mseal", "mseal locks the pinned page (Linux 6.10)"),
    (
        "signalScope",
        "Landlock keeps signals in the sandbox (Linux 6.12)",
    ),
];

pub fn run(args: &Args) -> Result<(), Stop> {
    let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let support = sandbox::support();
    let seccomp = selftest::try_seccomp();
    let sealed = support
        .clone()
        .and(seccomp.clone())
        .and_then(|()| selftest::try_worker());
    let support = support.ok();
    let abi = support.as_ref().map(|support| support.abi);
    let features = json!({
        "truncate": support.as_ref().is_some_and(Support::has_truncate),
        "tcp": support.as_ref().is_some_and(Support::has_tcp),
        "mseal": sandbox::pinned::has_mseal(),
        "signalScope": support.as_ref().is_some_and(Support::has_signal_scope),
    });
    let (top, tracked) = secrets::in_working_folder().unwrap_or_default();
    let memory = Limits::default().command_memory;
    if args.json {
        print_json(&json!({
            "ok": sealed.is_ok(),
            "problem": sealed.as_ref().err(),
            "kernel": kernel.trim(),
            "landlockAbi": abi,
            "seccomp": seccomp.is_ok(),
            "features": features,
            "commandMemory": {"defaultBytes": memory, "enforcedBy": "watchdog"},
            "trackedSecrets": Vec::from_iter(tracked.iter().map(|file| file.text())),
        }));
        return sealed.map_err(|_| Stop::Reported);
    }
    let landlock = abi.map_or("unusable".into(), |abi| format!("ABI {abi}"));
    let seccomp = seccomp.map_or("unusable", |()| "filters work");
    print(format!("Kernel    {}", kernel.trim()));
    print(format!("Landlock  {landlock} (grantfs needs {FLOOR_ABI})"));
    print(format!("seccomp   {seccomp}"));
    print(format!(
        "Memory    a watchdog, not a cgroup, holds each command to command_memory (by default {} MiB)",
        memory >> 20
    ));
    if let Err(problem) = sealed {
        print(format!("grantfs will not run here: {problem}"));
        return Err(Stop::Reported);
    }
    for (name, meaning) in FEATURES {
        match features[name] == true {
            true => print(format!("  yes  {meaning}")),
            false => print(format!("  no   {meaning}; seccomp covers it")),
        }
    }
    if let Some(warning) = secrets::warning(&top, &tracked) {
        print(format!("Note: {warning}."));
    }
    print("A trial worker sealed itself. grantfs can run here.");
    Ok(())
}
