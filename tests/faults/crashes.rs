//! Each process dies at each step of each kind of change. Afterwards `grantfs undo` gives the old tree back.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{Process, World};

type Tree = BTreeMap<PathBuf, (u32, Vec<u8>)>;

fn snapshot(folder: &Path, tree: &mut Tree) {
    for path in fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        let metadata = path.symlink_metadata().unwrap();
        let target =
            fs::read_link(&path).map(|target| target.into_os_string().into_encoded_bytes());
        tree.insert(
            path.clone(),
            (
                metadata.permissions().mode(),
                target.or_else(|_| fs::read(&path)).unwrap_or_default(),
            ),
        );
        if metadata.is_dir() {
            snapshot(&path, tree);
        }
    }
}

fn trees(world: &World, other: &str) -> Tree {
    let mut tree = Tree::new();
    [&world.root, other]
        .iter()
        .for_each(|folder| snapshot(folder.as_ref(), &mut tree));
    tree
}

/// Makes one change in a session that crashes. False if the process never came to that step.
fn crash_and_undo(process: &str, step: usize, tool: &str, arguments: &Value) -> bool {
    let world = World::new();
    let other = world.sibling("other");
    world.write("a", "old a\n");
    world.chmod(&world.write("tree/b", "old b\n"), 0o640);
    world.symlink("b", "tree/link");
    let before = trees(&world, &other);

    let mut command = world.command(&["serve", ".", &other, "--no-sync"]);
    command.env("GRANTFS_FAULT", format!("crash:{process}:{step}"));
    let mut child = command
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}});
    let _ = writeln!(child.stdin.take().unwrap(), "{call}");
    let group = child.id();
    let output = child.wait_with_output().unwrap();
    // A worker or a gate may outlive its coordinator by a moment, with a lock or in a system call.
    Process::group(group)
        .iter()
        .for_each(Process::wait_for_exit);
    let said = String::from_utf8_lossy(&output.stderr);
    let has_crashed = !output.status.success() || said.contains("the worker for");
    let place = format!("{process} at step {step} of {tool} {arguments}");
    assert!(
        has_crashed || trees(&world, &other) != before,
        "the change was not made: {place}"
    );
    let old_or_new = ["old a\n", "new a\n", "old a\nmore\n"];
    assert!(
        !world.exists("a") || old_or_new.contains(&&*world.text("a")),
        "a torn file: {place}"
    );

    let session = world
        .names(&format!("{}/grantfs/sessions", world.state))
        .remove(0);
    world.cli(&["undo", "--session", &session]).succeeds();
    assert_eq!(trees(&world, &other), before, "{place}");
    has_crashed
}

fn crash_everywhere(processes: &[&str], tool: &str, arguments: &Value) {
    for process in processes {
        let steps = (0..)
            .take_while(|step| crash_and_undo(process, *step, tool, arguments))
            .count();
        assert!(steps > 0, "the {process} never crashed in {tool}");
    }
}

const USUAL: [&str; 3] = ["coordinator", "worker", "gate"];
const ALL: [&str; 5] = ["coordinator", "spawner", "worker", "restorer", "gate"];

#[test]
fn replacing_and_appending() {
    crash_everywhere(
        &USUAL,
        "write_file",
        &json!({"path": "a", "content": "new a\n"}),
    );
    crash_everywhere(
        &USUAL,
        "write_file",
        &json!({"path": "a", "content": "more\n", "append": true}),
    );
}

#[test]
fn creating_with_parents() {
    crash_everywhere(
        &USUAL,
        "write_file",
        &json!({"path": "x/y/z", "content": "new"}),
    );
}

#[test]
fn editing_two_files() {
    let edit = |path| json!({"path": path, "edits": [{"oldText": "old", "newText": "new"}]});
    crash_everywhere(
        &USUAL,
        "edit_files",
        &json!({"files": [edit("a"), edit("tree/b")]}),
    );
}

#[test]
fn deleting_and_renaming_a_tree() {
    crash_everywhere(
        &USUAL,
        "delete_path",
        &json!({"path": "tree", "recursive": true}),
    );
    crash_everywhere(
        &USUAL,
        "move_file",
        &json!({"source": "tree", "destination": "moved"}),
    );
}

/// This is a copy and a delete, so it covers copying too.
#[test]
fn moving_a_tree_between_grants() {
    crash_everywhere(
        &ALL,
        "move_file",
        &json!({"source": "tree", "destination": "../other/tree"}),
    );
}
