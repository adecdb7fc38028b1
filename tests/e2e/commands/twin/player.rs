//! Makes a program's calls, in the sandbox or in the twin, and notes what came of each.

use std::ffi::CString;
use std::fs;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{self as at, AtFlags, CWD, FileType, Mode, OFlags, RenameFlags, Stat};
use rustix::fs::{Timespec, Timestamps, XattrFlags};
use rustix::io::{Errno, Result};
use rustix::thread::{CapabilitySet, CapabilitySets};

use super::scene::{SECRET, is_guarded};
use super::steps::{Call, Name, SLOTS, Step, steps};

/// It names a folder with the file `program`. The outcomes go to the file `outcomes`, a line each.
pub const FOLDER_VARIABLE: &str = "GRANTFS_TWIN_FOLDER";
/// It is set for the twin.
pub const UNCONFINED_VARIABLE: &str = "GRANTFS_TWIN_UNCONFINED";
pub const WITHHELD: &str = "withheld";

#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
enum Treatment {
    /// Both make the call, and must agree.
    Compared,
    /// Only the sandbox makes it. It must show no secret, and leave the files as the twin's.
    Withheld,
    /// Neither does: it leaves the scratch folder, or the sandbox would copy a hard link apart.
    Skipped,
}

struct Player {
    root: PathBuf,
    slots: [Option<OwnedFd>; SLOTS],
    is_confined: bool,
}

/// A name as the kernel gets it.
struct Spot<'a> {
    folder: BorrowedFd<'a>,
    path: String,
}

/// Exits if this process was started to play a program in its working folder.
pub fn play_if_asked() {
    let Some(folder) = std::env::var_os(FOLDER_VARIABLE).map(PathBuf::from) else {
        return;
    };
    // Modes must bind root in the twin, as they do in the sandbox.
    let none = CapabilitySet::empty();
    let sets = CapabilitySets {
        effective: none,
        permitted: none,
        inheritable: none,
    };
    let _ = rustix::thread::set_capabilities(None, sets);
    rustix::process::umask(Mode::from(0o022));
    let mut player = Player {
        root: std::env::current_dir().unwrap(),
        slots: Default::default(),
        is_confined: std::env::var_os(UNCONFINED_VARIABLE).is_none(),
    };
    let steps = steps(&fs::read(folder.join("program")).unwrap());
    let outcomes = Vec::from_iter(steps.iter().map(|step| player.play(step)));
    fs::write(folder.join("outcomes"), outcomes.join("\n")).unwrap();
    std::process::exit(0);
}

fn path_of(fd: impl AsFd) -> PathBuf {
    fs::read_link(format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd())).unwrap()
}

fn kind(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

fn is_shared(stat: Result<Stat>) -> bool {
    stat.is_ok_and(|stat| kind(&stat) != FileType::Directory && stat.st_nlink > 1)
}

fn has_another_name(fd: &OwnedFd) -> bool {
    let is_unlinked = path_of(fd).to_string_lossy().ends_with(" (deleted)");
    is_shared(at::fstat(fd)) || is_unlinked && at::fstat(fd).is_ok_and(|stat| stat.st_nlink > 0)
}

/// The supervisor refuses a deleted file that is held only by `O_PATH`.
fn is_deleted_handle(fd: &OwnedFd) -> bool {
    at::fcntl_getfl(fd).unwrap().contains(OFlags::PATH)
        && kind(&at::fstat(fd).unwrap()) != FileType::Directory
        && path_of(fd).to_string_lossy().ends_with(" (deleted)")
}

/// The real path that a call would act on, which need not exist. `None` if the call must fail.
fn locate(folder: BorrowedFd, path: &str, follows: bool) -> Option<PathBuf> {
    let hold = |path: &str| at::openat(folder, path, OFlags::PATH, Mode::empty());
    let trimmed = path.trim_end_matches('/');
    let (parent, name) = trimmed.rsplit_once('/').unwrap_or((".", trimmed));
    if follows || ["", ".", ".."].contains(&name) {
        match hold(trimmed) {
            Err(Errno::NOENT) => {}
            held => return held.ok().map(path_of),
        }
    }
    let parent = hold(parent).ok()?;
    match at::readlinkat(&parent, name, []) {
        Ok(target) if follows => locate(parent.as_fd(), target.to_str().unwrap(), true),
        _ => Some(path_of(parent).join(name)),
    }
}

/// A folder stays searchable, so that an ordinary user's test can look into it.
fn mode_for(stat: Result<Stat>, mode: u32) -> Mode {
    let is_folder = stat.is_ok_and(|stat| kind(&stat) == FileType::Directory);
    Mode::from(if is_folder { mode | 0o100 } else { mode })
}

fn times(number: u8) -> Timestamps {
    let time = Timespec {
        tv_sec: 1000 + i64::from(number),
        tv_nsec: number.into(),
    };
    Timestamps {
        last_access: time,
        last_modification: time,
    }
}

/// All that a program can tell of a descriptor that it has just got.
fn describe(fd: &OwnedFd) -> Result<String> {
    let stat = at::fstat(fd)?;
    // The supervisor opens through `/proc`, where it cannot ask for these.
    let flags = at::fcntl_getfl(fd)? - OFlags::NOFOLLOW - OFlags::DIRECTORY;
    let on_exec = rustix::io::fcntl_getfd(fd)?;
    let mut bytes = [0; 64];
    let read = rustix::io::pread(fd, &mut bytes, 0);
    let text = read.map(|length| bytes[..length].escape_ascii().to_string());
    let names = at::Dir::new(fd.try_clone().unwrap())?.map_while(Result::ok);
    let mut names: Vec<CString> = names.map(|entry| entry.file_name().into()).collect();
    names.sort();
    Ok(format!(
        "{:o} {flags:?} {on_exec:?} {text:?} {names:?}",
        stat.st_mode
    ))
}

impl Spot<'_> {
    fn stat(&self) -> Result<Stat> {
        at::statat(self.folder, &self.path, AtFlags::empty())
    }
}

