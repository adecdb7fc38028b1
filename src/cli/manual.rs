//! What is made from the commands' own definitions: completions and manual pages.

use std::path::Path;

use clap_complete::Shell;

use super::output::print;
use super::{Stop, described};

pub fn completions(shell: Shell) -> Result<(), Stop> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut described(), "grantfs", &mut script);
    print(String::from_utf8_lossy(&script).trim_end());
    Ok(())
}

pub fn pages(folder: &Path) -> Result<(), Stop> {
    let written = std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(described(), folder));
    Ok(written.map_err(|error| format!("cannot write to {}: {error}", folder.display()))?)
}
