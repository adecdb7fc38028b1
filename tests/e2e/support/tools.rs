//! Tool calls, as a host makes them to `grantfs serve`.

use serde_json::{Value, json};

use super::reply::Failure;
use super::{Code, Peer, World};

pub const HANDSHAKE_VERSION: &str = "2025-11-25";

/// A tool's result.
#[must_use = "say whether the call should succeed"]
pub struct Outcome(pub Value);

impl Outcome {
    pub fn is_ok(&self) -> bool {
        self.0["isError"] != true
    }

    #[track_caller]
    pub fn text(&self) -> &str {
        self.0["content"][0]["text"].as_str().expect("a text block")
    }

    /// Asserts success, and returns the text, which must be the structured content too.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.is_ok(), "expected success, got {:.1000}", self.text());
        assert!(
            self.0["structuredContent"]["content"] == self.text(),
            "the two copies of the text differ"
        );
        self.text().to_owned()
    }

    #[track_caller]
    pub fn fails(self, code: Code) -> Failure {
        let (name, message) = (code.on_the_wire().0, self.text().to_owned());
        assert!(
            !self.is_ok() && message.starts_with(name),
            "expected {name}, got {message:.1000}"
        );
        assert_eq!(self.0.get("structuredContent"), None);
        Failure {
            message,
            data: Value::Null,
        }
    }

    #[track_caller]
    pub fn denied(self) -> Failure {
        self.fails(Code::PermissionDenied)
    }

    #[track_caller]
    pub fn invalid(self) -> Failure {
        self.fails(Code::InvalidParams)
    }
}

impl World {
    /// A session past its handshake.
    #[track_caller]
    pub fn serve(&self, policy: &[&str]) -> Peer {
        Peer::spawn(self.command(&["serve"]).args(policy)).initialized()
    }

    /// A session that may do everything in the root.
    #[track_caller]
    pub fn host(&self) -> Peer {
        self.serve(&["--no-sync", &self.root])
    }

    /// The same, after a line of shell such as `ulimit`.
    #[track_caller]
    pub fn host_after(&self, setup: &str) -> Peer {
        Peer::spawn(&mut self.command_after(setup, &["serve", "--no-sync", &self.root]))
            .initialized()
    }
}

impl Peer {
    #[track_caller]
    pub fn initialize(&mut self, version: &str, capabilities: Value) -> Value {
        let client = json!({"name": "e2e", "version": "0"});
        let params =
            json!({"protocolVersion": version, "capabilities": capabilities, "clientInfo": client});
        let result = self.call("initialize", params).ok();
        self.notify("notifications/initialized", json!({}));
        result
    }

    #[track_caller]
    pub fn initialized(mut self) -> Self {
        self.initialize(HANDSHAKE_VERSION, json!({}));
        self
    }

    #[track_caller]
    pub fn tool(&mut self, name: &str, arguments: Value) -> Outcome {
        let id = self.send_tool(name, arguments);
        self.outcome(id)
    }

    /// Calls a tool without waiting, and returns the id for [`Peer::outcome`].
    #[track_caller]
    pub fn send_tool(&mut self, name: &str, arguments: Value) -> u64 {
        self.send("tools/call", json!({"name": name, "arguments": arguments}))
    }

    #[track_caller]
    pub fn outcome(&mut self, id: u64) -> Outcome {
        Outcome(self.reply(id).ok())
    }

    #[track_caller]
    pub fn tool_names(&mut self) -> Vec<String> {
        let listed = self.call("tools/list", json!({})).ok();
        let tools = listed["tools"].as_array().unwrap();
        tools
            .iter()
            .map(|tool| tool["name"].as_str().unwrap().to_owned())
            .collect()
    }

    #[track_caller]
    pub fn read_text(&mut self, path: &str) -> Outcome {
        self.tool("read_text_file", json!({"path": path}))
    }

    #[track_caller]
    pub fn write_file(&mut self, path: &str, content: &str) -> Outcome {
        self.tool("write_file", json!({"path": path, "content": content}))
    }

    #[track_caller]
    pub fn edit(&mut self, path: &str, old: &str, new: &str) -> Outcome {
        self.tool("edit_file", edit_of(path, old, new))
    }

    /// One line of `get_file_info`.
    #[track_caller]
    pub fn info(&mut self, path: &str, key: &str) -> String {
        let info = self.tool("get_file_info", json!({"path": path})).ok();
        let value = info
            .lines()
            .find_map(|line| line.strip_prefix(key)?.strip_prefix(": "));
        value
            .unwrap_or_else(|| panic!("no {key} in {info}"))
            .to_owned()
    }

    /// Ends the session. A worker that died, even one that was replaced unnoticed, is reported on stderr.
    #[track_caller]
    pub fn finish_quietly(mut self) {
        assert!(self.finish().success());
        assert_eq!(self.stderr(), "");
    }
}

/// The arguments of `edit_file`, or one entry of `edit_files`.
pub fn edit_of(path: &str, old: &str, new: &str) -> Value {
    json!({"path": path, "edits": [{"oldText": old, "newText": new}]})
}

/// `arguments`, with `more` added or replacing.
pub fn with(mut arguments: Value, more: Value) -> Value {
    arguments
        .as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    arguments
}
