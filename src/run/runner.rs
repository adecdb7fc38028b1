//! The runner supervises a session's commands, one at a time, and keeps their mirrors.
//!
//! A sealed coordinator cannot fork, so the runner is started with the session, and waits.

use std::collections::btree_map::{BTreeMap, Entry};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::process::Stdio;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::Mode;
use rustix::net::SocketType;
use rustix::process::{Pid, Resource};

use super::channel::Channel;
use super::child::{Child, Sealing, adopt_orphans};
use super::environment::{Environment, policy_paths};
use super::mirror::{Mirror, Mirrors, Progress};
use super::output::Capture;
use super::readable::Source;
use super::watchdog::{self, Excess};
use super::{Calls, ReadableGrants, programs};
use crate::config::{Dirs, Policy};
use crate::policy::AbsPath;
use crate::sandbox::{self, Layers, SealStep, process};
use crate::wire::command::{Ending, FromRunner, Job, Outcome, ToRunner};
use crate::wire::packet::socket_pair;

const TICK: Duration = Duration::from_millis(20);
/// Every reply shows real paths, so commands begin with `cd` to one. That leads to the same place in
/// the mirror. It is one line with the command's first, so that errors have the right numbers.
const PRELUDE: &str = concat!(
    r#"grantfs_real=$1 grantfs_mirror=$2; set --; "#,
    r#"cd() { case ${1-} in "$grantfs_real" | "$grantfs_real"/*) "#,
    r#"set -- "$grantfs_mirror${1#"$grantfs_real"}";; esac; command cd "$@"; }; "#,
);

/// The same for commands and workers. Reading it sets it for a moment, so `start` does that before
/// there are threads.
pub static UMASK: LazyLock<u32> = LazyLock::new(|| {
    let mask = rustix::process::umask(Mode::all());
    rustix::process::umask(mask);
    mask.bits()
});

struct Runner<'a> {
    policy: &'a Policy,
    channel: &'a Channel,
    environment: Environment,
    mirrors: Mirrors,
    open: BTreeMap<AbsPath, Mirror>,
}

/// Forks the runner, and returns the coordinator's end of its socket.
pub fn start(policy: &Policy, dirs: &Dirs) -> io::Result<(Pid, OwnedFd)> {
    LazyLock::force(&UMASK);
    // Not in the runner, which may still be starting when a short session has ended.
    Mirrors::create(dirs)?;
    let (ours, theirs) = socket_pair(SocketType::STREAM)?;
    let pid = process::fork(|| {
        let channel = Channel::new(theirs);
        let mut runner = Runner::seal(policy, dirs, &channel);
        while let Some(message) = channel.receive() {
            if let ToRunner::Run(job) = message {
                let runner = runner.as_mut().map_err(|problem| problem.clone());
                channel.send(&FromRunner::Done(
                    runner.and_then(|runner| runner.run(&job)),
                ));
            }
        }
        0
    })?;
    Ok((pid, ours))
}

impl<'a> Runner<'a> {
    fn seal(policy: &'a Policy, dirs: &Dirs, channel: &'a Channel) -> Result<Runner<'a>, String> {
        let seal = || {
            // A host waits for the end of our output, and may kill grantfs's whole process group.
            process::detach(&[channel.as_fd()]).step("let go of the host's pipes")?;
            rustix::process::setsid().step("leave the session's terminal")?;
            let network = policy.extra_access.command.network;
            let environment = Environment::find(policy, dirs, network).step("set up commands")?;
            let mirrors = Mirrors::open(dirs).step("open the folder of mirrors")?;
            adopt_orphans()?;
            process::ignore_signals(&[Signal::SIGXFSZ])
                .step("turn a file size limit into an error")?;
            let (confinement, paths) = (&environment.confinement, policy_paths(policy));
            sandbox::seal(confinement.supervisor_spec(mirrors.path.as_path(), &paths)?)?;
            drop(paths);
            Ok(Runner {
                policy,
                channel,
                environment,
                mirrors,
                open: BTreeMap::new(),
            })
        };
        seal().map_err(|error: sandbox::SealError| error.to_string())
    }

    fn run(&mut self, job: &Job) -> Result<Outcome, String> {
        let grants = ReadableGrants::new(self.policy, &job.readable);
        let source = grants
            .source(job.mirrored)
            .ok_or("the granted folder was moved or replaced")?;
        let mirror = match self.open.entry(source.path.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(self.mirrors.take(&source.path, self.policy)?),
        };
        let mut progress = Progress::new(self.channel);
        mirror.refresh(
            source,
            &job.readable[job.mirrored],
            self.policy,
            &mut progress,
        )?;
        let execution = Execution {
            policy: self.policy,
            channel: self.channel,
            environment: &self.environment,
            job,
        };
        let mut outcome = execution.run(source, mirror, &mut progress)?;
        if let Ending::Exited(_) | Ending::Signalled(_) = outcome.ending {
            match mirror.send_differences(source, self.policy, &mut progress) {
                Ok(left_out) => outcome.left_out = left_out,
                Err(problem) => outcome.ending = Ending::OverLimit(problem),
            }
        }
        Ok(outcome)
    }
}

