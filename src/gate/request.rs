//! What a worker asks of its gate. The format is fixed, and whatever does not fit it is refused.
//!
//! A request is an operation's byte, a number of eight bytes, one of four, and fields that each
//! end in NUL. Xattrs come between the two, and the second number is then their length.
//! The answer has two bytes for each result, and a descriptor for each one opened.

use rustix::io::Errno;

use crate::policy::RelPath;
use crate::wire::{WorkerError, Xattrs};

pub const MAX_PATHS: usize = 32;
/// Not counting xattrs.
pub const MAX_BYTES: usize = 16 * 1024;

/// An operation on the temp file names the path that it is meant for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// `O_PATH`. This and `Read` take several paths.
    Look,
    Read,
    /// This and `Append` give a file with other hard links for reading only.
    Update,
    Append,
    SetMode,
    SetTime,
    MakeFolder,
    /// This, `MoveOver` and `PlaceOver` take the version that the file to be lost must have.
    RemoveFile,
    RemoveFolder,
    /// This and `MoveOver` take two paths.
    Move,
    MoveOver,
    NewTemp,
    NewPrivateTemp,
    NewTempLink,
    ReadTemp,
    /// Gives the temp file the ACL and user xattrs of the file at the path.
    CopyXattrs,
    SetTempMode,
    SetTempGroup,
    SetTempTime,
    RemoveTemp,
    /// Gives the temp file the path, which must be free.
    Place,
    /// The old file gets the temp name, if the filesystem can exchange them. Then only `PutBack`
    /// and `RemoveTemp` reach it.
    PlaceOver,
    PutBack,
    SetTempXattrs,
    SetFolderXattrs,
    SetFolderGroup,
}

#[rustfmt::skip]
const OPS: [Op; 26] = {
    use Op::*;
    [
        Look, Read, Update, Append, SetMode, SetTime, MakeFolder, RemoveFile, RemoveFolder, Move,
        MoveOver, NewTemp, NewPrivateTemp, NewTempLink, ReadTemp, CopyXattrs, SetTempMode,
        SetTempGroup, SetTempTime, RemoveTemp, Place, PlaceOver, PutBack, SetTempXattrs,
        SetFolderXattrs, SetFolderGroup,
    ]
};

/// The failures that are no errno. Their codes count down from the largest.
const FAILURES: [WorkerError; 5] = [
    WorkerError::Refused,
    WorkerError::ShortName,
    WorkerError::NoSafeRename,
    WorkerError::OtherFilesystem,
    WorkerError::Raced,
];

#[derive(Debug, PartialEq)]
pub struct Request {
    pub op: Op,
    /// A mode, a group, a version, or a time's seconds.
    pub number: i64,
    pub nanos: u32,
    /// As they were sent. Only `Judge` looks at their spelling.
    pub paths: Vec<RelPath>,
    /// For `NewTempLink`.
    pub link_target: Vec<u8>,
    pub xattrs: Xattrs,
}

impl Op {
    pub fn takes_many(self) -> bool {
        matches!(self, Op::Look | Op::Read)
    }

    pub fn is_move(self) -> bool {
        matches!(self, Op::Move | Op::MoveOver)
    }

    fn takes_xattrs(self) -> bool {
        matches!(self, Op::SetTempXattrs | Op::SetFolderXattrs)
    }

    pub fn gives_descriptor(self) -> bool {
        let is_new = matches!(self, Op::NewTemp | Op::NewPrivateTemp);
        self.takes_many() || is_new || matches!(self, Op::Update | Op::Append | Op::ReadTemp)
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
            nanos: 0,
            paths,
            link_target: Vec::new(),
            xattrs: Xattrs::default(),
        }
    }

    pub fn with_number(self, number: impl Into<i64>) -> Request {
        let number = number.into();
        Request { number, ..self }
    }

    /// The paths of each result: one each for `Look` and `Read`, and else all of them.
    pub fn parts(&self) -> std::slice::Chunks<'_, RelPath> {
        self.paths.chunks(if self.op.is_move() { 2 } else { 1 })
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = vec![self.op as u8];
        bytes.extend(self.number.to_le_bytes());
        if self.op.takes_xattrs() {
            bytes.extend((self.xattrs.as_bytes().len() as u32).to_le_bytes());
            bytes.extend_from_slice(self.xattrs.as_bytes());
        } else {
            bytes.extend(self.nanos.to_le_bytes());
        }
        let target = (self.op == Op::NewTempLink).then_some(&self.link_target[..]);
        for field in self.paths.iter().map(RelPath::bytes).chain(target) {
            bytes.extend_from_slice(field);
            bytes.push(0);
        }
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Option<Request> {
        let (op, rest) = bytes.split_first()?;
        let op = *OPS.get(usize::from(*op))?;
        let (number, rest) = rest.split_first_chunk()?;
        let (nanos, rest) = rest.split_first_chunk()?;
        let nanos = u32::from_le_bytes(*nanos);
        let (nanos, xattr_bytes) = if op.takes_xattrs() {
            (0, nanos)
        } else {
            (nanos, 0)
        };
        let (xattrs, rest) = rest.split_at_checked(xattr_bytes as usize)?;
        if bytes.len() - xattrs.len() > MAX_BYTES {
            return None;
        }
        let xattrs = Xattrs::try_from(xattrs).ok()?;
        let mut fields = rest.strip_suffix(b"\0")?.split(|byte| *byte == 0);
        let link_target = match op {
            Op::NewTempLink => fields.next_back()?.to_vec(),
            _ => Vec::new(),
        };
        let paths: Vec<_> = fields.map(|path| RelPath::default().child(path)).collect();
        let count = match op {
            _ if op.takes_many() => 1..=MAX_PATHS,
            _ if op.is_move() => 2..=2,
            _ => 1..=1,
        };
        count.contains(&paths.len()).then_some(Request {
            op,
            number: i64::from_le_bytes(*number),
            nanos,
            paths,
            link_target,
            xattrs,
        })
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
        for op in OPS {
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
