//! A local server that the test plays, through the host's own connection.

use serde_json::{Value, json};

use crate::support::{Peer, World};

/// It says whatever follows `SAY` in a message, and shows the host everything else that it gets.
const SCRIPT: &str = r#"while read -r line; do case $line in
    *'"SAY":'*) line=${line#*\"SAY\":}; printf '%s\n' "${line%??}";;
    *) printf '{"jsonrpc":"2.0","method":"got","params":%s}\n' "$line";;
esac; done"#;

pub fn proxy(world: &World, policy: &[&str]) -> Peer {
    Peer::spawn(
        world
            .command(&["proxy"])
            .args(policy)
            .args(["--", "/bin/sh", "-c", SCRIPT]),
    )
}

/// The next message that the server got.
#[track_caller]
pub fn got(host: &mut Peer) -> Value {
    host.notification("got")
}

#[track_caller]
pub fn say(host: &mut Peer, message: impl std::fmt::Display) {
    host.send_line(format!(
        r#"{{"jsonrpc":"2.0","method":"say","params":{{"SAY":{message}}}}}"#
    ));
}

#[track_caller]
pub fn respond(host: &mut Peer, request: &Value, result: Value) {
    say(
        host,
        json!({"jsonrpc": "2.0", "id": request["id"], "result": result}),
    );
}
