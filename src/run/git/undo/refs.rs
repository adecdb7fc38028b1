//! Refs by their values, wherever git keeps them. Packing a ref does not move it.

use std::collections::BTreeMap;

use super::kinds::{Kind, describe};
use super::repository::{Repository, Result};
use crate::policy::{AbsPath, RelPath};
use crate::run::git::Place;
use crate::state::hex;
use crate::undo::store::format::{Effect, RecordedStep, State};
use crate::undo::{Disk, nanos};
use crate::wire::digest;

const PACKED: &str = "packed-refs";

fn lines(bytes: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    bytes.split_inclusive(|byte| *byte == b'\n')
}

fn word(line: &[u8], index: usize) -> &[u8] {
    let mut words = line.split(u8::is_ascii_whitespace);
    words.nth(index).unwrap_or_default()
}

/// An id as a loose ref holds it. `None` for the zeros that stand for no ref.
fn value(id: &[u8]) -> Option<Vec<u8>> {
    let is_set = id.iter().any(|digit| *digit != b'0');
    is_set.then(|| [id, b"\n"].concat())
}

/// Each name with its value.
fn parse_packed(bytes: &[u8]) -> BTreeMap<&[u8], Vec<u8>> {
    let refs = lines(bytes).filter(|line| line[0].is_ascii_hexdigit());
    BTreeMap::from_iter(refs.filter_map(|line| Some((word(line, 1), value(word(line, 0))?))))
}

/// A line that starts with `^` belongs to the tag before it.
fn only_packed(bytes: &[u8], kept: &BTreeMap<&[u8], Vec<u8>>) -> Vec<u8> {
    let mut is_kept = true;
    let mut rest = Vec::new();
    for line in lines(bytes) {
        if line[0].is_ascii_hexdigit() {
            is_kept = kept.contains_key(word(line, 1));
        }
        if is_kept {
            rest.extend(line);
        }
    }
    rest
}

fn log_of(place: &Place) -> AbsPath {
    place.folder.join("logs").join(&place.name)
}

/// Where the user has packed refs since, makes the undo give each its old value all the same.
pub async fn unpack(repository: &mut Repository<'_, impl Disk>, is_removed: bool) -> Result<()> {
    let packed_path = repository.common.join(PACKED);
    let own = repository.differences.get(&packed_path);
    if own.is_some_and(|it| !it.is_same) {
        return Ok(());
    }
    let loose = repository.of_kind(Kind::Ref);
    let meta = repository.node_now(&packed_path).await.meta;
    let Some(meta) = meta.filter(|_| own.is_none() || repository.is_rewritten(&packed_path)) else {
        return Ok(());
    };
    let bytes = repository.now(&packed_path).await?.unwrap_or_default();
    let mut packed = parse_packed(&bytes);
    let count = packed.len();
    for (path, place) in loose {
        let is_later = |step: &RecordedStep| nanos(meta.changed) > step.time;
        if place.folder == place.common
            && repository.first_step(&path).is_some_and(is_later)
            && let Some(value) = packed.get(place.name.bytes())
            && !restore_packed(repository, (&path, &place), value, is_removed).await?
        {
            packed.remove(place.name.bytes());
        }
    }
    let is_emptied = is_removed && packed.is_empty();
    if packed.len() < count && !is_removed || is_emptied {
        let place = Place {
            folder: repository.common.clone(),
            common: repository.common.clone(),
            name: RelPath::default().child(PACKED.as_bytes()),
        };
        let rest = (!is_emptied).then(|| only_packed(&bytes, &packed));
        repository.put(&packed_path, place, rest).await;
    }
    Ok(())
}

