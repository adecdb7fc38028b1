//! Large files and wide trees cost little. `cargo bench -- serve` does this at full size.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use serde_json::json;

use super::relative_lines;
use crate::support::{MIB, Process, World, assert_memory_bounded};

/// Only root may see this of a process that is not dumpable.
fn bytes_read_by(process: &Process) -> Option<usize> {
    let counters = fs::read_to_string(format!("/proc/{}/io", process.pid)).ok()?;
    counters
        .lines()
        .find_map(|line| line.strip_prefix("rchar: ")?.parse().ok())
}

#[test]
fn the_ends_of_a_huge_log_come_back_without_reading_the_rest() {
    let world = World::new();
    let mut host = world.host();

    // Reading a tebibyte would outlast the deadline, which shows the same where the counter is hidden.
    for size in [1 << 30, 1 << 40] {
        let path = world.write("huge.log", "started\n".repeat(2000));
        let log = File::options().write(true).open(path).unwrap();
        log.write_all_at(b"\nstopping\nstopped\n", size).unwrap();

        let tail = host
            .tool("read_text_file", json!({"path": "huge.log", "tail": 2}))
            .ok();
        let head = host
            .tool("read_text_file", json!({"path": "huge.log", "head": 1}))
            .ok();

        assert_eq!([head, tail], ["started", "stopping\nstopped"]);
    }
    if let Some(bytes) = bytes_read_by(&world.worker(&host, &world.root)) {
        assert!(bytes < 2 * MIB, "{bytes} bytes were read");
    }
    assert_memory_bounded(&host.process);
}

#[test]
fn a_wide_and_deep_tree_is_searched_with_few_descriptors() {
    let world = World::new();
    for number in 0..1000 {
        world.write(&format!("wide/{number}/hay"), "hay\n");
    }
    let needles = [
        format!("{}needle", "d/".repeat(250)),
        "wide/999/needle".into(),
    ];
    for needle in &needles {
        world.write(needle, "needle\n");
    }
    let mut host = world.host_after("ulimit -n 256");

    let by_name = host
        .tool("search_files", json!({"path": ".", "pattern": "needle"}))
        .ok();
    let by_content = host
        .tool("search_content", json!({"path": ".", "pattern": "needle"}))
        .ok();

    assert_eq!(relative_lines(&world, &by_name), needles);
    assert_eq!(
        relative_lines(&world, &by_content),
        needles.map(|path| path + ":1:needle")
    );
    assert_memory_bounded(&host.process);
    host.finish_quietly();
}

#[test]
fn what_lies_too_deep_for_a_walk_is_noted() {
    let world = World::new();
    world.write(&format!("{}needle", "d/".repeat(300)), "");

    let found = world
        .host()
        .tool("search_files", json!({"path": ".", "pattern": "needle"}))
        .ok();

    assert!(
        found.starts_with("No matches found\n[Skipped 1 that lie too deep"),
        "{found}"
    );
}
