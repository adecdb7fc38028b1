//! A whole file as text that can be edited, and that turns back into the file's own bytes.

use std::ops::Range;

use encoding_rs::{DecoderResult, Encoding, ISO_2022_JP, UTF_8};

use super::encoder::Encoder;
use super::encoding::{self, MAX_CHARACTER_BYTES};
use crate::wire::WorkerError;

const MAX_ODDITIES: usize = 1 << 20;

pub struct Document {
    /// UTF-8. A UTF-8 file stays as it is, damage included.
    pub text: Vec<u8>,
    /// In the order of the text.
    pub(super) oddities: Vec<Oddity>,
    encoder: Encoder,
    /// The file as it was, if it has oddities.
    stored: Vec<u8>,
}

/// A character that would not be encoded as it is stored: it has two codes, or stands for damage.
#[derive(Clone)]
pub(super) struct Oddity {
    pub in_text: Range<usize>,
    in_file: Range<usize>,
}

impl Document {
    /// `named` overrides the guess.
    pub fn decode(
        bytes: Vec<u8>,
        named: Option<&'static Encoding>,
    ) -> Result<Document, WorkerError> {
        let encoder = Encoder::for_file(&bytes, &bytes, named)?;
        let mut document = Document {
            text: Vec::new(),
            oddities: Vec::new(),
            encoder,
            stored: Vec::new(),
        };
        let encoding = document.encoding();
        if encoding == UTF_8 {
            document.text = bytes;
        } else if let Some(text) = decode_faithfully(&bytes, encoding) {
            document.text = text.into();
        } else {
            document.decode_by_character(bytes)?;
        }
        Ok(document)
    }

    fn decode_by_character(&mut self, bytes: Vec<u8>) -> Result<(), WorkerError> {
        let encoding = self.encoding();
        let mut offset = 0;
        while offset < bytes.len() {
            let rest = &bytes[offset..];
            if encoding.is_ascii_compatible() && rest[0].is_ascii() {
                self.text.push(rest[0]);
                offset += 1;
                continue;
            }
            // What a byte of ISO-2022-JP means depends on the bytes before it.
            if encoding == ISO_2022_JP || self.oddities.len() == MAX_ODDITIES {
                return Err(WorkerError::Invalid(format!(
                    "as {}, the file cannot be edited without changing other bytes too; name \
                     another encoding, or write all of it with write_file",
                    encoding.name()
                )));
            }
            let (character, length) = first_character(rest, encoding);
            let start = self.text.len();
            self.text.extend(character.as_bytes());
            if encoding::encode(character, encoding).ok().as_deref() != Some(&rest[..length]) {
                self.oddities.push(Oddity {
                    in_text: start..self.text.len(),
                    in_file: offset..offset + length,
                });
            }
            offset += length;
        }
        self.stored = bytes;
        Ok(())
    }

    pub fn encoding(&self) -> &'static Encoding {
        self.encoder.encoding
    }

    pub fn encode(&self) -> Result<Vec<u8>, WorkerError> {
        let mut bytes = Vec::new();
        let mut done = 0;
        for Oddity { in_text, in_file } in &self.oddities {
            bytes.extend(self.encoder.encode(&self.text[done..in_text.start])?);
            bytes.extend(&self.stored[in_file.clone()]);
            done = in_text.end;
        }
        bytes.extend(self.encoder.encode(&self.text[done..])?);
        Ok(bytes)
    }
}

/// `None` unless the text encodes to the same bytes.
fn decode_faithfully(bytes: &[u8], encoding: &'static Encoding) -> Option<String> {
    let text = encoding::decode(bytes, encoding)?;
    (encoding::encode(text.clone(), encoding).ok()? == bytes).then_some(text)
}

/// The character that `bytes` start with, or U+FFFD for damage, and the number of its bytes.
fn first_character(bytes: &[u8], encoding: &'static Encoding) -> (String, usize) {
    let start = &bytes[..bytes.len().min(MAX_CHARACTER_BYTES)];
    let attempt = |length| Some((encoding::decode(&start[..length], encoding)?, length));
    (1..=start.len()).find_map(attempt).unwrap_or_else(|| {
        let mut decoder = encoding.new_decoder_without_bom_handling();
        let outcome = decoder.decode_to_utf8_without_replacement(start, &mut [0; 32], true);
        let length = match outcome.0 {
            DecoderResult::Malformed(length, _) => usize::from(length),
            DecoderResult::InputEmpty | DecoderResult::OutputFull => 1,
        };
        ("\u{fffd}".into(), length.clamp(1, start.len()))
    })
}
