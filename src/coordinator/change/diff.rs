//! Cuts diffs to fit a reply. The question and the undo store get them whole.

const SMALLEST_SHARE: usize = 256;
/// Room for the last line, which says what is left out.
const NOTE_BYTES: usize = 128;

/// At most `max_bytes` of `diff`, in whole lines.
pub fn cut(diff: &str, max_bytes: usize) -> String {
    if diff.len() <= max_bytes {
        return diff.into();
    }
    let start = &diff[..diff.floor_char_boundary(max_bytes.saturating_sub(NOTE_BYTES))];
    let (kept, rest) = diff.split_at(start.rfind('\n').map_or(0, |at| at + 1));
    let left_out = rest.lines().filter(|line| !line.starts_with('\\')).count();
    format!("{kept}\\ Cut: {left_out} more lines of the diff are not shown\n")
}

/// Divides `room` equally among diffs of these lengths. What a short one does not need goes to the longer ones.
pub fn shares(lengths: &[usize], mut room: usize) -> Vec<usize> {
    let mut longest_first: Vec<_> = (0..lengths.len()).collect();
    longest_first.sort_by_key(|index| std::cmp::Reverse(lengths[*index]));
    let mut shares = vec![0; lengths.len()];
    while let Some(shortest) = longest_first.pop() {
        shares[shortest] = (room / (longest_first.len() + 1)).max(SMALLEST_SHARE);
        room = room.saturating_sub(shares[shortest].min(lengths[shortest]));
    }
    shares
}