/// One command, from its start until all its processes are dead.
struct Execution<'a> {
    policy: &'a Policy,
    channel: &'a Channel,
    environment: &'a Environment,
    job: &'a Job,
}

impl Execution<'_> {
    fn run(
        &self,
        source: &Source,
        mirror: &mut Mirror,
        progress: &mut Progress,
    ) -> Result<Outcome, String> {
        let limits = &self.policy.limits;
        let [files, home, temp] = mirror.writable();
        let working_folder = files.join(&self.job.working_folder);
        if !working_folder.as_path().is_dir() {
            return Err(
                "cwd is a folder that git ignores, which is not copied; start above it".into(),
            );
        }
        let mut confinement = self.environment.confinement.clone();
        confinement
            .writable
            .extend([&files, &home, &temp].map(|path| path.as_path().into()));
        let pipes =
            io::pipe().and_then(|(reader, writer)| Ok((reader, writer.try_clone()?, writer)));
        let (reader, stdout, stderr) = pipes.map_err(|error| error.to_string())?;
        let mut command = self
            .environment
            .command("/bin/sh", home.as_path(), temp.as_path());
        command
            .args(["-c", "--", &format!("{PRELUDE}{}", self.job.command), "sh"])
            .args([source.path.as_path(), files.as_path()])
            .current_dir(working_folder.as_path());
        command.stdin(Stdio::null()).stdout(stdout).stderr(stderr);
        // The kernel's limit backs the watchdog up. It counts all of the user's tasks.
        let most_tasks = watchdog::task_count() + 2 * limits.command_processes as u64;
        let rlimits = [
            (Resource::Nproc, most_tasks),
            (Resource::Fsize, limits.mirror_bytes as u64),
        ];
        let sealing = Sealing {
            confinement: &confinement,
            programs: programs::open(source, mirror.programs()),
            limits: &rlimits,
            layers: Layers::Both,
        };
        let child = Child::start(command, sealing)?;

        let mut calls = Calls::new(
            ReadableGrants::new(self.policy, &self.job.readable),
            &confinement,
        );
        let mut capture = Capture::new(reader, self.job.kept_bytes);
        let (ending, excess) = std::thread::scope(|scope| {
            let (running, done) = std::sync::mpsc::channel();
            let watch = || watchdog::watch(&mut mirror.disk, limits, done);
            let Ok(watchdog) = std::thread::Builder::new().spawn_scoped(scope, watch) else {
                drop(child);
                return (Ending::Stopped, Some(Excess::Processes));
            };
            let ending = self.supervise(child, &mut calls, &mut capture, || {
                progress.tick();
                watchdog.is_finished()
            });
            drop(running);
            (ending, watchdog.join().unwrap_or(None))
        });
        let ending = match excess {
            None => ending,
            Some(Excess::Processes) => Ending::OverLimit(format!(
                "it had over {} processes and threads; the user can raise limits.command_processes",
                limits.command_processes
            )),
            Some(Excess::Disk) => Ending::OverLimit(mirror.give_up_space(limits)),
        };
        let output = capture.finish(files.bytes(), source.path.bytes());
        calls.refusals.note_output(&output, &source.path);
        Ok(Outcome {
            ending,
            output,
            advice: calls.refusals.advice(self.policy, &files),
            denials: calls.refusals.take_denials(self.policy, Some(&files)),
            left_out: Vec::new(),
        })
    }

    /// `must_stop` is asked at every tick.
    fn supervise(
        &self,
        child: Child,
        calls: &mut Calls,
        capture: &mut Capture,
        mut must_stop: impl FnMut() -> bool,
    ) -> Ending {
        let started = Instant::now();
        let mut ticked = started;
        let mut watched = 4;
        loop {
            let sources = [
                self.channel.as_fd(),
                child.process.exit.as_fd(),
                child.listener.as_fd(),
                capture.pipe.as_fd(),
            ];
            let mut polled = sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
            let _ = poll(&mut polled[..watched], TICK.try_into().ok().as_ref());
            let has_call = polled[2].revents().contains(PollFlags::IN);
            let [has_news, has_exited, _, has_output] = polled.map(|fd| !fd.revents().is_empty());
            let is_tick = ticked.elapsed() >= TICK;
            if has_news || is_tick && must_stop() {
                return Ending::Stopped;
            }
            if has_exited || is_tick {
                ticked = Instant::now();
                let status = child.process.reap();
                if let Some(code) = status.and_then(|status| status.exit_status()) {
                    return Ending::Exited(code);
                } else if let Some(signal) = status.and_then(|status| status.terminating_signal()) {
                    return Ending::Signalled(signal);
                } else if started.elapsed() >= self.job.timeout {
                    return Ending::TimedOut;
                }
            }
            if has_call {
                calls.answer_next(&child.listener);
            }
            if has_output && !capture.read() {
                watched = 3;
            }
        }
    }
}
