//! uv's settings. A tree gets them as the system's, so that the project's own still win.

use toml::{Table, Value};

use super::reader::{Reader, variable};
use super::tables;

const KEPT: &str = "index index-url extra-index-url no-index index-strategy allow-insecure-host \
                    native-tls system-certs exclude-newer no-build pip";
const KEPT_OF_INDEX: &str = "name url default explicit format";
const DEFAULT_VARIABLES: [&str; 2] = ["UV_DEFAULT_INDEX", "UV_INDEX_URL"];
const EXTRA_VARIABLES: [&str; 2] = ["UV_INDEX", "UV_EXTRA_INDEX_URL"];
const KEPT_VARIABLES: &str = "UV_INDEX_STRATEGY UV_INSECURE_HOST UV_NATIVE_TLS UV_SYSTEM_CERTS \
                              UV_EXCLUDE_NEWER UV_NO_BUILD";

/// The user's and the system's. The first value wins, and lists are joined.
fn from_files(reader: &mut Reader) -> Table {
    if let Some(file) = variable("UV_CONFIG_FILE") {
        return tables::read(reader, file.as_ref());
    }
    if variable("UV_NO_CONFIG").is_some_and(|it| it != "0" && it != "false") {
        return Table::new();
    }
    let users = reader.path_in("XDG_CONFIG_HOME", "~/.config");
    let mut settings = tables::read(reader, &users.join("uv/uv.toml"));
    let systems = reader.in_system_folders("uv/uv.toml");
    let system = systems.into_iter().find(|file| file.is_file());
    for (key, value) in tables::read(reader, &system.unwrap_or("/etc/uv/uv.toml".into())) {
        match (settings.get_mut(&key), value) {
            (Some(Value::Array(first)), Value::Array(more)) => first.extend(more),
            (Some(_), _) => {}
            (None, value) => drop(settings.insert(key, value)),
        }
    }
    settings
}

/// Returns whether something takes PyPI's place.
fn clean(reader: &mut Reader, settings: &mut Table) -> bool {
    let is_on = |table: &Table, key| table.get(key).and_then(Value::as_bool) == Some(true);
    tables::keep(settings, KEPT);
    tables::clean(reader, "uv", settings, "index-url");
    tables::clean(reader, "uv", settings, "extra-index-url");
    let mut has_default = settings.contains_key("index-url") || is_on(settings, "no-index");
    if let Some(Value::Array(indexes)) = settings.remove("index") {
        let mut kept = Vec::new();
        for mut index in indexes.iter().filter_map(Value::as_table).cloned() {
            tables::keep(&mut index, KEPT_OF_INDEX);
            tables::clean(reader, "uv", &mut index, "url");
            has_default |= is_on(&index, "default");
            kept.push(index);
        }
        settings.insert("index".into(), kept.into());
    }
    // This part holds only for `uv pip`.
    if let Some(Value::Table(mut pip)) = settings.remove("pip") {
        clean(reader, &mut pip);
        settings.insert("pip".into(), pip.into());
    }
    has_default
}

pub fn read(reader: &mut Reader) {
    let mut settings = from_files(reader);
    let mut has_default = clean(reader, &mut settings);
    for name in DEFAULT_VARIABLES.into_iter().chain(EXTRA_VARIABLES) {
        if let Some(list) = variable(name) {
            let told = reader.registries(name, &list);
            reader.set(name, told);
            has_default |= DEFAULT_VARIABLES.contains(&name);
        }
    }
    for name in KEPT_VARIABLES.split_whitespace() {
        if let Some(value) = variable(name) {
            reader.set(name, value);
        }
    }
    // uv does not read pip's settings, so it goes to PyPI even where pip has a mirror.
    if !has_default && reader.program("uv").is_some() {
        reader.add_public("pypi.org");
    }
    // No hard link crosses a grant's edge, and uv would warn of that.
    reader.set("UV_LINK_MODE", "copy".into());
    let text = tables::text(&settings);
    reader.found.files.push(("uv", "uv.toml", text));
}
