//! What a replacement takes over from the old file, besides its mode and group.

use std::os::fd::BorrowedFd;

use rustix::fs::{Timespec, Timestamps, XattrFlags};
use rustix::io::Errno;

const ACL: &[u8] = b"system.posix_acl_access";
const NFS_ACL: &[u8] = b"system.nfs4_acl";
/// The kernel's limit for one value, and for the list of names.
const XATTR_BYTES: usize = 64 * 1024;

/// Copies the ACL and the user xattrs.
pub fn copy_xattrs(old: BorrowedFd, new: BorrowedFd) -> Result<(), Errno> {
    // The folder's default ACL may have opened the new file to people whom the old one shut out.
    match rustix::fs::fremovexattr(new, ACL) {
        Ok(()) | Err(Errno::NODATA | Errno::NOTSUP) => {}
        Err(errno) => return Err(errno),
    }
    let mut names = vec![0u8; 512];
    let length = loop {
        match rustix::fs::flistxattr(old, &mut names[..]) {
            Ok(0) | Err(Errno::NOTSUP) => return Ok(()),
            Err(Errno::RANGE) if names.len() < XATTR_BYTES => names.resize(XATTR_BYTES, 0),
            other => break other?,
        }
    };
    let mut value = vec![0u8; XATTR_BYTES];
    let mut kept: Vec<_> = names[..length].split(|byte| *byte == 0).collect();
    kept.retain(|name| [ACL, NFS_ACL].contains(name) || name.starts_with(b"user."));
    // The ACL goes last: it sets the mode, after which the owner may be unable to set xattrs.
    kept.sort_by_key(|name| name.starts_with(b"system."));
    for name in kept {
        let copied = rustix::fs::fgetxattr(old, name, &mut value[..]).and_then(|length| {
            rustix::fs::fsetxattr(new, name, &value[..length], XattrFlags::empty())
        });
        match copied {
            // An NFS mount may list an ACL that its server does not keep.
            Err(Errno::NOTSUP) if name == NFS_ACL => {}
            other => other?,
        }
    }
    Ok(())
}

/// Sets the time of the last modification.
pub fn set_time(file: BorrowedFd, seconds: i64, nanos: u32) -> Result<(), Errno> {
    let times = Timestamps {
        last_access: Timespec {
            tv_sec: 0,
            tv_nsec: rustix::fs::UTIME_OMIT,
        },
        last_modification: Timespec {
            tv_sec: seconds,
            tv_nsec: nanos.into(),
        },
    };
    rustix::fs::futimens(file, &times)
}
