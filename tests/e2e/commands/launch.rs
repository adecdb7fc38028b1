//! What a command or a host is started with, and what is cleared up after it.

use std::fs::File;

use rustix::process::Signal;
use serde_json::json;

use super::{output, run, serve, sleepers};
use crate::support::session::profile;
use crate::support::{Code, Process, World};

#[test]
fn a_command_runs_in_the_real_folder_by_bash_where_there_is_one() {
    let world = World::new();
    let mut host = serve(&world, &[]);
    let has_bash = std::path::Path::new("/bin/bash").exists();

    assert_eq!(output(&mut host, "pwd -P"), world.root);
    assert_eq!(
        !output(&mut host, "echo $BASH_VERSION").is_empty(),
        has_bash
    );
    assert_eq!(output(&mut host, "echo $ASAN_OPTIONS"), "detect_leaks=0");
}

#[test]
fn it_gets_the_users_umask_and_limits_and_no_signal_or_descriptor_of_ours() {
    let world = World::new();
    let setup = "umask 027; ulimit -Sn 300";
    let script = "umask; ulimit -Sn; grep -E '^Sig(Blk|Ign)' /proc/self/status | cut -c18-";
    let direct = world.run(
        world
            .program("sh")
            .args(["-c", &format!("{setup}; {script}")]),
    );

    let wrapped = world.run(&mut world.command_after(setup, &["run", "sh", "-c", script]));

    assert_eq!(wrapped.succeeds(), direct.succeeds());
    let descriptors = world.cli(&["run", "ls", "/proc/self/fd"]).succeeds();
    assert_eq!(descriptors, "0\n1\n2\n3\n");
}

#[test]
fn the_home_and_the_temporary_folder_last_for_the_session_and_no_longer() {
    for is_killed in [false, true] {
        let world = World::new();
        let mut host = serve(&world, &[]);
        let script =
            "mkdir $HOME/cache; echo a >$HOME/cache/a; chmod 500 $HOME/cache; echo b >$TMPDIR/b";
        output(&mut host, script);
        assert_eq!(output(&mut host, "cat $HOME/cache/a $TMPDIR/b"), "a\nb");
        assert_eq!(output(&mut serve(&world, &[]), "ls $HOME"), "");
        let home = output(&mut host, "echo $HOME");
        let family = host.process.family();

        match is_killed {
            true => host.process.signal(Signal::KILL),
            false => host.finish_quietly(),
        }

        family.iter().for_each(Process::wait_for_exit);
        assert!(!world.exists(&home));
    }
}

#[test]
fn scratch_space_is_bounded_but_the_project_is_not() {
    for name in ["scratch_bytes", "mirror_bytes"] {
        let world = World::new();
        let limit = profile(&world, &format!("limits.{name} = '4MiB'"));
        let mut host = serve(&world, &["--profile", limit]);

        let fill = "for n in $(seq 20); do head -c 1000000 /dev/urandom >$HOME/$n; done; sleep 600";
        run(&mut host, fill)
            .fails(Code::QuotaExceeded)
            .mentions("scratch_bytes");

        assert_eq!(output(&mut host, "ls $HOME"), "");
        output(&mut host, "head -c 6000000 /dev/zero >large");
        assert_eq!(world.bytes("large").len(), 6_000_000);
    }
}

#[test]
fn commands_run_side_by_side_and_each_has_its_own_output() {
    let world = World::new();
    let mut host = serve(&world, &[]);
    let waiting = "echo first; until [ -e $TMPDIR/go ]; do sleep 0.05; done";

    let first = host.send_tool("run_command", json!({"command": waiting}));
    sleepers(&host.process, 1);

    assert_eq!(output(&mut host, "echo second; touch $TMPDIR/go"), "second");
    assert_eq!(host.outcome(first).ok().trim(), "Exit code 0\nfirst");
}

#[test]
fn the_mirrors_of_earlier_releases_are_removed_unless_one_is_in_use() {
    let world = World::new();
    let mirrors = format!("{}/grantfs/mirrors-1", world.state);
    world.write("kept/file", "precious");
    world.write(&format!("{mirrors}/idle/files/closed/copy"), "");
    world.symlink(&world.path("kept"), &format!("{mirrors}/idle/files/link"));
    world.chmod(&format!("{mirrors}/idle/files/closed"), 0o500);
    let lock = File::open(world.write(&format!("{mirrors}/used/lock"), "")).unwrap();
    lock.lock().unwrap();

    output(&mut serve(&world, &[]), "true");
    assert_eq!(world.names(&mirrors), ["used"]);

    lock.unlock().unwrap();
    world.cli(&["run", "true"]).succeeds();
    assert!(!world.exists(&mirrors));
    assert_eq!(world.text("kept/file"), "precious");
}

