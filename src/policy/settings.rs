//! The parts of a policy that are not about paths.

use std::str::FromStr;
use std::time::Duration;

bitflags::bitflags! {
    /// Kinds of change. A change is of one or more, and `--ask` names those to hold.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct ChangeKinds: u8 {
        const ADD = 1;
        const DELETE = 1 << 1;
        const RENAME = 1 << 2;
        const OVERWRITE = 1 << 3;
    }
}

impl FromStr for ChangeKinds {
    type Err = String;

    fn from_str(list: &str) -> Result<ChangeKinds, String> {
        let mut kinds = ChangeKinds::empty();
        for name in list.split(',') {
            kinds |= match &*name.trim().to_ascii_lowercase() {
                "delete" => ChangeKinds::DELETE,
                "rename" => ChangeKinds::RENAME,
                "overwrite" => ChangeKinds::OVERWRITE,
                "change" => ChangeKinds::all(),
                _ => {
                    let choices = "choose from delete,rename,overwrite,change";
                    return Err(format!("{name:.40?} is not a kind of change; {choices}"));
                }
            };
        }
        Ok(kinds)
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
