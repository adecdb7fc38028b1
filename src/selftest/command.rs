//! A real supervisor for the probes that play a command or a wrapped host.

use std::error::Error;
use std::fs::File;
use std::os::fd::{AsFd, IntoRawFd};
use std::path::Path;
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

use super::raw::Hand;
use super::sockets::Services;
use super::{NOT_SEALED, Probe, UNCHECKED};
use crate::config::{Dirs, Policy, PolicyBuilder};
use crate::policy::{AbsPath, Ops};
use crate::run::launch::Child;
use crate::run::{Calls, CommandConfinement, Event, Tree, supervisor};
use crate::sandbox::pinned::describe;
use crate::sandbox::{Layers, seal};
use crate::wire::command::{Ending, GrantView};
use crate::wire::supervisor::{Allowance, FromSupervisor, TreeId};

const TREE: TreeId = 1;

/// Makes a new terminal this process's own, and returns its descriptor.
fn take_terminal() -> rustix::io::Result<i32> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY;
    let other_end = openpt(flags)?;
    unlockpt(&other_end)?;
    let terminal = ioctl_tiocgptpeer(&other_end, flags)?;
    rustix::process::setsid()?;
    rustix::process::ioctl_tiocsctty(&terminal)?;
    let _ = other_end.into_raw_fd();
    Ok(terminal.into_raw_fd())
}

fn policy(granted: &Path) -> Result<Policy, Box<dyn Error>> {
    let state = granted.join("state");
    let dirs = Dirs {
        home: None,
        config: state.clone(),
        state,
        runtime: Vec::new(),
    };
    let builder = PolicyBuilder {
        allow: vec![(granted.into(), Ops::ALL)],
        ..PolicyBuilder::default()
    };
    Ok(builder.build(&dirs, &[])?)
}

fn grant(granted: &Path) -> Result<GrantView, Box<dyn Error>> {
    let path = AbsPath::from_path(granted).relative_to(&AbsPath::root());
    let path = path.unwrap_or_default();
    let identity = describe(File::open(granted)?.as_fd(), c"")?.identity;
    Ok(GrantView {
        folder: (path.clone(), identity),
        narrower: vec![(path.child(b"revoked"), Ops::NONE)],
        closed: Vec::new(),
        path,
        is_folder: true,
        ops: Ops::ALL,
        by_user: false,
    })
}

/// Runs in a child of the self-test, in `granted`, where `revoked` is revoked and `state` is
/// grantfs's own. Returns the probe's exit code.
///
/// Without seccomp no call reaches the supervisor. It then makes the probe's calls itself, as one
/// whose check was broken would, and only its own Landlock rules can stop them.
pub fn attempt(probe: &Probe, granted: &Path, layers: Layers) -> Result<i32, Box<dyn Error>> {
    let is_host = probe.grant == "host";
    let scratch = granted.with_file_name("scratch");
    let confinement = Arc::new(CommandConfinement {
        writable: vec![scratch.clone()],
        network: probe.grant == "command+net",
        terminal: is_host,
        ..CommandConfinement::default()
    });
    let parent = rustix::process::getppid().ok_or("no parent")?;
    let terminal = is_host.then(take_terminal).and_then(Result::ok);
    let mut hand = Hand::new(parent);
    hand.terminal = terminal.unwrap_or(-1).into();
    hand.services = Services::start();
    let outcome = || {
        // A sandbox that refused everything would pass every probe.
        if hand.read(c"file") < 0 || hand.open(c"sibling", libc::O_WRONLY) < 0 {
            return Err("an ordinary file is refused".to_string());
        }
        Ok(probe.exit_code(&hand))
    };
    let policy = Box::leak(Box::new(policy(granted)?));
    let mut calls = supervisor::calls(policy, is_host);
    calls.access_mut().set_grants(&[grant(granted)?]);
    let records = File::create_new(granted.with_file_name("records"))?;
    confinement.prepare(policy)?;
    seal((confinement.supervisor_spec(&scratch, policy)?).with_layers(layers))?;
    if probe.grant == UNCHECKED || !layers.has_seccomp() {
        return Ok(outcome()?);
    }
    let child = Child::fork(|parent| confinement.enter(parent, layers), outcome)?;
    let tree = Tree::start(TREE, child, confinement, &mut calls.tracer)?;
    calls.changes.add_tree(TREE, Some(probe.name.into()));
    supervise(tree, calls, &records)
}

/// Also stands in for a coordinator that agrees to every change.
fn supervise(mut tree: Tree, mut calls: Calls, records: &File) -> Result<i32, Box<dyn Error>> {
    let tick = Timespec {
        tv_sec: 0,
        tv_nsec: 1_000_000,
    };
    let allowance = Allowance {
        saved_bytes: 1 << 30,
        deletions: 1 << 30,
    };
    loop {
        let watch = |listener| PollFd::from_borrowed_fd(listener, PollFlags::IN);
        let mut polled = Vec::from_iter(tree.listener().map(watch));
        if poll(&mut polled, Some(&tick))? > 0 {
            let events = polled[0].revents();
            tree.answer_next(events, &mut calls);
        }
        for message in std::mem::take(&mut calls.changes.outbox) {
            let changes = &mut calls.changes;
            match message {
                FromSupervisor::Open { .. } => {
                    changes.opened(TREE, Ok((1, records.try_clone()?, allowance)));
                }
                FromSupervisor::Ask { question, .. } => changes.approved(TREE, question, Ok(())),
                FromSupervisor::Count(..) => changes.counted(TREE, Ok(allowance)),
                _ => {}
            }
        }
        tree.retry_parked(&mut calls);
        for event in calls.tracer.poll() {
            match event {
                Event::Ended(_, Ending::Exited(code)) => return Ok(code),
                Event::Ended(..) => return Ok(NOT_SEALED),
                _ => {}
            }
        }
    }
}
