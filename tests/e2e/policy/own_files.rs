//! With the whole home folder granted, grantfs's own logs, store and profiles stay out of reach.

use serde_json::json;

use crate::support::session::{delete, profile};
use crate::support::{Peer, World};

#[test]
fn logs_store_and_profiles_are_out_of_reach_in_a_granted_home() {
    let world = World::new();
    let home = |path: &str| format!("{}/{path}", world.home);
    // Not even lifting every pattern, or naming the folder, opens them.
    let name = profile(
        &world,
        "write = ['~', '~/.config/grantfs']\ndeny = '!*'\nprotect = '!*' # needle",
    );
    world.write(&home("notes.txt"), "needle");
    world.symlink(".local/state/grantfs", &home("shortcut"));
    let mut command = world.command(&["serve", "--profile", name]);
    let mut host = Peer::spawn(command.env_remove("XDG_STATE_HOME")).initialized();
    host.write_file("notes.txt", "replaced").ok();
    let log = world.names(&home(".local/state/grantfs/audit")).remove(0);
    let session = log.trim_end_matches(".jsonl");

    for file in [
        format!(".local/state/grantfs/audit/{log}"),
        format!(".local/state/grantfs/sessions/{session}/undo-000001.log"),
        format!("shortcut/audit/{log}"),
        ".config/grantfs/mine.toml".into(),
    ] {
        assert!(world.exists(&home(&file)), "{file}");
        host.read_text(&file).denied();
        host.write_file(&file, "forged").denied();
        delete(&mut host, &file).denied();
        host.tool("copy_path", json!({"source": file, "destination": "copy"}))
            .denied();
    }
    host.write_file(".config/grantfs/planted.toml", "write = '/'")
        .denied();
    for parent in [".local", ".local/state", ".config"] {
        delete(&mut host, parent).denied();
        host.tool(
            "move_file",
            json!({"source": parent, "destination": "moved"}),
        )
        .denied();
        host.tool(
            "copy_path",
            json!({"source": parent, "destination": "copy", "recursive": true}),
        )
        .denied();
    }
    let search = json!({"path": world.home, "pattern": "needle", "includeIgnored": true});
    let found = host.tool("search_content", search).ok();
    assert!(!found.contains("grantfs/"), "{found}");
}

#[test]
fn a_profile_kept_in_the_project_cannot_be_rewritten_by_its_session() {
    let world = World::new();
    world.write("policy.toml", "write = '.'");
    let mut host = world.serve(&["--profile", "policy.toml"]);

    host.write_file("policy.toml", "write = '/'").denied();
    host.write_file("other.toml", "").ok();
}
