//! The user saves after grantfs's last check, just before its rename.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use serde_json::json;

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
