//! Turns what the user wrote into a policy. Paths are looked up here, once.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Profile;
use super::ceiling;
use crate::config::dirs::{both_spellings, real};
use crate::config::executed::Repositories;
use crate::config::extra_access::Requested;
use crate::config::settings::Written;
use crate::config::{
    Aliases, Dirs, Limits, Policy, PolicyEntry, Settings, executed, hosts, server,
};
use crate::links::{guard_targets, trace};
use crate::policy::path::components;
use crate::policy::patterns::is_surely_absolute;
use crate::policy::rules::{RuleSources, Rules};
use crate::policy::{AbsPath, FileKind, Ops, Rule};
use crate::util::escape::Escaped;

/// A policy as written, before any path is looked up.
#[derive(Clone, Debug, Default)]
pub struct PolicyBuilder {
    pub allow: Vec<(PathBuf, Ops)>,
    pub roots: Vec<PathBuf>,
    /// Allowed nowhere, whatever else is written.
    pub forbidden: Ops,
    pub deny: Vec<String>,
    pub protect: Vec<String>,
    pub writable_extensions: Option<Vec<String>>,
    /// The profiles in use, which a session must not be able to rewrite.
    pub own_files: Vec<PathBuf>,
    pub no_sync: bool,
    pub settings: Settings,
    pub limits: Limits,
    pub server: server::Bounds,
    pub extra_access: Requested,
    pub hosts: hosts::Requested,
    /// A proxied server has paths of its own, so the policy needs none.
    pub may_be_empty: bool,
    /// The command accepts folders without a flag, so advice may suggest one.
    pub takes_dirs: bool,
}

/// The user's paths, as they were found on disk.
#[derive(Default)]
struct Paths {
    entries: Vec<PolicyEntry>,
    missing: Vec<PolicyEntry>,
    aliases: Aliases,
}

/// Why no policy could be built.
#[derive(Debug, thiserror::Error)]
pub enum PolicyError {
    /// The user wrote something wrong.
    #[error("{0}")]
    Invalid(String),
    /// It is well written, but nothing that it names can be used.
    #[error("{0}")]
    Unusable(String),
}

/// `path` made absolute by its spelling alone. Hosts start us without a shell, so `~` is ours to
/// expand.
pub fn absolute(path: &Path, home: Option<&AbsPath>) -> Result<PathBuf, String> {
    if path.as_os_str().is_empty() {
        return Err("a path is empty".into());
    }
    match (path.strip_prefix("~"), home) {
        (Ok(rest), Some(home)) => Ok(home.as_path().join(rest)),
        (Ok(_), None) => Err("there is no home folder for ~; set HOME".into()),
        (Err(_), _) => {
            std::path::absolute(path).map_err(|error| format!("no working directory: {error}"))
        }
    }
}

fn look_up(raw_path: &Path, is_guest: bool) -> Result<(AbsPath, bool), String> {
    let real = raw_path.canonicalize().map_err(|error| error.to_string())?;
    let metadata = real.metadata().map_err(|error| error.to_string())?;
    if !metadata.is_dir() && !metadata.is_file() {
        return Err("it is neither a folder nor a regular file".into());
    }
    let real = AbsPath::from_path(&real);
    // Another user of the folder above could have placed the link.
    if is_guest && real != AbsPath::from_path(raw_path) {
        return Err(format!(
            "it leads through a link to {real}; if that is meant, name it"
        ));
    }
    Ok((real, metadata.is_dir()))
}

/// Gives a pattern that is written as an absolute path the real spelling, which is what gets
/// matched.
fn respell(
    pattern: &str,
    home: Option<&AbsPath>,
    aliases: &Aliases,
    entries: &[PolicyEntry],
) -> Vec<String> {
    let (negation, body) = pattern.split_at(usize::from(pattern.starts_with('!')));
    let expanded = match (body.strip_prefix("~/"), home) {
        (Some(rest), Some(home)) => format!("{}/{rest}", real(home.as_path()).text()),
        _ => body.to_owned(),
    };
    let mut spellings = vec![format!("{negation}{expanded}")];
    if expanded.starts_with('/') {
        let raw_path = AbsPath::root().join(&expanded);
        let on_disk = is_surely_absolute(&expanded).then(|| real(raw_path.as_path()));
        let on_disk = on_disk.filter(|real| {
            let meets = |entry: &PolicyEntry| entry.covers(real) || real.covers(&entry.path);
            entries.iter().any(meets)
        });
        for real in on_disk.into_iter().chain([aliases.real(raw_path.clone())]) {
            if real != raw_path {
                spellings.push(format!("{negation}{}", real.text()));
            }
        }
    }
    spellings.dedup();
    spellings
}

