//! The policy, which is fixed at the start.

use super::{Limits, Settings, extra_access, server, settings};
use crate::policy::hosts::HostRules;
use crate::policy::{AbsPath, Ops, Restriction, Rules, Source};

/// All that a session may do, fixed at its start.
#[derive(Debug)]
pub struct Policy {
    pub entries: Vec<PolicyEntry>,
    /// Paths that could not be used at the start, or that lead through a link. They grant nothing,
    /// but restrict a wider grant.
    pub missing: Vec<PolicyEntry>,
    pub brought: Vec<super::linked::Brought>,
    pub aliases: Aliases,
    pub rules: Rules,
    /// As they were at the start.
    pub repositories: super::executed::Repositories,
    /// grantfs's folders, and the profiles and the users file in use.
    pub own: Vec<AbsPath>,
    /// Taken from every entry, so that granting the path again would not help.
    pub forbidden: Ops,
    pub settings: Settings,
    pub limits: Limits,
    pub sync: bool,
    pub home: Option<AbsPath>,
    /// The paths of each system ceiling that names any.
    pub bounds: Vec<Vec<PolicyEntry>>,
    pub server: server::Bounds,
    pub extra_access: extra_access::ExtraAccess,
    /// Empty in a session without commands.
    pub hosts: HostRules,
    /// Whether the session wraps a host.
    pub has_host: bool,
    pub written: settings::Written,
}

/// One of the policy's paths, without links.
#[derive(Clone, Debug)]
pub struct PolicyEntry {
    pub path: AbsPath,
    pub is_folder: bool,
    /// Granted without asking.
    pub approved: Ops,
    /// What the user may approve when asked.
    pub askable: Ops,
}

impl PolicyEntry {
    pub(super) fn new(path: AbsPath, is_folder: bool, approved: Ops, askable: Ops) -> PolicyEntry {
        PolicyEntry {
            path,
            is_folder,
            approved,
            askable,
        }
    }

    /// The most that a grant here can ever have.
    pub fn ceiling(&self) -> Ops {
        self.approved.union(self.askable)
    }

    /// The folder itself, or the one that holds the file.
    pub fn folder(&self) -> AbsPath {
        if self.is_folder {
            self.path.clone()
        } else {
            self.path.parent()
        }
    }

    /// The most specific of `entries` that covers `path`, with its index.
    pub(super) fn nearest<'a>(
        entries: &'a [PolicyEntry],
        path: &AbsPath,
    ) -> Option<(usize, &'a PolicyEntry)> {
        let all = entries.iter().enumerate();
        let covering = all.filter(|(_, entry)| entry.covers(path));
        covering.max_by_key(|(_, entry)| entry.path.bytes().len())
    }

    pub(super) fn merge_into(self, entries: &mut Vec<PolicyEntry>) {
        match entries.iter_mut().find(|entry| entry.path == self.path) {
            Some(entry) => {
                entry.approved |= self.approved;
                entry.askable |= self.askable;
            }
            None => entries.push(self),
        }
    }

    pub fn covers(&self, path: &AbsPath) -> bool {
        self.path == *path || self.is_folder && self.path.covers(path)
    }
}

impl Policy {
    /// The most specific entry that covers `path`, with its index.
    pub fn entry_for(&self, path: &AbsPath) -> Option<(usize, &PolicyEntry)> {
        PolicyEntry::nearest(&self.entries, path)
    }

    /// The entries, and then the git folders that they bring.
    pub fn with_brought(&self) -> impl Iterator<Item = &PolicyEntry> {
        let brought = self.brought.iter().map(|brought| &brought.entry);
        self.entries.iter().chain(brought)
    }

    /// The brought git folder that holds `path`. Of several, the one that allows most.
    pub fn brought_at(&self, path: &AbsPath) -> Option<&PolicyEntry> {
        let brought = self.brought.iter().map(|brought| &brought.entry);
        let covering = brought.filter(|entry| entry.covers(path));
        covering.max_by_key(|entry| entry.approved.count())
    }

    /// The most that a grant on `path` may allow.
    pub fn most_at(&self, path: &AbsPath, by_user: bool) -> Ops {
        let brought = self.brought_at(path).map_or(Ops::NONE, |it| it.approved);
        match by_user {
            true => self.ceiling_at(path).union(brought),
            false => self.approved_at(path).union(brought),
        }
    }

    /// What is granted on `path` without asking. A narrower path restricts it in any spelling.
    pub fn approved_at(&self, path: &AbsPath) -> Ops {
        let Some((_, nearest)) = self.entry_for(path) else {
            return Ops::NONE;
        };
        let narrower = self.entries.iter().chain(&self.missing).filter(|entry| {
            nearest.path.strictly_covers_loosely(&entry.path) && entry.path.covers_loosely(path)
        });
        narrower.fold(nearest.approved, |ops, entry| {
            ops.intersection(entry.approved)
        })
    }

    /// What the policy's own paths take away from a grant around them.
    pub fn restrictions(&self) -> Vec<Restriction> {
        let restriction = |entry: &PolicyEntry, is_file| Restriction {
            path: entry.path.clone(),
            ops: entry.approved,
            source: Source::Policy {
                is_file,
                askable: entry.askable,
            },
        };
        let present = self
            .entries
            .iter()
            .map(|entry| restriction(entry, !entry.is_folder));
        let missing = self.missing.iter().map(|entry| restriction(entry, false));
        present.chain(missing).collect()
    }

    pub fn has_roots(&self) -> bool {
        self.entries.iter().any(|entry| !entry.askable.is_empty())
    }

    /// What a peer may ask the user for.
    pub fn askable_at(&self, path: &AbsPath) -> Ops {
        self.union_at(path, |entry| entry.askable)
    }

    /// The most that even the user can grant without starting another session.
    pub fn ceiling_at(&self, path: &AbsPath) -> Ops {
        self.union_at(path, PolicyEntry::ceiling)
    }

    fn union_at(&self, path: &AbsPath, ops_of: fn(&PolicyEntry) -> Ops) -> Ops {
        let covering = self.entries.iter().filter(|entry| entry.covers(path));
        let ops = covering.fold(Ops::NONE, |all, entry| all.union(ops_of(entry)));
        let bound = |bounds: &Vec<PolicyEntry>| {
            PolicyEntry::nearest(bounds, path).map_or(Ops::NONE, |(_, entry)| entry.ceiling())
        };
        self.bounds.iter().map(bound).fold(ops, Ops::intersection)
    }
}

/// Other spellings of approved paths, which pass through links that were resolved once.
#[derive(Clone, Debug, Default)]
pub struct Aliases(Vec<(AbsPath, AbsPath)>);

impl Aliases {
    /// Peers add spellings by asking for consent, so their number is bounded.
    const MOST: usize = 1024;

    pub fn add(&mut self, raw_path: AbsPath, real: AbsPath) {
        self.0.retain(|(known, _)| *known != raw_path);
        if raw_path != real && self.0.len() < Aliases::MOST {
            self.0.push((raw_path, real));
        }
    }

    pub fn real(&self, path: AbsPath) -> AbsPath {
        let covering = self.0.iter().filter(|(raw_path, _)| raw_path.covers(&path));
        let longest = covering.max_by_key(|(raw_path, _)| raw_path.bytes().len());
        longest
            .and_then(|(raw_path, real)| path.moved(raw_path, real))
            .unwrap_or(path)
    }

    pub fn spellings<'a>(&'a self, real: &'a AbsPath) -> impl Iterator<Item = &'a AbsPath> {
        self.0
            .iter()
            .filter(move |(_, known)| known == real)
            .map(|(raw_path, _)| raw_path)
    }
}
