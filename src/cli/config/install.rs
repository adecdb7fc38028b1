//! Merges our entry into a host's own file, and keeps the rest of that file as it is.

use std::error::Error;
use std::fmt::Display;
use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
use serde_json::Value;
use toml_edit::{DocumentMut, Item, Table, TableLike};

use super::changes;
use crate::policy::path::temp_name;
use crate::state::private;
use crate::util::random_u64;

/// Hosts take comments and trailing commas, and none of the library's other liberties.
const DIALECT: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};
const BOM: &str = "\u{feff}";
/// Keys of our entry whose value the user may choose.
const DEFAULTS: [&str; 3] = ["alwaysLoad", "omit_tools_from", "tool_timeout_sec"];

/// `ours` is a whole file in the same format, with our entry under the key `servers`. The old file
/// is kept in the folder `backups`. Returns what was done, for the user.
pub fn install(named: &Path, ours: &str, servers: &str, backups: &Path) -> Result<String, String> {
    let shown = named.display();
    let left_alone = |why: &dyn Display| {
        format!(
            "{shown} was left as it is: {why}\ncorrect it, or leave out --install and add the entry yourself"
        )
    };
    // A dotfile manager's link stays a link.
    let (path, old) = match named.symlink_metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => (named.into(), None),
        _ => read(named).map_err(|error| left_alone(&error))?,
    };
    let whole = old.as_deref().unwrap_or_default();
    let text = whole.strip_prefix(BOM).unwrap_or(whole);
    let is_toml = named.extension().is_some_and(|ending| ending == "toml");
    let merged = match is_toml {
        true => merge_toml(text, ours),
        false => merge_json(text, ours),
    };
    let merged = merged.map_err(|error| left_alone(&error))?;
    let new = whole[..whole.len() - text.len()].to_owned() + &merged;
    if new == whole {
        return Ok(format!("{shown} has this entry already"));
    }
    let Some(old) = &old else {
        create(&path, &new).map_err(|error| format!("cannot write {shown}: {error}"))?;
        return Ok(format!("wrote {shown}"));
    };
    // A file that the user has made read-only is not replaced.
    let opened = File::options().write(true).open(&path);
    let metadata = opened
        .and_then(|file| file.metadata())
        .map_err(|error| left_alone(&error))?;
    let folder = backups.display();
    let backup = back_up(named, old, backups)
        .map_err(|error| left_alone(&format!("no backup can be made in {folder}: {error}")))?;
    replace(&path, &new, &metadata).map_err(|error| left_alone(&error))?;
    let backup = backup.display();
    let changes = changes::describe(&parse(text, is_toml), &parse(&merged, is_toml), servers);
    Ok(format!(
        "{changes}updated {shown}; the old file is {backup}"
    ))
}

fn parse(text: &str, is_toml: bool) -> Value {
    if is_toml {
        return toml::from_str(text).unwrap_or_default();
    }
    let root = CstRootNode::parse(text, &DIALECT).ok();
    root.and_then(|root| root.to_serde_value())
        .unwrap_or_default()
}

fn read(named: &Path) -> io::Result<(PathBuf, Option<String>)> {
    let path = named.canonicalize()?;
    if !path.is_file() {
        return Err(io::Error::other("it is not a file"));
    }
    let text = fs::read_to_string(&path)?;
    Ok((path, Some(text)))
}

fn create(path: &Path, text: &str) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    File::create_new(path)?.write_all(text.as_bytes())
}

/// A host's file may hold other servers' tokens, so a copy starts out private.
fn write_private(path: &Path, text: &str) -> io::Result<File> {
    let mut options = File::options();
    let mut file = options
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    Ok(file)
}

/// Returns the backup's path.
fn back_up(named: &Path, old: &str, folder: &Path) -> io::Result<PathBuf> {
    private::create(folder)?;
    let stem = folder.join(named.file_name().unwrap_or_default());
    let mut names = (1..).map(|number| stem.with_added_extension(format!("bak{number}")));
    let free = names
        .find(|name| name.symlink_metadata().is_err())
        .unwrap_or_default();
    write_private(&free, old)?;
    Ok(free)
}

