//! Paths as normalised bytes. Comparisons go by whole components, so `/p` never covers `/p-out`.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_bytes::ByteBuf;
use unicode_normalization::UnicodeNormalization;

use crate::util::escape::Escaped;

pub const MAX_PATH: usize = 4095;
pub const MAX_NAME: usize = 255;

/// An absolute path without `.`, `..` or empty components. The root is stored as no bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct AbsPath(Vec<u8>);

/// A path beneath some folder, which is the empty path. Decoding refuses anything that could lead
/// elsewhere.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "ByteBuf")]
pub struct RelPath(#[serde(with = "serde_bytes")] Vec<u8>);

pub fn components(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    path.split(|byte| *byte == b'/')
        .filter(|name| !name.is_empty())
}

/// Unicode's default ignorable code points, which ext4's casefold and HFS+ drop from a name.
fn is_ignorable(c: char) -> bool {
    matches!(u32::from(c),
        0xad | 0x34f | 0x61c | 0x115f..=0x1160 | 0x17b4..=0x17b5 | 0x180b..=0x180f | 0x200b..=0x200f
        | 0x202a..=0x202e | 0x2060..=0x206f | 0x3164 | 0xfe00..=0xfe0f | 0xfeff | 0xffa0
        | 0xfff0..=0xfff8 | 0x1bca0..=0x1bca3 | 0x1d173..=0x1d17a | 0xe0000..=0xe0fff)
}

/// One spelling for all names that a case-insensitive filesystem could treat as the same.
pub fn fold(bytes: &[u8]) -> Cow<'_, [u8]> {
    if bytes.is_ascii() {
        if bytes.iter().any(u8::is_ascii_uppercase) {
            return Cow::Owned(bytes.to_ascii_lowercase());
        }
        return Cow::Borrowed(bytes);
    }
    let mut folded = Vec::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        let kept = chunk.valid().chars().filter(|c| !is_ignorable(*c));
        let lower = kept.nfd().flat_map(char::to_lowercase);
        let upper = lower.flat_map(char::to_uppercase);
        let caseless = upper.flat_map(char::to_lowercase);
        folded.extend(caseless.nfc().collect::<String>().bytes());
        folded.extend(chunk.invalid());
    }
    Cow::Owned(folded)
}

/// A name without what vfat and NTFS pass over: dots and spaces at its end, and the name of a
/// stream.
fn trim_name(name: &[u8]) -> &[u8] {
    // Other names with a colon, such as `12:30.md`, reach no other file's contents.
    let has_stream = name.starts_with(b".") || name.windows(2).any(|pair| pair == b":$");
    let end = memchr::memchr(b':', name)
        .filter(|_| has_stream)
        .unwrap_or(name.len());
    match name[..end].iter().rposition(|byte| !b". ".contains(byte)) {
        Some(last) => &name[..=last],
        None => name,
    }
}

/// The path that `folded` may stand for on vfat or NTFS, if that is another.
pub fn trimmed(folded: &[u8]) -> Option<Vec<u8>> {
    let is_odd = |pair: &[u8; 2]| matches!(pair, [b'.' | b' ', b'/'] | [b':', _]);
    if !matches!(folded.last(), Some(b'.' | b' ' | b':')) && !folded.array_windows().any(is_odd) {
        return None;
    }
    let names: Vec<_> = folded.split(|byte| *byte == b'/').map(trim_name).collect();
    Some(names.join(&b'/')).filter(|path| path != folded)
}

/// One spelling for all paths that some filesystem could treat as the same, short names apart.
pub fn loose(path: &[u8]) -> Cow<'_, [u8]> {
    let folded = fold(path);
    trimmed(&folded).map_or(folded, Cow::Owned)
}

/// How many components an absolute path has.
pub fn depth(path: &[u8]) -> usize {
    memchr::memchr_iter(b'/', path).count()
}

/// What is left of `path` beneath `folder`, if it is `folder` or lies in it.
pub fn beneath<'a>(folder: &[u8], path: &'a [u8]) -> Option<&'a [u8]> {
    match path.strip_prefix(folder)? {
        [b'/', rest @ ..] => Some(rest),
        rest if rest.is_empty() || folder.is_empty() => Some(rest),
        _ => None,
    }
}

/// The order of a depth-first walk with sorted names: a folder's contents come right after it.
pub fn walk_order(a: &[u8], b: &[u8]) -> Ordering {
    let rank = |byte: u8| if byte == b'/' { 0 } else { byte };
    match a.iter().zip(b).find(|(x, y)| x != y) {
        Some((x, y)) => rank(*x).cmp(&rank(*y)),
        None => a.len().cmp(&b.len()),
    }
}

