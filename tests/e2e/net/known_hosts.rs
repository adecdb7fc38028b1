//! What the files in `src/run/known_hosts/files/` do. A script plays the host.

use super::dial::{send, tunnel};
use super::keys::{ASK, Scene, host_names};

#[test]
fn every_host_with_a_file_starts_and_is_given_our_server() {
    let scene = Scene::new();
    assert!(host_names().contains(&"opencode".into()));
    for name in host_names() {
        let said = scene.host(&[], &[&name], "grep -rh attach $HOME");

        assert!(said.contains(r#""attach""#), "{name}: {said}");
    }
}

#[test]
fn a_documented_variable_is_passed_on_or_named() {
    let scene = Scene::new();
    let outside = scene
        .world
        .write(&format!("{}/system.md", scene.world.home), "");
    for (host, name, value, told) in [
        ("claude", "CLOUD_ML_REGION", "x", "CLOUD_ML_REGION=x"),
        ("claude", "MAX_THINKING_TOKENS", "7", "TOKENS=7"),
        ("claude", "AWS_SESSION_TOKEN", "hush", "-env AWS_SESSION"),
        ("claude", "OTEL_EXPORTER_OTLP_HEADERS", "hush", "-env OTEL"),
        ("claude", "OTEL_URL", "http://a:hush@b.test", "-env OTEL"),
        ("codex", "CODEX_ACCESS_TOKEN", "hush", "-env CODEX_ACCESS"),
        ("codex", "CODEX_CA_CERTIFICATE", &outside, "no certificate"),
        ("gemini", "NO_BROWSER", "1", "NO_BROWSER=1"),
        ("gemini", "GEMINI_SANDBOX", "docker", "SANDBOX=false"),
        ("gemini", "GEMINI_SYSTEM_MD", &outside, "--command-read"),
        ("opencode", "OPENCODE_AUTH_CONTENT", "hush", "-env OPENCODE"),
    ] {
        let said = scene.host(&[(name, value)], &[host], "");

        assert!(said.contains(told), "{name}: {said}");
    }
    let said = scene.host(&[("CODEX_HOME", "/moved")], &["codex"], "");
    assert!(!said.contains("CODEX_HOME="), "{said}");
}

#[test]
fn a_bearer_token_for_a_cloud_stays_outside_and_goes_to_its_region() {
    let scene = Scene::new();
    let script = send("$ANTHROPIC_BEDROCK_BASE_URL", ASK);
    let with = |name, value| {
        let token = ("AWS_BEARER_TOKEN_BEDROCK", "hush");
        [("CLAUDE_CODE_USE_BEDROCK", "1"), token, (name, value)]
    };

    let own = with("ANTHROPIC_BEDROCK_BASE_URL", &*scene.url);
    let said = scene.host(&own, &["claude"], &script);
    assert!(said.contains("AWS_BEARER_TOKEN_BEDROCK=grantfs"), "{said}");
    assert!(scene.model.take().contains("Bearer hush"));

    scene.host(&with("AWS_REGION", "eu-west-3\r"), &["claude"], &script);
    let seen = scene.proxy.take();
    assert!(seen.starts_with("CONNECT bedrock-runtime.eu-west-3.amazonaws.com:443"));

    let output = scene.start(&with("AWS_REGION", "other.test/"), &["claude"], "");
    output.fails(1, "AWS_REGION");
}

#[test]
fn credentials_that_sign_enter_only_by_the_flags_that_the_start_names() {
    let scene = Scene::new();
    let flags = "--command-env AWS_ACCESS_KEY_ID --command-env AWS_SECRET_ACCESS_KEY";
    let variables = |value| {
        [
            ("CLAUDE_CODE_USE_BEDROCK", "true"),
            ("ANTHROPIC_BEDROCK_BASE_URL", "https://bedrock.test"),
            ("AWS_ACCESS_KEY_ID", value),
            ("AWS_SECRET_ACCESS_KEY", value),
        ]
    };

    let said = scene.host(&variables("hush"), &["claude"], "");
    assert!(said.contains(flags), "{said}");

    let words = Vec::from_iter(flags.split(' ').chain(["claude"]));
    let said = scene.host(&variables("shown"), &words, &tunnel("bedrock.test"));
    for told in ["KEY=shown", "can use", "=https://bedrock.test", "served"] {
        assert!(said.contains(told), "{told}: {said}");
    }
}

#[test]
fn vertex_is_reached_in_the_chosen_region() {
    let scene = Scene::new();
    for (host, switch, region) in [
        ("claude", "CLAUDE_CODE_USE_VERTEX", "CLOUD_ML_REGION"),
        (
            "gemini",
            "GOOGLE_GENAI_USE_VERTEXAI",
            "GOOGLE_CLOUD_LOCATION",
        ),
    ] {
        for (name, start) in [("global", ""), ("europe-west1", "europe-west1-")] {
            let script = tunnel(&format!("{start}aiplatform.googleapis.com"));

            let said = scene.host(&[(switch, "true"), (region, name)], &[host], &script);

            assert!(said.contains("served"), "{said}");
            assert!(said.contains("-env GOOGLE_APPLICATION_CREDENTIALS"));
        }
    }
}

#[test]
fn the_users_settings_flag_is_merged_with_ours() {
    let scene = Scene::new();
    let text = r#"{"model": "opus", "sandbox": {"enabled": true}}"#;
    let saved = "\u{feff}{\"model\": \"opus\",\r\n\"env\": {\"A_TOKEN\": \"hush\"}}\r\n";
    scene.world.write("mine.json", saved);
    let attached = format!("--settings={text}");
    for flags in [
        &["--settings", text][..],
        &[&attached],
        &["--settings", "mine.json"],
    ] {
        let said = scene.host(&[], &[&["claude", "-p"], flags, &["go"]].concat(), "");

        let line = said.lines().find(|it| it.contains("--settings=")).unwrap();
        assert_eq!(line.matches("--settings").count(), 1);
        assert!(line.contains("opus") && line.contains(r#""enabled":false"#));
        assert!(line.ends_with("} go"), "{line}");
    }
    let outside = scene
        .world
        .write(&format!("{}/a.json", scene.world.home), "{}");
    scene.world.symlink(&outside, "planted.json");
    scene.world.write(".env", "{}");
    for bad in ["planted.json", ".env", "missing.json", "{broken"] {
        let output = scene.start(&[], &["claude", "--settings", bad], "");
        output.fails(1, "--settings");
    }
    scene.host(&[], &["claude", "--settings", &outside], "");
}

#[test]
fn a_flag_for_the_hosts_own_sandbox_is_replaced_unless_it_is_stricter() {
    let scene = Scene::new();
    for flags in [
        &["--sandbox", "workspace-write"][..],
        &["-sworkspace-write"],
    ] {
        let said = scene.host(&[], &[&["codex", "exec"], flags].concat(), "");

        assert!(said.contains(" danger-full-access") && !said.contains("workspace-write"));
    }
    let said = scene.host(&[], &["codex", "-s", "read-only"], "");
    assert!(said.contains("-s read-only\n") && said.contains("--read ."));
}

#[test]
fn only_a_wrapped_hosts_model_is_told_of_the_sandbox_in_the_first_line() {
    let scene = Scene::new();
    let hello = serde_json::json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {
        "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}}});
    scene.world.write("hello", format!("{hello}\n"));
    let line = r#""instructions":"You run inside grantfs"#;

    let said = scene.host(&[], &["codex"], "grantfs attach <hello");
    assert!(said.contains(line), "{said}");

    let mut served = scene.world.command_after("exec <hello", &["serve", "."]);
    let said = scene.world.run(&mut served).stdout;
    assert!(said.contains("instructions") && !said.contains(line));
}
