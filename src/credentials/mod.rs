//! Files that tools need and that may hold a credential. They are served with it blanked.
//!
//! All of it is pure. `Rules::blanks` says which paths it holds for.

mod scan;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use crate::util::reftable;

/// Such a file is read whole. A larger one is not served.
pub const MAX_BYTES: usize = 8 << 20;
pub const MUST_STAY: &str =
    "it holds a credential, so it can be edited, but not copied, moved, replaced or deleted";
/// Ends each refusal.
pub const WAY_OUT: &str =
    "the user can do it, or lift the blanking with --deny '!NAME' for this file's name";
const BLANK: u8 = b'*';

/// In a line, these can send any credential of the file past another party.
#[rustfmt::skip]
const DETOURS: &[&str] = &["proxy", "ssl", "cafile", "cert", "trusted", "insteadof", "include", "\\"];
/// These can choose the host for a credential whose own line names none.
#[rustfmt::skip]
const ADDRESSES: &[&str] = &["//", "registr", "server", "host", "url", "index", "source", "command"];

/// Why a write is refused. The numbers are those of lines in the old file.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error(
        "line {0} holds a credential, which is shown as asterisks; keep that line once and exactly \
         as it is shown, and the credential is kept"
    )]
    Lost(usize),
    #[error(
        "line {0} holds a credential, and the change could send it elsewhere; leave the lines about \
         hosts, sections, proxies and certificates as they are"
    )]
    Redirected(usize),
}

/// A file's bytes without the zeros of UTF-16, so that one scan serves every encoding.
struct Narrow {
    text: Vec<u8>,
    is_utf16: bool,
}

impl Narrow {
    fn of(bytes: &[u8]) -> Narrow {
        let is_utf16 = matches!(
            bytes,
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, ..] | [_, 0, ..]
        );
        let mut text = bytes.to_vec();
        text.retain(|byte| !is_utf16 || *byte != 0);
        Narrow { text, is_utf16 }
    }

    /// `bytes`, which this was made from, with the changes to `text`.
    fn widen(&self, bytes: &[u8]) -> Vec<u8> {
        let mut wide = bytes.to_vec();
        let places = wide.iter_mut().filter(|byte| !self.is_utf16 || **byte != 0);
        for (place, byte) in places.zip(&self.text) {
            *place = *byte;
        }
        wide
    }

    fn blank(&mut self, credentials: &[Range<usize>]) {
        for credential in credentials {
            self.text[credential.clone()].fill(BLANK);
        }
    }

    /// Each line, without a BOM and without the space at its end.
    fn lines(&self) -> Vec<Range<usize>> {
        let bom = encoding_rs::Encoding::for_bom(&self.text);
        let mut start = bom.map_or(0, |(_, length)| length);
        let mut lines = Vec::new();
        for line in self.text[start..].split(|byte| scan::ends_line(*byte)) {
            lines.push(start..start + line.trim_ascii_end().len());
            start += line.len() + 1;
        }
        lines
    }

    /// The lines that decide where a credential goes, in their order.
    fn routing(&self, with_addresses: bool) -> Vec<&[u8]> {
        let decides = |line: &&[u8]| {
            let lower = String::from_utf8_lossy(line).to_ascii_lowercase();
            let is_heading = lower.trim_start().starts_with('[') || lower.ends_with([':', '{']);
            let is_address = is_heading || lower.contains("**") || mentions(&lower, ADDRESSES);
            mentions(&lower, DETOURS) || with_addresses && is_address
        };
        let lines = self.lines().into_iter().map(|line| &self.text[line]);
        lines.filter(decides).collect()
    }
}

fn mentions(line: &str, words: &[&str]) -> bool {
    words.iter().any(|word| line.contains(word))
}

/// `bytes` with an asterisk for each byte of a credential, so that offsets hold. `None` if they
/// hold none.
pub fn blank(bytes: &[u8]) -> Option<Vec<u8>> {
    // Its reflogs are compressed, so no single bytes are the credential's.
    if blank_reftable(bytes).is_some() {
        return Some(vec![BLANK; bytes.len()]);
    }
    blank_text(bytes)
}

