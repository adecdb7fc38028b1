//! Finds what is run outside the sandbox from places that no pattern names: git's hooks,
//! included settings and local remotes, and grantfs itself.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::config::dirs::real;
use crate::config::git::{self, git_folders, pointer};
use crate::links::trace;
use crate::policy::{AbsPath, Executed, Rule};
use crate::util::filesystem::entries;
use crate::wire::GitPaths;

/// How many folders beneath one of the policy's are asked at the start whether they are a
/// repository. The background walk finds the rest.
const MAX_FOLDERS: usize = 512;
const MAX_LEVELS: usize = 3;
/// How many entries are read meanwhile: in one folder, and in all together.
const MAX_CHILDREN: usize = 1000;
const MAX_ENTRIES: usize = 8000;

#[rustfmt::skip]
const HOOKS: &[&str] = &[
    "applypatch-msg", "pre-applypatch", "post-applypatch", "pre-commit", "pre-merge-commit",
    "prepare-commit-msg", "commit-msg", "post-commit", "pre-rebase", "post-checkout", "post-merge",
    "pre-push", "pre-receive", "update", "proc-receive", "post-receive", "post-update",
    "reference-transaction", "push-to-checkout", "pre-auto-gc", "post-rewrite", "sendemail-validate",
    "fsmonitor-watchman", "post-index-change",
];

/// A file's inode, size and time of change.
pub type Stamp = (u64, u64, i64, i64);

/// What is known of git's settings. The sealed coordinator opens no file, so it asks which ones are
/// outdated and has a worker read those.
#[derive(Clone, Debug, Default)]
pub struct Repositories {
    home: Option<PathBuf>,
    shared_configs: Vec<PathBuf>,
    /// The writable folders.
    tops: Vec<AbsPath>,
    pub worktrees: BTreeSet<PathBuf>,
    files: BTreeMap<AbsPath, (Stamp, GitPaths)>,
}

/// One look at the disk.
struct Finder<'a> {
    known: &'a Repositories,
    found: Vec<Executed>,
    outdated: BTreeMap<AbsPath, Stamp>,
}

/// What concerns the writable folders `tops` at the start.
pub fn find(tops: &[AbsPath], home: Option<&AbsPath>) -> (Vec<Executed>, Repositories) {
    let home = home.map(AbsPath::as_path);
    let mut known = Repositories {
        home: home.map(Path::to_owned),
        shared_configs: git::shared_configs(home),
        tops: tops.to_vec(),
        worktrees: tops.iter().flat_map(worktrees_near).collect(),
        files: BTreeMap::new(),
    };
    loop {
        let (mut found, mut outdated) = known.look();
        outdated.retain(|file, _| !known.files.contains_key(file));
        if outdated.is_empty() {
            found.extend(programs(tops));
            return (found, known);
        }
        for (file, stamp) in outdated {
            let paths = git::load(file.as_path());
            known.learn(file, stamp, paths);
        }
    }
}

impl Repositories {
    pub fn learn(&mut self, file: AbsPath, stamp: Stamp, paths: GitPaths) {
        if paths.is_malformed && paths.only_line.is_empty() {
            tracing::warn!("{file} cannot be parsed, so hooks that it names are not protected");
        }
        self.files.insert(file, (stamp, paths));
    }

    /// Each `core.hooksPath` that a work tree with these settings of its own would have.
    pub fn hook_folders(&self, own_configs: &[PathBuf]) -> Vec<PathBuf> {
        let mut finder = Finder::new(self);
        let mut folders = Vec::new();
        for file in self.shared_configs.iter().chain(own_configs) {
            folders.extend(finder.add_config(file));
        }
        // What has changed since it was read counts too, where the caller may read it.
        for file in finder.outdated.keys() {
            let values = git::load(file.as_path()).hooks;
            let home = self.home.as_deref();
            folders.extend(values.iter().filter_map(|value| git::as_path(value, home)));
        }
        folders
    }

    /// What is run by the files as they were last read, and the files that are new or have changed.
    pub fn look(&self) -> (Vec<Executed>, BTreeMap<AbsPath, Stamp>) {
        let mut finder = Finder::new(self);
        let mut shared_hooks = Vec::new();
        for file in &self.shared_configs {
            shared_hooks.extend(finder.add_config(file));
        }
        let above = self.tops.iter().flat_map(|top| top.as_path().ancestors());
        let mut worktrees =
            BTreeSet::from_iter(above.chain(self.worktrees.iter().map(|path| &**path)));
        worktrees.retain(|folder| folder.join(".git").exists());
        // A top may become a repository later.
        worktrees.extend(self.tops.iter().map(AbsPath::as_path));
        for worktree in worktrees {
            let own_hooks = finder.add_repository(worktree);
            for hooks in own_hooks.iter().chain(&shared_hooks) {
                finder.add_hooks(worktree, hooks);
            }
        }
        (finder.found, finder.outdated)
    }
}

