//! Splits bytes that need not be text.

/// Without their ends, and without the empty ones.
pub fn lines(bytes: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    let lines = bytes.split(|byte| *byte == b'\n');
    lines.filter(|line| !line.is_empty())
}

/// Takes `end` too, and returns what comes before it.
pub fn take_until<'a>(rest: &mut &'a [u8], end: u8) -> Option<&'a [u8]> {
    let length = memchr::memchr(end, rest)?;
    Some(&rest.split_off(..=length)?[..length])
}
