//! Random sessions, and a snapshot of the project after each of their changes.

use std::collections::{BTreeMap, BTreeSet};

use rustix::fs::{XattrFlags, lgetxattr, setxattr};
use serde_json::{Value, json};

use crate::support::random::{Dice, make_writable, plant, request};
use crate::support::session::session_id;
use crate::support::tree::Entry;
use crate::support::{Output, Peer, World};
use crate::undo::{own_id, undo_as_predicted};

const XATTRS: [&str; 3] = [
    "user.colour",
    "system.posix_acl_access",
    "system.posix_acl_default",
];

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub entry: Entry,
    xattrs: [Option<Vec<u8>>; 3],
}

/// By absolute path.
pub type State = BTreeMap<String, Node>;

pub fn state_of(world: &World) -> State {
    let mut state = State::new();
    for (path, entry) in world.tree().0 {
        let xattrs = XATTRS.map(|name| {
            let mut value = [0; 256];
            let length = lgetxattr(&path, name, &mut value).ok()?;
            Some(value[..length].to_vec())
        });
        state.insert(path, Node { entry, xattrs });
    }
    state
}

pub fn differing(old: &State, new: &State) -> BTreeSet<String> {
    let paths = old.keys().chain(new.keys());
    paths
        .filter(|path| old.get(*path) != new.get(*path))
        .cloned()
        .collect()
}

#[track_caller]
pub fn assert_is(world: &World, expected: &State) {
    let found = state_of(world);
    let differing = differing(expected, &found);
    for path in &differing {
        println!(
            "{path}\n  expected {:?}\n  found {:?}",
            expected.get(path),
            found.get(path)
        );
    }
    assert!(differing.is_empty(), "{differing:?}");
}

/// An ACL that lets the group do nothing, though its mask shows in the mode as if it could.
fn acl(mode: u32) -> Vec<u8> {
    let entries = [
        (0x01, mode >> 6),
        (0x04, 0),
        (0x10, mode >> 3),
        (0x20, mode),
    ];
    let mut bytes = 2u32.to_le_bytes().to_vec();
    for (tag, rights) in entries {
        bytes.extend((tag | (rights & 7) << 16).to_le_bytes());
        bytes.extend(u32::MAX.to_le_bytes());
    }
    bytes
}

fn plant_xattrs(world: &World, dice: &mut Dice) {
    for (path, entry) in world.tree().0 {
        let (mode, kinds) = match entry {
            Entry::File { mode, .. } => (mode, 2),
            Entry::Folder { mode } => (mode, 3),
            Entry::Link(_) => continue,
        };
        world.chmod(&path, 0o700);
        for (name, value) in XATTRS
            .iter()
            .zip([path.clone().into(), acl(mode), acl(0o750)])
            .take(kinds)
        {
            if dice.below(3) == 0 {
                setxattr(&path, *name, &value, XattrFlags::empty())
                    .expect("TMPDIR must support ACLs and xattrs");
            }
        }
        world.chmod(&path, mode);
    }
}

pub struct Change {
    pub id: String,
    pub before: State,
    /// What it named or altered.
    pub paths: BTreeSet<String>,
}

/// Its story is printed, and so shown when a test fails.
pub struct History {
    pub changes: Vec<Change>,
    pub end: State,
    /// The last session, which is still live, and the index of its first change.
    pub peer: Peer,
    pub session: String,
    pub first: usize,
    logged: BTreeSet<String>,
    pub dice: Dice,
    pub world: World,
}

/// What the last session does. The others use tools or `files/*` at random.
#[derive(Clone, Copy, PartialEq)]
pub enum Calls {
    Files,
    Tools,
    ToolsAndUndos,
}

impl Calls {
    pub fn either(seed: u64) -> Calls {
        [Calls::Tools, Calls::Files][seed as usize % 2]
    }

    pub fn any(seed: u64) -> Calls {
        [Calls::Tools, Calls::Files, Calls::ToolsAndUndos][seed as usize % 3]
    }

