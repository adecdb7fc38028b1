//! `grantfs config --install`, and the command that `config` names.

use std::fs;

use serde_json::{Value, json};

use crate::support::tools::HANDSHAKE_VERSION;
use crate::support::{Output, Peer, World, strings};

fn install(world: &World, host: &str, flags: &[&str]) -> Output {
    let mut command = world.command(&["config", host, &world.root, "--install"]);
    world.run(command.args(flags).current_dir(&world.root))
}

#[test]
fn each_hosts_file_gets_what_config_prints() {
    let world = World::new();
    for (host, file) in [
        ("claude-code", world.path(".mcp.json")),
        ("vscode", world.path(".vscode/mcp.json")),
        ("cursor", format!("{}/.cursor/mcp.json", world.home)),
        ("gemini", format!("{}/.gemini/settings.json", world.home)),
        (
            "claude-desktop",
            format!("{}/.config/Claude/claude_desktop_config.json", world.home),
        ),
    ] {
        assert!(install(&world, host, &[]).succeeds().contains(&file));
        assert_eq!(
            world.text(&file),
            world.cli(&["config", host, &world.root]).succeeds()
        );
    }
}

#[test]
fn the_rest_of_a_file_stays_however_it_was_saved() {
    let json = "// mine\n{\n\t\"mcpServers\": {\n\t\t\"other\": {\"command\": \"é\"}, /* kept */\n\t},\n\t\"n\": 1.50\n}\n";
    let toml =
        "# mine\nmodel = 'a' # kept\n\n[mcp_servers.other]\ncommand = 'é'\n\n[last]\nn = 1.50\n";
    for (host, file, text) in [
        ("gemini", ".gemini/settings.json", json),
        ("codex", ".codex/config.toml", toml),
    ] {
        for old in [
            text.into(),
            format!("\u{feff}{text}"),
            text.replace('\n', "\r\n"),
        ] {
            let world = World::new();
            let real = world.write("dotfiles/file", &old);
            world.chmod(&real, 0o640);
            for folder in [".gemini", ".codex"] {
                world.mkdir(&format!("{}/{folder}", world.home));
            }
            let link = world.symlink(&real, &format!("{}/{file}", world.home));

            install(&world, host, &[]).succeeds();

            let new = world.text(&link);
            let mut lines = new.split_inclusive('\n');
            for line in old.split_inclusive('\n') {
                assert!(lines.any(|kept| kept == line), "{line:?} in {new}");
            }
            assert!(new.contains(&world.root) && fs::read_link(&link).is_ok());
            let name = file.rsplit('/').next().unwrap();
            let backup = format!("{}/grantfs/backups/{name}.bak", world.state);
            assert_eq!(world.text(&format!("{backup}1")), old);
            assert_eq!(world.mode(&real), 0o640);

            assert!(install(&world, host, &[]).succeeds().contains("already"));
            install(&world, host, &["--read-only"]).succeeds();
            assert_eq!(world.text(&link).matches("--read-only").count(), 1);
            assert_eq!(world.names("dotfiles"), ["file"]);
            assert_eq!(world.text(&format!("{backup}2")), new);
        }
    }
}

#[test]
fn a_projects_file_goes_into_the_granted_project() {
    for (host, file) in [("claude-code", ".mcp.json"), ("vscode", ".vscode/mcp.json")] {
        for (policy, project) in [
            (&["../other"][..], "other"),
            (&["../other/missing", "../other"], "other"),
            (&["../other", "."], "project"),
            (&["--write", "../other"], "project"),
        ] {
            let world = World::new();
            world.sibling("other");
            let project = world.sibling(project);

            let mut command = world.command(&["config", host, "--install"]);
            let output = world.run(command.args(policy)).exits(0);

            assert_eq!(output.stdout, format!("wrote {project}/{file}\n"));
            let advice = format!("start the host in {project}\n");
            assert!(output.stderr.contains(&advice), "{output:?}");
            assert_eq!(world.exists(file), project == world.root);
        }
    }
}

#[test]
fn a_backup_is_private_and_out_of_the_agents_reach() {
    let world = World::new();
    let old = r#"{"mcpServers": {"other": {"env": {"TOKEN": "secret"}}}}"#;
    world.write(".mcp.json", old);

    let said = install(&world, "claude-code", &[]).succeeds();

    let backup = said.trim_end().split_once("the old file is ").unwrap().1;
    assert_eq!(world.text(backup), old);
    assert_eq!(world.mode(backup), 0o600);
    assert_eq!(world.names("."), [".mcp.json"]);
    world.serve(&[&world.state]).read_text(backup).denied();
}

#[test]
fn without_a_backup_the_file_is_left_alone() {
    let world = World::new();
    world.write(".mcp.json", "{}");
    world.write(&format!("{}/grantfs/backups", world.state), "");

    install(&world, "claude-code", &[]).fails(1, "no backup can be made");

    assert_eq!(world.text(".mcp.json"), "{}");
}

#[test]
fn keys_that_the_user_added_to_the_entry_stay() {
    let world = World::new();
    for old in [
        "[mcp_servers.grantfs]\ncommand = 'old'\ntool_timeout_sec = 9\n",
        "mcp_servers = { grantfs = { command = 'old', tool_timeout_sec = 9 } }",
        "mcp_servers.other.tool_timeout_sec = 9\n[last]\n",
    ] {
        let file = world.write(&format!("{}/.codex/config.toml", world.home), old);
        install(&world, "codex", &[]).succeeds();
        let new: toml::Table = world.text(&file).parse().unwrap();
        assert_eq!(
            new["mcp_servers"]["grantfs"]["args"][0].as_str(),
            Some("serve")
        );
        assert!(world.text(&file).contains("tool_timeout_sec = 9"));
    }
}

