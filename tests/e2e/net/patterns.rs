//! Hosts as users type them, in flags, profiles and ceilings. `why` makes no lookup or connection.

use serde_json::Value;

use crate::support::session::profile;
use crate::support::{Output, World};

fn why(world: &World, host: &str, flags: &[&str]) -> Output {
    world.cli(&[&["why", "connect", host], flags].concat())
}

fn under(world: &World, ceiling: &str, args: &[&str]) -> Output {
    let file = world.write(&format!("{}/ceiling.toml", world.home), ceiling);
    let mut command = world.command(args);
    command.stdin(std::process::Stdio::null());
    world.run(command.env("GRANTFS_CEILING", file))
}

#[test]
fn a_pattern_covers_its_host_in_any_spelling_and_no_other() {
    let world = World::new();
    for (pattern, covered, others) in [
        (
            "ok.test",
            "OK.Test. ok.test:80 https://ok.test/a?b",
            "notok.test a.ok.test ok.test.no ok.test:22",
        ),
        (" OK.TEST. ", "ok.test", "no.test"),
        ("HTTPS://Ok.test/", "ok.test", "ok.test:80"),
        ("http://ok.test:8080", "ok.test:8080", "ok.test:80"),
        ("ssh://ok.test", "ssh://git@ok.test/a.git", "ok.test"),
        ("*.ok.test", "a.ok.test a.b.ok.test", "ok.test aok.test"),
        ("Bücher.test。", "xn--bcher-kva.test", "bucher.test"),
        ("*.xn--bcher-kva.test", "a.BÜCHER.test", "bücher.test"),
        ("my_db:5432", "my_db:5432", "my_db"),
        ("2001:DB8:0::1", "[2001:db8::1]:80", "2001:db8::2"),
        ("[2001:db8::1]:22", "[2001:db8::1]:22", "[2001:db8::1]"),
        ("::ffff:192.0.2.1", "192.0.2.1", "192.0.2.10"),
        (
            "localhost:5432",
            "127.0.0.1:5432 [::1]:5432 0.0.0.0:5432 db.localhost:5432",
            "localhost 127.0.0.2:5432 localhost.test:5432",
        ),
    ] {
        for (hosts, code) in [(covered, 0), (others, 1)] {
            for host in hosts.split(' ') {
                let said = why(&world, host, &["--net", pattern]);
                assert_eq!(said.code, Some(code), "{pattern}, {host}: {said:?}");
            }
        }
    }
}

#[test]
fn what_is_no_host_or_could_be_two_gets_its_cause() {
    let world = World::new();
    let long = format!("{}.test", "a".repeat(64));
    for (pattern, cause) in [
        ("", "empty"),
        ("https://ok.test/simple", "has a path"),
        ("ok.test/simple", "write ok.test"),
        ("https://me:pw@ok.test", "password"),
        ("git@ok.test:team/a.git", "write ok.test:22"),
        ("gopher://ok.test", "HOST:PORT"),
        ("/run/db.sock", "is a path"),
        ("10.0.0.0/8", "range"),
        ("10.0.0.0/255.0.0.0", "range"),
        ("2001:db8::/32", "range"),
        ("192.168.*.*", "range"),
        ("*.168.0.1", "range"),
        ("010.0.0.1", "address 8.0.0.1"),
        ("0x7f.1", "address 127.0.0.1"),
        ("2130706433", "address 127.0.0.1"),
        ("10.1:80", "address 10.0.0.1"),
        ("10.0.0.256", "0 to 255"),
        ("::1:5432", "[::1]:5432"),
        ("2001:db8::1:50000", "[2001:db8::1]:50000"),
        ("[fe80::1%eth0]", "zone"),
        ("[2001:db8::1", "IPv6"),
        ("3000", "localhost:3000"),
        (":3000", "localhost:3000"),
        ("ok.test:", "1 to 65535"),
        ("ok.test:0", "1 to 65535"),
        ("ok.test:80-90", "1 to 65535"),
        ("*", "--command-net"),
        ("*ok.test", "*.example.com"),
        (".ok.test", "*.ok.test"),
        ("ok..test", "dot"),
        ("a.test,b.test", "by itself"),
        ("a;b.test", "';'"),
        ("a；b.test", "';'"),
        ("xn--a.test", "international"),
        (&long, "63"),
        ("@package", "@packages"),
    ] {
        world
            .cli(&["run", "--net", pattern, "true"])
            .fails(2, cause);
    }
    let name = profile(&world, "net = [\n'ok.test',\n'10.0.0.0/8']");
    why(&world, "ok.test", &["--profile", name]).fails(2, "mine.toml:3: net[1]: a range");
    why(&world, "*.ok.test", &[]).fails(2, "name one host");
}