/// Temp files are `.grantfs-<hex>.tmp`. They are never listed, watched or reachable.
pub fn is_temp_name(name: &[u8]) -> bool {
    let middle = name
        .strip_prefix(b".grantfs-")
        .and_then(|rest| rest.strip_suffix(b".tmp"));
    middle.is_some_and(|hex| !hex.is_empty() && hex.iter().all(u8::is_ascii_hexdigit))
}

pub fn temp_name(token: u64) -> String {
    format!(".grantfs-{token:016x}.tmp")
}

/// A path's folder and its last name.
pub(super) fn split_last(path: &[u8]) -> (&[u8], &[u8]) {
    match memchr::memrchr(b'/', path) {
        Some(slash) => (&path[..slash], &path[slash + 1..]),
        None => (&[], path),
    }
}

impl AbsPath {
    pub fn root() -> AbsPath {
        AbsPath::default()
    }

    /// Follows `path` from here by its spelling alone, collapsing `..`.
    pub fn join(&self, path: impl AsRef<[u8]>) -> AbsPath {
        let path = path.as_ref();
        let mut joined = Vec::with_capacity(self.0.len() + path.len() + 1);
        if !path.starts_with(b"/") {
            joined.extend_from_slice(&self.0);
        }
        for name in components(path) {
            match name {
                b"." => {}
                b".." => joined.truncate(split_last(&joined).0.len()),
                _ => {
                    joined.push(b'/');
                    joined.extend_from_slice(name);
                }
            }
        }
        AbsPath(joined)
    }

    /// Goes down to `name`, which is one component, as a folder listing gives it.
    pub fn push(&mut self, name: &[u8]) {
        self.0.push(b'/');
        self.0.extend_from_slice(name);
    }

    pub fn pop(&mut self) {
        self.0.truncate(split_last(&self.0).0.len());
    }

    pub fn from_path(path: &Path) -> AbsPath {
        AbsPath::root().join(path.as_os_str().as_bytes())
    }

    pub fn parent(&self) -> AbsPath {
        AbsPath(split_last(&self.0).0.to_vec())
    }

    /// The path itself, then each folder above it.
    pub fn ancestors(&self) -> impl Iterator<Item = AbsPath> + use<> {
        std::iter::successors(Some(self.clone()), |path| {
            (!path.0.is_empty()).then(|| path.parent())
        })
    }

    pub fn name(&self) -> &[u8] {
        split_last(&self.0).1
    }

    /// The folder that holds the last `.git` in this path.
    pub fn above_git(&self) -> Option<AbsPath> {
        let git = self.ancestors().find(|above| above.name() == b".git")?;
        Some(git.parent())
    }

    pub fn covers(&self, other: &AbsPath) -> bool {
        beneath(&self.0, &other.0).is_some()
    }

    pub fn strictly_covers(&self, other: &AbsPath) -> bool {
        self.0.len() < other.0.len() && self.covers(other)
    }

    /// Like `covers`, in any spelling. For refusing, never for allowing.
    pub fn covers_loosely(&self, other: &AbsPath) -> bool {
        beneath(&loose(&self.0), &loose(&other.0)).is_some()
    }

    pub fn strictly_covers_loosely(&self, other: &AbsPath) -> bool {
        depth(&self.0) < depth(&other.0) && self.covers_loosely(other)
    }

    pub fn relative_to(&self, folder: &AbsPath) -> Option<RelPath> {
        beneath(&folder.0, &self.0).map(|rest| RelPath(rest.to_vec()))
    }

    /// Where this path is once `from` has become `to`.
    pub fn moved(&self, from: &AbsPath, to: &AbsPath) -> Option<AbsPath> {
        beneath(&from.0, &self.0).map(|rest| to.join(rest))
    }

    /// Empty for the root.
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn as_path(&self) -> &Path {
        match &self.0[..] {
            [] => Path::new("/"),
            bytes => Path::new(OsStr::from_bytes(bytes)),
        }
    }

    /// For JSON, which does its own escaping.
    pub fn text(&self) -> Cow<'_, str> {
        self.as_path().to_string_lossy()
    }
}

/// For messages: control characters are escaped.
impl fmt::Display for AbsPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Escaped(self.as_path().as_os_str().as_bytes()).fmt(f)
    }
}

/// Bytes that are usually text. In JSON they are a string if they are UTF-8, and otherwise an array
/// of bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RawPath(pub Vec<u8>);

fn serialize_raw<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    match std::str::from_utf8(bytes) {
        Ok(text) => serializer.serialize_str(text),
        Err(_) => serializer.collect_seq(bytes),
    }
}

impl Serialize for RawPath {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serialize_raw(&self.0, serializer)
    }
}

impl<'de> Deserialize<'de> for RawPath {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<RawPath, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Either {
            Text(String),
            Bytes(Vec<u8>),
        }
        Either::deserialize(deserializer).map(|either| match either {
            Either::Text(text) => RawPath(text.into()),
            Either::Bytes(bytes) => RawPath(bytes),
        })
    }
}

