//! A file larger than any process may grow. The benchmark does the same with 2 GiB.

use std::fs::File;
use std::os::unix::fs::FileExt;

use serde_json::json;

use crate::support::transfer::{chunk, download, upload};
use crate::support::{MIB, World, assert_memory_bounded};

#[test]
fn a_large_file_goes_through_in_chunks_with_every_process_under_64_mebibytes() {
    // A process that kept the file would pass the bound with these alone.
    const CHUNKS: usize = 72;
    let world = World::new();
    let mut peer = world.granted(&["--no-sync", "--write", &world.root]);

    upload(&mut peer, "large.bin", CHUNKS);

    let file = File::open(world.path("large.bin")).unwrap();
    let mut on_disk = vec![0; MIB];
    for index in 0..CHUNKS {
        file.read_exact_at(&mut on_disk, (index * MIB) as u64)
            .unwrap();
        assert!(on_disk == chunk(index), "chunk {index} differs on disk");
    }
    download(&mut peer, "large.bin", CHUNKS);
    assert_memory_bounded(&peer.process);
}

#[test]
fn offsets_reach_past_four_gibibytes() {
    const FAR: u64 = 5 << 30;
    let world = World::new();
    let mut peer = world.writer();

    // The gap is a hole, so this takes no space.
    peer.call(
        "files/write",
        json!({"path": "sparse", "create": true, "offset": FAR, "content": "end"}),
    )
    .ok();

    let result = peer
        .call("files/read", json!({"path": "sparse", "offset": FAR}))
        .ok();
    assert_eq!(result["content"], "end");
    assert_eq!(result["size"], FAR + 3);
}
