//! A command or the wrapped host, with its descendants, from its start until all are dead.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;

use super::CommandConfinement;
use super::advice::Refusals;
use super::calls::{Caller, Calls, LastAnswers};
use super::handle::is_ready;
use super::launch::Child;
use super::notify::{Answer, Call};
use super::output::Capture;
use super::tracer::Tracer;
use crate::config::Policy;
use crate::wire::command::Ending;
use crate::wire::supervisor::{Finished, Output, TreeId};

/// Enough to empty the largest pipe. Another tree may have opened it, and go on writing.
const MAX_LAST_READS: usize = 256;

pub struct Tree {
    pub(super) caller: Caller,
    /// Until its last process has exited.
    has_callers: bool,
    parked: Vec<Call>,
    /// A host prints to the user's own streams.
    pub(super) capture: Option<Capture>,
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
        confinement: Arc<CommandConfinement>,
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
        let listener = listener.ok_or_else(|| io::Error::other("it has no listener"))?;
        let caller = Caller {
            tree: id,
            listener: Arc::new(listener),
            confinement,
            refusals: Refusals::default(),
            guarded: Default::default(),
            last_answers: LastAnswers::default(),
            has_opened_fifo: false,
        };
        Ok(Tree {
            caller,
            has_callers: true,
            parked: Vec::new(),
            capture: None,
            deadline: None,
            is_background: false,
            ending: None,
            is_killed: false,
        })
    }

    /// Readable when a call is waiting.
    pub fn listener(&self) -> Option<BorrowedFd<'_>> {
        (self.has_callers && !self.is_killed).then(|| self.caller.listener.as_fd())
    }

    pub fn output_pipe(&self) -> Option<BorrowedFd<'_>> {
        let capture = self.capture.as_ref().filter(|it| !it.has_ended)?;
        Some(capture.pipe.as_fd())
    }

    /// `events` are what a poll found on the listener.
    pub fn answer_next(&mut self, events: PollFlags, calls: &mut Calls) {
        if !events.contains(PollFlags::IN) {
            self.has_callers = false;
        } else if let Some(call) = self.caller.listener.receive() {
            calls.tracer.note_call(&call);
            self.answer(call, calls);
        }
    }

    pub fn answer(&mut self, call: Call, calls: &mut Calls) {
        self.parked.extend(calls.answer(&mut self.caller, call));
        if std::mem::take(&mut self.caller.has_opened_fifo) {
            self.retry_parked(calls);
        }
    }

    /// Tries each parked call afresh, unless its caller has gone or has a signal to handle.
    pub fn retry_parked(&mut self, calls: &mut Calls) {
        if self.parked.is_empty() {
            return;
        }
        for call in std::mem::take(&mut self.parked) {
            if !self.is_killed && self.caller.listener.is_waiting(&call) {
                self.parked.extend(calls.answer(&mut self.caller, call));
            }
        }
        if self.parked.is_empty() {
            calls.changes.withdraw(self.caller.tree);
        }
    }

    /// A parked caller sleeps through signals, so Ctrl-C would not reach it.
    pub fn interrupt_signalled(&mut self, calls: &mut Calls) {
        let has_signal = |call: &mut Call| calls.tracer.has_pending_signal(call.thread);
        let signalled = Vec::from_iter(self.parked.extract_if(.., has_signal));
        for call in &signalled {
            let errno = calls.tracer.interrupt(call);
            self.caller.listener.answer(call, Answer::Done(Err(errno)));
        }
        if !signalled.is_empty() && self.parked.is_empty() {
            calls.changes.withdraw(self.caller.tree);
        }
    }

    /// Call it when the pipe is readable.
    pub fn read_output(&mut self) {
        if let Some(capture) = &mut self.capture {
            capture.has_ended = !capture.read();
        }
    }

    /// What it has printed and been refused since the last call.
    pub fn take_output(&mut self, policy: &Policy) -> Output {
        let is_readable = |pipe: BorrowedFd| is_ready(pipe, PollFlags::IN, Duration::ZERO);
        for _ in 0..MAX_LAST_READS {
            if !self.output_pipe().is_some_and(is_readable) {
                break;
            }
            self.read_output();
        }
        let mut output = self.capture.as_mut().map(Capture::take).unwrap_or_default();
        let text = [&*output.start, &*output.end].join("\n");
        output.advice = self.caller.refusals.take_advice(policy, &text);
        output.advice.extend(self.caller.guarded.take_advice(&text));
        output
    }

    /// The first reason is the one that is reported.
    pub fn kill(&mut self, reason: Ending, tracer: &mut Tracer) {
        if self.is_killed {
            return;
        }
        self.is_killed = true;
        self.ending = Some(reason);
        tracer.kill(self.caller.tree);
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
