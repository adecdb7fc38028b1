//! The settings that a tree may change, and the values that it may give them.

use std::collections::BTreeSet;
use std::path::Path;

use super::text::{Key, Setting, Value};
use crate::config::dirs::real;
use crate::run::git::Scene;
use crate::run::handle::look;

const MAX_VALUE_BYTES: usize = 4096;
const BOOLEANS: &[&str] = &["true", "false", "yes", "no", "on", "off", "1", "0"];
/// For other schemes, and for `NAME::`, git starts a program. ssh may lead back to this machine.
const SCHEMES: &[&str] = &["https://", "http://", "git://"];

#[derive(Clone, Copy, PartialEq)]
enum When {
    Always,
    /// The session made the repository.
    New,
    /// And it has no index yet, which git would read differently with another hash.
    Empty,
    /// It is new and has no remote, so no credential of the user's can be sent elsewhere.
    Unconnected,
}

#[derive(Clone, Copy)]
pub enum Rule {
    Line,
    OneOf(&'static [&'static str]),
    BooleanOr(&'static [&'static str]),
    Ref,
    Remote,
    Url,
    Refspec,
    /// It can only be removed, or come from another branch.
    Kept,
}

/// In lower case. `*` is any section's name, or any key. The first that matches counts.
#[rustfmt::skip]
const KEYS: &[(&str, When, Rule)] = &[
    ("user.name",                    When::Always, Rule::Line),
    ("user.email",                   When::Always, Rule::Line),
    ("pull.ff",                      When::Always, Rule::BooleanOr(&["only"])),
    ("pull.rebase",                  When::Always, REBASE),
    ("branch.*.rebase",              When::Always, REBASE),
    // `git pull` hands these two to `git fetch`, which also takes options and URLs.
    ("branch.*.merge",               When::Always, Rule::Ref),
    ("branch.*.remote",              When::Always, Rule::Remote),
    ("branch.*.*",                   When::Always, Rule::Kept),
    // What `git init` writes.
    ("core.repositoryformatversion", When::Empty, Rule::OneOf(&["0", "1"])),
    ("extensions.objectformat",      When::Empty, Rule::OneOf(&["sha1", "sha256"])),
    ("extensions.refstorage",        When::Empty, Rule::OneOf(&["files", "reftable"])),
    ("core.bare",                    When::New, Rule::OneOf(&["false"])),
    ("core.filemode",                When::New, BOOLEAN),
    ("core.symlinks",                When::New, BOOLEAN),
    ("core.ignorecase",              When::New, BOOLEAN),
    ("core.logallrefupdates",        When::New, BOOLEAN),
    // What `git clone` adds. Not `promisor`: with it, even the user's `git status` may fetch.
    ("remote.*.url",                 When::Unconnected, Rule::Url),
    ("remote.*.fetch",               When::New, Rule::Refspec),
    ("remote.*.tagopt",              When::New, Rule::OneOf(&["--no-tags"])),
    ("submodule.active",             When::New, Rule::OneOf(&["."])),
];
const BOOLEAN: Rule = Rule::BooleanOr(&[]);
const REBASE: Rule = Rule::BooleanOr(&["merges", "m", "interactive", "i"]);

pub struct Judge<'a> {
    scene: &'a Scene<'a>,
    remotes: BTreeSet<&'a [u8]>,
}

