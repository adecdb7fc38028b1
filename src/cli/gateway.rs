use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use super::{Stop, locate};
use crate::config::{Dirs, units};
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
    if let Ok(port) = text.trim_start_matches(':').parse() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let addresses = text.to_socket_addrs().into_iter().flatten();
    let best = addresses.min_by_key(SocketAddr::is_ipv6);
    best.ok_or("write a port, or an address such as 0.0.0.0:8750".into())
}

fn parse_host(text: &str) -> Result<String, String> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
    if text.is_empty() || !text.bytes().all(is_allowed) {
        return Err("write only the name, such as files.example.com".into());
    }
    Ok(text.into())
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
    let tls = match args.tls_cert.zip(args.tls_key) {
        Some((chain, key)) => Some((locate(&chain, &dirs)?, locate(&key, &dirs)?)),
        None => None,
    };
    let settings = GatewaySettings {
        address: args.listen,
        users: locate(&args.users, &dirs)?,
        tls,
        hosts: args.host,
        idle_time: args.idle_time,
        client_time: args.client_time,
    };
    let announce = |url: &str| tracing::info!("listening on {url}");
    gateway::run(settings, announce).map_err(|unstarted| match unstarted {
        Unstarted::BadUsers(why) => Stop::Usage(format!(
            "{why}. `grantfs token --help` shows how to add a user"
        )),
        Unstarted::Failed(why) => Stop::Failed(why),
    })
}
