//! Trees that are large enough for the search index, and a way to see that it is in use.

use std::mem::MaybeUninit;

use rustix::fs::inotify::{self, CreateFlags, Reader, WatchFlags};
use serde_json::{Value, json};

use super::{Peer, World, eventually};

/// Files are summarised in walk order, so this one comes last.
const LAST: &str = "zz/last";

pub fn make_large(world: &World) {
    for number in 0..2000 {
        world.write(&format!("0/{}/{number}", number / 200), "");
    }
    world.write(LAST, "");
}

pub fn search(host: &mut Peer, arguments: Value) -> String {
    let arguments = super::tools::with(json!({"path": "."}), arguments);
    host.tool("search_content", arguments).text().into()
}

/// Whether a search for a missing word opens the file.
pub fn opens(world: &World, host: &mut Peer, file: &str) -> bool {
    let watcher = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).unwrap();
    inotify::add_watch(&watcher, world.path(file), WatchFlags::OPEN).unwrap();
    search(host, json!({"pattern": "nowhere to be found"}));
    let mut buffer = [MaybeUninit::uninit(); 1024];
    Reader::new(&watcher, &mut buffer).next().is_ok()
}

/// Leaves a session alone until its last background walk is long over.
pub fn let_the_walk_end() {
    std::thread::sleep(std::time::Duration::from_secs(12));
}

pub fn wait_until_indexed(world: &World, host: &mut Peer) {
    world.write(LAST, "");
    eventually("the index is built", || !opens(world, host, LAST));
}
