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
        /// Running one, whatever it then changes.
        const COMMAND = 1 << 4;
    }
}

impl ChangeKinds {
    pub fn names(self) -> Vec<String> {
        Vec::from_iter(self.iter_names().map(|(name, _)| name.to_lowercase()))
    }
}

/// One value of `--ask`.
#[derive(Clone, Copy, Debug)]
pub struct Asked {
    pub kinds: ChangeKinds,
    /// A connection to a host that is not granted.
    pub net: bool,
}

impl FromStr for Asked {
    type Err = String;

    fn from_str(list: &str) -> Result<Asked, String> {
        let (mut kinds, mut net) = (ChangeKinds::empty(), false);
        for name in list.split(',') {
            kinds |= match &*name.trim().to_ascii_lowercase() {
                "delete" => ChangeKinds::DELETE,
                "rename" => ChangeKinds::RENAME,
                "overwrite" => ChangeKinds::OVERWRITE,
                "change" => ChangeKinds::all() - ChangeKinds::COMMAND,
                "command" => ChangeKinds::COMMAND,
                "net" => {
                    net = true;
                    continue;
                }
                _ => {
                    let choices = "choose from delete,rename,overwrite,change,command,net";
                    return Err(format!("{name:.40?} cannot be asked about; {choices}"));
                }
            };
        }
        Ok(Asked { kinds, net })
    }
}

/// The form of tools' results.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ResultForm {
    /// Plain for the hosts that are known to need it.
    #[default]
    Auto,
    Plain,
    Structured,
}

impl FromStr for ResultForm {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<ResultForm, &'static str> {
        match name {
            "auto" => Ok(ResultForm::Auto),
            "plain" => Ok(ResultForm::Plain),
            "structured" => Ok(ResultForm::Structured),
            _ => Err("choose auto, plain or structured"),
        }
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
    /// Every search reads every file.
    pub no_index: bool,
    /// A client's roots narrow the policy.
    pub confine_roots: bool,
    pub results: ResultForm,
    /// The user chose the size of a reply, so a host's own does not apply.
    pub names_max_output: bool,
    /// The peer is one of a gateway's users, who share the Unix account and may share folders.
    pub is_guest: bool,
}

/// Where a policy came from, for the log. Nothing is decided by it.
#[derive(Clone, Debug, Default)]
pub struct Written {
    pub deny: Vec<String>,
    pub protect: Vec<String>,
    pub writable_extensions: Option<Vec<String>>,
    pub profiles: Vec<String>,
    pub ceilings: Vec<WrittenCeiling>,
    /// Without the values of variables and headers, which may be secrets.
    pub server_flags: Vec<String>,
    pub gateway_user: Option<String>,
    /// The name of the file that passes from one of that user's sessions to the next.
    pub gateway_state: Option<String>,
}

#[derive(Clone, Debug)]
pub struct WrittenCeiling {
    pub file: Option<crate::policy::AbsPath>,
    pub deny: Vec<String>,
    pub protect: Vec<String>,
}
