//! The relay's routes and limits. Each test runs again as the command. The hosts are played
//! by one mock on loopback, which is also the company's proxy, so nothing is looked up.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, fs, thread};

use serde_json::json;

use crate::support::{MIB, Peer, World, assert_memory_bounded, eventually};

/// Set for the command.
const MOCK_PORT: &str = "MOCK_PORT";
const PASSED: &str = "the command is content";

type Stream = BufReader<TcpStream>;

fn read_head(stream: &mut Stream) -> String {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head).is_ok_and(|read| read > 0) {}
    head
}

fn send(stream: &Stream, bytes: impl AsRef<[u8]>) {
    stream.get_ref().write_all(bytes.as_ref()).unwrap();
}

/// Answers a request with its own head and body. In a tunnel it speaks first, and then echoes.
fn play_host(mut stream: Stream, heads: &Mutex<Vec<String>>) {
    let head = read_head(&mut stream);
    heads.lock().unwrap().push(head.clone());
    if !head.starts_with("CONNECT") {
        let seen = format!("{head}{}", read_body(&mut stream, &head));
        let length = seen.len();
        let reply = format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {length}");
        return send(&stream, format!("{reply}\r\n\r\n{seen}"));
    }
    send(&stream, "HTTP/1.1 200 OK\r\n\r\nhello\r\n\r\n");
    let mut output = stream.get_ref().try_clone().unwrap();
    if head.starts_with("CONNECT reset.ok.test") {
        read_head(&mut stream);
        rustix::net::sockopt::set_socket_linger(&output, Some(Duration::ZERO)).unwrap();
    } else if std::io::copy(&mut stream, &mut output).is_ok() {
        let _ = output.write_all(b"bye");
    }
}

fn read_body(stream: &mut Stream, head: &str) -> String {
    let head = head.to_lowercase();
    let length = head
        .lines()
        .find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
    stream.read_exact(&mut body).unwrap();
    String::from_utf8(body).unwrap()
}

/// Runs `program` as a command, and returns the head of each request that reached the mock.
fn as_command(program: fn()) -> Vec<String> {
    if env::var_os(MOCK_PORT).is_some() {
        let resolver = fs::read_to_string("/etc/resolv.conf").unwrap();
        assert!(resolver.contains("use-vc"), "a lookup would leave");
        let most = rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum;
        let limit = rustix::process::Rlimit {
            current: most,
            maximum: most,
        };
        let _ = rustix::process::setrlimit(rustix::process::Resource::Nofile, limit);
        program();
        println!("{PASSED}");
        std::process::exit(0);
    }
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let heads = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&heads);
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let heads = Arc::clone(&heads);
            thread::spawn(move || play_host(BufReader::new(stream), &heads));
        }
    });
    let world = World::new();
    let binary = env::current_exe().unwrap().display().to_string();
    let mut command = world.command(&["serve", ".", "--no-sync", "--commands"]);
    command.args(["--command-read", &binary]);
    for host in ["ok.test", "*.ok.test", &format!("localhost:{port}")] {
        command.args(["--net", host]);
    }
    for variable in ["http_proxy", "https_proxy"] {
        command.env(variable, format!("http://127.0.0.1:{port}"));
    }
    let mut host = Peer::spawn(&mut command).initialized();
    let test = thread::current().name().unwrap().to_owned();
    let line = format!("{MOCK_PORT}={port} '{binary}' --exact {test} --nocapture");
    let reply = host.tool("run_command", json!({"command": line})).ok();
    assert!(reply.contains(PASSED), "{reply}");
    assert_memory_bounded(&host.process);
    seen.lock().unwrap().clone()
}

fn connect(address: impl ToSocketAddrs) -> Stream {
    BufReader::new(TcpStream::connect(address).unwrap())
}

fn proxy() -> Stream {
    let url = env::var("https_proxy").unwrap();
    connect(url.trim_start_matches("http://").trim_end_matches('/'))
}

/// The status, and the body.
fn ask(stream: &mut Stream, request: &str) -> (u16, String) {
    send(stream, request);
    let head = read_head(stream);
    (head[9..12].parse().unwrap(), read_body(stream, &head))
}

fn get(stream: &mut Stream, url: &str) -> (u16, String) {
    ask(
        stream,
        &format!("GET {url} HTTP/1.1\r\nHost: ok.test\r\n\r\n"),
    )
}

fn tunnel(host: &str) -> Stream {
    let mut stream = proxy();
    let request = format!("CONNECT {host}:443 HTTP/1.1\r\n\r\n");
    assert_eq!(ask(&mut stream, &request).0, 200);
    stream
}

/// The reset may come before `connect` has returned.
fn is_reset(address: impl ToSocketAddrs) -> bool {
    let read = TcpStream::connect(address).and_then(|mut stream| stream.read(&mut [0]));
    read.is_err_and(|error| error.kind() == ErrorKind::ConnectionReset)
}

#[test]
fn every_request_on_a_kept_alive_connection_is_judged() {
    let heads = as_command(|| {
        let mut stream = proxy();
        for (url, status) in [
            ("http://ok.test/first", 200),
            ("http://no.test/leak", 403),
            ("http://a.ok.test/second", 200),
            ("http://ok.test:81/leak", 403),
            ("http://ok.test@no.test/leak", 403),
            ("http://OK.test./third?a=b", 200),
        ] {
            assert_eq!(get(&mut stream, url).0, status, "{url}");
        }
        let both =
            "GET http://ok.test/fourth HTTP/1.1\r\n\r\nGET http://no.test/leak HTTP/1.1\r\n\r\n";
        assert_eq!(ask(&mut stream, both).0, 200);
        let (status, why) = ask(&mut stream, "");
        assert!(status == 403 && why.contains("no.test"), "{why}");
        assert_eq!(
            ask(&mut stream, "CONNECT no.test:443 HTTP/1.1\r\n\r\n").0,
            403
        );
    });

    let urls = Vec::from_iter(heads.iter().filter_map(|head| head.split(' ').nth(1)));
    let expected = [
        "ok.test/first",
        "a.ok.test/second",
        "ok.test/third?a=b",
        "ok.test/fourth",
    ];
    assert_eq!(urls, expected.map(|url| format!("http://{url}")));
}

