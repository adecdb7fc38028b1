//! The user's commands after a day of many changed files, at a tenth of the size and at all of it.
//! `DAY_FILES` sets that size.

use std::fs;
use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use crate::report::{make_tree, milliseconds, row, time};
use crate::support::World;

const FILES: usize = 100_000;
/// As many files are copied as are deleted, and twice as many are saved by a rename.
const WORK: &str = "set -e
    find tree/edited -type f | xargs sed -i 1s/total/sum/
    rm -r tree/deleted
    cp -r tree/copied tree/copy";

/// The time, and the peak memory of the first process, which reads the records and makes the plan.
fn cost(world: &World, args: &[&str]) -> String {
    let mut command = world.command(args);
    command.stdout(Stdio::null()).stderr(Stdio::null());
    let started = Instant::now();
    let mut child = command.spawn().unwrap();
    let mut peak = 0;
    while child.try_wait().unwrap().is_none() {
        peak = peak_kibibytes(child.id()).unwrap_or(peak);
        thread::sleep(Duration::from_millis(5));
    }
    assert!(child.wait().unwrap().success(), "{args:?} failed");
    let seconds = started.elapsed().as_secs_f64();
    format!("{seconds:8.2} s, {} MiB", peak / 1024)
}

fn peak_kibibytes(pid: u32) -> Option<usize> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let (_, rest) = status.split_once("VmHWM:")?;
    rest.split_whitespace().next()?.parse().ok()
}

/// The screen is looked at every 10 ms.
fn review(world: &World) -> String {
    let mut review = world.terminal(&["review"]);
    let (opening, _) = time(|| _ = review.wait_for("Ticked is kept"));
    let (key, _) = time(|| _ = review.press("f").wait_for("Section"));
    let (opening, key) = (opening.as_secs_f64(), milliseconds(key));
    format!("{opening:8.2} s, and {key:.0} ms for a key")
}

fn day(files: usize) {
    let world = World::new();
    for (folder, quarters) in [("edited", 2), ("deleted", 1), ("copied", 1)] {
        make_tree(&world, &format!("tree/{folder}"), files / 4 * quarters);
    }
    let show = |label: &str, figures: String| row(&format!("{label}, {files} files"), &figures);
    let (making, status) = time(|| {
        let mut work = world.command(&["run", "--", "sh", "-c", WORK]);
        work.stderr(Stdio::null()).status().unwrap()
    });
    assert!(status.success());
    show("making them", format!("{:8.2} s", making.as_secs_f64()));
    for command in ["log", "diff", "diff --stat"] {
        show(command, cost(&world, &Vec::from_iter(command.split(' '))));
    }
    show("review", review(&world));
    rustix::fs::sync();
    show("undo", cost(&world, &["undo", "--since", "24h"]));
    assert_eq!(world.names("tree"), ["copied", "deleted", "edited"]);
}

pub fn run() {
    let files = std::env::var("DAY_FILES").map_or(FILES, |count| count.parse().unwrap());
    day(files / 10);
    day(files);
}
