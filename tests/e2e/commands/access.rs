//! What the policy lets a command do in the grants, and in the shared temporary folders.

use super::{output, run, serve};
use crate::support::session::profile;
use crate::support::{World, eventually};

const SECRET: &str = "hush-hush";
const NPMRC: &str = "//registry.example/:_authToken=hush-hush\n";

fn project() -> World {
    let world = World::new();
    #[rustfmt::skip]
    let plain = [
        "a.txt", "b.md", "src/lib.rs", "docs/guide.md", ".git/HEAD", ".git/hooks/keep", ".mcp.json",
        "bare/HEAD", "bare/objects/a", "bare/refs/a", "half/objects/a", "half/refs/a",
        "settings/tasks.json", "node_modules/p/ca.pem", "node_modules/p/.vscode/tasks.json",
        "node_modules/p/a.log",
    ];
    for name in plain {
        world.write(name, "plain\n");
    }
    for name in ["app/.env", "app/deep/id_rsa", ".ssh/hush-hush"] {
        world.write(name, SECRET);
    }
    let script = world.write("tool.key", format!("#!/bin/echo {SECRET}\n"));
    world.chmod(&script, 0o755);
    world.write("web/.npmrc", NPMRC);
    world.write("clean/.npmrc", "fund=false\n");
    world
}

#[track_caller]
fn unconfined(world: &World, command: &str) -> String {
    let mut shell = world.program("sh");
    shell
        .args(["-c", command])
        .env("TMPDIR", world.sibling("temp"));
    world.run(&mut shell).succeeds()
}

/// Each command works unconfined. Confined, it fails, shows and changes nothing, and is explained.
#[track_caller]
fn assert_refused(settings: &str, flags: &[&str], table: &[(&str, &str)]) {
    let world = project();
    let flags = [&["--profile", profile(&world, settings)], flags].concat();
    let before = world.tree();
    let mut host = serve(&world, &flags);
    for (command, advice) in table {
        unconfined(&project(), command);

        let reply = run(&mut host, command).ok();

        assert!(!reply.starts_with("Exit code 0"), "{command}: {reply}");
        assert!(reply.contains(advice), "{command}: {reply}");
        assert!(!reply.contains(SECRET), "{command}: {reply}");
        before.assert_same(&world.tree(), command);
    }
}

#[test]
fn hidden_and_protected_paths_hold_by_every_call() {
    #[rustfmt::skip]
    assert_refused("", &["--deny", "*.log"], &[
        ("cat app/deep/id_rsa",                          "--deny '!id_rsa'"),
        ("ls .ssh",                                      "--deny '!.ssh'"),
        ("./tool.key",                                   "--deny '!*.key'"),
        ("cat <>app/.env",                               "--deny '!.env'"),
        ("echo x >>app/.env",                            "--deny '!.env'"),
        ("echo x >src/ID_RSA.",                          "--deny '!id_rsa'"),
        ("rm app/.env",                                  "--deny '!.env'"),
        ("ln app/.env plain",                            "--deny '!.env'"),
        ("mv app/.env plain",                            "--deny '!.env'"),
        ("mv app/.env $TMPDIR/plain",                    "--deny '!.env'"),
        ("mv app/deep other",                            "holds something that is off limits"),
        ("mv a.txt .mcp.json",                           "--protect '!.mcp.json'"),
        ("chmod +x .mcp.json",                           "--protect '!.mcp.json'"),
        ("mv settings .vscode",                          ".vscode/tasks.json"),
        ("ln -s settings .vscode",                       ".vscode/"),
        ("ln -s docs .claude",                           ".claude/"),
        ("touch .git/hooks/new",                         "ask the user to install it"),
        ("mv .git plain",                                "only the user can move a git folder"),
        ("mkdir bare/.git",                              "--protect '!.git'"),
        ("touch bare/config",                            "is a git repository"),
        ("mv bare other",                                "is a git repository"),
        ("touch half/HEAD",                              "would become a git repository"),
        ("touch .grantfs-1f.tmp",                        "own files"),
        ("cat node_modules/p/a.log",                     "--deny '*.log'"),
        ("mkdir node_modules/p/.GIT",                    "--protect '!.git'"),
        ("mv app/.env node_modules/p/",                  "--deny '!.env'"),
        ("mv app node_modules/",                         "holds something that is off limits"),
        ("mv node_modules/p/.vscode .",                  ".vscode/tasks.json"),
        ("ln node_modules/p/ca.pem .",                   "--deny '!*.pem'"),
        ("echo x >>web/.npmrc",                          "holds a credential"),
        ("mv web/.npmrc plain",                          "holds a credential"),
        ("mv clean/.npmrc web/",                         "holds a credential"),
        ("mv web node_modules/",                         "holds a credential"),
        ("ln web/.npmrc plain",                          "holds a credential"),
        ("rm web/.npmrc",                                "holds a credential"),
    ]);
}

