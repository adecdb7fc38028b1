//! One grant: what it covers, and the processes that serve it.

use std::cell::{Cell, OnceCell, RefCell};
use std::fmt;
use std::rc::Rc;

use jiff::Timestamp;
use rustix::fs::{AtFlags, CWD, StatxFlags};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use crate::audit::writer::LogEntry;
use crate::coordinator::error::{Code, Error, Result};
use crate::coordinator::ipc::{Death, Failure, Worker};
use crate::policy::{AbsPath, Coverage, Ops, RelPath};
use crate::util::escape::{Escaped, clipped};
use crate::util::timestamp;
use crate::wire::spawn::Opened;
use crate::wire::{Identity, Target};

pub struct Grant {
    pub id: String,
    /// The folder that the worker's paths are relative to.
    pub folder: AbsPath,
    pub(super) coverage: Coverage,
    /// For a git folder that serves only trees and undo: the grant of its work tree.
    pub(super) brought_by: Option<Rc<Grant>>,
    pub(super) expires: Cell<Option<Timestamp>>,
    /// The spawner's descriptor, from which every process of the grant is forked.
    pub(super) opened: Opened,
    pub(super) worker: RefCell<Option<Rc<Worker>>>,
    /// Every process of this grant that has not been reaped, privileged ones included.
    pub(super) processes: RefCell<Vec<Rc<Worker>>>,
    /// Held while a process starts, so that a revocation cannot miss it.
    pub(super) starting: Mutex<()>,
    /// Why the grant is over, such as "revoked".
    ended: OnceCell<&'static str>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GrantInfo {
    pub id: String,
    /// Empty for a host's grant.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub path: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    pub operations: Vec<String>,
    pub expires_at: Option<String>,
}

/// What the user is told of a new grant.
impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "granted {}: {} on {}", self.id, self.ops(), self.path())?;
        match self.expires.get() {
            Some(time) => write!(f, " until {}", timestamp(time)),
            None => Ok(()),
        }
    }
}

impl Grant {
    pub(super) fn new(
        id: String,
        coverage: Coverage,
        opened: Opened,
        expires: Option<Timestamp>,
    ) -> Grant {
        Grant {
            id,
            folder: if coverage.is_folder {
                coverage.path.clone()
            } else {
                coverage.path.parent()
            },
            coverage,
            brought_by: None,
            expires: Cell::new(expires),
            opened,
            worker: RefCell::default(),
            processes: RefCell::default(),
            starting: Mutex::default(),
            ended: OnceCell::new(),
        }
    }

    pub fn path(&self) -> &AbsPath {
        &self.coverage.path
    }

    pub fn ops(&self) -> Ops {
        self.coverage.ops
    }

    pub fn is_folder(&self) -> bool {
        self.coverage.is_folder
    }

    pub fn covers(&self, path: &AbsPath) -> bool {
        self.coverage.covers(path)
    }

    pub fn info(&self) -> GrantInfo {
        GrantInfo {
            id: self.id.clone(),
            path: self.path().text().into(),
            host: None,
            operations: self.ops().names().into_iter().map(String::from).collect(),
            expires_at: self.expires.get().map(timestamp),
        }
    }

    pub(super) fn log_entry<'a>(&'a self, event: &'a str, what: &'a str) -> LogEntry<'a> {
        LogEntry {
            id: Some(&self.id),
            paths: std::slice::from_ref(self.path()),
            ..LogEntry::of(event, what)
        }
    }

    pub fn check_live(&self) -> Result<()> {
        let Some(reason) = self.ended.get() else {
            return Ok(());
        };
        let path = self.path();
        Err(Code::Denied.because(format!("the grant for {path} has ended ({reason})")))
    }

    /// Whether the name still leads to the granted folder. The worker cannot see that from inside.
    pub(super) fn is_in_place(&self) -> bool {
        let (path, flags) = (self.folder.as_path(), AtFlags::SYMLINK_NOFOLLOW);
        let Ok(found) = rustix::fs::statx(CWD, path, flags, StatxFlags::INO) else {
            return false;
        };
        let Identity { device, inode } = self.opened.identity;
        device == rustix::fs::makedev(found.stx_dev_major, found.stx_dev_minor)
            && inode == found.stx_ino
    }

    pub fn live_worker(&self) -> Option<Rc<Worker>> {
        let worker = self.worker.borrow().clone();
        worker.filter(|worker| worker.death().is_none())
    }

    /// Stops routing and kills at once. `Workers::finish` waits for the exits.
    pub(super) fn end(&self, reason: &'static str) {
        let _ = self.ended.set(reason);
        self.worker.take();
        for process in self.processes.borrow().iter() {
            process.kill(Death::Dismissed);
        }
    }

    /// What the peer is told when one of the grant's processes fails it on `path`.
    pub fn explain(&self, failure: Failure, path: &AbsPath) -> Error {
        let next = "a new worker takes over, so check the path and try again";
        match (failure, self.check_live()) {
            (Failure::Refused(error), _) => Error::from_worker(error, path),
            (_, Err(ended)) => ended,
            (Failure::Impossible, _) => {
                Code::Io.because("the worker gave an impossible answer and was replaced; try again")
            }
            (Failure::Died(Death::Stuck), _) => {
                Code::Timeout.because(format!("the operation on {path} took too long; {next}"))
            }
            (Failure::Died(Death::Unsealed(step)), _) => {
                let step = Escaped(clipped(&step, 500));
                Code::Io.because(format!(
                    "the sandbox could not be set up: {step}; run `grantfs doctor`"
                ))
            }
            (Failure::Died(_), _) => Code::Io.because(format!(
                "the worker died during the operation on {path}; {next}"
            )),
        }
    }
}

/// A path that the policy allows for some need. Only `Grants` can make one, and nothing reaches
/// a worker without one.
#[derive(Clone)]
pub struct Checked {
    pub(super) path: AbsPath,
    pub(super) relative: RelPath,
    pub(super) grant: Rc<Grant>,
    pub(super) ops: Ops,
}

impl Checked {
    pub(super) fn new(path: AbsPath, grant: &Rc<Grant>, ops: Ops) -> Checked {
        let relative = path.relative_to(&grant.folder).unwrap_or_default();
        Checked {
            path,
            relative,
            grant: Rc::clone(grant),
            ops,
        }
    }

    pub fn path(&self) -> &AbsPath {
        &self.path
    }

    /// The path as the grant's worker knows it.
    pub fn relative(&self) -> &RelPath {
        &self.relative
    }

    pub fn grant(&self) -> &Rc<Grant> {
        &self.grant
    }

    /// What its worker is sent.
    pub fn target(&self) -> Target {
        Target::new(self.relative.clone(), self.ops)
    }

    /// Everything that is allowed on this path.
    pub fn ops(&self) -> Ops {
        self.ops
    }
}
