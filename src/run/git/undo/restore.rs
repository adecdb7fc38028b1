//! Decides which of a repository's files go back, and whether the user's work since stands in the way.

use std::rc::Rc;

use super::kinds::{Kind, describe};
use super::repository::{Repository, Result};
use super::{listed, objects, refs};
use crate::policy::AbsPath;
use crate::run::git::index;
use crate::undo::store::format::RecordedStep;
use crate::undo::store::history::RecordedChange;
use crate::undo::{Body, Content, Disk};

pub async fn adjust(repository: &mut Repository<'_, impl Disk>) -> Result<()> {
    let files = repository.files();
    let is_removed = goes(repository, repository.common);
    // A repository that a build keeps among its outputs was not saved, and stays as it is.
    let is_output = |path| repository.differences[path].before.is_skipped;
    if !is_removed && files.iter().any(|(path, _)| is_output(path)) {
        files.iter().for_each(|(path, _)| repository.leave(path));
        return Ok(());
    }
    load(repository).await?;
    refs::unpack(repository, is_removed).await?;
    excuse_refreshes(repository).await?;
    check_unmoved(repository)?;
    refs::check_heads(repository).await?;
    keep_later_work(repository, is_removed);
    for (path, place) in files {
        if path == place.folder && goes(repository, &path) {
            remove_rest(repository, &path).await?;
        }
    }
    check_still_there(repository).await?;
    objects::check_present(repository).await
}

fn goes(repository: &Repository<'_, impl Disk>, folder: &AbsPath) -> bool {
    let each = repository.differences.get(folder);
    each.is_some_and(|each| each.before.is_absent() && each.now.is_folder())
}

/// Reads the old bytes, so that each file is replaced in one step, and none is moved.
async fn load(repository: &mut Repository<'_, impl Disk>) -> Result<()> {
    for (path, place) in repository.changing() {
        if repository.differences[&path].before.lost.is_some() {
            let why = format!("{} cannot be restored", describe(&place));
            return Err(repository.broken(why));
        }
        if Kind::of(&place) != Kind::Object
            && let Some(bytes) = repository.after(&path).await?
            && let Some(each) = repository.differences.get_mut(&path)
        {
            let before = Rc::make_mut(&mut each.before);
            before.body = Body::File(Content::of_bytes(bytes));
            before.now_at.take_if(|at| *at != path);
        }
    }
    Ok(())
}

/// `git status` rewrites the index, with the same entries.
async fn excuse_refreshes(repository: &mut Repository<'_, impl Disk>) -> Result<()> {
    for (path, _) in repository.of_kind(Kind::Index) {
        if repository.is_rewritten(&path) && repository.is_as_left(&path, has_entries).await? {
            repository.excuse(&path);
        }
    }
    Ok(())
}

fn has_entries(found: Option<&[u8]>, change: &RecordedChange, step: &RecordedStep) -> bool {
    let left = step.written.as_ref();
    let left = left.and_then(|saved| change.history.whole(saved).ok());
    let left = left.and_then(|bytes| index::fingerprint(&bytes));
    left.is_some() && left == found.and_then(index::fingerprint)
}

fn check_unmoved(repository: &Repository<'_, impl Disk>) -> Result<()> {
    // A branch says more than the index that moved with it.
    for (path, place) in repository.changing().into_iter().rev() {
        if repository.differences[&path].changed_since.is_none() {
            continue;
        }
        match Kind::of(&place) {
            Kind::Object | Kind::Log | Kind::Note | Kind::Lock => {}
            // These hold the user's refs too, and a list of tables names files that may be gone.
            Kind::Table | Kind::PackedRefs => {
                return Err(repository.broken("refs have been moved or packed since".into()));
            }
            _ => repository.conflict(format!("{} has changed since", describe(&place)))?,
        }
    }
    Ok(())
}

fn keep_later_work(repository: &mut Repository<'_, impl Disk>, is_removed: bool) {
    for (path, place) in repository.files() {
        let each = &repository.differences[&path];
        let (is_new, is_rewritten) = (each.before.is_absent(), each.changed_since.is_some());
        let stays = match Kind::of(&place) {
            // The user's commits may need an object, even in a repository that the session made.
            Kind::Object => !is_removed && (is_new || each.now.is_leaf()),
            Kind::Log | Kind::Note => is_rewritten && !is_new && !each.now.is_absent(),
            // One that a killed undo left is removed, and never brought back.
            Kind::Lock => is_rewritten || !is_new,
            _ => false,
        };
        match stays {
            true => repository.leave(&path),
            false => repository.excuse(&path),
        }
    }
}

/// A git folder that the changes made goes whole, with what git has added by itself since.
async fn remove_rest(repository: &mut Repository<'_, impl Disk>, folder: &AbsPath) -> Result<()> {
    let mut pending = repository.entries(folder).await;
    while let Some(path) = pending.pop() {
        let why = format!("{path} has been added since");
        let Some(place) = listed(&path) else {
            return Err(repository.broken(why));
        };
        let is_folder = repository.node_now(&path).await.is_folder();
        if is_folder {
            pending.extend(repository.entries(&path).await);
        }
        if repository.differences.contains_key(&path) {
            continue;
        }
        if !is_folder && !matches!(Kind::of(&place), Kind::Object | Kind::Log | Kind::Note) {
            return Err(repository.broken(why));
        }
        repository.put(&path, place, None).await;
    }
    Ok(())
}

/// A few files would not bring back a repository or a worktree that the user has deleted.
async fn check_still_there(repository: &Repository<'_, impl Disk>) -> Result<()> {
    for (path, place) in repository.changing() {
        let is_put = !place.name.is_empty() && repository.differences[&path].before.is_leaf();
        if is_put && repository.node_now(&place.folder).await.is_absent() {
            let folder = repository.node_after(&place.folder).await;
            let head = repository.node_after(&place.folder.join("HEAD")).await;
            if folder.is_absent() && head.is_absent() {
                return Err(repository.broken(format!("{} is gone", place.folder)));
            }
        }
    }
    Ok(())
}
