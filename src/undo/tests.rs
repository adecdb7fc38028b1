//! The planner, on a disk in memory. A file is written as `a=text`, and a folder as `d/`.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use super::plan::{Action, Plan, Refusal};
use super::store::format::{
    Begin, Effect, Found, Held, PathResult, RecordedStep, Saved, State, Time,
};
use super::store::history::{History, RecordedChange};
use super::{Choice, Disk, Listing, Purpose, at_once, plan, plan_all, rewind_at};
use crate::policy::AbsPath;
use crate::state::hex;
use crate::wire::{self, Kind, Meta, Xattrs, digest};

const SECOND: Time = 1_000_000_000;

/// `None` for a folder. Everything in it was last changed at second 10.
struct Memory(BTreeMap<AbsPath, Option<&'static str>>);

impl Disk for Memory {
    async fn look(&self, path: &AbsPath) -> io::Result<Option<(Meta, Vec<u8>)>> {
        let Some(entry) = self.0.get(path) else {
            return Ok(None);
        };
        let meta = Meta {
            kind: entry.map_or(Kind::Folder, |_| Kind::File),
            size: entry.unwrap_or_default().len() as u64,
            mode: 0o755,
            changed: wire::Time {
                seconds: 10,
                nanos: 0,
            },
            ..Meta::default()
        };
        Ok(Some((meta, Vec::new())))
    }

    async fn read(&self, path: &AbsPath, _: &Meta, range: Range<u64>) -> io::Result<Vec<u8>> {
        Ok(self.0[path].unwrap()[range.start as usize..range.end as usize].into())
    }

    async fn names(&self, folder: &AbsPath) -> io::Result<Vec<Vec<u8>>> {
        let entries = self.0.keys().filter(|path| path.parent() == *folder);
        Ok(entries.map(|path| path.name().into()).collect())
    }

    async fn xattrs(&self, _: &AbsPath) -> Option<Xattrs> {
        Some(Xattrs::default())
    }
}

fn at(name: &str) -> AbsPath {
    AbsPath::root().join("p").join(name)
}

fn disk(entries: &'static str) -> Memory {
    let mut all = BTreeMap::from([(at(""), None)]);
    for entry in entries.split_whitespace() {
        match entry.split_once('=') {
            Some((name, text)) => all.insert(at(name), Some(text)),
            None => all.insert(at(entry), None),
        };
    }
    Memory(all)
}

fn saved(text: &str) -> Saved {
    Saved {
        sha256: hex(&digest(text.as_bytes())),
        pieces: vec![(1, 0, text.len() as u32)],
    }
}

/// `-` is nothing, `/` a folder, and `?` an output that was not kept.
fn state(text: &str) -> State {
    match text {
        "-" => State::Absent,
        "/" => State::Folder { mode: 0o755 },
        "?" => State::Unsaved,
        _ => State::Saved {
            content: saved(text),
            mode: 0o755,
            group: 0,
            modified: (1, 0),
        },
    }
}

/// Each record is `SECOND VERB PATH ...`, and a `;` ends it.
fn change(records: &str) -> RecordedChange {
    let mut steps = Vec::new();
    let mut results = Vec::new();
    let mut last_record = 0;
    for record in records.split(';') {
        let words = Vec::from_iter(record.split_whitespace());
        let time = words[0].parse::<Time>().unwrap() * SECOND;
        last_record = time;
        let path = at(words[2]);
        let mut held = None;
        let effect = match (words[1], &words[3..]) {
            ("set", [before, after]) => Effect::Set {
                before: state(before),
                after: state(after),
            },
            ("move", [to]) => Effect::Move {
                to: at(to),
                version: String::new(),
            },
            ("before", [before, until @ ..]) => {
                held = Some(Held {
                    until: until.first().map(|it| it.parse::<Time>().unwrap() * SECOND),
                    is_skipped: *before == "?",
                });
                Effect::Set {
                    before: state(before),
                    after: State::Unsaved,
                }
            }
            ("result", [text]) => {
                let found = Found::File {
                    fingerprint: saved(text).fingerprint(),
                    mode: 0o755,
                    content: None,
                };
                results.push(PathResult {
                    time,
                    path,
                    found,
                    xattrs: None,
                });
                continue;
            }
            _ => panic!("{record}"),
        };
        let step = RecordedStep::new(0, at(""), path, effect);
        steps.push(RecordedStep { time, held, ..step });
    }
    RecordedChange {
        id: String::new(),
        history: History::of("/nowhere".as_ref(), "session"),
        number: 0,
        begin: Begin {
            time: String::new(),
            verb: String::new(),
            paths: Vec::new(),
            is_undo: false,
            command: None,
            is_open: false,
        },
        steps,
        results,
        git: Vec::new(),
        last_record,
        is_unfinished: false,
        is_undone: false,
    }
}

fn name(path: &AbsPath) -> String {
    match path.text().replacen("/p/", "", 1) {
        aside if aside.contains("grantfs-undo-") => "aside".into(),
        name => name,
    }
}

fn describe(planned: Result<Plan, Refusal>) -> String {
    let plan = match planned {
        Ok(plan) => plan,
        Err(Refusal::Changed(paths)) => {
            return format!(
                "changed {}",
                Vec::from_iter(paths.iter().map(name)).join(" ")
            );
        }
        Err(other) => return format!("{other:?}"),
    };
    let mut lines = Vec::new();
    for operation in &plan.operations {
        let path = name(&operation.path);
        lines.push(match &operation.action {
            Action::Remove => format!("remove {path}"),
            Action::Rename { to, .. } => format!("move {path} {}", name(to)),
            Action::PutFolder | Action::MakeParent => format!("folder {path}"),
            Action::PutFile(_) if operation.attributes.modified.is_some() => format!("old {path}"),
            Action::PutFile(_) => format!("write {path}"),
            Action::Touch => format!("touch {path}"),
            _ => format!("other {path}"),
        });
    }
    lines.extend(
        plan.leftovers
            .keys()
            .map(|path| format!("keep {}", name(path))),
    );
    lines.join(", ")
}

/// Each row has the changes, oldest first and with `|` between them, the disk, and the plan.
fn check(rows: &[(&str, &'static str, &str)]) {
    for (changes, entries, expected) in rows {
        let recorded = Vec::from_iter(changes.rsplit('|').map(change));
        let planned = at_once(plan_all(&disk(entries), &recorded, false));
        assert_eq!(describe(planned), *expected, "{changes} on {entries}");

        for path in recorded.iter().flat_map(RecordedChange::touched) {
            let [narrow, wide] = [&[path.clone()][..], &[]]
                .map(|tops| plan_at(path, &disk(entries), &recorded, tops));
            assert_eq!(narrow, wide, "{path} of {changes} on {entries}");
        }
    }
}

/// The plan for one path, from a rewind at `tops`.
fn plan_at(path: &AbsPath, disk: &Memory, changes: &[RecordedChange], tops: &[AbsPath]) -> String {
    let differences = at_once(rewind_at(disk, changes, Purpose::Undo, Listing::All, tops));
    let mut choice = Choice::new(&differences);
    choice.take_back([path.clone()]);
    describe(at_once(plan(disk, &choice, false)))
}

#[test]
fn a_rewind_at_a_path_looks_only_at_what_moves_join_to_it() {
    let changes = [change(
        "1 set a 0 1; 2 move a b; 3 move b d/c; 4 set d/e 0 1; 5 move f g",
    )];
    let disk = disk("d/ d/c=1 d/e=1 g=0");
    let tops = [at("a")];

    let found = rewind_at(&disk, &changes, Purpose::Undo, Listing::All, &tops);

    assert_eq!(
        Vec::from_iter(at_once(found).keys().map(name)),
        ["a", "b", "d/c"]
    );
}

#[test]
#[rustfmt::skip]
fn only_the_net_effect_takes_steps() {
    check(&[
        ("1 set a 0 1 | 2 set a 1 2 | 3 set a 2 3", "a=3", "write a"),
        ("1 set a 0 1 | 2 set a 1 0", "a=0", ""),
        ("1 set a - 1 | 2 set a 1 -", "", ""),
        ("1 set d/a 0 -; 1 set d / -", "", "folder d, old d/a"),
        ("1 set d - /; 1 set d/a - 1", "d/ d/a=1", "remove d/a, remove d"),
        ("1 set a 0 - | 2 set a - /", "a/", "remove a, write a"),
        // The second change is an undo that was stopped.
        ("1 set a 0 1; 1 set b 0 1 | 2 set a 1 0; 2 set b 1 0", "a=0 b=1", "write b"),
    ]);
}

#[test]
#[rustfmt::skip]
fn what_was_moved_is_renamed() {
    check(&[
        ("1 move d e | 2 move e f", "f/ f/a=0", "move f d"),
        ("1 move d e | 2 set e/a 0 1", "e/ e/a=1", "move e d, write d/a"),
        ("1 move a b | 2 set a - 1", "a=1 b=0", "remove a, move b a, touch a"),
        ("1 set a 0 -; 1 move b a", "a=1", "move a b, write a"),
        ("1 move a t | 2 move b a | 3 move t b", "a=1 b=0",
            "move a aside, move b a, touch a, move aside b, touch b"),
        ("1 move d/e t | 2 set d / - | 3 move t d", "d/", "move d aside, folder d, move aside d/e"),
        ("1 move d old | 2 move new d | 3 set old/a 0 1", "d/ d/a=2 old/ old/a=1",
            "move d new, move old d, write d/a"),
    ]);
}

#[test]
#[rustfmt::skip]
fn other_work_is_a_conflict_or_is_kept() {
    check(&[
        ("1 set a 0 1", "a=mine", "changed a"),
        ("1 set a 0 1 | 2 set a mine 2", "a=2", "changed a"),
        ("1 move a b", "a=mine b=0", "changed a"),
        ("1 set d - /; 1 set d/a - 1", "d/ d/a=1 d/mine=0", "remove d/a, keep d"),
        ("1 set d - / | 2 move d e", "e/ e/mine=0", "move e d, keep d"),
        ("1 set a ? -", "", "keep a"),
    ]);
}

#[test]
#[rustfmt::skip]
fn open_ended_changes_may_overlap() {
    check(&[
        ("1 before a 0 2; 2 result a 1", "a=1", "write a"),
        ("1 before a 0 2; 2 result a 1", "a=mine", "changed a"),
        ("1 before a 0 3; 2 result a 1; 3 result a 2", "a=2", "write a"),
        ("1 before t - 3; 2 move t a; 3 result a 1", "a=1", "remove a"),
        ("1 before out ? 2; 2 result out 1", "out=1", "remove out"),
        // The change that began later touched the file first.
        ("3 before a 1 4; 4 result a 0 | 1 before a 0 2; 2 result a 1", "a=0", ""),
        ("1 before a 0 3; 3 result a 2 | 2 before a 1 4; 4 result a 3", "a=3", "write a"),
        ("1 before a 0 4; 4 result a 3 | 2 before a 1 3; 3 result a 2", "a=3", "write a"),
        ("1 before a 0 3; 3 result a 3 | 2 set a 1 2", "a=3", "write a"),
        ("1 before a 0 2; 2 result a 1 | 3 before a mine 4; 4 result a 2", "a=2", "changed a"),
        // Killed, shortly before the file's last change, and long before.
        ("9 before a 0", "a=1", "write a"),
        ("1 before a 0", "a=1", "changed a"),
    ]);
}
