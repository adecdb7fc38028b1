//! The process that is open to the network: it takes connections, and bounds those that belong to
//! nobody yet.

mod account;
mod backend;
mod checks;
mod endpoint;
mod request;
mod response;

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::{Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use nix::sys::signal::Signal::{SIGHUP, SIGINT, SIGTERM};
use rustix::process::Pid;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::AbortHandle;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::GatewaySettings;
use crate::sandbox::{self, SandboxSpec, process};
use crate::util::http::cryptography;
use crate::util::io::block_on;
use crate::wire::packet;
use account::Accounts;
use endpoint::Exchange;
use response::{Refusal, Response};

pub const ENDPOINT: &str = "/mcp";
/// Connections that have shown no token yet. One more ends the oldest, so idlers cannot keep users
/// out.
const MAX_STRANGERS: usize = 1024;
const MAX_HEADER_BYTES: usize = 32 * 1024;

/// The HTTP server.
struct HttpServer {
    tls: Option<TlsAcceptor>,
    hosts: Vec<String>,
    client_time: Duration,
    accounts: Accounts,
    strangers: RefCell<BTreeMap<u64, AbortHandle>>,
}

/// One client's connection.
struct Connection {
    number: u64,
    peer: SocketAddr,
    /// Counts it against the user whose token it showed first.
    permit: OnceCell<OwnedSemaphorePermit>,
}

fn tls_acceptor((chain, key): &(PathBuf, PathBuf)) -> Result<TlsAcceptor, String> {
    let advice = "give a PEM certificate chain, and the PEM key of its first certificate";
    let certificates = CertificateDer::pem_file_iter(chain).and_then(Iterator::collect);
    let certificates = certificates
        .map_err(|error| format!("--tls-cert {}: {error}; {advice}", chain.display()))?;
    let key = PrivateKeyDer::from_pem_file(key)
        .map_err(|error| format!("--tls-key {}: {error}; {advice}", key.display()))?;
    let unusable = |error| format!("cannot use --tls-cert and --tls-key ({error}); {advice}");
    let builder = ServerConfig::builder_with_provider(cryptography().into());
    let builder = builder.with_safe_default_protocol_versions();
    let builder = builder.map_err(unusable)?.with_no_client_auth();
    let config = builder.with_single_cert(certificates, key);
    Ok(Arc::new(config.map_err(unusable)?).into())
}

/// Tells the monitor whether it is sealed, then serves until the monitor's end kills it.
pub fn run(
    settings: &GatewaySettings,
    socket: std::net::TcpListener,
    monitor: OwnedFd,
    parent: Pid,
) -> i32 {
    let outcome = block_on(async {
        let prepare = || {
            process::ignore_signals(&[SIGINT, SIGHUP, SIGTERM])
                .map_err(|error| error.to_string())?;
            let tls = settings.tls.as_ref().map(tls_acceptor).transpose()?;
            let socket = TcpListener::from_std(socket).map_err(|error| error.to_string())?;
            sandbox::seal(SandboxSpec::listener(parent)).map_err(|error| error.to_string())?;
            Ok::<_, String>((socket, tls))
        };
        let prepared = prepare();
        let _ = packet::send(&monitor, &prepared.as_ref().map(drop), &[]);
        let (socket, tls) = prepared?;
        let server = Box::new(HttpServer {
            tls,
            hosts: settings.hosts.clone(),
            client_time: settings.client_time,
            accounts: Accounts::new(monitor, settings.idle_time),
            strangers: RefCell::default(),
        });
        Box::leak(server).accept(socket).await;
        Ok(())
    });
    outcome.is_err().into()
}

impl HttpServer {
    async fn accept(&'static self, socket: TcpListener) {
        for number in 0.. {
            let accepted = socket.accept().await;
            if accepted.is_err() || self.strangers.borrow().len() >= MAX_STRANGERS {
                let oldest = self.strangers.borrow_mut().pop_first();
                oldest.inspect(|(_, task)| task.abort());
            }
            let Ok((stream, peer)) = accepted else {
                // Out of descriptors: wait instead of spinning.
                tokio::time::sleep(Duration::from_millis(10)).await;
                continue;
            };
            let task = tokio::task::spawn_local(async move {
                let connection = Connection {
                    number,
                    peer,
                    permit: OnceCell::new(),
                };
                self.serve(stream, &connection).await;
                self.strangers.borrow_mut().remove(&number);
            });
            self.strangers
                .borrow_mut()
                .insert(number, task.abort_handle());
            tokio::task::yield_now().await;
        }
    }

    async fn serve(&'static self, stream: TcpStream, connection: &Connection) {
        let Some(tls) = &self.tls else {
            return self.speak_http(stream, connection).await;
        };
        if let Ok(Ok(stream)) = timeout(self.client_time, tls.accept(stream)).await {
            self.speak_http(stream, connection).await;
        }
    }

    async fn speak_http(
        &'static self,
        mut stream: impl AsyncRead + AsyncWrite + Unpin,
        connection: &Connection,
    ) {
        let service = hyper::service::service_fn(|request| async move {
            let outcome = self.route(request, connection).await;
            Ok::<_, Infallible>(outcome.unwrap_or_else(Refusal::into_response))
        });
        let served = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(self.client_time)
            .max_buf_size(MAX_HEADER_BYTES)
            .serve_connection(TokioIo::new(&mut stream), service);
        let _ = served.await;
        // Closing with input unread would reset the connection, and the client would never see our
        // refusal.
        let linger = async {
            stream.shutdown().await?;
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
        };
        let _ = timeout(Duration::from_secs(2), linger).await;
    }

    async fn route(
        &self,
        request: Request<Incoming>,
        connection: &Connection,
    ) -> Result<Response, Refusal> {
        let (head, body) = request.into_parts();
        checks::host_and_origin(&head.headers, &self.hosts)?;
        if head.uri.path().trim_end_matches('/') != ENDPOINT {
            let why = format!("the endpoint is {ENDPOINT}");
            return Err(Refusal::new(StatusCode::NOT_FOUND, why));
        }
        let token = checks::token(&head.headers)?;
        let account = self.accounts.identify(token, connection.peer.ip())?;
        if connection.permit.get().is_none() {
            let _ = connection.permit.set(account.count_connection()?);
            self.strangers.borrow_mut().remove(&connection.number);
        }
        let exchange = Exchange {
            accounts: &self.accounts,
            account,
            token,
            headers: &head.headers,
            client_time: self.client_time,
        };
        exchange.respond(&head.method, body).await
    }
}
