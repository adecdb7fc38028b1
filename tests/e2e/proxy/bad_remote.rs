//! `proxy --url`, with a server that refuses, stalls, drops or never stops.

use std::sync::mpsc;
use std::time::Duration;

use serde_json::json;

use super::http_server::{Exchange, Remote};
use crate::support::{MIB, Peer, World, assert_memory_bounded, eventually};

/// Starts a call during which the server locks `a.txt`.
fn locking_call(world: &World, remote: &Remote, host: &mut Peer) -> (u64, Exchange) {
    let file = world.write("a.txt", "");
    let id = host.send("tools/call", json!({"name": "edit"}));
    let mut call = remote.post("tools/call").stream();
    remote.ask(
        &mut call,
        "files/consent",
        json!({"requestedPaths": [world.root]}),
    );
    remote.ask(
        &mut call,
        "files/read",
        json!({"path": file, "keepLocked": true}),
    );
    assert!(world.is_locked("a.txt"));
    (id, call)
}

#[test]
fn a_listing_is_tried_four_times_and_no_more() {
    let (world, remote) = (World::new(), Remote::new());
    let mut host = remote.session(&world, &[]);

    let id = host.send("tools/list", json!({}));
    drop(remote.post("tools/list"));
    for _ in 0..3 {
        remote.post("tools/list").status("503 Service Unavailable");
    }

    host.reply(id)
        .fails_with_number(-32603)
        .mentions("503")
        .mentions(&remote.url);
    remote.assert_no_request();
}

#[test]
fn a_call_is_repeated_only_when_it_cannot_have_run() {
    let (world, remote) = (World::new(), Remote::new());
    let mut host = remote.session(&world, &[]);

    let id = host.send("tools/call", json!({"name": "pay"}));
    remote.post("tools/call").status("429 Too Many Requests");
    remote.post("tools/call").status("502 Bad Gateway");
    host.reply(id).fails_with_number(-32603).mentions("502");

    let id = host.send("tools/call", json!({"name": "pay"}));
    drop(remote.post("tools/call"));
    host.reply(id)
        .fails_with_number(-32603)
        .mentions("may have run");
    remote.assert_no_request();
}

#[test]
fn a_useless_reply_is_explained_and_the_session_goes_on() {
    let (world, remote) = (World::new(), Remote::new());
    let mut host = remote.session(&world, &[]);

    for (status, body, explanation) in [
        ("401 Unauthorized", "", "--header"),
        ("405 Method Not Allowed", "", "Streamable HTTP"),
        ("413 Content Too Large", "", "smaller chunks"),
        ("200 OK", "<html>", "not a JSON-RPC response"),
        (
            "200 OK",
            r#"{"jsonrpc":"2.0","id":"another","result":{}}"#,
            "not a JSON-RPC response",
        ),
    ] {
        let id = host.send("tools/call", json!({"name": "a"}));
        remote.post("tools/call").reply(status, "", body);
        host.reply(id)
            .fails_with_number(-32603)
            .mentions(explanation);
    }
}

#[test]
fn each_stalled_request_fails_after_the_stall_time() {
    let (world, remote) = (World::new(), Remote::new());
    let mut host = remote.proxy(&world, &["--stall-time", "1s"]);

    let ids = [(); 2].map(|()| host.send("tools/call", json!({"name": "a"})));
    let _silent = [
        remote.post("tools/call"),
        remote.post("tools/call").stream(),
    ];

    for id in ids {
        host.reply(id)
            .fails_with_number(-32603)
            .mentions("said nothing for 1s");
    }
    remote.assert_no_request();
}

#[test]
fn a_dropped_stream_fails_its_call_and_frees_the_locks() {
    let (world, remote) = (World::new(), Remote::new());
    let mut host = remote.session(&world, &[]);
    let (id, call) = locking_call(&world, &remote, &mut host);

    drop(call);

    host.reply(id)
        .fails_with_number(-32603)
        .mentions("may have run");
    eventually("the lock is free", || !world.is_locked("a.txt"));
    remote.assert_no_request();
}

#[test]
fn a_lock_whose_id_never_reached_the_server_is_freed() {
    let (world, remote) = (World::new(), Remote::new());
    let mut host = remote.proxy(&world, &[]);
    let mut stream = remote.greet(&mut host).stream();
    remote.ask(
        &mut stream,
        "files/consent",
        json!({"requestedPaths": [world.root]}),
    );
    let params = json!({"path": world.write("a.txt", ""), "keepLocked": true});

    stream.event(&json!({"jsonrpc": "2.0", "id": 1, "method": "files/read", "params": params}));
    let response = remote.next("POST");
    assert!(world.is_locked("a.txt"));
    drop(response);

    eventually("the lock is free", || !world.is_locked("a.txt"));
}

#[test]
fn an_endless_event_is_cut_off_in_bounded_memory() {
    let (world, remote) = (World::new(), Remote::new());
    let mut host = remote.session(&world, &[]);
    let (id, mut call) = locking_call(&world, &remote, &mut host);
    let megabyte = "x".repeat(MIB);

    call.write("data: ");
    let sent = (0..256).take_while(|_| call.write(&megabyte)).count();

    assert!(sent < 256, "the remote process never hung up");
    host.reply(id)
        .fails_with_number(-32603)
        .mentions("over 16777216 bytes");
    assert_memory_bounded(&host.process);
    eventually("the lock is free", || !world.is_locked("a.txt"));
}

