//! What the relay is told when it is forked.

use std::path::PathBuf;

use super::company::ProxyVariables;
use super::keys::Service;
use super::resolver::Resolver;
use super::trust::Trust;

pub struct Settings {
    pub(super) https_proxy: ProxyVariables,
    pub(super) http_proxy: ProxyVariables,
    pub(super) service: Option<Service>,
    pub(super) trust: Trust,
    pub(super) resolver: Resolver,
}

impl Settings {
    /// Call it before the environment is wiped.
    pub fn find() -> Settings {
        Settings {
            https_proxy: ProxyVariables::find(["https_proxy", "HTTPS_PROXY"]),
            http_proxy: ProxyVariables::find(["http_proxy", "HTTP_PROXY"]),
            service: None,
            trust: Trust::default(),
            resolver: Resolver::default(),
        }
    }

    pub fn set_service(&mut self, service: Service) {
        if service.url.scheme() == "https" {
            self.trust = Trust::find();
        }
        self.service = Some(service);
    }

    /// The certificates' files and folders.
    pub fn readable(&self) -> Vec<PathBuf> {
        self.trust.paths.clone()
    }
}
