//! The network changes during a session. It has an `/etc` of its own, which names no name server.

use std::fs;
use std::net::TcpListener;

use serde_json::json;

use crate::exhaustion::entering;
use crate::support::{Peer, World};

#[test]
fn names_are_found_after_the_resolvers_files_have_been_replaced() {
    let world = World::new();
    let etc = world.sibling("etc");
    let replace = |name: &str, text: &str| {
        let new = world.write(&format!("{etc}/new"), text);
        fs::rename(new, format!("{etc}/{name}")).unwrap();
    };
    replace("nsswitch.conf", "hosts: files\n");
    replace("resolv.conf", "");
    replace("hosts", "127.0.0.1 first.test\n");
    let Some(entry) = entering(&format!("mount --bind {etc} /etc")) else {
        return;
    };
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    let granted = format!("*.test:{port}");
    let flags = ["serve", &world.root, "--commands", "--net", &granted];
    let mut host = Peer::spawn(&mut world.command_after(&entry, &flags)).initialized();
    // The refusal of a private address names the one that was found.
    let mut refusal_of = |name: &str| {
        let command = format!(
            r"exec 3<>/dev/tcp/127.0.0.1/808; printf 'CONNECT {name}:{port} HTTP/1.1\r\n\r\n' >&3; head -1 <&3"
        );
        let outcome = host.tool("run_command", json!({"command": command}));
        outcome.text().to_owned()
    };
    let said = refusal_of("first.test");
    assert!(said.contains("has the address"), "{said}");

    for number in [2, 3] {
        replace("resolv.conf", "");
        replace("hosts", &format!("127.0.0.1 n{number}.test\n"));

        let said = refusal_of("missing.test");
        assert!(said.contains("cannot find missing.test"), "{said}");
        let said = refusal_of(&format!("n{number}.test"));
        assert!(said.contains("has the address"), "{said}");
    }
}
