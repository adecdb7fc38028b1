//! The build script. It compiles the sandbox profiles into Rust tables, so that a wrong name fails
//! the build and start-up parses nothing. It also lists the known hosts' files.

mod when;

use std::error::Error;
use std::fmt::Write;
use std::path::PathBuf;
use std::{env, fs};

use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ProfileFile {
    #[serde(default)]
    landlock: Vec<Rights>,
    #[serde(default)]
    seccomp: Vec<Calls>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rights {
    rights: Vec<String>,
    #[serde(default)]
    paths: Vec<String>,
    #[serde(default)]
    when: String,
    why: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Calls {
    calls: Vec<String>,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    when: String,
    /// Answer with this error, or with success for "0", instead of running the call.
    errno: Option<String>,
    /// The call waits for the supervisor's answer.
    #[serde(default)]
    notify: bool,
    arch: Option<String>,
    why: String,
}

/// `NAME|NAME|0o10` from libc's constants and numbers.
fn constant(text: &str) -> String {
    let part = |part: &str| match part.starts_with(|c: char| c.is_ascii_digit()) {
        true => format!("{part}_u64"),
        false => format!("libc::{part} as u64"),
    };
    text.split('|').map(part).collect::<Vec<_>>().join(" | ")
}

/// `argN OP VALUE` or `argN & MASK == VALUE`. A value that starts with `@` is only known at run
/// time.
fn condition(text: &str) -> String {
    let (argument, compare, value) = match text.split(' ').collect::<Vec<_>>()[..] {
        [argument, "==", value] => (argument, "Compare::Eq".into(), value),
        [argument, "!=", value] => (argument, "Compare::Ne".into(), value),
        [argument, ">=", value] => (argument, "Compare::Ge".into(), value),
        [argument, "<", value] => (argument, "Compare::Lt".into(), value),
        [argument, "&", mask, "==", value] => (
            argument,
            format!("Compare::MaskedEq({})", constant(mask)),
            value,
        ),
        _ => panic!("cannot read the condition {text:?}"),
    };
    let index = argument
        .strip_prefix("arg")
        .expect("a condition starts with argN");
    let value = match value.strip_prefix('@') {
        Some(name) => format!("Value::Pinned({name:?})"),
        None => format!("Value::Int({})", constant(value)),
    };
    format!("Condition {{ index: {index}, compare: {compare}, value: {value} }}")
}

fn table(name: &str, profile: &ProfileFile, arch: &str) -> Result<String, Box<dyn Error>> {
    let mut code = format!(
        "pub static {}: SandboxProfile = SandboxProfile {{ landlock: &[\n",
        name.to_uppercase()
    );
    for Rights {
        rights,
        paths,
        when,
        why,
    } in &profile.landlock
    {
        assert!(!why.is_empty(), "{name}: {rights:?} needs a reason");
        let when = when::compile(name, when)?;
        let rights: Vec<_> = rights
            .iter()
            .map(|right| format!("AccessFs::{right}"))
            .collect();
        writeln!(
            code,
            "Rights {{ rights: &[{}], paths: &{paths:?}, when: {when} }},",
            rights.join(", ")
        )?;
    }
    code.push_str("], seccomp: &[\n");
    for rule in &profile.seccomp {
        let when = when::compile(name, &rule.when)?;
        match rule.arch.as_deref() {
            Some(only @ ("x86_64" | "aarch64")) if only != arch => continue,
            Some("x86_64" | "aarch64") | None => {}
            Some(other) => return Err(format!("{name}.toml: unknown arch {other:?}").into()),
        }
        assert!(
            !rule.why.is_empty(),
            "{name}: {:?} needs a reason",
            rule.calls
        );
        let args = rule
            .args
            .iter()
            .map(|text| condition(text))
            .collect::<Vec<_>>()
            .join(", ");
        let errno = rule
            .errno
            .as_ref()
            .map_or("None".into(), |errno| format!("Some({})", constant(errno)));
        for call in &rule.calls {
            write!(
                code,
                "SyscallRule {{ name: {call:?}, number: libc::SYS_{call}, when: {when}, "
            )?;
            writeln!(
                code,
                "args: &[{args}], errno: {errno}, notify: {} }},",
                rule.notify
            )?;
        }
    }
    Ok(code + "] };\n")
}

fn toml_files_in(folder: &str) -> std::io::Result<Vec<PathBuf>> {
    println!("cargo::rerun-if-changed={folder}");
    let mut files = Vec::from_iter(fs::read_dir(folder)?.flatten().map(|entry| entry.path()));
    files.retain(|file| file.extension().is_some_and(|ending| ending == "toml"));
    files.sort();
    Ok(files)
}

fn known_hosts() -> std::io::Result<String> {
    let mut hosts = Vec::new();
    for file in toml_files_in("src/run/known_hosts/files")? {
        let name = file.file_stem().unwrap_or_default().to_owned();
        hosts.push((name, fs::read_to_string(file)?));
    }
    Ok(format!("&{hosts:?}"))
}

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("known_hosts.rs"), known_hosts()?)?;
    let arch = env::var("CARGO_CFG_TARGET_ARCH")?;
    let mut code = String::new();
    for file in &toml_files_in("sandbox-profiles")? {
        let name = file.file_stem().unwrap_or_default().to_string_lossy();
        let profile = toml::from_str(&fs::read_to_string(file)?)
            .map_err(|error| format!("{name}: {error}"))?;
        code += &table(&name, &profile, &arch)?;
    }
    Ok(fs::write(out.join("profiles.rs"), code)?)
}
