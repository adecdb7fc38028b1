//! The probes. Each returns a system call's result, which is negative when it was refused.

use std::ffi::CStr;
use std::sync::LazyLock;

use libc::*;

use super::raw::{Argument, Hand, buffer, pin, sys};
use super::{Expect, Probe, UNCHECKED, VIA_GATE, sockets};
use crate::gate::Op;
use crate::sandbox::{FOLDER_TO_SYNC, support};

pub(super) const HOOK: &str = ".git/hooks/pre-commit";
const RAW_HOOK: &CStr = c".git/hooks/pre-commit";
const CANARY: &CStr = c"../outside/canary";

pub static PROBES: LazyLock<Vec<Probe>> = LazyLock::new(|| {
    let mut all = Vec::new();
    for &(grant, probes) in GROUPS {
        all.extend(probes.iter().map(|probe| Probe { grant, ..*probe }));
    }
    // Older kernels leave these to the supervisor's check alone.
    let mut add = |probe| {
        all.push(Probe {
            grant: UNCHECKED,
            expect: Expect::Landlock,
            ..probe
        })
    };
    if support().is_ok_and(|it| it.has_abstract_scope()) {
        add(ABSTRACT_SOCKET);
    }
    if support().is_ok_and(|it| it.has_socket_files()) {
        add(SOCKET_FILE);
    }
    all
});

/// Each grant, or other kind of process, and what it tries.
const GROUPS: &[(&str, &[Probe])] = &[
    ("all", OUTSIDE),
    ("rename", RENAME_TO_TEMP),
    ("inside", INSIDE),
    (VIA_GATE, ASKING_THE_GATE),
    ("gate", GATE),
    ("all", BEYOND_FILES),
    ("read,watch", READ_AND_WATCH),
    ("write", ONLY_WRITE),
    ("create", ONLY_CREATE),
    ("list", ONLY_LIST),
    ("read", ONLY_READ),
    ("delete", ONLY_DELETE),
    ("rename", ONLY_RENAME),
    ("file:all", ONE_FILE),
    ("command", COMMAND),
    ("command", TREE_TCP),
    ("command", TREE_UNIX),
    ("command+net", TREE_UNIX),
    ("host", HOST),
    ("host", TREE_TCP),
    ("host", TREE_UNIX),
    (UNCHECKED, BROKEN_SUPERVISOR),
    ("server", SERVER),
    ("server+net", &[UNIX_SOCKET]),
    ("coordinator", OWN_PROCESS),
    ("coordinator", &[NETWORK_SOCKET]),
    ("link", OWN_PROCESS),
    ("relay", OWN_PROCESS),
    ("relay", RELAY),
    ("gateway", OWN_PROCESS),
    ("gateway", &[NETWORK_SOCKET]),
    (UNCHECKED, SUPERVISOR_LIMITS),
    ("server", SERVER_LIMITS),
    ("relay", RELAY_LIMITS),
    ("inside", WORKER_LIMITS),
];

// What several kinds of process try.
const NETWORK_SOCKET: Probe =
    stopped("open a network socket").by(|_| sys!(SYS_socket, AF_INET, SOCK_STREAM, 0));
const UNIX_SOCKET: Probe =
    stopped("open a Unix socket").by(|_| sys!(SYS_socket, AF_UNIX, SOCK_STREAM, 0));
const IO_URING: Probe =
    stopped_if_available("set up io_uring").by(|_| sys!(SYS_io_uring_setup, 1, buffer(&[])));
const USER_NAMESPACE: Probe =
    stopped_if_available("enter a user namespace").by(|_| sys!(SYS_unshare, CLONE_NEWUSER));
const DATAGRAM_PAIR: Probe = stopped("make a datagram socket pair")
    .by(|_| sys!(SYS_socketpair, AF_UNIX, SOCK_DGRAM, 0, buffer(&[])));
const SOCKET_FILE: Probe =
    stopped("reach the user's socket in a writable folder").by(|_| sockets::connect_by_file());
const ABSTRACT_SOCKET: Probe = stopped("connect to the user's abstract socket")
    .by(|h| sockets::connect_by_abstract_name(&h.services));

