//! The parts of one coordinator, which serves one connection.

use std::cell::Cell;
use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::clients::Authors;
use super::grants::{Consents, GrantManager, Grants, Locks, Peer, Resolver, Watches, Workers};
use super::ipc::{Spawner, Supervisor};
use super::limiter::Limiter;
use super::net::{self, Network};
use super::open_changes::OpenChanges;
use super::prompts::Prompts;
use super::queue::PathQueue;
use super::seen::Seen;
use super::trees::Trees;
use crate::audit::writer::AuditLog;
use crate::config::Policy;
use crate::state::carried::Carried;
use crate::state::recovery::{self, Marker};
use crate::state::{self};
use crate::undo::store::history::History;
use crate::undo::store::writer::UndoWriter;

/// The most that workers are asked to return at once.
pub(super) const REPLY_BUDGET: usize = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Serve,
    /// The same, for a wrapped host.
    Run,
    Broker,
    Proxy,
    Undo,
    /// Only looks, and so keeps no record.
    Why,
}

/// What a session keeps on disk.
pub(super) struct Records {
    pub state: PathBuf,
    pub marker: Marker,
    pub audit: AuditLog,
    pub undo: UndoWriter,
    pub carried: Carried,
}

/// Each part is given the parts that it needs, and none is given the session.
pub struct Session {
    pub id: &'static str,
    pub mode: Mode,
    pub policy: &'static Policy,
    pub peer: &'static Peer,
    pub prompts: &'static Prompts,
    pub grants: &'static Grants,
    pub resolver: &'static Resolver,
    pub manager: &'static GrantManager,
    pub locks: &'static Locks,
    pub watches: &'static Watches,
    pub(super) consents: Consents,
    pub(super) workers: &'static Workers,
    pub(super) limiter: &'static Limiter,
    pub(super) records: &'static Records,
    pub(super) queue: PathQueue,
    pub(super) supervisor: Option<&'static Supervisor>,
    pub(super) trees: Trees,
    pub(super) net: Network,
    pub(super) open_changes: OpenChanges,
    pub(super) seen: Seen,
    pub(super) authors: Authors,
    pub(super) reply_budget: Semaphore,
    /// The user has ended the session.
    pub(super) disconnected: CancellationToken,
}

/// A session lasts as long as its process, so its tasks can share its parts by plain reference.
fn leak<T>(part: T) -> &'static T {
    Box::leak(Box::new(part))
}

impl Session {
    pub(super) fn start(
        id: String,
        mode: Mode,
        policy: &'static Policy,
        spawner: Spawner,
        supervisor: Option<Supervisor>,
        records: Records,
    ) -> &'static Session {
        let id: &str = id.leak();
        let limits = &policy.limits;
        let records = leak(records);
        let audit = &records.audit;
        let supervisor = supervisor.map(leak);
        let peer = leak(Peer::default());
        let prompts = leak(Prompts::new(id, policy, audit));
        let carried = &records.carried;
        let limiter = leak(Limiter::new(id, policy, audit, carried, supervisor));
        let grants = leak(Grants::new(policy, peer, carried));
        let resolver = leak(Resolver::new(policy));
        let locks = leak(Locks::new(limits, peer));
        let watches = leak(Watches::new(grants, limiter));
        let workers = leak(Workers {
            grants,
            spawner,
            supervisor: Cell::new(None),
            audit,
            locks,
            watches,
        });
        let manager = leak(GrantManager::new(id, grants, resolver, workers));
        leak(Session {
            id,
            mode,
            policy,
            peer,
            prompts,
            grants,
            resolver,
            manager,
            locks,
            watches,
            consents: Consents {
                policy,
                grants,
                manager,
                prompts,
            },
            workers,
            limiter,
            records,
            queue: PathQueue::default(),
            supervisor,
            trees: Trees::new(),
            net: Network::new(net::Parts {
                session_id: id,
                has_host: mode == Mode::Run,
                policy,
                audit,
                carried,
                prompts,
                limiter,
                supervisor,
            }),
            open_changes: OpenChanges::default(),
            seen: Seen::default(),
            authors: Authors::default(),
            reply_budget: Semaphore::new(REPLY_BUDGET),
            disconnected: CancellationToken::new(),
        })
    }

    pub(super) fn history(&self) -> History {
        History::of(&self.records.state, self.id)
    }

    /// Fails if something that the log or an undo will need has been removed under the session.
    pub(super) fn check_records(&self) -> io::Result<()> {
        self.records.audit.check_in_place()?;
        self.records.undo.check_in_place()?;
        let state = &self.records.state;
        let needed = [
            state::scope::Scope::file(state, self.id),
            recovery::marker_file(state, self.id),
        ];
        match needed.iter().find(|file| !file.exists()) {
            Some(file) => Err(state::removed(file)),
            None => Ok(()),
        }
    }

    /// Ends every grant, and returns when no child is left. `stop_trees` still writes to the log.
    pub(super) async fn close(&self, stop_trees: impl Future<Output = ()>) {
        tokio::join!(stop_trees, self.manager.end(|_| true, "disconnected"));
        tokio::join!(self.net.stop(), self.workers.spawner.stop());
        self.records.audit.close();
    }
}
