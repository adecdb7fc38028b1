//! Says where a file may have a short name, without a system call for each request.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

const WITHOUT_SHORT_NAMES: [&str; 10] = [
    "ext2", "ext3", "ext4", "xfs", "btrfs", "tmpfs", "overlay", "zfs", "f2fs", "bcachefs",
];

/// Read before a process is sealed.
pub static MOUNTS: LazyLock<Mounts> = LazyLock::new(|| {
    let table = std::fs::read("/proc/self/mounts").unwrap_or_default();
    Mounts::parse(&String::from_utf8_lossy(&table))
});

/// Each mount point, and whether it may have short names. The deepest and latest come first.
pub struct Mounts(Vec<(PathBuf, bool)>);

impl Mounts {
    pub fn parse(table: &str) -> Mounts {
        let mut mounts = Vec::new();
        for line in table.split('\n') {
            if let [_, point, kind, ..] = Vec::from_iter(line.split(' '))[..] {
                let point = point.replace("\\040", " ").replace("\\011", "\t");
                let point = point.replace("\\012", "\n").replace("\\134", "\\");
                mounts.push((PathBuf::from(point), !WITHOUT_SHORT_NAMES.contains(&kind)));
            }
        }
        mounts.sort_by_key(|(point, _)| point.as_os_str().len());
        mounts.reverse();
        Mounts(mounts)
    }

    /// For the entries of `folder`. What is not in the table may have them.
    pub fn may_have_short_names(&self, folder: &[u8]) -> bool {
        let folder = String::from_utf8_lossy(folder);
        let mut mounts = self.0.iter();
        let nearest = mounts.find(|(point, _)| Path::new(&*folder).starts_with(point));
        nearest.is_none_or(|(_, may_have)| *may_have)
    }

    /// A quick test: false if no folder on the way to `path` can have them.
    pub fn may_cross_short_names(&self, path: &[u8]) -> bool {
        let path = String::from_utf8_lossy(path);
        let is_above = |point: &Path| path.starts_with(&*point.to_string_lossy());
        let has_root = self.0.last().is_some_and(|(point, _)| point == "/");
        !has_root || self.0.iter().any(|(point, may)| *may && is_above(point))
    }
}
