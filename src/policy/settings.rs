//! The parts of a policy that are not about paths.

use std::str::FromStr;
use std::time::Duration;

/// Kinds of change. A change is of one or more, and `--ask` names those to hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ChangeKinds(u8);

impl ChangeKinds {
    pub const NONE: ChangeKinds = ChangeKinds(0);
    pub const ADD: ChangeKinds = ChangeKinds(1);
    pub const DELETE: ChangeKinds = ChangeKinds(1 << 1);
    pub const RENAME: ChangeKinds = ChangeKinds(1 << 2);
    pub const OVERWRITE: ChangeKinds = ChangeKinds(1 << 3);
    pub const ANY: ChangeKinds = ChangeKinds(0b1111);

    pub const fn with(self, other: ChangeKinds) -> ChangeKinds {
        ChangeKinds(self.0 | other.0)
    }

    pub const fn has_any(self, other: ChangeKinds) -> bool {
        self.0 & other.0 != 0
    }
}

impl FromStr for ChangeKinds {
    type Err = String;

    fn from_str(list: &str) -> Result<ChangeKinds, String> {
        list.split(',').try_fold(ChangeKinds::NONE, |all, name| match &*name.trim().to_ascii_lowercase() {
            "delete" => Ok(all.with(ChangeKinds::DELETE)),
            "rename" => Ok(all.with(ChangeKinds::RENAME)),
            "overwrite" => Ok(all.with(ChangeKinds::OVERWRITE)),
            "change" => Ok(ChangeKinds::ANY),
            _ => Err(format!(
                "{name:.40?} is not a kind of change; choose from delete,rename,overwrite,change"
            )),
        })
    }
}

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub ask: ChangeKinds,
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
