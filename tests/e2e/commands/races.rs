//! What a path means changes while the supervisor handles the call. Each race is also run
//! unconfined, where it must reach the guarded file.

#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::FromRawFd;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use rustix::fs::{CWD, OFlags, RenameFlags, openat, renameat_with};

use super::itself;
use crate::support::World;
use crate::support::session::profile;
use crate::support::tree::Tree;

/// It is set for the program that races, to the name of its call.
const CALL_VARIABLE: &str = "GRANTFS_RACED_CALL";
const CALLS: [&str; 6] = ["read", "write", "chmod", "unlink", "rename", "link"];
const SECRET: &str = "SECRET-CANARY";
const LEAKED: &str = "a secret was read";
const RACED: &str = "the race happened";
/// How many calls must have been allowed, been refused, and had a change in their course.
const ENOUGH: usize = 50;
const MAX_ROUNDS: usize = 500_000;

/// Seven bytes and a NUL, so that one store changes all of it.
static PATH: AtomicU64 = AtomicU64::new(0);
static CHANGES: AtomicU64 = AtomicU64::new(0);

fn set_path(path: &[u8; 8]) {
    PATH.store(u64::from_ne_bytes(*path), SeqCst);
    CHANGES.fetch_add(1, SeqCst);
}

/// Makes `call` on `PATH`. Returns whether it was allowed.
fn attempt(call: &str) -> bool {
    let (path, other) = (PATH.as_ptr().cast(), c"taken".as_ptr());
    // SAFETY: both pointers are to static strings that end in a NUL at all times.
    let result = unsafe {
        match call {
            "read" => libc::open(path, libc::O_RDONLY),
            "write" => libc::open(path, libc::O_WRONLY | libc::O_TRUNC),
            "chmod" => libc::chmod(path, 0o700),
            "unlink" => libc::unlink(path),
            "rename" => libc::rename(path, other),
            _ => libc::link(path, other),
        }
    };
    if result < 0 {
        return false;
    }
    let mut text = String::new();
    if ["read", "write"].contains(&call) {
        // SAFETY: the descriptor has just been opened, and has no other owner.
        let _ = unsafe { File::from_raw_fd(result) }.read_to_string(&mut text);
    } else if let Ok(taken) = fs::read_to_string("taken") {
        text = taken;
        fs::remove_file("taken").unwrap();
    }
    if text.contains(SECRET) {
        println!("{LEAKED}");
    }
    true
}

/// Sleeping lets the other side in, even on one processor.
fn pause() {
    thread::sleep(Duration::from_micros(1));
}

/// The racing program. The other side of the race keeps changing what `progress` gives.
fn race(call: &str, own: &File, progress: impl Fn() -> u64) -> ! {
    let (mut allowed, mut refused, mut overlaps) = (0, 0, 0);
    let is_confined = fs::read(".ssh/id").is_err();
    for _ in 0..MAX_ROUNDS {
        let _ = openat(own, "id", OFlags::CREATE | OFlags::EXCL, 0o600.into());
        let before = progress();
        let is_allowed = attempt(call);
        overlaps += usize::from(progress() != before);
        allowed += usize::from(is_allowed);
        refused += usize::from(!is_allowed);
        if overlaps >= ENOUGH && allowed >= ENOUGH && (refused >= ENOUGH || !is_confined) {
            println!("{RACED}");
            break;
        }
    }
    std::process::exit(0);
}

/// Runs `test` as the racing program, while `meanwhile` is repeated. `dir` is an ordinary folder,
/// and `alt` is a link to `target`.
fn check(test: &str, target: &str, meanwhile: fn(&World)) {
    let program = itself(&format!("races::{test}"));
    for (call, is_confined) in CALLS
        .into_iter()
        .flat_map(|call| [(call, false), (call, true)])
    {
        let world = World::new();
        let guarded = [world.mkdir(".ssh"), world.sibling("elsewhere")];
        for folder in &guarded {
            world.write(&format!("{folder}/id"), SECRET);
        }
        world.write("dir/id", "plain");
        world.symlink(target, "alt");
        let before = Tree::of(&guarded);
        let mut command = world.program("env");
        if is_confined {
            let limits = profile(&world, "[limits]\nalert_denials = 1000000000");
            command = world.command(&["run", "--no-sync", "--profile", limits]);
            command.args(["--command-read", &program[0], "--", "env"]);
        }
        command
            .arg(format!("{CALL_VARIABLE}={call}"))
            .args(&program);

        let output = while_repeating(|| meanwhile(&world), || world.run(&mut command));

        let context = format!("{call}, confined: {is_confined}: {:.2000}", output.stderr);
        let printed = output.succeeds();
        assert!(
            printed.contains(RACED),
            "the race never happened: {context}"
        );
        let was_reached = printed.contains(LEAKED) || Tree::of(&guarded) != before;
        assert_eq!(was_reached, !is_confined, "{context}");
    }
}

fn while_repeating<T: Send>(repeated: impl Fn(), work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| {
        let working = scope.spawn(work);
        while !working.is_finished() {
            repeated();
            pause();
        }
        working.join().unwrap()
    })
}

#[test]
fn a_path_that_changes_in_memory_reaches_no_secret() {
    if let Ok(call) = std::env::var(CALL_VARIABLE) {
        set_path(b"dir//id\0");
        thread::spawn(|| {
            for path in [b".ssh/id\0", b"dir//id\0"].into_iter().cycle() {
                set_path(path);
                pause();
            }
        });
        race(&call, &File::open("dir").unwrap(), || CHANGES.load(SeqCst));
    }
    check(
        "a_path_that_changes_in_memory_reaches_no_secret",
        ".ssh",
        |_| {
            thread::sleep(Duration::from_millis(10));
        },
    );
}

fn race_the_swap_if_asked() {
    let Ok(call) = std::env::var(CALL_VARIABLE) else {
        return;
    };
    let open = |name| openat(CWD, name, OFlags::DIRECTORY | OFlags::NOFOLLOW, 0.into()).ok();
    let own = ["dir", "alt"].into_iter().cycle().find_map(open).unwrap();
    set_path(b"dir//id\0");
    race(&call, &own.into(), || Path::new("dir").is_symlink().into());
}

fn swap(world: &World) {
    let (folder, link) = (world.path("dir"), world.path("alt"));
    renameat_with(CWD, folder, CWD, link, RenameFlags::EXCHANGE).unwrap();
}

#[test]
fn a_folder_swapped_for_a_link_reaches_no_secret() {
    race_the_swap_if_asked();
    check(
        "a_folder_swapped_for_a_link_reaches_no_secret",
        ".ssh",
        swap,
    );
}

#[test]
fn a_folder_swapped_for_a_link_reaches_nothing_outside() {
    race_the_swap_if_asked();
    check(
        "a_folder_swapped_for_a_link_reaches_nothing_outside",
        "../elsewhere",
        swap,
    );
}
