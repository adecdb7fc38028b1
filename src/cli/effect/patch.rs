//! Writes a patch in git's format, one file at a time.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::ZlibEncoder;
use sha1::{Digest, Sha1};
use sha2::Sha256;
use similar::ChangeTag;
use similar::udiff::UnifiedHunkHeader;

use super::lines::content_of;
use super::{Comparison, Pair, relative};
use crate::cli::pager::Pager;
use crate::policy::AbsPath;
use crate::state::hex;
use crate::undo::{Body, Content, Node};
use crate::util::escape::Escaped;

const CONTEXT: usize = 3;
const BASE85: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
const BYTES_PER_LINE: usize = 52;

/// How the repository names contents. Git checks the names in a binary patch.
#[derive(Clone, Copy)]
pub enum Hash {
    Sha1,
    Sha256,
}

impl Hash {
    fn blob_id(self, content: Option<&Content>) -> io::Result<String> {
        match self {
            Hash::Sha1 => blob_id::<Sha1>(content),
            Hash::Sha256 => blob_id::<Sha256>(content),
        }
    }
}

fn blob_id<D: Digest>(content: Option<&Content>) -> io::Result<String> {
    let Some(content) = content else {
        return Ok("00".repeat(<D as Digest>::output_size()));
    };
    let mut hasher = D::new_with_prefix(format!("blob {}\0", content.size));
    content.write_to(|block| {
        hasher.update(block);
        Ok(())
    })?;
    Ok(hex(&hasher.finalize()))
}

/// Git knows no more of a mode than this.
pub fn git_modes(sides: [Option<&Node>; 2]) -> [Option<u32>; 2] {
    let mode = |node: &Node| match node.body {
        Body::Link(_) => 0o120000,
        _ if node.attributes.mode & 0o100 != 0 => 0o100755,
        _ => 0o100644,
    };
    sides.map(|side| side.map(mode))
}

/// Paths are given relative to `folder`.
pub fn write(pair: Pair, folder: &AbsPath, hash: Hash, out: &mut Pager) -> io::Result<()> {
    let names = [pair.old, pair.new].map(|side| relative(&side.path, folder));
    match (pair.before(), pair.now()) {
        (Some(old), Some(new)) if old.content().is_some() != new.content().is_some() => {
            write_file(&names, [Some(old), None], hash, out)?;
            write_file(&names, [None, Some(new)], hash, out)
        }
        (old, new) => write_file(&names, [old, new], hash, out),
    }
}

