//! Each operation runs on `dir` while a thread keeps taking that folder away and putting it back.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, TryRecvError};
use std::thread;

use rustix::fs::{CWD, RenameFlags, renameat_with};
use serde_json::{Value, json};

use crate::canary::{Canary, RACING, SECRET};
use crate::session::{self, CONFLICT, DENIED, NOT_FOUND, OK, outcome};
use crate::support::tools::edit_of;
use crate::support::{Peer, World};
use crate::{pause, until_raced};

const OLD: &str = "old\n";
/// The outcome of a walk from above that succeeded without finding the folder.
const MISSED: &str = "OK, without the folder";
/// How many rounds must have had a move in them.
const MIN_OVERLAPS: usize = 20;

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
    /// For a walk from above, what its reply holds if the folder was in its place.
    shows: Option<&'static str>,
}

impl Operation {
    fn new(name: &'static str, params: Value, legal: &'static [&'static str]) -> Self {
        Self {
            name,
            params,
            legal,
            effect: &[],
            shows: None,
        }
    }

    fn leaving(self, effect: &'static [(&'static str, Option<&'static str>)]) -> Self {
        Self { effect, ..self }
    }

    fn showing(self, text: &'static str) -> Self {
        Self {
            shows: Some(text),
            ..self
        }
    }

    /// Whether the reply tells that the folder was away.
    fn can_miss(&self) -> bool {
        self.legal != [OK] || self.shows.is_some()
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

/// How often each outcome was seen.
type Tally = BTreeMap<String, usize>;

fn has_missed(tally: &Tally) -> bool {
    tally.keys().any(|outcome| outcome != OK)
}

/// A thread that moves `dir` to `other` and back, with a pause after each move.
struct Mover<'a> {
    dir: &'a str,
    other: &'a str,
    flags: RenameFlags,
    /// In microseconds.
    pauses_away: &'a [u64],
    pauses_back: &'a [u64],
}

impl Mover<'_> {
    /// Repeats `round`, which returns its outcome, until the folder has moved during enough
    /// rounds, and the outcomes are `enough`.
    fn race(&self, what: &str, enough: impl Fn(&Tally) -> bool, mut round: impl FnMut() -> String) {
        let mut tally = Tally::new();
        let mut overlaps = 0;
        until_raced(what, |rounds, slowdown| {
            self.during(slowdown, |moves| {
                for _ in 0..rounds {
                    let before = moves.load(Ordering::SeqCst);
                    *tally.entry(round()).or_default() += 1;
                    overlaps += usize::from(moves.load(Ordering::SeqCst) != before);
                }
            });
            println!("{what}: {tally:?}, of which {overlaps} during a move");
            overlaps >= MIN_OVERLAPS && enough(&tally)
        });
    }

    /// Keeps moving during `work`, which is given the count of moves.
    fn during(&self, slowdown: u64, work: impl FnOnce(&AtomicUsize)) {
        let moves = &AtomicUsize::new(0);
        let step = |from: &str, to: &str, pauses| {
            renameat_with(CWD, from, CWD, to, self.flags).unwrap();
            moves.fetch_add(1, Ordering::SeqCst);
            pause(pauses, slowdown);
        };
        thread::scope(|scope| {
            // Dropped by a panic too, which stops the thread.
            let (_racing, stop) = mpsc::channel::<()>();
            scope.spawn(move || {
                while stop.try_recv() == Err(TryRecvError::Empty) {
                    step(self.dir, self.other, self.pauses_away);
                    step(self.other, self.dir, self.pauses_back);
                }
            });
            work(moves);
        });
    }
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
    let mover = Mover {
        dir: &dir,
        other: &other,
        flags,
        pauses_away: &[0, 0, 10, 100, 500],
        pauses_back: &[0, 0, 10, 100, 500, 2000],
    };
    let what = format!("{} against {race:?}", operation.name);
    let has_both_sides =
        |tally: &Tally| tally.contains_key(OK) && (has_missed(tally) || !operation.can_miss());
    mover.race(&what, has_both_sides, &mut round);
    assert_eq!(round(), OK, "after the race");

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
    files.retain(|name, _| !(is_temp(name) && matches!(race, Race::MoveOut)));
    assert_eq!(files, expected, "{context}");
    match operation.shows {
        Some(text) if !context.contains(text) => MISSED.to_owned(),
        _ => outcome.to_owned(),
    }
}

/// Lets the watch meet a change and a few moves. It reports what is in a folder that comes back.
fn end_watch(peer: &mut Peer, watch: &Value, folder: &Folder) {
    fs::write(folder.path("a.txt"), OLD).unwrap();
    pause(&[0, 500, 2000], 1);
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
    Operation::new("files/list", json!({"path": ".", "recursive": true}), &[OK])
        .showing("dir/a.txt")
        .race();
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

    let mover = Mover {
        dir: &dir,
        other: &away,
        flags: RenameFlags::NOREPLACE,
        pauses_away: &[0],
        pauses_back: &[0, 0, 1],
    };
    // The folder never rests long enough for a delete to be sure of success.
    mover.race("a delete against a restless folder", has_missed, || {
        fs::write(folder.path(&beneath), OLD).unwrap();
        let response = session::call(&mut peer, "delete_path", json!({"path": path}));
        let outcome = outcome(&response);
        assert!(
            [OK, DENIED, CONFLICT, NOT_FOUND].contains(&outcome),
            "{response}"
        );
        outcome.to_owned()
    });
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
    .showing("dir/a.txt")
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
