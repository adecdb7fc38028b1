//! Finds, once at the start, what is run outside the sandbox from places that no pattern names:
//! git's hooks and included settings, and grantfs itself.

use std::collections::{BTreeSet, VecDeque};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::config::dirs::real;
use crate::config::git::{self, git_folders, pointer};
use crate::links::trace;
use crate::policy::Executed;
use crate::policy::{AbsPath, Rule};

/// How many folders beneath one of the policy's are asked whether they are a repository.
const MAX_FOLDERS: usize = 512;
const MAX_LEVELS: usize = 3;

#[rustfmt::skip]
const HOOKS: &[&str] = &[
    "applypatch-msg", "pre-applypatch", "post-applypatch", "pre-commit", "pre-merge-commit",
    "prepare-commit-msg", "commit-msg", "post-commit", "pre-rebase", "post-checkout", "post-merge",
    "pre-push", "pre-receive", "update", "proc-receive", "post-receive", "post-update",
    "reference-transaction", "push-to-checkout", "pre-auto-gc", "post-rewrite", "sendemail-validate",
    "fsmonitor-watchman", "post-index-change",
];

struct Finder<'a> {
    home: Option<&'a Path>,
    found: Vec<Executed>,
}

/// What concerns the writable folders `tops`.
pub fn find(tops: &[AbsPath], home: Option<&AbsPath>) -> Vec<Executed> {
    let mut finder = Finder {
        home: home.map(AbsPath::as_path),
        found: Vec::new(),
    };
    finder.add_program(tops);
    // A project may itself be called grantfs, and lie in a folder on the PATH.
    finder
        .found
        .retain(|found| !tops.iter().any(|top| found.path.covers(top)));
    let mut shared_hooks = Vec::new();
    for file in git::shared_configs(finder.home) {
        shared_hooks.extend(finder.add_config(&file));
    }
    let worktrees: BTreeSet<_> = tops.iter().flat_map(worktrees_near).collect();
    for worktree in &worktrees {
        let own_hooks = finder.add_repository(worktree);
        for hooks in own_hooks.iter().chain(&shared_hooks) {
            finder.add_hooks(worktree, hooks);
        }
    }
    // A top may become a repository later.
    for top in tops.iter().filter(|top| !worktrees.contains(top.as_path())) {
        for hooks in &shared_hooks {
            finder.add_hooks(top.as_path(), hooks);
        }
    }
    finder.found
}

impl Finder<'_> {
    /// Adds `path`, and what it becomes at each link on its way.
    fn add(&mut self, path: &Path, rule: &Rule, is_pinned: bool) {
        self.found
            .extend(trace(path).into_iter().map(|path| Executed {
                path,
                rule: rule.clone(),
                is_pinned,
            }));
    }

    fn add_program(&mut self, tops: &[AbsPath]) {
        let program = env::current_exe().unwrap_or_default();
        let started_as = env::args_os()
            .next()
            .filter(|name| name.as_bytes().contains(&b'/'));
        let mut paths = Vec::from_iter(started_as.and_then(|name| std::path::absolute(name).ok()));
        // One that is put earlier on the PATH would be started instead.
        let folders = env::var_os("PATH").unwrap_or_default();
        let folders =
            env::split_paths(&folders).filter_map(|folder| std::path::absolute(folder).ok());
        paths.extend(folders.map(|folder| folder.join("grantfs")));
        paths.retain(|path| !path.is_dir());
        for top in tops {
            paths.push(top.as_path().join(".venv/bin/grantfs"));
            paths.extend(npm_launcher(&top.as_path().join("node_modules")));
        }
        for modules in program
            .ancestors()
            .filter(|path| path.ends_with("node_modules"))
        {
            paths.extend(npm_launcher(modules));
            // The launcher's `#!` line looks here first.
            paths.push(modules.join(".bin/node"));
        }
        paths.push(program);
        for path in paths.iter().filter(|path| path.is_absolute()) {
            self.add(path, &Rule::Program, path.symlink_metadata().is_ok());
        }
    }

    /// Adds the settings of the repository that is checked out at `worktree`, and returns where
    /// they say that hooks are.
    fn add_repository(&mut self, worktree: &Path) -> Vec<PathBuf> {
        let (own, common) = git_folders(worktree);
        let mut hooks = self.add_config(&common.join("config"));
        hooks.extend(self.add_config(&own.join("config.worktree")));
        hooks
    }

    /// Adds `file` and what it includes, and returns each `core.hooksPath`. Every condition counts
    /// as met and no value as overridden, since a change of branch can change both.
    fn add_config(&mut self, file: &Path) -> Vec<PathBuf> {
        let mut hooks = Vec::new();
        for (file, config) in git::with_includes(file, self.home) {
            self.add(&file, &Rule::GitConfig, true);
            match config {
                Some(config) => {
                    hooks.extend(git::paths_in(&config, "core", "hooksPath", self.home))
                }
                None => {
                    let file = AbsPath::from_path(&file);
                    tracing::warn!(
                        "{file} cannot be parsed, so hooks that it names are not protected"
                    );
                }
            }
        }
        hooks.sort();
        hooks.dedup();
        hooks
    }

    fn add_hooks(&mut self, worktree: &Path, written: &Path) {
        let folder = worktree.join(written);
        let rule = Rule::GitHooks(real(&folder));
        // With `hooksPath = .`, the rest of the project stays open.
        let holds_project = real(&folder).covers(&real(worktree));
        if !holds_project {
            self.add(&folder, &rule, true);
        }
        // A hook may be a link to a script elsewhere.
        for hook in HOOKS.iter().map(|name| folder.join(name)) {
            if holds_project || hook.is_symlink() {
                self.add(&hook, &rule, true);
            }
        }
    }
}

/// What `npx grantfs` goes through, in one `node_modules`.
fn npm_launcher(modules: &Path) -> [PathBuf; 4] {
    [
        ".bin/grantfs",
        "grantfs",
        "grantfs-linux-x64",
        "grantfs-linux-arm64",
    ]
    .map(|name| modules.join(name))
}

/// Those at or above `top`, those a few levels beneath it, and their linked worktrees.
fn worktrees_near(top: &AbsPath) -> Vec<PathBuf> {
    let mut near = Vec::from_iter(top.as_path().ancestors().map(Path::to_owned));
    let mut unlisted = VecDeque::from([(top.as_path().to_owned(), 1)]);
    while let Some((folder, level)) = unlisted.pop_front() {
        let room = MAX_FOLDERS.saturating_sub(near.len());
        if room == 0 || level > MAX_LEVELS {
            break;
        }
        let entries = folder.read_dir().into_iter().flatten().flatten();
        for entry in entries.filter(may_hold_projects).take(room) {
            near.push(entry.path());
            unlisted.push_back((entry.path(), level + 1));
        }
    }
    near.retain(|folder| folder.join(".git").exists());
    let mut linked = Vec::new();
    for worktree in &near {
        let (_, common) = git_folders(worktree);
        for entry in common
            .join("worktrees")
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
        {
            let dot_git = pointer(&entry.path().join("gitdir"), "");
            linked.extend(dot_git.and_then(|path| Some(path.parent()?.to_owned())));
        }
    }
    [near, linked].concat()
}

fn may_hold_projects(entry: &fs::DirEntry) -> bool {
    entry.file_type().is_ok_and(|kind| kind.is_dir())
        && !matches!(entry.file_name().as_bytes(), b".git" | b"node_modules")
}
