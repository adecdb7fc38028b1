//! Writes one change's steps and results, and keeps its table in step with them.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::AsFd;

use sha2::{Digest as _, Sha256};

use super::budget::Budget;
use super::files::{self, Writers};
use super::outputs::Outputs;
use super::plan::{Keep, Touch};
use super::table::{OpenFile, Original, PathState, Table, path_of};
use crate::gate::read_xattrs;
use crate::policy::AbsPath;
use crate::policy::path::RawPath;
use crate::run::handle::{describe, look};
use crate::run::target::Target;
use crate::state::hex;
use crate::undo::store::format::{Fingerprint, Found, State};
use crate::undo::store::open::OpenWriter;
use crate::wire::{Kind, Meta, Xattrs};

/// Up to this size a file is read in one piece, and its result keeps the bytes for merges.
const SMALL_BYTES: u64 = 256 * 1024;
/// Every tree waits while a file is hashed. A larger one is recognised by its size and time.
const MAX_HASHED_BYTES: u64 = 32 << 20;
/// How many files that may or may not be open are saved again in the next change.
const MAX_UNSURE: usize = 128;

/// What to do with a file that is still open for writing.
#[derive(Clone, Copy, PartialEq)]
pub enum IfOpen {
    Wait,
    /// Take its result all the same.
    Settle,
    /// The tree is gone, so the writer is another program.
    Conflict,
}

pub struct Journal {
    pub writer: OpenWriter,
    pub table: Table,
    pub budget: Budget,
    /// An open file has been written since this was last reset.
    pub saw_write: bool,
    /// Open files that another program has renamed, and that must be saved under their new names.
    pub moved_away: Vec<OpenFile>,
}

impl Journal {
    pub fn new(writer: OpenWriter, budget: Budget) -> Journal {
        Journal {
            writer,
            table: Table::default(),
            budget,
            saw_write: false,
            moved_away: Vec::new(),
        }
    }

    /// The target's entry, which is new if something else has changed the path since.
    pub fn entry(&mut self, grant: &AbsPath, target: &Target) -> &mut PathState {
        let key = target.path.bytes();
        if self.table.current(&target.path, target.meta()).is_none() {
            if self.table.unsettled.contains(key) {
                self.settle_replaced(&target.path);
            }
            self.table.finish(key);
        }
        let new = || PathState::new(grant.clone(), target.meta().copied());
        self.table.entries.entry(key.into()).or_insert_with(new)
    }

    /// Records what is at a path before a call changes it.
    pub fn save(&mut self, grant: &AbsPath, touch: &Touch) -> io::Result<()> {
        let (target, path) = (touch.target, &touch.target.path);
        if let Some(entry) = self.table.entries.get_mut(path.bytes()) {
            entry.xattrs = None;
        }
        if let Keep::Saved = touch.keep {
            if !self.table.unsettled.contains(path.bytes()) {
                self.writer.touched_again(path)?;
            } else if let Some(meta) = target.meta() {
                self.see(path.bytes(), meta);
            }
            return Ok(());
        }
        let earlier = self.entry(grant, target).original.take();
        let original = match (&touch.keep, earlier) {
            (Keep::SameBytes, Some(earlier)) => earlier,
            _ => Box::new(self.original(touch)?),
        };
        let step = self.writer.next_step();
        if let Keep::Output = touch.keep {
            self.writer.skipped(grant, path)?;
        } else {
            let (state, xattrs) = (original.state.clone(), original.xattrs.clone());
            self.writer.before(grant, path, state, xattrs)?;
        }
        if let Some(entry) = self.table.entries.get_mut(path.bytes()) {
            entry.step = Some(step);
            entry.original = Some(original);
            (entry.is_own, entry.is_shared) = (touch.is_own, touch.is_shared);
        }
        Ok(())
    }

