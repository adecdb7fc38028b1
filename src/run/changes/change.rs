//! One open change: the order of saving and acting, and when it ends.

use std::io::{self, Seek};
use std::time::{Duration, Instant};

use rustix::io::Errno;

use super::files;
use super::intent::{Act, Intent, refuse};
use super::journal::{IfOpen, Journal};
use super::outputs::Outputs;
use super::plan::{CallPlan, Keep, Touch};
use super::table::{OpenFile, keys_within, path_of};
use crate::policy::AbsPath;
use crate::run::handle::describe;
use crate::run::target::{Stop, Target};
use crate::wire::Kind;
use crate::wire::supervisor::ChangedPath;

const QUIET: Duration = Duration::from_secs(2);
const LONGEST: Duration = Duration::from_secs(60);
const SYNC_INTERVAL: Duration = Duration::from_secs(1);
/// With more, the settled ones are reported and forgotten. A later touch saves them again.
const MAX_ENTRIES: usize = 16_384;
/// A change goes on while saving its open files again would take more than this part of the room.
const CARRIED_SHARE: u64 = 256;
const LARGE_BYTES: u64 = 256 * 1024;

pub struct Change {
    pub journal: Journal,
    /// Its first and last activity. Missing while it only holds files that were left open.
    active: Option<(Instant, Instant)>,
    last_sync: Instant,
    synced_length: u64,
    /// Whether a changed path has been reported.
    pub remains: bool,
}

impl Change {
    pub fn new(journal: Journal) -> Change {
        Change {
            synced_length: journal.writer.length(),
            journal,
            active: None,
            last_sync: Instant::now(),
            remains: false,
        }
    }

    pub fn note_activity(&mut self) {
        let now = Instant::now();
        self.active.get_or_insert((now, now)).1 = now;
    }

    pub fn is_idle(&self) -> bool {
        self.active.is_none()
    }

    /// Saves what the call would lose, makes it, and notes what it left.
    pub fn perform<T>(
        &mut self,
        outputs: &mut Outputs,
        (intent, plan): (&Intent, &CallPlan),
        perform: impl FnOnce() -> Result<T, Errno>,
    ) -> Result<T, Stop> {
        let mut saved = 0;
        let performed = match self.announce(outputs, intent, plan, &mut saved) {
            Err(error) => Err(unrecorded(&intent.target.path, &error)),
            Ok(()) => perform().map_err(|errno| {
                if plan.is_move {
                    let _ = self.journal.writer.void();
                }
                Stop::Failed(errno)
            }),
        };
        match performed {
            Ok(_) => self.note(outputs, intent, plan),
            Err(_) => {
                for touch in &plan.touches[..saved] {
                    self.journal.take_back(touch);
                }
            }
        }
        let table = &mut self.journal.table;
        if table.entries.len() > MAX_ENTRIES + table.unsettled.len() {
            table.finish_settled();
        }
        performed
    }

    fn announce(
        &mut self,
        outputs: &mut Outputs,
        intent: &Intent,
        plan: &CallPlan,
        saved: &mut usize,
    ) -> io::Result<()> {
        outputs.expect_change(&intent.target.path);
        for touch in &plan.touches {
            outputs.expect_change(&touch.target.path);
            self.journal.save(intent.grant, touch)?;
            *saved += 1;
        }
        if let Act::SetAttributes { may_close: true } = intent.act {
            self.journal.table.keep_reader(&intent.target.path);
        }
        if let (true, Act::RenameTo(to)) = (plan.is_move, intent.act) {
            self.journal.entry(intent.grant, intent.target);
            let from = &intent.target.path;
            self.journal.writer.moved(intent.grant, from, &to.path)?;
        }
        Ok(())
    }

