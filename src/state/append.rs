//! A file that only grows, by whole records.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub struct Appender {
    pub file: File,
    pub length: u64,
    path: PathBuf,
    inode: u64,
    synced: u64,
    /// Half a record could not be taken back, so nothing after it could be read.
    broken: bool,
}

impl Appender {
    pub fn create(path: &Path) -> io::Result<Appender> {
        let file = super::private::appending().create_new(true).open(path)?;
        Ok(Appender {
            inode: file.metadata()?.ino(),
            file,
            length: 0,
            path: path.into(),
            synced: 0,
            broken: false,
        })
    }

    /// Writes to a file that has been removed still succeed, but nobody will find them.
    pub fn check_in_place(&self) -> io::Result<()> {
        match self.path.metadata() {
            Ok(found) if found.ino() == self.inode && found.len() >= self.length => Ok(()),
            _ => Err(super::removed(&self.path)),
        }
    }

    /// On a full disk the file stays as it was.
    pub fn append(&mut self, record: &[u8]) -> io::Result<()> {
        crate::util::failpoint::crash_point();
        if self.broken {
            self.truncate(self.length)?;
        }
        if let Err(error) = self.file.write_all(record) {
            self.broken = self.truncate(self.length).is_err();
            return Err(error);
        }
        self.length += record.len() as u64;
        Ok(())
    }

    pub fn truncate(&mut self, length: u64) -> io::Result<()> {
        self.file.set_len(length)?;
        (self.length, self.synced, self.broken) = (length, self.synced.min(length), false);
        Ok(())
    }

    /// Makes the first `length` bytes durable. Changes that wait together share one sync.
    pub fn sync_to(&mut self, length: u64) -> io::Result<()> {
        if self.synced < length.min(self.length) {
            if self.synced == 0 {
                self.file.sync_all()?
            } else {
                self.file.sync_data()?
            }
            self.synced = self.length;
        }
        Ok(())
    }
}
