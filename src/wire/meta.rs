//! What is known about a file.

use std::fmt;
use std::str::FromStr;

use rustix::fs::FileType;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::policy::FileKind;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    File,
    Folder,
    Link,
    #[default]
    Other,
}

impl Kind {
    /// `None` where the filesystem's listings do not tell.
    pub fn listed(listed: FileType) -> Option<Kind> {
        match listed {
            FileType::RegularFile => Some(Kind::File),
            FileType::Directory => Some(Kind::Folder),
            FileType::Symlink => Some(Kind::Link),
            FileType::Unknown => None,
            _ => Some(Kind::Other),
        }
    }
}

impl From<Kind> for FileKind {
    fn from(kind: Kind) -> FileKind {
        match kind {
            Kind::Folder => FileKind::Folder,
            Kind::Link => FileKind::Link,
            Kind::File | Kind::Other => FileKind::File,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Time {
    pub seconds: i64,
    pub nanos: u32,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Identity {
    pub device: u64,
    pub inode: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Meta {
    pub kind: Kind,
    pub identity: Identity,
    pub size: u64,
    /// Permission bits, with setuid, setgid and sticky.
    pub mode: u32,
    pub owner: u32,
    pub group: u32,
    pub links: u32,
    /// It is the top of a mount.
    pub is_mounted: bool,
    pub modified: Time,
    /// The inode's change time, which no program can set.
    pub changed: Time,
    pub accessed: Time,
    pub created: Option<Time>,
}

/// Changes whenever a file is replaced or written. Opaque to peers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Version(u64);

impl Meta {
    /// The permission bits that a write leaves. Whoever may read an executable file may run it.
    pub fn mode_after(&self, executable: Option<bool>) -> u32 {
        let mode = self.mode & 0o777;
        match executable {
            Some(true) if mode & 0o100 == 0 => mode | 0o100 | (mode & 0o044) >> 2,
            Some(false) => mode & !0o111,
            Some(true) | None => mode,
        }
    }

    /// The version that peers get. It also notices an edit that keeps size and time.
    pub fn exact_version(&self) -> Version {
        if self.kind != Kind::File {
            return self.version();
        }
        let Time { seconds, nanos } = self.changed;
        Version::of(&[self.version().0, seconds as u64, nanos.into()])
    }

    /// `version` may be of either kind.
    pub fn has_version(&self, version: Version) -> bool {
        version == self.exact_version() || version == self.version()
    }

    /// Outlasts a rename, a new link and a `chmod`, as the steps of one change need. Undo stores
    /// hold it, so its formula is fixed.
    pub fn version(&self) -> Version {
        // A folder's size and time follow its entries, which have versions of their own.
        let (size, modified) = match self.kind {
            Kind::Folder => (0, Time::default()),
            _ => (self.size, self.modified),
        };
        let parts = [
            self.identity.inode,
            size,
            modified.seconds as u64,
            modified.nanos.into(),
        ];
        Version::of(&parts)
    }
}

impl Version {
    fn of(parts: &[u64]) -> Version {
        let bytes: Vec<_> = parts.iter().flat_map(|part| part.to_le_bytes()).collect();
        Version(u64::from_be_bytes(digest(&bytes).as_chunks().0[0]))
    }

    pub fn number(self) -> u64 {
        self.0
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{:016x}", self.0)
    }
}

/// Text that we never gave out is a version that no file has.
impl FromStr for Version {
    type Err = std::convert::Infallible;

    fn from_str(text: &str) -> Result<Version, Self::Err> {
        let number = text
            .trim()
            .strip_prefix('v')
            .and_then(|hex| u64::from_str_radix(hex, 16).ok());
        Ok(Version(number.unwrap_or(0)))
    }
}

/// A file at one moment.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    pub version: Version,
    /// Of all its bytes, where they were at hand.
    pub digest: Option<Digest>,
}

impl Snapshot {
    pub fn of(meta: &Meta, bytes: Option<&[u8]>) -> Snapshot {
        Snapshot {
            version: meta.exact_version(),
            digest: bytes.map(digest),
        }
    }

    /// Digests go first: times can be too coarse to show a save, and a `chmod` is none.
    pub fn has_contents_of(&self, other: &Snapshot) -> bool {
        match (self.digest, other.digest) {
            (Some(ours), Some(theirs)) => ours == theirs,
            _ => self.version == other.version,
        }
    }
}

pub type Digest = [u8; 32];

pub fn digest(bytes: &[u8]) -> Digest {
    Sha256::digest(bytes).into()
}
