//! `Judge` and `ReadRules` on a scratch folder, without a sandbox.

use std::fs;
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::sync::{Arc, LazyLock};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::Op::*;
use super::{Files, Judge, Op, ReadRules, Request, Root};
use crate::policy::rules::RuleSources;
use crate::policy::{AbsPath, Coverage, Ops, RelPath, Rules};
use crate::sandbox::pinned::Pinned;
use crate::wire::WorkerError;
use crate::wire::spawn::Role::{self, Privileged, Worker};

const TEMP: &[u8] = b".grantfs-0000000000000001.tmp";
/// A process can map the page only once.
static PINNED: LazyLock<Pinned> = LazyLock::new(|| Pinned::map(TEMP, b"", false).unwrap());

#[rustfmt::skip]
const FILES: &[&str] = &[
    "a.txt", "b.txt", ".env", ".npmrc", ".ssh/config", ".git/hooks/pre-commit", "src/lib.rs",
    "app/main.rs", "app/deep/.env", ".config/editor/rc", ".config/gcloud/token",
    "bare/HEAD", "bare/objects/a", "bare/refs/a", "half/objects/a", "half/refs/a",
];

struct Scene {
    folder: tempfile::TempDir,
    top: AbsPath,
    rules: Rules,
}

impl Scene {
    fn new() -> Scene {
        let folder = tempfile::tempdir().unwrap();
        for file in FILES {
            let path = folder.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "text").unwrap();
        }
        symlink("src", folder.path().join("link")).unwrap();
        let top = AbsPath::from_path(&folder.path().canonicalize().unwrap());
        let sources = RuleSources {
            anchors: vec![top.clone()],
            named: vec![top.clone()],
            ..RuleSources::default()
        };
        let rules = Rules::new(sources).unwrap();
        Scene { folder, top, rules }
    }

    fn gate(&self, ops: Ops, role: Role) -> (Files, Judge<'_>) {
        let root = rustix::fs::open(self.folder.path(), OFlags::PATH, Mode::empty()).unwrap();
        let grant = Coverage {
            path: self.top.clone(),
            is_folder: true,
            ops,
            by_user: false,
        };
        let files = Files::new(*PINNED, Root::Folder(Arc::new(root)), ops, role);
        (files, Judge::new(&self.rules, grant, Vec::new(), role))
    }

    /// The paths that have a rule, in their order.
    fn readable(&self, rules: &ReadRules) -> String {
        let mut paths = Vec::new();
        for handle in rules.handles() {
            let path = fs::read_link(format!("/proc/self/fd/{}", handle.as_raw_fd())).unwrap();
            paths.push(
                path.strip_prefix(self.top.as_path())
                    .unwrap()
                    .display()
                    .to_string(),
            );
        }
        paths.join(" ")
    }
}

/// Paths between spaces, unchecked as a worker sends them.
fn paths(text: &str) -> Vec<RelPath> {
    text.split(' ')
        .map(|path| RelPath::default().child(path.as_bytes()))
        .collect()
}

fn request(op: Op, text: &str) -> Request {
    Request::of_many(op, paths(text))
}

