//! A local server's sandbox, as its user meets it.

use std::process::Stdio;

use serde_json::json;

use super::shell;
use crate::support::World;

/// Runs a script as the server, and returns the proxy's stderr, which is where the script's output goes.
fn output_of(world: &World, flags: &[&str], script: &str) -> String {
    let mut command = world.command(&["proxy", "--write", &world.root]);
    command.args(flags).args([
        "--",
        "/bin/sh",
        "-c",
        &format!("exec 3>&1 >&2; {script}; true"),
    ]);
    command.env("TOKEN", "secret").env("LANG", "C");
    // The input stays open, so the server ends in its own time.
    world.run(command.stdin(Stdio::piped())).exits(0).stderr
}

#[test]
fn the_server_gets_a_minimal_environment_and_what_the_user_adds() {
    let world = World::new();
    let script = r#"echo "${TOKEN-none} ${MODE-none} ${XDG_RUNTIME_DIR-none} $LANG""#;

    assert_eq!(output_of(&world, &[], script), "none none none C\n");
    let flags = ["--server-env", "TOKEN", "--server-env", "MODE=a=b"];
    assert_eq!(output_of(&world, &flags, script), "secret a=b none C\n");

    for (variable, explanation) in [("UNSET", "UNSET, which is not set"), ("=a", "needs a name")] {
        world
            .cli(&[
                "proxy",
                "--read",
                ".",
                "--server-env",
                variable,
                "--",
                "cat",
            ])
            .fails(1, explanation);
    }
}

#[test]
fn the_server_can_open_no_file_of_the_users_even_a_granted_one() {
    let world = World::new();
    let file = world.write("a.txt", "private");
    world.chmod(&file, 0o600);
    let (home, canary) = (&world.home, &world.canary);
    let attempts =
        format!("cat {file}; cat {canary}; ls {home}; echo x >{file}; mkdir new; rm -f {file}");

    let output = output_of(&world, &[], &format!("{attempts}; chmod 777 {file}"));

    assert_eq!(output.matches("Permission denied").count(), 6, "{output}");
    assert_eq!(
        (world.text(&file).as_str(), world.mode(&file)),
        ("private", 0o600)
    );
    assert_eq!(world.names("."), ["a.txt"]);
}

#[test]
fn its_home_is_a_scratch_folder_that_goes_with_it() {
    let world = World::new();
    let script =
        r#"mkdir -p ~/a/b && echo kept >~/a/b/c && cp "$TMPDIR/a/b/c" ~/d && cat ~/d && echo ~"#;

    let output = output_of(&world, &[], script);

    let home = output
        .strip_prefix("kept\n")
        .unwrap_or_else(|| panic!("{output}"))
        .trim_end();
    assert!(
        home.starts_with(&world.state) && !world.exists(home),
        "{home}"
    );
}

#[test]
fn server_read_opens_one_path_for_reading_only() {
    let world = World::new();
    let modules = world.sibling("modules");
    let module = world.write(&format!("{modules}/a"), "code\n");

    let output = output_of(
        &world,
        &["--server-read", &modules],
        &format!("cat {module}; echo x >{module}"),
    );

    assert!(
        output.starts_with("code\n") && output.contains("Permission denied"),
        "{output}"
    );
    assert_eq!(world.text(&module), "code\n");
}

#[test]
fn server_read_warns_of_granted_files_and_refuses_our_own() {
    let world = World::new();

    for path in [world.root.clone(), world.mkdir("inner")] {
        assert!(
            output_of(&world, &["--server-read", &path], ":")
                .contains("read granted files directly")
        );
    }
    for (path, explanation) in [
        (&*world.state, "grantfs's own files"),
        ("missing", "No such file"),
    ] {
        world
            .cli(&["proxy", "--read", ".", "--server-read", path, "--", "cat"])
            .fails(1, explanation);
    }
}

#[test]
fn a_script_may_read_itself_but_not_its_neighbours() {
    let world = World::new();
    let folder = world.sibling("server");
    let neighbour = world.write(&format!("{folder}/notes"), "private");
    let script = world.write(
        &format!("{folder}/run.sh"),
        format!("#!/bin/sh\ncat {neighbour} >&2; exit 3\n"),
    );
    world.chmod(&script, 0o755);

    for command in [&[&*script][..], &["sh", &script]] {
        let output = world.run(
            world
                .command(&["proxy", "--read", ".", "--"])
                .args(command)
                .stdin(Stdio::piped()),
        );
        assert!(
            output.stderr.contains("notes: Permission denied"),
            "{output:?}"
        );
        output.fails(1, &format!("  {script}"));
    }
}

#[test]
fn without_the_sandbox_the_user_is_warned() {
    let world = World::new();
    world.write("a.txt", "private");

    let output = output_of(
        &world,
        &["--no-server-sandbox"],
        "cat a.txt; echo \" $TOKEN\"",
    );

    assert!(
        output.contains("NOT CONFINED") && output.contains("private secret"),
        "{output}"
    );
}

#[test]
fn its_stderr_cannot_act_on_the_terminal_but_text_is_unharmed() {
    let world = World::new();
    let long = "€".repeat(1000);

    let output = output_of(
        &world,
        &[],
        &format!(r"printf '\033[2J\ra\tb\377\n'; echo 'xx{long}'; printf '\303'"),
    );

    assert_eq!(output, format!("\\u{{1b}}[2J\\ra\tb\\xff\nxx{long}\n\\xc3"));
}

