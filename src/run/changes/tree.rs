//! One tree's changes, and what it asks the coordinator about them.

use std::fs::File;
use std::io::Read;
use std::time::Instant;

use rustix::io::Errno;

use super::approvals::{Approvals, Verdict};
use super::budget::{Asking, Budget};
use super::change::Change;
use super::intent::{Intent, refuse};
use super::journal::{IfOpen, Journal};
use super::observer::Observer;
use super::outputs::Outputs;
use super::plan::{CallPlan, Keep};
use super::table::OpenFile;
use crate::config::Policy;
use crate::policy::AbsPath;
use crate::run::target::Stop;
use crate::undo::store::format::{Time, time_of};
use crate::undo::store::open::OpenWriter;
use crate::wire::supervisor::{Allowance, FromSupervisor, HOST, TreeId};

const MAX_LABEL_BYTES: u64 = 1000;
const PATHS_PER_MESSAGE: usize = 64;

/// A yes holds the change's number, the file for its records, and its allowance.
pub type Opening = Result<(u64, File, Allowance), String>;
pub type Outbox = Vec<FromSupervisor>;

#[derive(Default)]
pub struct TreeChanges {
    id: TreeId,
    /// With one, all that the tree does is one change.
    command: Option<String>,
    /// That of the latest change.
    label: String,
    opening: Asking,
    /// A call waits for the change that is being opened.
    is_for_call: bool,
    pub change: Option<Change>,
    pub approvals: Approvals,
    pub observer: Option<Box<dyn Observer>>,
    /// Files that are open for writing, and that no change holds yet.
    pub carried: Vec<OpenFile>,
    /// When the last change let go of them.
    carried_since: Option<Time>,
}

impl TreeChanges {
    pub fn new(id: TreeId, command: Option<String>) -> TreeChanges {
        TreeChanges {
            id,
            command,
            ..TreeChanges::default()
        }
    }

    fn command_of(&self, thread: i32) -> String {
        self.command.clone().unwrap_or_else(|| command_line(thread))
    }

    /// Returns once a change is open.
    pub fn open(&mut self, intent: &Intent, outbox: &mut Outbox) -> Result<&mut Change, Stop> {
        let path = &intent.target.path;
        if self.change.is_none() && self.opening.start() {
            self.label = self.command_of(intent.thread);
            self.is_for_call = true;
            self.send_open(path.clone(), outbox);
        }
        match (&mut self.change, self.opening.refusal()) {
            (Some(change), _) => Ok(change),
            (None, Some(reason)) => Err(refuse(Errno::ACCESS, path, reason)),
            (None, None) => Err(Stop::Retry),
        }
    }

    fn send_open(&self, path: AbsPath, outbox: &mut Outbox) {
        outbox.push(FromSupervisor::Open {
            tree: self.id,
            command: self.label.clone(),
            path,
        });
    }

    pub fn opened(&mut self, outputs: &mut Outputs, answer: Opening) {
        let journal = answer.and_then(|(number, file, allowance)| {
            let writer = OpenWriter::new(number, file).map_err(|error| error.to_string())?;
            Ok(Journal::new(writer, Budget::new(allowance, &self.opening)))
        });
        let mut change = match journal {
            Ok(journal) => Change::new(journal),
            Err(reason) => {
                self.opening = Asking::Refused(reason, Instant::now());
                return;
            }
        };
        if self.is_for_call {
            change.note_activity();
        }
        // What was written between the two changes counts as this one's.
        change.journal.writer.date_back(self.carried_since.take());
        self.carried.retain(|open| !change.adopt(outputs, open));
        change.journal.writer.date_back(None);
        self.opening = Asking::None;
        self.change = Some(change);
    }

    /// Checks the plan against the allowance, and gets the approval that it needs.
    pub fn authorize(
        &mut self,
        policy: &Policy,
        (intent, plan): (&Intent, &mut CallPlan),
        outbox: &mut Outbox,
    ) -> Result<(), Stop> {
        let path = &intent.target.path;
        let id = self.id;
        let journal = &mut self.open(intent, outbox)?.journal;
        let bytes: u64 = plan.touches.iter().map(|touch| touch.bytes()).sum();
        let is_too_large = bytes > journal.budget.room();
        let budget = &mut journal.budget;
        if is_too_large && !budget.is_fresh() || plan.is_deletion && !budget.may_delete() {
            if budget.count.start() {
                let used = budget.report(journal.writer.length());
                outbox.push(FromSupervisor::Count(id, used));
            }
            let refusal = budget.count.refusal();
            return Err(refusal.map_or(Stop::Retry, |why| refuse(Errno::ACCESS, path, why)));
        }
        let mut unsaved = None;
        for touch in &mut plan.touches {
            if is_too_large && touch.bytes() > 0 {
                touch.keep = Keep::Unsaved("it is too large for the undo store");
            }
            if let Keep::Unsaved(why) = touch.keep {
                unsaved = Some(why);
            }
        }
        let held = policy.settings.ask.intersection(plan.kinds);
        let approvals = &mut self.approvals;
        match approvals.check(intent.grant, plan.kinds, held, unsaved) {
            Verdict::Yes => Ok(()),
            Verdict::No(reason) => Err(refuse(Errno::ACCESS, path, &reason)),
            Verdict::Pending => Err(Stop::Wait),
            Verdict::New(question) => {
                outbox.push(FromSupervisor::Ask {
                    tree: id,
                    question,
                    command: self.command_of(intent.thread),
                    path: path.clone(),
                });
                Err(Stop::Wait)
            }
        }
    }

