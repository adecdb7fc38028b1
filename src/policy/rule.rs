//! A rule that refuses something, and how it is explained.

use std::fmt;

use super::path::AbsPath;
use super::patterns::Matched;
use crate::util::escape::Escaped;

/// A rule that keeps a path from being read or changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rule {
    OwnFiles,
    Deny(Matched),
    Protect(Matched),
    /// Holds the extensions that may be written.
    Extension(String),
    /// The rule on a link that leads here.
    Linked(AbsPath, Box<Rule>),
    /// Holds the folder that git takes for one.
    Repository(AbsPath),
    /// Holds the folder that would become one.
    NewRepository(AbsPath),
    /// Holds the folder that `core.hooksPath` names.
    GitHooks(AbsPath),
    GitConfig,
    /// grantfs itself, or a launcher of it.
    Program,
    /// On another name of a blanked file.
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
            Rule::GitHooks(_) | Rule::GitConfig | Rule::Program => true,
            rule => matches!(rule, Rule::Protect(_) | Rule::Extension(_)),
        }
    }
}

/// Names the rule and what lifts it.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (flag, matched) = match self {
            Rule::OwnFiles => {
                return f.write_str("grantfs's own files are out of reach, whatever the policy");
            }
            Rule::Extension(list) => {
                return write!(
                    f,
                    "the profile's writable_extensions allow only: {}",
                    Escaped(list)
                );
            }
            Rule::Linked(link, rule) => {
                return write!(f, "the link {link} leads there, and {rule}");
            }
            Rule::Repository(folder) => {
                let way = format!("the user can open it with --write {folder}");
                return write!(
                    f,
                    "{folder} is a git repository, whose settings run programs; {way}"
                );
            }
            Rule::NewRepository(folder) => {
                return write!(
                    f,
                    "{folder} would become a git repository (HEAD, with objects and refs or with \
                     commondir), whose settings run programs; use another name"
                );
            }
            Rule::GitHooks(folder) => {
                let way = "the user can open a hook or its folder by naming it with --write";
                return write!(
                    f,
                    "git runs the hooks in {folder}, which core.hooksPath names; {way}"
                );
            }
            Rule::GitConfig => {
                return f.write_str(
                    "git reads settings from there, which can run programs; the user can open \
                     the file by naming it with --write",
                );
            }
            Rule::Program => {
                return f
                    .write_str("a host starts grantfs from there, so only the user can change it");
            }
            Rule::Credential => {
                return f.write_str(
                    "the file holds a credential, which cannot be blanked under this name; the \
                     user can open it by naming it with --read or --write",
                );
            }
            Rule::Deny(matched) => ("deny", matched),
            Rule::Protect(matched) => ("protect", matched),
        };
        match matched {
            Matched::Builtin(text) => {
                // The user's pattern of several parts holds only at the top, unless it says
                // otherwise.
                let anywhere = if text.contains('/') && !text.starts_with('~') {
                    "**/"
                } else {
                    ""
                };
                let way = format!("the user can lift it with --{flag} '!{anywhere}{text}'");
                write!(f, "the built-in {flag} pattern {text} applies; {way}")
            }
            Matched::System(text) => {
                write!(
                    f,
                    "the system's policy has the {flag} pattern {}, which nothing lifts",
                    Escaped(text)
                )
            }
            Matched::User(text) => {
                write!(
                    f,
                    "the rule --{flag} '{}' applies; only the user can remove it",
                    Escaped(text)
                )
            }
        }
    }
}
