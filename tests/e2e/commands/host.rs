//! `grantfs run`, with a shell for a host.

use std::net::UdpSocket;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixDatagram, UnixStream};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{output, sleepers};
use crate::support::{Peer, Process, World, eventually};

/// A host that does what it is sent: `attach` connects, and any other line is run.
fn shell(world: &World, flags: &[&str]) -> Peer {
    let script = r#"while read -r line; do out=$(eval "$line" 2>&1 </dev/null); echo "{\"id\":0,\"result\":[$?,\"$(echo $out | tr -d '\"\\')\"]}"; done"#;
    Peer::spawn(
        world
            .command(&["run"])
            .args(flags)
            .args(["--", "sh", "-c", script]),
    )
}

fn ask(host: &mut Peer, line: &str) -> Value {
    host.send_line(line);
    serde_json::from_str::<Value>(&host.raw_line()).unwrap()["result"].take()
}

/// A line of shell that makes one tool call on a connection of its own.
fn call(name: &str, arguments: Value) -> String {
    let request = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}});
    format!("echo '{request}' | grantfs attach")
}

fn only_session(world: &World) -> Value {
    let mut found = None;
    eventually("the session is there", || {
        let status = world.cli(&["status", "--json"]).json();
        let is_ours = |session: &&Value| session["grants"][0]["path"] == *world.root;
        found = status["sessions"]
            .as_array()
            .unwrap()
            .iter()
            .find(is_ours)
            .cloned();
        found.is_some()
    });
    found.unwrap()
}

#[test]
fn a_link_that_is_made_while_the_host_rests_holds_at_its_next_call() {
    let world = World::new();
    world.write("a/b/target", "plain");
    let mut host = shell(&world, &[]);
    let line = "cat <a/b/target";
    assert_eq!(ask(&mut host, line), json!([0, "plain"]));
    crate::support::index::let_the_walk_end();
    world.symlink("target", "a/b/.env");
    assert_ne!(ask(&mut host, line)[0], 0);
}

#[test]
fn a_host_works_on_the_real_files_under_the_policy_and_can_be_undone() {
    let world = World::new();
    world.write("file", "plain");
    world.write("src/key.pem", "canary");
    world.chmod(&world.write("bin/tool", "#!/bin/sh\necho ran"), 0o755);
    let mut host = shell(&world, &[]);

    assert_eq!(
        ask(&mut host, "cat file; bin/tool; touch $HOME/a $TMPDIR/b"),
        json!([0, "plainran"])
    );
    let state = format!("ls {}/grantfs/audit", world.state);
    for line in [
        "cat src/key.pem",
        "echo x >src/key.pem",
        "rm src/key.pem",
        &state,
    ] {
        assert_ne!(ask(&mut host, line)[0], 0, "{line}");
    }
    let session = only_session(&world)["id"].as_str().unwrap().to_owned();
    let disconnect = format!(
        "XDG_RUNTIME_DIR={} grantfs disconnect {session}",
        world.runtime
    );
    assert_ne!(ask(&mut host, &disconnect)[0], 0);
    ask(
        &mut host,
        &call("write_file", json!({"path": "file", "content": "saved"})),
    );
    world.write("src/later.pem", "canary");

    assert_eq!(ask(&mut host, "cat file"), json!([0, "saved"]));
    assert_ne!(ask(&mut host, "cat src/later.pem")[0], 0);
    assert_eq!(ask(&mut host, "echo own >file; mv bin moved")[0], 0);
    assert_eq!(world.text("file"), "own\n");
    assert!(host.finish().success());

    world.cli(&["undo", "--session", &session]).succeeds();
    assert_eq!(world.text("file"), "plain");
    assert!(world.exists("bin/tool") && !world.exists("moved"));
}

fn denials(world: &World) -> Vec<Value> {
    let printed = world.cli(&["log", "--denied", "--json"]).succeeds();
    let records = printed.lines().map(serde_json::from_str);
    records.map(Result::unwrap).collect()
}

#[test]
fn what_a_host_or_a_command_is_refused_is_logged_once_with_the_way_out() {
    let world = World::new();
    let file = world.write(".git/description", "plain");
    let secret = world.write("src/.env", "canary");
    let outside = world.write(&format!("{}/notes", world.home), "canary");
    let line = format!("cat {secret} {secret} {outside} {file}; echo x >{file}");
    let mut host = shell(&world, &[]);

    ask(&mut host, &line);
    let command = call("run_command", json!({"command": line}));
    let reply = ask(&mut host, &format!("{command} >/dev/null"));
    host.finish();

    assert_eq!(reply[0], 0);
    for who in ["host", "command"] {
        let denials = denials(&world);
        let reasons = |path: &str| {
            let is_meant = |it: &&Value| it["what"] == who && it["paths"] == json!([path]);
            let meant = denials.iter().filter(is_meant);
            Vec::from_iter(meant.map(|denial| denial["detail"].as_str().unwrap()))
        };
        for (path, words) in [
            (&secret, "deny pattern .env"),
            (&outside, "--command-read"),
            (&file, ".git"),
        ] {
            let reasons = reasons(path);
            assert!(
                reasons.len() == 1 && reasons[0].contains(words),
                "{who}, {path}: {reasons:?}"
            );
        }
    }
}

