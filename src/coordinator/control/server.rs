//! The session's end of the control socket.

use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::timeout;

use super::{Command, ControlReply, GrantStatus, SessionStatus};
use crate::audit::writer::LogEntry;
use crate::config::Dirs;
use crate::coordinator::prompts::{Answerer, Page, QuestionInfo};
use crate::coordinator::session::Session;
use crate::policy::AbsPath;
use crate::sandbox::profile::Tags;
use crate::state::private;
use crate::state::socket::{remove_socket, with_address};
use crate::util::escape::Escaped;

const MAX_COMMAND_BYTES: u64 = 64 * 1024;
const TIMEOUT: Duration = Duration::from_secs(10);

/// Removes its socket when dropped.
pub struct ControlSocket {
    listener: Rc<UnixListener>,
    runtime: PathBuf,
    folder: PathBuf,
    uid: u32,
    pid: u32,
}

impl ControlSocket {
    pub fn bind(dirs: &Dirs, session: &str) -> Result<ControlSocket, String> {
        let mut problem = String::new();
        for runtime in &dirs.runtime {
            let folder = runtime.join(session);
            let made = private::ensure(runtime).and_then(|()| private::ensure(&folder));
            match made.and_then(|()| with_address(&folder, |address| UnixListener::bind(address))) {
                Ok(listener) => {
                    let (uid, pid) = (rustix::process::geteuid().as_raw(), std::process::id());
                    return Ok(ControlSocket {
                        listener: Rc::new(listener),
                        runtime: runtime.clone(),
                        folder,
                        uid,
                        pid,
                    });
                }
                Err(error) => problem = format!("{}: {error}", runtime.display()),
            }
        }
        Err(format!(
            "cannot make the control socket in {problem}; set XDG_RUNTIME_DIR to a private folder"
        ))
    }

    /// With their tags in `coordinator.toml`.
    pub fn folders(&self) -> Vec<(Tags, &Path)> {
        vec![(Tags::RUNTIME, &self.runtime), (Tags::SOCKET, &self.folder)]
    }

    pub fn serve(&self, session: &'static Session) {
        let (listener, uid, pid) = (Rc::clone(&self.listener), self.uid, self.pid);
        tokio::task::spawn_local(async move {
            loop {
                match listener.accept().await {
                    Ok((stream, _))
                        if stream.peer_cred().is_ok_and(|caller| caller.uid() == uid) =>
                    {
                        tokio::task::spawn_local(converse(session, (pid, uid), stream));
                    }
                    Ok(_) => tracing::warn!("refused a control connection from another user"),
                    // Out of descriptors: wait instead of spinning.
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                }
            }
        });
    }
}

impl Drop for ControlSocket {
    fn drop(&mut self) {
        remove_socket(&self.folder, None);
    }
}

/// `ids` are our pid, and the uid that the caller shares with us.
async fn converse(
    session: &'static Session,
    ids: (u32, u32),
    mut stream: UnixStream,
) -> io::Result<()> {
    let mut line = String::new();
    let mut reader = BufReader::new((&mut stream).take(MAX_COMMAND_BYTES));
    timeout(TIMEOUT, reader.read_line(&mut line)).await??;
    let answer = match serde_json::from_str(&line) {
        Ok(command) => obey(session, ids, command).await,
        Err(error) => Err(format!(
            "the session does not understand that command: {error}"
        )),
    };
    let mut line = serde_json::to_vec(&answer.unwrap_or_else(ControlReply::Failed))?;
    line.push(b'\n');
    timeout(TIMEOUT, stream.write_all(&line)).await?
}

async fn obey(
    session: &'static Session,
    (pid, uid): (u32, u32),
    command: Command,
) -> Result<ControlReply, String> {
    let by = Answerer::Terminal(uid);
    let question = |id: &str| match session.prompts.by_id(id) {
        Some(question) => Ok(question),
        None => Err(format!(
            "no request {} is waiting; `grantfs status` lists them",
            Escaped(id)
        )),
    };
    Ok(ControlReply::Done(match command {
        Command::Status => return Ok(ControlReply::Status(Box::new(status(session, pid)))),
        Command::Show { id, part, offset } => {
            let gone = || {
                format!("{id} has been answered already, or has expired; `grantfs log` says which")
            };
            return Page::of(&*question(&id)?, part, offset)
                .map(ControlReply::Page)
                .ok_or_else(gone);
        }
        Command::Approve { id, terms, all_for } => match all_for {
            None => question(&id)?.approve(&terms, by).await?,
            Some(time) => question(&id)?.approve_all(&terms, by, time).await?,
        },
        Command::Deny { id, .. } if session.prompts.standing.end(&id) => {
            format!("ended the approval in advance that was given with {id}")
        }
        Command::Deny { id, reason } => question(&id)?.decline(by, reason.as_deref())?,
        Command::Grant { path, terms } => session.consents.grant_unasked(path, &terms).await?,
        Command::GrantHost { host, lifetime } => session.net.grant_unasked(&host, lifetime)?,
        Command::Revoke { grant } => revoke(session, &grant).await?,
        Command::Resume => match session.limiter.resume() {
            true => "resumed".into(),
            false => "the session was not suspended".into(),
        },
        Command::Disconnect => {
            session.records.audit.note(&LogEntry {
                by: Some("terminal"),
                ..LogEntry::of("disconnect", "")
            });
            session.disconnected.cancel();
            // The answer is the end of the connection, which comes with the end of the process.
            std::future::pending().await
        }
    }))
}

fn status(session: &Session, pid: u32) -> SessionStatus {
    let grants = session.grants.all();
    let grants = grants.iter().map(|grant| GrantStatus {
        grant: grant.info(),
        worker_pid: grant.live_worker().map(|worker| worker.pid),
    });
    let hosts = session.net.grants().into_iter().map(|grant| GrantStatus {
        grant,
        worker_pid: None,
    });
    let open = session.prompts.open();
    let locks = session.locks.beneath(&AbsPath::root());
    SessionStatus {
        id: session.id.into(),
        pid,
        mode: session.mode,
        project: session.policy.hosts.project.clone(),
        grants: grants.chain(hosts).collect(),
        pending: open.iter().map(|it| QuestionInfo::of(it)).collect(),
        requester: session.prompts.requester(),
        suspended: session.limiter.is_suspended(),
        locks: locks.iter().map(|(path, _)| path.text().into()).collect(),
        alerts: session.limiter.alerts(),
        recent: session.records.audit.recent(),
    }
}

async fn revoke(session: &'static Session, id: &str) -> Result<String, String> {
    if let Some(revoked) = session.net.revoke(id).await {
        return Ok(revoked);
    }
    let advice = "`grantfs status` lists them, and `grantfs disconnect` ends a whole session";
    let Some(grant) = session.grants.by_id(id) else {
        return Err(format!("there is no grant {}; {advice}", Escaped(id)));
    };
    let mut lines = Vec::new();
    for ended in session.manager.revoke(grant.path(), "revoked").await {
        lines.push(format!("revoked {} {}", ended.id, ended.path()));
    }
    Ok(lines.join("\n"))
}
