//! The file of an open-ended change: its writer, and how its records become steps.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::atomic::{AtomicU64, Ordering};

use sha2::{Digest as _, Sha256};

use super::format::{
    Effect, Found, Held, OWN_FILE, PathResult, Record, RecordedStep, Saved, State, Time, encode,
    time_of,
};
use crate::policy::AbsPath;
use crate::state::hex;
use crate::wire::Xattrs;
use crate::wire::supervisor::GitNote;

const BLOCK_BYTES: u64 = 1 << 20;

static WRITTEN: AtomicU64 = AtomicU64::new(0);

/// The bytes that all of this process's writers have added. Their changes share the store's room.
pub fn total_written() -> u64 {
    WRITTEN.load(Ordering::Relaxed)
}

/// It blocks, and uses nothing but the file that `UndoWriter::open_change` returned. A record
/// other than a result survives a kill once its call returns, and a power cut after `sync`. Paths
/// are as they are at the time of the call.
pub struct OpenWriter {
    file: File,
    change: u64,
    length: u64,
    /// Results, which go out with the next other record or `flush`.
    held_back: Vec<u8>,
    next_step: u64,
    last_time: Time,
    earlier_time: Option<Time>,
    /// Half a record could not be taken back, so nothing after it could be read.
    is_broken: bool,
}

impl OpenWriter {
    pub fn new(change: u64, file: File) -> io::Result<OpenWriter> {
        Ok(OpenWriter {
            length: file.metadata()?.len(),
            file,
            change,
            held_back: Vec::new(),
            next_step: 0,
            last_time: 0,
            earlier_time: None,
            is_broken: false,
        })
    }

    /// Copies `source` to its end, for a `State::Saved` or a `Found::File`.
    pub fn save(&mut self, mut source: impl Read) -> io::Result<Saved> {
        let mut hasher = Sha256::new();
        let mut pieces = Vec::new();
        let mut block = Vec::new();
        while source.by_ref().take(BLOCK_BYTES).read_to_end(&mut block)? > 0 {
            hasher.update(&block);
            let length = block.len() as u64;
            let mut record = encode(self.change, Record::Data(length))?;
            record.append(&mut block);
            self.append(&record)?;
            let segment = OWN_FILE | self.change as u32;
            pieces.push((segment, self.length - length, length as u32));
        }
        let sha256 = hex(&hasher.finalize());
        Ok(Saved { sha256, pieces })
    }

    /// Call it before the first touch of a path. A move takes this record along, so the name that
    /// it frees needs a new one.
    pub fn before(
        &mut self,
        grant: &AbsPath,
        path: &AbsPath,
        before: State,
        xattrs: Option<Xattrs>,
    ) -> io::Result<()> {
        let mut step = self.step(grant, path, first_touch(before));
        step.xattrs = xattrs;
        self.write(Record::Step(step))
    }

    /// In place of `before`, for an output whose bytes are not kept.
    pub fn skipped(&mut self, grant: &AbsPath, path: &AbsPath) -> io::Result<()> {
        let step = self.step(grant, path, first_touch(State::Unsaved));
        self.write(Record::Skipped(step))
    }

    /// Call it before the rename, and after `before` for what that would replace.
    pub fn moved(&mut self, grant: &AbsPath, from: &AbsPath, to: &AbsPath) -> io::Result<()> {
        let effect = Effect::Move {
            to: to.clone(),
            version: String::new(),
        };
        let step = self.step(grant, from, effect);
        self.write(Record::Step(step))
    }

    /// The call that the last `before`, `skipped` or `moved` announced has failed.
    pub fn void(&mut self) -> io::Result<()> {
        match self.next_step.checked_sub(1) {
            Some(index) => self.void_step(index),
            None => Ok(()),
        }
    }

    /// The index that the next `before`, `skipped` or `moved` gets.
    pub fn next_step(&self) -> u64 {
        self.next_step
    }

    /// The path has no result, and is as that step found it.
    pub fn void_step(&mut self, index: u64) -> io::Result<()> {
        self.write(Record::Void(index))
    }

    /// Gives the following steps an earlier time, or with `None` their own again. It is for a
    /// change's first steps, whose files could be written before it began.
    pub fn date_back(&mut self, time: Option<Time>) {
        self.earlier_time = time;
    }

    /// A path's last result is final, unless `touched_again` follows it. Call `flush` soon.
    pub fn result(
        &mut self,
        path: &AbsPath,
        found: Found,
        xattrs: Option<Xattrs>,
    ) -> io::Result<()> {
        let (time, path) = (self.now(), path.clone());
        let result = Record::Result(PathResult {
            time,
            path,
            found,
            xattrs,
        });
        self.held_back.extend(encode(self.change, result)?);
        Ok(())
    }

    /// Call it before a path that has a result is altered again, in case the session is killed.
    pub fn touched_again(&mut self, path: &AbsPath) -> io::Result<()> {
        self.write(Record::Again(path.clone()))
    }

    /// Call it at least once a second: after a kill, what changed later is not this change's work.
    pub fn alive(&mut self) -> io::Result<()> {
        let time = self.now();
        self.write(Record::Alive(time))
    }

