//! The variables by which a tree's programs find the network.

use std::env;

use super::net::PROXY_PORT;
use crate::config::Policy;
use crate::config::extra_access::variable_name;

const PROXIES: [&str; 4] = ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"];
const OTHER_PROXIES: [&str; 2] = ["all_proxy", "ALL_PROXY"];
const EXCEPTIONS: [&str; 2] = ["no_proxy", "NO_PROXY"];
/// The relay cannot reach a tree's own listeners.
const LOOPBACK: &str = "localhost,127.0.0.1,::1,0.0.0.0";
const NODE_OBEYS: (&str, &str) = ("NODE_USE_ENV_PROXY", "1");

pub type Variables = Vec<(&'static str, String)>;

pub fn through_relay() -> Variables {
    let relay = format!("http://127.0.0.1:{PROXY_PORT}");
    let mut variables = Vec::from(PROXIES.map(|name| (name, relay.clone())));
    variables.extend(EXCEPTIONS.map(|name| (name, LOOPBACK.into())));
    variables.push((NODE_OBEYS.0, NODE_OBEYS.1.into()));
    // A tree has no UDP, so glibc must look names up over TCP.
    variables.push(("RES_OPTIONS", "use-vc".into()));
    variables
}

fn users_proxies() -> impl Iterator<Item = (&'static str, String)> {
    let names = PROXIES.into_iter().chain(OTHER_PROXIES);
    names.filter_map(|name| Some((name, env::var(name).ok()?)))
}

/// With the whole network no relay stands between, which could add a proxy's login.
pub fn warn_of_withheld(policy: &Policy) {
    let command = &policy.extra_access.command;
    let is_added = |name| {
        command
            .environment
            .iter()
            .any(|it| variable_name(it) == name)
    };
    for (name, url) in users_proxies() {
        if command.network && url.contains('@') && !is_added(name) {
            tracing::warn!(
                "{name} holds a login, so commands lack it; --command-env {name} passes it on"
            );
        }
    }
}

/// For a tree that has the whole network: the user's own proxy, unless it has a login.
pub fn direct() -> Variables {
    let mut variables = Vec::from_iter(users_proxies().filter(|(_, url)| !url.contains('@')));
    let users = EXCEPTIONS.iter().flat_map(env::var);
    let exceptions = match users.into_iter().find(|list| !list.trim().is_empty()) {
        Some(list) if list.trim() == "*" => list,
        Some(list) => format!("{list},{LOOPBACK}"),
        None => LOOPBACK.into(),
    };
    variables.extend(EXCEPTIONS.map(|name| (name, exceptions.clone())));
    variables.push((NODE_OBEYS.0, NODE_OBEYS.1.into()));
    variables
}
