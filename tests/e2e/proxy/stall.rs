//! A local server that stops reading its input.

use serde_json::json;

use super::shell_command;
use crate::support::{MIB, Peer, World};

/// Locks a file, and is then sent more than its queue holds. Returns the requests that are left waiting.
fn stuck(world: &World, time_limit_ms: &str) -> (Peer, [u64; 3]) {
    world.write("a.txt", "");
    let script = r#"next; call=$id; id=0
        say '"method":"files/consent","params":{"requestedPaths":["."]}'; next
        say '"method":"files/read","params":{"path":"a.txt","keepLocked":true}'; next
        id=$call; say '"result":{}'; exec sleep 600"#;
    let mut host =
        Peer::spawn(shell_command(world, &[], script).env("GRANTFS_TIME_LIMIT_MS", time_limit_ms));
    host.call("tools/call", json!({})).ok();
    assert!(world.is_locked("a.txt"));

    let large = host.send_serialized(
        "tools/call",
        &format!(r#"{{"text":"{}"}}"#, "x".repeat(5 * MIB)),
    );
    let ids = [
        large,
        host.send("ping", json!({})),
        host.send("ping", json!({})),
    ];
    (host, ids)
}

#[test]
fn a_server_that_stops_reading_is_ended_and_each_request_gets_an_error() {
    let world = World::new();
    // Taking the lock has the same limit, and must meet it on a machine that stalls.
    let (mut host, ids) = stuck(&world, "10000");

    for id in ids {
        host.reply(id)
            .fails_with_number(-32603)
            .mentions("stopped reading its input");
    }

    assert_eq!(host.wait_for_exit().code(), Some(1));
    assert!(!world.is_locked("a.txt"));
}

#[test]
fn the_hosts_hang_up_is_noticed_behind_requests_that_the_server_does_not_take() {
    let world = World::new();
    let (mut host, _) = stuck(&world, "3600000");
    let family = host.process.family();

    assert_eq!(host.finish().code(), Some(1));

    family.iter().for_each(|process| process.wait_for_exit());
    assert!(!world.is_locked("a.txt"));
}
