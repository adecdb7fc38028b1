//! One watch.

use std::cell::Cell;
use std::rc::Rc;

use super::file_uri;
use super::grant::Checked;
use crate::coordinator::ipc::Worker;
use crate::policy::{AbsPath, RelPath};
use crate::wire::EventKind;

pub struct Watch {
    pub id: String,
    pub at: Checked,
    /// What it cannot see.
    pub(super) warning: Option<String>,
    pub(super) raw_path: String,
    pub(super) wanted: Vec<EventKind>,
    pub(super) worker: Rc<Worker>,
    /// Events are being dropped because the peer does not read.
    pub(super) overflowed: Cell<bool>,
    pub(super) _slot: Rc<()>,
}

impl Watch {
    /// `path`, beneath the watched one, in the spelling that the watch used.
    pub fn spell(&self, path: &RelPath) -> String {
        if path.is_empty() {
            return self.raw_path.clone();
        }
        let tail = match self.raw_path.starts_with("file://") {
            true => file_uri(&AbsPath::root().join(path))["file:///".len()..].to_owned(),
            false => String::from_utf8_lossy(path.bytes()).into_owned(),
        };
        let separator = if self.raw_path.is_empty() || self.raw_path.ends_with('/') {
            ""
        } else {
            "/"
        };
        format!("{}{separator}{tail}", self.raw_path)
    }
}
