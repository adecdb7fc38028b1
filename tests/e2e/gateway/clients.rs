//! Several clients of one user, who share a session.

use serde_json::{Value, json};

use super::Gateway;
use super::client::{Client, message, modern};
use crate::support::{World, eventually};

type Caller = Box<dyn Fn(&str, Value) -> String>;

fn with_session_id(client: &Client) -> Caller {
    let client = client.initialized("2025-06-18");
    Box::new(move |tool, arguments| {
        let params = json!({"name": tool, "arguments": arguments});
        client.post(&message("tools/call", params)).text()
    })
}

fn with_name(client: &Client, name: &'static str) -> Caller {
    let client = client.clone();
    Box::new(move |tool, arguments| {
        let mut call = modern("tools/call", json!({"name": tool, "arguments": arguments}));
        call["params"]["_meta"]["io.modelcontextprotocol/clientInfo"] =
            json!({"name": name, "version": "1"});
        client.announcing("tools/call", tool).post(&call).text()
    })
}

fn for_each_pair(check: fn(&World, Caller, Caller)) {
    for pair in 0..3 {
        let world = World::new();
        let gateway = Gateway::of_two(&world, &[]);
        let ana = gateway.client("ana");
        match pair {
            0 => check(&world, with_session_id(&ana), with_session_id(&ana)),
            1 => check(&world, with_name(&ana, "one"), with_name(&ana, "two")),
            _ => check(&world, with_session_id(&ana), with_name(&ana, "two")),
        }
    }
}

#[test]
fn a_client_lists_and_undoes_only_its_own_changes() {
    for_each_pair(|world, first, second| {
        first("write_file", json!({"path": "first.txt", "content": "1"}));
        second("write_file", json!({"path": "second.txt", "content": "2"}));

        let listed = second("list_changes", json!({}));
        assert!(listed.contains("second.txt") && !listed.contains("first.txt"));
        let id = listed.split(' ').next().unwrap();
        assert!(first("undo_change", json!({"id": id})).contains("no such change"));
        let own = first("list_changes", json!({}));
        assert!(first("undo_change", json!({"id": own.split(' ').next()})).starts_with("Undid"));
        assert!(!first("undo_change", json!({})).starts_with("Undid"));
        assert!(!world.exists("first.txt") && world.exists("second.txt"));
        assert!(second("undo_change", json!({"id": id})).starts_with("Undid"));
    });
}

#[test]
fn another_clients_write_is_a_save_by_someone_else() {
    for_each_pair(|world, first, second| {
        world.write("a", "old");
        let read = json!({"path": "a"});
        let write = |content| json!({"path": "a", "content": content});
        first("read_text_file", read.clone());
        second("write_file", write("second"));
        second("read_text_file", read.clone());

        assert!(first("write_file", write("first")).contains("read it again"));
        assert_eq!(first("read_text_file", read), "second");
        first("write_file", write("first"));
        assert_eq!(world.text("a"), "first");
    });
}

#[test]
fn what_a_client_has_read_outlasts_the_session() {
    let world = World::new();
    let gateway = Gateway::of_two(&world, &[]);
    let ana = gateway.client("ana");
    let clients = [("a", with_session_id(&ana)), ("b", with_name(&ana, "two"))];
    for (path, client) in &clients {
        world.write(path, "old");
        client("read_text_file", json!({"path": path}));
        client("write_file", json!({"path": path, "content": "own"}));
    }
    for _ in 0..2 {
        let (_, coordinator) = gateway.session(&world, "ana").unwrap();
        coordinator.kill();
        eventually("a new session serves", || ana.list_tools().status == 200);
    }

    for (path, client) in &clients {
        let write = json!({"path": path, "content": "new"});
        assert!(client("write_file", write.clone()).starts_with("Successfully"));
        world.write(path, "mine");
        assert!(client("write_file", write).contains("read it again"));
    }
}

#[test]
fn only_a_client_that_can_be_told_apart_undoes_without_an_id() {
    let world = World::new();
    let gateway = Gateway::of_two(&world, &[]);
    let ana = gateway.client("ana");
    let (known, one, twin) = (
        with_session_id(&ana),
        with_name(&ana, "a"),
        with_name(&ana, "a"),
    );
    for (client, path) in [(&known, "known"), (&one, "one"), (&twin, "twin")] {
        client("write_file", json!({"path": path, "content": ""}));
    }

    assert!(one("undo_change", json!({})).contains("give the id"));
    assert!(known("undo_change", json!({})).starts_with("Undid"));

    assert!(!world.exists("known") && world.exists("one") && world.exists("twin"));
}
