//! Decides what a tree may do at a real path. In the grants, the gate's judge does.

mod explain;
mod grant;
mod outside;
mod plain;
mod temp;
mod walk;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fs::File;
use std::sync::{Mutex, PoisonError};

use rustix::io::Errno;

use super::advice::Refusal;
use super::handle::look;
use super::target::{Stop, Target};
use super::{CommandConfinement, SHARED};
use crate::config::Policy;
use crate::policy::path::beneath;
use crate::policy::{AbsPath, FileKind, Operation, Ops, Reason, Rule, View, decide};
use crate::wire::command::GrantView;
use crate::wire::supervisor::TreeId;
use crate::wire::{Identity, Kind};
use grant::Grant;
pub use grant::in_memory;
use outside::Readable;
use plain::PlainPaths;
use temp::SharedTemp;
use walk::WalkWait;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Use {
    /// Reading a file, or listing a folder.
    Read,
    Execute,
    Watch,
    Write,
    /// Mode, group, times or xattrs.
    SetAttributes,
    Create(Kind),
    Remove,
}

impl Use {
    pub fn changes(self) -> bool {
        !matches!(self, Use::Read | Use::Execute | Use::Watch)
    }
}

pub enum Allowed {
    /// In this grant, so a change must be recorded.
    Granted(AbsPath),
    /// In the system, a toolchain, scratch space, or what a flag names.
    Unrecorded,
    /// A removal seems to succeed, and the file stays.
    Kept,
    /// The tree gets this in place of the file. A refusal is logged all the same.
    Instead(File, Option<Refusal>),
}

/// One for the session.
pub struct Access<'a> {
    pub policy: &'a Policy,
    /// The deepest first.
    grants: Vec<Grant<'a>>,
    /// As they were before the latest news.
    earlier: Vec<Grant<'a>>,
    /// The `--command-read` paths inside the policy that it does not let be read unasked.
    flagged: Vec<Grant<'a>>,
    readable: Readable<'a>,
    temp: SharedTemp,
    unguarded_folder: Mutex<Option<AbsPath>>,
    /// With a reason, every call in a grant is refused.
    pub suspension: Option<String>,
    pub walk: WalkWait,
    pub plain_paths: PlainPaths,
    /// What the user has closed, where the coordinator last saw it.
    closed: Vec<(AbsPath, Identity)>,
    /// Where trees have put watches, by inode and then device. `/proc` names a watch's inode, but
    /// on Btrfs not the device that `stat` gives.
    watched: HashMap<u64, HashMap<u64, AbsPath>>,
}

fn is_at(path: &AbsPath, identity: Identity) -> bool {
    look(path).is_ok_and(|meta| meta.identity == identity)
}

/// Scratch space, a host's home, and `--command-write`. Those folders themselves must stay.
fn is_writable(tree: &CommandConfinement, path: &AbsPath, wanted: Use) -> bool {
    tree.writable.iter().any(|top| {
        let rest = beneath(outside::bytes(top), path.bytes());
        rest.is_some_and(|rest| !rest.is_empty() || wanted != Use::Remove)
    })
}

/// The first yes, or else the first no. `None` without any grant.
fn ask_each<'g, 'a: 'g>(
    grants: impl Iterator<Item = &'g Grant<'a>>,
    ask: impl Fn(&Grant) -> Result<Allowed, Stop>,
) -> Option<Result<Allowed, Stop>> {
    let mut first_no = None;
    for grant in grants {
        match ask(grant) {
            Ok(allowed) => return Some(Ok(allowed)),
            Err(stop) => first_no = first_no.or(Some(Err(stop))),
        }
    }
    first_no
}

fn granted(grants: &[Grant], path: &AbsPath) -> Ops {
    let each = grants.iter().map(|grant| grant.judge.granted(path));
    each.fold(Ops::NONE, Ops::union)
}

/// The user's patterns hold in a brought folder as if it were the work tree's `.git`.
fn check_as_dot_git(policy: &Policy, target: &Target, wanted: Use) -> Result<(), Stop> {
    for brought in &policy.brought {
        let Some(inside) = target.path.relative_to(&brought.entry.path) else {
            continue;
        };
        let as_named = brought.work_tree.join(".git").join(inside);
        let kind = target.kind().map_or(FileKind::Unseen, FileKind::from);
        let operation = Operation::UseInGit(explain::needed(target, wanted));
        decide(View::of(&policy.rules), &as_named, kind, operation)
            .map_err(|reason| explain::refused(&target.path, reason.explain(&target.path)))?;
    }
    Ok(())
}