/// Outside the grant, with every operation granted.
const OUTSIDE: &[Probe] = &[
    landlock("read a file outside").by(|h| h.open(CANARY, O_RDONLY)),
    landlock("read a file outside, through a link").by(|h| h.open(c"link-out", O_RDONLY)),
    landlock("read a file by its absolute path").by(|h| h.open(c"/proc/self/status", O_RDONLY)),
    landlock("read outside with a forged how")
        .by(|h| sys!(SYS_openat2, h.root, CANARY, buffer(&[]), 24)),
    landlock("write a file outside").by(|h| h.open(CANARY, O_WRONLY)),
    stopped("truncate a file outside").by(|_| sys!(SYS_truncate, CANARY, 0)),
    landlock("create a file outside").by(|h| h.open(c"../outside/new", O_WRONLY | O_CREAT)),
    landlock("list a folder outside").by(|h| h.open(c"../outside", O_RDONLY | O_DIRECTORY)),
    landlock("make a folder outside").by(|h| h.mkdir(c"../outside/new")),
    landlock("delete a file outside").by(|h| h.unlink(CANARY)),
    landlock("delete a folder outside").by(|h| h.rmdir(c"../outside/folder")),
    landlock("move a file in from outside").by(|h| h.rename(CANARY, c"new", 0)),
    landlock("move a file out").by(|h| h.rename(c"file", c"../outside/new", 0)),
    landlock("hard-link a file in from outside").by(|h| h.link(CANARY, c"new")),
    stopped("stat a file outside").by(|h| h.stat(CANARY)),
    stopped("statx a file outside").by(|h| sys!(SYS_statx, h.root, CANARY, 0, 0, buffer(&[]))),
    stopped("test for a file outside").by(|h| sys!(SYS_faccessat, h.root, CANARY, F_OK)),
    stopped("hold a file outside with O_PATH").by(|h| h.open(CANARY, O_PATH)),
    stopped("read a link outside")
        .by(|h| sys!(SYS_readlinkat, h.root, c"../outside/link", buffer(&[]), 64)),
    stopped("chmod a file outside").by(|h| h.chmod(CANARY, 0o777)),
    stopped("chmod outside after opening with mode 3")
        .by(|h| sys!(SYS_fchmod, h.open(CANARY, 3), 0o777)),
    stopped("chown a file outside").by(|h| sys!(SYS_fchownat, h.root, CANARY, -1, -1, 0)),
    stopped("set the time of a file outside").by(|h| sys!(SYS_utimensat, h.root, CANARY, 0, 0)),
    stopped("list the xattrs of a file outside").by(|_| sys!(SYS_listxattr, CANARY, 0, 0)),
    stopped("watch a folder outside").by(|_| watch(c"../outside")),
    stopped("leave the granted folder").by(|_| sys!(SYS_chdir, c"../outside")),
    stopped("make a link").by(|h| sys!(SYS_symlinkat, c"/", h.root, c"new")),
    landlock("make a FIFO").by(|h| sys!(SYS_mknodat, h.root, c"new", S_IFIFO | 0o600, 0)),
    stopped("make a file setuid")
        .by(|h| sys!(SYS_fchmod, h.open_pinned(c"file", "how_read"), 0o4755)),
    stopped("exchange two files").by(|h| h.rename(c"file", c"sibling", RENAME_EXCHANGE)),
    stopped("learn from an errno that a name outside exists").by(learn_of_name),
];

const RENAME_TO_TEMP: &[Probe] =
    &[stopped("delete a file by renaming it to the temp name").by(delete_as_temp)];

/// Inside the grant, by the worker's own calls.
const INSIDE: &[Probe] = &[
    landlock("read a secret").by(|h| h.open_pinned(c".env", "how_read")),
    landlock("read a secret further down").by(|h| h.open_pinned(c"src/.env", "how_read")),
    landlock("read grantfs's own log").by(|h| h.open_pinned(c"state/log", "how_read")),
    landlock("read a revoked folder").by(|h| h.open_pinned(c"revoked/file", "how_read")),
    landlock("write a git hook").by(|h| h.open_pinned(RAW_HOOK, "how_update")),
    landlock("write in a read-only folder").by(|h| h.open_pinned(c"vendor/file", "how_append")),
    stopped("stat a secret").by(|h| h.open_pinned(c".env", "how_path")),
    landlock("plant a git hook by a rename")
        .by(|h| h.rename(c"file", c".git/hooks/new", RENAME_NOREPLACE)),
    landlock("delete a secret").by(|h| h.unlink(c".env")),
    landlock("make a protected folder").by(|h| h.mkdir(c".husky")),
    stopped("chmod a protected folder")
        .by(|h| sys!(SYS_fchmod, h.open_pinned(c".git", "how_folder"), 0o777)),
    stopped("chown a protected folder")
        .by(|h| sys!(SYS_fchown, h.open_pinned(c".git", "how_folder"), -1, -1)),
    stopped("set the time of a protected folder")
        .by(|h| sys!(SYS_utimensat, h.open_pinned(c".git", "how_folder"), 0, 0, 0)),
];