#[test]
fn run_needs_no_separator_unless_a_folder_comes_first() {
    let world = World::new();
    world.write("sub/file", "text");
    let run = |words: &[&str]| world.cli(&[&["run"], words].concat());

    assert_eq!(
        run(&["echo", "--ask", "--", "sub"]).succeeds(),
        "--ask -- sub\n"
    );
    assert_eq!(
        run(&["--ask", "delete", "--no-sync", "cat", "sub/file"]).succeeds(),
        "text"
    );
    assert_eq!(
        run(&["sub", "--no-sync", "--", "cat", "file"]).succeeds(),
        "text"
    );
    run(&["sub", "true"]).fails(2, "AGENT");
    run(&["no-such-host"]).fails(1, "not a program");
    assert!(run(&["no-such-folder", "--", "true"]).code != Some(0));
}

#[test]
fn a_known_host_keeps_its_own_edit_tools() {
    let world = World::new();
    let bin = world.sibling("bin");
    let script = "#!/bin/sh\necho \"$@\"; cat $HOME/.gemini/settings.json 2>/dev/null; true";
    let old = json!({"tools": {"exclude": ["WriteFileTool", "EditTool"]}, "theme": "dark"});
    let settings = format!(
        "{}/grantfs/homes-1/gemini/.gemini/settings.json",
        world.state
    );
    world.write(&settings, old.to_string());

    for name in ["claude", "gemini"] {
        let program = world.write(&format!("{bin}/{name}"), script);
        world.chmod(&program, 0o755);

        let told = world.cli(&["run", &program]).succeeds();

        assert!(told.contains("attach") && !told.contains("Edit"), "{told}");
    }
    let gemini = format!("{bin}/gemini");
    assert!(world.cli(&["run", &gemini]).succeeds().contains("dark"));
}

#[test]
fn a_pyenv_shim_leads_to_the_chosen_version() {
    let world = World::new();
    let root = world.sibling("pyenv");
    let program = |path: &str, script: &str| {
        let script = format!("#!/bin/sh\n{script}\n");
        world.chmod(&world.write(&format!("{root}/{path}"), script), 0o755);
    };
    program("shims/tool", "echo shim");
    program("libexec/pyenv", "echo $PYENV_ROOT/versions/asked/bin/$2");
    for version in ["3.1.0", "3.2.0", "asked"] {
        program(
            &format!("versions/{version}/bin/tool"),
            &format!("echo {version}"),
        );
    }
    world.mkdir(&format!("{root}/versions/empty/bin"));
    world.write(&format!("{root}/version"), "3.1.0\n");
    let found = |variable: &str| {
        let mut command = world.command(&["run", "tool"]);
        command.env("PATH", format!("{root}/shims:/usr/bin:/bin"));
        world.run(command.env("PYENV_VERSION", variable)).succeeds()
    };

    assert_eq!(found(""), "3.1.0\n");
    assert_eq!(found("empty:3.2.0"), "3.2.0\n");
    for (written, meant) in [
        ("# note\r\nempty\r\n3.2.0\r\n", "3.2.0\n"),
        ("3.2", "asked\n"),
        ("../versions/3.2.0", "asked\n"),
    ] {
        world.write(".python-version", written);
        assert_eq!(found(""), meant);
    }
}

#[test]
fn a_program_on_the_users_path_is_refused_by_name_and_runs_with_the_flag() {
    use std::os::unix::fs::PermissionsExt;
    let world = World::new();
    let (bin, other) = (format!("{}/bin", world.home), world.sibling("other"));
    for (folder, name) in [(&bin, "mine"), (&world.root, "ours"), (&other, "far")] {
        let script = format!("#!/bin/sh\necho {name} ran");
        let program = world.write(&format!("{folder}/{name}"), &script);
        std::fs::set_permissions(program, PermissionsExt::from_mode(0o755)).unwrap();
    }
    let setup = format!("PATH={bin}:{}:{other}:$PATH", world.root);
    let words = ["serve", ".", "--commands", "--command-read", &other];
    let mut command = world.command_after(&setup, &words);
    let mut host = crate::support::Peer::spawn(&mut command).initialized();

    assert_eq!(output(&mut host, "far; ours"), "far ran\nours ran");
    assert!(output(&mut host, "! mine").contains("--command-read"));
}

#[test]
fn pips_settings_are_readable_unless_they_hold_a_password() {
    for (login, is_readable) in [("", true), ("me:hunter2secret@", false)] {
        let world = World::new();
        let text = format!("[global]\nindex-url = https://{login}index.example/simple\n");
        let file = world.write(&format!("{}/pip.conf", world.sibling("etc")), &text);
        let setup = format!("export PIP_CONFIG_FILE={file}");
        let mut command = world.command_after(&setup, &["serve", ".", "--commands"]);
        let mut host = crate::support::Peer::spawn(&mut command).initialized();

        let reply = output(&mut host, "cat $PIP_CONFIG_FILE; true");

        assert_eq!(reply.contains("index.example"), is_readable, "{reply}");
    }
}
