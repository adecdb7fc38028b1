//! Starts a project's home as a copy of the one that all projects shared, less the others' history.
//!
//! A host wrote the old home, so links are copied and never followed, and the copy's size is bounded.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::config::Policy;
use crate::run::folder::{names_in, open_file};
use crate::run::handle::{own_name, with_meta};
use crate::run::known_hosts::{self, Owner};
use crate::sandbox::pinned::{How, open_unpinned};
use crate::state::private;
use crate::util::escape::Escaped;
use crate::wire::Kind;

/// That of shells and interpreters.
const ANY_PROGRAMS_HISTORY: &str = ".*_history";
/// No more of a file is parsed.
const MAX_PARSED_BYTES: u64 = 64 << 20;

struct Migration<'a> {
    old: &'a OwnedFd,
    new: &'a Path,
    /// The project's folder, and the working directory if that is in it. Any other folder in it
    /// may be a project of its own.
    own_folders: Vec<String>,
    bytes_left: u64,
    pending: Vec<PathBuf>,
}

pub fn copy(old: &OwnedFd, new: &Path, policy: &Policy) -> io::Result<()> {
    let mut own_folders = Vec::new();
    if let Some(project) = &policy.hosts.project {
        let working = std::env::current_dir().unwrap_or_default();
        let folders = [project.as_path(), &working].into_iter();
        let inside = folders.filter(|folder| folder.starts_with(project.as_path()));
        own_folders.extend(inside.filter_map(Path::to_str).map(String::from));
    }
    let mut migration = Migration {
        old,
        new,
        own_folders,
        bytes_left: policy.limits.scratch_bytes as u64,
        pending: vec![PathBuf::new()],
    };
    let mut failures = Vec::new();
    while let Some(path) = migration.pending.pop() {
        match migration.copy_entry(&path) {
            Ok(()) => {}
            // The next start tries again.
            Err(error) if is_disk_full(&error) => return Err(error),
            Err(error) => failures.push((path, error)),
        }
    }
    if let Some((path, error)) = failures.first() {
        let path = fs::read_link(own_name(old))?.join(path);
        tracing::warn!(
            "this project's new home lacks {} of the old one's entries, such as {}: {error}",
            failures.len(),
            Escaped(path.as_os_str().as_bytes())
        );
    }
    Ok(())
}

fn is_disk_full(error: &io::Error) -> bool {
    use io::ErrorKind::{QuotaExceeded, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded)
}

/// Each name in `pattern` can have one `*`.
fn matches(pattern: &str, path: &Path) -> bool {
    let fits = |(wanted, name): (&str, &OsStr)| match wanted.split_once('*') {
        Some((start, end)) => {
            let rest = name.as_bytes().strip_prefix(start.as_bytes());
            rest.is_some_and(|rest| rest.ends_with(end.as_bytes()))
        }
        None => name == wanted,
    };
    pattern.split('/').count() == path.iter().count() && pattern.split('/').zip(path).all(fits)
}

/// As JavaScript does it, by UTF-16 units.
fn dashed(path: &str) -> String {
    let units = path.encode_utf16().map(|unit| u8::try_from(unit).ok());
    let kept = units.map(|byte| byte.filter(u8::is_ascii_alphanumeric));
    kept.map(|byte| byte.map_or('-', char::from)).collect()
}

/// `None` for what is not history. One host may have started another, so the rules of all count.
fn owner_of(path: &Path) -> Option<&'static Owner> {
    if matches(ANY_PROGRAMS_HISTORY, path) {
        return Some(&Owner::Unknown);
    }
    let mut rules = known_hosts::all()
        .iter()
        .flat_map(|host| &host.home.history);
    let rule = rules.find(|rule| rule.paths.iter().any(|it| matches(it, path)))?;
    Some(&rule.owner)
}

