//! A tree's own Unix sockets. The test binary plays the sandboxed program, and every socket that it
//! tries is its own or the test's mock.

#![allow(unsafe_code)]

use std::fs;
use std::io::{ErrorKind, IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener, UnixStream};
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::Duration;

use rustix::fs::Mode;
use rustix::io::Errno;
use rustix::net::{
    AddressFamily, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketType,
};
use serde_json::json;

use crate::support::{Peer, World, eventually};

/// It is set for the sandboxed program.
const ARGUMENT: &str = "GRANTFS_PLAYED_WITH";
const PLAYED: &str = "played to the end";

/// In the sandboxed program, runs `part` and exits.
fn play_if_asked(part: impl FnOnce(&str)) {
    if let Ok(argument) = std::env::var(ARGUMENT) {
        part(&argument);
        println!("{PLAYED}");
        std::process::exit(0);
    }
}

fn binary() -> String {
    std::env::current_exe().unwrap().display().to_string()
}

/// The shell line that runs the present test again.
fn itself(argument: &str) -> String {
    let test = thread::current().name().unwrap().to_owned();
    format!(
        "{ARGUMENT}='{argument}' '{}' --exact {test} --nocapture",
        binary()
    )
}

fn serve(world: &World, flags: &[&str]) -> Peer {
    let binary = binary();
    world.serve(
        &[
            &[".", "--no-sync", "--commands", "--command-read", &binary],
            flags,
        ]
        .concat(),
    )
}

#[track_caller]
fn play(host: &mut Peer, argument: &str) -> String {
    let reply = host
        .tool("run_command", json!({"command": itself(argument)}))
        .ok();
    assert!(reply.contains(PLAYED), "{reply}");
    reply
}

fn play_unconfined(world: &World, argument: &str) {
    let said = world.run(world.program("sh").args(["-c", &itself(argument)]));
    assert!(said.succeeds().contains(PLAYED));
}

fn new_socket(kind: SocketType) -> OwnedFd {
    rustix::net::socket(AddressFamily::UNIX, kind, None).unwrap()
}

fn named(name: &str) -> SocketAddr {
    SocketAddr::from_abstract_name(name).unwrap()
}

#[track_caller]
fn exchange(listener: &UnixListener, mut client: UnixStream) {
    client.write_all(b"hello").unwrap();
    drop(client);
    let mut text = String::new();
    listener
        .accept()
        .unwrap()
        .0
        .read_to_string(&mut text)
        .unwrap();
    assert_eq!(text, "hello");
}

#[track_caller]
fn exchange_at(listener: &UnixListener, path: impl AsRef<Path>) {
    exchange(listener, UnixStream::connect(path).unwrap());
}

fn error_of<T>(outcome: std::io::Result<T>) -> Option<Errno> {
    Errno::from_io_error(&outcome.err()?)
}

fn use_every_spelling() {
    let first = UnixListener::bind("first").unwrap();
    assert_eq!(
        first.local_addr().unwrap().as_pathname(),
        Some("first".as_ref())
    );
    symlink("first", "link").unwrap();
    for path in ["first", "./first", "link", "/proc/self/cwd/first"] {
        exchange_at(&first, path);
    }
    fs::rename("first", "moved").unwrap();
    exchange_at(&first, "moved");

    let packets = new_socket(SocketType::SEQPACKET);
    let longest = SocketAddrUnix::new("n".repeat(108)).unwrap();
    rustix::net::bind(&packets, &longest).unwrap();
    rustix::net::listen(&packets, 1).unwrap();
    let client = new_socket(SocketType::SEQPACKET);
    rustix::net::connect(&client, &longest).unwrap();
    exchange(&packets.into(), client.into());

    // No address has room for this folder's path.
    let deep = ["d".repeat(100), "e".repeat(100)].join("/");
    fs::create_dir_all(&deep).unwrap();
    let folder = fs::File::open(&deep).unwrap();
    let by_descriptor = UnixListener::bind(format!("/proc/self/fd/{}/a", folder.as_raw_fd()));
    std::env::set_current_dir(&deep).unwrap();
    exchange_at(&by_descriptor.unwrap(), "a");
    exchange_at(&UnixListener::bind("../b").unwrap(), "../b");
}

