//! Remembers each thread's umask, since asking `/proc` takes longer than making a file.

use std::collections::HashMap;

use rustix::fs::Mode;
use rustix::io::Errno;

use crate::run::procfs::Thread;

#[derive(Default)]
pub struct Umasks {
    known: HashMap<i32, Mode>,
    /// The last that each thread has asked for. The kernel sets it some time after our answer.
    asked: HashMap<i32, Mode>,
}

impl Umasks {
    pub fn of(&mut self, thread: Thread) -> Result<Mode, Errno> {
        if let Some(umask) = self.known.get(&thread.0) {
            return Ok(*umask);
        }
        // The thread is in another call by now.
        self.asked.remove(&thread.0);
        let umask = thread.umask()?;
        let mut asked = self.asked.iter();
        if !asked.any(|(other, next)| *next != umask && thread.is_with(*other)) {
            self.known.insert(thread.0, umask);
        }
        Ok(umask)
    }

    /// Call it before a thread's `umask` goes on. Others may share that umask.
    pub fn expect(&mut self, thread: Thread, umask: Mode) {
        self.known.clear();
        self.asked.insert(thread.0, umask);
    }

    /// Call it when the id no longer means that thread.
    pub fn forget(&mut self, thread: i32) {
        self.known.remove(&thread);
        self.asked.remove(&thread);
    }
}
