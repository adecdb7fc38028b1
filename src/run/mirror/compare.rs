//! Finds what a command has changed in its mirror, which is hostile: no link in it is followed,
//! and only files, folders and links that stay inside the grant are passed on.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;

use super::manifest::{Copied, Listing, Manifest};
use super::refresh::have_same_bytes;
use super::rules::{Rules, is_generated};
use super::{Progress, is_too_deep};
use crate::config::Limits;
use crate::policy::RelPath;
use crate::run::folder::{Folder, Stat};
use crate::run::readable::Source;
use crate::wire::command::{Difference, Entry, FromRunner};
use crate::wire::{Kind, Version};

const BLOCK_BYTES: u64 = 1 << 20;
const MAX_LEFT_OUT: usize = 1000;
const IGNORED: &str = "it is ignored, and stays in the commands' copy";
const NOT_DELETED: &str = "it is ignored or read-only to commands, and was not deleted";
const NOT_REPLACED: &str =
    "it is read-only to commands, and the next one gets the project's again; use another name";

type BeforeAndAfter = (Option<(Entry, Version)>, Option<Entry>);

struct Comparison<'a, 'b> {
    source: &'a Source<'a>,
    copy: &'a Folder,
    manifest: &'a Manifest,
    rules: Rules<'a>,
    limits: &'a Limits,
    progress: &'a mut Progress<'b>,
    pending: BTreeSet<RelPath>,
    differences: BTreeMap<RelPath, BeforeAndAfter>,
    left_out: Vec<(RelPath, String)>,
}

/// Returns what is left out, or the limit that the differences are over.
pub fn send_differences(
    source: &Source,
    copy: &Folder,
    manifest: &mut Manifest,
    limits: &Limits,
    progress: &mut Progress,
) -> Result<Vec<(RelPath, String)>, String> {
    manifest.copy.drain();
    let changed = manifest
        .folders
        .iter()
        .filter(|(_, listing)| !manifest.copy.is_quiet(&listing.copy_watch));
    // `.git` is a link here, so its rules come from the grant.
    let open = |path: &RelPath| match path.name() {
        b".gitignore" => copy.open_file(path.bytes()).ok(),
        _ => source.open(path, Kind::File).ok().map(File::from),
    };
    let mut comparison = Comparison {
        source,
        copy,
        manifest,
        rules: Rules::new(&source.path, &open),
        limits,
        progress,
        pending: changed.map(|(path, _)| path.clone()).collect(),
        differences: BTreeMap::new(),
        left_out: Vec::new(),
    };
    while let Some(path) = comparison.pending.pop_first() {
        comparison.folder(&path)?;
    }
    comparison.send()
}

impl Comparison<'_, '_> {
    fn folder(&mut self, path: &RelPath) -> Result<(), String> {
        // Its parent has dealt with one that is gone.
        let Ok(folder) = self.copy.open_own_path(path) else {
            return Ok(());
        };
        let empty = Listing::default();
        let known = &self.manifest.folders.get(path).unwrap_or(&empty).entries;
        let entries = folder
            .entries()
            .map_err(|errno| format!("its files cannot be listed: {errno}"))?;
        for (name, _) in &entries {
            self.progress.advance()?;
            if let Ok(stat) = folder.stat(name) {
                self.entry(&folder, path.child(name), stat, known.get(name));
            }
            self.check_count()?;
        }
        for (name, copied) in known {
            let found = entries.binary_search_by(|(other, _)| other.cmp(name));
            if found.is_ok() {
                continue;
            }
            match copied.as_before() {
                Some(_) => self.differ(path.child(name), Some(copied), None),
                None => self.leave_out(path.child(name), NOT_DELETED),
            }
        }
        self.check_count()
    }

    fn check_count(&self) -> Result<(), String> {
        let most = self.limits.tree_entries;
        if self.differences.len() > most {
            return Err(format!(
                "it changed over {most} files; have git ignore its outputs, change fewer at a \
                 time, or the user can raise limits.tree_entries"
            ));
        }
        Ok(())
    }

    fn entry(&mut self, folder: &Folder, path: RelPath, stat: Stat, known: Option<&Copied>) {
        let name = path.name();
        let Stat { meta, .. } = stat;
        let after = match (meta.kind, known) {
            (Kind::Link, Some(Copied::Linked)) => return,
            (Kind::Folder, Some(Copied::Linked)) if name == b"node_modules" => return,
            (_, Some(Copied::Linked)) => return self.leave_out(path, NOT_REPLACED),
            (_, Some(Copied::File { copy, .. })) if *copy == stat => return,
            (
                _,
                Some(Copied::File {
                    is_ignored: true, ..
                }),
            ) => return self.leave_out(path, IGNORED),
            (Kind::File, Some(Copied::File { real, .. }))
                if self.is_unchanged(folder, &path, stat, *real) =>
            {
                return;
            }
            (Kind::Folder, Some(Copied::Folder(..))) => {
                // Another folder of that name has no watch, nor have those in it.
                let watched = self.manifest.folders.get(&path).map(|listing| listing.copy);
                if watched != Some(Some(meta.identity)) {
                    let beneath = self.manifest.folders.range(&path..).map(|(known, _)| known);
                    self.pending
                        .extend(beneath.take_while(|known| path.covers(known)).cloned());
                }
                return;
            }
            (Kind::File, _) => Entry::File {
                mode: meta.mode & 0o777,
                size: meta.size,
            },
            (Kind::Folder, _) => Entry::Folder {
                mode: meta.mode & 0o777 | 0o700,
            },
            (Kind::Link, _) => Entry::Link(folder.link_target(name).unwrap_or_default().into()),
            (Kind::Other, _) => return self.leave_out(path, "it is a FIFO, socket or device"),
        };
        let is_folder = meta.kind == Kind::Folder;
        let is_generated = || {
            folder
                .open_own(name)
                .is_ok_and(|inner| is_generated(&inner, name))
        };
        let is_ignored = self
            .rules
            .in_folder(&path.parent())
            .ignores(path.bytes(), is_folder);
        match &after {
            Entry::Link(target) if matches!(known, Some(Copied::Link(old, _)) if old[..] == target[..]) =>
                {}
            _ if known.is_none() && (is_ignored || is_folder && is_generated()) => {
                self.leave_out(path, IGNORED)
            }
            Entry::Link(target) if !self.stays_inside(&path, target) => {
                self.leave_out(
                    path,
                    "it is a link that leads out of the grant, or to something hidden",
                );
            }
            Entry::File { .. } if folder.open_file(name).is_err() => {
                self.leave_out(path, "it cannot be read")
            }
            _ if is_too_deep(self.source, &path, self.limits) => {
                self.leave_out(path, "it lies too deep");
            }
            _ => {
                self.pending.extend(is_folder.then(|| path.clone()));
                self.differ(path, known, Some(after));
            }
        }
    }

