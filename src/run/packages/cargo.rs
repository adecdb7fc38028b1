//! cargo's settings in its home. Those in the folders above a project are not read, since a
//! repository may hold them.

use std::path::Path;

use toml::{Table, Value};
use url::Url;

use super::reader::{Reader, variable, variables};
use super::tables;
use crate::config::Policy;
use crate::credentials;
use crate::policy::hosts::Endpoint;

const CRATES_IO: &str = "crates-io";
/// These decide how a project is built.
const KEPT: &str = "alias build profile resolver target";

/// The tables in `section`, each with only the keys `kept`, and the URL at `url_key` cleaned.
fn named(reader: &mut Reader, section: Option<Value>, kept: &str, url_key: &str) -> Table {
    let mut cleaned = Table::new();
    let Some(Value::Table(section)) = section else {
        return cleaned;
    };
    for (name, value) in section {
        // A git source is a dependency, not a registry.
        if let Value::Table(mut table) = value
            && !table.contains_key("git")
        {
            tables::keep(&mut table, kept);
            tables::clean(reader, "cargo", &mut table, url_key);
            cleaned.insert(name, table.into());
        }
    }
    cleaned
}

/// Follows the replacements of crates.io. `None` if they end at a folder, or never.
fn crates_index(reader: &mut Reader, sources: &Table, registries: &Table) -> Option<Endpoint> {
    let mut name = CRATES_IO;
    for _ in 0..sources.len() {
        let next = sources.get(name).and_then(|it| it.get("replace-with"));
        name = next.and_then(Value::as_str).unwrap_or(name);
    }
    if name == CRATES_IO {
        return Some(reader.add_public("index.crates.io"));
    }
    let as_source = sources.get(name).and_then(|it| it.get("registry"));
    let index = as_source.or(registries.get(name).and_then(|it| it.get("index")));
    let url = Url::parse(index?.as_str()?.trim_start_matches("sparse+")).ok()?;
    Endpoint::of_url(&url).ok()
}

/// From each `CARGO_REGISTRIES_NAME_INDEX`.
fn add_variables(reader: &mut Reader, registries: &mut Table) {
    for (variable, url) in variables() {
        let rest = variable.strip_prefix("CARGO_REGISTRIES_");
        let Some(name) = rest.and_then(|rest| rest.strip_suffix("_INDEX")) else {
            continue;
        };
        let told = reader.registry(&variable, &url);
        let registry = Table::from_iter([("index".into(), told.as_str().into())]);
        registries.insert(name.to_lowercase().replace('_', "-"), registry.into());
        reader.set(&variable, told);
    }
}

/// Leaves only what holds no secret.
fn clean(reader: &mut Reader, settings: &mut Table) {
    let kept = "replace-with registry directory local-registry";
    let sources = named(reader, settings.remove("source"), kept, "registry");
    let mut registries = named(reader, settings.remove("registries"), "index", "index");
    add_variables(reader, &mut registries);
    reader.found.crates = crates_index(reader, &sources, &registries);
    tables::keep(settings, KEPT);
    if credentials::blank(tables::text(settings).as_bytes()).is_some() {
        settings.clear();
    }
    settings.insert("source".into(), sources.into());
    settings.insert("registries".into(), registries.into());
}

/// What a tree reads in place of the user's `file`.
pub fn stand_in(policy: &Policy, file: &Path) -> String {
    let mut reader = Reader::new(policy);
    let mut settings = tables::read(&mut reader, file);
    clean(&mut reader, &mut settings);
    tables::text(&settings)
}

pub fn read(reader: &mut Reader) {
    let home = reader.path_in("CARGO_HOME", "~/.cargo");
    let old = Some(home.join("config")).filter(|file| file.is_file());
    let mut settings = tables::read(reader, &old.unwrap_or(home.join("config.toml")));
    let certificates = settings.get("http").and_then(|http| http.get("cainfo"));
    if let Some(file) = certificates.and_then(Value::as_str)
        && variable("CARGO_HTTP_CAINFO").is_none()
    {
        let file = home.with_file_name("").join(file);
        reader.trust("CARGO_HTTP_CAINFO", &file.to_string_lossy());
    }
    clean(reader, &mut settings);
    // Above a project cargo finds the file by itself, and would have each list twice.
    let project = reader.policy.hosts.project.as_ref();
    let is_above = project.is_some_and(|it| it.as_path().starts_with(home.with_file_name("")));
    if is_above && home.ends_with(".cargo") {
        tables::keep(&mut settings, "source registries");
    }
    let text = tables::text(&settings);
    reader.found.files.push(("cargo", "config.toml", text));
}
