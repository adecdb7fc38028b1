//! What the targets share: a scratch folder, and a real session to talk to.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::PathBuf;
use std::process::{ChildStdin, ChildStdout, Command, ExitCode, Stdio};

use serde_json::{Value, json};

const CHILD_MARK: &str = "GRANTFS_FUZZ_CHILD";

/// Rates and alerts would only slow the fuzzer down.
pub const UNTHROTTLED: &str = "no_sync = true
[limits]
searches_per_second = 1000000
alert_denials = 1000000000
audit_bytes = \"1MiB\"
";

/// An empty folder of this process's own. It is kept after a crash, to be looked at.
pub fn scratch() -> PathBuf {
    let folder = std::env::temp_dir()
        .canonicalize()
        .unwrap()
        .join(format!("grantfs-fuzz-{}", std::process::id()));
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir(&folder).unwrap();
    fs::create_dir(folder.join("project")).unwrap();
    folder
}

/// A fuzz target starts itself again to be grantfs, so that there is nothing else to build. Call this first.
pub fn be_grantfs_if_asked() {
    if std::env::var_os(CHILD_MARK).is_some() {
        std::process::exit(i32::from(grantfs::main() != ExitCode::SUCCESS));
    }
}

pub struct Peer<R, W> {
    output: BufReader<R>,
    input: W,
}

pub type Session = Peer<ChildStdout, ChildStdin>;

/// grantfs at home in `base`, which gets a `profile.toml`.
pub fn grantfs(base: &std::path::Path) -> Command {
    fs::write(base.join("profile.toml"), UNTHROTTLED).unwrap();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .current_dir(base)
        .env_clear()
        .envs([("HOME", base), ("XDG_RUNTIME_DIR", base)])
        .env("PATH", "/usr/bin:/bin")
        .env(CHILD_MARK, "1")
        .envs(std::env::var_os("GRANTFS_FAULT").map(|fault| ("GRANTFS_FAULT", fault)));
    command
}

/// `grantfs COMMAND --write BASE/project REST...`, which ends when this process does.
#[allow(clippy::zombie_processes, reason = "it lives as long as the fuzzer")]
pub fn start(base: &std::path::Path, command: &str, rest: &[&str]) -> Session {
    let mut child = grantfs(base)
        .args([command, "--write", "project", "--profile", "./profile.toml"])
        .args(rest)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    Peer::new(child.stdout.take().unwrap(), child.stdin.take().unwrap())
}

impl<R: Read, W: Write> Peer<R, W> {
    pub fn new(output: R, input: W) -> Self {
        Peer {
            output: BufReader::new(output),
            input,
        }
    }

    pub fn send(&mut self, line: &[u8]) {
        self.input
            .write_all(&[line, b"\n"].concat())
            .expect("the session ended");
    }

    /// Without its newline.
    pub fn receive(&mut self) -> Vec<u8> {
        let mut line = Vec::new();
        self.output.read_until(b'\n', &mut line).unwrap();
        assert_eq!(line.pop(), Some(b'\n'), "the session ended");
        line
    }

    /// The reply's text, and that of the notifications before it.
    pub fn call(&mut self, method: &str, params: &Value) -> String {
        self.send(
            json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
                .to_string()
                .as_bytes(),
        );
        let mut text = String::new();
        loop {
            let line = self.receive();
            let message: Value = serde_json::from_slice(&line).expect("every line is JSON");
            text += std::str::from_utf8(&line).unwrap();
            if message["id"] == 1 {
                return text;
            }
        }
    }

    pub fn tool(&mut self, name: &str, arguments: &Value) -> String {
        self.call("tools/call", &json!({"name": name, "arguments": arguments}))
    }
}

/// One of each tool that reaches a worker, chosen by `choice`.
pub fn tool_call(choice: u8, path: &str, other: &str) -> (&'static str, Value) {
    let edits = json!([{"oldText": "", "newText": "edited"}]);
    match choice % 16 {
        0 => ("read_text_file", json!({"path": path})),
        1 => ("read_text_file", json!({"path": path, "tail": 2})),
        2 => ("read_media_file", json!({"path": path})),
        3 => ("get_file_info", json!({"path": path})),
        4 => ("list_directory_with_sizes", json!({"path": path})),
        5 => ("directory_tree", json!({"path": path})),
        6 => ("search_files", json!({"path": path, "pattern": "*"})),
        7 => (
            "search_content",
            json!({"path": path, "pattern": ".", "context": 1}),
        ),
        8 => (
            "write_file",
            json!({"path": path, "content": "written", "append": choice > 127}),
        ),
        9 => ("edit_file", json!({"path": path, "edits": edits})),
        10 => (
            "edit_files",
            json!({"files": [{"path": path, "edits": edits}, {"path": other, "edits": edits}]}),
        ),
        11 => ("create_directory", json!({"path": path})),
        12 => ("move_file", json!({"source": path, "destination": other})),
        13 => (
            "copy_path",
            json!({"source": path, "destination": other, "recursive": true}),
        ),
        14 => ("delete_path", json!({"path": path, "recursive": true})),
        _ => ("read_multiple_files", json!({"paths": [path, other]})),
    }
}