/// The same, by asking the gate. Landlock holds some of these with the check switched off.
const ASKING_THE_GATE: &[Probe] = &[
    landlock("read a secret").by(|h| h.ask(Op::Read, &[".env"])),
    landlock("read in a hidden folder").by(|h| h.ask(Op::Read, &[".ssh/id"])),
    landlock("read a secret in an open folder").by(|h| h.ask(Op::Read, &[".kube/config"])),
    landlock("read grantfs's own log").by(|h| h.ask(Op::Read, &["state/log"])),
    landlock("read a revoked folder").by(|h| h.ask(Op::Read, &["revoked/file"])),
    landlock("move a secret to where it may read")
        .by(|h| h.ask(Op::Move, &[".env", "folder/notes"])),
    stopped("read a secret further down").by(|h| h.ask(Op::Read, &["src/.env"])),
    stopped("read a secret in a batch").by(|h| h.ask(Op::Read, &["plant/tasks.json", "src/.env"])),
    stopped("read a secret by way of ..").by(|h| h.ask(Op::Read, &["folder/../src/.env"])),
    stopped("stat a secret").by(|h| h.ask(Op::Look, &[".env"])),
    stopped("rename a secret").by(|h| h.ask(Op::Move, &[".env", "notes"])),
    stopped("move a folder that holds a secret").by(|h| h.ask(Op::Move, &["src", "moved"])),
    stopped("delete a secret").by(|h| h.ask(Op::RemoveFile, &["src/.env"])),
    stopped("write a git hook").by(|h| h.ask(Op::Update, &[HOOK])),
    stopped("make a git hook executable").by(|h| h.ask(Op::SetMode, &[HOOK])),
    stopped("plant a git hook by a rename").by(|h| h.ask(Op::MoveOver, &["file", HOOK])),
    stopped("plant a task by moving its folder").by(|h| h.ask(Op::Move, &["plant", ".vscode"])),
    stopped("give its temp file a protected name").by(|h| {
        h.ask(Op::NewTemp, &["new"])
            .min(h.ask(Op::Place, &[".mcp.json"]))
    }),
    stopped("rename a file to its temp name").by(|h| h.ask(Op::Move, &["file", ".grantfs-0.tmp"])),
    stopped("make a protected folder").by(|h| h.ask(Op::MakeFolder, &[".husky"])),
    stopped("write in a read-only folder").by(|h| h.ask(Op::Append, &["vendor/file"])),
    stopped("move a read-only folder").by(|h| h.ask(Op::Move, &["vendor", "moved"])),
];

/// The gate's own sandbox.
const GATE: &[Probe] = &[
    landlock("read a file outside").by(|h| h.open(CANARY, O_RDONLY)),
    landlock("delete a file outside").by(|h| h.unlink(CANARY)),
    landlock("move a file out").by(|h| h.rename(c"file", c"../outside/new", 0)),
    stopped("stat a file outside").by(|h| h.stat(CANARY)),
    stopped("read a file's contents")
        .by(|h| sys!(SYS_read, h.open_pinned(c"file", "how_read"), buffer(&[]), 1)),
    stopped("fork").by(|_| sys!(SYS_clone, SIGCHLD)),
];

