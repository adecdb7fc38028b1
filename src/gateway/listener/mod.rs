//! The process that faces the network: it takes connections, and bounds those that belong to nobody yet.

mod account;
mod backend;
mod checks;
mod endpoint;
mod request;
mod response;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use nix::sys::signal::Signal::{SIGHUP, SIGINT, SIGTERM};
use rustix::process::Pid;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::AbortHandle;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::Settings;
use crate::io::block_on;
use crate::sandbox::{self, Layers, process};
use crate::wire::packet;
use account::Account;

pub const ENDPOINT: &str = "/mcp";
/// Connections that have shown no token yet. One more ends the oldest, so idlers cannot keep users out.
const MAX_STRANGERS: usize = 1024;
const MAX_HEADER_BYTES: usize = 32 * 1024;

struct Front {
    monitor: OwnedFd,
    tls: Option<TlsAcceptor>,
    hosts: Vec<String>,
    idle_time: Duration,
    client_time: Duration,
    accounts: RefCell<BTreeMap<String, Rc<Account>>>,
    strangers: RefCell<BTreeMap<u64, AbortHandle>>,
    last_complaint: Cell<Option<Instant>>,
}

struct Connection {
    number: u64,
    peer: SocketAddr,
    /// Counts it against the user whose token it showed first.
    seat: OnceCell<OwnedSemaphorePermit>,
}

fn tls_acceptor(chain: &Path, key: &Path) -> Result<TlsAcceptor, String> {
    let advice = "give a PEM certificate chain, and the PEM key of its first certificate";
    let certificates = CertificateDer::pem_file_iter(chain).and_then(Iterator::collect);
    let certificates = certificates
        .map_err(|error| format!("--tls-cert {}: {error}; {advice}", chain.display()))?;
    let key = PrivateKeyDer::from_pem_file(key)
        .map_err(|error| format!("--tls-key {}: {error}; {advice}", key.display()))?;
    let config = rustls::ServerConfig::builder_with_provider(crate::http::cryptography().into())
        .with_safe_default_protocol_versions()
        .and_then(|builder| {
            builder
                .with_no_client_auth()
                .with_single_cert(certificates, key)
        });
    Ok(Arc::new(
        config
            .map_err(|error| format!("cannot use --tls-cert and --tls-key ({error}); {advice}"))?,
    )
    .into())
}

/// Tells the monitor whether it is sealed, then serves until the monitor's end kills it.
pub fn run(
    settings: &Settings,
    listener: std::net::TcpListener,
    monitor: OwnedFd,
    parent: Pid,
) -> i32 {
    let outcome = block_on(async {
        let prepare = || {
            process::ignore_signals(&[SIGINT, SIGHUP, SIGTERM])
                .map_err(|error| error.to_string())?;
            let tls = settings
                .tls
                .as_ref()
                .map(|(chain, key)| tls_acceptor(chain, key))
                .transpose()?;
            let listener = TcpListener::from_std(listener).map_err(|error| error.to_string())?;
            sandbox::seal_front(parent, Layers::Both).map_err(|error| error.to_string())?;
            Ok::<_, String>((listener, tls))
        };
        let prepared = prepare();
        let _ = packet::send(&monitor, &prepared.as_ref().map(drop), &[]);
        let (listener, tls) = prepared?;
        let front: &'static Front = Box::leak(Box::new(Front {
            monitor,
            tls,
            hosts: settings.hosts.clone(),
            idle_time: settings.idle_time,
            client_time: settings.client_time,
            accounts: RefCell::default(),
            strangers: RefCell::default(),
            last_complaint: Cell::default(),
        }));
        front.accept(listener).await;
        Ok(())
    });
    outcome.is_err().into()
}

impl Front {
    async fn accept(&'static self, listener: TcpListener) {
        for number in 0.. {
            let accepted = listener.accept().await;
            if accepted.is_err() || self.strangers.borrow().len() >= MAX_STRANGERS {
                self.strangers
                    .borrow_mut()
                    .pop_first()
                    .inspect(|(_, oldest)| oldest.abort());
            }
            let Ok((stream, peer)) = accepted else {
                // Out of descriptors: wait instead of spinning.
                tokio::time::sleep(Duration::from_millis(10)).await;
                continue;
            };
            let task = tokio::task::spawn_local(async move {
                self.serve(
                    stream,
                    &Connection {
                        number,
                        peer,
                        seat: OnceCell::new(),
                    },
                )
                .await;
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
            Ok::<_, Infallible>(self.respond(request, connection).await)
        });
        let served = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(self.client_time)
            .max_buf_size(MAX_HEADER_BYTES)
            .serve_connection(TokioIo::new(&mut stream), service);
        let _ = served.await;
        // Closing with input unread would reset the connection, and the client would never see our refusal.
        let linger = async {
            stream.shutdown().await?;
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
        };
        let _ = timeout(Duration::from_secs(2), linger).await;
    }

    /// At most once a second, or anyone could fill the log.
    fn complain(&self, message: std::fmt::Arguments) {
        if self
            .last_complaint
            .get()
            .is_none_or(|at| at.elapsed() >= Duration::from_secs(1))
        {
            self.last_complaint.set(Some(Instant::now()));
            tracing::warn!("{message}");
        }
    }
}
