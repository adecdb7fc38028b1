//! A command or the wrapped host, with its descendants, from its start until all are dead.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec};

use super::CommandConfinement;
use super::advice::Refusals;
use super::calls::{Caller, Calls, LastAnswers};
use super::launch::Child;
use super::notify::{Answer, Call, Listener};
use super::output::Capture;
use super::tracer::Tracer;
use crate::config::Policy;
use crate::wire::command::Ending;
use crate::wire::supervisor::{Finished, Output, TreeId};

/// Enough to empty the largest pipe. Another tree may have opened it, and go on writing.
const MAX_LAST_READS: usize = 256;

pub struct Tree {
    id: TreeId,
    confinement: Rc<CommandConfinement>,
    listener: Listener,
    /// Until its last process has exited.
    has_callers: bool,
    parked: Vec<Call>,
    last_answers: LastAnswers,
    has_opened_fifo: bool,
    pub refusals: Refusals,
    /// A host prints to the user's own streams.
    capture: Option<Capture>,
    is_printing: bool,
    pub deadline: Option<Instant>,
    /// Whether its other processes may live on after the first.
    pub is_background: bool,
    ending: Option<Ending>,
    is_killed: bool,
}

impl Tree {
    /// `child` has entered `confinement`. It is traced before it runs anything.
    pub fn start(
        id: TreeId,
        child: Child,
        confinement: Rc<CommandConfinement>,
        tracer: &mut Tracer,
    ) -> io::Result<Tree> {
        if let Err(error) = tracer.seize(id, child.pid) {
            child.abandon();
            return Err(io::Error::other(format!(
                "grantfs may not trace its own child ({error}); set kernel.yama.ptrace_scope to 1, \
                 allow ptrace in a container, and do not run it under strace -f or a debugger"
            )));
        }
        let listener = child.release()?;
        Ok(Tree {
            id,
            confinement,
            listener: listener.ok_or_else(|| io::Error::other("it has no listener"))?,
            has_callers: true,
            parked: Vec::new(),
            last_answers: LastAnswers::default(),
            has_opened_fifo: false,
            refusals: Refusals::default(),
            capture: None,
            is_printing: false,
            deadline: None,
            is_background: false,
            ending: None,
            is_killed: false,
        })
    }

    pub fn keep_output(&mut self, capture: Capture) {
        self.capture = Some(capture);
        self.is_printing = true;
    }

    /// Readable when a call is waiting.
    pub fn listener(&self) -> Option<BorrowedFd<'_>> {
        (self.has_callers && !self.is_killed).then(|| self.listener.as_fd())
    }

    pub fn output_pipe(&self) -> Option<BorrowedFd<'_>> {
        let capture = self.capture.as_ref().filter(|_| self.is_printing)?;
        Some(capture.pipe.as_fd())
    }

    /// `events` are what a poll found on the listener.
    pub fn answer_next(&mut self, events: PollFlags, calls: &mut Calls) {
        if !events.contains(PollFlags::IN) {
            self.has_callers = false;
        } else if let Some(call) = self.listener.receive() {
            calls.tracer.note_call(&call);
            self.answer(call, calls);
        }
        if std::mem::take(&mut self.has_opened_fifo) {
            self.retry_parked(calls);
        }
    }

    fn answer(&mut self, call: Call, calls: &mut Calls) {
        let caller = Caller {
            tree: self.id,
            listener: &self.listener,
            confinement: &self.confinement,
            refusals: &mut self.refusals,
            last_answers: &mut self.last_answers,
            has_opened_fifo: &mut self.has_opened_fifo,
        };
        self.parked.extend(calls.answer(caller, call));
    }

    /// Tries each parked call afresh, unless its caller has gone or has a signal to handle.
    pub fn retry_parked(&mut self, calls: &mut Calls) {
        if self.parked.is_empty() {
            return;
        }
        for call in std::mem::take(&mut self.parked) {
            if !self.is_killed && self.listener.is_waiting(&call) {
                self.answer(call, calls);
            }
        }
        if self.parked.is_empty() {
            calls.changes.withdraw(self.id);
        }
    }

    /// A parked caller sleeps through signals, so Ctrl-C would not reach it.
    pub fn interrupt_signalled(&mut self, calls: &mut Calls) {
        let has_signal = |call: &mut Call| calls.tracer.has_pending_signal(call.thread);
        let signalled = Vec::from_iter(self.parked.extract_if(.., has_signal));
        for call in &signalled {
            let errno = calls.tracer.interrupt(call.thread);
            self.listener.answer(call, Answer::Done(Err(errno)));
        }
        if !signalled.is_empty() && self.parked.is_empty() {
            calls.changes.withdraw(self.id);
        }
    }

    /// Call it when the pipe is readable.
    pub fn read_output(&mut self) {
        self.is_printing = self.capture.as_mut().is_some_and(Capture::read);
    }

    /// What it has printed and been refused since the last call.
    pub fn take_output(&mut self, policy: &Policy) -> Output {
        for _ in 0..MAX_LAST_READS {
            if !self.output_pipe().is_some_and(is_readable) {
                break;
            }
            self.read_output();
        }
        let mut output = self.capture.as_mut().map(Capture::take).unwrap_or_default();
        let text = [&*output.start, &*output.end].join("\n");
        output.advice = self.refusals.take_advice(policy, &text);
        output
    }

    /// The first reason is the one that is reported.
    pub fn kill(&mut self, reason: Ending, tracer: &mut Tracer) {
        if self.is_killed {
            return;
        }
        self.is_killed = true;
        self.ending = Some(reason);
        self.deadline = None;
        tracer.kill(self.id);
    }

    pub fn leader_ended(&mut self, ending: Ending, tracer: &mut Tracer) {
        if !self.is_background {
            self.kill(ending, tracer);
        } else if !self.is_killed {
            self.ending = Some(ending);
        }
    }

    /// Call it once all its processes are dead.
    pub fn finish(mut self, policy: &Policy) -> Finished {
        Finished {
            output: self.take_output(policy),
            ending: self.ending.unwrap_or(Ending::Stopped),
        }
    }
}

fn is_readable(pipe: BorrowedFd) -> bool {
    let mut polled = [PollFd::from_borrowed_fd(pipe, PollFlags::IN)];
    rustix::event::poll(&mut polled, Some(&Timespec::default())) == Ok(1)
}