/// As git quotes a name, but accents stay as they are.
fn quoted(prefix: &str, name: &[u8]) -> String {
    let shown = Escaped(name).to_string();
    if shown.as_bytes() == name && !shown.contains(['"', '\\']) && !shown.ends_with(' ') {
        return format!("{prefix}{shown}");
    }
    let escape = |byte: &u8| match byte {
        b'"' | b'\\' => format!("\\{}", char::from(*byte)),
        b' '..=b'~' => char::from(*byte).into(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{prefix}{}\"", String::from_iter(name.iter().map(escape)))
}

fn header([from, to]: &[Vec<u8>; 2], sides: [Option<&Node>; 2]) -> Vec<String> {
    let (old, new) = (quoted("a/", from), quoted("b/", to));
    let mut lines = vec![format!("diff --git {old} {new}")];
    match git_modes(sides) {
        [None, Some(new)] => lines.push(format!("new file mode {new:o}")),
        [Some(old), None] => lines.push(format!("deleted file mode {old:o}")),
        [Some(old), Some(new)] if old != new => {
            lines.extend([format!("old mode {old:o}"), format!("new mode {new:o}")])
        }
        _ => {}
    }
    if from != to {
        lines.push(format!("rename from {}", quoted("", from)));
        lines.push(format!("rename to {}", quoted("", to)));
    }
    lines
}

/// Nothing is written until both sides have been read once, so a failure leaves no half.
fn write_file(
    names: &[Vec<u8>; 2],
    sides: [Option<&Node>; 2],
    hash: Hash,
    out: &mut Pager,
) -> io::Result<()> {
    let mut lines = header(names, sides);
    // Without a new mode, some versions of git, such as 2.47, bring back a deleted link or script
    // as a plain file. GNU patch needs it to differ from the old one, so it is only the type.
    if let [Some(mode @ (0o120000 | 0o100755)), None] = git_modes(sides)
        && !out.is_terminal
    {
        lines.push(format!("new mode {:o}", mode & !0o777));
    }
    let contents = sides.map(content_of);
    let is_only_moved = sides[0]
        .and_then(Node::source)
        .is_some_and(|source| Some(source) == sides[1].and_then(Node::source));
    if is_only_moved || contents[0].equals(&contents[1]) {
        if lines.len() > 1 {
            lines.iter().for_each(|line| out.print_exact(line));
        }
        return Ok(());
    }
    let texts = Comparison::texts(sides)?;
    let contents = match &texts {
        Some(texts) => texts.clone().map(Content::of_bytes),
        None => contents,
    };
    let id = |index: usize| hash.blob_id(sides[index].and(Some(&contents[index])));
    let mut index = format!("index {}..{}", id(0)?, id(1)?);
    if let [Some(old), Some(new)] = git_modes(sides)
        && old == new
    {
        index += &format!(" {old:o}");
    }
    lines.push(index);
    let label = |index: usize, prefix| match sides[index] {
        Some(_) => quoted(prefix, &names[index]),
        None => "/dev/null".into(),
    };
    let (old, new) = (label(0, "a/"), label(1, "b/"));
    // The tab says where a name with a space ends.
    let end = |label: &str| if label.contains(' ') { "\t" } else { "" };
    match texts {
        Some(_) => lines.extend([
            format!("--- {old}{}", end(&old)),
            format!("+++ {new}{}", end(&new)),
        ]),
        None if out.is_terminal => lines.push(format!("Binary files {old} and {new} differ")),
        None => lines.push("GIT binary patch".into()),
    }
    lines.iter().for_each(|line| out.print_exact(line));
    match texts {
        Some(texts) => write_hunks(&Comparison::of(&texts), out),
        None if out.is_terminal => {}
        None => {
            write_literal(&contents[1], out)?;
            write_literal(&contents[0], out)?;
        }
    }
    Ok(())
}

fn write_hunks(comparison: &Comparison, out: &mut Pager) {
    for group in similar::group_diff_ops(comparison.ops.clone(), CONTEXT) {
        out.print_exact(UnifiedHunkHeader::new(&group).to_string());
        for (tag, line) in group.iter().flat_map(|op| comparison.lines(op)) {
            let mark = match tag {
                ChangeTag::Equal => b" ",
                ChangeTag::Delete => b"-",
                ChangeTag::Insert => b"+",
            };
            out.print_exact([mark, line.strip_suffix(b"\n").unwrap_or(line)].concat());
            if !line.ends_with(b"\n") {
                out.print_exact(b"\\ No newline at end of file");
            }
        }
    }
}

/// The whole file, deflated, in lines of base 85.
fn write_literal(content: &Content, out: &mut Pager) -> io::Result<()> {
    out.print_exact(format!("literal {}", content.size));
    let mut print = |bytes: &[u8]| {
        for chunk in bytes.chunks(BYTES_PER_LINE) {
            out.print_exact(base85_line(chunk));
        }
    };
    let mut deflater = ZlibEncoder::new(Vec::new(), Compression::fast());
    content.write_to(|block| {
        deflater.write_all(block)?;
        print(&std::mem::take(deflater.get_mut()));
        Ok(())
    })?;
    print(&deflater.finish()?);
    out.print_exact(b"");
    Ok(())
}

/// A letter for the length, from A to z, then five digits for each four bytes.
fn base85_line(bytes: &[u8]) -> Vec<u8> {
    let mut line = vec![BASE85[9 + bytes.len()]];
    for group in bytes.chunks(4) {
        let mut padded = [0; 4];
        padded[..group.len()].copy_from_slice(group);
        let number = u32::from_be_bytes(padded);
        let digit = |place| BASE85[(number / 85u32.pow(place) % 85) as usize];
        line.extend((0..5).rev().map(digit));
    }
    line
}
