//! Judges a tree's call on a path in a git folder, in place of the built-in patterns.

use std::fs::File;

use rustix::io::Errno;

use super::guarded::Guarded;
use super::made::{self, Made};
use super::names::{Judged, Role, role_of};
use super::{Place, Scene, config, index, land, linked, refs, refused, small};
use crate::credentials;
use crate::policy::FileKind;
use crate::policy::path::{components, loose};
use crate::run::CommandConfinement;
use crate::run::access::{Access, Allowed, Use, in_memory};
use crate::run::target::{Stop, Target};
use crate::wire::supervisor::TreeId;
use crate::wire::{Kind, Meta};

const NOT_OURS: &str = "it belongs to a git that runs outside this session; try again when that \
    has ended, or if none is running, the user can delete the file";
const MUST_STAY: &str = "the repository needs it as it is; only the user can change or remove it";
const ONLY_ADDED: &str = "git's objects can only be added";
const ONLY_BY_GIT: &str = "it cannot be written in place; use a git command";
const ONLY_PLAIN: &str = "a git folder may get only plain files and folders";
const NO_SUBMODULE: &str = "only the user can add a submodule; ask them to run this command";

/// The tree that makes a call, and what it may do.
#[derive(Clone, Copy)]
pub struct Asker<'a> {
    pub access: &'a Access<'a>,
    pub made: &'a Made,
    pub confinement: &'a CommandConfinement,
    pub guarded: &'a Guarded,
}

/// A call's path in a git folder.
pub struct GitPath<'a> {
    pub target: &'a Target,
    pub place: Place,
    pub role: Role,
    /// The session made this repository.
    pub is_new: bool,
}

/// `None` if the call is judged like any other.
pub fn check(asker: Asker, target: &Target, wanted: Use) -> Option<Result<Allowed, Stop>> {
    let kind = match wanted {
        Use::Create(kind) => kind,
        _ => target.meta()?.kind,
    };
    let path = GitPath::of(asker, target, kind)?;
    if wanted.changes() {
        return Some(path.check_change(asker, wanted));
    }
    match (path.role, wanted) {
        // Where case is ignored, it may be the user's `config.lock`.
        (Role::Refused(_), _) if loose(target.path.name()).ends_with(b".lock") => {
            Some(Err(refused(&target.path, "read", NOT_OURS)))
        }
        (Role::Refused(_), _) | (Role::Judged(_), Use::Execute) => None,
        _ => Some(path.check_read(asker, wanted)),
    }
}

/// Git sets the time of an object that it needs again, so that no `gc` takes it for unused.
pub fn may_freshen(asker: Asker, target: &Target) -> bool {
    let path = GitPath::of(asker, target, Kind::File);
    path.is_some_and(|path| {
        path.role == Role::Object && !path.is_new && path.ask(asker, Use::Write).is_ok()
    })
}

