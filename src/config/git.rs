//! Finds and reads git's settings. Git itself is never run, since they can name programs.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::wire::GitPaths;

/// How many files are read for one configuration. They may include each other.
const MAX_CONFIGS: usize = 256;
/// Git cannot open a longer path either.
const MAX_PATH_BYTES: usize = 4096;
const MAX_CONFIG_BYTES: u64 = 16 << 20;

/// The system's and the user's, in git's order. A host may start us without the variables that the
/// user's shell has, so the usual places always count.
pub fn shared_configs(home: Option<&Path>) -> Vec<PathBuf> {
    let variable = |name| env::var_os(name).map(PathBuf::from);
    let mut files = vec![PathBuf::from("/etc/gitconfig")];
    files.extend(variable("GIT_CONFIG_SYSTEM"));
    files.extend(home.map(|home| home.join(".config/git/config")));
    files.extend(variable("XDG_CONFIG_HOME").map(|folder| folder.join("git/config")));
    files.extend(home.map(|home| home.join(".gitconfig")));
    files.extend(variable("GIT_CONFIG_GLOBAL"));
    files.retain(|file| file.is_absolute());
    files
}

/// `file` and what it includes, under any condition. `None` is for one that cannot be parsed.
pub fn with_includes(
    file: &Path,
    home: Option<&Path>,
) -> impl Iterator<Item = (PathBuf, Option<gix_config::File>)> {
    follow_includes(file, home, |file| {
        let config = parse(&read(file).unwrap_or_default());
        (config.iter().flat_map(includes_in).collect(), config)
    })
}

/// The same, where `load` gives a file's includes and what else is wanted of it.
pub fn follow_includes<T>(
    file: &Path,
    home: Option<&Path>,
    mut load: impl FnMut(&Path) -> (Vec<Vec<u8>>, T),
) -> impl Iterator<Item = (PathBuf, T)> {
    let mut unread = VecDeque::from([file.to_owned()]);
    let files = std::iter::from_fn(move || {
        let file = unread.pop_front()?;
        let (includes, loaded) = load(&file);
        let included = includes.iter().filter_map(|value| as_path(value, home));
        unread.extend(included.map(|other| file.with_file_name("").join(other)));
        Some((file, loaded))
    });
    files.take(MAX_CONFIGS)
}

fn includes_in(config: &gix_config::File) -> Vec<Vec<u8>> {
    ["include", "includeIf"]
        .map(|section| values_in(config, section, "path"))
        .concat()
}

/// What a file of git's with these contents names. Every condition counts as met and no value as
/// overridden, since a change of branch can change both.
pub fn paths_in(bytes: &[u8]) -> GitPaths {
    let mut paths = GitPaths::default();
    let line = bytes.trim_ascii();
    if line.len() <= MAX_PATH_BYTES && !line.contains(&b'\n') {
        paths.only_line = line.to_vec();
    }
    if let Some(config) = parse(bytes) {
        paths.includes = includes_in(&config);
        paths.hooks = values_in(&config, "core", "hooksPath");
        paths.remotes = local_remotes_in(&config);
    } else {
        paths.is_malformed = true;
    }
    for values in [&mut paths.includes, &mut paths.hooks, &mut paths.remotes] {
        values.retain(|value| value.len() <= MAX_PATH_BYTES);
        values.truncate(GitPaths::MAX_VALUES);
    }
    paths
}

/// A push goes to a remote's `url` only if that has no `pushurl`.
fn local_remotes_in(config: &gix_config::File) -> Vec<Vec<u8>> {
    let mut remotes = BTreeMap::<_, [Vec<_>; 2]>::new();
    for section in config.sections_by_name("remote").into_iter().flatten() {
        let name = section.header().subsection_name().map(|it| it.to_vec());
        let [pushed, fetched] = remotes.entry(name).or_default();
        pushed.extend(section.values("pushurl"));
        fetched.extend(section.values("url"));
    }
    let mut paths = Vec::new();
    for [pushed, fetched] in remotes.into_values() {
        for url in if pushed.is_empty() { fetched } else { pushed } {
            let path = url.strip_prefix(b"file://").unwrap_or(&url);
            // A colon before the first slash ends a scheme or a host.
            if path.iter().find(|byte| b":/".contains(byte)) != Some(&b':') {
                paths.push(path.to_vec());
            }
        }
    }
    paths
}

