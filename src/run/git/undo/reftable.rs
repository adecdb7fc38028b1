//! Reads the object ids in a reftable's refs and reflogs.

use std::io::Read;

use flate2::bufread::ZlibDecoder;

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

/// It stops at what it cannot read. `tables.list` has none.
pub fn ids(table: &[u8]) -> Vec<Vec<u8>> {
    let mut ids = Vec::new();
    read_table(table, &mut ids);
    ids
}

fn read_table(table: &[u8], ids: &mut Vec<Vec<u8>>) -> Option<()> {
    let (header, footer) = match table.strip_prefix(b"REFT")?.first()? {
        1 => (24, 68),
        _ => (28, 72),
    };
    let id_length = match table.get(24..header)? {
        b"s256" => 32,
        _ => 20,
    };
    // The first block's length counts the header.
    let (mut start, mut skipped) = (0, header);
    while table.get(start + skipped) == Some(&b'r') {
        let length = big_endian(table.get(start + skipped + 1..start + skipped + 4)?);
        let block = table.get(start + skipped + 4..start + length)?;
        read_block(block, false, id_length, ids)?;
        let padding = table[start + length..].iter().position(|byte| *byte != 0)?;
        (start, skipped) = (start + length + padding, 0);
    }
    let fields = table.get(table.len().checked_sub(footer)? + header..)?;
    let mut logs = table.get(big_endian(fields.get(24..32)?).max(header)..)?;
    while let [b'g', _, _, _, rest @ ..] = logs {
        let mut decoder = ZlibDecoder::new(rest);
        let mut block = Vec::new();
        decoder
            .by_ref()
            .take(1 << 24)
            .read_to_end(&mut block)
            .ok()?;
        read_block(&block, true, id_length, ids)?;
        logs = decoder.into_inner();
    }
    Some(())
}

fn read_block(block: &[u8], is_log: bool, id_length: usize, ids: &mut Vec<Vec<u8>>) -> Option<()> {
    let (rest, restarts) = block.split_last_chunk::<2>()?;
    let mut reader = Reader(&rest[..rest.len().checked_sub(3 * big_endian(restarts))?]);
    while !reader.0.is_empty() {
        let _shared_prefix = reader.varint()?;
        let length_and_type = reader.varint()?;
        reader.take(length_and_type >> 3)?;
        if !is_log {
            let _update_index = reader.varint()?;
        }
        match (is_log, length_and_type & 7) {
            (_, 0) => {}
            (false, 1) => ids.push(reader.take(id_length)?.into()),
            (false, 3) => _ = reader.text()?,
            _ => {
                let pair = reader.take(2 * id_length)?;
                ids.extend(pair.chunks(id_length).map(Vec::from));
                if is_log {
                    let (_name, _email) = (reader.text()?, reader.text()?);
                    let (_time, _zone) = (reader.varint()?, reader.take(2)?);
                    let _message = reader.text()?;
                }
            }
        }
    }
    Some(())
}
