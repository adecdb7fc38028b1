//! What `git apply` needs of a patch in the working directory, and where it would go wrong in
//! silence.

mod attributes;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use self::attributes::Attributes;
use super::effect::patch::Hash;
use crate::config::{Dirs, git};
use crate::policy::AbsPath;
use crate::undo::{Content, Node};
use crate::util::escape::Escaped;
use crate::util::phrases::some_of;

const NAMED_FILES: usize = 5;

pub struct GitApply {
    pub hash: Hash,
    /// The working directory from the repository's top, and whether the patch holds anything.
    subfolder: Vec<u8>,
    has_files: bool,
    autocrlf: Vec<Vec<u8>>,
    eol: Vec<Vec<u8>>,
    attributes: Attributes,
    /// By cause.
    converted: BTreeMap<&'static str, BTreeSet<AbsPath>>,
}

impl GitApply {
    pub fn new(folder: &AbsPath, dirs: &Dirs) -> GitApply {
        let home = dirs.home.as_ref().map(AbsPath::as_path);
        let mut above = folder.ancestors();
        let top = above.find(|each| each.as_path().join(".git").exists());
        let top = top.unwrap_or_else(|| folder.clone());
        let (own, common) = git::git_folders(top.as_path(), git::load);
        let mut configs = git::shared_configs(home);
        configs.extend([common.join("config"), own.join("config.worktree")]);
        let setting = |section, key| possible_values(&configs, section, key, home);

        let mut shared = vec![PathBuf::from("/etc/gitattributes")];
        let named = setting("core", "attributesFile");
        shared.extend(named.iter().filter_map(|value| git::as_path(value, home)));
        if named.is_empty() {
            shared.push(dirs.config.with_file_name("git").join("attributes"));
        }
        let is_sha256 = setting("extensions", "objectFormat").contains(&b"sha256".to_vec());
        GitApply {
            hash: if is_sha256 { Hash::Sha256 } else { Hash::Sha1 },
            subfolder: folder.relative_to(&top).unwrap_or_default().bytes().into(),
            has_files: false,
            autocrlf: setting("core", "autocrlf"),
            eol: setting("core", "eol"),
            attributes: Attributes::new(top, &shared, &common.join("info/attributes")),
            converted: BTreeMap::new(),
        }
    }

    /// Call it for each side of each file in the patch. Only a regular file has content.
    pub fn check(&mut self, path: &AbsPath, node: Option<&Node>) {
        self.has_files = true;
        let content = node.and_then(Node::content);
        if let Some(cause) = content.and_then(|content| self.conversion(path, content)) {
            let paths = self.converted.entry(cause).or_default();
            paths.insert(path.clone());
        }
    }

    /// Why git may not read or write these bytes as they are.
    fn conversion(&mut self, path: &AbsPath, content: &Content) -> Option<&'static str> {
        let attributes = self.attributes.of(path);
        let value = |name: &str| attributes.get(name.as_bytes()).map(Vec::as_slice);
        let is_on = |name| value(name).is_some_and(|value| value != b"false");
        for name in ["filter", "working-tree-encoding"] {
            if is_on(name) {
                return Some(name);
            }
        }
        if is_on("ident") && Marks::of(content).has_id {
            return Some("ident");
        }

        let text = value("text").or(value("crlf"));
        let is_auto_on = !is_only(&self.autocrlf, &["false", "no", "off", "0"]);
        if text == Some(b"false") || !(text.is_some() || is_on("eol") || is_auto_on) {
            return None;
        }
        let writes_crlf = match value("eol") {
            Some(eol) => eol == b"crlf",
            None if is_auto_on => !is_only(&self.autocrlf, &["false", "no", "off", "0", "input"]),
            None => !is_only(&self.eol, &["lf", "native"]),
        };
        let marks = Marks::of(content);
        let is_guessed = text.map_or(!is_on("eol"), |text| text == b"auto");
        let has_other_ends = match writes_crlf {
            true => marks.has_lf,
            false => marks.has_crlf,
        };
        (has_other_ends && !(is_guessed && marks.has_nul)).then_some("line ends")
    }

    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.has_files && !self.subfolder.is_empty() {
            let quoted = Escaped(&self.subfolder).to_string().replace('\'', r"'\''");
            warnings.push(format!(
                "in this subfolder, git apply skips the patch unless it is given `--directory='{quoted}'`"
            ));
        }
        for (cause, paths) in &self.converted {
            let names = some_of(paths.iter().take(NAMED_FILES), paths.len());
            warnings.push(format!(
                "git converts {names} ({cause}), so git apply may fail or leave other bytes; `grantfs undo` is exact"
            ));
        }
        warnings
    }
}

/// Those of the last of `files` that has the setting. An include's condition is not judged, so a
/// value there does not replace an earlier one.
fn possible_values(
    files: &[PathBuf],
    section: &str,
    key: &str,
    home: Option<&Path>,
) -> Vec<Vec<u8>> {
    let mut possible = Vec::new();
    for file in files {
        for (each, config) in git::with_includes(file, home) {
            let Some(config) = config else { continue };
            let Some(value) = git::values_in(&config, section, key).pop() else {
                continue;
            };
            if each == *file {
                possible.clear();
            }
            possible.push(value);
        }
    }
    possible
}

fn is_only(values: &[Vec<u8>], words: &[&str]) -> bool {
    values
        .iter()
        .all(|value| words.contains(&String::from_utf8_lossy(value).to_lowercase().as_str()))
}

/// What a conversion looks for in a file.
#[derive(Default)]
struct Marks {
    has_lf: bool,
    has_crlf: bool,
    has_nul: bool,
    has_id: bool,
}

impl Marks {
    fn of(content: &Content) -> Marks {
        // As in git, only the start says whether it is binary.
        const START: usize = 8000;
        let mut marks = Marks::default();
        let mut last = [0; 3];
        let mut offset = 0;
        // Writing the patch reports a file that cannot be read.
        let _ = content.write_to(|block| {
            for byte in block {
                last = [last[1], last[2], *byte];
                match &last {
                    [_, b'\r', b'\n'] => marks.has_crlf = true,
                    [_, _, b'\n'] => marks.has_lf = true,
                    [_, _, 0] if offset < START => marks.has_nul = true,
                    b"$Id" => marks.has_id = true,
                    _ => {}
                }
                offset += 1;
            }
            Ok(())
        });
        marks
    }
}
