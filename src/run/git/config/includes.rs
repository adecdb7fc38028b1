//! Puts the settings of included files in their place. A tree may be unable to read those files,
//! which is fatal to git.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use gix_ignore::glob::wildmatch;
use gix_ignore::glob::wildmatch::Mode;

use super::text::{Key, MAX_BYTES, MAX_SETTINGS, Setting, Text, too_large};
use crate::config::dirs::real;
use crate::config::git;
use crate::policy::{AbsPath, FileKind};
use crate::run::git::Scene;

/// As in git.
const MAX_DEPTH: usize = 10;
const MAX_FILES: usize = 256;

struct Inliner<'a> {
    scene: &'a Scene<'a>,
    top: &'a Text,
    settings: Vec<Setting>,
    included: BTreeSet<Key>,
    files: usize,
    bytes: u64,
}

/// All settings in git's order, and the keys of those that come from an included file.
pub fn inline(
    scene: &Scene,
    file: &AbsPath,
    top: &Text,
) -> Result<(Vec<Setting>, BTreeSet<Key>), String> {
    let mut inliner = Inliner {
        scene,
        top,
        settings: Vec::new(),
        included: BTreeSet::new(),
        files: 0,
        bytes: 0,
    };
    let added = inliner.add(file.as_path(), top, 0);
    added.map_err(|why| format!("{why}; the user can mend its includes"))?;
    Ok((inliner.settings, inliner.included))
}

impl Inliner<'_> {
    fn add(&mut self, file: &Path, text: &Text, depth: usize) -> Result<(), String> {
        for setting in text.settings() {
            let Key { section, name } = &setting.key;
            let is_met = match (&*section.kind, &section.name, &**name) {
                ("include", None, "path") => true,
                ("includeif", Some(condition), "path") => self.is_met(condition, file),
                _ => {
                    self.included
                        .extend((depth > 0).then(|| setting.key.clone()));
                    self.settings.push(setting.clone());
                    continue;
                }
            };
            let value = setting.value.as_deref().unwrap_or_default();
            if is_met && let Some(path) = git::as_path(value, self.home()) {
                self.include(&file.with_file_name("").join(path), depth + 1)?;
            }
        }
        Ok(())
    }

    fn include(&mut self, file: &Path, depth: usize) -> Result<(), String> {
        self.files += 1;
        if depth > MAX_DEPTH || self.files > MAX_FILES {
            return Err("its includes go in a circle, or are too many".into());
        }
        // The kernel's own files have no size, and reading one can block.
        let size = file.metadata().map_or(0, |meta| meta.len());
        if size == 0 || !self.may_show(file) {
            return Ok(());
        }
        self.bytes = self.bytes.saturating_add(size);
        if self.bytes > MAX_BYTES as u64 || self.settings.len() > MAX_SETTINGS {
            return Err(too_large());
        }
        let text = Text::parse(&git::read(file).unwrap_or_default());
        let text = text.map_err(|why| format!("in {}, {why}", real(file)))?;
        self.add(file, &text, depth)
    }

    /// Not a hidden file, nor one that a tree could have chosen with a link.
    fn may_show(&self, file: &Path) -> bool {
        for link in file.ancestors().filter(|path| path.is_symlink()) {
            let name = link.file_name().unwrap_or_default().as_bytes();
            if (self.scene.is_writable)(&real(&link.with_file_name("")).join(name)) {
                return false;
            }
        }
        let rules = &self.scene.policy.rules;
        rules.denies_read(&real(file), FileKind::File).is_none()
    }

    fn home(&self) -> Option<&Path> {
        self.scene.policy.home.as_ref().map(AbsPath::as_path)
    }

    /// Worktrees share the file, so the main one decides.
    fn is_met(&self, condition: &[u8], file: &Path) -> bool {
        let folder = &self.scene.place.common;
        if let Some(pattern) = condition.strip_prefix(b"gitdir:") {
            return matches(&self.rooted(pattern, file), folder.bytes(), Mode::empty());
        }
        if let Some(pattern) = condition.strip_prefix(b"gitdir/i:") {
            return matches(
                &self.rooted(pattern, file),
                folder.bytes(),
                Mode::IGNORE_CASE,
            );
        }
        if let Some(pattern) = condition.strip_prefix(b"onbranch:") {
            let head = git::load(folder.join("HEAD").as_path()).only_line;
            let branch = head.strip_prefix(b"ref: refs/heads/");
            return branch.is_some_and(|branch| matches(pattern, branch, Mode::empty()));
        }
        let Some(pattern) = condition.strip_prefix(b"hasconfig:remote.*.url:") else {
            return false;
        };
        let urls = self.top.settings().filter(|it| it.key.is_remote_url());
        urls.flat_map(|it| &it.value)
            .any(|url| matches(pattern, url, Mode::empty()))
    }

    fn rooted(&self, pattern: &[u8], file: &Path) -> Vec<u8> {
        match (pattern, self.home()) {
            ([b'/', ..], _) => pattern.to_vec(),
            ([b'~', b'/', ..], Some(home)) => [real(home).bytes(), &pattern[1..]].concat(),
            ([b'.', b'/', ..], _) => [real(file).parent().bytes(), &pattern[1..]].concat(),
            _ => [b"**/", pattern].concat(),
        }
    }
}

fn matches(pattern: &[u8], text: &[u8], case: Mode) -> bool {
    let mut pattern = pattern.to_vec();
    if pattern.ends_with(b"/") {
        pattern.extend(b"**");
    }
    wildmatch(
        pattern[..].into(),
        text.into(),
        case | Mode::NO_MATCH_SLASH_LITERAL,
    )
}
