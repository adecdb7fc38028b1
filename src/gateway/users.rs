//! The users file, kept current. While it is broken nobody is let in, since the edit that broke
//! it may have been meant to remove someone.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::users_file::{self, Users};
use crate::config::Dirs;

/// The users of the last good version of the file.
pub struct CurrentUsers {
    pub valid: Users,
    pub broken_since: Option<Instant>,
    pub file: PathBuf,
    stamp: Option<(u64, u64, i64, i64)>,
    /// What was read last, so that each change is reported once.
    seen: Result<Vec<u8>, String>,
}

fn parse(bytes: &[u8], file: &Path) -> Result<Users, String> {
    let users = Users::parse(bytes, &file.to_string_lossy())?;
    users.check_profiles(Dirs::find()?.home.as_ref())?;
    Ok(users)
}

impl CurrentUsers {
    pub fn load(file: PathBuf) -> Result<CurrentUsers, String> {
        let bytes = users_file::read_file(&file)?;
        Ok(CurrentUsers {
            valid: parse(&bytes, &file)?,
            broken_since: None,
            file,
            stamp: None,
            seen: Ok(bytes),
        })
    }

    /// Cheap enough for every request. True if the users have changed.
    pub fn refresh(&mut self) -> bool {
        let metadata = self.file.metadata().ok();
        let stamp = metadata.map(|now| (now.ino(), now.len(), now.ctime(), now.ctime_nsec()));
        std::mem::replace(&mut self.stamp, stamp) != stamp && self.reread()
    }

    /// Also finds an edit within the clock's tick, which leaves the stamp as it was.
    pub fn reread(&mut self) -> bool {
        let read = users_file::read_file(&self.file);
        if read == self.seen {
            return false;
        }
        self.seen = read.clone();
        match read.and_then(|bytes| parse(&bytes, &self.file)) {
            Ok(users) => {
                let file = self.file.display();
                tracing::info!("read {file} again: it has {} users", users.0.len());
                self.valid = users;
                self.broken_since = None;
                true
            }
            Err(why) => {
                tracing::warn!("{why}. Nobody is let in until the file is repaired");
                self.broken_since.get_or_insert_with(Instant::now);
                false
            }
        }
    }
}
