//! Every file whose contents a reply carries, and every refusal, is logged and counted.

use serde_json::{Value, json};

use crate::support::session::{events, profile, session_id};
use crate::support::tools::{edit_of, with};
use crate::support::{Code, Peer, World, strings};

const LINE: &str = "a confidential line of the text\n";
const NEAR_MISS: &str = "a line of the text that is not there\n";

fn host_with(world: &World, settings: &str) -> Peer {
    world.serve(&[
        "--no-sync",
        "--profile",
        profile(world, settings),
        &world.root,
    ])
}

/// What `grantfs log --path` finds.
fn logged(world: &World, path: &str) -> Vec<Value> {
    let output = world
        .cli(&["log", "--json", "--path", &world.path(path)])
        .succeeds();
    output
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn is_logged(world: &World, path: &str, what: &str) -> bool {
    logged(world, path)
        .iter()
        .any(|record| record["what"] == what && record["event"] == "request")
}

fn alerts(world: &World, peer: &Peer) -> Vec<Value> {
    events(world, &session_id(world, peer), "alert")
        .iter()
        .map(|alert| alert["what"].clone())
        .collect()
}

fn denied_paths(world: &World, peer: &Peer) -> Vec<Vec<String>> {
    let denials = events(world, &session_id(world, peer), "denial");
    let mut paths: Vec<_> = denials
        .iter()
        .map(|denial| strings(&denial["paths"]))
        .collect();
    paths.sort();
    paths
}

/// Calls that fail on `a.txt`, and quote it.
fn failing_edits() -> Vec<(&'static str, Value)> {
    let edit = edit_of("a.txt", NEAR_MISS, "new");
    let calls = [
        ("edit_file", edit.clone()),
        ("edit_files", json!({"files": [edit]})),
    ];
    let dry_runs = calls
        .clone()
        .map(|(tool, arguments)| (tool, with(arguments, json!({"dryRun": true}))));
    [calls, dry_runs].concat()
}

#[test]
fn lines_quoted_by_a_failed_edit_use_up_the_read_quota() {
    for (tool, arguments) in failing_edits() {
        let world = World::new();
        world.write("a.txt", LINE);
        let mut host = host_with(&world, "limits.read_bytes = 1000");

        let quotes = |_: &usize| {
            host.tool(tool, arguments.clone())
                .text()
                .contains("confidential")
        };
        let quoted = (0..100).take_while(quotes).count();

        assert!(
            (1..=1000 / LINE.trim().len()).contains(&quoted),
            "{tool} quoted the line {quoted} times"
        );
        let refusal = host.tool(tool, arguments).fails(Code::QuotaExceeded);
        assert!(
            !refusal.message.contains("of the text"),
            "{}",
            refusal.message
        );
        world.write("b.txt", "x".repeat(500));
        host.read_text("b.txt").fails(Code::QuotaExceeded);
        host.write_file("c.txt", "the session goes on").ok();
    }
}

#[test]
fn a_file_quoted_by_a_failed_edit_is_logged_with_its_bytes() {
    for (tool, arguments) in failing_edits() {
        let world = World::new();
        world.write("a.txt", LINE);

        world
            .host()
            .tool(tool, arguments)
            .invalid()
            .mentions("confidential");

        let records = logged(&world, "a.txt");
        let bytes = records
            .iter()
            .filter(|record| record["what"] == tool)
            .map(|record| &record["bytes"]);
        assert!(
            bytes.filter_map(Value::as_u64).sum::<u64>() >= LINE.trim().len() as u64,
            "{records:?}"
        );
        assert!(!json!(records).to_string().contains("confidential"));
    }
}

#[test]
fn files_quoted_by_failed_edits_count_as_bulk_reading() {
    let world = World::new();
    let mut host = host_with(&world, "limits.alert_files_read = 3");

    for name in ["a", "b", "c"] {
        world.write(name, LINE);
        host.edit(name, NEAR_MISS, "new")
            .invalid()
            .mentions("confidential");
    }

    assert_eq!(alerts(&world, &host), ["bulk reading"]);
}

#[test]
fn each_refusal_among_several_reads_is_a_denial_of_its_own() {
    let world = World::new();
    let [secret, key, _] = [".env", "a.pem", "a.txt"].map(|name| world.write(name, "text"));
    let mut host = world.host();

    let paths = json!([".env", "a.txt", "missing", "a.pem", world.canary]);
    host.tool("read_multiple_files", json!({"paths": paths}))
        .ok();

    assert_eq!(
        denied_paths(&world, &host),
        [[world.canary.clone()], [secret], [key]]
    );
    let kinds: Vec<_> = logged(&world, ".env")
        .iter()
        .map(|record| record["event"].clone())
        .collect();
    assert_eq!(kinds, ["denial"]);
    assert!(is_logged(&world, "a.txt", "read_multiple_files"));
}

#[test]
fn refusals_among_several_reads_raise_the_alert() {
    let world = World::new();
    world.write("a.txt", "text");
    let mut host = host_with(&world, "suspend_on_alert = true\nlimits.alert_denials = 3");

    host.tool(
        "read_multiple_files",
        json!({"paths": ["a.txt", "missing", ".env", "a.pem"]}),
    )
    .ok();
    assert!(alerts(&world, &host).is_empty());
    drop(host.tool("read_multiple_files", json!({"paths": ["a.txt", "b.pem"]})));

    assert_eq!(alerts(&world, &host), ["denials"]);
    host.read_text("a.txt").denied().mentions("suspended");
}

#[test]
fn each_refused_path_of_a_consent_is_a_denial_of_its_own() {
    let world = World::new();
    let secret = world.write(".env", "text");
    let mut peer = world.broker(&[
        "--profile",
        profile(&world, "limits.alert_denials = 3"),
        "--read",
        &world.root,
    ]);

    assert_eq!(
        peer.consent(&[&world.outside, &world.root, &secret])["granted"],
        true
    );

    assert_eq!(
        denied_paths(&world, &peer),
        [[world.outside.clone()], [secret]]
    );
    assert!(alerts(&world, &peer).is_empty());
    peer.consent(&[&world.root, &world.canary]);
    assert_eq!(alerts(&world, &peer), ["denials"]);
}

#[test]
fn a_consent_logs_more_refusals_than_its_reply_explains() {
    let world = World::new();
    let paths: Vec<_> = (10..40)
        .map(|number| format!("{}/{number}", world.outside))
        .collect();
    let mut peer = world.broker(&["--read", &world.root]);

    peer.call("files/consent", json!({"requestedPaths": paths}))
        .ok();

    assert_eq!(
        denied_paths(&world, &peer),
        paths.chunks(1).collect::<Vec<_>>()
    );
}

#[test]
fn a_search_logs_the_files_whose_lines_it_returned_and_no_others() {
    let world = World::new();
    for name in ["hr/pay.csv", "hr/deep/er.csv", "hr/.env", "single.csv"] {
        world.write(name, "name,pay\n");
    }
    world.write("hr/other.csv", "name\n");
    let mut host = world.host();

    host.tool(
        "search_content",
        json!({"path": "hr", "pattern": "pay", "context": 1}),
    )
    .ok();
    host.tool(
        "search_content",
        json!({"path": "single.csv", "pattern": "pay"}),
    )
    .ok();

    let names = [
        "hr/pay.csv",
        "hr/deep/er.csv",
        "single.csv",
        "hr/other.csv",
        "hr/.env",
    ];
    assert_eq!(
        names.map(|name| is_logged(&world, name, "search_content")),
        [true, true, true, false, false]
    );
}

#[test]
fn hundreds_of_files_in_one_reply_are_all_logged() {
    let world = World::new();
    let files: Vec<_> = (100..500)
        .map(|number| world.write(&format!("d/{number}"), "needle\n"))
        .collect();
    let calls = [
        ("search_content", json!({"path": "d", "pattern": "needle"})),
        ("read_multiple_files", json!({"paths": files})),
    ];
    for (tool, arguments) in calls {
        let mut host = world.serve(&["--max-output", "800KiB", &world.root]);

        assert_eq!(
            host.tool(tool, arguments).ok().matches("needle").count(),
            files.len()
        );

        let requests = events(&world, &session_id(&world, &host), "request");
        let named: Vec<_> = requests
            .iter()
            .flat_map(|record| strings(&record["paths"]))
            .collect();
        assert_eq!(
            files.iter().filter(|file| !named.contains(file)).count(),
            0,
            "{tool} left files out"
        );
        assert!(
            is_logged(&world, "d/100", tool) && is_logged(&world, "d/499", tool),
            "{tool}"
        );
    }
    world.cli(&["log", "--verify"]).succeeds();
}

#[test]
fn a_search_that_is_cut_logs_every_file_of_its_page() {
    let world = World::new();
    let files: Vec<_> = (100..200)
        .map(|number| world.write(&format!("d/{number}"), LINE))
        .collect();
    let mut host = world.serve(&["--max-output", "1KiB", &world.root]);

    let page = host
        .tool("search_content", json!({"path": "d", "pattern": "line"}))
        .ok();

    let last = files
        .iter()
        .rfind(|file| page.contains(&format!("{file}:1:")))
        .unwrap();
    assert!(is_logged(&world, last, "search_content"));
    assert!(!is_logged(&world, "d/199", "search_content"));
}

#[test]
fn files_found_by_a_search_count_as_bulk_reading() {
    let world = World::new();
    for (name, text) in [
        ("a", "one"),
        ("b", "one"),
        ("c", "two"),
        ("d", "none of them: 0"),
    ] {
        world.write(name, format!("{text}\n").repeat(5));
    }
    let mut host = host_with(&world, "limits.alert_files_read = 3");

    host.tool("search_content", json!({"path": ".", "pattern": "^one"}))
        .ok();
    assert!(alerts(&world, &host).is_empty());
    host.tool("search_content", json!({"path": ".", "pattern": "two"}))
        .ok();

    assert_eq!(alerts(&world, &host), ["bulk reading"]);
}

#[test]
fn a_file_read_by_another_name_is_logged_under_its_own() {
    for name in ["link", "cafe\u{301}"] {
        let world = World::new();
        world.write("caf\u{e9}", LINE);
        world.symlink("caf\u{e9}", "link");
        let mut host = world.host();
        let calls = [
            ("read_text_file", json!({"path": name})),
            ("read_media_file", json!({"path": name})),
            ("read_multiple_files", json!({"paths": [name]})),
            ("search_content", json!({"path": name, "pattern": "line"})),
        ];
        for (tool, arguments) in calls {
            assert!(host.tool(tool, arguments).is_ok());
            assert!(is_logged(&world, "caf\u{e9}", tool), "{tool} of {name:?}");
        }
    }
}

#[test]
fn a_dry_run_is_charged_for_the_diffs_that_it_shows_and_no_others() {
    let names = Vec::from_iter((0..100).map(|number| number.to_string()));
    let edits = Vec::from_iter(names.iter().map(|name| edit_of(name, "confidential", "x")));
    for (tool, arguments) in [
        ("edit_files", json!({"files": edits})),
        (
            "replace_in_files",
            json!({"path": ".", "pattern": "confidential", "replacement": "x"}),
        ),
    ] {
        let world = World::new();
        for name in &names {
            world.write(name, LINE);
        }
        let mut host = host_with(&world, "max_output = 1024\nlimits.read_bytes = 1000");
        let mut dry_run = || host.tool(tool, with(arguments.clone(), json!({"dryRun": true})));

        let first = dry_run().ok();

        assert!(
            first.contains(LINE) && first.contains("not shown"),
            "{first}"
        );
        let mut quoted = first.matches(LINE).count();
        while let outcome = dry_run()
            && outcome.is_ok()
        {
            quoted += outcome.text().matches(LINE).count();
            assert!(quoted * LINE.len() <= 1000, "{tool}");
        }
    }
}

#[test]
fn every_file_that_a_replacement_may_not_change_is_in_a_denial() {
    for path in [".", "vendor"] {
        let world = World::new();
        world.write("open", "old");
        let write = |number| world.write(&format!("vendor/{number}"), "old");
        let refused = Vec::from_iter((100..300).map(write));
        let mut host = world.serve(&[&world.root, "--protect", "vendor"]);

        let arguments = json!({"path": path, "pattern": "old", "replacement": "new"});
        let outcome = host.tool("replace_in_files", arguments);

        assert_eq!(outcome.is_ok(), path == ".");
        let mut denied = denied_paths(&world, &host).concat();
        denied.retain(|path| *path != world.path("vendor"));
        assert_eq!(denied, refused);
    }
}

#[test]
fn a_refused_request_for_access_is_one_denial() {
    let world = World::new();
    let secret = world.write(".env", "dummy");
    let mut host = world.serve(&["--root", &world.root]);

    host.tool("request_access", json!({"path": secret}))
        .denied();

    assert_eq!(denied_paths(&world, &host), [[secret]]);
}
