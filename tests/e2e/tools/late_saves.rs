//! The user saves after grantfs's last check, just before its rename.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::pause::Renames;
use crate::support::{Code, Peer, World};

const OLD: &str = "one\n....\n";
const SAVED: &str = "one\nuser\n";

fn by_rename(world: &World) {
    world.save_by_rename("a", SAVED);
}

fn in_place(world: &World) {
    world.write("a", SAVED);
}

fn keeping_size_and_time(world: &World) {
    let file = File::options().write(true).open(world.path("a")).unwrap();
    let time = file.metadata().unwrap().modified().unwrap();
    file.write_all_at(SAVED.as_bytes(), 0).unwrap();
    file.set_modified(time).unwrap();
}

/// With a grant of the folder, and then of the file alone.
fn with_each_grant(test: impl Fn(&World, &mut Peer, &Renames, &str)) {
    for granted in [".", "a"] {
        let world = World::new();
        let path = world.write("a", OLD);
        let grant = format!("read,write,delete={}", world.path(granted));
        let (mut host, renames) = Renames::of(|| world.serve(&["--allow", &grant]));
        test(&world, &mut host, &renames, &path);
        assert_eq!(world.names("."), ["a"]);
    }
}

#[test]
fn an_edit_is_made_again_on_what_was_saved() {
    for save in [by_rename, in_place, keeping_size_and_time] {
        with_each_grant(|world, host, renames, path| {
            renames.during(&[&|| save(world)], || host.edit(path, "one", "agent").ok());
            assert_eq!(world.text("a"), "agent\nuser\n");

            renames.during(&[], || host.tool("undo_change", json!({})).ok());
            assert_eq!(world.text("a"), SAVED);
        });
    }
}

#[test]
fn a_second_save_while_the_first_is_put_back_stays() {
    with_each_grant(|world, host, renames, path| {
        let again = || world.save_by_rename("a", "one\nuser\nagain\n");
        renames.during(&[&|| by_rename(world), &again], || {
            host.edit(path, "one", "agent").ok()
        });
        assert_eq!(world.text("a"), "agent\nuser\nagain\n");
    });
}

#[test]
fn an_undo_leaves_what_was_saved() {
    for save in [by_rename, in_place, keeping_size_and_time] {
        with_each_grant(|world, host, renames, path| {
            renames.during(&[], || host.edit(path, "one", "two").ok());
            let undo = || {
                host.tool("undo_change", json!({}))
                    .fails(Code::ConcurrencyConflict)
            };
            renames.during(&[&|| save(world)], undo);
            assert_eq!(world.text("a"), SAVED);
        });
    }
}

#[test]
fn a_delete_leaves_what_was_saved() {
    for save in [by_rename, |world: &World| {
        drop(world.write("a", "one\nuser\nmore\n"))
    }] {
        with_each_grant(|world, host, renames, path| {
            let delete = || {
                host.tool("delete_path", json!({"path": path}))
                    .fails(Code::ConcurrencyConflict)
            };
            renames.during(&[&|| save(world)], delete);
            assert!(world.text("a").starts_with(SAVED));
        });
    }
}

#[test]
fn a_folder_that_takes_the_name_stays() {
    with_each_grant(|world, host, renames, path| {
        let make_folder = || {
            fs::remove_file(path).unwrap();
            world.write("a/inner", "mine");
        };
        assert!(!renames.during(&[&make_folder], || host.edit(path, "one", "agent").is_ok()));
        assert_eq!(world.text("a/inner"), "mine");
    });
}

#[test]
fn a_delete_without_write_leaves_what_was_saved_if_the_grant_may_rename() {
    let world = World::new();
    world.write("a", OLD);
    let grant = format!("read,rename,delete={}", world.root);
    let (mut host, renames) = Renames::of(|| world.serve(&["--allow", &grant]));
    let mut delete = || host.tool("delete_path", json!({"path": "a"}));

    renames.during(&[&|| by_rename(&world)], || {
        delete().fails(Code::ConcurrencyConflict)
    });
    assert_eq!(world.text("a"), SAVED);

    renames.during(&[], || delete().ok());
    assert!(world.names(".").is_empty());
}

fn over_a(source: &str) -> Value {
    json!({"oldPath": source, "newPath": "a", "overwrite": true})
}

#[test]
fn a_move_does_not_overwrite_what_was_saved() {
    let longer = |world: &World| drop(world.write("a", "one\nuser\nmore\n"));
    for (ops, source) in [("write,", "b"), ("write,", "folder/b"), ("", "folder/b")] {
        for save in [by_rename, longer] {
            let world = World::new();
            world.write("a", OLD);
            world.write(source, "moved");
            let names = world.names(".");
            let grant = format!("read,list,{ops}rename,delete={}", world.root);
            let (mut peer, renames) = Renames::of(|| world.granted(&["--allow", &grant]));

            renames.during(&[&|| save(&world)], || {
                peer.call("files/rename", over_a(source))
                    .fails(Code::ConcurrencyConflict)
            });
            assert_eq!(world.text(source), "moved");
            assert_eq!(world.names("."), names);

            renames.during(&[], || peer.call("files/rename", over_a(source)).ok());
            assert_eq!(world.text("a"), "moved");
            drop(peer);
            world.cli(&["undo"]).succeeds();
            assert!(world.text("a").starts_with(SAVED));
            assert_eq!(world.names("."), names);
        }
    }
}

#[test]
fn the_name_that_a_move_overwrites_is_never_free() {
    let world = World::new();
    world.write("a", OLD);
    world.write("b", "moved");
    let (mut peer, renames) = Renames::of(|| world.writer());

    let before = || assert_eq!(world.text("a"), OLD);
    let after = || assert_eq!(world.text("a"), "moved");
    renames.during(&[&before, &after], || {
        peer.call("files/rename", over_a("b")).ok()
    });

    assert_eq!(world.names("."), ["a"]);
}

#[test]
fn a_save_returns_to_its_folder_from_the_top() {
    let world = World::new();
    world.write("folder/a", OLD);
    world.write("b", "moved");
    let (mut peer, renames) = Renames::of(|| world.writer());
    let save = || drop(world.write("folder/a", "one\nuser\nmore\n"));
    let over = json!({"oldPath": "b", "newPath": "folder/a", "overwrite": true});

    renames.during(&[&save], || {
        peer.call("files/rename", over)
            .fails(Code::ConcurrencyConflict)
    });

    assert_eq!(world.text("folder/a"), "one\nuser\nmore\n");
    assert_eq!(world.text("b"), "moved");
}

#[test]
fn a_move_that_is_killed_halfway_loses_neither_file() {
    let world = World::new();
    world.write("a", OLD);
    world.write("folder/b", "moved");
    let (mut peer, renames) = Renames::of(|| world.writer());
    peer.send("files/rename", over_a("folder/b"));
    let kill = || peer.process.end_with(Signal::KILL);
    let process = &peer.process;
    renames.during(&[&|| (), &kill], || process.wait_for_exit());
    assert_eq!(world.text("a"), "moved");

    world.cli(&["undo", "--force"]).succeeds();

    assert_eq!(world.names("."), ["a", "folder"]);
    assert_eq!([world.text("a"), world.text("folder/b")], [OLD, "moved"]);
}
