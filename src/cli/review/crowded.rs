//! Sums up the folders in which too many files have changed to list them.

use std::collections::{BTreeMap, BTreeSet};

use crate::cli::effect::Entries;
use crate::policy::AbsPath;
use crate::policy::path::{beneath, components};

/// The picker redraws all of its lines for each key, and has their files' texts in memory.
const MAX_LINES: usize = 2000;

/// Takes the contents of such folders out of `listed`. None is at or above a path in `open`.
pub fn take_out<'a>(listed: &mut Entries<'a>, open: &[AbsPath]) -> BTreeMap<AbsPath, Entries<'a>> {
    let files = listed.files.iter().map(|pair| pair.new);
    let all = files.chain(listed.empty_folders.iter().copied());
    let paths = Vec::from_iter(all.map(|each| &each.path));
    let mut crowded = BTreeSet::new();
    fit(&AbsPath::root(), paths, MAX_LINES, open, &mut crowded);

    let folder_of = |path: &AbsPath| path.ancestors().skip(1).find(|it| crowded.contains(it));
    let mut summed_up = BTreeMap::<AbsPath, Entries>::new();
    let all = std::mem::take(listed);
    for pair in all.files {
        match folder_of(&pair.new.path) {
            Some(folder) => summed_up.entry(folder).or_default().files.push(pair),
            None => listed.files.push(pair),
        }
    }
    for each in all.empty_folders {
        match folder_of(&each.path) {
            Some(folder) => (summed_up.entry(folder).or_default().empty_folders).push(each),
            None => listed.empty_folders.push(each),
        }
    }
    summed_up
}

/// Adds to `crowded` until the `paths` beneath `folder` fit in `room` lines, if they can. Returns
/// how many they then take.
fn fit(
    folder: &AbsPath,
    paths: Vec<&AbsPath>,
    room: usize,
    open: &[AbsPath],
    crowded: &mut BTreeSet<AbsPath>,
) -> usize {
    if paths.len() <= room.max(1) {
        return paths.len();
    }
    let mut lines = 0;
    let mut subfolders = BTreeMap::<&[u8], Vec<_>>::new();
    for path in paths {
        let mut names = components(beneath(folder.bytes(), path.bytes()).unwrap_or_default());
        match (names.next(), names.next()) {
            (Some(name), Some(_)) => subfolders.entry(name).or_default().push(path),
            _ => lines += 1,
        }
    }
    if lines + subfolders.len() > room && !open.iter().any(|path| folder.covers(path)) {
        crowded.insert(folder.clone());
        return 1;
    }
    // The smallest first, so that the larger ones get the room that they leave.
    let mut subfolders = Vec::from_iter(subfolders);
    subfolders.sort_by_key(|(_, paths)| paths.len());
    let count = subfolders.len();
    for (index, (name, paths)) in subfolders.into_iter().enumerate() {
        let share = room.saturating_sub(lines) / (count - index);
        lines += fit(&folder.join(name), paths, share, open, crowded);
    }
    lines
}
