//! Undoing changes, from the terminal and by the model's own tools.

mod basics;
mod choices;
mod conflicts;
mod diff;
mod dry_run;
mod forced;
mod formats;
mod interrupted;
mod merge;
mod merge_bytes;
mod metadata;
mod model;
mod parts;
mod projects;
mod review;
mod store;

use std::collections::BTreeSet;

use serde_json::json;

use crate::support::tree::Tree;
use crate::support::{Output, Peer, World};

#[track_caller]
fn rename(host: &mut Peer, source: &str, destination: &str) {
    host.tool(
        "move_file",
        json!({"source": source, "destination": destination}),
    )
    .ok();
}

#[track_caller]
fn append(host: &mut Peer, path: &str, content: &str) {
    host.tool(
        "write_file",
        json!({"path": path, "content": content, "append": true}),
    )
    .ok();
}

/// The absolute paths in a command's conflicts and warnings.
fn named_paths(output: &Output) -> BTreeSet<&str> {
    let words = output
        .stderr
        .split_whitespace()
        .filter(|word| word.starts_with('/'));
    words
        .map(|word| word.trim_end_matches([',', ':', ';']))
        .collect()
}

/// Whether the undo was not refused. It may have left something undone, and then exits 1.
fn has_run(output: &Output) -> bool {
    let is_incomplete = output.stderr.contains("the undo is incomplete");
    output.code == Some(i32::from(is_incomplete))
}

/// Runs an undo after its dry run, which must change nothing and predict it.
/// An undo that is refused must say why, and change nothing in `folders`.
#[track_caller]
fn undo_as_predicted(world: &World, folders: &[String], args: &[&str]) -> Output {
    let before = Tree::of(folders).without_temp_files();
    let dry = world.cli(&[args, &["--dry-run"]].concat());
    before.assert_same(&Tree::of(folders).without_temp_files(), "after a dry run");

    let real = world.cli(args);

    let both = format!("{args:?}\ndry: {dry:?}\nreal: {real:?}");
    assert_eq!(dry.code, real.code, "{both}");
    assert_eq!(named_paths(&dry), named_paths(&real), "{both}");
    let planned = dry
        .stdout
        .lines()
        .filter_map(|line| line.strip_prefix("would undo "));
    assert!(
        planned.eq(real
            .stdout
            .lines()
            .filter_map(|line| line.strip_prefix("undid "))),
        "{both}"
    );
    if !has_run(&real) {
        assert!(real.code == Some(1) && !real.stderr.is_empty(), "{both}");
        before.assert_same(&Tree::of(folders), &both);
    }
    real
}

/// The id in an undo's last line, which undoes the undo itself.
fn own_id(output: &str) -> &str {
    output.split_whitespace().last().unwrap()
}
