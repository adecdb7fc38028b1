//! The globs that a search or a tree is given.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

use crate::util::escape::clipped;
use crate::wire::WorkerError;

const MAX_BYTES: usize = 8 * 1024;
const MAX_BRACES: usize = 32;

/// A compiled set of globs.
pub struct Globs(GlobSet);

impl Globs {
    /// A glob without `/` matches a name at any depth. `None` for no globs.
    pub fn new<'a>(
        patterns: impl IntoIterator<Item = &'a str>,
    ) -> Result<Option<Globs>, WorkerError> {
        let mut set = GlobSetBuilder::new();
        let mut bytes = 0;
        for pattern in patterns {
            let invalid = |why: &dyn std::fmt::Display| {
                WorkerError::Invalid(format!(
                    "the glob {:?} {why}; write one like *.rs or src/**/*.{{ts,tsx}}",
                    clipped(pattern, 100)
                ))
            };
            bytes += pattern.len();
            if pattern.is_empty() {
                return Err(invalid(&"is empty"));
            }
            if bytes > MAX_BYTES || pattern.matches('{').count() > MAX_BRACES {
                return Err(invalid(&"is too long or complex"));
            }
            let pattern = pattern.trim_end_matches('/');
            let anchored = pattern.strip_prefix("./").or(pattern.strip_prefix('/'));
            let whole = match anchored {
                None if !pattern.contains('/') && pattern != "**" => format!("**/{pattern}"),
                _ => anchored.unwrap_or(pattern).to_owned(),
            };
            let glob = GlobBuilder::new(&whole)
                .literal_separator(true)
                .empty_alternates(true)
                .build();
            set.add(glob.map_err(|error| invalid(&format!("is not valid ({})", error.kind())))?);
        }
        if bytes == 0 {
            return Ok(None);
        }
        let too_complex = "the globs are too complex; use fewer or simpler ones";
        let set = set
            .build()
            .map_err(|_| WorkerError::Invalid(too_complex.into()))?;
        Ok(Some(Globs(set)))
    }

    /// `build/**` leaves out the folder itself too, so that it is never entered.
    pub fn excluding(patterns: &[String]) -> Result<Option<Globs>, WorkerError> {
        let patterns = patterns.iter().filter(|pattern| !pattern.is_empty());
        let folder_of = |pattern: &String| {
            let from_top = pattern.trim_start_matches("./").trim_start_matches('/');
            from_top
                .strip_suffix("/**")
                .map(|folder| format!("./{folder}"))
        };
        // Web frameworks have names such as `[id]`, which as a glob does not match itself.
        let as_name = |pattern: &String| {
            let is_ambiguous = pattern.contains('[') && !pattern.contains(['\\', '{', '}']);
            is_ambiguous.then(|| pattern.replace('[', r"\["))
        };
        let names: Vec<_> = patterns.clone().filter_map(as_name).collect();
        let patterns = patterns.chain(&names);
        let folders: Vec<_> = patterns.clone().filter_map(folder_of).collect();
        Globs::new(patterns.chain(&folders).map(String::as_str))
    }

    /// `path` is relative to where the walk started.
    pub fn matches(&self, path: &[u8]) -> bool {
        self.0.is_match(OsStr::from_bytes(path))
    }
}
