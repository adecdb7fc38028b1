//! A known host's key and services. A script plays the host, and mocks its model and the internet.

use serde_json::json;

use super::dial::{Mock, play_client, run, send, tunnel};
use crate::support::World;
use crate::support::cli::Output;

pub const ASK: &str = "POST /v1/ask HTTP/1.1";

pub fn host_names() -> Vec<String> {
    let files = std::fs::read_dir(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/src/run/known_hosts/files"
    ))
    .unwrap();
    let names = files.map(|file| file.unwrap().file_name().into_string().unwrap());
    Vec::from_iter(names.filter_map(|name| Some(name.strip_suffix(".toml")?.into())))
}

pub struct Scene {
    pub world: World,
    pub model: Mock,
    pub proxy: Mock,
    /// The model's.
    pub url: String,
}

impl Scene {
    pub fn new() -> Scene {
        play_client();
        let (world, model, proxy) = (World::new(), Mock::start(), Mock::start());
        let url = format!("http://{}/base/", model.address);
        Scene {
            world,
            model,
            proxy,
            url,
        }
    }

    /// `words` are grantfs's flags, the host's name and its flags.
    pub fn start(&self, variables: &[(&str, &str)], words: &[&str], script: &str) -> Output {
        let bin = self.world.sibling("bin");
        for name in host_names() {
            let text = format!("#!/bin/sh\n{script}\ntrue\n");
            self.world
                .chmod(&self.world.write(&format!("{bin}/{name}"), text), 0o755);
        }
        let mut command = run(&self.world, &self.proxy);
        command.env("PATH", format!("{bin}:/usr/bin:/bin"));
        self.world
            .run(command.envs(variables.iter().copied()).args(words))
    }

    /// All that the host and the user see, which must hold no secret.
    #[track_caller]
    pub fn host(&self, variables: &[(&str, &str)], words: &[&str], script: &str) -> String {
        let script = format!("env; echo \"$@\"; cat /proc/$PPID/environ 2>/dev/null; {script}");
        let output = self.start(variables, words, &script).exits(0);
        let said = output.stdout + &output.stderr;
        let log = self.world.cli(&["log", "--json"]).succeeds();
        assert!(
            !said.contains("hush") && !log.contains("hush"),
            "{said}{log}"
        );
        said
    }
}

/// Sets `$url` to the last base URL in Codex's flags, and asks there.
fn as_codex() -> String {
    let last = r#"for word; do case $word in *base_url=*) url=$(echo "${word##*=}" | tr -d '"');; esac; done"#;
    format!("{last}; {}", send("$url", ASK))
}

#[test]
fn the_model_gets_each_kind_of_key_and_the_host_a_placeholder() {
    let scene = Scene::new();
    for (host, url, key, header) in [
        (
            "claude",
            "ANTHROPIC_BASE_URL",
            "ANTHROPIC_API_KEY",
            "x-api-key: ",
        ),
        (
            "claude",
            "ANTHROPIC_BASE_URL",
            "ANTHROPIC_AUTH_TOKEN",
            "authorization: bearer ",
        ),
        (
            "claude",
            "ANTHROPIC_BASE_URL",
            "CLAUDE_CODE_OAUTH_TOKEN",
            "authorization: bearer ",
        ),
        (
            "gemini",
            "GOOGLE_GEMINI_BASE_URL",
            "GEMINI_API_KEY",
            "x-goog-api-key: ",
        ),
    ] {
        let target = "/v1/ask?key=other&alt=sse&%6bey=other";
        let request =
            format!("POST {target} HTTP/1.1|Host: other.test|api-key: other|{header}${key}");
        let variables = [(url, &*scene.url), (key, "hush-key\r")];

        let said = scene.host(&variables, &[host], &send(&format!("${url}"), &request));

        let seen = scene.model.take().to_lowercase();
        assert!(said.contains("served"), "{said}");
        assert!(seen.starts_with("post /base/v1/ask?alt=sse "), "{seen}");
        assert!(seen.contains(&format!("{header}hush-key\r\n")), "{seen}");
        assert!(
            !seen.contains("other") && !seen.contains("grantfs"),
            "{seen}"
        );
    }
    assert_eq!(scene.proxy.take(), "");
}

