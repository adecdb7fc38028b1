//! Puts each refusal in words that name the cause and the way out.

use super::Use;
use crate::config::Policy;
use crate::credentials::MAX_BYTES;
use crate::gate::Objection;
use crate::policy::path::fold;
use crate::policy::patterns::Matched;
use crate::policy::{AbsPath, Ops, Reason, Rule};
use crate::run::advice::Refusal;
use crate::run::target::{Stop, Target};
use crate::util::escape::Escaped;
use crate::wire::Kind;

pub fn refused(path: &AbsPath, words: String) -> Stop {
    Refusal::Explained(path.clone(), words).into()
}

/// `rest` follows the path in the sentence.
pub fn off_limits(path: &AbsPath, rest: &str) -> Stop {
    refused(path, format!("{path} {rest}"))
}

/// `called` is the path that the call named. The objection may be to something in it.
pub fn objection(policy: &Policy, objection: Objection, called: &AbsPath) -> Stop {
    match objection {
        Objection::Failed(errno) => Stop::Failed(errno),
        Objection::Unblanks(path) => credential(policy, &path),
        Objection::Matcher(path) => off_limits(&path, "is off limits: a built-in pattern applies"),
        Objection::ShortName => off_limits(called, "goes by a short name; use the full one"),
        Objection::Policy(path, ops, reason) => match *reason {
            Reason::NotGranted => not_granted(policy, &path, ops),
            // A hidden name stays hidden, even in the refusal.
            Reason::Rule(rule) if called.strictly_covers(&path) && !rule.only_forbids_changes() => {
                refused(called, Reason::HoldsHidden(rule).explain(called))
            }
            reason => refused(&path, reason.explain(&path)),
        },
    }
}

/// The operation that a use needs.
pub fn needed(target: &Target, wanted: Use) -> Ops {
    match wanted {
        Use::Read if target.kind() == Some(Kind::Folder) => Ops::LIST,
        Use::Read | Use::Execute => Ops::READ,
        Use::Watch => Ops::WATCH,
        Use::Write | Use::SetAttributes => Ops::WRITE,
        Use::Create(_) => Ops::CREATE,
        Use::Remove => Ops::DELETE,
    }
}

/// For a path of the policy.
pub fn not_granted(policy: &Policy, path: &AbsPath, ops: Ops) -> Stop {
    let way_out = if policy.forbidden.intersects(ops) {
        "the profile, the system's policy or --read-only forbids it"
    } else if policy
        .brought_at(path)
        .is_some_and(|it| !it.approved.intersects(ops))
    {
        "a work tree's git folder allows no more than that work tree and the system's policy, and \
         a bare repository is read-only; the user can run this command"
    } else if policy.most_at(path, false).intersects(ops) {
        "access was revoked or has expired, or it is another name of a guarded file; the user can \
         check with `grantfs why`"
    } else if policy.askable_at(path).intersects(ops) {
        "ask the user for it with request_access"
    } else if ops.intersects(Ops::CHANGE) {
        "the user can allow that with --write"
    } else {
        "the user can allow that with --read"
    };
    refused(path, format!("{path} is not granted for {ops}; {way_out}"))
}

pub fn credential(policy: &Policy, path: &AbsPath) -> Stop {
    let way_out = match policy.rules.blanking(path) {
        Some(Rule::Deny(Matched::Builtin(_))) => format!("--deny '!{}'", Escaped(path.name())),
        _ => format!("--write {path}"),
    };
    let words = format!(
        "{path} holds a credential, which is shown blanked, so a command cannot change, move or \
         delete it; use edit_file, or the user can lift that with {way_out}"
    );
    refused(path, words)
}

pub fn too_large_to_blank(path: &AbsPath) -> Stop {
    let words = format!(
        "{path} may hold a credential, and is over {} MiB, too large to blank; the user can open \
         it by naming it with --read",
        MAX_BYTES >> 20
    );
    refused(path, words)
}

pub fn hard_link(path: &AbsPath) -> Stop {
    let words = format!(
        "the profile sets refuse_hard_links, so {path} cannot be used as one of a file's several \
         names; use a copy"
    );
    refused(path, words)
}

/// Files of variables, which loaders open if they exist, and in which `#` starts a comment.
fn holds_variables(name: &[u8]) -> bool {
    let name = fold(name);
    let starts: [&[u8]; 5] = [b".env.", b".env-", b".env_", b".dev.vars", b".flaskenv"];
    name.ends_with(b".env") || starts.iter().any(|start| name.starts_with(start))
}

/// The line that is served in place of a hidden file of variables. A loader dies of `EACCES`.
pub fn comment_for(objection: &Objection, target: &Target) -> Option<String> {
    let Objection::Policy(_, _, reason) = objection else {
        return None;
    };
    let Reason::Rule(rule @ (Rule::Deny(_) | Rule::Linked(..))) = &**reason else {
        return None;
    };
    let is_file = target.kind()? == Kind::File;
    let link_name = match rule {
        Rule::Linked(link, _) => link.name(),
        _ => b"",
    };
    let is_loaded = holds_variables(target.path.name()) || holds_variables(link_name);
    (is_file && is_loaded).then(|| format!("# This file is hidden by grantfs: {rule}\n"))
}