pub fn values_in(config: &gix_config::File, section: &str, key: &str) -> Vec<Vec<u8>> {
    let mut values = Vec::new();
    for section in config.sections_by_name(section).into_iter().flatten() {
        values.extend(section.values(key).iter().map(|value| value.to_vec()));
    }
    values
}

/// One value. The names of its section and its key are in lower case.
#[derive(Clone)]
pub struct Setting {
    pub section: String,
    pub subsection: Option<Vec<u8>>,
    pub key: String,
    pub value: Vec<u8>,
}

/// In their order. A file that cannot be parsed has none.
pub fn settings_in(bytes: &[u8]) -> Vec<Setting> {
    let mut settings = Vec::new();
    for section in parse(bytes).iter().flat_map(gix_config::File::sections) {
        let header = section.header();
        for (key, value) in section.body() {
            let is_bare = value.is_empty() && section.value_implicit(&key) == Some(None);
            settings.push(Setting {
                section: header.name().to_string().to_ascii_lowercase(),
                subsection: header.subsection_name().map(|name| name.to_vec()),
                key: key.to_ascii_lowercase(),
                value: if is_bare { "true".into() } else { value.into() },
            });
        }
    }
    settings
}

pub fn as_path(value: &[u8], home: Option<&Path>) -> Option<PathBuf> {
    let value = value.strip_prefix(b":(optional)").unwrap_or(value);
    let path = Path::new(OsStr::from_bytes(value));
    match (path.strip_prefix("~"), home) {
        _ if value.is_empty() || value.len() > MAX_PATH_BYTES => None,
        (Ok(rest), Some(home)) => Some(home.join(rest)),
        _ => Some(path.to_owned()),
    }
}

/// Never a FIFO, on which we would hang.
pub fn read(file: &Path) -> Option<Vec<u8>> {
    read_up_to(file, MAX_CONFIG_BYTES)
}

pub fn read_up_to(file: &Path, max_bytes: u64) -> Option<Vec<u8>> {
    let metadata = file.metadata().ok()?;
    (metadata.is_file() && metadata.len() <= max_bytes).then(|| fs::read(file).ok())?
}

pub fn parse(bytes: &[u8]) -> Option<gix_config::File> {
    let metadata = gix_config::file::Metadata::api();
    gix_config::File::from_bytes_no_includes(bytes, metadata, Default::default()).ok()
}

/// What `file` names. One that cannot be read counts as empty.
pub fn load(file: &Path) -> GitPaths {
    paths_in(&read(file).unwrap_or_default())
}

/// The path that `file` holds after `prefix`, from the file's folder.
pub fn pointer(
    file: &Path,
    prefix: &str,
    mut load: impl FnMut(&Path) -> GitPaths,
) -> Option<PathBuf> {
    let line = load(file).only_line;
    let path = line.strip_prefix(prefix.as_bytes())?.trim_ascii();
    (!path.is_empty()).then(|| file.with_file_name("").join(OsStr::from_bytes(path)))
}

/// A worktree's own git folder, and the one that it shares with the repository's other worktrees.
pub fn git_folders(worktree: &Path, mut load: impl FnMut(&Path) -> GitPaths) -> (PathBuf, PathBuf) {
    let dot_git = worktree.join(".git");
    let own = pointer(&dot_git, "gitdir:", &mut load).unwrap_or(dot_git);
    let common = pointer(&own.join("commondir"), "", load).unwrap_or_else(|| own.clone());
    (own, common)
}