fn replace(path: &Path, text: &str, old: &Metadata) -> io::Result<()> {
    // No grant reaches a file of such a name.
    let temp = path.with_file_name(temp_name(random_u64()));
    let replaced = write_private(&temp, text).and_then(|file| {
        if fchown(&file, Some(old.uid()), Some(old.gid())).is_ok() {
            file.set_permissions(old.permissions())?;
        }
        fs::rename(&temp, path)
    });
    replaced.inspect_err(|_| drop(fs::remove_file(&temp)))
}

fn merge_json(text: &str, ours: &str) -> Result<String, Box<dyn Error>> {
    if text.trim().is_empty() {
        return Ok(format!("{ours}\n"));
    }
    let root = CstRootNode::parse(text, &DIALECT)?;
    let top = root
        .object_value_or_create()
        .ok_or("it does not hold an object")?;
    merge_object(&top, &serde_json::from_str(ours)?)?;
    Ok(root.to_string())
}

/// Keys that the user has added to our entry stay.
fn merge_object(object: &CstObject, ours: &Value) -> Result<(), String> {
    for (key, value) in ours.as_object().into_iter().flatten() {
        let properties = object.properties().into_iter();
        let mut same = properties.filter(|each| each.decoded_name().as_ref() == Some(key));
        match (same.next(), same.next()) {
            (None, _) => drop(object.append(key, input(value))),
            (Some(_), Some(_)) => return Err(format!("it has {key:?} twice")),
            (Some(_), None) if DEFAULTS.contains(&key.as_str()) => {}
            (Some(theirs), None) if value.is_object() => {
                let inner = theirs
                    .object_value()
                    .ok_or(format!("its {key:?} is not an object"))?;
                merge_object(&inner, value)?;
            }
            (Some(theirs), None) if theirs.to_serde_value().as_ref() == Some(value) => {}
            (Some(theirs), None) => theirs.set_value(input(value)),
        }
    }
    Ok(())
}

/// An entry has only objects, arrays, booleans and strings.
fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Object(pairs) => {
            let pairs = pairs.iter().map(|(key, value)| (key.clone(), input(value)));
            CstInputValue::Object(pairs.collect())
        }
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Bool(is_on) => CstInputValue::Bool(*is_on),
        other => other.as_str().unwrap_or_default().into(),
    }
}

fn merge_toml(text: &str, ours: &str) -> Result<String, Box<dyn Error>> {
    let mut document: DocumentMut = text.parse()?;
    let ours: DocumentMut = ours.parse()?;
    merge_table(document.as_table_mut(), ours.as_table())?;
    // The library writes LF.
    let merged = document.to_string();
    Ok(match text.contains("\r\n") {
        true => merged.replace("\r\n", "\n").replace('\n', "\r\n"),
        false => merged,
    })
}

fn merge_table(table: &mut dyn TableLike, ours: &Table) -> Result<(), String> {
    for (key, item) in ours {
        match (item, table.get_mut(key)) {
            (Item::Table(inner), theirs) => {
                if theirs.is_none() {
                    // Ours carries its place in another document.
                    let mut new = Table::new();
                    new.set_implicit(true);
                    table.insert(key, new.into());
                }
                let theirs = table.get_mut(key).and_then(Item::as_table_like_mut);
                merge_table(theirs.ok_or(format!("its {key} is not a table"))?, inner)?;
            }
            (_, Some(_)) if DEFAULTS.contains(&key) => {}
            (Item::Value(value), Some(Item::Value(theirs))) => {
                let comments = theirs.decor().clone();
                *theirs = value.clone();
                *theirs.decor_mut() = comments;
            }
            _ => drop(table.insert(key, item.clone())),
        }
    }
    Ok(())
}
