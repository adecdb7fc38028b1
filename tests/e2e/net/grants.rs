//! Hosts as grants: questions, revocation, the log and advice. A mock of a company's proxy plays
//! the internet, so no name is looked up.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::{Value, json};

use crate::support::session::{events, pending, profile, records, session_id};
use crate::support::tools::HANDSHAKE_VERSION;
use crate::support::{Peer, World, eventually};

/// `open HOST` leaves a tunnel on descriptor 3. `get HOST` prints `served` or `refused`.
pub(super) const CLIENT: &str = r#"
: ${https_proxy:?}
open() { exec 3<>/dev/tcp/127.0.0.1/${https_proxy##*:} && printf 'CONNECT %s:443 HTTP/1.1\r\n\r\n' $1 >&3 &&
  read -r _ status _ <&3 && [ $status = 200 ] && while read -r line <&3 && [ ${#line} -gt 1 ]; do :; done; }
get() { if open $1; then echo ping >&3; read -r reply <&3; echo $reply; else echo refused; fi; exec 3>&-; }
"#;

/// Answers each line with `served`, and remembers the lines.
pub(super) struct Mock {
    port: u16,
    heard: Arc<Mutex<Vec<String>>>,
}

impl Mock {
    pub(super) fn start() -> Mock {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let heard = Arc::new(Mutex::new(Vec::new()));
        let shared = Arc::clone(&heard);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let heard = Arc::clone(&shared);
                thread::spawn(move || converse(&stream, &heard));
            }
        });
        Mock { port, heard }
    }

    fn count(&self, start: &str) -> usize {
        let heard = self.heard.lock().unwrap();
        heard.iter().filter(|line| line.starts_with(start)).count()
    }

    pub(super) fn command(&self, world: &World, args: &[&str]) -> Command {
        let mut command = world.command(args);
        let url = format!("http://127.0.0.1:{}", self.port);
        command.env("HTTPS_PROXY", &url).env("HTTP_PROXY", &url);
        command
    }

    pub(super) fn serve(&self, world: &World, flags: &[&str]) -> Peer {
        let args = [&["serve", ".", "--no-sync", "--commands"], flags].concat();
        Peer::spawn(&mut self.command(world, &args)).initialized()
    }
}

fn converse(mut stream: &TcpStream, heard: &Mutex<Vec<String>>) {
    for line in BufReader::new(stream).lines().map_while(Result::ok) {
        let reply = match &*line {
            "" => "HTTP/1.1 200 OK\r\n\r\n",
            "ping" => "served\n",
            _ => "",
        };
        heard.lock().unwrap().push(line);
        let _ = stream.write_all(reply.as_bytes());
    }
}

pub(super) fn start(host: &mut Peer, script: &str) -> u64 {
    host.send_tool(
        "run_command",
        json!({"command": format!("{CLIENT}{script}")}),
    )
}

pub(super) fn run(host: &mut Peer, script: &str) -> String {
    let call = start(host, script);
    host.outcome(call).ok()
}

fn grant_of(world: &World, host: &Peer, name: &str) -> Option<Value> {
    let session = world.session(host);
    let mut grants = session["grants"].as_array().unwrap().iter();
    grants.find(|grant| grant["host"] == name).cloned()
}

fn revoke(world: &World, host: &Peer, name: &str) {
    let grant = grant_of(world, host, name).unwrap();
    assert_eq!(grant.get("path"), None);
    let said = world.cli(&["revoke", grant["id"].as_str().unwrap()]);
    assert!(said.succeeds().contains(name));
}

#[test]
fn many_connections_make_few_records_that_add_up() {
    let (world, mock) = (World::new(), Mock::start());
    let mut host = mock.serve(&world, &["--net", "*.ok.test"]);
    let session = session_id(&world, &host);

    let script = "for n in {1..100}; do get a.ok.test; get no.test; done >/dev/null; get b.ok.test";
    let reply = run(&mut host, script);
    assert_eq!(world.session(&host)["pending"], json!([]));
    host.finish();

    assert_eq!(reply.matches("no.test:443").count(), 1, "{reply}");
    assert!(reply.contains("with --net no.test"), "{reply}");
    assert_eq!(mock.count("CONNECT no.test"), 0);
    let hosts = |event| {
        Vec::from_iter(
            events(&world, &session, event)
                .iter()
                .map(|it| it["host"].clone()),
        )
    };
    assert_eq!(hosts("connect"), ["a.ok.test:443", "b.ok.test:443"]);
    let sum = |event, field: &str| -> u64 {
        let all = events(&world, &session, event).into_iter();
        all.filter(|it| it["host"].is_string())
            .map(|it| it[field].as_u64().unwrap())
            .sum()
    };
    assert_eq!(sum("traffic", "count"), 101);
    assert_eq!(sum("traffic", "sent"), 101 * 5);
    assert_eq!(sum("traffic", "received"), 101 * 7);
    assert_eq!(sum("repeated", "count"), 99);
    assert!(records(&world, &session).len() < 50);
    assert!(
        world
            .cli(&["log", "--denied"])
            .succeeds()
            .contains("no.test:443")
    );
    assert!(
        world
            .cli(&["log"])
            .succeeds()
            .contains("b.ok.test:443 (1 connection, 5 bytes sent, 7 received)")
    );
}

#[test]
fn connections_share_one_question_and_a_no_is_remembered() {
    let (world, mock) = (World::new(), Mock::start());
    let mut host = mock.serve(&world, &["--ask", "net"]);

    let call = start(&mut host, "get ok.test & get OK.test. & wait");
    let (id, question) = pending(&world, &host);
    assert_eq!(question["host"], "ok.test");
    assert_eq!(mock.count("CONNECT"), 0);
    world
        .cli(&["approve", &id, "--ops", "read"])
        .fails(1, "for paths");
    world.cli(&["approve", &id]).succeeds();
    assert_eq!(host.outcome(call).ok().matches("served").count(), 2);

    let call = start(&mut host, "get no.test");
    let (id, _) = pending(&world, &host);
    world
        .cli(&["deny", &id, "--reason", "use the mirror"])
        .succeeds();
    assert!(host.outcome(call).ok().contains("use the mirror"));
    assert!(run(&mut host, "get no.test").contains("use the mirror"));
    let session = session_id(&world, &host);
    assert_eq!(events(&world, &session, "ask").len(), 2);

    world
        .cli(&["grant", &session, "--net", "no.test"])
        .succeeds();
    assert!(run(&mut host, "get no.test").contains("served"));
}

#[test]
fn a_question_outlasts_the_wait_and_hosts_leave_room_for_files() {
    let (world, mock) = (World::new(), Mock::start());
    let impatient = profile(&world, "[limits]\nanswer_wait = \"1s\"\n");
    let flags = ["--ask", "net,delete", "--profile", impatient];
    let mut host = mock.serve(&world, &flags);

    let reply = run(&mut host, "get late.test");
    let (id, _) = pending(&world, &host);
    assert!(
        reply.contains(&format!("`grantfs approve {id}`")),
        "{reply}"
    );
    world.cli(&["approve", &id]).succeeds();
    assert!(run(&mut host, "get late.test").contains("served"));

    run(&mut host, "for n in {1..30}; do get $n.x.test & done; wait");
    assert_eq!(
        world.session(&host)["pending"].as_array().unwrap().len(),
        16
    );
    world.write("file", "");
    crate::support::session::held(host.tool("delete_path", json!({"path": "file"})));
}

#[test]
fn revoking_closes_a_name_even_inside_a_wider_grant() {
    let (world, mock) = (World::new(), Mock::start());
    let flags = ["--net", "*.ok.test", "--net", "a.ok.test", "--ask", "net"];
    let mut host = mock.serve(&world, &flags);
    let session = session_id(&world, &host);

    let call = start(
        &mut host,
        "open a.ok.test; echo waiting >&3; cat <&3; echo closed",
    );
    eventually("the tunnel is open", || mock.count("waiting") == 1);
    revoke(&world, &host, "a.ok.test");
    let reply = host.outcome(call).ok();
    assert!(
        reply.contains("closed") && reply.contains("revoked"),
        "{reply}"
    );

    assert!(run(&mut host, "get b.ok.test").contains("served"));
    world
        .cli(&["grant", &session, "--net", "*.ok.test"])
        .succeeds();
    assert!(!run(&mut host, "get a.ok.test").contains("served"));
    world
        .cli(&["grant", &session, "--net", "a.ok.test"])
        .succeeds();
    assert!(run(&mut host, "get a.ok.test").contains("served"));
    revoke(&world, &host, "*.ok.test");
    assert!(!run(&mut host, "get a.ok.test; get b.ok.test").contains("served"));
}

#[test]
fn a_grant_that_expires_closes_its_connections() {
    let (world, mock) = (World::new(), Mock::start());
    let mut host = mock.serve(&world, &["--ask", "net"]);

    let call = start(&mut host, "open ok.test; cat <&3; echo closed");
    let (id, _) = pending(&world, &host);
    assert!(
        world
            .cli(&["approve", &id, "--for", "2s"])
            .succeeds()
            .contains("until")
    );

    assert!(host.outcome(call).ok().contains("closed"));
    assert_eq!(mock.count("CONNECT ok.test"), 1);
    assert_eq!(grant_of(&world, &host, "ok.test"), None);
    let ended = events(&world, &session_id(&world, &host), "revoke");
    assert_eq!(ended[0]["what"], "expired");
}

#[test]
fn a_local_service_is_granted_and_revoked_while_the_session_runs() {
    let (world, mock) = (World::new(), Mock::start());
    let mut host = world.serve(&[".", "--commands", "--net-deny", "never.test"]);
    let (session, name) = (
        session_id(&world, &host),
        format!("localhost:{}", mock.port),
    );
    let script = format!(
        "(exec 3<>/dev/tcp/127.0.0.1/{} && echo ping >&3 && head -1 <&3); true",
        mock.port
    );

    assert!(!run(&mut host, &script).contains("served"));
    world.cli(&["grant", &session, "--net", &name]).succeeds();
    assert!(run(&mut host, &script).contains("served"));
    assert!(
        world
            .cli(&["status"])
            .succeeds()
            .contains(&format!("{name}  connect"))
    );
    revoke(&world, &host, &name);
    assert!(!run(&mut host, &script).contains("served"));
    assert_eq!(mock.count("ping"), 1);
    world
        .cli(&["grant", &session, "--net", "never.test"])
        .fails(1, "cannot be granted");
}

#[test]
fn run_refuses_at_once_rings_the_terminal_and_names_the_flag() {
    let world = World::new();
    let script = format!("{CLIENT}get no.test; get no.test; get never.test");

    let args = [
        "run",
        "--net-deny",
        "never.test",
        "--",
        "bash",
        "-c",
        &script,
    ];
    let written = world.terminal(&args).exits(0);

    assert_eq!(
        written.matches("\x1b]9;grantfs: allow ").count(),
        1,
        "{written}"
    );
    assert!(
        written.contains("to allow that, add --net no.test\r"),
        "{written}"
    );
    assert!(written.contains("refused: never.test:443"), "{written}");
}

#[test]
fn the_clients_dialog_can_answer() {
    let (world, mock) = (World::new(), Mock::start());
    let args = ["serve", ".", "--commands", "--ask", "net"];
    let mut host = Peer::spawn(&mut mock.command(&world, &args));
    host.initialize(HANDSHAKE_VERSION, json!({"elicitation": {}}));
    host.answer("elicitation/create", |asked| {
        let is_wanted = asked.to_string().contains("asks to connect to ok.test");
        json!({"action": "accept", "content": {"approve": is_wanted}})
    });

    assert!(run(&mut host, "get ok.test").contains("served"));
    assert!(run(&mut host, "get no.test").contains("declined to connect to no.test"));
}

#[test]
fn a_suspended_session_makes_no_connection() {
    let (world, mock) = (World::new(), Mock::start());
    let strict = profile(&world, "suspend_on_alert = true\nlimits.alert_denials = 1");
    let mut host = mock.serve(&world, &["--net", "ok.test", "--profile", strict]);
    world.write(".env", "");

    let script = "get ok.test >/dev/null; cat .env; while [ $(get ok.test) = served ]; do :; done";
    let call = start(&mut host, script);

    assert!(
        host.outcome(call)
            .text()
            .contains("ok.test:443: the session is suspended")
    );
    assert!(mock.count("ping") > 0);
    world
        .cli(&["resume", &session_id(&world, &host)])
        .succeeds();
    assert!(run(&mut host, "get ok.test").contains("served"));
}

#[test]
fn a_relay_that_does_not_close_a_revoked_connection_is_killed() {
    let (world, mock) = (World::new(), Mock::start());
    let mut host = mock.serve(&world, &["--net", "ok.test"]);
    let call = start(
        &mut host,
        "open ok.test; echo waiting >&3; cat <&3; echo closed",
    );
    eventually("the tunnel is open", || mock.count("waiting") == 1);
    // The spawner has its workers, and the supervisor the command. The resolver leads no session.
    let mut childless = Vec::new();
    eventually("only the relay has no child", || {
        childless = host.process.family();
        childless.retain(|it| it.is_running() && it.family().len() == 1);
        childless.retain(|it| it.status("PPid") == host.process.pid.to_string());
        childless.retain(|it| it.status("NSsid") == it.pid.to_string());
        childless.len() == 1
    });
    let relay = childless.remove(0);

    relay.freeze();
    revoke(&world, &host, "ok.test");

    assert!(!relay.is_running());
    let reply = host.outcome(call).ok();
    assert!(
        reply.contains("closed") && reply.contains("has died"),
        "{reply}"
    );
    assert!(run(&mut host, "echo going on").contains("going on"));
}

#[test]
fn top_approves_and_remembers_a_host_that_run_has_refused() {
    let (world, mock) = (World::new(), Mock::start());
    let script = format!("{CLIENT}until [ $(get ok.test) = served ]; do sleep 0.1; done");
    let args = ["run", "--", "bash", "-c", &script];
    let mut host = Peer::spawn(&mut mock.command(&world, &args));

    let mut top = world.terminal(&["top"]);
    let mut id = None;
    eventually("the question is open", || {
        let status = world.cli(&["status", "--json"]).json();
        let mut sessions = status["sessions"].as_array().unwrap().iter();
        let ours = sessions.find(|it| it["project"] == *world.root);
        id = ours.and_then(|it| it["pending"][0]["id"].as_str().map(String::from));
        id.is_some()
    });
    // The user's other sessions may have requests too.
    let selected = format!("> request {}", id.unwrap());
    eventually("it is selected", || {
        if top.screen().contains(&selected) {
            return true;
        }
        top.press("n");
        thread::sleep(std::time::Duration::from_millis(500));
        false
    });
    top.wait_for("Press A").press("A");
    top.wait_for("remembered ok.test");

    assert!(host.wait_for_exit().success());
    assert!(!host.stderr().contains("--net"), "{}", host.stderr());
    assert!(run(&mut mock.serve(&world, &[]), "get ok.test").contains("served"));
}
