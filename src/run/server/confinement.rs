//! What a local server is confined to.

use std::path::{Path, PathBuf};

use rustix::process::Pid;

use crate::policy::AbsPath;
use crate::sandbox::profile::{Access, SERVER, SandboxProfile, Tags};
use crate::sandbox::{SandboxSpec, SealError, SealStep, support};

pub struct ServerConfinement {
    /// Its runtime, and what the user added.
    pub readable: Vec<PathBuf>,
    pub writable: Vec<AbsPath>,
    /// The home folder and the grants, which a system folder such as `/usr` may hold.
    pub private: Vec<AbsPath>,
    pub network: bool,
}

pub type Rule = (PathBuf, Access);

/// Rules that allow `path`, except for the private paths in it.
pub fn around(path: &Path, rights: Access, private: &[AbsPath]) -> Vec<Rule> {
    let Ok(real) = path.canonicalize() else {
        return Vec::new();
    };
    let folder = AbsPath::from_path(&real);
    if private.contains(&folder) {
        return Vec::new();
    }
    if !private.iter().any(|kept| folder.covers(kept)) {
        return vec![(real, rights)];
    }
    let entries = real.read_dir().into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()))
        .flat_map(|entry| around(&entry.path(), rights, private))
        .collect()
}

/// Rules for the paths that the profile itself names, except for the private paths in them.
pub fn system(profile: &SandboxProfile, tags: Tags, private: &[AbsPath]) -> Vec<Rule> {
    let mut rules = Vec::new();
    for rule in profile.landlock {
        for path in rule.paths.iter().filter(|_| rule.when.holds(tags)) {
            rules.extend(around(path.as_ref(), rule.flags(), private));
        }
    }
    rules
}

/// Those that hold for any program here, by its flags and this kernel.
pub fn tags(network: bool) -> Result<Tags, SealError> {
    let support = support().step("use Landlock")?;
    let mut tags = Tags::empty();
    tags.set(Tags::NET, network);
    tags.set(Tags::SIGNAL_SCOPE, support.has_signal_scope());
    Ok(tags)
}

impl ServerConfinement {
    /// Sealing is the last thing before the exec.
    pub fn spec<'a>(
        &'a self,
        scratch: &'a Path,
        parent: Pid,
    ) -> Result<SandboxSpec<'a>, SealError> {
        let tags = tags(self.network)?;
        let mut spec = SandboxSpec::new(&SERVER);
        spec.parent = Some(parent);
        spec.execs = true;
        spec.leaves_terminal = true;
        spec.exceptions.network = self.network;
        spec.allow = Box::new(move |domain| {
            for (path, rights) in system(&SERVER, tags, &self.private) {
                domain.allow_path(&path, rights)?;
            }
            for path in &self.writable {
                domain.allow_path(path.as_path(), SERVER.rights(Tags::SCRATCH))?;
            }
            for path in &self.readable {
                domain.allow_path(path, SERVER.rights(Tags::RUNTIME))?;
            }
            domain.allow_path(scratch, SERVER.rights(Tags::SCRATCH))
        });
        spec.calls = SERVER.calls(tags);
        spec.pins = vec![("pid", std::process::id().into())];
        spec.kills = false;
        Ok(spec)
    }
}
