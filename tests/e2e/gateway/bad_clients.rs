//! Each bad request gets a clear refusal, and other users notice nothing.

use std::io::{Read, Write};

use serde_json::json;

use super::Gateway;
use super::client::Response;
use crate::support::{MIB, World, assert_memory_bounded};

#[test]
fn without_the_right_token_no_session_starts() {
    let world = World::new();
    let gateway = Gateway::of_two(&world, &[]);
    let hash = grantfs::testing::hash_token("token-ana");

    for wrong in [
        "",
        "Bearer",
        "Bearer token-an",
        "Basic token-ana",
        &format!("Bearer {hash}"),
    ] {
        let response = gateway
            .client("ana")
            .with("Authorization", wrong)
            .list_tools();
        response.refuses(401, "token");
        assert_eq!(response.header("www-authenticate"), Some("Bearer"));
    }
    assert_eq!(gateway.peer.process.family().len(), 2);
    assert!(!gateway.peer.stderr().contains("token-an"));
}

#[test]
fn a_web_page_is_refused_even_with_a_token() {
    let world = World::new();
    let gateway = Gateway::of_two(&world, &["--host", "files.example"]);
    let ana = gateway.client("ana");

    for host in [
        "rebound.example",
        "localhost.example",
        "localhost@rebound.example",
        "",
    ] {
        ana.with("Host", host).list_tools().refuses(403, "--host");
    }
    for origin in ["https://rebound.example", "null", "http://127.0.0.1:1"] {
        ana.with("Origin", origin)
            .list_tools()
            .refuses(403, "Origin");
    }
    for host in ["FILES.example:443", "localhost", "[::1]:80"] {
        assert_eq!(
            ana.with("Host", host)
                .with("Origin", &format!("http://{host}"))
                .list_tools()
                .status,
            200
        );
    }
}

#[test]
fn a_body_that_is_not_a_message_is_refused() {
    let world = World::new();
    let gateway = Gateway::of_two(&world, &[]);
    let ana = gateway.client("ana");

    ana.with("Content-Type", "text/plain")
        .list_tools()
        .refuses(415, "application/json");
    ana.post(&"{").refuses(400, "not JSON");
    ana.post(&r#"{"jsonrpc":"2.0","id":1,"method":"ping","method":"tools/call"}"#)
        .refuses(400, "duplicate");
    assert_eq!(
        ana.with("X-Padding", &"x".repeat(MIB)).list_tools().status,
        431
    );
}

#[test]
fn an_oversized_or_endless_body_is_cut_off() {
    let world = World::new();
    let gateway = Gateway::of_two(&world, &[]);
    let ana = gateway.client("ana");

    Response::read(ana.with("Content-Length", "99999999999").begin("POST"))
        .refuses(413, "in parts");
    let mut endless = ana.with("Transfer-Encoding", "chunked").begin("POST");
    for _ in 0..20 {
        write!(endless, "{MIB:x}\r\n{}\r\n", " ".repeat(MIB)).unwrap();
    }
    Response::read(endless).refuses(413, "in parts");

    assert_memory_bounded(&gateway.peer.process);
    assert_eq!(ana.list_tools().status, 200);
}

#[test]
fn a_slow_client_is_dropped() {
    let world = World::new();
    let gateway = Gateway::of_two(&world, &["--client-time", "1s"]);
    let ana = gateway.client("ana");
    let mut silent = ana.connect();
    silent.write_all(b"POST /mcp HTTP/1.1\r\n").unwrap();
    let bodiless = ana.with("Content-Length", "10").begin("POST");

    assert_eq!(silent.read(&mut [0]).unwrap(), 0);
    Response::read(bodiless).refuses(408, "too long");
}

#[test]
fn one_user_cannot_take_the_connections_of_another() {
    let world = World::new();
    let gateway = Gateway::of_two(&world, &[]);
    let ana = gateway.client("ana");
    let hold = |_| {
        let mut stream = ana.with("Connection", "").begin("GET");
        stream.read_exact(&mut [0; 12]).unwrap();
        stream
    };

    let _held: Vec<_> = (0..128).map(hold).collect();

    ana.list_tools().refuses(429, "connections");
    assert_eq!(gateway.client("ben").list_tools().status, 200);

    // Nor can whoever has their old token keep them out.
    gateway.rewrite(
        &world,
        &[super::entry("new", "admin", &world.root).replace("users.new", "users.ana")],
    );
    assert_eq!(gateway.client("new").list_tools().status, 200);
    ana.with("Connection", "")
        .list_tools()
        .refuses(401, "no user");
}

#[test]
fn idle_strangers_make_way_when_descriptors_run_out() {
    let world = World::new();
    let gateway = Gateway::of_two(&world, &[]);
    let listener = gateway.peer.process.family().pop().unwrap();
    assert_eq!(gateway.client("ben").list_tools().status, 200);
    let few = rustix::process::Rlimit {
        current: Some(40),
        maximum: Some(40),
    };
    let pid = rustix::process::Pid::from_raw(listener.pid as i32);
    rustix::process::prlimit(pid, rustix::process::Resource::Nofile, few).unwrap();

    let mut strangers: Vec<_> = (0..60)
        .map(|_| gateway.client("nobody").connect())
        .collect();

    assert_eq!(gateway.client("ben").list_tools().status, 200);
    assert_eq!(strangers[0].read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_client_that_reads_nothing_holds_up_only_its_own_user() {
    let world = World::new();
    world.write("large.png", vec![0; 3 * MIB]);
    let gateway = Gateway::of_two(&world, &[]);
    let read = |_| {
        gateway
            .client("ana")
            .send_tool("read_media_file", json!({"path": "large.png"}))
    };

    let unread: Vec<_> = (0..12).map(read).collect();

    assert_eq!(gateway.client("ben").list_tools().status, 200);
    std::thread::scope(|scope| {
        for stream in unread {
            scope.spawn(|| assert!(Response::read(stream).body.len() > 8 * MIB));
        }
    });
}
