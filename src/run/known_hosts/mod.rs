//! The hosts that have a file in `files/`.

pub mod carried;
pub mod codex;
mod document;
mod file;
pub mod flags;
mod home_files;
pub mod keys;
pub mod model;
mod settings;
pub mod variables;

use std::ffi::OsString;
use std::path::Path;
use std::sync::LazyLock;

pub use file::{KnownHost, ModelService, Owner};
use settings::{MAX_SETTINGS_BYTES, merge};

/// Each host's name, and the text of its file.
const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/known_hosts.rs"));

pub fn all() -> &'static [KnownHost] {
    static HOSTS: LazyLock<Vec<KnownHost>> = LazyLock::new(|| FILES.iter().map(parse).collect());
    &HOSTS
}

fn parse(&(name, text): &(&'static str, &str)) -> KnownHost {
    match toml::from_str(text) {
        Ok(host) => KnownHost { name, ..host },
        Err(error) => panic!("{name}.toml: {error}"),
    }
}

/// The host, and how many words of `command` name it: a program, or an interpreter and a script.
pub fn recognise(command: &[OsString]) -> Option<(&'static KnownHost, usize)> {
    command.iter().take(2).zip(1..).find_map(|(word, count)| {
        let is_program = count == 1 || Path::new(&command[0]).ends_with("node");
        let name = Path::new(word).file_stem().filter(|_| is_program)?;
        Some((all().iter().find(|host| name == host.name)?, count))
    })
}
