//! Sums up what has changed in ignored folders, caches and installed packages.

use std::collections::{BTreeMap, BTreeSet};

use super::{Pair, empty_folders, pairs, relative};
use crate::gitignore::{GENERATED_MARKS, GENERATED_NAMES, Ignores, MAX_FILE_BYTES, RuleFiles};
use crate::policy::{AbsPath, RelPath};
use crate::undo::store::format::{Effect, State};
use crate::undo::store::history::RecordedChange;
use crate::undo::{Difference, Differences, LocalDisk, Node, at_once};
use crate::util::escape::Escaped;
use crate::util::tally::Tally;

#[derive(Default)]
pub struct Entries<'a> {
    pub files: Vec<Pair<'a>>,
    pub empty_folders: Vec<&'a Difference>,
}

impl<'a> Entries<'a> {
    pub fn paths(&self) -> impl Iterator<Item = &'a AbsPath> {
        let files = self.files.iter().flat_map(|pair| [pair.old, pair.new]);
        let all = files.chain(self.empty_folders.iter().copied());
        all.map(|each| &each.path)
    }

    pub fn tally(&self) -> Tally {
        let mut tally = Tally::default();
        for pair in &self.files {
            match pair.is_only_moved() {
                true => tally.moved += 1,
                false => tally.add(pair.before().is_some(), pair.now().is_some()),
            }
        }
        tally
    }

    /// Sums them up, as the contents of `path`, which is seen from `folder`.
    pub fn line(&self, path: &AbsPath, folder: &AbsPath) -> String {
        format!("{}/: {}", Escaped(relative(path, folder)), self.tally())
    }
}

/// A net effect, divided into what is listed and what is summed up.
#[derive(Default)]
pub struct Overview<'a> {
    pub listed: Entries<'a>,
    pub ignored: BTreeMap<AbsPath, Entries<'a>>,
}

impl<'a> Overview<'a> {
    /// A line for each ignored folder, as seen from `folder`.
    pub fn ignored_lines(&self, folder: &AbsPath) -> Vec<String> {
        let mut lines = Vec::new();
        for (path, entries) in &self.ignored {
            lines.push(entries.line(path, folder));
        }
        lines
    }

    /// Keeps what is at a wanted path, or was moved from one. Returns the rest.
    pub fn narrow(&mut self, is_wanted: impl Fn(&AbsPath) -> bool) -> Entries<'a> {
        let is_other = |pair: &mut Pair| !is_wanted(&pair.old.path) && !is_wanted(&pair.new.path);
        let mut rest = Entries::default();
        for entries in self.ignored.values_mut().chain([&mut self.listed]) {
            rest.files.extend(entries.files.extract_if(.., is_other));
            let folders = (entries.empty_folders).extract_if(.., |each| !is_wanted(&each.path));
            rest.empty_folders.extend(folders);
        }
        self.ignored.retain(|_, left| left.paths().next().is_some());
        rest
    }

    fn entries_of(&mut self, ignored: Option<AbsPath>) -> &mut Entries<'a> {
        match ignored {
            Some(folder) => self.ignored.entry(folder).or_default(),
            None => &mut self.listed,
        }
    }
}

#[derive(Clone)]
enum Place {
    OutsideGrants,
    Open(Ignores),
    /// In this ignored folder.
    Ignored(AbsPath),
}

/// Tells which paths of some changes are in ignored folders.
pub struct Sorter {
    top: AbsPath,
    grants: BTreeSet<AbsPath>,
    /// What a tool has written is never a build's output.
    written: BTreeSet<AbsPath>,
    /// The folders in which the changes have written a `.gitignore` or a mark.
    marked: BTreeSet<AbsPath>,
    places: BTreeMap<AbsPath, Place>,
}

fn on_disk(path: &AbsPath) -> Node {
    at_once(Node::on_disk(&LocalDisk, path))
}

fn is_mark(path: &AbsPath) -> bool {
    let mut names = GENERATED_MARKS.iter().chain(&[".gitignore"]);
    names.any(|name| name.as_bytes() == path.name())
}

impl RuleFiles for Sorter {
    fn top(&self) -> &AbsPath {
        &self.top
    }