/// `git pull URL` writes that URL to the reflog with its password. `None` if there is none.
pub fn blank_reflog(real: &[u8]) -> Option<Vec<u8>> {
    let is_url = |word: &[u8]| memchr::memmem::find(word, b"://").is_some();
    if !is_url(real) {
        return None;
    }
    let mut shown = Vec::with_capacity(real.len());
    for word in real.split_inclusive(|byte| *byte <= b' ') {
        let blanked = is_url(word).then(|| blank_text(word)).flatten();
        shown.extend_from_slice(blanked.as_deref().unwrap_or(word));
    }
    (shown != real).then_some(shown)
}

/// The same for a reftable, which gets another length.
pub fn blank_reftable(real: &[u8]) -> Option<Vec<u8>> {
    reftable::with_logs_edited(real, blank_reflog)
}

fn blank_text(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut narrow = Narrow::of(bytes);
    let credentials = scan::credentials(&narrow.text);
    if credentials.is_empty() {
        return None;
    }
    narrow.blank(&credentials);
    Some(narrow.widen(bytes))
}

/// `written` is to replace `old`, and was made from its blanked form. Returns it with each
/// credential back on its own line.
pub fn put_back(old: &[u8], written: &[u8]) -> Result<Vec<u8>, Refusal> {
    let real = Narrow::of(old).text;
    let mut shown = Narrow::of(old);
    shown.blank(&scan::credentials(&real));
    // Lines that look the same once blanked are filled in their order.
    let mut waiting = BTreeMap::<&[u8], VecDeque<(usize, &[u8])>>::new();
    let mut first = None;
    let mut number = 1;
    let mut counted = 0;
    for line in shown.lines() {
        number += memchr::memchr_iter(b'\n', &real[counted..line.start]).count();
        counted = line.start;
        let (blanked, whole) = (&shown.text[line.clone()], &real[line]);
        if blanked != whole {
            first.get_or_insert(number);
            waiting
                .entry(blanked)
                .or_default()
                .push_back((number, whole));
        }
    }
    let Some(first) = first else {
        return Ok(written.to_vec());
    };

    let new = Narrow::of(written);
    let mut filled = Narrow::of(written);
    let mut placed = Vec::new();
    for line in new.lines() {
        let Some(same) = waiting.get_mut(&new.text[line.clone()]) else {
            continue;
        };
        // A second copy would override the credential with asterisks.
        let (number, whole) = same.pop_front().ok_or(Refusal::Lost(first))?;
        filled.text[line.clone()].copy_from_slice(whole);
        placed.push((number, line));
    }
    if let Some((number, _)) = waiting.values().flatten().min() {
        return Err(Refusal::Lost(*number));
    }
    let with_addresses = !waiting.keys().all(|line| names_its_host(line));
    if shown.routing(with_addresses) != new.routing(with_addresses) {
        return Err(Refusal::Redirected(first));
    }

    // The lines around a credential must not keep the next scan from finding it.
    let restored = filled.widen(written);
    let next = Narrow::of(&blank(&restored).ok_or(Refusal::Lost(first))?);
    for (number, line) in placed {
        if next.text.get(line.clone()) != Some(&new.text[line]) {
            return Err(Refusal::Lost(number));
        }
    }
    Ok(restored)
}

