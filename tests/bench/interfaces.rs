//! The same reads and writes through each interface, with its default settings, so writes are synced.

use std::io::Read;

use grantfs::testing::hash_token;
use serde_json::{Value, json};

use crate::http_client::Client;
use crate::report::{LINE, compare, milliseconds, time, time_tool};
use crate::support::{Peer, World, eventually};

const NAMES: [&str; 4] = ["tools", "files/*", "proxy", "gateway"];
const TOKEN: &str = "token";

/// Its server is `cat`, so each message from here comes back to it as the server's own.
fn proxy(world: &World) -> Peer {
    let mut command = world.command(&["proxy", "--write", &world.root, "--", "/bin/cat"]);
    let mut host = Peer::spawn(&mut command);
    let opening = json!({"protocolVersion": "2025-11-25", "capabilities": {}});
    let id = host.send("initialize", opening.clone());
    let mirrored = host.request("initialize");
    host.respond(&mirrored, opening);
    host.reply(id).ok();
    host.grant(&world.root);
    host
}

fn gateway(world: &World) -> (Peer, Client) {
    let (hash, root) = (hash_token(TOKEN), &world.root);
    let user = format!("token_sha256 = '{hash}'\nrole = 'admin'\nfolders = ['{root}']");
    let file = format!("{}/users.toml", world.sibling("gateway"));
    world.write(&file, format!("version = 1\n[users.ana]\n{user}\n"));
    let peer = Peer::spawn(&mut world.command(&["gateway", "--listen", "0", "--users", &file]));
    eventually("the gateway listens", || peer.stderr().contains("/mcp\n"));
    let said = peer.stderr();
    let (_, url) = said.split_once("http://").unwrap();
    let client = Client::new(url.split('/').next().unwrap(), TOKEN);
    (peer, client)
}

fn time_method(peer: &mut Peer, method: &str, params: &Value) -> f64 {
    let params = params.to_string();
    let (elapsed, line) = time(|| {
        peer.send_serialized(method, &params);
        peer.raw_line()
    });
    assert!(line.contains(r#""result":"#), "{line:.300}");
    milliseconds(elapsed)
}

/// With a new connection.
fn time_post(client: &Client, tool: &str, arguments: Value) -> f64 {
    let mut reply = String::new();
    let (elapsed, read) = time(|| client.send_tool(tool, arguments).read_to_string(&mut reply));
    read.unwrap();
    let is_done = reply.contains(r#""result":"#) && !reply.contains(r#""isError":true"#);
    assert!(is_done, "{reply:.300}");
    milliseconds(elapsed)
}

pub fn run() {
    let world = World::new();
    let mut tools = world.serve(&[&world.root]);
    let mut brokers = [world.writer(), proxy(&world)];
    let (_gateway, client) = gateway(&world);
    let mut row = |label: &str, tool, method, arguments: &dyn Fn(usize, usize) -> Value| {
        compare(label, &NAMES, 51, |way, round| {
            let arguments = arguments(way, round);
            match way {
                0 => milliseconds(time_tool(&mut tools, tool, arguments).0),
                1 | 2 => time_method(&mut brokers[way - 1], method, &arguments),
                _ => time_post(&client, tool, arguments),
            }
        });
    };
    // A tool's reply is cut at 64 KiB.
    for kibibytes in [4, 24] {
        let path = world.write("read.txt", LINE.repeat(16 * kibibytes));
        let label = format!("read {kibibytes} KiB, ms");
        row(
            &label,
            "read_text_file",
            "files/read",
            &|_, _| json!({"path": path}),
        );
    }
    let own_files = [0, 1, 2, 3].map(|way| world.write(&format!("{way}.txt"), ""));
    for kibibytes in [4, 1024] {
        let text = LINE.repeat(16 * kibibytes);
        let write = |way: usize, round: usize| {
            let path = &own_files[way];
            json!({"path": path, "content": format!("{round}{text}")})
        };
        row(
            &format!("write {kibibytes} KiB, ms"),
            "write_file",
            "files/write",
            &write,
        );
    }
    (0..1000).for_each(|number| _ = world.write(&format!("many/{number}"), ""));
    let list = |_, _| json!({"path": world.path("many")});
    row("list 1,000, ms", "list_directory", "files/list", &list);
}
