//! The other end of a session: JSON-RPC, one message a line, in both directions.

use std::collections::HashMap;
use std::fs::File;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::Instant;

use serde_json::{Value, json};

use super::cli::contents;
use super::pipe::Pipe;
use super::reply::Reply;
use super::{DEADLINE, Process, eventually};

type Handler = Box<dyn FnMut(&Value) -> Value + Send>;

/// Dropping it kills the session, and shows its stderr if the test has failed.
pub struct Peer {
    /// The coordinator.
    pub process: Process,
    child: Child,
    pipe: Pipe,
    stderr: File,
    last_id: u64,
    /// Messages that arrived while the test waited for another one.
    inbox: Vec<Value>,
    handlers: HashMap<String, Handler>,
}

impl Peer {
    pub fn spawn(command: &mut Command) -> Self {
        let stderr = tempfile::tempfile().unwrap();
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(stderr.try_clone().unwrap());
        let mut child = command.spawn().unwrap();
        Self {
            process: Process::open(child.id()).unwrap(),
            pipe: Pipe::new(&mut child),
            child,
            stderr,
            last_id: 0,
            inbox: Vec::new(),
            handlers: HashMap::new(),
        }
    }

    #[track_caller]
    pub fn call(&mut self, method: &str, params: Value) -> Reply {
        let id = self.send(method, params);
        self.reply(id)
    }

    /// Sends a request without waiting, and returns its id for [`Peer::reply`].
    #[track_caller]
    pub fn send(&mut self, method: &str, params: Value) -> u64 {
        self.send_serialized(method, &params.to_string())
    }

    /// For large params, which a debug build takes seconds to serialize.
    #[track_caller]
    pub fn send_serialized(&mut self, method: &str, params: &str) -> u64 {
        self.last_id += 1;
        let (id, method) = (self.last_id, json!(method));
        self.send_line(format!(
            r#"{{"jsonrpc":"2.0","id":{id},"method":{method},"params":{params}}}"#
        ));
        id
    }

    #[track_caller]
    pub fn notify(&mut self, method: &str, params: Value) {
        self.send_line(json!({"jsonrpc": "2.0", "method": method, "params": params}).to_string());
    }

    #[track_caller]
    pub fn respond(&mut self, request: &Value, result: Value) {
        self.send_line(
            json!({"jsonrpc": "2.0", "id": request["id"], "result": result}).to_string(),
        );
    }

    #[track_caller]
    pub fn send_line(&mut self, line: impl Into<Vec<u8>>) {
        let mut line = line.into();
        line.push(b'\n');
        self.send_bytes(&line);
    }

    #[track_caller]
    pub fn send_bytes(&mut self, bytes: &[u8]) {
        self.pipe.write(bytes);
    }

    /// From now on, answers the product's requests for `method` with what `handler` makes of their params.
    pub fn answer(&mut self, method: &str, handler: impl FnMut(&Value) -> Value + Send + 'static) {
        self.handlers.insert(method.to_owned(), Box::new(handler));
    }

    #[track_caller]
    pub fn reply(&mut self, id: impl Into<Value>) -> Reply {
        let id = id.into();
        Reply(
            self.wait_for(|message| {
                message.get("id") == Some(&id) && message.get("method").is_none()
            }),
        )
    }

    /// The product's next request for `method`, whole, for [`Peer::respond`].
    #[track_caller]
    pub fn request(&mut self, method: &str) -> Value {
        self.wait_for(|message| message["method"] == method && message.get("id").is_some())
    }

    /// The params of the next notification of this kind.
    #[track_caller]
    pub fn notification(&mut self, method: &str) -> Value {
        self.wait_for(|message| message["method"] == method && message.get("id").is_none())["params"].take()
    }

    /// The next line exactly as it was written, past the inbox and the handlers.
    #[track_caller]
    pub fn raw_line(&mut self) -> String {
        self.pipe
            .read_line(Instant::now() + DEADLINE)
            .expect("the session ended")
    }

    /// Waits until more has been written, and leaves it in the pipe.
    #[track_caller]
    pub fn wait_for_output(&self) {
        eventually("grantfs writes", || self.pipe.has_unread());
    }

    /// The raw output up to this moment, so that [`Peer::raw_line`] gives only what is written later.
    #[allow(dead_code, reason = "only the stress tests need it")]
    pub fn take_written(&mut self) -> String {
        self.pipe.take_written()
    }

    #[track_caller]
    fn wait_for(&mut self, wanted: impl Fn(&Value) -> bool) -> Value {
        if let Some(index) = self.inbox.iter().position(&wanted) {
            return self.inbox.remove(index);
        }
        let deadline = Instant::now() + DEADLINE;
        loop {
            let message = self.receive(deadline).expect("the session ended");
            if wanted(&message) {
                return message;
            }
            self.answer_or_keep(message);
        }
    }

    #[track_caller]
    fn receive(&mut self, deadline: Instant) -> Option<Value> {
        let line = self.pipe.read_line(deadline)?;
        let message: Value = serde_json::from_str(&line).unwrap_or_default();
        assert!(
            message["jsonrpc"] == "2.0",
            "stdout must carry only protocol: {line:.500}"
        );
        Some(message)
    }

    fn answer_or_keep(&mut self, message: Value) {
        let handler = message["method"]
            .as_str()
            .and_then(|method| self.handlers.get_mut(method));
        match handler {
            Some(handler) if message.get("id").is_some() => {
                let result = handler(&message["params"]);
                self.respond(&message, result);
            }
            _ => self.inbox.push(message),
        }
    }

    /// What has arrived so far and no test has asked for.
    pub fn unclaimed(&self) -> &[Value] {
        &self.inbox
    }

    /// Ends the input and waits for the exit. The last replies can be claimed afterwards.
    #[track_caller]
    pub fn finish(&mut self) -> ExitStatus {
        self.pipe.close_input();
        self.wait_for_exit()
    }

    /// Waits for the session to end while its input is still open.
    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        let deadline = Instant::now() + DEADLINE;
        while let Some(message) = self.receive(deadline) {
            self.inbox.push(message);
        }
        self.process.wait_for_exit();
        self.child.wait().unwrap()
    }

    pub fn stderr(&self) -> String {
        contents(&self.stderr)
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            eprintln!("stderr of session {}:\n{}", self.process.pid, self.stderr());
            for message in self.inbox.iter().take(10) {
                eprintln!("unclaimed: {:.300}", message.to_string());
            }
        }
    }
}
