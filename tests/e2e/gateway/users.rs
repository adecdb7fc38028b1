//! Who gets what, and how that changes while the gateway runs.

use rustix::process::Signal;
use serde_json::json;

use super::client::{Client, Response, message};
use super::{Gateway, entry, users_text};
use crate::support::{World, eventually};

#[test]
fn a_user_reaches_neither_the_files_nor_the_changes_nor_the_session_of_another() {
    let world = World::new();
    let gateway = Gateway::of_two(&world, &[]);
    let (ana, ben) = (gateway.client("ana"), gateway.client("ben"));
    ana.tool(
        "write_file",
        json!({"path": "plan.txt", "content": "private"}),
    );
    let change = format!(
        "{}-c1",
        gateway.session(&world, "ana").unwrap().0["id"]
            .as_str()
            .unwrap()
    );
    assert!(ana.tool("list_changes", json!({})).contains(&change));

    assert!(
        ben.read(&world.path("plan.txt"))
            .starts_with("PERMISSION_DENIED")
    );
    assert!(!ben.tool("list_changes", json!({})).contains("plan.txt"));
    ben.tool("undo_change", json!({"id": change}));
    let anas = ana.initialized("2025-11-25");
    let thief = ben.with("Mcp-Session-Id", anas.session_id());
    thief
        .post(&message("ping", json!({})))
        .refuses(404, "no such session");
    Response::read(thief.begin("DELETE")).refuses(404, "no such session");

    assert_eq!(anas.post(&message("ping", json!({}))).status, 200);
    assert_eq!(ana.read("plan.txt"), "private");
    assert!(world.cli(&["log"]).succeeds().contains("gateway user ben"));
}