#[test]
fn a_host_cannot_flood_the_log_and_can_still_attach() {
    let world = World::new();
    for number in 0..1100 {
        world.write(&format!("{number}.pem"), "canary");
    }
    let mut host = shell(&world, &[]);

    ask(&mut host, "cat *.pem 2>/dev/null");
    let write = call("write_file", json!({"path": "file", "content": "saved"}));
    ask(&mut host, &write);
    host.finish();

    let denials = denials(&world);
    let last = denials.last().unwrap()["detail"].as_str().unwrap();
    assert!(denials.len() <= 1001 && last.contains("further ones are not logged"));
    assert_eq!(world.text("file"), "saved");
}

#[test]
fn attach_is_a_whole_server_with_commands() {
    let world = World::new();
    let mut host = Peer::spawn(
        world
            .command(&["run", "--", "grantfs", "attach"])
            .env("PATH", own_folder(&world)),
    )
    .initialized();

    output(&mut host, "echo x >file");

    assert_eq!(world.text("file"), "x\n");
    assert!(host.finish().success());
    world.cli(&["attach"]).fails(1, "only inside");
}

fn own_folder(world: &World) -> String {
    let folder = world.sibling("bin");
    world.symlink(
        world.command(&[]).get_program().to_str().unwrap(),
        &format!("{folder}/grantfs"),
    );
    format!("{folder}:/usr/bin:/bin")
}

#[test]
fn a_revocation_holds_for_the_hosts_own_reads_and_for_a_new_connection() {
    let world = World::new();
    world.write("private/file", "canary");
    world.chmod(&world.write("private/program", "#!/bin/sh\n"), 0o755);
    let mut host = shell(&world, &[".", "private"]);
    assert_eq!(ask(&mut host, "private/program")[0], 0);
    assert_eq!(ask(&mut host, "cat private/file")[1], "canary");

    world
        .cli(&[
            "revoke",
            only_session(&world)["grants"][1]["id"].as_str().unwrap(),
        ])
        .succeeds();

    for line in ["cat private/file", "cat private/program", "private/program"] {
        assert_ne!(ask(&mut host, line)[0], 0, "{line}");
    }
    let reply = ask(
        &mut host,
        &call("read_text_file", json!({"path": "private/file"})),
    );
    assert!(
        reply[1].as_str().unwrap().contains("PERMISSION_DENIED"),
        "{reply}"
    );
}

#[test]
fn it_exits_as_the_host_does_and_keeps_the_hosts_home() {
    let world = World::new();
    let run = |script| world.cli(&["run", "--", "sh", "-c", script]);

    assert_eq!(run("echo login >$HOME/token; exit 7").code, Some(7));
    assert_eq!(run("kill -9 $$").code, Some(137));
    assert_eq!(run("cat $HOME/token").succeeds(), "login\n");
    world
        .cli(&["run", "--", "no-such-host"])
        .fails(1, "not a program");
    assert_eq!(world.names(&world.home), [""; 0]);
}

#[test]
fn nothing_outlives_a_signal_or_a_disconnect() {
    for signal in [Some(Signal::TERM), Some(Signal::KILL), None] {
        let world = World::new();
        let host = world.begin(&["run", "--", "sh", "-c", "setsid sleep 600 & sleep 600"]);
        sleepers(&host.process, 2);
        let family = host.process.family();

        match signal {
            Some(signal) => host.process.signal(signal),
            None => drop(
                world
                    .cli(&["disconnect", only_session(&world)["id"].as_str().unwrap()])
                    .succeeds(),
            ),
        }

        family.iter().for_each(Process::wait_for_exit);
        assert_ne!(host.finish().code, Some(0));
    }
}

#[test]
fn a_host_has_the_terminal_and_ctrl_c_is_its_own() {
    let world = World::new();
    let script = "stty -echo && trap 'key=caught' INT && stty size </dev/tty; \
        until [ $key ]; do sleep 0.05; done; echo $key again; read line; echo got $line; \
        echo '{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"ping\"}' | grantfs attach";

    let mut terminal = world.terminal(&["run", "--", "sh", "-c", script]);
    terminal
        .wait_for("24 80")
        .press("\x03")
        .wait_for("again")
        .press("text\n");

    let shown = terminal.exits(0);
    assert!(
        shown.contains("caught") && shown.contains("got text") && shown.contains("result"),
        "{shown}"
    );
}

#[test]
fn a_host_inherits_no_socket_that_takes_an_address() {
    let world = World::new();
    let start_with = |socket: OwnedFd| world.run(world.command(&["run", "true"]).stdin(socket));

    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    start_with(udp.into()).fails(1, "stdin is a datagram socket");
    start_with(UnixDatagram::pair().unwrap().0.into()).fails(1, "datagram");
    start_with(UnixStream::pair().unwrap().0.into()).succeeds();
}