#[test]
fn a_file_that_is_not_understood_is_left_alone() {
    let world = World::new();
    for (old, cause) in [
        (&b"{\n\"a\": 1 \"b\": 2}"[..], "line 2"),
        (b"[]", "an object"),
        (b"{\"mcpServers\": []}", "not an object"),
        (b"{\"mcpServers\": {}, \"mcpServers\": {}}", "twice"),
        (b"\xff\xfe{\0}\0", "UTF-8"),
    ] {
        world.write(".mcp.json", old);
        install(&world, "claude-code", &[]).fails(1, cause);
        assert_eq!(world.bytes(".mcp.json"), old);
        assert_eq!(world.names("."), [".mcp.json"]);
    }
}

#[test]
fn the_command_outlives_a_cache_and_an_upgrade() {
    let world = World::new();
    let own = world.command(&[]).get_program().to_owned();
    let command_of = |program: &str, search_path: &str| {
        let mut command = world.program(program);
        command
            .args(["config", "cursor", &world.root])
            .env("XDG_CACHE_HOME", world.path("moved"))
            .env("PATH", search_path);
        let configuration: Value = world.run(&mut command).json();
        configuration["mcpServers"]["grantfs"]["command"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    world.mkdir("bin");
    let link = world.symlink(own.to_str().unwrap(), "bin/grantfs");
    assert_eq!(command_of(&link, &world.path("bin")), link);

    for cache in [".npm/_npx/1", "moved/pipx/1"] {
        let cache = world.mkdir(cache);
        let cached = format!("{cache}/grantfs");
        // By another process, or a parallel test's child could hold it open for writing.
        world
            .run(world.program("cp").arg(&own).arg(&cached))
            .succeeds();
        let command = command_of(&cached, &cache);
        world.save_by_rename(&command, "an older version");

        assert_eq!(command_of(&cached, &cache), command);

        fs::remove_dir_all(cache).unwrap();
        world.run(world.program(&command).arg("doctor")).succeeds();
    }
}

#[test]
fn installing_again_shows_what_goes_and_comes() {
    for host in ["claude-code", "vscode", "codex", "gemini"] {
        let world = World::new();
        let first = ["--deny", "*.sqlite", "--no-sync", "--deny", "*.db"];
        assert!(
            install(&world, host, &first)
                .succeeds()
                .starts_with("wrote")
        );

        let second = ["--no-sync", "--deny", "*.db", "--commands"];
        let said = install(&world, host, &second).succeeds();

        let changes = "- --deny *.sqlite\n+ --commands\nthe lines with - no longer hold";
        assert!(said.starts_with(changes), "{said}");
        let said = install(&world, host, &[&second[..], &["--no-index"]].concat()).succeeds();
        assert!(said.starts_with("+ --no-index\nupdated"), "{said}");
    }
}

#[test]
fn the_users_own_values_stay_and_are_not_shown() {
    let world = World::new();
    let entry = json!({"args": ["\u{1b}[2J"], "alwaysLoad": false, "env": {"TOKEN": "secret"}});
    let old = json!({"mcpServers": {"grantfs": entry}});
    world.write(".mcp.json", format!("\u{feff}// mine\r\n{old}"));

    let said = install(&world, "claude-code", &[]).succeeds();

    assert!(said.contains("[2J") && !said.contains('\u{1b}'), "{said}");
    assert!(!said.contains("secret"), "{said}");
    assert!(world.text(".mcp.json").contains(r#""alwaysLoad":false"#));
}

#[test]
fn hosts_are_told_to_offer_the_tools_and_to_wait_for_a_command() {
    let world = World::new();
    let claude: Value = world.cli(&["config", "claude-code", &world.root]).json();
    assert_eq!(claude["mcpServers"]["grantfs"]["alwaysLoad"], true);
    let codex = world.cli(&["config", "codex", &world.root]).succeeds();
    let codex: Value = toml::from_str(&codex).unwrap();
    let entry = &codex["mcp_servers"]["grantfs"];
    assert_eq!(entry["omit_tools_from"], json!(["deferred"]));
    assert!(entry["tool_timeout_sec"].as_u64().unwrap() > 3600);
}

#[test]
fn codexs_entry_starts_and_grants_nothing_once_its_project_is_gone() {
    for flags in [&[][..], &["--commands", "--profile", "../other/team.toml"]] {
        let world = World::new();
        let other = world.sibling("other");
        world.write(&format!("{other}/team.toml"), "read = ['.']");
        world.write("a", "text");
        let printed = world.cli(&[&["config", "codex", &other], flags].concat());
        let all: Value = toml::from_str(&printed.succeeds()).unwrap();
        let arguments = strings(&all["mcp_servers"]["grantfs"]["args"]);
        fs::remove_dir_all(&other).unwrap();

        let mut host = Peer::spawn(world.command(&[]).args(arguments));

        let greeting = host.initialize(HANDSHAKE_VERSION, json!({}));
        assert!(greeting.to_string().contains("No path is granted"));
        assert_eq!(host.tool_names(), ["list_allowed_directories"]);
        host.read_text(&world.path("a")).denied();
        world.cli(&["serve", &other]).fails(1, "other");
    }
}