/// For a ref that has the value `packed` in a file that was written since. False if it is to go.
async fn restore_packed(
    repository: &mut Repository<'_, impl Disk>,
    (path, place): (&AbsPath, &Place),
    packed: &[u8],
    is_removed: bool,
) -> Result<bool> {
    let log = log_of(place);
    // Only the reflog shows that a ref which the changes deleted has been made again.
    let is_log_still = repository.differences.contains_key(&log) && !repository.is_rewritten(&log);
    let is_left = |found: Option<&[u8]>, _: &_, step: &RecordedStep| match &step.effect {
        Effect::Set { after, .. } => match after {
            State::File(left) => left.sha256 == Some(hex(&digest(found.unwrap_or(packed)))),
            _ => found.is_none() && is_log_still,
        },
        _ => false,
    };
    let now = repository.now(path).await?;
    let is_unpacked = now.as_ref().is_some_and(|now| now != packed);
    let is_untouched = now.is_some() && !repository.is_rewritten(path);
    if !is_untouched && !repository.is_as_left(path, is_left).await? {
        repository.conflict(format!("{} has changed since", describe(place)))?;
    }
    repository.excuse(path);
    if repository.differences[path].before.is_leaf() {
        return Ok(true);
    }
    // It had no file of its own, so it was either packed or not there.
    let old = match logged_value(repository, &log).await? {
        _ if is_removed => None,
        Some(old) => old,
        None if is_unpacked => return Ok(true),
        None => {
            let name = describe(place);
            repository.conflict(format!("{name} has been packed since, and may not be new"))?;
            None
        }
    };
    let stays = old.is_some();
    let loose = old.filter(|old| old != packed);
    repository.put(path, place.clone(), loose).await;
    Ok(stays)
}

/// What a ref was before the changes, if its reflog tells.
async fn logged_value(
    repository: &Repository<'_, impl Disk>,
    log: &AbsPath,
) -> Result<Option<Option<Vec<u8>>>> {
    if !repository.differences.contains_key(log) {
        return Ok(None);
    }
    let earlier = repository.after(log).await?.unwrap_or_default();
    if let Some(last) = lines(&earlier).next_back() {
        return Ok(Some(value(word(last, 1))));
    }
    let now = repository.now(log).await?.unwrap_or_default();
    // Such a branch has brought another's log along.
    let is_renamed = memchr::memmem::find(&now, b"\tBranch: ").is_some();
    let first = lines(&now).next();
    Ok(first.map(|first| value(word(first, 0)).filter(|_| !is_renamed)))
}

/// The files that an undo puts back fit only the commit that was checked out. So each `HEAD` must
/// come to lead where its reflog says that it did, even if the user has only switched branches.
pub async fn check_heads(repository: &Repository<'_, impl Disk>) -> Result<()> {
    let common = repository.common;
    let mut folders = repository.entries(&common.join("worktrees")).await;
    folders.push(common.clone());
    for folder in folders {
        let (head, log) = (folder.join("HEAD"), folder.join("logs/HEAD"));
        if !repository.disk.sees_parent_of(&head) {
            continue;
        }
        let Some(text) = repository.after(&head).await? else {
            continue;
        };
        let name = text.strip_prefix(b"ref: ").unwrap_or_default().trim_ascii();
        let branch = match name {
            // A detached `HEAD` holds the id itself.
            [] => head.clone(),
            _ if name.starts_with(b"refs/heads/") => common.join(name),
            _ => continue,
        };
        let touches = |path| repository.differences.contains_key(path);
        let may_differ = match touches(&log) {
            true => repository.is_rewritten(&log) || touches(&head) && !touches(&branch),
            false => touches(&branch),
        };
        if !may_differ {
            continue;
        }
        let entries = repository.after(&log).await?.unwrap_or_default();
        let Some(last) = lines(&entries).next_back() else {
            continue;
        };
        let packed = repository.after(&common.join(PACKED)).await?;
        let packed = parse_packed(&packed.unwrap_or_default()).remove(name);
        if repository.after(&branch).await?.or(packed) != value(word(last, 1)) {
            repository.conflict("HEAD or its branch has changed since".into())?;
        }
    }
    Ok(())
}

/// The ids in a ref, a reflog or the packed refs.
pub fn ids(bytes: &[u8]) -> Vec<Vec<u8>> {
    let mut ids = Vec::new();
    for line in lines(bytes) {
        let line = line.strip_prefix(b"^").unwrap_or(line);
        for word in [word(line, 0), word(line, 1)] {
            if matches!(word.len(), 40 | 64) {
                ids.extend(::hex::decode(word));
            }
        }
    }
    ids
}
