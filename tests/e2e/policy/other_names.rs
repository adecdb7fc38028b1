//! Hard links to hidden files, and the targets of guarded links, however deep or late.

use std::fs::hard_link;

use serde_json::json;

use super::{copy, rename, search};
use crate::support::session::profile;
use crate::support::{Peer, World, eventually};

fn reads(host: &mut Peer, path: &str) -> bool {
    let outcome = host.tool("read_text_file", json!({"path": path}));
    outcome.text().contains("hush")
}

fn writes(host: &mut Peer, path: &str) -> bool {
    let arguments = json!({"path": path, "content": "hush", "append": true});
    let outcome = host.tool("write_file", arguments);
    !outcome.text().contains("leads there")
}

/// Returns once a whole walk has seen the tree as it is now.
fn wait_for_walk(world: &World, host: &mut Peer) {
    world.write("marker/target", "hush");
    world.symlink("target", "marker/.env");
    eventually("the link is found", || !reads(host, "marker/target"));
    world.remove("marker/.env");
    eventually("the link is forgotten", || reads(host, "marker/target"));
}

#[test]
fn a_hard_link_near_the_top_is_hidden_from_the_start() {
    let world = World::new();
    let key = world.write(&format!("{}/.ssh/work", world.home), "hush");
    hard_link(key, world.path("key.txt")).unwrap();
    hard_link(world.write(".env", "hush"), world.path("copy.txt")).unwrap();
    hard_link(world.write("plain", "hush"), world.path("twin")).unwrap();
    let mut host = world.host();
    assert!(!reads(&mut host, "copy.txt"));
    assert!(!reads(&mut host, "key.txt"));
    assert!(reads(&mut host, "twin"));
}

#[test]
fn a_later_name_is_hidden_everywhere_until_its_link_goes() {
    let world = World::new();
    let names = ["a/b/hard", "a/b/soft", "a/store/inner"];
    let paths = names.map(|name| world.write(name, "hush"));
    world.mkdir("x/y/.aws");
    let mut host = world.host();
    assert!(names.iter().all(|name| reads(&mut host, name)));

    hard_link(&paths[0], world.path("x/y/.aws/credentials")).unwrap();
    world.symlink("../../a/b/soft", "x/y/.env");
    world.symlink("../../a/store", "x/y/.ssh");
    for name in names {
        eventually("it is hidden", || !reads(&mut host, name));
        assert!(!writes(&mut host, name));
    }
    assert!(!search(&mut host, ".", "hush").contains("a/"));
    let listing = host.tool("list_directory", json!({"path": "a/b"})).ok();
    assert!(!listing.contains("hard") && !listing.contains("soft"));
    drop(copy(&mut host, "a", "copied"));
    drop(rename(&mut host, "a", "moved"));
    assert!(!world.exists("copied/b/soft") && !world.exists("moved"));

    for link in ["x/y/.aws/credentials", "x/y/.env", "x/y/.ssh"] {
        world.remove(link);
    }
    for name in names {
        eventually("it is open again", || reads(&mut host, name));
    }
}

#[test]
fn what_a_deep_protected_link_leads_to_can_only_be_read() {
    let world = World::new();
    world.write("scripts/check", "hush");
    world.mkdir("shared");
    world.mkdir("a/b/.git/hooks");
    world.symlink("../../../../scripts/check", "a/b/.git/hooks/pre-commit");
    world.symlink("../../shared", "a/b/.claude");
    world.symlink("../../missing", "a/b/.envrc");
    let mut host = world.host();
    wait_for_walk(&world, &mut host);
    for name in ["scripts/check", "shared/settings.json", "missing"] {
        assert!(!writes(&mut host, name), "{name}");
    }
    assert!(reads(&mut host, "scripts/check"));
    assert!(writes(&mut host, "shared/notes.md"));
    assert_eq!(world.names("shared"), ["notes.md"]);
}

