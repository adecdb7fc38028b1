//! Each job at its usual size and at ten times that. Neither time nor memory may grow faster than the job.

use serde_json::{Value, json};

use crate::report::{LINE, make_tree, middle, milliseconds, row, time, time_tool};
use crate::support::session::session_id;
use crate::support::{MIB, Peer, Process, World};

/// Prepares a job of the given size. Returns its session and its median time.
type Job = fn(&World, usize) -> (Peer, f64);

const TREE_FILES: usize = 5_000;

const JOBS: [(&str, usize, Job); 7] = [
    ("list, entries in the folder", 3_000, list),
    ("edit, KiB in the file", 1_000, |world, kibibytes| {
        edit(world, kibibytes, 1)
    }),
    ("edit, KiB in the file", 5_000, |world, kibibytes| {
        edit(world, kibibytes, 1)
    }),
    ("edit, edits in the call", 100, |world, edits| {
        edit(world, 100, edits)
    }),
    ("list_changes, changes made", 1_000, |world, changes| {
        after_changes(world, changes, "list_changes")
    }),
    ("undo_change, changes made", 1_000, |world, changes| {
        after_changes(world, changes, "undo_change")
    }),
    ("start, old sessions", 200, old_sessions),
];

fn repeat(world: &World, tool: &str, arguments: impl Fn(usize) -> Value) -> (Peer, f64) {
    let mut command = world.command(&["serve", "--no-sync", "--max-output", "4MiB", &world.root]);
    let mut peer = Peer::spawn(&mut command).initialized();
    let median =
        middle((0..9).map(|round| milliseconds(time_tool(&mut peer, tool, arguments(round)).0)));
    (peer, median)
}

/// The searches share their trees, since making and removing one takes far longer than a search.
fn searches() {
    let trees = [TREE_FILES, 10 * TREE_FILES].map(|files| {
        let world = World::new();
        make_tree(&world, ".", files);
        world
    });
    for (label, tool, pattern) in [
        ("find, files in the tree", "search_files", "*.rs"),
        ("search, files in the tree", "search_content", "NEEDLE"),
    ] {
        let arguments = |_| json!({"path": ".", "pattern": pattern});
        let search = |world| cost(repeat(world, tool, arguments));
        growth_row(label, TREE_FILES, trees.each_ref().map(search));
    }
}

fn list(world: &World, entries: usize) -> (Peer, f64) {
    (0..entries).for_each(|number| drop(world.write(&format!("file{number:05}.txt"), "")));
    repeat(world, "list_directory", |_| json!({"path": "."}))
}

fn edit(world: &World, kibibytes: usize, edits: usize) -> (Peer, f64) {
    let filler = LINE.repeat(kibibytes * 16 / edits);
    world.write(
        "a.txt",
        (0..edits)
            .map(|mark| format!("<{mark}:0>{filler}"))
            .collect::<String>(),
    );
    let edit = |mark, round| json!({"oldText": format!("<{mark}:{round}>"), "newText": format!("<{mark}:{}>", round + 1)});
    let arguments = |round| json!({"path": "a.txt", "edits": Value::from_iter((0..edits).map(|mark| edit(mark, round)))});
    repeat(world, "edit_file", arguments)
}

fn after_changes(world: &World, changes: usize, tool: &str) -> (Peer, f64) {
    let mut peer = world.serve(&["--no-sync", &world.root]);
    for number in 0..changes {
        let name = format!("{}.txt", number % 100);
        peer.write_file(&name, &number.to_string()).ok();
    }
    let samples = (0..9).map(|_| milliseconds(time_tool(&mut peer, tool, json!({})).0));
    let median = middle(samples);
    (peer, median)
}

fn many_edits() {
    let [few, many] = [10, 1_000].map(|edits| edit(&World::new(), 3_000, edits).1);
    let growth = format!("10 to 1000: {few:.1} to {many:.1} ms");
    row("edit 3 MB, edits in the call", &growth);
}

/// The session syncs, as `grantfs undo` always does.
fn undo_session() {
    let world = World::new();
    let mut peer = world.serve(&[&world.root]);
    let session = session_id(&world, &peer);
    let (writing, ()) = time(|| {
        for number in 0..2_000 {
            peer.write_file(&format!("{number}.txt"), "text").ok();
        }
    });
    peer.finish_quietly();
    let (undoing, _) = time(|| world.cli(&["undo", "--session", &session]).succeeds());
    let [writing, undoing] = [writing, undoing].map(milliseconds);
    let times = format!("{undoing:.0} ms, and {writing:.0} ms to make them");
    row("undo --session of 2,000 writes", &times);
}

fn old_sessions(world: &World, sessions: usize) -> (Peer, f64) {
    let session = || {
        let (elapsed, mut peer) = time(|| world.host());
        peer.write_file("a.txt", "text").ok();
        peer.finish_quietly();
        milliseconds(elapsed)
    };
    (0..sessions).for_each(|_| _ = session());
    let median = middle((0..51).map(|_| session()));
    (world.host(), median)
}

/// A job's time, and the peak memory of its session's largest process in MiB.
fn cost((peer, median): (Peer, f64)) -> (f64, f64) {
    let family = peer.process.family();
    let peak = family
        .iter()
        .filter_map(Process::peak_memory)
        .max()
        .unwrap();
    (median, peak as f64 / MIB as f64)
}

fn growth_row(label: &str, usual: usize, costs: [(f64, f64); 2]) {
    let [(small, small_peak), (large, large_peak)] = costs;
    let growth = format!("{small:.1} to {large:.1} ms, {small_peak:.1} to {large_peak:.1} MiB");
    row(label, &format!("{usual} to {}: {growth}", 10 * usual));
}

pub fn run() {
    searches();
    for (label, usual, job) in JOBS {
        let costs = [usual, 10 * usual].map(|size| cost(job(&World::new(), size)));
        growth_row(label, usual, costs);
    }
    many_edits();
    undo_session();
}
