//! Connects to a host that the coordinator has allowed. A name is looked up once, and only the
//! addresses that passed the check are dialled.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hyper::HeaderMap;
use rustls::server::Acceptor;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::addresses::{leads_inward, meant};
use super::company::{CompanyProxy, ProxyVariables};
use super::link::Failure;
use super::settings::Settings;
use crate::policy::hosts::{Endpoint, HostName};
use crate::wire::net::Permit;

const CONNECT_TIME: Duration = Duration::from_secs(30);
/// An address has this long before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);
const MAX_ADDRESSES: usize = 6;
const LOOPBACK: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::LOCALHOST),
    IpAddr::V6(Ipv6Addr::LOCALHOST),
];

pub async fn connect(
    settings: &Settings,
    endpoint: &Endpoint,
    permit: &Permit,
) -> Result<TcpStream, Failure> {
    let Some(proxy) = proxy_for(&settings.https_proxy, endpoint)? else {
        return in_time(endpoint, directly(settings, endpoint, permit)).await;
    };
    let mut stream = reach(settings, &proxy).await?;
    let tunnel = async {
        let opened = proxy.tunnel(&mut stream, endpoint).await;
        opened.map_err(|why| {
            Failure::Failed(format!("your proxy did not connect to {endpoint}: {why}"))
        })
    };
    in_time(endpoint, tunnel).await?;
    Ok(stream)
}

/// With headers, the stream leads to the company's proxy, and each request must carry them.
pub async fn connect_plain(
    settings: &Settings,
    endpoint: &Endpoint,
    permit: &Permit,
) -> Result<(TcpStream, Option<HeaderMap>), Failure> {
    match proxy_for(&settings.http_proxy, endpoint)? {
        Some(proxy) => Ok((reach(settings, &proxy).await?, Some(proxy.headers))),
        None => Ok((
            in_time(endpoint, directly(settings, endpoint, permit)).await?,
            None,
        )),
    }
}

fn is_local(host: &HostName) -> bool {
    match host {
        HostName::Name(name) => name == "localhost",
        HostName::Address(address) => address.is_loopback(),
    }
}

fn proxy_for(
    variables: &ProxyVariables,
    endpoint: &Endpoint,
) -> Result<Option<CompanyProxy>, Failure> {
    if is_local(&endpoint.host) {
        return Ok(None);
    }
    variables.proxy_for(endpoint)
}

async fn reach(settings: &Settings, proxy: &CompanyProxy) -> Result<TcpStream, Failure> {
    let anywhere = Permit {
        may_be_private: true,
        ..Permit::default()
    };
    let reached = in_time(
        &proxy.endpoint,
        directly(settings, &proxy.endpoint, &anywhere),
    )
    .await;
    reached.map_err(|(Failure::Failed(why) | Failure::Refused(why))| {
        Failure::Failed(format!("your proxy: {why}"))
    })
}

pub async fn in_time<T>(
    endpoint: &Endpoint,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let late = |_| Failure::Failed(format!("{endpoint} did not answer in {CONNECT_TIME:?}"));
    timeout(CONNECT_TIME, work).await.map_err(late)?
}

async fn directly(
    settings: &Settings,
    endpoint: &Endpoint,
    permit: &Permit,
) -> Result<TcpStream, Failure> {
    let addresses = match &endpoint.host {
        // The tree's own `connect` has succeeded, so it cannot go on to the other family.
        HostName::Address(address) if *address == LOOPBACK[0] => LOOPBACK.into(),
        HostName::Address(address) if *address == LOOPBACK[1] => vec![*address, LOOPBACK[0]],
        HostName::Address(address) => vec![*address],
        HostName::Name(name) if name == "localhost" => LOOPBACK.into(),
        HostName::Name(name) => checked(look_up(settings, name).await?, endpoint, permit)?,
    };
    let connected = first_to_answer(&addresses, endpoint.port).await;
    connected.map_err(|error| Failure::Failed(format!("cannot connect to {endpoint}: {error}")))
}

