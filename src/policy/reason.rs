//! Why the decision is no, and how to say it.

use super::{AbsPath, Restriction, Rule, Source};

/// Why `decide` refused.
#[derive(Clone, Debug, PartialEq)]
pub enum Reason {
    /// The grant does not cover the path or lacks the operation, or a restriction takes it away.
    NotGranted,
    Rule(Rule),
    /// The rule hides something in the tree.
    HoldsHidden(Rule),
    IsGrantedFolder,
    /// The rule needs the path to stay where it is.
    Pinned(Rule),
    /// The restriction is on the path, or beneath it.
    Holds(Restriction),
}

impl Reason {
    /// A sentence with the cause and, where there is one, the way out.
    pub fn explain(&self, path: &AbsPath) -> String {
        let why_it_stays = match self {
            Reason::NotGranted => return format!("{path} is not granted"),
            Reason::Rule(rule) if rule.only_forbids_changes() => {
                return format!("{path} may be read but not changed: {rule}");
            }
            Reason::Rule(rule) => return format!("{path} is off limits: {rule}"),
            Reason::HoldsHidden(rule) => {
                return format!("{path} holds something that is off limits: {rule}");
            }
            Reason::IsGrantedFolder => {
                "it is the granted folder itself; act on what is in it".into()
            }
            Reason::Pinned(rule) => rule.to_string(),
            Reason::Holds(Restriction { path, ops, source }) => match source {
                Source::Policy { .. } => {
                    format!("the policy names {path}, which must stay where it is")
                }
                Source::OutsideRoots | Source::ClientRoot => {
                    format!("{path} is one of the client's roots")
                }
                Source::Linked => {
                    "it holds another name of a guarded file, or what git's settings name".into()
                }
                Source::GivenBack => format!("the user has given back only {ops} on {path}"),
                Source::Revoked(reason) => format!("access to {path} was {reason}"),
            },
        };
        format!("{path} cannot be moved, deleted or replaced: {why_it_stays}")
    }
}
