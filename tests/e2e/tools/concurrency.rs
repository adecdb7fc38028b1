//! Calls that overlap lose nothing.

use serde_json::json;

use crate::support::tools::edit_of;
use crate::support::{Peer, World, until_some_round};

fn checklist(items: usize, state: &str) -> String {
    (0..items)
        .map(|item| format!("item {item}: {state}\n"))
        .collect()
}

fn tick(path: &str, item: usize) -> serde_json::Value {
    edit_of(
        path,
        &format!("item {item}: open"),
        &format!("item {item}: done"),
    )
}

/// Takes the replies to edits that two hosts sent in turns. True if their work was interleaved:
/// some diff of each shows an item that the other has ticked.
fn took_turns(hosts: &mut [Peer; 2], ids: Vec<u64>) -> bool {
    let mut saw_other = [false; 2];
    for (item, id) in ids.into_iter().enumerate() {
        let diff = hosts[item % 2].outcome(id).ok();
        let neighbours = [item.wrapping_sub(1), item + 1];
        saw_other[item % 2] |= neighbours
            .iter()
            .any(|other| diff.contains(&format!("item {other}: done")));
    }
    saw_other == [true; 2]
}

#[test]
fn two_sessions_that_each_make_thirty_edits_to_one_file_lose_none() {
    let world = World::new();
    let mut hosts = [world.host(), world.host()];

    until_some_round("the sessions took turns", || {
        world.write("todo", checklist(60, "open"));
        let send = |item: usize| hosts[item % 2].send_tool("edit_file", tick("todo", item));
        let ids = (0..60).map(send).collect();
        let has_raced = took_turns(&mut hosts, ids);

        assert_eq!(world.text("todo"), checklist(60, "done"));
        assert_eq!(world.names("."), ["todo"]);
        has_raced
    });
}

#[test]
fn two_sessions_that_edit_the_same_files_in_opposite_orders_both_finish() {
    let world = World::new();
    let orders = [["a", "b"], ["b", "a"]];
    let mut hosts = [world.host(), world.host()];

    until_some_round("the sessions took turns", || {
        world.write("a", checklist(20, "open"));
        world.write("b", checklist(20, "open"));
        let send = |item: usize| {
            let files = orders[item % 2].map(|path| tick(path, item));
            hosts[item % 2].send_tool("edit_files", json!({"files": files}))
        };
        let ids = (0..20).map(send).collect();
        let has_raced = took_turns(&mut hosts, ids);

        assert_eq!(world.text("a"), checklist(20, "done"));
        assert_eq!(world.text("b"), checklist(20, "done"));
        has_raced
    });
}

#[test]
fn a_read_or_a_search_sent_right_behind_a_write_sees_it() {
    let world = World::new();
    let mut host = world.host();

    for round in 0..20 {
        let content = format!("round {round}");
        let write = host.send_tool("write_file", json!({"path": "notes/a", "content": content}));
        let read = host.send_tool("read_text_file", json!({"path": "notes/a"}));
        let search = host.send_tool("search_content", json!({"path": ".", "pattern": "round"}));

        assert_eq!(
            host.outcome(search).ok(),
            format!("{}:1:{content}", world.path("notes/a"))
        );
        assert_eq!(host.outcome(read).ok(), content);
        host.outcome(write).ok();
    }
}
