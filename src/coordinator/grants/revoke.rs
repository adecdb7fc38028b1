//! Ends grants, at the user's word or when their time is up, by killing their workers.

use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;

use super::held::Authority;
use super::{Grant, Grants};
use crate::coordinator::{Notice, Session};
use crate::policy::AbsPath;
use crate::state::audit::writer::LogEntry;

impl Grants {
    /// The policy's time runs from the first grant under one of its paths, so asking again gains nothing.
    pub(super) fn expiry(&self, path: &AbsPath, authority: Authority) -> Option<Timestamp> {
        let after = |lifetime: Duration| {
            Timestamp::now()
                .saturating_add(lifetime)
                .unwrap_or(Timestamp::MAX)
        };
        let most = self.policy.settings.lifetime;
        match authority {
            Authority::User(chosen) => chosen.into_iter().chain(most).min().map(after),
            Authority::Policy => {
                let (lifetime, (entry, _)) = (most?, self.policy.entry_for(path)?);
                Some(
                    *self
                        .deadlines
                        .borrow_mut()
                        .entry(entry)
                        .or_insert_with(|| after(lifetime)),
                )
            }
        }
    }

    pub(super) fn has_expired(&self, path: &AbsPath) -> bool {
        let deadline = self
            .policy
            .entry_for(path)
            .and_then(|(entry, _)| self.deadlines.borrow().get(&entry).copied());
        deadline.is_some_and(|deadline| deadline <= Timestamp::now())
    }
}

impl Session {
    /// Goes by both clocks: one stops while the machine sleeps, and the other can be set back.
    pub(super) fn watch_expiry(&'static self, grant: &Rc<Grant>) {
        let (Some(expires), grant) = (grant.expires.get(), Rc::clone(grant)) else {
            return;
        };
        let left = move || {
            Duration::try_from(expires.duration_since(Timestamp::now())).unwrap_or_default()
        };
        let deadline = tokio::time::Instant::now() + left();
        tokio::task::spawn_local(async move {
            while grant.ended().is_none() && grant.expires.get() == Some(expires) {
                match left().min(deadline - tokio::time::Instant::now()) {
                    Duration::ZERO => drop(self.revoke(&grant.path, "expired").await),
                    left => tokio::time::sleep(left.min(Duration::from_secs(1))).await,
                }
            }
        });
    }

    /// Ends every grant at or beneath `path`, which stays denied. Returns them once their workers are gone.
    pub async fn revoke(&self, path: &AbsPath, reason: &'static str) -> Vec<Rc<Grant>> {
        self.grants
            .revoked
            .borrow_mut()
            .retain(|(earlier, _)| earlier != path);
        self.grants
            .revoked
            .borrow_mut()
            .push((path.clone(), reason));
        self.grants.given_back.borrow_mut().remove(path);
        self.grants.revocations.update(|count| count + 1);
        let ended = self.take_grants(|grant| path.covers(&grant.path), reason);
        for grant in &ended {
            self.audit.note(&LogEntry {
                id: Some(&grant.id),
                paths: std::slice::from_ref(&grant.path),
                ..LogEntry::of("revoke", reason)
            });
            self.notify(Notice::Revoked { grant, reason });
        }
        // A wider grant's worker may hold locks and watches in there too.
        self.watches.remove_beneath(path);
        self.locks.force_beneath(path).await;
        for grant in &ended {
            grant.finish().await;
        }
        ended
    }

    pub(in crate::coordinator) async fn end_grants(
        &self,
        chosen: impl Fn(&Rc<Grant>) -> bool,
        reason: &'static str,
    ) {
        for grant in self.take_grants(chosen, reason) {
            grant.finish().await;
        }
    }

    fn take_grants(
        &self,
        chosen: impl Fn(&Rc<Grant>) -> bool,
        reason: &'static str,
    ) -> Vec<Rc<Grant>> {
        let taken: Vec<_> = self
            .grants
            .live
            .borrow_mut()
            .extract_if(.., |grant| chosen(grant))
            .collect();
        taken.iter().for_each(|grant| grant.end(reason));
        taken
    }
}