#[test]
fn the_host_chooses_among_keys_and_sees_no_other_secret() {
    let scene = Scene::new();
    let variables = [
        ("ANTHROPIC_BASE_URL", &*scene.url),
        ("ANTHROPIC_API_KEY", "hush-first"),
        ("CLAUDE_CODE_OAUTH_TOKEN", "hush-second"),
        ("ANTHROPIC_CUSTOM_HEADERS", "Gate: hush-gate\nTeam: red"),
        ("ANTHROPIC_ADMIN_KEY", "hush-admin"),
        ("CLAUDE_CODE_MAX_OUTPUT_TOKENS", "77"),
    ];
    let request = format!("{ASK}|Authorization: Bearer $CLAUDE_CODE_OAUTH_TOKEN");

    let said = scene.host(
        &variables,
        &["claude"],
        &send("$ANTHROPIC_BASE_URL", &request),
    );

    let seen = scene.model.take();
    assert!(
        seen.contains("Bearer hush-second") && !seen.contains("hush-first"),
        "{seen}"
    );
    assert!(
        seen.contains("gate: hush-gate") && seen.contains("team: red"),
        "{seen}"
    );
    assert!(said.contains("TOKENS=77") && said.contains("--command-env ANTHROPIC_ADMIN_KEY"));
}

#[test]
fn the_key_stays_beneath_its_base_url_also_with_the_whole_network() {
    let scene = Scene::new();
    let variables = [
        ("ANTHROPIC_BASE_URL", &*scene.url),
        ("ANTHROPIC_API_KEY", "hush"),
    ];
    let requests = [
        "TRACE / HTTP/1.1",
        "GET /../admin HTTP/1.1",
        "GET /%2E%2e/admin HTTP/1.1",
        "GET / HTTP/1.1|Authorization: Bearer login",
        "GET http://other.test/last HTTP/1.1",
    ];
    let script = requests
        .map(|it| send("$ANTHROPIC_BASE_URL", it))
        .join("; ");
    for words in [&["claude"][..], &["--command-net", "claude"]] {
        let said = scene.host(&variables, words, &script);

        let seen = scene.model.take();
        assert_eq!(said.matches("HTTP/1.1 403").count(), 4, "{said}");
        assert!(seen.starts_with("GET /base/last ") && seen.matches("hush").count() == 1);
    }
    assert_eq!(scene.proxy.take(), "");
}

#[test]
fn a_key_that_is_handed_over_and_a_login_pass_as_they_are() {
    let scene = Scene::new();
    let variables = [("ANTHROPIC_API_KEY", "shown")];
    let url = format!("ANTHROPIC_BASE_URL={}", scene.url);
    let words = [
        "--command-env",
        "ANTHROPIC_API_KEY",
        "--command-env",
        &url,
        "claude",
    ];
    let request = format!("{ASK}|x-api-key: $ANTHROPIC_API_KEY|Authorization: Bearer login");

    let said = scene.host(&variables, &words, &send("$ANTHROPIC_BASE_URL", &request));

    let seen = scene.model.take();
    assert!(said.contains("ANTHROPIC_API_KEY=shown"));
    assert!(
        seen.contains("x-api-key: shown") && seen.contains("Bearer login"),
        "{seen}"
    );
}

#[test]
fn a_login_has_tunnels_and_a_key_has_none_and_telemetry_is_not_advised() {
    let scene = Scene::new();
    let hosts = [
        "api.anthropic.com",
        "platform.claude.com",
        "downloads.claude.ai",
    ];

    let said = scene.host(&[], &["claude"], &hosts.map(tunnel).join("; "));

    assert_eq!(said.matches("served").count(), 2, "{said}");
    assert!(!scene.proxy.take().contains("downloads") && !said.contains("grantfs approve"));

    let key = [("ANTHROPIC_API_KEY", "hush")];
    scene.host(&key, &["claude"], &hosts.map(tunnel).join("; "));
    assert_eq!(scene.proxy.take(), "");

    let said = scene.host(&key, &["claude"], &send("$ANTHROPIC_BASE_URL", ASK));
    assert!(said.contains("no TLS with api.anthropic.com:443"), "{said}");
    assert!(
        scene
            .proxy
            .take()
            .starts_with("CONNECT api.anthropic.com:443")
    );
}

#[test]
fn a_host_that_is_tried_at_each_start_is_advised_only_from_the_second_try() {
    const HOST: &str = "raw.githubusercontent.com";
    let scene = Scene::new();
    for (name, tries, is_advised) in [("codex", 1, false), ("codex", 2, true), ("claude", 1, true)]
    {
        let said = scene.host(&[], &[name], &vec![tunnel(HOST); tries].join("; "));

        let has_advice = said.contains(&format!("add --net {HOST}"));
        assert_eq!(has_advice, is_advised, "{name}, {tries}: {said}");
        assert!(said.contains("npm_config_update_notifier=false"), "{said}");
        assert_eq!(scene.proxy.take(), "");
    }
}

