//! Reads the refs and reflogs in one of git's reftables. It may be forged, so every read is checked.

use std::collections::BTreeSet;
use std::io::{Read, Write};

use flate2::bufread::ZlibDecoder;
use flate2::write::ZlibEncoder;
use flate2::{Compression, Crc};

const REFS: u8 = b'r';
const INDEX: u8 = b'i';
const OBJECTS: u8 = b'o';
const LOGS: u8 = b'g';
/// A block's type and length.
const BLOCK_HEADER_BYTES: usize = 4;
/// The footer repeats the header, and ends with five positions and a checksum.
const FIELDS_BYTES: usize = 44;
const REF_INDEX_FIELD: usize = 0;
const LOGS_FIELD: usize = 24;
const LOG_INDEX_FIELD: usize = 32;
/// For a table once it is inflated, and its names are spelled out.
const MAX_BYTES: usize = 256 << 20;

/// A ref, or an entry of a reflog. A deletion has neither ids nor text.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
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

/// A table's parts.
struct Layout<'a> {
    header: &'a [u8],
    /// With the header, which the first block's length and offsets count.
    body: &'a [u8],
    footer: &'a [u8],
}

impl<'a> Layout<'a> {
    fn of(table: &'a [u8]) -> Option<Layout<'a>> {
        let header = match table.strip_prefix(b"REFT")?.first()? {
            1 => 24,
            _ => 28,
        };
        let (body, footer) = table.split_at(table.len().checked_sub(header + FIELDS_BYTES)?);
        let header = body.get(..header)?;
        Some(Layout {
            header,
            body,
            footer,
        })
    }

    fn position(&self, field: usize) -> usize {
        big_endian(&self.footer[self.header.len() + field..][..8])
    }

    fn start_of_logs(&self) -> usize {
        self.position(LOGS_FIELD).max(self.header.len())
    }

    /// Each block's header, and the rest of it inflated.
    fn logs(&self) -> impl Iterator<Item = (&'a [u8], Vec<u8>)> + use<'a> {
        let mut rest = self.body.get(self.start_of_logs()..).unwrap_or_default();
        let mut room = MAX_BYTES;
        std::iter::from_fn(move || {
            let header = rest.split_off(..BLOCK_HEADER_BYTES)?;
            if header[0] != LOGS {
                return None;
            }
            let mut decoder = ZlibDecoder::new(rest);
            let mut block = Vec::new();
            let mut bounded = decoder.by_ref().take(1 << 24);
            room = room.checked_sub(bounded.read_to_end(&mut block).ok()?)?;
            rest = decoder.into_inner();
            Some((header, block))
        })
    }
}

/// It stops at what it cannot read. `tables.list` has none.
pub fn records(bytes: &[u8]) -> Vec<Record> {
    let Some(layout) = Layout::of(bytes) else {
        return Vec::new();
    };
    let mut table = Table::new(&layout, &|_| true);
    table.read_refs(&layout);
    for (_, block) in layout.logs() {
        if table.read_block(&block, 0, LOGS).is_none() {
            break;
        }
    }
    table.records
}

/// The refs whose names are wanted, and whether git can find no further one there.
pub fn refs(bytes: &[u8], is_wanted: &dyn Fn(&[u8]) -> bool) -> (Vec<Record>, bool) {
    let Some(layout) = Layout::of(bytes) else {
        return (Vec::new(), false);
    };
    let mut table = Table::new(&layout, is_wanted);
    let is_sound = table.read_refs(&layout).is_some() && table.has_plain_restarts;
    (table.records, is_sound)
}

/// The table with its inflated blocks of reflog entries passed through `edit`, which must keep
/// their lengths. `None` if that changes none.
pub fn with_logs_edited(bytes: &[u8], edit: fn(&[u8]) -> Option<Vec<u8>>) -> Option<Vec<u8>> {
    let layout = Layout::of(bytes)?;
    layout.logs().find_map(|(_, block)| edit(&block))?;
    let mut table = bytes[..layout.start_of_logs()].to_vec();
    for (header, block) in layout.logs() {
        table.extend(header);
        let mut encoder = ZlibEncoder::new(table, Compression::fast());
        encoder.write_all(&edit(&block).unwrap_or(block)).ok()?;
        table = encoder.finish().ok()?;
    }
    // The blocks have moved, and git does without their index.
    let mut footer = layout.footer[..layout.header.len() + LOG_INDEX_FIELD].to_vec();
    footer.extend([0; 8]);
    let mut checksum = Crc::new();
    checksum.update(&footer);
    table.extend(footer);
    table.extend(checksum.sum().to_be_bytes());
    Some(table)
}

struct Table<'a> {
    id_length: usize,
    room: usize,
    is_wanted: &'a dyn Fn(&[u8]) -> bool,
    records: Vec<Record>,
    /// Where the indexes say that blocks start.
    indexed: BTreeSet<usize>,
    /// Each place in a block at which git may start to read is the start of a record.
    has_plain_restarts: bool,
}

impl<'a> Table<'a> {
    fn new(layout: &Layout, is_wanted: &'a dyn Fn(&[u8]) -> bool) -> Table<'a> {
        let is_sha256 = &layout.header[24..] == b"s256";
        Table {
            id_length: if is_sha256 { 32 } else { 20 },
            room: MAX_BYTES,
            is_wanted,
            records: Vec::new(),
            indexed: BTreeSet::from([layout.position(REF_INDEX_FIELD)]),
            has_plain_restarts: true,
        }
    }

    /// Goes from block to block as git does. `None` unless every index leads to one of them.
    fn read_refs(&mut self, layout: &Layout) -> Option<()> {
        let (body, block_size) = (layout.body, big_endian(&layout.header[5..8]));
        let (mut start, mut skipped) = (0, layout.header.len());
        let mut starts = BTreeSet::from([0]);
        while let Some(&kind @ (REFS | INDEX | OBJECTS)) = body.get(start + skipped) {
            let first = skipped + BLOCK_HEADER_BYTES;
            let length = big_endian(body.get(start + skipped + 1..start + first)?);
            if length < first || block_size != 0 && length > block_size {
                return None;
            }
            if kind != OBJECTS {
                self.read_block(body.get(start..start + length)?, first, kind)?;
            }
            starts.insert(start);
            let is_padded = length < block_size && body.get(start + length) == Some(&0);
            start += if is_padded { block_size } else { length };
            skipped = 0;
        }
        self.indexed.is_subset(&starts).then_some(())
    }

    /// Its records start at `first`.
    fn read_block(&mut self, block: &[u8], first: usize, kind: u8) -> Option<()> {
        self.room = self.room.checked_sub(block.len())?;
        let (rest, count) = block.split_last_chunk::<2>()?;
        let end = rest.len().checked_sub(3 * big_endian(count))?;
        let mut restarts = rest[end..].chunks(3).map(big_endian).peekable();
        let mut reader = Reader(rest.get(first..end)?);
        let mut key = Vec::new();
        while !reader.0.is_empty() {
            restarts.next_if_eq(&(end - reader.0.len()));
            key.truncate(reader.varint()?);
            let length_and_type = reader.varint()?;
            key.extend(reader.take(length_and_type >> 3)?);
            match kind {
                INDEX => drop(self.indexed.insert(reader.varint()?)),
                _ => self.read_value(&mut reader, &key, kind == LOGS, length_and_type & 7)?,
            }
        }
        self.has_plain_restarts &= restarts.next().is_none();
        Some(())
    }

    fn read_value(
        &mut self,
        reader: &mut Reader,
        key: &[u8],
        is_log: bool,
        value_type: usize,
    ) -> Option<()> {
        if !is_log {
            let _update_index = reader.varint()?;
        }
        let (ids, mut text): (&[u8], &[u8]) = match (is_log, value_type) {
            (_, 0) => (b"", b""),
            (false, 1) => (reader.take(self.id_length)?, b""),
            (false, 2) | (true, _) => (reader.take(2 * self.id_length)?, b""),
            (false, 3) => (b"", reader.text()?),
            (false, _) => return None,
        };
        if is_log && !ids.is_empty() {
            let (_name, _email) = (reader.text()?, reader.text()?);
            let (_time, _zone) = (reader.varint()?, reader.take(2)?);
            text = reader.text()?;
        }
        if (self.is_wanted)(key) {
            self.room = self.room.checked_sub(key.len() + size_of::<Record>())?;
            self.records.push(Record {
                is_log,
                key: key.into(),
                ids: ids.chunks(self.id_length).map(Vec::from).collect(),
                text: text.into(),
            });
        }
        Some(())
    }
}
