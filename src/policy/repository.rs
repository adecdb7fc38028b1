//! Keeps folders that git takes for a repository from being made or changed. git runs what such a
//! folder's `config` and `hooks` name, whatever the folder is called.

use super::path::{components, depth, loose};
use super::{AbsPath, FileKind, Rule, Rules};

const HEAD: &str = "HEAD";
/// The names by which git knows a repository.
const MARKS: [&str; 4] = [HEAD, "objects", "refs", "commondir"];

/// Says what is at a path, without following a link there.
pub type KindAt<'a> = &'a dyn Fn(&AbsPath) -> Option<FileKind>;

/// Says whether a path is one of git's own that a privileged worker may restore. In a session
/// without commands, none is.
pub type GitNames = fn(&AbsPath, KindAt) -> bool;

/// What a change does to its path.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    /// Something is there afterwards, and so are the folders above it.
    Puts,
    Removes,
}

/// The mark that some filesystem would take `name` for.
pub fn mark(name: &[u8]) -> Option<&'static str> {
    let name = loose(name);
    MARKS
        .into_iter()
        .find(|mark| name.eq_ignore_ascii_case(mark.as_bytes()))
}

/// Contents do not count, since they can change later. Nor do kinds, since git accepts a link or an
/// executable file for a folder.
pub fn is_repository(mut kind_of: impl FnMut(&str) -> Option<FileKind>) -> bool {
    if matches!(kind_of(HEAD), None | Some(FileKind::Folder)) {
        return false;
    }
    let mut has = |name| kind_of(name).is_some();
    has("commondir") || has("objects") && has("refs")
}

/// The rule against a change of `path`, which has no link above it. `kind_at` says what is at a
/// path, without following a link there.
pub fn against_change(
    rules: &Rules,
    path: &AbsPath,
    effect: Effect,
    mut kind_at: impl FnMut(&AbsPath) -> Option<FileKind>,
) -> Option<Rule> {
    let named = rules.named_depth(path.bytes());
    let mut folder = AbsPath::root();
    for name in components(path.bytes()).map(Some).chain([None]) {
        if rules.leaves_to_patterns(&folder) {
            return None;
        }
        let is_named = depth(folder.bytes()) <= named;
        let arriving = name.filter(|_| effect == Effect::Puts).and_then(mark);
        let matters = match name {
            Some(_) => !is_named || arriving.is_some(),
            None => !is_named && kind_at(path) == Some(FileKind::Folder),
        };
        if matters && let Some(rule) = judge(&folder, is_named, arriving, &mut kind_at) {
            return Some(rule);
        }
        folder.push(name?);
    }
    None
}

/// Naming a repository in the policy opens it, but lets none be made.
fn judge(
    folder: &AbsPath,
    is_named: bool,
    arriving: Option<&str>,
    mut kind_at: impl FnMut(&AbsPath) -> Option<FileKind>,
) -> Option<Rule> {
    if is_repository(|mark| kind_at(&folder.join(mark))) {
        return (!is_named).then(|| Rule::Repository(folder.clone()));
    }
    let arriving = arriving?;
    let afterwards = |mark: &str| match mark == arriving {
        true => Some(FileKind::File),
        false => kind_at(&folder.join(mark)),
    };
    is_repository(afterwards).then(|| Rule::NewRepository(folder.clone()))
}

#[cfg(test)]
mod tests {
    use super::Effect::{Puts, Removes};
    use super::*;

    #[test]
    fn a_repository_is_neither_completed_nor_changed() {
        let abs = |path: &str| AbsPath::root().join("p").join(path);
        let rules = Rules::built_in_for(abs("."), abs("own"));
        #[rustfmt::skip]
        let table = [
            ("a/objects a/refs",           "a/HEAD",         Puts,    "new"),
            ("a/objects a/refs",           "a/head.",        Puts,    "new"),
            ("a/HEAD a/objects",           "a/refs/heads/x", Puts,    "new"),
            ("a/HEAD",                     "a/commondir",    Puts,    "new"),
            ("a/commondir",                "a/HEAD",         Puts,    "new"),
            ("objects refs",               "HEAD",           Puts,    "new"),
            ("a/HEAD a/objects a/refs",    "a/hooks/x",      Puts,    "existing"),
            ("a/HEAD a/objects a/refs",    "a/HEAD",         Removes, "existing"),
            ("a/HEAD a/commondir",         "a",              Removes, "existing"),
            ("a/HEAD a/objects",           "a/config",       Puts,    "open"),
            ("a/HEAD a/objects",           "a/refs",         Removes, "open"),
            ("a/objects a/refs",           "a/b/HEAD",       Puts,    "open"),
            ("HEAD objects refs",          "config",         Puts,    "open"),
        ];
        for (present, path, effect, expected) in table {
            let kind_at = |at: &AbsPath| match present.split(' ').any(|name| abs(name) == *at) {
                true => Some(FileKind::File),
                false => (*at == abs("a")).then_some(FileKind::Folder),
            };
            let word = match against_change(&rules, &abs(path), effect, kind_at) {
                Some(Rule::NewRepository(_)) => "new",
                Some(_) => "existing",
                None => "open",
            };
            assert_eq!(word, expected, "{effect:?} {path} beside {present}");
        }
    }
}
