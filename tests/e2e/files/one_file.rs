//! A grant of one file gives nothing else in its folder.

use serde_json::json;

use crate::support::{Peer, World};

fn config_grant(world: &World, flag: &str) -> (Peer, String) {
    let config = world.write("config.json", "old");
    let mut peer = world.broker(&[flag, &config]);
    peer.grant(&config);
    (peer, config)
}

#[test]
fn the_file_can_be_read_replaced_appended_to_and_locked() {
    let world = World::new();
    let (mut peer, config) = config_grant(&world, "--write");

    assert_eq!(peer.text("config.json"), "old");
    peer.lock(&config);
    peer.write(&config, "new").ok();
    peer.call(
        "files/write",
        json!({"path": config, "content": "er", "append": true}),
    )
    .ok();

    assert_eq!(peer.stat(&config).ok()["size"], 5);
    assert_eq!(world.text(&config), "newer");
    assert!(world.is_locked(&config));
    assert_eq!(world.names("."), ["config.json"]);
}

#[test]
fn its_neighbours_and_its_folder_stay_out_of_reach() {
    let world = World::new();
    let neighbour = world.write("config.json.bak", "private");
    let (mut peer, config) = config_grant(&world, "--write");

    peer.read(&neighbour).denied();
    peer.stat(&neighbour).denied();
    peer.delete(&neighbour).denied();
    peer.rename_over(&config, &neighbour).denied();
    peer.write(&world.path("new.txt"), "x").denied();
    peer.list(&world.root).denied();

    assert_eq!(world.text(&neighbour), "private");
}

#[test]
fn a_file_granted_for_reading_cannot_be_changed() {
    let world = World::new();
    let (mut peer, config) = config_grant(&world, "--read");

    peer.write(&config, "new").denied();
    peer.delete(&config).denied();

    assert_eq!(peer.text(&config), "old");
}

#[test]
fn the_grant_and_its_watch_survive_an_editors_saves() {
    let world = World::new();
    let (mut peer, config) = config_grant(&world, "--read");
    peer.watch(json!({"path": config}));

    for content in ["first", "second", "third"] {
        world.write("neighbour.txt", content);
        world.save_by_rename(&config, content);

        let earlier = peer.changes_until("modified", &config);
        assert!(earlier.is_empty(), "{earlier:?}");
        assert_eq!(peer.text(&config), content);
    }
}

#[test]
fn the_file_swapped_for_a_link_does_not_lead_to_a_neighbour() {
    let world = World::new();
    world.write("private.txt", "private");
    let (mut peer, config) = config_grant(&world, "--write");

    world.remove(&config);
    world.symlink("private.txt", &config);

    peer.read(&config).denied();
    peer.write(&config, "x").denied();
    assert_eq!(world.text("private.txt"), "private");
}
