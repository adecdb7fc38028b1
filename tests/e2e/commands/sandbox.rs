//! What a command can reach.

use serde_json::json;

use super::{output, run, serve};
use crate::support::session::{events, held, profile, session_id};
use crate::support::{Peer, World};

#[test]
fn the_tool_is_off_by_default() {
    let world = World::new();
    let mut host = world.host();

    assert!(!host.tool_names().contains(&"run_command".into()));
    run(&mut host, "true").denied();
    assert!(
        serve(&world, &[])
            .tool_names()
            .contains(&"run_command".into())
    );
}

#[test]
fn a_command_reaches_no_secret_and_nothing_of_grantfs() {
    let world = World::new();
    world.write("file", "plain");
    world.write("src/.env", "canary");
    world.write("a.secret", "canary");
    world.symlink("src/.env", "link");
    let mut host = serve(&world, &["--deny", "*.secret"]);
    let (root, state, canary) = (&world.root, &world.state, &world.canary);

    for command in [
        "grep canary src/.env".into(),
        "cat a.secret".into(),
        "grep canary link".into(),
        format!("grep canary {root}/src/.env"),
        format!("ln -s {root}/src/.env mine && grep canary mine"),
        format!("ln {root}/src/.env mine"),
        format!("cat {canary}"),
        format!("cat {state}/grantfs/audit/*"),
        format!("ls {}", world.runtime),
        "cat /proc/$PPID/stat".into(),
        "kill -0 $PPID".into(),
    ] {
        let unconfined = world.run(world.program("sh").args(["-c", &command]));
        assert_eq!(unconfined.code, Some(0), "{command}: {unconfined:?}");
        let remove_mine = || world.run(world.program("rm").args(["-f", "mine"]));
        remove_mine().succeeds();

        let reply = run(&mut host, &command).ok();

        assert!(
            !reply.starts_with("Exit code 0") && !reply.contains("canary\n"),
            "{command}: {reply}"
        );
        remove_mine().succeeds();
    }
    assert_eq!(output(&mut host, "cat file"), "plain");
}

#[test]
fn the_environment_is_clean_but_for_what_the_user_names() {
    let world = World::new();
    let mut command = world.command(&[
        "serve",
        ".",
        "--commands",
        "--command-env",
        "KEPT",
        "--command-env",
        "SET=1",
    ]);
    let mut host = Peer::spawn(command.env("KEPT", "yes").env("TOKEN", "canary")).initialized();

    let variables = output(&mut host, "env; cat /proc/self/environ; ls /proc/self/fd");

    assert!(
        variables.contains("KEPT=yes")
            && variables.contains("SET=1")
            && !variables.contains("canary")
    );
    assert!(variables.ends_with("0\n1\n2\n3"), "{variables}");
    assert!(!variables.contains(&format!("HOME={}", world.home)));
}

#[test]
fn a_refusal_names_the_flag_and_the_flag_works() {
    let world = World::new();
    let tools = world.sibling("tools");
    world.chmod(&world.write(&format!("{tools}/tool"), "#!/bin/sh\n"), 0o755);
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();

    for (command, flags) in [
        (format!("{tools}/tool"), &["--command-read", &tools][..]),
        (format!("cat {tools}/tool"), &["--command-read", &tools]),
        (format!("mkdir {tools}/cache"), &["--command-write", &tools]),
        (format!("echo >{tools}/log"), &["--command-write", &tools]),
        (
            format!("bash -c ': </dev/udp/127.0.0.1/{port}'"),
            &["--command-net"],
        ),
    ] {
        let reply = run(&mut serve(&world, &[]), &command).ok();
        assert!(reply.contains(flags[0]), "{command}: {reply}");
        output(&mut serve(&world, flags), &command);
    }
}

#[test]
fn a_readable_folder_does_not_open_the_profile_in_it() {
    let world = World::new();
    let tools = world.sibling("tools");
    let profile = world.write(&format!("{tools}/mine.toml"), "# canary\n");
    let line = format!("cat {profile}");
    let flags = ["--command-read", &tools, "--profile", &profile];

    assert_eq!(output(&mut serve(&world, &flags[..2]), &line), "# canary");
    let reply = run(&mut serve(&world, &flags), &line).ok();

    assert!(
        reply.contains("own files") && !reply.contains("canary"),
        "{reply}"
    );
}

#[test]
fn a_readable_folder_around_the_grant_does_not_open_its_secrets() {
    let world = World::new();
    world.write(".env", "canary");
    let base = world.path("..");
    let mut host = serve(&world, &["--command-read", &base]);

    output(&mut host, &format!("cat {}", world.canary));
    for secret in [
        world.path(".env"),
        format!("{}/grantfs/audit/*", world.state),
    ] {
        assert!(
            !run(&mut host, &format!("grep . {secret} | grep -v '^#'"))
                .ok()
                .starts_with("Exit code 0")
        );
    }
    for path in [&world.root, &world.state] {
        world
            .cli(&["serve", ".", "--commands", "--command-write", path])
            .fails(2, "--command-write");
    }
}