/// `/data` means a name at the top of each folder. Where it also names a granted path, either may
/// be meant.
fn check_unambiguous(pattern: &str, entries: &[PolicyEntry]) -> Result<(), String> {
    let top = AbsPath::root().join(pattern);
    let text = Escaped(pattern.trim_end_matches('/'));
    let is_one_name = pattern.starts_with('/') && components(pattern.as_bytes()).count() == 1;
    let is_meant = |entry: &&PolicyEntry| is_one_name && top.covers(&entry.path);
    match entries.iter().find(is_meant) {
        None => Ok(()),
        Some(entry) => Err(format!(
            "the pattern {text} could mean all of {}, or a name in it; write {text}/** or .{text}",
            entry.path
        )),
    }
}

fn protect_executed(
    rules: &mut Rules,
    entries: &[PolicyEntry],
    home: Option<&AbsPath>,
) -> Repositories {
    let may_change = |entry: &&PolicyEntry| entry.ceiling().intersects(Ops::CHANGE);
    let writable = Vec::from_iter(entries.iter().filter(may_change));
    if writable.is_empty() {
        return Repositories::default();
    }
    let folders = writable.iter().filter(|entry| entry.is_folder);
    let tops = Vec::from_iter(folders.map(|entry| entry.path.clone()));
    let is_in_reach = |path: &AbsPath| writable.iter().any(|entry| entry.path.covers_loosely(path));
    let (found, repositories) = executed::find(&tops, home);
    rules.protect_executed(found.into_iter().filter(|found| is_in_reach(&found.path)));
    repositories
}

impl PolicyBuilder {
    pub fn forbid_beyond(&mut self, allowed: Ops) {
        self.forbidden = self.forbidden.union(Ops::ALL.difference(allowed));
    }

    pub fn build(mut self, dirs: &Dirs, ceilings: &[Profile]) -> Result<Policy, PolicyError> {
        let is_empty = self.allow.is_empty() && self.roots.is_empty();
        if is_empty && !self.may_be_empty {
            let dir = if self.takes_dirs {
                "give a DIR, or "
            } else {
                ""
            };
            return Err(PolicyError::Invalid(format!(
                "the policy is empty: {dir}name a path with --read, --write, --allow or --root"
            )));
        }
        for ceiling in ceilings {
            ceiling::lower_settings(ceiling, &mut self);
        }
        let Paths {
            entries: named,
            mut missing,
            aliases,
        } = self.look_up_paths(dirs.home.as_ref())?;
        let mut entries = named.clone();
        for ceiling in ceilings {
            entries = ceiling::lower_entries(ceiling, entries);
        }
        let (rules, repositories) = self
            .rules(&named, &entries, &aliases, dirs, ceilings)
            .map_err(PolicyError::Invalid)?;
        missing.extend(ceilings.iter().flat_map(ceiling::missing_bounds));
        missing.retain(|narrower| {
            let is_narrowed = |entry: &PolicyEntry| !narrower.approved.contains(entry.ceiling());
            entries
                .iter()
                .any(|entry| entry.path.covers_loosely(&narrower.path) && is_narrowed(entry))
        });
        entries.retain(|entry| {
            let is_own = rules.denies_read(&entry.path, FileKind::Unknown) == Some(Rule::OwnFiles);
            if is_own {
                tracing::warn!("skipping {}: {}", entry.path, Rule::OwnFiles);
            }
            !is_own
        });
        if !is_empty && entries.iter().all(|entry| entry.ceiling().is_empty()) {
            let why = if entries.is_empty() {
                "none of the policy's paths can be used; check them"
            } else {
                "the policy's caps, such as --read-only, leave no operation allowed"
            };
            return Err(PolicyError::Unusable(why.into()));
        }
        let mut bounds = Vec::from_iter(ceilings.iter().map(ceiling::bounds));
        bounds.retain(|bounds| !bounds.is_empty());
        let own = self.own_paths(dirs);
        let written = Written {
            deny: self.deny,
            protect: self.protect,
            writable_extensions: self.writable_extensions,
            ceilings: ceilings.iter().map(ceiling::written).collect(),
            ..Written::default()
        };

        let mut policy = Policy {
            entries,
            missing,
            brought: Vec::new(),
            aliases,
            rules,
            repositories,
            own,
            forbidden: self.forbidden,
            settings: self.settings,
            limits: self.limits,
            sync: !self.no_sync,
            has_host: false,
            home: dirs.home.clone(),
            bounds,
            server: self.server,
            written,
            extra_access: Default::default(),
            hosts: Default::default(),
        };
        let extra_access = self.extra_access.check(&policy, dirs, ceilings);
        policy.extra_access = extra_access.map_err(PolicyError::Invalid)?;
        if policy.extra_access.offers_commands {
            let hosts = self.hosts.check(&policy, &named, dirs, ceilings);
            policy.hosts = hosts.map_err(PolicyError::Invalid)?;
        }
        policy.brought = super::linked::find(&policy);
        Ok(policy)
    }

