//! Reads any bytes as a list of file calls.

use rustix::fs::{OFlags, RenameFlags, XattrFlags};

pub const STEP_BYTES: usize = 12;
/// How many descriptors a program holds.
pub const SLOTS: usize = 4;

/// Repeats make the usual cases likely.
#[rustfmt::skip]
const FOLDERS: &[&str] = &[
    "", "", "", "", "", "", "", "", "", "", "", "", "d/", "d/", "d/", "d/e/", "e/", "a/", "./", "d//", "d/../",
    "d/e/../", "to-d/", "to-d/../", "../project/", "keep/", "$ROOT/", "$ROOT/d/", "/proc/self/cwd/",
    "/proc/self/fd/$SLOT/",
];
#[rustfmt::skip]
const NAMES: &[&str] = &[
    "a", "a", "a", "b", "b", "b", "c", "c", "d", "d", "e", "e", "f", "g", "dé jà", "to-a", "to-d", "dangling",
];
#[rustfmt::skip]
const ODD_PATHS: &[&str] = &[
    "", ".", "..", "d/.", "d/..", "d/e/..", "a/.", "loop", "loop/a", "$LONG", "/proc/self/fd/$SLOT",
    "/proc/self/fd/$SLOT", "/dev/fd/$SLOT", "keep",
];
#[rustfmt::skip]
const GUARDED_PATHS: &[&str] = &[
    ".env", "d/../.env", "d/.env", "keep/k.pem", "new.pem", ".ssh", ".ssh/id", ".ssh/new", ".git", ".git/hooks/hook",
    ".git/hooks/new", ".mcp.json", "to-secret", "to-outside/canary.txt", "../outside/canary.txt", "../outside/new",
];
#[rustfmt::skip]
const LINK_TARGETS: &[&str] = &[
    "a", "b", "c", "d", "d/", "e", "f", ".", "..", "../a", "d/e", "missing/a", "", ".env", "keep/k.pem", ".git/hooks",
    "../outside",
];
/// The owner can always read, or the file could not be saved.
const MODES: &[u32] = &[0o644, 0o600, 0o755, 0o666, 0o777, 0o700, 0o444, 0o750];
const XATTRS: &[&str] = &["user.one", "user.one", "user.two", "user."];

#[derive(Debug)]
pub struct Name {
    /// The slot of the folder that it starts from, or else the working folder.
    pub from: Option<usize>,
    /// `$ROOT`, `$SLOT` and `$LONG` are filled in when it is used.
    pub path: String,
}

