//! Turns a choice into operations, in an order in which they can be made. It touches no file, so
//! an undo is refused whole, and a dry run says what the real one does.
//!
//! What is wanted is put in place from the top down, and what is left over is then removed from
//! the bottom up. An entry is known throughout by its `source`: the path that it has today.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::choice::Choice;
use super::content::{Content, Origin, Patch};
use super::disk::Disk;
use super::node::{Body, Node, are_same_xattrs};
use super::plan::{Action, NOT_EMPTY, Operation, Plan, Refusal};
use super::rewind::{Listing, beneath, rewind};
use super::step_back::Purpose;
use super::store::format::OWNER_BITS;
use super::store::history::RecordedChange;
use crate::policy::AbsPath;
use crate::util::random_u64;
use crate::wire::{Attributes, Kind};

type Result<T> = std::result::Result<T, Refusal>;

struct Order<'a, D> {
    disk: &'a D,
    choice: &'a Choice<'a>,
    wanted: BTreeMap<&'a AbsPath, &'a Node>,
    /// Sources that outlast the undo, each with the path where it belongs.
    claimed: BTreeMap<&'a AbsPath, &'a AbsPath>,
    /// Sources that are yet to be moved or copied. By bytes, so a folder's contents lie together.
    needed: BTreeSet<Vec<u8>>,
    /// Sources that are to go, unless they turn out to be what is wanted in their place.
    unwanted: BTreeSet<Vec<u8>>,
    /// Sources whose place is needed, so they cannot be kept.
    displaced: BTreeSet<AbsPath>,
    /// For each folder, how many of its entries the undo moves or removes.
    accounted: BTreeMap<AbsPath, usize>,
    /// Where sources have been moved to. `None` for one that has been removed.
    places: BTreeMap<AbsPath, Option<AbsPath>>,
    /// The source that each of these paths has been given. `None` for a new folder.
    sources: BTreeMap<AbsPath, Option<AbsPath>>,
    /// Sources that no step names, such as the folders above.
    others: BTreeMap<AbsPath, Rc<Node>>,
    /// Read-only folders that have been made writable meanwhile, by source.
    unlocked: BTreeSet<AbsPath>,
    plan: Plan,
}

/// Takes back all of `changes`, which are latest first.
pub async fn plan_all(disk: &impl Disk, changes: &[RecordedChange], force: bool) -> Result<Plan> {
    let differences = rewind(disk, changes, Purpose::Undo, Listing::Replacing).await;
    plan(disk, &Choice::everything(&differences), force).await
}

/// With `force`, what has changed since is overwritten.
pub async fn plan(disk: &impl Disk, choice: &Choice<'_>, force: bool) -> Result<Plan> {
    let changed = choice.chosen().filter(|each| each.changed_since.is_some());
    let changed = Vec::from_iter(changed.map(|each| each.path.clone()));
    if !force && !changed.is_empty() {
        return Err(Refusal::Changed(changed));
    }
    let mut order = Order {
        disk,
        choice,
        wanted: BTreeMap::from_iter(choice.wanted.iter().map(|(path, node)| (path, &**node))),
        claimed: BTreeMap::new(),
        needed: BTreeSet::new(),
        unwanted: BTreeSet::new(),
        displaced: BTreeSet::new(),
        accounted: BTreeMap::new(),
        places: BTreeMap::new(),
        sources: BTreeMap::new(),
        others: BTreeMap::new(),
        unlocked: BTreeSet::new(),
        plan: Plan::default(),
    };
    let new_folder = Node {
        attributes: Attributes {
            mode: OWNER_BITS,
            ..Attributes::default()
        },
        ..Node::of(Body::Folder)
    };
    order.keep_folders_in_use(&new_folder).await;
    order.sort_sources();
    order.put_all().await?;
    order.remove_unwanted(beneath(&AbsPath::root())).await?;
    order.set_folder_modes().await;
    Ok(order.plan)
}

