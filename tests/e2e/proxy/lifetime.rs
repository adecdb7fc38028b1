//! How a session with a local server ends.

use std::os::unix::process::CommandExt;

use rustix::process::{Pid, Signal, kill_process_group};

use super::{mirror, shell_command};
use crate::support::{Peer, World, eventually};

#[test]
fn the_session_ends_when_the_host_hangs_up() {
    let world = World::new();
    let mut host = mirror(&world);
    host.grant(&world.root);
    let family = host.process.family();

    assert_eq!(host.finish().code(), Some(0));

    for process in family {
        process.wait_for_exit();
    }
}

#[test]
fn a_server_that_fails_ends_the_session_and_its_last_words_get_through() {
    let world = World::new();
    let script = r#"echo '{"jsonrpc":"2.0","method":"goodbye"}'; echo 'out of luck' >&2; exit 1"#;
    let mut host =
        Peer::spawn(&mut world.command(&["proxy", "--read", ".", "--", "/bin/sh", "-c", script]));

    assert_eq!(host.wait_for_exit().code(), Some(1));

    host.notification("goodbye");
    assert!(host.stderr().contains("out of luck"));
}

#[test]
fn a_server_that_cannot_start_is_named() {
    let world = World::new();

    world
        .cli(&["proxy", "--read", ".", "--", "no-such-server"])
        .fails(1, "no-such-server");
}

#[test]
fn even_a_stuck_server_does_not_outlive_a_killed_or_disconnected_proxy() {
    for disconnect in [false, true] {
        let world = World::new();
        let host = mirror(&world);
        let family = host.process.family();
        family
            .iter()
            .find(|process| super::is_named(process, "cat"))
            .expect("the server")
            .freeze();

        if disconnect {
            world
                .cli(&["disconnect", world.session(&host)["id"].as_str().unwrap()])
                .succeeds();
        } else {
            host.process.kill();
        }

        for process in family {
            process.wait_for_exit();
        }
    }
}

#[test]
fn nothing_that_the_server_started_is_left_however_the_session_ends() {
    for ending in ["hang up", "disconnect", "kill", "kill the group"] {
        let world = World::new();
        let script =
            r#"echo kept >"$HOME/cache"; (sleep 600 >/dev/null &); sleep 600 >/dev/null & cat"#;
        let mut host = Peer::spawn(shell_command(&world, &[], script).process_group(0));
        host.grant(&world.root);
        let sleepers = || {
            host.process
                .family()
                .iter()
                .filter(|one| super::is_named(one, "sleep"))
                .count()
        };
        eventually("the child and the orphan run", || sleepers() == 2);
        let family = host.process.family();
        let scratch = format!("{}/grantfs/scratch", world.state);
        assert_eq!(
            world.text(&format!("{scratch}/{}/cache", world.names(&scratch)[0])),
            "kept\n"
        );

        match ending {
            "hang up" => assert!(host.finish().success()),
            "kill" => host.process.kill(),
            "kill the group" => kill_process_group(
                Pid::from_raw(host.process.pid as i32).unwrap(),
                Signal::KILL,
            )
            .unwrap(),
            _ => drop(
                world
                    .cli(&["disconnect", world.session(&host)["id"].as_str().unwrap()])
                    .succeeds(),
            ),
        }

        for process in family {
            process.wait_for_exit();
        }
        assert!(
            world.names(&scratch).is_empty(),
            "scratch is left after {ending}"
        );
    }
}
