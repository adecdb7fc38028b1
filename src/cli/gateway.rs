use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Stop;
use crate::config::{Dirs, absolute, units};
use crate::gateway::{self, GatewaySettings, Unstarted};

const EXAMPLE: &str = "Example:
  grantfs token ci-bot --users users.toml --role editor /srv/project
  grantfs gateway --listen 8750 --users users.toml";

#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// An address and port, or only a port on loopback. Port 0 takes a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8750")]
    #[arg(value_parser = parse_address)]
    listen: SocketAddr,
    /// The TOML file of users, which is read again whenever it changes
    #[arg(long, value_name = "FILE")]
    users: PathBuf,
    /// Speak TLS, with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Allow plain HTTP beyond loopback, where tokens and files can be read on the way
    #[arg(long, conflicts_with = "tls_cert")]
    no_tls: bool,
    /// A name by which clients reach the gateway. localhost and IP addresses always work
    #[arg(long, value_name = "NAME", value_parser = parse_host)]
    host: Vec<String>,
    /// End a user's session after this long without a request
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = units::duration)]
    idle_time: Duration,
    /// Drop a client that takes this long over a request's headers or body, or leaves a reply
    /// unread
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = units::duration)]
    client_time: Duration,
}

fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let on_loopback = text
        .trim_start_matches(':')
        .parse()
        .ok()
        .map(|port| (Ipv4Addr::LOCALHOST, port).into());
    let named = || text.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6);
    on_loopback
        .or_else(named)
        .ok_or_else(|| "write a port, or an address such as 0.0.0.0:8750".into())
}

fn parse_host(text: &str) -> Result<String, String> {
    let is_name = !text.is_empty()
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
    is_name
        .then(|| text.into())
        .ok_or_else(|| "write only the name, such as files.example.com".into())
}

pub fn run(args: Args) -> Result<(), Stop> {
    if !args.listen.ip().to_canonical().is_loopback() && args.tls_cert.is_none() && !args.no_tls {
        return Err(Stop::Usage(format!(
            "{} is not loopback, so tokens and files would cross the network in the clear; \
             give --tls-cert and --tls-key, or --no-tls if something else encrypts them",
            args.listen
        )));
    }
    let dirs = Dirs::find()?;
    let locate = |path: &Path| absolute(path, dirs.home.as_ref()).map_err(Stop::Usage);
    let tls = match args.tls_cert.zip(args.tls_key) {
        Some((chain, key)) => Some((locate(&chain)?, locate(&key)?)),
        None => None,
    };
    let Args {
        listen: address,
        host: hosts,
        idle_time,
        client_time,
        ..
    } = args;
    let settings = GatewaySettings {
        address,
        users: locate(&args.users)?,
        tls,
        hosts,
        idle_time,
        client_time,
    };
    let announce = |url: &str| tracing::info!("listening on {url}");
    gateway::run(settings, announce).map_err(|unstarted| match unstarted {
        Unstarted::BadUsers(why) => Stop::Usage(format!(
            "{why}. `grantfs token --help` shows how to add a user"
        )),
        Unstarted::Failed(why) => Stop::Failed(why),
    })
}
