//! Starts a session: children first, then the coordinator confines itself, then the frontend runs.

use std::io::IsTerminal;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;

use rustix::process::{Pid, Resource};
use rustix::stdio;

use super::ipc::{Relay, Spawner, Supervisor};
use super::request_log::PATHS_PER_RECORD;
use super::session::{Mode, Records, Session};
use super::{control, supervision};
use crate::audit::writer::{AuditLog, LogEntry};
use crate::config::{Dirs, Limits, Policy};
use crate::policy::GitNames;
use crate::policy::Ops;
use crate::run::net::relay;
use crate::sandbox::profile::Tags;
use crate::sandbox::{self, SandboxSpec, process};
use crate::state::carried::{self, Carried};
use crate::state::recovery::Marker;
use crate::state::{self, gc, lock_file, private};
use crate::undo::store::writer::UndoWriter;
use crate::util::io::{Pipe, Stdio, block_on, termination};

pub struct Startup {
    /// The session's.
    pub id: String,
    mode: Mode,
    policy: &'static Policy,
    dirs: Dirs,
    spawner: (Pid, OwnedFd),
    supervisor: Option<(Pid, OwnedFd)>,
    relay: Option<(Pid, OwnedFd)>,
}

fn cannot<E: std::fmt::Display>(what: impl std::fmt::Display) -> impl Fn(E) -> String {
    move |error| format!("cannot {what}: {error}")
}

/// Root loses its power over other users' files with its capabilities, which is the usual case in Docker.
fn check_root_can_work(policy: &Policy) -> Result<(), String> {
    use rustix::fs::{Access, AtFlags, CWD};
    use std::os::unix::fs::MetadataExt;
    if !rustix::process::geteuid().is_root() {
        return Ok(());
    }
    for entry in &policy.entries {
        let access = if entry.approved.intersects(Ops::CHANGE) {
            Access::WRITE_OK
        } else {
            Access::READ_OK
        };
        let path = &entry.path;
        let Ok(metadata) = path.as_path().metadata() else {
            continue;
        };
        let (uid, gid) = (metadata.uid(), metadata.gid());
        if uid != 0 && rustix::fs::accessat(CWD, path.as_path(), access, AtFlags::EACCESS).is_err()
        {
            return Err(format!(
                "{path} belongs to user {uid}, and grantfs gives up root's power over other users' files; \
                 run it as that user (with Docker: --user {uid}:{gid})"
            ));
        }
    }
    Ok(())
}

impl Startup {
    /// Forks the spawner. A proxied server is started between this and `run`.
    pub fn begin(mode: Mode, policy: Policy, dirs: Dirs) -> Result<Startup, String> {
        Startup::begin_keeping(mode, policy, dirs, &[])
    }

    /// The same, but `kept` stays open.
    pub fn begin_keeping(
        mode: Mode,
        policy: Policy,
        dirs: Dirs,
        kept: &[BorrowedFd],
    ) -> Result<Startup, String> {
        let mut open = vec![stdio::stdin(), stdio::stdout(), stdio::stderr()];
        open.extend(kept);
        process::close_all_except(&open)
            .map_err(cannot("close the descriptors that the host left open"))?;
        sandbox::support()?;
        process::drop_capabilities().map_err(cannot("drop capabilities"))?;
        check_root_can_work(&policy)?;
        process::tune_allocator();
        let policy: &'static Policy = Box::leak(Box::new(policy));
        let has_commands = policy.extra_access.offers_commands && mode == Mode::Serve;
        let git_names: GitNames = match policy.extra_access.offers_commands {
            true => crate::run::git::undo::is_listed,
            false => |_, _| false,
        };
        let spawner =
            crate::spawner::start(policy, git_names).map_err(cannot("start the spawner"))?;
        let (mut supervisor, mut relay) = (None, None);
        if has_commands {
            let (to_relay, from_supervisor) =
                relay::supervisor_sockets().map_err(cannot("start the relay"))?;
            let started = crate::run::supervisor::start(policy, &dirs, to_relay);
            supervisor = Some(started.map_err(cannot("start the supervisor of commands"))?);
            let started = relay::start(relay::Settings::find(), from_supervisor);
            relay = Some(started.map_err(cannot("start the relay"))?);
        }
        Ok(Startup {
            id: state::new_session_id(),
            supervisor,
            relay,
            mode,
            policy,
            dirs,
            spawner,
        })
    }