#[test]
fn a_role_decides_the_tools_even_against_the_users_profile() {
    let world = World::new();
    let profile = world.write(
        &format!("{}/wide.toml", world.home),
        "extends = 'admin'\ndeny = '*.sql'",
    );
    world.write("dump.sql", "rows");
    let with_profile = |role| entry(role, role, &world.root) + &format!("profile = '{profile}'\n");
    let gateway = Gateway::start(
        &world,
        &["viewer", "editor", "admin"].map(with_profile),
        &[],
    );

    let offered = ["viewer", "editor", "admin"].map(|role| {
        let tools = gateway.client(role).list_tools().body;
        ["read_text_file", "write_file", "delete_path"]
            .map(|tool| tools.contains(&format!(r#""name":"{tool}""#)))
    });
    assert_eq!(
        offered,
        [
            [true, false, false],
            [true, true, false],
            [true, true, true]
        ]
    );
    let write = json!({"path": "new.txt", "content": ""});
    assert!(
        gateway
            .client("viewer")
            .tool("write_file", write)
            .starts_with("PERMISSION_DENIED")
    );
    assert!(
        gateway
            .client("admin")
            .read("dump.sql")
            .starts_with("PERMISSION_DENIED")
    );
}

#[test]
fn the_users_file_is_out_of_reach_even_in_a_granted_folder() {
    let world = World::new();
    let gateway = Gateway::of_two(&world, &[]);
    let ana = gateway.client("ana");

    assert!(ana.read("users.toml").starts_with("PERMISSION_DENIED"));
    assert!(
        ana.tool("write_file", json!({"path": "users.toml", "content": ""}))
            .starts_with("PERMISSION_DENIED")
    );
}

#[test]
fn a_first_folder_that_has_become_a_link_is_neither_granted_nor_passed_over() {
    let world = World::new();
    let folders = format!(
        "{}', '{}",
        world.symlink(&world.outside, "anas"),
        world.mkdir("second")
    );
    let gateway = Gateway::start(&world, &[entry("ana", "admin", &folders)], &[]);

    gateway
        .client("ana")
        .list_tools()
        .refuses(503, "first folder");

    assert!(
        gateway.peer.stderr().contains("ana: the first folder"),
        "{}",
        gateway.peer.stderr()
    );
}

#[test]
fn a_session_outlives_a_moved_folder_and_is_renewed_for_a_replaced_one() {
    let world = World::new();
    let (first, second) = (world.mkdir("first"), world.mkdir("second"));
    let kept = world.write("second/a.txt", "kept");
    let gateway = Gateway::start(
        &world,
        &[entry("ana", "admin", &format!("{first}', '{second}"))],
        &[],
    );
    let ana = gateway.client("ana");
    ana.list_tools();

    world.rename("first", "moved");
    assert_eq!(ana.read(&kept), "kept");
    world.write("first/a.txt", "new");
    assert_eq!(ana.read("a.txt"), "new");

    world.rename("first", "moved again");
    gateway.session(&world, "ana").unwrap().1.kill();
    ana.list_tools().refuses(503, "nothing was run");
    world.rename("moved again", "first");
    assert_eq!(ana.read("a.txt"), "new");
}

#[test]
fn a_user_cannot_get_a_new_session_by_making_a_folder_of_their_own() {
    let world = World::new();
    let folders = format!("{}', '{}", world.root, world.path("inner"));
    let gateway = Gateway::start(&world, &[entry("ana", "admin", &folders)], &[]);
    let ana = gateway.client("ana");

    ana.tool("create_directory", json!({"path": "inner"}));

    assert!(ana.tool("list_changes", json!({})).contains("inner"));
}

#[test]
fn a_change_of_the_file_holds_from_the_next_request_and_disturbs_nobody_else() {
    let world = World::new();
    let [ana, ben, cy] = ["ana", "ben", "cy"].map(|name| entry(name, "admin", &world.root));
    let gateway = Gateway::start(&world, &[ana.clone(), ben, cy], &[]);
    let [anas, bens, _] = ["ana", "ben", "cy"].map(|name| {
        assert!(
            gateway
                .client(name)
                .list_tools()
                .body
                .contains("write_file")
        );
        gateway.session(&world, name).unwrap().1
    });

    gateway.rewrite(
        &world,
        &[
            ana,
            entry("cy", "viewer", &world.root),
            entry("dee", "viewer", &world.root),
        ],
    );

    gateway.client("ben").list_tools().refuses(401, "no user");
    assert!(
        !gateway
            .client("cy")
            .list_tools()
            .body
            .contains(r#""name":"write_file""#)
    );
    assert_eq!(gateway.client("dee").list_tools().status, 200);
    bens.wait_for_exit();
    assert_eq!(gateway.client("ana").list_tools().status, 200);
    assert!(anas.is_running());
}

#[test]
fn a_removed_users_session_ends_even_if_it_is_stuck_and_nobody_asks() {
    let world = World::new();
    let gateway = Gateway::of_two(&world, &[]);
    gateway.client("ben").list_tools();
    let family = gateway.session(&world, "ben").unwrap().1.family();
    family[0].freeze();

    gateway.rewrite(&world, &[]);

    family.iter().for_each(|process| process.wait_for_exit());
}

#[test]
fn a_broken_file_lets_nobody_in_until_it_is_repaired() {
    let world = World::new();
    let gateway = Gateway::of_two(&world, &[]);
    gateway.client("ben").list_tools();
    let bens = gateway.session(&world, "ben").unwrap().1;
    let broken = users_text(&[entry("ana", "boss", &world.root)]);

    for (text, complaint) in [
        (&*broken, "users.toml:2: users.ana.role"),
        ("", "version"),
        ("[users", "users.toml:1"),
    ] {
        world.save_by_rename("users.toml", text);
        gateway
            .client("ben")
            .list_tools()
            .refuses(503, "users file");
        assert!(
            gateway.peer.stderr().contains(complaint),
            "{}",
            gateway.peer.stderr()
        );
    }
    world.remove("users.toml");
    gateway
        .client("ben")
        .list_tools()
        .refuses(503, "users file");
    bens.wait_for_exit();

    gateway.rewrite(&world, &[entry("ana", "admin", &world.root)]);
    gateway.client("ben").list_tools().refuses(401, "no user");
    assert_eq!(gateway.client("ana").list_tools().status, 200);
}

#[test]
fn an_idle_session_ends_and_its_client_goes_on_in_a_new_one() {
    let world = World::new();
    let gateway = Gateway::of_two(&world, &["--idle-time", "1s"]);
    let ana = gateway.client("ana").initialized("2025-11-25");

    eventually("only the monitor and the listener are left", || {
        gateway.peer.process.family().len() == 2
    });

    assert!(
        ana.post(&message("tools/list", json!({})))
            .body
            .contains("write_file")
    );
}

#[test]
fn the_listener_is_sealed_and_nothing_outlives_the_monitor() {
    for signal in [Signal::TERM, Signal::KILL] {
        let world = World::new();
        let mut gateway = Gateway::of_two(&world, &[]);
        let listener = gateway.peer.process.family().pop().unwrap();
        assert_eq!(
            [listener.status("Seccomp"), listener.status("CapEff")],
            ["2", "0000000000000000"]
        );
        gateway.client("ana").list_tools();
        let family = gateway.peer.process.family();

        gateway.peer.process.signal(signal);

        assert_eq!(
            gateway.peer.wait_for_exit().success(),
            signal == Signal::TERM
        );
        family.iter().for_each(|process| process.wait_for_exit());
    }
}

#[test]
fn token_adds_a_user_and_stores_only_the_hash() {
    let world = World::new();
    world.write("docs/a.txt", "text");
    let add = |name| {
        world.cli(&[
            "token",
            name,
            "--users",
            "team.toml",
            "--role",
            "editor",
            "docs",
        ])
    };
    let tokens = ["ana", "ben@example.com"].map(|name| add(name).succeeds());
    add("ana").fails(1, "has ana already");

    assert_eq!(world.mode("team.toml"), 0o600);
    let gateway = Gateway::with_file(&world, "team.toml", &[]);
    for token in &tokens {
        assert!(!world.text("team.toml").contains(token.trim()));
        assert_eq!(
            Client::new(&gateway.address, token.trim()).read("a.txt"),
            "text"
        );
    }
}

#[test]
fn a_wrong_start_is_refused_with_the_way_out() {
    let world = World::new();
    let start = |flags: &[&str]| {
        world.run(
            world
                .command(&["gateway", "--users", "users.toml"])
                .args(flags),
        )
    };
    let ana = entry("ana", "admin", &world.root);
    start(&["--listen", "0"]).fails(2, "grantfs token");
    for (entries, complaint) in [
        (entry("ana", "admin", "relative"), "users.ana.folders"),
        (ana.replace("role", "rolle"), "rolle"),
        (ana.replace("= '", "= 'x"), "token_sha256"),
        (
            ana.clone() + &ana.replace("users.ana", "users.ben"),
            "the same token",
        ),
        (
            format!("{ana}profile = '{}/team.toml'", world.root),
            "that ana can write",
        ),
        ("[users.ana]".into(), "users.ana: missing field"),
    ] {
        world.write("users.toml", users_text(&[entries]));
        start(&["--listen", "0"]).fails(2, complaint);
    }
    world.write("users.toml", users_text(&[ana]));
    start(&["--listen", "0.0.0.0:0"]).fails(2, "--tls-cert");
    start(&[
        "--listen",
        "0",
        "--tls-cert",
        "users.toml",
        "--tls-key",
        "users.toml",
    ])
    .fails(1, "--tls-key");
    world.chmod("users.toml", 0o666);
    start(&["--listen", "0"]).fails(2, "chmod o-w");
}

#[test]
fn a_read_only_path_that_is_missing_cannot_be_created() {
    let world = World::new();
    let user = entry("ana", "admin", &world.root) + &format!("read = '{}'\n", world.path("vendor"));
    let gateway = Gateway::start(&world, &[user], &[]);

    let reply = gateway
        .client("ana")
        .tool("write_file", json!({"path": "vendor/a", "content": ""}));

    assert!(reply.starts_with("PERMISSION_DENIED"), "{reply}");
}