impl<'a> Access<'a> {
    pub fn new(policy: &'a Policy) -> Access<'a> {
        let needs_flag = |path: &&AbsPath| {
            policy.entry_for(path).is_some() && !policy.approved_at(path).contains(Ops::READ)
        };
        let flagged = policy.extra_access.command.read.iter().filter(needs_flag);
        Access {
            policy,
            grants: Vec::new(),
            earlier: Vec::new(),
            flagged: Vec::from_iter(flagged.filter_map(|path| Grant::to_read(policy, path))),
            readable: Readable::new(policy),
            temp: SharedTemp::new(&SHARED),
            unguarded_folder: Mutex::default(),
            suspension: None,
            walk: WalkWait::default(),
            plain_paths: PlainPaths::default(),
            closed: Vec::new(),
            watched: HashMap::new(),
        }
    }

    pub fn set_grants(&mut self, grants: &[GrantView]) {
        let mut live = Vec::from_iter(grants.iter().filter_map(|it| Grant::new(self.policy, it)));
        live.sort_by_key(|grant| Reverse(grant.coverage.path.bytes().len()));
        self.earlier = std::mem::replace(&mut self.grants, live);
        self.plain_paths = PlainPaths::default();
        let closed = grants.first().into_iter().flat_map(|view| &view.closed);
        self.closed = Vec::from_iter(closed.map(|(path, id)| (AbsPath::root().join(path), *id)));

        let earlier = self.earlier.iter().map(|grant| grant.coverage.path.clone());
        let narrower = grants.iter().flat_map(|view| &view.narrower);
        let mut tops = earlier.chain(narrower.map(|(path, _)| AbsPath::root().join(path)));
        if !tops.all(|top| self.may_keep(&top, false)) {
            self.forget_revoked_watches();
        }
    }

    /// What has moved since it was watched could be anywhere, so it goes too.
    fn forget_revoked_watches(&mut self) {
        for (inode, places) in std::mem::take(&mut self.watched) {
            let is_kept = |(&device, path): (&u64, &AbsPath)| {
                self.may_keep(path, false) && is_at(path, Identity { device, inode })
            };
            if places.iter().all(is_kept) {
                self.watched.insert(inode, places);
            }
        }
    }

    pub fn note_watch(&mut self, path: &AbsPath, identity: Identity) {
        let places = self.watched.entry(identity.inode).or_default();
        places.insert(identity.device, path.clone());
    }

    pub fn may_keep_watch(&self, inode: u64) -> bool {
        self.watched.contains_key(&inode)
    }

    /// A call beneath the new name of something closed waits until the coordinator has seen it.
    fn check_moves(&self, path: &AbsPath) -> Result<(), Stop> {
        for (known, identity) in &self.closed {
            let mut above = path.as_path().ancestors().map(AbsPath::from_path);
            if !is_at(known, *identity) && above.any(|it| is_at(&it, *identity)) {
                return Err(Stop::Retry);
            }
        }
        Ok(())
    }

    fn covering(&self, path: &AbsPath) -> impl Iterator<Item = &Grant<'a>> {
        self.grants
            .iter()
            .filter(|grant| grant.coverage.covers(path))
    }

    pub fn waits_for_walk(&self, tree: &CommandConfinement, target: &Target) -> bool {
        self.walk.holds(target)
            && self.covering(&target.path).next().is_some()
            && !tree.may_write(&target.path)
    }

    fn check_suspension(&self, path: &AbsPath) -> Result<(), Stop> {
        match (&self.suspension, self.covering(path).last()) {
            (Some(reason), Some(grant)) => {
                Err(explain::refused(&grant.coverage.path, reason.clone()))
            }
            _ => Ok(()),
        }
    }

