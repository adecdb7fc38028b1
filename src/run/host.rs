//! `grantfs run`: the user's own command becomes the supervisor of the host that it names.

use std::ffi::OsString;
use std::fs;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::event::{PollFd, PollFlags, poll};

use super::CommandConfinement;
use super::channel::Channel;
use super::child::{Child, Sealing, adopt_orphans};
use super::environment::{Environment, policy_paths};
use super::relay::Relay;
use super::{Calls, ReadableGrants, known_hosts, programs};
use crate::config::{Dirs, Policy, dirs};
use crate::policy::{AbsPath, RelPath};
use crate::run::{Runtime, Scratch};
use crate::sandbox::{self, Layers, SealError};
use crate::util::escape::Escaped;
use crate::wire::command::{FromHost, GrantView};
use crate::wire::packet;

pub use super::old_calls::ATTACH_PATH;

/// It has the layout's version.
const HOMES: &str = "homes-1";
/// For the terminal, and for finding the network.
const VARIABLES: &str = "TERM COLORTERM TERM_PROGRAM NO_COLOR SHELL HTTP_PROXY HTTPS_PROXY NO_PROXY \
                         http_proxy https_proxy no_proxy SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS";
/// A program deeper in a grant than this cannot be run by the host's own shell.
const PROGRAM_DEPTH: usize = 3;

pub struct Host {
    command: Command,
    confinement: CommandConfinement,
    scratch: Scratch,
}

impl Host {
    /// Finds the program, and makes its home and scratch folders.
    pub fn prepare(words: &[OsString], policy: &Policy, dirs: &Dirs) -> Result<Host, String> {
        let (name, arguments) = words
            .split_first()
            .ok_or("give the host's command after --")?;
        let shown = Escaped(name.as_encoded_bytes());
        let runtime = Runtime::find(name, arguments)
            .ok_or(format!("{shown} is not a program on the PATH"))?;
        let program = runtime.program.clone();
        let mut environment = Environment::find(policy, dirs, true)?;
        environment.add_runtime(runtime.with_own_package(), policy);
        environment.inherit(|name| VARIABLES.split_whitespace().any(|known| known == name));
        let known = known_hosts::recognise(words);
        let home_name = known.map_or(program.file_name().unwrap_or_default(), |(host, _)| {
            host.name.as_ref()
        });
        let home = dirs.state.join(HOMES).join(home_name);
        let folders = || {
            crate::state::private::create(&home)?;
            known.map_or(Ok(()), |(host, _)| host.write_settings(&home))?;
            let scratch = Scratch::make(&dirs.state.join("scratch"))?;
            fs::create_dir(scratch.path.join("tmp"))?;
            fs::create_dir(scratch.path.join("bin"))?;
            std::os::unix::fs::symlink(std::env::current_exe()?, scratch.path.join("bin/grantfs"))?;
            std::io::Result::Ok(scratch)
        };
        let scratch = folders().map_err(|error| {
            format!(
                "cannot set up the host's folders in {}: {error}",
                dirs.state.display()
            )
        })?;
        let real = |path: &Path| PathBuf::from(dirs::real(path).as_path());
        let [home, temp, bin] =
            [home, scratch.path.join("tmp"), scratch.path.join("bin")].map(|path| real(&path));

        let mut arguments = arguments.to_vec();
        if let Some((host, words)) = known {
            arguments.splice(words - 1..words - 1, host.flags.iter().map(OsString::from));
            environment.inherit(|name| host.variables.iter().any(|start| name.starts_with(start)));
            environment.set("CLAUDE_CODE_TMPDIR", &temp);
        }
        environment.search_path.insert(0, bin.clone());
        let mut command = environment.command(program, &home, &temp);
        command
            .args(arguments)
            .current_dir(working_folder(policy, &home));
        let mut confinement = environment.confinement;
        confinement
            .readable
            .extend([real(&bin.join("grantfs")), bin]);
        confinement.writable.extend([home, temp]);
        confinement.terminal = true;
        Ok(Host {
            command,
            confinement,
            scratch,
        })
    }

    /// Runs the host while the session on `socket` lasts, and returns its exit code.
    pub fn supervise(self, policy: &Policy, socket: OwnedFd, relay: &Relay) -> Result<u8, String> {
        let channel = Channel::new(socket);
        // The session has said why it did not start.
        let Some(readable) = channel.receive::<Vec<GrantView>>() else {
            return Ok(1);
        };
        self.seal(policy).map_err(|error| error.to_string())?;
        let Host {
            command,
            confinement,
            scratch,
        } = self;
        let mut calls = Calls::new(ReadableGrants::new(policy, &readable), &confinement);
        calls.connections = Some(Vec::new());
        let top = RelPath::default();
        let found = calls
            .grants
            .sources()
            .map(|source| (source, programs::beneath(source, &top, PROGRAM_DEPTH)));
        let found = Vec::from_iter(found);
        for (source, paths) in &found {
            calls
                .programs
                .extend(paths.iter().map(|path| source.path.join(path)));
        }
        let programs = found
            .iter()
            .flat_map(|(source, paths)| programs::open(source, paths.iter()));
        let child = Child::start(
            command,
            Sealing {
                confinement: &confinement,
                programs,
                limits: &[],
                layers: Layers::Both,
            },
        )?;
        drop(found);
        let code = serve(child, &mut calls, &channel, relay, policy);
        let _ = fs::remove_dir_all(&scratch.path);
        code
    }

    fn seal(&self, policy: &Policy) -> Result<(), SealError> {
        adopt_orphans()?;
        let scratch = self.scratch.path.parent().unwrap_or(&self.scratch.path);
        let paths = policy_paths(policy);
        sandbox::seal(self.confinement.supervisor_spec(scratch, &paths)?)
    }
}

/// Our own if it lies in the policy, and else the first folder.
fn working_folder(policy: &Policy, home: &Path) -> PathBuf {
    let ours = std::env::current_dir().ok();
    let ours = ours.filter(|folder| policy.entry_for(&AbsPath::from_path(folder)).is_some());
    let first = policy.entries.iter().find(|entry| entry.is_folder);
    ours.unwrap_or_else(|| first.map_or(home, |entry| entry.path.as_path()).into())
}

fn serve<'a>(
    child: Child,
    calls: &mut Calls<'a>,
    channel: &Channel,
    relay: &Relay,
    policy: &'a Policy,
) -> Result<u8, String> {
    loop {
        // The session's is polled last, so a revocation is never older news than a call.
        let sources = [child.listener.as_fd(), relay.as_fd(), channel.as_fd()];
        let mut polled = sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        let _ = poll(&mut polled, None);
        let has_call = polled[0].revents().contains(PollFlags::IN);
        let [_, has_signal, has_news] = polled.map(|fd| !fd.revents().is_empty());
        if has_news {
            let readable: Vec<GrantView> = channel
                .receive()
                .ok_or("the session has ended, and the host with it")?;
            calls.grants = ReadableGrants::new(policy, &readable);
        } else if has_signal {
            if let Some(code) = relay.pass_on(&child.process) {
                return Ok(code);
            }
        } else if has_call {
            calls.answer_next(&child.listener);
            for connection in calls.connections.iter_mut().flat_map(|all| all.drain(..)) {
                let _ = packet::send(channel, &FromHost::Attached, &[connection.as_fd()]);
            }
            for denial in calls.refusals.take_denials(policy, None) {
                let _ = packet::send(channel, &FromHost::Denied(denial), &[]);
            }
        }
    }
}
