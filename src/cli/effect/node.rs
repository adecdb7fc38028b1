//! What is at a path, on disk or at some earlier moment.

use std::io;
use std::os::fd::AsFd;

use jiff::Timestamp;
use rustix::fs::{Dir, OFlags};
use rustix::io::Errno;

use super::content::{Content, open};
use crate::coordinator::ops::{Origin, Stored};
use crate::policy::AbsPath;
use crate::policy::path::is_temp_name;
use crate::sandbox::pinned::describe;
use crate::undo::store::format::{OTHER_BITS, OWNER_BITS, State};
use crate::undo::store::history::History;
use crate::wire::{Attributes, Kind, Time, Version};

#[derive(Clone, Default)]
pub enum Body {
    #[default]
    Absent,
    Folder,
    Link(Vec<u8>),
    File(Content),
    /// The reason, to follow the path in a sentence.
    Unknown(String),
}

#[derive(Clone, Default)]
pub struct Node {
    pub body: Body,
    pub attributes: Attributes,
    /// Of what is on disk.
    pub version: Option<Version>,
    /// Where this file or folder is today, whatever has been written to it.
    pub now_at: Option<AbsPath>,
    /// As `now_at`, for what a move between grants has copied and then deleted.
    pub copied_to: Option<AbsPath>,
    /// When it was first moved.
    pub moved: Option<Timestamp>,
    /// As in `Difference`.
    pub changed_since: Option<String>,
}

impl Node {
    pub fn of(body: Body) -> Node {
        Node {
            body,
            ..Node::default()
        }
    }

    pub fn on_disk(path: &AbsPath) -> Node {
        match Node::look(path) {
            Ok(node) => node,
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Node::default(),
            Err(errno) => Node::of(Body::Unknown(format!("cannot be looked at: {errno}"))),
        }
    }

    fn look(path: &AbsPath) -> Result<Node, Errno> {
        let handle = open(path, OFlags::PATH)?;
        let meta = describe(handle.as_fd(), c"")?;
        let body = match meta.kind {
            Kind::Folder => Body::Folder,
            Kind::File => Body::File(Content::on_disk(path, meta.size, meta.version())),
            Kind::Link => Body::Link(rustix::fs::readlinkat(&handle, c"", Vec::new())?.into()),
            Kind::Other => Body::Unknown("is a FIFO, socket or device".into()),
        };
        Ok(Node {
            attributes: Attributes {
                mode: meta.mode,
                group: Some(meta.group),
                modified: Some(meta.modified),
            },
            version: Some(meta.version()),
            now_at: Some(path.clone()),
            ..Node::of(body)
        })
    }

    pub fn saved(history: &History, state: &State) -> Node {
        let mut attributes = Attributes::default();
        let body = match state {
            State::Absent => Body::Absent,
            State::Link { target } => Body::Link(target.0.clone()),
            State::Folder { mode } => {
                attributes.mode = *mode;
                Body::Folder
            }
            State::Saved {
                content,
                mode,
                group,
                modified: (seconds, nanos),
            } => {
                let (seconds, nanos) = (*seconds, *nanos);
                attributes = Attributes {
                    mode: *mode,
                    group: Some(*group),
                    modified: Some(Time { seconds, nanos }),
                };
                Body::File(Content::stored(Stored::new(history, content)))
            }
            State::File(_) | State::Unsaved => Body::Unknown("was not saved".into()),
        };
        Node {
            attributes,
            ..Node::of(body)
        }
    }

    pub fn is_absent(&self) -> bool {
        matches!(self.body, Body::Absent)
    }

    pub fn is_folder(&self) -> bool {
        matches!(self.body, Body::Folder)
    }

    /// A file or a link, which is all that a patch can hold.
    pub fn is_leaf(&self) -> bool {
        matches!(self.body, Body::File(_) | Body::Link(_))
    }

    pub fn content(&self) -> Option<&Content> {
        match &self.body {
            Body::File(content) => Some(content),
            _ => None,
        }
    }

    /// Where it is today, however it got there.
    pub fn destination(&self) -> Option<&AbsPath> {
        self.now_at.as_ref().or(self.copied_to.as_ref())
    }

    /// The file on disk that has just these bytes.
    pub fn source(&self) -> Option<&AbsPath> {
        match self.content()?.origin()? {
            Origin::Disk(path) => Some(path),
            _ => None,
        }
    }

    pub fn is_in(&self, state: &State) -> bool {
        match (&self.body, state) {
            (Body::Absent, State::Absent) | (Body::Folder, State::Folder { .. }) => true,
            (Body::Link(ours), State::Link { target }) => *ours == target.0,
            (Body::File(ours), State::Saved { content, .. }) => ours.is(&content.fingerprint()),
            (Body::File(ours), State::File(fingerprint)) => ours.is(fingerprint),
            _ => false,
        }
    }

    pub fn equals(&self, other: &Node) -> bool {
        let share = |bits: u32| (self.attributes.mode ^ other.attributes.mode) & bits == 0;
        match (&self.body, &other.body) {
            (Body::Absent, Body::Absent) => true,
            (Body::Folder, Body::Folder) => share(OWNER_BITS | OTHER_BITS),
            (Body::Link(ours), Body::Link(theirs)) => ours == theirs,
            (Body::File(ours), Body::File(theirs)) => share(0o777) && ours.equals(theirs),
            _ => false,
        }
    }

    /// A move saves no fingerprint, so only its time shows that a file was written afterwards.
    pub fn is_newer_than_its_move(&self) -> bool {
        let times = self.moved.zip(self.attributes.modified);
        let is_newer = times.is_some_and(|(moved, Time { seconds, nanos })| {
            let millis = seconds.saturating_mul(1000);
            millis.saturating_add((nanos / 1_000_000).into()) > moved.as_millisecond()
        });
        is_newer && self.source().is_some()
    }
}

pub fn names_in(folder: &AbsPath) -> io::Result<Vec<Vec<u8>>> {
    let mut names = Vec::new();
    for entry in Dir::new(open(folder, OFlags::RDONLY | OFlags::DIRECTORY)?)? {
        names.push(entry?.file_name().to_bytes().to_vec());
    }
    names.retain(|name| !matches!(&name[..], b"." | b"..") && !is_temp_name(name));
    Ok(names)
}
