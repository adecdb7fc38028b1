//! What `/proc` says of a thread.

use std::fs;

/// A file of `name: value` lines. It is empty if the thread or descriptor has gone.
pub struct Fields(String);

impl Fields {
    fn read(path: String) -> Fields {
        // A thread's name may be any bytes, but for a line break.
        Fields(String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into())
    }

    pub fn status(thread: i32) -> Fields {
        Fields::read(format!("/proc/{thread}/status"))
    }

    pub fn descriptor(thread: i32, number: i32) -> Fields {
        Fields::read(format!("/proc/{thread}/fdinfo/{number}"))
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        let mut lines = self.0.split('\n');
        let value = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        value.map(str::trim)
    }

    pub fn id(&self, name: &str) -> Option<i32> {
        self.text(name)?.parse().ok()
    }

    pub fn number(&self, name: &str, radix: u32) -> Option<u64> {
        u64::from_str_radix(self.text(name)?, radix).ok()
    }
}

/// The device number of its controlling terminal.
pub fn terminal_of(thread: i32) -> Option<u64> {
    let stat = fs::read(format!("/proc/{thread}/stat")).ok()?;
    // The name, in brackets, may hold anything. After it comes the third field.
    let rest = str::from_utf8(&stat[memchr::memrchr(b')', &stat)? + 1..]).ok()?;
    let device = rest.split_whitespace().nth(4)?.parse::<i32>().ok()?;
    (device != 0).then_some(u64::from(device as u32))
}

/// The system call in which it sleeps.
pub fn call_of(thread: i32) -> Option<i64> {
    let text = fs::read_to_string(format!("/proc/{thread}/syscall")).ok()?;
    text.split_whitespace().next()?.parse().ok()
}

/// It has let go of its descriptors and its memory.
pub fn has_exited(thread: i32) -> bool {
    let status = Fields::status(thread);
    let state = status.text("State");
    state.is_some_and(|state| state.starts_with(['Z', 'X']))
}

pub fn descriptors(thread: i32) -> impl Iterator<Item = i32> {
    let entries = fs::read_dir(format!("/proc/{thread}/fd"))
        .into_iter()
        .flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}
