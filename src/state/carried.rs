//! What passes from one session of a gateway's user to the next: closed paths and hosts, the ends of
//! grants, and a suspension. It is a file of JSON lines, in which a later line replaces an earlier one.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::Path;
use std::time::SystemTime;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::config::Policy;
use crate::policy::hosts::HostPattern;
use crate::policy::{AbsPath, Ops, Restriction, Source};

pub const FOLDER: &str = "gateway";
const FORMAT_VERSION: u32 = 1;

/// Tells a file from a later one with the same inode. A device's number can change at a reboot.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct FileId {
    inode: u64,
    born: Option<SystemTime>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Line {
    Version(u32),
    /// `ops` are those that are left.
    Closed {
        path: AbsPath,
        ops: u8,
        expired: bool,
        id: Option<FileId>,
    },
    /// `until` is in milliseconds since 1970.
    Term {
        path: AbsPath,
        until: Option<i64>,
    },
    Host {
        host: String,
        revoked: bool,
        until: Option<i64>,
    },
    Suspended(bool),
}

#[derive(Clone, Copy, PartialEq)]
pub enum HostTerm {
    Unlimited,
    Until(Timestamp),
    Revoked,
}

impl HostTerm {
    pub fn of(expires: Option<Timestamp>) -> HostTerm {
        expires.map_or(HostTerm::Unlimited, HostTerm::Until)
    }
}

/// What earlier sessions left, and the file for this one's news. The default keeps nothing.
#[derive(Default)]
pub struct Carried {
    file: Option<File>,
    /// Each with what was there, if that is still to be followed.
    pub closed: BTreeMap<AbsPath, (Restriction, Option<FileId>)>,
    pub terms: BTreeMap<AbsPath, Timestamp>,
    pub hosts: BTreeMap<HostPattern, HostTerm>,
    pub suspended: bool,
}

impl FileId {
    pub fn of(metadata: &Metadata) -> FileId {
        FileId {
            inode: metadata.ino(),
            born: metadata.created().ok(),
        }
    }

    fn is_at(self, path: &Path) -> bool {
        let found = path.symlink_metadata();
        found.is_ok_and(|found| FileId::of(&found) == self)
    }

    /// Looks above and beneath the policy's paths, following no link.
    fn find(self, policy: &Policy) -> Option<AbsPath> {
        let mut folders = Vec::new();
        for entry in &policy.entries {
            let top = entry.path.as_path();
            if let Some(path) = top.ancestors().find(|path| self.is_at(path)) {
                return Some(AbsPath::from_path(path));
            }
            folders.push(top.to_owned());
        }
        while let Some(folder) = folders.pop() {
            for entry in crate::util::filesystem::entries(&folder) {
                let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
                // A listing gives another inode for a mount point.
                if (is_folder || entry.ino() == self.inode) && self.is_at(&entry.path()) {
                    return Some(AbsPath::from_path(&entry.path()));
                }
                if is_folder {
                    folders.push(entry.path());
                }
            }
        }
        None
    }
}

impl Carried {
    /// Call it before the coordinator is sealed.
    pub fn open(file: &Path, policy: &Policy) -> io::Result<Carried> {
        let (file, text) = super::journal::read_and_append(file)?;
        let mut carried = Carried {
            file: Some(file),
            ..Carried::default()
        };
        if text.is_empty() {
            carried.append(&Line::Version(FORMAT_VERSION))?;
        }
        for line in serde_json::Deserializer::from_slice(&text).into_iter() {
            carried.apply(line?)?;
        }
        carried.find_moved(policy);
        Ok(carried)
    }

    fn apply(&mut self, line: Line) -> io::Result<()> {
        match line {
            Line::Version(FORMAT_VERSION) => {}
            Line::Version(_) => return Err(io::Error::other("a newer grantfs wrote it")),
            Line::Closed {
                path,
                ops,
                expired,
                id,
            } => {
                let ops = Ops::from_bits_truncate(ops);
                let source = match expired {
                    _ if !ops.is_empty() => Source::GivenBack,
                    true => Source::Revoked("expired"),
                    false => Source::Revoked("revoked"),
                };
                self.closed.remove(&path);
                if ops != Ops::ALL {
                    let entry = (Restriction { path, ops, source }, id);
                    self.closed.insert(entry.0.path.clone(), entry);
                }
            }
            Line::Term { path, until } => {
                self.terms.remove(&path);
                if let Some(until) = until {
                    let until = Timestamp::from_millisecond(until).map_err(io::Error::other)?;
                    self.terms.insert(path, until);
                }
            }
            Line::Host {
                host,
                revoked,
                until,
            } => {
                let host = HostPattern::parse(&host).map_err(io::Error::other)?;
                let until = until.map(Timestamp::from_millisecond).transpose();
                let term = match revoked {
                    true => HostTerm::Revoked,
                    false => HostTerm::of(until.map_err(io::Error::other)?),
                };
                self.hosts.insert(host, term);
            }
            Line::Suspended(suspended) => self.suspended = suspended,
        }
        Ok(())
    }

    /// Closes the new names of what was renamed while no session ran.
    fn find_moved(&mut self, policy: &Policy) {
        let mut moved = Vec::new();
        for (old, id) in self.closed.values() {
            let Some(id) = *id else { continue };
            let is_direct = crate::config::dirs::real(old.path.as_path()) == old.path;
            if is_direct && id.is_at(old.path.as_path()) {
                continue;
            }
            moved.extend(id.find(policy).map(|path| (old.clone(), path, id)));
        }
        for (old, ..) in &moved {
            self.note_closed(old, None);
            self.closed.insert(old.path.clone(), (old.clone(), None));
        }
        for (old, path, id) in moved {
            let there = self.closed.get(&path).map(|(there, _)| there);
            let new = old.moved_to(&path, there);
            self.note_closed(&new, Some(id));
            self.closed.insert(path, (new, Some(id)));
        }
    }

    fn append(&self, line: &Line) -> io::Result<()> {
        let Some(mut file) = self.file.as_ref() else {
            return Ok(());
        };
        let mut bytes = serde_json::to_vec(line)?;
        bytes.push(b'\n');
        file.write_all(&bytes)?;
        file.sync_data()
    }

    fn note(&self, line: &Line) {
        if let Err(error) = self.append(line) {
            tracing::warn!(
                "this change of access cannot be stored ({error}), so it ends with the session; \
                 to keep the user out, remove them from the users file"
            );
        }
    }

    /// One that allows everything opens the path again.
    pub fn note_closed(&self, restriction: &Restriction, id: Option<FileId>) {
        self.note(&Line::Closed {
            path: restriction.path.clone(),
            ops: restriction.ops.bits(),
            expired: restriction.source == Source::Revoked("expired"),
            id,
        });
    }

    pub fn note_term(&self, path: &AbsPath, until: Option<Timestamp>) {
        self.note(&Line::Term {
            path: path.clone(),
            until: until.map(Timestamp::as_millisecond),
        });
    }

    pub fn note_host(&self, host: &HostPattern, term: HostTerm) {
        let until = match term {
            HostTerm::Until(time) => Some(time.as_millisecond()),
            _ => None,
        };
        self.note(&Line::Host {
            host: host.to_string(),
            revoked: term == HostTerm::Revoked,
            until,
        });
    }

    pub fn note_suspended(&self, suspended: bool) {
        self.note(&Line::Suspended(suspended));
    }
}
