//! What a peer is told when a request fails: a code, the cause, and the way out.

use rustix::io::Errno;
use serde_json::{Map, Value};

use crate::policy::AbsPath;
use crate::util::escape::{Escaped, clipped};
use crate::wire::{Kind, WorkerError};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    Denied,
    InvalidPath,
    InvalidParams,
    Locked,
    Io,
    NotFound,
    Exists,
    Conflict,
    Quota,
    Timeout,
    Pending,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{}: {message}", code.name())]
pub struct Error {
    pub code: Code,
    pub message: String,
    pub data: Map<String, Value>,
}

impl Code {
    fn wire_form(self) -> (&'static str, i32) {
        match self {
            Code::Denied => ("PERMISSION_DENIED", -32602),
            Code::InvalidPath => ("INVALID_PATH", -32602),
            Code::InvalidParams => ("INVALID_PARAMS", -32602),
            Code::Locked => ("FILE_LOCKED", -32100),
            Code::Io => ("IO_ERROR", -32603),
            Code::NotFound => ("FILE_NOT_FOUND", -31001),
            Code::Exists => ("ALREADY_EXISTS", -31002),
            Code::Conflict => ("CONCURRENCY_CONFLICT", -31003),
            Code::Quota => ("QUOTA_EXCEEDED", -31004),
            Code::Timeout => ("TIMEOUT", -31005),
            Code::Pending => ("APPROVAL_PENDING", -31006),
        }
    }

    pub fn name(self) -> &'static str {
        self.wire_form().0
    }

    pub fn number(self) -> i32 {
        self.wire_form().1
    }

    pub fn because(self, message: impl Into<String>) -> Error {
        Error {
            code: self,
            message: message.into(),
            data: Map::new(),
        }
    }
}

impl Error {
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Error {
        self.data.entry(key).or_insert(value.into());
        self
    }

    pub fn adding(mut self, sentence: impl std::fmt::Display) -> Error {
        self.message = format!("{}. {sentence}", self.message);
        self
    }

    pub fn cancelled() -> Error {
        Code::Io.because("the request was cancelled")
    }

    pub(super) fn from_fault(fault: WorkerError, path: &AbsPath) -> Error {
        // A worker's own words are bounded, and keep only their line ends and tabs.
        let said = |text: String| {
            let tame = |line: &str| {
                line.split('\t')
                    .map(|part| Escaped(part).to_string())
                    .collect::<Vec<_>>()
                    .join("\t")
            };
            format!(
                "{path}: {}",
                clipped(&text, 4096)
                    .lines()
                    .map(tame)
                    .collect::<Vec<_>>()
                    .join("\n")
            )
        };
        match fault {
            WorkerError::Errno(number) => from_errno(number, path),
            WorkerError::NoParent => Code::NotFound
                .because(format!("the folder {} does not exist; create it first", path.parent())),
            WorkerError::WrongKind(kind) => Code::InvalidParams.because(match kind {
                Kind::Folder => {
                    format!("{path} is a folder (directory), not a file; list it, or name a file in it")
                }
                Kind::File => format!("{path} is a file, not a folder (directory); read it instead"),
                Kind::Link => format!("{path} is a link; name its target instead"),
                Kind::Other => {
                    format!("{path} is a FIFO, socket or device; only regular files and folders can be used")
                }
            }),
            WorkerError::Locked => Code::Locked
                .because(format!("{path} is locked by another session or program; try again shortly"))
                .with("lockedBy", "another_process"),
            WorkerError::HardLinked => Code::Denied
                .because(format!("{path} has several hard links, and the profile sets refuse_hard_links")),
            WorkerError::ShortName => Code::Denied.because(format!(
                "{path} has what may be another file's short name in it; use the names that a listing shows"
            )),
            WorkerError::Raced | WorkerError::Link { .. } => Code::Conflict
                .because(format!("another program changed {path} during the operation; try again")),
            WorkerError::Stale(Some(now)) => Code::Conflict
                .because(format!("{path} has changed since it was read; read it again, then redo the change"))
                .with("version", now.to_string()),
            WorkerError::Stale(None) => Code::Conflict
                .because(format!("{path} no longer exists; drop ifVersion and any lock to create it anew")),
            WorkerError::Invalid(text) | WorkerError::Quoting(text) => Code::InvalidParams.because(said(text)),
            WorkerError::TooLarge(text) => Code::Quota.because(said(text)),
            WorkerError::Failed(text) => Code::Io.because(said(text)),
            WorkerError::Cancelled => Error::cancelled(),
            WorkerError::OtherFilesystem => Code::Io.because(format!("{path} is on another filesystem now")),
        }
    }
}

fn from_errno(number: i32, path: &AbsPath) -> Error {
    // rustix panics on a number outside this range, and a worker can send any.
    let errno = Errno::from_raw_os_error(number.clamp(1, 4095));
    let (code, cause) = match errno {
        Errno::NOENT => (
            Code::NotFound,
            "does not exist; list its folder to see what does",
        ),
        Errno::NOTDIR => (
            Code::InvalidParams,
            "has a file where a folder (directory) must be; check the path",
        ),
        Errno::ISDIR => (
            Code::InvalidParams,
            "is a folder (directory), and a file cannot take its place",
        ),
        Errno::EXIST => (
            Code::Exists,
            "already exists; choose another name, or remove it first",
        ),
        Errno::NOTEMPTY => (
            Code::InvalidParams,
            "is a folder that is not empty; delete it with recursive: true",
        ),
        Errno::ACCESS | Errno::PERM => (
            Code::Denied,
            "is refused by its permissions or its folder's; the user can change them with chmod or chown",
        ),
        Errno::XDEV => (
            Code::Denied,
            "leads out of the grant, and the kernel refused it",
        ),
        Errno::ROFS => (Code::Denied, "is on a read-only filesystem"),
        Errno::NAMETOOLONG => (
            Code::InvalidPath,
            "is too long for its filesystem; use a shorter name",
        ),
        Errno::NOSPC | Errno::DQUOT => (
            Code::Io,
            "was not changed: no space is left on the disk; free some and try again",
        ),
        Errno::FBIG => (
            Code::Io,
            "was not changed: it would be too large for the filesystem or for ulimit -f",
        ),
        Errno::MFILE | Errno::NFILE => (
            Code::Io,
            "cannot be opened: no descriptor is left; release locks or raise ulimit -n",
        ),
        _ => return Code::Io.because(format!("{path}: {errno}")),
    };
    code.because(format!("{path} {cause}"))
}
