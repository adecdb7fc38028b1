//! The process that serves every tree of a session, from one loop on one thread. So nothing comes
//! between a check and its act. Other threads only help with opens to read.
//!
//! A sealed coordinator cannot fork, so the supervisor starts with the session, and waits.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::SocketType;
use rustix::process::{Pid, Resource};

use super::access::Access;
use super::calls::Calls;
use super::calls::special::Special;
use super::changes::{Changes, Opening};
use super::channel::Channel;
use super::environment::Environment;
use super::git::Git;
use super::git::summary::Watch;
use super::host::Host;
use super::memory::{self, Watchdog};
use super::shell::Shell;
use super::tracer::{Event, Tracer};
use super::tree::Tree;
use super::{CommandConfinement, HostSignals, Scratch, handle, launch, scratch};
use crate::config::{Dirs, Policy};
use crate::sandbox::{self, SealError, SealStep, process};
use crate::wire::command::{Ending, GrantView};
use crate::wire::packet::socket_pair;
use crate::wire::supervisor::{Allowance, FromSupervisor, HOST, Job, ToSupervisor, TreeId};

const TICK: Duration = Duration::from_millis(50);
/// A killed process may be stuck in a hung filesystem.
const MAX_LAST_WAIT: Duration = Duration::from_secs(5);

struct Supervisor<'a> {
    policy: &'static Policy,
    channel: Channel,
    signals: &'a HostSignals,
    calls: Calls,
    /// The latest. Unless one of them goes or changes, the trees need not be stopped.
    grants: Vec<GrantView>,
    shell: Shell,
    trees: BTreeMap<TreeId, Tree>,
    watchdog: Watchdog,
    host: Option<Host>,
    /// Set when the session is to end: what we exit with.
    outcome: Option<Result<u8, String>>,
    next_tick: Instant,
}

#[derive(Clone, Copy)]
enum Source {
    Listener(TreeId),
    Output(TreeId),
    Readers,
    Connections,
    Signals,
    Coordinator,
}

/// Forks the supervisor of a session that wraps no host. Returns the coordinator's end of its socket.
pub fn start(policy: &'static Policy, dirs: &Dirs, relay: OwnedFd) -> io::Result<(Pid, OwnedFd)> {
    // Not in the child, which may still be starting when a short session has ended.
    let base = Scratch::base(dirs)?;
    let (ours, theirs) = socket_pair(SocketType::STREAM)?;
    let channel = Channel::new(theirs)?;
    let pid = process::fork(|| {
        match prepare_for_commands(policy, dirs, &base, &channel, relay) {
            Ok((signals, calls, environment)) => {
                let shell = Shell::new(environment, base);
                let _ = serve(policy, channel, &signals, calls, shell, None);
            }
            Err(error) => refuse_commands(channel, &error.to_string()),
        }
        0
    })?;
    Ok((pid, ours))
}

fn prepare_for_commands(
    policy: &'static Policy,
    dirs: &Dirs,
    base: &Path,
    channel: &Channel,
    relay: OwnedFd,
) -> Result<(HostSignals, Calls, Environment), SealError> {
    // A host waits for the end of our output, and may kill grantfs's whole process group.
    process::detach(&[channel.as_fd(), relay.as_fd()]).step("let go of the host's pipes")?;
    rustix::process::setsid().step("leave the session's terminal")?;
    let signals = HostSignals::start().step("handle signals")?;
    let environment = Environment::find(policy, dirs).step("set up commands")?;
    let mut calls = calls(policy, false);
    calls.net.handover.set_relay(relay);
    seal(policy, dirs, &environment.confinement, base)?;
    Ok((signals, calls, environment))
}

