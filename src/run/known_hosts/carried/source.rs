//! Where the user keeps a host's files, and which of them may be copied.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::config::{Policy, dirs};
use crate::policy::AbsPath;
use crate::run::known_hosts::document::about;
use crate::run::known_hosts::file::User;

/// Files, each with its name in a home folder and its path in the user's.
type Found = Vec<(PathBuf, PathBuf)>;

pub struct Source<'a> {
    pub user: &'a User,
    /// The user's, as it is named.
    pub home: PathBuf,
    real_home: String,
    moved: Option<PathBuf>,
}

impl<'a> Source<'a> {
    pub fn find(user: &'a User, home: Option<&AbsPath>) -> Option<Source<'a>> {
        let home = home?.as_path();
        let moved = user.moved_by.as_ref().and_then(std::env::var_os);
        Some(Source {
            user,
            home: home.into(),
            real_home: dirs::real(home).as_path().display().to_string(),
            moved: moved.and_then(|folder| std::path::absolute(folder).ok()),
        })
    }

    fn path_of(&self, name: &Path) -> PathBuf {
        match (&self.moved, name.strip_prefix(&self.user.folder)) {
            (Some(moved), Ok(rest)) => moved.join(rest),
            _ => self.home.join(name),
        }
    }

    pub fn files(&self, pattern: &str) -> io::Result<Found> {
        matching(pattern.as_ref(), &self.path_of(pattern.as_ref()))
    }

    /// A settings file beside the host's folder goes into it when that is moved.
    pub fn settings(&self, pattern: &str) -> io::Result<Found> {
        match &self.moved {
            Some(moved) if !pattern.contains('/') => {
                matching(pattern.as_ref(), &moved.join(pattern))
            }
            _ => self.files(pattern),
        }
    }

    /// The name of the copy of `path` in the host's home, if it carries over.
    pub fn name_of(&self, path: &Path) -> Option<PathBuf> {
        let patterns = self.user.carried.iter().chain(&self.user.rule_files);
        let mut found = patterns.flat_map(|pattern| self.files(pattern).unwrap_or_default());
        found.find_map(|(name, top)| {
            let rest = path.strip_prefix(top).ok()?;
            Some(name.iter().chain(rest).collect())
        })
    }

    pub fn twin(&self, rule: &str) -> Option<String> {
        self.user.twin(rule, &self.real_home)
    }
}

fn matching(name: &Path, path: &Path) -> io::Result<Found> {
    let last = name.file_name().unwrap_or_default().to_string_lossy();
    let Some((start, end)) = last.split_once('*') else {
        let is_there = unless_missing(path, path.metadata())?.is_some();
        return Ok(Vec::from_iter(is_there.then(|| (name.into(), path.into()))));
    };
    let folder = path.parent().unwrap_or(path);
    let entries = unless_missing(folder, folder.read_dir())?;
    let mut found = Vec::new();
    for entry in entries.into_iter().flatten() {
        let entry = entry?.file_name();
        let rest = entry.to_str().and_then(|it| it.strip_prefix(start));
        if rest.is_some_and(|rest| rest.ends_with(end)) {
            found.push((name.with_file_name(&entry), folder.join(entry)));
        }
    }
    Ok(found)
}

fn unless_missing<T>(path: &Path, result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(found) => Ok(Some(found)),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        Err(error) => Err(about(path, error)),
    }
}

/// The real path. Links are followed, since dotfile managers make them, but not one that an agent
/// could have made in order to get a file from outside the grants.
pub fn resolve(path: &Path, policy: &Policy) -> io::Result<AbsPath> {
    let real = AbsPath::from_path(&path.canonicalize()?);
    if policy.own.iter().any(|own| own.covers(&real)) {
        return Err(io::Error::other("it is one of grantfs's own files"));
    }
    let is_outside = policy.entry_for(&real).is_none();
    if is_outside && real.as_path() != path && has_granted_link(path, policy) {
        return Err(io::Error::other("a link in a granted folder leads out"));
    }
    Ok(real)
}

/// `path` has no loop of links.
fn has_granted_link(path: &Path, policy: &Policy) -> bool {
    path.ancestors().any(|link| {
        let (Ok(target), Some(folder)) = (fs::read_link(link), link.parent()) else {
            return false;
        };
        let folder = dirs::real(folder);
        policy.entry_for(&folder).is_some()
            || has_granted_link(&folder.as_path().join(target), policy)
    })
}
