//! One repository's files: as they are, as the changes left them, and as the undo will.

use std::collections::BTreeMap;

use super::kinds::Kind;
use crate::policy::AbsPath;
use crate::run::git::Place;
use crate::undo::plan::Refusal;
use crate::undo::store::format::{Effect, RecordedStep, State};
use crate::undo::store::history::RecordedChange;
use crate::undo::{Body, Content, Difference, Differences, Disk, Node};

pub type Result<T> = std::result::Result<T, Refusal>;

pub struct Repository<'a, D> {
    pub disk: &'a D,
    pub common: &'a AbsPath,
    pub differences: &'a mut Differences,
    pub force: bool,
    /// Its part of `differences`.
    files: BTreeMap<AbsPath, Place>,
    /// Latest first.
    steps: BTreeMap<&'a AbsPath, Vec<(&'a RecordedChange, &'a RecordedStep)>>,
}

impl<'a, D: Disk> Repository<'a, D> {
    pub fn new(
        disk: &'a D,
        common: &'a AbsPath,
        all: &BTreeMap<AbsPath, Place>,
        changes: &'a [RecordedChange],
        differences: &'a mut Differences,
    ) -> Repository<'a, D> {
        let mut files = all.clone();
        files.retain(|path, place| place.common == *common && differences.contains_key(path));
        let mut steps = BTreeMap::<_, Vec<_>>::new();
        for change in changes {
            let all = change.steps.iter().rev();
            for step in all.filter(|step| files.contains_key(&step.path)) {
                steps.entry(&step.path).or_default().push((change, step));
            }
        }
        Repository {
            disk,
            common,
            differences,
            force: false,
            files,
            steps,
        }
    }

    pub fn files(&self) -> Vec<(AbsPath, Place)> {
        Vec::from_iter(self.files.clone())
    }

    /// Those that the undo will write or remove, without folders.
    pub fn changing(&self) -> Vec<(AbsPath, Place)> {
        let mut files = self.files();
        files.retain(|(path, _)| {
            let each = &self.differences[path];
            !each.is_same && (each.before.is_leaf() || each.now.is_leaf())
        });
        files
    }

    /// The undo does not touch it.
    pub fn leave(&mut self, path: &AbsPath) {
        self.files.remove(path);
        self.differences.remove(path);
    }

    /// The undo puts these bytes there, or removes what is there.
    pub async fn put(&mut self, path: &AbsPath, place: Place, bytes: Option<Vec<u8>>) {
        let now = Node::on_disk(self.disk, path).await;
        let mut before = Node::default();
        if let Some(bytes) = bytes {
            before.body = Body::File(Content::of_bytes(bytes));
            before.attributes.mode = 0o644;
            if now.is_leaf() {
                (before.attributes, before.now_at) = (now.attributes, now.now_at.clone());
            }
        }
        let difference = Difference {
            path: path.clone(),
            is_same: before.is_absent() && now.is_absent(),
            changed_since: None,
            before: before.into(),
            now: now.into(),
        };
        self.differences.insert(path.clone(), difference);
        self.files.insert(path.clone(), place);
    }

    /// Whether something else has written it since one of the changes.
    pub fn is_rewritten(&self, path: &AbsPath) -> bool {
        let each = self.differences.get(path);
        each.is_some_and(|it| it.changed_since.is_some() || !it.before.mismatches.is_empty())
    }

    /// What else has written it is no reason to refuse.
    pub fn excuse(&mut self, path: &AbsPath) {
        if let Some(each) = self.differences.get_mut(path) {
            each.changed_since = None;
        }
    }

    pub fn first_step(&self, path: &AbsPath) -> Option<&'a RecordedStep> {
        Some(self.steps.get(path)?.last()?.1)
    }

    /// Whether each change left it as the next one found it, and the last as it is, if `is_left`
    /// compares.
    pub async fn is_as_left(
        &self,
        path: &AbsPath,
        is_left: impl Fn(Option<&[u8]>, &RecordedChange, &RecordedStep) -> bool,
    ) -> Result<bool> {
        let mut found = self.now(path).await?;
        for (change, step) in self.steps.get(path).into_iter().flatten() {
            let Effect::Set { before, .. } = &step.effect else {
                return Ok(false);
            };
            if !is_left(found.as_deref(), change, step) {
                return Ok(false);
            }
            found = match before {
                State::Saved { content, .. } => change.history.whole(content).ok(),
                _ => None,
            };
        }
        Ok(true)
    }

    pub async fn node_now(&self, path: &AbsPath) -> Node {
        match self.differences.get(path) {
            Some(each) => Node::clone(&each.now),
            None => Node::on_disk(self.disk, path).await,
        }
    }

    pub async fn node_after(&self, path: &AbsPath) -> Node {
        match self.differences.get(path) {
            Some(each) => Node::clone(&each.before),
            None => Node::on_disk(self.disk, path).await,
        }
    }

    /// `None` if it is no file.
    pub async fn now(&self, path: &AbsPath) -> Result<Option<Vec<u8>>> {
        self.bytes(path, self.node_now(path).await).await
    }

    /// The same after the undo.
    pub async fn after(&self, path: &AbsPath) -> Result<Option<Vec<u8>>> {
        self.bytes(path, self.node_after(path).await).await
    }

    async fn bytes(&self, path: &AbsPath, node: Node) -> Result<Option<Vec<u8>>> {
        let Some(content) = node.content() else {
            return Ok(None);
        };
        match content.whole_on(self.disk).await {
            Ok(bytes) => Ok(Some(bytes)),
            Err(error) => Err(self.broken(format!("{path} cannot be read ({error})"))),
        }
    }

    /// What is in a folder now.
    pub async fn entries(&self, folder: &AbsPath) -> Vec<AbsPath> {
        let names = self.disk.names(folder).await.unwrap_or_default();
        Vec::from_iter(names.iter().map(|name| folder.join(name)))
    }

    /// Refuses, unless the undo is forced.
    pub fn conflict(&self, why: String) -> Result<()> {
        if self.force {
            return Ok(());
        }
        Err(Refusal::Repository {
            why: format!("in {}, {why}", self.common),
            can_force: true,
        })
    }

    /// For what would leave the repository damaged.
    pub fn broken(&self, why: String) -> Refusal {
        Refusal::Repository {
            why: format!("in {}, {why}", self.common),
            can_force: false,
        }
    }

    pub fn of_kind(&self, kind: Kind) -> Vec<(AbsPath, Place)> {
        let mut files = self.files();
        files.retain(|(_, place)| Kind::of(place) == kind);
        files
    }
}
