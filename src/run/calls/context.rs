//! The steps that every call shares: resolve, judge, record.

use rustix::fs::Mode;
use rustix::io::Errno;

use super::request::{Name, Subject};
use super::resolve::{self, Naming, Resolved};
use super::{Caller, Calls};
use crate::run::access::{Allowed, Use};
use crate::run::changes::{Act, Intent};
use crate::run::git::{self, Asker, GitPath};
use crate::run::notify::Call;
use crate::run::procfs::Thread;
use crate::run::target::{Stop, Target};
use crate::wire::Kind;

/// One call, while it is being answered.
pub struct Context<'a> {
    pub calls: &'a mut Calls,
    pub caller: &'a mut Caller,
    pub call: &'a mut Call,
}

impl Context<'_> {
    pub fn thread(&self) -> Thread {
        Thread(self.call.thread)
    }

    pub fn umask(&mut self) -> Result<Mode, Errno> {
        self.calls.tracer.umasks.of(Thread(self.call.thread))
    }

    /// All that was read by the thread's id is the caller's only if it is still waiting now.
    pub fn confirm<T>(&self, read: T) -> Result<T, Errno> {
        match self.caller.listener.is_waiting(self.call) {
            true => Ok(read),
            false => Err(Errno::SRCH),
        }
    }

    /// Every path of a call passes here before it is judged. `readers` makes the same checks.
    fn admit(&self, file: Resolved) -> Result<Resolved, Stop> {
        let access = &self.calls.access;
        if access.waits_for_walk(&self.caller.confinement, &file.target) {
            return Err(Stop::Retry);
        }
        Ok(self.confirm(file)?)
    }

    pub fn existing(&self, name: &Name, follows: bool) -> Result<Resolved, Stop> {
        self.admit(resolve::existing(self.thread(), name, follows)?)
    }

    pub fn subject(&self, subject: &Subject) -> Result<Resolved, Stop> {
        self.admit(resolve::subject(self.thread(), subject)?)
    }

    pub fn entry(&self, name: &Name, follows: bool) -> Result<Resolved, Stop> {
        self.admit(resolve::entry(self.thread(), name, follows)?)
    }

    pub fn asker(&self) -> Asker<'_> {
        Asker {
            access: &self.calls.access,
            made: &self.calls.git.made,
            confinement: &self.caller.confinement,
            guarded: &self.caller.guarded,
        }
    }

    pub fn check(&self, target: &Target, wanted: Use) -> Result<Allowed, Stop> {
        if let Some(answer) = git::check(self.asker(), target, wanted) {
            return answer;
        }
        let confinement = &self.caller.confinement;
        self.calls.access.check(confinement, target, wanted)
    }

    /// Performs a change that has been `allowed`, and in a grant records it first.
    pub fn change<T>(
        &mut self,
        allowed: Allowed,
        target: &Target,
        act: Act,
        perform: impl FnOnce() -> Result<T, Errno>,
    ) -> Result<T, Stop> {
        let grant = match allowed {
            Allowed::Granted(grant) => grant,
            Allowed::Instead(..) | Allowed::Kept => return Err(Errno::ACCESS.into()),
            Allowed::Unrecorded => {
                let result = perform()?;
                let tree = self.caller.tree;
                match act {
                    Act::Create(_) | Act::LinkOf(_) => {
                        self.calls.access_mut().note_made(tree, target)
                    }
                    Act::RenameTo(new) => self.calls.access_mut().note_made(tree, new),
                    _ => {}
                }
                return Ok(result);
            }
        };
        let intent = Intent {
            tree: self.caller.tree,
            thread: self.call.thread,
            grant: &grant,
            target,
            act,
        };
        self.calls.changes.record(intent, perform)
    }

    /// Judges and performs a change to a file's bytes or attributes. `perform` is told whether the
    /// file must first be copied apart from its other names, which the change would not record.
    pub fn alter<T>(
        &mut self,
        file: &Resolved,
        wanted: Use,
        act: Act,
        perform: impl FnOnce(bool) -> Result<T, Errno>,
    ) -> Result<T, Stop> {
        let meta = file.found()?.1;
        let allowed = self.check(&file.target, wanted)?;
        let is_granted = matches!(allowed, Allowed::Granted(_));
        if is_granted && file.naming != Naming::Named {
            // With no name left there is nothing to undo. Another name could be anywhere.
            return match meta.links {
                0 => Ok(perform(false)?),
                _ => Err(Errno::PERM.into()),
            };
        }
        let is_shared = is_granted && meta.links > 1 && meta.kind != Kind::Folder;
        self.change(allowed, &file.target, act, || perform(is_shared))
    }

    /// Makes a new entry under the caller's umask. The kernel applies that, since a default ACL
    /// overrides it.
    pub fn create<T>(
        &mut self,
        target: &Target,
        kind: Kind,
        make: impl FnOnce() -> Result<T, Errno>,
    ) -> Result<T, Stop> {
        let allowed = self.check(target, Use::Create(kind))?;
        let umask = self.umask()?;
        let made = self.change(allowed, target, Act::Create(kind), || {
            with_umask(umask, make)
        })?;
        if let Some(path) = GitPath::of(self.asker(), target, kind) {
            let maker = (self.caller.tree, self.call.thread);
            path.note_created(&mut self.calls.git.made, maker, kind);
        }
        Ok(made)
    }
}

pub fn with_umask<T>(umask: Mode, make: impl FnOnce() -> Result<T, Errno>) -> Result<T, Errno> {
    let ours = rustix::process::umask(umask);
    let made = make();
    rustix::process::umask(ours);
    made
}
