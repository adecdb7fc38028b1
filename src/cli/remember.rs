//! `approve --always`: adds a host to its project's profile.

use std::error::Error;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use toml_edit::{Array, DocumentMut, Item, Value};

use crate::config::values::Wanted;
use crate::config::{Dirs, remembered};
use crate::coordinator::control::Controller;
use crate::policy::AbsPath;
use crate::policy::hosts::HostPattern;
use crate::state::private;
use crate::util::escape::Escaped;

pub struct Remembering {
    host: HostPattern,
    project: AbsPath,
    file: PathBuf,
}

impl Remembering {
    /// Looks the question up, and refuses early what could not be remembered.
    pub fn of(id: &str, dirs: &Dirs) -> Result<Remembering, String> {
        let session = Controller::new(dirs).status(id)?;
        let shown = Escaped(id);
        let Some(question) = session.pending.iter().find(|question| question.id == id) else {
            return Err(format!(
                "{shown} is not waiting; `grantfs status` lists the requests that are"
            ));
        };
        let Some(host) = &question.host else {
            return Err(format!(
                "--always remembers only hosts, and {shown} is not about one; leave it out"
            ));
        };
        let Some(project) = session.project else {
            return Err(
                "that session has no project to remember a host for, since it has no folder or is \
                 a gateway user's; leave out --always, and add the host to its profile's `net`"
                    .into(),
            );
        };
        let file = remembered::file_of(&project, dirs);
        remembered::check_unlinked(&file)?;
        remembered::read(&file)?;
        Ok(Remembering {
            host: HostPattern::parse(host)?,
            project,
            file,
        })
    }

    /// Returns a line for the user.
    pub fn save(&self) -> Result<String, String> {
        let Remembering { host, project, .. } = self;
        let file = AbsPath::from_path(&self.file);
        match self.add() {
            Ok(()) => Ok(format!(
                "remembered {host} for {project} in {file}; remove it there to be asked again"
            )),
            Err(why) => Err(format!(
                "{host} is granted for this session only, since {file} cannot be written: {why}"
            )),
        }
    }

    fn add(&self) -> Result<(), Box<dyn Error>> {
        let folder = self.file.parent().unwrap_or(&self.file);
        private::create(folder)?;
        // Otherwise two approvals at once would lose one of the hosts.
        let folder = File::open(folder)?;
        folder.lock()?;
        let old = remembered::bytes(&self.file)?;
        if remembered::parse(&old, &self.file)?.contains(&Wanted::Host(self.host.clone())) {
            return Ok(());
        }
        let text = match old.is_empty() {
            true => format!(
                "# The hosts that `grantfs approve --always` has remembered for {}\nversion = {}\n",
                self.project,
                remembered::FORMAT_VERSION
            ),
            false => String::from_utf8(old).map_err(|_| "save it as UTF-8")?,
        };
        replace(&self.file, &with_host(&text, &self.host)?)?;
        Ok(folder.sync_all()?)
    }
}

/// Keeps the user's comments.
fn with_host(text: &str, host: &HostPattern) -> Result<String, toml_edit::TomlError> {
    let mut document: DocumentMut = text.parse()?;
    let mut hosts = match document.get("net").and_then(Item::as_value) {
        Some(Value::Array(hosts)) => hosts.clone(),
        only => Array::from_iter(only.and_then(Value::as_str)),
    };
    // A comment after the last entry stays with that entry.
    let before = hosts.trailing().as_str().unwrap_or_default().trim_end();
    let entry = Value::from(host.to_string()).decorated(format!("{before}\n  "), "");
    hosts.push_formatted(entry);
    hosts.set_trailing_comma(true);
    hosts.set_trailing("\n");
    if let Some(old) = document.get("net").and_then(Item::as_value) {
        *hosts.decor_mut() = old.decor().clone();
    }
    document["net"] = Item::Value(hosts.into());
    Ok(document.to_string())
}

/// A session that starts meanwhile reads the old file or the new one.
fn replace(file: &Path, text: &str) -> io::Result<()> {
    let temp = file.with_extension("new");
    let _ = fs::remove_file(&temp);
    let mut new = private::appending().create_new(true).open(&temp)?;
    new.write_all(text.as_bytes())?;
    new.sync_all()?;
    fs::rename(&temp, file)
}
