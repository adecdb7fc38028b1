//! One file or empty folder on the picker's screen, and what its ticks come to.

use std::io;
use std::path::PathBuf;

use scm_record::{ChangeType, File, FileMode, Section, SectionChangedLine};
use similar::{ChangeTag, DiffOp};

use crate::cli::effect::{Comparison, Pair, relative};
use crate::cli::pager::shown;
use crate::policy::AbsPath;
use crate::undo::{Body, Choice, Content, Difference, Node};
use crate::util::escape::Escaped;

/// All the texts are in memory, and each key redraws them. A larger file is kept or dropped whole.
const MAX_TEXT_BYTES: u64 = 1 << 20;
const WHOLE: &str = "kept or taken back whole; `grantfs review FOLDER` lists its files";

pub struct Item<'a> {
    pair: Pair<'a>,
    /// Both sides, and how they compare, where single lines can be picked.
    lines: Option<([Vec<u8>; 2], Vec<DiffOp>)>,
}

fn changed_line(change_type: ChangeType, line: String) -> SectionChangedLine<'static> {
    SectionChangedLine {
        is_checked: true,
        change_type,
        line: line.into(),
    }
}

/// A tick for what has no lines.
fn remark(text: String) -> Section<'static> {
    Section::Changed {
        lines: vec![changed_line(ChangeType::Added, format!("({text})"))],
    }
}

fn escaped(line: &[u8]) -> String {
    match line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")) {
        // The picker has a sign for each of these.
        Some(text) => shown(text) + &String::from_utf8_lossy(&line[text.len()..]),
        None => shown(line),
    }
}

/// A folder with one tick for all that has changed in it.
pub fn summed_up(line: String) -> File<'static> {
    File {
        old_path: None,
        path: PathBuf::from(line).into(),
        file_mode: FileMode::Absent,
        sections: vec![remark(WHOLE.into())],
    }
}

/// Its tick changes nothing.
pub fn of_git(line: &str) -> File<'static> {
    File {
        sections: vec![remark("a review changes only the work tree".into())],
        ..summed_up(format!("{line}  (stays)"))
    }
}

fn noun(node: &Node) -> String {
    match &node.body {
        Body::Absent | Body::Unknown(_) => "nothing".into(),
        Body::Folder => "a folder".into(),
        Body::Link(target) => format!("a link to {}", Escaped(target)),
        Body::File(content) => format!("a file of {} bytes", content.size),
    }
}

fn mode_of(node: Option<&Node>) -> FileMode {
    node.map_or(FileMode::Absent, |node| {
        FileMode::Unix(node.attributes.mode as usize & 0o777)
    })
}

