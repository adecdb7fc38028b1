//! What is at a path, on disk or at some earlier moment.

use super::content::{Content, Origin, Stored};
use super::disk::Disk;
use super::store::format::{self, Found, OTHER_BITS, OWNER_BITS, State};
use super::store::history::History;
use crate::policy::AbsPath;
use crate::wire::{Attributes, Kind, Meta, Time, Xattrs};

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

/// The files were not as a record said, so something else has changed them.
#[derive(Clone)]
pub struct Mismatch {
    /// The record's.
    pub time: format::Time,
    /// Why it could not be merged, or else empty.
    pub why: String,
    /// Where what was found instead is today.
    pub now_at: Option<AbsPath>,
}

#[derive(Clone, Default)]
pub struct Node {
    pub body: Body,
    pub attributes: Attributes,
    /// `None` for those of the file at `now_at`, or if they are not known.
    pub xattrs: Option<Xattrs>,
    /// Of what is on disk.
    pub meta: Option<Meta>,
    /// Where this file or folder is today, whatever has been written to it. For a folder that did
    /// not exist yet, where the one that was then made is.
    pub now_at: Option<AbsPath>,
    /// As `now_at`, for what a move between grants has copied and then deleted.
    pub copied_to: Option<AbsPath>,
    /// When it was first moved.
    pub moved: Option<format::Time>,
    pub mismatches: Vec<Mismatch>,
    /// Why a step could not be taken out of it, to follow the path in a sentence.
    pub lost: Option<String>,
    /// It was an output that was not saved, so it counts as whatever an earlier record says.
    pub is_skipped: bool,
}

pub fn nanos(time: Time) -> format::Time {
    let whole = time.seconds.saturating_mul(1_000_000_000);
    whole.saturating_add(time.nanos.into())
}

/// In whatever order the filesystem lists them.
pub fn are_same_xattrs(ours: &Xattrs, theirs: &Xattrs) -> bool {
    let [mut ours, mut theirs] = [ours, theirs].map(|all| Vec::from_iter(all.iter()));
    ours.sort_unstable();
    theirs.sort_unstable();
    ours == theirs
}

impl Node {
    pub fn of(body: Body) -> Node {
        Node {
            body,
            ..Node::default()
        }
    }

    pub async fn on_disk(disk: &impl Disk, path: &AbsPath) -> Node {
        let (meta, target) = match disk.look(path).await {
            Ok(Some(found)) => found,
            Ok(None) => return Node::default(),
            Err(error) => return Node::of(Body::Unknown(format!("cannot be looked at: {error}"))),
        };
        let body = match meta.kind {
            Kind::Folder => Body::Folder,
            Kind::File => Body::File(Content::new(Origin::Disk(path.clone(), meta))),
            Kind::Link => Body::Link(target),
            Kind::Other => Body::Unknown("is a FIFO, socket or device".into()),
        };
        Node {
            attributes: Attributes {
                mode: meta.mode,
                group: Some(meta.group),
                modified: Some(meta.modified),
            },
            meta: Some(meta),
            now_at: Some(path.clone()),
            ..Node::of(body)
        }
    }

    /// `None` if it was not saved.
    pub fn saved(history: &History, state: &State) -> Option<Node> {
        let mut node = Node::default();
        match state {
            State::Absent => {}
            State::Link { target } => node.body = Body::Link(target.0.clone()),
            State::Folder { mode } => {
                node.body = Body::Folder;
                node.attributes.mode = *mode;
            }
            State::Saved {
                content,
                mode,
                group,
                modified,
            } => {
                let (seconds, nanos) = *modified;
                node.body = Body::File(Content::stored(Stored::new(history, content)));
                node.attributes = Attributes {
                    mode: *mode,
                    group: Some(*group),
                    modified: Some(Time { seconds, nanos }),
                };
            }
            State::File(_) | State::Unsaved => return None,
        }
        Some(node)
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
        self.content()?.source()
    }

    pub fn note_mismatch(&mut self, time: format::Time, why: String) {
        let now_at = self.now_at.clone();
        self.mismatches.push(Mismatch { time, why, now_at });
    }

    pub async fn is_in(&self, disk: &impl Disk, state: &State) -> bool {
        match (&self.body, state) {
            (_, State::Saved { .. } | State::File(_)) if self.is_skipped => true,
            (Body::Absent, State::Absent) | (Body::Folder, State::Folder { .. }) => true,
            (Body::Link(ours), State::Link { target }) => *ours == target.0,
            (Body::File(ours), State::Saved { content, .. }) => {
                ours.is(disk, &content.fingerprint()).await
            }
            (Body::File(ours), State::File(fingerprint)) => ours.is(disk, fingerprint).await,
            _ => false,
        }
    }

    pub async fn is_as_found(&self, disk: &impl Disk, found: &Found) -> bool {
        match (&self.body, found) {
            (_, Found::Output { .. } | Found::Other) if self.is_skipped => true,
            (Body::File(ours), Found::Output { length, modified }) => {
                let (seconds, nanos) = *modified;
                ours.size == *length && self.attributes.modified == Some(Time { seconds, nanos })
            }
            (_, Found::Other) => self.meta.is_some_and(|meta| meta.kind == Kind::Other),
            _ => self.is_in(disk, &found.summed_up()).await,
        }
    }

    pub async fn has_body_of(&self, disk: &impl Disk, other: &Node) -> bool {
        match (&self.body, &other.body) {
            (Body::Absent, Body::Absent) | (Body::Folder, Body::Folder) => true,
            (Body::Link(ours), Body::Link(theirs)) => ours == theirs,
            (Body::File(ours), Body::File(theirs)) => ours.equals_on(disk, theirs).await,
            _ => false,
        }
    }

    pub fn has_mode(&self, mode: u32) -> bool {
        let bits = match self.body {
            Body::Folder => OWNER_BITS | OTHER_BITS,
            Body::File(_) => 0o777,
            _ => 0,
        };
        (self.attributes.mode ^ mode) & bits == 0
    }

    /// A move saves no fingerprint, so only its time shows that a file was written afterwards.
    pub fn is_newer_than_its_move(&self) -> bool {
        let (Some(moved), Some(modified)) = (self.moved, self.attributes.modified) else {
            return false;
        };
        // Format 1 has only milliseconds.
        nanos(modified) / 1_000_000 > moved / 1_000_000 && self.source().is_some()
    }
}
