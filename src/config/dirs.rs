//! Where grantfs keeps its own files.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};

use crate::policy::path::AbsPath;

/// The user's home folder, and grantfs's own folders.
#[derive(Clone, Debug)]
pub struct Dirs {
    pub home: Option<AbsPath>,
    pub state: PathBuf,
    pub config: PathBuf,
    /// Where a session may have put its socket, best first. Hosts often start us without
    /// `XDG_RUNTIME_DIR`.
    pub runtime: Vec<PathBuf>,
}

pub const SYSTEM_FOLDER: &str = "/etc/grantfs";
const DEFAULT_STATE: &str = ".local/state";
const DEFAULT_CONFIG: &str = ".config";

fn from_environment(variable: &str) -> Option<PathBuf> {
    env::var_os(variable)
        .map(PathBuf::from)
        .filter(|path| path.is_absolute())
}

impl Dirs {
    pub fn find() -> Result<Dirs, String> {
        let home = env::home_dir().filter(|path| path.is_absolute());
        let base = |variable: &str, default: &str| {
            let base =
                from_environment(variable).or_else(|| home.as_ref().map(|home| home.join(default)));
            let missing = || format!("there is no home folder; set HOME or {variable}");
            base.map(|base| base.join("grantfs")).ok_or_else(missing)
        };
        let uid = rustix::process::geteuid().as_raw();
        let mut runtime =
            Vec::from_iter(from_environment("XDG_RUNTIME_DIR").map(|base| base.join("grantfs")));
        runtime.push(format!("/run/user/{uid}/grantfs").into());
        runtime.push(format!("/tmp/grantfs-{uid}").into());
        runtime.dedup();
        Ok(Dirs {
            state: base("XDG_STATE_HOME", DEFAULT_STATE)?,
            config: base("XDG_CONFIG_HOME", DEFAULT_CONFIG)?,
            home: home.as_deref().map(AbsPath::from_path),
            runtime,
        })
    }

    /// Every folder that this or another session of the user may use, as spelled and as it really
    /// is.
    pub fn own_folders(&self) -> Vec<AbsPath> {
        let mut folders = BTreeSet::from_iter(self.runtime.clone());
        folders.extend([
            self.state.clone(),
            self.config.clone(),
            SYSTEM_FOLDER.into(),
        ]);
        if let Some(home) = &self.home {
            for base in [DEFAULT_STATE, DEFAULT_CONFIG] {
                folders.insert(home.as_path().join(base).join("grantfs"));
            }
        }
        let mut all = Vec::from_iter(folders.iter().flat_map(|path| both_spellings(path)));
        all.dedup();
        all
    }
}

/// Resolves the links in `path`, which is absolute, dangling ones too.
pub fn real(path: &Path) -> AbsPath {
    crate::links::trace(path)
        .pop()
        .unwrap_or_else(|| AbsPath::from_path(path))
}

pub(super) fn both_spellings(path: &Path) -> [AbsPath; 2] {
    [AbsPath::from_path(path), real(path)]
}
