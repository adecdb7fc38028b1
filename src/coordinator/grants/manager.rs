//! Makes grants, and ends them by killing their workers: at the user's word, or when time is up.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::try_join_all;
use jiff::Timestamp;
use rustix::io::Errno;
use tokio::time::Instant;

use super::grant::Grant;
use super::peer::Notice;
use super::resolve::{MAX_LINK_HOPS, Resolver};
use super::table::{Grants, Need, not_granted, restriction};
use super::workers::Workers;
use crate::audit::writer::LogEntry;
use crate::config::Policy;
use crate::coordinator::error::{Code, Error, Result};
use crate::coordinator::ipc::Spawner;
use crate::policy::{AbsPath, Coverage, FileKind, Ops, Source};
use crate::wire::WorkerError;
use crate::wire::spawn::{FromSpawner, Opened, ToSpawner};

/// A path that the spawner holds open, so that it cannot be swapped for another before it is
/// granted. Dropping this closes it, unless a grant has taken it over.
pub struct OpenedPath {
    pub path: AbsPath,
    pub opened: Opened,
    spawner: Option<&'static Spawner>,
}

impl Drop for OpenedPath {
    fn drop(&mut self) {
        if let Some(spawner) = self.spawner {
            let close = ToSpawner::Close(self.opened.handle);
            tokio::task::spawn_local(async move { spawner.ask(&close).await.map(drop) });
        }
    }
}

/// The error is why the path cannot be granted.
pub type Opening = Result<OpenedPath, String>;

/// On whose word a grant is made.
#[derive(Clone, Copy, PartialEq)]
pub enum Authority {
    Policy,
    /// With the lifetime that the user chose.
    User(Option<Duration>),
}

pub struct GrantManager {
    session_id: &'static str,
    policy: &'static Policy,
    grants: &'static Grants,
    pub(super) resolver: &'static Resolver,
    workers: &'static Workers,
    /// When the time of each of the policy's paths ends, once something in it has been granted.
    deadlines: RefCell<BTreeMap<usize, Timestamp>>,
    last_number: Cell<u64>,
}

impl GrantManager {
    pub fn new(
        session_id: &'static str,
        grants: &'static Grants,
        resolver: &'static Resolver,
        workers: &'static Workers,
    ) -> GrantManager {
        GrantManager {
            session_id,
            policy: grants.policy,
            grants,
            resolver,
            workers,
            deadlines: RefCell::default(),
            last_number: Cell::new(0),
        }
    }

    /// Opens `path` in the spawner, judging each link on the way.
    pub(super) async fn open_path(&self, path: AbsPath) -> Result<Opening> {
        self.open_noting(path, &mut Vec::new()).await
    }

    /// The same, adding each path that it looks up on disk to `visited`.
    pub(super) async fn open_noting(
        &self,
        mut path: AbsPath,
        visited: &mut Vec<AbsPath>,
    ) -> Result<Opening> {
        // If it fails, so does each use of the grant.
        let _ = self.grants.follow_moves();
        let spawner = &self.workers.spawner;
        let check = |path: &AbsPath, kind| self.grants.check_rules(path, Need::of(Ops::READ, kind));
        let asked = path.clone();
        for _ in 0..MAX_LINK_HOPS {
            let Some((index, entry)) = self.policy.entry_for(&path) else {
                let way = "the user can add it with --read, --write or --root";
                return Ok(Err(format!(
                    "{asked} leads outside the policy's paths; {way}"
                )));
            };
            if let Err(error) = check(&path, FileKind::Unseen) {
                return Ok(Err(error.message));
            }
            visited.push(path.clone());
            let relative = path.relative_to(&entry.folder()).unwrap_or_default();
            let open = ToSpawner::Open {
                entry: index,
                path: relative.clone(),
            };
            match spawner.ask(&open).await {
                Ok((FromSpawner::Opened(opened), _)) => {
                    let kind = if opened.is_folder {
                        FileKind::Folder
                    } else {
                        FileKind::File
                    };
                    let checked = check(&path, kind).map_err(|error| error.message);
                    let opened = OpenedPath {
                        path,
                        opened,
                        spawner: Some(spawner),
                    };
                    return Ok(checked.map(|()| opened));
                }
                Ok(_) => break,
                Err(WorkerError::Link { depth, target }) => {
                    path = self
                        .resolver
                        .follow(&entry.folder(), &relative, depth, &target)?;
                }
                Err(error) if matches!(error, WorkerError::Failed(_)) || error.is(Errno::MFILE) => {
                    return Err(Error::from_worker(error, &path));
                }
                Err(error) => {
                    return Ok(Err(Error::from_worker(error, &path).message));
                }
            }
        }
        Ok(Err(format!("{path} is a link loop")))
    }

