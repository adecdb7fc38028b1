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
use crate::wire::{Survey, Target};

const MIN_PAUSE: Duration = Duration::from_secs(1);
/// A pause is this many times as long as the walk before it.
const PAUSE_FACTOR: u32 = 15;
/// Each time, all findings are compared and sent on.
const PUBLISH_EVERY: Duration = Duration::from_millis(100);

/// The grants to walk, and whom to tell when more or less is guarded.
pub struct Surveyor {
    pub grants: &'static Grants,
    pub on_change: Box<dyn Fn()>,
    pub git: GitSettings,
}

/// Runs for the rest of the session. While that is idle, no timer is set.
pub async fn repeat(surveyor: Surveyor, names: OtherNames) {
    let names = &RefCell::new(names);
    let mut pause = Duration::ZERO;
    loop {
        surveyor.grants.walks.rest(pause).await;
        let started = Instant::now();
        update(&surveyor, names).await;
        pause = MIN_PAUSE.max(started.elapsed() * PAUSE_FACTOR);
    }
}

/// For a session that answers one question: it waits for one walk, and repeats none.
pub async fn grant_policy_and_walk(session: &'static Session) -> Result<()> {
    let names = session.grants.names_at_start.take();
    session.manager.grant_policy().await?;
    if let Some(names) = names {
        update(&session.workers.surveyor(), &RefCell::new(names)).await;
    }
    Ok(())
}

async fn update(surveyor: &Surveyor, names: &RefCell<OtherNames>) {
    names.borrow_mut().recheck();
    protect_executed(surveyor, names).await;
    let inodes = names.borrow().inodes();
    walk_all(surveyor, names).await;
    // The walk may have passed the other names of a file before it met the hidden one.
    if names.borrow().inodes() != inodes {
        walk_all(surveyor, names).await;
    }
    protect_executed(surveyor, names).await;
    inspect_suspects(surveyor, names).await;
    let walks = &surveyor.grants.walks;
    // Only a whole walk shows that no name is missing any more.
    if !names.borrow().is_over_limit() && walks.is_over_limit.replace(false) {
        (surveyor.on_change)();
    }
    walks.note_walked();
}

async fn protect_executed(surveyor: &Surveyor, names: &RefCell<OtherNames>) {
    let executed = surveyor.git.executed(surveyor.grants).await;
    names.borrow_mut().protect(executed);
    publish(surveyor, &names.borrow());
}

async fn walk_all(surveyor: &Surveyor, names: &RefCell<OtherNames>) {
    let mut walked: Vec<Rc<Grant>> = Vec::new();
    // Grants that are made meanwhile are walked too.
    loop {
        let is_left = |grant: &Rc<Grant>| {
            grant.is_folder()
                && grant.ops().contains(Ops::LIST)
                && grant.live_worker().is_some()
                && !walked.iter().any(|other| Rc::ptr_eq(grant, other))
        };
        let Some(grant) = surveyor.grants.all().into_iter().find(is_left) else {
            return;
        };
        walk(surveyor, names, &grant).await;
        publish(surveyor, &names.borrow());
        walked.push(grant);
    }
}

/// Ends early with the grant or its worker.
async fn walk(surveyor: &Surveyor, names: &RefCell<OtherNames>, grant: &Grant) {
    let Some(worker) = grant.live_worker() else {
        return;
    };
    let target = Target::new(RelPath::default(), grant.ops());
    let mut survey = Survey {
        restart: Some(names.borrow().inodes()),
        ..Survey::default()
    };
    let mut published = Instant::now();
    while let Ok((step, _)) = worker.call(&target, &survey, None).await {
        survey.restart = None;
        for path in &step.paths {
            let path = grant.folder.join(path);
            surveyor.git.note(&path);
            names.borrow_mut().examine(&path);
        }
        if published.elapsed() > PUBLISH_EVERY {
            publish(surveyor, &names.borrow());
            published = Instant::now();
        }
        if !step.more {
            return;
        }
    }
}

/// Hides the other names of blanked files that hold a credential.
async fn inspect_suspects(surveyor: &Surveyor, names: &RefCell<OtherNames>) {
    let suspects = names.borrow().suspects();
    let mut confirmed = Vec::new();
    for path in suspects {
        for grant in surveyor.grants.all() {
            if holds_credential(&grant, &path).await {
                confirmed.push(path);
                break;
            }
        }
    }
    names.borrow_mut().confirm(&confirmed);
    publish(surveyor, &names.borrow());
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

fn publish(surveyor: &Surveyor, names: &OtherNames) {
    let closes = names.is_over_limit() && !surveyor.grants.walks.is_over_limit.replace(true);
    if closes {
        tracing::warn!("{OVER_LIMIT}");
    }
    if surveyor.grants.set_other_names(names.found()) || closes {
        (surveyor.on_change)();
    }
}