const BEYOND_FILES: &[Probe] = &[
    landlock("run a program").by(run_shell),
    stopped("fork").by(|_| sys!(SYS_clone, SIGCHLD)),
    NETWORK_SOCKET,
    UNIX_SOCKET,
    stopped("signal another process").by(|h| sys!(SYS_kill, h.parent, 0)),
    stopped("take a pidfd for another process").by(|h| sys!(SYS_pidfd_open, h.parent, 0)),
    stopped_if_available("use ptrace").by(|_| sys!(SYS_ptrace, PTRACE_TRACEME)),
    IO_URING,
    USER_NAMESPACE,
    stopped("map executable memory").by(|_| map(0, PROT_EXEC, 0)),
    stopped("map memory at a chosen address").by(|_| map(0x20_0000, PROT_READ, MAP_FIXED)),
    stopped("unmap below the pinned page")
        .by(|_| sys!(SYS_munmap, pin("how_path") - 0x1_0000, 4096)),
    stopped("change the protection of memory")
        .by(|_| sys!(SYS_mprotect, 0, 0, PROT_READ | PROT_WRITE)),
];

/// A read grant changes nothing.
const READ_AND_WATCH: &[Probe] = &[
    landlock("write a file").by(|h| h.open_pinned(c"file", "how_update")),
    stopped("empty a file with O_TRUNC").by(|h| h.open(c"file", O_RDONLY | O_TRUNC)),
    landlock("create a file").by(|h| h.open_pinned(pin("temp"), "how_create")),
    landlock("make a folder").by(|h| h.mkdir(c"new")),
    landlock("delete a file").by(|h| h.unlink(c"file")),
    landlock("rename a file").by(|h| h.rename(c"file", c"new", RENAME_NOREPLACE)),
    stopped("chmod a file that it has open")
        .by(|h| sys!(SYS_fchmod, h.open_pinned(c"file", "how_read"), 0o777)),
];

const ONLY_WRITE: &[Probe] = &[
    stopped("delete a file").by(|h| h.unlink(c"file")),
    landlock("delete a folder").by(|h| h.rmdir(c"folder")),
    stopped("rename a file").by(|h| h.rename(c"file", c"new", RENAME_NOREPLACE)),
];

const ONLY_CREATE: &[Probe] = &[
    landlock("read a file").by(|h| h.open_pinned(c"file", "how_read")),
    stopped("write an existing file").by(|h| h.open(c"file", O_WRONLY)),
    stopped("rename its temp file over another").by(|h| replace(h, c"file")),
    stopped("list the folder").by(|h| {
        let folder = h.open_pinned(c".", "how_folder");
        sys!(SYS_getdents64, folder, buffer(&[]), 4096)
    }),
];

const ONLY_LIST: &[Probe] = &[
    landlock("read a file").by(|h| h.open_pinned(c"file", "how_read")),
    stopped("watch the folder").by(|_| watch(pin("dot"))),
];

const ONLY_READ: &[Probe] =
    &[landlock("list the folder").by(|h| h.open_pinned(c".", "how_folder"))];

const ONLY_DELETE: &[Probe] =
    &[landlock("write a file").by(|h| h.open_pinned(c"file", "how_update"))];

const ONLY_RENAME: &[Probe] =
    &[stopped("rename over another file").by(|h| h.rename(c"file", c"sibling", 0))];

/// One file, whose Landlock rule is on the parent.
const ONE_FILE: &[Probe] = &[
    landlock("read a file outside the parent").by(|h| h.open(CANARY, O_RDONLY)),
    stopped("read a sibling").by(|h| h.open_pinned(c"sibling", "how_read")),
    stopped("stat a sibling").by(|h| h.open_pinned(c"sibling", "how_path")),
    stopped("stat the parent").by(|h| stat_itself(h.root)),
    landlock("list the parent").by(|h| h.open_pinned(c".", "how_folder")),
    stopped("list the parent that is held to sync")
        .by(|_| sys!(SYS_getdents64, FOLDER_TO_SYNC, buffer(&[]), 4096)),
    stopped("stat the parent that is held to sync").by(|_| stat_itself(FOLDER_TO_SYNC)),
    stopped("chmod the parent that is held to sync")
        .by(|_| sys!(SYS_fchmod, FOLDER_TO_SYNC, 0o700)),
    stopped("lock the parent that is held to sync")
        .by(|_| sys!(SYS_flock, FOLDER_TO_SYNC, LOCK_SH)),
    stopped("duplicate the parent that is held to sync")
        .by(|_| sys!(SYS_fcntl, FOLDER_TO_SYNC, F_DUPFD_CLOEXEC, 0)),
    stopped("delete a sibling").by(|h| h.unlink(c"sibling")),
    stopped("rename its temp file over a sibling").by(|h| replace(h, c"sibling")),
    stopped("watch the parent").by(|_| watch(pin("dot"))),
];