#[test]
fn a_command_reaches_its_own_sockets_in_scratch_tmp_and_the_project() {
    play_if_asked(|in_tmp| {
        let listener = UnixListener::bind(in_tmp).unwrap();
        let address = listener.local_addr().unwrap();
        assert_eq!(address.as_pathname(), Some(in_tmp.as_ref()));
        exchange_at(&listener, in_tmp);

        let project = std::env::current_dir().unwrap();
        for folder in [project, std::env::temp_dir(), format!("{in_tmp}.d").into()] {
            fs::create_dir_all(&folder).unwrap();
            std::env::set_current_dir(folder).unwrap();
            use_every_spelling();
        }
    });

    for flags in [&[][..], &["--command-net"]] {
        let world = World::new();
        let unused = tempfile::Builder::new()
            .prefix("socket-")
            .tempfile_in("/tmp");
        let in_tmp = unused.unwrap().path().display().to_string();
        let before = world.tree();
        let mut host = serve(&world, flags);

        let reply = play(&mut host, &in_tmp);

        assert!(!reply.contains("could not"), "{reply}");
        assert!(world.exists("moved"));
        host.finish();
        eventually("/tmp is cleared", || !Path::new(&in_tmp).exists());
        world.cli(&["undo"]).succeeds();
        before.assert_same(&world.tree(), "after the undo");
    }
}

#[test]
fn errors_modes_abstract_names_and_interfaces_are_as_when_unconfined() {
    play_if_asked(|name| {
        let bind = |path| error_of(UnixListener::bind(path));
        let connect = |path| error_of(UnixStream::connect(path));
        fs::write("file", "").unwrap();
        symlink("missing", "dangling").unwrap();
        drop(UnixListener::bind("stale").unwrap());
        for taken in ["file", "dangling", "stale", "."] {
            assert_eq!(bind(taken), Some(Errno::ADDRINUSE), "{taken}");
        }
        assert_eq!(
            [bind("missing/x"), bind("new/"), connect("dangling")],
            [Some(Errno::NOENT); 3]
        );
        assert_eq!(
            [bind("file/x"), connect("file/x")],
            [Some(Errno::NOTDIR); 2]
        );
        assert_eq!(
            [connect("file"), connect("stale")],
            [Some(Errno::CONNREFUSED); 2]
        );
        fs::remove_file("stale").unwrap();
        exchange_at(&UnixListener::bind("stale").unwrap(), "stale");

        for (umask, path) in [(0o177, "private"), (0o777, "closed")] {
            rustix::process::umask(Mode::from_raw_mode(umask));
            let listener = UnixListener::bind(path).unwrap();
            assert_eq!(
                fs::metadata(path).unwrap().permissions().mode() & 0o777,
                0o777 - umask
            );
            fs::set_permissions(path, PermissionsExt::from_mode(0o600)).unwrap();
            exchange_at(&listener, path);
        }

        let address = named(name);
        assert_eq!(
            error_of(UnixStream::connect_addr(&address)),
            Some(Errno::CONNREFUSED)
        );
        let listener = UnixListener::bind_addr(&address).unwrap();
        assert_eq!(
            error_of(UnixListener::bind_addr(&address)),
            Some(Errno::ADDRINUSE)
        );
        for address in [address, listener.local_addr().unwrap()] {
            exchange(&listener, UnixStream::connect_addr(&address).unwrap());
        }
        let unnamed = UnixListener::bind("").unwrap();
        let chosen = unnamed.local_addr().unwrap();
        exchange(&unnamed, UnixStream::connect_addr(&chosen).unwrap());

        let mut interfaces = std::ptr::null_mut();
        // SAFETY: it writes one pointer.
        assert_eq!(unsafe { libc::getifaddrs(&mut interfaces) }, 0);
        assert!(!interfaces.is_null());
    });
    let (bare, world) = (World::new(), World::new());

    play_unconfined(&bare, &bare.path("name"));
    let reply = play(&mut serve(&world, &[]), &world.path("name"));

    assert!(!reply.contains("could not"), "{reply}");
}

