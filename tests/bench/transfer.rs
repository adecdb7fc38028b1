//! A 2 GiB file, written and read in base64 chunks of 1 MiB, and the memory that it takes.

use std::time::Duration;

use serde_json::json;

use crate::report::{peak_memory, row, time};
use crate::support::transfer::{download, upload};
use crate::support::{MIB, World};

const CHUNKS: usize = 2048;

pub fn run() {
    let world = World::new();
    let mut peer = world.writer();

    throughput(
        "chunked write, 2 GiB",
        time(|| upload(&mut peer, "large.bin", CHUNKS)).0,
    );
    download(&mut peer, "large.bin", CHUNKS);
    // That checked every byte. Here the client's parsing is left out.
    let read = |index| {
        peer.send(
            "files/read",
            json!({"path": "large.bin", "encoding": "base64", "offset": index * MIB}),
        );
        assert!(peer.raw_line().len() > MIB / 3 * 4);
    };
    throughput("chunked read, 2 GiB", time(|| (0..CHUNKS).for_each(read)).0);

    peak_memory(&world, &peer);
}

fn throughput(label: &str, elapsed: Duration) {
    let seconds = elapsed.as_secs_f64();
    row(
        label,
        &format!(
            "{seconds:8.2} s, {:.0} MB/s",
            (CHUNKS * MIB) as f64 / 1e6 / seconds
        ),
    );
}
