//! A path that does not exist grants nothing, but still restricts.

use serde_json::json;

use super::{copy, rename, serve_under};
use crate::support::session::delete;
use crate::support::{Peer, World};

#[track_caller]
fn assert_cannot_be_made(world: &World, host: &mut Peer) {
    world.write("draft/vendor/a", "");
    host.write_file("lib/vendor/a", "").denied();
    host.write_file("lib/VENDOR./a", "").denied();
    host.tool("create_directory", json!({"path": "lib/vendor"}))
        .denied();
    rename(host, "draft", "lib").denied();
    copy(host, "draft", "lib").denied();
    host.write_file("lib/other", "").ok();
    rename(host, "draft/vendor", "lib/vendor").denied();
    copy(host, "draft/vendor", "lib/vendor").denied();
    assert_eq!(world.names("lib"), ["other"]);

    world.write("lib/vendor/a", "the user's");
    host.write_file("lib/vendor/a", "").denied();
    rename(host, "lib", "moved").denied();
}

#[test]
fn a_missing_path_restricts_by_any_flag_or_key() {
    for narrower in [
        "--read=lib/vendor",
        "--allow=list=lib/vendor",
        "--root=lib/vendor",
        "--profile=./p.toml",
    ] {
        let world = World::new();
        world.write("p.toml", "read = 'lib/vendor'");
        assert_cannot_be_made(&world, &mut world.serve(&[&world.root, narrower]));
    }
}

#[test]
fn a_missing_path_of_the_ceiling_restricts() {
    for key in ["read", "root"] {
        let world = World::new();
        let ceiling = format!("write = '{0}'\n{key} = '{0}/lib/vendor'", world.root);
        assert_cannot_be_made(&world, &mut serve_under(&world, &ceiling, &[&world.root]));
    }
}

#[test]
fn a_missing_path_restricts_through_a_link_and_as_a_dangling_one() {
    for (target, link, named) in [
        ("lib", "link", "link/vendor"),
        ("lib/vendor", "link", "link"),
    ] {
        let world = World::new();
        world.symlink(target, link);
        let mut host = world.serve(&[&world.root, "--read", named]);

        rename(&mut host, "link", "other").denied();
        assert_cannot_be_made(&world, &mut host);
    }
}

#[test]
fn consent_gives_no_more_on_a_missing_path_than_it_names() {
    let world = World::new();
    let mut peer = world.broker(&["--write", &world.root, "--read", &world.path("vendor")]);

    assert_eq!(peer.consent(&[&world.path("vendor")])["granted"], false);
    let file = world.write("vendor/pkg/a", "the user's");
    peer.grant(&world.path("vendor/pkg"));

    assert_eq!(peer.text(&file), "the user's");
    peer.write(&file, "").denied();
}

#[test]
fn a_missing_path_grants_nothing() {
    let world = World::new();
    let mut host = world.serve(&[
        "--read",
        &world.root,
        "--write",
        &world.path("out"),
        "--read=.env",
    ]);
    world.mkdir("out");

    assert!(!host.tool_names().contains(&"write_file".to_owned()));
    host.read_text(&world.write(".env", "secret")).denied();
}

#[test]
fn the_link_to_a_narrower_path_cannot_be_replaced() {
    let world = World::new();
    world.write("third/a", "kept");
    world.symlink("third", "vendor");
    let mut host = world.serve(&[&world.root, "--read=vendor"]);

    delete(&mut host, "vendor").denied();
    rename(&mut host, "vendor", "aside").denied();
    assert_eq!(host.read_text("vendor/a").ok(), "kept");
}
