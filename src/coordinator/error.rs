//! What a peer is told when a request fails: a code, the cause, and the way out.

use std::fmt;
use std::rc::Rc;

use rustix::io::Errno;
use serde_json::{Map, Value};

use super::prompts::Question;
use crate::policy::{AbsPath, Reason};
use crate::util::bucket::TooMany;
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

#[derive(Clone)]
pub struct Error {
    pub code: Code,
    pub message: String,
    /// For the peer's program.
    pub data: Map<String, Value>,
    pub cause: Cause,
}

/// What our own code can act on in an error. The peer never sees it.
#[derive(Clone)]
pub enum Cause {
    Other,
    /// The user has not answered this yet.
    Pending(Rc<Question>),
    /// What a worker said, and of which path.
    Worker(Box<(WorkerError, AbsPath)>),
    /// Another program changed the file after the change was prepared. Nothing was done.
    Overtaken,
    /// The destination exists, and could have been overwritten.
    Replaceable,
    /// The source is a folder, which only a recursive copy takes.
    NeedsRecursive,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code.name(), self.message)
    }
}

impl From<TooMany> for Error {
    fn from(too_many: TooMany) -> Error {
        let error = Code::Quota.because(too_many.message);
        match too_many.retry_after {
            Some(seconds) => error.with("retryAfter", seconds),
            None => error,
        }
    }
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
            cause: Cause::Other,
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

    pub fn caused_by(self, cause: Cause) -> Error {
        Error { cause, ..self }
    }

    pub fn denied(path: &AbsPath, reason: &Reason) -> Error {
        Code::Denied.because(reason.explain(path))
    }

    /// What the peer is told while `question` is open.
    pub fn pending(question: Rc<Question>) -> Error {
        let id = &question.id;
        // A consent's headline says where its links lead.
        let what = match question.is_about_change() {
            true => question.headline(),
            false => "the access that you asked for".into(),
        };
        let message = format!(
            "the user must approve this first: {what}. Ask the user to run `grantfs approve {id}` in a \
             terminal, then repeat this exact call. `grantfs show {id}` shows them all of it"
        );
        Code::Pending
            .because(message)
            .with("pendingId", &**id)
            .caused_by(Cause::Pending(question))
    }

    pub fn unrecorded(error: std::io::Error) -> Error {
        let advice = match error.kind() {
            std::io::ErrorKind::NotFound => "the user must restart the session",
            std::io::ErrorKind::PermissionDenied | std::io::ErrorKind::ReadOnlyFilesystem => {
                "the user must point XDG_STATE_HOME at a writable folder on a local disk"
            }
            _ => "the user must make room in grantfs's state folder",
        };
        Code::Io.because(format!(
            "the change was refused, because it could not be recorded for audit and undo \
             ({error}); {advice}"
        ))
    }

    pub fn unreadable_store(error: std::io::Error) -> Error {
        Code::Io.because(format!("the undo store cannot be read: {error}"))
    }

    pub fn damaged_copy(path: &AbsPath) -> Error {
        Code::Io.because(format!(
            "the saved copy of {path} is damaged, so it was not restored"
        ))
    }

    pub fn from_worker(error: impl Into<WorkerError>, path: &AbsPath) -> Error {
        let error = error.into();
        describe(error.clone(), path).caused_by(Cause::Worker(Box::new((error, path.clone()))))
    }

    pub fn worker_error(&self) -> Option<&WorkerError> {
        match &self.cause {
            Cause::Worker(said) => Some(&said.0),
            _ => None,
        }
    }

    pub fn is(&self, errno: Errno) -> bool {
        self.worker_error().is_some_and(|error| error.is(errno))
    }

    /// The path, if the error is that it does not exist.
    pub fn missing_path(&self) -> Option<&AbsPath> {
        match &self.cause {
            Cause::Worker(said) if said.0.is(Errno::NOENT) => Some(&said.1),
            _ => None,
        }
    }
}

/// A worker's own words are bounded, and keep only their line ends and tabs.
fn tamed(text: &str) -> String {
    let mut lines = Vec::new();
    for line in clipped(text, 4096).lines() {
        let parts = line.split('\t').map(|part| Escaped(part).to_string());
        lines.push(Vec::from_iter(parts).join("\t"));
    }
    lines.join("\n")
}

fn describe(error: WorkerError, path: &AbsPath) -> Error {
    let said = |text: String| format!("{path}: {}", tamed(&text));
    match error {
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
            WorkerError::Credential(text) => Code::Denied.because(said(text)),
            WorkerError::Failed(text) => Code::Io.because(said(text)),
            WorkerError::NoSafeRename => Code::Denied.because(format!(
                "{path} is on a filesystem with neither RENAME_NOREPLACE nor hard links, where \
                 creating a file could overwrite one; the user can grant write there"
            )),
            WorkerError::Refused => Code::Denied.because(format!(
                "{path} was refused by the gate, the second check of the policy; `grantfs why` \
                 tells the user which rule applies"
            )),
            WorkerError::TooSlow => Code::Timeout.because(format!(
                "matching the pattern in {path} took too long; simplify it, above all its counts such as {{1000}}, or take fewer files"
            )),
            WorkerError::Cancelled => Error::cancelled(),
            WorkerError::OtherFilesystem => Code::Io.because(format!("{path} is on another filesystem now")),
        }
}

fn from_errno(number: i32, path: &AbsPath) -> Error {
    // rustix panics on a number outside this range, and a worker can send any.
    let errno = Errno::from_raw_os_error(number.clamp(1, 4095));
    let code = match errno {
        Errno::NOENT => Code::NotFound,
        Errno::EXIST => Code::Exists,
        Errno::NAMETOOLONG => Code::InvalidPath,
        Errno::NOTDIR | Errno::ISDIR | Errno::NOTEMPTY => Code::InvalidParams,
        Errno::ACCESS | Errno::PERM | Errno::XDEV | Errno::ROFS => Code::Denied,
        _ => Code::Io,
    };
    let cause = match errno {
        Errno::NOENT => "does not exist; list its folder to see what does",
        Errno::NOTDIR => "has a file where a folder (directory) must be; check the path",
        Errno::ISDIR => "is a folder (directory), and a file cannot take its place",
        Errno::EXIST => "already exists; choose another name, or remove it first",
        Errno::NOTEMPTY => "is a folder that is not empty; delete it with recursive: true",
        Errno::ACCESS | Errno::PERM => {
            "is refused by its permissions or its folder's; the user can change them with chmod or chown"
        }
        Errno::XDEV => "leads out of the grant, and the kernel refused it",
        Errno::BUSY => {
            "is a mount point or in use, so it cannot be moved or deleted; the user can unmount it"
        }
        Errno::ROFS => "is on a read-only filesystem",
        Errno::NAMETOOLONG => "is too long for its filesystem; use a shorter name",
        Errno::NOSPC | Errno::DQUOT => {
            "was not changed: no space is left on the disk; free some and try again"
        }
        Errno::FBIG => "was not changed: it would be too large for the filesystem or for ulimit -f",
        Errno::MFILE | Errno::NFILE => {
            "cannot be opened: no descriptor is left; release locks or raise ulimit -n"
        }
        _ => return code.because(format!("{path}: {errno}")),
    };
    code.because(format!("{path} {cause}"))
}