#[test]
fn packages_build_folders_and_links_to_a_parent_hide_nothing() {
    let world = World::new();
    let names = ["store/1", "store/2", "src/main", "a/b/file"];
    let paths = names.map(|name| world.write(name, "hush"));
    let package = world.mkdir("node_modules/.pnpm/x/node_modules/x");
    hard_link(&paths[0], package + "/.env").unwrap();
    let package = world.mkdir(".venv/lib/site-packages/certifi");
    hard_link(&paths[1], package + "/cacert.pem").unwrap();
    world.mkdir("a/out");
    world.symlink("../../src", "a/out/src");
    world.symlink("..", "a/b/.ssh");
    world.symlink(".", "a/b/.aws");
    let mut command = world.command(&["serve", &world.root, "--deny", "out"]);
    let mut host = Peer::spawn(&mut command).initialized();
    wait_for_walk(&world, &mut host);
    for name in names {
        assert!(reads(&mut host, name), "{name}");
    }
}

#[test]
fn a_link_is_found_in_a_folder_that_takes_many_steps() {
    let world = World::new();
    for number in 0..1500 {
        world.write(&format!("a/{number:060}.pem"), "");
    }
    for number in 0..20 {
        world.write(&format!("targets/{number}"), "hush");
        world.mkdir(&format!("a/{number}"));
        let target = format!("../../targets/{number}");
        world.symlink(&target, &format!("a/{number}/.env"));
    }
    let mut host = world.host();
    for number in 0..20 {
        let name = format!("targets/{number}");
        eventually("it is hidden", || !reads(&mut host, &name));
    }
}

#[test]
fn a_walk_on_several_threads_misses_no_folder() {
    let world = World::new();
    world.write("targets/open", "hush");
    for number in 0..300 {
        world.write(&format!("targets/{number}"), "hush");
        let folder = format!("{}/{number}/deep", number % 20);
        world.mkdir(&folder);
        let target = format!("../../../targets/{number}");
        world.symlink(&target, &format!("{folder}/.env"));
    }
    let mut host = world.host();
    eventually("only one file is left", || {
        let found = search(&mut host, "targets", "hush");
        found.contains("targets/open") && found.matches("hush").count() == 1
    });
}

#[test]
fn the_first_request_waits_for_the_walk_at_the_start_and_after_a_pause() {
    let world = World::new();
    let paths = ["a/early", "a/soft", "a/hard"].map(|name| world.write(name, "hush"));
    world.mkdir("x/y");
    hard_link(&paths[0], world.path("x/y/id_rsa")).unwrap();
    let mut hosts = [world.host(), world.host(), world.host()];
    assert!(
        hosts
            .iter_mut()
            .all(|host| !reads(host, "a/early") && reads(host, "a/soft"))
    );

    crate::support::index::let_the_walk_end();
    world.symlink("../../a/soft", "x/y/.env");
    hard_link(&paths[2], world.path("x/y/key.pem")).unwrap();
    assert!(!reads(&mut hosts[0], "a/soft"));
    assert!(!search(&mut hosts[1], ".", "hush").contains("a/"));
    drop(copy(&mut hosts[2], "a/hard", "copied"));
    assert!(!world.exists("copied"));
}

#[test]
fn the_first_request_goes_by_the_links_in_every_granted_folder() {
    let world = World::new();
    let larger = world.sibling("larger");
    for number in 0..200 {
        world.write(&format!("{larger}/{}/{number}", number % 20), "");
    }
    let secret = world.write(&format!("{larger}/x/y/id_rsa"), "hush");
    world.write("a/soft", "hush");
    world.write(
        "a/token",
        "//r.example.invalid/:_authToken=hush-hush-hush\n",
    );
    world.write("x/y/plain", "hush");
    world.symlink("../../a/soft", "x/y/.env");
    world.symlink("../../a/token", "x/y/.npmrc");
    hard_link(secret, world.path("a/hard")).unwrap();
    let across = world.write("a/across", "hush");
    world.symlink(&across, &format!("{larger}/x/y/.env"));
    for path in ["a/soft", "a/token", "a/hard", "a/across", "x/y/plain"] {
        let mut host = world.serve(&[&world.root, &larger]);
        assert_eq!(reads(&mut host, path), path == "x/y/plain", "{path}");
    }
}

