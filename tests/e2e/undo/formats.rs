//! What each format of the undo store holds.

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use grantfs::testing::undo_format::{Begin, Effect, Found, Record, State};
use grantfs::testing::{
    AbsPath, Dirs, History, OpenWriter, PolicyBuilder, UndoWriter, digest, hex, merge,
};
use rustix::fs::{XattrFlags, setxattr};
use serde_json::json;

use super::append;
use crate::support::session::{delete, session_id};
use crate::support::{MIB, Peer, World};

fn history(world: &World, host: &Peer) -> History {
    let state = Path::new(&world.state).join("grantfs");
    History::of(&state, &session_id(world, host))
}

#[test]
fn a_store_of_format_1_is_shown_and_undone_whole() {
    let world = World::new();
    let mut host = world.host();
    host.write_file("edited", "new\n").ok();
    let history = history(&world, &host);
    host.finish_quietly();
    world.write("log", "start\nmore\n");
    world.write("moved", "kept\n");

    let file = |text: &str| json!({"length": text.len(), "sha256": hex(&digest(text.as_bytes()))});
    let mut store = "{\"change\":0,\"format\":1}\n{\"change\":1,\"data\":4}\n".to_owned();
    let old = json!({"sha256": hex(&digest(b"old\n")), "pieces": [[1, store.len(), 4]]});
    store += "old\n";
    let group = rustix::process::getegid().as_raw();
    let saved =
        json!({"saved": {"content": old, "mode": 0o640, "group": group, "modified": [1, 2]}});
    let effects = [
        (
            "edited",
            json!({"set": {"before": saved, "after": {"file": file("new\n")}}}),
        ),
        (
            "folder/deleted",
            json!({"set": {"before": saved, "after": "absent"}}),
        ),
        (
            "folder",
            json!({"set": {"before": {"folder": {"mode": 0o750}}, "after": "absent"}}),
        ),
        (
            "link",
            json!({"set": {"before": {"link": {"target": "log"}}, "after": "absent"}}),
        ),
        (
            "log",
            json!({"patch": {"offset": 6, "old": {"sha256": hex(&digest(b"")), "pieces": []}, "oldSize": 6, "new": file("more\n"), "newSize": 11}}),
        ),
        (
            "source",
            json!({"move": {"to": world.path("moved"), "version": "1"}}),
        ),
    ];
    for (change, (name, effect)) in (1..).zip(effects) {
        let path = world.path(name);
        let time = format!("2026-01-01T00:00:0{change}.000Z");
        let begin = json!({"time": time, "verb": "edit", "paths": [path], "isUndo": false});
        let step = json!({"index": 0, "grant": world.root, "path": path, "effect": effect});
        for (key, value) in [("begin", begin), ("step", step), ("end", json!(true))] {
            store += &format!("{{\"change\":{change},\"{key}\":{value}}}\n");
        }
    }
    fs::write(history.file_of(1), store).unwrap();

    let first = history.find(1).unwrap().unwrap();
    assert_eq!(first.steps[0].time, 1_767_225_601_000_000_000);
    let refusal = merge::without(&history, &first.steps[0], b"new\nmine\n").unwrap_err();
    assert!(refusal.contains("earlier grantfs"), "{refusal}");
    let diff = world
        .cli(&["diff", "--session", &history.session])
        .succeeds();
    assert!(
        diff.contains("-old\n+new\n") && diff.contains("+more\n"),
        "{diff}"
    );
    world
        .cli(&["undo", "--session", &history.session])
        .succeeds();

    assert_eq!(
        world.names("."),
        ["edited", "folder", "link", "log", "source"]
    );
    let texts = ["edited", "folder/deleted", "link", "source"].map(|name| world.text(name));
    assert_eq!(texts, ["old\n", "old\n", "start\n", "kept\n"]);
}

#[test]
fn a_step_keeps_what_it_wrote_but_not_what_it_shares_with_the_old_file() {
    let world = World::new();
    let lines = String::from_iter((0..300_000).map(|number| format!("{number}\n")));
    world.write("large", &lines);
    world.write("small", b"\xff\xfeo\0\r\0\n\0");
    let mut host = world.host();
    host.edit("large", "\n150000\n", "\nmiddle\nof it\n").ok();
    host.edit("small", "o", "é").ok();
    let edited = world.bytes("small");
    append(&mut host, "large", "end\n");

    let history = history(&world, &host);
    let written = |number| {
        let step = &history.find(number).unwrap().unwrap().steps[0];
        history.whole(step.written.as_ref().unwrap()).unwrap()
    };
    assert!(written(1) == lines.replace("\n150000\n", "\nmiddle\nof it\n").as_bytes());
    assert_eq!(written(2), edited);
    assert_eq!(written(3), b"end\n");
    let stored = history.file_of(1).metadata().unwrap().len() as usize;
    assert!(stored < lines.len() + MIB / 4, "{stored}");
}

#[test]
fn a_step_keeps_the_xattrs_of_what_it_loses() {
    let world = World::new();
    for name in ["replaced", "folder/file"] {
        world.write(name, "old");
    }
    for name in ["replaced", "folder/file", "folder"] {
        let path = world.path(name);
        setxattr(&path, "user.path", path.as_bytes(), XattrFlags::empty()).unwrap();
    }
    let mut host = world.host();
    host.write_file("replaced", "new").ok();
    delete(&mut host, "folder").ok();

    let changes = history(&world, &host).since(0).unwrap();
    let steps = Vec::from_iter(changes.iter().flat_map(|change| &change.steps));
    assert_eq!(steps.len(), 3);
    for step in steps {
        let kept = Vec::from_iter(step.xattrs.as_ref().unwrap().iter());
        assert_eq!(kept, [(&b"user.path"[..], step.path.bytes())]);
    }
}

