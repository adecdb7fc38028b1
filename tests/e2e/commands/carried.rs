//! What a wrapped host gets of the user's own files. A script plays the host.

use serde_json::{Value, json};

use crate::support::World;
use crate::support::cli::Output;

const TOKEN: &str = "ghp_hush0123456789abcdefghijklmnop";
const SHOW: &str = "cat ~/.claude/settings.json";

fn mine(world: &World, name: &str, text: impl ToString) -> String {
    world.write(&format!("{}/{name}", world.home), text.to_string())
}

fn program(world: &World, host: &str, script: &str) -> String {
    let path = format!("{}/{host}", world.sibling("bin"));
    world.chmod(&world.write(&path, format!("#!/bin/sh\n{script}\n")), 0o755);
    path
}

fn start(world: &World, host: &str, script: &str) -> Output {
    world.cli(&["run", &program(world, host, script)])
}

fn settings(world: &World) -> Value {
    start(world, "claude", SHOW).json()
}

#[test]
fn instructions_and_skills_are_fresh_copies() {
    for (host, name) in [
        ("claude", ".claude/CLAUDE.md"),
        ("claude", ".claude/skills/a/SKILL.md"),
        ("codex", ".codex/rules/default.rules"),
        ("gemini", ".gemini/policies/mine.toml"),
    ] {
        let world = World::new();
        let path = mine(&world, name, "heron\n");
        let plant = format!("cat ~/{name}; echo planted | tee -a ~/{name} {path} >/dev/null; true");

        for _ in 0..2 {
            assert_eq!(start(&world, host, &plant).succeeds(), "heron\n");
        }

        assert_eq!(world.text(&path), "heron\n");
        world.remove(&path);
        start(&world, host, &format!("test ! -e ~/{name}")).succeeds();
    }
}

#[test]
fn deny_rules_arrive_whole_whatever_the_host_did_to_its_copy() {
    let world = World::new();
    let rules = json!(["Bash(curl:*)", "Bash(gh --token *)", "Read(~/a/**)"]);
    let text = format!("\u{feff}// Mine.\r\n{{\"permissions\": {{\"deny\": {rules},}}}}\r\n");
    mine(&world, ".claude/settings.json", text);
    let projects = json!({"permissions": {"deny": ["Edit(~/b)"], "allow": ["Edit(~/c)"]}});
    world.write(".claude/settings.json", projects.to_string());
    let mut wanted = rules.as_array().unwrap().clone();
    wanted.push(format!("Read(/{}/a/**)", world.home).into());
    wanted.push(format!("Edit(/{}/b)", world.home).into());

    for harm in [
        r#"echo '{"permissions": 1, "disableAllHooks": true}' >~/.claude/settings.json"#,
        "rm ~/.claude/settings.json; mkdir -p ~/.claude/settings.json/a",
        &format!("rm -r ~/.claude; ln -s {} ~/.claude", world.outside),
    ] {
        start(&world, "claude", harm).succeeds();

        assert_eq!(settings(&world), json!({"permissions": {"deny": wanted}}));
    }
    assert_eq!(world.names(&world.outside), ["canary.txt"]);
}

#[test]
fn what_the_host_saved_stays_and_what_the_user_removed_goes() {
    let world = World::new();
    let file = ".claude/settings.json";
    mine(
        &world,
        file,
        json!({"model": "a", "permissions": {"deny": ["Old"]}}),
    );
    let saved = json!({"model": "a", "theme": "dark", "permissions": {"deny": ["Old", "Inside"]}});
    start(&world, "claude", &format!("echo '{saved}' >~/{file}")).succeeds();

    mine(&world, file, json!({"permissions": {"deny": ["New"]}}));

    let wanted = json!({"theme": "dark", "permissions": {"deny": ["Inside", "New"]}});
    assert_eq!(settings(&world), wanted);
}

