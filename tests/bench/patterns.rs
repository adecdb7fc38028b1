//! Walks under many of the user's patterns, beside the same under none.

use serde_json::json;

use crate::host::time_program;
use crate::report::{compare, make_tree, milliseconds, time_tool};
use crate::support::{Peer, World};

const FILES: usize = 20_000;

fn deny(number: usize) -> String {
    match number % 4 {
        0 => format!("--deny=*.secret{number}"),
        1 => format!("--deny=vault{number}/"),
        2 => format!("--deny=*key{number}*"),
        _ => format!("--deny=keys{number}/**/*.txt"),
    }
}

pub fn run() {
    let world = World::new();
    make_tree(&world, ".", FILES);
    for count in [100, 1_000] {
        let flags = [count, 0].map(|count| Vec::from_iter((0..count).map(deny)));
        let names = ["with", "without"];
        let mut peers = flags.each_ref().map(|flags| {
            let mut command = world.command(&["serve", "--no-index", &world.root]);
            Peer::spawn(command.args(flags)).initialized()
        });
        for (tool, pattern) in [("search_files", "*.rs"), ("search_content", "NEEDLE")] {
            let arguments = json!({"path": ".", "pattern": pattern});
            let label = format!("{tool}, {count} patterns, ms");
            compare(&label, &names, 7, |side, _| {
                milliseconds(time_tool(&mut peers[side], tool, arguments.clone()).0)
            });
        }
        drop(peers);
        let label = format!("grep -r under run, {count} patterns, ms");
        compare(&label, &names, 3, |side, _| {
            let mut grep = world.command(&["run"]);
            time_program(grep.args(&flags[side]).args(["--", "grep", "-r", "NEEDLE"]))
        });
    }
}
