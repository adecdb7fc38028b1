//! Makes a mirror equal to its grant, but for the ignored outputs that commands have left in it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::{File, Permissions};
use std::io::{self, BufRead, BufReader};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use nix::time::ClockId;
use rustix::fs::Mode;
use rustix::io::Errno;

use super::manifest::{Copied, Listing, Manifest};
use super::packages::{self, Packages, put_link};
use super::rules::{Rules, is_generated};
use super::{Progress, is_too_deep, too_large};
use crate::config::Limits;
use crate::gitignore::Ignores;
use crate::policy::RelPath;
use crate::run::folder::{Folder, Stat};
use crate::run::programs::holds_packages;
use crate::run::readable::Source;
use crate::sandbox::pinned::describe;
use crate::wire::{Identity, Kind};

/// An ignored file may be local settings that a build needs. A large one is data or an output.
const MAX_IGNORED_BYTES: u64 = 8 << 20;

struct Refresh<'a, 'b> {
    source: &'a Source<'a>,
    copy: &'a Folder,
    manifest: &'a mut Manifest,
    rules: Rules<'a>,
    limits: &'a Limits,
    progress: &'a mut Progress<'b>,
    pending: BTreeSet<RelPath>,
    copied_bytes: u64,
    /// The files seen that have several names.
    shared: HashSet<Identity>,
}

/// One folder, on both sides.
struct Sides<'a> {
    path: &'a RelPath,
    real: Folder,
    copy: Folder,
    ignores: Ignores,
    /// The mirror did not have it.
    is_new: bool,
}

pub fn refresh(
    source: &Source,
    copy: &Folder,
    manifest: &mut Manifest,
    limits: &Limits,
    progress: &mut Progress,
) -> Result<(), String> {
    manifest.real.drain();
    manifest.copy.drain();
    let is_quiet = |listing: &Listing| {
        manifest.real.is_quiet(&listing.real_watch) && manifest.copy.is_quiet(&listing.copy_watch)
    };
    let changed = manifest
        .folders
        .iter()
        .filter(|(_, listing)| !is_quiet(listing));
    let mut pending = BTreeSet::from_iter(changed.map(|(path, _)| path.clone()));
    pending.extend(manifest.folders.is_empty().then(RelPath::default));
    manifest.real.start_afresh();
    let open = |path: &RelPath| source.open(path, Kind::File).ok().map(File::from);
    let mut refresh = Refresh {
        source,
        copy,
        manifest,
        rules: Rules::new(&source.path, &open),
        limits,
        progress,
        pending,
        copied_bytes: 0,
        shared: HashSet::new(),
    };
    refresh.queue_unwatched();
    refresh.work_off()?;
    refresh.queue_first_names();
    refresh.work_off()?;
    refresh.packages();
    // No command is running, so these events are our own.
    manifest.copy.drain();
    manifest.copy.start_afresh();
    wait_for_new_file_time();
    Ok(())
}

/// Before Linux 6.13, file times move in steps of up to 10 ms. A change in the same step as the
/// copy could leave the file's metadata as it was, and would not be noticed.
fn wait_for_new_file_time() {
    let clock = ClockId::CLOCK_REALTIME_COARSE;
    let copied = clock.now();
    while copied.is_ok() && clock.now() == copied {
        std::thread::sleep(Duration::from_micros(500));
    }
}

pub fn have_same_bytes(a: &File, b: &File) -> io::Result<bool> {
    let mut readers = [a, b].map(|file| BufReader::with_capacity(64 * 1024, file));
    loop {
        let [a, b] = &mut readers;
        let (ours, theirs) = (a.fill_buf()?, b.fill_buf()?);
        let length = ours.len().min(theirs.len());
        if length == 0 || ours[..length] != theirs[..length] {
            return Ok(ours.is_empty() && theirs.is_empty());
        }
        a.consume(length);
        b.consume(length);
    }
}

