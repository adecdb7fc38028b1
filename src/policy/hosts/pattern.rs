//! `HOST[:PORT]`, as a user types it. What could mean two things is refused, with the way to write
//! it.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Serialize};

use super::name::{Endpoint, HostName, port_of_scheme};

const WEB_PORTS: [u16; 2] = [443, 80];
const NO_RANGES: &str = "a range of addresses is not supported; name each address, or the host";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HostPattern {
    pub host: HostName,
    /// It was written `*.name`, and covers only the names beneath.
    pub is_wildcard: bool,
    /// `None` for 443 and 80, or in a denial for every port.
    pub port: Option<u16>,
}

/// The parts of what was typed, which may be a URL.
struct Typed<'a> {
    scheme: Option<&'a str>,
    has_user: bool,
    pattern: HostPattern,
    /// From the first `/`, `?` or `#`.
    rest: &'a str,
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn parse_port(text: &str) -> Result<u16, String> {
    match text.parse() {
        Ok(port @ 1..) if is_number(text) => Ok(port),
        _ => Err("a port is one number from 1 to 65535; name the host again for each".into()),
    }
}

fn split_port(text: &str) -> Result<(&str, Option<u16>), String> {
    let Some((host, port)) = text.rsplit_once(':') else {
        return Ok((text, None));
    };
    if host.ends_with(']') || !host.contains(':') {
        return Ok((host, Some(parse_port(port)?)));
    }
    if is_number(port) && host.parse::<Ipv6Addr>().is_ok() {
        let whole = match text.parse::<Ipv6Addr>() {
            Ok(_) => format!(", or [{text}] if it is all address"),
            Err(_) => String::new(),
        };
        return Err(format!(
            "an IPv6 address needs brackets before a port; write [{host}]:{port}{whole}"
        ));
    }
    Ok((text, None))
}

fn parse_host(text: &str) -> Result<HostName, String> {
    if text == "*" {
        return Err("no pattern covers every host; --command-net gives the whole network".into());
    }
    if text.contains('*') && text.split('.').all(|it| it == "*" || is_number(it)) {
        return Err(NO_RANGES.into());
    }
    if text.contains('*') {
        return Err("a * stands only for whole names at the start, as in *.example.com".into());
    }
    if let Some(Ok(name @ HostName::Name(_))) = text.strip_prefix('.').map(HostName::parse) {
        return Err(format!(
            "it starts with a dot; write *.{name} for the names beneath, and {name} for itself"
        ));
    }
    let host = HostName::parse(text)?;
    // Programs disagree on 010.0.0.1, and 10.1 is more often a slip than 10.0.0.1.
    let is_usual = text.contains(':') || text.trim_end_matches('.').parse::<Ipv4Addr>().is_ok();
    if matches!(host, HostName::Address(IpAddr::V4(_))) && !is_usual {
        return Err(format!(
            "it is an unusual form of the address {host}; write four plain numbers"
        ));
    }
    Ok(host)
}

fn parse_host_and_port(text: &str) -> Result<HostPattern, String> {
    if let Ok(port) = parse_port(text.trim_start_matches(':'))
        && !text.starts_with("::")
    {
        return Err(format!("it is only a port; write localhost:{port}"));
    }
    let (host, port) = split_port(text)?;
    let parent = host.strip_prefix("*.");
    if parent.is_some_and(|parent| parent.split('.').all(is_number)) {
        return Err(NO_RANGES.into());
    }
    let host = parse_host(parent.unwrap_or(host))?;
    if parent.is_some() && matches!(host, HostName::Address(_)) {
        return Err(NO_RANGES.into());
    }
    Ok(HostPattern {
        is_wildcard: parent.is_some() && !host.is_loopback(),
        host,
        port,
    })
}

