//! Joins our flags for a known host with the user's.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde_json::{Value, json};

use super::file::{KnownHost, SandboxFlag};
use super::settings::{merge, parse_json};
use crate::config::{Policy, dirs};
use crate::credentials;
use crate::policy::{AbsPath, FileKind, decide_read};
use crate::run::confinement::SHARED;
use crate::util::escape::Escaped;

/// The kernel takes no argument of over 128 KiB.
const MAX_JSON_BYTES: usize = 120 << 10;

/// Returns the words that go before the user's, and changes those that would undo them.
pub fn join(
    host: &KnownHost,
    users: &mut Vec<OsString>,
    policy: &Policy,
) -> Result<Vec<OsString>, String> {
    let flags = &host.flags;
    let home = policy.home.as_ref().map(|home| dirs::real(home.as_path()));
    let twin = |rule: &str| {
        host.user
            .twin(rule, &home.as_ref()?.as_path().to_string_lossy())
    };
    add_twins_to_words(&flags.with_rules, users, &twin);
    let mut ours = Vec::from_iter(flags.added.iter().map(OsString::from));
    for (name, forced) in &flags.merged {
        let given = uses_of(name, users);
        let mut value = match given.last() {
            Some((_, written)) => read(name, written, policy)
                .map_err(|why| format!("cannot use the host's {name}: {why}"))?,
            None => json!({}),
        };
        for key in &host.user.rules {
            if let Some(Value::Object(lists)) = value.get_mut(key) {
                for rules in lists.values_mut().filter_map(Value::as_array_mut) {
                    let twins = Vec::from_iter(rules.iter().filter_map(|it| twin(it.as_str()?)));
                    rules.extend(twins.into_iter().map(Value::from));
                }
            }
        }
        merge(&mut value, forced.clone());
        let word = OsString::from(format!("{name}={value}"));
        if given.is_empty() {
            ours.push(word.clone());
        }
        // In its place it still ends the values of the flag before it.
        for (place, _) in given.into_iter().rev() {
            users.splice(place, [word.clone()]);
        }
    }
    if let Some(flag) = &flags.own_sandbox {
        turn_off(flag, users);
    }
    Ok(ours)
}

/// Commas or spaces outside parentheses part the rules in one word.
fn add_twins_to_words(
    names: &[String],
    words: &mut [OsString],
    twin: &dyn Fn(&str) -> Option<String>,
) {
    let mut takes_rules = false;
    for word in words.iter_mut().take_while(|word| *word != "--") {
        let text = word.to_string_lossy().into_owned();
        let mut rules = &text[..];
        if text.starts_with('-') {
            let (name, value) = text.split_once('=').unwrap_or((&text, ""));
            takes_rules = names.iter().any(|known| known == name);
            rules = value;
        }
        if !takes_rules {
            continue;
        }
        let mut is_inside = false;
        let ends_rule = |letter| {
            is_inside = letter == '(' || is_inside && letter != ')';
            !is_inside && matches!(letter, ',' | ' ')
        };
        for twin in rules.split(ends_rule).filter_map(twin) {
            word.push(format!(",{twin}"));
        }
    }
}

/// Each use of a flag that takes a value: its words, and the value.
fn uses_of(name: &str, words: &[OsString]) -> Vec<(Range<usize>, OsString)> {
    let mut uses = Vec::new();
    let is_short = !name.starts_with("--");
    let mut words = words.iter().take_while(|word| *word != "--").enumerate();
    while let Some((at, word)) = words.next() {
        let (end, value) = match word.as_bytes().strip_prefix(name.as_bytes()) {
            Some([]) => match words.next() {
                Some((_, next)) => (at + 2, next.as_bytes()),
                None => break,
            },
            Some([b'=', value @ ..]) => (at + 1, value),
            Some(value) if is_short => (at + 1, value),
            _ => continue,
        };
        uses.push((at..end, OsStr::from_bytes(value).into()));
    }
    uses
}

/// A stricter mode is left as it is, so that the host gets no more than the user meant.
fn turn_off(flag: &SandboxFlag, users: &mut Vec<OsString>) {
    for name in &flag.names {
        for (place, mode) in uses_of(name, users).into_iter().rev() {
            if mode == *flag.like_ours {
                users.splice(place, [name.into(), flag.off.as_str().into()]);
            } else if mode != *flag.off {
                let mode = Escaped(mode.as_bytes());
                tracing::warn!(
                    "with {name} {mode} the host's commands fail, since its own sandbox cannot \
                     start inside this one; use `grantfs run --read .` instead"
                );
            }
        }
    }
}

/// `written` is JSON, or names a file of it.
fn read(name: &str, written: &OsStr, policy: &Policy) -> Result<Value, String> {
    if written.as_bytes().trim_ascii_start().starts_with(b"{") {
        return parse_json(written.as_bytes());
    }
    let shown = Escaped(written.as_bytes());
    let bytes = read_file(written.as_ref(), policy).map_err(|why| format!("{shown}: {why}"))?;
    let blanked = credentials::blank(&bytes);
    if blanked.is_some() {
        tracing::warn!("the credentials in {name} {shown} are blanked");
    }
    parse_json(&blanked.unwrap_or(bytes)).map_err(|why| format!("{shown}: {why}"))
}

/// The host gets the text, so a link that an earlier one could have left must not lead outside.
fn read_file(path: &Path, policy: &Policy) -> Result<Vec<u8>, String> {
    let path = std::path::absolute(path).map_err(|error| error.to_string())?;
    let real = path.canonicalize().map_err(|error| error.to_string())?;
    let real = AbsPath::from_path(&real);
    let is_exposed = |folder: &Path| {
        let folder = dirs::real(folder);
        let mut added = policy.extra_access.command.write.iter();
        policy.entry_for(&folder).is_some()
            || added.any(|top| top.covers(&folder))
            || SHARED.iter().any(|top| folder.as_path().starts_with(top))
    };
    let is_planted = |name: &Path| name.is_symlink() && name.parent().is_some_and(is_exposed);
    if policy.entry_for(&real).is_none() && path.ancestors().any(is_planted) {
        return Err("a link leads out of the granted folders; give the real path".into());
    }
    let is_hidden = decide_read(&policy.rules, &real, FileKind::Unknown).is_err();
    if is_hidden || !real.as_path().is_file() {
        return Err("it is hidden, or not a plain file; give the JSON itself".into());
    }
    let mut bytes = Vec::new();
    let file = File::open(real.as_path()).map_err(|error| error.to_string())?;
    let read = file.take(MAX_JSON_BYTES as u64 + 1).read_to_end(&mut bytes);
    if read.map_err(|error| error.to_string())? > MAX_JSON_BYTES {
        return Err("it is over 120 KiB; move some of it to the project's settings".into());
    }
    Ok(bytes)
}
