//! pip's settings. A virtual environment's `pip.conf` is the project's, so it is not read.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::reader::{Reader, variable};

/// Those that `pip install` reads. The later wins.
const SECTIONS: [&str; 2] = ["global", "install"];
const KEYS: &str = "index-url extra-index-url find-links cert no-index trusted-host \
                    only-binary require-hashes require-virtualenv disable-pip-version-check";

/// By section and key.
type Settings = BTreeMap<(String, String), String>;

fn parse(text: &str, settings: &mut Settings) {
    let mut section = "";
    // A line that is indented further continues this key's value.
    let mut last: Option<(usize, (String, String))> = None;
    for line in text.split(['\r', '\n']) {
        let indent = line.len() - line.trim_start().len();
        let line = line.trim();
        if line.is_empty() || line.starts_with(['#', ';']) {
            continue;
        }
        if let Some((_, key)) = last.as_ref().filter(|(above, _)| indent > *above) {
            settings.entry(key.clone()).or_default().extend([" ", line]);
        } else if let Some((name, _)) = line.strip_prefix('[').and_then(|it| it.split_once(']')) {
            (section, last) = (name, None);
        } else if let Some((key, value)) = line.split_once(['=', ':']) {
            let key = key.trim().trim_start_matches("--").to_lowercase();
            let key = (section.to_owned(), key.replace('_', "-"));
            settings.insert(key.clone(), value.into());
            last = Some((indent, key));
        }
    }
}

/// The later wins.
fn files(reader: &Reader) -> Vec<PathBuf> {
    let named = variable("PIP_CONFIG_FILE").map(PathBuf::from);
    if named.as_ref().is_some_and(|file| file == "/dev/null") {
        return Vec::new();
    }
    let mut files = reader.in_system_folders("pip/pip.conf");
    files.push("/etc/pip.conf".into());
    match named.filter(|file| file.exists()) {
        Some(file) => files.push(file),
        None => {
            let config = reader.path_in("XDG_CONFIG_HOME", "~/.config");
            files.extend([reader.path("~/.pip/pip.conf"), config.join("pip/pip.conf")]);
        }
    }
    files
}

pub fn read(reader: &mut Reader) {
    let mut settings = Settings::new();
    for file in files(reader) {
        parse(&reader.text(&file).unwrap_or_default(), &mut settings);
    }
    let mut uses_pypi = true;
    for key in KEYS.split_whitespace() {
        let name = format!("PIP_{}", key.to_uppercase().replace('-', "_"));
        let in_files = SECTIONS.map(|section| settings.remove(&(section.into(), key.into())));
        let values = in_files.into_iter().chain([variable(&name)]).flatten();
        let Some(value) = values.rev().find(|value| !value.trim().is_empty()) else {
            continue;
        };
        let (setting, value) = (format!("pip's {key}"), value.trim());
        let told = match key {
            "index-url" => {
                uses_pypi = false;
                reader.registry(&setting, value)
            }
            "extra-index-url" => reader.registries(&setting, value),
            // A tree could not read a folder of wheels.
            "find-links" => {
                let urls = value.split_whitespace().filter(|it| it.starts_with("http"));
                reader.registries(&setting, &Vec::from_iter(urls).join(" "))
            }
            "cert" => {
                reader.trust("PIP_CERT", value);
                continue;
            }
            _ => value.into(),
        };
        let is_yes = matches!(&*value.to_lowercase(), "1" | "true" | "yes" | "on");
        uses_pypi &= !(key == "no-index" && is_yes);
        if !told.is_empty() {
            reader.set(&name, told);
        }
    }
    if uses_pypi {
        reader.add_public("pypi.org");
    }
}