    fn look_up_paths(&self, home: Option<&AbsPath>) -> Result<Paths, PolicyError> {
        let mut paths = Paths::default();
        let granted = self.allow.iter().map(|(path, ops)| (path, *ops, Ops::NONE));
        let roots = self.roots.iter().map(|path| (path, Ops::NONE, Ops::ALL));
        for (written, approved, askable) in granted.chain(roots) {
            let raw_path = absolute(written, home).map_err(PolicyError::Invalid)?;
            let approved = approved.difference(self.forbidden);
            let askable = askable.difference(self.forbidden);
            let entry = |path, is_folder| PolicyEntry::new(path, is_folder, approved, askable);
            let (path, is_folder) = match look_up(&raw_path, self.settings.is_guest) {
                Ok(found) => found,
                // Another user could take it away, and relative paths would then start in the next.
                Err(why) if self.settings.is_guest && paths.entries.is_empty() => {
                    let raw_path = AbsPath::from_path(&raw_path);
                    return Err(PolicyError::Unusable(format!(
                        "the first folder, {raw_path}, cannot be used: {why}"
                    )));
                }
                Err(why) => {
                    let shown = Escaped(raw_path.as_os_str().as_bytes());
                    tracing::warn!("skipping {shown}: {why}");
                    for path in trace(&raw_path) {
                        entry(path, true).merge_into(&mut paths.missing);
                    }
                    continue;
                }
            };
            // Otherwise the link could be deleted, and a folder that is not restricted made in its
            // place.
            for by_link in trace(&raw_path).into_iter().filter(|each| *each != path) {
                entry(by_link, true).merge_into(&mut paths.missing);
            }
            if !raw_path.iter().any(|part| part == "..") {
                let alias = AbsPath::from_path(&raw_path);
                paths.aliases.add(alias, path.clone());
            }
            entry(path, is_folder).merge_into(&mut paths.entries);
        }
        Ok(paths)
    }

    fn own_paths(&self, dirs: &Dirs) -> Vec<AbsPath> {
        let files = self.own_files.iter().flat_map(|file| both_spellings(file));
        dirs.own_folders().into_iter().chain(files).collect()
    }

    /// `named` are the user's own paths, and `entries` what the ceilings leave of them.
    fn rules(
        &self,
        named: &[PolicyEntry],
        entries: &[PolicyEntry],
        aliases: &Aliases,
        dirs: &Dirs,
        ceilings: &[Profile],
    ) -> Result<(Rules, Repositories), String> {
        for pattern in self.deny.iter().chain(&self.protect) {
            check_unambiguous(pattern, entries)?;
        }
        let respelled = |pattern: &String| respell(pattern, dirs.home.as_ref(), aliases, entries);
        let folders = |list: &[PolicyEntry]| Vec::from_iter(list.iter().map(PolicyEntry::folder));
        let of_ceiling = |ceiling: &Profile| {
            let [deny, protect] = [&ceiling.deny, &ceiling.protect]
                .map(|list| list.0.iter().flat_map(|each| respelled(&each.0)).collect());
            (deny, protect, folders(&ceiling::bounds(ceiling)))
        };
        let home = dirs.home.as_ref().map(|home| real(home.as_path()));
        let mut rules = Rules::new(RuleSources {
            deny: self.deny.iter().flat_map(respelled).collect(),
            protect: self.protect.iter().flat_map(respelled).collect(),
            anchors: [folders(named), folders(entries)].concat(),
            named: named.iter().map(|entry| entry.path.clone()).collect(),
            home: home.clone(),
            own: self.own_paths(dirs),
            writable_extensions: self.writable_extensions.clone(),
            ceilings: ceilings.iter().map(of_ceiling).collect(),
        })?;
        let repositories = protect_executed(&mut rules, entries, home.as_ref());
        let bounds = ceilings.iter().flat_map(ceiling::bounds);
        let all = named.iter().cloned().chain(bounds);
        let folders = all.filter(|entry| entry.is_folder);
        let mut tops: Vec<_> = folders.map(|entry| entry.path).chain(home).collect();
        tops.sort();
        tops.dedup();
        // Under a ceiling, --server-read is judged too, and it may name any path.
        let matters = |target: &AbsPath| {
            let meets = |entry: &PolicyEntry| {
                entry.path.covers_loosely(target) || target.covers(&entry.path)
            };
            !ceilings.is_empty() || entries.iter().any(meets)
        };
        guard_targets(&mut rules, &tops, matters);
        Ok((rules, repositories))
    }
}
