//! Just enough HTTP to say anything, right or wrong. Each request has a connection of its own.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::{Value, json};

pub const MODERN: &str = "2026-07-28";

#[derive(Clone)]
pub struct Client {
    address: String,
    headers: BTreeMap<String, String>,
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    head: String,
    pub body: String,
}

pub fn message(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
}

pub fn modern(method: &str, mut params: Value) -> Value {
    params["_meta"]["io.modelcontextprotocol/protocolVersion"] = MODERN.into();
    params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({});
    message(method, params)
}

impl Client {
    pub fn new(address: &str, token: &str) -> Client {
        Client {
            address: address.into(),
            headers: BTreeMap::new(),
        }
        .with("Host", address)
        .with("Authorization", &format!("Bearer {token}"))
        .with("Content-Type", "application/json")
        .with("Accept", "application/json, text/event-stream")
        .with("Connection", "close")
    }

    /// An empty value removes the header.
    pub fn with(&self, name: &str, value: &str) -> Client {
        let mut changed = self.clone();
        changed.headers.insert(name.into(), value.into());
        changed.headers.retain(|_, value| !value.is_empty());
        changed
    }

    pub fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(&self.address).unwrap();
        stream
            .set_read_timeout(Some(Duration::from_secs(60)))
            .unwrap();
        stream
    }

    /// Sends the request's head only.
    pub fn begin(&self, method: &str) -> TcpStream {
        let headers: String = self
            .headers
            .iter()
            .map(|(name, value)| format!("{name}: {value}\r\n"))
            .collect();
        let mut stream = self.connect();
        stream
            .write_all(format!("{method} /mcp HTTP/1.1\r\n{headers}\r\n").as_bytes())
            .unwrap();
        stream
    }

    pub fn send(&self, body: &impl ToString) -> TcpStream {
        let body = body.to_string();
        let mut stream = self
            .with("Content-Length", &body.len().to_string())
            .begin("POST");
        stream.write_all(body.as_bytes()).unwrap();
        stream
    }

    pub fn post(&self, body: &impl ToString) -> Response {
        Response::read(self.send(body))
    }

    /// A client with a session id.
    pub fn initialized(&self, version: &str) -> Client {
        let opened = self.post(&message("initialize", json!({"protocolVersion": version})));
        assert_eq!(opened.json()["result"]["protocolVersion"], version);
        self.with("Mcp-Session-Id", opened.header("mcp-session-id").unwrap())
    }

    pub fn session_id(&self) -> &str {
        &self.headers["Mcp-Session-Id"]
    }

    /// With the headers of the 2026 era.
    pub fn announcing(&self, method: &str, name: &str) -> Client {
        self.with("MCP-Protocol-Version", MODERN)
            .with("Mcp-Method", method)
            .with("Mcp-Name", name)
    }

    pub fn send_tool(&self, name: &str, arguments: Value) -> TcpStream {
        self.announcing("tools/call", name).send(&modern(
            "tools/call",
            json!({"name": name, "arguments": arguments}),
        ))
    }

    pub fn tool(&self, name: &str, arguments: Value) -> String {
        Response::read(self.send_tool(name, arguments)).text()
    }

    pub fn read(&self, path: &str) -> String {
        self.tool("read_text_file", json!({"path": path}))
    }

    pub fn list_tools(&self) -> Response {
        self.announcing("tools/list", "")
            .post(&modern("tools/list", json!({})))
    }
}

impl Response {
    pub fn read(mut stream: TcpStream) -> Response {
        let mut whole = String::new();
        stream.read_to_string(&mut whole).unwrap();
        let (head, body) = whole.split_once("\r\n\r\n").expect("a response");
        Response {
            status: head[9..12].parse().unwrap(),
            head: head.into(),
            body: body.into(),
        }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.head
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("{self:?}"))
    }

    /// A tool's text, whether it worked or not.
    #[track_caller]
    pub fn text(&self) -> String {
        self.json()["result"]["content"][0]["text"]
            .as_str()
            .unwrap_or_else(|| panic!("{self:?}"))
            .into()
    }

    #[track_caller]
    pub fn refuses(&self, status: u16, mentioning: &str) {
        assert_eq!(self.status, status, "{self:?}");
        assert!(
            self.json()["error"]["message"]
                .as_str()
                .unwrap()
                .contains(mentioning),
            "{self:?}"
        );
    }
}