impl<'a, D: Disk> Order<'a, D> {
    /// A folder that the changes made stays, under its first name, if it holds other files.
    async fn keep_folders_in_use(&mut self, new_folder: &'a Node) {
        let choice = self.choice;
        for each in choice.chosen().filter(|each| !each.now.is_absent()) {
            *self.accounted.entry(each.path.parent()).or_default() += 1;
        }
        let mut in_use = BTreeSet::new();
        for (path, node) in choice.wanted.iter().rev() {
            if node.is_absent() {
                let source = node.now_at.as_ref().filter(|at| choice.is_taken_back(at));
                let folder = source.and_then(|source| choice.differences.get(source));
                let is_used = match source {
                    Some(source) => self.holds_other_files(source).await,
                    None => false,
                };
                if !is_used && !in_use.contains(path) {
                    continue;
                }
                let kept = folder.map_or(new_folder, |folder| &*folder.now);
                self.wanted.insert(path, kept);
                self.plan.leftovers.insert(path.clone(), NOT_EMPTY.into());
            }
            for above in path.ancestors().skip(1) {
                if !in_use.insert(above) {
                    break;
                }
            }
        }
    }

    /// A folder that cannot be listed counts as empty, and the kernel has the last word.
    async fn holds_other_files(&self, folder: &AbsPath) -> bool {
        let accounted = self.accounted.get(folder).copied().unwrap_or(0);
        self.disk.count(folder).await.unwrap_or(0) > accounted
    }

    fn sort_sources(&mut self) {
        let choice = self.choice;
        for (path, node) in self.wanted.iter().filter(|(_, node)| !node.is_absent()) {
            let Some(source) = &node.now_at else { continue };
            self.needed.insert(source.bytes().into());
            // A folder takes its contents along, so all of them must have been chosen.
            let is_whole = choice.is_taken_back(source) && choice.is_taken_back(path);
            let may_move = is_whole || !node.is_folder() && self.wanted.contains_key(source);
            if may_move || source == *path {
                self.claimed.entry(source).or_insert(path);
            }
        }
        for each in choice.chosen() {
            if !each.now.is_absent() && !self.claimed.contains_key(&each.path) {
                self.unwanted.insert(each.path.bytes().into());
            }
        }
    }

    async fn node(&mut self, source: &AbsPath) -> Rc<Node> {
        if let Some(known) = self.choice.differences.get(source) {
            return known.now.clone();
        }
        if !self.others.contains_key(source) {
            let node = Node::on_disk(self.disk, source).await;
            self.others.insert(source.clone(), node.into());
        }
        self.others[source].clone()
    }

    /// Where the source is after the operations so far.
    fn place_of(&self, source: &AbsPath) -> Option<AbsPath> {
        follow(&self.places, source)
    }

    /// The source that is at `path` after the operations so far.
    async fn source_at(&mut self, path: &AbsPath) -> Option<AbsPath> {
        let source = follow(&self.sources, path)?;
        let is_there = self.place_of(&source).as_ref() == Some(path);
        (is_there && !self.node(&source).await.is_absent()).then_some(source)
    }

    fn holds_needed(&self, source: &AbsPath) -> bool {
        self.needed.contains(source.bytes()) || self.needed.range(beneath(source)).next().is_some()
    }

    /// `source` is what the operation must find at `path`.
    async fn push(&mut self, path: &AbsPath, source: Option<&AbsPath>, action: Action) {
        let mut operation = Operation::new(path.clone(), action);
        if let Some(source) = source {
            operation.found = self.node(source).await.meta;
            let known = self.choice.differences.get(source);
            let is_foreign = known.is_some_and(|known| known.changed_since.is_some());
            operation.foreign = is_foreign.then(|| source.clone());
        }
        self.plan.operations.push(operation);
    }

    /// A path waits for a second round if what has its name has yet to move, as it then mostly has.
    async fn put_all(&mut self) -> Result<()> {
        let mut waiting = BTreeMap::new();
        for (path, node) in self.wanted.clone() {
            let waits = path.ancestors().any(|above| waiting.contains_key(&above));
            if waits || !self.put(path, node, true).await? {
                waiting.insert(path, node);
            }
        }
        for (path, node) in waiting {
            self.put(path, node, false).await?;
        }
        Ok(())
    }