/// As a URL does, and npm's `//host/:_authToken`.
fn names_its_host(blanked_line: &[u8]) -> bool {
    let before = blanked_line.split(|byte| *byte == BLANK).next();
    memchr::memmem::find(before.unwrap_or_default(), b"//").is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each credential is between `«` and `»`.
    const SAMPLES: &[&str] = &[
        "[remote \"origin\"]\n\turl = https://bob:«hush»@git.example/a.git\n",
        "url = https://bob:«hu/s#h@1»@git.example/a.git\r\n",
        "url = https://«0123456789abcdef0123456789»@git.example/a",
        "url = https://«0123456789abcdef0123456789»:«x-oauth-basic»@git.example/a",
        "[url \"https://x-access-token:«hush»@git.example/\"]\n",
        "\textraheader = AUTHORIZATION: basic «aHVzaA==»\n",
        "\textraHeader = \"PRIVATE-TOKEN: «hush»\"\n",
        "[sendemail]\n\tsmtpPass = «two words»  \n",
        "\u{feff}//r.example/:_authToken=«hush»\r\n; _auth = \"«aHVzaA==»\"\n",
        "key=\"«-----BEGIN PRIVATE KEY-----\\nabc\\n-----END PRIVATE KEY-----»\"\n",
        "\"//r.example/:_authToken\" \"«hush»\"\n",
        "npmAuthIdent: '«bob:hush»'\nnpmAuthToken: >-\n  «hush»\nnodeLinker: pnp\n",
        "BUNDLE_GEMS__EXAMPLE__COM: \"«bob:hush»\"\nBUNDLE_PATH: \"vendor\"\n",
        "{\"env\":{\"API_KEY\":\"«hu\\\"sh»\",\"A\":\"b\"},\"Authorization\":\n\"Bearer «hush»\"}",
        "[\"--api-key\",\n \"«hush»\", \"--token=«hush»\", \"https://a.example/?key=«hush»&b=c\"]",
        "\"X\": \"«ghp_0123456789abcdefghijklmnopqrstuvwxyz»\"",
        "<password>«hush»</password><add key=\"ClearTextPassword\" value=\"«hush»\" />",
        "b0VIM\0\0_authToken=«hush»\0fund=false\0",
    ];

    #[test]
    fn credentials_are_blanked_in_place_and_come_back() {
        for sample in SAMPLES {
            let real = sample.replace(['«', '»'], "");
            let mut expected = String::new();
            for (index, part) in sample.split(['«', '»']).enumerate() {
                match index % 2 {
                    0 => expected += part,
                    _ => expected += &"*".repeat(part.len()),
                }
            }
            let shown = blank(real.as_bytes()).expect(sample);
            assert_eq!(String::from_utf8_lossy(&shown), expected);
            assert_eq!(put_back(real.as_bytes(), &shown), Ok(real.into_bytes()));
        }
    }

    #[test]
    fn utf16_is_blanked_too() {
        let wide = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
        let real = wide("\u{feff}_auth=hush\r\n");
        assert_eq!(blank(&real), Some(wide("\u{feff}_auth=****\r\n")));
        let written = wide("\u{feff}a=b\r\n_auth=****\r\n");
        assert_eq!(
            put_back(&real, &written),
            Ok(wide("\u{feff}a=b\r\n_auth=hush\r\n"))
        );
    }

    #[test]
    fn references_and_ordinary_settings_stay() {
        for text in [
            "//r.example/:_authToken=${NPM_TOKEN}\nalways-auth=true\n_password=\nfund=false",
            "npmAuthToken: \"${NPM_TOKEN:-}\"\nauth:\n  kind: none\n",
            "url = ssh://git@git.example:22/a\nurl = https://bob@git.example:8443/@a/b",
            "url = https://oauth2:$TOKEN@git.example/a\nsigningkey = ABCD",
            "[branch \"auth\"]\nfetch = +refs/heads/auth:refs/remotes/origin/auth",
            "{\"Authorization\": \"Bearer ${input:token}\", \"a\": [\"Bash(gh auth:*)\"]}",
            "{\"password\": true, \"auth\": {\"a\": 1}, \"token\": \"\"}",
        ] {
            assert_eq!(blank(text.as_bytes()), None, "{text}");
        }
    }

    #[test]
    fn a_write_can_neither_lose_nor_redirect_a_credential() {
        let npm = "a=b\n//r.example/:_authToken=hush\n";
        let yarn = "npmRegistryServer: https://r.example\nnpmAuthToken: hush\n";
        let args = "\"--token\",\n\"hush\"\n";
        #[rustfmt::skip]
        let table = [
            (npm,  "a=b\n", Refusal::Lost(2)),
            (npm,  "//other.example/:_authToken=****\n", Refusal::Lost(2)),
            (npm,  "//r.example/:_authToken=hush\n", Refusal::Lost(2)),
            (npm,  "//r.example/:_authToken=****\n//r.example/:_authToken=****", Refusal::Lost(2)),
            (npm,  "//r.example/:_authToken=****\nproxy=other.example", Refusal::Redirected(2)),
            (yarn, "npmRegistryServer: https://other.example\nnpmAuthToken: ****", Refusal::Redirected(2)),
            (args, "\"--name\",\n\"****\"\n", Refusal::Lost(2)),
        ];
        for (old, written, refusal) in table {
            assert_eq!(
                put_back(old.as_bytes(), written.as_bytes()),
                Err(refusal),
                "{written}"
            );
        }
    }
}