#[test]
fn more_names_than_a_gates_socket_holds_are_all_hidden() {
    let world = World::new();
    let secret = world.write("x/y/.env", "hush");
    world.write("a/open", "hush");
    let names = Vec::from_iter((0..1500).map(|number| format!("a/{number:0240}")));
    for name in &names {
        hard_link(&secret, world.path(name)).unwrap();
    }
    let mut host = world.host();
    assert!(names.iter().step_by(50).all(|name| !reads(&mut host, name)));
    let found = search(&mut host, ".", "hush");
    assert!(
        found.contains("a/open") && !found.contains("a/0"),
        "{found}"
    );
    // A privileged worker's gate is told all of them at once.
    world.write("tree/file", "");
    host.tool("delete_path", json!({"path": "tree", "recursive": true}))
        .ok();
}

#[test]
fn past_the_limit_nothing_is_served_until_links_go() {
    for name in [".env", ".npmrc"] {
        let world = World::new();
        world.write("open", "hush");
        for number in 0..4 {
            world.write(&format!("a/{number}/target"), "plain");
            world.symlink("target", &format!("a/{number}/{name}"));
        }
        let limit = profile(&world, "[limits]\nother_names = 3");
        let mut host = world.serve(&["--profile", limit, &world.root]);
        eventually("it is closed", || !reads(&mut host, "open"));
        host.read_text("open").denied().mentions("other_names");
        world.remove(&format!("a/0/{name}"));
        eventually("it is open again", || reads(&mut host, "open"));
    }
}

const TOKEN: &str = "//r.example/:_authToken=hush\n";

#[test]
fn a_hard_link_to_a_credential_is_hidden_from_the_start_and_after_an_edit() {
    let world = World::new();
    let pairs = [
        (".git/config", "x.txt"),
        (".npmrc", "y.txt"),
        (".bundle/config", "z.txt"),
    ];
    for (name, other) in pairs {
        hard_link(world.write(name, TOKEN), world.path(other)).unwrap();
    }
    hard_link(world.write("pip.conf", "# hush"), world.path("free")).unwrap();
    let mut host = world.host();
    for (name, other) in pairs {
        host.read_text(other).denied().mentions("credential");
        assert!(host.read_text(name).ok().contains("=****"));
    }
    host.write_file(".npmrc", "a=b\n//r.example/:_authToken=****\n")
        .ok();
    wait_for_walk(&world, &mut host);
    assert!(!reads(&mut host, "y.txt"));
    assert!(reads(&mut host, "free"));
}

#[test]
fn later_names_of_a_credential_are_hidden_and_ordinary_ones_are_not() {
    let world = World::new();
    let hidden = [
        "conf/hard",
        "conf/npm",
        "conf/bundle/config",
        "conf/git/config",
    ];
    let paths = hidden.map(|name| world.write(name, TOKEN));
    let shipped = world.write("node_modules/p/.npmrc", TOKEN);
    let free = world.write("a/b/pip.conf", "# hush");
    world.write("open/soft", "# hush");
    let mut host = world.host();
    assert!(hidden.iter().all(|name| reads(&mut host, name)));

    hard_link(shipped, world.path("open/store")).unwrap();
    hard_link(&free, world.path("open/hard")).unwrap();
    world.symlink("../../open/soft", "a/b/uv.toml");
    hard_link(&paths[0], world.path("a/b/.yarnrc")).unwrap();
    world.symlink("../../conf/npm", "a/b/.npmrc");
    world.symlink("../../conf/bundle", "a/b/.bundle");
    world.symlink("../../conf/git", "a/b/.git");
    for name in hidden {
        eventually("it is hidden", || !reads(&mut host, name));
    }
    wait_for_walk(&world, &mut host);
    assert!(!search(&mut host, ".", "hush").contains("conf/"));
    for name in ["open/store", "open/hard", "open/soft"] {
        assert!(reads(&mut host, name), "{name}");
    }

    std::fs::write(free, TOKEN).unwrap();
    eventually("a later credential counts", || {
        !reads(&mut host, "open/hard")
    });
}