/// Makes this process the supervisor of `host` and of the session on `socket`. Returns the host's
/// exit code.
pub fn supervise_host(
    host: Host,
    commands: Environment,
    (policy, dirs): (&'static Policy, &Dirs),
    (socket, relay): (OwnedFd, OwnedFd),
    signals: &HostSignals,
) -> Result<u8, String> {
    let prepare = || -> Result<(Channel, PathBuf), SealError> {
        let channel = Channel::new(socket).step("reach the session")?;
        let base = Scratch::base(dirs).step("make a scratch folder")?;
        commands.confinement.prepare(policy)?;
        seal(policy, dirs, &host.confinement, &base)?;
        Ok((channel, base))
    };
    let mut calls = calls(policy, true);
    calls.net.handover.set_relay(relay);
    let (channel, base) = prepare().map_err(|error| error.to_string())?;
    let shell = Shell::new(commands, base);
    serve(policy, channel, signals, calls, shell, Some(host))
}

/// `widest` has all that any tree will get.
fn seal(
    policy: &Policy,
    dirs: &Dirs,
    widest: &CommandConfinement,
    scratch_base: &Path,
) -> Result<(), SealError> {
    scratch::remove_old_copies(dirs);
    launch::become_parent()?;
    handle::hold_descriptor_folder();
    process::ignore_signals(&launch::IGNORED).step("ignore signals")?;
    process::set_limit(Resource::Nofile, u64::MAX).step("raise the descriptor limit")?;
    sandbox::seal(widest.supervisor_spec(scratch_base, policy)?)
}

pub fn calls(policy: &'static Policy, has_terminal: bool) -> Calls {
    Calls {
        access: Arc::new(Access::new(policy)),
        readers: Default::default(),
        changes: Changes::new(policy, || Box::new(Watch::default())),
        git: Git::default(),
        net: Default::default(),
        tracer: Tracer::default(),
        special: Special::new(has_terminal),
        connections: Vec::new(),
    }
}

/// The file tools go on working, and each command is told why it cannot run.
fn refuse_commands(mut channel: Channel, problem: &str) {
    while !channel.is_closed() {
        channel.wait();
        while let Some((message, _)) = channel.receive() {
            match message {
                ToSupervisor::Grants(_) => channel.send(&FromSupervisor::Restricted),
                ToSupervisor::Run(id, _) => {
                    channel.send(&FromSupervisor::Ended(id, Err(problem.into())));
                }
                _ => {}
            }
        }
        channel.flush();
    }
}

/// As a shell would give it.
fn exit_code(ending: &Ending) -> Result<u8, String> {
    match ending {
        Ending::Exited(code) => Ok(*code as u8),
        Ending::Signalled(signal) => Ok(128 + *signal as u8),
        Ending::OverLimit(limit) => Err(format!("the host was killed: {limit}")),
        Ending::TimedOut | Ending::Stopped => {
            Err("the session has ended, and the host with it".into())
        }
    }
}

fn with_records(answer: Result<(u64, Allowance), String>, records: Option<OwnedFd>) -> Opening {
    let (number, allowance) = answer?;
    let records = records.ok_or("the supervisor has no descriptor left for the undo store")?;
    Ok((number, records.into(), allowance))
}

fn serve(
    policy: &'static Policy,
    channel: Channel,
    signals: &HostSignals,
    calls: Calls,
    shell: Shell,
    host: Option<Host>,
) -> Result<u8, String> {
    let mut supervisor = Supervisor {
        policy,
        channel,
        signals,
        calls,
        grants: Vec::new(),
        shell,
        trees: BTreeMap::new(),
        watchdog: Watchdog::default(),
        host,
        outcome: None,
        next_tick: Instant::now(),
    };
    while supervisor.outcome.is_none() && !supervisor.channel.is_closed() {
        supervisor.turn();
    }
    supervisor.clear_up();
    // Without an outcome, the session has said why it did not start.
    supervisor.outcome.unwrap_or(Ok(1))
}

impl Supervisor<'_> {
    fn turn(&mut self) {
        for (source, events) in self.wait() {
            match source {
                Source::Listener(id) => {
                    if self.calls.access.walk.is_report_due() {
                        self.calls.access_mut().walk.note_report();
                        self.channel.send(&FromSupervisor::Active);
                    }
                    if let Some(tree) = self.trees.get_mut(&id) {
                        tree.answer_next(events, &mut self.calls);
                    }
                }
                Source::Output(id) => self.trees.get_mut(&id).map_or((), Tree::read_output),
                Source::Readers => self.answer_returned(),
                Source::Connections => {
                    self.calls.net.advance();
                    self.retry_parked();
                }
                Source::Signals => self.take_signal(),
                Source::Coordinator => self.listen(),
            }
        }
        if Instant::now() >= self.next_tick {
            self.tick();
            self.next_tick = Instant::now() + TICK;
        }
        self.report();
        self.channel.flush();
    }

    /// Sleeps until there is work, or a tick is due.
    fn wait(&self) -> Vec<(Source, PollFlags)> {
        let mut sources = Vec::with_capacity(2 * self.trees.len() + 4);
        let mut polled = Vec::with_capacity(sources.capacity());
        let mut watch = |source, fd, events| {
            if let Some(fd) = fd {
                sources.push((source, events));
                polled.push(PollFd::from_borrowed_fd(fd, events));
            }
        };
        let takes_calls = !self.channel.is_full();
        for (id, tree) in &self.trees {
            let listener = tree.listener().filter(|_| takes_calls);
            watch(Source::Listener(*id), listener, PollFlags::IN);
            watch(Source::Output(*id), tree.output_pipe(), PollFlags::IN);
        }
        watch(Source::Readers, self.calls.readers.source(), PollFlags::IN);
        watch(
            Source::Connections,
            self.calls.net.wakeups.source(),
            PollFlags::IN,
        );
        watch(Source::Signals, Some(self.signals.as_fd()), PollFlags::IN);
        let events = self.channel.events();
        let socket = (!events.is_empty()).then(|| self.channel.as_fd());
        watch(Source::Coordinator, socket, events);

        let until_tick = self.next_tick.saturating_duration_since(Instant::now());
        let timeout = Timespec::try_from(until_tick).ok();
        let timeout = timeout.filter(|_| !self.trees.is_empty());
        let _ = rustix::event::poll(&mut polled, timeout.as_ref());
        for ((_, events), polled) in sources.iter_mut().zip(&polled) {
            *events = polled.revents();
        }
        sources.retain(|(_, events)| !events.is_empty());
        sources
    }

    /// Queues what the coordinator has not been told yet.
    fn report(&mut self) {
        for message in self.calls.changes.outbox.drain(..) {
            self.channel.send(&message);
        }
        for (id, refusal) in self.calls.git.drafts.refused.drain(..) {
            if let Some(tree) = self.trees.get_mut(&id) {
                tree.caller.refusals.note(refusal);
            }
        }
        for (id, tree) in &mut self.trees {
            for denial in tree.caller.refusals.take_unlogged(self.policy) {
                self.channel.send(&FromSupervisor::Denied(*id, denial));
            }
        }
        for connection in self.calls.connections.drain(..) {
            self.channel.send_connection(connection);
        }
    }

    fn listen(&mut self) {
        while let Some((message, descriptor)) = self.channel.receive() {
            self.obey(message, descriptor);
        }
        self.retry_parked();
    }

    fn answer_returned(&mut self) {
        for (id, call) in self.calls.readers.take_returned() {
            if let Some(tree) = self.trees.get_mut(&id) {
                tree.answer(call, &mut self.calls);
            }
        }
    }

    fn retry_parked(&mut self) {
        for tree in self.trees.values_mut() {
            tree.retry_parked(&mut self.calls);
        }
    }

    fn obey(&mut self, message: ToSupervisor, descriptor: Option<OwnedFd>) {
        let calls = &mut self.calls;
        match message {
            ToSupervisor::Grants(grants) => {
                calls.access_mut().set_grants(&grants);
                if !self.grants.iter().all(|earlier| grants.contains(earlier)) {
                    calls.tracer.revoke(&calls.access);
                }
                self.grants = grants;
                self.channel.send(&FromSupervisor::Restricted);
                self.follow_trees();
                self.start_host();
            }
            ToSupervisor::Run(id, job) => self.start_command(id, job),
            ToSupervisor::Stop(id) => {
                if let Some(tree) = self.trees.get_mut(&id) {
                    tree.kill(Ending::Stopped, &mut calls.tracer);
                }
            }
            ToSupervisor::Read(id) => {
                if let Some(tree) = self.trees.get_mut(&id) {
                    let output = tree.take_output(self.policy);
                    self.channel.send(&FromSupervisor::Output(id, output));
                }
            }
            ToSupervisor::Opened(id, answer) => {
                calls.changes.opened(id, with_records(answer, descriptor))
            }
            ToSupervisor::Approval(id, question, answer) => {
                calls.changes.approved(id, question, answer)
            }
            ToSupervisor::Counted(id, answer) => calls.changes.counted(id, answer),
            ToSupervisor::Suspended(reason) => calls.access_mut().suspension = reason,
            ToSupervisor::LocalPorts(ports) => calls.net.local_ports = ports,
            ToSupervisor::Walked { is_behind } => calls.access_mut().walk.note_answer(is_behind),
        }
    }

    fn start_host(&mut self) {
        let Some(host) = self.host.as_mut().filter(|_| self.outcome.is_none()) else {
            return;
        };
        match host.start(&mut self.calls.tracer) {
            None => {}
            Some(Ok(tree)) => {
                self.calls.changes.add_tree(HOST, None);
                self.trees.insert(HOST, tree);
            }
            Some(Err(error)) => self.outcome = Some(Err(cannot_start(&error))),
        }
    }

    fn start_command(&mut self, id: TreeId, job: Job) {
        self.calls.readers.stop();
        self.answer_returned();
        let started = match self.outcome {
            None => (self.shell).start(id, &job, &self.policy.limits, &mut self.calls.tracer),
            Some(_) => Err(io::Error::other("the session is ending")),
        };
        match started {
            Ok(tree) => {
                let label = (!tree.is_background).then_some(job.command);
                self.calls.changes.add_tree(id, label);
                self.trees.insert(id, tree);
            }
            Err(error) => {
                let ended = FromSupervisor::Ended(id, Err(cannot_start(&error)));
                self.channel.send(&ended);
            }
        }
    }

    fn take_signal(&mut self) {
        if let Some(signal) = self.signals.take_signal() {
            self.calls.tracer.signal(HOST, signal);
        }
        self.follow_trees();
    }

    fn follow_trees(&mut self) {
        for event in self.calls.tracer.poll() {
            match event {
                Event::Ended(id, ending) => {
                    self.bound_scratch();
                    if let Some(tree) = self.trees.get_mut(&id) {
                        tree.leader_ended(ending, &mut self.calls.tracer);
                    }
                }
                Event::Stopped(HOST) => self.signals.report_stop(),
                Event::Stopped(_) => {}
                Event::Empty(id) => self.finish(id),
            }
        }
    }

    fn finish(&mut self, id: TreeId) {
        self.calls.land_drafts(Some(id));
        self.calls.git.made.remove_locks(id);
        self.calls.git.folders.remove(id);
        self.calls.changes.remove_tree(id);
        self.calls.net.sweep(&self.calls.tracer);
        self.report();
        let Some(tree) = self.trees.remove(&id) else {
            return;
        };
        let finished = tree.finish(self.policy);
        if id == HOST {
            self.outcome = Some(exit_code(&finished.ending));
        }
        if self.trees.keys().all(|id| *id == HOST) {
            self.shell.free_excess();
        }
        self.channel.send(&FromSupervisor::Ended(id, Ok(finished)));
    }

    fn bound_scratch(&mut self) {
        let Some(excess) = self.shell.excess(&self.policy.limits) else {
            return;
        };
        for (_, command) in self.trees.range_mut(HOST + 1..) {
            command.kill(Ending::OverLimit(excess.clone()), &mut self.calls.tracer);
        }
    }

    fn bound_memory(&mut self) {
        let limit = self.policy.limits.command_memory as u64;
        let calls = &mut self.calls;
        for id in self.watchdog.check(limit, &calls.tracer, &calls.access) {
            if let Some(tree) = self.trees.get_mut(&id) {
                tree.kill(memory::ending(limit), &mut calls.tracer);
            }
        }
    }

    fn tick(&mut self) {
        self.bound_memory();
        if self.trees.keys().any(|id| *id != HOST) {
            self.bound_scratch();
        }
        self.calls.net.tick(&self.calls.tracer);
        let now = Instant::now();
        for tree in self.trees.values_mut() {
            if tree.deadline.is_some_and(|deadline| now >= deadline) {
                tree.kill(Ending::TimedOut, &mut self.calls.tracer);
            }
            tree.interrupt_signalled(&mut self.calls);
            tree.retry_parked(&mut self.calls);
        }
        self.calls.land_drafts(None);
        self.calls.changes.tick();
    }

    /// Ends every tree and its change, and removes what they left outside the grants.
    fn clear_up(&mut self) {
        self.outcome.get_or_insert(Ok(1));
        for tree in self.trees.values_mut() {
            tree.kill(Ending::Stopped, &mut self.calls.tracer);
        }
        let deadline = Instant::now() + MAX_LAST_WAIT;
        while !self.trees.is_empty() && Instant::now() < deadline {
            self.turn();
        }
        for id in Vec::from_iter(self.trees.keys().copied()) {
            self.finish(id);
        }
        self.calls.access_mut().clear_up();
        self.shell.clear_up();
        if let Some(host) = self.host.take() {
            host.clear_up();
        }
        while self.channel.has_unsent() {
            self.turn();
        }
    }
}

fn cannot_start(error: &io::Error) -> String {
    format!("the sandbox cannot be started: {error}")
}
