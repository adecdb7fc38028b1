//! Timing, and the rows of the report.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::{MIB, Peer, Process, World, assert_memory_bounded};

/// 64 bytes.
pub const LINE: &str = "    let total = items.iter().map(Item::weight).sum::<u64>(); //\n";

pub fn time<T>(work: impl FnOnce() -> T) -> (Duration, T) {
    let start = Instant::now();
    let result = work();
    (start.elapsed(), result)
}

/// Times a tool call up to its reply's last byte, and returns the text. Parsing the reply is not counted.
pub fn time_tool(peer: &mut Peer, name: &str, arguments: Value) -> (Duration, String) {
    let params = json!({"name": name, "arguments": arguments}).to_string();
    let (elapsed, line) = time(|| {
        peer.send_serialized("tools/call", &params);
        peer.raw_line()
    });
    let result = &serde_json::from_str::<Value>(&line).unwrap()["result"];
    assert!(result["isError"] != true, "{name} failed: {line:.300}");
    (
        elapsed,
        result["content"][0]["text"]
            .as_str()
            .expect("a result with text")
            .to_owned(),
    )
}

pub fn milliseconds(elapsed: Duration) -> f64 {
    elapsed.as_secs_f64() * 1e3
}

pub fn middle(samples: impl IntoIterator<Item = f64>) -> f64 {
    let mut samples: Vec<_> = samples.into_iter().collect();
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// The proportional set size of a process and its descendants, in MiB. NaN unless we are root, because
/// grantfs's processes are not dumpable.
pub fn memory(process: &Process) -> f64 {
    let kibibytes = |member: &Process| {
        let rollup = std::fs::read_to_string(format!("/proc/{}/smaps_rollup", member.pid)).ok()?;
        rollup
            .split_once("Pss:")?
            .1
            .split_whitespace()
            .next()?
            .parse::<f64>()
            .ok()
    };
    process
        .family()
        .iter()
        .map(|member| kibibytes(member).unwrap_or(f64::NAN))
        .sum::<f64>()
        / 1024.0
}

/// Fills `folder` with files of 1 KiB, 50 to a folder. One in 100 ends in `.rs`, and one in 1,000 holds NEEDLE.
pub fn make_tree(world: &World, folder: &str, files: usize) {
    for number in 0..files {
        let ending = if number % 100 == 0 { "rs" } else { "txt" };
        let content = LINE.repeat(16) + if number % 1000 == 0 { "NEEDLE\n" } else { "" };
        world.write(
            &format!(
                "{folder}/{}/{}/{number}.{ending}",
                number / 1000,
                number / 50
            ),
            content,
        );
    }
    rustix::fs::sync();
}

pub fn row(label: &str, value: &str) {
    println!("  {label:<40}{value}");
}

/// Prints each contestant's median, and the first one's over the best of the others.
pub fn compare(
    label: &str,
    names: &[&str],
    rounds: usize,
    mut measure: impl FnMut(usize, usize) -> f64,
) {
    let mut samples = vec![Vec::new(); names.len()];
    for round in 0..rounds {
        for turn in 0..names.len() {
            let contestant = if round % 2 == 0 {
                turn
            } else {
                names.len() - 1 - turn
            };
            samples[contestant].push(measure(contestant, round));
        }
    }
    let medians: Vec<_> = samples.into_iter().map(middle).collect();
    let best_peer = medians[1..].iter().copied().fold(f64::INFINITY, f64::min);
    let each: Vec<_> = names
        .iter()
        .zip(&medians)
        .map(|(name, median)| format!("{name} {median:.3}"))
        .collect();
    row(
        label,
        &format!("ratio {:.2}: {}", medians[0] / best_peer, each.join(", ")),
    );
}

pub fn median(label: &str, mut samples: Vec<Duration>) {
    samples.sort();
    let count = samples.len();
    let milliseconds = |percent: usize| samples[count * percent / 100].as_secs_f64() * 1e3;
    row(
        label,
        &format!(
            "{:8.3} ms median, {:.3} ms p95, of {count}",
            milliseconds(50),
            milliseconds(95)
        ),
    );
}

/// A row for each process of a session that has one grant, of the root.
pub fn peak_memory(world: &World, peer: &Peer) {
    let worker = world.worker(peer, &world.root);
    for (index, process) in peer.process.family().iter().enumerate() {
        let role = match index {
            0 => "coordinator",
            1 => "spawner",
            _ if process.pid == worker.pid => "worker",
            _ => "gate",
        };
        let peak = process.peak_memory().unwrap() as f64 / MIB as f64;
        row(&format!("peak memory, {role}"), &format!("{peak:8.1} MiB"));
    }
    assert_memory_bounded(&peer.process);
}
