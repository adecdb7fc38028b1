//! `grantfs serve`, as a host and its model use it.

mod arguments;
mod boundary;
mod concurrency;
mod cuts;
mod edit;
mod edit_model;
mod encodings;
mod filesystems;
mod formats;
mod guesses;
mod hosts;
mod index;
mod late_saves;
mod named_encodings;
mod one_file;
mod ownership;
mod policies;
mod protocol;
mod read;
mod rearrange;
mod replace;
mod resources;
mod roots;
mod scale;
mod search;
mod short_forms;
mod skipped;
mod slow_patterns;
mod stale;
mod tracked;
mod write;

use crate::support::World;

/// The lines of a search's reply, with paths relative to the root.
fn relative_lines(world: &World, text: &str) -> Vec<String> {
    let root = format!("{}/", world.root);
    text.lines()
        .map(|line| line.strip_prefix(&root).unwrap_or(line).to_owned())
        .collect()
}

fn utf16le(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn utf16be(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_be_bytes).collect()
}

fn legacy(encoding: &'static encoding_rs::Encoding, text: &str) -> Vec<u8> {
    let (bytes, _, is_lossy) = encoding.encode(text);
    assert!(!is_lossy);
    bytes.into_owned()
}
