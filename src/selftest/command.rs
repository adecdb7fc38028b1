//! A real supervisor for the probes that play a command or a wrapped host.

use std::os::fd::{AsFd, IntoRawFd};
use std::path::Path;
use std::rc::Rc;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

use super::raw::{Hand, Opener};
use super::{NOT_SEALED, Probe, REFUSED, SUCCEEDED};
use crate::config::{Dirs, PolicyBuilder};
use crate::policy::{AbsPath, Ops, RelPath};
use crate::run::launch::Child;
use crate::run::{CommandConfinement, Event, Tree, supervisor};
use crate::sandbox::Layers;
use crate::sandbox::pinned::describe;
use crate::wire::command::{Ending, GrantView};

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

/// Runs in a child of the self-test, in `granted`, where `revoked` is revoked and `state` is
/// grantfs's own. Returns the probe's exit code.
pub fn attempt(
    probe: &Probe,
    granted: &Path,
    layers: Layers,
) -> Result<i32, Box<dyn std::error::Error>> {
    std::env::set_current_dir(granted)?;
    let is_host = probe.grant == "host";
    let confinement = CommandConfinement {
        writable: vec![granted.with_file_name("scratch").canonicalize()?],
        network: is_host,
        terminal: is_host,
        ..CommandConfinement::default()
    };
    let parent = rustix::process::getppid().ok_or("no parent")?;
    let hand = Hand {
        secret_version: 0,
        root: libc::AT_FDCWD.into(),
        parent: parent.as_raw_pid().into(),
        terminal: is_host
            .then(take_terminal)
            .and_then(Result::ok)
            .unwrap_or(-1)
            .into(),
        opener: Opener::Nothing.into(),
    };
    let outcome = || {
        if (probe.attempt)(&hand) >= 0 {
            SUCCEEDED
        } else {
            REFUSED
        }
    };
    if matches!(layers, Layers::Neither | Layers::LandlockOnly) {
        confinement.enter(parent, layers)?;
        return Ok(outcome());
    }
    let seal = |parent| confinement.enter(parent, layers);
    let child = Child::fork(seal, || {
        // A supervisor that refused all would pass every probe.
        if hand.open(c"file", libc::O_RDONLY) < 0 {
            return Ok(NOT_SEALED);
        }
        Ok(outcome())
    })?;
    supervise(child, confinement)
}

fn supervise(
    child: Child,
    confinement: CommandConfinement,
) -> Result<i32, Box<dyn std::error::Error>> {
    let granted = std::env::current_dir()?;
    let state = granted.join("state");
    let dirs = Dirs {
        home: None,
        config: state.clone(),
        state,
        runtime: Vec::new(),
    };
    let builder = PolicyBuilder {
        allow: vec![(granted.clone(), Ops::ALL)],
        ..PolicyBuilder::default()
    };
    let policy = builder.build(&dirs, &[])?;
    let path: RelPath = AbsPath::from_path(&granted)
        .relative_to(&AbsPath::root())
        .unwrap_or_default();
    let readable = GrantView {
        folder: (
            path.clone(),
            describe(std::fs::File::open(".")?.as_fd(), c"")?.identity,
        ),
        narrower: vec![(path.child(b"revoked"), Ops::NONE)],
        path,
        is_folder: true,
        ops: Ops::ALL,
        by_user: false,
    };
    let mut calls = supervisor::calls(&policy, confinement.terminal);
    calls.access.set_grants(&[readable]);
    calls.changes.add_tree(1, None);
    let mut tree = Tree::start(1, child, Rc::new(confinement), &mut calls.tracer)?;
    let tick = Timespec {
        tv_sec: 0,
        tv_nsec: 1_000_000,
    };
    loop {
        let watch = |listener| PollFd::from_borrowed_fd(listener, PollFlags::IN);
        let mut polled = Vec::from_iter(tree.listener().map(watch));
        if poll(&mut polled, Some(&tick))? > 0 {
            let events = polled[0].revents();
            tree.answer_next(events, &mut calls);
        }
        for event in calls.tracer.poll() {
            match event {
                Event::Ended(_, Ending::Exited(code)) => return Ok(code),
                Event::Ended(..) => return Ok(NOT_SEALED),
                _ => {}
            }
        }
    }
}
