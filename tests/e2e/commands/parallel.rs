//! Many calls at once, which makes the supervisor's readers take part.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::thread;

use super::processes::{is_inside, own_command, revoke};
use super::{output, serve};
use crate::support::{Process, World, eventually};

const CALLERS: usize = 16;
const ROUNDS: usize = 2;
const TOKEN: &str = "npm_0123456789abcdefghijklmnopqrstuvwxyz";

/// With one core there are none to wait for.
fn have_readers_started(top: &Process) -> bool {
    let has_reader = |process: &Process| {
        let threads = fs::read_dir(format!("/proc/{}/task", process.pid));
        let mut threads = threads.into_iter().flatten().flatten();
        threads.any(|it| fs::read(it.path().join("comm")).is_ok_and(|name| name == b"reader\n"))
    };
    rustix::thread::sched_getaffinity(None).unwrap().count() == 1
        || top.family().iter().any(has_reader)
}

fn read_each_kind(own: &str) {
    let read = |path: &str| fs::read_to_string(path).map_err(|error| error.kind());
    assert_eq!(read(own).unwrap(), own);
    assert_eq!(read("link").unwrap(), "plain");
    assert_eq!(read("missing"), Err(ErrorKind::NotFound));
    assert_eq!(read(".ssh/id"), Err(ErrorKind::PermissionDenied));
    assert_eq!(read("to_secret"), Err(ErrorKind::PermissionDenied));
    assert_eq!(
        read("deep/a/b/c/other_name"),
        Err(ErrorKind::PermissionDenied)
    );
    assert_eq!(read("../elsewhere/id"), Err(ErrorKind::PermissionDenied));
    for path in [".env", ".npmrc", ".git/config"] {
        assert!(!read(path).unwrap().contains(TOKEN), "{path}");
    }
    assert_eq!(read(".git/config.lock"), Err(ErrorKind::PermissionDenied));
    assert!(read("/etc/resolv.conf").unwrap().contains("use-vc"));
    let process = format!("{} ", std::process::id());
    assert!(read("/proc/self/stat").unwrap().starts_with(&process));
    assert_eq!(read("/dev/null").unwrap(), "");
    assert!(fs::read_dir(".").unwrap().count() > CALLERS);
}

fn call_busily(number: usize) {
    let own = format!("own{number}");
    for _ in 0..ROUNDS {
        for _ in 0..10 {
            read_each_kind(&own);
        }
        // The lock ends with its descriptor only if no copy of that is left.
        for _ in 0..3 {
            File::open(&own).unwrap().try_lock().unwrap();
        }
        fs::rename(&own, format!("{own}.away")).unwrap();
        assert!(File::open(&own).is_err());
        fs::rename(format!("{own}.away"), &own).unwrap();
    }
}

#[test]
fn many_callers_get_what_one_would() {
    if is_inside() {
        return thread::scope(|scope| {
            for number in 0..CALLERS {
                scope.spawn(move || call_busily(number));
            }
        });
    }
    let world = World::new();
    for number in 0..CALLERS {
        world.write(&format!("own{number}"), format!("own{number}"));
    }
    world.write("file", "plain");
    world.write(".ssh/id", TOKEN);
    world.write(&format!("{}/id", world.sibling("elsewhere")), TOKEN);
    world.write(".env", format!("KEY={TOKEN}\n"));
    world.write(".npmrc", format!("//example.invalid/:_authToken={TOKEN}\n"));
    let config = format!("[remote \"a\"]\nurl = https://me:{TOKEN}@example.invalid/a\n");
    world.write(".git/config", &config);
    world.write(".git/config.lock", &config);
    world.mkdir("deep/a/b/c");
    fs::hard_link(world.path(".ssh/id"), world.path("deep/a/b/c/other_name")).unwrap();
    world.symlink("file", "link");
    world.symlink(".ssh/id", "to_secret");
    let command = own_command(&world);
    let mut host = serve(&world, &[]);

    // The second command is forked after there have been threads.
    for _ in 0..2 {
        assert!(output(&mut host, &command).contains("1 passed"));
        assert!(have_readers_started(&host.process));
    }
}

#[test]
fn a_revocation_reaches_the_readers() {
    let world = World::new();
    let private = world.mkdir("private");
    world.write("private/file", "");
    world.write("out", "");
    let script = format!(
        "for n in $(seq {CALLERS}); do
             (until [ -e stop ]; do cat $(yes private/file | head -200) 2>/dev/null; done) &
         done >out; wait; touch over; sleep 600"
    );
    let host = world.begin(&["run", ".", "private", "--", "sh", "-c", &script]);
    eventually("there are readers", || have_readers_started(&host.process));
    world.write("private/file", "before\n");
    eventually("it is read", || world.text("out").contains("before"));

    revoke(&world, &private);
    fs::write(world.path("private/file"), "after\n").unwrap();
    world.write("stop", "");

    eventually("all have ended", || world.exists("over"));
    assert!(!world.text("out").contains("after"));
}
