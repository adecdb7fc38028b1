//! The URL, the user's headers and the trusted certificates.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Certificate, Client, Url};

use crate::util::io::look_up;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Shorter than servers' own, so that a call is not sent down a connection that is just being
/// closed.
const IDLE_CONNECTION: Duration = Duration::from_secs(2);

/// Where the remote server is, and how to talk to it.
pub struct RemoteSettings {
    pub url: Url,
    pub headers: HeaderMap,
    pub extra_roots: Vec<Certificate>,
    /// How long the server may be silent about a request.
    pub stall_time: Duration,
    pub message_bytes: usize,
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

pub fn parse_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text)
        .map_err(|error| format!("{error}; write one like https://example.com/mcp"))?;
    match url.scheme() {
        _ if !url.username().is_empty() || url.password().is_some() => {
            Err("put credentials in --header, not in the URL".into())
        }
        "https" => Ok(url),
        "http" if is_loopback(&url) => Ok(url),
        "http" => {
            Err("plain HTTP would expose your files, so it is only for loopback; use https".into())
        }
        _ => Err("the URL must start with https://".into()),
    }
}

/// For messages and logs: a query may hold a secret.
pub fn shown(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

/// The files that `{file:…}` names in a header.
pub fn secret_files(written: &str) -> impl Iterator<Item = PathBuf> {
    written
        .split("{file:")
        .skip(1)
        .filter_map(|rest| Some(rest.split_once('}')?.0.into()))
}

/// `Name: value`, in which `{env:NAME}` and `{file:PATH}` stand for secrets. Errors never quote the
/// value.
pub fn parse_header(
    written: &str,
    locate: impl Fn(&Path) -> Result<PathBuf, String>,
) -> Result<(HeaderName, HeaderValue), String> {
    let (name, mut rest) = written
        .split_once(':')
        .ok_or("write --header 'Name: value'")?;
    let name = HeaderName::try_from(name.trim())
        .map_err(|_| "write --header 'Name: value'; that name is not valid")?;
    let is_ours = matches!(
        name.as_str(),
        "host" | "accept" | "content-type" | "content-length" | "last-event-id"
    );
    if is_ours || name.as_str().starts_with("mcp-") {
        return Err(format!("--header {name}: grantfs sets that header itself"));
    }
    let mut value = String::new();
    let marks = ["{env:", "{file:"];
    while let Some(start) = marks.iter().filter_map(|mark| rest.find(mark)).min() {
        let (inside, after) = rest[start + 1..]
            .split_once('}')
            .ok_or(format!("--header {name}: a {{ is not closed"))?;
        let secret = match inside.split_once(':') {
            Some(("env", variable)) => {
                // The error's own text would quote a value that is not UTF-8.
                std::env::var(variable)
                    .map_err(|_| format!("{variable} is not set, or is not UTF-8"))
            }
            Some((_, file)) => std::fs::read_to_string(locate(file.as_ref())?)
                .map_err(|error| format!("{file}: {error}")),
            None => Ok(String::new()),
        };
        let secret = secret.map_err(|cause| format!("--header {name}: {cause}"))?;
        value.extend([&rest[..start], secret.trim_start_matches('\u{feff}').trim()]);
        rest = after;
    }
    let value = HeaderValue::try_from((value + rest).trim());
    let mut value = value.map_err(|_| {
        format!("--header {name}: the value has a line break or a control character")
    })?;
    value.set_sensitive(true);
    Ok((name, value))
}

pub fn read_certificates(file: &Path) -> Result<Vec<Certificate>, String> {
    let name = file.display();
    let pem = std::fs::read(file).map_err(|error| format!("--ca-file {name}: {error}"))?;
    match Certificate::from_pem_bundle(&pem) {
        Ok(found) if !found.is_empty() => Ok(found),
        _ => Err(format!("--ca-file {name} holds no PEM certificate")),
    }
}

impl RemoteSettings {
    /// Reads the system's certificates, so it must come before the sandbox.
    pub(super) fn client(&self) -> reqwest::Result<Client> {
        let _ = crate::util::http::cryptography().install_default();
        let mut builder = Client::builder()
            .user_agent(concat!("grantfs/", env!("CARGO_PKG_VERSION")))
            .default_headers(self.headers.clone())
            // Headers, and the files in a body, go only where the user sent them.
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .dns_resolver(Resolver)
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(IDLE_CONNECTION);
        if is_loopback(&self.url) {
            let addresses = [
                SocketAddr::from((Ipv4Addr::LOCALHOST, 0)),
                SocketAddr::from((Ipv6Addr::LOCALHOST, 0)),
            ];
            builder = builder.no_proxy().resolve_to_addrs("localhost", &addresses);
        }
        match (self.url.scheme(), self.extra_roots.clone()) {
            ("http", _) => builder.tls_certs_only([]).build(),
            (_, roots) => builder.tls_certs_merge(roots).build(),
        }
    }
}

struct Resolver;

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move { Ok(Box::new(look_up(name.as_str()).await?.into_iter()) as Addrs) })
    }
}
