//! The way out: the company's proxy, and the name in a TLS hello. A mock plays the proxy, so nothing
//! is looked up.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::{env, thread};

use crate::support::World;

/// Answers each request with `served`, and keeps its head.
pub struct Mock {
    pub address: String,
    heads: Arc<Mutex<Vec<String>>>,
}

fn read_head(stream: &mut impl BufRead) -> String {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head).is_ok_and(|read| read > 0) {}
    head
}

fn serve(mut stream: TcpStream, heads: &Mutex<Vec<String>>) {
    let head = read_head(&mut BufReader::new(&stream));
    heads.lock().unwrap().push(head.clone());
    if head.starts_with("CONNECT blocked.") {
        let _ = stream.write_all(b"HTTP/1.1 407 Log In\r\n\r\n");
    } else if head.starts_with("CONNECT") {
        let _ = stream.write_all(b"HTTP/1.0 200 OK\r\n\r\n");
        if stream.read(&mut [0; 8192]).is_ok_and(|read| read > 0) {
            let _ = stream.write_all(b"served");
        }
    } else {
        let _ = stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nserved");
    }
}

impl Mock {
    pub fn start() -> Mock {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let heads = Arc::new(Mutex::new(Vec::new()));
        let kept = Arc::clone(&heads);
        thread::spawn(move || {
            listener
                .incoming()
                .flatten()
                .for_each(|it| serve(it, &kept))
        });
        Mock { address, heads }
    }

    /// The heads since the last call.
    pub fn take(&self) -> String {
        std::mem::take(&mut *self.heads.lock().unwrap()).concat()
    }
}

fn hello(name: &str) -> Vec<u8> {
    #[allow(deprecated, reason = "it is the one that grantfs is built with")]
    let provider = rustls::crypto::ring::default_provider();
    let config = rustls::ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(rustls::RootCertStore::empty())
        .with_no_client_auth();
    let client = rustls::ClientConnection::new(config.into(), name.to_owned().try_into().unwrap());
    let mut whole = Vec::new();
    client.unwrap().write_tls(&mut whole).unwrap();
    // In two records, as a long one is.
    let record = |part: &[u8]| [&whole[..3], &(part.len() as u16).to_be_bytes(), part].concat();
    [record(&whole[5..60]), record(&whole[60..])].concat()
}

/// Each test that uses `send` starts with this, since it runs again as the client.
pub fn play_client() {
    let Ok(request) = env::var("REQUEST") else {
        return;
    };
    let url = env::var("TO").unwrap();
    let address = url.trim_start_matches("http://").split('/').next().unwrap();
    if let Ok(stream) = TcpStream::connect(address) {
        let request = format!("{request}||").replace('|', "\r\n");
        (&stream).write_all(request.as_bytes()).unwrap();
        let mut reader = BufReader::new(&stream);
        let head = read_head(&mut reader);
        if request.starts_with("CONNECT") && head.contains(" 200 ") {
            let first = env::var("SITE").map_or(b"SSH-2.0".into(), |name| hello(&name));
            (&stream).write_all(&first).unwrap();
        }
        let body = reader.fill_buf().unwrap_or_default();
        println!("{head}{}", String::from_utf8_lossy(body));
    }
    std::process::exit(0);
}

