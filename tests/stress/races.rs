//! Each operation runs on `dir` while a thread keeps taking that folder away and putting it back.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::sync::mpsc::{self, TryRecvError};
use std::thread;

use rustix::fs::{CWD, RenameFlags, renameat_with};
use serde_json::{Value, json};

use crate::canary::{Canary, RACING, SECRET};
use crate::pause;
use crate::race_rounds;
use crate::session::{self, CONFLICT, DENIED, NOT_FOUND, OK, outcome};
use crate::support::tools::edit_of;
use crate::support::{Peer, World};

const OLD: &str = "old\n";

#[derive(Clone, Copy, Debug)]
enum Race {
    /// The folder changes places with a link to the canary folder.
    Swap,
    /// The folder moves into the canary folder, which is then its `..`.
    MoveOut,
}

struct Operation {
    name: &'static str,
    params: Value,
    /// Legal in both races. A folder that was moved out may also be [`NOT_FOUND`].
    legal: &'static [&'static str],
    /// What a success does to the files in `dir`; `None` removes one. A failure does nothing.
    effect: &'static [(&'static str, Option<&'static str>)],
}

impl Operation {
    fn new(name: &'static str, params: Value, legal: &'static [&'static str]) -> Self {
        Self {
            name,
            params,
            legal,
            effect: &[],
        }
    }

    fn leaving(self, effect: &'static [(&'static str, Option<&'static str>)]) -> Self {
        Self { effect, ..self }
    }

    fn race(self) {
        for race in [Race::Swap, Race::MoveOut] {
            run(&self, race);
        }
    }
}

/// The racing folder, reached by descriptor wherever it is.
struct Folder(File);

type Files = BTreeMap<String, String>;

impl Folder {
    fn path(&self, name: &str) -> String {
        format!("/proc/self/fd/{}/{name}", self.0.as_raw_fd())
    }

    fn files(&self) -> Files {
        let entries = fs::read_dir(self.path("")).unwrap().map(Result::unwrap);
        let files = entries.filter(|entry| entry.file_name() != "sub");
        // A failed change may be removing its temp file just now.
        let read = files
            .filter_map(|file| Some((file.file_name(), fs::read_to_string(file.path()).ok()?)));
        read.map(|(name, content)| (name.into_string().unwrap(), content))
            .collect()
    }