#[test]
fn operations_nested_paths_and_the_profile_hold() {
    #[rustfmt::skip]
    assert_refused("", &["--read", "docs", "--allow", "create=src"], &[
        ("echo x >docs/guide.md",  "--write"),
        ("rm docs/guide.md",       "not granted for delete"),
        ("mv docs/guide.md .",     "not granted for delete"),
        ("mv a.txt docs/",         "not granted for create"),
        ("mv docs other",          "docs"),
        ("cat src/lib.rs",         "not granted for read"),
        ("ls src",                 "not granted for list"),
    ]);
    #[rustfmt::skip]
    assert_refused("extends = 'editor'\nwritable_extensions = 'md'", &[], &[
        ("echo x >a.txt",          "writable_extensions"),
        ("mv b.md b.txt",          "writable_extensions"),
        ("rm b.md",                "forbids it"),
        ("mv b.md docs/guide.md",  "forbids it"),
    ]);
}

#[test]
fn a_second_name_is_refused_if_the_profile_says_so() {
    let world = World::new();
    world.write("single", "plain");
    std::fs::hard_link(&world.canary, world.path("linked")).unwrap();
    output(&mut serve(&world, &[]), "cat linked");
    let flags = ["--profile", profile(&world, "refuse_hard_links = true")];
    let mut host = serve(&world, &flags);

    for command in ["cat linked", "echo x >>linked", "ln single second"] {
        let reply = run(&mut host, command).ok();
        assert!(reply.starts_with("Exit code 1"), "{command}: {reply}");
        assert!(reply.contains("refuse_hard_links"), "{command}: {reply}");
    }
    assert_eq!(output(&mut host, "cat single"), "plain");
}

#[test]
fn packages_are_installed_staged_and_removed_whatever_they_ship() {
    let world = project();
    let before = world.tree();
    let mut host = serve(&world, &[]);

    let reply = output(
        &mut host,
        "set -e; cd node_modules; cat p/ca.pem; mv p .p-Ab3dEf9h; cp -r .p-Ab3dEf9h p; \
         echo x >p/.env; mv p '~'; rm -r .p-Ab3dEf9h; cd ..; rm -r node_modules",
    );

    assert!(
        !reply.contains("off limits") && !world.exists("node_modules"),
        "{reply}"
    );
    world.cli(&["undo"]).succeeds();
    before.assert_same(&world.tree(), "after the undo");
}

#[test]
fn what_is_near_a_rule_but_breaks_none_works() {
    let world = project();
    let mut host = serve(&world, &[]);

    for command in [
        "mv clean/.npmrc clean/plain",
        "mv web site",
        "ln a.txt second",
        "touch . half/config .env.example",
        "mv b.md $TMPDIR && mv $TMPDIR/b.md c.md",
        "mkdir -p $TMPDIR/r/.git/hooks && cd $TMPDIR/r && touch .env .git/HEAD && rm -r .git",
    ] {
        output(&mut host, command);
    }
    assert_eq!(world.text("site/.npmrc"), NPMRC);
    assert_eq!(world.text("c.md"), "plain\n");
}

#[test]
fn a_loader_gets_a_comment_for_a_hidden_env_file_and_stars_for_a_credential() {
    let world = project();
    assert!(unconfined(&world, "cat app/.env").contains(SECRET));
    let mut host = serve(&world, &[]);

    let reply = output(
        &mut host,
        "set -e; . app/.env; wc -l <app/.env; cat app/.env web/.npmrc",
    );

    assert!(reply.starts_with("1\n# This file is hidden"), "{reply}");
    assert!(reply.contains("_authToken=*********\n"), "{reply}");
    assert_eq!(reply.matches("--deny '!.env'").count(), 2, "{reply}");
    let log = world.cli(&["log", "--denied", "--json"]).succeeds();
    assert_eq!(
        log.lines().filter(|line| line.contains("app/.env")).count(),
        1,
        "{log}"
    );
}

#[test]
fn a_grant_of_one_file_opens_nothing_beside_it() {
    let world = World::new();
    let other = world.sibling("other");
    let granted = world.write(&format!("{other}/granted"), "old\n");
    world.write(&format!("{other}/beside"), SECRET);
    let mut host = serve(&world, &["--write", &granted]);

    output(&mut host, &format!("cat {granted} && echo new >{granted}"));
    for command in ["cat beside", "ls .", "touch new", "mv granted moved"] {
        let reply = run(&mut host, &format!("cd {other} && {command}")).ok();
        assert!(
            !reply.starts_with("Exit code 0") && !reply.contains(SECRET),
            "{reply}"
        );
    }
    assert_eq!(world.text(&granted), "new\n");
    assert_eq!(world.names(&other), ["beside", "granted"]);
}

