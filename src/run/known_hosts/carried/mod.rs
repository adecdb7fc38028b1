//! Copies the user's instructions, skills, settings, rules and MCP servers into a wrapped host's
//! home, at each start. Nothing is ever copied back.

mod clean;
pub mod entry;
mod files;
mod source;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::clean::Cleaner;
use self::source::Source;
use super::KnownHost;
use super::document::{self, Document, about};
use super::home_files::HomeFiles;
use crate::config::Policy;
use crate::run::Environment;
use crate::util::escape::Escaped;

/// In the host's home. It has the format's version.
const RECORD: &str = ".grantfs-carried-1.json";

/// What a start has copied, so that the next can take away what the user has removed, and leave
/// what the host has added.
#[derive(Default, Deserialize, Serialize)]
struct Record {
    files: BTreeSet<PathBuf>,
    settings: BTreeMap<PathBuf, Value>,
}

/// Names what cannot work inside. Fails where a rule of the user's could be lost.
pub fn carry_over(
    host: &KnownHost,
    (home, project): (&Path, &Path),
    policy: &Policy,
    environment: &Environment,
) -> Result<(), String> {
    let Some(source) = Source::find(&host.user, policy.home.as_ref()) else {
        return Ok(());
    };
    let failed = |error: io::Error| {
        let (name, error) = (&host.name, error.to_string());
        let error = Escaped(error.as_bytes());
        format!("{name} is not started, since it could miss your own rules: {error}")
    };
    let home = HomeFiles::open(home).map_err(failed)?;
    host.settings.remove_outdated(&home.path).map_err(failed)?;
    let mut cleaner = Cleaner::new(&source, &home.path, policy, environment);
    update(&source, &home, project, policy, &mut cleaner).map_err(failed)?;
    for note in cleaner.notes {
        tracing::warn!("{}", Escaped(note.as_bytes()));
    }
    Ok(())
}

fn update(
    source: &Source,
    home: &HomeFiles,
    project: &Path,
    policy: &Policy,
    cleaner: &mut Cleaner,
) -> io::Result<()> {
    let stored = home.read(RECORD.as_ref()).unwrap_or_default();
    let before: Record = serde_json::from_slice(&stored).unwrap_or_default();
    let mut documents = read_settings(source, project, policy, cleaner)?;
    let mut now = Record {
        files: files::copy(source, home, policy, &mut cleaner.notes)?,
        settings: BTreeMap::new(),
    };
    for gone in before.files.difference(&now.files) {
        home.remove(gone);
    }
    for name in before.settings.keys() {
        documents.entry(name.clone()).or_default();
    }
    for (name, users) in documents {
        write_settings(source, home, &name, &users, before.settings.get(&name))?;
        if users.value != json!({}) {
            now.settings.insert(name, users.value);
        }
    }
    let is_unused = stored.is_empty() && now.files.is_empty() && now.settings.is_empty();
    if is_unused {
        return Ok(());
    }
    home.write(RECORD.as_ref(), &serde_json::to_vec(&now)?, false)
}

/// The user's settings as the host is to get them, by their names in its home.
fn read_settings(
    source: &Source,
    project: &Path,
    policy: &Policy,
    cleaner: &mut Cleaner,
) -> io::Result<BTreeMap<PathBuf, Document>> {
    let mut documents = BTreeMap::new();
    for settings in &source.user.settings {
        for (name, path) in source.settings(&settings.file)? {
            let read = source::resolve(&path, policy).and_then(|_| Document::read(&path));
            let mut document = read.map_err(|error| about(&path, error))?;
            document.keep_only(&settings.only, project);
            cleaner.clean(&path, &mut document.value);
            documents.insert(name, document);
        }
    }
    let switch = source.user.other_settings_off_by.as_ref();
    if switch
        .and_then(std::env::var_os)
        .is_some_and(|it| it == "1" || it.eq_ignore_ascii_case("true"))
    {
        return Ok(documents);
    }
    for name in &source.user.other_settings {
        let path = project.join(name);
        // The host reads this one itself, and says what is wrong with it.
        let Ok(mut document) = Document::read(&path) else {
            continue;
        };
        let written = document.value.clone();
        let twins = cleaner.look_over(&path, &mut document.value);
        for key in &source.user.rules {
            if let Some(file) = &source.user.ordered_rules_in
                && written[key] != document.value[key]
            {
                documents
                    .entry(file.into())
                    .or_default()
                    .append(&document, key);
            }
        }
        if let Some(first) = source.user.settings.first().filter(|_| twins != json!({})) {
            let users = documents.entry(first.file.clone().into()).or_default();
            document::overlay(&mut users.value, &twins, &source.user.rules, false);
        }
    }
    Ok(documents)
}

/// What the host has saved stays, unless the user's settings say otherwise.
fn write_settings(
    source: &Source,
    home: &HomeFiles,
    name: &Path,
    users: &Document,
    before: Option<&Value>,
) -> io::Result<()> {
    let mut settings = home.read_settings(name)?;
    if let Some(before) = before {
        document::subtract(&mut settings.value, before);
    }
    for setting in &source.user.never_kept {
        document::take(&mut settings.value, setting);
    }
    document::overlay(&mut settings.value, &users.value, &source.user.rules, false);
    if settings.value == json!({}) && users.value == json!({}) {
        home.remove(name);
        return Ok(());
    }
    settings.order_like(users, |key| source.twin(key));
    home.write(name, settings.text(name).as_bytes(), false)
}