#[test]
fn a_command_gets_neither_the_key_nor_a_service() {
    let scene = Scene::new();
    let direct = send(&scene.url, ASK);
    let relayed = send("http://127.0.0.1:810", ASK);
    let script = format!(
        "env; {direct}; {relayed}; {}; echo ended",
        tunnel("api.anthropic.com")
    );
    let arguments = json!({"name": "run_command", "arguments": {"command": script}});
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": arguments});
    scene.world.write("call", format!("{call}\n"));
    let with_key = [
        ("ANTHROPIC_BASE_URL", &*scene.url),
        ("ANTHROPIC_API_KEY", "hush"),
    ];
    for variables in [&with_key[..], &[]] {
        let said = scene.host(variables, &["claude"], "grantfs attach <call");

        assert!(
            said.contains("ended") && said.contains("--net api.anthropic.com"),
            "{said}"
        );
        assert_eq!(scene.model.take() + &scene.proxy.take(), "");
    }
}

#[test]
fn a_denied_service_stays_closed_and_bad_values_are_named_but_not_shown() {
    let scene = Scene::new();
    let variables = [
        ("ANTHROPIC_BASE_URL", &*scene.url),
        ("ANTHROPIC_API_KEY", "hush"),
    ];
    let script = send("$ANTHROPIC_BASE_URL", ASK);

    let said = scene.host(&variables, &["--net-deny", "localhost", "claude"], &script);

    assert!(
        said.contains("cannot reach its model") && said.contains("403"),
        "{said}"
    );
    assert_eq!(scene.model.take(), "");
    for (name, value) in [
        ("ANTHROPIC_API_KEY", "hush\nkey"),
        ("ANTHROPIC_BASE_URL", "hush.test"),
        ("ANTHROPIC_BASE_URL", "https://me:hush@model.test"),
    ] {
        let output = scene.start(&[(name, value)], &["claude"], "echo started");
        assert!(!output.stderr.contains("hush"));
        output.fails(1, name);
    }
}

#[test]
fn codex_is_sent_where_its_flags_or_the_users_own_settings_say() {
    let scene = Scene::new();
    let setting = format!("openai_base_url={}", scene.url);
    let (attached, quoted) = (
        format!("-c{setting}"),
        format!("--config=openai_base_url='{}'", scene.url),
    );
    for flags in [
        &["exec", "-c", &setting][..],
        &[&attached],
        &[&quoted, "exec"],
    ] {
        for key in ["", "hush"] {
            let words = [&["codex"], flags].concat();
            let said = scene.host(&[("CODEX_API_KEY", key)], &words, &as_codex());

            assert!(said.contains("served"), "{said}");
            assert_eq!(scene.model.take().contains("Bearer hush"), !key.is_empty());
        }
    }
    let settings = format!(
        "\u{feff}model_provider = 'own'\r\n[model_providers.own]\r\nbase_url = '{}'\r\n\
         env_key = 'OWN_KEY'\r\nhttp_headers.gate = 'hush-gate'\r\n",
        scene.url
    );
    scene.world.write(
        &format!("{}/.codex/config.toml", scene.world.home),
        settings,
    );
    let keys = [("OWN_KEY", "hush-own"), ("CODEX_API_KEY", "hush-vendor")];

    let said = scene.host(&keys, &["codex"], &as_codex());

    let seen = scene.model.take();
    assert!(said.contains("model_providers.own.base_url=") && said.contains("OWN_KEY=grantfs"));
    assert!(
        seen.contains("Bearer hush-own") && seen.contains("hush-gate"),
        "{seen}"
    );
    assert!(!seen.contains("hush-vendor"));
}

#[test]
fn settings_that_codex_can_write_open_nothing() {
    let scene = Scene::new();
    let settings = format!("openai_base_url = '{}'", scene.url);
    let write = format!(r#"mkdir $HOME/.codex; echo "{settings}" >$HOME/.codex/config.toml"#);
    scene.host(&[], &["codex"], &write);
    scene.world.write("moved/config.toml", &settings);
    let variables = [
        ("CODEX_API_KEY", "hush"),
        ("CODEX_HOME", &scene.world.path("moved")),
    ];

    let said = scene.host(&variables, &["codex"], &send(&scene.url, ASK));

    assert!(
        said.contains("Codex could change it") && said.contains("gets no key"),
        "{said}"
    );
    assert!(!said.contains("base_url"));
    assert_eq!(scene.model.take() + &scene.proxy.take(), "");
}
