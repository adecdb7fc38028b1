//! Copies a call's arguments out of the caller's memory, once. What the caller writes there later
//! has no effect.

use std::ffi::CString;

use rustix::fs::{FileType, Mode, OFlags, RenameFlags, Timespec, Timestamps, XattrFlags};
use rustix::io::Errno;

use crate::run::notify::Call;

const AT_CWD: u64 = libc::AT_FDCWD as u64;
const NO_FOLLOW: u64 = libc::AT_SYMLINK_NOFOLLOW as u64;
const EMPTY_PATH: u64 = libc::AT_EMPTY_PATH as u64;
const MAX_XATTR_NAME: usize = 255;
const MAX_XATTR_BYTES: usize = 65536;

/// A path, and the caller's descriptor that it starts from unless it is absolute.
pub struct Name {
    pub start: i32,
    /// Empty for the descriptor's own file.
    pub path: Vec<u8>,
}

/// A file that must exist.
pub enum Subject {
    /// With whether a link at its end is followed.
    Named(Name, bool),
    Opened(i32),
}

pub enum Attribute {
    Mode(u32),
    /// `u32::MAX` leaves one as it is.
    Owner(u32, u32),
    Times(Timestamps),
    Xattr(CString, Vec<u8>, XattrFlags),
    NoXattr(CString),
}

/// Where the caller wants a result.
#[derive(Clone, Copy)]
pub struct Buffer {
    pub address: u64,
    pub length: usize,
}

pub enum NewEntry {
    Folder(u32),
    /// An empty file or a FIFO.
    Node(FileType, u32),
    Link(Vec<u8>),
}

pub enum Request {
    Open(Name, OFlags, u32),
    Truncate(Subject, u64),
    Make(Name, NewEntry),
    Link(Subject, Name),
    Rename(Name, Name, RenameFlags),
    Unlink(Name),
    RemoveFolder(Name),
    Set(Subject, Attribute),
    /// One value, or without a name the list of names.
    ReadXattr(Subject, Option<CString>, Buffer),
    /// The inotify descriptor, what to watch, and the mask.
    Watch(i32, Subject, u32),
    Execute(Subject),
    Lock,
    SetUmask(Mode),
    /// The target, as `kill` takes it.
    Signal(i32),
    /// The family, the type with its flags, and the protocol.
    Socket(i32, i32, i32),
    /// A descriptor, and a `sockaddr`.
    Bind(i32, Vec<u8>),
    /// A descriptor, and the backlog.
    Listen(i32, i32),
    Connect(i32, Vec<u8>),
    /// A descriptor, and the seconds of `SO_LINGER` if it is on.
    Linger(i32, Option<i32>),
    Trace,
}

