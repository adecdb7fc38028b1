//! Help, `config`, completions and manual pages.

use std::io;

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use serde_json::{Value, json};

use crate::support::{Peer, World};

fn commands(world: &World) -> Vec<String> {
    let help = world.cli(&["--help"]).succeeds();
    let listed = help
        .split_once("Commands:\n")
        .unwrap()
        .1
        .split_once("\n\n")
        .unwrap()
        .0;
    let names = listed
        .lines()
        .filter(|line| !line.starts_with("   "))
        .map(|line| line.split_whitespace().next());
    names
        .flatten()
        .filter(|name| *name != "help")
        .map(String::from)
        .collect()
}

#[test]
fn every_command_has_an_example_a_manual_page_and_completions() {
    let world = World::new();
    world.cli(&["man", "pages"]).succeeds();
    let scripts =
        ["bash", "zsh", "fish"].map(|shell| world.cli(&["completions", shell]).succeeds());
    let commands = commands(&world);

    assert!(commands.len() > 20);
    for command in &commands {
        let help = world.cli(&[command, "--help"]).succeeds();
        assert!(
            help.split_once("Example")
                .is_some_and(|(_, rest)| rest.contains(&format!("grantfs {command}"))),
            "{help}"
        );
        assert!(
            world
                .text(&format!("pages/grantfs-{command}.1"))
                .contains("Example")
        );
        assert!(scripts.iter().all(|script| script.contains(command)));
    }
    assert!(scripts.iter().all(|script| script.contains("server-read")));
    assert!(world.text("pages/grantfs-serve.1").contains(r"read\-only"));
}

#[test]
fn a_misspelt_command_is_not_taken_for_a_folder() {
    let world = World::new();

    world.cli(&["stauts"]).fails(2, "'status'");
    for (typed, meant) in [
        ("lgo", "log"),
        ("udno", "undo"),
        ("dif", "diff"),
        ("Review", "review"),
    ] {
        world
            .cli(&[typed, "--stat"])
            .fails(2, &format!("did you mean '{meant}'"));
    }
    world.cli(&["missing"]).fails(1, "skipping");
    world.mkdir("stauts");
    world.cli(&["stauts"]).succeeds();
}

#[test]
fn the_configuration_for_each_host_starts_the_same_policy_from_anywhere() {
    let world = World::new();
    world.write("my \"docs\"/a.txt", "text");
    world.write("out/-secret", "");
    world.write("team.toml", "protect = '*.lock'");
    let policy = [
        "--read",
        "my \"docs\"",
        "out",
        "--deny=-secret",
        "--profile",
        "team.toml",
        "--no-sync",
    ];

    for host in [
        "claude-desktop",
        "claude-code",
        "cursor",
        "vscode",
        "codex",
        "gemini",
    ] {
        let printed = world
            .cli(&[&["config", host], &policy[..]].concat())
            .succeeds();
        let (all, key): (Value, _) = match host {
            "codex" => (toml::from_str(&printed).unwrap(), "mcp_servers"),
            _ => (
                serde_json::from_str(&printed).unwrap(),
                if host == "vscode" {
                    "servers"
                } else {
                    "mcpServers"
                },
            ),
        };
        let server = &all[key]["grantfs"];
        assert_eq!(server["env"], json!({"XDG_STATE_HOME": world.state}));
        let mut command = world.program(server["command"].as_str().unwrap());
        let arguments = server["args"]
            .as_array()
            .unwrap()
            .iter()
            .map(|word| word.as_str().unwrap());
        let mut peer = Peer::spawn(command.args(arguments).current_dir("/")).initialized();

        assert_eq!(peer.read_text("a.txt").ok(), "text");
        peer.write_file("a.txt", "").denied();
        peer.read_text(&world.path("out/-secret")).denied();
        peer.write_file(&world.path("out/a.lock"), "").denied();
        peer.write_file(&world.path("out/a.txt"), "").ok();
    }
}

#[test]
fn an_empty_policy_suggests_a_dir_only_where_the_command_takes_one() {
    let world = World::new();
    for args in [&["serve"][..], &["why", "read", "a"], &["config", "cursor"]] {
        world.cli(args).fails(2, "the policy is empty: give a DIR");
    }
    for args in [&["broker"][..], &["proxy", "--", "true"]] {
        world.cli(args).fails(2, "the policy is empty: name a path");
    }
}

#[test]
fn on_a_terminal_a_session_says_what_it_is_waiting_for() {
    let world = World::new();
    for (command, peer) in [("serve", "an MCP host"), ("broker", "files/* requests")] {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let keyboard = openpt(flags).unwrap();
        unlockpt(&keyboard).unwrap();
        let terminal = ioctl_tiocgptpeer(&keyboard, flags).unwrap();
        rustix::io::write(&keyboard, b"\x04").unwrap();

        let output = world
            .run(world.command(&[command, "--read", "."]).stdin(terminal))
            .exits(0);

        assert!(
            output.stderr.contains(&format!("waiting for {peer}")),
            "{output:?}"
        );
        assert_eq!(world.cli(&[command, "--read", "."]).exits(0).stderr, "");
    }
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let world = World::new();
    world.host().finish_quietly();
    for arguments in [
        &["status"][..],
        &["log"],
        &["doctor"],
        &["completions", "bash"],
        &["token"],
        &["--help"],
    ] {
        let output = world
            .command(arguments)
            .stdout(io::pipe().unwrap().1)
            .output()
            .unwrap();
        assert!(
            output.status.success() && output.stderr.is_empty(),
            "{arguments:?}: {output:?}"
        );
    }
}
