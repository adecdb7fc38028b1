//! From a path as a peer wrote it to an absolute one.

use std::borrow::Cow;
use std::cell::RefCell;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use rustix::fs::{AtFlags, CWD, FileType, StatxFlags};

use crate::config::{Aliases, Policy};
use crate::coordinator::error::{Code, Result};
use crate::policy::path::{MAX_NAME, MAX_PATH, components};
use crate::policy::{AbsPath, FileKind, RelPath, decide_read};
use crate::util::escape::clipped;

/// The kernel's own limit.
pub const MAX_LINK_HOPS: usize = 40;

const NOT_IN_URI: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// Approved paths are remembered for the session, and a peer can add to them.
const MAX_BASES: usize = 4096;

/// Where a relative path starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RelativePaths {
    #[default]
    InFirstFolder,
    /// Or with the name of any approved path.
    ByName,
}

pub fn file_uri(path: &AbsPath) -> String {
    let bytes = path.as_path().as_os_str().as_encoded_bytes();
    format!("file://{}", percent_encode(bytes, NOT_IN_URI))
}

fn from_uri(raw_path: &str) -> Result<Cow<'_, [u8]>> {
    let rest = match raw_path.split_at_checked(7) {
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("file://") => rest,
        _ => return Ok(raw_path.as_bytes().into()),
    };
    match rest.strip_prefix("localhost").unwrap_or(rest) {
        path if path.starts_with('/') => Ok(percent_decode_str(path).into()),
        _ => {
            Err(Code::InvalidPath
                .because("the URI names another host; write file:///absolute/path"))
        }
    }
}

fn check_length(path: &[u8]) -> Result<()> {
    if path.len() > MAX_PATH || components(path).any(|name| name.len() > MAX_NAME) {
        let limits = format!("a path may have {MAX_PATH} bytes and a name {MAX_NAME}");
        return Err(Code::InvalidPath.because(format!("the path is too long: {limits}")));
    }
    Ok(())
}

fn type_of(path: &AbsPath) -> Option<FileType> {
    let flags = AtFlags::SYMLINK_NOFOLLOW;
    let found = rustix::fs::statx(CWD, path.as_path(), flags, StatxFlags::TYPE).ok()?;
    Some(FileType::from_raw_mode(found.stx_mode.into()))
}

/// Whether a `..` in `target` comes after another link. It then leads elsewhere than its spelling says.
fn backs_out_of_a_link(start: &AbsPath, target: &[u8]) -> bool {
    let mut at = if target.starts_with(b"/") {
        AbsPath::root()
    } else {
        start.clone()
    };
    components(target).any(|name| {
        let backs_out = name == b".." && type_of(&at) == Some(FileType::Symlink);
        at = at.join(name);
        backs_out
    })
}

/// Knows what relative paths start from, and which spellings lead through links to granted paths.
pub struct Resolver {
    policy: &'static Policy,
    /// Every path approved so far, and whether it is a folder. Revoked ones stay, so that a
    /// relative path never comes to mean something else.
    bases: RefCell<Vec<(AbsPath, bool)>>,
    aliases: RefCell<Aliases>,
}

impl Resolver {
    pub fn new(policy: &'static Policy) -> Resolver {
        Resolver {
            policy,
            bases: RefCell::default(),
            aliases: RefCell::new(policy.aliases.clone()),
        }
    }

    pub(super) fn add_base(&self, path: &AbsPath, is_folder: bool) {
        let mut bases = self.bases.borrow_mut();
        if bases.len() < MAX_BASES && !bases.iter().any(|(known, _)| known == path) {
            bases.push((path.clone(), is_folder));
        }
    }

    pub(super) fn add_alias(&self, written: AbsPath, real: AbsPath) {
        self.aliases.borrow_mut().add(written, real);
    }

    pub fn locate(&self, raw_path: &str, start: RelativePaths) -> Result<AbsPath> {
        let written = self.as_written(raw_path, start, &self.bases.borrow())?;
        Ok(self.aliases.borrow().real(written))
    }

    /// For what acts on a name itself: an alias that is the whole path stands for the link, not
    /// its target.
    pub fn locate_name(&self, raw_path: &str, start: RelativePaths) -> Result<AbsPath> {
        let written = self.as_written(raw_path, start, &self.bases.borrow())?;
        let folder = self.aliases.borrow().real(written.parent());
        Ok(folder.join(written.name()))
    }

