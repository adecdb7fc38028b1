//! What a tree is told of proxies, certificates and registries, and its project's caches.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::time::{Duration, SystemTime};

use serde_json::json;

use crate::support::session::profile;
use crate::support::{Peer, World};

const PACKAGES: [&str; 2] = ["--net", "@packages"];
const NPM: &str = "registry.npmjs.org registry.yarnpkg.com";
const PYPI: &str = "pypi.org files.pythonhosted.org";
const CRATES: &str = "index.crates.io static.crates.io";
const TOLD: &str =
    "env; cat $npm_config_globalconfig $XDG_CONFIG_DIRS/uv/uv.toml $CARGO_HOME/config.toml";

/// The variables in `setup` come after those that keep this machine's own settings out.
fn serve_in(world: &World, folder: &str, setup: &str, flags: &[&str]) -> Peer {
    let (home, none) = (&world.home, world.sibling("none"));
    world.write(&format!("{home}/xdg/uv/uv.toml"), "");
    let pip = world.write(&format!("{home}/xdg/pip/pip.conf"), "");
    let system = fs::read_to_string("/etc/pip.conf").unwrap_or_default();
    let pip = if system.contains("index") {
        "/dev/null"
    } else {
        &format!("{pip}.none")
    };
    let setup = format!(
        "export PATH={none} NPM_CONFIG_GLOBALCONFIG={none}/npmrc XDG_CONFIG_DIRS={home}/xdg \
         PIP_CONFIG_FILE={pip} {setup}"
    );
    let words = [&["serve", folder, "--no-sync", "--commands"], flags].concat();
    Peer::spawn(&mut world.command_after(&setup, &words)).initialized()
}

fn serve(world: &World, setup: &str, flags: &[&str]) -> Peer {
    serve_in(world, ".", setup, flags)
}

fn run(host: &mut Peer, command: &str) -> String {
    let outcome = host.tool("run_command", json!({"command": command}));
    outcome.text().to_owned()
}

fn write_home(world: &World, file: &str, text: &str) -> String {
    world.write(&format!("{}/{file}", world.home), text)
}

fn granted(world: &World, host: &mut Peer) -> BTreeSet<String> {
    run(host, "true");
    let session = world.session(host);
    let grants = session["grants"].as_array().unwrap().iter();
    grants
        .filter_map(|grant| Some(grant["host"].as_str()?.into()))
        .collect()
}

#[track_caller]
fn assert_granted(world: &World, host: &mut Peer, expected: &str) {
    let expected = expected.split_whitespace().map(String::from);
    assert_eq!(granted(world, host), expected.collect());
}