    /// The same, for a path that must have no link in it.
    pub(super) async fn open_exactly(&self, path: &AbsPath) -> Result<Opening> {
        Ok(match self.open_path(path.clone()).await? {
            Ok(opened) if opened.path != *path => Err(format!("{path}: it has become a link")),
            opening => opening,
        })
    }

    fn is_named(&self, path: &AbsPath) -> bool {
        let mut entries = self.policy.entries.iter();
        entries.any(|entry| entry.path == *path && !entry.approved.is_empty())
    }

    /// A live grant that allows `ops` on the path.
    pub(super) fn serving(&self, opened: &OpenedPath, ops: Ops) -> Option<Rc<Grant>> {
        let path = &opened.path;
        // A path that the policy names gets its own worker, and can be revoked by itself.
        let is_named = self.is_named(path);
        self.grants.all().into_iter().rev().find(|grant| {
            (grant.is_folder() || !opened.opened.is_folder)
                && (grant.path() == path || !is_named)
                && self.grants.allowed(grant, path).contains(ops)
                && grant.is_in_place()
        })
    }

    /// A live grant that serves, or a new one with its worker running.
    pub(super) async fn grant(
        &'static self,
        mut opened: OpenedPath,
        ops: Ops,
        authority: Authority,
    ) -> Result<Rc<Grant>> {
        let by_user = authority != Authority::Policy;
        if by_user {
            self.renew(&opened.path, ops, authority);
        }
        if let Some(grant) = self.serving(&opened, ops) {
            return Ok(grant);
        }
        let limit = self.policy.limits.grants;
        if self.grants.live.borrow().len() >= limit {
            let message =
                format!("the session has {limit} grants already; ask for a common parent folder");
            return Err(Code::Quota.because(message));
        }
        self.last_number.update(|number| number + 1);
        let id = format!("{}-g{}", self.session_id, self.last_number.get());
        let path = opened.path.clone();
        let expires = self.expiry(&path, authority);
        let coverage = Coverage {
            path,
            is_folder: opened.opened.is_folder,
            ops,
            by_user,
        };
        let grant = Rc::new(Grant::new(id, coverage, opened.opened, expires));
        if !grant.is_in_place() {
            return Err(Code::Denied.because(format!(
                "{} was moved or replaced on disk, and is not the folder that was approved",
                grant.folder
            )));
        }
        if by_user {
            self.grants.give_back(grant.path(), ops);
        } else if self.grants.revocation_of(grant.path()).is_some() {
            return Err(not_granted(self.grants, grant.path(), ops));
        }
        opened.spawner = None;
        // Listed before its worker starts, so that a revocation meanwhile finds it.
        self.grants.live.borrow_mut().push(Rc::clone(&grant));
        if let Err(error) = self.workers.worker(&grant).await {
            self.end(|other| other.id == grant.id, "not started").await;
            return Err(error);
        }
        self.begin_term(&grant, authority);
        self.bring_git_folder(&grant).await;
        self.workers.tell_supervisor();
        Ok(grant)
    }

    /// If `owner` is a linked worktree or a submodule. No worker starts until an undo needs one.
    async fn bring_git_folder(&self, owner: &Rc<Grant>) -> Option<()> {
        let mut all = self.policy.brought.iter().zip(self.policy.entries.len()..);
        let (brought, entry) = all.find(|(it, _)| it.work_tree == *owner.path())?;
        let (spawner, path) = (&self.workers.spawner, brought.entry.path.clone());
        let open = ToSpawner::Open {
            entry,
            path: Default::default(),
        };
        let (FromSpawner::Opened(opened), _) = spawner.ask(&open).await.ok()? else {
            return None;
        };
        let ops = self.grants.allowed(owner, &owner.path().join(".git")) & brought.entry.approved;
        let is_revoked = owner.check_live().is_err() || self.grants.revocation_of(&path).is_some();
        if is_revoked || !ops.contains(Ops::READ) {
            return spawner
                .ask(&ToSpawner::Close(opened.handle))
                .await
                .ok()
                .map(drop);
        }
        let coverage = Coverage {
            path,
            is_folder: true,
            ops,
            by_user: false,
        };
        let mut grant = Grant::new(format!("{}-git", owner.id), coverage, opened, None);
        grant.brought_by = Some(Rc::clone(owner));
        self.workers.audit.note(&LogEntry {
            operations: Some(ops.names()),
            by: Some("policy"),
            detail: Some(&format!("for git in {}", owner.path())),
            ..grant.log_entry("grant", "")
        });
        self.grants.live.borrow_mut().push(Rc::new(grant));
        Some(())
    }

