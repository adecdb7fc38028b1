//! Our part of a JSON file of settings in a host's home.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::path::Path;

use jsonc_parser::cst::CstRootNode;
use rustix::io::Errno;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::config::dirs;
use crate::run::folder;
use crate::run::handle::open_real;
use crate::sandbox::pinned::{How, open_unpinned};

pub const MAX_SETTINGS_BYTES: u64 = 32 << 20;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    file: String,
    /// Merged over the file at each start.
    forced: Option<Value>,
    /// What earlier releases stored there, by JSON pointer.
    outdated: BTreeMap<String, Value>,
}

impl Settings {
    pub fn write(&self, home: &Path, defaults: Option<&Value>) -> io::Result<()> {
        if self.forced.is_none() && defaults.is_none() {
            return Ok(());
        }
        self.update(home, |settings| {
            let stored = std::mem::replace(settings, defaults.cloned().unwrap_or(json!({})));
            merge(settings, stored);
            merge(settings, self.forced.clone().unwrap_or(json!({})));
        })
    }

    /// Call it before the user's own settings are added, which may say the same.
    pub fn remove_outdated(&self, home: &Path) -> io::Result<()> {
        for (pointer, old) in &self.outdated {
            let (parent, key) = pointer.rsplit_once('/').unwrap_or_default();
            self.update(home, |settings| {
                if let Some(Value::Object(table)) = settings.pointer_mut(parent)
                    && table.get(key) == Some(old)
                {
                    table.remove(key);
                }
            })?;
        }
        Ok(())
    }

    /// The host may have left anything in its home, so no link there is followed.
    fn update(&self, home: &Path, change: impl FnOnce(&mut Value)) -> io::Result<()> {
        let mut folder = open_real(&dirs::real(home))?;
        let mut file = self.file.as_str();
        while let Some((name, rest)) = file.split_once('/') {
            folder = match rustix::fs::mkdirat(&folder, name, 0o777.into()) {
                Ok(()) | Err(Errno::EXIST) => folder::open_own(&folder, name.as_bytes())?,
                Err(errno) => return Err(errno.into()),
            };
            file = rest;
        }
        let open = |how| open_unpinned(folder.as_fd(), file.as_bytes(), how).map(File::from);
        let mut before = json!({});
        if let Ok(file) = open(How::Read) {
            let mut bytes = Vec::new();
            file.take(MAX_SETTINGS_BYTES).read_to_end(&mut bytes)?;
            before = parse_json(&bytes).map_err(|error| {
                let path = home.join(&self.file);
                io::Error::other(format!("correct or remove {}: {error}", path.display()))
            })?;
        }
        let mut settings = before.clone();
        change(&mut settings);
        if settings != before {
            folder::remove(&folder, file.as_bytes())?;
            writeln!(open(How::Private)?, "{settings:#}")?;
        }
        Ok(())
    }
}

/// It may have comments and a BOM, or be empty.
pub fn parse_json(bytes: &[u8]) -> Result<Value, String> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let root = CstRootNode::parse(&text, &Default::default()).map_err(|it| it.to_string())?;
    match root.to_serde_value() {
        None => Ok(json!({})),
        Some(table @ Value::Object(_)) => Ok(table),
        Some(_) => Err("it is not a JSON object".into()),
    }
}

pub fn merge(settings: &mut Value, ours: Value) {
    match (settings, ours) {
        (Value::Object(settings), Value::Object(ours)) => {
            for (key, value) in ours {
                merge(settings.entry(key).or_insert(Value::Null), value);
            }
        }
        (settings, ours) => *settings = ours,
    }
}
