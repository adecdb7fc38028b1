//! A command waits for the user before the first change of a kind that `--ask` holds.

use serde_json::{Value, json};

use super::{output, run, serve};
use crate::support::session::{events, held, pending, profile, session_id};
use crate::support::tools::HANDSHAKE_VERSION;
use crate::support::{Peer, World, eventually};

fn impatient(world: &World, ask: &str) -> Peer {
    let profile = profile(world, "limits.answer_wait = '1s'");
    serve(world, &["--profile", profile, "--ask", ask])
}

fn start(host: &mut Peer, command: &str) -> u64 {
    host.send_tool("run_command", json!({"command": command}))
}

fn yes(_: &Value) -> Value {
    json!({"action": "accept", "content": {"approve": true}})
}

#[test]
fn one_yes_covers_that_kind_for_the_rest_of_that_command_only() {
    let world = World::new();
    for name in ["d/1", "d/2", "d/3", "e"] {
        world.write(name, "");
    }
    let mut host = serve(&world, &["--ask", "delete"]);

    let call = start(&mut host, "touch new; rm -r d");
    let (id, _) = pending(&world, &host);
    let shown = world.cli(&["show", &id]).succeeds();
    for part in ["touch new; rm -r d", "delete", &world.root] {
        assert!(shown.contains(part), "{part}: {shown}");
    }
    assert_eq!(world.names("d").len(), 3);
    world.cli(&["approve", &id]).succeeds();
    host.outcome(call).ok();

    let call = start(&mut host, "rm e");
    let (id, _) = pending(&world, &host);
    world.cli(&["deny", &id, "--reason", "keep it"]).succeeds();
    let reply = host.outcome(call).ok();
    assert!(
        reply.starts_with("Exit code 1") && reply.contains("keep it"),
        "{reply}"
    );
    assert_eq!(world.names("."), ["e", "new"]);
}

#[test]
fn without_an_answer_the_command_is_ended_and_a_repeated_call_uses_the_answers() {
    let world = World::new();
    world.write("old", "");
    world.write("a", "");
    let mut host = impatient(&world, "rename,delete");
    let command = "mv a new && rm old";

    let to_rename = held(run(&mut host, command));
    world.cli(&["approve", &to_rename]).succeeds();
    let second = run(&mut host, command);
    let change = format!("{}-c", session_id(&world, &host));
    assert!(second.text().contains(&change), "{}", second.text());
    let to_delete = held(second);
    assert_eq!(world.names("."), ["new", "old"]);
    world.cli(&["approve", &to_delete]).succeeds();
    world.rename("new", "a");
    output(&mut host, command);

    assert_eq!(world.names("."), ["new"]);
    world.rename("new", "a");
    held(run(&mut host, command));
}

#[test]
fn an_answer_is_for_its_own_command() {
    let world = World::new();
    world.write("a", "");
    world.write("b", "");
    let mut host = impatient(&world, "delete");
    let id = held(run(&mut host, "rm a"));
    world.cli(&["approve", &id]).succeeds();

    held(run(&mut host, "rm a b"));

    assert_eq!(world.names("."), ["a", "b"]);
}

#[test]
fn a_cancelled_command_withdraws_its_question() {
    let world = World::new();
    world.write("file", "");
    let mut host = serve(&world, &["--ask", "delete"]);
    let call = start(&mut host, "rm file");
    pending(&world, &host);

    host.notify("notifications/cancelled", json!({"requestId": call}));

    eventually("the question is gone", || {
        world.session(&host)["pending"] == json!([])
    });
    let answers = events(&world, &session_id(&world, &host), "answer");
    assert_eq!(answers[0]["by"], "withdrawal");
    assert!(world.exists("file"));
}

#[test]
fn an_approval_in_advance_covers_later_commands() {
    let world = World::new();
    world.write("a", "");
    world.write("b", "");
    let mut host = serve(&world, &["--ask", "delete"]);
    let call = start(&mut host, "rm a");
    let (id, _) = pending(&world, &host);
    world.cli(&["approve", &id, "--all-for", "1h"]).succeeds();
    host.outcome(call).ok();

    output(&mut host, "rm b");

    let answers = events(&world, &session_id(&world, &host), "answer");
    assert_eq!([&answers[1]["id"], &answers[1]["by"]], [&id, "advance"]);
    assert_eq!(world.names("."), [""; 0]);
}

#[test]
fn a_yes_to_a_command_is_not_one_to_leave_it_running() {
    let world = World::new();
    let mut host = serve(&world, &["--ask", "command"]);
    let id = held(run(&mut host, "touch file"));
    world.cli(&["approve", &id]).succeeds();

    let arguments = json!({"command": "touch file", "background": true});
    held(host.tool("run_command", arguments));

    assert!(!world.exists("file"));
    output(&mut host, "touch file");
    assert!(world.exists("file"));
}

#[test]
fn a_dialog_answers_while_the_command_waits_except_under_run() {
    let world = World::new();
    world.write("a", "");
    world.write("b", "");
    let flags = [".", "--commands", "--ask", "delete"];
    let with_dialog = |command: &mut std::process::Command| {
        let mut host = Peer::spawn(command);
        host.initialize(HANDSHAKE_VERSION, json!({"elicitation": {}}));
        host.answer("elicitation/create", yes);
        host
    };
    let mut host = with_dialog(world.command(&["serve"]).args(flags));
    let attach = ["--", "sh", "-c", "grantfs attach"];
    let profile = ["--profile", profile(&world, "limits.answer_wait = '1s'")];
    let mut wrapped = with_dialog(
        world
            .command(&["run"])
            .args(flags)
            .args(profile)
            .args(attach),
    );

    output(&mut host, "echo once >>log; rm a");
    held(run(&mut wrapped, "rm b"));

    assert_eq!(world.names("."), ["b", "log"]);
    assert_eq!(world.text("log"), "once\n");
}

#[test]
fn a_2026_client_gets_its_dialog_in_the_reply() {
    let world = World::new();
    world.write("file", "");
    let patient = profile(&world, "limits.answer_wait = '1h'");
    let mut host = serve(&world, &["--ask", "delete", "--profile", patient]);
    let mut call = json!({"name": "run_command", "arguments": {"command": "rm file"}, "_meta": {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {"elicitation": {"form": {}}},
    }});

    let asked = host.call("tools/call", call.clone()).ok();
    assert!(world.exists("file"));
    call["requestState"] = asked["requestState"].clone();
    call["inputResponses"] = json!({"grantfs/approval": yes(&asked)});
    host.call("tools/call", call).ok();

    assert!(!world.exists("file"));
}

#[test]
fn a_hosts_own_change_waits_for_the_terminal() {
    let world = World::new();
    world.write("file", "");
    let host = world.begin(&["run", "--ask", "delete", "--", "rm", "file"]);
    let mut question = Value::Null;
    eventually("the question is there", || {
        let status = world.cli(&["status", "--json"]).json();
        let mut sessions = status["sessions"].as_array().unwrap().iter();
        let ours = sessions.find(|session| session["grants"][0]["path"] == *world.root);
        question = ours.map_or(Value::Null, |session| session["pending"][0].clone());
        !question.is_null()
    });
    assert!(question["diff"].as_str().unwrap().contains("rm file"));

    let id = question["id"].as_str().unwrap();
    world.cli(&["approve", id]).succeeds();

    host.finish().succeeds();
    assert!(!world.exists("file"));
}
