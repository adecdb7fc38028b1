//! Turns what a command changed in its mirror into one ordinary change.
//!
//! Each path is judged by itself, and one that is refused is left out. Each is changed only from
//! the version that was copied, or nothing is.

use std::collections::BTreeSet;
use std::fmt::Write as _;
use std::slice;

use crate::audit::writer::LogEntry;
use crate::config::ChangeKinds;
use crate::coordinator::change::{self, Action, Contents, Expected, Intent, Plan, Step, Write};
use crate::coordinator::error::{Code, Error, Result};
use crate::coordinator::grants::{Checked, LockOptions, Need};
use crate::coordinator::request::Request;
use crate::policy::{AbsPath, FileKind, Operation, Ops};
use crate::run::runner::UMASK;
use crate::util::escape::{Escaped, clipped};
use crate::wire::command::{Difference, Entry};
use crate::wire::spawn::Role;
use crate::wire::{
    Attributes, Change, Content, Existing, Place, Prepare, Version, digest, mode_after,
};

/// A write keeps a diff, but stays open and locked until its turn. Further files go as steps.
const MAX_WRITES: usize = 2000;
const MAX_WRITE_BYTES: usize = 8 << 20;
/// Of the command, in the change's record.
const MAX_NAMED_BYTES: usize = 120;
/// Further refusals share their records.
const MAX_EXPLAINED_REFUSALS: usize = 128;

#[derive(Default)]
pub struct Landed {
    pub change_id: Option<String>,
    /// Each with `A` for added, `M` for modified or `D` for deleted.
    pub changed: Vec<(char, AbsPath)>,
    /// A sentence for each path that was left as it is.
    pub refused: Vec<String>,
}

struct Landing<'a> {
    request: &'a Request,
    plan: Plan,
    removals: Vec<Step>,
    landed: Landed,
    /// Refused, with all that is beneath them.
    blocked: BTreeSet<AbsPath>,
    /// Paths that a step must first clear, or make a private folder of. Writes come before steps,
    /// so none can go there.
    unready: BTreeSet<AbsPath>,
    unexplained: Vec<AbsPath>,
    /// What the writes so far take of `file_bytes`.
    write_bytes: u64,
    batch: u64,
}

fn kind_of(entry: &Entry) -> FileKind {
    match entry {
        Entry::File { .. } => FileKind::File,
        Entry::Folder { .. } => FileKind::Folder,
        Entry::Link(_) => FileKind::Link,
    }
}

pub(super) async fn land(
    request: &Request,
    command: &str,
    top: &AbsPath,
    differences: &[(Difference, Vec<u8>)],
) -> Result<Landed> {
    let mut intent = Intent::new(
        "land a command's changes to",
        ChangeKinds::empty(),
        Vec::new(),
    );
    intent.command = Some(clipped(command, MAX_NAMED_BYTES));
    let mut landing = Landing {
        request,
        plan: Plan {
            intent,
            ..Plan::default()
        },
        removals: Vec::new(),
        landed: Landed::default(),
        blocked: BTreeSet::new(),
        unready: BTreeSet::new(),
        unexplained: Vec::new(),
        write_bytes: 0,
        batch: crate::util::random_u64(),
    };
    for (difference, bytes) in differences {
        let path = top.join(&difference.path);
        if !path
            .ancestors()
            .any(|above| landing.blocked.contains(&above))
            && let Err(error) = landing.add(&path, difference, bytes)
        {
            landing.refuse(path, difference, &error);
        }
    }
    if !landing.unexplained.is_empty() {
        let refusal = Code::Denied.because("these paths were refused too");
        request.log_refusal(&landing.unexplained, &refusal);
    }
    let (plan, mut landed) = landing.finish(top, differences);
    let applied = change::apply(request, &plan).await.map_err(as_conflict)?;
    landed.change_id = applied.change_id;
    landed
        .changed
        .retain(|(_, path)| !applied.kept.contains(path));
    let has_deleted = landed.changed.iter().any(|(mark, _)| *mark == 'D');
    if has_deleted && !landed.refused.is_empty() {
        let warning = "a file moved to a refused path is deleted; undo the change to get it back";
        landed.refused.insert(0, warning.into());
    }
    let kept = applied.kept.iter().take(1);
    landed.refused.extend(kept.map(|folder| {
        format!("{folder} was kept, because it holds files that the command did not see")
    }));
    Ok(landed)
}

fn as_conflict(error: Error) -> Error {
    let Some(path) = error
        .worker_path()
        .filter(|_| matches!(error.code, Code::Conflict | Code::Exists | Code::NotFound))
    else {
        return error;
    };
    Code::Conflict.because(match error.code {
        Code::Exists => format!(
            "{path} is, or holds, something that the command did not see, so nothing was changed; \
             it is new, hidden or not copied, so look at it before you run the command again"
        ),
        _ => format!("{path} changed while the command ran, so nothing was changed; run it again"),
    })
}