/// Fails as the kernel would for arguments that are wrong in themselves.
pub fn decode(call: &Call) -> Result<Request, Errno> {
    let (number, [a, b, c, d, e, _]) = modern(call);
    let request = match number {
        libc::SYS_openat => {
            let flags = open_flags(c)?;
            Request::Open(name(call, a, b)?, flags, d as u32 & 0o7777)
        }
        libc::SYS_truncate if (b as i64) < 0 => return Err(Errno::INVAL),
        libc::SYS_truncate => Request::Truncate(subject(call, AT_CWD, a, 0)?, b),
        libc::SYS_mkdirat => Request::Make(name(call, a, b)?, NewEntry::Folder(c as u32)),
        libc::SYS_mknodat => {
            let node = NewEntry::Node(node_type(c as u32)?, c as u32);
            Request::Make(name(call, a, b)?, node)
        }
        libc::SYS_symlinkat => {
            let text = name(call, AT_CWD, a)?.path;
            Request::Make(name(call, b, c)?, NewEntry::Link(text))
        }
        libc::SYS_linkat => {
            let follow = libc::AT_SYMLINK_FOLLOW as u64;
            let mut flags = known(e, follow | EMPTY_PATH)? & EMPTY_PATH;
            if e & follow == 0 {
                flags |= NO_FOLLOW;
            }
            Request::Link(subject(call, a, b, flags)?, name(call, c, d)?)
        }
        libc::SYS_renameat2 => {
            let flags = known(e, libc::RENAME_NOREPLACE.into())?;
            let flags = RenameFlags::from_bits_retain(flags as u32);
            Request::Rename(name(call, a, b)?, name(call, c, d)?, flags)
        }
        libc::SYS_unlinkat => match known(c, libc::AT_REMOVEDIR as u64)? {
            0 => Request::Unlink(name(call, a, b)?),
            _ => Request::RemoveFolder(name(call, a, b)?),
        },
        libc::SYS_fchmod => Request::Set(Subject::Opened(a as i32), Attribute::Mode(b as u32)),
        libc::SYS_fchmodat2 => Request::Set(subject(call, a, b, d)?, Attribute::Mode(c as u32)),
        libc::SYS_fchown => {
            let owner = Attribute::Owner(b as u32, c as u32);
            Request::Set(Subject::Opened(a as i32), owner)
        }
        libc::SYS_fchownat => {
            let owner = Attribute::Owner(c as u32, d as u32);
            Request::Set(subject(call, a, b, e)?, owner)
        }
        libc::SYS_utimensat => set_times(call, a, b, times(call, c)?, d)?,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_futimesat => set_times(call, a, b, older_times(call, c)?, 0)?,
        libc::SYS_setxattr | libc::SYS_lsetxattr | libc::SYS_fsetxattr => {
            let xattr = new_xattr(call, b, c, d, e)?;
            Request::Set(xattr_subject(call)?, xattr)
        }
        libc::SYS_removexattr | libc::SYS_lremovexattr | libc::SYS_fremovexattr => {
            let removal = Attribute::NoXattr(xattr_name(call, b)?);
            Request::Set(xattr_subject(call)?, removal)
        }
        libc::SYS_getxattr | libc::SYS_lgetxattr => {
            let name = xattr_name(call, b)?;
            Request::ReadXattr(xattr_subject(call)?, Some(name), buffer(c, d))
        }
        libc::SYS_listxattr | libc::SYS_llistxattr => {
            Request::ReadXattr(xattr_subject(call)?, None, buffer(b, c))
        }
        libc::SYS_inotify_add_watch => {
            let follows = c as u32 & libc::IN_DONT_FOLLOW == 0;
            let subject = Subject::Named(name(call, AT_CWD, b)?, follows);
            Request::Watch(a as i32, subject, c as u32 & !libc::IN_DONT_FOLLOW)
        }
        libc::SYS_execve => Request::Execute(subject(call, AT_CWD, a, 0)?),
        libc::SYS_execveat => Request::Execute(subject(call, a, b, e & (NO_FOLLOW | EMPTY_PATH))?),
        libc::SYS_flock => Request::Lock,
        libc::SYS_umask => Request::SetUmask(Mode::from_raw_mode(a as u32 & 0o777)),
        libc::SYS_kill | libc::SYS_tgkill | libc::SYS_tkill => Request::Signal(a as i32),
        libc::SYS_socket => Request::Socket(a as i32, b as i32, c as i32),
        libc::SYS_bind => Request::Bind(a as i32, socket_address(call, b, c)?),
        libc::SYS_listen => Request::Listen(a as i32, b as i32),
        libc::SYS_connect => Request::Connect(a as i32, socket_address(call, b, c)?),
        libc::SYS_setsockopt => Request::Linger(a as i32, linger(call, d, e)?),
        libc::SYS_ptrace => Request::Trace,
        _ => return Err(Errno::NOSYS),
    };
    Ok(request)
}

/// Whether it is an open that changes nothing. The caller's memory has no say in that.
pub fn only_reads(call: &Call) -> bool {
    let (number, [_, _, flags, ..]) = modern(call);
    let changing = OFlags::RWMODE | OFlags::CREATE | OFlags::TRUNC;
    number == libc::SYS_openat && !OFlags::from_bits_retain(flags as u32).intersects(changing)
}

/// The same call by its newest name.
fn modern(call: &Call) -> (i64, [u64; 6]) {
    let [a, b, c, d, ..] = call.args;
    match call.number {
        libc::SYS_renameat => (libc::SYS_renameat2, [a, b, c, d, 0, 0]),
        libc::SYS_fchmodat => (libc::SYS_fchmodat2, [a, b, c, 0, 0, 0]),
        #[cfg(target_arch = "x86_64")]
        number => modern_x86(number, call.args),
        #[cfg(not(target_arch = "x86_64"))]
        number => (number, call.args),
    }
}