/// The folder of each project's caches.
fn caches(world: &World) -> Vec<std::path::PathBuf> {
    let all = fs::read_dir(format!("{}/grantfs/caches-1", world.state)).unwrap();
    all.map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn a_tree_is_told_of_the_relay_and_never_of_a_proxys_login() {
    let world = World::new();
    let setup =
        "https_proxy=http://me:hush@proxy.test:3128 http_proxy=http://open.test no_proxy=in.test";

    let relayed = run(&mut serve(&world, setup, &[]), "env");
    let mut host = serve(&world, setup, &["--command-net"]);
    let direct = run(&mut host, "env");

    assert!(
        relayed.contains("https_proxy=http://127.0.0.1:")
            && relayed.contains("NO_PROXY=localhost,")
    );
    assert!(!relayed.contains(".test"), "{relayed}");
    assert!(
        direct.contains("http_proxy=http://open.test")
            && direct.contains("no_proxy=in.test,localhost")
    );
    assert!(
        !direct.contains("hush") && !direct.contains("http://127.0.0.1"),
        "{direct}"
    );
    host.finish();
    assert!(host.stderr().contains("--command-env https_proxy"));
}

#[test]
fn a_tree_gets_the_users_certificates_without_the_keys_beside_them() {
    let world = World::new();
    let block =
        |kind, body| format!("-----BEGIN {kind}-----\r\n{body}\r\n-----END {kind}-----\r\n");
    let [certificate, key] = [block("CERTIFICATE", "public"), block("PRIVATE KEY", "hush")];
    let file = write_home(
        &world,
        "corp/0a1b.0",
        &format!("\u{feff}{certificate}hush\n{key}"),
    );
    let key = write_home(&world, "corp/only.pem", &key);
    write_home(&world, ".npmrc", "cafile=~/corp/0a1b.0");
    let setup = format!("SSL_CERT_FILE={file} SSL_CERT_DIR=$HOME/corp CURL_CA_BUNDLE={key}");
    let mut host = serve(&world, &setup, &PACKAGES);

    let files = "$SSL_CERT_FILE $SSL_CERT_DIR/* $npm_config_cafile $CURL_CA_BUNDLE";
    let reply = run(&mut host, &format!("cat {files} {file}"));

    assert_eq!(reply.matches("\npublic\n").count(), 3, "{reply}");
    assert!(!reply.contains("hush"), "{reply}");
}

#[test]
fn a_named_bundle_arrives_whole_unless_it_could_hold_a_secret() {
    let world = World::new();
    let blocks = "-----BEGIN CERTIFICATE-----\npublic\n-----END CERTIFICATE-----\n\
                  -----BEGIN X509 CRL-----\nrevoked\n-----END X509 CRL-----\n";
    let link = format!("{}/link.crt", world.home);
    let file = write_home(&world, "ca.crt", "");
    world.symlink(&file, &link);
    for (named, text, is_whole) in [
        (&file, "# Our CA\r\n", true),
        (&link, "# Our CA\n", false),
        (&file, "MC4CAQAwBQYDK2VwBCIEIHhushhushhushhushhush\n", false),
        (&file, "Private-Key:\n 0a:1b\n", false),
        (&file, "password = hush\n", false),
        (&file, "0\u{2}\u{1}hush\n", false),
    ] {
        let whole = format!("{text}{blocks}");
        world.write(&file, &whole);
        let mut command = world.command(&["run", "--", "sh", "-c", "cat $SSL_CERT_FILE"]);

        let seen = world.run(command.env("SSL_CERT_FILE", named)).succeeds();

        assert_eq!(seen, if is_whole { &whole } else { blocks });
    }
}

#[test]
fn without_settings_it_stands_for_the_public_registries_and_their_files() {
    let world = World::new();
    let all = format!("{NPM} {PYPI} {CRATES}");
    assert_granted(&world, &mut serve(&world, "", &PACKAGES), &all);
    assert_granted(&world, &mut serve(&world, "", &[]), "");
    let flags = [&PACKAGES[..], &["--net-deny", "*.crates.io"]].concat();
    assert_granted(
        &world,
        &mut serve(&world, "", &flags),
        &format!("{NPM} {PYPI}"),
    );
}

#[test]
fn the_users_mirrors_take_their_place_and_no_token_gets_in() {
    let world = World::new();
    #[rustfmt::skip]
    let files = [
        (".npmrc", "\u{feff} registry = \"https://me:hush@npm.test/\" \r\n;registry=https://old.test\r\n\
                    @my:registry=https://${SITE}:8443/a?key=hush # ours\r\n//npm.test/:_authToken=hush\r\n\
                    @paid:registry=https://paid.test/${PAID_TOKEN}/\r\nignore-scripts=true\r\n"),
        (".config/uv/uv.toml", "publish-password = 'hush'\n[[index]]\nurl = 'https://hush@uv.test/simple'\n\
                                default = true\npublish-url = 'https://hush.test'\n"),
        (".cargo/config.toml", "[source.crates-io]\nreplace-with = 'ours'\n[registries.ours]\ntoken = 'hush'\n\
                                index = 'sparse+https://cargo.test/index/'\n[build]\njobs = 3\n[env]\nA = 'hush'\n"),
        ("pip.conf", "[global]\nindex-url = https://old.test\n[install]\nindex_url: https://me:hush@pip.test/simple\n\
                      extra-index-url =\n  https://one.test/\n  # no\n  http://me:hu/sh@two.test/\n"),
    ];
    for (file, text) in files {
        write_home(&world, file, text);
    }
    let setup = "SITE=scope.test PAID_TOKEN=hush-hush-hush PIP_CONFIG_FILE=$HOME/pip.conf \
                 UV_INDEX=more=https://me:hush@more.test/ CARGO_REGISTRIES_X_TOKEN=hush \
                 CARGO_REGISTRIES_X_INDEX=sparse+https://x.test/";
    let mut host = serve(&world, setup, &PACKAGES);

    let told = run(&mut host, &format!("{TOLD} $PIP_CONFIG_FILE"));

    let hosts = "npm.test scope.test:8443 uv.test more.test cargo.test x.test pip.test one.test";
    assert_granted(&world, &mut host, hosts);
    for part in [
        "registry=\"https://npm.test/\"",
        "@my:registry=\"https://scope.test:8443/a\"",
        "@paid:registry=\"https://withheld",
        "ignore-scripts=\"true\"",
        "PIP_INDEX_URL=https://pip.test/simple",
        "UV_INDEX=more=https://more.test/",
        "https://uv.test/simple",
        "sparse+https://cargo.test/index/",
        "\"jobs\" = 3",
    ] {
        assert!(told.contains(part), "{part}: {told}");
    }
    host.finish();
    let said = told + &host.stderr();
    assert!(
        said.contains("skipping npm's @paid:registry") && said.contains("skipping pip's extra")
    );
    assert!(!said.contains("hush") && !said.contains("hu/sh"), "{said}");
}

#[test]
fn no_file_that_a_tree_or_a_repository_can_write_grants_a_host() {
    let world = World::new();
    let (root, shared) = (&world.root, world.mkdir(&world.sibling("shared")));
    world.write(".npmrc", "registry=https://no.test/");
    world.write("pip.conf", "[global]\nindex-url = https://no.test/");
    world.write("uv.toml", "index-url = 'https://no.test/'");
    world.write(
        ".cargo/config.toml",
        "registries.a.index = 'sparse+https://no.test/'",
    );
    let beside = world.write(&format!("{shared}/npmrc"), "registry=https://no.test/");
    let public = format!("{NPM} {PYPI} {CRATES}");
    let named = format!(
        "NPM_CONFIG_USERCONFIG={root}/.npmrc PIP_CONFIG_FILE=pip.conf UV_CONFIG_FILE={root}/uv.toml \
         CARGO_HOME={root}/.cargo"
    );
    let under_npx = "npm_execpath=/npm npm_config_registry=https://no.test/";
    let outside = format!("NPM_CONFIG_USERCONFIG={beside}");
    let writable = ["--command-write", &shared];
    for (setup, flags) in [
        ("", &[][..]),
        (&named, &[]),
        (&named, &["--read-only"]),
        (under_npx, &[]),
        (&outside, &writable),
    ] {
        let mut host = serve(&world, setup, &[&PACKAGES, flags].concat());
        let hosts = granted(&world, &mut host);
        assert!(
            hosts.contains("registry.npmjs.org") && !hosts.contains("no.test"),
            "{hosts:?}"
        );
    }
    let believed = format!("no.test {PYPI} {CRATES}");
    assert_granted(&world, &mut serve(&world, &outside, &PACKAGES), &believed);

    world.symlink(&format!("{root}/.npmrc"), &format!("{}/.npmrc", world.home));
    let mut host = serve(&world, "", &PACKAGES);
    assert_granted(&world, &mut host, &public);
    host.finish();
    assert!(host.stderr().contains("could write it"));
}

#[test]
fn in_a_granted_home_only_a_hidden_file_counts() {
    let world = World::new();
    write_home(&world, ".npmrc", "registry=https://npm.test/");
    write_home(
        &world,
        ".config/pip/pip.conf",
        "[global]\nindex-url = https://no.test/",
    );
    let mut host = serve_in(&world, &world.home, "", &PACKAGES);
    assert_granted(&world, &mut host, &format!("npm.test {PYPI} {CRATES}"));
}

#[test]
fn a_mirror_on_this_machine_is_reached() {
    let world = World::new();
    let mirror = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = mirror.local_addr().unwrap().port();
    write_home(
        &world,
        ".npmrc",
        &format!("registry=http://127.0.0.1:{port}/"),
    );
    std::thread::spawn(move || {
        for mut stream in mirror.incoming().flatten() {
            let _ = BufReader::new(&stream).read_line(&mut String::new());
            let _ = stream.write_all(b"served\n");
        }
    });
    let fetch = format!("exec 3<>/dev/tcp/127.0.0.1/{port} && echo GET >&3 && head -1 <&3");

    assert!(run(&mut serve(&world, "", &PACKAGES), &fetch).contains("served"));
    assert!(!run(&mut serve(&world, "", &[]), &fetch).contains("served"));
}

#[test]
fn cargo_builds_offline_from_the_users_cache_unless_its_index_is_granted() {
    let world = World::new();
    let cached = write_home(&world, ".cargo/registry/crate", "the user's");
    let look = "echo offline=$CARGO_NET_OFFLINE; cat $CARGO_HOME/registry/crate";
    for (flags, is_offline) in [
        (&[][..], true),
        (&["--net", "other.test"], true),
        (&["--net", "pypi.org"], true),
        (&["--net", "*.crates.io"], false),
        (&PACKAGES, false),
    ] {
        let mut host = serve(&world, "", flags);
        let reply = run(&mut host, &format!("{look}; echo ours > {cached}"));
        assert_eq!(
            reply.contains("offline=true\nthe user's"),
            is_offline,
            "{reply}"
        );
        assert_eq!(world.text(&cached), "the user's");
    }
}

#[test]
fn caches_last_for_the_project_and_no_other_sees_them() {
    let world = World::new();
    let folders = "$npm_config_cache $PIP_CACHE_DIR $UV_CACHE_DIR $CARGO_HOME";
    let fill = format!("for f in {folders}; do mkdir -p $f; echo cached > $f/a; done");
    let look = format!("for f in {folders}; do cat $f/a; done");
    run(&mut serve(&world, "", &PACKAGES), &fill);
    let file = caches(&world)[0].join("files/pip/a").display().to_string();

    assert_eq!(
        run(&mut serve(&world, "", &PACKAGES), &look)
            .matches("cached")
            .count(),
        4
    );
    let other = world.mkdir(&world.sibling("other"));
    let mut host = serve_in(&world, &other, "", &PACKAGES);
    let reply = run(
        &mut host,
        &format!("{look}; cat {file}; echo spoilt > {file}"),
    );
    assert!(!reply.contains("cached"), "{reply}");
    assert_eq!(world.text(&file), "cached\n");

    world.rename(&world.root, &world.sibling("moved"));
    world.mkdir(&world.root);
    assert!(!run(&mut serve(&world, "", &PACKAGES), &look).contains("cached"));
}

#[test]
fn what_a_tree_leaves_in_its_caches_does_not_lead_the_next_start_outside() {
    let world = World::new();
    let (outside, canary) = (&world.outside, &world.canary);
    let before = world.text(canary);
    let plant = format!(
        "cd $CARGO_HOME/.. && rm -r npm uv/uv.toml cargo/config.toml && ln -s {outside} npm && \
         ln -s {canary} uv/uv.toml && mkdir -p cargo/config.toml/a && echo planted > cargo/config && \
         chmod 0 cargo . && echo done"
    );
    assert!(run(&mut serve(&world, "", &PACKAGES), &plant).contains("done"));

    let reply = run(
        &mut serve(&world, "", &PACKAGES),
        &format!("! cat $CARGO_HOME/config && {TOLD}"),
    );

    assert!(
        reply.starts_with("Exit code 0") && reply.contains("\"source\""),
        "{reply}"
    );
    assert_eq!(world.names(outside), ["canary.txt"]);
    assert_eq!(world.text(canary), before);
}

#[test]
fn caches_are_bounded_and_go_when_long_unused() {
    let world = World::new();
    let small = profile(&world, "[limits]\nscratch_bytes = \"4MiB\"\n");
    let flags = [&PACKAGES[..], &["--profile", small]].concat();
    let mut host = serve(&world, "", &flags);

    let reply = run(
        &mut host,
        "while :; do head -c 1M /dev/zero >> $CARGO_HOME/big; sleep 0.05; done",
    );
    assert!(reply.contains("package caches held over 4 MiB"), "{reply}");
    assert_eq!(
        run(&mut host, "ls $CARGO_HOME").lines().last(),
        Some("config.toml")
    );

    let folder = caches(&world).remove(0);
    let long_ago = SystemTime::now() - Duration::from_secs(31 * 86_400);
    File::open(&folder).unwrap().set_modified(long_ago).unwrap();
    run(&mut serve(&world, "", &[]), "true");
    assert!(folder.exists(), "a session still uses it");
    host.finish();
    run(&mut serve(&world, "", &[]), "true");
    assert!(!folder.exists());

    run(&mut serve(&world, "", &flags), "true");
    fs::write(folder.join("files/big"), vec![1; 5 << 20]).unwrap();
    fs::remove_file(folder.join("counted")).unwrap();
    run(&mut serve(&world, "", &flags), "true");
    assert!(!folder.join("files/big").exists());
}

#[test]
fn cargos_settings_are_read_without_their_secrets() {
    for secret in [
        "[registry]\ntoken = 'hush'",
        "[registries.b]\nindex = 'sparse+https://b.test/?key=hush'",
        "[http]\nproxy = 'me:hush@proxy.test:80'",
    ] {
        let world = World::new();
        let text =
            format!("build.jobs = 3\n[registries.a]\nindex = 'sparse+https://a.test/'\n{secret}");
        let file = write_home(&world, ".cargo/config.toml", &text);
        for flags in [&[][..], &PACKAGES] {
            let reply = run(&mut serve(&world, "", flags), &format!("cat {file}"));
            assert!(
                reply.contains("jobs") && reply.contains("a.test"),
                "{reply}"
            );
            assert!(!reply.contains("hush"), "{reply}");
        }
    }
}

#[test]
fn a_reply_names_the_flag_for_a_registry_and_for_cargo_offline() {
    let world = World::new();
    let mut host = serve(&world, "", &[]);
    let ask = "exec 3<>/dev/tcp/127.0.0.1/${https_proxy##*:}; \
               printf 'CONNECT pypi.org:443 HTTP/1.1\\r\\n\\r\\n' >&3; head -1 <&3";
    let offline = "echo 'attempting to make an HTTP request, but --offline was specified'; false";
    for command in [ask, offline] {
        let reply = run(&mut host, command);
        assert!(reply.contains("--net @packages"), "{reply}");
    }
}
