//! A recursive watch on 10,000 folders.

use serde_json::json;

use crate::report::{median, milliseconds, row, time};
use crate::support::World;

const FOLDERS: usize = 10_000;

pub fn run() {
    let world = World::new();
    let folders: Vec<_> = (0..FOLDERS)
        .map(|number| world.mkdir(&format!("{}/{number}", number / 100)))
        .collect();
    let mut peer = world.reader();

    let (elapsed, _) = time(|| peer.watch(json!({"path": world.root, "recursive": true})));
    row(
        "start a watch on 10,000 folders",
        &format!("{:8.1} ms", milliseconds(elapsed)),
    );

    let delay = |folder: &String| {
        let file = format!("{folder}/new.txt");
        let (elapsed, ()) = time(|| {
            world.write(&file, "");
            while peer.next_change().path != file {}
        });
        elapsed
    };
    median(
        "from a change to its event",
        folders.iter().step_by(100).map(delay).collect(),
    );
}
