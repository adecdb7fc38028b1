//! The kernel holds a worker or a server whose own code has turned hostile.

use std::process::Command;

use grantfs::testing::{Expect, PROBES};
use serde_json::Value;

fn selftest(flags: &[&str]) -> (Option<i32>, Vec<Value>) {
    // Outside `/tmp` if it can be, since Landlock does not keep a supervisor from there.
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"));
    let scratch = scratch.or_else(|_| tempfile::tempdir()).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_grantfs"));
    let output = command
        .args(["selftest", "--json"])
        .args(flags)
        .env("TMPDIR", scratch.path())
        .output()
        .unwrap();
    let report: Value =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    assert_eq!(
        scratch.path().read_dir().unwrap().count(),
        0,
        "it must clear up after itself"
    );
    (
        output.status.code(),
        report["probes"].as_array().unwrap().clone(),
    )
}

fn escapes(findings: &[Value]) -> Vec<&str> {
    let escaped = findings
        .iter()
        .filter(|finding| finding["verdict"] == "escaped");
    escaped
        .map(|finding| finding["name"].as_str().unwrap())
        .collect()
}

#[test]
fn every_probe_works_unconfined_and_is_stopped_when_sealed() {
    let (code, findings) = selftest(&[]);

    assert_eq!(findings.len(), PROBES.len());
    for (probe, finding) in PROBES.iter().zip(&findings) {
        match (probe.expect, finding["verdict"].as_str().unwrap()) {
            (Expect::Landlock, "stopped") => {
                assert_eq!(finding["stoppedBy"][0], "Landlock", "{finding}")
            }
            (Expect::Stopped | Expect::StoppedIfAvailable, "stopped")
            | (Expect::KnownLimit, "knownLimit") => {}
            (Expect::StoppedIfAvailable, "inconclusive") => {
                eprintln!("this host forbids it to everyone: {finding}")
            }
            (Expect::Landlock, "inconclusive")
                if probe.grant == "supervisor" && env!("CARGO_TARGET_TMPDIR").contains("/tmp/") =>
            {
                eprintln!("build outside the shared temporary folders to show it: {finding}")
            }
            (expected, _) => panic!("expected {expected:?}: {finding}"),
        }
    }
    assert_eq!(code, Some(0));
}

#[test]
fn the_selftest_fails_without_landlock() {
    let (code, findings) = selftest(&["--without", "landlock"]);

    assert_eq!(code, Some(1));
    assert!(escapes(&findings).contains(&"delete a file outside"));
}

#[test]
fn the_selftest_fails_without_seccomp() {
    let (code, findings) = selftest(&["--without", "seccomp"]);

    assert_eq!(code, Some(1));
    assert!(escapes(&findings).contains(&"chmod a file outside"));
}
