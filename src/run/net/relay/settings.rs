//! What the relay is told when it is forked.

use std::path::PathBuf;

use super::company::ProxyVariables;
use crate::config::Policy;

pub struct Settings {
    pub(super) https_proxy: ProxyVariables,
    pub(super) http_proxy: ProxyVariables,
}

impl Settings {
    /// Call it before the environment is wiped.
    pub fn find(_policy: &Policy) -> Settings {
        Settings {
            https_proxy: ProxyVariables::find(["https_proxy", "HTTPS_PROXY"]),
            http_proxy: ProxyVariables::find(["http_proxy", "HTTP_PROXY"]),
        }
    }

    /// The certificates' files and folders.
    pub fn readable(&self) -> Vec<PathBuf> {
        Vec::new()
    }
}