const ROOM: usize = 40 * MIB;

fn new_store(world: &World) -> (UndoWriter, History) {
    let dirs = Dirs {
        home: None,
        state: world.state.clone().into(),
        config: world.outside.clone().into(),
        runtime: Vec::new(),
    };
    let mut builder = PolicyBuilder {
        may_be_empty: true,
        no_sync: true,
        ..PolicyBuilder::default()
    };
    builder.limits.undo_bytes = ROOM;
    let policy = Box::leak(Box::new(builder.build(&dirs, &[]).unwrap()));
    let history = History::of(&dirs.state, "a");
    fs::create_dir_all(&history.folder).unwrap();
    (UndoWriter::new(history.folder.clone(), policy), history)
}

fn open(store: &UndoWriter) -> OpenWriter {
    let begin = json!({"time": "", "verb": "run", "paths": [], "isUndo": false});
    let begin: Begin = serde_json::from_value(begin).unwrap();
    let (number, file) = store.open_change(begin).unwrap();
    OpenWriter::new(number, file).unwrap()
}

fn at(name: &str) -> AbsPath {
    AbsPath::root().join(name)
}

fn save(writer: &mut OpenWriter, name: &str, bytes: &[u8]) {
    let before = State::Saved {
        content: writer.save(bytes).unwrap(),
        mode: 0o644,
        group: 0,
        modified: (0, 0),
    };
    writer.before(&at(""), &at(name), before, None).unwrap();
}

#[test]
fn an_open_change_is_read_as_steps_whose_results_follow_moves() {
    let world = World::new();
    let (store, history) = new_store(&world);
    let mut writer = open(&store);
    let large = Vec::from_iter((0..2 * MIB + 5).map(|at| (at % 251) as u8));
    save(&mut writer, "d/file", &large);
    writer.skipped(&at(""), &at("d.o")).unwrap();
    writer
        .before(&at(""), &at("e"), State::Folder { mode: 0o700 }, None)
        .unwrap();
    writer.moved(&at(""), &at("d"), &at("refused")).unwrap();
    writer.void().unwrap();
    writer.moved(&at(""), &at("d"), &at("e")).unwrap();
    let content = writer.save(&b"new"[..]).unwrap();
    let fingerprint = content.fingerprint();
    let file = Found::File {
        fingerprint: fingerprint.clone(),
        mode: 0o600,
        content: Some(content),
    };
    writer.result(&at("e/file"), file, None).unwrap();
    writer
        .result(
            &at("d.o"),
            Found::Output {
                length: 1,
                modified: (2, 3),
            },
            None,
        )
        .unwrap();
    writer.sync().unwrap();
    store.end_open_change(1, true).unwrap();

    let change = history.find(1).unwrap().unwrap();
    let [file, output, replaced, moved] = &change.steps[..] else {
        panic!("{change:?}");
    };
    assert!(change.begin.is_open && !change.is_unfinished);
    let Effect::Set {
        before: State::Saved { content, .. },
        after,
    } = &file.effect
    else {
        panic!("{file:?}");
    };
    assert!(history.whole(content).unwrap() == large);
    assert_eq!(*after, State::File(fingerprint));
    assert_eq!(merge::written(&history, file).unwrap(), b"new");
    let held = [file, output, replaced].map(|step| step.held.unwrap());
    let ends = [change.results[0].time, change.results[1].time, moved.time];
    assert_eq!(held.map(|held| held.until), ends.map(Some));
    assert_eq!(held.map(|held| held.is_skipped), [false, true, false]);
    assert_eq!(Vec::from_iter(moved.touched()), [&at("d"), &at("e")]);
}

#[test]
fn an_open_change_that_is_cut_off_anywhere_gives_what_it_holds() {
    let world = World::new();
    let (store, history) = new_store(&world);
    let mut writer = open(&store);
    save(&mut writer, "file", b"old");
    let saved_at = writer.length();
    writer.result(&at("file"), Found::Absent, None).unwrap();
    writer.touched_again(&at("file")).unwrap();
    writer.alive().unwrap();

    let change = history.find(1).unwrap().unwrap();
    assert!(change.is_unfinished && change.last_record > change.results[0].time);
    assert_eq!(change.steps[0].held.unwrap().until, None);
    let own = history.folder.join("undo-open-000001.log");
    let own = fs::File::options().write(true).open(own).unwrap();
    for length in (0..writer.length()).rev() {
        own.set_len(length).unwrap();
        assert_eq!(
            history.find(1).unwrap().is_some(),
            length >= saved_at,
            "{length}"
        );
    }
}

#[test]
fn open_changes_take_room_and_are_evicted_once_all_have_ended() {
    let world = World::new();
    let (store, history) = new_store(&world);
    let [mut large, mut lasting, _empty] = [(); 3].map(|()| open(&store));
    save(&mut large, "large", &vec![1; 33 * MIB]);
    save(&mut lasting, "small", b"old");
    assert_eq!(store.room() as usize / MIB, 6);
    store.end_open_change(3, false).unwrap();
    store.end_open_change(1, true).unwrap();
    // This one finds the segment full.
    store
        .write(store.next_change(), Record::End(false))
        .unwrap();
    assert_eq!(store.room() as usize / MIB, 6);

    let later = SystemTime::now() + Duration::from_secs(2 * 86_400);
    store.evict(later);
    assert_eq!(history.since(0).unwrap().len(), 2);
    store.end_open_change(2, false).unwrap();
    store.evict(SystemTime::now());
    assert_eq!(history.since(0).unwrap().len(), 1);
    store.evict(later);

    assert_eq!(
        world.names(history.folder.to_str().unwrap()),
        ["undo-000002.log"]
    );
    assert_eq!(store.room() as usize / MIB, 39);
}
