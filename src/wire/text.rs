//! The parts of requests and replies that treat files as text.

use serde::{Deserialize, Serialize};

use super::Gaps;
use super::frame::counted;
use crate::policy::RelPath;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TextQuery {
    /// A WHATWG label, which overrides the guess.
    pub encoding: Option<String>,
    pub selection: Selection,
    /// Start each line with its number and `|`.
    pub numbered: bool,
    pub max_bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Selection {
    /// From 1, inclusive, starting `skip` bytes after the start of the first.
    Lines {
        first: u64,
        last: u64,
        skip: u64,
    },
    Tail(u64),
}

impl Selection {
    pub const ALL: Selection = Selection::Lines {
        first: 1,
        last: u64::MAX,
        skip: 0,
    };
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Excerpt {
    pub text: String,
    pub cut: Option<Cut>,
    /// The encoding, if the text depends on a weak guess of it.
    pub guessed: Option<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Cut {
    /// The rest starts `skip` bytes into `line`.
    After {
        line: u64,
        skip: u64,
        bytes_left: u64,
    },
    /// A tail's first bytes, from the offset `start`, were left out.
    Before { start: u64, bytes_left: u64 },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TextFacts {
    pub lines: u64,
    pub encoding: String,
    pub is_weak_guess: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Edit {
    pub old: String,
    pub new: String,
    pub all: bool,
}

/// Text for each match of a pattern. The flags are those of a search.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replacement {
    pub pattern: String,
    /// `$1` stands for a group, unless `literal`.
    pub text: String,
    pub literal: bool,
    pub whole_word: bool,
    pub ignore_case: bool,
    pub multiline: bool,
    pub encoding: Option<String>,
}

impl Replacement {
    /// A search for its pattern.
    pub fn query(&self) -> SearchQuery {
        SearchQuery {
            pattern: self.pattern.clone(),
            literal: self.literal,
            whole_word: self.whole_word,
            ignore_case: self.ignore_case,
            multiline: self.multiline,
            encoding: self.encoding.clone(),
            ..SearchQuery::default()
        }
    }
}

/// Which entries a walk reports. It enters no folder that is skipped or excluded.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Filter {
    pub skip_dotfiles: bool,
    /// Skip `.git`, and what git ignores.
    pub skip_ignored: bool,
    pub excludes: Vec<String>,
    pub glob: Option<String>,
}

/// What a search gives for each file that matches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Report {
    /// Lines, each of which will be shown with its whole path.
    #[default]
    Lines,
    /// Lines, which will be shown under their path.
    Grouped,
    /// Only the path. A file is read no further than its first match.
    Files,
    Counts,
}

impl Report {
    pub fn has_lines(self) -> bool {
        matches!(self, Report::Lines | Report::Grouped)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SearchQuery {
    pub pattern: String,
    pub literal: bool,
    pub ignore_case: bool,
    pub multiline: bool,
    pub whole_word: bool,
    pub include_binary: bool,
    /// A WHATWG label, which overrides the guess for files that are not plainly Unicode.
    pub encoding: Option<String>,
    pub context: usize,
    pub report: Report,
    pub filter: Filter,
    /// Continue after this line of this file. `u64::MAX` passes the whole file.
    pub after: Option<(RelPath, u64)>,
    /// Matches, or files for a report without lines. The reply may have more.
    pub max_results: Option<u64>,
    pub max_bytes: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Matches {
    /// In walk order, relative to where the search started.
    #[serde(deserialize_with = "counted")]
    pub files: Vec<FileMatches>,
    pub more: bool,
    pub gaps: Gaps,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FileMatches {
    pub path: RelPath,
    /// The lines on which a match starts, as far as the file was read.
    pub count: u64,
    #[serde(deserialize_with = "counted")]
    pub lines: Vec<MatchedLine>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct MatchedLine {
    pub number: u64,
    pub role: LineRole,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LineRole {
    Match,
    /// A later line of a match that spans several.
    Continuation,
    Context,
}
