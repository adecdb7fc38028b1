//! A rule that refuses something, and how it is explained.

use super::path::AbsPath;
use super::patterns::Matched;
use crate::util::escape::Escaped;

/// A rule that keeps a path from being read or changed. Its text names it and what lifts it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rule {
    #[error("grantfs's own files are out of reach, whatever the policy")]
    OwnFiles,
    #[error("{}", explain("deny", .0))]
    Deny(Matched),
    #[error("{}", explain("protect", .0))]
    Protect(Matched),
    #[error("the profile's writable_extensions allow only: {}", Escaped(.0))]
    Extension(String),
    #[error("the link {0} leads there, and {1}")]
    Linked(AbsPath, Box<Rule>),
    #[error(
        "{0} is a git repository, whose settings run programs; the user can open it with --write {0}"
    )]
    Repository(AbsPath),
    #[error(
        "{0} would become a git repository (HEAD, with objects and refs or with commondir), whose \
         settings run programs; use another name"
    )]
    NewRepository(AbsPath),
    #[error(
        "git runs the hooks in {0}, which core.hooksPath names; the user can open a hook or its \
         folder by naming it with --write"
    )]
    GitHooks(AbsPath),
    #[error(
        "git reads settings from there, which can run programs; the user can open the file by \
         naming it with --write"
    )]
    GitConfig,
    #[error(
        "{0} is a remote's path, and a push runs the hooks of the repository that it leads to; the \
         user can remove that remote, or open the path by naming it with --write"
    )]
    GitRemote(AbsPath),
    /// grantfs itself, or a launcher of it.
    #[error("a host starts grantfs from there, so only the user can change it")]
    Program,
    /// On another name of a blanked file.
    #[error(
        "the file holds a credential, which cannot be blanked under this name; the user can open \
         it by naming it with --read or --write"
    )]
    Credential,
}

impl Rule {
    pub(super) fn by_way_of(self, link: &AbsPath) -> Rule {
        match self {
            Rule::OwnFiles | Rule::Linked(..) => self,
            rule => Rule::Linked(link.clone(), Box::new(rule)),
        }
    }

    /// Whether the path may still be seen and read.
    pub fn only_forbids_changes(&self) -> bool {
        match self {
            Rule::Linked(_, rule) => rule.only_forbids_changes(),
            Rule::Repository(_) | Rule::NewRepository(_) => true,
            Rule::GitHooks(_) | Rule::GitConfig | Rule::GitRemote(_) | Rule::Program => true,
            rule => matches!(rule, Rule::Protect(_) | Rule::Extension(_)),
        }
    }
}

fn explain(flag: &str, matched: &Matched) -> String {
    match matched {
        Matched::Builtin(text) => {
            // The user's pattern of several parts holds only at the top, unless it says otherwise.
            let has_parts = text.contains('/') && !text.starts_with('~');
            let anywhere = if has_parts { "**/" } else { "" };
            let way = format!("the user can lift it with --{flag} '!{anywhere}{text}'");
            format!("the built-in {flag} pattern {text} applies; {way}")
        }
        Matched::System(text) => {
            let text = Escaped(text);
            format!("the system's policy has the {flag} pattern {text}, which nothing lifts")
        }
        Matched::User(text) => {
            let text = Escaped(text);
            format!("the rule --{flag} '{text}' applies; only the user can remove it")
        }
    }
}

/// A path that no pattern names, but from which git or a host runs programs. It must not change,
/// with all that is beneath it.
#[derive(Clone, Debug, PartialEq)]
pub struct Executed {
    pub path: AbsPath,
    pub rule: Rule,
    /// The folders above it must stay where they are, too.
    pub is_pinned: bool,
}
