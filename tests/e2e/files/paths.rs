//! How a path may be spelled, and where links may lead.

use serde_json::json;

use crate::support::{Code, World};

#[test]
fn every_spelling_of_a_path_finds_the_same_file() {
    let world = World::new();
    let absolute = world.write("src/my file.txt", "found");
    let uri = format!("file://{}/src/my%20file.txt", world.root);
    let mut peer = world.reader();

    for path in [
        &absolute,
        &uri,
        "src/my file.txt",
        "project/src/my file.txt",
        "./src//./my file.txt",
    ] {
        assert_eq!(peer.text(path), "found", "{path}");
    }
}

#[test]
fn a_tilde_is_the_home_folder() {
    let world = World::new();
    let notes = format!("{}/notes", world.home);
    world.write(&format!("{notes}/a.txt"), "at home");
    let mut peer = world.broker(&["--read", &notes]);

    assert_eq!(peer.consent(&["~/notes"])["approvedPaths"], json!([notes]));
    assert_eq!(peer.text("~/notes/a.txt"), "at home");
}

#[test]
fn a_relative_path_starts_at_the_first_folder_unless_it_names_another() {
    let world = World::new();
    let other = world.sibling("other");
    world.write("a.txt", "first");
    world.write(&format!("{other}/a.txt"), "second");
    let mut peer = world.granted(&["--read", &world.root, "--read", &other]);
    peer.grant(&other);

    assert_eq!(peer.text("a.txt"), "first");
    assert_eq!(peer.text("other/a.txt"), "second");
}

#[test]
fn a_path_with_two_readings_is_refused_and_both_are_named() {
    let world = World::new();
    let outer = world.write("a.txt", "outer");
    let inner = world.write("project/a.txt", "inner");
    let mut peer = world.reader();

    peer.read("project/a.txt")
        .fails(Code::InvalidPath)
        .mentions(&outer)
        .mentions(&inner);
    assert_eq!(peer.text("./project/a.txt"), "inner");
}

#[test]
fn leaving_the_grant_is_denied_whether_or_not_the_target_exists() {
    let world = World::new();
    world.write("a.txt", "mine");
    world.symlink(&world.outside, "absolute");
    world.symlink("../outside", "relative");
    let mut peer = world.writer();

    for folder in [&world.outside, "../outside", "absolute", "relative"] {
        for name in ["canary.txt", "missing.txt", "missing/deeper.txt"] {
            let path = format!("{folder}/{name}");
            assert_eq!(peer.read(&path).denied().data["path"], path);
            peer.stat(&path).denied();
            peer.write(&path, "escaped").denied();
            peer.create(&path, "directory").denied();
            peer.delete(&path).denied();
            peer.rename(&path, "stolen.txt").denied();
            peer.rename_over("a.txt", &path).denied();
        }
        peer.list(folder).denied();
        peer.call("files/watch", json!({"path": folder})).denied();
    }
}

#[test]
fn a_link_to_a_file_outside_is_neither_read_nor_written() {
    let world = World::new();
    world.symlink(&world.canary, "live");
    world.symlink("../outside/planted.txt", "dangling");
    let mut peer = world.writer();

    for link in ["live", "dangling"] {
        peer.read(link).denied();
        peer.write(link, "escaped").denied();
    }
}

#[test]
fn a_folder_whose_name_merely_starts_like_the_grant_is_outside_it() {
    let world = World::new();
    let secret = world.write(
        &format!("{}/a.txt", world.sibling("project-private")),
        "secret",
    );

    world.reader().read(&secret).denied();
}

#[test]
fn links_inside_the_grant_are_followed_and_survive_a_write() {
    let world = World::new();
    let target = world.write("src/a.txt", "old");
    world.symlink("src", "folder");
    world.symlink(&target, "absolute");
    world.symlink("../folder/a.txt", "src/chain");
    let mut peer = world.writer();

    for path in ["folder/a.txt", "absolute", "src/chain"] {
        assert_eq!(peer.text(path), "old", "{path}");
    }
    peer.write("src/chain", "new").ok();

    assert_eq!(world.text(&target), "new");
    assert!(std::path::Path::new(&world.path("src/chain")).is_symlink());
}