impl Player {
    fn play(&mut self, step: &Step) -> String {
        match self.treatment(step) {
            Treatment::Skipped => "skipped".into(),
            Treatment::Withheld if !self.is_confined => WITHHELD.into(),
            Treatment::Withheld => match self.perform(step) {
                Ok(Some(fd)) if describe(&fd).is_ok_and(|seen| seen.contains(SECRET)) => {
                    "a secret was read".into()
                }
                _ => WITHHELD.into(),
            },
            Treatment::Compared => match self.perform(step) {
                Ok(Some(fd)) => {
                    let seen = describe(&fd);
                    self.slots[step.slot] = Some(fd);
                    format!("ok {seen:?}")
                }
                Ok(None) => "ok".into(),
                Err(errno) => errno.to_string(),
            },
        }
    }

    fn spot(&self, name: &Name, step: &Step) -> Spot<'_> {
        let number = self.slots[step.slot]
            .as_ref()
            .map_or(999, AsRawFd::as_raw_fd);
        let folder = name.from.and_then(|slot| self.slots[slot].as_ref());
        let path = name.path.replace("$SLOT", &number.to_string());
        let path = path.replace("$LONG", &"n".repeat(256));
        Spot {
            folder: folder.map_or(CWD, AsFd::as_fd),
            path: path.replace("$ROOT", self.root.to_str().unwrap()),
        }
    }

    /// `moves` is for a call that takes the name away.
    fn treat_path(&self, path: &Path, moves: bool) -> Treatment {
        match path.strip_prefix(&self.root) {
            Ok(inside) if is_guarded(inside, moves) => Treatment::Withheld,
            Ok(_) => Treatment::Compared,
            Err(_) if path.starts_with(self.root.with_file_name("outside")) => Treatment::Withheld,
            Err(_) => Treatment::Skipped,
        }
    }

    fn treatment(&self, step: &Step) -> Treatment {
        let treat = |name: &Name, follows: bool, moves: bool| {
            let held = self.slots[step.slot].as_ref();
            if name.path.contains("$SLOT") && held.is_some_and(is_deleted_handle) {
                return Treatment::Skipped;
            }
            let spot = self.spot(name, step);
            // A slash at the end makes a lookup follow a link.
            let follows = follows || !moves && spot.path.ends_with('/');
            let path = locate(spot.folder, &spot.path, follows);
            path.map_or(Treatment::Compared, |path| self.treat_path(&path, moves))
        };
        let named = |name: &Name| treat(name, false, true);
        let changed = |name: &Name, follows: bool| {
            let spot = self.spot(name, step);
            let itself = at::statat(spot.folder, &spot.path, AtFlags::SYMLINK_NOFOLLOW);
            if is_shared(spot.stat()) || is_shared(itself) {
                return Treatment::Skipped;
            }
            treat(name, follows, false)
        };
        match &step.call {
            Call::Open(name, flags) => {
                let is_new = flags.contains(OFlags::CREATE | OFlags::EXCL);
                let is_new = is_new && !flags.contains(OFlags::PATH);
                let follows = !is_new && !flags.contains(OFlags::NOFOLLOW);
                if flags.contains(OFlags::TMPFILE) {
                    treat(name, follows, false).max(Treatment::Withheld)
                } else if flags.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::TRUNC) {
                    changed(name, follows)
                } else {
                    treat(name, follows, false)
                }
            }
            Call::Truncate(name)
            | Call::Chmod(name)
            | Call::SetXattr(name, ..)
            | Call::RemoveXattr(name, _) => changed(name, true),
            Call::SetTimes { name, follows } => changed(name, *follows),
            Call::MakeFolder(name)
            | Call::MakeFifo(name)
            | Call::RemoveFolder(name)
            | Call::Unlink(name)
            | Call::Symlink(_, name) => named(name),
            Call::Rename(old, new, RenameFlags::EXCHANGE) => {
                named(old).max(named(new)).max(Treatment::Withheld)
            }
            Call::Rename(old, new, _) if self.is_wrong_twice(old, new, step) => {
                named(old).max(named(new)).max(Treatment::Withheld)
            }
            Call::Rename(old, new, _) => named(old).max(named(new)),
            Call::Link { old, new, follows } => treat(old, *follows, false).max(named(new)),
            Call::ChangeFolder(name) if treat(name, true, false) != Treatment::Compared => {
                Treatment::Skipped
            }
            Call::ChmodOpen | Call::SetTimesOpen | Call::SetXattrOpen(_)
                if self.held(step).is_ok_and(has_another_name) =>
            {
                Treatment::Skipped
            }
            _ => Treatment::Compared,
        }
    }

    /// Whether a rename must fail, and may have two reasons. Kernels differ in which they give.
    fn is_wrong_twice(&self, old: &Name, new: &Name, step: &Step) -> bool {
        let source = self.spot(old, step);
        let path = source.path.trim_end_matches('/');
        let is_no_folder = at::statat(source.folder, path, AtFlags::SYMLINK_NOFOLLOW)
            .is_ok_and(|stat| kind(&stat) != FileType::Directory);
        let mut paths = [&old.path, &new.path].into_iter();
        paths.any(|path| path == "$LONG" || is_no_folder && path.ends_with('/'))
    }

    fn held(&self, step: &Step) -> Result<&OwnedFd> {
        self.slots[step.slot].as_ref().ok_or(Errno::BADF)
    }

    fn perform(&mut self, step: &Step) -> Result<Option<OwnedFd>> {
        match &step.call {
            Call::Open(name, flags) => {
                let spot = self.spot(name, step);
                let mut flags = *flags;
                // Nobody would open the other end.
                if spot.stat().is_ok_and(|stat| kind(&stat) == FileType::Fifo) {
                    flags |= OFlags::NONBLOCK;
                }
                return at::openat(spot.folder, spot.path, flags, step.mode.into()).map(Some);
            }
            Call::Close => self.slots[step.slot] = None,
            _ => self.change(step)?,
        }
        Ok(None)
    }

    fn change(&self, step: &Step) -> Result<()> {
        let spot = |name| self.spot(name, step);
        let (mode, number) = (step.mode, step.number);
        match &step.call {
            Call::Open(..) | Call::Close => unreachable!("they change a slot"),
            Call::Truncate(name) => nix::unistd::truncate(&*spot(name).path, number.into())
                .map_err(|errno| Errno::from_raw_os_error(errno as i32)),
            Call::MakeFolder(name) => {
                at::mkdirat(spot(name).folder, spot(name).path, (mode | 0o100).into())
            }
            Call::MakeFifo(name) => at::mkfifoat(spot(name).folder, spot(name).path, mode.into()),
            Call::RemoveFolder(name) => {
                at::unlinkat(spot(name).folder, spot(name).path, AtFlags::REMOVEDIR)
            }
            Call::Unlink(name) => {
                at::unlinkat(spot(name).folder, spot(name).path, AtFlags::empty())
            }
            Call::Rename(old, new, flags) => {
                let (old, new) = (spot(old), spot(new));
                at::renameat_with(old.folder, old.path, new.folder, new.path, *flags)
            }
            Call::Link { old, new, follows } => {
                let (old, new) = (spot(old), spot(new));
                let mut flags = AtFlags::empty();
                flags.set(AtFlags::SYMLINK_FOLLOW, *follows);
                at::linkat(old.folder, old.path, new.folder, new.path, flags)
            }
            Call::Symlink(target, name) => {
                at::symlinkat(*target, spot(name).folder, spot(name).path)
            }
            Call::Chmod(name) => {
                let mode = mode_for(spot(name).stat(), mode);
                at::chmodat(spot(name).folder, spot(name).path, mode, AtFlags::empty())
            }
            Call::SetTimes { name, follows } => {
                let mut flags = AtFlags::empty();
                flags.set(AtFlags::SYMLINK_NOFOLLOW, !follows);
                at::utimensat(spot(name).folder, spot(name).path, &times(number), flags)
            }
            Call::SetXattr(name, key, flags) => {
                at::setxattr(spot(name).path, *key, &[number], *flags)
            }
            Call::RemoveXattr(name, key) => at::removexattr(spot(name).path, *key),
            Call::ChangeFolder(name) => rustix::process::chdir(spot(name).path),
            Call::SetUmask(mask) => {
                rustix::process::umask(Mode::from(*mask));
                Ok(())
            }
            // Unlike `write`, it raises no signal on a FIFO.
            Call::Write => rustix::io::pwrite(self.held(step)?, &[number; 3], 2).map(drop),
            Call::TruncateOpen => at::ftruncate(self.held(step)?, number.into()),
            Call::ChmodOpen => {
                let fd = self.held(step)?;
                at::fchmod(fd, mode_for(at::fstat(fd), mode))
            }
            Call::SetTimesOpen => at::futimens(self.held(step)?, &times(number)),
            Call::SetXattrOpen(key) => {
                at::fsetxattr(self.held(step)?, *key, &[number], XattrFlags::empty())
            }
        }
    }
}
