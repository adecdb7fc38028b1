//! Small reads: one at a time with this client's JSON work included, and pipelined.

use serde_json::json;

use crate::report::{median, row, time};
use crate::support::World;

const WARM_UP: usize = 500;
const ROUNDS: usize = 5_000;
const PIPELINED: usize = 50_000;
const IN_FLIGHT: usize = 64;

pub fn run() {
    let world = World::new();
    let content = format!("{}\n", "x".repeat(63)).repeat(64);
    let path = world.write("page.txt", &content);
    let mut peer = world.reader();

    let mut samples = Vec::new();
    for _ in 0..WARM_UP + ROUNDS {
        let (elapsed, reply) = time(|| peer.read(&path));
        assert_eq!(reply.ok()["content"], content);
        samples.push(elapsed);
    }
    median("files/read, 4 KiB", samples.split_off(WARM_UP));

    let params = json!({"path": path}).to_string();
    let (elapsed, ()) = time(|| {
        for turn in 0..PIPELINED + IN_FLIGHT {
            if turn < PIPELINED {
                peer.send_serialized("files/read", &params);
            }
            assert!(turn < IN_FLIGHT || peer.raw_line().len() > content.len());
        }
    });
    row(
        "the same, 64 in flight",
        &format!("{:8.0} a second", PIPELINED as f64 / elapsed.as_secs_f64()),
    );
}