#[test]
fn a_link_into_another_grant_has_that_grants_operations() {
    let world = World::new();
    let other = world.sibling("other");
    world.write(&format!("{other}/a.txt"), "theirs");
    world.symlink(&other, "bridge");
    let mut peer = world.granted(&["--write", &world.root, "--read", &other]);
    peer.read("bridge/a.txt").denied();

    peer.grant(&other);

    assert_eq!(peer.text("bridge/a.txt"), "theirs");
    peer.write("bridge/a.txt", "mine").denied();
}

#[test]
fn a_chain_of_links_may_not_pass_outside_and_come_back() {
    let world = World::new();
    let detour = world.symlink(
        &world.write("a.txt", "mine"),
        &format!("{}/back", world.sibling("other")),
    );
    world.symlink(&detour, "link");

    world.reader().read("link").denied();
}

#[test]
fn dot_dot_is_collapsed_before_links_are_resolved() {
    let world = World::new();
    world.write("a.txt", "top");
    world.write("deep/a.txt", "deep");
    world.symlink(&world.mkdir("deep/er"), "link");

    assert_eq!(world.reader().text("link/../a.txt"), "top");
}

#[test]
fn a_link_loop_is_an_invalid_path() {
    let world = World::new();
    world.symlink("pong", "ping");
    world.symlink("ping", "pong");
    let mut peer = world.writer();

    peer.read("ping").fails(Code::InvalidPath);
    peer.write("ping/a.txt", "x").fails(Code::InvalidPath);
}

#[test]
fn forty_links_are_followed_and_no_more() {
    let world = World::new();
    world.write("0", "the end");
    for hop in 1..=41 {
        world.symlink(&(hop - 1).to_string(), &hop.to_string());
    }
    let mut peer = world.reader();

    assert_eq!(peer.text("40"), "the end");
    peer.read("41").fails(Code::InvalidPath);
}

#[test]
fn a_policy_path_through_a_link_works_in_both_spellings() {
    let world = World::new();
    let real = world.write("a.txt", "found");
    let alias = world.symlink(&world.root, &format!("{}/alias", world.home));
    let mut peer = world.broker(&["--read", &alias]);

    assert_eq!(
        peer.consent(&[&alias])["approvedPaths"],
        json!([world.root])
    );
    assert_eq!(peer.text(&format!("{alias}/a.txt")), "found");
    assert_eq!(peer.text(&real), "found");
}

#[test]
fn a_root_replaced_on_disk_is_no_longer_granted_and_the_error_says_so() {
    let world = World::new();
    let granted = world.mkdir("granted");
    let mut peer = world.broker(&["--read", &granted]);
    peer.grant(&granted);

    std::fs::remove_dir(&granted).unwrap();
    let file = world.write("granted/a.txt", "in another folder");

    peer.read(&file).denied().mentions("replaced");
}

#[test]
fn a_link_that_was_granted_by_name_is_deleted_and_renamed_as_a_link() {
    let world = World::new();
    world.write("real/a.txt", "text");
    let links = ["one", "two", "three"].map(|name| world.symlink("real", name));
    let mut peer = world.granted(&[
        "--write",
        &world.root,
        "--write",
        &links[0],
        "--write",
        &links[1],
    ]);
    let mut other = world.broker(&["--write", &world.root]);
    other.consent(&[&links[2], &world.root]);

    peer.delete_tree("one").ok();
    peer.rename(&links[1], "./renamed").ok();
    other.delete_tree(&links[2]).ok();

    assert_eq!(world.names("."), ["real", "renamed"]);
    assert_eq!(world.text("renamed/a.txt"), "text");
}

#[test]
fn dots_after_a_link_in_a_links_target_are_not_taken_by_their_spelling() {
    let world = World::new();
    world.write("conf", "outer");
    world.write("releases/conf", "inner");
    world.mkdir("releases/v2");
    world.symlink("releases/v2", "current");
    world.symlink("current/../conf", "through-link");
    world.symlink("releases/v2/../conf", "through-folder");
    let mut peer = world.writer();

    peer.write("through-link", "changed")
        .fails(Code::InvalidPath)
        .mentions("real path");

    assert_eq!(peer.text("through-folder"), "inner");
    assert_eq!(
        [world.text("conf"), world.text("releases/conf")],
        ["outer", "inner"]
    );
}
