//! A file of postcard entries, after one byte that gives the format's version. It is not synced,
//! so it outlasts a process but may not outlast a power cut.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

const FORMAT_VERSION: u8 = 1;

pub struct Journal {
    file: File,
    /// Since the last rewrite.
    pub appended_bytes: usize,
}

/// Opens or makes a private file to append to, and returns what it holds too.
pub(super) fn read_and_append(path: &Path) -> io::Result<(File, Vec<u8>)> {
    super::private::create(path.parent().unwrap_or(path))?;
    let mut file = super::private::appending().open(path)?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok((file, bytes))
}

impl Journal {
    /// Also returns the entries, up to one that was cut short. Call `rewrite` before `append`.
    pub fn open<T: DeserializeOwned>(path: &Path) -> io::Result<(Journal, Vec<T>)> {
        let (file, bytes) = read_and_append(path)?;
        let mut rest = match bytes.split_first() {
            None => &[],
            Some((&FORMAT_VERSION, rest)) => rest,
            Some(_) => return Err(io::Error::other("a newer grantfs wrote it")),
        };
        let mut entries = Vec::new();
        while let Ok((entry, after)) = postcard::take_from_bytes(rest) {
            entries.push(entry);
            rest = after;
        }
        let journal = Journal {
            file,
            appended_bytes: 0,
        };
        Ok((journal, entries))
    }

    pub fn append(&mut self, entry: &impl Serialize) -> io::Result<()> {
        let bytes = postcard::to_stdvec(entry).map_err(io::Error::other)?;
        self.appended_bytes += bytes.len();
        self.file.write_all(&bytes)
    }

    pub fn rewrite<T: Serialize>(&mut self, entries: impl Iterator<Item = T>) -> io::Result<()> {
        let mut bytes = vec![FORMAT_VERSION];
        for entry in entries {
            bytes = postcard::to_extend(&entry, bytes).map_err(io::Error::other)?;
        }
        self.appended_bytes = 0;
        self.file.set_len(0)?;
        self.file.write_all(&bytes)
    }
}
