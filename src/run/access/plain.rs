//! Remembers which tracked files are surely not guarded, since each git command reads the index anew.

use std::sync::{Mutex, PoisonError};

use crate::policy::AbsPath;

/// A work tree's top, and whether its repository can be changed.
pub type WorkTreeKey = (AbsPath, bool);

/// Those of one work tree: the largest, so that its submodules do not displace it. They hold only
/// until the grants change.
#[derive(Default)]
pub struct PlainPaths(Mutex<Known>);

#[derive(Default)]
struct Known {
    key: WorkTreeKey,
    /// From the top, in the index's order. Each ends in a NUL.
    paths: Vec<u8>,
}

impl PlainPaths {
    /// The positions of those of `sorted` that are not plain. `is_plain` must go by the key, the path
    /// and the grants alone.
    pub fn others_in<'a, E>(
        &self,
        key: WorkTreeKey,
        sorted: impl Iterator<Item = &'a [u8]>,
        is_plain: impl Fn(&[u8]) -> Result<bool, E>,
    ) -> Result<Vec<usize>, E> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let is_known = known.key == key;
        let mut earlier = if is_known { &known.paths[..] } else { &[] };
        let (mut paths, mut others) = (Vec::new(), Vec::new());
        for (position, path) in sorted.enumerate() {
            if advance_past(path, &mut earlier) || is_plain(path)? {
                paths.extend_from_slice(path);
                paths.push(0);
            } else {
                others.push(position);
            }
        }
        if is_known || paths.len() > known.paths.len() {
            *known = Known { key, paths };
        }
        Ok(others)
    }
}

/// Drops the paths in `rest` up to `wanted`, and returns whether that was among them.
fn advance_past(wanted: &[u8], rest: &mut &[u8]) -> bool {
    while let Some(end) = memchr::memchr(0, rest) {
        let order = rest[..end].cmp(wanted);
        if order.is_le() {
            *rest = &rest[end + 1..];
        }
        if order.is_ge() {
            return order.is_eq();
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    #[test]
    fn only_new_and_doubtful_paths_are_asked_about_again() {
        let plain = PlainPaths::default();
        let asked_about = |top: &str, paths: &str| {
            let asked = RefCell::new(Vec::new());
            let key = (AbsPath::root().join(top), true);
            let others = plain.others_in(key, paths.split(' ').map(str::as_bytes), |path| {
                asked.borrow_mut().push(path.escape_ascii().to_string());
                Ok::<_, ()>(path != b"b.key")
            });
            let secret = paths.split(' ').position(|path| path == "b.key");
            assert_eq!(others, Ok(Vec::from_iter(secret)));
            asked.take().join(" ")
        };
        assert_eq!(asked_about("p", "a b b.key c d"), "a b b.key c d");
        assert_eq!(asked_about("p", "aa b b.key d e"), "aa b.key e");
        assert_eq!(asked_about("p/inner", "b"), "b");
        assert_eq!(asked_about("p", "aa b d e"), "");
    }
}
