//! Sessions without rates or alerts, and the user's end of their control socket.

use crate::support::{Peer, World};
use grantfs::testing::{AbsPath, Command, Controller, Dirs, SessionStatus};
use serde_json::{Value, json};

/// Nobody answers questions here, so they end quickly.
const PROFILE: &str = "no_sync = true
[limits]
answer_wait = '10ms'
request_life = '100ms'
operations_per_second = 1000000000
searches_per_second = 1000000000
alert_denials = 1000000000
alert_deletions = 1000000000
alert_files_read = 1000000
";

/// A session that may do everything in the root, and offers `name`: a `files/*` method or a tool.
pub fn offering(world: &World, name: &str) -> Peer {
    let profile = world.write(&format!("{}/stress.toml", world.home), PROFILE);
    let policy = ["--profile", &profile, "--write", &world.root];
    if is_method(name) {
        world.granted(&policy)
    } else {
        world.serve(&policy)
    }
}

fn is_method(name: &str) -> bool {
    name.starts_with("files/")
}

/// Sends a method or a tool call without waiting.
pub fn send(peer: &mut Peer, name: &str, params: Value) -> u64 {
    if is_method(name) {
        peer.send(name, params)
    } else {
        peer.send_tool(name, params)
    }
}

/// The whole response to a method or a tool call.
pub fn call(peer: &mut Peer, name: &str, params: Value) -> Value {
    let id = send(peer, name, params);
    peer.reply(id).0
}

pub const OK: &str = "OK";
pub const DENIED: &str = "PERMISSION_DENIED";
pub const NOT_FOUND: &str = "FILE_NOT_FOUND";
pub const CONFLICT: &str = "CONCURRENCY_CONFLICT";

/// [`OK`], or the name of a response's error.
pub fn outcome(response: &Value) -> &str {
    if let Some(error) = response.get("error") {
        error["data"]["code"].as_str().unwrap_or("a JSON-RPC error")
    } else if response["result"]["isError"] == json!(true) {
        response["result"]["content"][0]["text"]
            .as_str()
            .unwrap()
            .split(':')
            .next()
            .unwrap()
    } else {
        OK
    }
}

/// What `grantfs revoke` and `grantfs grant` do, without starting a process each time.
pub struct User(Controller);

impl User {
    /// Reaches only this world's one session, which must have started.
    pub fn of(world: &World) -> Self {
        Self(Controller::new(&Dirs {
            home: None,
            state: world.state.clone().into(),
            config: world.home.clone().into(),
            runtime: vec![format!("{}/grantfs", world.runtime).into()],
        }))
    }

    #[track_caller]
    fn status(&self) -> SessionStatus {
        let (mut sessions, complaints) = self.0.sessions();
        sessions
            .pop()
            .unwrap_or_else(|| panic!("no session answers: {complaints:?}"))
    }

    #[track_caller]
    pub fn grant_id(&self, path: &str) -> String {
        let mut grants = self.status().grants.into_iter().map(|status| status.grant);
        grants
            .find(|grant| grant.path == path)
            .expect("the grant is in status")
            .id
    }

    /// Returns with the acknowledgement.
    #[track_caller]
    pub fn revoke(&self, grant: &str) {
        self.0
            .send(
                grant,
                &Command::Revoke {
                    grant: grant.into(),
                },
            )
            .unwrap();
    }

    /// Gives back the path of a revoked grant, and returns the new grant's id.
    #[track_caller]
    pub fn give_back(&self, revoked: &str, path: &str) -> String {
        let command = Command::Grant {
            path: AbsPath::from_path(path.as_ref()),
            terms: Default::default(),
        };
        let answer = self.0.send(revoked, &command).unwrap();
        let id = answer
            .strip_prefix("granted ")
            .and_then(|rest| rest.split(':').next());
        id.unwrap_or_else(|| panic!("no id in {answer:?}"))
            .to_owned()
    }
}
