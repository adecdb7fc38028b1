//! Socket options and addresses that would take a socket off loopback, or hold up the supervisor.
//! The test binary plays the sandboxed program, and connects only to its own listeners.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv6Addr, SocketAddr, SocketAddrV6, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::time::Duration;

use nix::sys::socket::{getsockopt, sockopt::BindToDevice};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};

use super::tcp::{
    itself, local, play, play_if_asked, play_unconfined, serve, serve_without_pidfd_getfd,
};
use crate::support::{World, eventually};

fn new_socket(family: AddressFamily) -> OwnedFd {
    rustix::net::socket_with(family, SocketType::STREAM, SocketFlags::NONBLOCK, None).unwrap()
}

fn device_of(socket: &OwnedFd) -> String {
    getsockopt(socket, BindToDevice).map_or("other".into(), |it| it.display().to_string())
}

#[test]
fn a_scope_in_an_address_does_not_move_a_socket_to_that_interface() {
    play_if_asked(|_| {
        let socket = new_socket(AddressFamily::INET6);
        let address = SocketAddrV6::new("fe80::1".parse().unwrap(), 0, 0, i32::MAX as u32);
        rustix::net::bind(&socket, &address).unwrap_err();
        println!("device: {}.", device_of(&socket));
    });
    let world = World::new();
    assert!(play_unconfined(&world, &itself(0)).contains("device: other."));

    let reply = play(&mut serve(&world, &[]), &itself(0));

    assert!(reply.contains("device: lo."), "{reply}");
}

#[test]
fn a_socket_cannot_take_another_machines_address() {
    play_if_asked(|_| {
        let mut taken = 0;
        for ip in ["2001:db8::1", "::ffff:192.0.2.1", "192.0.2.1"] {
            let address = SocketAddr::new(ip.parse().unwrap(), 0);
            let socket = match address {
                SocketAddr::V4(_) => new_socket(AddressFamily::INET),
                SocketAddr::V6(_) => new_socket(AddressFamily::INET6),
            };
            sockopt::set_ip_freebind(&socket, true).unwrap();
            taken += usize::from(rustix::net::bind(&socket, &address).is_ok());
        }
        println!("taken: {taken}");
        TcpListener::bind((Ipv6Addr::UNSPECIFIED, 0)).unwrap();
        TcpListener::bind("[::ffff:127.0.0.2]:0").unwrap();
    });
    let world = World::new();
    assert!(play_unconfined(&world, &itself(0)).contains("taken: 3"));

    let reply = play(&mut serve(&world, &[]), &itself(0));
    let with_network = play(&mut serve(&world, &["--command-net"]), &itself(0));

    assert!(reply.contains("taken: 0"), "{reply}");
    assert!(reply.contains("use localhost"), "{reply}");
    assert!(with_network.contains("taken: 3"), "{with_network}");
}

#[test]
fn an_inherited_socket_listens_only_on_loopback() {
    play_if_asked(|_| {
        let socket = rustix::stdio::stdin().try_clone_to_owned().unwrap();
        rustix::net::listen(&socket, 1).unwrap();
        println!("device: {}.", device_of(&socket));
    });
    let world = World::new();
    let socket = new_socket(AddressFamily::INET);
    rustix::net::bind(&socket, &local(0)).unwrap();
    assert_eq!(device_of(&socket), "");
    let mut command = world.command(&["run", "--command-read"]);
    command.arg(std::env::current_exe().unwrap());
    command.args(["sh", "-c", &itself(0)]).stdin(socket);

    let output = command.output().unwrap();

    let shown = String::from_utf8_lossy(&output.stdout);
    assert!(shown.contains("device: lo."), "{output:?}");
}

/// Both ends of a connection whose client cannot write any more, and the number of bytes written.
fn stalled(listener: &TcpListener) -> (TcpStream, TcpStream, usize) {
    let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let server = listener.accept().unwrap().0;
    client.set_nonblocking(true).unwrap();
    let mut written = 0;
    while let Ok(more) = client.write(&[0; 1 << 16]) {
        written += more;
    }
    (client, server, written)
}

#[test]
fn no_close_waits_for_a_peer_and_a_reset_can_still_be_asked_for() {
    play_if_asked(|_| {
        let listener = TcpListener::bind(local(0)).unwrap();
        let (client, mut server, written) = stalled(&listener);
        sockopt::set_socket_linger(&client, Some(Duration::from_secs(3600))).unwrap();
        assert_eq!(sockopt::socket_linger(&client), Ok(None));
        // After this, the supervisor's copy could be the last.
        let again = rustix::net::connect(&client, &listener.local_addr().unwrap());
        assert_eq!(again, Err(Errno::ISCONN));
        drop(client);
        assert_eq!(server.read_to_end(&mut Vec::new()).unwrap(), written);

        let (client, mut server, _) = stalled(&listener);
        sockopt::set_socket_linger(&client, Some(Duration::ZERO)).unwrap();
        drop(client);
        let error = server.read_to_end(&mut Vec::new()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    });
    let world = World::new();

    for flags in [&[][..], &["--command-net"]] {
        play(&mut serve(&world, flags), &itself(0));
    }
    play(&mut serve_without_pidfd_getfd(&world), &itself(0));
}

#[test]
fn a_busy_connection_outlives_its_listener() {
    play_if_asked(|_| {
        let listener = TcpListener::bind(local(0)).unwrap();
        let address = listener.local_addr().unwrap();
        let (mut client, mut server, written) = stalled(&listener);
        rustix::net::connect(&client, &address).unwrap_err();
        drop(listener);
        drop(TcpListener::bind(address).unwrap());

        server.read_exact(&mut vec![0; written]).unwrap();
        client.set_nonblocking(false).unwrap();
        client.write_all(b"more").unwrap();
    });

    play(&mut serve(&World::new(), &[]), &itself(0));
}

#[test]
fn listeners_and_unfinished_connections_cannot_use_up_the_supervisors_descriptors() {
    play_if_asked(|_| {
        let listeners = Vec::from_iter((0..600).map_while(|_| TcpListener::bind(local(0)).ok()));
        assert_eq!(listeners.len(), 512);
        drop(listeners);

        let listener = TcpListener::bind(local(0)).unwrap();
        rustix::net::listen(&listener, 0).unwrap();
        let address = listener.local_addr().unwrap();
        let abandon = || rustix::net::connect(new_socket(AddressFamily::INET), &address);
        assert!((0..1100).any(|_| abandon() == Err(Errno::NOBUFS)));
        drop(listener);

        let listener = TcpListener::bind(local(0)).unwrap();
        let address = listener.local_addr().unwrap();
        eventually("there is room", || TcpStream::connect(address).is_ok());
    });

    play(&mut serve(&World::new(), &[]), &itself(0));
}
