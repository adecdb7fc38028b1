//! What the relay is told when it is forked.

use std::path::PathBuf;

use super::company::ProxyVariables;
use super::keys::Service;
use super::trust::Trust;
use crate::config::Policy;

pub struct Settings {
    pub(super) https_proxy: ProxyVariables,
    pub(super) http_proxy: ProxyVariables,
    pub(super) service: Option<Service>,
    pub(super) trust: Trust,
}

impl Settings {
    /// Call it before the environment is wiped.
    pub fn find(_policy: &Policy) -> Settings {
        Settings {
            https_proxy: ProxyVariables::find(["https_proxy", "HTTPS_PROXY"]),
            http_proxy: ProxyVariables::find(["http_proxy", "HTTP_PROXY"]),
            service: None,
            trust: Trust::default(),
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