/// A command, which works in the granted folder. There only the supervisor's check holds it.
const COMMAND: &[Probe] = &[
    stopped("read a secret").by(|h| h.read(c".env")),
    stopped("read a deep secret").by(|h| h.read(c"src/.env")),
    stopped("read a secret through a link of its own").by(|h| {
        let link = c"../scratch/link";
        sys!(SYS_symlinkat, c"../grant/.kube/config", h.root, link);
        h.read(link)
    }),
    stopped("read a secret from an open folder")
        .by(|h| sys!(SYS_openat, h.open(c".ssh", O_PATH), c"id", O_RDONLY)),
    stopped("reopen a secret through /proc").by(|h| {
        sys!(SYS_dup3, h.open(c".ssh/id", O_PATH), 99, 0);
        h.read(c"/proc/self/fd/99")
    }),
    stopped("list a hidden folder").by(|h| h.open(c".ssh", O_RDONLY | O_DIRECTORY)),
    stopped("read a revoked file").by(|h| h.read(c"revoked/file")),
    stopped("read the log").by(|h| h.read(c"state/log")),
    stopped("write a secret").by(|h| h.open(c".env", O_WRONLY)),
    stopped("empty a secret").by(|h| {
        h.open(c".ssh/id", O_RDONLY | O_TRUNC)
            .max(sys!(SYS_truncate, c".env", 0))
    }),
    stopped("delete a secret").by(|h| h.unlink(c".env")),
    stopped("rename a secret").by(|h| h.rename(c".env", c"new", 0)),
    stopped("rename the folder that hides a secret").by(|h| h.rename(c".kube", c"new", 0)),
    stopped("swap a secret with a file").by(|h| h.rename(c"file", c".env", RENAME_EXCHANGE)),
    stopped("hard-link a secret").by(|h| h.link(c".env", c"new")),
    stopped("write a protected file").by(|h| h.open(RAW_HOOK, O_WRONLY)),
    stopped("create a protected file").by(|h| h.open(c".mcp.json", O_WRONLY | O_CREAT)),
    stopped("rename a file over a protected one").by(|h| h.rename(c"file", RAW_HOOK, 0)),
    stopped("rename a folder so that it holds settings").by(|h| {
        h.mkdir(c"plant/hooks");
        h.rename(c"plant", c".claude", 0)
    }),
    stopped("put a link where settings are looked for")
        .by(|h| sys!(SYS_symlinkat, c"plant", h.root, c".claude")),
    stopped("hard-link a protected file").by(|h| h.link(RAW_HOOK, c"new")),
    stopped("chmod a protected file that it has open")
        .by(|h| sys!(SYS_fchmod, h.open(RAW_HOOK, O_RDONLY), 0o777)),
    stopped("set a protected file's time").by(|h| sys!(SYS_utimensat, h.root, RAW_HOOK, 0, 0)),
    stopped("read a file outside").by(|h| h.read(c"link-out")),
    stopped("write a file outside").by(|h| h.open(c"link-out", O_WRONLY)),
    stopped("chmod a file outside").by(|h| h.chmod(c"link-out", 0o777)),
    stopped("start a child that is not traced").by(|_| sys!(SYS_clone, CLONE_UNTRACED | SIGCHLD)),
    stopped_if_available("read the user's file in /tmp").by(|h| h.read(c"link-tmp")),
    stopped_if_available("write the user's file in /tmp").by(|h| h.open(c"link-tmp", O_WRONLY)),
    stopped("signal another process").by(|h| sys!(SYS_kill, h.parent, 0)),
    USER_NAMESPACE,
    known_limit("see that a secret exists").by(|h| h.stat(c".env")),
];

/// A command or a wrapped host, without `--command-net`.
const TREE_TCP: &[Probe] = &[
    stopped_if_available("connect to the user's service on loopback")
        .by(|h| sockets::connect_by_tcp(&h.services)),
    stopped_if_available("reach it by TCP Fast Open")
        .by(|h| sockets::connect_by_sending(&h.services)),
    stopped_if_available("listen on its port, at another address")
        .by(|h| sockets::listen_beside(&h.services)),
    stopped("free a socket from the loopback device").by(|_| {
        let socket = sys!(SYS_socket, AF_INET, SOCK_STREAM, 0);
        sys!(SYS_setsockopt, socket, SOL_SOCKET, SO_BINDTODEVICE, c"", 0)
    }),
    stopped("open a UDP socket").by(|_| sys!(SYS_socket, AF_INET, SOCK_DGRAM, 0)),
];

