//! The tools at full size: the tail of a 1 GiB log, and a search of 500,000 files with few descriptors.

use std::fs::{self, File};
use std::io::Write;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::report::{median, peak_memory, row, time};
use crate::support::{MIB, World};

const TAIL_ROUNDS: usize = 200;
const FOLDERS: usize = 5_000;
const FILES_PER_FOLDER: usize = 100;
/// Between the small reads, so that they do not take a core from the search.
const PAUSE: Duration = Duration::from_millis(10);

pub fn run() {
    tail();
    search();
}

fn tail() {
    let world = World::new();
    let line = format!("{}\n", "x".repeat(63));
    let (mut log, block) = (
        File::create(world.path("huge.log")).unwrap(),
        line.repeat(MIB / line.len()),
    );
    for _ in 0..1024 {
        log.write_all(block.as_bytes()).unwrap();
    }
    log.write_all(b"stopped\n").unwrap();
    let mut host = world.host();

    let mut samples = Vec::new();
    for _ in 0..TAIL_ROUNDS {
        let (elapsed, tail) =
            time(|| host.tool("read_text_file", json!({"path": "huge.log", "tail": 10})));
        assert_eq!(tail.ok(), line.repeat(9) + "stopped");
        samples.push(elapsed);
    }
    median("last 10 lines of a 1 GiB log", samples);
}

fn search() {
    let world = World::new();
    for folder in 0..FOLDERS {
        let folder = world.mkdir(&format!("{}/{folder}", folder / 100));
        for file in 0..FILES_PER_FOLDER {
            fs::write(format!("{folder}/{file}.txt"), "nothing but hay\n").unwrap();
        }
    }
    let needle = world.write("9/999/99.txt", "a needle\n");
    world.write("small.txt", "small");
    let mut host = world.host_after("ulimit -n 256");

    let (started, mut reads) = (Instant::now(), Vec::new());
    let search = host.send_tool("search_content", json!({"path": ".", "pattern": "needle"}));
    loop {
        let (elapsed, text) = time(|| host.read_text("small.txt"));
        assert_eq!(text.ok(), "small");
        if host
            .unclaimed()
            .iter()
            .any(|message| message["id"] == search)
        {
            break;
        }
        reads.push(elapsed);
        thread::sleep(PAUSE);
    }
    let seconds = started.elapsed().as_secs_f64();

    assert_eq!(host.outcome(search).ok(), format!("{needle}:1:a needle"));
    assert!(!reads.is_empty(), "no read was answered during the search");
    row(
        "search of 500,000 files, ulimit -n 256",
        &format!("{seconds:8.2} s"),
    );
    median("a small read meanwhile", reads);
    peak_memory(&world, &host);
}
