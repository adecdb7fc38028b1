//! A background command lives until it ends, is stopped, or the session ends.

use rustix::process::Signal;
use serde_json::json;

use super::{output, serve, sleepers};
use crate::support::session::{pending, session_id};
use crate::support::tools::Outcome;
use crate::support::{Code, Peer, Process, World, eventually};

fn try_start(host: &mut Peer, command: &str) -> Outcome {
    let arguments = json!({"command": command, "background": true});
    host.tool("run_command", arguments)
}

#[track_caller]
fn start(host: &mut Peer, command: &str) -> String {
    let started = try_start(host, command);
    let id = started.0["structuredContent"]["id"].as_str();
    id.unwrap_or_else(|| panic!("{}", started.text())).into()
}

fn read(host: &mut Peer, id: &str, wait: u64) -> Outcome {
    host.tool("read_command", json!({"id": id, "wait": wait}))
}

#[test]
fn each_read_gives_what_is_new_and_the_last_the_exit_code_and_the_change() {
    let world = World::new();
    let mut host = serve(&world, &[]);
    let id = start(
        &mut host,
        "echo first; sleep 600; echo second; touch file; exit 3",
    );
    let sleeper = sleepers(&host.process, 1).remove(0);

    let early = read(&mut host, &id, 0).ok();
    sleeper.signal(Signal::TERM);
    let late = read(&mut host, &id, 600).ok();
    let again = read(&mut host, &id, 0).ok();

    assert!(
        early.contains("first") && !early.contains("Exit code"),
        "{early}"
    );
    assert!(late.contains("second") && !late.contains("first"), "{late}");
    assert!(
        late.contains(&format!("{}-c1", session_id(&world, &host))),
        "{late}"
    );
    assert!(
        again.contains("Exit code 3") && !again.contains("second"),
        "{again}"
    );
}

#[test]
fn their_number_is_bounded_and_all_end_with_the_session() {
    let world = World::new();
    let mut host = serve(&world, &[]);
    let ids = [(); 16].map(|()| start(&mut host, "sleep 600"));

    try_start(&mut host, "sleep 600")
        .fails(Code::QuotaExceeded)
        .mentions(&ids[0]);
    assert_eq!(output(&mut host, "echo beside"), "beside");
    read(&mut host, "none", 0).invalid().mentions(&ids[15]);
    host.tool("stop_command", json!({"id": ids[0]})).ok();
    sleepers(&host.process, 15);
    start(&mut host, "touch file; sleep 600");
    let running = sleepers(&host.process, 16);

    assert!(host.finish().success());
    assert!(!running.iter().any(Process::is_running));
    world.cli(&["undo"]).succeeds();
    assert!(!world.exists("file"));
}

#[test]
fn a_read_says_that_it_waits_for_the_user() {
    let world = World::new();
    world.write("file", "");
    let mut host = serve(&world, &["--ask", "delete"]);
    let id = start(&mut host, "rm file");
    let (question, _) = pending(&world, &host);

    assert!(read(&mut host, &id, 0).ok().contains(&question));
    world.cli(&["approve", &question]).succeeds();

    assert!(read(&mut host, &id, 600).ok().contains("Exit code 0"));
    assert!(!world.exists("file"));
}

#[test]
fn it_gets_a_later_grant_and_its_output_is_withheld_once_that_is_revoked() {
    let world = World::new();
    let second = world.sibling("second");
    let notes = world.write(&format!("{second}/notes"), "canary");
    let mut host = serve(&world, &["--root", &second]);
    let command = format!(
        "until text=$(cat {notes} 2>&-); do tail -n0 /dev/null; done; sleep 600; echo $text; cp {notes} ."
    );
    let id = start(&mut host, &command);
    let session = session_id(&world, &host);
    world.cli(&["grant", &session, &second]).succeeds();
    let sleeper = sleepers(&host.process, 1).remove(0);

    world.cli(&["revoke", &format!("{session}-g2")]).succeeds();
    sleeper.signal(Signal::TERM);

    let failure = read(&mut host, &id, 600).denied();
    assert!(!failure.mentions("Exit code 1").message.contains("canary"));
    assert_eq!(output(&mut host, "ls; echo fresh"), "fresh");
}

#[test]
fn its_own_calls_keep_the_background_walk_going() {
    let world = World::new();
    world.write("other", "plain");
    let mut host = serve(&world, &[]);
    start(
        &mut host,
        "while cat other; do tail -n0 /dev/null; done >/dev/null; sleep 600",
    );

    // Long enough for the walks that the request has asked for.
    std::thread::sleep(std::time::Duration::from_secs(3));
    std::fs::hard_link(world.path("other"), world.path(".env")).unwrap();

    sleepers(&host.process, 1);
}

#[test]
fn a_revoked_folder_stays_closed_to_it_under_a_new_name() {
    let world = World::new();
    world.write("inner/file", "canary");
    let mut host = serve(&world, &["--read", "inner"]);
    let grants = world.session(&host)["grants"].clone();
    let mut grants = grants.as_array().unwrap().iter();
    let inner = grants.find(|grant| grant["path"] == world.path("inner"));
    world
        .cli(&["revoke", inner.unwrap()["id"].as_str().unwrap()])
        .succeeds();

    for (old, new) in [("inner", "renamed"), ("renamed", "again")] {
        // Only builtins, so that the read follows the rename at once.
        let wait = format!("echo >ready-{new}; until test -e {new}; do :; done");
        let id = start(
            &mut host,
            &format!("{wait}; read text <{new}/file; echo $text >got"),
        );
        eventually("it waits", || world.exists(&format!("ready-{new}")));

        world.rename(old, new);

        assert!(read(&mut host, &id, 600).text().contains("Exit code 0"));
        assert_eq!(world.text("got"), "\n");
        let command = format!("cat {new}/file; true");
        assert!(!output(&mut host, &command).contains("canary"));
    }
}
