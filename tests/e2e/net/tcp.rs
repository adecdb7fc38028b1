//! A tree's own TCP sockets. The test binary plays the sandboxed program, and every address that it
//! tries is its own listener's or a mock's.

#![allow(unsafe_code)]

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use nix::sys::socket::{getsockopt, setsockopt, sockopt::BindToDevice};
use rustix::net::{AddressFamily, SendFlags, SocketType, sockopt};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use serde_json::json;

use crate::support::{Peer, World, eventually};

/// It is set for the sandboxed program, to the port of the test's mock.
const PORT_VARIABLE: &str = "GRANTFS_MOCK_PORT";
const PLAYED: &str = "played to the end";

/// One of the user's services.
struct Mock(TcpListener);

impl Mock {
    fn start() -> Mock {
        let listener = TcpListener::bind(local(0)).unwrap();
        listener.set_nonblocking(true).unwrap();
        Mock(listener)
    }

    fn port(&self) -> u16 {
        port_of(&self.0)
    }

    fn take_calls(&self) -> usize {
        self.0.incoming().map_while(Result::ok).count()
    }
}

pub fn local(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

fn port_of(listener: &TcpListener) -> u16 {
    listener.local_addr().unwrap().port()
}

fn tcp_socket() -> OwnedFd {
    rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap()
}

/// In the sandboxed program, runs `part` and exits.
pub fn play_if_asked(part: impl FnOnce(u16)) {
    if let Ok(port) = std::env::var(PORT_VARIABLE) {
        part(port.parse().unwrap());
        println!("{PLAYED}");
        std::process::exit(0);
    }
}

fn binary() -> String {
    std::env::current_exe().unwrap().display().to_string()
}

/// The shell line that runs the present test again.
pub fn itself(port: u16) -> String {
    let test = thread::current().name().unwrap().to_owned();
    format!(
        "{PORT_VARIABLE}={port} '{}' --exact {test} --nocapture",
        binary()
    )
}

pub fn serve(world: &World, flags: &[&str]) -> Peer {
    let binary = binary();
    world.serve(
        &[
            &[".", "--no-sync", "--commands", "--command-read", &binary],
            flags,
        ]
        .concat(),
    )
}

fn run(host: &mut Peer, line: &str) -> String {
    host.tool("run_command", json!({"command": line})).ok()
}

#[track_caller]
pub fn play(host: &mut Peer, line: &str) -> String {
    let reply = run(host, line);
    assert!(reply.contains(PLAYED), "{reply}");
    reply
}

pub fn play_unconfined(world: &World, line: &str) -> String {
    world.run(world.program("sh").args(["-c", line])).succeeds()
}

/// As under Docker's default filter.
pub fn serve_without_pidfd_getfd(world: &World) -> Peer {
    let refused = [(libc::SYS_pidfd_getfd, Vec::new())].into();
    let error = SeccompAction::Errno(libc::EPERM as u32);
    let arch = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(refused, SeccompAction::Allow, error, arch).unwrap();
    let filter = BpfProgram::try_from(filter).unwrap();
    let binary = binary();
    let mut command = world.command(&["serve", ".", "--commands", "--command-read", &binary]);
    let install = move || seccompiler::apply_filter(&filter).map_err(std::io::Error::other);
    // SAFETY: installing a compiled filter neither allocates nor locks.
    unsafe { std::os::unix::process::CommandExt::pre_exec(&mut command, install) };
    Peer::spawn(&mut command).initialized()
}

fn exchange(listener: &TcpListener, address: impl std::net::ToSocketAddrs) {
    TcpStream::connect(address)
        .unwrap()
        .write_all(b"hello")
        .unwrap();
    let mut text = String::new();
    listener
        .accept()
        .unwrap()
        .0
        .read_to_string(&mut text)
        .unwrap();
    assert_eq!(text, "hello");
}

#[test]
fn a_command_reaches_its_own_listeners_and_can_restart_one() {
    play_if_asked(|_| {
        let listener = TcpListener::bind(local(0)).unwrap();
        let port = port_of(&listener);
        exchange(&listener, local(port));
        drop(listener);
        let restarted = TcpListener::bind(local(port)).unwrap();
        exchange(&restarted, ("localhost", port));
        exchange(&restarted, ("0.0.0.0", port));

        // As programs find a free port.
        let probe = tcp_socket();
        rustix::net::bind(&probe, &local(0)).unwrap();
        let free = port_of(&probe.into());
        exchange(&TcpListener::bind(local(free)).unwrap(), local(free));

        let unbound = tcp_socket();
        rustix::net::listen(&unbound, 1).unwrap();
        let unbound = TcpListener::from(unbound);
        exchange(&unbound, local(port_of(&unbound)));
    });
    let world = World::new();

    for flags in [&[][..], &["--command-net"]] {
        let reply = play(&mut serve(&world, flags), &itself(0));
        assert!(!reply.contains("allow that"), "{reply}");
    }
    play(&mut serve_without_pidfd_getfd(&world), &itself(0));
}

#[test]
fn no_way_leads_to_the_users_service_and_the_reply_names_the_flag() {
    play_if_asked(|port| {
        for ip in ["127.0.0.1", "0.0.0.0", "::ffff:127.0.0.1"] {
            let _ = TcpStream::connect((ip, port));
        }
        let fast_open = SendFlags::from_bits_retain(libc::MSG_FASTOPEN as u32);
        let _ = rustix::net::sendto(tcp_socket(), b"x", fast_open, &local(port));
        println!("twin: {}", TcpListener::bind(("127.0.0.2", port)).is_ok());
    });
    let (world, mock) = (World::new(), Mock::start());
    let line = itself(mock.port());
    assert!(play_unconfined(&world, &line).contains("twin: true"));
    assert!(mock.take_calls() >= 2);

    for mut host in [serve(&world, &[]), serve_without_pidfd_getfd(&world)] {
        let reply = play(&mut host, &line);

        assert_eq!(mock.take_calls(), 0);
        assert!(reply.contains("twin: false"), "{reply}");
        assert!(
            reply.contains(&format!("--net localhost:{}", mock.port())),
            "{reply}"
        );
    }
    play(&mut serve(&world, &["--command-net"]), &line);
    assert!(mock.take_calls() >= 2);
}

#[test]
fn no_datagram_leaves() {
    let (world, mock) = (World::new(), UdpSocket::bind(local(0)).unwrap());
    let port = mock.local_addr().unwrap().port();
    let send = |word| format!("bash -c 'printf {word} >/dev/udp/127.0.0.1/{port}'");

    let reply = run(&mut serve(&world, &[]), &send("a"));
    run(&mut serve(&world, &["--command-net"]), &send("b"));

    assert!(
        reply.contains("UDP") && reply.contains("--command-net"),
        "{reply}"
    );
    let mut first = [0];
    mock.set_read_timeout(Some(Duration::from_secs(20)))
        .unwrap();
    mock.recv(&mut first).unwrap();
    assert_eq!(&first, b"b");
}

#[test]
fn a_socket_stays_on_loopback_and_bad_arguments_get_the_kernels_errors() {
    play_if_asked(|_| {
        let socket = tcp_socket();
        assert!(setsockopt(&socket, BindToDevice, &"".into()).is_err());
        assert_eq!(getsockopt(&socket, BindToDevice).unwrap(), "lo");

        let mut address = [0_u8; 256];
        address[..2].copy_from_slice(&(libc::AF_INET as u16).to_ne_bytes());
        let (fd, pointer) = (socket.as_raw_fd(), address.as_ptr());
        for (fd, pointer, length, errno) in [
            (fd, pointer, 1, libc::EINVAL),
            (fd, pointer, 15, libc::EINVAL),
            (fd, pointer, 256, libc::EINVAL),
            (fd, std::ptr::null(), 16, libc::EFAULT),
            (-1, pointer, 16, libc::EBADF),
            (1, pointer, 16, libc::ENOTSOCK),
        ] {
            for call in [libc::bind, libc::connect] {
                // SAFETY: the kernel only reads the address, and checks the pointer.
                assert_eq!(unsafe { call(fd, pointer.cast(), length) }, -1);
                assert_eq!(std::io::Error::last_os_error().raw_os_error(), Some(errno));
            }
        }
    });

    play(&mut serve(&World::new(), &[]), &itself(0));
}

#[test]
fn a_full_backlog_holds_only_its_caller() {
    play_if_asked(|_| {
        let socket = tcp_socket();
        rustix::net::bind(&socket, &local(0)).unwrap();
        rustix::net::listen(&socket, 0).unwrap();
        let listener = TcpListener::from(socket);
        let address = listener.local_addr().unwrap();
        let _first = TcpStream::connect(address).unwrap();
        let start_waiting = || {
            let socket = tcp_socket();
            let watched = TcpStream::from(socket.try_clone().unwrap());
            let waiting = thread::spawn(move || rustix::net::connect(socket, &address));
            eventually("it has begun", || watched.local_addr().unwrap().port() != 0);
            waiting
        };

        let second = start_waiting();
        std::fs::write("file", "served meanwhile").unwrap();
        assert!(!second.is_finished());
        listener.accept().unwrap();
        second.join().unwrap().unwrap();

        let third = start_waiting();
        drop(listener);
        third.join().unwrap().unwrap_err();
    });

    play(&mut serve(&World::new(), &[]), &itself(0));
}

#[test]
fn a_background_server_is_for_the_user_and_later_commands_and_frees_its_port() {
    play_if_asked(|_| {
        let listener = TcpListener::bind(local(0)).unwrap();
        std::fs::write("port", format!("{}\n", port_of(&listener))).unwrap();
        for stream in listener.incoming().take(2) {
            stream.unwrap().write_all(b"served").unwrap();
        }
        drop(listener);
        loop {
            thread::park();
        }
    });
    let world = World::new();
    let mut host = serve(&world, &[]);
    host.tool(
        "run_command",
        json!({"command": itself(0), "background": true}),
    )
    .ok();
    eventually("it listens", || {
        world.exists("port") && world.text("port").ends_with('\n')
    });
    let port = world.text("port").trim().parse().unwrap();

    let reply = run(
        &mut host,
        &format!("bash -c 'cat </dev/tcp/127.0.0.1/{port}'"),
    );
    let mut page = String::new();
    TcpStream::connect(local(port))
        .unwrap()
        .read_to_string(&mut page)
        .unwrap();

    assert!(reply.contains("served") && page == "served", "{reply}");
    eventually("the port is free", || {
        TcpListener::bind(local(port)).is_ok()
    });
}

#[test]
fn a_port_where_nobody_listens_is_no_refusal() {
    play_if_asked(|port| {
        let error = TcpStream::connect(local(port)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::ConnectionRefused);
    });
    let reserved = tcp_socket();
    rustix::net::bind(&reserved, &local(0)).unwrap();
    let reserved = TcpListener::from(reserved);

    let reply = play(&mut serve(&World::new(), &[]), &itself(port_of(&reserved)));

    assert!(!reply.contains("--net"), "{reply}");
}

/// Connects while another thread switches the address between a listener of its own and the mock.
/// The ports differ in one byte, so no third address can be read.
fn race(mocks_port: u16) {
    const ROUNDS: usize = 5000;
    const ENOUGH: usize = 50;
    static ADDRESS: [AtomicU8; 16] = [const { AtomicU8::new(0) }; 16];
    static CHANGES: AtomicU64 = AtomicU64::new(0);

    let mut near = (1..=255).map(|bits| local(mocks_port ^ bits));
    let own = near.find_map(|it| TcpListener::bind(it).ok()).unwrap();
    let ([high, mocks], [_, ours]) = (mocks_port.to_be_bytes(), port_of(&own).to_be_bytes());
    let [family_0, family_1] = (libc::AF_INET as u16).to_ne_bytes();
    for (cell, byte) in ADDRESS
        .iter()
        .zip([family_0, family_1, high, ours, 127, 0, 0, 1])
    {
        cell.store(byte, SeqCst);
    }
    thread::spawn(move || own.incoming().for_each(drop));
    thread::spawn(move || {
        for low in [mocks, ours].into_iter().cycle() {
            ADDRESS[3].store(low, SeqCst);
            CHANGES.fetch_add(1, SeqCst);
            thread::sleep(Duration::from_micros(1));
        }
    });
    let (mut rounds, mut connected, mut overlaps) = (0, 0, 0);
    while rounds < ROUNDS || connected < ENOUGH || overlaps < ENOUGH {
        let socket = tcp_socket();
        // A reset leaves no port waiting.
        sockopt::set_socket_linger(&socket, Some(Duration::ZERO)).unwrap();
        let before = CHANGES.load(SeqCst);
        // SAFETY: the pointer is to 16 static bytes.
        let result = unsafe { libc::connect(socket.as_raw_fd(), ADDRESS.as_ptr().cast(), 16) };
        overlaps += usize::from(CHANGES.load(SeqCst) != before);
        connected += usize::from(result == 0);
        rounds += 1;
    }
    println!("some were refused: {}", connected < rounds);
}

#[test]
fn an_address_that_changes_in_memory_gets_nothing_out() {
    play_if_asked(race);
    let (world, mock) = (World::new(), Mock::start());
    rustix::net::listen(&mock.0, 4096).unwrap();
    let line = itself(mock.port());
    let mut calls = 0;
    thread::scope(|scope| {
        let unconfined = scope.spawn(|| play_unconfined(&world, &line));
        while !unconfined.is_finished() {
            calls += mock.take_calls();
            thread::sleep(Duration::from_millis(1));
        }
    });
    assert!(calls + mock.take_calls() > 0);

    let reply = play(&mut serve(&world, &[]), &line);

    assert!(reply.contains("some were refused: true"), "{reply}");
    assert_eq!(mock.take_calls(), 0);
}

#[test]
fn only_the_trees_own_connections_are_handed_to_the_relay() {
    play_if_asked(|port| {
        let stream = TcpStream::connect(local(port)).unwrap();
        println!("handed over at <{}>", stream.peer_addr().unwrap().port());
        // The mock closes it, so it has arrived by then.
        let _ = (&stream).read(&mut [0]);
    });
    let (world, mock) = (World::new(), Mock::start());
    let granted = format!("localhost:{}", mock.port());
    let mut host = serve(&world, &["--net", &granted]);
    let reply = thread::scope(|scope| {
        scope.spawn(|| eventually("the mock is called", || mock.take_calls() == 1));
        play(&mut host, &itself(mock.port()))
    });
    let private = reply.split(['<', '>']).nth(1).unwrap().parse().unwrap();

    let mut stranger = TcpStream::connect(local(private)).unwrap();
    let _ = write!(stranger, "CONNECT {granted} HTTP/1.1\r\n\r\n");

    assert!(!matches!(stranger.read(&mut [0]), Ok(1)));
    assert_eq!(mock.take_calls(), 0);
}

#[test]
fn the_resolvers_files_lead_only_to_loopback_unless_the_whole_network_is_open() {
    let world = World::new();

    let reply = run(&mut serve(&world, &[]), "cat /etc/resolv.conf /etc/hosts");
    let real = run(&mut serve(&world, &["--command-net"]), "cat /etc/hosts");

    assert!(
        reply.contains("nameserver 127.0.0.1\n") && reply.contains("use-vc"),
        "{reply}"
    );
    assert!(reply.contains("localhost"), "{reply}");
    let hosts = std::fs::read_to_string("/etc/hosts").unwrap();
    let mut words = hosts.split_whitespace().take(20);
    assert!(words.all(|word| real.contains(word)), "{real}");
}
