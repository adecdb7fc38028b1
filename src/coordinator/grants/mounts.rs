//! The filesystems whose files can change without this kernel seeing it.

use crate::policy::AbsPath;

/// Besides FUSE, whose types are `fuse.NAME`.
const REMOTE_TYPES: [&str; 9] = [
    "nfs", "nfs4", "cifs", "smb3", "9p", "virtiofs", "ceph", "vboxsf", "fuse",
];

/// Where each was mounted when the session started, as the kernel spells it, and its type.
pub struct RemoteMounts(Vec<(String, String)>);

impl RemoteMounts {
    /// Call it before the coordinator is confined.
    pub fn read() -> RemoteMounts {
        let table = std::fs::read("/proc/self/mounts").unwrap_or_default();
        RemoteMounts::parse(&String::from_utf8_lossy(&table))
    }

    fn parse(table: &str) -> RemoteMounts {
        let remote = |line: &str| {
            let mut fields = line.split(' ').skip(1);
            let place = fields.next()?.replace("\\040", " ");
            let kind = fields.next()?;
            let family = kind.split('.').next()?;
            REMOTE_TYPES
                .contains(&family)
                .then(|| (place, kind.to_owned()))
        };
        RemoteMounts(table.lines().filter_map(remote).collect())
    }

    /// What a watch of `path` will miss, if anything.
    pub fn warning(&self, path: &AbsPath, recursive: bool) -> Option<String> {
        let path = path.as_path();
        let is_watched = |place: &str| {
            path.starts_with(place) || recursive && std::path::Path::new(place).starts_with(path)
        };
        let (_, kind) = self.0.iter().find(|(place, _)| is_watched(place))?;
        Some(format!(
            "the watch covers a {kind} mount, and misses changes made behind it or on another \
             machine; poll for those"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_watch_in_or_over_a_remote_mount_is_warned_of() {
        let mounts = RemoteMounts::parse(
            "/dev/sda1 / ext4 rw 0 0\n\
             host:/x /home/my\\040files fuse.sshfs rw 0 0\n\
             /dev/sdb1 /media fuseblk rw 0 0\n",
        );
        let warning = |path: &str, recursive| {
            let path = AbsPath::root().join(path.as_bytes());
            mounts.warning(&path, recursive)
        };

        assert!(
            warning("home/my files/a", false)
                .unwrap()
                .contains("fuse.sshfs")
        );
        assert!(warning("home", true).is_some());
        assert_eq!(warning("home", false), None);
        assert_eq!(warning("home/my files2", true), None);
        assert_eq!(warning("media", true), None);
    }
}
