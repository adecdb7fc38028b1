//! What `/proc` says about the thread that made a call.

use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};

#[derive(Clone, Copy)]
pub struct Thread(pub i32);

impl Thread {
    /// One of the first lines of its `status`. The kernel escapes line breaks in its name.
    fn status(self, key: &[u8], radix: u32) -> Result<u32, Errno> {
        let path = format!("/proc/{}/status", self.0);
        let file = rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
        let mut text = [0; 256];
        let length = rustix::io::read(file, &mut text)?;
        let mut lines = text[..length].split(|byte| *byte == b'\n');
        let value = lines.find_map(|line| line.strip_prefix(key));
        let value = value.and_then(|value| str::from_utf8(value).ok());
        u32::from_str_radix(value.unwrap_or_default().trim(), radix).map_err(|_| Errno::SRCH)
    }

    pub fn process(self) -> Result<i32, Errno> {
        Ok(self.status(b"Tgid:", 10)? as i32)
    }

    pub fn umask(self) -> Result<Mode, Errno> {
        self.status(b"Umask:", 8).map(Mode::from_raw_mode)
    }

    /// Whether `other` is a thread of the same process.
    pub fn is_with(self, other: i32) -> bool {
        other == self.0 || rustix::fs::stat(format!("/proc/{}/task/{other}", self.0)).is_ok()
    }

    /// The link to one of its descriptors, or to its working folder.
    pub fn link_to(self, descriptor: i32) -> String {
        match descriptor {
            libc::AT_FDCWD => format!("/proc/{}/cwd", self.0),
            _ => format!("/proc/{}/fd/{descriptor}", self.0),
        }
    }

    /// Whether a descriptor reads (`RUSR`) and writes (`WUSR`). With `O_PATH` it does neither.
    pub fn rights_of(self, descriptor: i32) -> Result<Mode, Errno> {
        if descriptor < 0 {
            return Err(Errno::BADF);
        }
        let link = rustix::fs::lstat(self.link_to(descriptor)).map_err(|_| Errno::BADF)?;
        Ok(Mode::from_raw_mode(link.st_mode) & (Mode::RUSR | Mode::WUSR))
    }

    /// The very file that it has open, with the same offset and flags.
    pub fn duplicate(self, descriptor: i32) -> Result<OwnedFd, Errno> {
        let process = Pid::from_raw(self.process()?).ok_or(Errno::SRCH)?;
        let process = rustix::process::pidfd_open(process, PidfdFlags::empty())?;
        rustix::process::pidfd_getfd(process, descriptor, PidfdGetfdFlags::empty())
    }
}
