//! Turns "this path is to be as it was" into steps, on a model of the files.

use std::collections::{BTreeMap, BTreeSet};

use rustix::io::Errno;

use super::model::{Model, Node, Origin};
use super::plan::{Action, Contents, Expected, Step, Stored};
use super::scan::scan_tree;
use crate::coordinator::error::{Code, Error, Result};
use crate::coordinator::request::{Actor, Request};
use crate::policy::{AbsPath, Ops, Transfer};
use crate::wire::spawn::Role;
use crate::wire::{Attributes, Detail, Existing, Kind, Version, WorkerError};

const MAX_NAMED: usize = 5;

/// The steps that take changes back.
#[derive(Default)]
pub struct Reversal {
    pub steps: Vec<Step>,
    /// Why each of these paths will not be put back.
    pub leftovers: BTreeMap<AbsPath, &'static str>,
    /// The bytes that the steps replace or remove.
    pub lost_bytes: u64,
}

impl Reversal {
    pub const NOT_EMPTY: &str = "was kept, because other files are in it now";
}

/// What is to be at a path.
pub enum Wanted {
    Absent,
    /// With its mode.
    Folder(u32),
    Link(Vec<u8>),
    File {
        origin: Origin,
        size: u64,
        attributes: Attributes,
    },
    MovedFrom(AbsPath),
}

pub struct Restoration {
    pub path: AbsPath,
    /// What was there when the user chose this.
    pub seen: Option<Version>,
    pub wanted: Wanted,
}

/// The steps for all of `restorations`, in their order, or the reason why one cannot be had.
pub async fn plan_restorations(
    request: &Request,
    restorations: &[Restoration],
) -> Result<Reversal> {
    let mut restorer = Restorer::new(request);
    let by_path = BTreeMap::from_iter(restorations.iter().map(|each| (&each.path, each.seen)));
    for (path, seen) in by_path {
        let now = restorer.model.get_unless_behind_link(path).await?;
        if now.map(|node| node.expected) != seen.map(Expected::Version) {
            let message = format!("{path} has just changed, so nothing was undone; look again");
            return Err(Code::Conflict.because(message));
        }
    }
    for Restoration { path, wanted, .. } in restorations {
        match (wanted, restorer.model.get(path).await?) {
            (Wanted::Folder(mode), Some(folder)) if folder.kind == Kind::Folder => {
                if folder.mode != *mode {
                    restorer.set_folder_mode(path, folder, *mode)?;
                }
            }
            (_, now) => restorer.restore(path, wanted, now).await?,
        }
        if !matches!(wanted, Wanted::Absent) && restorer.reversal.leftovers.contains_key(path) {
            return Err(Code::Conflict.because(format!(
                "{path} is a folder with other files in it now, so nothing was undone; take those \
                 back too, or move it away"
            )));
        }
    }
    Ok(restorer.reversal)
}

pub fn changed_since(paths: &BTreeSet<&AbsPath>, actor: Actor) -> Error {
    let named: Vec<_> = paths
        .iter()
        .take(MAX_NAMED)
        .map(ToString::to_string)
        .collect();
    let more = match paths.len() - named.len() {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    let advice = match actor {
        Actor::User => "add --merge to keep the later edits, or add --force to overwrite",
        Actor::Peer | Actor::Rollback => "undo the later changes first, or ask the user",
    };
    let named = named.join(", ");
    Code::Conflict.because(format!(
        "{named}{more} changed since, so nothing was undone; {advice}"
    ))
}

pub struct Restorer<'a> {
    request: &'a Request,
    pub model: Model<'a>,
    pub reversal: Reversal,
}

