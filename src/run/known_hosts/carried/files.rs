//! Copies instructions, skills, scripts and files of rules.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::source::{self, Source};
use crate::config::Policy;
use crate::credentials;
use crate::policy::{AbsPath, FileKind, decide_read};
use crate::run::known_hosts::document::{self, about};
use crate::run::known_hosts::home_files::HomeFiles;

/// For each file or folder that a host's data names.
const MAX_ENTRIES: usize = 20_000;
const MAX_MIB: usize = 256;
/// A shorter word, or one with fewer digits, is taken for a name in code.
const MIN_TOKEN_BYTES: usize = 16;
const MIN_TOKEN_DIGITS: usize = 3;

struct Copier<'a> {
    home: &'a HomeFiles,
    policy: &'a Policy,
    notes: &'a mut BTreeSet<String>,
    copied: BTreeSet<PathBuf>,
    /// The folders being copied, by which a loop of links is found.
    above: Vec<AbsPath>,
    entries: usize,
    bytes: usize,
    holds_rules: bool,
}

/// Returns the names of the copies.
pub fn copy(
    source: &Source,
    home: &HomeFiles,
    policy: &Policy,
    notes: &mut BTreeSet<String>,
) -> io::Result<BTreeSet<PathBuf>> {
    let mut copier = Copier {
        home,
        policy,
        notes,
        copied: BTreeSet::new(),
        above: Vec::new(),
        entries: 0,
        bytes: 0,
        holds_rules: false,
    };
    for (patterns, holds_rules) in [
        (&source.user.rule_files, true),
        (&source.user.carried, false),
    ] {
        copier.holds_rules = holds_rules;
        for pattern in patterns {
            for (name, path) in source.files(pattern)? {
                copier.copy_top(&name, &path)?;
            }
        }
    }
    Ok(copier.copied)
}

impl Copier<'_> {
    fn is_full(&self) -> bool {
        self.entries > MAX_ENTRIES || self.bytes > MAX_MIB << 20
    }

    fn copy_top(&mut self, name: &Path, path: &Path) -> io::Result<()> {
        (self.entries, self.bytes) = (0, 0);
        self.copy_entry(name, path)?;
        if !self.is_full() {
            return Ok(());
        }
        let why = format!("it has over {MAX_ENTRIES} files or {MAX_MIB} MiB");
        self.leave_out(path, io::Error::other(why))
    }

    fn leave_out(&mut self, path: &Path, why: io::Error) -> io::Result<()> {
        if self.holds_rules {
            return Err(about(path, why));
        }
        let note = format!("{} does not carry over: {why}", path.display());
        self.notes.insert(note);
        Ok(())
    }

    fn copy_entry(&mut self, name: &Path, path: &Path) -> io::Result<()> {
        self.entries += 1;
        let inner = match self.copy_or_list(name, path) {
            Ok(Some(inner)) => inner,
            Ok(None) => return Ok(()),
            // Such as an editor's lock, which is a link to nothing.
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            Err(error) => return self.leave_out(path, error),
        };
        for entry in inner.iter().filter(|entry| !entry.ends_with(".git")) {
            if !self.is_full() {
                self.copy_entry(&name.join(entry), &path.join(entry))?;
            }
        }
        self.above.pop();
        Ok(())
    }

    /// Returns the names in a folder, which it then adds to `above`.
    fn copy_or_list(&mut self, name: &Path, path: &Path) -> io::Result<Option<Vec<PathBuf>>> {
        let rules = &self.policy.rules;
        let real = source::resolve(path, self.policy)?;
        let names = [&real, &AbsPath::from_path(path)];
        let is_hidden = |name: &&AbsPath| decide_read(rules, name, FileKind::Unknown).is_err();
        if names.iter().any(is_hidden) {
            return Err(io::Error::other("a deny pattern hides it"));
        }
        let metadata = real.as_path().metadata()?;
        if metadata.is_dir() {
            if self.above.iter().any(|folder| real.covers(folder)) {
                return Err(io::Error::other("it leads to a folder above itself"));
            }
            let mut inner = Vec::new();
            for entry in real.as_path().read_dir()? {
                inner.push(entry?.file_name().into());
            }
            self.above.push(real);
            return Ok(Some(inner));
        }
        let bytes = document::read(real.as_path())?;
        let blanked = match names.iter().any(|name| rules.blanks(name)) {
            true => credentials::blank(&bytes),
            // An asterisk would be a wildcard in a script or a rule.
            false => blank_in_code(&bytes, b'x'),
        };
        if blanked.is_some() {
            let note = format!("{} carries over without its token", path.display());
            self.notes.insert(note);
        }
        self.bytes += bytes.len();
        let is_program = metadata.permissions().mode() & 0o100 != 0;
        self.home
            .write(name, &blanked.unwrap_or(bytes), is_program)?;
        self.copied.insert(name.into());
        Ok(None)
    }
}

/// Blanks only words that look random, so that `token = read_token()` stays. `None` if there is none.
pub fn blank_in_code(bytes: &[u8], blank: u8) -> Option<Vec<u8>> {
    str::from_utf8(bytes).ok()?;
    let suspected = credentials::blank(bytes)?;
    let is_in_word = |at: &usize| {
        let byte = bytes[*at];
        byte != suspected[*at] && (byte.is_ascii_alphanumeric() || b"_-+.".contains(&byte))
    };
    let mut blanked = bytes.to_vec();
    let mut start = 0;
    while start < bytes.len() {
        let end = start + (start..bytes.len()).take_while(is_in_word).count();
        let word = &bytes[start..end];
        let digits = word.iter().filter(|byte| byte.is_ascii_digit()).count();
        if word.len() >= MIN_TOKEN_BYTES
            && (digits >= MIN_TOKEN_DIGITS || credentials::blank(word).is_some())
        {
            blanked[start..end].fill(blank);
        }
        start = end + 1;
    }
    (blanked != bytes).then_some(blanked)
}
