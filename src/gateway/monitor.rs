//! Checks tokens, and starts and ends the users' sessions. It reads nothing from the network but
//! tokens.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rustix::net::{RecvFlags, SocketType};
use rustix::process::{Pid, Signal};
use tokio::io::Interest;

use super::GatewaySettings;
use super::folders::Folders;
use super::messages::{FromMonitor, ToMonitor};
use super::users::CurrentUsers;
use super::users_file::{User, hash_token};
use crate::util::io::{block_on, polled, termination};
use crate::wire::packet;

/// How long a session has to end in good order.
const GRACE: Duration = Duration::from_secs(2);

/// An editor that saves in place leaves the users file broken for a moment, which ends no session.
const SAVE_TIME: Duration = Duration::from_secs(1);

/// One user's `grantfs serve`.
struct UserSession {
    number: u64,
    /// What it was started with.
    user: User,
    folders: Folders,
    child: Child,
}

/// The process that knows the users, and starts and ends their sessions.
struct Monitor {
    users: CurrentUsers,
    program: PathBuf,
    /// No grant may reach these.
    own_files: Vec<PathBuf>,
    sessions: BTreeMap<String, UserSession>,
    ending: Vec<(Child, Instant)>,
    last_number: u64,
}

pub fn run(
    settings: &GatewaySettings,
    users: CurrentUsers,
    listener: OwnedFd,
    on_ready: impl FnOnce(),
) -> Result<(), String> {
    let program =
        std::env::current_exe().map_err(|error| format!("cannot find grantfs itself: {error}"))?;
    let mut own_files = vec![settings.users.clone(), program.clone()];
    if let Some((chain, key)) = settings.tls.clone() {
        own_files.extend([chain, key]);
    }
    let mut monitor = Monitor {
        users,
        program,
        own_files,
        sessions: BTreeMap::new(),
        ending: Vec::new(),
        last_number: 0,
    };
    block_on(async {
        let signalled = termination().map_err(|error| format!("cannot handle signals: {error}"))?;
        on_ready();
        let outcome = tokio::select! {
            biased;
            () = signalled => Ok(()),
            Err(error) = monitor.serve(listener) => {
                Err(format!("the gateway's front has died ({error})"))
            }
        };
        monitor.end_sessions(|_, _| true);
        while !monitor.ending.is_empty() {
            tokio::time::sleep(Duration::from_millis(10)).await;
            monitor.reap();
        }
        outcome
    })
}

fn is_running(child: &mut Child) -> bool {
    matches!(child.try_wait(), Ok(None))
}

/// With `=`, so that a value cannot pass for a flag.
fn flag(name: &str, value: impl AsRef<Path>) -> OsString {
    let mut flag = OsString::from(format!("--{name}="));
    flag.push(value.as_ref());
    flag
}

impl Monitor {
    async fn serve(&mut self, listener: OwnedFd) -> io::Result<()> {
        let listener =
            polled::register(listener, Interest::READABLE).map_err(|(_, error)| error)?;
        let mut seconds = tokio::time::interval(Duration::from_secs(1));
        loop {
            let request = listener.async_io(Interest::READABLE, |listener| {
                packet::receive(listener, RecvFlags::DONTWAIT)
            });
            tokio::select! {
                _ = seconds.tick() => {
                    if self.users.reread() {
                        self.end_outdated();
                    }
                    if self.users.broken_since.is_some_and(|since| since.elapsed() >= SAVE_TIME) {
                        self.end_sessions(|_, _| true);
                    }
                    self.reap();
                }
                request = request => {
                    let (answer, socket) = self.answer(request?.0);
                    packet::send(&listener, &answer, socket.as_ref().map(AsFd::as_fd).as_slice())?;
                }
            }
        }
    }

    fn answer(&mut self, request: ToMonitor) -> (FromMonitor, Option<OwnedFd>) {
        if self.users.refresh() {
            self.end_outdated();
        }
        if self.users.broken_since.is_some() {
            return (FromMonitor::NoUsers, None);
        }
        let (ToMonitor::Identify(token) | ToMonitor::Connect(token, _)) = &request;
        let Some((name, user)) = self.users.valid.identify(token) else {
            return (FromMonitor::Stranger, None);
        };
        let name = name.clone();
        let user = user.clone();
        let ToMonitor::Connect(_, held) = request else {
            return (FromMonitor::User(name), None);
        };
        if let Some(live) = self.sessions.get_mut(&name)
            && Some(live.number) == held
            && is_running(&mut live.child)
        {
            if !live.folders.are_outdated(&user) {
                return (FromMonitor::Unchanged, None);
            }
            tracing::info!(
                "a folder of {name}'s is new or was replaced, so they get a new session"
            );
        }
        self.end_sessions(|other, _| other == name);
        match self.start(&name, user) {
            Ok(socket) => (FromMonitor::Started(self.last_number), Some(socket)),
            Err(error) => {
                tracing::warn!("cannot start a session for {name}: {error}");
                (FromMonitor::CannotStart, None)
            }
        }
    }

    /// A new program and not a fork, whose memory would hold other users' tokens.
    fn start(&mut self, name: &str, user: User) -> io::Result<OwnedFd> {
        let folders = Folders::of(&user).map_err(io::Error::other)?;
        let (ours, theirs) = packet::socket_pair(SocketType::STREAM)?;
        let mut own_files = self.users.valid.profiles();
        own_files.extend(&self.own_files);
        // Another gateway of this account may have another user of the same name.
        let gateway = hash_token(&self.users.file.to_string_lossy());
        let state = format!("{name}-{}.jsonl", &gateway[..16]);
        let child = Command::new(&self.program)
            .arg("serve")
            .args([flag("gateway-user", name), flag("gateway-role", &user.role)])
            .arg(flag("gateway-state", state))
            .args(user.folders.iter().map(|folder| flag("write", folder)))
            .args(user.read.iter().map(|folder| flag("read", folder)))
            .args(user.profile.iter().map(|file| flag("profile", file)))
            .args(own_files.iter().map(|file| flag("own-file", file)))
            .stdin(theirs.try_clone()?)
            .stdout(theirs)
            .spawn()?;
        self.last_number += 1;
        let session = UserSession {
            number: self.last_number,
            user,
            folders,
            child,
        };
        self.sessions.insert(name.into(), session);
        Ok(ours)
    }

    fn end_outdated(&mut self) {
        let users = self.users.valid.0.clone();
        self.end_sessions(|name, started_as| users.get(name) != Some(started_as));
    }

    fn end_sessions(&mut self, chosen: impl Fn(&str, &User) -> bool) {
        let is_chosen = |name: &String, session: &mut UserSession| chosen(name, &session.user);
        for (_, UserSession { mut child, .. }) in self.sessions.extract_if(.., is_chosen) {
            // Until it is reaped, its pid is its own.
            if is_running(&mut child) {
                let _ = rustix::process::kill_process(Pid::from_child(&child), Signal::TERM);
                self.ending.push((child, Instant::now()));
            }
        }
    }

    fn reap(&mut self) {
        self.sessions
            .retain(|_, session| is_running(&mut session.child));
        self.ending.retain_mut(|(child, since)| {
            if since.elapsed() > GRACE {
                let _ = child.kill();
            }
            is_running(child)
        });
    }
}
