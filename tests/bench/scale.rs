//! Each job at its usual size and at ten times that. Neither time nor memory may grow faster than the job.

use serde_json::{Value, json};

use crate::report::{LINE, make_tree, middle, milliseconds, row, time, time_tool};
use crate::support::session::session_id;
use crate::support::{MIB, Peer, World};

/// Prepares a job of the given size. Returns its session and its median time.
type Job = fn(&World, usize) -> (Peer, f64);

const JOBS: [(&str, usize, Job); 10] = [
    ("find, files in the tree", 10_000, |world, files| {
        search(world, files, "search_files", "*.rs")
    }),
    ("search, files in the tree", 10_000, |world, files| {
        search(world, files, "search_content", "NEEDLE")
    }),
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
    ("find in 10,000, deny patterns", 100, deny_patterns),
    ("list_changes, changes made", 1_000, |world, changes| {
        after_changes(world, changes, "list_changes")
    }),
    ("undo_change, changes made", 1_000, |world, changes| {
        after_changes(world, changes, "undo_change")
    }),
    ("start, old sessions", 200, old_sessions),
];

fn repeat(
    world: &World,
    flags: &[String],
    tool: &str,
    arguments: impl Fn(usize) -> Value,
) -> (Peer, f64) {
    let mut command = world.command(&["serve", "--no-sync", "--max-output", "4MiB", &world.root]);
    let mut peer = Peer::spawn(command.args(flags)).initialized();
    let median =
        middle((0..9).map(|round| milliseconds(time_tool(&mut peer, tool, arguments(round)).0)));
    (peer, median)
}

fn search(world: &World, files: usize, tool: &str, pattern: &str) -> (Peer, f64) {
    make_tree(world, ".", files);
    repeat(
        world,
        &[],
        tool,
        |_| json!({"path": ".", "pattern": pattern}),
    )
}

fn list(world: &World, entries: usize) -> (Peer, f64) {
    (0..entries).for_each(|number| drop(world.write(&format!("file{number:05}.txt"), "")));
    repeat(world, &[], "list_directory", |_| json!({"path": "."}))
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
    repeat(world, &[], "edit_file", arguments)
}

fn deny_patterns(world: &World, patterns: usize) -> (Peer, f64) {
    make_tree(world, ".", 10_000);
    let flag = |number: usize| match number % 3 {
        0 => format!("--deny=*.secret{number}"),
        1 => format!("--deny=vault{number}/"),
        _ => format!("--deny=keys{number}/**/*.txt"),
    };
    let flags: Vec<_> = (0..patterns).map(flag).collect();
    repeat(
        world,
        &flags,
        "search_files",
        |_| json!({"path": ".", "pattern": "*.rs"}),
    )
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
    let mut peer = world.host();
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

pub fn run() {
    for (label, usual, job) in JOBS {
        let [(small, small_peak), (large, large_peak)] = [usual, 10 * usual].map(|size| {
            let world = World::new();
            let (peer, median) = job(&world, size);
            let peak = peer
                .process
                .family()
                .iter()
                .map(|process| process.peak_memory())
                .max()
                .unwrap();
            (median, peak as f64 / MIB as f64)
        });
        let growth = format!("{small:.1} to {large:.1} ms, {small_peak:.1} to {large_peak:.1} MiB");
        row(label, &format!("{usual} to {}: {growth}", 10 * usual));
    }
    many_edits();
    undo_session();
}
