//! A frame is a little-endian `u32` length and one postcard message.

use std::cell::Cell;

use serde::de::{DeserializeOwned, Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

pub const HEADER_BYTES: usize = 4;

/// The most that the coordinator takes from a worker at once.
pub const MAX_FRAME_BYTES: usize = 24 << 20;

pub fn encode<T: Serialize>(message: &T) -> Vec<u8> {
    let mut frame = Vec::with_capacity(256);
    frame.extend_from_slice(&[0; HEADER_BYTES]);
    postcard::to_io(message, &mut frame)
        .expect("our messages have no part that fails to serialise");
    let length = u32::try_from(frame.len() - HEADER_BYTES).unwrap_or(u32::MAX);
    frame[..HEADER_BYTES].copy_from_slice(&length.to_le_bytes());
    frame
}

/// The length of the message that `bytes` starts with, once the header is whole.
pub fn frame_length(bytes: &[u8]) -> Option<usize> {
    bytes
        .first_chunk()
        .map(|header| u32::from_le_bytes(*header) as usize)
}

/// An element can take ten times as much memory as it does bytes in a frame, so their number is bounded too.
const MAX_ELEMENTS: usize = 200_000;

thread_local! {
    static ELEMENTS_LEFT: Cell<usize> = const { Cell::new(0) };
}

struct Counting<T>(Vec<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for Counting<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut sequence: A) -> Result<Vec<T>, A::Error> {
        while let Some(element) = sequence.next_element()? {
            let left = ELEMENTS_LEFT.get().checked_sub(1);
            ELEMENTS_LEFT.set(left.ok_or_else(|| A::Error::custom("too many elements"))?);
            self.0.push(element);
        }
        Ok(self.0)
    }
}

/// For every list in a worker's message. Together they may have `MAX_ELEMENTS`.
pub(super) fn counted<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    deserializer.deserialize_seq(Counting(Vec::new()))
}

/// `None` unless `body` is exactly one well-formed message.
pub fn decode<T: DeserializeOwned>(body: &[u8]) -> Option<T> {
    ELEMENTS_LEFT.set(MAX_ELEMENTS);
    match postcard::take_from_bytes(body) {
        Ok((message, [])) => Some(message),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::{Kind, Page, PageEntry};

    #[test]
    fn a_frame_cannot_hold_more_elements_than_any_request_asks_for() {
        let decodes = |count| {
            let entry = |_| PageEntry {
                path: Default::default(),
                kind: Kind::File,
                meta: None,
            };
            let frame = encode(&Page {
                entries: (0..count).map(entry).collect(),
                ..Page::default()
            });
            decode::<Page>(&frame[HEADER_BYTES..]).is_some()
        };
        assert!(decodes(MAX_ELEMENTS) && !decodes(MAX_ELEMENTS + 1));
    }
}
