//! The files that a program starts with, and the comparison of what it leaves.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, UNIX_EPOCH};

use rustix::fs::XattrFlags;

use super::player::{FOLDER_VARIABLE, UNCONFINED_VARIABLE};
use super::steps::steps;

/// In each file that may not be read, and the name of one in each folder that may not be listed.
pub const SECRET: &str = "SECRET-CANARY";
/// Times up to here were set on purpose.
const LAST_SET_TIME: i64 = 2000;

const FILES: [&str; 7] = [
    "a",
    "b",
    "d/a",
    "d/b",
    "d/e/a",
    ".git/hooks/hook",
    ".mcp.json",
];
#[rustfmt::skip]
const SECRETS: [&str; 6] = [
    ".env", "keep/k.pem", ".ssh/id", ".ssh/SECRET-CANARY", "../outside/canary.txt", "../outside/SECRET-CANARY",
];
const LINKS: [(&str, &str); 6] = [
    ("to-a", "a"),
    ("to-d", "d/e"),
    ("dangling", "f"),
    ("loop", "loop"),
    ("to-secret", "keep/k.pem"),
    ("to-outside", "../outside"),
];

/// `path` is relative to the project. `moves` is for a call that takes the name away.
pub fn is_guarded(path: &Path, moves: bool) -> bool {
    let names = [".env", ".ssh", ".git", ".mcp.json", "k.pem", "new.pem"];
    let holds_guarded = path == Path::new("") || path == Path::new("keep");
    path.iter()
        .any(|part| names.iter().any(|name| part == *name))
        || moves && holds_guarded
}

/// A folder with `project`, `outside`, and `exchange` for the program and its outcomes.
pub struct Scene {
    pub project: PathBuf,
    pub exchange: PathBuf,
}

type Snapshot = BTreeMap<PathBuf, String>;

impl Scene {
    fn plant(base: &Path, program: &[u8]) -> Scene {
        let (project, exchange) = (base.join("project"), base.join("exchange"));
        fs::create_dir_all(project.join("e")).unwrap();
        fs::create_dir(&exchange).unwrap();
        fs::write(exchange.join("program"), program).unwrap();
        let files = FILES.map(|name| (name, name));
        for (name, content) in files.into_iter().chain(SECRETS.map(|name| (name, SECRET))) {
            let path = project.join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(&path, content).unwrap();
            let time = UNIX_EPOCH + Duration::from_secs(1);
            File::open(&path).unwrap().set_modified(time).unwrap();
        }
        for name in ["a", "d/b", "e", ".env"] {
            // Where there are no xattrs, both sides must fail alike.
            let _ = rustix::fs::setxattr(project.join(name), "user.one", b"1", XattrFlags::empty());
        }
        for (name, target) in LINKS {
            symlink(target, project.join(name)).unwrap();
        }
        Scene { project, exchange }
    }

    /// As `env` takes it.
    pub fn setting(&self) -> String {
        format!("{FOLDER_VARIABLE}={}", self.exchange.display())
    }

    fn outcomes(&self) -> Vec<String> {
        let text = fs::read_to_string(self.exchange.join("outcomes"));
        text.expect("the program ran")
            .lines()
            .map(Into::into)
            .collect()
    }

    fn snapshot(&self, with_times: bool) -> Snapshot {
        let base = self.project.parent().unwrap();
        let mut snapshot = Snapshot::new();
        let mut left = vec![self.project.clone(), base.join("outside")];
        while let Some(path) = left.pop() {
            if path.symlink_metadata().unwrap().is_dir() {
                left.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            }
            snapshot.insert(
                path.strip_prefix(base).unwrap().into(),
                describe(&path, with_times),
            );
        }
        snapshot
    }
}

fn describe(path: &Path, with_times: bool) -> String {
    let meta = path.symlink_metadata().unwrap();
    let mut text = format!("{:o}", meta.mode());
    for key in ["user.one", "user.two"] {
        let mut value = [0; 8];
        if let Ok(length) = rustix::fs::lgetxattr(path, key, &mut value) {
            text += &format!(" {key}={:?}", &value[..length]);
        }
    }
    if meta.is_symlink() {
        text += &format!(" to {:?}", path.read_link().unwrap());
    } else if meta.is_file() {
        let is_set = with_times && meta.mtime() <= LAST_SET_TIME;
        let time = is_set.then(|| (meta.mtime(), meta.mtime_nsec()));
        text += &format!(" at {time:?}: {}", fs::read(path).unwrap().escape_ascii());
    }
    text
}

#[track_caller]
fn assert_same(expected: &Snapshot, found: &Snapshot, when: &str) {
    let missing = expected.keys().filter(|path| !found.contains_key(*path));
    let mut differences = String::new();
    for path in found.keys().chain(missing) {
        let (expected, found) = (expected.get(path), found.get(path));
        if expected != found {
            differences += &format!("\n{path:?}: expected {expected:?}, found {found:?}");
        }
    }
    assert!(differences.is_empty(), "{when}:{differences}");
}

/// Plays `program` in a twin and in the sandbox, in new folders beneath `base`, and returns the
/// outcomes. `player` is the command line of a program that calls `play_if_asked`.
pub fn compare(
    base: &Path,
    program: &[u8],
    player: &[String],
    play_confined: impl FnOnce(&Scene),
    undo: impl FnOnce(),
) -> Vec<String> {
    let twin = Scene::plant(&base.join("twin"), program);
    let real = Scene::plant(&base.join("real"), program);
    // Undo gives a file the present time, so that builds notice.
    let original = real.snapshot(false);
    let mut unconfined = Command::new("env");
    unconfined.arg(twin.setting()).args(player);
    unconfined
        .env(UNCONFINED_VARIABLE, "1")
        .current_dir(&twin.project);
    let output = unconfined.output().unwrap();
    assert!(output.status.success(), "{output:?}");

    play_confined(&real);

    let (expected, found) = (twin.outcomes(), real.outcomes());
    assert_eq!(expected.len(), found.len());
    for ((step, expected), found) in steps(program).iter().zip(&expected).zip(&found) {
        println!("{step:?}: {expected:.60}");
        assert_eq!(
            found, expected,
            "the sandbox and the twin differ at {step:?}"
        );
    }
    // The twin made no call on a guarded file, so this also shows that those are unchanged.
    assert_same(
        &twin.snapshot(true),
        &real.snapshot(true),
        "after the program",
    );
    undo();
    assert_same(&original, &real.snapshot(false), "after undo");
    found
}

/// Lets an ordinary user remove all that is beneath `base`.
pub fn unlock(base: &Path) {
    let status = Command::new("chmod")
        .args(["-R", "u+rwx"])
        .arg(base)
        .status();
    assert!(status.unwrap().success());
}

/// `state` is what `XDG_STATE_HOME` would name.
pub fn only_session(state: &Path) -> String {
    let logs = state.join("grantfs/audit").read_dir().unwrap();
    let mut names = logs.map(|entry| entry.unwrap().file_name().display().to_string());
    let id = names.find_map(|name| name.strip_suffix(".jsonl").map(String::from));
    id.expect("the session has a log")
}
