//! Which folders a user's paths lead to. A session's grants stay with those that it found at its
//! start.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::users_file::User;
use crate::policy::AbsPath;

/// The device and inode for each of the user's paths that is a folder.
pub struct Folders(Vec<Option<(u64, u64)>>);

/// Only a forecast: the session judges each path again, and its judgement is the one that counts.
fn look_up(path: &Path) -> Result<Option<(u64, u64)>, String> {
    let real = path.canonicalize().map_err(|error| error.to_string())?;
    let metadata = real.metadata().map_err(|error| error.to_string())?;
    let real = AbsPath::from_path(&real);
    if real != AbsPath::from_path(path) {
        return Err(format!(
            "it leads through a link to {real}; if that is meant, name it"
        ));
    }
    Ok(metadata.is_dir().then(|| (metadata.dev(), metadata.ino())))
}

impl Folders {
    /// Fails when no session could start.
    pub fn of(user: &User) -> Result<Folders, String> {
        let paths = || user.folders.iter().chain(&user.read);
        if let Some(first) = paths().next()
            && let Err(why) = look_up(first)
        {
            let first = AbsPath::from_path(first);
            return Err(format!("the first folder, {first}, cannot be used: {why}"));
        }
        // Replacing what lies in a folder of their own must not get a user a new session, with
        // fresh quotas.
        let mut folders = Vec::new();
        for path in paths() {
            let is_above = |outer: &PathBuf| outer != path && path.starts_with(outer);
            if !user.folders.iter().any(is_above) {
                folders.push(look_up(path).ok().flatten());
            }
        }
        Ok(Folders(folders))
    }

    /// Whether a new session would have a folder that these lack. One that has only gone is no
    /// reason for that.
    pub fn are_outdated(&self, user: &User) -> bool {
        let is_new = |(then, now): (_, &Option<_>)| now.is_some() && now != then;
        Folders::of(user).is_ok_and(|now| self.0.iter().zip(&now.0).any(is_new))
    }
}
