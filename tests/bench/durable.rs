//! Durable writes, beside a bare loop that makes the same syncs.

use std::fs::{self, File};
use std::io::Write;

use serde_json::json;

use crate::report::{LINE, middle, milliseconds, row, time, time_tool};
use crate::support::World;

const ROUNDS: usize = 301;
const TOGETHER: usize = 32;

/// The old bytes, the intent, the new file, and its folder.
fn bare_write(world: &World, logs: &mut [File; 2], content: &str) {
    for (log, record) in logs.iter_mut().zip([content, &content[..400]]) {
        log.write_all(record.as_bytes()).unwrap();
        log.sync_data().unwrap();
    }
    let mut temp = File::create(world.path("bare.tmp")).unwrap();
    temp.write_all(content.as_bytes()).unwrap();
    temp.sync_all().unwrap();
    fs::rename(world.path("bare.tmp"), world.path("bare.txt")).unwrap();
    File::open(&world.root).unwrap().sync_all().unwrap();
}

pub fn run() {
    let world = World::new();
    let mut host = world.serve(&[&world.root]);
    let mut logs =
        ["undo", "audit"].map(|name| File::create(format!("{}/{name}", world.home)).unwrap());
    let content = |round| format!("{round}\n{}", LINE.repeat(64));

    let (mut ours, mut bare) = (Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        let arguments = json!({"path": "ours.txt", "content": content(round)});
        ours.push(milliseconds(
            time_tool(&mut host, "write_file", arguments).0,
        ));
        bare.push(milliseconds(
            time(|| bare_write(&world, &mut logs, &content(round))).0,
        ));
    }
    let (ours, bare) = (middle(ours), middle(bare));
    row(
        "write 4 KiB, durably",
        &format!(
            "{ours:8.3} ms, {:.2} times a bare loop's {bare:.3}",
            ours / bare
        ),
    );

    let each = middle((0..21).map(|round| {
        let write = |file| json!({"path": format!("{file}.txt"), "content": content(round)});
        let (elapsed, ()) = time(|| {
            let ids: Vec<_> = (0..TOGETHER)
                .map(|file| host.send_tool("write_file", write(file)))
                .collect();
            ids.into_iter().for_each(|id| drop(host.outcome(id).ok()));
        });
        milliseconds(elapsed) / TOGETHER as f64
    }));
    row("the same, 32 files at once", &format!("{each:8.3} ms each"));
}
