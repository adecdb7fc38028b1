//! What a tree may read outside the grants: the system, toolchains, and what a flag names.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::config::{Policy, dirs};
use crate::policy::AbsPath;
use crate::policy::path::beneath;
use crate::run::CommandConfinement;
use crate::run::server::confinement::system;
use crate::sandbox::profile::{COMMAND, SERVER, Tags};

pub struct Readable<'a> {
    policy: &'a Policy,
    /// The system's folders, without links.
    tops: Vec<AbsPath>,
    home: Option<AbsPath>,
}

pub fn bytes(path: &Path) -> &[u8] {
    let bytes = path.as_os_str().as_bytes();
    bytes.strip_suffix(b"/").unwrap_or(bytes)
}

/// The policy's paths, and grantfs's own.
pub fn private(policy: &Policy) -> impl Iterator<Item = &AbsPath> {
    let entries = policy.entries.iter().chain(&policy.missing);
    entries.map(|entry| &entry.path).chain(&policy.own)
}

impl<'a> Readable<'a> {
    pub fn new(policy: &'a Policy) -> Readable<'a> {
        let tags = Tags::COMMAND | Tags::NET;
        let mut tops = Vec::<AbsPath>::new();
        for (real, _) in [system(&SERVER, tags, &[]), system(&COMMAND, tags, &[])].concat() {
            let real = AbsPath::from_path(&real);
            if !tops.iter().any(|known| known.covers(&real)) {
                tops.push(real);
            }
        }
        let home = policy.home.as_ref().map(|home| dirs::real(home.as_path()));
        Readable { policy, tops, home }
    }

    /// Whether `top` holds `path`, with no folder of the policy or of grantfs between them.
    fn opens(&self, top: &[u8], path: &AbsPath) -> bool {
        if beneath(top, path.bytes()).is_none() {
            return false;
        }
        let mut private = private(self.policy);
        !private.any(|kept| beneath(top, kept.bytes()).is_some() && kept.covers_loosely(path))
    }

    pub fn is_system(&self, path: &AbsPath) -> bool {
        let is_in_home = |top: &AbsPath| {
            let home = self.home.as_ref();
            home.is_some_and(|home| top.strictly_covers(home) && home.covers(path))
        };
        let mut tops = self.tops.iter();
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
