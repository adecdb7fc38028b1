//! What a worker asks of its gate. The format is fixed, and whatever does not fit it is refused.
//!
//! A request is a postcard header, and then fields that each end in NUL.
//! The answer has two bytes for each result, and a descriptor for each one opened.

use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::policy::RelPath;
use crate::wire::{Time, WorkerError, Xattrs};

pub const MAX_PATHS: usize = 64;
/// Not counting xattrs.
pub const MAX_BYTES: usize = 16 * 1024;

/// An operation on the temp file names the path that it is meant for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Op {
    /// `O_PATH`. This and the next two take several paths.
    Look,
    Read,
    /// This and the next two look first, and open nothing but a regular file.
    ReadIfFile,
    /// This and `Append` give a file with other hard links for reading only.
    Update,
    Append,
    SetMode,
    SetTime,
    MakeFolder,
    /// This and `PlaceOver` take the exact version that the file must have.
    RemoveFile,
    RemoveFolder,
    /// This and `MoveOver` take two paths.
    Move,
    MoveOver,
    /// Makes a temp file that is as open as the umask allows.
    NewTemp,
    /// Makes a private temp file, and gives it the request's permissions.
    Stage,
    NewTempLink,
    ReadTemp,
    SetTempPermissions,
    RemoveTemp,
    /// Gives the temp file the request's time, and the path, which must be free.
    Place,
    /// The old file gets the temp name, if the filesystem can exchange them. Then only `PutBack`
    /// and `RemoveTemp` reach it.
    PlaceOver,
    PutBack,
    SetFolderPermissions,
}

/// The failures that are no errno. Their codes count down from the largest.
const FAILURES: [WorkerError; 5] = [
    WorkerError::Refused,
    WorkerError::ShortName,
    WorkerError::NoSafeRename,
    WorkerError::OtherFilesystem,
    WorkerError::Raced,
];

/// They are set in this order, as far as they are given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Permissions {
    pub group: Option<u32>,
    pub xattrs: Option<Xattrs>,
    pub mode: Option<u32>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub op: Op,
    /// A mode or a version.
    pub number: i64,
    pub time: Option<Time>,
    pub permissions: Permissions,
    /// As they were sent. Only `Judge` looks at their spelling.
    #[serde(skip)]
    pub paths: Vec<RelPath>,
    /// For `NewTempLink`.
    #[serde(skip)]
    pub link_target: Vec<u8>,
}

impl Op {
    pub fn takes_many(self) -> bool {
        matches!(self, Op::Look | Op::Read | Op::ReadIfFile)
    }

    pub fn is_move(self) -> bool {
        matches!(self, Op::Move | Op::MoveOver)
    }

    pub fn gives_descriptor(self) -> bool {
        use Op::*;
        self.takes_many() || matches!(self, Update | Append | NewTemp | Stage | ReadTemp)
    }
}

impl Request {
    pub fn new(op: Op, path: &RelPath) -> Request {
        Request::of_many(op, vec![path.clone()])
    }

    pub fn of_many(op: Op, paths: Vec<RelPath>) -> Request {
        Request {
            op,
            number: 0,
            time: None,
            permissions: Permissions::default(),
            paths,
            link_target: Vec::new(),
        }
    }

    pub fn with_number(self, number: impl Into<i64>) -> Request {
        let number = number.into();
        Request { number, ..self }
    }

    pub fn with_permissions(mut self, permissions: Permissions) -> Request {
        self.permissions = permissions;
        self
    }

    /// The most that it may take when it is encoded.
    pub fn max_bytes(&self) -> usize {
        let xattrs = self.permissions.xattrs.as_ref();
        MAX_BYTES + xattrs.map_or(0, |xattrs| xattrs.as_bytes().len())
    }

    /// The paths of each result: both for a move, and else one.
    pub fn parts(&self) -> std::slice::Chunks<'_, RelPath> {
        self.paths.chunks(if self.op.is_move() { 2 } else { 1 })
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = postcard::to_stdvec(self).expect("every part serialises");
        let target = (self.op == Op::NewTempLink).then_some(&self.link_target[..]);
        for field in self.paths.iter().map(RelPath::bytes).chain(target) {
            bytes.extend_from_slice(field);
            bytes.push(0);
        }
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Option<Request> {
        let (mut request, rest) = postcard::take_from_bytes::<Request>(bytes).ok()?;
        if bytes.len() > request.max_bytes() {
            return None;
        }
        let mut fields = rest.strip_suffix(b"\0")?.split(|byte| *byte == 0);
        if request.op == Op::NewTempLink {
            request.link_target = fields.next_back()?.to_vec();
        }
        request.paths = fields.map(|path| RelPath::default().child(path)).collect();
        let count = match request.op {
            op if op.takes_many() => 1..=MAX_PATHS,
            op if op.is_move() => 2..=2,
            _ => 1..=1,
        };
        count.contains(&request.paths.len()).then_some(request)
    }
}

pub fn encode_result<T>(result: &Result<T, WorkerError>) -> [u8; 2] {
    let code = match result {
        Ok(_) => 0,
        Err(WorkerError::Errno(number)) => *number as u16,
        Err(other) => {
            let index = FAILURES.iter().position(|known| known == other);
            u16::MAX - index.unwrap_or(0) as u16
        }
    };
    code.to_le_bytes()
}

pub fn decode_result(code: [u8; 2]) -> Result<(), WorkerError> {
    match u16::from_le_bytes(code) {
        0 => Ok(()),
        number @ ..4096 => Err(WorkerError::Errno(number.into())),
        code => {
            let failure = FAILURES.get(usize::from(u16::MAX - code));
            Err(failure.cloned().unwrap_or(Errno::IO.into()))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_operation_survives_the_trip_and_no_other_count_of_paths_does() {
        let path = RelPath::default().child(b"a/b");
        for number in 0..=Op::SetFolderPermissions as u8 {
            let op: Op = postcard::from_bytes(&[number]).unwrap();
            let mut request = Request::new(op, &path).with_number(-7);
            if op.is_move() {
                assert_eq!(Request::decode(&request.encode()), None);
                request.paths.push(path.clone());
            }
            assert_eq!(Request::decode(&request.encode()).as_ref(), Some(&request));
            request.paths = vec![path.clone(); MAX_PATHS + 1];
            assert_eq!(Request::decode(&request.encode()), None);
        }
    }
}
