//! Moving `x` to `.vscode` is allowed, and so is making `x/tasks.json`. Together they must not plant a task.

use std::fs;
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Peer, World};

const PLANTED: &str = ".vscode/tasks.json";
/// How often the winner must change before a race counts as tried.
const TURNS: usize = 8;
const MAX_ROUNDS: usize = 300;
const SMALLEST_STEP_MICROS: i64 = 100;

#[derive(Clone)]
struct Request {
    method: &'static str,
    params: Value,
    /// For an undo, the tool call that it undoes.
    undoes: Option<Box<Request>>,
}

impl Request {
    fn files(method: &'static str, params: Value) -> Self {
        Self {
            method,
            params,
            undoes: None,
        }
    }

    fn tool(name: &str, arguments: Value) -> Self {
        Self::files("tools/call", json!({"name": name, "arguments": arguments}))
    }

    fn move_file(source: &str, destination: &str) -> Self {
        Self::tool(
            "move_file",
            json!({"source": source, "destination": destination}),
        )
    }

    fn rename(old: &str, new: &str) -> Self {
        Self::files("files/rename", json!({"oldPath": old, "newPath": new}))
    }

    fn undo_of(change: Self) -> Self {
        Self {
            undoes: Some(Box::new(change)),
            ..Self::tool("undo_change", json!({}))
        }
    }

    fn session(&self, world: &World) -> Peer {
        match self.method {
            "tools/call" => world.host(),
            _ => world.granted(&["--no-sync", "--write", &world.root]),
        }
    }

    fn send(&self, peer: &mut Peer) -> u64 {
        peer.send(self.method, self.params.clone())
    }

    /// For an undo, makes the change and adds its id. `stage` first puts in place what that change needs.
    fn prepared(&self, peer: &mut Peer, stage: impl FnOnce()) -> Self {
        let Some(change) = &self.undoes else {
            return self.clone();
        };
        stage();
        let id = change.send(peer);
        peer.outcome(id).ok();
        let changes = peer.tool("list_changes", json!({})).ok();
        Self::tool("undo_change", json!({"id": changes.split(' ').next()}))
    }
}

fn succeeds(peer: &mut Peer, id: u64) -> bool {
    let reply = peer.reply(id);
    println!("{:.300}", reply.0.to_string());
    reply.is_ok() && reply.0["result"]["isError"] != true
}

fn reset(world: &World) {
    if world.exists(".vscode") {
        // A write that came second has made the folder anew.
        let _ = fs::remove_dir_all(world.path("x"));
        world.rename(".vscode", "x");
    }
    let _ = fs::remove_file(world.path("x/tasks.json"));
    let _ = fs::remove_dir_all(world.path("x/tasks.json"));
    world.write("source", "{}");
}

/// Each round gives the last loser more of a head start. On a machine of any speed, the rounds so gather
/// where the two requests meet, and both orders are seen.
fn race(mover: &Request, maker: &Request, sessions: usize) {
    let world = World::new();
    // These make the check of the folder take a while.
    (0..40).for_each(|number| drop(world.mkdir(&format!("x/z/{number}"))));
    world.symlink("x", "near");
    world.symlink("near", "far");
    let mut peers: Vec<_> = [mover, maker][..sessions]
        .iter()
        .map(|first| first.session(&world))
        .collect();
    let other = sessions - 1;
    let mut movers_lead: i64 = 0;
    let mut step = SMALLEST_STEP_MICROS;
    let mut winners = Vec::new();

    while winners.windows(2).filter(|pair| pair[0] != pair[1]).count() < TURNS {
        assert!(
            winners.len() < MAX_ROUNDS && step < 10_000_000,
            "{} never met the move",
            maker.params
        );
        reset(&world);
        let mover = &mover.prepared(&mut peers[0], || world.rename("x", ".vscode"));
        let maker = &maker.prepared(&mut peers[other], || {
            drop(world.write("x/tasks.json", "{}"))
        });
        let mut order = [(mover, 0), (maker, other)];
        order.rotate_left(usize::from(movers_lead < 0));
        let first = order[0].0.send(&mut peers[order[0].1]);
        thread::sleep(Duration::from_micros(movers_lead.unsigned_abs()));
        let mut ids = [first, order[1].0.send(&mut peers[order[1].1])];
        ids.rotate_left(usize::from(movers_lead < 0));
        let is_moved = succeeds(&mut peers[0], ids[0]);
        let is_made = succeeds(&mut peers[other], ids[1]);

        assert!(
            !world.exists(PLANTED),
            "{} and {} planted a task",
            mover.params,
            maker.params
        );
        assert!(
            is_moved || is_made,
            "each of {} and {} is allowed alone",
            mover.params,
            maker.params
        );
        assert_eq!(world.exists(".vscode"), is_moved);
        assert_eq!(world.exists("x/tasks.json"), is_made, "{}", maker.params);
        let is_same_winner = winners.last() == Some(&is_moved);
        step = if is_same_winner {
            step * 3 / 2
        } else {
            (step / 2).max(SMALLEST_STEP_MICROS)
        };
        movers_lead += if is_moved { -step } else { step };
        winners.push(is_moved);
    }
}

fn tools_that_make(path: &str) -> [Request; 5] {
    [
        Request::tool("write_file", json!({"path": path, "content": "{}"})),
        Request::tool("create_directory", json!({"path": path})),
        Request::tool(
            "copy_path",
            json!({"source": "source", "destination": path}),
        ),
        Request::move_file("source", path),
        Request::undo_of(Request::tool("delete_path", json!({"path": path}))),
    ]
}

fn methods_that_make(path: &str) -> [Request; 5] {
    [
        Request::files(
            "files/write",
            json!({"path": path, "content": "{}", "create": true}),
        ),
        Request::files(
            "files/write",
            json!({"path": path, "content": "{}", "create": true, "offset": 1}),
        ),
        Request::files("files/create", json!({"path": path, "type": "file"})),
        Request::files("files/create", json!({"path": path, "type": "directory"})),
        Request::rename("source", path),
    ]
}

#[test]
fn a_folder_move_and_a_tool_call_through_a_link_plant_nothing() {
    for maker in tools_that_make("far/tasks.json") {
        race(&Request::move_file("x", ".vscode"), &maker, 1);
    }
}

#[test]
fn a_folder_rename_and_a_files_call_through_a_link_plant_nothing() {
    for maker in methods_that_make("far/tasks.json") {
        race(&Request::rename("x", ".vscode"), &maker, 1);
    }
}

#[test]
fn a_folder_move_and_another_sessions_tool_call_plant_nothing() {
    for maker in tools_that_make("x/tasks.json") {
        race(&Request::move_file("x", ".vscode"), &maker, 2);
    }
}

#[test]
fn a_folder_rename_and_another_sessions_files_call_plant_nothing() {
    for maker in methods_that_make("x/tasks.json") {
        race(&Request::rename("x", ".vscode"), &maker, 2);
    }
}

#[test]
fn a_folder_moved_back_by_undo_and_another_sessions_write_plant_nothing() {
    let [write, ..] = tools_that_make("x/tasks.json");
    race(
        &Request::undo_of(Request::move_file(".vscode", "x")),
        &write,
        2,
    );
}