    fn start(self, world: &World) -> Peer {
        let policy = ["--no-sync", "--write", &world.root];
        match self {
            Calls::Files => world.granted(&policy),
            _ => world.serve(&policy),
        }
    }
}

impl History {
    pub fn new(seed: u64, last: Calls) -> History {
        println!("seed {seed}");
        let world = World::new();
        let mut dice = Dice(seed);
        plant(&world, &world.root, &mut dice);
        plant_xattrs(&world, &mut dice);
        let mut sessions =
            Vec::from_iter((0..dice.below(3)).map(|_| dice.pick(&[Calls::Tools, Calls::Files])));
        sessions.push(last);
        let mut history = History {
            changes: Vec::new(),
            end: state_of(&world),
            peer: sessions[0].start(&world),
            session: String::new(),
            first: 0,
            logged: BTreeSet::new(),
            dice,
            world,
        };
        history.work(sessions[0]);
        for calls in &sessions[1..] {
            assert!(history.peer.finish().success());
            history.peer = calls.start(&history.world);
            history.work(*calls);
        }
        history
    }

    fn work(&mut self, calls: Calls) {
        self.session = session_id(&self.world, &self.peer);
        self.first = self.changes.len();
        let count = self.first + 3 + self.dice.below(12);
        while self.changes.len() < count {
            let session = (calls != Calls::Files).then_some(self.session.as_str());
            let (method, mut params) = request(&self.world.tree(), session, &mut self.dice);
            if params["name"] == "undo_change" && calls != Calls::ToolsAndUndos {
                continue;
            }
            if params["name"] == "write_file" && self.dice.below(3) == 0 {
                params["arguments"]["executable"] = json!(self.dice.below(2) == 0);
            }
            let reply = self.peer.call(method, params.clone());
            let is_done = reply.is_ok() && reply.0["result"]["isError"] != true;
            // The log also has the changes that failed.
            if let Some(id) = self.new_id()
                && is_done
            {
                self.note(id, method, &params);
            }
            assert_is(&self.world, &self.end);
        }
    }

    fn new_id(&mut self) -> Option<String> {
        let log = self
            .world
            .cli(&["log", "--changes", "--session", &self.session])
            .succeeds();
        let mut words = log.lines().last().unwrap_or_default().split_whitespace();
        let id = words.find(|word| word.starts_with(&format!("{}-c", self.session)))?;
        self.logged.insert(id.into()).then(|| id.into())
    }

    fn note(&mut self, id: String, method: &str, params: &Value) {
        let params = params.to_string();
        println!("{id}: {method} {params:.300}");
        let before = std::mem::replace(&mut self.end, state_of(&self.world));
        let mut paths = differing(&before, &self.end);
        paths.extend(
            params
                .split('"')
                .filter(|text| text.starts_with('/'))
                .map(String::from),
        );
        self.changes.push(Change { id, before, paths });
    }

    /// The project just before this change.
    pub fn state(&self, index: usize) -> &State {
        self.changes
            .get(index)
            .map_or(&self.end, |change| &change.before)
    }

    /// The index of a change of the last session.
    pub fn any_recent(&mut self) -> usize {
        self.first + self.dice.below(self.changes.len() - self.first)
    }
}

impl Drop for History {
    fn drop(&mut self) {
        make_writable(&self.world);
    }
}

#[track_caller]
pub fn undo(world: &World, args: &[&str]) -> Output {
    let folders = std::slice::from_ref(&world.root);
    let output = undo_as_predicted(world, folders, &[&["undo"], args].concat());
    println!("undo {args:?}: {output:?}");
    output
}

/// The undo that said `said` has given `expected`. Taking it back gives `left`, and taking that back
/// gives `expected` again.
#[track_caller]
pub fn assert_goes_both_ways(world: &World, said: &str, left: &State, expected: &State) {
    assert_is(world, expected);
    if left == expected {
        return;
    }
    let redone = undo(world, &[own_id(said)]).exits(0);
    assert_is(world, left);
    drop(undo(world, &[own_id(&redone.stdout)]).exits(0));
    assert_is(world, expected);
}
