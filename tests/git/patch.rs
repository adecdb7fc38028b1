//! `grantfs diff | git apply --reverse` gives back what a session found.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use rustix::process::Signal;
use serde_json::json;

use crate::support::random::{Dice, check_every_seed, make_writable, plant, request};
use crate::support::session::session_id;
use crate::support::tree::{Entry, Tree};
use crate::support::{Peer, World};

/// What a patch can express: files and links, and the owner's execute bit.
fn as_git_sees(mut tree: Tree) -> Tree {
    tree.0
        .retain(|_, entry| !matches!(entry, Entry::Folder { .. }));
    for entry in tree.0.values_mut() {
        if let Entry::File { mode, .. } = entry {
            *mode &= 0o100;
        }
    }
    tree
}

/// Plants a tree in the root, and has a session make random changes to it. Even seeds use tools.
/// Returns the session, its id, and the tree that it found.
fn random_session(world: &World, seed: u64, dice: &mut Dice) -> (Peer, String, Tree) {
    println!("seed {seed}");
    plant(world, &world.root, dice);
    let policy = ["--no-sync", "--write", &world.root];
    let has_tools = seed.is_multiple_of(2);
    let mut peer = if has_tools {
        world.serve(&policy)
    } else {
        world.granted(&policy)
    };
    let id = session_id(world, &peer);
    let original = world.tree();
    for _ in 0..5 + dice.below(30) {
        let (method, params) = request(&world.tree(), has_tools.then_some(&id), dice);
        println!("{method} {:.300}", params.to_string());
        drop(peer.call(method, params));
    }
    (peer, id, original)
}

/// Returns whether there was a patch.
#[track_caller]
fn reverse_with_git(world: &World, args: &[&str]) -> bool {
    let patch = format!("{}/patch", world.home);
    let diff = world
        .run(&mut world.command_after(&format!("exec >{patch}"), args))
        .exits(0);
    assert!(!diff.stderr.contains("something else"), "{diff:?}");
    if world.bytes(&patch).is_empty() {
        return false;
    }
    make_writable(world);
    // Git cannot put a file where empty folders are.
    let prune = [".", "-mindepth", "1", "-type", "d", "-empty", "-delete"];
    world.run(world.program("find").args(prune)).succeeds();
    let apply = ["apply", "--reverse", "--whitespace=nowarn", &patch];
    let applied = world.run(world.program("git").args(apply));
    let text = String::from_utf8_lossy(&world.bytes(&patch)).into_owned();
    assert_eq!(applied.code, Some(0), "{applied:?}\n{text:.5000}");
    true
}

#[test]
fn git_takes_back_a_random_session_whether_live_ended_or_killed() {
    check_every_seed(30, |seed| {
        let world = World::new();
        let (mut peer, session, original) = random_session(&world, seed, &mut Dice(seed));
        match seed % 3 {
            0 => {}
            1 => assert!(peer.finish().success()),
            _ => peer.process.end_with(Signal::KILL),
        }

        let has_patch = reverse_with_git(&world, &["diff", "--session", &session]);

        as_git_sees(original).assert_same(&as_git_sees(world.tree()), "after git apply");
        has_patch
    });
}

#[test]
fn git_takes_back_odd_names_and_contents() {
    let world = World::new();
    let names = [
        "a b",
        "é",
        "q\"uote",
        "back\\slash",
        "tab\t",
        "new\nline",
        "end ",
        "\u{202e}x",
        "-",
    ];
    for name in names {
        world.write(&format!("old/{name}"), "one\r\ntwo");
        world.write(&format!("edit/{name}"), "one\r\ntwo");
    }
    let not_utf8 = [world.root.as_bytes(), b"/old/caf\xe9"].concat();
    fs::write(OsStr::from_bytes(&not_utf8), b"caf\xe9\n").unwrap();
    world.write("large", "line\n".repeat(4 << 20));
    world.write("empty", "");
    world.write("script", "true\n");
    let copy = world.sibling("copy");
    world
        .run(world.program("cp").args(["-a", ".", &copy]))
        .succeeds();
    let mut host = world.host();
    host.tool(
        "move_file",
        json!({"source": "old", "destination": "new one"}),
    )
    .ok();
    for name in names {
        host.edit(&format!("edit/{name}"), "one", "1").ok();
        host.write_file(&format!("made/{name}"), "").ok();
    }
    host.edit("new one/a b", "two", "2").ok();
    host.tool("append_file", json!({"path": "large", "content": "end"}))
        .ok();
    host.tool("delete_path", json!({"path": "empty"})).ok();
    host.tool(
        "write_file",
        json!({"path": "script", "content": "true\n", "executable": true}),
    )
    .ok();

    assert!(reverse_with_git(&world, &["diff"]));

    world
        .run(world.program("diff").args(["-rq", ".", &copy]))
        .succeeds();
    assert_eq!(world.mode("script") & 0o111, 0);
}

#[test]
fn git_brings_back_deleted_links_and_scripts_as_what_they_were() {
    let world = World::new();
    world.write("script", "true\n");
    world.chmod("script", 0o755);
    world.symlink("script", "link");
    world.symlink("script", "replaced");
    let original = world.tree();
    let mut host = world.host();
    for path in ["link", "replaced", "script"] {
        host.tool("delete_path", json!({"path": path})).ok();
    }
    host.write_file("replaced", "text\n").ok();

    assert!(reverse_with_git(&world, &["diff"]));

    as_git_sees(original).assert_same(&as_git_sees(world.tree()), "after git apply");
}