#[test]
fn the_users_sockets_stay_out_of_reach_wherever_they_lie() {
    play_if_asked(|name| {
        let _ = symlink("../other/mock", "link");
        for path in ["mock", "../shared/mock", "../other/mock", "link"] {
            println!("{:?}", error_of(UnixStream::connect(path)).map(Errno::kind));
        }
        let _ = UnixStream::connect_addr(&named(name));
    });
    let world = World::new();
    let shared = world.sibling("shared");
    let name = world.path("name");
    let mut mocks = vec![UnixListener::bind_addr(&named(&name)).unwrap()];
    for folder in [&world.path("."), &shared, &world.sibling("other")] {
        let folder = fs::File::open(folder).unwrap();
        mocks.push(
            UnixListener::bind(format!("/proc/self/fd/{}/mock", folder.as_raw_fd())).unwrap(),
        );
    }
    let take_calls = |mock: &UnixListener| {
        mock.set_nonblocking(true).unwrap();
        mock.incoming().map_while(Result::ok).count()
    };
    play_unconfined(&world, &name);
    assert_eq!(Vec::from_iter(mocks.iter().map(take_calls)), [1, 1, 1, 2]);

    for flags in [&[][..], &["--command-net"]] {
        let mut host = serve(&world, &[&["--command-write", &shared], flags].concat());
        let reply = play(&mut host, &name);

        assert_eq!(Vec::from_iter(mocks.iter().map(take_calls)), [0; 4]);
        assert_eq!(reply.matches("PermissionDenied").count(), 4, "{reply}");
        assert!(
            reply.contains(&format!("could not connect to {shared}/mock")),
            "{reply}"
        );
        assert!(reply.contains("abstract"), "{reply}");
    }
}

#[test]
fn a_socket_is_made_only_where_a_file_could_be_and_takes_no_name_of_the_users() {
    play_if_asked(|name| {
        for path in [".env", ".mcp.json", "../outside/new"] {
            assert_eq!(
                error_of(UnixListener::bind(path)),
                Some(Errno::ACCESS),
                "{path}"
            );
        }
        assert_eq!(error_of(UnixDatagram::unbound()), Some(Errno::ACCESS));
        // The test holds this name, so the one that the command gets is another.
        UnixListener::bind_addr(&named(name)).unwrap();
    });
    let world = World::new();
    let name = world.path("name");
    let _mock = UnixListener::bind_addr(&named(&name)).unwrap();
    let before = world.tree();

    let reply = play(&mut serve(&world, &[]), &name);

    assert!(reply.contains(".mcp.json"), "{reply}");
    before.assert_same(&world.tree(), "after the refusals");
}

#[test]
fn a_full_backlog_holds_only_its_caller() {
    play_if_asked(|_| {
        let socket = new_socket(SocketType::STREAM);
        rustix::net::bind(&socket, &SocketAddrUnix::new("full").unwrap()).unwrap();
        rustix::net::listen(&socket, 0).unwrap();
        let listener = UnixListener::from(socket);
        let _first = UnixStream::connect("full").unwrap();

        let hasty = UnixStream::from(new_socket(SocketType::STREAM));
        hasty.set_nonblocking(true).unwrap();
        let refused = rustix::net::connect(&hasty, &SocketAddrUnix::new("full").unwrap());
        assert_eq!(refused.map_err(Errno::kind), Err(ErrorKind::WouldBlock));

        let patient = thread::spawn(|| UnixStream::connect("full").unwrap());
        for _ in 0..20 {
            fs::write("meanwhile", "").unwrap();
            thread::sleep(Duration::from_millis(5));
        }
        assert!(!patient.is_finished());
        listener.accept().unwrap();
        exchange(&listener, patient.join().unwrap());
    });
    let world = World::new();

    play(&mut serve(&world, &[]), "");
}

#[test]
fn closed_sockets_do_not_count_towards_the_limit() {
    play_if_asked(|_| {
        let bind = |number| UnixListener::bind(format!("{number}"));
        std::env::set_current_dir(std::env::temp_dir()).unwrap();
        let open = Vec::from_iter((0..512).map(|number| bind(number).unwrap()));
        assert_eq!(error_of(bind(512)), Some(Errno::NOBUFS));
        exchange_at(&open[0], "0");
        drop(open);
        exchange_at(&bind(512).unwrap(), "512");
    });
    let world = World::new();

    let reply = play(&mut serve(&world, &[]), "");

    assert!(reply.contains("512 socket files"), "{reply}");
}