    pub fn git(&mut self, note: GitNote) -> io::Result<()> {
        self.write(Record::Git(note))
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.append(&[])
    }

    pub fn sync(&mut self) -> io::Result<()> {
        let flushed = self.flush();
        self.file.sync_data().and(flushed)
    }

    /// The caller keeps this within the store's room.
    pub fn length(&self) -> u64 {
        self.length
    }

    /// Later than every record so far, even if the clock is set back.
    fn now(&mut self) -> Time {
        self.last_time = time_of(jiff::Timestamp::now()).max(self.last_time + 1);
        self.last_time
    }

    fn step(&mut self, grant: &AbsPath, path: &AbsPath, effect: Effect) -> Box<RecordedStep> {
        let mut step = RecordedStep::new(self.next_step, grant.clone(), path.clone(), effect);
        step.time = self.earlier_time.unwrap_or_else(|| self.now());
        self.next_step += 1;
        Box::new(step)
    }

    fn write(&mut self, record: Record) -> io::Result<()> {
        self.append(&encode(self.change, record)?)
    }

    /// On a full disk the file stays as it was.
    fn append(&mut self, record: &[u8]) -> io::Result<()> {
        if self.is_broken {
            self.file.set_len(self.length)?;
            self.is_broken = false;
        }
        let results = self.held_back.len();
        self.held_back.extend_from_slice(record);
        if let Err(error) = self.file.write_all(&self.held_back) {
            self.held_back.truncate(results);
            self.is_broken = self.file.set_len(self.length).is_err();
            return Err(error);
        }
        self.length += self.held_back.len() as u64;
        WRITTEN.fetch_add(self.held_back.len() as u64, Ordering::Relaxed);
        self.held_back.clear();
        Ok(())
    }
}

fn first_touch(before: State) -> Effect {
    Effect::Set {
        before,
        after: State::Unsaved,
    }
}

/// The steps and results of an open-ended change, from the records read so far.
#[derive(Default)]
pub(super) struct OpenSteps {
    pub steps: Vec<RecordedStep>,
    pub results: Vec<PathResult>,
    pub git: Vec<GitNote>,
    pub last_record: Time,
    /// For each held path, as it is named now, its place in `steps`.
    held: BTreeMap<Vec<u8>, usize>,
}

/// With the slash, a path's key starts exactly the keys of what it covers.
fn key(path: &AbsPath) -> Vec<u8> {
    [path.bytes(), b"/"].concat()
}

impl OpenSteps {
    /// Leave out the steps that are void.
    pub fn add(&mut self, record: Record) {
        match record {
            Record::Step(step) => self.add_step(*step, false),
            Record::Skipped(step) => self.add_step(*step, true),
            Record::Result(result) => self.add_result(result),
            Record::Again(path) => {
                if let Some(&index) = self.held.get(&key(&path)) {
                    settle(&mut self.steps[index], State::Unsaved, None);
                }
            }
            Record::Git(note) => self.git.push(note),
            Record::Alive(time) => self.last_record = time,
            _ => {}
        }
    }

    fn add_step(&mut self, mut step: RecordedStep, is_skipped: bool) {
        self.last_record = step.time;
        if let Effect::Move { to, .. } = &step.effect {
            let moved = self.take_held(&step.path);
            for (_, replaced) in self.take_held(to) {
                settle(&mut self.steps[replaced], State::Absent, Some(step.time));
            }
            for (rest, index) in moved {
                self.held.insert([key(to), rest].concat(), index);
            }
        } else {
            step.held = Some(Held {
                until: None,
                is_skipped,
            });
            // A path that is saved twice was held by the first step until now.
            if let Some(earlier) = self.held.insert(key(&step.path), self.steps.len())
                && let Some(held) = &mut self.steps[earlier].held
            {
                held.until.get_or_insert(step.time);
            }
        }
        self.steps.push(step);
    }

    fn add_result(&mut self, result: PathResult) {
        self.last_record = result.time;
        if let Some(&index) = self.held.get(&key(&result.path)) {
            let step = &mut self.steps[index];
            settle(step, result.found.summed_up(), Some(result.time));
            step.new_xattrs.clone_from(&result.xattrs);
            if let Found::File { content, .. } = &result.found {
                step.written.clone_from(content);
            }
        }
        self.results.push(result);
    }

    /// Removes what is held at or beneath `top`, and returns it with the rest of each key.
    fn take_held(&mut self, top: &AbsPath) -> Vec<(Vec<u8>, usize)> {
        let start = key(top);
        let end = [top.bytes(), &[b'/' + 1]].concat();
        let taken = self.held.extract_if(start.clone()..end, |_, _| true);
        Vec::from_iter(taken.map(|(key, index)| (key[start.len()..].into(), index)))
    }
}

fn settle(step: &mut RecordedStep, state: State, until: Option<Time>) {
    (step.written, step.new_xattrs) = (None, None);
    if let (Effect::Set { after, .. }, Some(held)) = (&mut step.effect, &mut step.held) {
        *after = state;
        held.until = until;
    }
}
