//! Judges the other names of guarded files, which can come and go during a session.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirEntryExt, MetadataExt};

use super::common::{FileId, is_in_package, is_shared, kind_of, names_through};
use super::credential_names::CredentialNames;
use super::trace;
use crate::policy::path::is_temp_name;
use crate::policy::patterns::Matched;
use crate::policy::rules::Listed;
use crate::policy::{AbsPath, DENIED, Executed, FileKind, Ops, PROTECTED, Rule, Rules};

/// A path that is guarded because of another.
#[derive(Clone, Debug, PartialEq)]
pub struct OtherName {
    /// The name that the patterns know.
    pub link: AbsPath,
    /// A `Rule::Linked`, unless git's settings name the path.
    pub rule: Rule,
}

impl OtherName {
    fn new(link: &AbsPath, rule: Rule) -> OtherName {
        OtherName {
            link: link.clone(),
            rule: Rule::Linked(link.clone(), Box::new(rule)),
        }
    }

    /// What is still allowed there.
    pub fn ops(&self) -> Ops {
        match self.rule.only_forbids_changes() {
            true => Ops::VIEW,
            false => Ops::NONE,
        }
    }
}

/// What has been found. It takes paths from anyone, and believes only the disk.
pub struct OtherNames {
    rules: &'static Rules,
    found: BTreeMap<AbsPath, OtherName>,
    /// The hidden files that have several hard links.
    shared: BTreeMap<FileId, OtherName>,
    credentials: CredentialNames,
    executed: Vec<Executed>,
    /// Each collection takes one more than this, which shows that names are missing.
    limit: usize,
}

impl OtherNames {
    /// Starts with the hard links that the search at the start found.
    pub fn new(rules: &'static Rules, limit: usize) -> OtherNames {
        let mut names = OtherNames {
            rules,
            found: BTreeMap::new(),
            shared: BTreeMap::new(),
            credentials: CredentialNames::new(limit),
            executed: Vec::new(),
            limit,
        };
        let listed = &rules.listed;
        if !listed.hard_links.is_empty() {
            for path in listed.hidden_files.iter().chain(&listed.hard_links) {
                names.examine(path);
            }
        }
        names.confirm(&listed.with_credential);
        names
    }

    pub fn found(&self) -> &BTreeMap<AbsPath, OtherName> {
        &self.found
    }

    pub fn is_over_limit(&self) -> bool {
        self.found.len().max(self.shared.len()) > self.limit || self.credentials.is_over_limit()
    }

    /// The inodes whose other names are wanted.
    pub fn inodes(&self) -> Vec<u64> {
        let hidden = self.shared.keys().map(|(_, inode)| *inode);
        hidden.chain(self.credentials.inodes()).collect()
    }

    /// The other names of blanked files. They stay open unless they hold a credential.
    pub fn suspects(&self) -> Vec<AbsPath> {
        self.credentials.suspects().cloned().collect()
    }

    /// Hides these suspects, which hold a credential, and those confirmed before.
    pub fn confirm(&mut self, paths: &[AbsPath]) {
        for path in paths {
            self.credentials.confirm(path);
        }
        let hide = |(path, source): (&AbsPath, &AbsPath)| {
            (path.clone(), OtherName::new(source, Rule::Credential))
        };
        for (path, name) in Vec::from_iter(self.credentials.confirmed().map(hide)) {
            self.add(path, name);
        }
    }

    /// Replaces what git's settings name. What they named at the start is in the rules already.
    pub fn protect(&mut self, mut executed: Vec<Executed>) {
        executed.retain(|Executed { path, .. }| {
            !self.rules.decides_by_pattern(path)
                && self.rules.guards(path, FileKind::File).is_none()
        });
        if self.executed != executed {
            self.executed = executed;
            self.recheck();
        }
    }

    /// Drops what is no longer true.
    pub fn recheck(&mut self) {
        self.credentials.recheck(self.rules);
        let found = std::mem::take(&mut self.found);
        let shared = std::mem::take(&mut self.shared);
        for Executed { path, rule, .. } in self.executed.clone() {
            self.add(path.clone(), OtherName { link: path, rule });
        }
        let known = shared.values().chain(found.values());
        let links = known.map(|name| &name.link);
        let hidden = &self.rules.listed.hidden_files;
        for path in links.chain(hidden).chain(found.keys()) {
            self.examine(path);
        }
        self.confirm(&[]);
    }