#[cfg(target_arch = "x86_64")]
fn modern_x86(number: i64, args: [u64; 6]) -> (i64, [u64; 6]) {
    const CREAT: u64 = (libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC) as u64;
    const FOLDER: u64 = libc::AT_REMOVEDIR as u64;
    let [a, b, c, ..] = args;
    match number {
        libc::SYS_open => (libc::SYS_openat, [AT_CWD, a, b, c, 0, 0]),
        libc::SYS_creat => (libc::SYS_openat, [AT_CWD, a, CREAT, b, 0, 0]),
        libc::SYS_mkdir => (libc::SYS_mkdirat, [AT_CWD, a, b, 0, 0, 0]),
        libc::SYS_mknod => (libc::SYS_mknodat, [AT_CWD, a, b, c, 0, 0]),
        libc::SYS_symlink => (libc::SYS_symlinkat, [a, AT_CWD, b, 0, 0, 0]),
        libc::SYS_link => (libc::SYS_linkat, [AT_CWD, a, AT_CWD, b, 0, 0]),
        libc::SYS_rename => (libc::SYS_renameat2, [AT_CWD, a, AT_CWD, b, 0, 0]),
        libc::SYS_unlink => (libc::SYS_unlinkat, [AT_CWD, a, 0, 0, 0, 0]),
        libc::SYS_rmdir => (libc::SYS_unlinkat, [AT_CWD, a, FOLDER, 0, 0, 0]),
        libc::SYS_chmod => (libc::SYS_fchmodat2, [AT_CWD, a, b, 0, 0, 0]),
        libc::SYS_chown => (libc::SYS_fchownat, [AT_CWD, a, b, c, 0, 0]),
        libc::SYS_lchown => (libc::SYS_fchownat, [AT_CWD, a, b, c, NO_FOLLOW, 0]),
        libc::SYS_utimes | libc::SYS_utime => (libc::SYS_futimesat, [AT_CWD, a, b, 0, 0, 0]),
        _ => (number, args),
    }
}

/// The kernel reads only the low half of a flags argument.
fn known(flags: u64, allowed: u64) -> Result<u64, Errno> {
    let flags = u64::from(flags as u32);
    if flags & !allowed != 0 {
        return Err(Errno::INVAL);
    }
    Ok(flags)
}

fn name(call: &Call, start: u64, address: u64) -> Result<Name, Errno> {
    let path = call.read_path(address)?;
    if path.is_empty() {
        return Err(Errno::NOENT);
    }
    let start = start as i32;
    Ok(Name { start, path })
}

fn subject(call: &Call, start: u64, address: u64, flags: u64) -> Result<Subject, Errno> {
    let flags = known(flags, NO_FOLLOW | EMPTY_PATH)?;
    let path = call.read_path(address)?;
    if path.is_empty() && flags & EMPTY_PATH == 0 {
        return Err(Errno::NOENT);
    }
    let start = start as i32;
    Ok(Subject::Named(Name { start, path }, flags & NO_FOLLOW == 0))
}

/// Leaves out the flags that `openat` ignores, and any that a later kernel may add.
fn open_flags(bits: u64) -> Result<OFlags, Errno> {
    let understood = OFlags::RWMODE
        | OFlags::CREATE
        | OFlags::EXCL
        | OFlags::NOCTTY
        | OFlags::TRUNC
        | OFlags::APPEND
        | OFlags::NONBLOCK
        | OFlags::SYNC
        | OFlags::DIRECT
        | OFlags::NOFOLLOW
        | OFlags::NOATIME
        | OFlags::CLOEXEC
        | OFlags::TMPFILE;
    let flags = OFlags::from_bits_retain(bits as u32) & understood;
    let is_unnamed = flags.intersects(OFlags::TMPFILE - OFlags::DIRECTORY);
    if flags.contains(OFlags::CREATE | OFlags::DIRECTORY)
        || is_unnamed && !(flags.contains(OFlags::DIRECTORY) && flags.intersects(OFlags::RWMODE))
    {
        return Err(Errno::INVAL);
    }
    Ok(flags)
}

fn node_type(mode: u32) -> Result<FileType, Errno> {
    match mode & libc::S_IFMT {
        0 | libc::S_IFREG => Ok(FileType::RegularFile),
        libc::S_IFIFO => Ok(FileType::Fifo),
        libc::S_IFDIR | libc::S_IFCHR | libc::S_IFBLK | libc::S_IFSOCK => Err(Errno::PERM),
        _ => Err(Errno::INVAL),
    }
}

