//! The user can see the whole of what they approve.

use std::io;

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use serde_json::json;

use crate::support::session::{delete, held, pending, session_id};
use crate::support::tools::HANDSHAKE_VERSION;
use crate::support::{Code, MIB, Peer, World};

#[test]
fn show_prints_the_whole_diff_before_and_after_the_change() {
    let world = World::new();
    world.write("a.txt", "old\n");
    let mut host = world.serve(&["--ask", "overwrite", &world.root]);
    // Several pages and pieces, whose ends fall inside characters.
    let lines: Vec<_> = (0..20_000)
        .map(|number| format!("{number} {}", "界".repeat(80)))
        .collect();
    let content = lines.join("\n") + "\n";
    let diff: String = lines.iter().map(|line| format!("+{line}\n")).collect();

    let id = held(host.write_file("a.txt", &content));
    assert!(
        world
            .cli(&["show", &id])
            .succeeds()
            .ends_with(&format!("-old\n{diff}"))
    );
    let (_, request) = pending(&world, &host);
    assert_eq!(request["isCut"], true);
    for shown in [
        request["diff"].as_str().unwrap(),
        &world.cli(&["status"]).succeeds(),
    ] {
        assert!(shown.len() < MIB && shown.contains(&format!("`grantfs show {id}`")));
    }

    world.cli(&["approve", &id]).succeeds();
    host.write_file("a.txt", &content).ok();
    world.cli(&["show", &id]).fails(1, "answered already");
    let change = format!("{}-c1", session_id(&world, &host));
    let stored = world.cli(&["show", &change]).succeeds();
    assert!(stored.ends_with(&format!("-old\n{diff}")));
    assert!(stored == world.cli(&["log", "--diff", &change]).succeeds());
}

#[test]
fn show_names_every_entry_of_a_delete() {
    let world = World::new();
    let paths: Vec<_> = (0..900)
        .map(|number| world.write(&format!("tree/{number:0200}"), ""))
        .collect();
    let mut host = world.serve(&["--ask", "delete", &world.root]);

    let shown = world
        .cli(&["show", &held(delete(&mut host, "tree"))])
        .succeeds();

    assert!(
        paths
            .iter()
            .all(|path| shown.contains(&format!("\n-{path}\n")))
    );
}

#[test]
fn no_padding_hides_a_part_of_a_dialog_without_a_word() {
    let long_path = format!("{}a.txt", format!("{}/", "n".repeat(200)).repeat(10));
    let paddings = [
        ("a.txt", " ".repeat(2000)),
        ("a.txt", "\n".repeat(200)),
        ("a.txt", format!("{}\n", "\u{1b}".repeat(60)).repeat(50)),
        ("a.txt", "\t".repeat(400)),
        (&long_path, String::new()),
    ];
    for (path, padding) in paddings {
        let world = World::new();
        let path = world.write(path, "old\n");
        let mut host =
            Peer::spawn(&mut world.command(&["serve", "--ask", "overwrite", &world.root]));
        host.initialize(HANDSHAKE_VERSION, json!({"elicitation": {}}));

        host.send_tool(
            "write_file",
            json!({"path": path, "content": format!("{padding}hidden\n")}),
        );

        let dialog = host.request("elicitation/create");
        let prompt = dialog["params"]["message"].as_str().unwrap();
        let (id, _) = pending(&world, &host);
        assert!(
            prompt.starts_with(&format!("grantfs: This is cut; `grantfs show {id}`")),
            "{prompt}"
        );
        assert!(prompt.len() < 7000 && prompt.lines().count() < 110);
        let whole = world.cli(&["show", &id]).succeeds();
        assert!(whole.ends_with("hidden\n") && whole.contains(&path) && !whole.contains('\u{1b}'));
    }
}

