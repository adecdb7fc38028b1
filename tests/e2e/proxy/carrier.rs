//! `files/*` in the 2026 era, where requests ride on `input_required` results.

use serde_json::{Value, json};

use super::puppet::{self, got, respond, say};
use super::{CAPABILITIES, modern, shell};
use crate::support::{Peer, World, assert_memory_bounded, eventually};

fn request(method: &str, params: Value) -> Value {
    json!({"method": method, "params": params})
}

fn consent(world: &World) -> Value {
    request(
        "files/consent",
        json!({"message": "to tidy up", "requestedPaths": [world.root]}),
    )
}

fn lock(world: &World) -> Value {
    request(
        "files/read",
        json!({"path": world.write("a.txt", "old"), "keepLocked": true}),
    )
}

fn needs(requests: Value) -> Value {
    json!({"resultType": "input_required", "requestState": "s", "_meta": {"grantfs/files": {"requests": requests}}})
}

fn responses(call: &Value) -> &Value {
    &call["params"]["_meta"]["grantfs/files"]["responses"]
}

fn writer(world: &World) -> Peer {
    puppet::proxy(world, &["--write", &world.root])
}

/// The server ends `call` with requests, which are answered in the order of their keys, and gets it again.
fn round(host: &mut Peer, call: &Value, requests: Value) -> Value {
    respond(host, call, needs(requests));
    got(host)
}

/// A call in its second round, with consent and a lock on `a.txt`.
fn locking_call(world: &World, host: &mut Peer) -> (u64, Value) {
    let id = host.send("tools/call", modern(json!({"name": "edit"})));
    let call = got(host);
    let call = round(host, &call, json!({"a": consent(world), "b": lock(world)}));
    assert!(world.is_locked("a.txt"));
    (id, call)
}

/// Makes a call whose requests need the user, and returns the result that asks the host for a dialog.
fn dialog_for(host: &mut Peer, name: &str, requests: Value) -> Value {
    let id = host.send("tools/call", with_dialogs(name));
    let call = got(host);
    respond(host, &call, needs(requests));
    host.reply(id).ok()
}

/// The params of a call from a host that can show dialogs.
fn with_dialogs(name: &str) -> Value {
    modern(json!({"name": name, "_meta": {CAPABILITIES: {"elicitation": {}}}}))
}

/// The same call again, with the user's answer to the dialog in `asked`.
fn answered(name: &str, asked: &Value, action: &str) -> Value {
    let mut params = with_dialogs(name);
    params["requestState"] = asked["requestState"].clone();
    params["inputResponses"] =
        json!({"grantfs/approval": {"action": action, "content": {"approve": true}}});
    params
}

#[test]
fn a_server_edits_a_file_over_several_rounds_and_the_host_sees_only_the_result() {
    let world = World::new();
    let mut host = writer(&world);
    let id = host.send(
        "tools/call",
        modern(json!({"name": "edit", "arguments": {"to": "new"}})),
    );

    let first = got(&mut host);
    assert_eq!(
        first["params"]["_meta"][CAPABILITIES]["extensions"],
        json!({"grantfs/files": {}})
    );
    let outside = request("files/read", json!({"path": world.canary}));
    let second = round(
        &mut host,
        &first,
        json!({"a": consent(&world), "b": lock(&world), "c": outside}),
    );
    assert_eq!(responses(&second)["b"]["result"]["content"], "old");
    assert_eq!(
        responses(&second)["c"]["error"]["data"]["code"],
        "PERMISSION_DENIED"
    );
    assert_eq!(second["params"]["arguments"], json!({"to": "new"}));
    assert_eq!(second["params"]["requestState"], "s");
    let second_id = second["id"].clone();

    let write = request("files/write", json!({"path": "a.txt", "content": "new"}));
    let third = round(&mut host, &second, json!({"w": write}));
    assert_eq!(
        responses(&third).as_object().unwrap().len(),
        1,
        "only this round's responses"
    );
    assert!(second_id != id && third["id"] != id && third["id"] != second_id);
    respond(&mut host, &third, json!({"resultType": "complete"}));

    assert_eq!(host.reply(id).ok(), json!({"resultType": "complete"}));
    assert!(host.unclaimed().is_empty());
    assert_eq!(world.text("a.txt"), "new");
    eventually("the call's lock is free", || !world.is_locked("a.txt"));
}