#[test]
fn a_server_that_dies_at_the_start_gets_advice_and_one_that_dies_later_does_not() {
    let world = World::new();

    let mut host = shell(&world, &[], "next; exit 3");
    let failure = host.call("initialize", json!({})).fails_with_number(-32603);
    failure
        .mentions("status 3")
        .mentions("--server-read")
        .mentions("--server-env")
        .mentions("--server-net");
    assert_eq!(host.wait_for_exit().code(), Some(1));
    assert!(host.stderr().contains("--server-read"));

    let mut host = shell(&world, &[], r#"next; say '"result":{}'; next; exit 3"#);
    host.call("initialize", json!({})).ok();
    let failure = host.call("ping", json!({})).fails_with_number(-32603);
    assert_eq!(
        failure.message,
        "the server exited with status 3 before it answered."
    );
}

#[test]
fn npx_and_uvx_are_answered_with_the_commands_that_work() {
    let world = World::new();

    for (command, advice) in [
        (
            &["npx", "-y", "@acme/notes", "arg"][..],
            "npm install --prefix ~/mcp-servers @acme/notes",
        ),
        (
            &["uvx", "--python", "3.12", "acme-notes"],
            "uv tool install acme-notes",
        ),
    ] {
        // With an empty PATH, neither can run even if the advice is not given.
        let mut proxy = world.command(&["proxy", "--read", ".", "--"]);
        world
            .run(
                proxy
                    .args(command)
                    .env("PATH", &world.home)
                    .stdin(Stdio::null()),
            )
            .fails(1, advice);
    }
}

/// Makes `prefix` look like an installation whose `python3` is really a shell. Returns that program.
fn install_python(world: &World, prefix: &str, mark: &str) -> String {
    world.write(&format!("{prefix}/{mark}"), "");
    world.write(&format!("{prefix}/lib/module"), "module\n");
    world.mkdir(&format!("{prefix}/bin"));
    world.symlink("/bin/sh", &format!("{prefix}/bin/python3"))
}

/// The proxy's stderr. Its input stays open, so the server ends in its own time.
fn stderr_of(world: &World, args: &[&str]) -> String {
    world
        .run(world.command(&["proxy"]).args(args).stdin(Stdio::piped()))
        .stderr
}

#[test]
fn of_a_venv_or_an_installation_only_the_runtimes_own_folders_are_readable() {
    for mark in ["pyvenv.cfg", "lib/node_modules/npm"] {
        let world = World::new();
        let prefix = world.sibling("prefix");
        let python = install_python(&world, &prefix, mark);
        for file in [".env", "share/keys"] {
            world.write(&format!("{prefix}/{file}"), "private");
        }
        let script = format!("cd {prefix}; cat lib/module .env share/keys >&2; true");

        let output = stderr_of(&world, &["--read", ".", "--", &python, "-c", &script]);

        assert!(
            output.starts_with("module\n") && !output.contains("private"),
            "{output}"
        );
    }
}

#[test]
fn a_runtime_folder_inside_a_grant_gets_a_warning() {
    let world = World::new();
    let modules = world.mkdir("node_modules");
    world.write("server.sh", "");

    let output = stderr_of(&world, &["--read", ".", "--", "sh", "server.sh"]);

    assert!(
        output.contains(&format!("it can read {modules} directly")),
        "{output}"
    );
}

/// As the Python SDK does, it fails on a `.env` that it can see but not read.
const READS_DOTENV: &str = "if [ -f .env ]; then cat .env >&2 || exit 1; fi\n";

#[test]
fn a_python_server_sees_no_dotenv_and_keeps_its_relative_paths() {
    let world = World::new();
    let python = install_python(&world, "venv", "pyvenv.cfg");
    let (notes, modules) = (world.sibling("notes"), world.sibling("modules"));
    for (file, text) in [
        (".env", "private"),
        ("conf/a", "a\n"),
        ("conf/b", "private"),
        ("../modules/c", "c\n"),
    ] {
        world.write(file, text);
    }
    let rest = r#"exec >&2; cat conf/a "$1"; echo "$2"; ls -A; cat conf/b "$2/.env"; true"#;
    world.write("server.py", format!("{READS_DOTENV}{rest}"));
    let flags = [
        "--read",
        &notes,
        "--server-read",
        "conf/a",
        "--server-read",
        &modules,
    ];

    let output = stderr_of(
        &world,
        &[
            &flags[..],
            &["--", &python, "server.py", "../modules/c", "."],
        ]
        .concat(),
    );

    assert!(
        output.starts_with(&format!("a\nc\n{}\nconf\nserver.py\nvenv\n", world.root)),
        "{output}"
    );
    assert_eq!(output.matches("Permission denied").count(), 2, "{output}");
    assert_eq!(world.text("conf/a"), "a\n");
}

#[test]
fn the_user_is_told_of_a_dotenv_that_stops_a_server_or_that_they_open_to_it() {
    let world = World::new();
    world.write(".env", "private");

    let output = stderr_of(&world, &["--read", ".", "--", "sh", "-c", READS_DOTENV]);
    assert!(
        output.contains("start grantfs in a folder without one"),
        "{output}"
    );

    assert!(
        output_of(&world, &["--server-read", "."], ":").contains("read the .env in that folder")
    );
}
