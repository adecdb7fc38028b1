//! From a path to a grant: the spawner holds it open first, so that it cannot be swapped for another.

use std::rc::Rc;
use std::time::Duration;

use super::{Grant, MAX_LINK_HOPS, Need};
use crate::coordinator::{Code, Error, Result, Session};
use crate::policy::{AbsPath, FileKind, Ops};
use crate::state::audit::writer::LogEntry;
use crate::wire::WorkerError;
use crate::wire::spawn::{FromSpawner, Opened, ToSpawner};

/// Dropping it lets go.
pub struct Held {
    session: &'static Session,
    pub path: AbsPath,
    pub opened: Opened,
    granted: bool,
}

impl Drop for Held {
    fn drop(&mut self) {
        let (session, close) = (self.session, ToSpawner::Close(self.opened.handle));
        if !self.granted {
            tokio::task::spawn_local(async move { session.spawner.ask(&close).await.map(drop) });
        }
    }
}

/// On whose word a grant is made.
#[derive(Clone, Copy, PartialEq)]
pub enum Authority {
    Policy,
    /// With the lifetime that the user chose.
    User(Option<Duration>),
}

impl Session {
    /// Opens `path` in the spawner, judging each link on the way. The inner error says why it cannot be granted.
    pub(super) async fn hold(&'static self, mut path: AbsPath) -> Result<Result<Held, String>> {
        let hidden = |path: &AbsPath, shape| {
            self.grants
                .check_rules(path, Need::of(Ops::READ, shape))
                .err()
        };
        let asked = path.clone();
        for _ in 0..MAX_LINK_HOPS {
            let Some((index, entry)) = self.policy.entry_for(&path) else {
                return Ok(Err(format!(
                    "{asked} leads outside the policy's paths; the user can add it with --read, --write or --root"
                )));
            };
            if let Err(error) = self
                .grants
                .check_rules(&path, Need::before_looking(Ops::READ))
            {
                return Ok(Err(error.message));
            }
            let relative = path.relative_to(&entry.folder()).unwrap_or_default();
            match self
                .spawner
                .ask(&ToSpawner::Open {
                    entry: index,
                    path: relative.clone(),
                })
                .await
            {
                Ok((FromSpawner::Opened(opened), _)) => {
                    let refusal = hidden(
                        &path,
                        if opened.is_folder {
                            FileKind::Folder
                        } else {
                            FileKind::File
                        },
                    );
                    let held = Held {
                        session: self,
                        path,
                        opened,
                        granted: false,
                    };
                    return Ok(refusal.map_or(Ok(held), |error| Err(error.message)));
                }
                Err(WorkerError::Link { depth, target }) => {
                    path = self
                        .grants
                        .follow(&entry.folder(), &relative, depth, &target)?
                }
                Err(fault)
                    if matches!(fault, WorkerError::Failed(_))
                        || fault.is(rustix::io::Errno::MFILE) =>
                {
                    return Err(Error::from_fault(fault, &path));
                }
                Err(fault) => return Ok(Err(Error::from_fault(fault, &path).message)),
                Ok(_) => break,
            }
        }
        Ok(Err(format!("{path} is a link loop")))
    }

    /// A live grant that allows `ops` on the path.
    pub(super) fn serving(&self, held: &Held, ops: Ops) -> Option<Rc<Grant>> {
        let serves = |grant: &Rc<Grant>| {
            let same_kind = grant.is_folder || !held.opened.is_folder;
            // A path that the policy names gets its own worker, and can be revoked by itself.
            let is_named = || {
                self.policy
                    .entries
                    .iter()
                    .any(|entry| entry.path == held.path && !entry.approved.is_empty())
            };
            let stands_in = grant.path != held.path && is_named();
            same_kind
                && self.grants.effective(grant, &held.path).has(ops)
                && !stands_in
                && grant.is_in_place()
        };
        self.grants
            .live
            .borrow()
            .iter()
            .rev()
            .find(|grant| serves(grant))
            .cloned()
    }

    /// A live grant that serves, or a new one with its worker running.
    pub(super) async fn grant(
        &'static self,
        mut held: Held,
        ops: Ops,
        authority: Authority,
    ) -> Result<Rc<Grant>> {
        if authority != Authority::Policy {
            self.renew(&held.path, ops, authority);
        }
        if let Some(grant) = self.serving(&held, ops) {
            return Ok(grant);
        }
        let most = self.policy.limits.grants;
        if self.grants.live.borrow().len() >= most {
            return Err(Code::Quota.because(format!(
                "the session has {most} grants already; ask for a common parent folder"
            )));
        }
        let expires = self.grants.expiry(&held.path, authority);
        let id = format!("{}-g{}", self.id, self.grants.next_number());
        let grant = Grant::new(
            self,
            id,
            held.path.clone(),
            ops,
            held.opened,
            authority != Authority::Policy,
            expires,
        );
        if !grant.is_in_place() {
            return Err(Code::Denied.because(format!(
                "{} was moved or replaced on disk, and is not the folder that was approved",
                grant.folder
            )));
        }
        if authority != Authority::Policy {
            self.grants.give_back(&grant.path, ops);
        } else if self.grants.is_revoked(&grant.path) {
            return Err(self
                .grants
                .explain_refusal(&grant.path, Need::of(ops, FileKind::Unknown)));
        }
        held.granted = true;
        // Listed before its worker starts, so that a revocation meanwhile finds it.
        self.grants.live.borrow_mut().push(Rc::clone(&grant));
        if let Err(error) = grant.worker().await {
            self.end_grants(|other| Rc::ptr_eq(other, &grant), "not started")
                .await;
            return Err(error);
        }
        self.begin_term(&grant, authority);
        Ok(grant)
    }

    /// Prolongs the grants on `path` that the user has just given again.
    fn renew(&'static self, path: &AbsPath, ops: Ops, authority: Authority) {
        let expires = self.grants.expiry(path, authority);
        let ends_sooner = |old| expires.is_none_or(|new| old < new);
        for grant in self
            .grants
            .all()
            .iter()
            .filter(|grant| grant.path == *path && ops.has(grant.ops))
        {
            if grant.expires.get().is_some_and(ends_sooner) {
                grant.expires.set(expires);
                self.begin_term(grant, authority);
            }
        }
    }

    fn begin_term(&'static self, grant: &Rc<Grant>, authority: Authority) {
        self.audit.note(&LogEntry {
            id: Some(&grant.id),
            paths: std::slice::from_ref(&grant.path),
            operations: Some(grant.ops.names()),
            by: Some(if authority == Authority::Policy {
                "policy"
            } else {
                "user"
            }),
            detail: grant
                .info()
                .expires_at
                .map(|time| format!("until {time}"))
                .as_deref(),
            ..LogEntry::of("grant", "")
        });
        self.watch_expiry(grant);
    }
}