#[test]
fn requests_run_in_the_order_written() {
    let world = World::new();
    world.write("log", "");
    let mut host = writer(&world);
    let id = host.send("tools/call", modern(json!({"name": "log"})));
    let append = |text| {
        request(
            "files/write",
            json!({"path": "log", "content": text, "append": true}),
        )
    };
    let requests = format!(
        r#"{{"z":{},"m":{},"a":{}}}"#,
        consent(&world),
        append("1"),
        append("2")
    );

    let call = got(&mut host);
    let body = json!({"jsonrpc": "2.0", "id": call["id"], "result": needs(json!("HERE"))});
    say(&mut host, body.to_string().replace(r#""HERE""#, &requests));
    let call = got(&mut host);
    respond(&mut host, &call, json!({}));

    host.reply(id).ok();
    assert_eq!(world.text("log"), "12");
}

#[test]
fn a_watch_or_a_foreign_method_is_refused_and_the_call_goes_on() {
    let world = World::new();
    let mut host = writer(&world);
    let (_, call) = locking_call(&world, &mut host);

    let watch = request("files/watch", json!({"path": world.root}));
    let call = round(
        &mut host,
        &call,
        json!({"w": watch, "x": request("tools/list", json!({})), "y": 7}),
    );

    assert!(
        responses(&call)["w"]["error"]["message"]
            .as_str()
            .unwrap()
            .contains("no carrier")
    );
    assert_eq!(responses(&call)["x"]["error"]["code"], -32601);
    assert_eq!(responses(&call)["y"]["error"]["code"], -32601);
}

#[test]
fn a_call_that_ends_badly_frees_its_locks() {
    let world = World::new();
    let mut host = writer(&world);
    let mut mixed = needs(json!({"a": consent(&world)}));
    mixed["inputRequests"] = json!({"q": {"method": "elicitation/create"}});

    for (result, explanation) in [(mixed, "in turn"), (needs(json!({})), "1 to 256")] {
        let (id, call) = locking_call(&world, &mut host);
        respond(&mut host, &call, result);
        host.reply(id)
            .fails_with_number(-32603)
            .mentions(explanation);
        eventually("the lock is free", || !world.is_locked("a.txt"));
    }
}

#[test]
fn cancelling_reaches_the_repeated_call_and_frees_its_locks() {
    let world = World::new();
    let mut host = writer(&world);
    let (id, call) = locking_call(&world, &mut host);

    host.notify("notifications/cancelled", json!({"requestId": id}));

    let cancellation = got(&mut host);
    assert_eq!(cancellation["method"], "notifications/cancelled");
    assert_eq!(cancellation["params"]["requestId"], call["id"]);
    respond(&mut host, &call, json!({"too": "late"}));
    eventually("the lock is free", || !world.is_locked("a.txt"));
    assert!(host.finish().success());
    assert!(
        host.unclaimed().is_empty(),
        "a cancelled call has no response"
    );
}

#[test]
fn a_revocation_holds_from_the_next_round() {
    let world = World::new();
    let mut host = writer(&world);
    let (_, call) = locking_call(&world, &mut host);
    let grant = responses(&call)["a"]["result"]["grants"][0]["id"]
        .as_str()
        .unwrap();

    world.cli(&["revoke", grant]).succeeds();
    assert!(!world.is_locked("a.txt"));
    assert_eq!(got(&mut host)["method"], "notifications/files/revoked");

    let read = request("files/read", json!({"path": world.path("a.txt")}));
    let call = round(&mut host, &call, json!({"r": read}));
    assert_eq!(
        responses(&call)["r"]["error"]["data"]["code"],
        "PERMISSION_DENIED"
    );
}

#[test]
fn a_server_that_never_stops_asking_is_stopped() {
    let world = World::new();
    let result = needs(json!({"r": {"method": "files/watch"}}));
    let mut host = shell(
        &world,
        &[],
        &format!(r#"while next; do say '"result":{result}'; done"#),
    );

    host.call("tools/call", modern(json!({"name": "a"})))
        .fails_with_number(-32603)
        .mentions("1000 times");

    assert_memory_bounded(&host.process);
}

#[test]
fn the_servers_own_question_goes_to_the_host_and_its_answer_back() {
    let world = World::new();
    let mut host = writer(&world);
    let (id, call) = locking_call(&world, &mut host);
    let question = json!({"resultType": "input_required", "requestState": "theirs", "inputRequests": {"q": {}}});

    respond(&mut host, &call, question.clone());
    assert_eq!(host.reply(id).ok(), question);
    host.send(
        "tools/call",
        modern(json!({"name": "edit", "requestState": "theirs", "inputResponses": {"q": 1}})),
    );

    let call = got(&mut host);
    assert_eq!(call["params"]["requestState"], "theirs");
    assert_eq!(call["params"]["inputResponses"], json!({"q": 1}));
}

#[test]
fn the_user_decides_in_the_hosts_dialog_and_the_server_learns_only_the_outcome() {
    for (action, granted) in [("accept", true), ("decline", false), ("cancel", false)] {
        let world = World::new();
        let mut host = puppet::proxy(&world, &["--root", &world.root]);
        let asked = dialog_for(&mut host, "tidy", json!({"c": consent(&world)}));
        let message = asked["inputRequests"]["grantfs/approval"]["params"]["message"]
            .as_str()
            .unwrap();
        assert!(message.contains(&world.root), "{message}");
        let mut again = answered("tidy", &asked, action);
        again["_meta"]["progressToken"] = "second".into();
        let id = host.send("tools/call", again.clone());

        let call = got(&mut host);
        assert_eq!(responses(&call)["c"]["result"]["granted"], granted);
        assert_eq!(
            responses(&call)["c"]["result"]["pendingId"].is_string(),
            action == "cancel"
        );
        assert_eq!(call["params"]["requestState"], "s");
        assert_eq!(call["params"]["_meta"]["progressToken"], "second");
        assert_eq!(call["params"].get("inputResponses"), None);
        respond(&mut host, &call, json!({"done": true}));
        assert_eq!(host.reply(id).ok(), json!({"done": true}));

        host.call("tools/call", again)
            .fails_with_number(-32602)
            .mentions("used or expired");
        assert!(host.unclaimed().is_empty());
    }
}

#[test]
fn two_calls_that_wait_for_one_question_each_get_their_own_result() {
    let world = World::new();
    let mut host = puppet::proxy(&world, &["--root", &world.root]);
    let dialogs = ["first", "second"].map(|name| {
        (
            name,
            dialog_for(&mut host, name, json!({"c": consent(&world)})),
        )
    });

    for (name, asked) in dialogs.iter().rev() {
        let id = host.send("tools/call", answered(name, asked, "accept"));
        let call = got(&mut host);
        assert_eq!(responses(&call)["c"]["result"]["granted"], true);
        let result = json!({"of": call["params"]["name"]});
        respond(&mut host, &call, result);
        assert_eq!(host.reply(id).ok()["of"], *name);
    }
}

#[test]
fn a_dialog_in_the_middle_of_a_round_repeats_no_earlier_request() {
    let world = World::new();
    let (log, old) = (world.write("log", ""), world.write("old", ""));
    let mut host = puppet::proxy(&world, &["--write", &world.root, "--ask", "delete"]);
    let append = request(
        "files/write",
        json!({"path": log, "content": "once", "append": true}),
    );
    let delete = request("files/delete", json!({"path": old}));

    let asked = dialog_for(
        &mut host,
        "tidy",
        json!({"a": consent(&world), "b": append, "c": delete}),
    );
    assert!(world.exists(&old));
    host.send("tools/call", answered("tidy", &asked, "accept"));

    assert_eq!(responses(&got(&mut host))["c"]["result"]["deleted"], true);
    assert!(!world.exists(&old));
    assert_eq!(world.text(&log), "once");
}
