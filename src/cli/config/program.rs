//! The path by which a host can start grantfs after an upgrade, or once a cache is cleared.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use crate::config::Dirs;
use crate::state::private;

/// How the folders of npx, uvx, `pipx run`, pnpm and bunx begin. What they hold may go at any time.
const CACHES: [&str; 5] = ["_npx", ".cache", "archive-v", ".pnpm", "bunx-"];

pub fn lasting_path(dirs: &Dirs) -> io::Result<PathBuf> {
    let real = env::current_exe()?;
    // A link on the PATH is what an upgrade points at the new version.
    let folders = env::var_os("PATH").unwrap_or_default();
    let mut on_path = env::split_paths(&folders).map(|folder| folder.join("grantfs"));
    let leads_here = |path: &PathBuf| path.canonicalize().is_ok_and(|target| target == real);
    let link = on_path.find(|path| path.is_absolute() && !is_cached(path) && leads_here(path));
    if !is_cached(&real) {
        return Ok(link.unwrap_or(real));
    }
    // No grant reaches the state folder, so an agent cannot replace the copy.
    let folder = dirs.state.join("bin");
    private::create(&folder)?;
    let (copy, temp) = (folder.join("grantfs"), folder.join("grantfs.new"));
    fs::copy(&real, &temp)?;
    fs::rename(temp, &copy)?;
    tracing::info!(
        "this grantfs lies in a cache, so the host gets a copy, {}; no package manager upgrades \
         that copy, but repeating this command does",
        copy.display()
    );
    Ok(copy)
}

fn is_cached(path: &Path) -> bool {
    let moved = env::var_os("XDG_CACHE_HOME").and_then(|folder| fs::canonicalize(folder).ok());
    let mut names = path.iter().filter_map(|name| name.to_str());
    moved.is_some_and(|folder| path.starts_with(folder))
        || names.any(|name| CACHES.iter().any(|start| name.starts_with(start)))
}