/// Whether a file in the mirror is as it was copied, or is an ignored one that a command has
/// rebuilt since the real one last changed.
fn may_stay(copy: Stat, (real, is_ignored): (Stat, bool), known: Option<&Copied>) -> bool {
    let time = |stat: Stat| (stat.meta.modified.seconds, stat.meta.modified.nanos);
    let is_rebuilt = is_ignored && time(copy) > time(real);
    match known {
        Some(Copied::File {
            real: old_real,
            copy: old_copy,
            is_ignored: was_ignored,
        }) => (*old_real, *was_ignored) == (real, is_ignored) && (*old_copy == copy || is_rebuilt),
        _ => is_rebuilt,
    }
}

impl Refresh<'_, '_> {
    /// No watch reports a repository's excludes, or the loss of what marked installed packages.
    fn queue_unwatched(&mut self) {
        for (path, listing) in &self.manifest.folders {
            if listing.entries.contains_key(&b".git"[..])
                && self.rules.in_folder(path).fingerprint() != listing.rules
            {
                self.pending.insert(path.clone());
            }
        }
        for path in self.manifest.packages.keys() {
            let folder = self.source.open(path, Kind::Folder).map(Folder::from);
            if !folder.is_ok_and(|folder| holds_packages(&folder, path.name())) {
                self.pending.insert(path.parent());
            }
        }
    }

    /// A file's folder hears neither of a new hard link elsewhere, nor of a write through it.
    fn queue_first_names(&mut self) {
        let has_gained_a_name = |copied: &Copied| match copied {
            Copied::File { real, .. } => {
                real.meta.links == 1 && self.shared.contains(&real.meta.identity)
            }
            _ => false,
        };
        for (path, listing) in &self.manifest.folders {
            if listing.entries.values().any(has_gained_a_name) {
                self.pending.insert(path.clone());
            }
        }
    }

    fn work_off(&mut self) -> Result<(), String> {
        while let Some(path) = self.pending.pop_first() {
            self.folder(&path)?;
        }
        Ok(())
    }

    fn folder(&mut self, path: &RelPath) -> Result<(), String> {
        let cannot =
            |error: Errno| format!("{} cannot be copied: {error}", self.source.path.join(path));
        let parent = self.manifest.folders.get(&path.parent());
        let known = parent.and_then(|parent| parent.entries.get(path.name()));
        if !path.is_empty() && !matches!(known, Some(Copied::Folder(..))) {
            return Ok(());
        }
        let real = match self.source.open(path, Kind::Folder) {
            Ok(real) => Folder::from(real),
            Err(errno) if path.is_empty() => return Err(cannot(errno)),
            // It has just gone, or cannot be read. It is tried again next time.
            Err(_) => {
                self.manifest.forget(path);
                self.manifest
                    .folders
                    .insert(path.clone(), Listing::default());
                return Ok(());
            }
        };
        // It has become a cache or installed packages, which its parent deals with.
        if !path.is_empty() && is_generated(&real, path.name()) {
            self.pending.insert(path.parent());
        }
        let copy = self.copy.open_own_path(path).map_err(cannot)?;
        // A private folder must still be one after a command has moved or copied it.
        let mode = describe(real.as_fd(), c"").map_err(cannot)?.mode;
        rustix::fs::fchmod(&copy, Mode::from_raw_mode(mode & 0o777 | 0o700)).map_err(cannot)?;
        let old = self.manifest.folders.remove(path).unwrap_or_default();
        let ignores = self.rules.in_folder(path);
        let mut new = Listing {
            rules: ignores.fingerprint(),
            real_watch: self.manifest.real.renew(&real, old.real_watch.clone()),
            copy_watch: self.manifest.copy.renew(&copy, old.copy_watch.clone()),
            copy: copy.stat(b".").ok().map(|stat| stat.meta.identity),
            entries: BTreeMap::new(),
        };
        let is_same_folder =
            (&new.real_watch, &new.copy_watch) == (&old.real_watch, &old.copy_watch);
        let (real_entries, copy_entries) = (
            real.entries().map_err(cannot)?,
            copy.entries().map_err(cannot)?,
        );
        let sides = Sides {
            path,
            real,
            copy,
            ignores,
            is_new: copy_entries.is_empty() && old.entries.is_empty(),
        };

        for (name, kind) in real_entries {
            self.progress.advance()?;
            let entry = path.child(&name);
            if !self.source.shows(&entry, kind) {
                continue;
            }
            let copied = self.entry(&sides, &name, old.entries.get(&name));
            let copied = copied.map_err(|error| {
                format!(
                    "{} cannot be copied: {error}",
                    self.source.path.join(&entry)
                )
            })?;
            // Another name of the file can change it without an event here.
            if let Some(Copied::File { real, .. }) = &copied
                && real.meta.links > 1
            {
                self.shared.insert(real.meta.identity);
                self.manifest.real.remove(new.real_watch.take());
            }
            new.entries.extend(copied.map(|copied| (name, copied)));
            if self.copied_bytes > self.limits.mirror_bytes as u64 {
                return Err(too_large(self.limits));
            }
        }
        for (name, kind) in copy_entries
            .iter()
            .filter(|(name, _)| !new.entries.contains_key(name))
        {
            let was_copied = old.entries.contains_key(name);
            if was_copied || !self.is_output(&sides, name, *kind) {
                sides.copy.remove(name).map_err(cannot)?;
            }
        }
        self.carry_on(path, &old, &new, is_same_folder);
        self.manifest.folders.insert(path.clone(), new);
        Ok(())
    }