    fn original(&mut self, touch: &Touch) -> io::Result<Original> {
        let mut original = Original {
            state: State::Absent,
            xattrs: None,
            meta: touch.target.meta().copied(),
        };
        let Some((handle, meta)) = &touch.target.found else {
            return Ok(original);
        };
        original.state = match (&touch.keep, meta.kind) {
            (Keep::Bytes(file), _) => {
                original.xattrs = Some(read_xattrs(file.as_fd())?);
                self.budget.renewed = None;
                let content = match meta.size {
                    ..=SMALL_BYTES => self.writer.save(&files::read_start(file, meta.size)?[..])?,
                    _ => self.writer.save(file.as_ref().take(meta.size))?,
                };
                State::Saved {
                    content,
                    mode: meta.mode,
                    group: meta.group,
                    modified: (meta.modified.seconds, meta.modified.nanos),
                }
            }
            (_, Kind::Folder) => {
                original.xattrs = folder_xattrs(touch.target);
                State::Folder { mode: meta.mode }
            }
            (_, Kind::Link) => State::Link {
                target: RawPath(rustix::fs::readlinkat(handle, c"", Vec::new())?.into()),
            },
            _ => State::Unsaved,
        };
        Ok(original)
    }

    /// The call that `touch` was saved for has not been made.
    pub fn take_back(&mut self, touch: &Touch) {
        match touch.keep {
            Keep::Saved => self.note(touch.target, touch.target.meta().copied()),
            _ => self.drop_step(&touch.target.path),
        }
    }

    /// The path is as its step saved it. On a full disk the step stays, and restores the same.
    fn drop_step(&mut self, path: &AbsPath) {
        self.table.unsettled.remove(path.bytes());
        let Some(entry) = self.table.entries.get_mut(path.bytes()) else {
            return;
        };
        (entry.is_written, entry.is_unsure, entry.reader) = (false, false, None);
        if let Some(step) = entry.step.take() {
            let _ = self.writer.void_step(step);
        }
        let is_saved = |it: &Original| matches!(it.state, State::Saved { .. });
        entry.original = entry.original.take().filter(|it| is_saved(it));
        if entry.original.is_none() && entry.moved_from.is_none() {
            self.table.entries.remove(path.bytes());
        }
    }

    /// Notes what a call has left at a saved path. Only a file's result has to wait.
    pub fn note(&mut self, target: &Target, left: Option<Meta>) {
        let path = &target.path;
        let Some(entry) = self.table.entries.get_mut(path.bytes()) else {
            return;
        };
        if entry.left.map(|it| it.identity) != left.map(|it| it.identity) {
            entry.reader = None;
        }
        entry.left = left;
        let original = entry.original.as_deref();
        let found = match left {
            None if original.is_some_and(|it| it.meta.is_none()) && entry.moved_from.is_none() => {
                return self.drop_step(path);
            }
            None => Found::Absent,
            Some(meta) => match meta.kind {
                Kind::File => {
                    self.table.unsettled.insert(path.bytes().into());
                    return;
                }
                Kind::Folder if original.is_some_and(|it| is_same_folder(it, target, &meta)) => {
                    return self.drop_step(path);
                }
                Kind::Folder => Found::Folder { mode: meta.mode },
                Kind::Link => Found::Link {
                    target: RawPath(files::link_text(target).unwrap_or_default()),
                },
                Kind::Other => Found::Other,
            },
        };
        entry.is_shared = false;
        self.write_result(path, found);
    }

    /// On a full disk the path stays without a result, as after a kill.
    fn write_result(&mut self, path: &AbsPath, found: Found) {
        let entry = self.table.entries.get_mut(path.bytes());
        let is_old = entry.as_ref().is_some_and(|entry| entry.before.is_some());
        let xattrs = match found {
            Found::Folder { .. } | Found::File { .. } | Found::Output { .. } if is_old => {
                files::xattrs(path)
            }
            _ => None,
        };
        let _ = self.writer.result(path, found, xattrs.clone());
        self.table.unsettled.remove(path.bytes());
        if let Some(entry) = entry {
            entry.xattrs = xattrs;
            entry.original = None;
            (entry.is_written, entry.is_unsure, entry.reader) = (false, false, None);
        }
    }

