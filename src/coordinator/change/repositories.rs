//! Refuses a whole plan, before its first step, if it would make or change a git repository.

use std::collections::BTreeMap;

use super::plan::{Action, Plan};
use crate::coordinator::error::{Error, Result};
use crate::coordinator::request::Request;
use crate::policy::repository::{Effect, against_change, mark};
use crate::policy::{AbsPath, FileKind, Reason, Rules};
use crate::state::lock_file::{Key, Sharing};
use crate::util::failpoint;

/// The disk, as it will be after the changes that were judged so far.
struct Disk<'a> {
    rules: &'a Rules,
    kinds: BTreeMap<AbsPath, Option<FileKind>>,
    adds_mark: bool,
}

impl<'a> Disk<'a> {
    fn new(request: &'a Request) -> Disk<'a> {
        Disk {
            rules: &request.session.policy.rules,
            kinds: BTreeMap::new(),
            adds_mark: false,
        }
    }

    fn kind_at(&mut self, path: &AbsPath) -> Option<FileKind> {
        *self.kinds.entry(path.clone()).or_insert_with(|| {
            let is_folder = path.as_path().symlink_metadata().ok()?.is_dir();
            Some(if is_folder {
                FileKind::Folder
            } else {
                FileKind::File
            })
        })
    }

    fn change(&mut self, path: &AbsPath, effect: Effect) -> Result<()> {
        if failpoint::is_on(failpoint::ALLOW_ALL) {
            return Ok(());
        }
        if let Some(rule) = against_change(self.rules, path, effect, |at| self.kind_at(at)) {
            return Err(Error::denied(path, &Reason::Rule(rule)));
        }
        if effect == Effect::Removes {
            self.kinds.insert(path.clone(), None);
            return Ok(());
        }
        for made in path.ancestors() {
            let Some(name) = mark(made.name()) else {
                continue;
            };
            let made = made.parent().join(name);
            // A mark that is a folder may be about to become a file.
            let before = self.kind_at(&made);
            if before.is_none() || name == "HEAD" && before == Some(FileKind::Folder) {
                self.adds_mark = true;
                self.kinds.insert(made, Some(FileKind::File));
            }
        }
        Ok(())
    }
}

pub fn check_path(request: &Request, path: &AbsPath, effect: Effect) -> Result<()> {
    Disk::new(request).change(path, effect)
}

/// `written` are where the plan's writes lead. Returns whether it adds a name that git looks for.
pub fn check_plan(request: &Request, plan: &Plan, written: &[AbsPath]) -> Result<bool> {
    let mut disk = Disk::new(request);
    for path in written {
        disk.change(path, Effect::Puts)?;
    }
    for step in &plan.steps {
        let path = step.at.path();
        match &step.action {
            Action::ReleaseLocks => {}
            Action::Remove | Action::RemoveIfEmpty => disk.change(path, Effect::Removes)?,
            Action::Rename { to, .. } => {
                disk.change(path, Effect::Removes)?;
                disk.change(to, Effect::Puts)?;
            }
            _ => disk.change(path, Effect::Puts)?,
        }
    }
    Ok(disk.adds_mark)
}

/// Changes that add such names take turns, in all sessions, or each could add one of them unseen by
/// the others.
pub async fn take_turn(request: &Request, plan: &Plan, written: &[AbsPath]) -> Result<()> {
    let turn = AbsPath::root().join("\0repositories");
    request
        .lock_paths(&Key::of_paths([&turn], Sharing::Exclusive))
        .await?;
    check_plan(request, plan, written).map(drop)
}
