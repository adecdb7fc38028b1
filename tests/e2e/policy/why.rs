//! `grantfs why` gives the decision, the rule and the layer.

use serde_json::Value;

use crate::support::World;
use crate::support::session::profile;

#[test]
fn each_decision_comes_with_its_rule_and_layer() {
    let world = World::new();
    world.write("docs/a.txt", "text");
    world.symlink(&world.canary, "link");
    let asked = world.sibling("asked");
    let policy = [
        "--write", ".", "--read", "docs", "--root", &asked, "--ask", "delete", "--deny", "*.log",
    ];

    for (op, path, is_allowed, rule, layer) in [
        ("write", "new.txt", true, "the policy grants", "Landlock"),
        ("delete", "link", true, "--ask holds", "Landlock"),
        (
            "write",
            "docs/a.txt",
            false,
            "write is not granted",
            "own code",
        ),
        ("read", ".env", false, ".env", "own code"),
        ("read", "a.log", false, "*.log", "own code"),
        ("write", ".git/config", false, "--protect", "own code"),
        ("read", "link", false, "outside", "Landlock"),
        ("read", &asked, false, "--root", "Landlock"),
    ] {
        let output = world.run(world.command(&["why", op, path, "--json"]).args(policy));
        let why: Value =
            serde_json::from_str(&output.exits(i32::from(!is_allowed)).stdout).unwrap();
        assert_eq!(why["allowed"], is_allowed, "{why}");
        assert!(why["rule"].as_str().unwrap().contains(rule), "{why}");
        assert!(why["layer"].as_str().unwrap().contains(layer), "{why}");
    }
    assert_eq!(world.names("."), ["docs", "link"]);
    assert!(!world.exists(&format!("{}/grantfs/audit", world.state)));
}

#[test]
fn landlock_is_named_only_where_it_holds_a_secret() {
    let world = World::new();
    for file in [
        ".env",
        "src/.env",
        ".kube/config",
        ".ssh/keys/id",
        "src/.kube/config",
        "one",
    ] {
        world.write(file, "");
    }
    std::fs::hard_link(world.path("one"), world.path("two")).unwrap();
    let strict = profile(&world, "refuse_hard_links = true");

    for (op, path, policy, last_layer) in [
        ("read", ".env", &[][..], "by Landlock"),
        ("read", ".kube/config", &[], "by Landlock"),
        ("read", ".ssh/keys/id", &[], "by Landlock"),
        ("read", "src/.env", &[], "then the gate"),
        ("read", "src/.env", &["src"], "then the gate"),
        ("read", "src/.kube/config", &[], "then the gate"),
        ("write", ".env", &[], "then the gate"),
        ("list", ".ssh", &[], "if the worker asks it"),
        ("read", "two", &["--profile", strict], "the worker's check"),
    ] {
        let output = world.run(world.command(&["why", op, path, "."]).args(policy));
        let said = output.exits(1).stdout;
        assert!(said.trim_end().ends_with(last_layer), "{said}");
    }
}

#[test]
fn a_folder_that_holds_something_protected_cannot_be_deleted() {
    let world = World::new();
    world.write("vendor/.git/config", "");

    let said = world
        .cli(&["why", "delete", "vendor", "--write", "."])
        .exits(1)
        .stdout;

    assert!(
        said.starts_with("denied: ") && said.contains("vendor/.git"),
        "{said}"
    );
}

#[test]
fn a_refusal_names_the_cap_when_another_grant_would_not_help() {
    let world = World::new();
    world.write("a.txt", "text");

    let output = world
        .cli(&["why", "write", "a.txt", "--write", ".", "--read-only"])
        .exits(1);

    assert!(
        output.stdout.contains("--read-only, the profile"),
        "{output:?}"
    );
}

#[test]
fn a_deep_link_is_found_before_the_answer() {
    let world = World::new();
    for number in 0..2000 {
        world.mkdir(&format!("filler/{number}"));
    }
    for file in ["a/b/soft", "a/b/hard", "a/b/plain"] {
        world.write(file, "hush");
    }
    world.mkdir("x/y/z");
    world.symlink("../../../a/b/soft", "x/y/z/.env");
    std::fs::hard_link(world.path("a/b/hard"), world.path("x/y/z/id_rsa")).unwrap();

    for (file, code) in [("a/b/soft", 1), ("a/b/hard", 1), ("a/b/plain", 0)] {
        let why = world.cli(&["why", "read", &world.path(file), &world.root]);
        assert_eq!(why.exits(code).stdout.contains("x/y/z"), code == 1);
    }
}