#[test]
fn a_request_arrives_with_its_body_and_the_judged_host() {
    as_command(|| {
        let port = env::var(MOCK_PORT).unwrap();
        let request = format!(
            "POST http://localhost:{port}?q HTTP/1.1\r\nHost: no.test\r\nX-Kept: 1\r\nConnection: x-hop\r\n\
             X-Hop: 1\r\nProxy-Authorization: Basic eA==\r\nContent-Length: 4\r\n\r\nbody"
        );
        let seen = ask(&mut proxy(), &request).1;
        let mut lines = Vec::from_iter(seen.lines());
        lines.sort();
        let host = format!("Host: localhost:{port}");
        let expected = [
            "",
            "Content-Length: 4",
            &host,
            "POST /?q HTTP/1.1",
            "X-Kept: 1",
            "body",
        ];
        assert_eq!(lines, expected);
    });
}

#[test]
fn a_bad_request_is_refused_and_the_next_is_served() {
    let heads = as_command(|| {
        for line in [
            "GET /path",
            "GET https://ok.test/",
            "GET http://ok.test:65616/",
            "GET http://ok.test:0/",
            "CONNECT ok.test",
            "CONNECT http://ok.test/",
            "CONNECT :443",
            "\u{16}\u{3}\u{1}",
        ] {
            let request = format!("{line} HTTP/1.1\r\nHost: ok.test\r\n\r\n");
            assert_eq!(ask(&mut proxy(), &request).0, 400, "{line}");
        }
        let endless = format!(
            "GET http://ok.test/ HTTP/1.1\r\nX: {}",
            "x".repeat(64 << 10)
        );
        assert_eq!(ask(&mut proxy(), &endless).0, 431);
        for junk in [&b"\0\x03abc"[..], b"\0\0", b"\xff\xff"] {
            let mut resolver = connect("127.0.0.1:53");
            send(&resolver, junk);
            assert!(resolver.read(&mut [0]).is_err());
        }
        assert_eq!(read_head(&mut connect("ok.test:443")), "hello\r\n\r\n");
    });
    assert_eq!(heads.len(), 1);
}

#[test]
fn both_routes_carry_bytes_and_pass_on_a_half_close_and_a_reset() {
    as_command(|| {
        let routes: [fn(&str) -> Stream; 2] = [tunnel, |host| connect((host, 443))];
        for open in routes {
            let mut stream = open("ok.test");
            assert_eq!(read_head(&mut stream), "hello\r\n\r\n");
            let sent = Vec::from_iter(0..251).repeat(80 * MIB / 251);
            let (mut output, mut received) = (stream.get_ref().try_clone().unwrap(), Vec::new());
            thread::scope(|scope| {
                scope.spawn(|| {
                    output
                        .write_all(&sent)
                        .and_then(|()| output.shutdown(Shutdown::Write))
                });
                stream.read_to_end(&mut received).unwrap();
            });
            assert!(received.strip_suffix(b"bye") == Some(&sent));

            let mut stream = open("reset.ok.test");
            read_head(&mut stream);
            send(&stream, "now\r\n\r\n");
            assert_eq!(
                stream.read(&mut [0]).unwrap_err().kind(),
                ErrorKind::ConnectionReset
            );
        }

        let mut eager = proxy();
        send(&eager, "CONNECT ok.test:443 HTTP/1.1\r\n\r\nearly\r\n\r\n");
        let heads = [(); 3].map(|()| read_head(&mut eager));
        assert_eq!(heads[1..], ["hello\r\n\r\n", "early\r\n\r\n"]);
    });
}

#[test]
fn a_name_keeps_its_made_up_address_and_is_judged_at_the_connection() {
    let heads = as_command(|| {
        let find = |name| Vec::from_iter((name, 443).to_socket_addrs().into_iter().flatten());
        let [granted, other] = ["ok.test", "no.test"].map(find);
        assert!(granted[0].to_string().starts_with("198.18.") && granted != other);
        assert_eq!(find("OK.Test."), granted);
        assert_eq!(find("nothing.invalid"), []);
        assert!(find("app.localhost")[0].ip().is_loopback());

        assert!(is_reset(other[0]) && is_reset("ok.test:22"));
        assert_eq!(read_head(&mut connect(granted[0])), "hello\r\n\r\n");
    });
    assert!(
        heads.len() == 1 && heads[0].starts_with("CONNECT ok.test:443 "),
        "{heads:?}"
    );
}

#[test]
fn past_the_limits_a_connection_is_refused_until_others_close() {
    as_command(|| {
        let mut open = Vec::from_iter((0..512).map(|_| tunnel("ok.test")));
        let mut spare = proxy();
        let (status, why) = get(&mut spare, "http://ok.test/");
        assert!(status == 502 && why.contains("512 connections"), "{why}");

        open.extend((0..511).map(|_| proxy()));
        assert!(is_reset("127.0.0.1:53"));

        drop(open);
        eventually("there is room", || {
            get(&mut spare, "http://ok.test/").0 == 200
        });
    });
}