fn shell(world: &World, line: &str) -> String {
    let mut shell = world.program("/bin/sh");
    shell
        .args(["-ec", line])
        .arg(world.command(&[]).get_program());
    world.run(&mut shell).exits(0).stderr
}

#[test]
fn in_a_subfolder_a_warning_names_the_option_that_git_needs() {
    let world = World::new();
    world.write("src/it's here/a", "1\n");
    shell(&world, "git init -q");
    world.host().write_file("src/it's here/a", "2\n").ok();

    let said = shell(&world, r#"cd src/it*; "$0" diff | git apply --reverse"#);
    assert_eq!(world.text("src/it's here/a"), "2\n");
    let option = said
        .split('`')
        .find(|part| part.starts_with("--directory"))
        .expect(&said);
    shell(
        &world,
        &format!(r#"cd src/it*; "$0" diff | git apply --reverse {option}"#),
    );

    assert_eq!(world.text("src/it's here/a"), "1\n");
}

#[test]
fn git_takes_back_binary_files_in_a_sha256_repository_and_its_worktrees() {
    for folder in [".", "linked"] {
        let world = World::new();
        shell(
            &world,
            "git init -q --object-format=sha256
             git -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m start
             git worktree add -q linked",
        );
        let [changed, gone, made] =
            ["changed", "gone", "made"].map(|name| format!("{folder}/{name}"));
        world.write(&changed, "\0one");
        world.write(&gone, "\0two");
        let original = world.tree();
        let mut host = world.host();
        host.write_file(&changed, "\0three").ok();
        host.write_file(&made, "\0four").ok();
        host.tool("delete_path", json!({"path": gone})).ok();

        let said = shell(
            &world,
            &format!(r#"cd {folder}; "$0" diff | git apply --reverse"#),
        );

        assert_eq!(said, "");
        as_git_sees(original).assert_same(&as_git_sees(world.tree()), "after git apply");
    }
}

#[test]
fn a_file_that_git_converts_comes_back_exactly_or_is_named() {
    const LF: &str = "one\ntwo\n";
    const CRLF: &str = "one\r\ntwo\r\n";
    // The setup, the file's text, and the cause that the warning gives.
    #[rustfmt::skip]
    let cases = [
        ("true", LF, None),
        ("true", CRLF, None),
        ("git config core.autocrlf true", LF, Some("line ends")),
        ("git config core.autocrlf true", CRLF, None),
        ("git config core.autocrlf input", LF, None),
        ("git config core.autocrlf input", CRLF, Some("line ends")),
        ("git config --global core.autocrlf yes", LF, Some("line ends")),
        ("git config --global core.autocrlf true; git config core.autocrlf false", LF, None),
        ("printf '[core]\\nautocrlf\\n' >.git/more; git config include.path more", LF, Some("line ends")),
        ("git config core.autocrlf true; echo '*.txt binary' >.gitattributes", LF, None),
        ("git config core.eol crlf", LF, None),
        ("git config core.eol crlf; echo '* text' >.gitattributes", LF, Some("line ends")),
        ("echo '* text=auto' >.gitattributes", LF, None),
        ("echo '* text=auto' >.gitattributes", CRLF, Some("line ends")),
        ("echo '/a.txt eol=crlf' >d/.gitattributes", LF, Some("line ends")),
        ("echo '/a.txt eol=crlf' >.gitattributes", LF, None),
        ("echo '* eol=crlf' >.gitattributes; echo '* eol=lf' >d/.gitattributes", LF, None),
        ("printf '[attr]dos eol=crlf\\r\\n\"d/*\" dos\\r\\n' >.gitattributes", LF, Some("line ends")),
        ("echo '* eol=crlf' >.git/info/attributes", LF, Some("line ends")),
        ("mkdir -p ~/.config/git; echo '* eol=crlf' >~/.config/git/attributes", LF, Some("line ends")),
        ("echo '* eol=crlf' >~/mine; git config core.attributesFile '~/mine'", LF, Some("line ends")),
        ("echo '* ident' >.gitattributes", LF, None),
        ("echo '* ident' >.gitattributes", "one\ntwo $Id$\n", Some("ident")),
        ("echo '*.txt filter=up' >.gitattributes; git config filter.up.smudge 'tr a-z A-Z'", LF, Some("filter")),
        ("echo '*.txt working-tree-encoding=UTF-16LE' >.gitattributes", LF, Some("working-tree-encoding")),
    ];
    for (setup, text, cause) in cases {
        let world = World::new();
        world.write("d/a.txt", text);
        shell(&world, &format!("git init -q; {setup}"));
        world.host().edit("d/a.txt", "one", "1").ok();

        let said = shell(
            &world,
            r#""$0" diff | git apply --reverse 2>/dev/null || true"#,
        );

        match cause {
            Some(cause) => assert!(
                said.contains(cause) && said.contains("d/a.txt"),
                "{setup}: {said}"
            ),
            None => assert_eq!([&said, &world.text("d/a.txt")], ["", text], "{setup}"),
        }
    }
}