impl<'a> Judge<'a> {
    pub fn new(scene: &'a Scene, present: impl Iterator<Item = &'a Setting>) -> Judge<'a> {
        let urls = present.filter(|it| it.key.is_remote_url());
        let remotes = urls
            .filter_map(|it| it.key.section.name.as_deref())
            .collect();
        Judge { scene, remotes }
    }

    /// The error is for a key that may not change at all.
    pub fn rule_for(&self, key: &Key) -> Result<Rule, String> {
        let Key { section, name } = key;
        let start = match &section.name {
            Some(_) => format!("{}.*.", section.kind),
            None => format!("{}.", section.kind),
        };
        let is_row = |pattern: &str| {
            pattern
                .strip_prefix(&start)
                .is_some_and(|it| it == name || it == "*")
        };
        let row = KEYS.iter().find(|(pattern, ..)| is_row(pattern));
        let has_plain_name = section.name.as_deref().is_none_or(is_ref);
        match row {
            Some((_, when, rule)) if has_plain_name && self.holds(*when) => Ok(*rule),
            _ => Err(refusal(key)),
        }
    }

    fn holds(&self, when: When) -> bool {
        let has = |name: &str| look(&self.scene.place.common.join(name)).is_ok();
        match when {
            When::Always => true,
            When::New => self.scene.is_new,
            When::Empty => self.scene.is_new && !has("index") && !has("worktrees"),
            When::Unconnected => self.scene.is_new && self.remotes.is_empty(),
        }
    }

    /// Returns the value that lands.
    pub fn check(&self, rule: Rule, key: &Key, value: &Value) -> Result<Value, String> {
        let bytes = match (rule, value) {
            (_, Some(bytes)) => &bytes[..],
            (Rule::BooleanOr(_), None) => b"true",
            (_, None) => return Err(format!("{key} needs a value")),
        };
        let text = String::from_utf8_lossy(bytes);
        let (passes, wanted) = match rule {
            Rule::Kept => return Err(refusal(key)),
            Rule::Line => (true, "one line of text".into()),
            Rule::OneOf(words) => (words.contains(&&*text), words.join(" or ")),
            Rule::BooleanOr(words) => (
                words.contains(&&*text) || BOOLEANS.contains(&&*text.to_ascii_lowercase()),
                [&BOOLEANS[..2], words].concat().join(" or "),
            ),
            Rule::Ref => (is_ref(bytes), "a ref, such as refs/heads/main".into()),
            Rule::Remote => (
                bytes == b"." || is_ref(bytes) && self.remotes.contains(bytes),
                "the name of a remote that `git remote` lists".into(),
            ),
            Rule::Url => (
                self.is_url(&text),
                "an https, http or git URL, or the full path of a granted repository".into(),
            ),
            Rule::Refspec => (
                is_refspec(&text),
                "a refspec into refs/remotes or refs/tags".into(),
            ),
        };
        if !passes || bytes.len() > MAX_VALUE_BYTES || text.contains(char::is_control) {
            return Err(format!(
                "{key} must be {wanted}; anything else is for the user to set"
            ));
        }
        Ok(Some(bytes.to_vec()))
    }

    fn is_url(&self, url: &str) -> bool {
        if let Some(rest) = SCHEMES.iter().find_map(|scheme| url.strip_prefix(scheme)) {
            return rest.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '[');
        }
        // Only in a grant are a local remote's hooks and settings closed.
        // Git decodes `%`, and takes `@[` for the start of a host.
        let path = Path::new(url.strip_prefix("file://").unwrap_or(url));
        let is_plain = !url.contains("@[") && !url.contains(['%', char::REPLACEMENT_CHARACTER]);
        is_plain
            && path.is_absolute()
            && path.exists()
            && self.scene.policy.entry_for(&real(path)).is_some()
    }
}

pub fn is_local(url: &[u8]) -> bool {
    !SCHEMES.iter().any(|it| url.starts_with(it.as_bytes()))
}

fn refusal(key: &Key) -> String {
    let way_out = match (&*key.section.kind, &*key.name) {
        ("remote", "promisor" | "partialclonefilter") => "use --depth in place of --filter",
        ("remote", _) => "give `git fetch` the URL itself",
        ("submodule", _) => "work in the submodules that are checked out",
        _ => "set it for one command with `git -c KEY=VALUE`",
    };
    format!(
        "only the user can change {key}, since their git would obey it outside the sandbox; \
         {way_out}, or ask them to run this command"
    )
}

/// Also the name of a branch or a remote. It can be no option, URL, refspec or way upwards.
fn is_ref(name: &[u8]) -> bool {
    let is_odd = |byte: &u8| byte.is_ascii_control() || b" ~^:?*[\\".contains(byte);
    !matches!(name, [] | [b'-' | b'+' | b'/' | b'.', ..])
        && !name.iter().any(is_odd)
        && memchr::memmem::find(name, b"..").is_none()
}

fn is_refspec(text: &str) -> bool {
    let plain = text.strip_prefix('+').unwrap_or(text).replace('*', "x");
    let Some((from, to)) = plain.split_once(':') else {
        return false;
    };
    let is_apart = to.starts_with("refs/remotes/") || to.starts_with("refs/tags/");
    is_apart && is_ref(from.as_bytes()) && is_ref(to.as_bytes())
}
