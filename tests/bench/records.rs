//! `log` and `undo` with a million records. They are written directly: sessions would take minutes.
//! Then undos of many real files, beside `tar x` of the same files and a sync.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Stdio;

use serde_json::json;

use crate::report::{make_tree, row, time};
use crate::support::World;
use crate::support::session::session_id;
use grantfs::testing::{
    HASH_MARK, UNDO_SEGMENTS, digest, hex, log_file, session_folder, timestamp,
};

const RECORDS: u64 = 1_000_000;
const UNDONE_FILES: usize = 10_000;
const SESSIONS: u64 = 10;
/// Each has three records in the undo store. This many make a segment of about the real size.
const CHANGES_A_SEGMENT: u64 = 342;

/// The sessions take turns, which is the most work for the merge.
fn write_log(state: &Path, index: u64) {
    let (session, mut hash) = (format!("{index:010x}"), hex(&[0; 32]));
    let mut log = BufWriter::new(File::create(log_file(state, &session)).unwrap());
    for seq in 1..=RECORDS / SESSIONS {
        let time =
            timestamp(jiff::Timestamp::from_millisecond((seq * SESSIONS + index) as i64).unwrap());
        let place = format!(r#""v":1,"seq":{seq},"time":"{time}","session":"{session}""#);
        let entry =
            format!(r#""event":"request","what":"files/read","paths":["/home/u/p/src/{seq}.rs"]"#);
        let line = format!(r#"{{{place},{entry},"outcome":"ok","bytes":1234,"prev":"{hash}""#);
        hash = hex(&digest(line.as_bytes()));
        writeln!(log, "{line}{HASH_MARK}{hash}\"}}").unwrap();
    }
}

/// Buries the session's one real change under changes that each made a folder.
fn write_changes(world: &World, folder: &Path) {
    let (root, made, time) = (
        &world.root,
        world.mkdir("made"),
        timestamp(jiff::Timestamp::now()),
    );
    let effect = format!(
        r#"{{"set":{{"before":"absent","after":{{"folder":{{"mode":{}}}}}}}}}"#,
        world.mode(&made)
    );
    let records = [
        format!(r#""begin":{{"time":"{time}","verb":"create","paths":["{made}"],"isUndo":false}}"#),
        format!(r#""step":{{"index":0,"grant":"{root}","path":"{made}","effect":{effect}}}"#),
        r#""end":true"#.into(),
    ];
    for segment in 0..RECORDS.div_ceil(3 * CHANGES_A_SEGMENT) {
        let mut file =
            BufWriter::new(File::create(UNDO_SEGMENTS.file(folder, segment as u32 + 2)).unwrap());
        writeln!(file, r#"{{"change":0,"format":1}}"#).unwrap();
        for change in (segment * CHANGES_A_SEGMENT + 2..).take(CHANGES_A_SEGMENT as usize) {
            records
                .iter()
                .for_each(|record| writeln!(file, r#"{{"change":{change},{record}}}"#).unwrap());
        }
    }
}

fn time_tar(world: &World) -> f64 {
    let unpacked = world.sibling("unpacked");
    let archive = format!("{unpacked}/tree.tar");
    let tar = |args: &[&str]| {
        assert!(world.program("tar").args(args).status().unwrap().success());
        rustix::fs::sync();
    };
    tar(&["cf", &archive, "-C", &world.root, "tree"]);
    let (elapsed, ()) = time(|| tar(&["xf", &archive, "-C", &unpacked]));
    elapsed.as_secs_f64()
}

fn large_undos() {
    // One change replaces in at most 3,000 files, and `make_tree` puts 1,000 in each top folder.
    let replace_in = |folder| json!({"path": format!("tree/{folder}"), "pattern": "total", "replacement": "sum"});
    let replacements = Vec::from_iter((0..UNDONE_FILES / 1000).map(replace_in));
    let deletion = vec![json!({"path": "tree", "recursive": true})];
    let copy = vec![json!({"source": "tree", "destination": "copy", "recursive": true})];
    for (kind, tool, calls) in [
        ("overwritten", "replace_in_files", replacements),
        ("deleted", "delete_path", deletion),
        ("created", "copy_path", copy),
    ] {
        let world = World::new();
        make_tree(&world, "tree", UNDONE_FILES);
        let original = world.tree();
        let tar = time_tar(&world);
        let mut host = world.serve(&["--no-sync", &world.root]);
        let session = session_id(&world, &host);
        for arguments in calls {
            host.tool(tool, arguments).ok();
        }
        host.finish();
        assert!(world.tree() != original);
        rustix::fs::sync();

        let mut undo = world.command(&["undo", "--session", &session]);
        let (elapsed, output) = time(|| undo.output().unwrap());

        original.assert_same(&world.tree(), &format!("{output:?}"));
        let seconds = elapsed.as_secs_f64();
        let figures = format!("{seconds:8.2} s, {:.1} times tar", seconds / tar);
        row(&format!("undo, 10,000 {kind} files"), &figures);
    }
}

pub fn run() {
    many_records();
    large_undos();
}

fn many_records() {
    let world = World::new();
    let mut peer = world.writer();
    peer.write(&world.path("first.txt"), "text").ok();
    let session = world.session(&peer)["id"].as_str().unwrap().to_owned();
    peer.finish();
    let state = Path::new(&world.state).join("grantfs");
    (0..SESSIONS).for_each(|index| write_log(&state, index));
    write_changes(&world, &session_folder(&state, &session));

    let measure = |label: &str, args: &[&str]| {
        // The limit on the heap fails a command that holds what it should stream.
        let heap = if args[0] == "log" {
            "ulimit -d 32768"
        } else {
            ":"
        };
        let (elapsed, status) = time(|| {
            world
                .command_after(heap, args)
                .stdout(Stdio::null())
                .status()
                .unwrap()
        });
        assert!(status.success(), "{label} failed");
        row(label, &format!("{:8.2} s", elapsed.as_secs_f64()));
    };
    measure("log", &["log"]);
    measure("log --verify", &["log", "--verify"]);
    measure("undo, the latest change", &["undo"]);
    measure(
        "undo, the oldest change",
        &["undo", &format!("{session}-c1")],
    );
    assert_eq!(fs::read_dir(&world.root).unwrap().count(), 0);
}
