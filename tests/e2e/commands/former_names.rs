//! What a path once was, a cache or a secret's place, gives a tree nothing.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::fs::{Mode, OFlags};

use super::{itself, output, serve};
use crate::support::World;

const TEST: &str = "former_names::a_handle_does_not_open_a_secret_that_has_been_deleted";
/// These are set for the program that holds the handle.
const HELD_VARIABLE: &str = "GRANTFS_HELD_FILE";
const SCRIPT_VARIABLE: &str = "GRANTFS_SCRIPT";
const SECRET: &str = "SECRET-CANARY";

#[test]
fn the_users_files_are_saved_however_they_get_into_a_cache() {
    for script in [
        "rm target/*; mv src notes target; rm -r target",
        "rm target/*; mkdir target/new; mv src notes target/new; rm -r target",
        "mkdir __pycache__; mv src notes __pycache__; mv __pycache__ target; rm -r target",
        "mkdir p e; mv src notes p; mv p q; rm -r q/*; mv -T e q",
    ] {
        let world = World::new();
        world.write("target/CACHEDIR.TAG", "");
        world.write("src/main", "source");
        world.write("notes", "notes");
        let mut host = serve(&world, &[]);

        output(&mut host, &format!("set -e; {script}"));
        world.cli(&["undo"]).succeeds();

        assert!(
            world.exists("src/main") && world.exists("notes"),
            "{script}"
        );
        assert_eq!(world.text("src/main"), "source");
        assert_eq!(world.text("notes"), "notes");
    }
}

/// Holds a file until it has been deleted, runs a script, and prints the file.
fn hold_if_asked() {
    let Ok(path) = std::env::var(HELD_VARIABLE) else {
        return;
    };
    let handle = rustix::fs::open(path, OFlags::PATH, Mode::empty()).unwrap();
    println!("\nheld");
    std::io::stdin().read_line(&mut String::new()).unwrap();
    let script = std::env::var(SCRIPT_VARIABLE).unwrap();
    let status = Command::new("sh").args(["-c", &script]).status();
    assert!(status.unwrap().success());
    let link = format!("/proc/self/fd/{}", handle.as_raw_fd());
    println!("{:?}", fs::read_to_string(link));
    std::process::exit(0);
}

fn read_after(mut program: Command, file: &Path, delete: impl Fn(), script: &str) -> String {
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(file, SECRET).unwrap();
    program.args([
        format!("{HELD_VARIABLE}={}", file.display()),
        format!("{SCRIPT_VARIABLE}={script}"),
    ]);
    program.args(itself(TEST));
    program.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = program.spawn().unwrap();
    let mut printed = BufReader::new(child.stdout.take().unwrap());
    assert!((&mut printed).lines().any(|line| line.unwrap() == "held"));
    delete();
    writeln!(child.stdin.take().unwrap()).unwrap();
    let mut rest = String::new();
    printed.read_to_string(&mut rest).unwrap();
    child.wait().unwrap();
    rest
}

#[test]
fn a_handle_does_not_open_a_secret_that_has_been_deleted() {
    hold_if_asked();
    let binary = &itself(TEST)[0];
    for (is_confined, expected) in [(false, SECRET), (true, "PermissionDenied")] {
        let world = World::new();
        let program = || {
            let mut program = match is_confined {
                true => world.command(&["run", "--command-read", binary, "--", "env"]),
                false => world.program("env"),
            };
            program.current_dir(&world.root);
            program
        };

        let temp = tempfile::TempDir::with_prefix_in("users", "/tmp").unwrap();
        let delete = || fs::remove_dir_all(&temp).unwrap();
        let script = format!("mkdir {}", temp.path().display());
        let printed = read_after(program(), &temp.path().join("file"), delete, &script);
        assert!(printed.contains(expected), "{printed}");

        let hidden = world.path("config/key.pem");
        let delete = || world.remove("config/key.pem");
        let script = "mkdir node_modules && mv config node_modules";
        let printed = read_after(program(), hidden.as_ref(), delete, script);
        assert!(printed.contains(expected), "{printed}");
    }
}
