//! The policy in force, as a `start` record has it.

use serde_json::{Value, json};

use crate::config::extra_access::variable_name;
use crate::config::{Policy, PolicyEntry};
use crate::policy::hosts::HostPattern;

/// Of each list, so that the record fits in a datagram for journald.
const MAX_LIST_BYTES: usize = 16 * 1024;

fn list<T: Into<Value>>(items: impl IntoIterator<Item = T>) -> Value {
    let mut items = items.into_iter().map(T::into);
    let mut kept = Vec::new();
    let mut bytes = 0;
    while let Some(item) = items.next() {
        bytes += item.to_string().len();
        if bytes > MAX_LIST_BYTES {
            kept.push(json!({"more": 1 + items.count()}));
            break;
        }
        kept.push(item);
    }
    kept.into()
}

fn entry(entry: &PolicyEntry) -> Value {
    json!({
        "path": entry.path,
        "operations": entry.approved.names(),
        "askable": entry.askable.names(),
    })
}

fn hosts(patterns: &[HostPattern]) -> Value {
    list(patterns.iter().map(HostPattern::to_string))
}

pub fn describe(policy: &Policy) -> Value {
    let Policy {
        settings, written, ..
    } = policy;
    let command = &policy.extra_access.command;
    let texts = |texts: &[String]| list(texts.iter().map(String::as_str));
    let limits = policy.limits.unusual().into_iter();
    let limits = limits.map(|(name, value)| (name.to_owned(), value.into()));
    let mut asked = settings.ask.names();
    asked.extend(policy.hosts.waits.then(|| "net".into()));
    json!({
        "paths": list(policy.entries.iter().map(entry)),
        "restricted": list(policy.missing.iter().map(entry)),
        "deny": texts(&written.deny),
        "protect": texts(&written.protect),
        "writableExtensions": written.writable_extensions.as_deref().map(texts),
        "ask": asked,
        "forSeconds": settings.lifetime.map(|time| time.as_secs()),
        "tools": settings.tools,
        "terminalOnly": settings.terminal_only,
        "refuseHardLinks": settings.refuse_hard_links,
        "suspendOnAlert": settings.suspend_on_alert,
        "confineRoots": settings.confine_roots,
        "journald": settings.journald,
        "sync": policy.sync,
        "limits": Value::Object(limits.collect()),
        "profile": texts(&written.profiles),
        "ceiling": list(written.ceilings.iter().map(|ceiling| json!({
            "file": ceiling.file,
            "deny": texts(&ceiling.deny),
            "protect": texts(&ceiling.protect),
        }))),
        "server": texts(&written.server_flags),
        "commands": policy.extra_access.offers_commands.then(|| json!({
            "read": list(command.read.iter().map(|path| json!(path))),
            "write": list(command.write.iter().map(|path| json!(path))),
            "net": command.network,
            "hosts": hosts(&policy.hosts.approved),
            "deniedHosts": hosts(&policy.hosts.denied),
            "env": list(command.environment.iter().map(|written| variable_name(written))),
        })),
    })
}
