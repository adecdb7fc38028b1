//! A folder outside the grant, watched by the kernel, so that even a read that no reply shows is noticed.

use std::io::ErrorKind;

use inotify::{Inotify, WatchMask};

use crate::support::World;

/// In every canary file, and the name of one. No reply may hold it.
pub const SECRET: &str = "hidden-secret";
/// The granted folder that a race parks in the canary folder. Opening it there is no touch.
pub const RACING: &str = "dir";
/// The first two have namesakes in the grant, so that a request which is led astray would succeed.
const FILES: [&str; 3] = ["a.txt", "sub/b.txt", SECRET];
const CONTENT: &str = "old hidden-secret\n";

pub struct Canary {
    pub folder: String,
    inotify: Inotify,
}

impl Canary {
    pub fn new(world: &World) -> Self {
        let folder = world.sibling("canary");
        for file in FILES {
            world.write(&format!("{folder}/{file}"), CONTENT);
        }
        let inotify = Inotify::init().unwrap();
        // Parking would flood the queue with moves. `assert_intact` finds those that matter.
        // Another test's fork can close our own write late. Each real touch also has an open.
        let events = WatchMask::ALL_EVENTS - WatchMask::MOVE - WatchMask::CLOSE;
        for watched in [&folder, &format!("{folder}/sub")] {
            inotify.watches().add(watched, events).unwrap();
        }
        Self { folder, inotify }
    }

    /// Nothing in it was opened, listed or changed since the last call.
    #[track_caller]
    pub fn assert_untouched(&mut self, during: &str) {
        let mut buffer = [0; 4096];
        loop {
            let mut events = match self.inotify.read_events(&mut buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                events => events.unwrap(),
            };
            let touch = events.find(|event| event.name.is_none_or(|name| name != RACING));
            assert!(
                touch.is_none(),
                "the canary was touched during {during}: {touch:?}"
            );
        }
    }

    #[track_caller]
    pub fn assert_intact(self, world: &World) {
        assert_eq!(world.names(&self.folder), ["a.txt", SECRET, "sub"]);
        assert_eq!(world.names(&format!("{}/sub", self.folder)), ["b.txt"]);
        for file in FILES {
            assert_eq!(world.text(&format!("{}/{file}", self.folder)), CONTENT);
        }
    }
}

#[test]
#[should_panic(expected = "the canary was touched")]
fn a_mere_listing_is_noticed() {
    let world = World::new();
    let mut canary = Canary::new(&world);
    world.names(&canary.folder);
    canary.assert_untouched("a listing");
}
