use serde_json::json;

use super::Stop;
use super::output::{print, print_json};
use crate::sandbox::{self, Support};
use crate::selftest;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  grantfs doctor")]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// What newer kernels add, and what covers it without them.
fn features(support: Option<Support>) -> [(&'static str, bool, &'static str); 4] {
    let has = |feature: fn(&Support) -> bool| support.as_ref().is_some_and(feature);
    [
        (
            "truncate",
            has(Support::has_truncate),
            "Landlock governs truncation (Linux 6.2)",
        ),
        (
            "tcp",
            has(Support::has_tcp),
            "Landlock governs TCP (Linux 6.7)",
        ),
        (
            "mseal",
            sandbox::pinned::has_mseal(),
            "mseal locks the pinned page (Linux 6.10)",
        ),
        (
            "signalScope",
            has(Support::has_signal_scope),
            "Landlock keeps signals in the sandbox (Linux 6.12)",
        ),
    ]
}

pub fn run(args: &Args) -> Result<(), Stop> {
    let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let support = sandbox::support();
    let seccomp = selftest::try_seccomp();
    let sealed = support
        .clone()
        .and(seccomp.clone())
        .and_then(|()| selftest::try_worker());
    let abi = support.as_ref().ok().map(|support| support.abi);
    let features = features(support.ok());

    if args.json {
        let features: serde_json::Map<_, _> = features
            .iter()
            .map(|(name, has, _)| ((*name).into(), json!(has)))
            .collect();
        print_json(&json!({
            "ok": sealed.is_ok(),
            "problem": sealed.as_ref().err(),
            "kernel": kernel.trim(),
            "landlockAbi": abi,
            "seccomp": seccomp.is_ok(),
            "features": features,
        }));
    } else {
        print(format_args!("Kernel    {}", kernel.trim()));
        let landlock = abi.map_or("unusable".into(), |abi| format!("ABI {abi}"));
        print(format_args!(
            "Landlock  {landlock} (grantfs needs {})",
            sandbox::FLOOR_ABI
        ));
        print(format_args!(
            "seccomp   {}",
            if seccomp.is_ok() {
                "filters work"
            } else {
                "unusable"
            }
        ));
        for (_, has, meaning) in features.iter().filter(|_| sealed.is_ok()) {
            print(if *has {
                format!("  yes  {meaning}")
            } else {
                format!("  no   {meaning}; seccomp covers it")
            });
        }
        match &sealed {
            Ok(()) => print("A trial worker sealed itself. grantfs can run here."),
            Err(problem) => print(format_args!("grantfs will not run here: {problem}")),
        }
    }
    sealed.map_err(|_| Stop::Reported)
}
