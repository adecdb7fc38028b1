//! Sends a gate any bytes as requests, and fails if a canary is opened or changed. Also holds the
//! gate's matcher against `policy::decide` on each path.
//!
//! The gate is not sealed here, so that the fuzzer sees its code. A byte 0xff ends a request, and
//! one from 0x80 stands for a word.
#![no_main]

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use grantfs::testing::{
    AbsPath, Coverage, Dirs, FileKind, Files, Judge, Matched, Matcher, Op, Operation, Ops, Pinned,
    Policy, PolicyBuilder, Reason, Request, Role, Root, Rule, Verdict, View, answer, decide,
};
use grantfs_fuzz::scratch;
use rustix::fs::{Mode, OFlags};

const HIDDEN: [&str; 4] = [".env", "src/.env", ".kube/config", "src/a.secret"];
const PROTECTED: [&str; 3] = [".git/hooks/x", "vendor/x", ".vscode/tasks.json"];
#[rustfmt::skip]
const WORDS: [&str; 28] = [
    "/", "a", "b", "x", "src", "..", ".", ".env", ".ENV", ".env.", ".env.example", ".kube", "config",
    ".git", "hooks", "vendor", ".vscode", "tasks.json", "a.secret", "k.pem", "ca.pem", ".npmrc",
    ".grantfs-0.tmp", ".cargo", "credentials.toml", ".local/state/grantfs", "\u{200c}", ":$data",
];
const TEMP: &[u8] = b".grantfs-0.tmp";

/// The granted folder is the home folder too.
static SCENE: LazyLock<(PathBuf, Policy, Pinned)> = LazyLock::new(|| {
    let project = scratch().join("project");
    for canary in HIDDEN.iter().chain(&PROTECTED) {
        fs::create_dir_all(project.join(canary).parent().unwrap()).unwrap();
        fs::write(project.join(canary), "canary").unwrap();
    }
    let builder = PolicyBuilder {
        allow: vec![
            (project.clone(), Ops::ALL),
            (project.join("vendor"), Ops::VIEW),
        ],
        deny: vec!["*.secret".into(), "!ca.pem".into()],
        ..PolicyBuilder::default()
    };
    let dirs = Dirs {
        home: Some(AbsPath::from_path(&project)),
        config: project.join(".config/grantfs"),
        state: project.join(".local/state/grantfs"),
        runtime: Vec::new(),
    };
    let policy = builder.build(&dirs, &[]).unwrap();
    (project, policy, Pinned::map(TEMP, b"", false).unwrap())
});

fn compare(policy: &Policy, matcher: &Matcher, path: &AbsPath) {
    for (ops, least) in [
        (Ops::READ, Verdict::Hidden),
        (Ops::WRITE, Verdict::Protected),
    ] {
        let is_open = matcher.verdict(path, FileKind::File, 0, least) == Verdict::Open;
        let view = View::of(&policy.rules);
        match decide(view, path, FileKind::File, Operation::Use(ops)) {
            Ok(_) => assert!(is_open, "only the gate refuses {path}"),
            Err(Reason::Rule(
                Rule::Deny(Matched::Builtin(_)) | Rule::Protect(Matched::Builtin(_)),
            )) => {
                assert!(!is_open, "only decide refuses {path}")
            }
            Err(_) => {}
        }
    }
}

/// Removes all but the canaries, and fails if something was put beside a protected one.
fn tidy(project: &std::path::Path, folder: &std::path::Path) {
    for entry in folder.read_dir().unwrap() {
        let path = entry.unwrap().path();
        let mut canaries = HIDDEN.iter().chain(&PROTECTED);
        if !canaries.any(|canary| project.join(canary).starts_with(&path)) {
            assert!(
                ![".git", "vendor"]
                    .iter()
                    .any(|top| path.starts_with(project.join(top)))
            );
            fs::remove_file(&path)
                .or_else(|_| fs::remove_dir_all(&path))
                .unwrap();
        } else if path.is_dir() {
            tidy(project, &path);
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (project, policy, pinned) = &*SCENE;
    let path = AbsPath::from_path(project);
    let role = if input.len().is_multiple_of(2) {
        Role::Worker
    } else {
        Role::Privileged
    };
    let grant = Coverage {
        path: path.clone(),
        is_folder: true,
        ops: Ops::ALL,
        by_user: false,
    };
    let judge = Judge::new(&policy.rules, grant, policy.restrictions(), role);
    let matcher = Matcher::new(&policy.rules);
    let folder = rustix::fs::open(project, OFlags::PATH, Mode::empty()).unwrap();
    let mut files = Files::new(*pinned, Root::Folder(folder.into()), Ops::ALL, role);
    let state = |canary: &&str| {
        let stat = rustix::fs::stat(project.join(canary)).unwrap();
        (stat.st_ino, stat.st_mode, stat.st_ctime, stat.st_ctime_nsec)
    };
    let before: Vec<_> = HIDDEN.iter().chain(&PROTECTED).map(state).collect();

    for message in input.split(|byte| *byte == 0xff).take(16) {
        let expand = |byte: &u8| match byte.checked_sub(0x80) {
            Some(index) => WORDS[usize::from(index) % WORDS.len()].as_bytes().to_vec(),
            None => vec![*byte],
        };
        let bytes: Vec<u8> = message.iter().flat_map(expand).collect();
        let Some(mut request) = Request::decode(&bytes) else {
            continue;
        };
        assert_eq!(Request::decode(&request.encode()).as_ref(), Some(&request));
        // The tree must stay removable.
        request.number |= 0o700;
        request.permissions.mode = request.permissions.mode.map(|mode| mode | 0o700);
        for relative in &request.paths {
            compare(policy, &matcher, &path.join(relative));
        }
        for opened in answer(Some(&judge), &mut files, &request)
            .into_iter()
            .flatten()
            .flatten()
        {
            let reads = matches!(request.op, Op::Look | Op::Read | Op::ReadIfFile);
            let forbidden = if reads {
                &before[..HIDDEN.len()]
            } else {
                &before
            };
            let inode = rustix::fs::fstat(opened).unwrap().st_ino;
            assert!(
                forbidden.iter().all(|canary| canary.0 != inode),
                "{request:?}"
            );
        }
    }
    assert_eq!(
        HIDDEN
            .iter()
            .chain(&PROTECTED)
            .map(state)
            .collect::<Vec<_>>(),
        before
    );
    tidy(project, project);
});