impl<'a> Typed<'a> {
    fn parse(text: &'a str) -> Result<Typed<'a>, String> {
        let text = text.trim();
        if text.contains(|c: char| c == ',' || c.is_whitespace()) {
            return Err("it holds a comma or a space; give each host by itself".into());
        }
        let (scheme, text) = match text.split_once("://") {
            Some((scheme, text)) => (Some(scheme), text),
            None => (None, text),
        };
        let (start, rest) = text.split_at(text.find(['/', '?', '#']).unwrap_or(text.len()));
        if start.is_empty() && !rest.is_empty() {
            return Err("it is a path; name a host, such as example.com".into());
        }
        let (has_user, host) = match start.rsplit_once('@') {
            Some((_, host)) => (true, host),
            None => (false, start),
        };
        // As in git@example.com:team/project.git
        if let Some((host, path)) = host.split_once(':')
            && has_user
            && scheme.is_none()
            && !is_number(path)
        {
            let host = parse_host(host)?;
            return Err(format!("it names a path over ssh; write {host}:22"));
        }
        let is_address = host.parse::<IpAddr>().is_ok() || host.ends_with(']');
        let is_mask = |mask: &str| mask.split('.').all(is_number);
        if scheme.is_none() && is_address && rest.strip_prefix('/').is_some_and(is_mask) {
            return Err(NO_RANGES.into());
        }
        Ok(Typed {
            scheme,
            has_user,
            pattern: parse_host_and_port(host)?,
            rest,
        })
    }

    fn with_port_of_scheme(mut self) -> Result<Typed<'a>, String> {
        if let (Some(scheme), None) = (self.scheme, self.pattern.port) {
            self.pattern.port = Some(port_of_scheme(scheme)?);
        }
        Ok(self)
    }

    /// Dropping a path or a user's name would make the pattern wider than it looks.
    fn whole_host(self) -> Result<HostPattern, String> {
        let part = match self.rest {
            _ if self.has_user => "a user's name or password",
            "" | "/" => return Ok(self.pattern),
            _ => "a path",
        };
        Err(format!(
            "it has {part}, but only a whole host can be allowed or denied; write {}",
            self.pattern
        ))
    }
}

impl HostPattern {
    /// A URL stands for its scheme's port.
    pub fn parse(text: &str) -> Result<HostPattern, String> {
        Typed::parse(text)?.with_port_of_scheme()?.whole_host()
    }

    /// A URL stands for every port, unless it names one.
    pub fn parse_denial(text: &str) -> Result<HostPattern, String> {
        Typed::parse(text)?.whole_host()
    }

    /// Where a client would connect, given this host or URL.
    pub fn parse_endpoint(text: &str) -> Result<Endpoint, String> {
        let pattern = Typed::parse(text)?.with_port_of_scheme()?.pattern;
        if pattern.is_wildcard {
            return Err("it is a pattern; name one host".into());
        }
        Ok(Endpoint {
            port: pattern.ports()[0],
            host: pattern.host,
        })
    }

    /// The narrowest that covers `endpoint`, as a user would write it.
    pub fn of(endpoint: &Endpoint) -> HostPattern {
        let is_usual = WEB_PORTS.contains(&endpoint.port) && !endpoint.host.is_loopback();
        HostPattern {
            host: endpoint.host.clone(),
            is_wildcard: false,
            port: (!is_usual).then_some(endpoint.port),
        }
    }

    pub(super) fn exactly(endpoint: &Endpoint) -> HostPattern {
        HostPattern {
            port: Some(endpoint.port),
            ..HostPattern::of(endpoint)
        }
    }

    fn ports(&self) -> &[u16] {
        match &self.port {
            Some(port) => std::slice::from_ref(port),
            None => &WEB_PORTS,
        }
    }

    /// The ports of the user's own services that it opens.
    pub fn local_ports(&self) -> Vec<u16> {
        match self.host.is_loopback() {
            true => self.ports().to_vec(),
            false => Vec::new(),
        }
    }

    fn covers_host(&self, host: &HostName) -> bool {
        match self.is_wildcard {
            true => host.is_beneath(&self.host),
            false => host.is_same(&self.host),
        }
    }

    pub(super) fn contains_hosts(&self, other: &HostPattern) -> bool {
        match other.is_wildcard {
            true => self.is_wildcard && (self.host == other.host || self.covers_host(&other.host)),
            false => self.covers_host(&other.host),
        }
    }

    pub fn covers(&self, endpoint: &Endpoint) -> bool {
        self.covers_host(&endpoint.host) && self.ports().contains(&endpoint.port)
    }

    /// Whether it covers all that `other` does.
    pub fn contains(&self, other: &HostPattern) -> bool {
        self.contains_hosts(other) && other.ports().iter().all(|it| self.ports().contains(it))
    }

    /// What both cover.
    pub fn overlap(&self, other: &HostPattern) -> Option<HostPattern> {
        let narrower = match (other.contains_hosts(self), self.contains_hosts(other)) {
            (true, _) => self,
            (_, true) => other,
            _ => return None,
        };
        let shares_port = self.ports().iter().any(|it| other.ports().contains(it));
        shares_port.then(|| HostPattern {
            port: self.port.or(other.port),
            ..narrower.clone()
        })
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let wildcard = if self.is_wildcard { "*." } else { "" };
        write!(f, "{wildcard}{}", self.host)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}