#[test]
fn each_request_is_allowed_or_refused() {
    let (all, view) = (Ops::ALL, Ops::VIEW);
    #[rustfmt::skip]
    let table = [
        // Spelling.
        (all, Worker, Look, "", true),
        (all, Worker, RemoveFolder, "", false),
        (all, Worker, Read, "src/../a.txt", false),
        (all, Worker, Read, "./a.txt", false),
        (all, Worker, Read, "src//lib.rs", false),
        (all, Worker, Move, "a.txt src/../c.txt", false),
        (all, Worker, Read, ".grantfs-0000000000000001.tmp", false),
        // Hidden and protected names.
        (all, Worker, Read, "src/lib.rs", true),
        (all, Worker, Read, "app/deep/.env", false),
        (all, Worker, Read, ".ENV", false),
        (all, Worker, ReadIfFile, "src/lib.rs", true),
        (all, Worker, ReadIfFile, "app/deep/.env", false),
        (all, Worker, Stage, "src/.env", false),
        (all, Worker, Stage, "bare/config", false),
        (all, Worker, Look, ".ssh/config", false),
        (all, Worker, NewTemp, "src/.env", false),
        (all, Privileged, Read, ".env", false),
        (all, Worker, Read, ".git/hooks/pre-commit", true),
        (all, Worker, Update, ".git/hooks/pre-commit", false),
        (all, Privileged, Update, ".git/hooks/pre-commit", false),
        // The grant's operations.
        (all, Worker, Update, "a.txt", true),
        (view, Worker, Update, "a.txt", false),
        (view, Worker, RemoveTemp, "a.txt", false),
        (view, Privileged, RemoveFile, "a.txt", false),
        (Ops::LIST, Worker, Read, "a.txt", false),
        (Ops::LIST, Worker, ReadIfFile, "a.txt", false),
        (Ops::CREATE, Worker, Stage, "c.txt", false),
        (Ops::CREATE, Worker, Look, "a.txt", true),
        (Ops::CREATE, Worker, Place, "c.txt", true),
        (Ops::CREATE, Worker, PlaceOver, "a.txt", false),
        (Ops::CREATE, Worker, RemoveFile, "a.txt", false),
        (Ops::CREATE, Privileged, RemoveFile, "a.txt", true),
        // What only undo may do.
        (all, Worker, NewTempLink, "c.txt", false),
        (all, Privileged, NewTempLink, "c.txt", true),
        (all, Worker, SetFolderPermissions, "src", false),
        (all, Privileged, SetFolderPermissions, "src", true),
        // Moves.
        (all, Worker, Move, "src lib", true),
        (all - Ops::RENAME, Worker, Move, "src lib", false),
        (all, Worker, MoveOver, "a.txt b.txt", true),
        (all - Ops::DELETE, Worker, MoveOver, "a.txt b.txt", false),
        (all, Worker, Move, "a.txt src/.env", false),
        (all, Worker, Move, "app moved", false),
        (all, Worker, Move, "missing/.env c.txt", false),
        (all, Worker, Move, "link other", true),
        (all, Worker, Move, "link src/.config", false),
        (all, Worker, Move, ".npmrc src/.npmrc", true),
        (all, Worker, Move, ".npmrc c.txt", false),
        (all, Privileged, Move, ".npmrc c.txt", true),
        // Repositories under other names.
        (all, Worker, Read, "bare/HEAD", true),
        (all, Worker, Place, "bare/config", false),
        (all, Worker, Place, "half/notes", true),
        (all, Worker, Place, "half/HEAD", false),
        (all, Worker, Move, "a.txt half/HEAD", false),
    ];
    let scene = Scene::new();
    let mut wrong = Vec::new();
    for (ops, role, op, text, is_allowed) in table {
        let (files, judge) = scene.gate(ops, role);
        let outcome = judge.check(&files, op, &paths(text), None);
        if outcome != is_allowed.then_some(()).ok_or(WorkerError::Refused) {
            wrong.push(format!("{ops} {role:?} {op:?} {text}: {outcome:?}"));
        }
    }
    assert_eq!(wrong, [""; 0]);
}

#[test]
fn a_path_in_a_batch_is_judged_as_it_is_alone() {
    let mut scene = Scene::new();
    let sources = RuleSources {
        deny: vec!["refs/".into(), "b.txt/".into()],
        anchors: vec![scene.top.clone()],
        named: vec![scene.top.clone(), scene.top.join(".ssh/named")],
        ..RuleSources::default()
    };
    scene.rules = Rules::new(sources).unwrap();
    fs::write(scene.folder.path().join(".ssh/named"), "text").unwrap();
    let (mut files, judge) = scene.gate(Ops::ALL, Worker);
    for (first, second, is_allowed) in [
        ("a.txt", "b.txt", true),
        ("a.txt", ".env", false),
        ("a.txt", ".ssh/config", false),
        (".ssh/named", ".ssh/config", false),
        (".ssh/config", ".ssh/named", true),
        ("app/deep/.env", "app/deep/.env", false),
        ("bare/refs/a", "bare/refs/a", false),
    ] {
        for op in [Look, Read, ReadIfFile] {
            let batch = request(op, &format!("{first} {second}"));
            let outcomes = super::answer(Some(&judge), &mut files, &batch);
            assert_eq!(outcomes[1].is_ok(), is_allowed, "{op:?} {first} {second}");
        }
    }
}

#[test]
fn a_name_that_is_too_long_is_an_error_and_no_refusal() {
    let scene = Scene::new();
    let (files, judge) = scene.gate(Ops::ALL, Worker);
    let outcome = judge.check(&files, NewTemp, &paths(&"n".repeat(2000)), None);
    assert_eq!(outcome, Err(Errno::NAMETOOLONG.into()));
}

#[test]
fn only_a_regular_file_is_opened_without_a_look() {
    let scene = Scene::new();
    let fifo = scene.folder.path().join("fifo");
    rustix::fs::mkfifoat(rustix::fs::CWD, fifo, Mode::RWXU).unwrap();
    let (mut files, _) = scene.gate(Ops::ALL, Worker);
    for op in [ReadIfFile, Update, Append] {
        for text in ["a.txt", "fifo", "src", "link"] {
            let opened = files.perform(&request(op, text), &paths(text));
            assert_eq!(opened.is_ok(), text == "a.txt", "{op:?} {text}");
        }
    }
}

#[test]
fn the_latest_restriction_of_a_path_holds() {
    let scene = Scene::new();
    let (files, mut judge) = scene.gate(Ops::ALL, Worker);
    for (left, expected) in [
        (Ops::NONE, [false, false]),
        (Ops::VIEW, [true, false]),
        (Ops::ALL, [true, true]),
    ] {
        judge.restrict(scene.top.join("src"), left);
        let outcomes = [Read, Update].map(|op| judge.check(&files, op, &paths("src/lib.rs"), None));
        assert_eq!(outcomes.map(|outcome| outcome.is_ok()), expected, "{left}");
        assert_eq!(judge.check(&files, Update, &paths("a.txt"), None), Ok(()));
    }
}

