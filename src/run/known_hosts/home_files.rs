//! Files in a wrapped host's home. The host may have left anything there, so no link is followed.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use rustix::io::Errno;

use super::document::{Document, about, read_whole};
use crate::config::dirs;
use crate::policy::path::temp_name;
use crate::run::folder;
use crate::run::handle::{look_in, open_real};
use crate::sandbox::pinned::{How, open_unpinned};
use crate::wire::Kind;

pub struct HomeFiles {
    pub path: PathBuf,
    folder: OwnedFd,
}

impl HomeFiles {
    pub fn open(path: &Path) -> io::Result<HomeFiles> {
        crate::state::private::create(path)?;
        let real = dirs::real(path);
        Ok(HomeFiles {
            folder: open_real(&real)?,
            path: real.as_path().into(),
        })
    }

    /// The folder that holds `name`, and its last part. `make` replaces what is in the way.
    fn parent<'a>(&self, name: &'a Path, make: bool) -> io::Result<(OwnedFd, &'a [u8])> {
        let is_plain = |part| matches!(part, Component::Normal(_));
        let last = name.file_name().filter(|_| name.components().all(is_plain));
        let last = last.ok_or(Errno::INVAL)?;
        let mut parent = self.folder.try_clone()?;
        for part in name.parent().into_iter().flatten() {
            let part = part.as_bytes();
            parent = match folder::open_own(&parent, part) {
                Err(errno @ (Errno::NOENT | Errno::NOTDIR | Errno::LOOP)) if make => {
                    if errno != Errno::NOENT {
                        folder::remove(&parent, part)?;
                    }
                    // Another session may have made it by now.
                    let made = rustix::fs::mkdirat(&parent, part, 0o700.into());
                    folder::open_own(&parent, part).map_err(|errno| made.err().unwrap_or(errno))?
                }
                opened => opened?,
            };
        }
        Ok((parent, last.as_bytes()))
    }

    fn open_file(&self, name: &Path) -> io::Result<File> {
        let name = name.as_os_str().as_bytes();
        Ok(open_unpinned(self.folder.as_fd(), name, How::Read)?.into())
    }

    pub fn read(&self, name: &Path) -> io::Result<Vec<u8>> {
        read_whole(self.open_file(name)?)
    }

    /// Empty unless there is a file.
    pub fn read_settings(&self, name: &Path) -> io::Result<Document> {
        let parsed = Document::parse(name, &self.read(name).unwrap_or_default());
        parsed.map_err(|error| about(&self.path.join(name), error))
    }

    /// In one step, since another session's host may be reading its rules.
    pub fn write(&self, name: &Path, bytes: &[u8], is_program: bool) -> io::Result<()> {
        let mode = if is_program { 0o700 } else { 0o600 };
        if let Ok(file) = self.open_file(name)
            && file.metadata()?.permissions().mode() & 0o777 == mode
            && read_whole(file).is_ok_and(|stored| stored == bytes)
        {
            return Ok(());
        }
        let (parent, last) = self.parent(name, true)?;
        let temp = temp_name(crate::util::random_u64());
        let replace = || {
            let mut file = File::from(open_unpinned(
                parent.as_fd(),
                temp.as_bytes(),
                How::Private,
            )?);
            file.write_all(bytes)?;
            file.set_permissions(PermissionsExt::from_mode(mode))?;
            if look_in(&parent, last).is_ok_and(|meta| meta.kind == Kind::Folder) {
                folder::remove(&parent, last)?;
            }
            io::Result::Ok(rustix::fs::renameat(&parent, &temp, &parent, last)?)
        };
        replace().inspect_err(|_| _ = folder::remove(&parent, temp.as_bytes()))
    }

    pub fn remove(&self, name: &Path) {
        if let Ok((parent, last)) = self.parent(name, false) {
            let _ = folder::remove(&parent, last);
        }
    }
}