/// A line of shell that sends a request to the URL `to`. `|` parts its lines.
pub fn send(to: &str, request: &str) -> String {
    let test = thread::current().name().unwrap().to_owned();
    let program = env::current_exe().unwrap().display().to_string();
    format!(r#"TO={to} REQUEST="{request}" {program} --exact {test} --nocapture"#)
}

pub fn tunnel(host: &str) -> String {
    send("$https_proxy", &format!("CONNECT {host}:443 HTTP/1.1"))
}

/// `grantfs run`, in which `send` works, and for which `proxy` is all of the internet.
pub fn run(world: &World, proxy: &Mock) -> Command {
    let mut command = world.command(&["run", "--command-read"]);
    command.arg(env::current_exe().unwrap());
    command.env("ALL_PROXY", format!("http://{}", proxy.address));
    command
}

fn through(proxy: &Mock, variables: &[(&str, &str)], script: &str) -> String {
    let world = World::new();
    let mut command = run(&world, proxy);
    command.envs(variables.iter().copied());
    command.args([
        "--net",
        "ok.test",
        "--net",
        "blocked.test",
        "sh",
        "-c",
        script,
    ]);
    let output = world.run(&mut command).exits(0);
    output.stdout + &output.stderr + &world.cli(&["log", "--json"]).succeeds()
}

#[test]
fn the_companys_proxy_gets_its_password_and_only_granted_hosts() {
    play_client();
    let proxy = Mock::start();
    let plain = send("$http_proxy", "GET http://ok.test/page HTTP/1.1");
    let script = [
        tunnel("ok.test"),
        tunnel("no.test"),
        tunnel("blocked.test"),
        plain,
    ]
    .join("; ");
    for written in ["http://me:hush%40x@", "me:hush@x@", " HTTP://me:hush%40x@"] {
        let url = format!("{written}{}\r", proxy.address);
        let variables = [
            ("HTTPS_PROXY", &*url),
            ("http_proxy", &url),
            ("https_proxy", ""),
        ];

        let said = through(&proxy, &variables, &format!("env; {script}"));

        let seen = proxy.take();
        assert!(seen.contains("CONNECT ok.test:443") && seen.contains("GET http://ok.test/page"));
        assert_eq!(seen.matches("Basic bWU6aHVzaEB4").count(), 3, "{seen}");
        assert_eq!(said.matches("served").count(), 2, "{said}");
        assert!(said.contains("your proxy did not connect to blocked.test:443: it answered 407"));
        assert!(!said.contains("hush") && !seen.contains("no.test"));
    }
}

#[test]
fn the_companys_proxy_gets_one_request_and_none_that_would_echo_its_password() {
    play_client();
    let proxy = Mock::start();
    let url = format!("http://me:hush@{}", proxy.address);
    let requests = ["TRACE", "trace", "TRACK", "GET"].map(|method| {
        let request = format!("{method} http://ok.test/ HTTP/1.1|Max-Forwards: 0");
        send("$http_proxy", &request)
    });

    let said = through(&proxy, &[("http_proxy", &url)], &requests.join("; "));

    let seen = proxy.take().to_lowercase();
    assert!(seen.starts_with("get ") && !seen.contains("trac"), "{seen}");
    assert!(seen.contains("connection: close"), "{seen}");
    assert!(
        said.contains("403 grantfs: TRACE is not passed on"),
        "{said}"
    );
}

#[test]
fn a_proxy_that_cannot_be_used_is_named_and_not_passed_by() {
    play_client();
    let proxy = Mock::start();
    for start in ["socks5://me:hush@", "https://me:hush@", "http://me:hush/@"] {
        let url = format!("{start}{}", proxy.address);

        let said = through(&proxy, &[("HTTPS_PROXY", &url)], &tunnel("ok.test"));

        assert!(
            said.contains("502") && said.contains("own HTTPS_PROXY must be"),
            "{said}"
        );
        assert!(!said.contains("hush"));
        assert_eq!(proxy.take(), "");
    }
}

#[test]
fn a_tls_hello_must_name_the_granted_host() {
    play_client();
    let proxy = Mock::start();
    for (site, is_served) in [("ok.test", true), ("no.test", false), ("a.ok.test", false)] {
        let said = through(&proxy, &[], &format!("SITE={site} {}", tunnel("ok.test")));

        assert_eq!(said.contains("served"), is_served, "{said}");
        assert_eq!(
            said.contains(&format!("another site, {site}")),
            !is_served,
            "{said}"
        );
    }
}