    /// For `run`, whose supervisor is there already, with this end of its socket, and the relay's.
    pub fn begin_with_host(
        mut policy: Policy,
        dirs: Dirs,
        (pid, socket): (Pid, OwnedFd),
        (settings, from_supervisor): (relay::Settings, OwnedFd),
    ) -> Result<Startup, String> {
        // The host is what is being confined, so its word is not the user's.
        policy.settings.terminal_only = true;
        let relay = relay::start(settings, from_supervisor).map_err(cannot("start the relay"))?;
        let kept = [socket.as_fd(), relay.1.as_fd()];
        let mut startup = Startup::begin_keeping(Mode::Run, policy, dirs, &kept)?;
        startup.relay = Some(relay);
        startup.supervisor = Some((pid, socket));
        Ok(startup)
    }

    /// Runs `frontend` on stdin and stdout until it returns, the user disconnects, or a signal arrives.
    /// `stop` then ends whatever else the session started.
    pub fn run(
        self,
        frontend: impl AsyncFnOnce(&'static Session, Pipe, Pipe) -> Result<(), String>,
        stop: impl AsyncFnOnce(),
    ) -> Result<(), String> {
        if std::io::stdin().is_terminal() {
            let peer = if self.mode == Mode::Broker {
                "files/* requests"
            } else {
                "an MCP host"
            };
            tracing::info!(
                "waiting for {peer} on stdin, as JSON-RPC lines; Ctrl-D ends this. \
                 `grantfs config --help` shows how to have a host start grantfs"
            );
        }
        // One user's low limits must not evict the others' records.
        let limits = if self.policy.settings.is_guest {
            &Limits::default()
        } else {
            &self.policy.limits
        };
        let gc = gc::start_if_due(&self.dirs.state, limits);
        block_on(async {
            gc.map(|pid| tokio::task::spawn_local(reap_when_done(pid)));
            let (_stdio, input, output) = Stdio::take().map_err(cannot("use stdin and stdout"))?;
            let work = async |session| frontend(session, input, output).await;
            self.supervise(&[], work, stop).await.map(drop)
        })
    }

    /// Runs one of the user's own commands as a session. `undone` are the folders of the sessions that it takes back.
    pub fn run_command<T>(
        self,
        undone: &[PathBuf],
        work: impl AsyncFnOnce(&'static Session) -> super::Result<T>,
    ) -> Result<T, String> {
        let work = async |session| work(session).await.map_err(|error| error.message);
        block_on(self.supervise(undone, work, async || {}))?
            .ok_or_else(|| "interrupted; run the command again to finish".into())
    }

    /// `None` if the work was cut short.
    async fn supervise<T>(
        self,
        undone: &[PathBuf],
        work: impl AsyncFnOnce(&'static Session) -> Result<T, String>,
        stop: impl AsyncFnOnce(),
    ) -> Result<Option<T>, String> {
        let (id, mode, policy, dirs) = (self.id, self.mode, self.policy, self.dirs);
        let keeping = format!("keep records in {} (XDG_STATE_HOME)", dirs.state.display());
        let records = open_records(&dirs, &id, mode, policy).map_err(cannot(keeping))?;
        if !matches!(mode, Mode::Undo | Mode::Why) {
            for warning in crate::undo::unfinished::take_warnings(&dirs.state, policy) {
                tracing::warn!("{warning}");
            }
        }
        let control = control::ControlSocket::bind(&dirs, &id)?;
        process::set_limit(Resource::Nofile, 65_536)
            .map_err(cannot("raise the descriptor limit"))?;
        let spawner = Spawner::new(self.spawner, policy.limits.operation_time)
            .map_err(cannot("reach the spawner"))?;
        let supervisor = self.supervisor.map(Supervisor::new).transpose();
        let supervisor = supervisor.map_err(cannot("reach the supervisor of commands"))?;
        let relay = self.relay.map(Relay::new).transpose();
        let relay = relay.map_err(cannot("reach the relay"))?;
        let session = Session::start(id, mode, policy, spawner, supervisor, records);
        if let Some(name) = &policy.written.gateway_state {
            let file = dirs.state.join(carried::FOLDER).join(name);
            let file = file.with_extension("seen");
            let kept = session.seen.keep_in(&file);
            kept.map_err(cannot(format!("keep records in {}", file.display())))?;
        }
        let signalled = termination().map_err(cannot("handle signals"))?;

        let mut folders = control.folders();
        folders.push((Tags::SESSION, &session.records.undo.folder));
        let locks = lock_file::folder(&dirs.state);
        folders.push((Tags::LOCKS, &locks));
        folders.extend(undone.iter().map(|folder| (Tags::UNDONE, folder.as_path())));
        let spec = SandboxSpec::coordinator(folders, session.supervisor.is_some());
        sandbox::seal(spec).map_err(|error| error.to_string())?;
        session.workers.spawner.ready().await?;

        control.serve(session);
        if let Some(relay) = relay {
            session.net.start(relay, &session.trees);
        }
        if mode != Mode::Run {
            supervision::start(session);
        }
        let outcome = tokio::select! {
            biased;
            () = session.disconnected.cancelled() => Ok(None),
            () = signalled => Ok(None),
            () = session.workers.spawner.lost() => Err("the spawner has died, and every worker with it".to_owned()),
            outcome = work(session) => outcome.map(Some),
        };
        // The user's socket is still served meanwhile, so a revocation does not wait for this.
        tokio::select! {
            biased;
            () = session.open_changes.close() => {}
            () = session.disconnected.cancelled() => session.records.marker.keep(),
            () = session.workers.spawner.lost() => session.records.marker.keep(),
        }
        tokio::join!(session.close(supervision::stop_all(session)), stop());
        session.records.marker.forget_finished();
        outcome
    }
}

pub(super) fn open_records(
    dirs: &Dirs,
    id: &str,
    mode: Mode,
    policy: &'static Policy,
) -> std::io::Result<Records> {
    let folder = state::session_folder(&dirs.state, id);
    let marker = Marker::create(dirs, id)?;
    lock_file::create(&dirs.state)?;
    let (mut audit, mut carried) = (AuditLog::default(), Carried::default());
    if mode != Mode::Why {
        carried = open_carried(dirs, policy)?;
        private::create(&folder)?;
        private::create(&dirs.state.join(state::AUDIT_FOLDER))?;
        state::scope::Scope::write(&dirs.state, id, policy)?;
        audit = AuditLog::create(&dirs.state, id, policy)?;
        log_start(&audit, mode, policy);
    }
    Ok(Records {
        state: dirs.state.clone(),
        marker,
        audit,
        carried,
        undo: UndoWriter::new(folder, policy),
    })
}

fn log_start(audit: &AuditLog, mode: Mode, policy: &Policy) {
    let entries = policy.entries.iter().take(PATHS_PER_RECORD);
    let paths = Vec::from_iter(entries.map(|entry| entry.path.clone()));
    let mode = format!("{mode:?}").to_lowercase();
    let detail = format!("pid {}", std::process::id());
    audit.note(&LogEntry {
        paths: &paths,
        detail: Some(&detail),
        uid: Some(rustix::process::geteuid().as_raw()),
        user: policy.written.gateway_user.as_deref(),
        version: Some(env!("CARGO_PKG_VERSION")),
        policy: Some(crate::audit::policy::describe(policy)),
        ..LogEntry::of("start", &mode)
    });
}

fn open_carried(dirs: &Dirs, policy: &Policy) -> std::io::Result<Carried> {
    let Some(name) = &policy.written.gateway_state else {
        return Ok(Carried::default());
    };
    let file = dirs.state.join(carried::FOLDER).join(name);
    Carried::open(&file, policy).map_err(|error| {
        std::io::Error::other(format!(
            "{}: {error}; repair it, or remove it to give this user back all that was revoked",
            file.display()
        ))
    })
}

async fn reap_when_done(child: Pid) {
    while let Ok(None) = rustix::process::waitpid(Some(child), rustix::process::WaitOptions::NOHANG)
    {
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
}
