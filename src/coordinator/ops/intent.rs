//! The gate before every change: the user's approval where it is needed, then the record of what is to come.

use std::fmt::Write;
use std::rc::Rc;

use sha2::{Digest as _, Sha256};

use super::Call;
use super::step::Step;
use crate::coordinator::prompts::{Question, Subject, Verdict};
use crate::coordinator::{Code, Error, Result};
use crate::policy::{AbsPath, ChangeKinds};
use crate::state::audit::writer::LogEntry;
use crate::state::hex;
use crate::state::lock_file::{Key, Sharing};
use crate::state::undo::format::{Begin, Record, change_id};
use crate::state::undo::writer::Position;
use crate::util::timestamp;
use crate::wire::{Digest, Kind, Meta, TreeEntry, digest};

/// A change that is about to be made.
pub(super) struct Intent {
    verb: &'static str,
    pub kinds: ChangeKinds,
    paths: Vec<AbsPath>,
    /// Everything that makes two calls the same: an approval covers only this.
    identity: Sha256,
    diff: String,
    hashes: (Option<Digest>, Option<Digest>),
    pub written: u64,
    pub deleted: usize,
    /// How much undo must save.
    to_save: u64,
    unsaved: Option<String>,
    pub is_undo: bool,
    /// The paths in which no other change may be under way meanwhile.
    pub exclusive: Vec<AbsPath>,
}

/// The change that a call is making.
pub(super) struct OpenChange {
    pub number: u64,
    pub next_step: u64,
    /// Steps that were, or may have been, made.
    pub made: usize,
    /// The user agreed to lose what cannot be saved.
    pub may_lose: bool,
    /// What must be on disk before the next step: a length of the log, and one of the undo store.
    pub due: (u64, Position),
}

pub(super) fn unrecorded(error: std::io::Error) -> Error {
    let advice = match error.kind() {
        std::io::ErrorKind::NotFound => "the user must restart the session",
        _ => "the user must make room in grantfs's state folder",
    };
    Code::Io.because(format!(
        "the change was refused, because it could not be recorded for audit and undo ({error}); {advice}"
    ))
}

impl Intent {
    pub fn new(verb: &'static str, kinds: ChangeKinds, paths: Vec<AbsPath>) -> Intent {
        let mut identity = Sha256::new_with_prefix(verb);
        paths
            .iter()
            .for_each(|path| identity.update([path.bytes(), b"\0"].concat()));
        let (diff, hashes) = (String::new(), (None, None));
        Intent {
            verb,
            kinds,
            paths,
            identity,
            diff,
            hashes,
            written: 0,
            deleted: 0,
            to_save: 0,
            unsaved: None,
            is_undo: false,
            exclusive: Vec::new(),
        }
    }

    /// Writes and new folders, from what their workers staged.
    pub fn of_steps(verb: &'static str, steps: &[&Step]) -> Intent {
        let mut intent = Intent::new(
            verb,
            ChangeKinds::NONE,
            steps.iter().map(|step| step.at.path().clone()).collect(),
        );
        for step in steps {
            let (staged, lost) = (&step.staged, step.lost_range());
            intent.kinds = intent.kinds.with(if lost.is_empty() {
                ChangeKinds::ADD
            } else {
                ChangeKinds::OVERWRITE
            });
            intent.written = intent.written.saturating_add(staged.length);
            intent.to_save = intent.to_save.saturating_add(lost.end - lost.start);
            intent.depends_on(staged.before.as_ref());
            for position in [lost.start, lost.end, step.offset()] {
                intent.identity.update(position.to_le_bytes());
            }
            intent.identity.update(staged.digest.unwrap_or_default());
            if let Some(diff) = &step.diff {
                let _ = write!(intent.diff, "--- {}\n{diff}", step.at.path());
            }
        }
        if let [only] = steps {
            intent.hashes = (
                only.staged.old_bytes.as_ref().map(|bytes| digest(bytes)),
                only.staged.digest,
            );
        }
        intent
    }

    pub fn depends_on(&mut self, meta: Option<&Meta>) {
        self.identity
            .update(meta.map_or(0, |meta| meta.version().number()).to_le_bytes());
    }

    pub fn names(&mut self, change: &str) {
        self.identity.update(change);
    }

    pub fn saves(&mut self, bytes: u64) {
        self.to_save = self.to_save.saturating_add(bytes);
    }

    /// Adds a line to what the user is shown.
    pub fn shows(&mut self, line: std::fmt::Arguments) {
        let _ = writeln!(self.diff, "{line}");
    }

    /// The change removes these entries beneath `top`.
    pub fn loses(&mut self, top: &AbsPath, entries: &[TreeEntry]) {
        for entry in entries {
            self.identity.update([entry.path.bytes(), b"\0"].concat());
            self.depends_on(Some(&entry.meta));
            self.shows(format_args!("-{}", top.join(&entry.path)));
            match entry.meta.kind {
                Kind::File if entry.readable => {
                    self.to_save = self.to_save.saturating_add(entry.meta.size)
                }
                Kind::File => {
                    self.unsaved = Some(format!("{} cannot be read", top.join(&entry.path)))
                }
                Kind::Other => {
                    self.unsaved = Some(format!(
                        "{} is a FIFO, socket or device",
                        top.join(&entry.path)
                    ))
                }
                Kind::Folder | Kind::Link => {}
            }
        }
    }
}

