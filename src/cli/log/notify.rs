//! Desktop notifications, through `notify-send`.

use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::fs::{Access, access};

use crate::audit::record::Record;
use crate::util::escape::{Escaped, clipped};

const PROGRAM: &str = "notify-send";
const MAX_BODY_BYTES: usize = 400;
/// It hangs while the desktop does not answer, and the log must go on.
const MAX_RUNNING: usize = 16;

pub struct Notifier {
    program: PathBuf,
    running: Vec<Child>,
}

/// Notification servers read the body as markup, and `notify-send` reads backslashes in it as
/// escapes.
fn literal(text: &str) -> String {
    let text = Escaped(clipped(text, MAX_BODY_BYTES)).to_string();
    text.replace('\\', "\\\\")
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}

impl Notifier {
    pub fn find() -> Result<Notifier, String> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        // A relative folder could be one that an agent writes to.
        let program = std::env::split_paths(&path)
            .map(|folder| folder.join(PROGRAM))
            .find(|file| {
                file.is_absolute() && file.is_file() && access(file, Access::EXEC_OK).is_ok()
            });
        let missing =
            || format!("--notify needs {PROGRAM}, which is not on PATH; install libnotify(-bin)");
        Ok(Notifier {
            program: program.ok_or_else(missing)?,
            running: Vec::new(),
        })
    }

    pub fn consider(&mut self, record: &Record) {
        let (id, session) = (record.id.unwrap_or_default(), record.session);
        let (urgency, title) = match record.event {
            "ask" => ("normal", format!("grantfs: request {id} is waiting")),
            "alert" => ("critical", format!("grantfs: alert in session {session}")),
            _ => return,
        };
        self.running
            .retain_mut(|child| matches!(child.try_wait(), Ok(None)));
        if self.running.len() >= MAX_RUNNING {
            return tracing::warn!(
                "a notification was dropped, because earlier ones are still being sent"
            );
        }
        let started = Command::new(&self.program)
            .args(["--app-name=grantfs", "--urgency", urgency, "--"])
            .arg(literal(&title))
            .arg(literal(record.detail.as_deref().unwrap_or_default()))
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .spawn();
        match started {
            Ok(child) => self.running.push(child),
            Err(error) => tracing::warn!("cannot run {PROGRAM}: {error}"),
        }
    }
}