    /// Forgets the subfolders that have gone, and queues those that must be looked at.
    fn carry_on(&mut self, path: &RelPath, old: &Listing, new: &Listing, is_same_folder: bool) {
        for (name, was) in &old.entries {
            let is_same_kind = |now| std::mem::discriminant(now) == std::mem::discriminant(was);
            if matches!(was, Copied::Folder(..) | Copied::Linked)
                && !new.entries.get(name).is_some_and(is_same_kind)
            {
                self.manifest.forget(&path.child(name));
            }
        }
        if !is_same_folder || old.rules != new.rules {
            let beneath = self.manifest.folders.range(path..).map(|(known, _)| known);
            self.pending
                .extend(beneath.take_while(|known| path.covers(known)).cloned());
        }
        let folders = new
            .entries
            .iter()
            .filter(|(_, copied)| matches!(copied, Copied::Folder(..)));
        let folders = folders.map(|(name, _)| path.child(name));
        self.pending
            .extend(folders.filter(|folder| !self.manifest.folders.contains_key(folder)));
    }

    fn is_output(&self, sides: &Sides, name: &[u8], kind: Kind) -> bool {
        let path = sides.path.child(name);
        let is_generated = || {
            sides
                .copy
                .open_own(name)
                .is_ok_and(|folder| is_generated(&folder, name))
        };
        let is_ignored = sides.ignores.ignores(path.bytes(), kind == Kind::Folder);
        (is_ignored || kind == Kind::Folder && is_generated()) && self.source.shows(&path, kind)
    }

