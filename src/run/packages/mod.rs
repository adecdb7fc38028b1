//! `--net @packages`: the registries that npm, pip, uv and cargo use for this user.
//!
//! Only the user's and the system's settings count. A tree gets settings that are made from theirs,
//! with the registries' URLs and nothing that could be a token.

mod cargo;
mod npm;
mod pip;
mod reader;
mod tables;
mod uv;

pub use cargo::stand_in as cargo_settings;
pub use reader::{Packages, is_public};

use crate::config::Policy;
use crate::policy::hosts::{Endpoint, HostPattern};
use reader::Reader;

/// Each variable that names a cache or a settings file, and its place in the project's caches.
pub const PLACES: [(&str, &str); 5] = [
    ("npm_config_cache", "npm/cache"),
    ("npm_config_globalconfig", "npm/npmrc"),
    ("PIP_CACHE_DIR", "pip"),
    ("UV_CACHE_DIR", "uv/cache"),
    // uv looks for `uv/uv.toml` there.
    ("XDG_CONFIG_DIRS", ""),
];

/// Whether a package manager's settings file must be kept from a tree.
pub fn may_hold_secret(text: &str) -> bool {
    let lower = text.to_lowercase();
    // A login, with or without a scheme before it, or a query. npm's scopes have an @ too.
    let is_private = |word: &str| {
        word.trim_start_matches('@').contains('@') || word.contains("://") && word.contains('?')
    };
    lower.contains("token")
        || lower.contains("secret-key")
        || text.split_whitespace().any(is_private)
        || crate::credentials::blank(text.as_bytes()).is_some()
}

fn read(policy: &Policy) -> Packages {
    let mut reader = Reader::new(policy);
    npm::read(&mut reader);
    pip::read(&mut reader);
    uv::read(&mut reader);
    cargo::read(&mut reader);
    reader.found
}

/// Pre-approves the registries, if the user asked for that.
pub fn grant(policy: &mut Policy) {
    if !policy.hosts.wants_packages {
        return;
    }
    let packages = read(policy);
    for warning in &packages.warnings {
        tracing::warn!("--net @packages: {warning}");
    }
    for pattern in packages.hosts.iter().map(HostPattern::of) {
        policy.hosts.approve_registry(&pattern);
        policy.hosts.may_be_private.push(pattern);
    }
}

pub fn is_approved(policy: &Policy, registry: &Endpoint) -> bool {
    let mut approved = policy.hosts.approved.iter();
    approved.any(|it| it.covers(registry)) && policy.hosts.forbids(registry).is_none()
}

/// What trees are to be told. `None` unless a registry is approved, by `@packages` or by name.
pub fn in_use(policy: &Policy) -> Option<Packages> {
    if policy.hosts.approved.is_empty() {
        return None;
    }
    let packages = read(policy);
    let is_used = packages.hosts.iter().any(|it| is_approved(policy, it));
    is_used.then_some(packages)
}