    /// It was only touched, or written with the bytes that it had.
    fn is_unchanged(&self, folder: &Folder, path: &RelPath, copy: Stat, real: Stat) -> bool {
        let has_same_bytes = || {
            let real = File::from(self.source.open(path, Kind::File).ok()?);
            have_same_bytes(&real, &folder.open_file(path.name()).ok()?).ok()
        };
        let facts = |stat: Stat| (stat.meta.size, stat.meta.mode & 0o777);
        facts(copy) == facts(real) && has_same_bytes() == Some(true)
    }

    /// A `..` after a name could lead anywhere, once that name is a link.
    fn stays_inside(&self, path: &RelPath, target: &[u8]) -> bool {
        let names = target
            .split(|byte| *byte == b'/')
            .filter(|name| !matches!(*name, b"" | b"."));
        let names = Vec::from_iter(names);
        let (ups, rest) = names.split_at(names.iter().take_while(|name| **name == b"..").count());
        let Some(depth) = path.depth().checked_sub(ups.len() + 1) else {
            return false;
        };
        let end = rest
            .iter()
            .fold(path.split_at(depth).0, |end, name| end.child(name));
        let real = self
            .source
            .open(&RelPath::default(), Kind::Folder)
            .map(Folder::from);
        let is_plain = !target.starts_with(b"/") && !rest.contains(&&b".."[..]);
        is_plain
            && self.source.may_read(&end, Kind::Link)
            && !self.copy.is_left_by(path.bytes())
            && real.is_ok_and(|real| end.is_empty() || !real.is_left_by(end.bytes()))
    }

    fn differ(&mut self, path: RelPath, known: Option<&Copied>, after: Option<Entry>) {
        if let Some(Copied::Folder(..)) = known {
            let beneath = self.manifest.folders.range(&path..);
            for (folder, listing) in beneath.take_while(|(folder, _)| path.covers(folder)) {
                let gone = listing
                    .entries
                    .iter()
                    .filter_map(|(name, copied)| Some((name, copied.as_before()?)));
                self.differences
                    .extend(gone.map(|(name, before)| (folder.child(name), (Some(before), None))));
            }
        }
        let before = known.and_then(Copied::as_before);
        if before.is_some() || after.is_some() {
            self.differences.insert(path, (before, after));
        }
    }

    fn leave_out(&mut self, path: RelPath, why: &str) {
        if self.left_out.len() < MAX_LEFT_OUT {
            self.left_out.push((path, why.into()));
        }
    }

    fn send(self) -> Result<Vec<(RelPath, String)>, String> {
        let size = |(_, after): &(_, Option<Entry>)| match after {
            Some(Entry::File { size, .. }) => *size,
            _ => 0,
        };
        let total = self
            .differences
            .values()
            .map(size)
            .fold(0, u64::saturating_add);
        if total > self.limits.file_bytes as u64 {
            let largest = self
                .differences
                .iter()
                .max_by_key(|(_, difference)| size(difference));
            return Err(format!(
                "it wrote over {} MiB, most in {}; have git ignore its outputs, or the user can \
                 raise limits.file_bytes",
                self.limits.file_bytes >> 20,
                self.source
                    .path
                    .join(largest.map(|(path, _)| path.bytes()).unwrap_or_default())
            ));
        }
        for (path, (before, after)) in self.differences {
            self.progress.advance()?;
            if let Some(Entry::File { size, .. }) = after {
                let cannot =
                    |error| format!("{} cannot be read: {error}", self.source.path.join(&path));
                let file = self
                    .copy
                    .open_file(path.bytes())
                    .map_err(|errno| cannot(errno.into()))?;
                for _ in 0..size.div_ceil(BLOCK_BYTES) {
                    let mut block = Vec::new();
                    (&file)
                        .take(BLOCK_BYTES)
                        .read_to_end(&mut block)
                        .map_err(cannot)?;
                    self.progress.channel.send(&FromRunner::Block(block.into()));
                }
            }
            self.progress
                .channel
                .send(&FromRunner::Difference(Difference {
                    path,
                    before,
                    after,
                }));
        }
        Ok(self.left_out)
    }
}