    /// Takes in `path` if it is a guarded link, a hidden or blanked file, or a hard link to one.
    pub fn examine(&mut self, path: &AbsPath) {
        let rules = self.rules;
        self.credentials.examine(rules, path);
        let Ok(meta) = path.as_path().symlink_metadata() else {
            return;
        };
        if meta.is_symlink() {
            self.follow(path);
            return;
        }
        if !is_shared(&meta) || is_temp_name(path.name()) {
            return;
        }
        match rules.denies_read(path, FileKind::File) {
            Some(_) if is_in_package(rules, path) => {}
            Some(rule) => self.share(&meta, OtherName::new(path, rule)),
            None => {
                if let Some(name) = self.shared.get(&(meta.dev(), meta.ino())) {
                    self.add(path.clone(), name.clone());
                }
            }
        }
    }

    fn follow(&mut self, link: &AbsPath) {
        let rules = self.rules;
        if !is_guarded_link(rules, link) {
            return;
        }
        for name in names_through(link, DENIED.iter().chain(PROTECTED)) {
            let meta = name.as_path().metadata().ok();
            let kind = kind_of(meta.as_ref());
            let Some(rule) = pattern_on(rules, &name, kind) else {
                continue;
            };
            let targets = trace(name.as_path());
            // A link to a folder above itself would hide everything around it.
            if targets.iter().any(|target| target.strictly_covers(link)) {
                continue;
            }
            let other = OtherName::new(link, rule);
            let is_hidden = other.ops().is_empty();
            if let Some(meta) = meta.filter(|meta| is_hidden && is_shared(meta)) {
                self.share(&meta, other.clone());
            }
            for target in targets {
                let known = pattern_on(rules, &target, kind);
                if known.is_none_or(|rule| is_hidden && rule.only_forbids_changes()) {
                    self.add(target, other.clone());
                }
            }
        }
    }

    fn share(&mut self, meta: &Metadata, name: OtherName) {
        if self.shared.len() <= self.limit {
            self.shared.entry((meta.dev(), meta.ino())).or_insert(name);
        }
    }

    fn add(&mut self, path: AbsPath, name: OtherName) {
        let named = self.rules.named();
        // Naming a path in the policy opens it.
        if named.iter().any(|top| path.covers(top)) || !named.iter().any(|top| top.covers(&path)) {
            return;
        }
        match self.found.get(&path) {
            Some(known) if name.ops().contains(known.ops()) => {}
            None if self.found.len() > self.limit => {}
            _ => drop(self.found.insert(path, name)),
        }
    }
}

fn pattern_on(rules: &Rules, path: &AbsPath, kind: FileKind) -> Option<Rule> {
    let hiding = rules.denies_read(path, kind);
    hiding.or_else(|| rules.guards(path, kind))
}

/// Whether a link at `path` passes a rule on to what it leads to.
pub fn is_guarded_link(rules: &Rules, path: &AbsPath) -> bool {
    if is_in_package(rules, path) || is_temp_name(path.name()) {
        return false;
    }
    match pattern_on(rules, path, FileKind::Unknown) {
        None => rules.denies_link(path).is_some(),
        // Links in a folder that the user denies are ordinary: a build folder has them to sources.
        Some(rule) if is_written(&rule) => {
            pattern_on(rules, &path.parent(), FileKind::Folder) != Some(rule)
        }
        Some(_) => true,
    }
}

/// Whether it comes from a pattern of the user's or the system's.
fn is_written(rule: &Rule) -> bool {
    match rule {
        Rule::Linked(_, rule) => is_written(rule),
        Rule::Deny(matched) | Rule::Protect(matched) => !matches!(matched, Matched::Builtin(_)),
        _ => false,
    }
}

/// The names that the hidden files have in the listed folders.
pub fn find_hard_links(listed: &Listed) -> Vec<AbsPath> {
    let hidden = listed.hidden_files.iter();
    let metas = hidden.filter_map(|path| path.as_path().metadata().ok());
    let mut inodes = Vec::from_iter(metas.filter(is_shared).map(|meta| meta.ino()));
    inodes.sort_unstable();
    let mut found = Vec::new();
    if inodes.is_empty() {
        return found;
    }
    for folder in &listed.folders {
        for entry in folder.as_path().read_dir().into_iter().flatten().flatten() {
            if inodes.binary_search(&entry.ino()).is_ok() {
                found.push(folder.join(entry.file_name().as_bytes()));
            }
        }
    }
    found
}
