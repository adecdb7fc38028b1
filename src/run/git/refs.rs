//! Judges the files that hold many refs. They must not get a ref that would be refused by its name
//! if it had a file of its own: a replacement, or the `HEAD` of a work tree that may not change.

use std::collections::{BTreeMap, BTreeSet};

use super::names::{Judged, REPLACEMENT};
use super::{Place, Scene, linked};
use crate::config::git;
use crate::policy::path::loose;
use crate::run::handle::look;
use crate::util::bytes::lines;
use crate::util::reftable::{self, Record};

/// For one such file, or a reflog.
pub const MAX_BYTES: u64 = 128 << 20;
/// Git merges its tables, so that there are only a few.
const MAX_TABLES: usize = 1024;
const REPLACEMENTS: &[u8] = b"refs/replace/";

const UNSOUND: &str = "it names a table that is not as git writes them; use a git command";
const ONLY_ADDED: &str = "a table can only be added; use a git command";

/// `written` is to take the place of `real`, which is empty for a new file.
pub fn check(scene: &Scene, file: Judged, real: &[u8], written: &[u8]) -> Result<(), String> {
    match file {
        Judged::PackedRefs => check_packed(scene.place, real, written),
        Judged::Tables => check_tables(scene, real, written),
        // A table is judged when the list comes to name it.
        _ if real.is_empty() && !is_in_use(scene.place) => Ok(()),
        _ => Err(ONLY_ADDED.into()),
    }
}

/// Each one's name and id. Git takes any white space for what parts those.
fn replacements(packed: &[u8]) -> BTreeSet<(&[u8], &[u8])> {
    let mut found = BTreeSet::new();
    let mut before = &b""[..];
    for word in packed.split(|byte| *byte <= b' ') {
        if word.starts_with(REPLACEMENTS) {
            found.insert((word, before));
        }
        before = word;
    }
    found
}

fn check_packed(place: &Place, real: &[u8], written: &[u8]) -> Result<(), String> {
    for (name, id) in replacements(written).difference(&replacements(real)) {
        // `gc` packs those of the user's.
        let file = place.common.join(name);
        let is_beneath = place.common.join(REPLACEMENTS).covers(&file);
        let own = is_beneath.then(|| git::read(file.as_path())).flatten();
        if own.is_none_or(|own| own.trim_ascii() != *id) {
            return Err(REPLACEMENT.into());
        }
    }
    Ok(())
}

/// Whether the list names the table at `place`.
pub fn is_in_use(place: &Place) -> bool {
    let list = place.folder.join("reftable/tables.list");
    match git::read(list.as_path()) {
        Some(list) => lines(&list).any(|name| loose(name) == loose(place.name.name())),
        None => look(&list).is_ok(),
    }
}

/// Only these are judged names in every spelling.
fn is_table_name(name: &[u8]) -> bool {
    let stem = name.strip_suffix(b".ref").or(name.strip_suffix(b".log"));
    let is_plain = |byte: &u8| matches!(byte, b'0'..=b'9' | b'a'..=b'z' | b'-');
    stem.is_some_and(|stem| stem.iter().all(is_plain))
}

fn is_deletion(record: &Record) -> bool {
    record.ids.is_empty() && record.text.is_empty()
}

fn check_tables(scene: &Scene, real: &[u8], written: &[u8]) -> Result<(), String> {
    let [old, new] = [real, written].map(|list| Vec::from_iter(lines(list)));
    if new.len() > MAX_TABLES {
        return Err(UNSOUND.into());
    }
    let is_ours = linked::is_ours(scene.policy, scene.place, scene.is_writable);
    let must_stay =
        |name: &[u8]| name.starts_with(REPLACEMENTS) || !is_ours && !name.starts_with(b"refs/");
    let read = |name: &[u8]| {
        let file = scene.place.folder.join("reftable").join(name);
        let bytes = git::read_up_to(file.as_path(), MAX_BYTES).unwrap_or_default();
        reftable::refs(&bytes, &must_stay)
    };
    // Most updates add or merge small tables that have no such ref, and spare reading the rest.
    let kept = old.iter().zip(&new).take_while(|(a, b)| a == b).count();
    let mut matters = old[kept..].iter().any(|name| !read(name).0.is_empty());
    for name in &new[kept..] {
        let (records, is_sound) = read(name);
        if !(old.contains(name) || is_sound && is_table_name(name)) {
            return Err(UNSOUND.into());
        }
        matters |= !records.is_empty();
    }
    if !matters {
        return Ok(());
    }
    let [before, after] =
        [old, new].map(|names| Vec::from_iter(names.iter().flat_map(|it| read(it).0)));
    // A forged table can keep git from finding a later record, so the earlier ones count too.
    let known = BTreeSet::from_iter(&before);
    let mut unknown = after
        .iter()
        .filter(|it| !is_deletion(it) && !known.contains(it));
    let (before, now) = (in_force(&before), in_force(&after));
    match unknown
        .next()
        .or(before.symmetric_difference(&now).next().copied())
    {
        Some(record) if record.key.starts_with(REPLACEMENTS) => Err(REPLACEMENT.into()),
        Some(_) => Err(format!("a ref in it may not change: {}", linked::NOT_OURS)),
        None => Ok(()),
    }
}

/// The last record of each name counts.
fn in_force(records: &[Record]) -> BTreeSet<&Record> {
    let last = BTreeMap::from_iter(records.iter().map(|record| (&record.key, record)));
    last.into_values().filter(|it| !is_deletion(it)).collect()
}
