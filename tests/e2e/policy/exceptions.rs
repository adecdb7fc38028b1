//! Which built-in patterns a `!` lifts.

use crate::support::World;

use super::{search, serve_under};

#[test]
fn an_exception_to_the_users_own_pattern_lifts_no_built_in() {
    let world = World::new();
    world.write("docs/.env", "needle secret");
    world.write("docs/a.log", "needle kept");
    let profile = "deny = ['*.log', '!docs/**']\nprotect = '*.lock'\nextends = 'admin'";
    let profile = world.write(&format!("{}/p.toml", world.home), profile);
    let flags = [
        "--deny=*.log",
        "--deny=!docs/**",
        "--protect=*.lock",
        "--protect=!*/",
    ];

    for policy in [
        &flags[..],
        &["--profile", &profile, "--protect=!*/", "--deny=!*"],
    ] {
        let mut host = world.serve(&[&[world.root.as_str()], policy].concat());

        assert_eq!(host.read_text("docs/a.log").ok(), "needle kept");
        host.read_text("docs/.env").denied();
        host.write_file(".git/hooks/pre-commit", "").denied();
        assert!(!search(&mut host, ".", "needle").contains("secret"));
    }
}

#[test]
fn an_exception_that_names_a_built_in_or_comes_first_lifts_it() {
    let world = World::new();
    world.write("certs/a.pem", "fixture");
    world.write("a.pem", "secret");
    for patterns in [
        ["--deny=!certs/**", "--deny=*.log", "--deny=!certs/*"],
        ["--deny=*.log", "--deny=!certs/*.pem", "--deny=!certs/*"],
        ["--deny=*.log", "--deny=*.tmp", "--deny=!certs/A.pem"],
    ] {
        let mut host = world.serve(&[&[world.root.as_str()], &patterns[..]].concat());

        assert_eq!(host.read_text("certs/a.pem").ok(), "fixture");
        host.read_text("a.pem").denied();
    }
}

#[test]
fn an_exception_lifts_only_the_built_in_that_it_names() {
    let world = World::new();
    world.write(".env.local", "lifted");
    world.write(".env.pem", "secret");
    let mut host = world.serve(&[&world.root, "--deny=!.env.*"]);

    assert_eq!(host.read_text(".env.local").ok(), "lifted");
    host.read_text(".env.pem").denied().mentions("'!*.pem'");
    world
        .serve(&[&world.root, "--deny=!.env.*", "--deny=!*.pem"])
        .read_text(".env.pem")
        .ok();
}

#[test]
fn the_flag_that_a_refusal_advises_works_after_other_patterns() {
    let world = World::new();
    let npmrc = format!("{}/.npmrc", world.home);
    for path in [
        "sub/.vscode/tasks.json",
        "sub/.cargo/credentials.toml",
        "sub/a.key",
        &npmrc,
    ] {
        let policy = [&world.root, &world.home, "--deny=*.log", "--protect=*.lock"];
        let refusal = world.serve(&policy).write_file(path, "").denied().message;
        let (flag, pattern) = refusal
            .split_once("lift it with ")
            .unwrap()
            .1
            .split_once(' ')
            .unwrap();
        let advised = [flag, pattern.split('\'').nth(1).unwrap()];

        world
            .serve(&[&policy[..], &advised].concat())
            .write_file(path, "")
            .ok();
    }
}

#[test]
fn why_says_what_was_lifted_and_by_what() {
    let world = World::new();
    let secret = world.write(".env", "");

    let by_exception = world
        .cli(&["why", "read", &secret, &world.root, "--deny=!.e*"])
        .succeeds();
    let by_name = world
        .cli(&["why", "read", &secret, "--read", &secret])
        .succeeds();

    assert!(
        by_exception.contains("deny pattern .env is lifted by --deny '!.e*'"),
        "{by_exception}"
    );
    assert!(
        by_name.contains("deny pattern .env is lifted by naming the path"),
        "{by_name}"
    );
}

#[test]
fn a_path_that_only_the_ceiling_names_lifts_nothing_and_moves_no_anchor() {
    let world = World::new();
    let secret = world.write(".aws/credentials", "secret");
    let private = world.write("app/private", "secret");
    let ceiling = format!("read = ['{0}/.aws', '{0}/app']", world.root);
    let mut host = serve_under(&world, &ceiling, &[&world.root, "--deny=./app/private"]);

    host.read_text(&secret).denied();
    host.read_text(&private).denied();
    host.read_text(&world.write("app/open", "")).ok();
}