impl<'a> Restorer<'a> {
    pub fn new(request: &'a Request) -> Restorer<'a> {
        Restorer {
            request,
            model: Model::new(request),
            reversal: Reversal::default(),
        }
    }

    /// A folder that is there already keeps its mode.
    pub async fn restore(
        &mut self,
        path: &AbsPath,
        wanted: &Wanted,
        mut now: Option<Node>,
    ) -> Result<()> {
        let wants_folder = matches!(wanted, Wanted::Folder(_));
        let is_in_the_way = |node: &mut Node| {
            matches!(wanted, Wanted::Absent) || wants_folder != (node.kind == Kind::Folder)
        };
        if let Some(node) = now.take_if(is_in_the_way)
            && !self.remove(path, &node).await?
        {
            return Ok(());
        }
        let existing = if now.is_some() {
            Existing::Required
        } else {
            Existing::Refused
        };
        let (action, mut node) = match wanted {
            Wanted::Absent => return Ok(()),
            Wanted::Folder(_) if now.is_some() => return Ok(()),
            Wanted::MovedFrom(moved) => return self.move_back(path, moved, now).await,
            Wanted::Folder(mode) => {
                let action = Action::MakeFolder {
                    mode: Some(*mode),
                    existing: Existing::Allowed,
                };
                (action, Node::new(Kind::Folder, *mode, 0))
            }
            Wanted::Link(target) => {
                let mut link = Node::new(Kind::Link, 0o777, 0);
                link.target.clone_from(target);
                let target = target.clone();
                (Action::MakeLink { target, existing }, link)
            }
            Wanted::File {
                origin,
                size,
                attributes,
            } => {
                let mut file = Node::new(Kind::File, attributes.mode, 0);
                file.origin = origin.clone();
                file.group = attributes.group.unwrap_or_default();
                file.size = *size;
                // Whatever a later step could not put back, the whole file now is.
                self.reversal.leftovers.remove(path);
                let contents = self.contents_of(origin).await?;
                let attributes = *attributes;
                (
                    Action::PutFile {
                        contents,
                        attributes,
                        existing,
                    },
                    file,
                )
            }
        };
        self.prepare_parent(path).await?;
        self.count_loss(now.as_ref().map_or(0, Node::file_size));
        node.expected = Expected::LeftBy(self.push(path, now.as_ref(), action)?);
        self.model.set(path, Some(node));
        Ok(())
    }

    async fn contents_of(&self, origin: &Origin) -> Result<Contents> {
        Ok(match origin {
            Origin::Store(stored) => Contents::Store(stored.clone()),
            Origin::Memory(bytes) => Contents::Memory(bytes.clone()),
            Origin::New => Contents::Memory([].into()),
            Origin::Disk(source) => {
                let found = self.model.examine(source, Detail::None).await?;
                let found = found.ok_or_else(|| Error::from_worker(WorkerError::Raced, source))?;
                Contents::File(self.model.authorize(source)?, found.meta)
            }
        })
    }

    /// Takes back a write in place: puts the old bytes at their offset, and gives the file `size`.
    pub fn patch(
        &mut self,
        path: &AbsPath,
        mut file: Node,
        (offset, old): (u64, Stored),
        size: u64,
    ) -> Result<()> {
        check_writable(path, &file)?;
        let length = old.saved.length();
        if length > 0 {
            file.patches.push((offset, old.clone()));
        }
        self.count_loss(length.saturating_add(file.size.saturating_sub(size)));
        let patch = Action::Patch { old, offset, size };
        file.expected = Expected::LeftBy(self.push(path, Some(&file), patch)?);
        file.size = size;
        self.model.set(path, Some(file));
        Ok(())
    }

    pub fn set_folder_mode(&mut self, path: &AbsPath, mut folder: Node, mode: u32) -> Result<()> {
        folder.mode = mode;
        self.push(path, Some(&folder), Action::SetFolderMode(mode))?;
        self.model.set(path, Some(folder));
        Ok(())
    }

    /// False for a folder that holds someone else's files, which not even `--force` deletes.
    async fn remove(&mut self, path: &AbsPath, node: &Node) -> Result<bool> {
        if node.kind == Kind::Folder && !self.model.is_empty(node).await? {
            self.leave(path, Reversal::NOT_EMPTY);
            return Ok(false);
        }
        self.prepare_parent(path).await?;
        self.count_loss(node.file_size());
        self.push(path, Some(node), Action::RemoveIfEmpty)?;
        self.model.set(path, None);
        // Changes made side by side each record a parent that they share, and only the last
        // finds it empty.
        self.reversal.leftovers.remove(path);
        Ok(true)
    }

    /// Checks that a name can be changed in the folder above `path`, and makes that folder if it
    /// has gone.
    async fn prepare_parent(&mut self, path: &AbsPath) -> Result<()> {
        let mut missing = Vec::new();
        let mut child = path.clone();
        while self.model.sees_parent_of(&child)? {
            let parent = child.parent();
            match self.model.get(&parent).await? {
                Some(
                    folder @ Node {
                        kind: Kind::Folder, ..
                    },
                ) => {
                    check_writable(&child, &folder)?;
                    break;
                }
                Some(_) => return Err(Error::from_worker(Errno::NOTDIR, path)),
                None => missing.push(parent.clone()),
            }
            child = parent;
        }
        for folder in missing.iter().rev() {
            let index = self.push(
                folder,
                None,
                Action::MakeFolder {
                    mode: None,
                    existing: Existing::Allowed,
                },
            )?;
            self.model
                .set(folder, Some(Node::new(Kind::Folder, 0o755, index)));
        }
        Ok(())
    }

    pub async fn move_back(
        &mut self,
        original: &AbsPath,
        moved: &AbsPath,
        in_the_way: Option<Node>,
    ) -> Result<()> {
        let Some(node) = self.model.get(moved).await? else {
            self.leave(moved, "is gone, so it cannot be moved back");
            return Ok(());
        };
        if let Some(other) = in_the_way
            && !self.remove(original, &other).await?
        {
            self.leave(moved, "was not moved back, because its old name is in use");
            return Ok(());
        }
        let grants = self.request.session.grants;
        let from = self.model.authorize(moved)?;
        let Some(shared) =
            grants.shared_grant(&from, &self.model.authorize(original)?, Ops::RENAME)
        else {
            return Err(
                Code::Denied.because(format!("no grant allows moving {moved} back to {original}"))
            );
        };
        // Something protected may have been put in the folder since.
        if let (Origin::Disk(source), Actor::Peer) = (&node.origin, self.request.options.actor) {
            grants.check_displace(&from)?;
            let source = self.model.authorize(source)?;
            scan_tree(
                self.request,
                &source,
                Transfer::MoveTo(original.clone()),
                false,
            )
            .await?;
        }
        if node.kind == Kind::Folder && moved.parent() != original.parent() {
            check_writable(moved, &node)?;
        }
        self.prepare_parent(moved).await?;
        self.prepare_parent(original).await?;
        let rename = Action::Rename {
            to: original.clone(),
            kind: node.kind,
            replaced: None,
        };
        self.reversal
            .steps
            .push(Step::new(shared, Role::Privileged, rename, node.expected));
        self.model.rename(moved, original, node);
        Ok(())
    }

    /// Returns the step's index.
    fn push(&mut self, path: &AbsPath, now: Option<&Node>, action: Action) -> Result<usize> {
        let expected = now.map_or(Expected::Anything, |node| node.expected);
        self.reversal.steps.push(Step::new(
            self.model.authorize(path)?,
            Role::Privileged,
            action,
            expected,
        ));
        Ok(self.reversal.steps.len() - 1)
    }

    fn count_loss(&mut self, bytes: u64) {
        self.reversal.lost_bytes = self.reversal.lost_bytes.saturating_add(bytes);
    }

    pub fn leave(&mut self, path: &AbsPath, why: &'static str) {
        self.reversal.leftovers.insert(path.clone(), why);
    }
}

/// `node` is what must be written to change `path`. Where only some may, the kernel has the last word.
fn check_writable(path: &AbsPath, node: &Node) -> Result<()> {
    if node.mode & 0o222 == 0 {
        return Err(Error::from_worker(Errno::ACCESS, path));
    }
    Ok(())
}
