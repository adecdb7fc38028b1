//! Our part of a JSON file of settings in a host's home.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use jsonc_parser::cst::CstRootNode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::home_files::HomeFiles;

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

    fn update(&self, home: &Path, change: impl FnOnce(&mut Value)) -> io::Result<()> {
        let (home, name) = (HomeFiles::open(home)?, Path::new(&self.file));
        let mut settings = home.read_settings(name)?;
        let before = settings.value.clone();
        change(&mut settings.value);
        if settings.value != before {
            home.write(name, settings.text(name).as_bytes(), false)?;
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
