//! Keeps up with git's settings during the session. Workers read the files that have changed.

use std::cell::RefCell;
use std::collections::BTreeSet;

use super::table::Grants;
use crate::config::executed::Repositories;
use crate::policy::{AbsPath, Executed, Ops, RelPath};
use crate::wire::{GitPaths, Survey, Target};

pub struct GitSettings {
    known: RefCell<Repositories>,
    warned_of: RefCell<BTreeSet<AbsPath>>,
}

impl GitSettings {
    pub fn new(grants: &Grants) -> GitSettings {
        GitSettings {
            known: RefCell::new(grants.policy.repositories.clone()),
            warned_of: RefCell::default(),
        }
    }

    /// Takes in a path from the walk, if it is a `.git`.
    pub fn note(&self, path: &AbsPath) {
        if path.name() == b".git" && path.as_path().exists() {
            let worktree = path.parent().as_path().to_owned();
            self.known.borrow_mut().worktrees.insert(worktree);
        }
    }

    /// What the settings name now.
    pub async fn executed(&self, grants: &Grants) -> Vec<Executed> {
        let mut asked = BTreeSet::new();
        // Each file may name further ones.
        loop {
            let (found, mut outdated) = self.known.borrow().look();
            outdated.retain(|file, _| asked.insert(file.clone()));
            if outdated.is_empty() {
                return found;
            }
            for (file, stamp) in outdated {
                if let Some(paths) = read(grants, &file).await {
                    self.known.borrow_mut().learn(file, stamp, paths);
                } else if self.warned_of.borrow_mut().insert(file.clone()) {
                    tracing::warn!(
                        "git's {file} is new or has changed, and no grant can read it; if it names \
                         other hooks now, restart the session to protect them"
                    );
                }
            }
        }
    }
}

async fn read(grants: &Grants, file: &AbsPath) -> Option<GitPaths> {
    for grant in grants.all() {
        let may_read = grant.is_folder() && grant.ops().contains(Ops::READ | Ops::LIST);
        let Some(worker) = grant.live_worker().filter(|_| may_read) else {
            continue;
        };
        let survey = Survey {
            git_file: file.relative_to(&AbsPath::root()),
            ..Survey::default()
        };
        let target = Target::new(RelPath::default(), grant.ops());
        if let Ok((step, _)) = worker.call(&target, &survey, None).await
            && step.git_paths.is_some()
        {
            return step.git_paths;
        }
    }
    None
}