impl Serialize for AbsPath {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serialize_raw(self.as_path().as_os_str().as_bytes(), serializer)
    }
}

impl<'de> Deserialize<'de> for AbsPath {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<AbsPath, D::Error> {
        // Between our own processes, text and a list of bytes look the same.
        if !deserializer.is_human_readable() {
            return ByteBuf::deserialize(deserializer).map(|bytes| AbsPath::root().join(bytes));
        }
        RawPath::deserialize(deserializer).map(|spelling| AbsPath::root().join(spelling.0))
    }
}

impl RelPath {
    /// `name` is one component, as a folder listing gives it.
    pub fn child(&self, name: &[u8]) -> RelPath {
        let mut path = Vec::with_capacity(self.0.len() + name.len() + 1);
        path.extend_from_slice(&self.0);
        if !path.is_empty() && !name.is_empty() {
            path.push(b'/');
        }
        path.extend_from_slice(name);
        RelPath(path)
    }

    pub fn join(&self, other: &RelPath) -> RelPath {
        self.child(&other.0)
    }

    pub fn parent(&self) -> RelPath {
        RelPath(split_last(&self.0).0.to_vec())
    }

    pub fn name(&self) -> &[u8] {
        split_last(&self.0).1
    }

    pub fn depth(&self) -> usize {
        components(&self.0).count()
    }

    /// The first `depth` components, and the rest.
    pub fn split_at(&self, depth: usize) -> (RelPath, RelPath) {
        let names = components(&self.0).take(depth);
        let end: usize = names.map(|name| name.len() + 1).sum();
        let head = &self.0[..end.saturating_sub(1)];
        let rest = self.0.get(end..).unwrap_or_default();
        (RelPath(head.to_vec()), RelPath(rest.to_vec()))
    }

    pub fn covers(&self, other: &RelPath) -> bool {
        beneath(&self.0, &other.0).is_some()
    }

    pub fn relative_to(&self, folder: &RelPath) -> Option<RelPath> {
        beneath(&folder.0, &self.0).map(|rest| RelPath(rest.to_vec()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

impl TryFrom<ByteBuf> for RelPath {
    type Error = &'static str;

    fn try_from(bytes: ByteBuf) -> Result<RelPath, Self::Error> {
        let odd = |name: &[u8]| matches!(name, b"" | b"." | b"..");
        let too_long = bytes.len() > MAX_PATH + MAX_NAME + 1;
        let is_odd =
            !bytes.is_empty() && (bytes.split(|byte| *byte == b'/').any(odd) || bytes.contains(&0));
        if too_long || is_odd && !crate::util::failpoint::breaks_path_check() {
            return Err("not a plain relative path");
        }
        Ok(RelPath(bytes.into_vec()))
    }
}

impl AsRef<[u8]> for RelPath {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Ord for RelPath {
    fn cmp(&self, other: &RelPath) -> Ordering {
        walk_order(&self.0, &other.0)
    }
}

impl PartialOrd for RelPath {
    fn partial_cmp(&self, other: &RelPath) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn abs(path: &str) -> AbsPath {
        AbsPath::root().join(path)
    }

    #[test]
    fn a_shared_prefix_is_not_containment() {
        assert!(
            abs("/p").covers(&abs("/p/a"))
                && abs("/p").covers(&abs("/p"))
                && abs("/").covers(&abs("/p"))
        );
        assert!(!abs("/p").covers(&abs("/p-out")));
    }

    #[test]
    fn dots_collapse_and_stop_at_the_root() {
        assert_eq!(abs("/a/b").join(".././c//d/"), abs("/a/c/d"));
        assert_eq!(abs("/a").join("../../../x").text(), "/x");
    }

    #[test]
    fn folding_joins_what_a_caseless_filesystem_joins() {
        assert_eq!(&*fold(".\u{17f}SH".as_bytes()), b".ssh");
        assert_eq!(fold("RE\u{301}".as_bytes()), fold("r\u{e9}".as_bytes()));
    }

    proptest::proptest! {
        #[test]
        fn no_capital_escapes_folding(text in "[ -\\x7fÉ]{0,3}[a-z/]{0,20}[ -\\x7fÉ]{0,3}") {
            assert_eq!(fold(text.as_bytes()), text.to_lowercase().as_bytes());
        }

        #[test]
        fn paths_are_ordered_name_by_name(
            a in "(a{1,9}[/.]){0,3}[ab]",
            b in "(a{1,9}[/.]){0,3}[ab]",
        ) {
            assert_eq!(walk_order(a.as_bytes(), b.as_bytes()), a.split('/').cmp(b.split('/')));
        }
    }

    #[test]
    fn a_worker_cannot_name_a_path_that_leads_elsewhere() {
        for bad in ["..", "a/../b", "/a", "a//b", "a/", "a\0"] {
            assert!(RelPath::try_from(ByteBuf::from(bad)).is_err(), "{bad:?}");
        }
    }
}