impl<'a> Finder<'a> {
    fn new(known: &'a Repositories) -> Finder<'a> {
        Finder {
            known,
            found: Vec::new(),
            outdated: BTreeMap::new(),
        }
    }

    fn load(&mut self, file: &Path) -> GitPaths {
        let Some(meta) = file.metadata().ok().filter(fs::Metadata::is_file) else {
            return GitPaths::default();
        };
        let file = real(file);
        let stamp = (meta.ino(), meta.len(), meta.ctime(), meta.ctime_nsec());
        let (known, paths) = self.known.files.get(&file).cloned().unwrap_or_default();
        if known != stamp {
            self.outdated.insert(file, stamp);
        }
        paths
    }

    /// Adds the settings of the repository that is checked out at `worktree`, and returns where
    /// they say that hooks are.
    fn add_repository(&mut self, worktree: &Path) -> Vec<PathBuf> {
        let (own, common) = git_folders(worktree, |file| self.load(file));
        let remotes = self.load(&common.join("config")).remotes;
        let home = self.known.home.as_deref();
        for path in remotes.iter().filter_map(|it| git::as_path(it, home)) {
            let path = worktree.join(path);
            // A linked worktree could otherwise not be removed.
            if own == common || !path.starts_with(worktree) || path.exists() {
                self.add_remote(&path);
            }
        }
        let mut hooks = self.add_config(&common.join("config"));
        hooks.extend(self.add_config(&own.join("config.worktree")));
        hooks
    }

    /// A push runs the hooks of the repository that `path` leads to, so it must lead to no other.
    fn add_remote(&mut self, path: &Path) {
        let mut path = PathBuf::from_iter(path);
        if path.ends_with(".git") {
            path.pop();
        }
        let rule = Rule::GitRemote(real(&path));
        // Git tries this ending too, and follows a file that holds `gitdir:` like a link.
        for tried in [path.with_added_extension("git"), path] {
            // Only the way to a folder is kept, since it may be a work tree.
            let kept = match tried.is_dir() {
                true => tried.join("HEAD"),
                false => tried,
            };
            self.found.extend(traced(&kept, &rule, true));
        }
    }

    /// Adds `file` and what it includes, and returns each `core.hooksPath`.
    fn add_config(&mut self, file: &Path) -> Vec<PathBuf> {
        let home = self.known.home.as_deref();
        let files = git::follow_includes(file, home, |file| {
            let paths = self.load(file);
            (paths.includes, paths.hooks)
        });
        let mut hooks = Vec::new();
        for (file, values) in Vec::from_iter(files) {
            self.found.extend(traced(&file, &Rule::GitConfig, true));
            hooks.extend(values.iter().filter_map(|value| git::as_path(value, home)));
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
            self.found.extend(traced(&folder, &rule, true));
        }
        // A hook may be a link to a script elsewhere.
        for hook in HOOKS.iter().map(|name| folder.join(name)) {
            if holds_project || hook.is_symlink() {
                self.found.extend(traced(&hook, &rule, true));
            }
        }
    }
}

/// `path`, and what it becomes at each link on its way.
fn traced(path: &Path, rule: &Rule, is_pinned: bool) -> impl Iterator<Item = Executed> {
    trace(path).into_iter().map(move |path| Executed {
        path,
        rule: rule.clone(),
        is_pinned,
    })
}

/// Where a host may start grantfs from.
fn programs(tops: &[AbsPath]) -> Vec<Executed> {
    let program = env::current_exe().unwrap_or_default();
    let started_as = env::args_os()
        .next()
        .filter(|name| name.as_bytes().contains(&b'/'));
    let mut paths = Vec::from_iter(started_as.and_then(|name| std::path::absolute(name).ok()));
    // One that is put earlier on the PATH would be started instead.
    let folders = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&folders).flat_map(std::path::absolute);
    paths.extend(folders.map(|folder| folder.join("grantfs")));
    paths.retain(|path| !path.is_dir());
    for top in tops {
        paths.push(top.as_path().join(".venv/bin/grantfs"));
        paths.extend(npm_launcher(&top.as_path().join("node_modules")));
    }
    let above = program.ancestors();
    for modules in above.filter(|path| path.ends_with("node_modules")) {
        paths.extend(npm_launcher(modules));
        // The launcher's `#!` line looks here first.
        paths.push(modules.join(".bin/node"));
    }
    paths.push(program);
    let mut found = Vec::new();
    for path in paths.iter().filter(|path| path.is_absolute()) {
        let exists = path.symlink_metadata().is_ok();
        found.extend(traced(path, &Rule::Program, exists));
    }
    // A project may itself be called grantfs, and lie in a folder on the PATH.
    found.retain(|found| !tops.iter().any(|top| found.path.covers(top)));
    found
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
    let mut entries_read = 0;
    while let Some((folder, level)) = unlisted.pop_front() {
        let room = MAX_FOLDERS.saturating_sub(near.len());
        if room == 0 || level > MAX_LEVELS || entries_read >= MAX_ENTRIES {
            break;
        }
        let children = entries(&folder).take(MAX_CHILDREN);
        let children = children.inspect(|_| entries_read += 1);
        for entry in children.filter(may_hold_projects).take(room) {
            near.push(entry.path());
            unlisted.push_back((entry.path(), level + 1));
        }
    }
    near.retain(|folder| folder.join(".git").exists());
    let mut linked = Vec::new();
    for worktree in &near {
        let (_, common) = git_folders(worktree, git::load);
        for entry in entries(&common.join("worktrees")) {
            let dot_git = pointer(&entry.path().join("gitdir"), "", git::load);
            linked.extend(dot_git.and_then(|path| Some(path.parent()?.to_owned())));
        }
    }
    [near, linked].concat()
}

fn may_hold_projects(entry: &fs::DirEntry) -> bool {
    entry.file_type().is_ok_and(|kind| kind.is_dir())
        && !matches!(entry.file_name().as_bytes(), b".git" | b"node_modules")
}
