//! Finds, once at the start, the links that give a guarded file or folder a second name.

mod common;
pub mod credential_names;
pub mod other_names;

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::policy::path::components;
use crate::policy::patterns::Matched;
use crate::policy::rules::Listed;
use crate::policy::{AbsPath, FileKind, Rule, Rules};
pub use common::is_shared;
use credential_names::{blanked_through, holds_credential, is_source};

/// The kernel's own limit.
const MAX_HOPS: usize = 40;
/// How many folders are listed beneath one of the policy's paths.
const MAX_FOLDERS: usize = 512;
/// How far down a guarded folder is listed: far enough for `.git/hooks/pre-commit`.
const MAX_LEVELS_INSIDE: usize = 2;
/// Each is looked at again before every background walk.
const MAX_HIDDEN_FILES: usize = 1024;

/// What the patterns make of a name.
#[derive(Clone, Copy, PartialEq)]
enum Interest {
    None,
    /// A pattern matches it, but links in it are ordinary: `node_modules` has them to the project's
    /// own code.
    Itself,
    /// A built-in pattern matches it.
    WithContents,
    /// A pattern of several parts goes through it.
    OnTheWay,
}

/// What `path` becomes as each link on it is followed; the last is the real path. Nothing need
/// exist.
pub fn trace(path: &Path) -> Vec<AbsPath> {
    let reversed = |path: &Path| -> Vec<Vec<u8>> {
        let names = components(path.as_os_str().as_bytes());
        names.rev().map(<[u8]>::to_vec).collect()
    };
    let mut spellings = Vec::new();
    let mut reached = AbsPath::root();
    let mut ahead = reversed(path);
    let mut hops = 0..MAX_HOPS;
    while let Some(name) = ahead.pop() {
        let next = reached.join(&name);
        let Ok(target) = rustix::fs::readlinkat(rustix::fs::CWD, next.as_path(), Vec::new()) else {
            reached = next;
            continue;
        };
        if !ahead.iter().any(|name| name == b"..") {
            spellings.push(ahead.iter().rev().fold(next, |path, name| path.join(name)));
        }
        if hops.next().is_none() {
            return spellings;
        }
        let target = Path::new(OsStr::from_bytes(target.as_bytes()));
        if target.is_absolute() {
            reached = AbsPath::root();
        }
        ahead.extend(reversed(target));
    }
    spellings.push(reached);
    spellings
}

/// Looks on disk for the links that patterns name from `tops`, and guards the targets that
/// `matter`.
pub fn guard_targets(rules: &mut Rules, tops: &[AbsPath], matter: impl Fn(&AbsPath) -> bool) {
    let mut listed = Listed::default();
    let mut found = Vec::new();
    for top in tops {
        found.extend(find(rules, top, &mut listed));
    }
    for (name, target) in found.into_iter().filter(|(_, target)| matter(target)) {
        rules.add_link(name, &target);
    }
    listed.hard_links = other_names::find_hard_links(&listed);
    listed.with_credential = listed.hard_links.clone();
    listed.with_credential.retain(holds_credential);
    rules.listed = listed;
}

fn interest_in(rules: &Rules, path: &AbsPath, kind: FileKind) -> Interest {
    match rules.guards(path, kind) {
        Some(
            Rule::OwnFiles | Rule::Deny(Matched::Builtin(_)) | Rule::Protect(Matched::Builtin(_)),
        ) => Interest::WithContents,
        _ if rules.denies_link(path).is_some() => Interest::OnTheWay,
        Some(_) => Interest::Itself,
        None if rules.blanks(path) => Interest::Itself,
        None if !blanked_through(rules, path).is_empty() => Interest::OnTheWay,
        None => Interest::None,
    }
}

fn is_hidden_file(rules: &Rules, path: &AbsPath, is_in_guarded_folder: bool) -> bool {
    if is_source(rules, path) {
        return true;
    }
    if is_in_guarded_folder {
        return rules.denies_read(path, FileKind::File).is_some();
    }
    rules.denies_entry(path, FileKind::File).is_some()
}

/// Lists `top` and the folders that patterns name from there, never the whole tree. Returns each
/// guarded link with each path that it leads to.
fn find(rules: &Rules, top: &AbsPath, listed: &mut Listed) -> Vec<(AbsPath, AbsPath)> {
    let mut found = Vec::new();
    let mut folders = VecDeque::from([(top.clone(), 0)]);
    for _ in 0..MAX_FOLDERS {
        let Some((folder, level)) = folders.pop_front() else {
            break;
        };
        listed.folders.push(folder.clone());
        for entry in folder.as_path().read_dir().into_iter().flatten().flatten() {
            let Ok(kind) = entry.file_type() else {
                continue;
            };
            let name = folder.join(entry.file_name().as_bytes());
            if !kind.is_dir()
                && listed.hidden_files.len() < MAX_HIDDEN_FILES
                && is_hidden_file(rules, &name, level > 0)
            {
                listed.hidden_files.push(name.clone());
            }
            if kind.is_file() {
                continue;
            }
            let file_kind = match kind.is_dir() {
                true => FileKind::Folder,
                false => common::kind_of(name.as_path().metadata().ok().as_ref()),
            };
            let interest = interest_in(rules, &name, file_kind);
            if kind.is_symlink() && interest != Interest::None {
                let mut targets = trace(name.as_path());
                // A link to a folder above itself would hide everything around it.
                if targets.iter().any(|target| target.strictly_covers(&name))
                    && interest != Interest::OnTheWay
                {
                    continue;
                }
                targets.retain(|target| *target != name);
                found.extend(targets.into_iter().map(|target| (name.clone(), target)));
            }
            match interest {
                _ if file_kind != FileKind::Folder => {}
                Interest::OnTheWay => folders.push_back((name, level)),
                Interest::WithContents if level < MAX_LEVELS_INSIDE => {
                    folders.push_back((name, level + 1))
                }
                _ => {}
            }
        }
    }
    found
}
