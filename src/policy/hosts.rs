//! Hosts on the network, and the patterns that grant or deny them.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum HostName {
    /// In lower-case ASCII, without a last dot.
    Name(String),
    Address(IpAddr),
}

/// Where a connection is to go.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Endpoint {
    pub host: HostName,
    pub port: u16,
}

/// `HOST[:PORT]`, as `--net` takes it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HostPattern {
    pub host: HostName,
    /// It was written `*.name`, and covers only the names beneath.
    pub is_wildcard: bool,
    /// `None` for 443 and 80.
    pub port: Option<u16>,
}

/// What a session's flags, profiles and ceilings say of hosts.
#[derive(Clone, Debug, Default)]
pub struct HostRules {
    pub approved: Vec<HostPattern>,
    /// The user's own settings named these, so they may have private addresses.
    pub may_be_private: Vec<HostPattern>,
    /// Refused without a question.
    pub denied: Vec<HostPattern>,
    /// Each ceiling's list. A host must be in all of them.
    pub ceilings: Vec<Vec<HostPattern>>,
    /// `--net @packages`.
    pub wants_packages: bool,
    /// `--ask net`.
    pub waits: bool,
}

impl HostName {
    /// Normalises a name or an address, however a program spelled it.
    pub fn parse(text: &str) -> Result<HostName, String> {
        Err(format!("{text:?} is no host"))
    }
}

impl HostPattern {
    pub fn parse(text: &str) -> Result<HostPattern, String> {
        Err(format!("{text:?} is no host"))
    }

    /// The narrowest that covers `endpoint`, as a user would write it.
    pub fn of(endpoint: &Endpoint) -> HostPattern {
        HostPattern {
            host: endpoint.host.clone(),
            is_wildcard: false,
            port: Some(endpoint.port).filter(|port| !matches!(port, 80 | 443)),
        }
    }

    pub fn covers(&self, _endpoint: &Endpoint) -> bool {
        false
    }
}

impl HostRules {
    /// Why no grant or answer can open `endpoint`.
    pub fn forbids(&self, _endpoint: &Endpoint) -> Option<String> {
        Some("it is denied".into())
    }
}

impl fmt::Display for HostName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            HostName::Name(name) => f.write_str(name),
            HostName::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
            HostName::Address(address) => address.fmt(f),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let wildcard = if self.is_wildcard { "*." } else { "" };
        write!(f, "{wildcard}{}", self.host)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}