impl Call {
    /// Nothing may be committed before this has succeeded. It may be called again as a change takes shape.
    /// Returns whether the user was needed, in which case only the versions that they saw may be changed.
    pub(super) async fn begin(&self, mut intent: Intent) -> Result<bool> {
        let session = self.session;
        if intent.to_save > session.journal.room() {
            intent.unsaved = Some("it is too large for the undo store".into());
        }
        let needs_user = !self.is_the_user
            && (intent.unsaved.is_some() || session.policy.settings.ask.has_any(intent.kinds));
        session.check_records().map_err(unrecorded)?;
        let approval = if needs_user {
            self.approval(&mut intent)?
        } else {
            None
        };
        let keys = match intent.exclusive.is_empty() {
            true => Key::of_paths(&intent.paths, Sharing::Shared),
            false => Key::of_paths(&intent.exclusive, Sharing::Exclusive),
        };
        self.lock_keys(&keys).await?;
        if !self.is_the_user {
            session.admit_deleting(intent.deleted)?;
            session.admit_writing(intent.written)?;
        }
        // Only now is the answer used up: a refusal above has not cost the user's approval.
        if let Some((question, key)) = approval {
            question.take_verdict();
            self.approved.borrow_mut().push(key);
        }
        self.bytes.set(intent.written);
        self.record_intent(&intent).map_err(unrecorded)?;
        Ok(needs_user)
    }

    /// Comes before a file's own lock, which a move or an undo may be waiting for with the path's.
    pub(super) async fn lock_for_writing(&self, paths: &[AbsPath]) -> Result<()> {
        self.lock_keys(&Key::of_paths(paths, Sharing::Shared)).await
    }

    /// Keeps the locks until the call ends, or waits for the user.
    pub(super) async fn lock_keys(&self, keys: &[(Key, Sharing)]) -> Result<()> {
        // With the first of them, or an undo of this session and this call could wait for each other.
        let keys = &[keys, &[(Key::session(&self.session.id), Sharing::Shared)]].concat();
        let mut pauses = super::call::lock_pauses(crate::coordinator::grants::Dialect::Tools);
        while !self
            .path_locks
            .borrow_mut()
            .try_lock(keys)
            .map_err(unrecorded)?
        {
            let busy = "a move, a copy, a delete or an undo is under way there; try again shortly";
            let pause = pauses.next().ok_or_else(|| {
                Code::Locked
                    .because(busy)
                    .with("lockedBy", "another_process")
            })?;
            self.unless_cancelled(tokio::time::sleep(pause)).await?;
        }
        Ok(())
    }

    fn approval(&self, intent: &mut Intent) -> Result<Option<(Rc<Question>, Digest)>> {
        let key: Digest = intent
            .identity
            .clone()
            .chain_update([u8::from(intent.unsaved.is_some())])
            .finalize()
            .into();
        if self.approved.borrow().contains(&key) {
            return Ok(None);
        }
        let diff = Some(std::mem::take(&mut intent.diff)).filter(|diff| !diff.is_empty());
        let subject = Subject::Change {
            verb: intent.verb,
            diff,
            unsaved: intent.unsaved.clone(),
        };
        let question = self.session.question(key, intent.paths.clone(), subject)?;
        match question.verdict() {
            Some(Verdict::Approved) => Ok(Some((question, key))),
            Some(Verdict::Declined) => {
                question.take_verdict();
                Err(Code::Denied.because(format!(
                    "the user declined to {}; do not try it another way",
                    question.headline()
                )))
            }
            None => Err(question.pending()),
        }
    }

    fn record_intent(&self, intent: &Intent) -> std::io::Result<()> {
        let (session, mut change) = (self.session, self.change.borrow_mut());
        let number = change
            .as_ref()
            .map_or_else(|| session.journal.next_change(), |open| open.number);
        let paths = &intent.paths[..intent.paths.len().min(128)];
        if change.is_none() {
            let time = timestamp(jiff::Timestamp::now());
            let begin = Begin {
                time,
                verb: intent.verb.into(),
                paths: paths.into(),
                is_undo: intent.is_undo,
            };
            session.journal.write(number, Record::Begin(begin))?;
        }
        let logged = session.audit.require(&LogEntry {
            id: Some(&change_id(&session.id, number)),
            paths,
            bytes: Some(intent.written).filter(|bytes| *bytes > 0),
            count: Some(intent.deleted as u64).filter(|count| *count > 0),
            before: intent.hashes.0.map(|hash| hex(&hash)),
            after: intent.hashes.1.map(|hash| hex(&hash)),
            detail: intent.unsaved.as_deref(),
            ..LogEntry::of("intent", intent.verb)
        })?;
        let open = change.get_or_insert(OpenChange {
            number,
            next_step: 0,
            made: 0,
            may_lose: false,
            due: Default::default(),
        });
        open.may_lose = intent.unsaved.is_some();
        open.due = (logged, session.journal.position());
        Ok(())
    }

    pub(super) fn end_change(&self, remains: bool) {
        if let Some(open) = &*self.change.borrow() {
            // Without this line, undo looks at the files to see how far the change got.
            let _ = self
                .session
                .journal
                .write(open.number, Record::End(remains && open.made > 0));
        }
    }
}
