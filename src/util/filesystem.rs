//! Lists folders, and says what inotify can be relied on for.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::LazyLock;

use rustix::fs::{RawDir, RawDirEntry};
use rustix::io::Result;

/// How many watches one cache may take: the user's editor needs them too. A process that will be
/// sealed must ask before.
pub static WATCH_SHARE: LazyLock<usize> = LazyLock::new(|| {
    let most = std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches");
    let most = most.ok().and_then(|text| text.trim().parse().ok());
    most.unwrap_or(8192) / 8
});

/// ext2 to ext4, XFS, Btrfs, tmpfs, F2FS, ZFS, bcachefs and overlayfs. On FUSE and network
/// filesystems, files also change without this kernel's knowledge.
const LOCAL: [u32; 8] = [
    0xef53,
    0x5846_5342,
    0x9123_683e,
    0x0102_1994,
    0xf2f5_2010,
    0x2fc1_2fc1,
    0xca45_1a4e,
    0x794c_7630,
];

/// Such a filesystem reports every change, and has no short names.
pub fn is_local(folder: BorrowedFd) -> bool {
    rustix::fs::fstatfs(folder).is_ok_and(|stat| LOCAL.contains(&(stat.f_type as u32)))
}

/// What can be read of the folder at `path`: nothing, if it is missing.
pub fn entries(path: &Path) -> impl Iterator<Item = std::fs::DirEntry> + use<> {
    path.read_dir().into_iter().flatten().flatten()
}

/// The names of those entries that are UTF-8.
pub fn names(path: &Path) -> impl Iterator<Item = String> + use<> {
    entries(path).filter_map(|entry| entry.file_name().into_string().ok())
}

/// Visits each entry but `.` and `..`, with its name. It needs no call but `getdents64`.
pub fn list(folder: impl AsFd, mut visit: impl FnMut(&[u8], &RawDirEntry)) -> Result<()> {
    while list_part::<{ 32 * 1024 }>(&folder, &mut visit)? {}
    Ok(())
}

/// The same for the next `BYTES` of the listing. False if there were none.
pub fn list_part<const BYTES: usize>(
    folder: impl AsFd,
    mut visit: impl FnMut(&[u8], &RawDirEntry),
) -> Result<bool> {
    let mut buffer = [MaybeUninit::uninit(); BYTES];
    let mut reader = RawDir::new(folder, &mut buffer);
    while let Some(entry) = reader.next().transpose()? {
        let name = entry.file_name().to_bytes();
        if !matches!(name, b"." | b"..") {
            visit(name, &entry);
        }
        if reader.is_buffer_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}
