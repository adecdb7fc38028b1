//! Gives one name of a hard-linked file a file of its own, so that a change does not reach the
//! other names, which may lie outside the grant.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{AtFlags, Gid, Mode, OFlags, SeekFrom, Timespec, Timestamps, XattrFlags, seek};
use rustix::io::Errno;

use crate::policy::path::temp_name;
use crate::run::handle::{errno_of, file_mode, open_entry, open_real, own_name, reopen, type_of};
use crate::run::target::Target;
use crate::sandbox::lease;
use crate::wire::{Kind, Meta, Time};

const MAX_XATTR_BYTES: usize = 65536;

/// Returns a handle on the new file.
pub fn copy(target: &Target, keeps_bytes: bool) -> Result<OwnedFd, Errno> {
    let (original, meta) = target.found.as_ref().ok_or(Errno::NOENT)?;
    // A copy of another user's file would be ours.
    if meta.owner != rustix::process::geteuid().as_raw() {
        return Err(Errno::PERM);
    }
    // A program that is writing the file, such as a database, would go on writing the old one.
    if meta.kind == Kind::File
        && lease::probe(reopen(original, OFlags::RDONLY)?.as_fd()) == Err(Errno::AGAIN)
    {
        return Err(Errno::BUSY);
    }
    let parent = open_real(&target.path.parent())?;
    let temp = temp_name(meta.identity.inode ^ u64::from(std::process::id()) << 40);
    make_like(original, meta, &parent, &temp)?;
    let replace = || {
        let (copy, _) = open_entry(&parent, temp.as_bytes())?;
        if meta.kind == Kind::File && keeps_bytes {
            let from = File::from(reopen(original, OFlags::RDONLY)?);
            let to = File::from(reopen(&copy, OFlags::WRONLY)?);
            copy_bytes(&from, &to)?;
        }
        copy_attributes(original, meta, &copy)?;
        // An editor may have saved the file meanwhile.
        let (_, present) = open_entry(&parent, target.path.name())?;
        if present.identity != meta.identity {
            return Err(Errno::AGAIN);
        }
        rustix::fs::renameat(&parent, &temp, &parent, target.path.name())?;
        Ok(copy)
    };
    let replaced = replace();
    if replaced.is_err() {
        let _ = rustix::fs::unlinkat(&parent, &temp, AtFlags::empty());
    }
    replaced
}

/// Holes stay holes. A tree can make a terabyte of them at once, and every tree waits for this.
fn copy_bytes(from: &File, mut to: &File) -> Result<(), Errno> {
    let mut end = 0;
    loop {
        let start = match seek(from, SeekFrom::Data(end)) {
            Err(Errno::NXIO) => return rustix::fs::ftruncate(to, seek(from, SeekFrom::End(0))?),
            other => other?,
        };
        end = seek(from, SeekFrom::Hole(start))?;
        seek(from, SeekFrom::Start(start))?;
        seek(to, SeekFrom::Start(start))?;
        std::io::copy(&mut from.take(end - start), &mut to).map_err(errno_of)?;
    }
}

fn make_like(original: &OwnedFd, meta: &Meta, parent: &OwnedFd, name: &str) -> Result<(), Errno> {
    if meta.kind == Kind::Link {
        let text = rustix::fs::readlinkat(original, c"", Vec::new())?;
        return rustix::fs::symlinkat(text, parent, name);
    }
    rustix::fs::mknodat(parent, name, type_of(original)?, Mode::RUSR | Mode::WUSR, 0)
}

fn copy_attributes(original: &OwnedFd, meta: &Meta, copy: &OwnedFd) -> Result<(), Errno> {
    let group = Some(Gid::from_raw(meta.group));
    rustix::fs::chownat(copy, c"", None, group, AtFlags::EMPTY_PATH)?;
    if meta.kind != Kind::Link {
        copy_xattrs(&own_name(original), &own_name(copy))?;
        rustix::fs::chmod(own_name(copy), file_mode(meta.mode))?;
    }
    let time = |time: Time| Timespec {
        tv_sec: time.seconds,
        tv_nsec: time.nanos.into(),
    };
    let times = Timestamps {
        last_access: time(meta.accessed),
        last_modification: time(meta.modified),
    };
    rustix::fs::utimensat(copy, c"", &times, AtFlags::EMPTY_PATH)
}

fn copy_xattrs(from: &str, to: &str) -> Result<(), Errno> {
    // The copy may have inherited an ACL from its folder.
    let _ = rustix::fs::removexattr(to, c"system.posix_acl_access");
    let mut names = xattr_names(from).unwrap_or_default();
    names.retain(|name| !name.as_bytes().starts_with(b"security."));
    // An ACL can take away the right to set the others, so it comes last.
    names.sort_by(|a, b| b.cmp(a));
    for name in names {
        let mut value = vec![0; MAX_XATTR_BYTES];
        let length = rustix::fs::getxattr(from, &name, &mut value[..])?;
        rustix::fs::setxattr(to, &name, &value[..length], XattrFlags::empty())?;
    }
    Ok(())
}

pub fn xattr_names(path: &str) -> Result<Vec<CString>, Errno> {
    let mut list = Vec::with_capacity(MAX_XATTR_BYTES);
    rustix::fs::listxattr(path, rustix::buffer::spare_capacity(&mut list))?;
    let names = list.split_inclusive(|byte| *byte == 0);
    let names = names.flat_map(CStr::from_bytes_with_nul);
    Ok(names.map(CString::from).collect())
}
