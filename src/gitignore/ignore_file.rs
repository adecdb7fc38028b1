//! The patterns of one ignore file. gitoxide parses and matches them. It would try each in turn,
//! and take exponential time over many `**/`, so this picks which to try, and in what pieces.

use std::collections::HashMap;

use gix_ignore::glob::pattern::{Case, Mode};
use gix_ignore::glob::{Pattern, wildmatch};
use memchr::{memchr, memchr_iter, memrchr};

const AS_PATH: wildmatch::Mode = wildmatch::Mode::NO_MATCH_SLASH_LITERAL;

/// What a matching pattern says. Of two, the later line wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Verdict {
    line: usize,
    ignores: bool,
}

/// What the patterns with one text and no wildcard say.
#[derive(Default)]
struct Literal {
    file: Option<Verdict>,
    folder: Option<Verdict>,
}

/// A pattern with wildcards.
struct Glob {
    pattern: Pattern,
    verdict: Verdict,
    /// The set of bytes that every match holds.
    needs: u64,
    /// The pattern cut before each `**/`, if it has several.
    pieces: Vec<Vec<u8>>,
}

#[derive(Default)]
pub struct IgnoreFile {
    names: HashMap<Vec<u8>, Literal>,
    paths: HashMap<Vec<u8>, Literal>,
    globs: Vec<Glob>,
}

impl IgnoreFile {
    pub fn parse(bytes: &[u8]) -> IgnoreFile {
        let mut file = IgnoreFile::default();
        for (pattern, line, _) in gix_ignore::parse(bytes, false) {
            let ignores = !pattern.is_negative();
            let verdict = Verdict { line, ignores };
            if pattern.first_wildcard_pos.is_some() {
                file.globs.push(Glob::new(pattern, verdict));
                continue;
            }
            let literals = match is_about_names(&pattern) {
                true => &mut file.names,
                false => &mut file.paths,
            };
            let literal = literals.entry(pattern.text.into()).or_default();
            literal.folder = Some(verdict);
            if !pattern.mode.contains(Mode::MUST_BE_DIR) {
                literal.file = Some(verdict);
            }
        }
        file
    }

    /// `None` if no pattern matches. `path` is relative to the file's folder.
    pub fn ignores(&self, path: &[u8], is_folder: bool) -> Option<bool> {
        let name_start = memrchr(b'/', path).map(|slash| slash + 1);
        let name = &path[name_start.unwrap_or(0)..];
        let mut last = None;
        let literals = [self.names.get(name), self.paths.get(path)];
        for Literal { file, folder } in literals.into_iter().flatten() {
            last = last.max(if is_folder { *folder } else { *file });
        }
        let (in_name, in_path) = (byte_set(name), byte_set(path));
        for glob in self.globs.iter().rev() {
            if glob.needs & !in_path != 0
                || glob.needs & !in_name != 0 && is_about_names(&glob.pattern)
            {
                continue;
            }
            if glob.matches(path, name_start, is_folder) {
                last = last.max(Some(glob.verdict));
                break;
            }
        }
        last.map(|verdict| verdict.ignores)
    }
}

impl Glob {
    fn new(mut pattern: Pattern, verdict: Verdict) -> Glob {
        pattern.text = with_plain_colons(&pattern.text).into();
        Glob {
            needs: needed_bytes(&pattern.text),
            pieces: pieces(&pattern.text),
            pattern,
            verdict,
        }
    }

    fn matches(&self, path: &[u8], name_start: Option<usize>, is_folder: bool) -> bool {
        let Some((last, earlier)) = self.pieces.split_last() else {
            return self.pattern.matches_repo_relative_path(
                path.into(),
                name_start,
                Some(is_folder),
                Case::Sensitive,
                AS_PATH,
            );
        };
        if !is_folder && self.pattern.mode.contains(Mode::MUST_BE_DIR) {
            return false;
        }
        // Each piece takes as few folders as it can, since the next may skip any number.
        let mut rest = path;
        for piece in earlier {
            let Some(end) = memchr_iter(b'/', rest).find(|end| fits(piece, &rest[..*end])) else {
                return false;
            };
            rest = &rest[end + 1..];
        }
        fits(last, rest)
    }
}

fn fits(piece: &[u8], path: &[u8]) -> bool {
    wildmatch(piece.into(), path.into(), AS_PATH)
}

fn is_about_names(pattern: &Pattern) -> bool {
    pattern.mode.contains(Mode::NO_SUB_DIR) && !pattern.mode.contains(Mode::ABSOLUTE)
}

/// Several bytes share each bit.
fn byte_set(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |set, byte| set | 1 << (byte % 64))
}

/// Leaves out everything from the first class to the end of the last.
fn needed_bytes(text: &[u8]) -> u64 {
    let before = &text[..memchr(b'[', text).unwrap_or(text.len())];
    let after = &text[memrchr(b']', text).map_or(text.len(), |end| end + 1)..];
    let mut set = 0;
    for part in [before, after] {
        for plain in part.split(|byte| b"*?/\\".contains(byte)) {
            set |= byte_set(plain);
        }
    }
    set
}

/// Escapes the colon of each `[:` that starts no `[:name:]`. gitoxide loses its place at those.
fn with_plain_colons(text: &[u8]) -> Vec<u8> {
    let mut escaped = Vec::with_capacity(text.len());
    for part in text.split_inclusive(|byte| *byte == b']') {
        for (at, byte) in part.iter().enumerate() {
            if *byte == b':' && part[..at].ends_with(b"[") && !part[at + 1..].ends_with(b":]") {
                escaped.push(b'\\');
            }
            escaped.push(*byte);
        }
    }
    escaped
}

/// Empty for a pattern with at most one `**/`.
fn pieces(text: &[u8]) -> Vec<Vec<u8>> {
    let parts = text.split_inclusive(|byte| *byte == b'/');
    if parts.clone().filter(|part| is_any_folders(part)).count() < 2 {
        return Vec::new();
    }
    let mut pieces = Vec::new();
    let mut piece = Vec::new();
    for part in parts {
        if !is_any_folders(part) {
            piece.extend_from_slice(part);
        } else if piece != b"**/" {
            pieces.extend(piece.strip_suffix(b"/").map(<[u8]>::to_vec));
            piece = b"**/".to_vec();
        }
    }
    pieces.push(piece);
    pieces
}

fn is_any_folders(part: &[u8]) -> bool {
    part.strip_suffix(b"**/")
        .is_some_and(|more| more.iter().all(|byte| *byte == b'*'))
}
