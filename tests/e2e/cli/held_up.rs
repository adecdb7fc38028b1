//! Nothing that has stopped reading or answering can hold up the user's commands.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::process::{Child, Stdio};

use crate::support::session::log_file;
use crate::support::{Code, MIB, Peer, World, eventually};
use grantfs::testing::hash_token;
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Action, tcflow};
use serde_json::{Value, json};

/// A stderr that takes nothing, until it is read.
struct Full {
    reader: OwnedFd,
    writer: OwnedFd,
}

impl Full {
    fn of(reader: impl Into<OwnedFd>, writer: impl Into<OwnedFd>) -> Full {
        let full = Full {
            reader: reader.into(),
            writer: writer.into(),
        };
        fcntl_setfl(&full.reader, OFlags::NONBLOCK).unwrap();
        fcntl_setfl(&full.writer, OFlags::NONBLOCK).unwrap();
        while rustix::io::write(&full.writer, &[b'\n'; 4096]).is_ok() {}
        fcntl_setfl(&full.writer, OFlags::empty()).unwrap();
        full
    }

    fn pipe() -> Full {
        let (reader, writer) = io::pipe().unwrap();
        Full::of(reader, writer)
    }

    /// Only root can open it anew.
    fn pipe_without_permissions() -> Full {
        let full = Full::pipe();
        rustix::fs::fchmod(&full.writer, rustix::fs::Mode::empty()).unwrap();
        full
    }

    fn socket() -> Full {
        let (reader, writer) = UnixStream::pair().unwrap();
        Full::of(reader, writer)
    }

    /// As after Ctrl-S.
    fn terminal() -> Full {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let screen = openpt(flags).unwrap();
        unlockpt(&screen).unwrap();
        let terminal = ioctl_tiocgptpeer(&screen, flags).unwrap();
        tcflow(&terminal, Action::OOff).unwrap();
        Full::of(screen, terminal)
    }

    fn all() -> [Full; 4] {
        [
            Full::pipe(),
            Full::pipe_without_permissions(),
            Full::socket(),
            Full::terminal(),
        ]
    }

    fn read(&self) -> String {
        let _ = tcflow(&self.writer, Action::OOn);
        let mut text = String::new();
        let mut block = [0; 4096];
        while let Ok(length @ 1..) = rustix::io::read(&self.reader, &mut block) {
            text += &String::from_utf8_lossy(&block[..length]);
        }
        text
    }
}

/// A session whose stderr is the test's choice, and whose replies are thrown away.
struct Session(Child);

impl Session {
    fn start(world: &World, arguments: &[&str], stderr: &Full) -> Session {
        let mut command = world.command(arguments);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(stderr.writer.try_clone().unwrap());
        Session(command.spawn().unwrap())
    }

    fn ask_to_write(&mut self, path: &str) {
        let params = json!({"name": "write_file", "arguments": {"path": path, "content": ""}});
        let request =
            json!({"jsonrpc": "2.0", "id": path, "method": "tools/call", "params": params});
        writeln!(self.0.stdin.as_ref().unwrap(), "{request}").unwrap();
    }

    /// Its entry in `status`, once that has something at `pointer`.
    fn status_with(&self, world: &World, pointer: &str) -> Value {
        let mut found = None;
        eventually("the session answers", || {
            let status = world.cli(&["status", "--json"]).json();
            let is_ready =
                |entry: &&Value| entry["pid"] == self.0.id() && entry.pointer(pointer).is_some();
            found = status["sessions"]
                .as_array()
                .unwrap()
                .iter()
                .find(is_ready)
                .cloned();
            found.is_some()
        });
        found.unwrap()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn a_full_stderr_does_not_hold_up_a_revocation_and_the_loss_is_reported() {
    for stderr in Full::all() {
        let world = World::new();
        let mut session =
            Session::start(&world, &["serve", "--ask", "change", &world.root], &stderr);
        session.ask_to_write("a");
        session.ask_to_write("b");
        let status = session.status_with(&world, "/pending/1");

        world
            .cli(&["revoke", status["grants"][0]["id"].as_str().unwrap()])
            .succeeds();

        assert!(
            !fcntl_getfl(&stderr.writer)
                .unwrap()
                .contains(OFlags::NONBLOCK)
        );
        let mut said = stderr.read();
        world
            .cli(&["disconnect", status["id"].as_str().unwrap()])
            .succeeds();
        eventually("the dropped lines are counted", || {
            said += &stderr.read();
            said.contains("lines dropped: 2")
        });
    }
}

#[test]
fn a_full_stderr_does_not_keep_a_noisy_server_alive() {
    for stderr in Full::all() {
        let world = World::new();
        let arguments = [
            "proxy",
            "--read",
            &world.root,
            "--",
            "/bin/sh",
            "-c",
            "yes noise >&2",
        ];
        let mut session = Session::start(&world, &arguments, &stderr);
        let status = session.status_with(&world, "/id");
        eventually("the server's words come through", || {
            stderr.read().contains("noise")
        });

        world
            .cli(&["disconnect", status["id"].as_str().unwrap()])
            .succeeds();

        assert!(session.0.wait().unwrap().success());
        // The reaper removes this last, once the server is dead.
        assert!(
            world
                .names(&format!("{}/grantfs/scratch", world.state))
                .is_empty()
        );
    }
}

#[test]
fn a_full_stderr_does_not_stop_the_remote_process() {
    for stderr in Full::all() {
        let world = World::new();
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        server.set_nonblocking(true).unwrap();
        let url = format!("http://{}/mcp", server.local_addr().unwrap());
        let session = Session::start(
            &world,
            &["proxy", "--read", &world.root, "--url", &url],
            &stderr,
        );

        // The server hangs up on each message, and the remote process warns of that.
        for _ in 0..3 {
            let message = json!({"jsonrpc": "2.0", "method": "notifications/roots/list_changed"});
            writeln!(session.0.stdin.as_ref().unwrap(), "{message}").unwrap();
            eventually("the remote process has connected", || {
                server.accept().is_ok()
            });
        }

        let status = session.status_with(&world, "/id");
        let mut said = stderr.read();
        world
            .cli(&["disconnect", status["id"].as_str().unwrap()])
            .succeeds();
        eventually("the dropped lines are counted", || {
            said += &stderr.read();
            said.contains("lines dropped")
        });
    }
}

#[test]
fn a_full_stderr_does_not_keep_a_gateways_user_in() {
    for stderr in Full::all() {
        let world = World::new();
        let users = |token: &str| {
            let role = format!("role = 'admin'\nfolders = ['{}']", world.sibling("ana"));
            format!(
                "version = 1\n[users.ana]\ntoken_sha256 = '{}'\n{role}\n",
                hash_token(token)
            )
        };
        let file = world.write("users.toml", users("first"));
        // The port is free until the gateway binds it, so it is on an address that no other test uses.
        let address = TcpListener::bind("127.0.0.2:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .to_string();
        let _gateway = Session::start(
            &world,
            &["gateway", "--listen", &address, "--users", &file],
            &stderr,
        );
        eventually("the token works", || {
            initialize(&address, "first").is_ok_and(|status| status == "HTTP/1.1 200")
        });

        world.save_by_rename(&file, &users("second"));

        assert_eq!(initialize(&address, "first").unwrap(), "HTTP/1.1 401");
    }
}

/// Returns the start of the status line.
fn initialize(address: &str, token: &str) -> io::Result<String> {
    let body = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {}}).to_string();
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(std::time::Duration::from_secs(30)))?;
    write!(
        stream,
        "POST /mcp HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n\
         Accept: application/json, text/event-stream\r\nContent-Type: application/json\r\n\
         Content-Length: {}\r\n\r\n{body}",
        body.len()
    )?;
    let mut status = [0; 12];
    stream.read_exact(&mut status)?;
    Ok(String::from_utf8_lossy(&status).into())
}

