//! What a session's flags, profiles and ceilings say of hosts.

use std::net::IpAddr;

use super::name::Endpoint;
use super::pattern::HostPattern;
use crate::policy::path::AbsPath;

#[derive(Clone, Debug, Default)]
pub struct HostRules {
    pub approved: Vec<HostPattern>,
    /// The user's own settings named these, so they may have private addresses.
    pub may_be_private: Vec<HostPattern>,
    /// Refused without a question. One without a port holds for every port.
    pub denied: Vec<HostPattern>,
    /// A host must be in all of them.
    pub ceilings: Vec<HostCeiling>,
    /// Where the relay takes a known host's requests, with its key. They give no tunnel.
    pub services: Vec<HostPattern>,
    /// Tunnels for a known host alone.
    pub logins: Vec<HostPattern>,
    /// A known host's telemetry, which is refused without a question unless it is granted.
    pub unasked: Vec<HostPattern>,
    /// The same, for a known host's first connection only.
    pub unasked_once: Vec<HostPattern>,
    /// `--net @packages`.
    pub wants_packages: bool,
    /// `--ask net`.
    pub waits: bool,
    /// The folder for which hosts are remembered. A gateway's user has none.
    pub project: Option<AbsPath>,
}

/// The most that one ceiling allows.
#[derive(Clone, Debug, Default)]
pub struct HostCeiling {
    pub hosts: Vec<HostPattern>,
    /// Its list has `@packages`.
    pub allows_packages: bool,
}

impl HostCeiling {
    fn allows(&self, pattern: &HostPattern) -> bool {
        let mut around = self.hosts.iter().filter(|it| it.contains_hosts(pattern));
        around.any(|it| it.overlap(pattern).is_some())
    }

    fn refusal(&self) -> String {
        let allowed = match self.hosts.is_empty() && !self.allows_packages {
            true => "allows no host",
            false => "does not have it in `net`",
        };
        format!("the system's policy {allowed}; ask the administrator")
    }
}

impl HostRules {
    /// Why no grant or answer can open `endpoint`.
    pub fn forbids(&self, endpoint: &Endpoint) -> Option<String> {
        self.forbids_pattern(&HostPattern::exactly(endpoint))
    }

    /// Why it cannot be granted. If it can, `forbids` may still hold for a part of it.
    pub fn forbids_pattern(&self, pattern: &HostPattern) -> Option<String> {
        for denial in &self.denied {
            let has_port = denial.port.is_none() || denial.port == pattern.port;
            if has_port && denial.contains_hosts(pattern) {
                return Some(format!("--net-deny {denial} denies it"));
            }
        }
        let lacking = self.ceilings.iter().find(|it| !it.allows(pattern));
        lacking.map(HostCeiling::refusal)
    }

    pub fn denied_addresses(&self, port: u16) -> Vec<IpAddr> {
        let denials = self.denied.iter();
        let on_port = denials.filter(|denial| denial.port.is_none_or(|it| it == port));
        on_port.flat_map(|denial| denial.host.addresses()).collect()
    }

    /// Whether it can be granted. If not, the user is warned.
    fn admits(&self, pattern: &HostPattern) -> bool {
        let objection = self.forbids_pattern(pattern);
        if let Some(why) = &objection {
            tracing::warn!("skipping the host {pattern}: {why}");
        }
        objection.is_none()
    }

    /// Pre-approves what the ceilings leave of `wanted`.
    pub fn approve(&mut self, wanted: &HostPattern) {
        let mut parts = vec![wanted.clone()];
        for ceiling in &self.ceilings {
            let mut left = Vec::new();
            for part in &parts {
                left.extend(ceiling.hosts.iter().filter_map(|it| part.overlap(it)));
            }
            parts = left;
        }
        if parts.is_empty() {
            self.admits(wanted);
        } else if parts.contains(wanted) {
            parts = vec![wanted.clone()];
        } else {
            let left = Vec::from_iter(parts.iter().map(HostPattern::to_string)).join(", ");
            tracing::warn!("of {wanted}, the system's policy allows only {left}");
        }
        for part in parts {
            if !self.approved.contains(&part) && self.admits(&part) {
                self.approved.push(part);
            }
        }
    }

    /// Pre-approves one of the registries that `@packages` stands for.
    pub fn approve_registry(&mut self, registry: &HostPattern) {
        for ceiling in self.ceilings.iter_mut().filter(|it| it.allows_packages) {
            ceiling.hosts.push(registry.clone());
        }
        self.approve(registry);
    }
}