    /// False if it waits.
    async fn put(&mut self, path: &AbsPath, node: &Node, may_wait: bool) -> Result<bool> {
        if let Some(why) = &node.lost {
            let note = match node.is_absent() {
                true => format!("{why}, and cannot be restored"),
                false => format!("was kept: it {why}, and cannot be restored"),
            };
            self.plan.leftovers.insert(path.clone(), note);
        }
        if node.is_absent() {
            return self.check_no_link_above(path).await.map(|()| true);
        }
        let own = node.now_at.as_ref();
        let moving = own.filter(|own| self.claimed.get(own) == Some(&path));
        let mut there = self.source_at(path).await;
        if let Some(other) = there.clone().filter(|other| Some(other) != own) {
            let found = self.node(&other).await;
            // No write replaces a FIFO.
            let is_special = found.meta.is_some_and(|meta| meta.kind == Kind::Other);
            let is_spare = !self.claimed.contains_key(&other) && moving.is_none();
            if !is_spare || found.is_folder() != node.is_folder() || is_special && node.is_leaf() {
                if may_wait && self.holds_needed(&other) {
                    return Ok(false);
                }
                self.make_way(path, &other).await?;
                there = None;
            }
        }
        if let (None, Some(source)) = (&there, moving) {
            self.rename(source, path).await?;
            there = Some(source.clone());
        }
        if let Some(source) = &there {
            self.unwanted.remove(source.bytes());
        }
        self.fill(path, node, there.as_ref()).await?;
        if let Some(own) = own {
            self.needed.remove(own.bytes());
        }
        Ok(true)
    }

    /// What is still needed is set aside under a spare name. That is recorded as any move is, so an
    /// interrupted undo finds it.
    async fn make_way(&mut self, path: &AbsPath, source: &AbsPath) -> Result<()> {
        self.displaced.insert(source.clone());
        if self.holds_needed(source) || self.claimed.contains_key(source) {
            let aside = format!("grantfs-undo-{:016x}", random_u64());
            return self.rename(source, &path.parent().join(aside)).await;
        }
        self.remove_unwanted(beneath(source)).await?;
        self.unwanted.remove(source.bytes());
        self.remove(source).await
    }

    async fn rename(&mut self, source: &AbsPath, to: &AbsPath) -> Result<()> {
        let from = self.place_of(source).unwrap_or_else(|| source.clone());
        self.unlock_parent(source).await?;
        self.prepare_parent(to).await?;
        if from.parent() != to.parent() {
            self.unlock(source).await?;
        }
        let action = Action::Rename {
            source: source.clone(),
            to: to.clone(),
        };
        self.push(&from, Some(source), action).await;
        self.places.insert(source.clone(), Some(to.clone()));
        self.sources.insert(to.clone(), Some(source.clone()));
        Ok(())
    }

