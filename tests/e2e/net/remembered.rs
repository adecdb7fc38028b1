//! `approve --always` and `grant --net`. A mock of a company's proxy plays the internet.

use std::process::Stdio;

use super::grants::{Mock, run, start};
use crate::support::session::{held, pending, session_id};
use crate::support::{Output, World};

/// Has a session ask about `name`, and answers with `--always`.
fn approve_always(world: &World, mock: &Mock, name: &str) -> Output {
    let mut host = mock.serve(world, &["--ask", "net"]);
    let call = start(&mut host, &format!("get {name}"));
    let said = world.cli(&["approve", &pending(world, &host).0, "--always"]);
    assert!(host.outcome(call).ok().contains("served"), "{said:?}");
    said
}

/// Returns the file, which the command must name.
fn remember(world: &World, mock: &Mock, name: &str) -> String {
    let said = approve_always(world, mock, name).succeeds();
    let folder = format!("{}/.config/grantfs/projects", world.home);
    let [name] = &world.names(&folder)[..] else {
        panic!("{said}");
    };
    let file = format!("{folder}/{name}");
    assert!(said.contains(&file), "{said}");
    file
}

#[test]
fn a_host_is_remembered_for_its_project_alone_and_within_the_ceiling() {
    let (world, mock) = (World::new(), Mock::start());
    let file = remember(&world, &mock, "OK.test.");
    assert!(world.text(&file).contains("\nversion = 1\n"));
    assert_eq!(world.mode(&file) & 0o777, 0o600);
    assert!(run(&mut mock.serve(&world, &[]), "get ok.test").contains("served"));

    let why = |more: &[&str]| world.cli(&[&["why", "connect", "ok.test"], more].concat());
    let shared = world.sibling("shared");
    let link = world.symlink(&world.root, &format!("{shared}/link"));
    let namesake = world.mkdir(&format!("{shared}/project"));
    let inner = world.mkdir("inner");
    for same in [&[&*link][..], &[], &[&*namesake, "."]] {
        assert!(why(same).succeeds().contains(&file), "{same:?}");
    }
    for other in [
        &[&*namesake][..],
        &[&inner],
        &["--read", ".", &namesake],
        &["--net-deny", "ok.test"],
        &[".", "--gateway-role", "admin"],
    ] {
        assert_eq!(why(other).code, Some(1), "{other:?}");
    }
    why(&[&namesake, "--profile", &file]).succeeds();

    let ceiling = world.write(&format!("{shared}/ceiling.toml"), "net = 'other.test'");
    let mut command = world.command(&["why", "connect", "ok.test"]);
    let said = world.run(command.env("GRANTFS_CEILING", ceiling));
    assert!(said.exits(1).stderr.contains("skipping the host ok.test"));
}

#[test]
fn no_session_can_change_what_is_remembered() {
    let (world, mock) = (World::new(), Mock::start());
    let file = remember(&world, &mock, "ok.test");
    let before = world.text(&file);
    let config = format!("{}/.config", world.home);

    for flags in [&[][..], &[&*world.home]] {
        let mut host = mock.serve(&world, flags);
        host.write_file(&file, "net = 'no.test'").denied();
        let script = format!(
            "cd {config}/grantfs; echo '#' >>{file}; rm {file}; echo >projects/new.toml
             mv projects old; mv {config} {config}2; echo tried"
        );
        assert!(run(&mut host, &script).contains("tried"));
    }
    assert_eq!(world.text(&file), before);
    assert_eq!(world.names(&format!("{config}/grantfs/projects")).len(), 1);
    let args = ["serve", ".", "--commands", "--command-write", &config];
    world.cli(&args).fails(2, "own files");

    world.rename(&file, &world.path("hosts.toml"));
    world.symlink(&world.path("hosts.toml"), &file);
    world.cli(&["run", "true"]).fails(2, "is a link");
}

#[test]
fn the_file_keeps_the_users_edits_and_a_wrong_one_is_named() {
    let (world, mock) = (World::new(), Mock::start());
    let file = remember(&world, &mock, "ok.test");
    for edited in [
        "\u{feff}version = 1\r\nnet = [\r\n  'a.test', # mine\r\n]\r\n",
        "net = [\n  'a.test' # mine\n]",
        "net = 'a.test' # mine",
    ] {
        world.write(&file, edited);
        remember(&world, &mock, "b.test");
        let text = world.text(&file);
        assert!(text.contains("# mine"), "{text}");
        for host in ["a.test", "b.test"] {
            world.cli(&["why", "connect", host]).succeeds();
        }
    }
    for (wrong, cause) in [
        ("version = 2", "upgrade"),
        ("write = '/'", "unknown field"),
        ("net = '10.0.0.0/8'", "range"),
    ] {
        world.write(&file, wrong);
        let said = world.cli(&["run", "true"]).exits(2).stderr;
        assert!(said.contains(&file) && said.contains(cause), "{said}");
    }
    world.cli(&["serve", "."]).succeeds();
}

#[test]
fn what_cannot_be_remembered_is_said() {
    let (world, mock) = (World::new(), Mock::start());
    world.write("a.txt", "a");
    let mut host = world.serve(&[".", "--ask", "overwrite"]);
    let id = held(host.write_file("a.txt", "b"));
    let always = ["approve", &id, "--always"];
    world.cli(&always).fails(1, "only hosts");
    world
        .cli(&[&always[..], &["--for", "1m"]].concat())
        .fails(2, "--for");
    assert_eq!(pending(&world, &host).0, id);

    world.write(&format!("{}/.config/grantfs/projects", world.home), "");
    let said = approve_always(&world, &mock, "ok.test").exits(1).stderr;
    assert!(said.contains("this session only"), "{said}");
}

#[test]
fn a_live_session_is_granted_a_host_as_it_was_typed() {
    let (world, mock) = (World::new(), Mock::start());
    let mut host = mock.serve(&world, &["--net-deny", "no.test"]);
    let session = session_id(&world, &host);
    let grant = |name| world.cli(&["grant", &session, "--net", name]);

    assert!(run(&mut host, "get ok.test").contains("refused"));
    grant("https://OK.test./").succeeds();
    assert!(run(&mut host, "get ok.test").contains("served"));
    grant("no.test:22").fails(1, "--net-deny");
    grant("@packages").fails(2, "restart");
    world.cli(&["grant", &session]).fails(2, "PATH");
}

#[test]
fn run_starts_under_a_ceiling_without_the_network_and_reaches_only_its_hosts() {
    let (world, mock) = (World::new(), Mock::start());
    let script = format!("{}get ok.test; get no.test", super::grants::CLIENT);
    for (ceiling, expected) in [
        ("command_net = false", "refused\nrefused\n"),
        ("command_net = false\nnet = 'ok.test'", "served\nrefused\n"),
        ("", "served\nserved\n"),
    ] {
        let file = world.write(&format!("{}/ceiling.toml", world.home), ceiling);
        let args = ["run", "--net", "*.test", "bash", "-c", &script];
        let mut command = mock.command(&world, &args);
        command.env("GRANTFS_CEILING", file).stdin(Stdio::null());
        assert_eq!(world.run(&mut command).succeeds(), expected, "{ceiling}");
    }
}