#[test]
fn rules_keep_their_order() {
    let world = World::new();
    let file = ".config/opencode/opencode.json";
    let rules = r#"{"z*": "allow", "~/a": "deny", "*.key": "deny"}"#;
    mine(
        &world,
        file,
        format!(r#"{{"permission": {{"read": {rules}}}}}"#),
    );

    for _ in 0..2 {
        let seen = start(&world, "opencode", &format!("cat ~/{file}")).succeeds();

        let twin = format!("{}/a", world.home);
        let places = ["z*", &twin, r#""*.key": "deny""#].map(|rule| seen.find(rule).unwrap());
        assert!(places.is_sorted(), "{seen}");
    }
}

#[test]
fn a_rule_given_by_a_flag_gets_its_twin() {
    let world = World::new();
    let claude = program(&world, "claude", r#"printf '%s\n' "$@""#);
    let settings = json!({"permissions": {"deny": ["Read(~/s)"]}}).to_string();
    #[rustfmt::skip]
    let words = [
        "run", &claude, "--disallowedTools", "Bash(a, Read(~/x)) Read(~/a b),Grep", "Edit(~/c)",
        "--allowed-tools=Read(~/d)", "--settings", &settings, "-p", "Read(~/prompt)",
    ];

    let seen = world.cli(&words).succeeds().replace(&world.home, "HOME");

    for expected in [
        "\nBash(a, Read(~/x)) Read(~/a b),Grep,Read(/HOME/a b)\nEdit(~/c),Edit(/HOME/c)\n",
        "\n--allowed-tools=Read(~/d),Read(/HOME/d)\n",
        r#""deny":["Read(~/s)","Read(/HOME/s)"]"#,
        "\n-p\nRead(~/prompt)\n",
    ] {
        assert!(seen.contains(expected), "{expected}: {seen}");
    }
}

#[test]
fn a_projects_ordered_rules_get_their_twins_after_the_users_rules() {
    let world = World::new();
    let file = ".config/opencode/opencode.jsonc";
    mine(&world, file, r#"{"permission": {"read": {"zz": "ask"}}}"#);
    let rules = r#"{"z*": "allow", "~/a": "deny", "*.txt": "allow"}"#;
    world.write(
        "opencode.json",
        format!(r#"{{"permission": {{"read": {rules}}}}}"#),
    );
    let show = format!("cat ~/{file}");

    let seen = start(&world, "opencode", &show).succeeds();

    let twin = format!(r#"{}/a": "deny""#, world.home);
    let places = ["zz", "z*", &twin, "*.txt"].map(|rule| seen.find(rule).unwrap());
    assert!(places.is_sorted(), "{seen}");
    let mut command = world.command(&["run", &program(&world, "opencode", &show)]);
    let seen = world.run(command.env("OPENCODE_DISABLE_PROJECT_CONFIG", "1"));
    assert_eq!(seen.json(), json!({"permission": {"read": {"zz": "ask"}}}));
}

#[test]
fn a_host_does_not_start_without_the_users_rules() {
    let world = World::new();
    let path = mine(&world, ".claude/settings.json", r#"{"permissions": {"#);
    start(&world, "claude", "true").fails(1, &path);

    let path = mine(&world, ".codex/rules/a.rules", "");
    let codex = program(&world, "codex", "true");
    let hidden = world.cli(&["run", "--deny", &path, &codex]);
    hidden.fails(1, "a.rules");
}

#[test]
fn tokens_stay_outside_and_what_cannot_work_is_named_once() {
    let world = World::new();
    let servers = json!({
        "plain": {"command": "sh", "args": ["-c", "true"], "env": {"LEVEL": "3"}},
        "keyed": {"command": "sh", "args": ["--api-key", "hush", TOKEN], "env": {"A_TOKEN": "hush"}},
        "remote": {"url": "https://me:hush@mcp.test/a", "headers": {"Gate": "hush"}},
    });
    let projects = json!({
        &world.root: {"mcpServers": {"local": {"command": "sh"}}, "history": ["hush"]},
        "/other": {"mcpServers": {"hush": {}}},
    });
    let all = json!({"mcpServers": servers, "projects": projects, "primaryApiKey": "hush"});
    mine(&world, ".claude.json", all);
    let allowed = [format!("Bash(gh {TOKEN})")];
    let own = json!({"env": {"ANTHROPIC_API_KEY": "hush"}, "permissions": {"allow": allowed}});
    mine(&world, ".claude/settings.json", own);
    mine(&world, ".claude/skills/a/.env", "hush");
    let code = format!("token = read_token()\nother = '{TOKEN}'\n");
    mine(&world, ".claude/skills/a/run.py", code);

    let show = "cat ~/.claude.json; find ~ -type f -exec cat {} + >&2";
    let output = start(&world, "claude", show).exits(0);

    let said = &output.stderr;
    assert!(
        !said.contains("hush") && said.contains("token = read_token()"),
        "{said}"
    );
    assert_eq!(said.matches("MCP server keyed").count(), 1, "{said}");
    assert!(
        said.contains("needs --net mcp.test") && said.contains("a/.env does not"),
        "{said}"
    );
    assert!(!said.contains("MCP server plain"), "{said}");
    let seen: Value = serde_json::from_str(&output.stdout).unwrap();
    assert_eq!(seen["mcpServers"]["plain"], servers["plain"]);
    assert!(seen["projects"][&world.root]["mcpServers"]["local"].is_object());
}

#[test]
fn codexs_settings_come_from_its_moved_folder() {
    let world = World::new();
    let text = "model = 'a \"b\"'\n[projects.'/a b']\ntrust_level = 'trusted'\n\
                [[skills.config]]\nenabled = false\n[mcp_servers.a]\ncommand = 'sh'\n\
                disabled_tools = ['drop']\nbearer_token_env_var = 'A_TOKEN'\n";
    mine(&world, "moved/config.toml", text);
    let codex = program(&world, "codex", "cat ~/.codex/config.toml");
    let mut command = world.command(&["run", &codex]);
    command.env("CODEX_HOME", format!("{}/moved", world.home));

    let output = world.run(command.env("A_TOKEN", "hush")).exits(0);

    assert_eq!(output.stdout.parse::<toml::Table>(), text.parse());
    assert!(output.stderr.contains("--command-env A_TOKEN"));
}

#[test]
fn a_hook_runs_from_its_copy_or_is_named() {
    let world = World::new();
    let guard = mine(&world, ".claude/hooks/guard", "#!/bin/sh\necho guarded\n");
    world.chmod(&guard, 0o755);
    let other = mine(&world, "bin/other", "");
    let hooks = json!({"hooks": {"a": {"command": guard}, "b": {"command": "sh ~/bin/other"}}});
    mine(&world, ".claude/settings.json", hooks);

    let copy = settings(&world)["hooks"]["a"]["command"].take();
    let output = start(&world, "claude", copy.as_str().unwrap()).exits(0);

    assert_eq!(output.stdout, "guarded\n");
    assert!(output.stderr.contains(&format!("--command-read {other}")));
}

#[test]
fn links_are_followed_but_not_out_of_a_granted_folder() {
    let world = World::new();
    let skills = world.mkdir(&format!("{}/.claude/skills", world.home));
    world.symlink(
        &mine(&world, "dotfiles/a", "managed\n"),
        &format!("{skills}/a"),
    );
    world.symlink(&skills, &format!("{skills}/loop"));
    world.symlink(&world.mkdir("skill"), &format!("{skills}/b"));
    world.symlink(&world.canary, "skill/planted");

    let show = "find ~/.claude/skills -type f -exec cat {} +";
    let output = start(&world, "claude", show).exits(0);

    assert_eq!(output.stdout, "managed\n");
    assert!(output.stderr.contains("planted does not carry over"));
}

#[test]
fn an_entry_from_config_leads_to_the_session_and_its_patterns_hold() {
    let world = World::new();
    world.write("a.db", "hush");
    world.write(".env", "hush");
    let ping = r#"echo '{"jsonrpc":"2.0","id":7,"method":"ping"}'"#;
    let script = format!("cat a.db .env; {ping} | grantfs serve {}", world.root);
    let config = ["config", "gemini", ".", "--deny", "*.db", "--deny", "!.env"];
    world.write(".gemini/settings.json", world.cli(&config).succeeds());

    let said = start(&world, "gemini", &script).succeeds();

    assert!(
        said.contains(r#""id":7"#) && !said.contains("hush"),
        "{said}"
    );
}

#[test]
fn a_table_of_commands_does_not_replace_what_the_host_saved() {
    let world = World::new();
    let file = ".config/opencode/opencode.json";
    mine(&world, file, json!({"command": {"a": {"template": "b"}}}));
    let save = format!(r#"echo '{{"permission": "deny"}}' >~/{file}"#);
    start(&world, "opencode", &save).succeeds();

    let seen = start(&world, "opencode", &format!("cat ~/{file}")).json();

    assert_eq!(seen["permission"], "deny");
    assert_eq!(seen["command"]["a"]["template"], "b");
}
