//! An undo that meets a change. Those that are stopped halfway are in `tests/faults`.

use std::collections::HashSet;
use std::thread;
use std::time::Duration;

use serde_json::json;

use crate::support::{World, until_some_round};

#[test]
fn a_write_beside_an_undo_or_a_delete_of_its_file_does_not_deadlock() {
    let world = World::new();
    let mut host = world.host();
    let mut other = world.host();
    let rivals = [
        ("undo_change", json!({})),
        ("delete_path", json!({"path": "docs", "recursive": true})),
    ];
    for (tool, arguments) in &rivals {
        let mut rival_was_first = HashSet::new();
        let mut step = Duration::ZERO;
        until_some_round("each of the two came first", || {
            step += Duration::from_micros(200);
            for lead in -5..15_i32 {
                world.write("docs/a", "original");
                host.read_text("docs/a").ok();
                host.write_file("docs/a", "one").ok();
                other.read_text("docs/a").ok();

                let two = json!({"path": "docs/a", "content": "two"});
                let early = (lead < 0).then(|| other.send_tool("write_file", two.clone()));
                thread::sleep(step * lead.min(0).unsigned_abs());
                let rival = host.send_tool(tool, arguments.clone());
                thread::sleep(step * lead.max(0).unsigned_abs());
                let write = early.unwrap_or_else(|| other.send_tool("write_file", two));
                let outcomes = [host.outcome(rival), other.outcome(write)];

                rival_was_first.insert(outcomes[0].is_ok() && world.exists("docs/a"));
                for text in outcomes.iter().map(|outcome| outcome.text()) {
                    assert!(!text.starts_with("FILE_LOCKED"), "beside {tool}: {text}");
                }
            }
            rival_was_first.len() == 2
        });
    }
}