#[test]
fn show_prints_every_path_of_a_consent() {
    let world = World::new();
    let deep = format!("{}/", "n".repeat(200)).repeat(4);
    let paths: Vec<_> = (0..16)
        .map(|number| world.mkdir(&format!("{deep}{number}")))
        .collect();
    let mut peer = world.broker(&["--root", &world.root]);
    peer.send(
        "files/consent",
        json!({"requestedPaths": paths, "message": "why\u{1b}[2J"}),
    );
    let (id, _) = pending(&world, &peer);

    let shown = world.cli(&["show", &id]).succeeds();

    assert!(
        paths
            .iter()
            .all(|path| shown.contains(&format!("\n  {path}\n"))),
        "{shown}"
    );
    assert!(shown.ends_with("| why\\u{1b}[2J\n"), "{shown}");
    assert!(
        world
            .cli(&["status"])
            .succeeds()
            .contains(&format!("`grantfs show {id}`"))
    );
}

#[test]
fn open_questions_hold_a_bounded_amount_of_diffs() {
    let world = World::new();
    world.write("a.txt", format!("{}\n", "x".repeat(MIB)).repeat(20));
    let mut host = world.serve(&["--ask", "overwrite", &world.root]);
    let ids: Vec<_> = (0..13)
        .map(|number| held(host.write_file("a.txt", &format!("{number}\n"))))
        .collect();

    host.write_file("a.txt", "more\n")
        .fails(Code::QuotaExceeded)
        .mentions("256 MiB");

    world.cli(&["deny", &ids[0]]).succeeds();
    held(host.write_file("a.txt", "more\n"));
}

#[test]
fn on_a_terminal_a_diff_is_coloured_and_paged_and_a_closed_pipe_is_no_error() {
    let world = World::new();
    world.write("a.txt", "old\n");
    let mut host = world.serve(&["--ask", "overwrite", &world.root]);
    let id = held(host.write_file("a.txt", &"new\n".repeat(50_000)));
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let screen = openpt(flags).unwrap();
    unlockpt(&screen).unwrap();
    let show = |variables: &[(&str, &str)]| {
        let terminal = ioctl_tiocgptpeer(&screen, flags).unwrap();
        world
            .command(&["show", &id])
            .envs(variables.iter().copied())
            .stdout(terminal)
            .output()
            .unwrap()
    };

    assert!(show(&[("PAGER", "head > paged")]).status.success());
    assert!(
        world
            .text("paged")
            .contains("\u{1b}[31m-old\u{1b}[m\n\u{1b}[32m+new")
    );
    assert!(
        show(&[("PAGER", "head > paged"), ("NO_COLOR", "1")])
            .status
            .success()
    );
    assert!(world.text("paged").contains("\n-old\n+new"));
    assert_eq!(show(&[("PAGER", "no-such-pager")]).status.code(), Some(1));

    let unread = io::pipe().unwrap().1;
    let closed = world
        .command(&["show", &id])
        .stdout(unread)
        .output()
        .unwrap();
    assert!(
        closed.status.success() && closed.stderr.is_empty(),
        "{closed:?}"
    );
}

#[test]
fn show_says_where_to_find_an_id() {
    let world = World::new();

    world
        .cli(&["show", "nonsense"])
        .fails(1, "grantfs log --changes");
    world
        .cli(&["show", "abcdef0123-p1"])
        .fails(1, "grantfs status");
    world
        .cli(&["show", "abcdef0123-c1"])
        .fails(1, "grantfs log --changes");
}

#[test]
fn show_names_every_entry_that_a_copy_or_a_move_between_grants_makes() {
    let world = World::new();
    world.write("one/tree/deep/a.txt", "text");
    world.symlink("deep/a.txt", "one/tree/link");
    let (one, two) = (world.path("one"), world.mkdir("two"));
    let mut host = world.serve(&["--ask", "change", &one, &two]);
    let ends = json!({"source": "tree", "destination": format!("{two}/new"), "recursive": true});

    for tool in ["copy_path", "move_file"] {
        let mut ends = ends.clone();
        if tool == "move_file" {
            ends.as_object_mut().unwrap().remove("recursive");
        }
        let shown = world
            .cli(&["show", &held(host.tool(tool, ends))])
            .succeeds();

        for line in ["deep", "deep/a.txt (4 bytes)", "link -> deep/a.txt"] {
            assert!(shown.contains(&format!("+{two}/new/{line}\n")), "{shown}");
        }
    }
}