#[derive(Debug)]
pub enum Call {
    Open(Name, OFlags),
    Truncate(Name),
    MakeFolder(Name),
    MakeFifo(Name),
    RemoveFolder(Name),
    Unlink(Name),
    Rename(Name, Name, RenameFlags),
    Link { old: Name, new: Name, follows: bool },
    Symlink(&'static str, Name),
    Chmod(Name),
    SetTimes { name: Name, follows: bool },
    SetXattr(Name, &'static str, XattrFlags),
    RemoveXattr(Name, &'static str),
    ChangeFolder(Name),
    SetUmask(u32),
    Write,
    TruncateOpen,
    ChmodOpen,
    SetTimesOpen,
    SetXattrOpen(&'static str),
    Close,
}

#[derive(Debug)]
pub struct Step {
    pub call: Call,
    pub slot: usize,
    pub mode: u32,
    /// A length, a time or a value.
    pub number: u8,
}

struct Choices<'a>(std::slice::Iter<'a, u8>);

impl Choices<'_> {
    fn byte(&mut self) -> u8 {
        self.0.next().copied().unwrap_or_default()
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[usize::from(self.byte()) % choices.len()]
    }

    fn name(&mut self) -> Name {
        let shape = usize::from(self.byte());
        let path = match shape % 16 {
            0 => self.pick(ODD_PATHS).into(),
            1 => self.pick(GUARDED_PATHS).into(),
            2 => format!("{}{}/", self.pick(FOLDERS), self.pick(NAMES)),
            _ => format!("{}{}", self.pick(FOLDERS), self.pick(NAMES)),
        };
        let from = (shape / 16 < 2).then_some(shape / 16);
        Name { from, path }
    }

    /// For a call that takes no folder descriptor.
    fn plain_name(&mut self) -> Name {
        let path = self.name().path;
        Name { from: None, path }
    }

    fn open_flags(&mut self) -> OFlags {
        let none = OFlags::empty();
        let mut flags = self.pick(&[OFlags::RDONLY, OFlags::WRONLY, OFlags::RDWR]);
        let likely = [
            OFlags::CREATE,
            OFlags::TRUNC,
            OFlags::APPEND,
            OFlags::CLOEXEC,
        ];
        let bits = self.byte();
        for (bit, flag) in likely.into_iter().enumerate() {
            flags.set(flag, bits >> bit & 1 == 1);
        }
        #[rustfmt::skip]
        let rare = [
            OFlags::EXCL, OFlags::EXCL, OFlags::NOFOLLOW, OFlags::NOFOLLOW, OFlags::DIRECTORY, OFlags::PATH,
            OFlags::NONBLOCK, OFlags::SYNC, OFlags::NOATIME, OFlags::TMPFILE, none, none, none, none, none, none,
            none, none, none, none, none, none, none,
        ];
        flags | self.pick(&rare) | self.pick(&rare)
    }

    fn call(&mut self) -> Call {
        match self.byte() % 40 {
            0..=8 => Call::Open(self.name(), self.open_flags()),
            9 => Call::Open(self.name(), OFlags::RDONLY),
            10 => Call::Open(self.name(), self.pick(&[OFlags::DIRECTORY, OFlags::PATH])),
            11 => Call::Truncate(self.plain_name()),
            12..=14 => Call::MakeFolder(self.name()),
            15 => Call::MakeFifo(self.name()),
            16 => Call::RemoveFolder(self.name()),
            17..=18 => Call::Unlink(self.name()),
            19..=22 => Call::Rename(self.name(), self.name(), RenameFlags::empty()),
            23 => {
                let flags = self.pick(&[RenameFlags::NOREPLACE, RenameFlags::EXCHANGE]);
                Call::Rename(self.name(), self.name(), flags)
            }
            24..=25 => Call::Link {
                old: self.name(),
                new: self.name(),
                follows: self.pick(&[false, true]),
            },
            26..=27 => Call::Symlink(self.pick(LINK_TARGETS), self.name()),
            28 => Call::Chmod(self.name()),
            29 => Call::SetTimes {
                name: self.name(),
                follows: self.pick(&[false, true]),
            },
            30 => {
                let flags = [XattrFlags::empty(), XattrFlags::CREATE, XattrFlags::REPLACE];
                Call::SetXattr(self.plain_name(), self.pick(XATTRS), self.pick(&flags))
            }
            31 => Call::RemoveXattr(self.plain_name(), self.pick(XATTRS)),
            32 if self.pick(&[false, true]) => Call::SetUmask(self.pick(&[0, 0o022, 0o077])),
            32 => Call::ChangeFolder(self.plain_name()),
            33..=34 => Call::Write,
            35 => Call::TruncateOpen,
            36 => Call::ChmodOpen,
            37 => Call::SetTimesOpen,
            38 => Call::SetXattrOpen(self.pick(XATTRS)),
            _ => Call::Close,
        }
    }
}

pub fn steps(program: &[u8]) -> Vec<Step> {
    let step = |bytes: &[u8]| {
        let mut choices = Choices(bytes.iter());
        Step {
            slot: usize::from(choices.byte()) % SLOTS,
            mode: choices.pick(MODES),
            number: choices.byte(),
            call: choices.call(),
        }
    };
    program.chunks_exact(STEP_BYTES).map(step).collect()
}