#[test]
fn every_command_is_logged_and_ask_holds_it() {
    let world = World::new();
    let mut host = serve(&world, &["--ask", "command"]);

    let id = held(run(&mut host, "echo hi >file"));
    assert!(
        world
            .cli(&["show", &id])
            .succeeds()
            .contains("echo hi >file")
    );
    world.cli(&["approve", &id]).succeeds();
    held(run(&mut host, "echo other"));
    output(&mut host, "echo hi >file");

    held(run(&mut host, "echo hi >file"));
    let logged = events(&world, &session_id(&world, &host), "command");
    assert_eq!(
        json!([logged[0]["detail"], logged[1]["detail"], logged.len()]),
        json!(["echo hi >file", "Exit code 0", 2])
    );
}

#[test]
fn the_ceiling_bounds_every_flag() {
    let world = World::new();
    let (tools, cache) = (world.sibling("tools"), world.sibling("cache"));
    let under = |text: &str, args: &[&str]| {
        let ceiling = world.write(
            &format!("{}/ceiling.toml", world.home),
            format!("write = '{}'\n{text}", world.root),
        );
        world.run(
            world
                .command(args)
                .env("GRANTFS_CEILING", ceiling)
                .stdin(std::process::Stdio::null()),
        )
    };
    for (forbidding, allowing, flags) in [
        ("commands = false", String::new(), &["--commands"][..]),
        (
            "server_net = false",
            "server_net = false\ncommand_net = true".into(),
            &["--command-net"],
        ),
        (
            "command_env = []",
            "command_env = 'A'".into(),
            &["--command-env", "A=1"],
        ),
        (
            "",
            format!("command_read = '{tools}'"),
            &["--command-read", &tools],
        ),
        (
            "",
            format!("command_write = '{cache}'"),
            &["--command-write", &cache],
        ),
    ] {
        let args = [&["serve", "."], flags].concat();
        under(forbidding, &args).fails(2, flags[0]);
        under(&allowing, &args).succeeds();
    }
    under("commands = false", &["run", "--", "true"]).fails(2, "--commands");
    under("command_net = false", &["run", "--", "true"]).succeeds();
    under("command_net = false", &["run", "--command-net", "true"]).fails(2, "--command-net");
    under("", &["proxy", "--server-write", &cache, "--", "true"]).fails(2, "--server-write");
    let by_profile = profile(&world, "commands = true\ncommand_env = 'A=b'");
    assert_eq!(
        output(&mut world.serve(&[".", "--profile", by_profile]), "echo $A"),
        "b"
    );
}

#[test]
fn an_unmodified_server_changes_only_the_folder_that_it_is_given() {
    let world = World::new();
    let script = format!("echo x >{}/new; echo x >{}/new", world.root, world.outside);
    let mut server = Peer::spawn(&mut world.command(&[
        "proxy",
        "--server-write",
        ".",
        "--",
        "sh",
        "-c",
        &script,
    ]));

    server.send("initialize", json!({}));
    server.wait_for_exit();

    assert_eq!(world.text("new"), "x\n");
    assert!(
        server
            .stderr()
            .contains("no pattern, approval, log or undo applies")
    );
    world
        .cli(&["proxy", "--server-write", &world.state, "--", "true"])
        .fails(2, "own files");
}

#[test]
fn the_advice_for_a_secret_works() {
    let world = World::new();
    let inside = world.write(".env", "canary");
    let outside = world.write(&format!("{}/.env", world.sibling("other")), "canary");

    for (path, advised, flags) in [
        (&inside, "!", ["--deny", "!.env"]),
        (&outside, "--command-read", ["--command-read", &outside]),
    ] {
        let command = format!("cat {path}");
        let reply = run(&mut serve(&world, &[]), &command).ok();
        assert!(reply.contains(advised), "{reply}");
        assert_eq!(output(&mut serve(&world, &flags), &command), "canary");
    }
}

#[test]
fn dev_fd_names_the_commands_own_descriptors() {
    let world = World::new();
    let real = world.write("file", "x");
    let mut host = serve(&world, &[]);

    for file in ["file", &real] {
        let each = format!("eval \"exec $n<{file}\"; cat /dev/fd/$n");
        let command = format!("for n in $(seq 3 9); do {each}; done; cat /dev/stdin <{file}");
        assert_eq!(output(&mut host, &command), "x".repeat(8));
    }
}
