//! NTFS and vfat answer to a second name, such as `ENV~1` for `.env`, which no pattern would
//! recognise. A folder's listing has only the real names, so a name of that form must be in it.

use std::os::fd::{AsFd, OwnedFd};

use rustix::io::Errno;

use crate::policy::RelPath;
use crate::policy::path::{components, loose};
use crate::sandbox::pinned::How;
use crate::util::filesystem::{is_local, list_part};
use crate::wire::WorkerError;

/// At most eight characters, and an extension of at most three. Only a name that was set by hand
/// has no `~` inside.
fn has_short_form(name: &[u8], may_be_set_by_hand: bool) -> bool {
    let name = loose(name);
    let name = String::from_utf8_lossy(&name);
    let (stem, extension) = name.split_once('.').unwrap_or((&name, ""));
    (may_be_set_by_hand && !stem.is_empty() || stem.trim_end_matches('~').contains('~'))
        && stem.chars().count() <= 8
        && extension.chars().count() <= 3
}

fn is_listed(folder: &OwnedFd, name: &[u8]) -> Result<bool, Errno> {
    let mut is_found = false;
    while !is_found && list_part::<{ 32 * 1024 }>(folder, |listed, _| is_found |= listed == name)? {
    }
    Ok(is_found)
}

/// Refuses a path that goes by a short name. Without the right to list, whatever could be one is
/// refused. `is_plain` says cheaply that no folder on the way can have short names.
pub fn check(
    path: &RelPath,
    may_list: bool,
    is_plain: impl FnOnce() -> bool,
    open: impl Fn(&RelPath, How) -> Result<OwnedFd, Errno>,
) -> Result<(), WorkerError> {
    if !path.bytes().contains(&b'~') && is_plain() {
        return Ok(());
    }
    for (depth, name) in components(path.bytes()).enumerate() {
        let folder = path.split_at(depth).0;
        let exists = |name: &[u8]| open(&folder.child(name), How::Path).is_ok();
        // Short names are stored in capitals, which spares most ordinary names the listing.
        if !has_short_form(name, true) || !exists(&name.to_ascii_uppercase()) || !exists(name) {
            continue;
        }
        let is_local = open(&folder, How::Path).is_ok_and(|it| is_local(it.as_fd()));
        if !has_short_form(name, !is_local) {
            continue;
        }
        let look_in_listing = || is_listed(&open(&folder, How::Folder)?, name);
        if !may_list || look_in_listing() != Ok(true) {
            return Err(WorkerError::ShortName);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_opens_but_is_not_listed_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(folder.path().join(".git/hooks")).unwrap();
        std::fs::create_dir_all(folder.path().join("NOTES~1/.git")).unwrap();
        // Looks names up as vfat does.
        let open = |path: &RelPath, _| {
            let path = String::from_utf8_lossy(&loose(path.bytes())).replace("git~1", ".git");
            let opened = std::fs::File::open(folder.path().join(path.replace("notes", "NOTES")));
            opened.map(OwnedFd::from).map_err(|_| Errno::NOENT)
        };
        let verdict = |path: &str, may_list| {
            let path = RelPath::default().child(path.as_bytes());
            check(&path, may_list, || true, open)
        };

        for path in [
            "GIT~1",
            "git~1/hooks/new",
            "GIT~1./hooks",
            "NOTES~1/GIT~1/new",
        ] {
            assert_eq!(verdict(path, true), Err(WorkerError::ShortName), "{path}");
            assert_eq!(verdict(path, false), Err(WorkerError::ShortName), "{path}");
        }
        assert_eq!(verdict("NOTES~1/NEW~1.TXT", true), Ok(()));
        assert_eq!(verdict("NEW~1", false), Ok(()));
    }

    #[test]
    fn a_name_without_a_tilde_is_refused_on_an_unknown_filesystem() {
        // /proc stands in for one, with `BYHAND` as the short name of `sys`.
        let open = |path: &RelPath, _| {
            let path = String::from_utf8_lossy(&loose(path.bytes())).replace("byhand", "sys");
            let opened = std::fs::File::open(format!("/proc/{path}"));
            opened.map(OwnedFd::from).map_err(|_| Errno::NOENT)
        };
        let verdict = |path: &str| {
            let path = RelPath::default().child(path.as_bytes());
            check(&path, true, || false, open)
        };

        assert_eq!(verdict("BYHAND/kernel"), Err(WorkerError::ShortName));
        assert_eq!(verdict("byhand"), Err(WorkerError::ShortName));
        assert_eq!(verdict("sys/kernel/new"), Ok(()));
    }
}
