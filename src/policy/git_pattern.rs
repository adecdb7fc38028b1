//! Rewrites a line of a `.gitignore` so that the glob library reads it as git does.
//!
//! To git, braces are plain characters, and a class has escapes and POSIX names and never matches
//! `/`.

use std::collections::BTreeSet;
use std::str::Chars;

/// `None` for a line that can match nothing.
pub fn translate(line: &str) -> Option<String> {
    if line.starts_with('#') {
        return None;
    }
    let line = without_trailing_spaces(line);
    let (negation, line) = line
        .strip_prefix('!')
        .map_or(("", line), |rest| ("!", rest));
    let (folders_only, line) = line
        .strip_suffix('/')
        .map_or(("", line), |rest| ("/", rest));
    // Spelled out, because the rewriting of a class can add a slash or take one away.
    let anchor = if line.contains('/') { "/" } else { "**/" };
    let pattern = line.strip_prefix('/').unwrap_or(line);
    if pattern.split('/').any(str::is_empty) {
        return None;
    }
    let glob = glob(pattern)?;
    Some(format!("{negation}{anchor}{glob}{folders_only}"))
}

fn without_trailing_spaces(line: &str) -> &str {
    let trimmed = line.trim_end_matches(' ');
    let backslashes = trimmed.len() - trimmed.trim_end_matches('\\').len();
    let escaped_spaces = backslashes % 2;
    &line[..line.len().min(trimmed.len() + escaped_spaces)]
}

fn glob(pattern: &str) -> Option<String> {
    let mut glob = String::new();
    let mut rest = pattern.chars();
    while let Some(character) = rest.next() {
        match character {
            '\\' => glob.extend(['\\', rest.next()?]),
            '{' | '}' => glob.extend(['\\', character]),
            '[' => glob += &class(&mut rest)?,
            '*' => {
                let after_stars = rest.as_str().trim_start_matches('*');
                let is_several = after_stars.len() < rest.as_str().len();
                let starts_name = glob.is_empty() || glob.ends_with('/');
                let ends_name = after_stars.is_empty() || after_stars.starts_with('/');
                glob += if is_several && starts_name && ends_name {
                    "**"
                } else {
                    "*"
                };
                rest = after_stars.chars();
            }
            _ => glob.push(character),
        }
    }
    Some(glob)
}

/// Takes a class from `rest`, which is just past its `[`.
fn class(rest: &mut Chars) -> Option<String> {
    let is_negated = rest.as_str().starts_with(['!', '^']);
    if is_negated {
        rest.next();
    }
    let mut members = class_members(rest)?;
    if is_negated {
        members.insert('/');
    } else {
        members.remove(&'/');
    }
    // The library has no escapes here: `]` must be first, `-` last, and `!` and `^` anywhere but
    // first. No name has a NUL, so one can hold the first place.
    let first = if members.remove(&']') { ']' } else { '\0' };
    let last = if members.remove(&'-') { "-" } else { "" };
    let negation = if is_negated { "!" } else { "" };
    let members = String::from_iter(members);
    Some(format!("[{negation}{first}{members}{last}]"))
}

fn class_members(rest: &mut Chars) -> Option<BTreeSet<char>> {
    let ascii = || '\0'..='\x7f';
    let mut members = BTreeSet::new();
    let mut range_start = None;
    loop {
        if let Some((name, after)) = posix_name(rest.as_str()) {
            members.extend(ascii().filter(posix_class(name)?));
            *rest = after.chars();
            range_start = None;
            continue;
        }
        match (rest.next()?, range_start.take()) {
            (']', _) if !members.is_empty() => return Some(members),
            ('-', Some(low)) if !rest.as_str().starts_with(']') => {
                let high = unescaped(rest.next()?, rest)?;
                // Git compares bytes, so beyond ASCII a range of characters means little.
                let candidates = ascii().chain([high]);
                members.extend(candidates.filter(|member| (low..=high).contains(member)));
            }
            (character, _) => {
                range_start = Some(unescaped(character, rest)?);
                members.extend(range_start);
            }
        }
    }
}

fn unescaped(character: char, rest: &mut Chars) -> Option<char> {
    if character == '\\' {
        rest.next()
    } else {
        Some(character)
    }
}

/// The name in a leading `[:name:]`, and what follows.
fn posix_name(text: &str) -> Option<(&str, &str)> {
    let (name, after) = text.strip_prefix("[:")?.split_once(']')?;
    Some((name.strip_suffix(':')?, after))
}

fn posix_class(name: &str) -> Option<fn(&char) -> bool> {
    Some(match name {
        "alnum" => char::is_ascii_alphanumeric,
        "alpha" => char::is_ascii_alphabetic,
        "blank" => |c| matches!(c, ' ' | '\t'),
        "cntrl" => char::is_ascii_control,
        "digit" => char::is_ascii_digit,
        "graph" => char::is_ascii_graphic,
        "lower" => char::is_ascii_lowercase,
        "print" => |c| !c.is_ascii_control(),
        "punct" => char::is_ascii_punctuation,
        "space" => char::is_ascii_whitespace,
        "upper" => char::is_ascii_uppercase,
        "xdigit" => char::is_ascii_hexdigit,
        _ => return None,
    })
}
