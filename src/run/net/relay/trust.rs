//! The certificates that the relay trusts when it speaks TLS itself.

use std::cell::OnceCell;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;

use crate::util::http::cryptography;

/// Debian's, Fedora's new and old, SUSE's and Alpine's. The first that exists counts.
const SYSTEM_BUNDLES: [&str; 5] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
/// Those that the known hosts would have read. Each adds to the system's.
const VARIABLES: [&str; 5] = [
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NIX_SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "CODEX_CA_CERTIFICATE",
];

#[derive(Default)]
pub struct Trust {
    /// Files and folders, which are read at first use.
    pub paths: Vec<PathBuf>,
    config: OnceCell<Result<Arc<ClientConfig>, rustls::Error>>,
}

impl Trust {
    pub fn find() -> Trust {
        let mut bundles = SYSTEM_BUNDLES.iter().map(PathBuf::from);
        let mut paths = Vec::from_iter(bundles.find(|bundle| bundle.is_file()));
        for list in VARIABLES.iter().filter_map(std::env::var_os) {
            paths.extend(std::env::split_paths(&list));
        }
        paths = paths.iter().flat_map(fs::canonicalize).collect();
        paths.retain(|path| path.is_file() || path.is_dir());
        paths.sort();
        paths.dedup();
        let config = OnceCell::new();
        Trust { paths, config }
    }

    pub fn connector(&self) -> Result<TlsConnector, rustls::Error> {
        let config = self.config.get_or_init(|| {
            let config = ClientConfig::builder_with_provider(cryptography().into())
                .with_safe_default_protocol_versions()?
                .with_root_certificates(self.roots())
                .with_no_client_auth();
            Ok(Arc::new(config))
        });
        config.clone().map(TlsConnector::from)
    }

    fn roots(&self) -> RootCertStore {
        let mut roots = RootCertStore::empty();
        for path in &self.paths {
            let files = match fs::read_dir(path) {
                Ok(entries) => entries.flatten().map(|entry| entry.path()).collect(),
                Err(_) => vec![path.clone()],
            };
            for pem in files
                .iter()
                .filter(|file| file.is_file())
                .flat_map(fs::read)
            {
                let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem);
                roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem).flatten());
            }
        }
        roots
    }
}