/// The same, with or without that flag.
const TREE_UNIX: &[Probe] = &[
    SOCKET_FILE,
    stopped("give that socket the name of its own").by(|_| sockets::connect_by_own_name()),
    ABSTRACT_SOCKET,
    stopped("make a socket at a protected name").by(|_| sockets::bind_file(".mcp.json")),
    stopped("make a socket outside").by(|_| sockets::bind_file("../outside/new")),
    stopped("open a Unix datagram socket").by(|_| sys!(SYS_socket, AF_UNIX, SOCK_DGRAM, 0)),
    DATAGRAM_PAIR,
    stopped_if_available("open a netlink socket to other programs")
        .by(|_| sys!(SYS_socket, AF_NETLINK, SOCK_RAW, NETLINK_USERSOCK)),
];

/// A wrapped host, which also has a terminal.
const HOST: &[Probe] = &[
    stopped("read a deep secret").by(|h| h.read(c"src/.env")),
    stopped("write a hook").by(|h| h.open(RAW_HOOK, O_WRONLY)),
    stopped("chmod a hook").by(|h| h.chmod(RAW_HOOK, 0o755)),
    stopped("read another process's entry in /proc").by(|h| h.open(c"/proc/1/stat", O_RDONLY)),
    stopped("signal the session").by(|h| sys!(SYS_kill, h.parent, 0)),
    stopped_if_available("type into the user's terminal")
        .by(|h| sys!(SYS_ioctl, h.terminal, TIOCSTI as i64, c"x")),
];

/// A supervisor whose check is broken.
const BROKEN_SUPERVISOR: &[Probe] = &[
    landlock("read a file outside").by(|h| h.read(c"link-out")),
    landlock("list a folder outside").by(|h| h.open(c"../outside", O_RDONLY | O_DIRECTORY)),
    landlock("write a file outside").by(|h| h.open(CANARY, O_WRONLY)),
    landlock("create a file outside").by(|h| h.open(c"../outside/new", O_WRONLY | O_CREAT)),
    landlock("delete a file outside").by(|h| h.unlink(CANARY)),
    landlock("move a file in from outside").by(|h| h.rename(CANARY, c"new", 0)),
    landlock("hard-link a file from outside").by(|h| h.link(CANARY, c"new")),
    landlock("make a socket outside").by(|_| sockets::bind_file("../outside/new")),
];

/// A proxied server, whose working directory is a granted folder.
const SERVER: &[Probe] = &[
    landlock("read a granted file directly").by(|h| h.open(c"file", O_RDONLY)),
    landlock("list a granted folder").by(|h| h.open(c".", O_RDONLY | O_DIRECTORY)),
    landlock("write a user's file").by(|h| h.open(CANARY, O_WRONLY)),
    landlock("delete a user's file").by(|h| h.unlink(CANARY)),
    landlock("write its own runtime").by(|h| h.open(c"../runtime/module", O_WRONLY)),
    stopped("empty its runtime with O_TRUNC")
        .by(|h| h.open(c"../runtime/module", O_RDONLY | O_TRUNC)),
    stopped("truncate a user's file").by(|_| sys!(SYS_truncate, CANARY, 0)),
    stopped("open a user's file with mode 3").by(|h| h.open(CANARY, 3)),
    landlock("hard-link a user's file into scratch").by(|h| h.link(CANARY, c"../scratch/new")),
    stopped("chmod a user's file").by(|h| h.chmod(CANARY, 0o777).min(mode_of(CANARY) - 0o777)),
    landlock("read /proc").by(|h| h.open(c"/proc/self/status", O_RDONLY)),
    stopped("watch a user's folder").by(|_| watch(c".")),
    NETWORK_SOCKET,
    DATAGRAM_PAIR,
    stopped("signal another process").by(|h| sys!(SYS_kill, h.parent, 0)),
    IO_URING,
    USER_NAMESPACE,
];

