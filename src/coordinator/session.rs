//! One coordinator with its children, serving one connection.

use std::cell::{OnceCell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use super::grants::locks::Locks;
use super::grants::watches::{Watch, Watches};
use super::grants::{Grant, Grants};
use super::ipc::Spawner;
use super::limiter::Limiter;
use super::prompts::Questions;
use super::queue::PathQueue;
use crate::io::{Flag, Outbox};
use crate::policy::{Policy, RelPath};
use crate::state::audit::writer::{AuditLog, LogEntry};
use crate::state::recovery::Marker;
use crate::state::removed;
use crate::state::undo::scope::Scope;
use crate::state::undo::writer::UndoWriter;
use crate::util::escape::clipped;
use crate::wire::EventKind;

/// The most that workers are asked to return at once.
pub(super) const REPLY_BUDGET: usize = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Serve,
    Broker,
    Proxy,
    Undo,
    /// Only looks, and so keeps no record.
    Why,
}

/// Something that the peer did not ask about.
pub enum Notice<'a> {
    Changed {
        watch: &'a Watch,
        path: &'a RelPath,
        kind: EventKind,
    },
    Revoked {
        grant: &'a Grant,
        reason: &'static str,
    },
    /// Locks and watches ended without the peer's doing.
    Lost {
        grant: &'a Grant,
        locks: Vec<String>,
        watches: Vec<String>,
    },
}

/// What the coordinator needs from a protocol.
pub trait Frontend {
    /// Where replies wait for the peer.
    fn outbox(&self) -> &Outbox;
    fn notify(&self, notice: Notice);
}

pub struct Session {
    pub id: String,
    pub mode: Mode,
    pub policy: &'static Policy,
    pub grants: Grants,
    pub questions: Questions,
    pub(super) state: PathBuf,
    pub(super) audit: AuditLog,
    pub(super) journal: UndoWriter,
    pub(super) guard: Limiter,
    pub(super) spawner: Spawner,
    pub(super) locks: Locks,
    pub(super) watches: Watches,
    pub(super) order: PathQueue,
    pub(super) reply_budget: Semaphore,
    pub(super) marker: Marker,
    /// The user has ended the session.
    pub(super) disconnected: Flag,
    face: OnceCell<Rc<dyn Frontend>>,
    requester: RefCell<Option<String>>,
}

/// What a session keeps on disk.
pub(super) struct Records {
    pub state: PathBuf,
    pub marker: Marker,
    pub audit: AuditLog,
    pub journal: UndoWriter,
}

impl Session {
    pub(super) fn new(
        id: String,
        mode: Mode,
        policy: &'static Policy,
        spawner: Spawner,
        records: Records,
    ) -> Session {
        let Records {
            state,
            marker,
            audit,
            journal,
        } = records;
        Session {
            id,
            mode,
            policy,
            grants: Grants::new(policy),
            questions: Questions::default(),
            state,
            audit,
            journal,
            guard: Limiter::new(&policy.limits),
            spawner,
            locks: Locks::default(),
            watches: Watches::default(),
            order: PathQueue::default(),
            reply_budget: Semaphore::new(REPLY_BUDGET),
            marker,
            disconnected: Flag::default(),
            face: OnceCell::new(),
            requester: RefCell::default(),
        }
    }

    pub fn attach(&self, face: Rc<dyn Frontend>) {
        let _ = self.face.set(face);
    }

    /// Says who is at the other end: a command, a URL, or the name that a client gives itself. The first counts.
    pub fn introduce(&self, name: &str) {
        if self.requester.borrow().is_none() {
            let name = clipped(name, 120);
            self.audit.note(&LogEntry {
                detail: Some(&name),
                ..LogEntry::of("peer", "")
            });
            self.requester.replace(Some(name));
        }
    }

    /// For prompts. The name is quoted, since a client chooses its own.
    pub fn requester(&self) -> String {
        match &*self.requester.borrow() {
            Some(name) => format!("{name:?} (session {})", self.id),
            None => format!("session {}", self.id),
        }
    }

    /// Releases the kept locks whose ids are chosen, for a peer that can no longer do so.
    pub async fn release_locks(&self, chosen: impl Fn(&str) -> bool) {
        self.locks.release(self, |lock| chosen(&lock.id)).await;
    }

    /// The peer has hung up, so no request should go on waiting for the user.
    pub fn stop_waiting(&self) {
        self.questions.hung_up.raise();
    }

    /// Fails if something that the log or an undo will need has been removed under the session.
    pub(super) fn check_records(&self) -> std::io::Result<()> {
        self.audit.check_in_place()?;
        self.journal.check_in_place()?;
        let needed = [
            Scope::file(&self.state, &self.id),
            crate::state::recovery::marker_file(&self.state, &self.id),
        ];
        needed.iter().try_for_each(|file| {
            if file.exists() {
                Ok(())
            } else {
                Err(removed(file))
            }
        })
    }

    pub(super) fn notify(&self, notice: Notice) {
        if let Some(face) = self.face.get() {
            face.notify(notice);
        }
    }

    pub(super) fn is_backed_up(&self) -> bool {
        self.face.get().is_some_and(|face| face.outbox().is_full())
    }

    pub(super) async fn room(&self) {
        if let Some(face) = self.face.get() {
            face.outbox().room().await;
        }
    }

    /// Ends every grant, and returns when no child is left.
    pub(super) async fn close(&self) {
        self.end_grants(|_| true, "disconnected").await;
        self.spawner.stop().await;
        self.audit.close();
    }
}
