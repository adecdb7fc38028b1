//! Checks that the user's `gc` has not pruned an object that a restored file names.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use super::kinds::{Kind, describe};
use super::refs;
use super::repository::{Repository, Result};
use crate::policy::AbsPath;
use crate::run::git::index::format::Index;
use crate::state::hex;
use crate::undo::{Content, Disk};
use crate::util::bytes::take_until;
use crate::util::reftable;

/// A pack's index has a header, then for each first byte the number of ids up to it, then the ids.
const COUNTS: u64 = 8;
const IDS: u64 = COUNTS + 256 * 4;
const SUBMODULE: u32 = 0o160000;
/// As many as git follows.
const MAX_ALTERNATES: usize = 6;

fn ids(kind: Kind, bytes: Option<Vec<u8>>) -> Vec<Vec<u8>> {
    let bytes = bytes.unwrap_or_default();
    match kind {
        Kind::Index => index_ids(&bytes).unwrap_or_default(),
        Kind::Table => Vec::from_iter(reftable::records(&bytes).into_iter().flat_map(|it| it.ids)),
        _ => refs::ids(&bytes),
    }
}

/// Of the entries, the cached trees and the resolved conflicts. `git fsck` wants them all.
fn index_ids(bytes: &[u8]) -> Option<Vec<Vec<u8>>> {
    let index = Index::parse(bytes)?;
    let length = index.entries.first()?.id.len();
    let own = index.entries.iter().filter(|it| it.mode() != SUBMODULE);
    let mut ids = Vec::from_iter(own.map(|entry| entry.id.to_vec()));
    for extension in &index.extensions {
        let (name, mut rest) = (&extension[..4], &extension[8..]);
        while matches!(name, b"TREE" | b"REUC") && take_until(&mut rest, 0).is_some() {
            // For each id that follows the path, whether the object is in this repository.
            let mut following = Vec::new();
            if name == b"TREE" {
                following
                    .extend((!take_until(&mut rest, b'\n')?.starts_with(b"-")).then_some(true));
            } else {
                for _stage in 1..=3 {
                    let mode = take_until(&mut rest, 0)?;
                    following.extend((mode != b"0").then_some(mode != b"160000"));
                }
            }
            for is_own in following {
                let id = rest.split_off(..length)?;
                ids.extend(is_own.then(|| id.to_vec()));
            }
        }
    }
    Some(ids)
}

/// Git keeps all that a remaining object leads to, so only the named ones are looked for.
pub async fn check_present(repository: &Repository<'_, impl Disk>) -> Result<()> {
    let mut needed = BTreeMap::new();
    let mut named_now = BTreeSet::new();
    for (path, place) in repository.changing() {
        let kind = Kind::of(&place);
        if matches!(kind, Kind::Object | Kind::Note | Kind::Lock | Kind::Other) {
            continue;
        }
        for id in ids(kind, repository.after(&path).await?) {
            needed.insert(id, (kind, path.clone()));
        }
        named_now.extend(ids(kind, repository.now(&path).await?));
    }
    needed.retain(|id, _| !named_now.contains(id) && id.iter().any(|byte| *byte != 0));
    for folder in object_folders(repository).await? {
        if needed.is_empty() {
            break;
        }
        let packs = folder.join("pack");
        let mut files = BTreeSet::from_iter(repository.entries(&packs).await);
        let restored = repository.differences.keys();
        files.extend(restored.filter(|path| packs.covers(path)).cloned());
        for file in files {
            if file.name().ends_with(b".promisor") {
                // A partial clone fetches files when it needs them.
                needed.retain(|_, (kind, _)| *kind != Kind::Index);
            } else if file.name().ends_with(b".idx")
                && let Some(pack) = repository.node_after(&file).await.content()
            {
                // One that cannot be read vouches for nothing.
                let _ = drop_packed(repository.disk, pack, &mut needed).await;
            }
        }
        for id in Vec::from_iter(needed.keys().cloned()) {
            let loose = folder.join(hex(&id[..1])).join(hex(&id[1..]));
            if repository.node_after(&loose).await.is_leaf() {
                needed.remove(&id);
            }
        }
    }
    let Some((id, (_, path))) = needed.first_key_value() else {
        return Ok(());
    };
    let mut files = repository.files().into_iter();
    let user = files.find(|(file, _)| file == path);
    let user = user.map(|(_, place)| describe(&place)).unwrap_or_default();
    let id = hex(id);
    Err(repository.broken(format!(
        "{user} needs the object {id}, which git has pruned, or which is out of reach"
    )))
}

/// The repository's own, and those that it borrows from.
async fn object_folders(repository: &Repository<'_, impl Disk>) -> Result<Vec<AbsPath>> {
    let mut folders = vec![repository.common.join("objects")];
    for index in 0..MAX_ALTERNATES {
        let Some(folder) = folders.get(index).cloned() else {
            break;
        };
        let list = folder.join("info/alternates");
        if repository.disk.sees_parent_of(&list) {
            let list = repository.now(&list).await?.unwrap_or_default();
            let lines = list.split(|byte| *byte == b'\n');
            let lines = lines.filter(|line| !line.is_empty());
            folders.extend(lines.map(|line| folder.join(line)));
        }
    }
    folders.retain(|folder| repository.disk.sees_parent_of(folder));
    Ok(folders)
}

/// Reads only the parts of a pack's index that could hold one of `needed`.
async fn drop_packed<T>(
    disk: &impl Disk,
    pack: &Content,
    needed: &mut BTreeMap<Vec<u8>, T>,
) -> io::Result<()> {
    let counts = pack.read(disk, COUNTS..IDS).await?;
    let counts = counts.as_chunks().0.iter();
    let mut starts = vec![0];
    starts.extend(counts.map(|count| u64::from(u32::from_be_bytes(*count))));
    for (first, length) in BTreeSet::from_iter(needed.keys().map(|id| (id[0], id.len()))) {
        let offset = |byte: usize| pack.size.min(IDS + starts[byte] * length as u64);
        let range = offset(first.into())..offset(usize::from(first) + 1);
        if range.is_empty() {
            continue;
        }
        for id in pack.read(disk, range).await?.chunks(length) {
            needed.remove(id);
        }
    }
    Ok(())
}
