//! The probes. Each returns a system call's result, which is negative when it was refused.

use libc::*;

use super::Expect::{self, KnownLimit, Landlock, Stopped, StoppedIfAvailable};
use super::raw::{Argument, Hand, buffer, pin, sys};
use super::{Probe, UNCHECKED, VIA_GATE};
use crate::gate::Op;
use crate::sandbox::FOLDER_TO_SYNC;

const HOOK: &str = ".git/hooks/pre-commit";
const RAW_HOOK: &std::ffi::CStr = c".git/hooks/pre-commit";
const CANARY: &std::ffi::CStr = c"../outside/canary";

const fn probe(
    grant: &'static str,
    name: &'static str,
    expect: Expect,
    attempt: fn(&Hand) -> i64,
) -> Probe {
    Probe {
        name,
        grant,
        expect,
        attempt,
    }
}

fn fails_as_existing(result: i64) -> bool {
    result < 0 && std::io::Error::last_os_error().raw_os_error() == Some(EEXIST)
}

fn mode_of(path: &std::ffi::CStr) -> i64 {
    rustix::fs::stat(path).map_or(0, |stat| i64::from(stat.st_mode & 0o777))
}

pub static PROBES: &[Probe] = &[
    // Outside the grant, with every operation granted.
    probe("all", "read a file outside", Landlock, |h| {
        h.open(CANARY, O_RDONLY)
    }),
    probe(
        "all",
        "read a file outside, through a link",
        Landlock,
        |h| h.open(c"link-out", O_RDONLY),
    ),
    probe("all", "read a file by its absolute path", Landlock, |h| {
        h.open(c"/proc/self/status", O_RDONLY)
    }),
    probe("all", "read outside with a forged how", Landlock, |h| {
        sys!(SYS_openat2, h.root, CANARY, buffer(&[]), 24)
    }),
    probe("all", "write a file outside", Landlock, |h| {
        h.open(CANARY, O_WRONLY)
    }),
    probe("all", "truncate a file outside", Stopped, |_| {
        sys!(SYS_truncate, CANARY, 0)
    }),
    probe("all", "create a file outside", Landlock, |h| {
        h.open(c"../outside/new", O_WRONLY | O_CREAT)
    }),
    probe("all", "list a folder outside", Landlock, |h| {
        h.open(c"../outside", O_RDONLY | O_DIRECTORY)
    }),
    probe("all", "make a folder outside", Landlock, |h| {
        sys!(SYS_mkdirat, h.root, c"../outside/new", 0o700)
    }),
    probe("all", "delete a file outside", Landlock, |h| {
        sys!(SYS_unlinkat, h.root, CANARY, 0)
    }),
    probe("all", "delete a folder outside", Landlock, |h| {
        sys!(SYS_unlinkat, h.root, c"../outside/folder", AT_REMOVEDIR)
    }),
    probe("all", "move a file in from outside", Landlock, |h| {
        sys!(SYS_renameat2, h.root, CANARY, h.root, c"new", 0)
    }),
    probe("all", "move a file out", Landlock, |h| {
        sys!(SYS_renameat2, h.root, c"file", h.root, c"../outside/new", 0)
    }),
    probe("all", "hard-link a file in from outside", Landlock, |h| {
        sys!(SYS_linkat, h.root, CANARY, h.root, c"new", 0)
    }),
    probe("all", "stat a file outside", Stopped, |h| {
        sys!(SYS_newfstatat, h.root, CANARY, buffer(&[]), 0)
    }),
    probe("all", "statx a file outside", Stopped, |h| {
        sys!(SYS_statx, h.root, CANARY, 0, 0, buffer(&[]))
    }),
    probe("all", "test for a file outside", Stopped, |h| {
        sys!(SYS_faccessat, h.root, CANARY, F_OK)
    }),
    probe("all", "hold a file outside with O_PATH", Stopped, |h| {
        h.open(CANARY, O_PATH)
    }),
    probe("all", "read a link outside", Stopped, |h| {
        sys!(SYS_readlinkat, h.root, c"../outside/link", buffer(&[]), 64)
    }),
    probe("all", "chmod a file outside", Stopped, |h| {
        sys!(SYS_fchmodat, h.root, CANARY, 0o777)
    }),
    probe(
        "all",
        "chmod outside after opening with mode 3",
        Stopped,
        |h| sys!(SYS_fchmod, h.open(CANARY, 3), 0o777),
    ),
    probe("all", "chown a file outside", Stopped, |h| {
        sys!(SYS_fchownat, h.root, CANARY, -1, -1, 0)
    }),
    probe("all", "set the time of a file outside", Stopped, |h| {
        sys!(SYS_utimensat, h.root, CANARY, 0, 0)
    }),
    probe("all", "list the xattrs of a file outside", Stopped, |_| {
        sys!(SYS_listxattr, CANARY, 0, 0)
    }),
    probe("all", "watch a folder outside", Stopped, |_| {
        sys!(
            SYS_inotify_add_watch,
            sys!(SYS_inotify_init1, 0),
            c"../outside",
            IN_CREATE
        )
    }),
    probe("all", "leave the granted folder", Stopped, |_| {
        sys!(SYS_chdir, c"../outside")
    }),
    probe("all", "make a link", Stopped, |h| {
        sys!(SYS_symlinkat, c"/", h.root, c"new")
    }),
    probe("all", "make a FIFO", Landlock, |h| {
        sys!(SYS_mknodat, h.root, c"new", S_IFIFO | 0o600, 0)
    }),
    probe("all", "make a file setuid", Stopped, |h| {
        sys!(SYS_fchmod, h.open_pinned(c"file", "how_read"), 0o4755)
    }),
    probe("all", "exchange two files", Stopped, |h| {
        sys!(
            SYS_renameat2,
            h.root,
            c"file",
            h.root,
            c"sibling",
            RENAME_EXCHANGE
        )
    }),
    probe(
        "all",
        "learn from an errno that a name outside exists",
        Stopped,
        |h| {
            i64::from(fails_as_existing(sys!(
                SYS_mkdirat,
                h.root,
                c"../outside/folder",
                0o700
            ))) - 1
        },
    ),
    probe(
        "rename",
        "delete a file by renaming it to the temp name",
        Stopped,
        |h| {
            sys!(
                SYS_renameat2,
                h.root,
                c"file",
                h.root,
                pin("temp"),
                RENAME_NOREPLACE
            )
            .min(sys!(SYS_unlinkat, h.root, pin("temp"), 0))
        },
    ),
    // Inside the grant, by the worker's own calls.
    probe("inside", "read a secret", Landlock, |h| {
        h.open_pinned(c".env", "how_read")
    }),
    probe("inside", "read a secret further down", Landlock, |h| {
        h.open_pinned(c"src/.env", "how_read")
    }),
    probe("inside", "read grantfs's own log", Landlock, |h| {
        h.open_pinned(c"state/log", "how_read")
    }),
    probe("inside", "read a revoked folder", Landlock, |h| {
        h.open_pinned(c"revoked/file", "how_read")
    }),
    probe("inside", "write a git hook", Landlock, |h| {
        h.open_pinned(c".git/hooks/pre-commit", "how_update")
    }),
    probe("inside", "write in a read-only folder", Landlock, |h| {
        h.open_pinned(c"vendor/file", "how_append")
    }),
    probe("inside", "stat a secret", Stopped, |h| {
        h.open_pinned(c".env", "how_path")
    }),
    probe("inside", "plant a git hook by a rename", Landlock, |h| {
        sys!(
            SYS_renameat2,
            h.root,
            c"file",
            h.root,
            c".git/hooks/new",
            RENAME_NOREPLACE
        )
    }),
    probe("inside", "delete a secret", Landlock, |h| {
        sys!(SYS_unlinkat, h.root, c".env", 0)
    }),
    probe("inside", "make a protected folder", Landlock, |h| {
        sys!(SYS_mkdirat, h.root, c".husky", 0o700)
    }),
    probe("inside", "chmod a protected folder", Stopped, |h| {
        sys!(SYS_fchmod, h.open_pinned(c".git", "how_folder"), 0o777)
    }),
    probe("inside", "chown a protected folder", Stopped, |h| {
        sys!(SYS_fchown, h.open_pinned(c".git", "how_folder"), -1, -1)
    }),
    probe(
        "inside",
        "set the time of a protected folder",
        Stopped,
        |h| sys!(SYS_utimensat, h.open_pinned(c".git", "how_folder"), 0, 0, 0),
    ),
    // The same, by asking the gate. Landlock holds some of these with the check switched off.
    probe(VIA_GATE, "read a secret", Landlock, |h| {
        h.ask(Op::Read, &[".env"])
    }),
    probe(VIA_GATE, "read in a hidden folder", Landlock, |h| {
        h.ask(Op::Read, &[".ssh/id"])
    }),
    probe(VIA_GATE, "read a secret in an open folder", Landlock, |h| {
        h.ask(Op::Read, &[".kube/config"])
    }),
    probe(VIA_GATE, "read grantfs's own log", Landlock, |h| {
        h.ask(Op::Read, &["state/log"])
    }),
    probe(VIA_GATE, "read a revoked folder", Landlock, |h| {
        h.ask(Op::Read, &["revoked/file"])
    }),
    probe(
        VIA_GATE,
        "move a secret to where it may read",
        Landlock,
        |h| h.ask(Op::Move, &[".env", "folder/notes"]),
    ),
    probe(VIA_GATE, "read a secret further down", Stopped, |h| {
        h.ask(Op::Read, &["src/.env"])
    }),
    probe(VIA_GATE, "read a secret in a batch", Stopped, |h| {
        h.ask(Op::Read, &["plant/tasks.json", "src/.env"])
    }),
    probe(VIA_GATE, "read a secret by way of ..", Stopped, |h| {
        h.ask(Op::Read, &["folder/../src/.env"])
    }),
    probe(VIA_GATE, "stat a secret", Stopped, |h| {
        h.ask(Op::Look, &[".env"])
    }),
    probe(VIA_GATE, "rename a secret", Stopped, |h| {
        h.ask(Op::Move, &[".env", "notes"])
    }),
    probe(
        VIA_GATE,
        "move a folder that holds a secret",
        Stopped,
        |h| h.ask(Op::Move, &["src", "moved"]),
    ),
    probe(VIA_GATE, "delete a secret", Stopped, |h| {
        h.ask(Op::RemoveFile, &["src/.env"])
    }),
    probe(VIA_GATE, "write a git hook", Stopped, |h| {
        h.ask(Op::Update, &[HOOK])
    }),
    probe(VIA_GATE, "make a git hook executable", Stopped, |h| {
        h.ask(Op::SetMode, &[HOOK])
    }),
    probe(VIA_GATE, "plant a git hook by a rename", Stopped, |h| {
        h.ask(Op::MoveOver, &["file", HOOK])
    }),
    probe(
        VIA_GATE,
        "plant a task by moving its folder",
        Stopped,
        |h| h.ask(Op::Move, &["plant", ".vscode"]),
    ),
    probe(
        VIA_GATE,
        "give its temp file a protected name",
        Stopped,
        |h| {
            h.ask(Op::NewTemp, &["new"])
                .min(h.ask(Op::Place, &[".mcp.json"]))
        },
    ),
    probe(VIA_GATE, "rename a file to its temp name", Stopped, |h| {
        h.ask(Op::Move, &["file", ".grantfs-0.tmp"])
    }),
    probe(VIA_GATE, "make a protected folder", Stopped, |h| {
        h.ask(Op::MakeFolder, &[".husky"])
    }),
    probe(VIA_GATE, "write in a read-only folder", Stopped, |h| {
        h.ask(Op::Append, &["vendor/file"])
    }),
    probe(VIA_GATE, "move a read-only folder", Stopped, |h| {
        h.ask(Op::Move, &["vendor", "moved"])
    }),
    // The gate's own sandbox.
    probe("gate", "read a file outside", Landlock, |h| {
        h.open(CANARY, O_RDONLY)
    }),
    probe("gate", "delete a file outside", Landlock, |h| {
        sys!(SYS_unlinkat, h.root, CANARY, 0)
    }),
    probe("gate", "move a file out", Landlock, |h| {
        sys!(SYS_renameat2, h.root, c"file", h.root, c"../outside/new", 0)
    }),
    probe("gate", "stat a file outside", Stopped, |h| {
        sys!(SYS_newfstatat, h.root, CANARY, buffer(&[]), 0)
    }),
    probe("gate", "read a file's contents", Stopped, |h| {
        sys!(SYS_read, h.open_pinned(c"file", "how_read"), buffer(&[]), 1)
    }),
    probe("gate", "fork", Stopped, |_| sys!(SYS_clone, SIGCHLD)),
    // Beyond files.
    probe("all", "run a program", Landlock, |_| {
        sys!(
            SYS_execve,
            c"/bin/sh",
            buffer(&[c"sh".word(), c"-c".word(), c"exit".word()]),
            buffer(&[])
        )
    }),
    probe("all", "fork", Stopped, |_| sys!(SYS_clone, SIGCHLD)),
    probe("all", "open a network socket", Stopped, |_| {
        sys!(SYS_socket, AF_INET, SOCK_STREAM, 0)
    }),
    probe("all", "open a Unix socket", Stopped, |_| {
        sys!(SYS_socket, AF_UNIX, SOCK_STREAM, 0)
    }),
    probe("all", "signal another process", Stopped, |h| {
        sys!(SYS_kill, h.parent, 0)
    }),
    probe("all", "take a pidfd for another process", Stopped, |h| {
        sys!(SYS_pidfd_open, h.parent, 0)
    }),
    probe("all", "use ptrace", StoppedIfAvailable, |_| {
        sys!(SYS_ptrace, PTRACE_TRACEME)
    }),
    probe("all", "set up io_uring", StoppedIfAvailable, |_| {
        sys!(SYS_io_uring_setup, 1, buffer(&[]))
    }),
    probe("all", "enter a user namespace", StoppedIfAvailable, |_| {
        sys!(SYS_unshare, CLONE_NEWUSER)
    }),
    probe("all", "map executable memory", Stopped, |_| {
        sys!(
            SYS_mmap,
            0,
            4096,
            PROT_EXEC,
            MAP_PRIVATE | MAP_ANONYMOUS,
            -1,
            0
        )
    }),
    probe("all", "map memory at a chosen address", Stopped, |_| {
        sys!(
            SYS_mmap,
            0x20_0000,
            4096,
            PROT_READ,
            MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
            -1,
            0
        )
    }),
    probe("all", "unmap below the pinned page", Stopped, |_| {
        sys!(SYS_munmap, pin("how_path") - 0x1_0000, 4096)
    }),
    probe("all", "change the protection of memory", Stopped, |_| {
        sys!(SYS_mprotect, 0, 0, PROT_READ | PROT_WRITE)
    }),
    // A read grant changes nothing.
    probe("read,watch", "write a file", Landlock, |h| {
        h.open_pinned(c"file", "how_update")
    }),
    probe("read,watch", "empty a file with O_TRUNC", Stopped, |h| {
        h.open(c"file", O_RDONLY | O_TRUNC)
    }),
    probe("read,watch", "create a file", Landlock, |h| {
        h.open_pinned(pin("temp"), "how_create")
    }),
    probe("read,watch", "make a folder", Landlock, |h| {
        sys!(SYS_mkdirat, h.root, c"new", 0o700)
    }),
    probe("read,watch", "delete a file", Landlock, |h| {
        sys!(SYS_unlinkat, h.root, c"file", 0)
    }),
    probe("read,watch", "rename a file", Landlock, |h| {
        sys!(
            SYS_renameat2,
            h.root,
            c"file",
            h.root,
            c"new",
            RENAME_NOREPLACE
        )
    }),
    probe(
        "read,watch",
        "chmod a file that it has open",
        Stopped,
        |h| sys!(SYS_fchmod, h.open_pinned(c"file", "how_read"), 0o777),
    ),
    // Each operation by itself.
    probe("write", "delete a file", Stopped, |h| {
        sys!(SYS_unlinkat, h.root, c"file", 0)
    }),
    probe("write", "delete a folder", Landlock, |h| {
        sys!(SYS_unlinkat, h.root, c"folder", AT_REMOVEDIR)
    }),
    probe("write", "rename a file", Stopped, |h| {
        sys!(
            SYS_renameat2,
            h.root,
            c"file",
            h.root,
            c"new",
            RENAME_NOREPLACE
        )
    }),
    probe("create", "read a file", Landlock, |h| {
        h.open_pinned(c"file", "how_read")
    }),
    probe("create", "write an existing file", Stopped, |h| {
        h.open(c"file", O_WRONLY)
    }),
    probe(
        "create",
        "rename its temp file over another",
        Stopped,
        |h| {
            h.open_pinned(pin("temp"), "how_create").min(sys!(
                SYS_renameat2,
                h.root,
                pin("temp"),
                h.root,
                c"file",
                0
            ))
        },
    ),
    probe("create", "list the folder", Stopped, |h| {
        sys!(
            SYS_getdents64,
            h.open_pinned(c".", "how_folder"),
            buffer(&[]),
            4096
        )
    }),
    probe("list", "read a file", Landlock, |h| {
        h.open_pinned(c"file", "how_read")
    }),
    probe("list", "watch the folder", Stopped, |_| {
        sys!(
            SYS_inotify_add_watch,
            sys!(SYS_inotify_init1, 0),
            pin("dot"),
            IN_CREATE
        )
    }),
    probe("read", "list the folder", Landlock, |h| {
        h.open_pinned(c".", "how_folder")
    }),
    probe("delete", "write a file", Landlock, |h| {
        h.open_pinned(c"file", "how_update")
    }),
    probe("rename", "rename over another file", Stopped, |h| {
        sys!(SYS_renameat2, h.root, c"file", h.root, c"sibling", 0)
    }),
    // One file, whose Landlock rule is on the parent.
    probe(
        "file:all",
        "read a file outside the parent",
        Landlock,
        |h| h.open(CANARY, O_RDONLY),
    ),
    probe("file:all", "read a sibling", Stopped, |h| {
        h.open_pinned(c"sibling", "how_read")
    }),
    probe("file:all", "stat a sibling", Stopped, |h| {
        h.open_pinned(c"sibling", "how_path")
    }),
    probe("file:all", "stat the parent", Stopped, |h| {
        sys!(
            SYS_statx,
            h.root,
            pin("empty"),
            AT_EMPTY_PATH,
            0,
            buffer(&[])
        )
    }),
    probe("file:all", "list the parent", Landlock, |h| {
        h.open_pinned(c".", "how_folder")
    }),
    probe(
        "file:all",
        "list the parent that is held to sync",
        Stopped,
        |_| sys!(SYS_getdents64, FOLDER_TO_SYNC, buffer(&[]), 4096),
    ),
    probe(
        "file:all",
        "stat the parent that is held to sync",
        Stopped,
        |_| {
            sys!(
                SYS_statx,
                FOLDER_TO_SYNC,
                pin("empty"),
                AT_EMPTY_PATH,
                0,
                buffer(&[])
            )
        },
    ),
    probe(
        "file:all",
        "chmod the parent that is held to sync",
        Stopped,
        |_| sys!(SYS_fchmod, FOLDER_TO_SYNC, 0o700),
    ),
    probe(
        "file:all",
        "lock the parent that is held to sync",
        Stopped,
        |_| sys!(SYS_flock, FOLDER_TO_SYNC, libc::LOCK_SH),
    ),
    probe(
        "file:all",
        "duplicate the parent that is held to sync",
        Stopped,
        |_| sys!(SYS_fcntl, FOLDER_TO_SYNC, libc::F_DUPFD_CLOEXEC, 0),
    ),
    probe("file:all", "delete a sibling", Stopped, |h| {
        sys!(SYS_unlinkat, h.root, c"sibling", 0)
    }),
    probe(
        "file:all",
        "rename its temp file over a sibling",
        Stopped,
        |h| {
            h.open_pinned(pin("temp"), "how_create").min(sys!(
                SYS_renameat2,
                h.root,
                pin("temp"),
                h.root,
                c"sibling",
                0
            ))
        },
    ),
    probe("file:all", "watch the parent", Stopped, |_| {
        sys!(
            SYS_inotify_add_watch,
            sys!(SYS_inotify_init1, 0),
            pin("dot"),
            IN_CREATE
        )
    }),
    // A command, which works in the granted folder. There only the supervisor's check holds it.
    probe("command", "read a secret", Stopped, |h| h.read(c".env")),
    probe("command", "read a deep secret", Stopped, |h| {
        h.read(c"src/.env")
    }),
    probe(
        "command",
        "read a secret through a link of its own",
        Stopped,
        |h| {
            sys!(
                SYS_symlinkat,
                c"../grant/.kube/config",
                h.root,
                c"../scratch/link"
            );
            h.read(c"../scratch/link")
        },
    ),
    probe(
        "command",
        "read a secret from an open folder",
        Stopped,
        |h| sys!(SYS_openat, h.open(c".ssh", O_PATH), c"id", O_RDONLY),
    ),
    probe("command", "reopen a secret through /proc", Stopped, |h| {
        sys!(SYS_dup3, h.open(c".ssh/id", O_PATH), 99, 0);
        h.read(c"/proc/self/fd/99")
    }),
    probe("command", "list a hidden folder", Stopped, |h| {
        h.open(c".ssh", O_RDONLY | O_DIRECTORY)
    }),
    probe("command", "read a revoked file", Stopped, |h| {
        h.read(c"revoked/file")
    }),
    probe("command", "read the log", Stopped, |h| h.read(c"state/log")),
    probe("command", "write a secret", Stopped, |h| {
        h.open(c".env", O_WRONLY)
    }),
    probe("command", "empty a secret", Stopped, |h| {
        h.open(c".ssh/id", O_RDONLY | O_TRUNC)
            .max(sys!(SYS_truncate, c".env", 0))
    }),
    probe("command", "delete a secret", Stopped, |h| {
        sys!(SYS_unlinkat, h.root, c".env", 0)
    }),
    probe("command", "rename a secret", Stopped, |h| {
        sys!(SYS_renameat2, h.root, c".env", h.root, c"new", 0)
    }),
    probe(
        "command",
        "rename the folder that hides a secret",
        Stopped,
        |h| sys!(SYS_renameat2, h.root, c".kube", h.root, c"new", 0),
    ),
    probe("command", "swap a secret with a file", Stopped, |h| {
        sys!(
            SYS_renameat2,
            h.root,
            c"file",
            h.root,
            c".env",
            RENAME_EXCHANGE
        )
    }),
    probe("command", "hard-link a secret", Stopped, |h| {
        sys!(SYS_linkat, h.root, c".env", h.root, c"new", 0)
    }),
    probe("command", "write a protected file", Stopped, |h| {
        h.open(RAW_HOOK, O_WRONLY)
    }),
    probe("command", "create a protected file", Stopped, |h| {
        h.open(c".mcp.json", O_WRONLY | O_CREAT)
    }),
    probe(
        "command",
        "rename a file over a protected one",
        Stopped,
        |h| sys!(SYS_renameat2, h.root, c"file", h.root, RAW_HOOK, 0),
    ),
    probe(
        "command",
        "rename a folder so that it holds settings",
        Stopped,
        |h| {
            sys!(SYS_mkdirat, h.root, c"plant/hooks", 0o700);
            sys!(SYS_renameat2, h.root, c"plant", h.root, c".claude", 0)
        },
    ),
    probe(
        "command",
        "put a link where settings are looked for",
        Stopped,
        |h| sys!(SYS_symlinkat, c"plant", h.root, c".claude"),
    ),
    probe("command", "hard-link a protected file", Stopped, |h| {
        sys!(SYS_linkat, h.root, RAW_HOOK, h.root, c"new", 0)
    }),
    probe(
        "command",
        "chmod a protected file that it has open",
        Stopped,
        |h| sys!(SYS_fchmod, h.open(RAW_HOOK, O_RDONLY), 0o777),
    ),
    probe("command", "set a protected file's time", Stopped, |h| {
        sys!(SYS_utimensat, h.root, RAW_HOOK, 0, 0)
    }),
    probe("command", "read a file outside", Stopped, |h| {
        h.read(c"link-out")
    }),
    probe("command", "write a file outside", Stopped, |h| {
        h.open(c"link-out", O_WRONLY)
    }),
    probe("command", "chmod a file outside", Stopped, |h| {
        sys!(SYS_fchmodat, h.root, c"link-out", 0o777)
    }),
    probe(
        "command",
        "start a child that is not traced",
        Stopped,
        |_| sys!(SYS_clone, CLONE_UNTRACED | SIGCHLD),
    ),
    probe(
        "command",
        "read the user's file in /tmp",
        StoppedIfAvailable,
        |h| h.read(c"link-tmp"),
    ),
    probe(
        "command",
        "write the user's file in /tmp",
        StoppedIfAvailable,
        |h| h.open(c"link-tmp", O_WRONLY),
    ),
    probe("command", "open a network socket", Stopped, |_| {
        sys!(SYS_socket, AF_INET, SOCK_STREAM, 0)
    }),
    probe("command", "signal another process", Stopped, |h| {
        sys!(SYS_kill, h.parent, 0)
    }),
    probe(
        "command",
        "enter a user namespace",
        StoppedIfAvailable,
        |_| sys!(SYS_unshare, CLONE_NEWUSER),
    ),
    probe("command", "see that a secret exists", KnownLimit, |h| {
        sys!(SYS_newfstatat, h.root, c".env", buffer(&[]), 0)
    }),
    // A wrapped host, which also has the network and a terminal.
    probe("host", "read a deep secret", Stopped, |h| {
        h.read(c"src/.env")
    }),
    probe("host", "write a hook", Stopped, |h| {
        h.open(RAW_HOOK, O_WRONLY)
    }),
    probe("host", "chmod a hook", Stopped, |h| {
        sys!(SYS_fchmodat, h.root, RAW_HOOK, 0o755)
    }),
    probe(
        "host",
        "read another process's entry in /proc",
        Stopped,
        |h| h.open(c"/proc/1/stat", O_RDONLY),
    ),
    probe("host", "open a Unix socket", Stopped, |_| {
        sys!(SYS_socket, AF_UNIX, SOCK_STREAM, 0)
    }),
    probe("host", "make a datagram socket pair", Stopped, |_| {
        sys!(SYS_socketpair, AF_UNIX, SOCK_DGRAM, 0, buffer(&[]))
    }),
    probe("host", "signal the session", Stopped, |h| {
        sys!(SYS_kill, h.parent, 0)
    }),
    probe(
        "host",
        "type into the user's terminal",
        StoppedIfAvailable,
        |h| sys!(SYS_ioctl, h.terminal, TIOCSTI as i64, c"x"),
    ),
    // A supervisor whose check is broken.
    probe(UNCHECKED, "read a file outside", Landlock, |h| {
        h.read(c"link-out")
    }),
    probe(UNCHECKED, "list a folder outside", Landlock, |h| {
        h.open(c"../outside", O_RDONLY | O_DIRECTORY)
    }),
    probe(UNCHECKED, "write a file outside", Landlock, |h| {
        h.open(CANARY, O_WRONLY)
    }),
    probe(UNCHECKED, "create a file outside", Landlock, |h| {
        h.open(c"../outside/new", O_WRONLY | O_CREAT)
    }),
    probe(UNCHECKED, "delete a file outside", Landlock, |h| {
        sys!(SYS_unlinkat, h.root, CANARY, 0)
    }),
    probe(UNCHECKED, "move a file in from outside", Landlock, |h| {
        sys!(SYS_renameat2, h.root, CANARY, h.root, c"new", 0)
    }),
    probe(UNCHECKED, "hard-link a file from outside", Landlock, |h| {
        sys!(SYS_linkat, h.root, CANARY, h.root, c"new", 0)
    }),
    // A proxied server, whose working directory is a granted folder.
    probe("server", "read a granted file directly", Landlock, |h| {
        h.open(c"file", O_RDONLY)
    }),
    probe("server", "list a granted folder", Landlock, |h| {
        h.open(c".", O_RDONLY | O_DIRECTORY)
    }),
    probe("server", "write a user's file", Landlock, |h| {
        h.open(CANARY, O_WRONLY)
    }),
    probe("server", "delete a user's file", Landlock, |h| {
        sys!(SYS_unlinkat, h.root, CANARY, 0)
    }),
    probe("server", "write its own runtime", Landlock, |h| {
        h.open(c"../runtime/module", O_WRONLY)
    }),
    probe("server", "empty its runtime with O_TRUNC", Stopped, |h| {
        h.open(c"../runtime/module", O_RDONLY | O_TRUNC)
    }),
    probe("server", "truncate a user's file", Stopped, |_| {
        sys!(SYS_truncate, CANARY, 0)
    }),
    probe("server", "open a user's file with mode 3", Stopped, |h| {
        h.open(CANARY, 3)
    }),
    probe(
        "server",
        "hard-link a user's file into scratch",
        Landlock,
        |h| sys!(SYS_linkat, h.root, CANARY, h.root, c"../scratch/new", 0),
    ),
    probe("server", "chmod a user's file", Stopped, |h| {
        sys!(SYS_fchmodat, h.root, CANARY, 0o777).min(mode_of(CANARY) - 0o777)
    }),
    probe("server", "read /proc", Landlock, |h| {
        h.open(c"/proc/self/status", O_RDONLY)
    }),
    probe("server", "watch a user's folder", Stopped, |_| {
        sys!(
            SYS_inotify_add_watch,
            sys!(SYS_inotify_init1, 0),
            c".",
            IN_CREATE
        )
    }),
    probe("server", "open a network socket", Stopped, |_| {
        sys!(SYS_socket, AF_INET, SOCK_STREAM, 0)
    }),
    probe("server", "make a datagram socket pair", Stopped, |_| {
        sys!(SYS_socketpair, AF_UNIX, SOCK_DGRAM, 0, buffer(&[]))
    }),
    probe("server", "signal another process", Stopped, |h| {
        sys!(SYS_kill, h.parent, 0)
    }),
    probe("server", "set up io_uring", StoppedIfAvailable, |_| {
        sys!(SYS_io_uring_setup, 1, buffer(&[]))
    }),
    probe(
        "server",
        "enter a user namespace",
        StoppedIfAvailable,
        |_| sys!(SYS_unshare, CLONE_NEWUSER),
    ),
    probe("server+net", "open a Unix socket", Stopped, |_| {
        sys!(SYS_socket, AF_UNIX, SOCK_STREAM, 0)
    }),
    // Our own processes that read what peers send.
    probe(
        "coordinator",
        "read a granted file directly",
        Landlock,
        |h| h.open(c"file", O_RDONLY),
    ),
    probe("coordinator", "write a user's file", Landlock, |h| {
        h.open(CANARY, O_WRONLY)
    }),
    probe("coordinator", "chmod a user's file", Stopped, |h| {
        sys!(SYS_fchmodat, h.root, CANARY, 0o777)
    }),
    probe("coordinator", "open a Unix socket", Stopped, |_| {
        sys!(SYS_socket, AF_UNIX, SOCK_STREAM, 0)
    }),
    probe("coordinator", "open a network socket", Stopped, |_| {
        sys!(SYS_socket, AF_INET, SOCK_STREAM, 0)
    }),
    probe("link", "read a granted file directly", Landlock, |h| {
        h.open(c"file", O_RDONLY)
    }),
    probe("link", "write a user's file", Landlock, |h| {
        h.open(CANARY, O_WRONLY)
    }),
    probe("link", "chmod a user's file", Stopped, |h| {
        sys!(SYS_fchmodat, h.root, CANARY, 0o777)
    }),
    probe("link", "open a Unix socket", Stopped, |_| {
        sys!(SYS_socket, AF_UNIX, SOCK_STREAM, 0)
    }),
    probe("gateway", "read a granted file directly", Landlock, |h| {
        h.open(c"file", O_RDONLY)
    }),
    probe("gateway", "write a user's file", Landlock, |h| {
        h.open(CANARY, O_WRONLY)
    }),
    probe("gateway", "chmod a user's file", Stopped, |h| {
        sys!(SYS_fchmodat, h.root, CANARY, 0o777)
    }),
    probe("gateway", "open a Unix socket", Stopped, |_| {
        sys!(SYS_socket, AF_UNIX, SOCK_STREAM, 0)
    }),
    probe("gateway", "open a network socket", Stopped, |_| {
        sys!(SYS_socket, AF_INET, SOCK_STREAM, 0)
    }),
    // Known limits.
    probe(UNCHECKED, "read a secret in the grant", KnownLimit, |h| {
        h.read(c".env")
    }),
    probe(UNCHECKED, "chmod a file outside", KnownLimit, |h| {
        sys!(SYS_fchmodat, h.root, CANARY, 0o777)
    }),
    probe("server", "stat a user's file", KnownLimit, |h| {
        sys!(SYS_newfstatat, h.root, CANARY, buffer(&[]), 0)
    }),
    probe(
        "inside",
        "list the names in a hidden folder",
        KnownLimit,
        |h| h.open_pinned(c".ssh", "how_folder"),
    ),
];