    /// Grants all that the policy pre-approves, without being asked.
    pub async fn grant_policy(&'static self) -> Result<()> {
        let entries = self.policy.entries.iter();
        let approved = entries.filter(|entry| !entry.approved.is_empty());
        self.end_carried_terms().await;
        self.workers.tell_of_moves();
        // The workers seal themselves side by side. The spawner answers in turn, so the grants
        // keep their order.
        try_join_all(approved.clone().map(async |entry| {
            // An earlier session of a gateway's user may have had some of it taken away.
            let left = self.grants.preapproved(&entry.path);
            let ops = left.intersection(entry.approved);
            if ops.is_empty() {
                return Ok(());
            }
            match self.open_exactly(&entry.path).await? {
                Ok(opened) => drop(self.grant(opened, ops, Authority::Policy).await?),
                Err(why) => tracing::warn!("skipping {why}"),
            }
            Result::<()>::Ok(())
        }))
        .await?;
        for entry in approved {
            self.resolver.add_base(&entry.path, entry.is_folder);
        }
        Ok(())
    }

    /// Closes the paths whose time ran out between a gateway user's sessions. So too one inside a
    /// wider grant: it gets no grant of its own now, so nothing else would end its time.
    async fn end_carried_terms(&self) {
        for (path, until) in &self.grants.carried.terms {
            let is_in_wider = !self.is_named(path) && !self.policy.approved_at(path).is_empty();
            let goes_on = *until > Timestamp::now() && !is_in_wider;
            if !goes_on && self.grants.revocation_of(path).is_none() {
                self.revoke(path, "expired").await;
            }
        }
    }

    /// What a peer may have on `path` without asking.
    pub(super) fn preapproved(&self, path: &AbsPath) -> Ops {
        if self.has_expired(path) {
            Ops::NONE
        } else {
            self.grants.preapproved(path)
        }
    }

    /// The policy's time runs from the first grant in one of its paths, so asking again gains nothing.
    fn expiry(&self, path: &AbsPath, authority: Authority) -> Option<Timestamp> {
        let after = |lifetime: Duration| {
            let end = Timestamp::now().saturating_add(lifetime);
            end.unwrap_or(Timestamp::MAX)
        };
        let longest = self.policy.settings.lifetime;
        if let Authority::User(chosen) = authority {
            return chosen.into_iter().chain(longest).min().map(after);
        }
        if let Some(until) = self.grants.carried.terms.get(path) {
            return longest.map(after).into_iter().chain([*until]).min();
        }
        let deadline = after(longest?);
        let (entry, _) = self.policy.entry_for(path)?;
        Some(*self.deadlines.borrow_mut().entry(entry).or_insert(deadline))
    }

    pub(super) fn has_expired(&self, path: &AbsPath) -> bool {
        let Some((entry, _)) = self.policy.entry_for(path) else {
            return false;
        };
        let deadline = self.deadlines.borrow().get(&entry).copied();
        deadline.is_some_and(|deadline| deadline <= Timestamp::now())
    }

    /// Prolongs the grants on `path` that the user has just given again.
    fn renew(&'static self, path: &AbsPath, ops: Ops, authority: Authority) {
        let expires = self.expiry(path, authority);
        let ends_sooner = |old| expires.is_none_or(|new| old < new);
        for grant in self.grants.all() {
            if grant.path() == path
                && ops.contains(grant.ops())
                && grant.expires.get().is_some_and(ends_sooner)
            {
                grant.expires.set(expires);
                self.begin_term(&grant, authority);
            }
        }
    }

    fn begin_term(&'static self, grant: &Rc<Grant>, authority: Authority) {
        let carried = self.grants.carried;
        let until = grant.expires.get();
        if authority != Authority::Policy || until.as_ref() != carried.terms.get(grant.path()) {
            carried.note_term(grant.path(), until);
        }
        let by = match authority {
            Authority::Policy => "policy",
            Authority::User(_) => "user",
        };
        let detail = grant.info().expires_at.map(|time| format!("until {time}"));
        self.workers.audit.note(&LogEntry {
            operations: Some(grant.ops().names()),
            by: Some(by),
            detail: detail.as_deref(),
            ..grant.log_entry("grant", "")
        });
        if let Some(expires) = grant.expires.get() {
            tokio::task::spawn_local(self.expire(Rc::clone(grant), expires));
        }
    }