#[test]
fn a_folder_that_takes_a_granted_ones_place_is_not_granted() {
    let world = World::new();
    let other = world.sibling("other");
    let file = world.write(&format!("{other}/file"), "plain");
    let mut host = serve(&world, &["--write", &other]);
    assert_eq!(output(&mut host, &format!("cat {file}")), "plain");

    world.rename(&other, &format!("{other}.old"));
    world.write(&file, SECRET);

    let reply = run(&mut host, &format!("cat {file}")).ok();
    assert!(
        reply.starts_with("Exit code 1") && !reply.contains(SECRET),
        "{reply}"
    );
}

#[test]
fn a_readable_folder_in_a_grant_keeps_its_secrets() {
    let world = project();
    world.write("app/plain", "plain");
    let app = world.path("app");
    let other = world.sibling("other");

    for policy in [&["."][..], &[&other, "--root", "."]] {
        let mut host = world.serve(&[policy, &["--commands", "--command-read", &app]].concat());
        assert_eq!(output(&mut host, &format!("cat {app}/plain")), "plain");
        let reply = run(&mut host, &format!("cat {app}/deep/id_rsa")).ok();
        assert!(
            reply.contains("off limits") && !reply.contains(SECRET),
            "{reply}"
        );
    }
}

#[test]
fn in_a_shared_folder_a_session_has_only_its_own_entries_until_it_ends() {
    for shared in ["/tmp", "/var/tmp", "/dev/shm"] {
        let world = World::new();
        let users = tempfile::Builder::new()
            .prefix("users")
            .tempdir_in(shared)
            .unwrap();
        let theirs = users.path().to_str().unwrap();
        let (mine, swapped) = (format!("{theirs}-mine"), format!("{theirs}-swapped"));
        let meeting = theirs.replace("/users", "/tmux-");
        world.write(&format!("{theirs}/file"), SECRET);
        let mut host = serve(&world, &[]);

        output(
            &mut host,
            &format!("mkdir -p {mine}.new/a && mv {mine}.new {mine} && touch {swapped}"),
        );
        output(
            &mut host,
            &format!("echo x >{mine}/a/.env && cat {mine}/a/.env && chmod 500 {mine}/a"),
        );
        world.rename(&world.write(&format!("{theirs}/new"), SECRET), &swapped);

        for (command, advice) in [
            (format!("ls {shared}"), "$TMPDIR"),
            (format!("ls {theirs}"), "--command-read"),
            (format!("cat {theirs}/file"), "--command-read"),
            (format!("cat {swapped}"), "--command-read"),
            (format!("touch {theirs}/file"), "--command-write"),
            (
                format!("ln {theirs}/file {mine}/link && rm {mine}/link"),
                "--command-read",
            ),
            (
                format!("mv {theirs} {mine}/x && mv {mine}/x {theirs}"),
                "did not make",
            ),
            (
                format!("mkdir {meeting} && rmdir {meeting}"),
                "programs meet",
            ),
        ] {
            unconfined(&world, &command);
            let reply = run(&mut host, &command).ok();
            assert!(!reply.starts_with("Exit code 0"), "{command}: {reply}");
            assert!(
                reply.contains(advice) && !reply.contains(SECRET),
                "{command}: {reply}"
            );
        }
        let reply = run(&mut serve(&world, &[]), &format!("cat {mine}/a/.env")).ok();
        assert!(reply.starts_with("Exit code 1"), "another session: {reply}");

        host.finish();
        eventually("the session's entries are gone", || !world.exists(&mine));
        assert_eq!(world.text(&swapped), SECRET);
        world.remove(&swapped);
    }
}

#[test]
fn advice_names_each_cause_once_and_no_probe_that_a_program_passes_over() {
    let world = project();
    let mut host = serve(&world, &[]);
    let tools = world.sibling("tools");
    let probes = &format!(
        "(ls /etc .. /; mkdir {tools}/__pycache__; touch {tools}/.package-cache) >/dev/null 2>&1; true"
    );

    assert_eq!(output(&mut host, probes), "");
    let reply = output(&mut host, &format!("rm -r .git 2>/dev/null; {probes}"));
    assert_eq!(
        reply.matches("ask the user to install it").count(),
        1,
        "{reply}"
    );
    assert!(!reply.contains("/etc"), "{reply}");
    assert!(run(&mut host, "ls /etc").ok().contains("--command-read"));

    let log = world.cli(&["log", "--denied", "--json"]).succeeds();
    assert!(
        log.contains(".git/HEAD") && log.contains(".git/hooks/keep"),
        "{log}"
    );
}

#[test]
fn a_deep_folder_in_a_shared_folder_is_removed_too() {
    let world = World::new();
    let users = tempfile::TempDir::with_prefix_in("users", "/tmp").unwrap();
    let mine = format!("{}-mine", users.path().display());
    let deepest = format!("{mine}{}", "/a".repeat(600));

    let args = ["run", "--", "mkdir", "-p", &deepest];
    let mut command = world.command_after("ulimit -n 256", &args);

    assert!(command.output().unwrap().status.success());
    assert!(!world.exists(&mine));
}
