//! A background walk that outlasts the short wait for it, as in a very large tree.

use std::fs::hard_link;
use std::time::Duration;

use serde_json::json;

use crate::support::World;

#[test]
fn another_name_of_a_hidden_file_waits_for_the_whole_walk() {
    let world = World::new();
    let secret = world.write("x/y/id_rsa", "hush");
    world.write("a/b/plain", "open");
    hard_link(secret, world.path("a/b/notes")).unwrap();
    let release = format!("{}/release", world.sibling("pause"));
    let fault = format!("no-walk-until:{release}");
    let start = || world.broken(&fault, &["serve", "--commands", &world.root]);
    let (mut runner, mut copier) = (start(), start());

    let plain = runner.tool("run_command", json!({"command": "cat a/b/plain"}));
    assert!(plain.text().contains("open"));
    let cat = runner.send_tool("run_command", json!({"command": "cat a/b/notes"}));
    let names = json!({"source": "a", "destination": "copy", "recursive": true});
    let copy = copier.send_tool("copy_path", names);
    // What does not wait gets the time to do its harm.
    std::thread::sleep(Duration::from_millis(1500));
    std::fs::write(&release, "").unwrap();

    let said = runner.outcome(cat).text().to_owned();
    assert!(said.contains("denied") && !said.contains("hush"), "{said}");
    copier.outcome(copy).denied();
    assert!(!world.exists("copy"));
}

#[test]
fn a_signal_fails_no_call_that_waits_for_the_walk() {
    let world = World::new();
    hard_link(world.write("a/b/one", "open\n"), world.path("a/b/two")).unwrap();
    // This shell's handlers have no SA_RESTART.
    let script = r#"trap : USR1
        (while kill -USR1 $$; do sleep 0.05; done) &
        true <a/b/two && echo opened; kill $!"#;
    world.write("script", script);
    let release = format!("{}/release", world.sibling("pause"));
    let fault = format!("no-walk-until:{release}");
    let mut host = world.broken(&fault, &["serve", "--commands", &world.root]);

    let id = host.send_tool("run_command", json!({"command": "sh script"}));
    // The signals get the time to do their harm.
    std::thread::sleep(Duration::from_secs(2));
    std::fs::write(&release, "").unwrap();

    let said = host.outcome(id).text().to_owned();
    assert!(said.contains("opened"), "{said}");
}
