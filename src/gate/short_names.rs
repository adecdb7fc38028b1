//! NTFS and vfat answer to a second name, such as `ENV~1` for `.env`, which no pattern would
//! recognise. A folder's listing has only the real names, so a name of that form must be in it.

use std::os::fd::OwnedFd;

use rustix::io::Errno;

use crate::policy::path::{components, loose};
use crate::policy::{AbsPath, RelPath};
use crate::sandbox::pinned::How;
use crate::util::filesystem::list_part;
use crate::util::mounts::Mounts;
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
/// refused.
pub fn check(
    mounts: &Mounts,
    top: &AbsPath,
    path: &RelPath,
    may_list: bool,
    open: impl Fn(&RelPath, How) -> Result<OwnedFd, Errno>,
) -> Result<(), WorkerError> {
    if !path.bytes().contains(&b'~') && !mounts.may_cross_short_names(top.join(path).bytes()) {
        return Ok(());
    }
    for (depth, name) in components(path.bytes()).enumerate() {
        let folder = path.split_at(depth).0;
        if !has_short_form(name, mounts.may_have_short_names(top.join(&folder).bytes())) {
            continue;
        }
        let exists = |name: &[u8]| open(&folder.child(name), How::Path).is_ok();
        // Short names are stored in capitals, which spares most ordinary names the listing.
        if !exists(name) || !exists(&name.to_ascii_uppercase()) {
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
            let path = path.replace("byhand", ".git");
            let opened = std::fs::File::open(folder.path().join(path.replace("notes", "NOTES")));
            opened.map(OwnedFd::from).map_err(|_| Errno::NOENT)
        };
        let on = |table: &str, path: &str, may_list| {
            let path = RelPath::default().child(path.as_bytes());
            check(
                &Mounts::parse(table),
                &AbsPath::root(),
                &path,
                may_list,
                open,
            )
        };
        let verdict = |path: &str, may_list| on("a / ext4 rw", path, may_list);

        let inner = "a / ext4 rw\nb /NOTES~1 fuseblk rw";
        for (table, path) in [
            ("a / ntfs3 rw", "BYHAND/hooks"),
            ("", "byhand"),
            (inner, "NOTES~1/BYHAND"),
        ] {
            assert_eq!(on(table, path, true), Err(WorkerError::ShortName), "{path}");
            assert_eq!(on(table, ".git/hooks/new", true), Ok(()));
        }
        assert_eq!(on(inner, "BYHAND", true), Ok(()));
        let spaced = Mounts::parse("a / xfs rw\nb /my\\040disk vfat rw");
        assert!(spaced.may_cross_short_names(b"/my disk/a"));
        assert!(!spaced.may_cross_short_names(b"/home/a"));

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
}
