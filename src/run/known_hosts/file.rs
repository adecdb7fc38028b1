//! What a file in `files/` says. Paths start at a home folder.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use super::settings::Settings;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KnownHost {
    /// That of its file, and of its program.
    #[serde(skip)]
    pub name: &'static str,
    /// Where an administrator configures it. It may read them.
    pub system_folders: Vec<String>,
    pub flags: Flags,
    pub variables: Variables,
    pub settings: Settings,
    pub home: Home,
    pub user: User,
    pub network: Network,
    /// It uses the first that is chosen.
    pub models: Vec<ModelService>,
    /// Its model service is named as Codex does it: by `-c`, or in `config.toml`.
    pub has_codex_providers: bool,
}

impl KnownHost {
    pub fn write_settings(&self, home: &Path, defaults: Option<&Value>) -> io::Result<()> {
        self.settings.write(home, defaults)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Flags {
    pub added: Vec<String>,
    /// Flags that take JSON, or a file of it. Ours is merged over the user's.
    pub merged: BTreeMap<String, Value>,
    /// Flags that take permission rules, in all the words up to the next flag.
    pub with_rules: Vec<String>,
    pub own_sandbox: Option<SandboxFlag>,
}

/// The flag that chooses a mode of its own sandbox, which cannot start inside ours.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SandboxFlag {
    pub names: Vec<String>,
    /// The mode that ours stands in for.
    pub like_ours: String,
    pub off: String,
}

/// In `passed`, a last `*` stands for the rest of a name.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Variables {
    /// Those that it documents. It gets all but the secrets, which are named at the start.
    pub passed: Vec<String>,
    /// Secrets that their names do not give away, and what is of no use without one.
    pub withheld: Vec<String>,
    /// They move its folders, and it has a home of its own.
    pub replaced: Vec<String>,
    /// They are set to its temporary folder.
    pub temp: Vec<String>,
    pub set: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Network {
    /// Its other model services, which take a login.
    pub models_with_login: Vec<String>,
    /// Where a login is made and refreshed.
    pub logins: Vec<String>,
    /// It does without these, so they are refused without a question.
    pub telemetry: Vec<String>,
    /// It tries these once as it starts, but real work needs them too. So only the first refusal has no question.
    pub tried_at_start: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModelService {
    /// Variables that must all be set: `NAME=VALUE`, or `NAME` for any value but a no.
    pub chosen_by: Option<String>,
    /// The vendor's base URL, in which `{region}` is filled in.
    pub url: String,
    pub region: Option<Region>,
    /// The variable that holds another base URL.
    pub url_variable: Option<String>,
    /// Each key's variable, and the header that carries it.
    pub keys: Vec<(String, String)>,
    /// It holds further headers, one on a line.
    pub headers_variable: Option<String>,
    pub signing: Option<Signing>,
    /// When the relay stands in for it: variables, and defaults for the host's settings.
    pub relayed_variables: BTreeMap<String, String>,
    pub relayed_settings: Option<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Region {
    /// The first that is set counts.
    pub variables: Vec<String>,
    pub usual: String,
    /// For the regions whose URL has another form.
    pub urls: BTreeMap<String, String>,
}

/// What the host uses without a key. It computes with these credentials, so no placeholder serves.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Signing {
    pub variables: Vec<String>,
    /// One variable, as in `chosen_by`. A gateway then signs for it.
    pub skipped_by: Option<String>,
    /// Where it trades them for a token.
    pub hosts: Vec<String>,
}

/// What in its home belongs to all projects, and what to one.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Home {
    /// All projects share these. `FILE#KEY` is one key of a JSON file.
    pub logins: Vec<String>,
    /// Defaults for its settings, without which it would ask for a login that it has.
    pub settings_with_login: Option<serde_json::Value>,
    /// The first that matches a path counts.
    pub history: Vec<History>,
}

/// What a project gets from the home that all once shared only if it is the owner.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct History {
    /// Each name can have one `*`.
    pub paths: Vec<String>,
    #[serde(default)]
    pub owner: Owner,
}

/// Where the project's path is found.
#[derive(Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Owner {
    #[default]
    Unknown,
    /// In the name, with a dash for all but letters and digits.
    DashedName,
    /// In this file of the folder.
    File(String),
    /// At this JSON pointer in the first line.
    FirstLine(String),
    /// At this JSON pointer, for each line by itself.
    EachLine(String),
    /// In the keys of these tables of a JSON file, for each entry by itself.
    KeysOf(Vec<String>),
}

/// The user's own files, which are copied into the host's home at each start.
///
/// Files are named from a home folder, and a last name may have one `*`. Settings are named by their
/// keys, joined with `/`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct User {
    /// The folder that the variable `moved_by` stands for.
    pub folder: String,
    pub moved_by: Option<String>,
    /// Instructions, skills and scripts.
    pub carried: Vec<String>,
    /// The same, but the host does not start if one of them cannot be copied.
    pub rule_files: Vec<String>,
    pub settings: Vec<UserSettings>,
    /// Those that the host reads in place: from the working folder, or absolute.
    pub other_settings: Vec<String>,
    /// With this variable set, it does not read them.
    pub other_settings_off_by: Option<String>,
    /// The key of a table of MCP servers.
    pub servers: String,
    /// Keys, at any depth, that hold permission rules.
    pub rules: Vec<String>,
    /// How a rule names the home folder, and how it would name `{home}`, which is the user's.
    pub home_in_rules: Vec<(String, String)>,
    /// Lists in `other_settings` that only forbid. Rules there get a twin for the user's home too.
    pub forbidding: Vec<String>,
    /// Where the last rule that matches decides, a twin must have its rule's place. So a table of
    /// rules in `other_settings` that needs one is added whole to this file, the last of the user's.
    pub ordered_rules_in: Option<String>,
    /// Settings that switch rules off. Only the user's own word counts.
    pub never_kept: Vec<String>,
    /// Settings that cannot work inside: they are left out and named. `KEY=VALUE` is for one value.
    pub unusable: Vec<String>,
    /// The key of the settings whose secrets the relay sends, so that their loss is not named.
    pub relayed: Option<String>,
}

impl User {
    /// `~` is another folder inside, so a rule that names it needs a twin for the user's own.
    pub fn twin(&self, rule: &str, real_home: &str) -> Option<String> {
        self.home_in_rules.iter().find_map(|(short, whole)| {
            let rest = rule.strip_prefix(short)?;
            Some(whole.replace("{home}", real_home) + rest)
        })
    }
}

/// A file of TOML, or else of JSON with comments.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct UserSettings {
    pub file: String,
    /// If not empty, only these carry over. `{project}` is the working folder, or one above it.
    pub only: Vec<String>,
}
