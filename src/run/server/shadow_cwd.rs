//! A working directory in place of one that has a `.env`.
//!
//! Python's MCP SDK reads `.env` if `stat` finds one, and dies when the sandbox refuses. Landlock
//! cannot hide the name. So the server starts in a folder that has only links, for the relative
//! paths that the user has named. A link allows nothing: Landlock judges where it leads.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::path::{Component, Path, PathBuf};

pub(super) const DOTENV: &str = ".env";

/// The real working directory, and the names in it that get a link.
pub(super) struct ShadowCwd {
    working: PathBuf,
    names: BTreeSet<OsString>,
}

impl ShadowCwd {
    /// `paths` are absolute, or relative to `working`. Those that are not in it get no link.
    pub fn new<'a>(working: PathBuf, paths: impl Iterator<Item = &'a Path>) -> ShadowCwd {
        let first_name = |path: &Path| {
            let path = working.join(path);
            match path.strip_prefix(&working).ok()?.components().next()? {
                Component::Normal(name) if name != DOTENV => Some(name.to_owned()),
                _ => None,
            }
        };
        let mut names = BTreeSet::from_iter(paths.filter_map(first_name));
        names.retain(|name| working.join(name).exists());
        ShadowCwd { working, names }
    }

    /// No link can stand for `..`, and a server may send the absolute form of `.` or `./notes` in
    /// `files/*`.
    pub fn respell(&self, argument: &OsString) -> OsString {
        let path = self.working.join(argument);
        match Path::new(argument).components().next() {
            Some(Component::ParentDir) if path.exists() => path.into(),
            Some(Component::CurDir) if path.is_dir() => {
                path.components().collect::<PathBuf>().into()
            }
            _ => argument.clone(),
        }
    }

    pub fn make(&self, scratch: &Path) -> io::Result<PathBuf> {
        let folder = scratch.join("work");
        std::fs::create_dir(&folder)?;
        for name in &self.names {
            std::os::unix::fs::symlink(self.working.join(name), folder.join(name))?;
        }
        Ok(folder)
    }
}
