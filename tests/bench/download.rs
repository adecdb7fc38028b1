//! What the relay adds to a download. It needs curl.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use serde_json::json;

use crate::report::{memory, middle, row, time, time_tool};
use crate::support::World;

const MEBIBYTES: usize = 1024;

fn send_file(mut client: TcpStream) {
    let mut head = BufReader::new(&client).lines();
    head.find(|line| line.as_ref().unwrap().is_empty());
    let length = MEBIBYTES << 20;
    write!(
        client,
        "HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n"
    )
    .unwrap();
    let block = vec![b'x'; 1 << 20];
    for _ in 0..MEBIBYTES {
        client.write_all(&block).unwrap();
    }
}

pub fn run() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = format!("localhost:{}", server.local_addr().unwrap().port());
    std::thread::spawn(move || server.incoming().flatten().for_each(send_file));
    let world = World::new();
    let mut peer = world.serve(&[&world.root, "--commands", "--net", &host]);
    let command = format!("curl -sf4 --noproxy '*' -o /dev/null http://{host}/");

    let (mut bare, mut relayed) = (Vec::new(), Vec::new());
    for _ in 0..7 {
        let (elapsed, status) = time(|| Command::new("sh").args(["-c", &command]).status());
        assert!(status.unwrap().success());
        bare.push(MEBIBYTES as f64 / elapsed.as_secs_f64());
        let (elapsed, text) = time_tool(&mut peer, "run_command", json!({"command": command}));
        assert!(text.starts_with("Exit code 0"), "{text}");
        relayed.push(MEBIBYTES as f64 / elapsed.as_secs_f64());
    }

    row("1 GiB, bare", &format!("{:8.0} MiB/s", middle(bare)));
    row("1 GiB, relayed", &format!("{:8.0} MiB/s", middle(relayed)));
    let total = memory(&peer.process);
    row("the session's memory", &format!("{total:8.1} MiB"));
}
