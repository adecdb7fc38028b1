//! The host that `grantfs run` wraps: its program, its home and its sandbox.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;
use std::sync::Arc;
use std::{fs, io};

use rustix::net::sockopt::{socket_domain, socket_type};
use rustix::net::{AddressFamily, SocketType};
use rustix::stdio::{stderr, stdin, stdout};
use serde_json::Value;

use super::home::Home;
use super::known_hosts::codex::Codex;
use super::known_hosts::keys::{self, Choice};
use super::known_hosts::{KnownHost, carried, flags, model, variables};
use super::launch::{self, Child};
use super::net::relay;
use super::tracer::Tracer;
use super::tree::Tree;
use super::{CommandConfinement, Environment, Runtime, Scratch, known_hosts};
use crate::config::{Dirs, Policy, dirs};
use crate::policy::AbsPath;
use crate::sandbox::Layers;
use crate::util::escape::Escaped;
use crate::wire::supervisor::HOST;

/// For the terminal.
const VARIABLES: &str = "TERM COLORTERM TERM_PROGRAM NO_COLOR SHELL";

pub struct Host {
    /// Until it is started.
    command: Option<Command>,
    pub(super) confinement: Arc<CommandConfinement>,
    pub home: Rc<Home>,
    scratch: Scratch,
}

impl Host {
    /// Finds the program, and makes its home and scratch folders. It gets all that `commands` do.
    /// A known host's services are added to `policy`, and its keys to `relay`.
    pub fn prepare(
        words: &[OsString],
        commands: &Environment,
        policy: &mut Policy,
        dirs: &Dirs,
        relay: &mut relay::Settings,
    ) -> Result<Host, String> {
        let (name, arguments) = words
            .split_first()
            .ok_or("give the host's command after --")?;
        check_streams()?;
        let shown = Escaped(name.as_encoded_bytes());
        let runtime = Runtime::find(name, arguments)
            .ok_or(format!("{shown} is not a program on the PATH"))?;
        let program = runtime.program.clone();
        let mut environment = commands.clone();
        environment.add_runtime(runtime.with_own_package(), policy);
        environment.inherit(|name| VARIABLES.split_whitespace().any(|known| known == name));
        environment.certificates.warn_of_dropped();
        policy.has_host = true;
        let known = known_hosts::recognise(words);
        let home_name = known.map_or(program.file_name().unwrap_or_default(), |(host, _)| {
            host.name.as_ref()
        });
        let state = dirs.state.display();
        let failed = |error| format!("cannot set up the host's folders in {state}: {error}");
        let kept = Home::open(home_name, known.map(|it| it.0), policy, dirs).map_err(failed)?;
        let home = kept.path.clone();
        let mut arguments = arguments.to_vec();
        let mut defaults = None;
        if let Some((host, words)) = known {
            let mut own = arguments.split_off(words - 1);
            let ours = flags::join(host, &mut own, policy)?;
            for folder in &host.system_folders {
                environment.add_readable(folder.as_ref(), policy);
            }
            let project = working_folder(policy, &home);
            carried::carry_over(host, (&home, &project), policy, &environment)?;
            defaults = connect(host, &mut own, &home, &mut environment, policy, relay)?;
            let for_login = host.home.settings_with_login.as_ref();
            defaults = defaults.or(for_login.filter(|_| kept.has_login()));
            arguments.extend(ours.into_iter().chain(own));
        }
        let folders = || {
            known.map_or(Ok(()), |(host, _)| host.write_settings(&home, defaults))?;
            let scratch = Scratch::make(&Scratch::base(dirs)?)?;
            fs::create_dir(scratch.path.join("tmp"))?;
            fs::create_dir(scratch.path.join("bin"))?;
            std::os::unix::fs::symlink(std::env::current_exe()?, scratch.path.join("bin/grantfs"))?;
            io::Result::Ok(scratch)
        };
        let scratch = folders().map_err(failed)?;
        environment.add_git_settings(&scratch).map_err(failed)?;
        let real = |path: &Path| PathBuf::from(dirs::real(path).as_path());
        let [home, temp, bin] =
            [home, scratch.path.join("tmp"), scratch.path.join("bin")].map(|path| real(&path));

        for name in known.iter().flat_map(|(host, _)| &host.variables.temp) {
            environment.set(name, &temp);
        }
        environment.search_path.insert(0, bin.clone());
        let mut command = environment.command(program, &home, &temp);
        command.args(arguments);
        command.current_dir(working_folder(policy, &home));
        let mut confinement = environment.confinement;
        let grantfs = real(&bin.join("grantfs"));
        confinement.readable.extend([grantfs, bin]);
        confinement.writable.extend([home, temp]);
        confinement.terminal = true;
        Ok(Host {
            command: Some(command),
            confinement: Arc::new(confinement),
            home: Rc::new(kept),
            scratch,
        })
    }