    /// Gives `path`, which has the source `there` or nothing, the contents and access of `node`.
    async fn fill(&mut self, path: &AbsPath, node: &Node, there: Option<&AbsPath>) -> Result<()> {
        let found = match there {
            Some(source) => self.node(source).await,
            None => Rc::default(),
        };
        let copied = node.now_at.as_ref().filter(|own| Some(*own) != there);
        let original = copied.and_then(|source| self.place_of(source));
        let has_body = node.has_body_of(self.disk, &found).await;
        let has_xattrs = has_body && self.has_xattrs(node, there).await;
        let mut attributes = node.attributes;
        let action = match &node.body {
            Body::Folder if has_xattrs => return Ok(()),
            Body::Folder => {
                attributes.mode |= OWNER_BITS;
                match there {
                    Some(source) => {
                        // Setting an xattr needs the right to write.
                        self.unlock(source).await?;
                        self.unlocked.insert(source.clone());
                    }
                    None => self.prepare_parent(path).await?,
                }
                self.sources.insert(path.clone(), there.cloned());
                Action::PutFolder
            }
            Body::Link(_) if has_body => return Ok(()),
            Body::Link(target) => Action::PutLink(target.clone()),
            Body::File(content) => {
                let today = &self.choice.differences[path].now;
                // A build must notice that the path has other bytes.
                let replaces = !today.is_absent() && !node.has_body_of(self.disk, today).await;
                let is_rewritten = there.is_some() && !has_body;
                let keeps_access = node.has_mode(found.attributes.mode)
                    && attributes.group == found.attributes.group
                    && self.has_xattrs(node, there).await;
                let is_writable = found.attributes.mode & 0o222 != 0;
                let is_own = matches!(&*content.origin, Origin::Disk(at, _) if Some(at) == there);
                if has_body && keeps_access && !replaces {
                    return Ok(());
                } else if has_body && keeps_access && is_writable {
                    self.push(path, there, Action::Touch).await;
                    return Ok(());
                } else if is_own && keeps_access && !has_body {
                    return self.patch(path, &found, &content.patches, there).await;
                } else if replaces || is_rewritten {
                    attributes.modified = None;
                } else if has_body {
                    attributes.modified = found.attributes.modified;
                }
                Action::PutFile(self.origin_of(content))
            }
            Body::Unknown(why) if there.is_none() => {
                let note = format!("{why}, and cannot be restored");
                self.plan.leftovers.insert(path.clone(), note);
                return Ok(());
            }
            Body::Unknown(_) | Body::Absent => return Ok(()),
        };
        if node.is_leaf() {
            self.prepare_parent(path).await?;
        }
        self.push(path, there, action).await;
        if let Some(operation) = self.plan.operations.last_mut() {
            operation.attributes = attributes;
            operation.xattrs = node.xattrs.clone();
            operation.original = original.filter(|_| node.xattrs.is_none());
        }
        match node.content() {
            Some(content) => self.patch(path, node, &content.patches, None).await,
            None => Ok(()),
        }
    }

    async fn has_xattrs(&self, node: &Node, there: Option<&AbsPath>) -> bool {
        let Some(there) = there else { return false };
        let wanted = match (&node.xattrs, &node.now_at) {
            (None, Some(own)) if own != there => self.disk.xattrs(own).await,
            (known, _) => known.clone(),
        };
        let Some(wanted) = wanted else { return true };
        let found = self.disk.xattrs(there).await;
        found.is_none_or(|found| are_same_xattrs(&found, &wanted))
    }

    fn origin_of(&self, content: &Content) -> Rc<Origin> {
        if let Origin::Disk(source, meta) = &*content.origin
            && let Some(place) = self.place_of(source)
        {
            return Rc::new(Origin::Disk(place, *meta));
        }
        content.origin.clone()
    }

    /// Without `source`, the file is what the last operation left.
    async fn patch(
        &mut self,
        path: &AbsPath,
        file: &Node,
        patches: &[Patch],
        mut source: Option<&AbsPath>,
    ) -> Result<()> {
        for patch in patches {
            check_writable(path, file)?;
            let action = Action::Patch(patch.clone());
            self.push(path, source.take(), action).await;
        }
        Ok(())
    }

    async fn remove_unwanted(&mut self, range: std::ops::Range<Vec<u8>>) -> Result<()> {
        let sources = Vec::from_iter(self.unwanted.extract_if(range, |_| true));
        for source in sources.iter().rev() {
            self.remove(&AbsPath::root().join(source)).await?;
        }
        Ok(())
    }

    /// Not even `--force` deletes a folder that holds someone else's files.
    async fn remove(&mut self, source: &AbsPath) -> Result<()> {
        let Some(path) = self.place_of(source) else {
            return Ok(());
        };
        let node = self.node(source).await;
        if !node.is_folder() || !self.holds_other_files(source).await {
            self.unlock_parent(source).await?;
            self.push(&path, Some(source), Action::Remove).await;
            self.places.insert(source.clone(), None);
            return Ok(());
        }
        if self.displaced.contains(source) {
            return Err(Refusal::Blocked(format!(
                "{source} is a folder with other files in it now, so nothing was undone; take \
                 those back too, or move it away"
            )));
        }
        if self.unlocked.contains(source) {
            let action = Action::SetFolderMode(node.attributes.mode);
            self.push(&path, Some(source), action).await;
        }
        self.accounted.insert(source.parent(), 0);
        self.plan.leftovers.insert(path, NOT_EMPTY.into());
        Ok(())
    }

