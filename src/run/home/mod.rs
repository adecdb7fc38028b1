//! A wrapped host's home. Each project has its own, and they share the login.
//!
//! In the folder of a host, `ID` is a project's home, `ID.synced` has the login as that home last
//! had it, and `login` has the shared one. A tree can reach only the first.

mod login;
mod migration;

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use self::login::{Logins, Moment};
use super::folder::{open_own, remove_tree};
use super::handle::open_real;
use super::known_hosts::{self, KnownHost};
use super::{Scratch, caches};
use crate::config::{Dirs, Policy, dirs};
use crate::state::private;

/// It has the layout's version.
const FOLDER: &str = "homes-2";
/// It has one home for each host, which all projects shared. It is only read.
const OLD_FOLDER: &str = "homes-1";
/// Short, since hosts make sockets in their homes, and an address holds only 108 bytes.
const ID_LENGTH: usize = 16;

pub struct Home {
    pub path: PathBuf,
    logins: Logins,
    /// It holds the home of a session that has no project.
    scratch: Option<Scratch>,
}

impl Home {
    pub fn open(
        name: &OsStr,
        known: Option<&'static KnownHost>,
        policy: &Policy,
        dirs: &Dirs,
    ) -> io::Result<Home> {
        let base = dirs.state.join(FOLDER).join(name);
        private::create(&base)?;
        let base = PathBuf::from(dirs::real(&base).as_path());
        let old = dirs::real(&dirs.state.join(OLD_FOLDER).join(name));
        let old = open_real(&old).ok();
        // Any other program, such as a shell or npx, may start any of them.
        let hosts = known.map_or(known_hosts::all(), std::slice::from_ref);

        let mut scratch = None;
        let path = match &policy.hosts.project {
            Some(project) => base.join(&caches::name_for(Some(project))?[..ID_LENGTH]),
            None => {
                let made = scratch.insert(Scratch::make(&Scratch::base(dirs)?)?);
                made.path.join("home")
            }
        };
        let synced = path.with_extension("synced");
        make_once(&path, |draft| {
            // With the record of a home that was removed, the new one would seem to have logged out.
            remove_tree(&synced);
            match &old {
                Some(old) => migration::copy(old, draft, policy),
                None => Ok(()),
            }
        })?;
        let logins = Logins::open(hosts, &path, &synced, &base.join("login"), old.as_ref())?;
        logins.sync(Moment::AtRest)?;
        Ok(Home {
            path,
            logins,
            scratch,
        })
    }

    pub fn has_login(&self) -> bool {
        self.logins.exist()
    }

    /// Keeps the login in step with the other projects' until `run_host` returns. Only grantfs's
    /// first process can: no sandbox includes the shared login.
    pub fn share_login_during<T>(&self, run_host: impl FnOnce() -> T) -> T {
        let result = std::thread::scope(|scope| {
            let (_running, ended) = mpsc::channel();
            let follow = move || self.logins.follow(&ended);
            if let Err(error) = std::thread::Builder::new().spawn_scoped(scope, follow) {
                tracing::warn!("the login is shared only when the host ends: {error}");
            }
            run_host()
        });
        if let Err(error) = self.logins.sync(Moment::AtRest) {
            tracing::warn!("other projects may not have the latest login: {error}");
        }
        if let Some(scratch) = &self.scratch {
            remove_tree(&scratch.path);
        }
        result
    }
}

/// A home appears whole or not at all, whoever else starts or is killed meanwhile.
fn make_once(home: &Path, fill: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let (Some(base), Some(name)) = (home.parent(), home.file_name()) else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    let draft = home.with_extension("draft");
    if !home.exists() {
        let lock = File::create(base.join("lock"))?;
        lock.lock()?;
        if !home.exists() {
            remove_tree(&draft);
            private::create(&draft)?;
            fill(&draft).inspect_err(|_| remove_tree(&draft))?;
            std::fs::rename(&draft, home)?;
        }
    }
    // The host may have taken away its own rights to it.
    open_own(&File::open(base)?.into(), name.as_encoded_bytes())?;
    Ok(())
}