impl<'a> GitPath<'a> {
    /// `kind` is what is there, or is to be. `None` outside the grants, and where the user has
    /// lifted the protection of a git folder.
    pub fn of(asker: Asker, target: &'a Target, kind: Kind) -> Option<GitPath<'a>> {
        let (policy, path) = (asker.access.policy, &target.path);
        let place = Place::of(policy, path)?;
        if asker.confinement.may_write(path) {
            return None;
        }
        if policy.brought_at(path).is_none() {
            policy.entry_for(path)?;
            policy.rules.guards(path, FileKind::from(kind))?;
        }
        let is_new = asker.made.has_repository(&place.common);
        Some(GitPath {
            role: role_of(&place, kind).in_repository(is_new, kind),
            is_new,
            target,
            place,
        })
    }

    /// Asks the grants, the ceiling and the user's own patterns.
    pub fn ask(&self, asker: Asker, wanted: Use) -> Result<Allowed, Stop> {
        let access = asker.access;
        let allowed = access.check_in_git(self.target, wanted)?;
        if wanted.changes() {
            linked::check_change(access, &self.place, &self.target.path)?;
        }
        Ok(allowed)
    }

    pub fn with_scene<T>(&self, asker: Asker, judge: impl FnOnce(&Scene) -> T) -> T {
        let access = asker.access;
        judge(&Scene {
            policy: access.policy,
            place: &self.place,
            is_new: self.is_new,
            is_guarded: &|path| access.is_guarded(path),
            is_writable: &|path| access.may_change(path),
        })
    }

    /// `init` flips the config's `u+x` to see whether modes are kept, also in an old repository.
    pub fn is_mode_probe(&self, mode: u32) -> bool {
        let is_flip = |meta: &Meta| meta.links == 1 && (meta.mode ^ mode) & 0o7777 == 0o100;
        self.role == Role::Judged(Judged::Config) && self.target.meta().is_some_and(is_flip)
    }

    /// Call it after a tree's thread has made the entry.
    pub fn note_created(&self, made: &mut Made, maker: (TreeId, i32), kind: Kind) {
        let Ok((handle, meta)) = made::look(self.target) else {
            return;
        };
        let path = &self.target.path;
        if self.role == Role::Private {
            made.add_lock(path, maker, (handle, meta));
        } else if kind == Kind::Folder && *path == self.place.common {
            made.add_repository(path, meta);
        } else {
            made.add(&meta);
        }
    }

    pub fn refusal(&self, why: &str) -> Stop {
        refused(&self.target.path, "change", why)
    }

    fn is_beneath(&self, top: &[u8]) -> bool {
        components(self.place.name.bytes()).next() == Some(top)
    }

    fn is_reflog(&self) -> bool {
        self.is_beneath(b"logs") && self.target.kind() == Some(Kind::File)
    }

    fn check_read(&self, asker: Asker, wanted: Use) -> Result<Allowed, Stop> {
        let allowed = self.ask(asker, wanted)?;
        match self.role {
            // The user's `config.lock` holds their token. A clone copies all of `objects`.
            Role::Private if !self.is_beneath(b"objects") && !asker.made.has_lock(self.target) => {
                Err(refused(&self.target.path, "read", NOT_OURS))
            }
            Role::Judged(file @ (Judged::Index | Judged::Config | Judged::Table))
                if wanted == Use::Read =>
            {
                let view = self.view(asker, file)?;
                Ok(view.map_or(allowed, |view| Allowed::Instead(view, None)))
            }
            Role::Data if wanted == Use::Read && self.is_reflog() => {
                match credentials::blank_reflog(&land::read_up_to(self.target, refs::MAX_BYTES)?) {
                    Some(shown) => Ok(Allowed::Instead(in_memory(shown)?, None)),
                    None => Ok(allowed),
                }
            }
            _ => Ok(allowed),
        }
    }

    /// `None` if the tree may read the real file.
    fn view(&self, asker: Asker, file: Judged) -> Result<Option<File>, Stop> {
        let meta = self.target.meta().ok_or(Errno::NOENT)?;
        let real = land::read(self.target, file)?;
        let shown = self.with_scene(asker, |scene| match file {
            Judged::Index => Ok(index::view(scene, asker.access, &real)?.map(|view| {
                asker.guarded.note_marked(view.guarded);
                view.bytes
            })),
            Judged::Table => Ok(credentials::blank_reftable(&real)),
            _ => config::view(scene, &real),
        });
        let Some(shown) = shown.map_err(|why| refused(&self.target.path, "read", &why))? else {
            return Ok(None);
        };
        let copy = in_memory(&shown)?;
        land::copy_time(meta, &copy)?;
        Ok(Some(copy))
    }

    pub fn check_change(&self, asker: Asker, wanted: Use) -> Result<Allowed, Stop> {
        if self.role == Role::Private {
            // A grant that can make a lock must be able to put it in place, and to give it up.
            self.ask(asker, Use::Write)?;
        }
        let allowed = match (self.role, wanted) {
            (Role::Private, Use::Write | Use::SetAttributes | Use::Remove) => Allowed::Unrecorded,
            _ => self.ask(asker, wanted)?,
        };
        if let Some(why) = self.objection(asker, wanted) {
            return Err(self.refusal(why));
        }
        if wanted == Use::Create(Kind::File) && self.place.name.bytes() == b"index.lock" {
            index::check_lockable(&self.place).map_err(|why| self.refusal(why))?;
        }
        if wanted == Use::Remove && self.role == Role::Judged(Judged::Config) {
            index::check_hash_stays(&self.place, b"").map_err(|why| self.refusal(why))?;
        }
        // Undo removes a new repository whole. Elsewhere, objects outlast it.
        Ok(match self.role {
            Role::Private => Allowed::Unrecorded,
            _ if self.is_new => allowed,
            // `gc` would warn of each object that it cannot remove.
            Role::Object if wanted == Use::Remove => Allowed::Kept,
            Role::Object => Allowed::Unrecorded,
            Role::Folder if self.is_beneath(b"lfs") => Allowed::Unrecorded,
            _ if self.is_beneath(b"objects") => Allowed::Unrecorded,
            _ => allowed,
        })
    }

    fn objection(&self, asker: Asker, wanted: Use) -> Option<&'static str> {
        let made = asker.made;
        let is_worktrees = self.place.folder != self.place.common;
        let is_repository = self.target.path == self.place.common;
        let (holds, why) = match (self.role, wanted) {
            (Role::Refused(why), _) => (false, why),
            // With `tXXXXXX`, `init` finds out whether the filesystem has links.
            (Role::Private, Use::Create(Kind::Link)) => {
                let name = self.place.name.bytes();
                (
                    self.is_new && name.len() == 7 && name[0] == b't',
                    ONLY_PLAIN,
                )
            }
            (_, Use::Create(Kind::Link | Kind::Other)) => (false, ONLY_PLAIN),
            (Role::Judged(_), Use::Create(_) | Use::Write) => (false, ONLY_BY_GIT),
            (_, Use::Create(_)) if is_repository && self.target.path.name() != b".git" => {
                (false, NO_SUBMODULE)
            }
            (_, Use::Create(_)) if is_repository => {
                let opens = self.with_scene(asker, |it| small::opens_hooks(it, &self.place));
                (!opens, small::OPEN_HOOKS)
            }
            (_, Use::Create(_)) | (Role::Data, _) => return None,
            (Role::Private, _) => (made.has_lock(self.target), NOT_OURS),
            (_, Use::SetAttributes) => (self.is_new || made.has_added(self.target), MUST_STAY),
            (Role::Object, Use::Write) => (self.is_new, ONLY_ADDED),
            // Without one of these, git would take another folder for the repository.
            (Role::Mark | Role::Judged(Judged::Head | Judged::Config), _) => {
                (self.is_new || is_worktrees, MUST_STAY)
            }
            // Without these, other refs would count.
            (Role::Judged(Judged::Tables), _) => (self.is_new || is_worktrees, MUST_STAY),
            (Role::Judged(Judged::Table), _) => {
                let may_go = self.is_new || is_worktrees || !refs::is_in_use(&self.place);
                (may_go, MUST_STAY)
            }
            _ => return None,
        };
        (!holds).then_some(why)
    }
}