    /// `None` for what is not copied.
    fn entry(
        &mut self,
        sides: &Sides,
        name: &[u8],
        known: Option<&Copied>,
    ) -> io::Result<Option<Copied>> {
        let path = sides.path.child(name);
        let Ok(real) = sides.real.stat(name) else {
            return Ok(None);
        };
        let is_ignored = sides
            .ignores
            .ignores(path.bytes(), real.meta.kind == Kind::Folder);
        match real.meta.kind {
            Kind::File if is_ignored && real.meta.size > MAX_IGNORED_BYTES => Ok(None),
            Kind::File => self.file(sides, name, (real, is_ignored), known),
            Kind::Link => {
                let Ok(target) = sides.real.link_target(name) else {
                    return Ok(None);
                };
                put_link(&sides.copy, name, &target)?;
                Ok(Some(Copied::Link(target, real.meta.version())))
            }
            Kind::Folder => {
                let Ok(folder) = sides.real.open(name) else {
                    return Ok(None);
                };
                if name == b".git" || holds_packages(&folder, name) {
                    packages::link(self.source, &path, &sides.copy)?;
                    if name != b".git" && !self.manifest.packages.contains_key(&path) {
                        self.manifest.packages.extend(
                            Packages::look(self.source, &path, None).map(|new| (path, new)),
                        );
                    }
                    return Ok(Some(Copied::Linked));
                }
                if is_ignored
                    || is_generated(&folder, name)
                    || is_too_deep(self.source, &path, self.limits)
                {
                    return Ok(None);
                }
                if sides
                    .copy
                    .stat(name)
                    .is_ok_and(|copy| copy.meta.kind != Kind::Folder)
                {
                    sides.copy.remove(name)?;
                }
                sides.copy.make(name)?;
                Ok(Some(Copied::Folder(real.meta.mode, real.meta.version())))
            }
            Kind::Other => Ok(None),
        }
    }

    fn file(
        &mut self,
        sides: &Sides,
        name: &[u8],
        (real, is_ignored): (Stat, bool),
        known: Option<&Copied>,
    ) -> io::Result<Option<Copied>> {
        let copied = |copy| {
            Ok(Some(Copied::File {
                real,
                copy,
                is_ignored,
            }))
        };
        let present = (!sides.is_new)
            .then(|| sides.copy.stat(name).ok())
            .flatten();
        // Through a hard link that a command has made, a later one would change two files.
        let present = present
            .filter(|copy| copy.meta.kind == Kind::File)
            .filter(|copy| copy.meta.links == 1 || is_ignored);
        if let Some(copy) = present.filter(|copy| may_stay(*copy, (real, is_ignored), known)) {
            return copied(copy);
        }
        let Ok(from) = sides.real.open_file(name) else {
            return Ok(None);
        };
        let opened = describe(from.as_fd(), c"")?;
        if opened.kind != Kind::File || self.source.refuses(&opened) {
            return Ok(None);
        }
        let Ok(mut from) = self.source.blanked(&sides.path.child(name), from) else {
            return Ok(None);
        };
        let mode = real.meta.mode & 0o777;
        // Copying a file that has just landed would make every build see it as new.
        if let Some(copy) =
            present.filter(|copy| (copy.meta.size, copy.meta.mode) == (real.meta.size, mode))
            && sides
                .copy
                .open_file(name)
                .is_ok_and(|to| have_same_bytes(&from, &to).unwrap_or(false))
        {
            return copied(copy);
        }
        if !sides.is_new {
            sides.copy.remove(name)?;
            io::Seek::rewind(&mut from)?;
        }
        self.copied_bytes = self.copied_bytes.saturating_add(real.meta.size);
        if self.copied_bytes > self.limits.mirror_bytes as u64 {
            return Ok(None);
        }
        let mut to = sides.copy.create_file(name)?;
        // The kernel makes this a reflink where the filesystem has them.
        io::copy(&mut from, &mut to)?;
        to.set_permissions(Permissions::from_mode(mode))?;
        // Git trusts a time that it knows. But a changed file must be newer than the last build,
        // even where an undo has given it back an old time.
        if sides.is_new || is_ignored {
            to.set_modified(from.metadata()?.modified()?)?;
        }
        copied(sides.copy.stat(name)?)
    }

    /// No watch covers these, so each is looked at.
    fn packages(&mut self) {
        for (path, known) in &mut self.manifest.packages {
            let changed = Packages::look(self.source, path, Some(known));
            let copy = self.copy.open_own_path(&path.parent());
            if let Ok(copy) = copy {
                let _ = packages::link(self.source, path, &copy);
            }
            *known = changed.unwrap_or_else(|| std::mem::take(known));
        }
    }
}
