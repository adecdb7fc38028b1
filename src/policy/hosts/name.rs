//! A host, in the one spelling that is compared, logged and shown.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Serialize};

const LOCALHOST: &str = "localhost";
const MAX_NAME_BYTES: usize = 253;
const MAX_LABEL_BYTES: usize = 63;
/// Before an international name is converted, which costs more than its length.
const MAX_WRITTEN_BYTES: usize = 1024;
const TOO_LONG: &str = "a name has at most 253 characters, and 63 between dots";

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

/// Names are put in commands for the user to run, so none holds what a shell would act on.
fn check_characters(name: &str) -> Result<(), String> {
    let is_plain = |c: &char| !c.is_ascii() || c.is_ascii_alphanumeric() || "-_.".contains(*c);
    match name.chars().find(|c| !is_plain(c)) {
        Some(odd) => Err(format!("a host's name cannot hold {odd:?}")),
        None => Ok(()),
    }
}

fn check_name(name: &str) -> Result<(), String> {
    check_characters(name)?;
    if name.starts_with('-') {
        return Err("a host's name cannot start with '-'".into());
    }
    if name.split('.').any(str::is_empty) {
        return Err("a dot in it has no name before it".into());
    }
    if name.len() > MAX_NAME_BYTES || name.split('.').any(|it| it.len() > MAX_LABEL_BYTES) {
        return Err(TOO_LONG.into());
    }
    Ok(())
}

impl HostName {
    /// Normalises a name or an address, however a program spelled it.
    pub fn parse(text: &str) -> Result<HostName, String> {
        if text.len() > MAX_WRITTEN_BYTES {
            return Err(TOO_LONG.into());
        }
        if text.contains([':', '[', ']']) {
            let inside = text.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
            return match inside.unwrap_or(text).parse::<Ipv6Addr>() {
                Ok(address) => Ok(HostName::of(address.into())),
                Err(_) if text.contains('%') => Err("an address cannot have a %zone".into()),
                Err(_) => Err("it is not an IPv6 address, such as [2001:db8::1]".into()),
            };
        }
        check_characters(text)?;
        let name = match url::Host::parse(text) {
            Ok(url::Host::Domain(name)) => name,
            Ok(url::Host::Ipv4(address)) => return Ok(HostName::of(address.into())),
            Ok(url::Host::Ipv6(address)) => return Ok(HostName::of(address.into())),
            Err(url::ParseError::EmptyHost) => return Err("the host's name is empty".into()),
            Err(url::ParseError::InvalidIpv4Address) => {
                return Err("an IPv4 address is four numbers from 0 to 255".into());
            }
            Err(_) => return Err("it is not a valid international name".into()),
        };
        let name = name.strip_suffix('.').unwrap_or(&name);
        check_name(name)?;
        // Everything beneath localhost is this machine, by RFC 6761.
        let is_local = name.ends_with(".localhost");
        Ok(HostName::Name(
            if is_local { LOCALHOST } else { name }.into(),
        ))
    }

    /// The address that the kernel would connect to.
    pub fn of(address: IpAddr) -> HostName {
        HostName::Address(match address.to_canonical() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            other => other,
        })
    }

    /// `localhost`, or one of its two addresses.
    fn is_localhost(&self) -> bool {
        match self {
            HostName::Name(name) => name == LOCALHOST,
            HostName::Address(address) => {
                *address == Ipv4Addr::LOCALHOST || *address == Ipv6Addr::LOCALHOST
            }
        }
    }

    pub fn is_loopback(&self) -> bool {
        self.is_localhost() || matches!(self, HostName::Address(it) if it.is_loopback())
    }

    pub fn is_same(&self, other: &HostName) -> bool {
        self == other || self.is_localhost() && other.is_localhost()
    }

    /// Those that it stands for without a lookup.
    pub fn addresses(&self) -> Vec<IpAddr> {
        match self {
            _ if self.is_localhost() => {
                vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]
            }
            HostName::Address(address) => vec![*address],
            HostName::Name(_) => Vec::new(),
        }
    }

    pub(super) fn is_beneath(&self, parent: &HostName) -> bool {
        let (HostName::Name(name), HostName::Name(parent)) = (self, parent) else {
            return false;
        };
        let start = name.strip_suffix(parent.as_str());
        start.is_some_and(|start| start.ends_with('.'))
    }
}

pub(super) fn port_of_scheme(scheme: &str) -> Result<u16, String> {
    match scheme.to_ascii_lowercase().rsplit('+').next() {
        Some("https" | "wss") => Ok(443),
        Some("http" | "ws") => Ok(80),
        Some("ssh") => Ok(22),
        Some("git") => Ok(9418),
        _ => Err(format!(
            "the port of {scheme:.20?} is not known; write HOST:PORT"
        )),
    }
}

impl Endpoint {
    pub fn of_url(url: &url::Url) -> Result<Endpoint, String> {
        let host = HostName::parse(url.host_str().unwrap_or_default())?;
        let port = match url.port_or_known_default() {
            Some(port) => port,
            None => port_of_scheme(url.scheme())?,
        };
        Ok(Endpoint { host, port })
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
