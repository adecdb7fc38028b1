//! A policy in TOML.

use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use toml::Spanned;

use super::document::Document;
use super::values::{Denied, Extension, Many, Pattern, Size, Span, Wanted};
use super::{PolicyBuilder, absolute};
use crate::config::Dirs;
use crate::config::limits::WrittenLimits;
use crate::config::settings::{Asked, ResultForm};
use crate::policy::Ops;
use crate::util::escape::Escaped;

const FORMAT_VERSION: usize = 1;
const MAX_BYTES: u64 = 1 << 20;

const BUILT_IN: [(&str, &str); 4] = [
    ("viewer", include_str!("built_in/viewer.toml")),
    ("editor", include_str!("built_in/editor.toml")),
    ("admin", include_str!("built_in/admin.toml")),
    ("hardened", include_str!("built_in/hardened.toml")),
];

/// A profile as its file has it: a user's policy, or the system's ceiling.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Profile {
    version: Option<Spanned<usize>>,
    extends: Option<Spanned<String>>,
    #[serde(alias = "read_only_dir", alias = "read-only-dir")]
    pub(super) read: Many<PathBuf>,
    pub(super) write: Many<PathBuf>,
    pub(super) allow: Many<(PathBuf, Ops)>,
    pub(super) root: Many<PathBuf>,
    operations: Option<Many<Ops>>,
    #[serde(alias = "read-only")]
    read_only: bool,
    pub(super) deny: Many<Pattern>,
    pub(super) protect: Many<Pattern>,
    ask: Many<Asked>,
    r#for: Option<Span>,
    #[serde(alias = "max-output")]
    max_output: Option<Size<1024, { 4 << 20 }>>,
    #[serde(alias = "confine-roots")]
    confine_roots: bool,
    #[serde(alias = "no-index")]
    no_index: bool,
    results: Option<ResultForm>,
    #[serde(alias = "no-sync")]
    pub(super) no_sync: Option<bool>,
    writable_extensions: Option<Many<Extension>>,
    tools: Option<Spanned<Many<String>>>,
    terminal_only: bool,
    refuse_hard_links: bool,
    suspend_on_alert: bool,
    journald: bool,
    #[serde(alias = "server-net")]
    server_net: Option<bool>,
    #[serde(alias = "no-server-sandbox")]
    pub(super) no_server_sandbox: Option<bool>,
    #[serde(alias = "server-write")]
    pub(super) server_write: Many<PathBuf>,
    commands: Option<bool>,
    #[serde(alias = "command-read")]
    pub(super) command_read: Many<PathBuf>,
    #[serde(alias = "command-write")]
    pub(super) command_write: Many<PathBuf>,
    #[serde(alias = "command-net")]
    command_net: Option<bool>,
    #[serde(alias = "command-env")]
    pub(super) command_env: Option<Many<String>>,
    pub(super) net: Option<Many<Wanted>>,
    #[serde(alias = "net-deny")]
    pub(super) net_deny: Many<Denied>,
    pub(super) limits: WrittenLimits,
    #[serde(skip)]
    pub(super) base: Option<Box<Profile>>,
    #[serde(skip)]
    pub file: Option<PathBuf>,
}

fn built_in(name: &str) -> Option<Result<Profile, String>> {
    let (name, text) = BUILT_IN.iter().find(|(known, _)| *known == name)?;
    Some(Profile::parse(text.as_bytes(), name, &[]))
}

/// Keeps what is in both lists. `None` is everything.
fn intersect(ours: &mut Option<Vec<String>>, theirs: Vec<String>) {
    match ours {
        Some(ours) => ours.retain(|name| theirs.contains(name)),
        None => *ours = Some(theirs),
    }
}

impl Profile {
    /// A built-in profile, one in the user's configuration folder, or a file. `tools` are the names
    /// that exist.
    pub fn find(name: &Path, dirs: &Dirs, tools: &[&str]) -> Result<Profile, String> {
        let plain = name
            .to_str()
            .filter(|name| !name.contains('/') && !name.ends_with(".toml"));
        if let Some(profile) = plain.and_then(built_in) {
            return profile;
        }
        let as_given = absolute(name, dirs.home.as_ref())?;
        let configured = match plain {
            Some(name) => dirs.config.join(format!("{name}.toml")),
            None => dirs.config.join(name),
        };
        // A bare name is never looked for in the working directory, where an agent could have
        // planted it.
        let file = if plain.is_some() || !as_given.exists() && configured.exists() {
            configured
        } else {
            as_given
        };
        let known = "the built-in ones are viewer, editor, admin and hardened";
        let missing = || format!("there is no profile {}; {known}", file.display());
        Profile::load(&file, dirs, tools)?.ok_or_else(missing)
    }

    /// `None` only if the file does not exist. Relative paths in it start at its folder.
    pub fn load(file: &Path, dirs: &Dirs, tools: &[&str]) -> Result<Option<Profile>, String> {
        let name = Escaped(file.as_os_str().as_encoded_bytes()).to_string();
        let mut bytes = Vec::new();
        let opened = std::fs::File::open(file);
        match opened.and_then(|opened| opened.take(MAX_BYTES).read_to_end(&mut bytes)) {
            Err(error)
                if error.kind() == ErrorKind::NotFound && file.symlink_metadata().is_err() =>
            {
                return Ok(None);
            }
            Err(error) => return Err(format!("cannot read {name}: {error}")),
            Ok(length) if length as u64 == MAX_BYTES => {
                return Err(format!("{name} is too large to be a profile"));
            }
            Ok(_) => {}
        }
        let mut profile = Profile::parse(&bytes, &name, tools)?;
        let lists = [
            &mut profile.read,
            &mut profile.write,
            &mut profile.root,
            &mut profile.command_read,
            &mut profile.command_write,
            &mut profile.server_write,
        ]
        .into_iter()
        .flat_map(|list| &mut list.0);
        for path in lists.chain(profile.allow.0.iter_mut().map(|(path, _)| path)) {
            let folder = file
                .parent()
                .filter(|_| !path.starts_with("~"))
                .unwrap_or(Path::new(""));
            *path = absolute(&folder.join(&*path), dirs.home.as_ref())?;
        }
        profile.file = Some(file.into());
        Ok(Some(profile))
    }

