//! What a tree may read outside the grants: the system, toolchains, and what a flag names.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::config::{Policy, dirs};
use crate::policy::AbsPath;
use crate::policy::path::beneath;
use crate::run::CommandConfinement;
use crate::sandbox::profile::{COMMAND, SERVER, Tags};

pub struct Readable<'a> {
    policy: &'a Policy,
    /// Without links.
    system: Vec<AbsPath>,
    home: Option<AbsPath>,
}

pub fn bytes(path: &Path) -> &[u8] {
    let bytes = path.as_os_str().as_bytes();
    bytes.strip_suffix(b"/").unwrap_or(bytes)
}

impl<'a> Readable<'a> {
    pub fn new(policy: &'a Policy) -> Readable<'a> {
        let mut system = Vec::<AbsPath>::new();
        for rule in SERVER.landlock.iter().chain(COMMAND.landlock) {
            if !rule.when.holds(Tags::COMMAND | Tags::NET) {
                continue;
            }
            for path in rule.paths {
                let Ok(real) = Path::new(path).canonicalize() else {
                    continue;
                };
                let real = AbsPath::from_path(&real);
                if !system.iter().any(|known| known.covers(&real)) {
                    system.push(real);
                }
            }
        }
        let home = policy.home.as_ref().map(|home| dirs::real(home.as_path()));
        Readable {
            policy,
            system,
            home,
        }
    }

    /// Whether `top` holds `path`, with no folder of the policy or of grantfs between them.
    fn opens(&self, top: &[u8], path: &AbsPath) -> bool {
        if beneath(top, path.bytes()).is_none() {
            return false;
        }
        let entries = self.policy.entries.iter().chain(&self.policy.missing);
        let mut private = entries.map(|entry| &entry.path).chain(&self.policy.own);
        !private.any(|kept| beneath(top, kept.bytes()).is_some() && kept.covers_loosely(path))
    }

    pub fn is_system(&self, path: &AbsPath) -> bool {
        let is_in_home = |top: &AbsPath| {
            let home = self.home.as_ref();
            home.is_some_and(|home| top.strictly_covers(home) && home.covers(path))
        };
        let mut tops = self.system.iter();
        tops.any(|top| self.opens(top.bytes(), path) && !is_in_home(top))
    }

    /// A `--command-read` path inside the policy does not count, since the rules hold there.
    pub fn is_added(&self, tree: &CommandConfinement, path: &AbsPath) -> bool {
        let is_judged = |top: &[u8]| {
            let mut flagged = self.policy.extra_access.command.read.iter();
            flagged.any(|it| it.bytes() == top && self.policy.entry_for(it).is_some())
        };
        let mut tops = tree.readable.iter().map(|top| bytes(top));
        tops.any(|top| self.opens(top, path) && !is_judged(top))
    }
}
