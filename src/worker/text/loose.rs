//! Matches whole lines whatever the whitespace around them, but only where the outcome is certain.

use std::ops::Range;

use memchr::memmem::Finder;

use super::{count_newlines, lines_of};

/// Why no lines were matched.
#[derive(Debug, PartialEq)]
pub enum NoMatch {
    Absent,
    Several,
    /// The lines are there, but not all moved sideways by the same amount.
    Indentation,
}

/// How the file's indentation differs from `oldText`'s.
#[derive(Clone, Copy, PartialEq)]
struct Reindent<'a> {
    remove: &'a [u8],
    add: &'a [u8],
}

fn indent(line: &[u8]) -> &[u8] {
    &line[..line.len() - line.trim_ascii_start().len()]
}

fn is_blank(line: &[u8]) -> bool {
    line.trim_ascii().is_empty()
}

/// Each line trimmed, between newlines, so that a substring search compares whole lines.
fn trimmed(text: &[u8]) -> Vec<u8> {
    let mut joined = vec![b'\n'];
    for line in lines_of(text) {
        joined.extend_from_slice(line.trim_ascii());
        joined.push(b'\n');
    }
    joined
}

fn reindent<'a>((old, found): (&'a [u8], &'a [u8])) -> Option<Reindent<'a>> {
    let old = indent(old);
    let found = indent(found);
    if let Some(add) = found.strip_suffix(old) {
        return Some(Reindent { remove: b"", add });
    }
    let remove = old.strip_suffix(found)?;
    Some(Reindent { remove, add: b"" })
}

/// The range to replace, and `new` indented to fit there. All three texts have LF line ends.
pub fn find(text: &[u8], old: &[u8], new: &[u8]) -> Result<(Range<usize>, Vec<u8>), NoMatch> {
    let haystack = trimmed(text);
    let needle = trimmed(old);
    let finder = Finder::new(&needle);
    let at = finder
        .find(&haystack)
        .filter(|_| !is_blank(old))
        .ok_or(NoMatch::Absent)?;
    if finder.find(&haystack[at + 1..]).is_some() {
        return Err(NoMatch::Several);
    }
    let start: usize = lines_of(text)
        .take(count_newlines(&haystack[..at]))
        .map(<[u8]>::len)
        .sum();
    let pairs = lines_of(old).zip(lines_of(&text[start..]));
    let mut end = start + pairs.clone().map(|(_, found)| found.len()).sum::<usize>();
    let mut new = new;
    match (old.ends_with(b"\n"), text[..end].ends_with(b"\n")) {
        (false, true) => end -= 1,
        (true, false) => new = new.strip_suffix(b"\n").unwrap_or(new),
        _ => {}
    }

    let mut reindents = pairs.filter(|(old, _)| !is_blank(old)).map(reindent);
    let first = reindents.next().flatten().ok_or(NoMatch::Indentation)?;
    // Tabs put before spaces, or spaces before tabs, would be a guess at how wide a tab is.
    let mixes = |line: &[u8]| match (first.add.last(), indent(line).first()) {
        (Some(ours), Some(theirs)) => ours != theirs,
        _ => false,
    };
    let is_uniform = reindents.all(|other| other == Some(first));
    let starts_mixing =
        !lines_of(old).any(mixes) && lines_of(new).any(|line| !is_blank(line) && mixes(line));
    if !is_uniform || starts_mixing {
        return Err(NoMatch::Indentation);
    }
    let mut indented = Vec::with_capacity(new.len());
    for line in lines_of(new) {
        if is_blank(line) {
            indented.extend_from_slice(line);
        } else {
            let rest = line.strip_prefix(first.remove);
            indented.extend_from_slice(first.add);
            indented.extend_from_slice(rest.ok_or(NoMatch::Indentation)?);
        }
    }
    Ok((start..end, indented))
}