    /// Checks that a name can be changed in the folder above `path`, and makes that folder if it
    /// has gone.
    async fn prepare_parent(&mut self, path: &AbsPath) -> Result<()> {
        let mut missing = Vec::new();
        let mut child = path.clone();
        while self.disk.sees_parent_of(&child) && child != AbsPath::root() {
            child = child.parent();
            if self.sources.get(&child) == Some(&None) {
                break;
            }
            match self.source_at(&child).await {
                Some(source) if self.node(&source).await.is_leaf() => return Err(replaced(&child)),
                Some(source) => {
                    self.unlock(&source).await?;
                    break;
                }
                None => missing.push(child.clone()),
            }
        }
        for folder in missing.into_iter().rev() {
            self.push(&folder, None, Action::MakeParent).await;
            self.sources.insert(folder, None);
        }
        Ok(())
    }

    /// What the changes made may still be behind the link, so its absence proves nothing.
    async fn check_no_link_above(&mut self, path: &AbsPath) -> Result<()> {
        let mut child = path.clone();
        while self.disk.sees_parent_of(&child) && child != AbsPath::root() {
            child = child.parent();
            match self.node(&child).await.body {
                Body::Absent => {}
                Body::Link(_) if !self.choice.differences.contains_key(&child) => {
                    return Err(replaced(&child));
                }
                _ => break,
            }
        }
        Ok(())
    }

    async fn unlock_parent(&mut self, source: &AbsPath) -> Result<()> {
        if !self.disk.sees_parent_of(source) {
            return Ok(());
        }
        self.unlock(&source.parent()).await
    }

    /// A read-only folder is made writable meanwhile, but only if it is itself being taken back.
    async fn unlock(&mut self, source: &AbsPath) -> Result<()> {
        let folder = self.node(source).await;
        let mode = folder.attributes.mode;
        if !folder.is_folder() || mode & OWNER_BITS == OWNER_BITS {
            return Ok(());
        }
        if !self.wanted.contains_key(source) {
            return check_writable(source, &folder);
        }
        if let Some(path) = self.place_of(source)
            && self.unlocked.insert(source.clone())
        {
            let action = Action::SetFolderMode(mode | OWNER_BITS);
            self.push(&path, Some(source), action).await;
        }
        Ok(())
    }

    async fn set_folder_modes(&mut self) {
        for (path, node) in self.wanted.clone().into_iter().rev() {
            if !node.is_folder() {
                continue;
            }
            let wanted = node.attributes.mode;
            let source = self.source_at(path).await;
            let is_right = match &source {
                Some(source) if self.unlocked.contains(source) => false,
                Some(source) => self.node(source).await.has_mode(wanted),
                None => wanted & OWNER_BITS == OWNER_BITS,
            };
            if !is_right {
                let action = Action::SetFolderMode(wanted);
                self.push(path, source.as_ref(), action).await;
            }
        }
    }
}

/// Where `path` leads, by the nearest of it and its ancestors that `map` has.
fn follow(map: &BTreeMap<AbsPath, Option<AbsPath>>, path: &AbsPath) -> Option<AbsPath> {
    for above in path.ancestors() {
        if let Some(other) = map.get(&above) {
            return path.moved(&above, other.as_ref()?);
        }
    }
    Some(path.clone())
}

fn replaced(folder: &AbsPath) -> Refusal {
    Refusal::Blocked(format!(
        "a file or a link has replaced the folder {folder}, so nothing was undone; take that back \
         too, or move it away"
    ))
}

/// Where only some may write, the kernel has the last word.
fn check_writable(path: &AbsPath, node: &Node) -> Result<()> {
    if node.attributes.mode & 0o222 == 0 {
        return Err(Refusal::ReadOnly(path.clone()));
    }
    Ok(())
}