#[test]
fn a_cancelled_call_can_still_unlock_on_its_stream() {
    let (world, remote) = (World::new(), Remote::new());
    let mut host = remote.session(&world, &[]);
    let (id, mut call) = locking_call(&world, &remote, &mut host);
    let params = json!({"path": world.write("b.txt", ""), "keepLocked": true});
    let lock = remote.ask(&mut call, "files/read", params)["lockId"].take();

    host.notify("notifications/cancelled", json!({"requestId": id}));
    remote.post("notifications/cancelled").accept();

    assert_eq!(
        remote.ask(&mut call, "files/unlock", json!({"lockId": lock}))["unlocked"],
        true
    );
}

#[test]
fn a_lock_that_a_cancelled_call_never_gives_back_is_freed() {
    for closes_its_stream in [true, false] {
        let (world, remote) = (World::new(), Remote::new());
        let mut host = remote.session(&world, &[]);
        let (id, call) = locking_call(&world, &remote, &mut host);

        host.notify("notifications/cancelled", json!({"requestId": id}));
        remote.post("notifications/cancelled").accept();
        let _open = Some(call).filter(|_| !closes_its_stream);

        eventually("the lock is free", || !world.is_locked("a.txt"));
        let id = host.send("ping", json!({}));
        remote.post("ping").result(json!({}));
        host.reply(id).ok();
        assert!(
            host.unclaimed().is_empty(),
            "a cancelled call gets no reply"
        );
    }
}

#[test]
fn a_notification_that_is_not_acknowledged_does_not_hold_up_what_follows() {
    let (world, remote) = (World::new(), Remote::new());
    let mut host = remote.session(&world, &[]);

    host.notify("note", json!({}));
    let _unacknowledged = remote.post("note");
    let id = host.send("ping", json!({}));
    remote.post("ping").result(json!({}));

    host.reply(id).ok();
    assert!(
        !host.stderr().contains("did not reach"),
        "the ping waited until the remote process gave up"
    );
}

#[test]
fn the_servers_own_stream_outlasts_refusals_polling_and_an_outage() {
    let (world, remote) = (World::new(), Remote::new());
    let mut host = remote.proxy(&world, &[]);
    let news = json!({"jsonrpc": "2.0", "method": "news", "params": {}});

    remote.greet(&mut host).status("503 Service Unavailable");
    for _ in 0..6 {
        remote
            .next("GET")
            .stream()
            .write(&format!("retry: 50\ndata: {news}\n\n"));
        host.notification("news");
    }
    assert_eq!(host.stderr(), "");
    for status in ["409 Conflict", "429 Too Many Requests", "502 Bad Gateway"] {
        remote.next("GET").status(status);
    }
    remote.next("GET").stream().event(&news);

    host.notification("news");
    assert!(host.stderr().contains("own messages is lost"));
}

#[test]
fn replies_that_the_host_does_not_read_wait_in_their_sockets() {
    const REPLIES: usize = 48;
    let (world, remote) = (World::new(), Remote::new());
    let mut host = remote.session(&world, &[]);
    let (text, (done, written)) = (&"x".repeat(2 * MIB), mpsc::channel());
    let calls = [(); REPLIES].map(|()| {
        host.send("resources/read", json!({}));
        remote.post("resources/read")
    });

    std::thread::scope(|scope| {
        for call in calls {
            let done = done.clone();
            scope.spawn(move || {
                let body = format!(
                    r#"{{"jsonrpc":"2.0","id":{},"result":"{text}"}}"#,
                    call.body["id"]
                );
                call.reply("200 OK", "", &body);
                done.send(()).unwrap();
            });
        }
        // Lets the remote process take all that it will. Reading too early could hide a fault, but not feign one.
        while written.recv_timeout(Duration::from_secs(1)).is_ok() {}
        (0..REPLIES).for_each(|_| assert!(host.raw_line().len() > text.len()));
    });

    assert_memory_bounded(&host.process);
}

#[test]
fn retry_after_is_waited_for_or_passed_on() {
    let (world, remote) = (World::new(), Remote::new());
    let mut host = remote.session(&world, &[]);
    let refuse = |pause: &str| {
        let header = format!("Retry-After: {pause}\r\n");
        let call = remote.post("tools/call");
        let before = std::time::Instant::now();
        call.reply("429 Too Many Requests", &header, "");
        before
    };

    let id = host.send("tools/call", json!({"name": "pay"}));
    let refused = refuse("1");
    let second = remote.post("tools/call");
    assert!(refused.elapsed() >= Duration::from_secs(1));
    second.result(json!({}));
    host.reply(id).ok();

    for pause in ["3600", "Fri, 01 Jan 2100 00:00:00 GMT"] {
        let id = host.send("tools/call", json!({"name": "pay"}));
        refuse(pause);
        let failure = host.reply(id).fails_with_number(-32603);
        failure.mentions("try again in");
    }
    remote.assert_no_request();
}