#[test]
fn a_journald_that_reads_nothing_refuses_changes_and_holds_up_no_revocation() {
    let world = World::new();
    world.write("a.txt", "old");
    let address = format!("{}/journal", world.runtime);
    let journald = UnixDatagram::bind(&address).unwrap();
    journald.set_nonblocking(true).unwrap();
    let mut command = world.command(&["serve", "--journald", &world.root]);
    let mut host = Peer::spawn(command.env("GRANTFS_JOURNALD_SOCKET", address)).initialized();
    // More records than any socket's buffer holds.
    (0..700).for_each(|_| drop(host.read_text("a.txt").ok()));

    host.write_file("a.txt", "new")
        .fails(Code::IoError)
        .mentions("journald");
    let session = world.session(&host);
    world
        .cli(&["revoke", session["grants"][0]["id"].as_str().unwrap()])
        .succeeds();

    assert_eq!(world.text("a.txt"), "old");
    let log = world.text(&format!(
        "{}/grantfs/audit/{}.jsonl",
        world.state,
        session["id"].as_str().unwrap()
    ));
    let mut copy = String::new();
    eventually("journald has caught up", || {
        let mut datagram = [0; 4096];
        while let Ok(length) = journald.recv(&mut datagram) {
            copy += String::from_utf8_lossy(&datagram[..length])
                .split_once("MESSAGE=")
                .unwrap()
                .1;
        }
        copy.len() >= log.len()
    });
    assert_eq!(copy, log);
}

#[test]
fn a_stopped_worker_of_a_wider_grant_is_killed_for_the_lock_that_it_holds() {
    let world = World::new();
    let private = world.mkdir("private");
    world.write("a.txt", "text");
    // Waiting for the worker as a request does would outlast the test.
    let mut command = world.command(&["broker", "--write", "."]);
    let mut peer = Peer::spawn(command.env("GRANTFS_TIME_LIMIT_MS", "600000"));
    let inner = peer.grant(&private);
    peer.grant(&world.root);
    peer.lock(&world.path("a.txt"));
    peer.rename(&world.path("a.txt"), &world.path("private/a.txt"))
        .ok();
    let wider = world.worker(&peer, &world.root);
    wider.freeze();
    assert!(world.is_locked("private/a.txt"));

    world.cli(&["revoke", &inner]).succeeds();

    assert!(!world.is_locked("private/a.txt"));
    assert!(!wider.is_running());
    peer.write(&world.write("b.txt", ""), "a new worker serves the rest")
        .ok();
}

#[test]
fn a_peer_that_reads_nothing_holds_up_no_expiry_and_no_disconnect() {
    let world = World::new();
    let (kept, brief) = (world.mkdir("kept"), world.mkdir("brief"));
    let file = world.write("kept/large.txt", "x".repeat(MIB));
    let mut peer = world.broker(&["--read", &kept, "--read", &brief]);
    peer.grant(&kept);
    let id = world.session(&peer)["id"].as_str().unwrap().to_owned();
    for _ in 0..20 {
        peer.send("files/read", json!({"path": file}));
    }
    let log = log_file(&world, &id);
    eventually("a reply has filled the pipe", || {
        world.text(&log).contains("large.txt")
    });

    world
        .cli(&["grant", &id, &brief, "--for", "1ms"])
        .succeeds();

    eventually("the grant has expired", || {
        world.text(&log).contains("expired")
    });
    assert_eq!(world.session(&peer)["grants"].as_array().unwrap().len(), 1);
    world.cli(&["disconnect", &id]).succeeds();

    peer.process.wait_for_exit();
}