async fn look_up(settings: &Settings, name: &str) -> Result<Vec<IpAddr>, Failure> {
    let found = settings.resolver.look_up(name).await;
    let found = found.map_err(|error| Failure::Failed(format!("cannot find {name}: {error}")))?;
    Ok(found.iter().map(|it| it.ip().to_canonical()).collect())
}

/// Those of a name's addresses that it may lead to.
fn checked(
    found: Vec<IpAddr>,
    endpoint: &Endpoint,
    permit: &Permit,
) -> Result<Vec<IpAddr>, Failure> {
    let (mut allowed, mut inward) = (Vec::new(), None);
    let (denied, found): (Vec<_>, Vec<_>) = found
        .into_iter()
        .partition(|it| permit.denied.contains(it) || permit.denied.contains(&meant(*it)));
    for address in found {
        if permit.may_be_private || permit.addresses.contains(&address) {
            allowed.push(address);
            continue;
        }
        match leads_inward(address) {
            Ok(false) => allowed.push(address),
            Ok(true) => inward = inward.or(Some(address)),
            Err(_) => {}
        }
    }
    if let Some(address) = denied.first().filter(|_| allowed.is_empty()) {
        return Err(Failure::Refused(format!(
            "it has the address {address}, which --net-deny denies"
        )));
    }
    let Some(address) = inward.filter(|_| allowed.is_empty()) else {
        return Ok(allowed);
    };
    let (host, port) = (HostName::Address(address), endpoint.port);
    Err(Failure::Refused(format!(
        "it has the address {address}, which is private or this machine's; \
         --net {host}:{port} allows that"
    )))
}

/// The two families take turns, since one of them may lead nowhere.
async fn first_to_answer(addresses: &[IpAddr], port: u16) -> io::Result<TcpStream> {
    let mut waiting = addresses.to_vec();
    let mut attempts = FuturesUnordered::new();
    let mut last_error = io::Error::from(io::ErrorKind::NetworkUnreachable);
    let mut was_ipv4 = None;
    loop {
        if !waiting.is_empty() && attempts.len() < MAX_ADDRESSES {
            let other = waiting.iter().position(|it| Some(it.is_ipv4()) != was_ipv4);
            let address = waiting.remove(other.unwrap_or(0));
            was_ipv4 = Some(address.is_ipv4());
            attempts.push(TcpStream::connect((address, port)));
        }
        match timeout(HEAD_START, attempts.next()).await {
            Ok(Some(Ok(stream))) => return Ok(stream),
            Ok(Some(Err(error))) => last_error = error,
            Ok(None) => return Err(last_error),
            Err(_) => {}
        }
    }
}

/// Refuses a TLS hello for another name, since one address may serve many sites. `first` is all
/// that the tree has sent. `None` until that is enough.
pub fn check_server_name(mut first: &[u8], endpoint: &Endpoint) -> Option<Result<(), String>> {
    let granted = match (&endpoint.host, first) {
        // The grant of an address covers all that it serves.
        (HostName::Address(_), _) => return Some(Ok(())),
        (host, _) if is_local(host) => return Some(Ok(())),
        // Each TLS record starts so, and a server may skip one that comes before the hello.
        (_, [] | [20..=24]) => return None,
        (host, [20..=24, 3, ..]) => host,
        _ => return Some(Ok(())),
    };
    let mut acceptor = Acceptor::default();
    let unreadable = || {
        Some(Err(
            "its TLS hello is malformed, or older than TLS 1.2".into()
        ))
    };
    while !first.is_empty() {
        if acceptor.read_tls(&mut first).is_err() {
            return unreadable();
        }
        let accepted = match acceptor.accept() {
            Ok(Some(accepted)) => accepted,
            Ok(None) => continue,
            Err(_) => return unreadable(),
        };
        return Some(match accepted.client_hello().server_name() {
            Some(name) if HostName::parse(name).as_ref() != Ok(granted) => Err(format!(
                "its TLS hello names another site, {name}; connect to that name itself"
            )),
            _ => Ok(()),
        });
    }
    None
}