    fn read(&self, file: &RelPath) -> Option<Vec<u8>> {
        let node = on_disk(&self.top.join(file));
        let content = node.content()?;
        (content.size < MAX_FILE_BYTES as u64).then(|| content.whole().ok())?
    }
}

impl Sorter {
    pub fn new(changes: &[RecordedChange]) -> Sorter {
        let mut sorter = Sorter {
            top: AbsPath::root(),
            grants: BTreeSet::new(),
            written: BTreeSet::new(),
            marked: BTreeSet::new(),
            places: BTreeMap::new(),
        };
        for change in changes {
            let is_by_tool = change.begin.command.is_none() && !change.begin.is_open;
            for step in &change.steps {
                sorter.grants.insert(step.grant.clone());
                let removes =
                    matches!(&step.effect, Effect::Set { after, .. } if *after == State::Absent);
                if is_by_tool && !removes && !change.begin.takes_back() {
                    sorter.written.insert(step.path.clone());
                }
                for path in step.touched().filter(|path| !removes && is_mark(path)) {
                    sorter.marked.insert(path.parent());
                }
            }
        }
        sorter
    }

    /// A folder that is `named`, or holds what is, is listed.
    pub fn sort<'a>(mut self, differences: &'a Differences, named: &[AbsPath]) -> Overview<'a> {
        let mut overview = Overview::default();
        for pair in pairs(differences) {
            let from = self.folder_of(pair.old, differences, named);
            let to = self.folder_of(pair.new, differences, named);
            let folder = from.filter(|from| Some(from) == to.as_ref());
            overview.entries_of(folder).files.push(pair);
        }
        for each in empty_folders(differences) {
            let folder = self.folder_of(each, differences, named);
            overview.entries_of(folder).empty_folders.push(each);
        }
        overview
    }

    fn folder_of(
        &mut self,
        each: &Difference,
        differences: &Differences,
        named: &[AbsPath],
    ) -> Option<AbsPath> {
        let Place::Ignored(folder) = self.place(&each.path.parent(), differences) else {
            return None;
        };
        let is_named = |top: &AbsPath| folder.covers(top) && top.covers(&each.path);
        if self.written.contains(&each.path) || named.iter().any(is_named) {
            return None;
        }
        // A new rule or mark must not hide what became of the user's own files.
        let is_suspect = !each.before.is_absent()
            && !GENERATED_NAMES.contains(&folder.name())
            && folder.ancestors().any(|above| self.marked.contains(&above));
        (!is_suspect).then_some(folder)
    }

    fn place(&mut self, folder: &AbsPath, differences: &Differences) -> Place {
        if let Some(known) = self.places.get(folder) {
            return known.clone();
        }
        let outer = match *folder == self.top {
            true => Place::OutsideGrants,
            false => self.place(&folder.parent(), differences),
        };
        let name = folder.relative_to(&self.top).unwrap_or_default();
        let place = match outer {
            Place::OutsideGrants if self.grants.contains(folder) => {
                self.enter(&Ignores::default(), &name)
            }
            Place::Open(rules) => {
                let is_ignored =
                    rules.ignores(name.bytes(), true) || is_generated(folder, differences);
                // A patch that has the file of that name needs the folder too.
                let is_swap = (differences.get(folder))
                    .is_some_and(|each| each.before.is_leaf() || each.now.is_leaf());
                match is_ignored && !is_swap {
                    true => Place::Ignored(folder.clone()),
                    false => self.enter(&rules, &name),
                }
            }
            outer => outer,
        };
        self.places.insert(folder.clone(), place.clone());
        place
    }

    fn enter(&self, outer: &Ignores, folder: &RelPath) -> Place {
        let is_repository = !on_disk(&self.top.join(folder).join(".git")).is_absent();
        Place::Open(outer.entering(self, folder, is_repository, true))
    }
}

/// It may have been deleted since.
fn is_generated(folder: &AbsPath, differences: &Differences) -> bool {
    let has = |mark: &&str| {
        let mark = folder.join(mark);
        let was_there = (differences.get(&mark)).is_some_and(|each| !each.before.is_absent());
        was_there || !on_disk(&mark).is_absent()
    };
    GENERATED_NAMES.contains(&folder.name()) || GENERATED_MARKS.iter().any(has)
}
