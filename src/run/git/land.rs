//! Reads, judges and replaces the files that are judged by what they hold.

use std::fs::File;
use std::io::{Read, Write};

use rustix::fs::{AtFlags, Mode, OFlags, Timespec, Timestamps};
use rustix::io::Errno;

use super::index::Landing;
use super::names::Judged;
use super::{Scene, config, index, refs, refused, small};
use crate::policy::path::temp_name;
use crate::run::handle::{errno_of, reopen};
use crate::run::target::{Stop, Target};
use crate::wire::Meta;

/// Every tree waits while a file is judged.
const MAX_OTHER_BYTES: u64 = 4 << 20;

pub fn judge(
    scene: &Scene,
    file: Judged,
    real: &[u8],
    written: Vec<u8>,
) -> Result<Landing, String> {
    let (bytes, is_refresh) = match file {
        Judged::Index => return index::land(scene, real, &written),
        Judged::Config => {
            // `submodule update` sets a key to the value that it has.
            let bytes = config::land(scene, real, &written)?;
            index::check_hash_stays(scene.place, &bytes)?;
            let is_same = !real.is_empty() && bytes == real;
            (bytes, is_same)
        }
        Judged::PackedRefs | Judged::Table | Judged::Tables => {
            refs::check(scene, file, real, &written)?;
            (written, false)
        }
        _ => small::check(scene, file, &written).map(|()| (written, false))?,
    };
    Ok(Landing {
        bytes,
        is_refresh,
        unstaged: Vec::new(),
    })
}

/// Empty if the name is free.
pub fn read(target: &Target, file: Judged) -> Result<Vec<u8>, Stop> {
    match file {
        Judged::Index => read_up_to(target, index::MAX_BYTES as u64),
        Judged::PackedRefs | Judged::Table => read_up_to(target, refs::MAX_BYTES),
        _ => read_up_to(target, MAX_OTHER_BYTES),
    }
}

pub fn read_up_to(target: &Target, most: u64) -> Result<Vec<u8>, Stop> {
    let Some((handle, meta)) = &target.found else {
        return Ok(Vec::new());
    };
    if meta.size > most {
        let why = format!(
            "it is over {} MiB; the user can run this command",
            most >> 20
        );
        return Err(refused(&target.path, "check", &why));
    }
    let mut bytes = Vec::with_capacity(meta.size as usize);
    let mut start = File::from(reopen(handle, OFlags::RDONLY)?).take(meta.size);
    start.read_to_end(&mut bytes).map_err(errno_of)?;
    Ok(bytes)
}

/// Gives the target's name to a new file, with the time of `like`. It keeps the mode of the file
/// that it replaces, which may hide a token from other users.
pub fn put(target: &Target, bytes: &[u8], like: &Meta) -> Result<(), Errno> {
    let parent = target.parent.as_ref().ok_or(Errno::NOENT)?;
    let temp = temp_name(like.identity.inode ^ u64::from(std::process::id()) << 40);
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut copy = File::from(rustix::fs::openat(parent, &temp, flags, Mode::RUSR)?);
    let mode = Mode::from_raw_mode(target.meta().unwrap_or(like).mode & 0o777);
    let mut place = || {
        copy.write_all(bytes).map_err(errno_of)?;
        rustix::fs::fchmod(&copy, mode)?;
        copy_time(like, &copy)?;
        rustix::fs::renameat(parent, &temp, parent, target.path.name())
    };
    let placed = place();
    if placed.is_err() {
        let _ = rustix::fs::unlinkat(parent, &temp, AtFlags::empty());
    }
    placed
}

/// Git trusts the index's cached times only for files that are older than the index.
pub fn copy_time(from: &Meta, to: &File) -> Result<(), Errno> {
    let time = Timespec {
        tv_sec: from.modified.seconds,
        tv_nsec: from.modified.nanos.into(),
    };
    let times = Timestamps {
        last_access: time,
        last_modification: time,
    };
    rustix::fs::futimens(to, &times)
}
