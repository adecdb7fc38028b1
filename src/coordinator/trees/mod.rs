//! What the coordinator knows of each command, and of the wrapped host.

mod changed;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use tokio::sync::{Mutex, Notify, Semaphore};
use tokio_util::sync::CancellationToken;

pub use changed::Changed;

use super::clients::Client;
use super::prompts::{PromptOptions, Question};
use crate::policy::AbsPath;
use crate::policy::hosts::Endpoint;
use crate::state::lock_file::LockFile;
use crate::wire::command::Ending;
use crate::wire::supervisor::{self, HOST, Output, TreeId};

/// Further calls wait for their turn.
const MAX_FOREGROUND: usize = 32;
/// Of the background commands that have ended, so many can still be read.
const MAX_ENDED: usize = 64;

/// How a command was started.
pub struct Command {
    pub id: String,
    pub text: String,
    pub working_folder: AbsPath,
    /// The granted folder that holds it.
    pub top: AbsPath,
    pub is_background: bool,
    pub kept_bytes: usize,
    /// How often access had been taken away by then.
    pub withdrawals: usize,
}

pub struct OpenChange {
    pub number: u64,
    pub id: String,
    /// Tells `grantfs undo` that the session has such a change.
    pub _lock: LockFile,
}

/// A question that some of a tree's calls wait for.
pub struct Asked {
    pub about: supervisor::Question,
    pub question: Rc<Question>,
}

#[derive(Default)]
pub struct TreeState {
    pub number: TreeId,
    pub client: Client,
    /// `None` for the host.
    pub command: Option<Command>,
    pub is_opening: Cell<bool>,
    pub change: RefCell<Option<OpenChange>>,
    pub asked: RefCell<Vec<Asked>>,
    pub has_asked: Notify,
    /// How the call of a foreground command shows a question about a host.
    pub prompt: PromptOptions,
    /// Advice for its next reply.
    pub refused_hosts: RefCell<BTreeMap<Endpoint, String>>,
    /// Its questions stay open when it ends, for a repeated call.
    pub leaves_questions: Cell<bool>,
    /// The yeses that a foreground command has used.
    pub approvals: RefCell<Vec<Rc<Question>>>,
    /// What a command has changed since its last reply.
    pub changed: RefCell<Changed>,
    /// Held from a `Read` to its `Output`.
    pub reading: Mutex<()>,
    pub output: RefCell<Option<Output>>,
    pub has_output: Notify,
    /// What it printed last.
    pub last_output: RefCell<Output>,
    /// The error is why it did not start, or why nothing more is known.
    pub ending: RefCell<Option<Result<Ending, String>>>,
    pub ended: CancellationToken,
}

impl TreeState {
    pub fn is_running(&self) -> bool {
        !self.ended.is_cancelled()
    }

    pub fn is_background(&self) -> bool {
        self.command.as_ref().is_some_and(|it| it.is_background)
    }

    pub fn is_foreground(&self) -> bool {
        self.command.as_ref().is_some_and(|it| !it.is_background)
    }

    /// The oldest that the user has not answered.
    pub fn open_question(&self) -> Option<Rc<Question>> {
        let asked = self.asked.borrow();
        let open = asked.iter().find(|asked| asked.question.is_open())?;
        Some(Rc::clone(&open.question))
    }
}

/// Those that run, and the latest background commands that have ended.
pub struct Trees {
    all: RefCell<BTreeMap<TreeId, Rc<TreeState>>>,
    last_number: Cell<TreeId>,
    pub foreground: Semaphore,
    /// The supervisor has gone, or the session is ending, so no tree can start.
    pub is_closed: Cell<bool>,
}

impl Trees {
    pub fn new() -> Trees {
        Trees {
            all: RefCell::default(),
            last_number: Cell::new(HOST),
            foreground: Semaphore::new(MAX_FOREGROUND),
            is_closed: Cell::new(false),
        }
    }

    pub fn next_number(&self) -> TreeId {
        self.last_number.replace(self.last_number.get() + 1) + 1
    }

    pub fn add(&self, tree: TreeState) -> Rc<TreeState> {
        let mut all = self.all.borrow_mut();
        let ended = all.values().rev().filter(|tree| !tree.is_running());
        let forgotten = Vec::from_iter(ended.skip(MAX_ENDED).map(|tree| tree.number));
        all.retain(|number, _| !forgotten.contains(number));
        let tree = Rc::new(tree);
        all.insert(tree.number, Rc::clone(&tree));
        tree
    }

    pub fn remove(&self, number: TreeId) {
        self.all.borrow_mut().remove(&number);
    }

    pub fn all(&self) -> Vec<Rc<TreeState>> {
        self.all.borrow().values().cloned().collect()
    }

    pub fn running(&self, number: TreeId) -> Option<Rc<TreeState>> {
        let all = self.all.borrow();
        all.get(&number).filter(|tree| tree.is_running()).cloned()
    }

    /// The tree that is still making this change.
    pub fn making(&self, change: u64) -> Option<Rc<TreeState>> {
        self.all().into_iter().find(|tree| {
            let open = tree.change.borrow();
            open.as_ref().is_some_and(|open| open.number == change)
        })
    }
}
