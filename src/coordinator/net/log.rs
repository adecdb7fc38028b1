//! The log's records of connections. A tree's first connection to a host, and its first refusal,
//! get a record at once. The rest are summed up.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use crate::audit::writer::{AuditLog, LogEntry};
use crate::coordinator::trees::TreeState;
use crate::policy::hosts::Endpoint;
use crate::util::bucket::Bucket;

/// Past this, hosts are forgotten, and so get a first record again.
const MAX_KNOWN: usize = 4096;
/// A tree must not push older records out of the log by making up names. Beyond a first burst, one
/// refusal a second is named.
const REFUSAL_BURST: f64 = 1000.0;
/// Every host that is reached must be named, so beyond a first burst, ten new ones a second may be.
const NEW_HOST_BURST: f64 = 10_000.0;
/// Beyond a first burst, sums are written once a minute.
const SUMS_BURST: f64 = 10.0;
const MIN_PAUSE: Duration = Duration::from_secs(1);

/// A command's id, or `host`; and where it connects.
type Route = (String, Endpoint);

#[derive(Default)]
struct Traffic {
    connections: u64,
    sent: u64,
    received: u64,
}

pub struct ConnectionLog {
    audit: &'static AuditLog,
    /// Each with what has not been logged yet.
    reached: RefCell<BTreeMap<Route, Traffic>>,
    /// By outcome too.
    refused: RefCell<BTreeMap<(Route, &'static str), u64>>,
    unnamed_refusals: Cell<u64>,
    named_refusals: Bucket,
    new_hosts: Bucket,
    sums: Bucket,
    is_flush_due: Cell<bool>,
}

fn route(tree: &TreeState, endpoint: &Endpoint) -> Route {
    let who = tree.command.as_ref().map_or("host", |command| &command.id);
    (who.into(), endpoint.clone())
}

impl ConnectionLog {
    pub fn new(audit: &'static AuditLog) -> ConnectionLog {
        ConnectionLog {
            audit,
            reached: RefCell::default(),
            refused: RefCell::default(),
            unnamed_refusals: Cell::new(0),
            named_refusals: Bucket::new(1.0, REFUSAL_BURST),
            new_hosts: Bucket::new(10.0, NEW_HOST_BURST),
            sums: Bucket::new(1.0 / 60.0, SUMS_BURST),
            is_flush_due: Cell::new(false),
        }
    }

    /// The connection must not be made if this fails.
    pub fn connect(
        &self,
        tree: &TreeState,
        endpoint: &Endpoint,
        grant: &str,
    ) -> Result<(), String> {
        let route = route(tree, endpoint);
        if self.reached.borrow().contains_key(&route) {
            return Ok(());
        }
        let admitted = self.new_hosts.take(1.0, "different hosts");
        admitted.map_err(|too_many| too_many.message)?;
        self.make_room();
        let noted = self.audit.try_note(&LogEntry {
            id: Some(grant),
            host: Some(&endpoint.to_string()),
            by: Some(&route.0),
            ..LogEntry::of("connect", "")
        });
        let way = "the user must make room in grantfs's state folder";
        noted.map_err(|cause| format!("it could not be logged ({cause}); {way}"))?;
        self.reached.borrow_mut().insert(route, Traffic::default());
        Ok(())
    }

    pub fn count(&'static self, tree: &TreeState, endpoint: &Endpoint, sent: u64, received: u64) {
        let mut reached = self.reached.borrow_mut();
        let traffic = reached.entry(route(tree, endpoint)).or_default();
        traffic.connections += 1;
        traffic.sent = traffic.sent.saturating_add(sent);
        traffic.received = traffic.received.saturating_add(received);
        self.flush_soon();
    }

    pub fn refuse(
        &'static self,
        tree: &TreeState,
        endpoint: &Endpoint,
        outcome: &'static str,
        why: &str,
    ) {
        let key = (route(tree, endpoint), outcome);
        if let Some(repeats) = self.refused.borrow_mut().get_mut(&key) {
            *repeats += 1;
            return self.flush_soon();
        }
        if self.named_refusals.take(1.0, "refusals").is_err() {
            self.unnamed_refusals.update(|count| count + 1);
            return self.flush_soon();
        }
        self.make_room();
        self.audit.note(&LogEntry {
            host: Some(&endpoint.to_string()),
            outcome: Some(outcome),
            by: Some(&key.0.0),
            detail: Some(why),
            ..LogEntry::of("denial", "connect")
        });
        self.refused.borrow_mut().insert(key, 0);
    }

    fn make_room(&self) {
        if self.reached.borrow().len() + self.refused.borrow().len() >= MAX_KNOWN {
            self.flush();
            self.reached.take();
            self.refused.take();
        }
    }

    fn flush_soon(&'static self) {
        if self.is_flush_due.replace(true) {
            return;
        }
        tokio::task::spawn_local(async {
            tokio::time::sleep(self.sums.wait().max(MIN_PAUSE)).await;
            self.sums.charge(1.0);
            self.is_flush_due.set(false);
            self.flush();
        });
    }

    pub fn flush(&self) {
        for ((who, endpoint), traffic) in self.reached.borrow_mut().iter_mut() {
            let traffic = std::mem::take(traffic);
            if traffic.connections > 0 {
                self.audit.note(&LogEntry {
                    host: Some(&endpoint.to_string()),
                    by: Some(who),
                    count: Some(traffic.connections),
                    sent: Some(traffic.sent),
                    received: Some(traffic.received),
                    ..LogEntry::of("traffic", "")
                });
            }
        }
        for (((who, endpoint), outcome), repeats) in self.refused.borrow_mut().iter_mut() {
            if *repeats > 0 {
                self.audit.note(&LogEntry {
                    host: Some(&endpoint.to_string()),
                    outcome: Some(outcome),
                    by: Some(who),
                    count: Some(std::mem::take(repeats)),
                    ..LogEntry::of("repeated", "connect")
                });
            }
        }
        if self.unnamed_refusals.get() > 0 {
            self.audit.note(&LogEntry {
                count: Some(self.unnamed_refusals.take()),
                detail: Some("connections to further hosts: there were too many to name"),
                ..LogEntry::of("denial", "connect")
            });
        }
    }
}