#[test]
fn a_denial_wins_on_every_port_unless_it_names_one() {
    let world = World::new();
    let name = profile(&world, "net = '*.ok.test:22'\nnet_deny = 'b.ok.test'");
    let flags = [
        &["--profile", name, "--net", "*.ok.test"][..],
        &["--net-deny", "https://C.ok.test/"],
        &["--net-deny", "d.ok.test:80"],
    ]
    .concat();
    for host in ["a.ok.test", "a.ok.test:22", "d.ok.test"] {
        why(&world, host, &flags).succeeds();
    }
    for host in ["b.ok.test", "b.ok.test:22", "c.ok.test:22", "d.ok.test:80"] {
        let said = why(&world, host, &flags).exits(1).stdout;
        assert!(said.contains("--net-deny"), "{said}");
    }
    for flag in ["--net-deny=no.test", "--ask=net"] {
        why(&world, "no.test", &["--command-net", flag]).fails(2, "would not hold");
    }
}

#[test]
fn a_ceiling_cuts_hosts_down_and_says_so() {
    let world = World::new();
    let ask = |ceiling, host, pattern| {
        under(&world, ceiling, &["why", "connect", host, "--net", pattern])
    };
    let ceiling = "net = ['a.ok.test:443', '*.wide.test']\nnet_deny = 'no.wide.test'";
    let narrowed = ask(ceiling, "a.ok.test", "*.ok.test").exits(0).stderr;
    assert!(narrowed.contains("only a.ok.test:443"), "{narrowed}");
    assert_eq!(
        ask(ceiling, "a.wide.test", "*.wide.test").exits(0).stderr,
        ""
    );
    for (ceiling, host, pattern) in [
        (ceiling, "a.ok.test:80", "a.ok.test"),
        (ceiling, "b.ok.test", "*.ok.test"),
        (ceiling, "no.wide.test", "no.wide.test"),
        (ceiling, "localhost:5432", "localhost:5432"),
        ("net = []", "ok.test", "ok.test"),
        ("command_net = false", "ok.test", "ok.test"),
        ("server_net = false", "ok.test", "ok.test"),
    ] {
        let warning = ask(ceiling, host, pattern).exits(1).stderr;
        assert!(warning.contains(pattern), "{warning}");
    }
    ask("command_net = false\nnet = 'ok.test'", "ok.test", "ok.test").succeeds();
    ask("", "ok.test", "ok.test").succeeds();
    // A ceiling grants nothing.
    let _ = ask("net = 'ok.test'", "ok.test", "no.test").exits(1);

    let whole = ["serve", ".", "--commands", "--command-net"];
    for rule in ["net = 'ok.test'", "net_deny = 'no.test'", "ask = 'net'"] {
        under(&world, rule, &whole).fails(2, "--command-net");
        under(&world, &format!("{rule}\ncommand_net = true"), &whole).succeeds();
    }
}

#[test]
fn config_passes_the_flags_on() {
    let world = World::new();
    let flags = "--commands --net *.ok.test --net-deny no.ok.test --net @packages --ask delete,net";
    let flags = Vec::from_iter(flags.split(' '));
    let printed = world.cli(&[&["config", "cursor", "."], &flags[..]].concat());
    let args = printed.json()["mcpServers"]["grantfs"]["args"].take();
    let args: Vec<String> = serde_json::from_value(args).unwrap();
    assert_eq!(args[2..], flags);

    let policy = Vec::from_iter(args[1..].iter().map(String::as_str));
    let said: Value = why(&world, "a.ok.test", &[&policy[..], &["--json"]].concat()).json();
    assert_eq!(said["host"], "a.ok.test:443");
    let unused = world.cli(&["config", "cursor", ".", "--net", "ok.test"]);
    assert!(unused.exits(0).stderr.contains("--commands"));
}
