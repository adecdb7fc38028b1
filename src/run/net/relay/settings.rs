//! What the relay is told when it is forked.

use std::path::PathBuf;

use crate::config::Policy;

pub struct Settings {}

impl Settings {
    pub fn find(_policy: &Policy) -> Settings {
        Settings {}
    }

    /// The certificates' files and folders.
    pub fn readable(&self) -> Vec<PathBuf> {
        Vec::new()
    }
}