    /// Goes by both clocks: one stops while the machine sleeps, and the other can be set back.
    async fn expire(&self, grant: Rc<Grant>, expires: Timestamp) {
        let left =
            || Duration::try_from(expires.duration_since(Timestamp::now())).unwrap_or_default();
        let deadline = Instant::now() + left();
        while grant.check_live().is_ok() && grant.expires.get() == Some(expires) {
            match left().min(deadline - Instant::now()) {
                Duration::ZERO => drop(self.revoke(grant.path(), "expired").await),
                left => tokio::time::sleep(left.min(Duration::from_secs(1))).await,
            }
        }
    }

    /// Ends every grant at or beneath `path`, which stays denied. Returns them once their workers
    /// are gone.
    pub async fn revoke(&self, path: &AbsPath, reason: &'static str) -> Vec<Rc<Grant>> {
        let workers = self.workers;
        let _ = self.grants.follow_moves();
        let revoked = restriction(path, Ops::NONE, Source::Revoked(reason));
        self.grants.restrict(revoked);
        workers.tell_of_moves();
        let is_closed = |grant: &Grant| {
            let owner = grant.brought_by.as_ref();
            path.covers(grant.path()) || owner.is_some_and(|it| it.path().join(".git") == *path)
        };
        let mut ended = self.kill(is_closed, reason);
        for grant in &ended {
            workers.audit.note(&grant.log_entry("revoke", reason));
            if grant.brought_by.is_none() {
                self.grants.peer.notify(Notice::Revoked { grant, reason });
            }
        }
        // A wider grant's worker may hold locks and watches in there too.
        workers.watches.remove(|watch| path.covers(watch.at.path()));
        workers.tell_supervisor();
        tokio::join!(workers.restricted(), workers.locks.force_beneath(path));
        for grant in &ended {
            workers.finish(grant).await;
        }
        ended.retain(|grant| grant.brought_by.is_none());
        ended
    }

    /// Those of a client's roots that overlap the policy, and where any links among them lead,
    /// unless that is by way of a path that needs consent.
    pub async fn resolve_roots(&self, listed: Vec<AbsPath>) -> Vec<AbsPath> {
        let mut roots = Vec::new();
        for root in listed {
            let mut entries = self.policy.entries.iter();
            if !entries.any(|entry| entry.covers(&root) || root.covers(&entry.path)) {
                tracing::warn!("ignoring the client's root {root}, which is outside the policy");
                continue;
            }
            let mut visited = Vec::new();
            let opening = self.open_noting(root.clone(), &mut visited).await;
            // What is allowed afterwards would tell the host what lies under a `--root`.
            let needs_consent = |path| self.policy.approved_at(path).is_empty();
            if let Ok(Ok(opened)) = opening
                && !visited.iter().any(needs_consent)
            {
                roots.push(opened.path.clone());
            }
            roots.push(root);
        }
        roots.sort();
        roots.dedup();
        roots
    }

    /// From now on, allows only what is also inside `roots`.
    pub fn confine(&'static self, roots: &[AbsPath]) {
        if roots.is_empty() {
            tracing::warn!("the client has listed no usable root, so no path is allowed");
        }
        self.grants.confine(roots);
        self.workers.tell_supervisor();
        self.workers.audit.note(&LogEntry {
            paths: roots,
            ..LogEntry::of("roots", "")
        });
        self.workers
            .watches
            .remove(|watch| self.grants.check_in_roots(watch.at.path()).is_err());
    }

    pub async fn end(&self, chosen: impl Fn(&Grant) -> bool, reason: &'static str) {
        let ended = self.kill(chosen, reason);
        self.workers.tell_supervisor();
        for grant in ended {
            self.workers.finish(&grant).await;
        }
    }

    fn kill(&self, chosen: impl Fn(&Grant) -> bool, reason: &'static str) -> Vec<Rc<Grant>> {
        let mut live = self.grants.live.borrow_mut();
        let taken = Vec::from_iter(live.extract_if(.., |grant| {
            chosen(grant) || grant.brought_by.as_deref().is_some_and(&chosen)
        }));
        for grant in &taken {
            grant.end(reason);
        }
        taken
    }
}
