//! Finds a program on the user's `PATH`, and behind pyenv's shims.

use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

const SYSTEM: &str = "system";

fn is_executable(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o111 != 0)
}

fn search_path() -> Vec<PathBuf> {
    let folders = std::env::var_os("PATH").unwrap_or("/usr/local/bin:/usr/bin:/bin".into());
    std::env::split_paths(&folders).collect()
}

pub fn which(name: &OsStr) -> Option<PathBuf> {
    let places = match name.as_encoded_bytes().contains(&b'/') {
        true => vec![PathBuf::from(name)],
        false => Vec::from_iter(search_path().iter().map(|folder| folder.join(name))),
    };
    let found = std::path::absolute(places.iter().find(|path| is_executable(path))?).ok()?;
    Some(behind_pyenv_shim(&found).unwrap_or(found))
}

/// A shim is a shell script that reads all over the home folder, so it cannot run in the sandbox.
fn behind_pyenv_shim(shim: &Path) -> Option<PathBuf> {
    let shims = shim.parent().filter(|folder| folder.ends_with("shims"))?;
    let (root, name) = (shims.parent()?, shim.file_name()?);
    let installed = [root.join("libexec/pyenv"), "/usr/bin/pyenv".into()];
    let pyenv = installed.into_iter().find(|path| is_executable(path))?;
    // pyenv takes 50 ms to answer, so it is asked only about a version that is not named in full.
    let Some(folders) = folders_of(&chosen_versions(root), root) else {
        return ask(&pyenv, root, name);
    };
    let mut programs = folders.iter().map(|folder| folder.join(name));
    programs.find(|program| program.is_absolute() && is_executable(program))
}

fn chosen_versions(root: &Path) -> Vec<String> {
    if let Ok(versions) = std::env::var("PYENV_VERSION")
        && !versions.is_empty()
    {
        return versions.split(':').map(String::from).collect();
    }
    let working = std::env::current_dir().unwrap_or_default();
    let local = working.ancestors().map(|it| it.join(".python-version"));
    let file = local.chain([root.join("version")]).find(|it| it.is_file());
    let text = std::fs::read_to_string(file.unwrap_or_default()).unwrap_or_default();
    let words = text.lines().filter_map(|it| it.split_whitespace().next());
    let versions = words.filter(|word| !word.starts_with('#'));
    versions.map(String::from).collect()
}

/// Where to look, in order. `None` unless each version is installed under exactly that name.
fn folders_of(versions: &[String], root: &Path) -> Option<Vec<PathBuf>> {
    let mut folders = Vec::new();
    for version in versions.iter().map(String::as_str).chain([SYSTEM]) {
        if version == SYSTEM {
            let users = search_path().into_iter();
            folders.extend(users.filter(|it| !it.ends_with("shims")));
            continue;
        }
        // An agent can write the project's `.python-version`.
        let is_name = !version.contains('/') && !version.starts_with('.');
        let bin = root.join("versions").join(version).join("bin");
        if !is_name || !bin.is_dir() {
            return None;
        }
        folders.push(bin);
    }
    Some(folders)
}

fn ask(pyenv: &Path, root: &Path, name: &OsStr) -> Option<PathBuf> {
    let mut command = Command::new(pyenv);
    command.arg("which").arg(name).env("PYENV_ROOT", root);
    let output = command.stdin(Stdio::null()).output().ok()?;
    let program = PathBuf::from(String::from_utf8(output.stdout).ok()?.trim_end());
    is_executable(&program).then_some(program)
}
