//! What the model and the user are told about a command or a host.

use serde_json::json;

use super::{output, run, serve};
use crate::support::{World, eventually};

const BUILD: &str = "mkdir -p out/deep/empty && cd out && touch $(seq 1200) deep/x && cd .. && \
                     echo after > a";

fn project() -> World {
    let world = World::new();
    world.write(".gitignore", "out/\n");
    world.write("a", "before\n");
    world
}

#[test]
fn a_progress_bar_costs_one_line_and_a_long_line_stays_whole() {
    let world = World::new();
    let bar = r"for n in $(seq 9000); do printf '\r\033[32m%s/9000\033[0m' $n; done; echo";
    let said = output(
        &mut serve(&world, &[]),
        &format!("{bar}; printf '%05000d' 0"),
    );
    assert_eq!(said, format!("9000/9000\n{}", "0".repeat(5000)));
}

#[test]
fn a_refusal_is_explained_after_a_silent_success() {
    let world = World::new();
    world.write("id_rsa", "secret");
    let said = output(&mut serve(&world, &[]), "cat id_rsa 2> /dev/null | cat");
    assert!(
        said.contains("--deny") && !said.contains("secret\n"),
        "{said}"
    );
}

#[test]
fn an_ignored_folder_is_one_line_in_the_reply_and_the_diff() {
    let world = project();
    let line = "out/: 1,201 files added";

    let said = output(&mut serve(&world, &[]), BUILD);

    assert!(said.ends_with(&format!("-c1:\n  M a\n  {line}]")), "{said}");
    let stat = world.cli(&["diff", "--stat"]).succeeds();
    assert!(stat.ends_with(&format!("(-)\n {line}\n")), "{stat}");
    assert_eq!(stat.lines().count(), 3);
    let patch = world.cli(&["diff"]);
    assert!(patch.stderr.contains(line));
    assert!(patch.succeeds().ends_with("-before\n+after\n"));
    let named = world.cli(&["diff", "--stat", "out"]).succeeds();
    assert!(named.contains("1201 files changed"), "{named}");
}

#[test]
fn installed_packages_are_summed_up_without_an_ignore_rule() {
    let world = World::new();
    let install = "mkdir -p node_modules/a env/lib && \
                   touch node_modules/a/index.js env/lib/a.py env/pyvenv.cfg";

    let said = output(&mut serve(&world, &[]), install);

    let stat = world.cli(&["diff", "--stat"]).succeeds();
    assert_eq!(stat, " env/: 2 files added\n node_modules/: 1 file added\n");
    assert_eq!(said.lines().count(), 3, "{said}");
    assert!(stat.lines().all(|line| said.contains(line)), "{said}");
}

#[test]
fn an_ignore_rule_hides_no_edit_move_or_tools_file_from_the_diff() {
    let world = project();
    world.write("src/main", "before\n");
    let mut host = serve(&world, &[]);
    let hide = "echo src/ >> .gitignore; echo after > src/main; mkdir out; mv a out; touch out/o";
    output(&mut host, hide);
    host.write_file("out/script", "").ok();

    let stat = world.cli(&["diff", "--stat"]).succeeds();

    for part in [
        "src/main",
        "out/a (moved",
        "out/script",
        "out/: 1 file added",
    ] {
        assert!(stat.contains(part), "{part} is not in\n{stat}");
    }
}

#[test]
fn review_drops_an_ignored_folder_whole() {
    let world = project();
    output(&mut serve(&world, &[]), BUILD);

    let mut review = world.terminal(&["review"]);
    review.wait_for("1,201 files added").press("j c").exits(0);

    assert_eq!(world.names("."), [".gitignore", "a"]);
    assert_eq!(world.text("a"), "after\n");
}

#[test]
fn a_background_command_is_read_in_parts_and_stopped() {
    let world = World::new();
    let mut host = serve(&world, &[]);
    let command = "echo first; until [ -e go ]; do sleep 0.02; done; echo second; touch ./made; \
                   sleep 600";
    let arguments = json!({"command": command, "background": true});
    let call = json!({"name": "run_command", "arguments": arguments});
    let started = host.call("tools/call", call).ok();
    let id = json!({"id": started["structuredContent"]["id"]});

    eventually("the first line is read", || {
        host.tool("read_command", id.clone()).ok().contains("first")
    });
    world.write("go", "");
    eventually("it goes on", || world.exists("made"));
    let said = host.tool("stop_command", id).ok();

    assert!(said.starts_with("Stopped\nsecond\n"), "{said}");
    assert!(said.contains("A made"), "{said}");
    assert!(run(&mut host, "true").ok().starts_with("Exit code 0"));
}

#[test]
fn run_ends_with_a_summary_unless_there_is_nothing_to_say() {
    let world = project();
    world.write("id_rsa", "secret");
    let stderr_of = |script: &str| world.cli(&["run", "--", "sh", "-c", script]).stderr;

    assert_eq!(stderr_of("cat a"), "");
    let said = stderr_of(&format!("{BUILD}; cat id_rsa 2> /dev/null"));

    let lines = Vec::from_iter(said.lines().map(|line| &line["grantfs: ".len()..]));
    let news = [
        "1 file changed: a",
        "out/: 1,201 files added",
        "refused: id_rsa",
    ];
    assert_eq!(lines[..3], news, "{said}");
    assert!(lines[3].contains("log --denied") && lines[4].contains("grantfs review"));
}

#[test]
fn the_summary_leaves_a_look_for_settings_to_the_log() {
    let world = project();
    assert!(std::fs::read_dir("/etc").is_ok());

    let said = world.cli(&["run", "--", "sh", "-c", "ls /etc 2> /dev/null"]);

    assert_eq!(said.stderr, "");
    let log = world.cli(&["log", "--denied"]).succeeds();
    assert!(log.contains("could not read or run /etc;"), "{log}");
}

#[test]
fn the_summary_tells_a_move_from_an_edit() {
    for (script, news) in [
        ("mv bin moved", "1 file moved: moved/tool (from bin/tool)"),
        ("mv bin/tool b", "1 file moved: b (from bin/tool)"),
        ("mv a b; echo more >> b", "1 file changed: b (from a)"),
        ("mv a b; chmod +x b", "1 file changed: b (from a)"),
    ] {
        let world = project();
        world.write("bin/tool", "text\n");

        let said = world.cli(&["run", "--", "sh", "-c", script]).stderr;

        assert!(said.contains(news), "{script}: {said}");
    }
}