    fn note(&mut self, outputs: &mut Outputs, intent: &Intent, plan: &CallPlan) {
        let (target, table) = (intent.target, &mut self.journal.table);
        self.journal.budget.used.deletions += u64::from(plan.is_deletion);
        // Those that stay the trees' own are added again with their results.
        for touch in plan.touches.iter().filter(|touch| touch.is_own) {
            if let Some(meta) = touch.target.meta().filter(|meta| meta.links == 1) {
                outputs.remove_own(meta);
            }
        }
        let (place, is_written) = match intent.act {
            Act::Remove => return self.journal.note(target, None),
            Act::RenameTo(to) if plan.is_move => return self.note_move(outputs, target, to, plan),
            Act::RenameTo(to) => {
                let is_written = table.is_written(&target.path);
                self.journal.note(target, None);
                (to, is_written)
            }
            Act::LinkOf(source) => (target, table.is_written(&source.path)),
            Act::SetAttributes { .. } => (target, table.is_written(&target.path)),
            Act::Create(kind) => (target, kind == Kind::File),
            Act::Write => (target, true),
        };
        let left = match (intent.act, &place.found) {
            // With one name, it has not been copied apart. A write may be git's rename over it.
            (Act::SetAttributes { .. }, Some((handle, meta))) if meta.links == 1 => {
                describe(handle).ok()
            }
            _ => files::look_again(place),
        };
        let mut is_own = plan.touches.last().is_some_and(|touch| touch.is_own);
        if let Some(entry) = self.journal.table.entries.get_mut(place.path.bytes()) {
            // Or each build would save the large files of a cache that the session found.
            let is_made = match intent.act {
                Act::Create(_) => true,
                Act::RenameTo(_) => plan.touches[0].is_own,
                _ => false,
            };
            is_own |= is_made
                && entry.before.is_some_and(|old| old.size > LARGE_BYTES)
                && outputs.present.is_cached_file(intent.grant, &place.path);
            (entry.is_written, entry.is_own) = (is_written, is_own);
            entry.is_unsure = false;
        }
        if let Some(meta) = &left {
            if place.meta().is_none_or(|it| it.identity != meta.identity) {
                outputs.note_new(&place.path, meta.kind);
            }
            if meta.kind == Kind::Other && is_own {
                outputs.add_own(meta);
            }
        }
        self.journal.note(place, left);
        // Most new files are closed at once, and have no bytes to lose.
        if !matches!(intent.act, Act::Create(_) | Act::SetAttributes { .. }) {
            self.journal.table.keep_reader(&place.path);
        }
    }

    fn note_move(&mut self, outputs: &mut Outputs, from: &Target, to: &Target, plan: &CallPlan) {
        let table = &mut self.journal.table;
        if let Some(replaced) = table.entries.get_mut(to.path.bytes()) {
            replaced.left = None;
        }
        table.rename(&from.path, &to.path);
        let Some(meta) = from.meta() else {
            return;
        };
        outputs.note_new(&to.path, meta.kind);
        let now = files::look_again(to);
        let Some(entry) = table.entries.get_mut(to.path.bytes()) else {
            return;
        };
        // A rename sets the change time, which is part of the version that clients know.
        if files::is_same(entry.left.as_ref(), now.as_ref()) {
            entry.left = now;
        }
        // What takes the place of a file of the user's is the user's.
        if plan.touches.iter().any(|replaced| !replaced.is_own) {
            outputs.remove_own(meta);
            entry.is_own = false;
        }
    }

