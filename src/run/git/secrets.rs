//! Finds the hidden files that git tracks. A tree can read those from the history.

use super::index::{Index, MAX_BYTES};
use crate::config::git;
use crate::policy::path::{components, fold};
use crate::policy::{AbsPath, FileKind, Operation, Ops, Rules, View, decide};

/// What looks like a secret in one of these is usually made up.
const TEST_FOLDERS: &str = "test tests testdata fixtures __tests__ __fixtures__ spec examples";

/// Those of the repository whose top is `work_tree`.
pub fn tracked_secrets(rules: &Rules, work_tree: &AbsPath) -> Vec<AbsPath> {
    let (own, _) = git::git_folders(work_tree.as_path(), git::load);
    let bytes = git::read_up_to(&own.join("index"), MAX_BYTES as u64).unwrap_or_default();
    let Some(index) = Index::parse(&bytes) else {
        return Vec::new();
    };
    let mut found = Vec::new();
    let mut last_folder = None;
    let mut is_in_hidden = false;
    for entry in &index.entries {
        let path = work_tree.join(index.path(entry));
        // Entries are sorted, so few need the whole question.
        let folder = Some(path.parent());
        if folder != last_folder {
            is_in_hidden = rules
                .denies_read(&path.parent(), FileKind::Folder)
                .is_some();
            last_folder = folder;
        }
        let may_be_hidden = is_in_hidden || rules.denies_entry(&path, FileKind::File).is_some();
        let read = Operation::UseInTree(Ops::READ);
        if may_be_hidden && decide(View::of(rules), &path, FileKind::File, read).is_err() {
            found.push(path);
        }
    }
    found.dedup();
    found
}

pub fn is_fixture(work_tree: &AbsPath, file: &AbsPath) -> bool {
    let inside = file.parent().relative_to(work_tree).unwrap_or_default();
    let is_for_tests = |name: &[u8]| TEST_FOLDERS.split(' ').any(|it| it.as_bytes() == name);
    components(&fold(inside.bytes())).any(is_for_tests)
}