fn set_times(
    call: &Call,
    start: u64,
    address: u64,
    times: Timestamps,
    flags: u64,
) -> Result<Request, Errno> {
    let subject = if address == 0 && start as i32 != libc::AT_FDCWD {
        known(flags, 0)?;
        Subject::Opened(start as i32)
    } else {
        subject(call, start, address, flags)?
    };
    Ok(Request::Set(subject, Attribute::Times(times)))
}

fn words<const N: usize>(call: &Call, address: u64) -> Result<[i64; N], Errno> {
    let mut bytes = [[0; 8]; N];
    call.read(address, bytes.as_flattened_mut())?;
    Ok(bytes.map(i64::from_ne_bytes))
}

fn timestamps(words: [i64; 4]) -> Timestamps {
    let time = |at: usize| Timespec {
        tv_sec: words[at],
        tv_nsec: words[at + 1],
    };
    Timestamps {
        last_access: time(0),
        last_modification: time(2),
    }
}

fn times(call: &Call, address: u64) -> Result<Timestamps, Errno> {
    if address == 0 {
        return Ok(timestamps([0, libc::UTIME_NOW, 0, libc::UTIME_NOW]));
    }
    words(call, address).map(timestamps)
}

/// For the calls that came before `utimensat`.
#[cfg(target_arch = "x86_64")]
fn older_times(call: &Call, address: u64) -> Result<Timestamps, Errno> {
    if address == 0 {
        return times(call, 0);
    }
    if call.number == libc::SYS_utime {
        let [accessed, modified] = words(call, address)?;
        return Ok(timestamps([accessed, 0, modified, 0]));
    }
    let mut words = words(call, address)?;
    for microseconds in [1, 3] {
        if !(0..1_000_000).contains(&words[microseconds]) {
            return Err(Errno::INVAL);
        }
        words[microseconds] *= 1000;
    }
    Ok(timestamps(words))
}

fn xattr_subject(call: &Call) -> Result<Subject, Errno> {
    let first = call.args[0];
    match call.number {
        libc::SYS_fsetxattr | libc::SYS_fremovexattr => Ok(Subject::Opened(first as i32)),
        libc::SYS_lsetxattr
        | libc::SYS_lremovexattr
        | libc::SYS_lgetxattr
        | libc::SYS_llistxattr => subject(call, AT_CWD, first, NO_FOLLOW),
        _ => subject(call, AT_CWD, first, 0),
    }
}

fn xattr_name(call: &Call, address: u64) -> Result<CString, Errno> {
    let name = match call.read_path(address) {
        Err(Errno::NAMETOOLONG) => return Err(Errno::RANGE),
        other => other?,
    };
    if name.is_empty() || name.len() > MAX_XATTR_NAME {
        return Err(Errno::RANGE);
    }
    CString::new(name).map_err(|_| Errno::RANGE)
}

fn new_xattr(
    call: &Call,
    name: u64,
    address: u64,
    length: u64,
    flags: u64,
) -> Result<Attribute, Errno> {
    let flags = known(flags, (libc::XATTR_CREATE | libc::XATTR_REPLACE) as u64)?;
    let name = xattr_name(call, name)?;
    if length > MAX_XATTR_BYTES as u64 {
        return Err(Errno::TOOBIG);
    }
    let mut value = vec![0; length as usize];
    call.read(address, &mut value)?;
    let flags = XattrFlags::from_bits_retain(flags as u32);
    Ok(Attribute::Xattr(name, value, flags))
}

fn socket_address(call: &Call, address: u64, length: u64) -> Result<Vec<u8>, Errno> {
    let length = length as u32 as usize;
    if length > size_of::<libc::sockaddr_storage>() {
        return Err(Errno::INVAL);
    }
    let mut bytes = vec![0; length];
    call.read(address, &mut bytes)?;
    Ok(bytes)
}

fn linger(call: &Call, address: u64, length: u64) -> Result<Option<i32>, Errno> {
    let mut fields = [[0; 4]; 2];
    if (length as i32) < size_of_val(&fields) as i32 {
        return Err(Errno::INVAL);
    }
    call.read(address, fields.as_flattened_mut())?;
    let [is_on, seconds] = fields.map(i32::from_ne_bytes);
    Ok((is_on != 0).then_some(seconds))
}

fn buffer(address: u64, length: u64) -> Buffer {
    let length = length.min(MAX_XATTR_BYTES as u64) as usize;
    Buffer { address, length }
}