    pub fn observe(&mut self, path: &AbsPath) {
        if let Some(observer) = &mut self.observer {
            observer.before(path);
        }
    }

    pub fn is_writing(&self, path: &AbsPath) -> bool {
        let table = self.change.as_ref().map(|change| &change.journal.table);
        table.is_some_and(|table| table.is_written(path))
            || self.carried.iter().any(|open| open.path == *path)
    }

    pub fn adopt_carried(&mut self, outputs: &mut Outputs) {
        if let Some(change) = &mut self.change {
            self.carried.retain(|open| !change.adopt(outputs, open));
        }
    }

    pub fn tick(&mut self, policy: &Policy, outputs: &mut Outputs, outbox: &mut Outbox) {
        self.adopt_carried(outputs);
        if let Some(change) = &mut self.change {
            let moved = change.settle(outputs, &AbsPath::root(), IfOpen::Wait);
            self.carried.extend(moved);
            change.keep_alive(policy.sync);
            let may_end = self.command.is_none()
                && self.carried.is_empty()
                && !self.approvals.is_pending()
                && !matches!(change.journal.budget.count, Asking::Sent(_));
            if may_end && change.is_due(outputs) {
                self.carry_over(policy, outputs, outbox);
            }
        }
        self.report(outputs, outbox);
        if let (None, Some(open)) = (&self.change, self.carried.first())
            && self.opening.start()
        {
            self.is_for_call = false;
            self.send_open(open.path.clone(), outbox);
        }
    }

    /// Ends a change that only holds files left open, so that a call's gets its own label.
    pub fn end_idle_change(&mut self, policy: &Policy, outputs: &mut Outputs, outbox: &mut Outbox) {
        if self.change.as_ref().is_some_and(Change::is_idle) && self.carried.is_empty() {
            self.carry_over(policy, outputs, outbox);
        }
    }

    /// Ends the change, and leaves the files that are still open to the next.
    fn carry_over(&mut self, policy: &Policy, outputs: &mut Outputs, outbox: &mut Outbox) {
        if let Some(change) = &mut self.change {
            self.carried_since = Some(time_of(jiff::Timestamp::now()));
            self.carried = change.settle(outputs, &AbsPath::root(), IfOpen::Settle);
        }
        self.close(policy, outputs, outbox);
    }

    fn report(&mut self, outputs: &mut Outputs, outbox: &mut Outbox) {
        let Some(change) = &mut self.change else {
            return;
        };
        for some in change.take_changed(outputs).chunks(PATHS_PER_MESSAGE) {
            outbox.push(FromSupervisor::Changed(self.id, some.into()));
        }
    }

    /// Every file of the change has been settled.
    pub fn close(&mut self, policy: &Policy, outputs: &mut Outputs, outbox: &mut Outbox) {
        if let Some(change) = &mut self.change {
            change.journal.table.finish_settled();
        }
        self.report(outputs, outbox);
        let Some(mut change) = self.change.take() else {
            return;
        };
        let notes = self.observer.as_mut().map(|it| it.finish(policy));
        for mut note in notes.into_iter().flatten().filter(|_| change.remains) {
            // On a full disk, the reply and the log still have it.
            let _ = change.journal.writer.git(note.clone());
            note.account.clear();
            outbox.push(FromSupervisor::Git(self.id, note));
        }
        let _ = change.journal.writer.flush();
        if policy.sync && change.remains {
            let _ = change.journal.writer.sync();
        }
        outbox.push(FromSupervisor::Closed {
            tree: self.id,
            used: change.journal.budget.report(change.journal.writer.length()),
            remains: change.remains,
        });
        self.approvals.end_change(self.id != HOST);
        outputs.forget_rules();
    }
}

fn command_line(thread: i32) -> String {
    let mut bytes = Vec::new();
    if let Ok(file) = File::open(format!("/proc/{thread}/cmdline")) {
        let _ = file.take(MAX_LABEL_BYTES).read_to_end(&mut bytes);
    }
    let words = String::from_utf8_lossy(&bytes).replace('\0', " ");
    words.trim_end().into()
}