    pub fn parse(bytes: &[u8], name: &str, tools: &[&str]) -> Result<Profile, String> {
        let (document, mut profile) = Document::read::<Profile>(bytes, name)?;
        if let Some(version) = &profile.version {
            document.check_version(version, FORMAT_VERSION)?;
        }
        if let Some(list) = &profile.tools {
            let mut named = list.get_ref().0.iter();
            if let Some(unknown) = named.find(|tool| !tools.contains(&tool.as_str())) {
                let known = tools.join(", ");
                let message = format!("there is no tool {unknown:?}; choose from {known}");
                return Err(document.fault(list.span().start, "tools", &message));
            }
        }
        if let Some(base) = &profile.extends {
            let Some(found) = built_in(base.get_ref()) else {
                let advice = "choose viewer, editor, admin or hardened";
                return Err(document.fault(base.span().start, "extends", advice));
            };
            profile.base = Some(Box::new(found?));
        }
        profile.limits.output_bytes = profile.max_output.or(profile.limits.output_bytes);
        Ok(profile)
    }

    pub(super) fn granted(&self) -> impl Iterator<Item = (PathBuf, Ops)> {
        let with =
            |paths: &Many<PathBuf>, ops| paths.0.clone().into_iter().map(move |path| (path, ops));
        with(&self.write, Ops::ALL)
            .chain(with(&self.read, Ops::VIEW))
            .chain(self.allow.0.clone())
    }

    pub(super) fn forbids_command_net(&self) -> bool {
        self.command_net.or(self.server_net) == Some(false)
    }

    pub(super) fn asks_about_hosts(&self) -> bool {
        self.ask.0.iter().any(|asked| asked.net)
    }

    /// Whether, as a ceiling, it has a rule for hosts that `--command-net` would get round.
    pub(super) fn needs_relay(&self) -> bool {
        let has_rule = self.net.is_some() || !self.net_deny.0.is_empty() || self.asks_about_hosts();
        has_rule && self.command_net != Some(true)
    }

    /// Adds the profile to `builder`.
    pub fn apply(&self, builder: &mut PolicyBuilder) {
        if let Some(base) = &self.base {
            base.apply(builder);
        }
        builder.allow.extend(self.granted());
        builder.roots.extend(self.root.0.clone());
        let text = |pattern: &Pattern| pattern.0.clone();
        builder.deny.extend(self.deny.0.iter().map(text));
        builder.protect.extend(self.protect.0.iter().map(text));
        builder.no_sync = self.no_sync.unwrap_or(builder.no_sync);
        let extra = &mut builder.extra_access;
        extra.commands |= self.commands == Some(true);
        extra.command_net |= self.command_net == Some(true);
        extra.command_read.extend(self.command_read.0.clone());
        extra.command_write.extend(self.command_write.0.clone());
        extra.server_write.extend(self.server_write.0.clone());
        let variables = self.command_env.clone().unwrap_or_default();
        extra.command_env.extend(variables.0);
        builder.hosts.add(self);
        builder.limits.set(&self.limits);
        builder.settings.names_max_output |= self.limits.output_bytes.is_some();
        self.restrict(builder);
    }

    /// The settings that can only narrow, and so mean the same in a profile and in a ceiling.
    pub(super) fn restrict(&self, builder: &mut PolicyBuilder) {
        if let Some(named) = &self.operations {
            builder.forbid_beyond(named.0.iter().copied().collect());
        }
        builder.forbid_beyond(if self.read_only { Ops::VIEW } else { Ops::ALL });
        builder.own_files.extend(self.file.clone());
        builder.server.forbids_network |= self.server_net == Some(false);
        builder.server.needs_sandbox |= self.no_server_sandbox == Some(false);
        builder.extra_access.forbids_commands |= self.commands == Some(false);
        builder.extra_access.forbids_command_net |= self.forbids_command_net();
        if let Some(list) = &self.writable_extensions {
            let extensions = list.0.iter().map(|each| each.0.clone()).collect();
            intersect(&mut builder.writable_extensions, extensions);
        }

        let settings = &mut builder.settings;
        if let Some(tools) = &self.tools {
            intersect(&mut settings.tools, tools.get_ref().0.clone());
        }
        settings
            .ask
            .extend(self.ask.0.iter().map(|asked| asked.kinds));
        if let Some(Span(lifetime)) = self.r#for {
            settings.lifetime = Some(settings.lifetime.unwrap_or(lifetime).min(lifetime));
        }
        settings.terminal_only |= self.terminal_only;
        settings.refuse_hard_links |= self.refuse_hard_links;
        settings.suspend_on_alert |= self.suspend_on_alert;
        settings.journald |= self.journald;
        settings.no_index |= self.no_index;
        settings.confine_roots |= self.confine_roots;
        settings.results = self.results.unwrap_or(settings.results);
    }
}