impl<'a> Item<'a> {
    pub fn of_folder(folder: &'a Difference) -> Item<'a> {
        let pair = Pair {
            old: folder,
            new: folder,
        };
        Item { pair, lines: None }
    }

    pub fn of_file(pair: Pair<'a>) -> io::Result<Item<'a>> {
        let sides = pair.sides();
        let is_small = |node: &Node| node.content().is_some_and(|it| it.size <= MAX_TEXT_BYTES);
        let is_only_moved = pair.is_move() && pair.old.before.source().is_some();
        let is_swap = pair.old.before.is_folder() || pair.new.now.is_folder();
        let mut texts = None;
        if sides.into_iter().flatten().all(is_small) && !is_only_moved && !is_swap {
            texts = Comparison::texts(sides)?;
        }
        let lines = texts.map(|texts| {
            let ops = Comparison::of(&texts).ops;
            (texts, ops)
        });
        Ok(Item { pair, lines })
    }

    pub fn paths(&self) -> [&'a AbsPath; 2] {
        [&self.pair.old.path, &self.pair.new.path]
    }

    pub fn shown(&self, folder: &AbsPath) -> File<'static> {
        let Pair { old, new } = self.pair;
        let name = |path| Escaped(relative(path, folder)).to_string();
        let mut title = name(&new.path);
        let mut sections = Vec::new();
        let old_name = self.pair.is_move().then(|| name(&old.path));
        if let Some(old_name) = &old_name {
            sections.push(remark(format!("moved from {old_name}")));
        }
        let [old_mode, mode] = self.pair.sides().map(mode_of);
        match &self.lines {
            Some((texts, ops)) => {
                let is_checked = true;
                sections
                    .extend((old_mode != mode).then_some(Section::FileMode { is_checked, mode }));
                let comparison = Comparison::with_ops(texts, ops.clone());
                sections.extend(ops.iter().map(|op| section(&comparison, op)));
            }
            None if self.pair.is_move() && old.before.source().is_some() => {}
            None => sections.push(remark(format!(
                "was {}, is {}",
                noun(&old.before),
                noun(&new.now)
            ))),
        }
        title += match (old.before.is_absent(), new.now.is_absent()) {
            _ if self.pair.has_changed_since() => "  (changed by something else too)",
            (true, _) => "  (new)",
            (_, true) => "  (deleted)",
            _ => "",
        };
        File {
            old_path: old_name.map(|name| PathBuf::from(name).into()),
            path: PathBuf::from(title).into(),
            file_mode: old_mode,
            sections,
        }
    }

    /// For a file of which only some is ticked. The ticks are in the order that `shown` gave them.
    pub fn put_picked(&self, file: &File, choice: &mut Choice) {
        let Pair { old, new } = self.pair;
        let mut keeps_mode = true;
        let mut ticks = Vec::new();
        for section in &file.sections {
            match section {
                Section::FileMode { is_checked, .. } => keeps_mode = *is_checked,
                Section::Changed { lines } => {
                    ticks.extend(lines.iter().map(|line| line.is_checked))
                }
                Section::Unchanged { .. } | Section::Binary { .. } => {}
            }
        }
        let mut ticks = ticks.into_iter();
        let mut is_kept = || ticks.next().unwrap_or(true);
        let stays = !self.pair.is_move() || is_kept();
        let path = if stays { &new.path } else { &old.path };
        let node = match &self.lines {
            None if is_kept() => new.now.clone(),
            None => old.before.clone(),
            Some((texts, ops)) => {
                let bytes = picked_text(&Comparison::with_ops(texts, ops.clone()), is_kept);
                let [before, now] = self.pair.sides();
                let side = if keeps_mode { now } else { before };
                let model = side.or(now).unwrap_or(&old.before);
                let mut node = Node::of(Body::File(Content::of_bytes(bytes)));
                node.attributes = model.attributes;
                node.attributes.modified = None;
                node.xattrs = model.xattrs.clone();
                node.now_at = new.now.now_at.clone();
                node.into()
            }
        };
        if *path != new.path {
            choice.put(&new.path, Node::default());
        }
        choice.put(path, node);
    }
}

fn section(comparison: &Comparison, op: &DiffOp) -> Section<'static> {
    let lines = comparison.lines(op);
    if let DiffOp::Equal { .. } = op {
        let lines = lines.map(|(_, line)| escaped(line).into()).collect();
        return Section::Unchanged { lines };
    }
    let changed = |(tag, line)| match tag {
        ChangeTag::Delete => changed_line(ChangeType::Removed, escaped(line)),
        _ => changed_line(ChangeType::Added, escaped(line)),
    };
    Section::Changed {
        lines: lines.map(changed).collect(),
    }
}

/// `is_kept` is asked once for each line that was added or removed.
fn picked_text(comparison: &Comparison, mut is_kept: impl FnMut() -> bool) -> Vec<u8> {
    let mut text = Vec::new();
    for (tag, line) in comparison.ops.iter().flat_map(|op| comparison.lines(op)) {
        if tag == ChangeTag::Equal || is_kept() == (tag == ChangeTag::Insert) {
            // What was the last line may have no end.
            if text.last().is_some_and(|last| *last != b'\n') {
                text.push(b'\n');
            }
            text.extend_from_slice(line);
        }
    }
    text
}