impl Landing<'_> {
    /// Adds all of one difference to the plan, or none of it.
    fn add(
        &mut self,
        path: &AbsPath,
        Difference { before, after, .. }: &Difference,
        bytes: &[u8],
    ) -> Result<()> {
        let authorize = |ops, entry| {
            self.request
                .authorize(path.clone(), Need::of(ops, kind_of(entry)))
        };
        if let (
            Some((Entry::File { mode: old, size }, version)),
            Some(file @ Entry::File { mode, .. }),
        ) = (before, after)
        {
            self.put_file(
                authorize(Ops::WRITE, file)?,
                bytes,
                *mode,
                Some((*old, *size, *version)),
            );
            self.landed.changed.push(('M', path.clone()));
            return Ok(());
        }
        let grants = self.request.session.grants;
        let removed = before.as_ref().map(|(entry, version)| {
            let at = authorize(Ops::DELETE, entry)?;
            grants.check_displace(&at).map(|()| (at, entry, *version))
        });
        let added = after.as_ref().map(|entry| {
            if let Entry::Link(_) = entry {
                grants.check_rules(
                    path,
                    Need {
                        operation: Operation::PlaceLink,
                        kind: FileKind::Link,
                    },
                )?;
            }
            authorize(Ops::CREATE, entry).map(|at| (at, entry))
        });
        let (removed, added) = (removed.transpose()?, added.transpose()?);
        if let Some((at, entry, version)) = removed {
            self.remove(at, entry, version);
            self.unready.extend(after.as_ref().map(|_| path.clone()));
        }
        match added {
            Some((at, Entry::File { mode, .. })) => self.put_file(at, bytes, *mode, None),
            Some((at, Entry::Link(target))) => {
                self.list(
                    format_args!("+{path}, a link to {}", Escaped(target)),
                    target,
                );
                let action = Action::MakeLink {
                    target: target.to_vec(),
                    existing: Existing::Refused,
                };
                self.step(at, action, Expected::Anything, ChangeKinds::ADD);
            }
            Some((at, Entry::Folder { mode })) => {
                self.make_folder(at, *mode);
                return Ok(());
            }
            None => {}
        }
        let mark = match (before, after) {
            (None, _) => 'A',
            (_, None) => 'D',
            _ => 'M',
        };
        self.landed.changed.push((mark, path.clone()));
        Ok(())
    }

    /// A private folder must stay private, and its mode must not go to one that is there already.
    fn make_folder(&mut self, at: Checked, mode: u32) {
        let (role, mode, existing) = if mode == 0o777 & !*UMASK {
            (Role::Worker, None, Existing::Allowed)
        } else {
            self.unready.insert(at.path().clone());
            (Role::Privileged, Some(mode & 0o777), Existing::Refused)
        };
        let action = Action::MakeFolder { mode, existing };
        let step = Step::new(at, role, action, Expected::Anything);
        self.plan.steps.push(step);
    }

    /// Whether one more write fits, which takes `bytes` of the limit on files written together.
    fn has_room_to_write(&self, bytes: u64) -> bool {
        let session = self.request.session;
        let descriptors = session.workers.spawner.descriptor_limit as usize;
        self.plan.writes.len() < MAX_WRITES.min(descriptors / 2)
            && self.write_bytes.saturating_add(bytes) <= session.policy.limits.file_bytes as u64
    }

    /// `old` is the mode, size and version of the file that it replaces.
    fn put_file(&mut self, at: Checked, bytes: &[u8], mode: u32, old: Option<(u32, u64, Version)>) {
        let path = at.path();
        let existing = if old.is_some() {
            Existing::Required
        } else {
            Existing::Refused
        };
        let old_mode = old.map_or(0o666 & !*UMASK, |(mode, ..)| mode);
        let is_executable = Some(mode & 0o100 != 0).filter(|_| (old_mode ^ mode) & 0o100 != 0);
        // A write can set only the execute bits, and a private file must stay private.
        let is_usual_mode = mode_after(old_mode, is_executable) == mode && mode & 0o200 != 0;
        let is_in_the_way = path.ancestors().any(|above| self.unready.contains(&above));
        let old_size = old.map_or(0, |(_, size, _)| size);
        let larger_size = old_size.max(bytes.len() as u64);
        let has_room = bytes.len() <= MAX_WRITE_BYTES && self.has_room_to_write(larger_size);
        // Only a write puts the credentials back, so such a file keeps its mode.
        let is_blanked = old.is_some() && self.request.session.policy.rules.blanks(path);
        let is_executable = is_executable.filter(|_| !is_blanked);
        if (is_blanked || is_usual_mode && has_room && !is_in_the_way)
            && (is_executable.is_none() || at.ops().contains(Ops::WRITE))
        {
            self.write_bytes += larger_size;
            let content = Content::Bytes(bytes.to_vec().into());
            let change = Change::Write {
                diff: super::write::diff_to_keep(self.request.session, &content, Place::Whole),
                content,
                place: Place::Whole,
                existing,
                make_parents: true,
                executable: is_executable,
            };
            let ops = if old.is_some() {
                Ops::WRITE
            } else {
                Ops::CREATE
            };
            self.plan.writes.push(Write {
                path: path.clone(),
                need: Need::of(ops, FileKind::File),
                op: Prepare {
                    change,
                    if_version: old.map(|(.., version)| version),
                    batch: self.batch,
                },
                lock: LockOptions::default(),
            });
            return;
        }
        self.list(
            format_args!("--- {path}, written whole with mode {mode:o}"),
            &digest(bytes),
        );
        let intent = &mut self.plan.intent;
        if !self.request.session.policy.settings.ask.is_empty() {
            for line in String::from_utf8_lossy(bytes).lines() {
                let _ = writeln!(intent.listing, "+{line}");
            }
        }
        intent.written_bytes += bytes.len() as u64;
        intent.saves(old_size);
        let action = Action::PutFile {
            contents: Contents::Memory(bytes.into()),
            attributes: Attributes {
                mode: mode & 0o777,
                ..Attributes::default()
            },
            existing,
        };
        match old {
            Some((.., version)) => self.step(
                at,
                action,
                Expected::Version(version),
                ChangeKinds::OVERWRITE,
            ),
            None => self.step(at, action, Expected::Anything, ChangeKinds::ADD),
        }
    }

    fn remove(&mut self, at: Checked, entry: &Entry, version: Version) {
        self.list(
            format_args!("-{}", at.path()),
            &version.number().to_le_bytes(),
        );
        let intent = &mut self.plan.intent;
        intent.kinds |= ChangeKinds::DELETE;
        intent.deleted_entries += 1;
        intent.paths.push(at.path().clone());
        if let Entry::File { size, .. } = entry {
            intent.saves(*size);
        }
        self.removals.push(Step::new(
            at,
            Role::Worker,
            Action::RemoveIfEmpty,
            Expected::Version(version),
        ));
    }

    fn step(&mut self, at: Checked, action: Action, expected: Expected, kind: ChangeKinds) {
        self.plan.intent.kinds |= kind;
        self.plan.intent.paths.push(at.path().clone());
        self.plan
            .steps
            .push(Step::new(at, Role::Privileged, action, expected));
    }

    /// What the user is shown, and what else an approval depends on.
    fn list(&mut self, line: std::fmt::Arguments, basis: &[u8]) {
        let line = format!("{line}\n");
        self.plan
            .intent
            .basis
            .extend([line.as_bytes(), basis].concat());
        self.plan.intent.listing += &line;
    }

    fn refuse(&mut self, path: AbsPath, difference: &Difference, error: &Error) {
        let session = self.request.session;
        if self.landed.refused.len() < MAX_EXPLAINED_REFUSALS {
            session.records.audit.note(&LogEntry {
                paths: slice::from_ref(&path),
                detail: Some(&error.message),
                ..LogEntry::of("denial", "command")
            });
        } else {
            self.unexplained.push(path.clone());
        }
        if self.landed.refused.is_empty() {
            session.limiter.count_denial();
        }
        self.landed.refused.push(error.message.clone());
        // A folder that must stay can still be emptied.
        if difference.after.is_some() {
            self.blocked.insert(path);
        }
    }

    /// Puts the steps in order. A new folder is made only if it is empty, or something lands in it.
    fn finish(mut self, top: &AbsPath, differences: &[(Difference, Vec<u8>)]) -> (Plan, Landed) {
        let filled = BTreeSet::from_iter(
            differences
                .iter()
                .map(|(each, _)| top.join(each.path.parent())),
        );
        let is_folder = |step: &Step| matches!(step.action, Action::MakeFolder { .. });
        let is_leaf = |step: &&Step| !is_folder(step) || !filled.contains(step.at.path());
        let leaves = self.plan.steps.iter().filter(is_leaf);
        let needed = BTreeSet::from_iter(leaves.flat_map(|step| step.at.path().ancestors()));
        let mut steps = std::mem::take(&mut self.plan.steps);
        steps.retain(|step| needed.contains(step.at.path()));
        for path in steps
            .iter()
            .filter(|step| is_folder(step))
            .map(|step| step.at.path())
        {
            if !filled.contains(path) {
                self.list(format_args!("+{path}/"), &[]);
                self.plan.intent.kinds |= ChangeKinds::ADD;
                self.plan.intent.paths.push(path.clone());
                self.landed.changed.push(('A', path.clone()));
            }
        }
        self.plan.steps = self.removals.into_iter().rev().chain(steps).collect();
        if self.plan.intent.paths.len() > MAX_WRITES {
            self.plan.intent.exclusive = vec![top.clone()];
        }
        (self.plan, self.landed)
    }
}
