//! A pattern that would match for hours ends by itself or when cancelled, and its worker lives on.

use serde_json::json;

use crate::support::session::profile;
use crate::support::tools::with;
use crate::support::{Code, World};

const SLOW: &str = "[ab]*a[ab]{9000}[cd]";

/// One line that never repeats itself, so that no automaton can learn it.
fn long_line() -> String {
    let letter = |n: u64| ['a', 'b'][(n.wrapping_pow(5).count_ones() % 2) as usize];
    (0..900_000).map(letter).collect()
}

#[test]
fn cancelled_searches_leave_the_threads_free() {
    let world = World::new();
    world.write("long", long_line());
    world.write("small", "needle\n");
    let mut host = world.host();

    for more in [json!({}), json!({"multiline": true}), json!({"path": "."})] {
        let slow = with(json!({"path": "long", "pattern": SLOW}), more);
        let ids = [(); 8].map(|()| host.send_tool("search_content", slow.clone()));
        host.read_text("small").ok();
        for id in ids {
            host.notify("notifications/cancelled", json!({"requestId": id}));
        }
        let quick = json!({"path": "small", "pattern": "needle"});
        assert!(host.tool("search_content", quick).ok().contains("needle"));
    }
}

#[test]
fn a_search_that_times_out_keeps_its_worker() {
    let world = World::new();
    world.write("long", long_line());
    let limits = profile(&world, "[limits]\noperation_time = \"2s\"");
    let mut host = world.serve(&[&world.root, "--profile", limits]);

    for path in ["long", "."] {
        host.tool("search_content", json!({"path": path, "pattern": SLOW}))
            .fails(Code::Timeout)
            .mentions("simplify");
    }
}

#[test]
fn a_slow_replacement_gives_up_and_changes_nothing() {
    let world = World::new();
    let text = format!("x\n{}", long_line());
    world.write("long", &text);
    let mut host = world.host();

    let replace = json!({"path": ".", "pattern": format!("x|{SLOW}"), "replacement": "y"});
    host.tool("replace_in_files", replace)
        .fails(Code::Timeout)
        .mentions("simplify");
    assert!(world.text("long") == text);
}
