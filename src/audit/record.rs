//! Parses audit records, which may have been damaged or forged.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::writer::FORMAT_VERSION;
use crate::policy::AbsPath;

/// Several times the longest record that the writer can make.
pub const MAX_LINE_BYTES: usize = 16 << 20;

/// The outcome of a refused connection that `--net` would allow.
pub const UNGRANTED: &str = "ungranted";
/// The same, where a known host does without, as with its telemetry.
pub const ROUTINE: &str = "routine";

/// A stored audit record, with its place in the chain. Its text is not safe to show unescaped.
#[derive(Debug, Deserialize)]
pub struct Record<'a> {
    pub v: u64,
    pub seq: u64,
    pub time: &'a str,
    pub session: &'a str,
    pub event: &'a str,
    #[serde(default, borrow)]
    pub what: Cow<'a, str>,
    pub id: Option<&'a str>,
    #[serde(default)]
    pub paths: Vec<AbsPath>,
    pub host: Option<&'a str>,
    #[serde(default)]
    pub operations: Vec<&'a str>,
    pub outcome: Option<&'a str>,
    pub by: Option<&'a str>,
    pub bytes: Option<u64>,
    pub count: Option<u64>,
    pub sent: Option<u64>,
    pub received: Option<u64>,
    pub detail: Option<String>,
    #[serde(borrow)]
    pub arguments: Option<&'a RawValue>,
    pub reason: Option<String>,
    #[serde(default)]
    pub undoes: Vec<&'a str>,
    pub uid: Option<u32>,
    pub user: Option<String>,
    pub version: Option<&'a str>,
    pub prev: &'a str,
    pub hash: &'a str,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unreadable {
    #[error("this is not an audit record: it was altered or damaged")]
    Damaged,
    #[error(
        "the log has format version {0}, and this grantfs reads {FORMAT_VERSION}; \
         upgrade to read it"
    )]
    Newer(u64),
}

impl Record<'_> {
    /// `line` is without its line end.
    pub fn parse(line: &[u8]) -> Result<Record<'_>, Unreadable> {
        #[derive(Deserialize)]
        struct AnyVersion {
            v: u64,
        }

        // JSON allows a carriage return between tokens, and `log --json` prints lines as they are.
        if memchr::memchr2(b'\r', b'\t', line).is_some() {
            return Err(Unreadable::Damaged);
        }
        let text = str::from_utf8(line).map_err(|_| Unreadable::Damaged)?;
        match serde_json::from_str::<Record>(text) {
            Ok(record) if record.v == u64::from(FORMAT_VERSION) => Ok(record),
            _ => match serde_json::from_str(text) {
                Ok(AnyVersion { v }) if v > u64::from(FORMAT_VERSION) => Err(Unreadable::Newer(v)),
                _ => Err(Unreadable::Damaged),
            },
        }
    }

    /// The change that it announces or concludes.
    pub fn change(&self) -> Option<&str> {
        self.id
            .filter(|_| matches!(self.event, "intent" | "request" | "denial"))
    }

    pub fn is_refusal(&self) -> bool {
        matches!(self.event, "denial" | "repeated") || self.outcome == Some("declined")
    }

    /// An intent, or the news that its change failed.
    pub fn is_change(&self) -> bool {
        self.change().is_some() && self.outcome != Some("ok")
    }
}

/// Finds a line's time without parsing the rest. Times have a fixed width, so they sort as text.
pub fn time_of(line: &[u8]) -> Option<[u8; 24]> {
    // The writer puts it third.
    let field = line.splitn(3, |byte| *byte == b',').nth(2)?;
    field.strip_prefix(b"\"time\":\"")?.first_chunk().copied()
}
