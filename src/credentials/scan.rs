//! Finds the credentials in a file of settings. It needs no grammar, so that it also serves a file
//! that is half written, a comment, and an editor's swap file.

use std::ops::Range;

/// A setting whose name ends so, in lower case and with `_` for `-`, holds a credential.
#[rustfmt::skip]
const SECRET_ENDINGS: &[&str] = &[
    "token", "password", "passwd", "pass", "passphrase", "_pwd", "secret", "auth", "authident",
    "authorization", "cookie", "_pat", "_key", ".key", "apikey", "accesskey", "secretkey",
    "privatekey",
];
/// How the tokens of well-known services start. They are blanked under any name.
#[rustfmt::skip]
const TOKEN_STARTS: &[&str] = &[
    "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-", "npm_", "pypi-", "hf_", "sk-",
    "sk_live_", "xoxb-", "xoxp-", "AKIA", "AIza", "eyJ",
];
/// A shorter user name in a URL is a name, and a shorter word is no token.
const MIN_TOKEN_BYTES: usize = 20;
const SCHEMES: &[&str] = &["bearer ", "basic ", "token "];
const NO_VALUES: &[&str] = &["true", "false", "null", "none"];

pub fn ends_line(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r' | 0)
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_-.".contains(&byte)
}

fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

fn ends_url(byte: u8) -> bool {
    ends_line(byte) || b" \t\"<>".contains(&byte)
}

fn is_token(word: &[u8]) -> bool {
    word.len() >= MIN_TOKEN_BYTES
        && TOKEN_STARTS
            .iter()
            .any(|start| word.starts_with(start.as_bytes()))
        && word.iter().any(u8::is_ascii_digit)
}

fn is_secret_name(word: &[u8]) -> bool {
    let name = String::from_utf8_lossy(word)
        .to_ascii_lowercase()
        .replace('-', "_");
    // Bundler names a credential after its host.
    let is_host = name.starts_with("bundle_")
        && name.contains("__")
        && !["build__", "mirror__", "local__", "gem__"]
            .iter()
            .any(|kind| name[7..].starts_with(kind));
    is_host || SECRET_ENDINGS.iter().any(|ending| name.ends_with(ending))
}

/// Such as `$TOKEN`, `${TOKEN}` or `${input:token}`, but not one with a default.
fn is_reference(value: &[u8]) -> bool {
    match value {
        [b'$', b'{', name @ .., b'}'] | [b'{', name @ .., b'}'] => {
            let name = name.strip_suffix(b":-").unwrap_or(name);
            name.iter()
                .all(|byte| is_in_word(*byte) || b":?".contains(byte))
                && memchr::memmem::find(name, b":-").is_none()
        }
        [b'$', name @ ..] => name
            .iter()
            .all(|byte| byte.is_ascii_uppercase() || *byte == b'_'),
        _ => false,
    }
}

/// In order, and none across lines.
pub fn credentials(text: &[u8]) -> Vec<Range<usize>> {
    let mut scan = Scan {
        text,
        at: 0,
        is_in_string: false,
        found: Vec::new(),
    };
    while scan.at < text.len() {
        let next = scan.step();
        scan.advance(next);
    }
    scan.found
}

struct Scan<'a> {
    text: &'a [u8],
    at: usize,
    /// Between double quotes on this line.
    is_in_string: bool,
    found: Vec<Range<usize>>,
}