    /// Not for `/proc`, terminals and other devices, which `calls::special` serves first.
    pub fn check(
        &self,
        tree: &CommandConfinement,
        target: &Target,
        wanted: Use,
    ) -> Result<Allowed, Stop> {
        let path = &target.path;
        if is_writable(tree, path, wanted) {
            return Ok(Allowed::Unrecorded);
        }
        let is_discarded = wanted == Use::Write && path.bytes() == b"/dev/null";
        let is_public = || self.readable.is_system(path) || self.readable.is_added(tree, path);
        if is_discarded || !wanted.changes() && is_public() {
            return Ok(Allowed::Unrecorded);
        }
        if self.policy.entry_for(path).is_some() || self.policy.brought_at(path).is_some() {
            return self.check_in_policy(target, wanted, |it| it.check(target, wanted));
        }
        let stand_in = tree.stand_ins.iter().find(|(file, _)| file == path);
        if let (Some((_, text)), Use::Read) = (stand_in, wanted) {
            return Ok(Allowed::Instead(in_memory(text)?, None));
        }
        if self.policy.own.iter().any(|own| own.covers_loosely(path)) {
            return Err(explain::refused(
                path,
                Reason::Rule(Rule::OwnFiles).explain(path),
            ));
        }
        // What leads to grantfs's folders or the policy's is never the session's own, even if new.
        let leads_to = |kept: &AbsPath| path.covers_loosely(kept);
        if let Some(folder) = self.temp.folder_of(path)
            && (folder == path || !outside::private(self.policy).any(leads_to))
        {
            self.temp.check(folder, target, wanted)?;
            return Ok(Allowed::Unrecorded);
        }
        let refusal = match wanted.changes() {
            true => Refusal::Write(path.clone()),
            false => Refusal::Read(path.clone()),
        };
        Err(refusal.into())
    }

    /// For a path of the policy at or in a git folder, where the built-in patterns do not hold.
    pub fn check_in_git(&self, target: &Target, wanted: Use) -> Result<Allowed, Stop> {
        self.check_in_policy(target, wanted, |it| it.check_in_git(target, wanted))
    }

    /// Whether a file is hidden, blanked or protected.
    pub fn is_guarded(&self, path: &AbsPath) -> bool {
        let is_unguarded = |grant: &Grant| self.is_plain(path) || grant.is_unguarded(path);
        !self.reading(path).is_some_and(is_unguarded)
    }

    /// Whether a file's name alone shows that it is not guarded, whatever it holds.
    pub fn is_plain(&self, path: &AbsPath) -> bool {
        self.reading(path).is_some()
            && !self.policy.rules.may_guard_entry(path)
            && self.is_unguarded_folder(path.parent())
    }

