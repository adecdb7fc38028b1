//! From `--net`, `--net-deny` and their keys to a session's rules for hosts.

use super::values::{Denied, Wanted};
use super::{Dirs, Policy, PolicyEntry, Profile, remembered};
use crate::policy::hosts::{HostCeiling, HostPattern, HostRules};
use crate::policy::{AbsPath, Ops};

/// They go to the relay with each permit, which must fit in a packet.
const MAX_DENIED_ADDRESSES: usize = 256;

/// As the flags and profiles have it.
#[derive(Clone, Debug, Default)]
pub struct Requested {
    pub wanted: Vec<Wanted>,
    pub denied: Vec<Denied>,
    pub waits: bool,
}

fn patterns(list: &[Wanted]) -> impl Iterator<Item = &HostPattern> {
    list.iter().filter_map(|each| match each {
        Wanted::Host(pattern) => Some(pattern),
        Wanted::Packages => None,
    })
}

/// `None` if it allows every host.
fn bound(ceiling: &Profile) -> Option<HostCeiling> {
    let Some(list) = &ceiling.net else {
        return ceiling.forbids_command_net().then(HostCeiling::default);
    };
    Some(HostCeiling {
        hosts: patterns(&list.0).cloned().collect(),
        allows_packages: list.0.contains(&Wanted::Packages),
    })
}

/// The deepest folder that holds the working directory, or else the first. Writable ones go before
/// the rest, which several projects may share.
fn project(entries: &[PolicyEntry]) -> Option<AbsPath> {
    let mut folders = Vec::from_iter(entries.iter().filter(|entry| entry.is_folder).cloned());
    let is_writable = |entry: &PolicyEntry| entry.approved.intersects(Ops::CHANGE);
    if folders.iter().any(is_writable) {
        folders.retain(is_writable);
    }
    let working = std::env::current_dir().ok();
    let holding = working.and_then(|it| PolicyEntry::nearest(&folders, &AbsPath::from_path(&it)));
    let chosen = holding.map(|(_, entry)| entry).or(folders.first());
    chosen.map(|entry| entry.path.clone())
}

impl Requested {
    pub fn add(&mut self, profile: &Profile) {
        let wanted = profile.net.clone().unwrap_or_default();
        self.wanted.extend(wanted.0);
        self.add_restrictions(profile);
    }

    fn add_restrictions(&mut self, profile: &Profile) {
        self.denied.extend(profile.net_deny.0.clone());
        self.waits |= profile.asks_about_hosts();
    }

    /// The whole network passes by the relay, so nothing would enforce these.
    fn check_without_relay(&self) -> Result<(), String> {
        let flag = match self.denied.is_empty() {
            false => "--net-deny",
            true if self.waits => "--ask net",
            true => return Ok(()),
        };
        Err(format!(
            "--command-net gives the whole network, so {flag} would not hold; leave one out"
        ))
    }

    /// `named` are the user's own paths, before any ceiling.
    pub(super) fn check(
        mut self,
        policy: &Policy,
        named: &[PolicyEntry],
        dirs: &Dirs,
        ceilings: &[Profile],
    ) -> Result<HostRules, String> {
        if policy.extra_access.command.network {
            self.check_without_relay()?;
        }
        let project = project(named).filter(|_| !policy.settings.is_guest);
        if let Some(project) = &project {
            let file = remembered::file_of(project, dirs);
            self.wanted.extend(remembered::read(&file)?);
        }
        for ceiling in ceilings {
            self.add_restrictions(ceiling);
        }
        let addresses = self.denied.iter().flat_map(|each| each.0.host.addresses());
        if addresses.count() > MAX_DENIED_ADDRESSES {
            return Err(format!(
                "at most {MAX_DENIED_ADDRESSES} addresses can be denied; deny names, or grant less"
            ));
        }
        let mut rules = HostRules {
            denied: self.denied.into_iter().map(|each| each.0).collect(),
            ceilings: ceilings.iter().filter_map(bound).collect(),
            wants_packages: self.wanted.contains(&Wanted::Packages),
            waits: self.waits,
            project,
            ..HostRules::default()
        };
        for pattern in patterns(&self.wanted) {
            if pattern.host.is_loopback() && pattern.port.is_none() {
                tracing::warn!(
                    "--net {pattern} opens only ports 443 and 80; name another as in {pattern}:5432"
                );
            }
            rules.approve(pattern);
        }
        Ok(rules)
    }
}
