//! Passes on the variables that a known host documents, and names those that it does not get.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::file::{KnownHost, Signing};
use crate::config::{Policy, dirs};
use crate::credentials;
use crate::run::{Environment, certificates};
use crate::util::escape::Escaped;

/// A variable with one of these words in its name is taken for a secret.
const SECRET_WORDS: &str = "KEY APIKEY TOKEN SECRET PASSWORD PASSPHRASE CREDENTIALS HEADERS";

fn matches(pattern: &str, name: &str) -> bool {
    match pattern.strip_suffix('*') {
        Some(start) => name.starts_with(start),
        None => name == pattern,
    }
}

fn is_secret(name: &str, value: &OsStr) -> bool {
    let is_secret_word = |word| SECRET_WORDS.split(' ').any(|known| known == word);
    let is_duration = name.ends_with("_MS");
    !is_duration && name.split('_').any(is_secret_word)
        || credentials::blank(value.as_bytes()).is_some()
}

/// `relayed` are those that the relay has taken.
pub fn inherit(host: &KnownHost, relayed: &[&str], environment: &mut Environment, policy: &Policy) {
    let variables = &host.variables;
    let mut withheld = Vec::new();
    for (name, value) in std::env::vars_os() {
        let Ok(name) = name.into_string() else {
            continue;
        };
        let is_hosts = variables.passed.iter().any(|it| matches(it, &name));
        let is_seen_to = relayed.contains(&&*name)
            || variables.replaced.contains(&name)
            || variables.temp.contains(&name)
            || variables.set.contains_key(&name)
            || certificates::is_variable(&name);
        if !is_hosts || is_seen_to {
            continue;
        }
        let added = environment.added(&name);
        if added.is_some() || !(variables.withheld.contains(&name) || is_secret(&name, &value)) {
            warn_if_unreadable(&name, added.as_ref().unwrap_or(&value), environment, policy);
            environment.set(&name, value);
        } else if !value.as_bytes().trim_ascii().is_empty() {
            withheld.push(Escaped(name.as_bytes()).to_string());
        }
    }
    for (name, value) in &variables.set {
        environment.set(name, value);
    }
    if !withheld.is_empty() {
        withheld.sort();
        let (host, flags) = (host.name, as_flags(&withheld));
        tracing::warn!("{host} does not get what may be secret; {flags} would show it the values");
    }
}

fn as_flags(names: &[String]) -> String {
    format!("--command-env {}", names.join(" --command-env "))
}

fn warn_if_unreadable(name: &str, value: &OsStr, environment: &Environment, policy: &Policy) {
    let path = Path::new(value);
    if !path.is_absolute() || !path.exists() {
        return;
    }
    let real = dirs::real(path);
    if policy.entry_for(&real).is_none() && !environment.confinement.may_read(&real) {
        let name = Escaped(name.as_bytes());
        tracing::warn!("the host cannot read what {name} names; --command-read {real} allows it");
    }
}

/// Says whether the credentials that sign are inside the sandbox.
pub fn name_signing(host: &KnownHost, signing: &Signing, environment: &Environment) {
    let (host, names) = (host.name, &signing.variables);
    if names.iter().all(|name| environment.added(name).is_some()) {
        let names = names.join(" and ");
        tracing::warn!("{host} and its commands can use {names} for all that these allow");
    } else {
        let flags = as_flags(names);
        tracing::warn!("{host} has no key for its model; to let it sign requests, add {flags}");
    }
}
