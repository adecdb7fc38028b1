//! The user's end of the control socket.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Command, ControlReply, SessionStatus};
use crate::config::Dirs;
use crate::coordinator::prompts::Part;
use crate::state::private;
use crate::state::socket::with_address;
use crate::util::escape::Escaped;

const MAX_ANSWER_BYTES: u64 = 32 << 20;

/// Reaches every session of this user, whichever runtime folder it chose.
pub struct Controller {
    runtimes: Vec<PathBuf>,
}

fn exchange(session_folder: &Path, command: &Command) -> io::Result<ControlReply> {
    let mut stream = with_address(session_folder, |address| UnixStream::connect(address))?;
    if rustix::net::sockopt::socket_peercred(&stream)?.uid != rustix::process::geteuid() {
        return Err(io::Error::other("the socket belongs to another user"));
    }
    let timeout = match command {
        Command::Status => 2,
        _ => 30,
    };
    stream.set_read_timeout(Some(Duration::from_secs(timeout)))?;
    stream.write_all(format!("{}\n", serde_json::to_string(command)?).as_bytes())?;
    let mut answer = Vec::new();
    stream.take(MAX_ANSWER_BYTES).read_to_end(&mut answer)?;
    if answer.is_empty() && matches!(command, Command::Disconnect) {
        return Ok(ControlReply::Done("disconnected".into()));
    }
    Ok(serde_json::from_slice(&answer)?)
}

fn is_dead(error: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, NotFound, UnexpectedEof};
    matches!(
        error.kind(),
        NotFound | ConnectionRefused | ConnectionReset | BrokenPipe | UnexpectedEof
    )
}

fn no_answer(id: &str) -> String {
    format!("the session of {} does not answer", Escaped(id))
}

impl Controller {
    pub fn new(dirs: &Dirs) -> Controller {
        let mut runtimes = dirs.runtime.clone();
        runtimes.retain(|folder| private::check(folder).is_ok());
        Controller { runtimes }
    }

    /// The sessions that answer, and a complaint for each that does not.
    pub fn sessions(&self) -> (Vec<SessionStatus>, Vec<String>) {
        let (mut sessions, mut complaints) = (Vec::new(), Vec::new());
        let listings = self.runtimes.iter().flat_map(|runtime| runtime.read_dir());
        for entry in listings.flatten().flatten() {
            match exchange(&entry.path(), &Command::Status) {
                Ok(ControlReply::Status(status)) => sessions.push(*status),
                Err(error) if is_dead(&error) => {}
                _ => complaints.push(format!(
                    "session {} does not answer",
                    Escaped(entry.file_name().as_encoded_bytes())
                )),
            }
        }
        sessions.sort_by_key(|session| session.pid);
        (sessions, complaints)
    }

    /// Returns what happened, for the user to read.
    pub fn send(&self, id: &str, command: &Command) -> Result<String, String> {
        match self.ask(id, command)? {
            ControlReply::Done(text) => Ok(text),
            _ => Err(no_answer(id)),
        }
    }

    /// Of the session that `id` belongs to.
    pub fn status(&self, id: &str) -> Result<SessionStatus, String> {
        match self.ask(id, &Command::Status)? {
            ControlReply::Status(status) => Ok(*status),
            _ => Err(no_answer(id)),
        }
    }

    /// One part of a waiting question, whatever its size.
    pub fn fetch(&self, id: &str, part: Part) -> Result<String, String> {
        let mut text = String::new();
        loop {
            let command = Command::Show {
                id: id.into(),
                part,
                offset: text.len(),
            };
            let ControlReply::Page(page) = self.ask(id, &command)? else {
                return Err(no_answer(id));
            };
            text += &page.text;
            if page.is_last {
                return Ok(text);
            }
        }
    }

    /// Sends `command` to the session that `id` belongs to: every id starts with its session's.
    fn ask(&self, id: &str, command: &Command) -> Result<ControlReply, String> {
        let session = id.split('-').next().unwrap_or(id);
        let is_session = session.bytes().all(|byte| byte.is_ascii_hexdigit());
        for runtime in self.runtimes.iter().filter(|_| is_session) {
            match exchange(&runtime.join(session), command) {
                Ok(ControlReply::Failed(text)) => return Err(text),
                Ok(answer) => return Ok(answer),
                Err(error) if is_dead(&error) => {}
                Err(_) => return Err(no_answer(id)),
            }
        }
        Err(format!(
            "no live session has {}; `grantfs status` lists the ids",
            Escaped(id)
        ))
    }
}