    /// `None` after the first call.
    pub(super) fn start(&mut self, tracer: &mut Tracer) -> Option<io::Result<Tree>> {
        let work = launch::exec(self.command.take()?);
        let child = Child::fork(|parent| self.confinement.enter(parent, Layers::Both), work);
        Some(
            child.and_then(|child| Tree::start(HOST, child, Arc::clone(&self.confinement), tracer)),
        )
    }

    pub(super) fn clear_up(self) {
        self.scratch.remove();
    }
}

/// The host inherits them, and seccomp cannot see the address in `sendto` or `sendmsg`.
fn check_streams() -> Result<(), String> {
    for (name, stream) in [
        ("stdin", stdin()),
        ("stdout", stdout()),
        ("stderr", stderr()),
    ] {
        let takes_address = match socket_type(stream) {
            Ok(SocketType::STREAM) | Err(_) => false,
            Ok(SocketType::SEQPACKET) => socket_domain(stream) != Ok(AddressFamily::UNIX),
            Ok(_) => true,
        };
        if takes_address {
            return Err(format!(
                "{name} is a datagram socket, by which the host could send to any address; put \
                 `cat` and a pipe between the two"
            ));
        }
    }
    Ok(())
}

/// Gives a known host its variables and the way to its model. Returns defaults for its settings.
fn connect(
    host: &'static KnownHost,
    arguments: &mut Vec<OsString>,
    home: &Path,
    environment: &mut Environment,
    policy: &mut Policy,
    relay: &mut relay::Settings,
) -> Result<Option<&'static Value>, String> {
    let Some(model) = model::choose(host, environment) else {
        variables::inherit(host, &[], environment, policy);
        return Ok(None);
    };
    let codex = (host.has_codex_providers).then(|| Codex::read(arguments, home, policy));
    let choice = match &codex {
        Some(codex) => codex.choice(model, environment),
        None => Choice::from_variables(model, environment),
    };
    let mut service = None;
    if let Some(signing) = model::signing(model, environment) {
        variables::name_signing(host, signing, environment);
        choice.grant_to_signer(model, signing, environment, &mut policy.hosts)?;
    } else {
        service = choice.service(model, environment)?;
    }
    let vendor = model::url(model, environment)?;
    keys::grant(host, &vendor, service.as_ref(), &mut policy.hosts)?;
    let mut relayed = Vec::new();
    if let Some(service) = &service {
        relayed.extend(model.headers_variable.as_deref());
        relayed.extend(model.url_variable.as_deref());
        for key in &service.keys {
            environment.set(&key.variable, key.placeholder());
            relayed.push(&key.variable);
        }
    }
    variables::inherit(host, &relayed, environment, policy);
    if let Some(codex) = codex {
        let mut flags = codex.quiet_flags();
        if service.is_some() {
            flags.extend(codex.redirect(environment));
        }
        let at = codex.flags_end;
        arguments.splice(at..at, flags.into_iter().map(OsString::from));
    }
    let Some(service) = service else {
        return Ok(None);
    };
    if let Some(name) = &model.url_variable {
        environment.overrule(name, keys::local_url());
    }
    for (name, value) in &model.relayed_variables {
        environment.set(name, value);
    }
    relay.set_service(service);
    Ok(model.relayed_settings.as_ref())
}

/// Our own if it lies in the policy, and else the first folder.
fn working_folder(policy: &Policy, home: &Path) -> PathBuf {
    let ours = std::env::current_dir().ok();
    let ours = ours.filter(|folder| policy.entry_for(&AbsPath::from_path(folder)).is_some());
    let first = policy.entries.iter().find(|entry| entry.is_folder);
    ours.unwrap_or_else(|| first.map_or(home, |entry| entry.path.as_path()).into())
}