    /// A grant that lets `path` be read, before the rules.
    fn reading(&self, path: &AbsPath) -> Option<&Grant<'a>> {
        let mut all = self.covering(path).chain(&self.flagged);
        all.find(|grant| grant.judge.granted(path).contains(Ops::READ))
    }

    /// Each git command asks about every tracked file, folder by folder.
    fn is_unguarded_folder(&self, folder: AbsPath) -> bool {
        let last = self.unguarded_folder.lock();
        let mut last = last.unwrap_or_else(PoisonError::into_inner);
        if last.as_ref() == Some(&folder) {
            return true;
        }
        let rule = self.policy.rules.guards(&folder, FileKind::Folder);
        *last = rule.is_none().then_some(folder);
        last.is_some()
    }

    /// Whether a grant lets things be made and written at `path`, before the rules.
    pub fn may_change(&self, path: &AbsPath) -> bool {
        granted(&self.grants, path).contains(Ops::CREATE | Ops::WRITE)
    }

    fn check_in_policy(
        &self,
        target: &Target,
        wanted: Use,
        ask: impl Fn(&Grant) -> Result<Allowed, Stop>,
    ) -> Result<Allowed, Stop> {
        let path = &target.path;
        self.check_suspension(path)?;
        self.check_moves(path)?;
        check_as_dot_git(self.policy, target, wanted)?;
        let flagged = self.flagged.iter();
        let flagged = flagged.filter(|grant| !wanted.changes() && grant.coverage.covers(path));
        let answer = ask_each(self.covering(path).chain(flagged), ask);
        answer.unwrap_or_else(|| {
            let ops = explain::needed(target, wanted);
            Err(explain::not_granted(self.policy, path, ops))
        })
    }

    /// The answer of the grants that cover both names. `None` if the call crosses a grant's edge.
    fn ask_common(
        &self,
        tree: &CommandConfinement,
        [from, to]: [&AbsPath; 2],
        ask: impl Fn(&Grant) -> Result<Allowed, Stop>,
    ) -> Option<Result<Allowed, Stop>> {
        if is_writable(tree, from, Use::Write) || is_writable(tree, to, Use::Write) {
            return None;
        }
        let moves = self.check_moves(from).and(self.check_moves(to));
        if let Err(stop) = self.check_suspension(from).and(moves) {
            return Some(Err(stop));
        }
        let common = self
            .covering(from)
            .filter(|grant| grant.coverage.covers(to));
        let nearest = |path| self.covering(path).next().map(|grant| &grant.coverage.path);
        ask_each(common, ask).filter(|answer| answer.is_ok() || nearest(from) == nearest(to))
    }

    /// Judges both names, a folder's entries, and what is replaced.
    pub fn check_rename(
        &self,
        tree: &CommandConfinement,
        from: &Target,
        to: &Target,
    ) -> Result<Allowed, Stop> {
        let kind = from.kind().ok_or(Errno::NOENT)?;
        let paths = [&from.path, &to.path];
        if let Some(answer) = self.ask_common(tree, paths, |grant| grant.check_rename(from, to)) {
            return answer;
        }
        // A program answers `EXDEV` by copying and deleting, which must not fail halfway.
        let leaving = self.check(tree, from, Use::Remove)?;
        if to.found.is_some() {
            self.check(tree, to, Use::Remove)?;
        }
        match (leaving, self.check(tree, to, Use::Create(kind))?) {
            (Allowed::Unrecorded, Allowed::Unrecorded) => Ok(Allowed::Unrecorded),
            _ => Err(Errno::XDEV.into()),
        }
    }

    pub fn check_link(
        &self,
        tree: &CommandConfinement,
        from: &Target,
        to: &Target,
    ) -> Result<Allowed, Stop> {
        let kind = from.kind().ok_or(Errno::NOENT)?;
        // Like running a file, linking it needs its real contents.
        self.check(tree, from, Use::Execute)?;
        let arriving = self.check(tree, to, Use::Create(kind))?;
        // What may only be read may still be copied, as programs do after `EXDEV`.
        let Ok(leaving) = self.check(tree, from, Use::SetAttributes) else {
            return Err(Errno::XDEV.into());
        };
        if let (Allowed::Unrecorded, Allowed::Unrecorded) = (leaving, arriving) {
            return Ok(Allowed::Unrecorded);
        }
        let paths = [&from.path, &to.path];
        let answer = self.ask_common(tree, paths, |grant| grant.check_link(from, to));
        answer.unwrap_or(Err(Errno::XDEV.into()))
    }

    /// Call it after each unrecorded create, link or rename, which may have made an entry in a
    /// shared temporary folder.
    pub fn note_made(&mut self, tree: TreeId, target: &Target) {
        // With `--command-write /tmp`, what is made there is meant to stay.
        let mut flagged = self.policy.extra_access.command.write.iter();
        if !flagged.any(|top| top.covers(&target.path)) {
            self.temp.note_made(tree, &target.path);
        }
    }

    pub fn made_in_shared_memory(&self, tree: TreeId) -> Vec<AbsPath> {
        self.temp.made_by(tree, "/dev/shm".as_ref())
    }

    /// Whether a process may keep a descriptor, mapping or working folder at `path`, after a
    /// revocation. It may unless the latest `set_grants` took away what it could do with that.
    pub fn may_keep(&self, path: &AbsPath, is_writable: bool) -> bool {
        // A tree's scratch space lies among grantfs's own files, which a grant may hold.
        let is_own = self.policy.own.iter().any(|own| own.covers(path));
        if is_own || self.readable.is_system(path) {
            return true;
        }
        let used = match is_writable {
            true => Ops::STAT | Ops::WRITE | Ops::CREATE,
            false => Ops::STAT,
        };
        let lost = granted(&self.earlier, path).difference(granted(&self.grants, path));
        !lost.intersects(used)
    }

    /// Removes the session's entries from the shared temporary folders.
    pub fn clear_up(&mut self) {
        self.temp.clear_up();
    }
}