#[test]
fn a_rule_is_on_the_highest_entry_that_may_be_read_whole() {
    let scene = Scene::new();
    let (files, judge) = scene.gate(Ops::ALL, Worker);
    for (op, text, expected) in [
        (Read, "a.txt", "a.txt"),
        (Read, "src/lib.rs", "src"),
        (Read, "app/main.rs app/other.rs b.txt", "app b.txt"),
        (Read, ".env", ""),
        (Read, ".ssh/config", ""),
        (Read, ".config/editor/rc", ".config/editor"),
        (Read, ".config/gcloud/token", ""),
        (Read, "missing/a.txt", ""),
        (Move, "a.txt src/a.txt", "a.txt src"),
        (Move, ".config src/moved", "src"),
    ] {
        let mut rules = ReadRules::new(8, TEMP);
        assert!(rules.lacks(&request(op, text)), "{op:?} {text}");
        rules.add(&files, &judge, &request(op, text));
        assert_eq!(scene.readable(&rules), expected, "{op:?} {text}");
    }
}

#[test]
fn only_the_latest_rules_are_kept() {
    let scene = Scene::new();
    let (files, judge) = scene.gate(Ops::ALL, Worker);
    let mut rules = ReadRules::new(1, TEMP);
    for (text, expected) in [
        ("a.txt", "a.txt"),
        ("b.txt", "a.txt b.txt"),
        ("src/lib.rs", "b.txt src"),
        ("src/lib.rs", "src"),
    ] {
        rules.add(&files, &judge, &request(Read, text));
        assert_eq!(scene.readable(&rules), expected, "{text}");
        assert!(!rules.lacks(&request(Read, text)), "{text}");
    }
}

#[test]
fn a_rule_goes_when_its_entry_is_moved_removed_or_replaced() {
    let scene = Scene::new();
    let (files, judge) = scene.gate(Ops::ALL, Worker);
    for (op, text, expected) in [
        (Update, "a.txt", "a.txt src"),
        (RemoveFile, "src/lib.rs", "a.txt src"),
        (RemoveFile, "a.txt", "src"),
        (PlaceOver, "a.txt", "a.txt src"),
        (RemoveTemp, "a.txt", "src"),
        (Move, "src lib", "a.txt"),
        (MoveOver, "b.txt a.txt", "src"),
    ] {
        let mut rules = ReadRules::new(8, TEMP);
        rules.add(&files, &judge, &request(Read, "a.txt src/lib.rs"));
        let has_dropped = rules.drop_changed(&request(op, text));
        assert_eq!(scene.readable(&rules), expected, "{op:?} {text}");
        assert_eq!(has_dropped, expected != "a.txt src", "{op:?} {text}");
    }
}

#[test]
fn a_rule_is_stale_once_another_program_replaces_its_file() {
    let scene = Scene::new();
    let (files, judge) = scene.gate(Ops::ALL, Worker);
    let (mut rules, read) = (ReadRules::new(8, TEMP), request(Read, "a.txt"));
    rules.add(&files, &judge, &read);
    assert!(!rules.is_stale(&files, &judge, &read));
    let top = scene.folder.path();
    fs::rename(top.join("b.txt"), top.join("a.txt")).unwrap();
    assert!(rules.is_stale(&files, &judge, &read));
}

#[test]
fn only_a_tree_is_spared_the_built_in_patterns_inside_a_package() {
    let scene = Scene::new();
    let (files, for_worker) = scene.gate(Ops::ALL, Worker);
    let grant = Coverage {
        path: scene.top.clone(),
        is_folder: true,
        ops: Ops::ALL,
        by_user: false,
    };
    let for_tree = Judge::for_tree(&scene.rules, grant, Vec::new());
    #[rustfmt::skip]
    let table = [
        (Read,   "node_modules/p/ca.pem",                       true),
        (Update, "node_modules/@s/p/.vscode/tasks.json",        true),
        (Update, "node_modules/.p-Ab3dEf9h/ca.pem",             true),
        (Update, "node_modules/.staging/p/ca.pem",              true),
        (Update, "lib/site-packages/~ip/ca.pem",                true),
        (Update, "lib/site-packages/.tmpAb3dEf/ca.pem",         true),
        (Read,   "node_modules/ca.pem",                         false),
        (Read,   "node_modules/.cache/ca.pem",                  false),
        (Update, "node_modules/.vscode/tasks.json",             false),
        (Read,   ".ssh/vendor/p/a",                             false),
        (Update, ".git/vendor/p/a",                             false),
        (Update, "vendor/p/.GIT./hooks/a",                      false),
        (Update, "vendor/p/.grantfs-1f.tmp",                    false),
    ];
    for (op, text, is_allowed) in table {
        let paths = paths(text);
        assert_eq!(
            for_tree.rule_on(&files, op, &paths).is_ok(),
            is_allowed,
            "{text}"
        );
        assert!(for_worker.rule_on(&files, op, &paths).is_err(), "{text}");
    }
}