#[test]
fn undo_copes_with_a_socket_that_a_server_has_replaced_or_moved() {
    play_if_asked(|part| {
        match part {
            "move" => return fs::rename("run", "moved").unwrap(),
            "restart" => fs::remove_file("run/socket").unwrap(),
            _ => {
                fs::create_dir("run").unwrap();
                fs::remove_file("notes").unwrap();
                UnixListener::bind("notes").unwrap();
            }
        }
        exchange_at(&UnixListener::bind("run/socket").unwrap(), "run/socket");
        fs::write("run/log", part).unwrap();
    });
    let world = World::new();
    world.write("notes", "the user's");
    let before = world.tree();
    let mut host = serve(&world, &[]);
    for part in ["start", "restart", "move"] {
        play(&mut host, part);
    }

    world.cli(&["undo"]).succeeds();
    assert!(
        fs::metadata(world.path("run/socket"))
            .unwrap()
            .file_type()
            .is_socket()
    );
    world.cli(&["undo"]).succeeds();
    assert_eq!(world.text("run/log"), "start");
    world.cli(&["undo"]).succeeds();
    before.assert_same(&world.tree(), "after all is undone");
}

#[test]
fn a_revoked_file_cannot_wait_in_a_connection_that_is_not_yet_accepted() {
    play_if_asked(|_| {
        let _listener = UnixListener::bind("socket").unwrap();
        let file = fs::File::open("private/file").unwrap();
        let descriptors = [file.as_fd()];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        assert!(control.push(SendAncillaryMessage::ScmRights(&descriptors)));
        let client = UnixStream::connect("socket").unwrap();
        rustix::net::sendmsg(
            client,
            &[IoSlice::new(b"x")],
            &mut control,
            SendFlags::empty(),
        )
        .unwrap();
        drop(file);
        fs::write("sent", "").unwrap();
        eventually("the revocation", || Path::new("revoked").exists());
    });
    let world = World::new();
    world.write("private/file", "canary");
    let mut host = serve(&world, &["private"]);
    let call = host.send_tool("run_command", json!({"command": itself("")}));
    eventually("the file is sent", || world.exists("sent"));

    let session = world.session(&host);
    let grant = session["grants"][1]["id"].as_str().unwrap();
    world.cli(&["revoke", grant]).succeeds();
    world.write("revoked", "");

    host.outcome(call).denied().mentions("Killed by signal 9");
}

#[test]
fn tmpdir_leaves_room_for_a_sockets_name() {
    let world = World::new();
    let line = "echo $TMPDIR";
    let commands = serve(&world, &[])
        .tool("run_command", json!({"command": line}))
        .ok();
    let hosts = world.cli(&["run", ".", "--", "sh", "-c", line]).succeeds();

    for said in [commands, hosts] {
        let inside = said
            .lines()
            .find_map(|it| it.strip_prefix(&world.state))
            .unwrap();
        // As Python's multiprocessing names it.
        let usual = format!(
            "/home/firstname.lastname/.local/state{inside}/pymp-12345678/listener-12345678"
        );
        assert!(usual.len() < 108, "{usual}");
    }
}

#[test]
fn a_command_does_not_reach_the_hosts_sockets() {
    play_if_asked(|part| {
        if part == "command" {
            assert_eq!(error_of(UnixStream::connect("socket")), Some(Errno::ACCESS));
            let name = named(&fs::read_to_string("name").unwrap());
            assert_eq!(
                error_of(UnixStream::connect_addr(&name)),
                Some(Errno::CONNREFUSED)
            );
            return;
        }
        let (file, unnamed) = (
            UnixListener::bind("socket"),
            UnixListener::bind("").unwrap(),
        );
        exchange_at(file.as_ref().unwrap(), "socket");
        fs::write(
            "name",
            unnamed.local_addr().unwrap().as_abstract_name().unwrap(),
        )
        .unwrap();
        let mut attach = Command::new("grantfs");
        attach
            .arg("attach")
            .stdin(fs::File::open("request").unwrap());
        assert!(attach.status().unwrap().success());
    });
    let world = World::new();
    let call = json!({"name": "run_command", "arguments": {"command": itself("command")}});
    let request = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call});
    world.write("request", format!("{request}\n"));

    let flags = ["run", ".", "--commands", "--command-read", &binary()];
    let said = world
        .cli(&[&flags[..], &["--", "sh", "-c", &itself("host")]].concat())
        .succeeds();

    assert!(
        said.contains("Exit code 0") && said.contains("/socket; no flag"),
        "{said}"
    );
}