    /// For paths that are not granted yet: a relative one is read against the policy's paths.
    pub fn locate_requested(
        &self,
        raw_paths: &[String],
        start: RelativePaths,
    ) -> Result<Vec<AbsPath>> {
        let entries = self.policy.entries.iter();
        let bases: Vec<_> = entries
            .map(|entry| (entry.path.clone(), entry.is_folder))
            .collect();
        let mut paths = Vec::new();
        for raw_path in raw_paths {
            match self.as_written(raw_path, start, &bases) {
                Ok(path) => paths.push(path),
                Err(error) if error.code == Code::Denied => {}
                Err(error) => return Err(error.with("path", clipped(raw_path, 4096))),
            }
        }
        Ok(paths)
    }

    /// Absolute, but with any alias still in it. A relative path is read against `bases`.
    fn as_written(
        &self,
        raw_path: &str,
        start: RelativePaths,
        bases: &[(AbsPath, bool)],
    ) -> Result<AbsPath> {
        let bytes = from_uri(raw_path)?;
        check_length(&bytes)?;
        if bytes.contains(&0) {
            return Err(Code::InvalidPath.because("the path contains a NUL character; remove it"));
        }
        let path = match (&*bytes, &self.policy.home) {
            ([b'/', ..], _) => AbsPath::root().join(&bytes),
            ([b'~'] | [b'~', b'/', ..], Some(home)) => home.join([b".", &bytes[1..]].concat()),
            ([drive, b':', b'\\', ..], _) if drive.is_ascii_alphabetic() => {
                return Err(
                    Code::InvalidPath.because("that is a Windows path; use a Linux path with /")
                );
            }
            (relative, _) => self.relative(relative, start, bases)?,
        };
        check_length(path.bytes()).map(|()| path)
    }

    fn relative(
        &self,
        relative: &[u8],
        start: RelativePaths,
        bases: &[(AbsPath, bool)],
    ) -> Result<AbsPath> {
        let first_folder = bases.iter().find(|(_, is_folder)| *is_folder);
        let first_name = components(relative).next().unwrap_or(b".");
        let aliases = self.aliases.borrow();
        let named = |base: &AbsPath| {
            std::iter::once(base)
                .chain(aliases.spellings(base))
                .find(|path| path.name() == first_name)
                .cloned()
        };
        let mut readings: Vec<AbsPath> = match (start, first_folder) {
            (RelativePaths::InFirstFolder, Some(_)) => Vec::new(),
            _ => bases.iter().filter_map(|(path, _)| named(path)).collect(),
        };
        if let Some((folder, _)) = first_folder {
            if readings.is_empty() {
                return Ok(folder.join(relative));
            }
            let entry = folder.join(first_name);
            let is_same =
                |reading: &AbsPath| aliases.real(reading.clone()) == aliases.real(entry.clone());
            if let Some(reading) = readings.iter_mut().find(|reading| is_same(reading)) {
                // It may be a link there, which is what a delete would then mean.
                *reading = entry;
            } else if self.visibly_exists(&entry) {
                readings.push(entry);
            }
        }
        let whole = |first: &AbsPath| first.join([b".", &relative[first_name.len()..]].concat());
        match &readings[..] {
            [] => Err(Code::Denied
                .because("no folder is granted for a relative path to start from; ask for access first")),
            [only] => Ok(whole(only)),
            [one, other, ..] => Err(Code::InvalidPath.because(format!(
                "the path could mean {} or {}; write it in full, or start it with ./ for the first folder",
                whole(one),
                whole(other)
            ))),
        }
    }

    fn visibly_exists(&self, path: &AbsPath) -> bool {
        let bases = self.bases.borrow();
        let is_approved = !self.policy.approved_at(path).is_empty()
            || bases.iter().any(|(base, _)| base.covers(path));
        is_approved
            && type_of(path).is_some()
            && decide_read(&self.policy.rules, path, FileKind::Unknown).is_ok()
    }

    /// Where `path`, beneath `folder`, leads when its component at `depth` is a link to `target`.
    pub fn follow(
        &self,
        folder: &AbsPath,
        path: &RelPath,
        depth: usize,
        target: &[u8],
    ) -> Result<AbsPath> {
        if depth == 0 || depth > path.depth() || target.is_empty() || target.contains(&0) {
            return Err(Code::Io.because("the worker reported an impossible link"));
        }
        let (link, rest) = path.split_at(depth);
        let link = folder.join(link);
        if backs_out_of_a_link(&link.parent(), target) {
            return Err(Code::InvalidPath.because(format!(
                "the target of {link} has .. after another link; name the real path"
            )));
        }
        let next = link.parent().join(target).join(rest);
        check_length(next.bytes())?;
        Ok(self.policy.aliases.real(next))
    }
}
