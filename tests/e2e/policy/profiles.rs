//! Profiles as people write them, the built-in ones, and the administrator's ceiling.

use serde_json::json;

use crate::support::session::{delete, held, profile};
use crate::support::{Peer, World, eventually};

fn serve_under(world: &World, ceiling: &str, policy: &[&str]) -> Peer {
    let file = world.write(&format!("{}/ceiling.toml", world.home), ceiling);
    Peer::spawn(
        world
            .command(&["serve"])
            .args(policy)
            .env("GRANTFS_CEILING", file),
    )
    .initialized()
}

#[test]
fn a_profile_saved_on_windows_works() {
    let world = World::new();
    let notes = world.write(&format!("{}/my notes/a.txt", world.home), "text");
    world.write("build/out.txt", "");
    let text = format!(
        "\u{feff}# mine\r\nwrite = ['{}/']\r\nread = '~/my notes/'\r\ndeny = ['build/']\r\n",
        world.root
    );
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();

    for bytes in [text.into_bytes(), utf16] {
        let file = world.write(&format!("{}/policy.toml", world.home), bytes);
        let mut host = world.serve(&["--profile", &file]);
        host.write_file("a.txt", "text").ok();
        assert_eq!(host.read_text(&notes).ok(), "text");
        host.write_file(&notes, "changed").denied();
        host.read_text("build/out.txt").denied();
    }
}

#[test]
fn a_wrong_profile_stops_the_start_with_file_line_and_key() {
    let world = World::new();
    for (text, place) in [
        ("wirte = ['.']", "2: wirte"),
        ("read_only = 'yes'", "2: read_only"),
        ("ask = [\n'delete',\n'remove']", "4: ask"),
        ("deny = ['[z-a]']", "2: deny"),
        ("for = 10", "2: for"),
        ("tools = ['read_everything']", "2: tools"),
        ("extends = 'root'", "2: extends"),
        ("version = 2", "2: version"),
        ("read = ~/notes", "2: read"),
        ("read = '$HOME/notes'", "2: read"),
        ("[limits]\nfile_bytes = '3 apples'", "3: limits.file_bytes"),
    ] {
        let name = profile(&world, &format!("# mine\n{text}\n"));
        world
            .cli(&["serve", "--profile", name, &world.root])
            .fails(2, &format!("mine.toml:{place}"));
    }
    world
        .cli(&["serve", "--profile", "veiwer", &world.root])
        .fails(2, "viewer, editor, admin and hardened");
}

#[test]
fn the_built_in_profiles_allow_what_their_names_say() {
    let world = World::new();
    world.write("a.txt", "text");
    let start = |name| world.serve(&["--profile", name, &world.root]);

    assert_eq!(start("viewer").read_text("a.txt").ok(), "text");
    start("viewer").write_file("a.txt", "changed").denied();
    start("editor").write_file("a.txt", "changed").ok();
    delete(&mut start("editor"), "a.txt").denied();
    held(start("hardened").write_file("a.txt", "again"));
    std::fs::hard_link(world.path("a.txt"), world.path("b.txt")).unwrap();
    start("hardened")
        .read_text("b.txt")
        .denied()
        .mentions("hard link");
    delete(&mut start("admin"), "a.txt").ok();
}

#[test]
fn only_the_listed_extensions_can_be_written() {
    let world = World::new();
    world.write("run.sh", "text");
    let name = profile(&world, "writable_extensions = ['.md', '*.TXT']");
    let mut host = world.serve(&["--profile", name, &world.root]);

    host.write_file("docs/a.MD", "text").ok();
    host.write_file("a.txt", "text").ok();
    host.write_file("run.sh", "changed").denied();
    host.write_file("Makefile", "all:").denied();
    host.tool(
        "move_file",
        json!({"source": "a.txt", "destination": "a.sh"}),
    )
    .denied();
    host.tool(
        "copy_path",
        json!({"source": "a.txt", "destination": "a.sh"}),
    )
    .denied();
    delete(&mut host, "run.sh").denied();
    assert_eq!(host.read_text("run.sh").ok(), "text");
}

#[test]
fn a_tool_that_is_not_listed_cannot_be_called() {
    let world = World::new();
    let mut host = world.serve(&[
        "--profile",
        profile(&world, "tools = ['read_text_file']"),
        &world.root,
    ]);

    assert_eq!(host.tool_names(), ["read_text_file"]);
    host.write_file("a.txt", "text").denied();
}

#[test]
fn an_idle_lock_is_released_after_the_profiles_time() {
    let world = World::new();
    world.write("a.txt", "text");
    let name = profile(&world, "limits.lock_idle_time = '50ms'");
    let mut peer = world.granted(&["--profile", name, "--write", &world.root]);

    peer.lock("a.txt");

    eventually("the lock is released", || !world.is_locked("a.txt"));
}

#[test]
fn flags_cannot_reach_past_the_ceilings_paths() {
    let world = World::new();
    let (out, other) = (world.mkdir("out"), world.sibling("other"));
    let (file, elsewhere) = (
        world.write("a.txt", "text"),
        world.write(&format!("{other}/a.txt"), ""),
    );
    let ceiling = format!("read = '{}'\nwrite = '{out}'", world.root);
    let mut host = serve_under(&world, &ceiling, &[&world.root, &other]);

    assert_eq!(host.read_text(&file).ok(), "text");
    host.write_file(&file, "changed").denied();
    host.write_file(&format!("{out}/a.txt"), "text").ok();
    host.read_text(&elsewhere).denied();
}

#[test]
fn flags_and_profiles_cannot_lift_the_ceilings_rules() {
    let world = World::new();
    let secret = world.write("a.secret", "text");
    world.write("a.txt", "text");
    let name = profile(&world, "ask = []\nlimits.written_bytes = '1GB'");
    let ceiling = "deny = '*.secret'\nask = 'delete'\nlimits.written_bytes = 10";
    let policy = [
        "--profile",
        name,
        "--deny",
        "!*.secret",
        &world.root,
        "--read",
        &secret,
    ];
    let mut host = serve_under(&world, ceiling, &policy);

    host.read_text(&secret).denied();
    held(delete(&mut host, "a.txt"));
    host.write_file("b.txt", "more than ten bytes")
        .fails(crate::support::Code::QuotaExceeded);
}

#[test]
fn a_ceiling_that_cannot_be_read_stops_the_start() {
    let world = World::new();
    let broken = world.write("broken.toml", "raed = '/'");
    for (file, cause) in [
        (broken, "broken.toml:1: raed"),
        (world.path("missing.toml"), "does not exist"),
    ] {
        world
            .run(
                world
                    .command(&["serve", &world.root])
                    .env("GRANTFS_CEILING", file),
            )
            .fails(2, cause);
    }
}