    /// Saves a file that the tree has open already. False if that must be tried again.
    pub fn adopt(&mut self, outputs: &mut Outputs, open: &OpenFile) -> bool {
        let reader = open.reader.as_deref();
        let name = reader.and_then(|file| files::name_within(file, &open.grant));
        let path = name.as_ref().unwrap_or(&open.path);
        let target = files::target_at(path).ok();
        let is_same = |it: &Target| it.meta().is_some_and(|meta| meta.identity == open.identity);
        let Some(target) = target.filter(is_same) else {
            return true;
        };
        let place = (&open.grant, &target);
        let Ok(mut touch) = Touch::new(&self.journal.table, outputs, place, open.is_own) else {
            return false;
        };
        touch.is_shared = open.is_shared;
        if let (Keep::Unsaved(_), Some(reader)) = (&touch.keep, &open.reader)
            && reader.as_ref().rewind().is_ok()
        {
            touch.keep = Keep::Bytes(reader.clone());
        }
        if matches!(touch.keep, Keep::Unsaved(_))
            || touch.bytes() > self.journal.budget.room()
            || self.journal.save(&open.grant, &touch).is_err()
        {
            return false;
        }
        if let Some(entry) = self.journal.table.entries.get_mut(path.bytes()) {
            (entry.is_written, entry.is_unsure) = (true, open.is_unsure);
            entry.reader.clone_from(&open.reader);
        }
        self.journal.note(&target, target.meta().copied());
        true
    }

    /// Takes the results of the files at or beneath `top`. Returns those that are still open.
    pub fn settle(
        &mut self,
        outputs: &mut Outputs,
        top: &AbsPath,
        if_open: IfOpen,
    ) -> Vec<OpenFile> {
        let table = &self.journal.table;
        let keys = match top.bytes().is_empty() {
            true => Vec::from_iter(table.unsettled.iter().cloned()),
            false => keys_within(&table.entries, top),
        };
        let mut open = Vec::new();
        for key in keys {
            if self.journal.table.unsettled.contains(&key) {
                open.extend(self.journal.settle(outputs, &key, if_open));
            }
        }
        let _ = self.journal.writer.flush();
        open.append(&mut self.journal.moved_away);
        if std::mem::take(&mut self.journal.saw_write) {
            self.note_activity();
        }
        open
    }

    pub fn is_due(&self, outputs: &mut Outputs) -> bool {
        let table = &self.journal.table;
        let Some((first, last)) = self.active else {
            return table.unsettled.is_empty();
        };
        if last.elapsed() < QUIET && first.elapsed() < LONGEST {
            return false;
        }
        let mut carried = 0;
        for key in &table.unsettled {
            if let Some(entry) = table.entries.get(key)
                && !outputs.is_output(&entry.grant, &path_of(key), entry.is_own)
            {
                carried += entry.left.map_or(0, |meta| meta.size);
            }
        }
        carried <= self.journal.budget.room() / CARRIED_SHARE
    }

    pub fn keep_alive(&mut self, syncs: bool) {
        if self.last_sync.elapsed() < SYNC_INTERVAL {
            return;
        }
        self.last_sync = Instant::now();
        let is_synced = self.journal.writer.length() == self.synced_length;
        if !self.journal.table.unsettled.is_empty() {
            let _ = self.journal.writer.alive();
        }
        if syncs && !is_synced {
            let _ = self.journal.writer.sync();
        }
        self.synced_length = self.journal.writer.length();
    }

    /// The paths that have left the table.
    pub fn take_changed(&mut self, outputs: &mut Outputs) -> Vec<ChangedPath> {
        let finished = std::mem::take(&mut self.journal.table.finished);
        if !finished.is_empty() {
            self.remains = true;
            outputs.present.forget(&AbsPath::root());
        }
        let mut all = Vec::with_capacity(finished.len());
        for (grant, mut changed) in finished {
            let kind = changed.after.or(changed.before).unwrap_or_default().kind;
            changed.ignored_folder = outputs.ignored_top(&grant, &changed.path, kind);
            all.push(changed);
        }
        all
    }
}

fn unrecorded(path: &AbsPath, error: &io::Error) -> Stop {
    let errno = match Errno::from_io_error(error) {
        Some(errno @ (Errno::NOSPC | Errno::DQUOT)) => errno,
        _ => Errno::IO,
    };
    let why = format!("it could not be saved for undo: {error}; the user can free some space");
    refuse(errno, path, &why)
}
