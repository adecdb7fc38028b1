//! An HTTP server on loopback that the test plays by hand: it takes each request, and decides what to reply.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::{Value, json};

use crate::support::{Peer, World};

const TIMEOUT: Duration = Duration::from_secs(40);

pub struct Remote {
    pub url: String,
    listener: TcpListener,
}

/// One request, on a connection of its own. Dropping it closes the connection.
pub struct Exchange {
    /// As in `POST /mcp`.
    pub target: String,
    pub body: Value,
    headers: HashMap<String, String>,
    stream: TcpStream,
}

impl Remote {
    pub fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        Self {
            url: format!("http://{}/mcp", listener.local_addr().unwrap()),
            listener,
        }
    }

    pub fn command(&self, world: &World, flags: &[&str]) -> Command {
        let mut command = world.command(&["proxy", "--url", &self.url]);
        command.args(flags);
        command
    }

    /// A proxy that may write to the root.
    pub fn proxy(&self, world: &World, flags: &[&str]) -> Peer {
        Peer::spawn(self.command(world, flags).args(["--write", &world.root]))
    }

    /// The same, after the handshake for the session `first`.
    pub fn session(&self, world: &World, flags: &[&str]) -> Peer {
        let mut host = self.proxy(world, flags);
        self.greet(&mut host).status("405 Method Not Allowed");
        host
    }

    /// Shakes hands, and returns the remote process's request for a stream of the server's own messages.
    pub fn greet(&self, host: &mut Peer) -> Exchange {
        let id = host.send(
            "initialize",
            json!({"protocolVersion": "2025-11-25", "capabilities": {}}),
        );
        self.open("first");
        host.reply(id).ok();
        host.notify("notifications/initialized", json!({}));
        self.post("notifications/initialized").accept();
        self.next("GET")
    }

    /// Answers an `initialize`.
    pub fn open(&self, session: &str) {
        let greeting = self.post("initialize");
        assert_eq!(greeting.header("mcp-session-id"), None);
        let body = greeting.response(json!({"protocolVersion": "2025-06-18", "capabilities": {}}));
        greeting.reply(
            "200 OK",
            &format!("Mcp-Session-Id: {session}\r\n"),
            &body.to_string(),
        );
    }

    fn is_called_within(&self, timeout: Duration) -> bool {
        let timeout = Timespec::try_from(timeout).unwrap();
        let wait = || {
            poll(
                &mut [PollFd::new(&self.listener, PollFlags::IN)],
                Some(&timeout),
            )
        };
        rustix::io::retry_on_intr(wait).unwrap() > 0
    }

    #[track_caller]
    pub fn assert_no_request(&self) {
        assert!(
            !self.is_called_within(Duration::ZERO),
            "the server got a request that it should not have"
        );
    }

    /// The next request, which must have this HTTP method.
    #[track_caller]
    pub fn next(&self, verb: &str) -> Exchange {
        assert!(
            self.is_called_within(TIMEOUT),
            "gave up waiting for a {verb}"
        );
        let exchange = Exchange::read(self.listener.accept().unwrap().0);
        assert!(
            exchange.target.starts_with(verb),
            "not a {verb}: {} {}",
            exchange.target,
            exchange.body
        );
        exchange
    }

    /// The next request, which must post a message with this method.
    #[track_caller]
    pub fn post(&self, method: &str) -> Exchange {
        let exchange = self.next("POST");
        assert_eq!(exchange.body["method"], method, "{}", exchange.body);
        exchange
    }

    /// Sends a request of the server's down `stream`, and returns its result.
    #[track_caller]
    pub fn ask(&self, stream: &mut Exchange, method: &str, params: Value) -> Value {
        stream.event(&json!({"jsonrpc": "2.0", "id": "asked", "method": method, "params": params}));
        let mut response = self.next("POST");
        assert_eq!(response.body["id"], "asked");
        let body = response.body.take();
        response.accept();
        body.get("result")
            .unwrap_or_else(|| panic!("{method} failed: {body}"))
            .clone()
    }
}

impl Exchange {
    fn read(stream: TcpStream) -> Self {
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        stream.set_write_timeout(Some(TIMEOUT)).unwrap();
        stream.set_nodelay(true).unwrap();
        let mut reader = BufReader::new(&stream);
        let mut head = reader
            .by_ref()
            .lines()
            .map(Result::unwrap)
            .take_while(|line| !line.is_empty());
        let target = head
            .next()
            .expect("a request line")
            .replace(" HTTP/1.1", "");
        let header = |line: String| {
            line.split_once(": ")
                .map(|(name, value)| (name.to_lowercase(), value.into()))
        };
        let headers: HashMap<String, String> = head.filter_map(header).collect();
        let mut body = vec![
            0;
            headers
                .get("content-length")
                .map_or(0, |length| length.parse().unwrap())
        ];
        reader.read_exact(&mut body).unwrap();
        Self {
            target,
            body: serde_json::from_slice(&body).unwrap_or_default(),
            headers,
            stream,
        }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    pub fn response(&self, result: Value) -> Value {
        json!({"jsonrpc": "2.0", "id": self.body["id"], "result": result})
    }

    /// Each of `headers` ends with its line break.
    pub fn reply(mut self, status: &str, headers: &str, body: &str) {
        let framing = format!(
            "Content-Type: application/json\r\nContent-Length: {}",
            body.len()
        );
        self.write(&format!(
            "HTTP/1.1 {status}\r\nConnection: close\r\n{headers}{framing}\r\n\r\n{body}"
        ));
    }

    pub fn status(self, status: &str) {
        self.reply(status, "", "");
    }

    pub fn accept(self) {
        self.status("202 Accepted");
    }

    pub fn result(self, result: Value) {
        let body = self.response(result);
        self.reply("200 OK", "", &body.to_string());
    }

    pub fn error(self, status: &str, code: i32) {
        let body = json!({"jsonrpc": "2.0", "id": self.body["id"], "error": {"code": code, "message": "no"}});
        self.reply(status, "", &body.to_string());
    }

    /// Starts a reply of server-sent events.
    pub fn stream(mut self) -> Self {
        self.write(
            "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Type: text/event-stream\r\n\r\n",
        );
        self
    }

    pub fn event(&mut self, message: &Value) {
        self.write(&format!("event: message\ndata: {message}\n\n"));
    }

    /// False once the remote process has hung up.
    pub fn write(&mut self, text: &str) -> bool {
        self.stream.write_all(text.as_bytes()).is_ok()
    }

    #[track_caller]
    pub fn wait_for_hang_up(mut self) {
        assert_eq!(
            self.stream
                .read(&mut [0])
                .expect("the remote process closes the connection"),
            0
        );
    }
}
