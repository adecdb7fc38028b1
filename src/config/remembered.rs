//! The profile in which `approve --always` keeps a project's hosts. It lies in the configuration
//! folder, which no grant reaches.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use sha2::{Digest, Sha256};
use toml::Spanned;

use super::dirs::Dirs;
use super::document::Document;
use super::values::{Many, Wanted};
use crate::policy::AbsPath;

pub const FORMAT_VERSION: usize = 1;
const FOLDER: &str = "projects";
const MAX_BYTES: u64 = 1 << 20;
const MAX_LABEL_LENGTH: usize = 40;

/// No flag names this profile, so it may do no more than add hosts.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    version: Option<Spanned<usize>>,
    #[serde(default)]
    net: Many<Wanted>,
}

/// The folder's name is for the user. The hash of its whole path tells projects apart.
pub fn file_of(project: &AbsPath, dirs: &Dirs) -> PathBuf {
    let name = String::from_utf8_lossy(project.name());
    let plain = name.chars().filter(|c| c.is_ascii_alphanumeric());
    let label = String::from_iter(plain.take(MAX_LABEL_LENGTH));
    let hash = hex::encode(&Sha256::digest(project.bytes())[..16]);
    let name = format!("{label}-{hash}.toml");
    dirs.config.join(FOLDER).join(name.trim_start_matches('-'))
}

/// Empty if the file does not exist.
pub fn bytes(file: &Path) -> Result<Vec<u8>, String> {
    let name = AbsPath::from_path(file);
    let failed = |error| format!("cannot read {name}: {error}");
    let metadata = match file.symlink_metadata() {
        // Where the folder is closed to us, nothing was remembered by us.
        Err(error) if is_absent(error.kind()) => return Ok(Vec::new()),
        found => found.map_err(failed)?,
    };
    check_unlinked(file)?;
    if !metadata.is_file() || metadata.len() > MAX_BYTES {
        return Err(format!("{name} must be a regular file of at most 1 MiB"));
    }
    std::fs::read(file).map_err(failed)
}

fn is_absent(kind: ErrorKind) -> bool {
    use ErrorKind::{NotADirectory, NotFound, PermissionDenied};
    matches!(kind, NotFound | NotADirectory | PermissionDenied)
}

/// A link could lead into a folder that some session may write.
pub fn check_unlinked(file: &Path) -> Result<(), String> {
    match file.ancestors().take(2).find(|path| path.is_symlink()) {
        None => Ok(()),
        Some(link) => Err(format!(
            "{} is a link, so a session might change which hosts are remembered; put what it \
             leads to in its place",
            AbsPath::from_path(link)
        )),
    }
}

pub fn parse(bytes: &[u8], file: &Path) -> Result<Vec<Wanted>, String> {
    let name = file.to_string_lossy();
    let (document, written) = Document::read::<Written>(bytes, &name)?;
    if let Some(version) = &written.version {
        document.check_version(version, FORMAT_VERSION)?;
    }
    Ok(written.net.0)
}

pub fn read(file: &Path) -> Result<Vec<Wanted>, String> {
    parse(&bytes(file)?, file)
}
