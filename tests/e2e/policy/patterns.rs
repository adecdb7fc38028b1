//! Deny and protect patterns that are written as absolute paths, or that tell files from folders.

use serde_json::json;

use crate::support::World;

#[test]
fn an_absolute_pattern_holds_for_a_policy_path_and_for_a_folder_above_one() {
    let world = World::new();
    let (kept, hidden) = (world.sibling("kept"), world.sibling("hidden"));
    let secret = world.write(&format!("{hidden}/inner/a.txt"), "secret");
    let (inner, by_link) = (format!("{hidden}/inner"), world.symlink(&hidden, "link"));

    for denied in [&hidden, &by_link] {
        let mut host = world.serve(&[
            &world.root,
            &kept,
            &inner,
            "--protect",
            &kept,
            "--deny",
            denied,
        ]);

        host.write_file(&format!("{kept}/a.txt"), "text")
            .denied()
            .mentions("--protect");
        host.read_text(&secret).denied();
        host.write_file("a.txt", "text").ok();
    }
}

#[test]
fn a_pattern_that_could_be_anchored_or_absolute_stops_the_start() {
    let world = World::new();
    let top = format!("/{}", world.root.split('/').nth(1).unwrap());
    world.write("a.txt", "text");

    world
        .cli(&["serve", &world.root, "--deny", &top])
        .fails(2, &format!("write {top}/** or .{top}"));

    world
        .serve(&[&world.root, "--deny", &format!("{top}/**")])
        .tool("list_directory", json!({"path": world.root}))
        .denied();
    world
        .serve(&[&world.root, "--deny", &format!(".{top}")])
        .read_text("a.txt")
        .ok();
    world
        .serve(&[&world.root, "--deny", "/*", "--deny", "!/a.txt"])
        .read_text("a.txt")
        .ok();
}

#[test]
fn an_allow_list_of_files_leaves_their_folders_usable() {
    let world = World::new();
    world.write("src/a.rs", "needle");
    world.write("src/notes", "needle");
    let mut host = world.serve(&[
        &world.root,
        "--deny",
        "*",
        "--deny",
        "!*/",
        "--deny",
        "!*.rs",
    ]);

    let found = host
        .tool(
            "search_content",
            json!({"path": "src", "pattern": "needle"}),
        )
        .ok();
    assert_eq!(found, format!("{}:1:needle", world.path("src/a.rs")));
    assert_eq!(host.info("src", "isDirectory"), "true");
    for hidden in ["src/notes", "src/missing"] {
        host.tool("get_file_info", json!({"path": hidden})).denied();
        host.tool("delete_path", json!({"path": hidden})).denied();
    }
    host.write_file("new/b.rs", "text").ok();
    host.tool("undo_change", json!({})).ok();
    assert_eq!(world.names("."), ["src"]);
}

#[test]
fn a_folder_pattern_spares_a_file_of_that_name() {
    let world = World::new();
    world.write("build", "script");
    world.mkdir("sub/build");
    let mut host = world.serve(&[&world.root, "--protect", "build/"]);

    host.tool("delete_path", json!({"path": "sub/build"}))
        .denied();
    host.tool("delete_path", json!({"path": "build"})).ok();
    host.tool("undo_change", json!({})).ok();

    assert_eq!(world.text("build"), "script");
}
