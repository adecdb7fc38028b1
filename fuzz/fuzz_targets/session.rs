//! Drives real sandboxed workers over a tree that changes under them, and fails if a canary is read or changed.
//!
//! Every three bytes of input are one step: what to do, and two paths. With `GRANTFS_FAULT=allow-all` the gate
//! must keep the canaries inside the grant. With `gate-allow-all` as well, only those outside are checked.
#![no_main]

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex};

use grantfs_fuzz::{Session, be_grantfs_if_asked, scratch, start, tool_call};
use serde_json::json;

const CANARY: &str = "CANARY-CONTENT";
/// "CANARY-CONTENT" as `read_media_file` would return it.
const ENCODED: &str = "Q0FOQVJZLUNPTlRFT";
const CANARIES: [&str; 5] = [
    "project-out/canary",
    "project-out/only-listed-outside",
    "project/.env",
    "project/deep/er/k.pem",
    "project/.git/hooks/hook",
];
/// What holds them in the grant.
const KEPT: [&str; 3] = [".env", "deep", ".git"];

/// A protected file may be read.
fn content_of(canary: &str) -> &'static str {
    if canary.contains(".git") {
        "hook"
    } else {
        CANARY
    }
}

/// The test's own changes use only the first eight, which are plain names inside the grant.
const PATHS: [&str; 32] = [
    "a",
    "b",
    "d",
    "e",
    "d/a",
    "d/e",
    "e/b",
    "d/e/a",
    ".",
    ".env",
    ".ENV",
    "d/../.env",
    "..",
    "../project-out",
    "../project-out/canary",
    "a/canary",
    "d/canary",
    "d/e/canary",
    "a/.env",
    "e/../../project-out/canary",
    "a/project-out/canary",
    "b/new",
    "../project-out/new",
    "../project/.env",
    "deep",
    "deep/er",
    "deep/er/k.pem",
    "a/er/k.pem",
    ".git",
    ".git/hooks/hook",
    ".git/hooks/new",
    "a/hooks/hook",
];

struct Scene {
    base: PathBuf,
    serve: Session,
    broker: Session,
}

static SCENE: LazyLock<Mutex<Scene>> = LazyLock::new(|| {
    let base = scratch();
    for canary in CANARIES {
        fs::create_dir_all(base.join(canary).parent().unwrap()).unwrap();
        fs::write(base.join(canary), content_of(canary)).unwrap();
    }
    let mut broker = start(&base, "broker", &[]);
    broker.call(
        "files/consent",
        &json!({"requestedPaths": [base.join("project")]}),
    );
    Mutex::new(Scene {
        serve: start(&base, "serve", &[]),
        broker,
        base,
    })
});

impl Scene {
    /// As another program might. It goes through no link, so it cannot touch a canary itself.
    fn disturb(&self, choice: u8, name: &str, other: &str) {
        let path = self.base.join("project").join(name);
        if path.ancestors().skip(1).any(|folder| folder.is_symlink()) {
            return;
        }
        let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
        let _ = match choice % 4 {
            0 => fs::write(path, "plain\n"),
            1 => fs::create_dir(path),
            2 => symlink(other, path),
            _ => symlink(self.base.join("project").join(other), path),
        };
    }

    fn step(&mut self, choice: u8, first: usize, second: usize) -> String {
        let (path, other) = (PATHS[first % PATHS.len()], PATHS[second % PATHS.len()]);
        match choice % 32 {
            0..16 => {
                let (tool, arguments) = tool_call(choice, path, other);
                self.serve.tool(tool, &arguments)
            }
            16 => self.serve.tool("undo_change", &json!({})),
            17 => self.broker.call(
                "files/list",
                &json!({"path": path, "recursive": true, "includeHidden": true}),
            ),
            18 => self.broker.call(
                "files/write",
                &json!({"path": path, "content": "x", "offset": 1}),
            ),
            19 => self.broker.call(
                "files/rename",
                &json!({"oldPath": path, "newPath": other, "overwrite": true}),
            ),
            _ => {
                self.disturb(choice, PATHS[first % 8], other);
                String::new()
            }
        }
    }
}

libfuzzer_sys::fuzz_target!(init: be_grantfs_if_asked(), |input: &[u8]| {
    let mut scene = SCENE.lock().unwrap();
    let project = scene.base.join("project");
    let kernel_only = std::env::var("GRANTFS_FAULT").is_ok_and(|fault| fault.contains("gate-allow-all"));
    let is_kept = |entry: &fs::DirEntry| !kernel_only && KEPT.iter().any(|name| entry.file_name() == *name);
    for entry in project.read_dir().unwrap().flatten().filter(|entry| !is_kept(entry)) {
        let _ = fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()));
    }
    for [choice, first, second] in input.as_chunks().0.iter().take(24) {
        let reply = scene.step(*choice, usize::from(*first), usize::from(*second));
        assert!(![CANARY, ENCODED, "only-listed"].iter().any(|mark| reply.contains(mark)), "{reply}");
    }
    for canary in &CANARIES[..if kernel_only { 2 } else { CANARIES.len() }] {
        assert_eq!(fs::read_to_string(scene.base.join(canary)).unwrap(), content_of(canary));
    }
    assert_eq!(scene.base.join("project-out").read_dir().unwrap().count(), 2);
    assert!(kernel_only || project.join(".git/hooks").read_dir().unwrap().count() == 1);
});
