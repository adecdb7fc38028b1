//! What a replacement or a copy takes over from the old file, besides its mode.

use std::os::fd::BorrowedFd;

use rustix::fs::{Gid, Timespec, Timestamps, XattrFlags};
use rustix::io::Errno;

use crate::wire::xattrs::{ACCESS_ACL, DEFAULT_ACL, NFS_ACL};
use crate::wire::{Kind, Time, Xattrs};

/// The kernel's limit for one value, and for the list of names.
const XATTR_BYTES: usize = 64 * 1024;

/// Each ends with a NUL.
fn xattr_names(file: BorrowedFd) -> Result<Vec<u8>, Errno> {
    let mut names = vec![0u8; 512];
    loop {
        match rustix::fs::flistxattr(file, &mut names[..]) {
            Err(Errno::NOTSUP) => return Ok(Vec::new()),
            Err(Errno::RANGE) if names.len() < XATTR_BYTES => names.resize(XATTR_BYTES, 0),
            length => return Ok(names[..length?].into()),
        }
    }
}

/// The ACLs and the user xattrs.
pub fn read_xattrs(file: BorrowedFd) -> Result<Xattrs, Errno> {
    let mut xattrs = Xattrs::default();
    let names = xattr_names(file)?;
    let names = names.split(|byte| *byte == 0);
    for name in names.filter(|name| Xattrs::keeps(name)) {
        let mut value = vec![0u8; XATTR_BYTES];
        match rustix::fs::fgetxattr(file, name, &mut value[..]) {
            // An NFS mount may list an ACL that its server does not keep.
            Err(Errno::NOTSUP) if name == NFS_ACL => {}
            Err(Errno::NODATA) => {}
            length => xattrs.push(name, &value[..length?])?,
        }
    }
    Ok(xattrs)
}

/// Adds the user xattrs, where the filesystem has them, and leaves just these ACLs. `ENOTSUP` says
/// that it cannot have those.
pub fn write_xattrs(file: BorrowedFd, kind: Kind, xattrs: &Xattrs) -> Result<(), Errno> {
    // The default ACL of the folder above may have let in people whom the original shuts out.
    let default = (kind == Kind::Folder).then_some(DEFAULT_ACL);
    for inherited in default.into_iter().chain([ACCESS_ACL]) {
        match rustix::fs::fremovexattr(file, inherited) {
            Ok(()) | Err(Errno::NODATA | Errno::NOTSUP) => {}
            Err(Errno::PERM | Errno::ACCESS) => return Err(Errno::NOTSUP),
            Err(errno) => return Err(errno),
        }
    }
    let mut all = Vec::from_iter(xattrs.iter());
    // An ACL goes last: it sets the mode, after which the owner may be unable to set xattrs.
    all.sort_by_key(|(name, _)| name.starts_with(b"system."));
    for (name, value) in all {
        let is_acl = [ACCESS_ACL, DEFAULT_ACL].contains(&name);
        match rustix::fs::fsetxattr(file, name, value, XattrFlags::empty()) {
            Err(Errno::NOTSUP) if !is_acl => {}
            // It names someone who has no id in this user namespace.
            Err(Errno::INVAL) if is_acl => return Err(Errno::NOTSUP),
            other => other?,
        }
    }
    Ok(())
}

/// Removes the user xattrs that `kept` does not name.
pub fn remove_other_xattrs(file: BorrowedFd, kept: &Xattrs) -> Result<(), Errno> {
    for name in xattr_names(file)?.split(|byte| *byte == 0) {
        if name.starts_with(b"user.") && kept.iter().all(|(other, _)| other != name) {
            rustix::fs::fremovexattr(file, name)?;
        }
    }
    Ok(())
}

pub fn set_group(file: BorrowedFd, group: u32) -> Result<(), Errno> {
    if group == u32::MAX {
        return Err(Errno::INVAL);
    }
    rustix::fs::fchown(file, None, Some(Gid::from_raw(group)))
}

/// Sets the time of the last modification.
pub fn set_time(file: BorrowedFd, Time { seconds, nanos }: Time) -> Result<(), Errno> {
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