impl Migration<'_> {
    fn is_own(&self, folder: &str) -> bool {
        self.own_folders.iter().any(|own| own == folder)
    }

    fn is_own_line(&self, line: &[u8], pointer: &str) -> bool {
        let record: Value = serde_json::from_slice(line).unwrap_or_default();
        let folder = record.pointer(pointer).and_then(Value::as_str);
        folder.is_some_and(|folder| self.is_own(folder))
    }

    fn first_line(&self, path: &Path) -> Vec<u8> {
        let mut line = Vec::new();
        if let Ok(file) = open_file(self.old, path.as_os_str().as_bytes()) {
            let _ = BufReader::new(file.take(MAX_PARSED_BYTES)).read_until(b'\n', &mut line);
        }
        line
    }

    /// Whether any of it is this project's.
    fn is_wanted(&self, path: &Path, owner: &Owner, kind: Kind) -> bool {
        match owner {
            Owner::Unknown => false,
            Owner::DashedName => self.own_folders.iter().any(|it| path.ends_with(dashed(it))),
            Owner::File(name) => {
                let line = self.first_line(&path.join(name));
                self.is_own(String::from_utf8_lossy(&line).trim())
            }
            Owner::FirstLine(pointer) => self.is_own_line(&self.first_line(path), pointer),
            Owner::EachLine(_) | Owner::KeysOf(_) => kind == Kind::File,
        }
    }

    fn copy_entry(&mut self, path: &Path) -> io::Result<()> {
        let open = |how| open_unpinned(self.old.as_fd(), path.as_os_str().as_bytes(), how);
        let (handle, meta) = with_meta(open(How::Path)?)?;
        let owner = owner_of(path);
        if owner.is_some_and(|owner| !self.is_wanted(path, owner, meta.kind)) {
            return Ok(());
        }
        let new = self.new.join(path);
        match meta.kind {
            Kind::Folder => {
                let names = names_in(&open(How::Folder)?)?;
                private::create(&new)?;
                let inner = names.iter().map(|name| path.join(OsStr::from_bytes(name)));
                self.pending.extend(inner);
            }
            Kind::Link => {
                let target = rustix::fs::readlinkat(handle, "", Vec::new())?;
                let target = Path::new(OsStr::from_bytes(target.as_bytes()));
                std::os::unix::fs::symlink(self.moved_target(path, target)?, new)?;
            }
            Kind::File => {
                let copied = self.copy_file(path, owner);
                copied.inspect_err(|_| drop(fs::remove_file(new)))?;
            }
            Kind::Other => {}
        }
        Ok(())
    }

    /// A link into the old home leads to the same place in the new one.
    fn moved_target(&self, link: &Path, target: &Path) -> io::Result<PathBuf> {
        let Ok(inside) = target.strip_prefix(fs::read_link(own_name(self.old))?) else {
            return Ok(target.into());
        };
        let top = PathBuf::from_iter(link.iter().skip(1).map(|_| ".."));
        Ok(Path::new(".").join(top).join(inside))
    }

    fn copy_file(&mut self, path: &Path, owner: Option<&Owner>) -> io::Result<()> {
        let old = open_file(self.old, path.as_os_str().as_bytes())?;
        let metadata = old.metadata()?;
        let too_large = || io::Error::other("the copy would exceed scratch_bytes");
        let left = self.bytes_left.checked_sub(metadata.len());
        self.bytes_left = left.ok_or_else(too_large)?;
        let mut new = File::options()
            .write(true)
            .create_new(true)
            .mode(metadata.permissions().mode() & 0o777)
            .open(self.new.join(path))?;
        match owner {
            Some(Owner::EachLine(pointer)) => {
                for line in BufReader::new(old.take(MAX_PARSED_BYTES)).split(b'\n') {
                    let mut line = line?;
                    if self.is_own_line(&line, pointer) {
                        line.push(b'\n');
                        new.write_all(&line)?;
                    }
                }
            }
            Some(Owner::KeysOf(tables)) => {
                let reader = BufReader::new(old.take(MAX_PARSED_BYTES));
                let mut all: Value = serde_json::from_reader(reader)?;
                for name in tables {
                    if let Some(Value::Object(table)) = all.get_mut(name) {
                        table.retain(|folder, _| self.is_own(folder));
                    }
                }
                new.write_all(&serde_json::to_vec_pretty(&all)?)?;
            }
            _ => drop(io::copy(&mut old.take(metadata.len()), &mut new)?),
        }
        // Hosts list conversations by it.
        new.set_modified(metadata.modified()?)
    }
}
