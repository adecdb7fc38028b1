//! The build script: compiles the sandbox profiles, and has the program linked so that it starts small.

use std::env;
use std::path::Path;
use std::process::{Command, Stdio};

#[path = "../sandbox-profiles/compile.rs"]
mod profiles;

const LAYOUT: &str = "src/layout.ld";

/// Packed relocations spare each start half a mebibyte of reading. glibc knows them from 2.36.
fn pack_relocations() -> Option<()> {
    let answer = Command::new("getconf")
        .arg("GNU_LIBC_VERSION")
        .output()
        .ok()?;
    let minor: u32 = str::from_utf8(&answer.stdout)
        .ok()?
        .trim()
        .strip_prefix("glibc 2.")?
        .parse()
        .ok()?;
    let is_native = env::var("HOST") == env::var("TARGET");
    (is_native && minor >= 36).then(|| offer_to_linker("-Wl,-z,pack-relative-relocs"))
}

/// Saves about a third of a session's memory.
fn keep_hot_code_together() -> Option<()> {
    offer_to_linker(&format!(
        "-T{}",
        std::path::absolute(LAYOUT).ok()?.to_str()?
    ));
    Some(())
}

/// The program works without any of these, and linkers such as gold refuse them.
fn offer_to_linker(argument: &str) {
    if linker_takes(argument) == Some(true) {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
}

/// Links an empty program with the user's own linker and flags.
fn linker_takes(argument: &str) -> Option<bool> {
    let source = Path::new(&env::var_os("OUT_DIR")?).join("probe.rs");
    std::fs::write(&source, "fn main() {}").ok()?;
    let flags = env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    let mut rustc = Command::new(env::var_os("RUSTC")?);
    rustc.arg(&source).arg("-o").arg(source.with_extension(""));
    rustc.args([
        "--target",
        &env::var("TARGET").ok()?,
        &format!("-Clink-arg={argument}"),
    ]);
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.args(flags.split_terminator('\x1f'));
    Some(rustc.stderr(Stdio::null()).status().ok()?.success())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed={LAYOUT}");
    if env::var("PROFILE")? == "release" {
        pack_relocations();
        keep_hot_code_together();
    }
    profiles::compile()
}
