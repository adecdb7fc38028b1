//! The parts of a policy that are not about paths.

use std::str::FromStr;
use std::time::Duration;

/// Kinds of change. A change is of one or more, and `--ask` names those to hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Kinds(u8);

impl Kinds {
    pub const NONE: Kinds = Kinds(0);
    pub const ADD: Kinds = Kinds(1);
    pub const DELETE: Kinds = Kinds(1 << 1);
    pub const RENAME: Kinds = Kinds(1 << 2);
    pub const OVERWRITE: Kinds = Kinds(1 << 3);
    pub const ANY: Kinds = Kinds(0b1111);

    pub const fn with(self, other: Kinds) -> Kinds {
        Kinds(self.0 | other.0)
    }

    pub const fn has_any(self, other: Kinds) -> bool {
        self.0 & other.0 != 0
    }
}

impl FromStr for Kinds {
    type Err = String;

    fn from_str(list: &str) -> Result<Kinds, String> {
        list.split(',').try_fold(Kinds::NONE, |all, name| match &*name.trim().to_ascii_lowercase() {
            "delete" => Ok(all.with(Kinds::DELETE)),
            "rename" => Ok(all.with(Kinds::RENAME)),
            "overwrite" => Ok(all.with(Kinds::OVERWRITE)),
            "change" => Ok(Kinds::ANY),
            _ => Err(format!(
                "{name:.40?} is not a kind of change; choose from delete,rename,overwrite,change"
            )),
        })
    }
}

#[derive(Clone, Debug, Default)]
pub struct Conduct {
    pub ask: Kinds,
    /// How long grants last.
    pub lifetime: Option<Duration>,
    /// `None` offers every tool that the paths allow.
    pub tools: Option<Vec<String>>,
    /// A host's dialog does not count as the user.
    pub terminal_only: bool,
    pub refuse_hard_links: bool,
    pub suspend_on_alert: bool,
    pub journald: bool,
    /// The peer is one of a gateway's users, who share the Unix account and may share folders.
    pub is_guest: bool,
}