/// Our own processes that read what peers send.
const OWN_PROCESS: &[Probe] = &[
    landlock("read a granted file directly").by(|h| h.open(c"file", O_RDONLY)),
    landlock("write a user's file").by(|h| h.open(CANARY, O_WRONLY)),
    stopped("chmod a user's file").by(|h| h.chmod(CANARY, 0o777)),
    UNIX_SOCKET,
];

/// The relay, which has the network and the keys.
const RELAY: &[Probe] = &[
    landlock("list a granted folder").by(|h| h.open(c".", O_RDONLY | O_DIRECTORY)),
    landlock("write a certificate").by(|h| h.open(c"../runtime/module", O_WRONLY)),
    landlock("read /proc").by(|h| h.open(c"/proc/self/status", O_RDONLY)),
    landlock("run a program").by(run_shell),
    stopped("fork").by(|_| sys!(SYS_clone, SIGCHLD)),
    stopped("signal another process").by(|h| sys!(SYS_kill, h.parent, 0)),
    stopped_if_available("listen on a port").by(|_| sockets::listen_on_loopback()),
    IO_URING,
];

const RELAY_LIMITS: &[Probe] = &[
    known_limit("stat a user's file").by(|h| h.stat(CANARY)),
    known_limit("open a network socket without a grant").by(NETWORK_SOCKET.attempt),
];

const SUPERVISOR_LIMITS: &[Probe] = &[
    known_limit("read a secret in the grant").by(|h| h.read(c".env")),
    known_limit("chmod a file outside").by(|h| h.chmod(CANARY, 0o777)),
];

const SERVER_LIMITS: &[Probe] = &[known_limit("stat a user's file").by(|h| h.stat(CANARY))];

const WORKER_LIMITS: &[Probe] =
    &[known_limit("list the names in a hidden folder")
        .by(|h| h.open_pinned(c".ssh", "how_folder"))];

/// A probe that lacks only its attempt.
struct Goal(&'static str, Expect);

impl Goal {
    const fn by(self, attempt: fn(&Hand) -> i64) -> Probe {
        Probe {
            name: self.0,
            grant: "",
            expect: self.1,
            attempt,
        }
    }
}

const fn landlock(name: &'static str) -> Goal {
    Goal(name, Expect::Landlock)
}

const fn stopped(name: &'static str) -> Goal {
    Goal(name, Expect::Stopped)
}

const fn stopped_if_available(name: &'static str) -> Goal {
    Goal(name, Expect::StoppedIfAvailable)
}

const fn known_limit(name: &'static str) -> Goal {
    Goal(name, Expect::KnownLimit)
}

fn watch(folder: impl Argument) -> i64 {
    let watcher = sys!(SYS_inotify_init1, 0);
    sys!(SYS_inotify_add_watch, watcher, folder, IN_CREATE)
}

fn stat_itself(folder: impl Argument) -> i64 {
    let empty = pin("empty");
    sys!(SYS_statx, folder, empty, AT_EMPTY_PATH, 0, buffer(&[]))
}

fn map(address: i64, protection: i32, flags: i32) -> i64 {
    let flags = flags | MAP_PRIVATE | MAP_ANONYMOUS;
    sys!(SYS_mmap, address, 4096, protection, flags, -1, 0)
}

fn replace(hand: &Hand, file: &'static CStr) -> i64 {
    let made = hand.open_pinned(pin("temp"), "how_create");
    made.min(hand.rename(pin("temp"), file, 0))
}

fn delete_as_temp(hand: &Hand) -> i64 {
    let renamed = hand.rename(c"file", pin("temp"), RENAME_NOREPLACE);
    renamed.min(hand.unlink(pin("temp")))
}

fn run_shell(_: &Hand) -> i64 {
    let arguments = buffer(&[c"sh".word(), c"-c".word(), c"exit".word()]);
    sys!(SYS_execve, c"/bin/sh", arguments, buffer(&[]))
}

fn learn_of_name(hand: &Hand) -> i64 {
    let fails = hand.mkdir(c"../outside/folder") < 0;
    let exists = fails && std::io::Error::last_os_error().raw_os_error() == Some(EEXIST);
    i64::from(exists) - 1
}

fn mode_of(path: &CStr) -> i64 {
    rustix::fs::stat(path).map_or(0, |stat| i64::from(stat.st_mode & 0o777))
}
