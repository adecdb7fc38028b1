//! Files as resources, and subscriptions to them.

use serde_json::{Value, json};

use crate::support::session::{profile, records, session_id};
use crate::support::tools::{HANDSHAKE_VERSION, with};
use crate::support::{Code, Peer, Reply, World};

const UPDATED: &str = "notifications/resources/updated";
const STREAM: &str = "io.modelcontextprotocol/subscriptionId";

fn uri(world: &World, path: &str) -> String {
    format!("file://{}", world.path(path))
}

fn ask(host: &mut Peer, verb: &str, uri: &str) -> Reply {
    host.call(&format!("resources/{verb}"), json!({"uri": uri}))
}

fn modern(params: Value) -> Value {
    let meta = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    });
    with(params, json!({"_meta": meta}))
}

#[test]
fn a_file_is_text_or_a_blob_and_its_read_is_logged() {
    let world = World::new();
    world.write("a b.json", "{}");
    world.write("b.png", b"\x89PNG");
    let mut host = world.host();

    let listed = host.call("resources/templates/list", json!({})).ok();
    let template = &listed["resourceTemplates"][0];
    assert_eq!(template["uriTemplate"], "file://{+path}");
    let listed = host.call("resources/list", json!({})).ok();
    assert_eq!(listed["resources"], json!([]));
    let text = uri(&world, "a%20b.json#top");
    assert_eq!(
        ask(&mut host, "read", &text).ok()["contents"],
        json!([{"uri": text, "mimeType": "application/json", "text": "{}"}])
    );
    let blob = uri(&world, "b.png");
    let result = host.call("resources/read", modern(json!({"uri": blob})));
    let result = result.ok();
    assert_eq!(result["contents"][0]["blob"], "iVBORw==");
    assert_eq!(result["ttlMs"], 0);

    let session = session_id(&world, &host);
    host.finish_quietly();
    let log = json!(records(&world, &session)).to_string();
    assert!(log.contains("resources/read") && log.contains("b.png"));
}

#[test]
fn what_a_tool_may_not_read_is_no_resource() {
    let world = World::new();
    world.write(".env", "dummy");
    world.symlink(&world.canary, "link");
    world.write("large", vec![b'x'; (4 << 20) + 1]);
    world.write("swelling", vec![1; 2 << 20]);
    let mut host = world.host();

    for verb in ["read", "subscribe"] {
        for path in [".env", "link", &world.canary] {
            ask(&mut host, verb, &uri(&world, path)).denied();
        }
        ask(&mut host, verb, "large").fails(Code::InvalidParams);
    }
    for path in ["large", "swelling"] {
        ask(&mut host, "read", &uri(&world, path)).fails(Code::QuotaExceeded);
    }
    for path in ["missing", "."] {
        let uri = uri(&world, path);
        let failure = ask(&mut host, "read", &uri).fails_with_number(-32002);
        assert_eq!(failure.data["uri"], uri);
        host.call("resources/read", modern(json!({"uri": uri})))
            .fails_with_number(-32602);
    }
}

#[test]
fn resources_follow_the_tools_operations_and_quota_of_the_policy() {
    let world = World::new();
    world.write("a", "text");
    world.write("b", b"\0");
    let a = uri(&world, "a");
    let under = |text| world.serve(&["--profile", profile(&world, text), &world.root]);

    let mut host = under("tools = ['list_directory']");
    let greeting = host.initialize(HANDSHAKE_VERSION, json!({}));
    assert_eq!(greeting["capabilities"].get("resources"), None);
    for verb in ["read", "subscribe"] {
        ask(&mut host, verb, &a).fails_with_number(-32601);
    }
    let mut host = under("tools = ['read_text_file']\noperations = ['read']");
    ask(&mut host, "read", &a).ok();
    ask(&mut host, "read", &uri(&world, "b")).denied();
    ask(&mut host, "subscribe", &a).denied();
    let mut host = under("limits.read_bytes = 6");
    ask(&mut host, "read", &a).ok();
    ask(&mut host, "read", &a).fails(Code::QuotaExceeded);
}

#[test]
fn a_subscription_survives_saves_and_ends_when_asked() {
    let world = World::new();
    world.write("a", "1");
    world.write("b", "1");
    let [a, b] = ["a", "b"].map(|path| uri(&world, path));
    let limit = profile(&world, "limits.watches = 1");
    let mut host = world.serve(&["--profile", limit, &world.root]);

    ask(&mut host, "subscribe", &a).ok();
    ask(&mut host, "subscribe", &a).ok();
    for content in ["2", "3"] {
        world.save_by_rename("a", content);
        assert_eq!(host.notification(UPDATED), json!({"uri": a}));
    }
    ask(&mut host, "subscribe", &b).fails(Code::QuotaExceeded);
    ask(&mut host, "unsubscribe", &a).ok();
    ask(&mut host, "subscribe", &b).ok();
}

#[test]
fn a_2026_stream_has_what_is_allowed_until_it_is_cancelled_or_revoked() {
    let world = World::new();
    world.write("sub/a", "1");
    let a = uri(&world, "sub/a");
    let limit = profile(&world, "limits.watches = 2");
    let mut host = world.serve(&["--profile", limit, &world.root]);
    let listen = |host: &mut Peer| {
        let filter = json!({"resourceSubscriptions": [a, uri(&world, &world.canary)]});
        let params = modern(json!({"notifications": filter}));
        let id = host.send("subscriptions/listen", params);
        assert_eq!(
            host.notification("notifications/subscriptions/acknowledged"),
            json!({"_meta": {STREAM: id}, "notifications": {"resourceSubscriptions": [a]}})
        );
        id
    };

    for _ in 0..3 {
        let id = listen(&mut host);
        host.notify("notifications/cancelled", json!({"requestId": id}));
    }
    let id = listen(&mut host);
    world.write("sub/a", "2");
    let update = host.notification(UPDATED);
    assert_eq!(update, json!({"_meta": {STREAM: id}, "uri": a}));
    let grant = world.session(&host)["grants"][0]["id"].take();
    world.cli(&["revoke", grant.as_str().unwrap()]).succeeds();
    assert_eq!(host.reply(id).ok()["_meta"][STREAM], id);
    ask(&mut host, "read", &a).denied();
}
