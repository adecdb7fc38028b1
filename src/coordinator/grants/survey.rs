//! Repeats the workers' background walk while the session is in use, and guards what it finds.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::grant::Grant;
use super::repositories::GitSettings;
use super::table::Grants;
use super::walks::OVER_LIMIT;
use crate::coordinator::{Result, Session};
use crate::links::other_names::OtherNames;
use crate::policy::{AbsPath, Ops, RelPath};
use crate::util::failpoint;
use crate::wire::{Survey, Target};

const MIN_PAUSE: Duration = Duration::from_secs(1);
/// A pause is this many times as long as the walk before it.
const PAUSE_FACTOR: u32 = 15;
/// Each time, all findings are compared and sent on.
const PUBLISH_EVERY: Duration = Duration::from_millis(100);

/// The grants to walk, and whom to tell when more or less is guarded.
pub struct Surveyor {
    pub grants: &'static Grants,
    pub names: RefCell<OtherNames>,
    pub on_change: Box<dyn Fn()>,
    pub git: GitSettings,
}

/// For a session that answers one question: it waits for one walk, and repeats none.
pub async fn grant_policy_and_walk(session: &'static Session) -> Result<()> {
    let names = session.grants.names_at_start.take();
    session.manager.grant_policy().await?;
    if let Some(names) = names {
        session.workers.surveyor(names).update().await;
    }
    Ok(())
}

impl Surveyor {
    /// Runs for the rest of the session. While that is idle, no timer is set.
    pub async fn repeat(self) {
        let mut pause = Duration::ZERO;
        loop {
            self.grants.walks.rest(pause).await;
            let started = Instant::now();
            self.update().await;
            pause = MIN_PAUSE.max(started.elapsed() * PAUSE_FACTOR);
        }
    }

    async fn update(&self) {
        while failpoint::holds_walk() {
            tokio::time::sleep(PUBLISH_EVERY).await;
        }
        self.names.borrow_mut().recheck();
        self.protect_executed().await;
        let inodes = self.names.borrow().inodes();
        self.walk_all().await;
        // The walk may have passed the other names of a file before it met the hidden one.
        if self.names.borrow().inodes() != inodes {
            self.walk_all().await;
        }
        let walks = &self.grants.walks;
        let deadline = walks.deadline();
        self.protect_executed().await;
        self.inspect_suspects().await;
        // Only a whole walk shows that no name is missing any more.
        if !self.names.borrow().is_over_limit() && walks.is_over_limit.replace(false) {
            (self.on_change)();
        }
        walks.note_walked(deadline);
    }

    async fn protect_executed(&self) {
        let executed = self.git.executed(self.grants).await;
        self.names.borrow_mut().protect(executed);
        self.publish();
    }

    async fn walk_all(&self) {
        let mut walked: Vec<Rc<Grant>> = Vec::new();
        // Grants that are made meanwhile are walked too.
        loop {
            let is_left = |grant: &Rc<Grant>| {
                grant.is_folder()
                    && grant.ops().contains(Ops::LIST)
                    && grant.live_worker().is_some()
                    && !walked.iter().any(|other| Rc::ptr_eq(grant, other))
            };
            let Some(grant) = self.grants.all().into_iter().find(is_left) else {
                return;
            };
            self.walk(&grant).await;
            self.publish();
            walked.push(grant);
        }
    }

    /// Ends early with the grant or its worker.
    async fn walk(&self, grant: &Grant) {
        let Some(worker) = grant.live_worker() else {
            return;
        };
        let target = Target::new(RelPath::default(), grant.ops());
        let mut survey = Survey {
            restart: Some(self.names.borrow().inodes()),
            is_awaited: self.grants.walks.is_behind(),
            ..Survey::default()
        };
        let mut published = Instant::now();
        while let Ok((step, _)) = worker.call(&target, &survey, None).await {
            survey.restart = None;
            for path in &step.paths {
                let path = grant.folder.join(path);
                self.git.note(&path);
                self.names.borrow_mut().examine(&path);
            }
            if published.elapsed() > PUBLISH_EVERY {
                self.publish();
                published = Instant::now();
            }
            if !step.more {
                return;
            }
        }
    }

    /// Hides the other names of blanked files that hold a credential.
    async fn inspect_suspects(&self) {
        let suspects = self.names.borrow().suspects();
        let mut confirmed = Vec::new();
        for path in suspects {
            for grant in self.grants.all() {
                if holds_credential(&grant, &path).await {
                    confirmed.push(path);
                    break;
                }
            }
        }
        self.names.borrow_mut().confirm(&confirmed);
        self.publish();
    }

    fn publish(&self) {
        let names = self.names.borrow();
        let closes = names.is_over_limit() && !self.grants.walks.is_over_limit.replace(true);
        if closes {
            tracing::warn!("{OVER_LIMIT}");
        }
        if self.grants.set_other_names(names.found()) || closes {
            (self.on_change)();
        }
    }
}

async fn holds_credential(grant: &Grant, path: &AbsPath) -> bool {
    if !grant.covers(path) || !grant.ops().contains(Ops::READ) {
        return false;
    }
    let (Some(worker), Some(path)) = (grant.live_worker(), path.relative_to(&grant.folder)) else {
        return false;
    };
    let target = Target::new(RelPath::default(), grant.ops());
    let survey = Survey {
        suspect: Some(path),
        ..Survey::default()
    };
    let reply = worker.call(&target, &survey, None).await;
    reply.is_ok_and(|(step, _)| !step.paths.is_empty())
}