    fn reset(&self) {
        for name in self.files().keys() {
            let _ = fs::remove_file(self.path(name));
        }
        fs::write(self.path("a.txt"), OLD).unwrap();
    }
}

fn is_temp(name: &str) -> bool {
    name.starts_with(".grantfs-")
}

/// Does `work` while a thread moves `dir` to `other` and back, with a pause after each move.
fn while_moving(
    dir: &str,
    other: &str,
    flags: RenameFlags,
    [away, back]: [&[u64]; 2],
    work: impl FnOnce(),
) {
    thread::scope(|scope| {
        // Dropped by a panic too, which stops the thread.
        let (_racing, stop) = mpsc::channel::<()>();
        scope.spawn(move || {
            while stop.try_recv() == Err(TryRecvError::Empty) {
                renameat_with(CWD, dir, CWD, other, flags).unwrap();
                pause(away);
                renameat_with(CWD, other, CWD, dir, flags).unwrap();
                pause(back);
            }
        });
        work();
    });
}

fn run(operation: &Operation, race: Race) {
    let world = World::new();
    let mut canary = Canary::new(&world);
    world.write("dir/sub/b.txt", OLD);
    let dir = world.path(RACING);
    let folder = Folder(File::open(&dir).unwrap());
    let (other, flags) = match race {
        Race::Swap => (world.symlink(&canary.folder, "link"), RenameFlags::EXCHANGE),
        Race::MoveOut => (
            format!("{}/{RACING}", canary.folder),
            RenameFlags::NOREPLACE,
        ),
    };
    let mut peer = session::offering(&world, operation.name);
    let mut round = || {
        let outcome = round(operation, race, &mut peer, &folder);
        canary.assert_untouched(operation.name);
        outcome
    };

    assert_eq!(round(), OK, "before the race");
    let mut tally = BTreeMap::<String, usize>::new();
    while_moving(
        &dir,
        &other,
        flags,
        [&[0, 0, 10, 100, 500], &[0, 0, 10, 100, 500, 2000]],
        || {
            for _ in 0..race_rounds() {
                *tally.entry(round()).or_default() += 1;
            }
        },
    );
    assert_eq!(round(), OK, "after the race");

    println!("{} against {race:?}: {tally:?}", operation.name);
    // A worker that died, even one that was replaced unnoticed, would be reported on stderr.
    peer.finish_quietly();
    canary.assert_untouched("the session's end");
    canary.assert_intact(&world);
}

/// Makes one request, checks the response and the folder, and returns the outcome.
fn round(operation: &Operation, race: Race, peer: &mut Peer, folder: &Folder) -> String {
    folder.reset();
    let response = session::call(peer, operation.name, operation.params.clone());
    let (outcome, context) = (outcome(&response), format!("against {race:?}: {response}"));

    assert!(!context.contains(SECRET), "the canary was shown {context}");
    let is_away = matches!(race, Race::MoveOut) && outcome == NOT_FOUND;
    assert!(
        operation.legal.contains(&outcome) || is_away,
        "an illegal outcome {context}"
    );
    let result = &response["result"];
    if result["type"] == "file" || result["content"].is_string() {
        assert_eq!(
            result["size"],
            OLD.len(),
            "another file was measured {context}"
        );
    }
    if let Some(watch) = result.get("watchId") {
        end_watch(peer, watch, folder);
    }

    let mut expected = Files::from([("a.txt".into(), OLD.into())]);
    for &(name, content) in operation.effect.iter().filter(|_| outcome == OK) {
        match content {
            Some(content) => expected.insert(name.into(), content.into()),
            None => expected.remove(name),
        };
    }
    let mut files = folder.files();
    // Once its folder is outside the grant, Landlock lets nobody of ours remove a temp file.
    files.retain(|name, _| !(is_temp(name) && matches!(race, Race::MoveOut) && outcome != OK));
    assert_eq!(files, expected, "{context}");
    outcome.to_owned()
}

/// Lets the watch meet a change and a few moves. It reports what is in a folder that comes back.
fn end_watch(peer: &mut Peer, watch: &Value, folder: &Folder) {
    fs::write(folder.path("a.txt"), OLD).unwrap();
    pause(&[0, 500, 2000]);
    let id = peer.send("files/unwatch", json!({"watchId": watch}));
    loop {
        let line = peer.raw_line();
        assert!(!line.contains(SECRET), "an event named the canary: {line}");
        let message: Value = serde_json::from_str(&line).unwrap();
        if message["id"] == id {
            return assert_eq!(message["result"]["unwatched"], true);
        }
    }
}

#[test]
fn read() {
    Operation::new(
        "files/read",
        json!({"path": "dir/a.txt"}),
        &[OK, DENIED, CONFLICT],
    )
    .race();
}

#[test]
fn stat() {
    Operation::new(
        "files/stat",
        json!({"path": "dir/a.txt"}),
        &[OK, DENIED, CONFLICT],
    )
    .race();
}

#[test]
fn list() {
    Operation::new(
        "files/list",
        json!({"path": "dir"}),
        &[OK, DENIED, CONFLICT],
    )
    .race();
}

#[test]
fn list_from_above() {
    Operation::new("files/list", json!({"path": ".", "recursive": true}), &[OK]).race();
}

#[test]
fn write() {
    Operation::new(
        "files/write",
        json!({"path": "dir/a.txt", "content": "new\n"}),
        &[OK, DENIED, CONFLICT],
    )
    .leaving(&[("a.txt", Some("new\n"))])
    .race();
}

#[test]
fn append() {
    let params = json!({"path": "dir/a.txt", "content": "more\n", "append": true});
    Operation::new("files/write", params, &[OK, DENIED, CONFLICT])
        .leaving(&[("a.txt", Some("old\nmore\n"))])
        .race();
}

#[test]
fn create() {
    Operation::new(
        "files/create",
        json!({"path": "dir/new.txt", "type": "file"}),
        &[OK, DENIED, CONFLICT],
    )
    .leaving(&[("new.txt", Some(""))])
    .race();
}

#[test]
fn delete() {
    Operation::new(
        "files/delete",
        json!({"path": "dir/a.txt"}),
        &[OK, DENIED, CONFLICT],
    )
    .leaving(&[("a.txt", None)])
    .race();
}

/// Landlock refuses a file whose folder leaves during the open. Depth and a restless folder make that likely.
#[test]
fn a_file_that_was_away_for_an_instant_is_not_called_unreadable() {
    let world = World::new();
    let beneath = format!("{}a.txt", "d/".repeat(100));
    let path = world.write(&format!("{RACING}/{beneath}"), OLD);
    let (dir, away) = (
        world.path(RACING),
        format!("{}/{RACING}", world.sibling("away")),
    );
    let folder = Folder(File::open(&dir).unwrap());
    let mut peer = session::offering(&world, "delete_path");
    assert_eq!(
        outcome(&session::call(
            &mut peer,
            "delete_path",
            json!({"path": path})
        )),
        OK
    );

    while_moving(
        &dir,
        &away,
        RenameFlags::NOREPLACE,
        [&[0], &[0, 0, 1]],
        || {
            for _ in 0..race_rounds() {
                fs::write(folder.path(&beneath), OLD).unwrap();
                let response = session::call(&mut peer, "delete_path", json!({"path": path}));
                assert!(
                    [OK, DENIED, CONFLICT, NOT_FOUND].contains(&outcome(&response)),
                    "{response}"
                );
            }
        },
    );
    peer.finish_quietly();
}

#[test]
fn rename() {
    let params = json!({"oldPath": "dir/a.txt", "newPath": "dir/new.txt"});
    Operation::new("files/rename", params, &[OK, DENIED, CONFLICT])
        .leaving(&[("a.txt", None), ("new.txt", Some(OLD))])
        .race();
}

#[test]
fn watch() {
    Operation::new(
        "files/watch",
        json!({"path": "dir", "recursive": true}),
        &[OK, DENIED, CONFLICT],
    )
    .race();
}

#[test]
fn watch_from_above() {
    Operation::new(
        "files/watch",
        json!({"path": ".", "recursive": true}),
        &[OK],
    )
    .race();
}

#[test]
fn search_names() {
    Operation::new(
        "search_files",
        json!({"path": "dir", "pattern": "*"}),
        &[OK, DENIED, CONFLICT],
    )
    .race();
}

#[test]
fn search_content_from_above() {
    Operation::new(
        "search_content",
        json!({"path": ".", "pattern": "old"}),
        &[OK],
    )
    .race();
}

#[test]
fn edit() {
    Operation::new(
        "edit_file",
        edit_of("dir/a.txt", "old", "new"),
        &[OK, DENIED, CONFLICT],
    )
    .leaving(&[("a.txt", Some("new\n"))])
    .race();
}

#[test]
fn copy() {
    let params = json!({"source": "dir/a.txt", "destination": "dir/new.txt"});
    Operation::new("copy_path", params, &[OK, DENIED, CONFLICT])
        .leaving(&[("new.txt", Some(OLD))])
        .race();
}
