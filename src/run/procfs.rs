//! What `/proc` says of a thread.

use std::fs;
use std::io::Read;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};

/// A file of `name: value` lines. It is empty if the thread or descriptor has gone.
pub struct Fields(String);

impl Fields {
    pub fn read(path: &str) -> Fields {
        Fields(read(path))
    }

    pub fn bytes(&self, name: &str) -> Option<u64> {
        kibibytes(self.text(name)?)
    }

    fn text(&self, name: &str) -> Option<&str> {
        let mut lines = self.0.split('\n');
        let value = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        value.map(str::trim)
    }

    pub fn has(&self, name: &str) -> bool {
        self.text(name).is_some()
    }

    pub fn id(&self, name: &str) -> Option<i32> {
        self.text(name)?.parse().ok()
    }

    pub fn number(&self, name: &str, radix: u32) -> Option<u64> {
        u64::from_str_radix(self.text(name)?, radix).ok()
    }
}

/// The bytes that a value such as ` 12 kB` stands for.
pub fn kibibytes(value: &str) -> Option<u64> {
    let number: u64 = value.trim().strip_suffix(" kB")?.parse().ok()?;
    Some(number << 10)
}

/// A thread's name may be any bytes. In `status`, the kernel escapes its line breaks.
fn read(path: &str) -> String {
    // These files have no size, so `fs::read` would take eight calls for a `status`.
    let mut bytes = Vec::with_capacity(4096);
    let outcome = fs::File::open(path).and_then(|file| file.take(u64::MAX).read_to_end(&mut bytes));
    if outcome.is_err() {
        bytes.clear();
    }
    String::from_utf8_lossy(&bytes).into()
}

/// The entries of a folder in `/proc` that stand for processes or descriptors.
pub fn numbers_in(folder: &str) -> Vec<i32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    Vec::from_iter(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()))
}

#[derive(Clone, Copy)]
pub struct Thread(pub i32);

impl Thread {
    pub fn own() -> Thread {
        Thread(rustix::process::getpid().as_raw_pid())
    }

    pub fn read(self, name: &str) -> String {
        read(&format!("/proc/{}/{name}", self.0))
    }

    pub fn status(self) -> Fields {
        Fields(self.read("status"))
    }

    pub fn descriptor(self, number: i32) -> Fields {
        Fields(self.read(&format!("fdinfo/{number}")))
    }

    /// Fields of its `stat`, numbered as in proc(5).
    pub fn stat<const N: usize>(self, numbers: [usize; N]) -> Option<[i64; N]> {
        let stat = self.read("stat");
        // The name, in brackets, may hold anything. After it comes the third field.
        let (_, rest) = stat.rsplit_once(')')?;
        let mut values = [0; N];
        for (value, number) in values.iter_mut().zip(numbers) {
            *value = rest.split_whitespace().nth(number - 3)?.parse().ok()?;
        }
        Some(values)
    }

    /// The device number of its controlling terminal.
    pub fn terminal(self) -> Option<u64> {
        let [device] = self.stat([7])?;
        (device != 0).then_some(u64::from(device as u32))
    }

    /// The system call in which it sleeps.
    pub fn call(self) -> Option<i64> {
        self.read("syscall").split_whitespace().next()?.parse().ok()
    }

    /// It has let go of its descriptors and its memory.
    pub fn has_exited(self) -> bool {
        let status = self.status();
        let state = status.text("State").unwrap_or_default();
        state.starts_with(['Z', 'X'])
    }

    pub fn process(self) -> Result<i32, Errno> {
        self.status().id("Tgid").ok_or(Errno::SRCH)
    }

    pub fn umask(self) -> Result<Mode, Errno> {
        let umask = self.status().number("Umask", 8).ok_or(Errno::SRCH)?;
        Ok(Mode::from_raw_mode(umask as u32))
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

    /// The flags of its descriptor, if that is for the same file as our `handle`, and is more than
    /// an `O_PATH` handle.
    pub fn opened_with(self, descriptor: i32, handle: &OwnedFd) -> Option<OFlags> {
        let ours = Thread::own().descriptor(handle.as_raw_fd());
        // One read gives the file and its flags, so the thread cannot swap it between the two.
        let theirs = self.descriptor(descriptor);
        let flags = OFlags::from_bits_retain(theirs.number("flags", 8)? as u32);
        let is_same = ours.text("ino")? == theirs.text("ino")?
            && ours.text("mnt_id")? == theirs.text("mnt_id")?;
        (is_same && !flags.contains(OFlags::PATH)).then_some(flags)
    }

    /// The very file that it has open, with the same offset and flags.
    pub fn duplicate(self, descriptor: i32) -> Result<OwnedFd, Errno> {
        if descriptor < 0 {
            return Err(Errno::BADF);
        }
        let process = Pid::from_raw(self.process()?).ok_or(Errno::SRCH)?;
        let process = rustix::process::pidfd_open(process, PidfdFlags::empty())?;
        rustix::process::pidfd_getfd(process, descriptor, PidfdGetfdFlags::empty())
    }
}
