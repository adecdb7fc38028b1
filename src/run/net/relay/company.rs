//! The proxy that grantfs's own environment names. Its password goes to it and nowhere else.

use hyper::header::{HeaderMap, PROXY_AUTHORIZATION};
use hyper::{StatusCode, Uri};
use hyper_util::client::proxy::matcher::Matcher;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use url::Url;

use super::link::Failure;
use crate::policy::hosts::Endpoint;

const MAX_REPLY_BYTES: usize = 16 << 10;

/// The variables for one scheme.
pub struct ProxyVariables {
    /// The first that is set, and its value.
    proxy: Option<(&'static str, String)>,
    exceptions: String,
}

pub struct CompanyProxy {
    pub endpoint: Endpoint,
    /// Its password, if it has one.
    pub headers: HeaderMap,
}

fn first_set(names: &[&'static str]) -> Option<(&'static str, String)> {
    names.iter().find_map(|name| {
        let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
        (!value.is_empty()).then_some((*name, value))
    })
}

impl ProxyVariables {
    pub fn find([lower, upper]: [&'static str; 2]) -> ProxyVariables {
        let (_, exceptions) = first_set(&["no_proxy", "NO_PROXY"]).unwrap_or_default();
        ProxyVariables {
            proxy: first_set(&[lower, upper, "all_proxy", "ALL_PROXY"]),
            exceptions: exceptions.replace("*.", ".").replace(' ', ","),
        }
    }

    /// A proxy that we cannot use is an error, since the user may rely on nothing passing it by.
    pub fn proxy_for(&self, endpoint: &Endpoint) -> Result<Option<CompanyProxy>, Failure> {
        let Some((name, written)) = &self.proxy else {
            return Ok(None);
        };
        let target = Uri::try_from(format!("http://{endpoint}"));
        let target = target.map_err(|error| Failure::Failed(error.to_string()))?;
        // The library would take a proxy that it cannot parse for none, so it first gets a stand-in.
        let exceptions = Matcher::builder().all("proxy").no(&self.exceptions).build();
        if self.exceptions == "*" || exceptions.intercept(&target).is_none() {
            return Ok(None);
        }
        let unusable = format!(
            "grantfs's own {name} must be like http://USER:PASSWORD@HOST:PORT; \
             it cannot speak TLS or SOCKS to a proxy"
        );
        let proxy = CompanyProxy::parse(written, &target);
        proxy.map(Some).ok_or(Failure::Failed(unusable))
    }
}

impl CompanyProxy {
    fn parse(written: &str, target: &Uri) -> Option<CompanyProxy> {
        let scheme = if written.contains("://") {
            ""
        } else {
            "http://"
        };
        let url = Url::parse(&format!("{scheme}{written}")).ok()?;
        // An @ after the host means that a part of the password was taken for it.
        if url.scheme() != "http" || url[url::Position::BeforePath..].contains('@') {
            return None;
        }
        let matcher = Matcher::builder().all(url.as_str()).build();
        let mut headers = HeaderMap::new();
        if let Some(login) = matcher.intercept(target)?.basic_auth() {
            headers.insert(PROXY_AUTHORIZATION, login.clone());
        }
        let endpoint = Endpoint::of_url(&url).ok()?;
        Some(CompanyProxy { endpoint, headers })
    }

    /// Has the proxy, at the other end of `stream`, connect it to `target`.
    pub async fn tunnel(&self, stream: &mut TcpStream, target: &Endpoint) -> Result<(), String> {
        let mut request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n");
        if let Some(Ok(login)) = self.headers.get(PROXY_AUTHORIZATION).map(|it| it.to_str()) {
            request += &format!("Proxy-Authorization: {login}\r\n");
        }
        request += "\r\n";
        let sent = stream.write_all(request.as_bytes()).await;
        sent.map_err(|error| error.to_string())?;
        match read_status(stream).await? {
            status if status.is_success() => Ok(()),
            status => Err(format!("it answered {status}")),
        }
    }
}

/// Reads byte by byte, since what follows the head is the host's.
async fn read_status(stream: &mut TcpStream) -> Result<StatusCode, String> {
    let mut head = Vec::new();
    while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") {
        if head.len() == MAX_REPLY_BYTES {
            return Err("its answer is too long".into());
        }
        head.push(stream.read_u8().await.map_err(|error| error.to_string())?);
    }
    let mut headers = [httparse::EMPTY_HEADER; 100];
    let mut reply = httparse::Response::new(&mut headers);
    let code = reply.parse(&head).ok().and(reply.code);
    let status = code.and_then(|code| StatusCode::from_u16(code).ok());
    status.ok_or("its answer is not HTTP".into())
}
