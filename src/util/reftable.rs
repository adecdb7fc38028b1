//! Reads the refs and reflogs in a reftable. A tree may have written it, so every read is checked.

use std::io::Read;

use flate2::bufread::ZlibDecoder;

/// For a table once it is inflated, and its names are spelled out.
const MAX_BYTES: usize = 256 << 20;

/// A ref, or an entry of a reflog. A deletion has neither ids nor text.
pub struct Record {
    pub is_log: bool,
    /// The ref's name. In a reflog a NUL follows, and then a number that puts the latest first.
    pub key: Vec<u8>,
    /// A ref's value and perhaps what that tag leads to, or an entry's old and new value.
    pub ids: Vec<Vec<u8>>,
    /// A symbolic ref's target, or an entry's message.
    pub text: Vec<u8>,
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    fn varint(&mut self) -> Option<usize> {
        let mut number = 0usize;
        loop {
            let byte = usize::from(self.take(1)?[0]);
            number = number.checked_add(byte & 0x7f)?;
            if byte < 0x80 {
                return Some(number);
            }
            number = number.checked_add(1)?.checked_mul(0x80)?;
        }
    }

    fn text(&mut self) -> Option<&'a [u8]> {
        let length = self.varint()?;
        self.take(length)
    }
}

fn big_endian(bytes: &[u8]) -> usize {
    let shift = |number, byte: &u8| number << 8 | usize::from(*byte);
    bytes.iter().fold(0, shift)
}

struct Table {
    id_length: usize,
    room: usize,
    records: Vec<Record>,
}

/// It stops at what it cannot read. `tables.list` has none.
pub fn records(bytes: &[u8]) -> Vec<Record> {
    let mut table = Table {
        id_length: 20,
        room: MAX_BYTES,
        records: Vec::new(),
    };
    table.read(bytes);
    table.records
}

impl Table {
    fn read(&mut self, table: &[u8]) -> Option<()> {
        let (header, footer) = match table.strip_prefix(b"REFT")?.first()? {
            1 => (24, 68),
            _ => (28, 72),
        };
        if table.get(24..header)? == b"s256" {
            self.id_length = 32;
        }
        // The first block's length counts the header.
        let (mut start, mut skipped) = (0, header);
        while table.get(start + skipped) == Some(&b'r') {
            let length = big_endian(table.get(start + skipped + 1..start + skipped + 4)?);
            self.read_block(table.get(start + skipped + 4..start + length)?, false)?;
            let padding = table[start + length..].iter().position(|byte| *byte != 0)?;
            (start, skipped) = (start + length + padding, 0);
        }
        let fields = table.get(table.len().checked_sub(footer)? + header..)?;
        let mut logs = table.get(big_endian(fields.get(24..32)?).max(header)..)?;
        while let [b'g', _, _, _, rest @ ..] = logs {
            let mut decoder = ZlibDecoder::new(rest);
            let mut block = Vec::new();
            let mut bounded = decoder.by_ref().take(1 << 24);
            bounded.read_to_end(&mut block).ok()?;
            self.read_block(&block, true)?;
            logs = decoder.into_inner();
        }
        Some(())
    }

    fn read_block(&mut self, block: &[u8], is_log: bool) -> Option<()> {
        self.room = self.room.checked_sub(block.len())?;
        let (rest, restarts) = block.split_last_chunk::<2>()?;
        let mut reader = Reader(&rest[..rest.len().checked_sub(3 * big_endian(restarts))?]);
        let mut key = Vec::new();
        while !reader.0.is_empty() {
            key.truncate(reader.varint()?);
            let length_and_type = reader.varint()?;
            key.extend(reader.take(length_and_type >> 3)?);
            if !is_log {
                let _update_index = reader.varint()?;
            }
            let (ids, mut text): (&[u8], &[u8]) = match (is_log, length_and_type & 7) {
                (_, 0) => (b"", b""),
                (false, 1) => (reader.take(self.id_length)?, b""),
                (false, 3) => (b"", reader.text()?),
                _ => (reader.take(2 * self.id_length)?, b""),
            };
            if is_log && !ids.is_empty() {
                let (_name, _email) = (reader.text()?, reader.text()?);
                let (_time, _zone) = (reader.varint()?, reader.take(2)?);
                text = reader.text()?;
            }
            self.room = self.room.checked_sub(key.len() + size_of::<Record>())?;
            self.records.push(Record {
                is_log,
                key: key.clone(),
                ids: ids.chunks(self.id_length).map(Vec::from).collect(),
                text: text.into(),
            });
        }
        Some(())
    }
}
