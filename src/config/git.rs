//! Finds and reads git's settings. Git itself is never run, since they can name programs.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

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
    let mut unread = VecDeque::from([file.to_owned()]);
    let files = std::iter::from_fn(move || {
        let file = unread.pop_front()?;
        let config = parse(&file);
        if let (Some(config), Some(folder)) = (&config, file.parent()) {
            for section in ["include", "includeIf"] {
                let included = paths_in(config, section, "path", home);
                unread.extend(included.iter().map(|other| folder.join(other)));
            }
        }
        Some((file, config))
    });
    files.take(MAX_CONFIGS)
}

pub fn values_in(config: &gix_config::File, section: &str, key: &str) -> Vec<Vec<u8>> {
    let mut values = Vec::new();
    for section in config.sections_by_name(section).into_iter().flatten() {
        values.extend(section.values(key).iter().map(|value| value.to_vec()));
    }
    values
}

pub fn paths_in(
    config: &gix_config::File,
    section: &str,
    key: &str,
    home: Option<&Path>,
) -> Vec<PathBuf> {
    let values = values_in(config, section, key);
    values
        .iter()
        .filter_map(|value| as_path(value, home))
        .collect()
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
    let metadata = file.metadata().ok()?;
    (metadata.is_file() && metadata.len() <= MAX_CONFIG_BYTES).then(|| fs::read(file).ok())?
}

/// A file that cannot be read counts as empty.
fn parse(file: &Path) -> Option<gix_config::File> {
    let metadata = gix_config::file::Metadata::api();
    let bytes = read(file).unwrap_or_default();
    gix_config::File::from_bytes_no_includes(&bytes, metadata, Default::default()).ok()
}

/// The path that `file` holds after `prefix`, from the file's folder.
pub fn pointer(file: &Path, prefix: &str) -> Option<PathBuf> {
    let bytes = read(file)?;
    let path = bytes.strip_prefix(prefix.as_bytes())?.trim_ascii();
    if path.len() > MAX_PATH_BYTES {
        return None;
    }
    Some(file.parent()?.join(OsStr::from_bytes(path)))
}

/// A worktree's own git folder, and the one that it shares with the repository's other worktrees.
pub fn git_folders(worktree: &Path) -> (PathBuf, PathBuf) {
    let dot_git = worktree.join(".git");
    let own = pointer(&dot_git, "gitdir:").unwrap_or(dot_git);
    let common = pointer(&own.join("commondir"), "").unwrap_or_else(|| own.clone());
    (own, common)
}