    /// Something else has moved, removed or replaced an unsettled file. Returns its new name, if
    /// its step has gone along.
    fn settle_replaced(&mut self, path: &AbsPath) -> Option<AbsPath> {
        let entry = self.table.entries.get(path.bytes())?;
        let reader = entry.reader.as_deref();
        let now = reader.and_then(|file| describe(file).ok());
        let saved = entry.original.as_ref().and_then(|it| it.meta.as_ref());
        // While it has a name anywhere, a writer can still destroy what the step has saved.
        let last = match entry.is_written {
            true => now.filter(|now| now.links == 0),
            false => entry.left,
        };
        if saved.is_some() && files::is_same(saved, last.as_ref()) {
            self.drop_step(path);
            return None;
        }
        let name = reader.and_then(|file| files::name_within(file, &entry.grant));
        if let (Some(name), Some(now)) = (name, now) {
            let open = entry.open_file(name.clone(), now.identity);
            if self.move_step(path, &open).is_some() {
                return Some(name);
            }
            self.moved_away.push(open);
        }
        self.write_result(path, Found::Shared);
        None
    }

    /// Records the saved bytes under the file's new name, if they are that file's own.
    fn move_step(&mut self, from: &AbsPath, to: &OpenFile) -> Option<()> {
        let entry = self.table.entries.get(from.bytes())?;
        let (old_step, original) = (entry.step?, entry.original.as_ref()?);
        if original.meta?.identity != to.identity
            || !matches!(original.state, State::Saved { .. })
            || entry.moved_from.is_some()
            || self.table.entries.contains_key(to.path.bytes())
        {
            return None;
        }
        let step = self.writer.next_step();
        let (state, xattrs) = (original.state.clone(), original.xattrs.clone());
        let written = self.writer.before(&to.grant, &to.path, state, xattrs);
        written.ok()?;
        let _ = self.writer.void_step(old_step);

        let mut entry = self.table.entries.remove(from.bytes())?;
        entry.step = Some(step);
        self.table.unsettled.remove(from.bytes());
        self.table.unsettled.insert(to.path.bytes().into());
        self.table.entries.insert(to.path.bytes().into(), entry);
        Some(())
    }

    /// Counts what has been written to an unsettled file, as far as its size shows.
    fn see(&mut self, key: &[u8], now: &Meta) {
        let entry = self.table.entries.get_mut(key);
        if let Some(earlier) = entry.and_then(|entry| entry.left.replace(*now)) {
            self.saw_write |= !files::is_same(Some(&earlier), Some(now));
            self.budget.used.written_bytes += now.size.saturating_sub(earlier.size);
        }
    }

    /// Takes an unsettled file's result. Returns it if the tree may still write to it.
    pub fn settle(
        &mut self,
        outputs: &mut Outputs,
        key: &[u8],
        if_open: IfOpen,
    ) -> Option<OpenFile> {
        let path = path_of(key);
        let (file, meta) = match files::open(&path) {
            Ok((file, meta)) => (Some(file), Ok(meta)),
            Err(_) => (None, look(&path)),
        };
        let left = self.table.entries.get(key)?.left?;
        let meta = match meta {
            Ok(meta) if meta.identity == left.identity => meta,
            // A folder above it is closed, so it is as it was last seen.
            Err(rustix::io::Errno::ACCESS | rustix::io::Errno::NAMETOOLONG) => left,
            _ => {
                let name = self.settle_replaced(&path)?;
                return self.settle(outputs, name.bytes(), if_open);
            }
        };
        self.see(key, &meta);

        let entry = self.table.entries.get_mut(key)?;
        let writers = match file.as_ref().or(entry.reader.as_deref()) {
            _ if !entry.is_written => Writers::None,
            Some(file) => files::writers(file),
            None => Writers::Unknown,
        };
        if writers != Writers::None && if_open == IfOpen::Wait {
            if writers == Writers::Some {
                self.table.keep_reader(&path);
            }
            return None;
        }
        let is_open = writers == Writers::Some;
        entry.is_shared |= is_open && if_open == IfOpen::Conflict;
        entry.is_own &= !entry.is_shared;
        let is_unsure = writers == Writers::Unknown
            && entry.reader.is_some()
            && self.table.unsettled.len() <= MAX_UNSURE;
        let open_file = (is_open || is_unsure).then(|| OpenFile {
            is_unsure,
            ..entry.open_file(path.clone(), meta.identity)
        });
        if entry.is_own {
            outputs.add_own(&meta);
        }
        match self.found(outputs, &path, file, &meta) {
            Some(found) => self.write_result(&path, found),
            None => self.drop_step(&path),
        }
        open_file
    }

