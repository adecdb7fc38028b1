//! What inotify can be relied on for.

use std::os::fd::BorrowedFd;
use std::sync::LazyLock;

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

pub fn reports_every_change(folder: BorrowedFd) -> bool {
    rustix::fs::fstatfs(folder).is_ok_and(|stat| LOCAL.contains(&(stat.f_type as u32)))
}
