//! What the built-in patterns cover, and where they step aside.

use serde_json::json;

use super::{copy, rename};
use crate::support::World;
use crate::support::session::delete;

const SHIPPED: [&str; 4] = [
    "node_modules/pkg/.vscode/settings.json",
    "node_modules/.pnpm/a@1/node_modules/a/.env",
    "venv/lib/python3.12/site-packages/certifi/cacert.pem",
    "vendor/acme/lib/.git/config",
];

#[test]
fn hosts_hooks_and_tools_tokens_are_guarded_but_ordinary_work_is_not() {
    let world = World::new();
    let mut host = world.serve(&[&world.root, &world.home]);

    for name in [
        ".npmrc",
        ".gemini/oauth_creds.json",
        ".config/git/credentials",
        ".m2/settings.xml",
    ] {
        host.read_text(&world.write(&format!("{}/{name}", world.home), "token"))
            .denied();
    }
    for name in [
        ".github/hooks/a",
        ".codex/rules/a",
        ".claude/skills/a/SKILL.md",
        ".cursor/cli.json",
        ".githooks/a",
    ] {
        host.write_file(name, "").denied();
    }
    for name in [
        ".npmrc",
        ".github/workflows/ci.yml",
        "AGENTS.md",
        &format!("{}/app/.npmrc", world.home),
    ] {
        host.write_file(name, "").ok();
    }
}

#[test]
fn installed_packages_can_be_deleted_and_brought_back() {
    let world = World::new();
    let mut host = world.host();
    for path in SHIPPED {
        world.write(path, "shipped");
    }
    for folder in ["node_modules", "venv", "vendor"] {
        delete(&mut host, folder).ok();
        assert!(!world.exists(folder));
        host.tool("undo_change", json!({})).ok();
        delete(&mut host, folder).ok();
        world.cli(&["undo"]).succeeds();
    }
    for path in SHIPPED {
        assert_eq!(world.text(path), "shipped");
    }
}

#[test]
fn a_package_folder_is_no_way_to_read_plant_or_destroy() {
    let world = World::new();
    for path in SHIPPED.iter().chain(&[
        "app/api/.env",
        "a/node_modules/.git/config",
        "b/vendor/.vscode/tasks.json",
    ]) {
        world.write(path, "guarded");
    }
    world.write("c/node_modules/pkg/a.mine", "");
    world.write("draft/tasks.json", "");
    let mut host = world.serve(&[&world.root, "--protect=*.mine"]);

    host.read_text(SHIPPED[2]).denied();
    host.write_file(SHIPPED[0], "").denied();
    for (source, destination) in [
        ("node_modules/pkg/.vscode", ".vscode"),
        ("node_modules/pkg", "pkg"),
        ("venv", "env2"),
        ("app", "third_party"),
        ("draft", "vendor/acme/.vscode"),
    ] {
        rename(&mut host, source, destination).denied();
        copy(&mut host, source, destination).denied();
    }
    for path in [SHIPPED[0], "vendor/acme/lib/.git", "a", "b", "c"] {
        delete(&mut host, path).denied();
    }
    // The policy's own path may well lie in a folder of such a name.
    delete(&mut world.serve(&[&world.path("vendor/acme")]), "lib").denied();
}

#[rustfmt::skip]
const EVERYDAY_SECRETS: [&str; 14] = [
    ".env~", "#.env#", ".env.swp", ".id_rsa.swp", "id_rsa.bak", ".env-local", "api/prod.env", ".dev.vars",
    "terraform.tfstate", "terraform.tfstate.1700000000.backup", "id_ed25519_work", "tls.key.old",
    "a/.kube/config.bak", "release.jks",
];

#[test]
fn everyday_secrets_are_hidden_but_source_files_and_templates_are_not() {
    let world = World::new();
    let mut host = world.host();
    for name in EVERYDAY_SECRETS {
        host.read_text(&world.write(name, "hush")).denied();
    }
    #[rustfmt::skip]
    let ordinary = [
        "env.rs", "prod.env.ts", "example.env", "app.sample.env", "prod.env.example", ".env-example",
        ".dev.vars.example", "id_rsa.pub", "id_ed25519_work.pub", "id_rsa_test.go", "keystore.py",
        "main.rs~", ".main.rs.swp", "main.tf", ".bashrc.bak", "secrets.py", "env.bak",
    ];
    for name in ordinary {
        host.write_file(name, "plain").ok();
        host.read_text(name).ok();
    }
}

#[test]
fn a_secret_is_opened_by_its_own_name_and_by_the_advice_in_the_refusal() {
    let world = World::new();
    let mut host = world.host();
    world.write(".netrc", "hush");
    for name in EVERYDAY_SECRETS {
        let path = world.write(name, "hush");
        let refusal = host.read_text(&path).denied().message;
        let advised = refusal.split('\'').find(|part| part.starts_with('!'));
        for pattern in [advised.unwrap(), &format!("!{name}")] {
            let mut host = world.serve(&[&world.root, "--deny=*.log", "--deny", pattern]);
            host.read_text(&path).ok();
            host.read_text(".netrc").denied();
        }
    }
}