    /// `None` if the file is as its step saved it.
    fn found(
        &mut self,
        outputs: &mut Outputs,
        path: &AbsPath,
        file: Option<File>,
        meta: &Meta,
    ) -> Option<Found> {
        let has_room = self.budget.room() > 64 * SMALL_BYTES;
        let entry = self.table.entries.get(path.bytes())?;
        let original = entry.original.as_deref();
        let is_output = outputs.is_output(&entry.grant, path, entry.is_own);
        let file = file.filter(|_| meta.size <= MAX_HASHED_BYTES && !is_output);
        let hashed = file.as_ref().and_then(|file| hash(file, meta.size).ok());
        let sha256 = hashed.as_ref().map(|(sha256, _)| sha256.as_str());
        if original.is_some_and(|it| is_same_file(it, file.as_ref(), meta, sha256)) {
            return None;
        }
        if entry.is_shared || entry.is_unsure {
            return Some(Found::Shared);
        }
        let Some((sha256, bytes)) = hashed else {
            return Some(Found::Output {
                length: meta.size,
                modified: (meta.modified.seconds, meta.modified.nanos),
            });
        };
        // Only a file that was there before can be merged.
        let bytes = bytes.filter(|_| has_room && entry.before.is_some());
        let mut content = bytes.and_then(|bytes| self.writer.save(&bytes[..]).ok());
        // Undo compares git's index by its entries, since `git status` rewrites the rest.
        if content.is_none()
            && has_room
            && path.name() == b"index"
            && path.above_git().is_some()
            && let Some(mut file) = file
            && file.rewind().is_ok()
        {
            content = self.writer.save(file.take(meta.size)).ok();
        }
        Some(Found::File {
            fingerprint: Fingerprint {
                length: meta.size,
                sha256: Some(sha256),
            },
            mode: meta.mode,
            content,
        })
    }
}

/// With the bytes, if they are few.
fn hash(file: &File, size: u64) -> io::Result<(String, Option<Vec<u8>>)> {
    let mut hasher = Sha256::new();
    let mut block = Vec::new();
    for start in (0..size).step_by(SMALL_BYTES as usize) {
        block = files::read_start(file, SMALL_BYTES.min(size - start))?;
        hasher.update(&block);
    }
    let bytes = (size <= SMALL_BYTES).then_some(block);
    Ok((hex(&hasher.finalize()), bytes))
}

fn folder_xattrs(target: &Target) -> Option<Xattrs> {
    let (handle, _) = target.found.as_ref()?;
    read_xattrs(files::reopen(handle).ok()?.as_fd()).ok()
}

fn is_same_folder(original: &Original, target: &Target, now: &Meta) -> bool {
    files::is_same(original.meta.as_ref(), Some(now)) && original.xattrs == folder_xattrs(target)
}

fn is_same_file(
    original: &Original,
    file: Option<&File>,
    now: &Meta,
    sha256: Option<&str>,
) -> bool {
    let Some(earlier) = &original.meta else {
        return false;
    };
    let (State::Saved { content, .. }, Some(file), Some(sha256)) = (&original.state, file, sha256)
    else {
        return files::is_same(Some(earlier), Some(now)) && earlier.changed == now.changed;
    };
    // Times can be too coarse to show a write.
    content.sha256 == sha256
        && (earlier.modified, earlier.mode, earlier.group) == (now.modified, now.mode, now.group)
        && original.xattrs == read_xattrs(file.as_fd()).ok()
}
