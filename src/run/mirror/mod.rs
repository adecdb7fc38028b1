//! A mirror is a private copy of a granted folder, without what the policy hides.
//!
//! The manifest says what was copied. `refresh` makes the mirror equal to the grant before a
//! command, whatever the last one left, and `compare` finds what the command changed. Both look
//! only at folders that inotify has not seen to be quiet.

mod compare;
mod manifest;
mod packages;
mod refresh;
mod rules;
mod slots;
mod watch;

use std::fs::File;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use self::manifest::Manifest;
pub use self::slots::Mirrors;
use super::channel::Channel;
use super::folder::Folder;
use super::readable::Source;
use super::watchdog::DiskUse;
use crate::config::{Limits, Policy};
use crate::policy::{AbsPath, RelPath};
use crate::wire::command::{FromRunner, GrantView};
use crate::wire::{HEADER_BYTES, Kind, decode, encode};

/// In a mirror's slot. The copy keeps the grant's own name inside the first, since tools go by it.
const PARTS: [&[u8]; 3] = [b"files", b"home", b"tmp"];
/// Also in the slot: what `Manifest::ignorable` last gave.
const IGNORABLE: &[u8] = b"ignorable";
/// Somewhat less than the kernel opens in one call.
const MAX_PATH_BYTES: usize = 4000;
const REPORT_INTERVAL: Duration = Duration::from_millis(250);

pub struct Mirror {
    path: AbsPath,
    slot: Folder,
    /// Its time is that of the last use.
    lock: File,
    name: Vec<u8>,
    manifest: Manifest,
    /// The grant as the manifest knows it. When that changes, so does what may be copied.
    terms: Vec<u8>,
    pub disk: DiskUse,
}

/// Reports long work to the coordinator, and notices when that wants it stopped.
pub struct Progress<'a> {
    channel: &'a Channel,
    count: u64,
    reported: Instant,
}

impl<'a> Progress<'a> {
    pub fn new(channel: &'a Channel) -> Progress<'a> {
        Progress {
            channel,
            count: 0,
            reported: Instant::now(),
        }
    }

    /// Counts time. Returns whether it has reported.
    pub fn tick(&mut self) -> bool {
        let is_due = self.reported.elapsed() >= REPORT_INTERVAL;
        if is_due {
            self.count += 1;
            self.reported = Instant::now();
            self.channel.send(&FromRunner::Progress(self.count));
        }
        is_due
    }

    /// Counts an entry.
    fn advance(&mut self) -> Result<(), String> {
        self.count += 1;
        match self.tick() && self.channel.has_news() {
            true => Err("it was stopped".into()),
            false => Ok(()),
        }
    }
}

fn too_large(limits: &Limits) -> String {
    format!(
        "the commands' copy of the folder would take over {} MiB, or is too deep to measure; have \
         git ignore large folders, or the user can raise limits.mirror_bytes",
        limits.mirror_bytes >> 20
    )
}

fn is_too_deep(source: &Source, path: &RelPath, limits: &Limits) -> bool {
    path.depth() > limits.walk_depth || source.path.join(path).bytes().len() > MAX_PATH_BYTES
}

impl Mirror {
    fn new(path: AbsPath, slot: Folder, lock: File, grant: &AbsPath) -> io::Result<Mirror> {
        let name = Some(grant.name()).filter(|name| !name.is_empty());
        Ok(Mirror {
            disk: DiskUse::new(slot.open(b".")?),
            name: name.unwrap_or(b"root").into(),
            manifest: Manifest::new(),
            terms: Vec::new(),
            path,
            slot,
            lock,
        })
    }

    /// The copy, the home folder and the temporary one.
    pub fn writable(&self) -> [AbsPath; 3] {
        let [files, home, temp] = PARTS.map(|part| self.path.join(part));
        [files.join(&self.name), home, temp]
    }

    /// In the installed packages that it links to.
    pub fn programs(&self) -> impl Iterator<Item = &RelPath> {
        self.manifest
            .packages
            .values()
            .flat_map(|packages| &packages.programs)
    }

    fn copy(&self) -> rustix::io::Result<Folder> {
        self.slot.make(PARTS[0])?.make(&self.name)
    }

    pub fn refresh(
        &mut self,
        source: &Source,
        grant: &GrantView,
        policy: &Policy,
        progress: &mut Progress,
    ) -> Result<(), String> {
        let prepare = || {
            self.lock.set_modified(std::time::SystemTime::now())?;
            self.slot.remove(PARTS[2])?;
            self.slot.make(PARTS[2])?;
            self.slot.make(PARTS[1])?;
            io::Result::Ok(self.copy()?)
        };
        let copy = prepare().map_err(|error| format!("{} cannot be used: {error}", self.path))?;
        if self.terms != encode(grant) {
            self.manifest.packages.clear();
            self.manifest.distrust();
            self.terms = encode(grant);
        }
        if policy.settings.no_index {
            self.manifest.distrust();
        }
        if self.manifest.folders.is_empty() {
            self.remove_stale_copies(source, &copy);
        }
        let refreshed =
            refresh::refresh(source, &copy, &mut self.manifest, &policy.limits, progress);
        refreshed.inspect_err(|_| self.manifest.distrust())?;
        self.save_ignorable()
            .map_err(|error| format!("{} cannot be used: {error}", self.path))?;
        if self.disk.is_over(policy.limits.mirror_bytes as u64) {
            return Err(self.give_up_space(&policy.limits));
        }
        Ok(())
    }

    fn save_ignorable(&self) -> io::Result<()> {
        let list = encode(&self.manifest.ignorable());
        self.slot.remove(IGNORABLE)?;
        self.slot.create_file(IGNORABLE)?.write_all(&list)
    }

    /// An ignored file that was deleted between sessions must not live on as an output.
    fn remove_stale_copies(&self, source: &Source, copy: &Folder) {
        let list = std::fs::read(self.path.join(IGNORABLE).as_path()).unwrap_or_default();
        let paths: Option<Vec<RelPath>> = list.get(HEADER_BYTES..).and_then(decode);
        for path in paths.unwrap_or_default() {
            if source.open(&path, Kind::File).is_err()
                && let Ok(folder) = copy.open_own_path(&path.parent())
            {
                let _ = folder.remove(path.name());
            }
        }
    }

    /// Sends what the command has changed, and returns what stays in the mirror. Call it only
    /// when all of the command's processes are dead.
    pub fn send_differences(
        &mut self,
        source: &Source,
        policy: &Policy,
        progress: &mut Progress,
    ) -> Result<Vec<(RelPath, String)>, String> {
        if policy.settings.no_index {
            self.manifest.copy.distrust();
        }
        let copy = self
            .copy()
            .map_err(|error| format!("{} cannot be used: {error}", self.path))?;
        compare::send_differences(source, &copy, &mut self.manifest, &policy.limits, progress)
    }

    /// Empties the mirror, and says why.
    pub fn give_up_space(&mut self, limits: &Limits) -> String {
        self.manifest = Manifest::new();
        for part in PARTS {
            let _ = self.slot.remove(part);
        }
        too_large(limits)
    }
}