impl Scan<'_> {
    fn advance(&mut self, to: usize) {
        for at in self.at..to {
            match self.text[at] {
                b'"' if !self.text[..at].ends_with(b"\\") => self.is_in_string ^= true,
                byte if ends_line(byte) => self.is_in_string = false,
                _ => {}
            }
        }
        self.at = to;
    }

    /// The first place from `start` whose byte `stops`, or the end.
    fn until(&self, start: usize, stops: impl Fn(u8) -> bool) -> usize {
        let length = self.text[start..].iter().position(|byte| stops(*byte));
        length.map_or(self.text.len(), |length| start + length)
    }

    fn after_spaces(&self, start: usize) -> usize {
        self.until(start, |byte| !is_space(byte))
    }

    fn closing(&self, start: usize, quote: u8) -> usize {
        let mut at = start;
        while let Some(&byte) = self.text.get(at) {
            if byte == quote || ends_line(byte) {
                break;
            }
            let next = self.text.get(at + 1);
            at += 1 + usize::from(byte == b'\\' && next.is_some_and(|next| !ends_line(*next)));
        }
        at
    }

    /// Looks at the word that starts here. Returns where to go on.
    fn step(&mut self) -> usize {
        let end = self.until(self.at, |byte| !is_in_word(byte));
        let word = &self.text[self.at..end];
        if word.is_empty() {
            return end + 1;
        }
        if self.text[end..].starts_with(b"://") {
            return self.user_in_url(end + 3);
        }
        if is_token(word) {
            return self.note(self.at..end);
        }
        if self.text[self.at..].starts_with(b"-----BEGIN ") {
            return self.note(self.at..self.closing(end, b'"'));
        }
        let is_in_query = matches!(self.text[..self.at], [.., b'?' | b'&']);
        if is_in_query
            && self.text[end..].starts_with(b"=")
            && (word == b"key" || is_secret_name(word))
        {
            return self.note(end + 1..self.until(end, |byte| byte == b'&' || ends_url(byte)));
        }
        if is_secret_name(word)
            && let Some(value) = self.value_of(end)
        {
            return self.note(value);
        }
        end
    }

    /// Keeps `value` if it is a credential. Returns its end.
    fn note(&mut self, value: Range<usize>) -> usize {
        let whole = self.text[value.clone()].trim_ascii_end();
        let has_scheme = |scheme: &&&str| {
            let start = whole.get(..scheme.len());
            start.is_some_and(|start| start.eq_ignore_ascii_case(scheme.as_bytes()))
        };
        let skipped = SCHEMES
            .iter()
            .find(has_scheme)
            .map_or(0, |scheme| scheme.len());
        let secret = &whole[skipped..];
        let is_keyword = NO_VALUES.iter().any(|word| word.as_bytes() == secret);
        let has_substance = secret
            .iter()
            .any(|byte| byte.is_ascii_alphanumeric() || *byte > 127);
        if has_substance && !is_keyword && !is_reference(secret) {
            self.found
                .push(value.start + skipped..value.start + whole.len());
        }
        value.end
    }

    /// `start` follows a URL's `://`.
    fn user_in_url(&mut self, start: usize) -> usize {
        let mut end = start;
        while end < self.text.len()
            && !ends_url(self.text[end])
            && !self.text[end..].starts_with(b"://")
        {
            end += 1;
        }
        let url = &self.text[start..end];
        let authority = url.split(|byte| *byte == b'/').next().unwrap_or_default();
        let colon = memchr::memchr(b':', authority);
        // People paste passwords with a slash in them.
        let has_no_port =
            colon.is_some_and(|at| !authority[at + 1..].iter().all(u8::is_ascii_digit));
        let anywhere = || memchr::memrchr(b'@', url).filter(|_| has_no_port);
        let Some(sign) = memchr::memrchr(b'@', authority).or_else(anywhere) else {
            return start;
        };
        let user = colon.unwrap_or(sign).min(sign);
        if user >= MIN_TOKEN_BYTES || user + 1 == sign {
            self.note(start..start + user);
        }
        if user < sign {
            self.note(start + user + 1..start + sign);
        }
        start + sign
    }

    /// The value of the setting whose name starts here and ends at `end`.
    fn value_of(&self, end: usize) -> Option<Range<usize>> {
        let text = self.text;
        let is_flag = text[self.at] == b'-';
        let is_quoted = matches!(text.get(end), Some(b'"' | b'\''));
        let after = self.after_spaces(end + usize::from(is_quoted));
        let start = match (&text[..self.at], &text[after..]) {
            ([.., b'<'], [b'>', ..]) => {
                let start = self.until(after + 1, |byte| !byte.is_ascii_whitespace());
                return Some(start..self.closing(start, b'<'));
            }
            // A refspec.
            ([.., b'/'], [b':', ..]) => return None,
            (_, [b'=' | b':', ..]) => after + 1,
            (_, [b',', ..]) if is_flag && is_quoted => after + 1,
            (_, rest) if rest.starts_with(b"value=") => after + 6,
            // Yarn 1 has only a space.
            (_, [b'"', ..]) if after > end + usize::from(is_quoted) => after,
            _ if is_flag && after > end && !is_quoted => after,
            _ => return None,
        };
        let start = self.after_spaces(start);
        if self.is_in_string && !is_quoted {
            return Some(start..self.closing(start, b'"'));
        }
        self.value_at(start)
    }

    fn value_at(&self, start: usize) -> Option<Range<usize>> {
        let rest = &self.text[start..];
        match rest {
            [quote @ (b'"' | b'\''), ..] => Some(start + 1..self.closing(start + 1, *quote)),
            [] | [b'{' | b'[', b'"' | b'}' | b']' | b' ' | b'\r' | b'\n', ..] => None,
            _ if NO_VALUES.iter().any(|word| is_json_word(rest, word)) => None,
            [b'\r' | b'\n', ..]
            | [b'|' | b'>', b'\r' | b'\n', ..]
            | [b'|' | b'>', b'-' | b'+', b'\r' | b'\n', ..] => self.value_below(start),
            _ => Some(start..self.until(start, ends_line)),
        }
    }

    /// JSON and YAML may have the value on the next line.
    fn value_below(&self, above: usize) -> Option<Range<usize>> {
        let start = self.until(self.until(above, ends_line), |byte| {
            !byte.is_ascii_whitespace()
        });
        let (line, is_indented) = match self.text.get(start)? {
            quote @ (b'"' | b'\'') => (start + 1..self.closing(start + 1, *quote), true),
            _ => (
                start..self.until(start, ends_line),
                is_space(self.text[start - 1]),
            ),
        };
        let value = self.text[line.clone()].trim_ascii_end();
        let is_name = value.ends_with(b":") || self.text[line.end..].starts_with(b"\":");
        let is_setting = memchr::memmem::find(value, b": ").is_some()
            || memchr::memmem::find(value, b" = ").is_some();
        (is_indented && !is_name && !is_setting).then_some(line)
    }
}

fn is_json_word(text: &[u8], word: &str) -> bool {
    matches!(text.strip_prefix(word.as_bytes()), Some([b',' | b'}', ..]))
}
