//! What a tree changes is recorded before it happens, and undone exactly.

use std::fs::OpenOptions;
use std::io::Write;
use std::path::PathBuf;

use rustix::fs::XattrFlags;
use rustix::process::Signal;
use serde_json::json;

use super::{output, run, serve, sleepers};
use crate::support::random::{Dice, check_every_seed};
use crate::support::session::{pending, profile, session_id};
use crate::support::{Peer, Process, World, eventually};

/// Small enough for `stored_bytes` to show whether a file of `LARGE` bytes was saved.
const RECORDS: u64 = 100_000;
const LARGE: usize = 300_000;

fn undo_session(world: &World, session: &str) {
    world.cli(&["undo", "--session", session]).succeeds();
}

fn store_files(world: &World, session: &str) -> Vec<PathBuf> {
    let folder = std::fs::read_dir(format!("{}/grantfs/sessions/{session}", world.state)).unwrap();
    Vec::from_iter(folder.map(|file| file.unwrap().path()))
}

fn stored_bytes(world: &World, session: &str) -> u64 {
    let files = store_files(world, session).into_iter();
    files.map(|file| file.metadata().unwrap().len()).sum()
}

fn start(host: &mut Peer, command: &str) -> String {
    let started = host.tool(
        "run_command",
        json!({"command": command, "background": true}),
    );
    started.0["structuredContent"]["id"]
        .as_str()
        .unwrap()
        .into()
}

fn finish(host: &mut Peer, id: &str) {
    let reply = host.tool("read_command", json!({"id": id, "wait": 600}));
    assert!(reply.ok().contains("Exit code 0"));
}

fn has_record(world: &World, session: &str, part: &str) -> bool {
    let files = store_files(world, session).into_iter();
    let mut texts = files.filter_map(|file| std::fs::read_to_string(file).ok());
    texts.any(|text| text.contains(part))
}

/// The parent of the one command that sleeps.
fn supervisor(host: &Peer) -> Process {
    let sleeper = sleepers(&host.process, 1).remove(0);
    let tracer = sleeper.status("TracerPid");
    let mut family = host.process.family().into_iter();
    family.find(|it| it.pid.to_string() == tracer).unwrap()
}

fn plant(world: &World) {
    for path in ["a", "b", "d/a", "d/b", "d/e/a", "f/a"] {
        world.write(path, format!("{path}\n"));
    }
    world.chmod("d/a", 0o640);
    world.chmod("d/e", 0o750);
    world.symlink("a", "l");
}

#[test]
fn mixed_commands_are_undone_exactly_one_by_one() {
    let world = World::new();
    plant(&world);
    let mut host = serve(&world, &[]);
    let mut trees = Vec::new();
    for command in [
        "echo 1 >> a; echo 2 > b; chmod 755 a; chmod 700 d; ln -sf b l",
        "echo 3 >> d/a; mv d g; echo 4 >> g/a; echo 5 > g/b; mkdir d; echo 6 > d/a",
        "mv a t; mv b a; mv t b",
        "sed -i s/1/7/ b; mv a f/a",
        "rm -r f; echo 8 > f; rm b; mkdir b; mkfifo b/pipe",
        "mkdir -p n/o; mv g/e n/o; mv n m; rm m/o/e/a; ln f m/hard; truncate -s 1 g/a",
        "mkdir empty; mv -T g empty; rm -r m l",
    ] {
        trees.push((command, world.tree()));
        output(&mut host, &format!("set -e; {command}"));
    }

    for (command, tree) in trees.iter().rev() {
        world.cli(&["undo"]).succeeds();
        tree.assert_same(&world.tree(), command);
    }
}

fn random_command(dice: &mut Dice) -> String {
    let paths = [
        "a", "b", "c", "l", "d", "d/a", "d/e", "d/e/a", "f", "f/a", "f/e", "c/a",
    ];
    let (one, other) = (dice.pick(&paths), dice.pick(&paths));
    let text = dice.below(1000);
    match dice.below(13) {
        0 => format!("echo {text} > {one}"),
        1 => format!("echo {text} >> {one}"),
        2 => format!("rm -r {one}"),
        3 => format!("mkdir {one}"),
        4 | 5 => format!("mv -T {one} {other}"),
        6 => format!("chmod 7{} {one}", dice.pick(&["00", "50", "55"])),
        7 => format!("ln -sT a {one}"),
        8 => format!("sed -i s/$/{text}/ {one}"),
        9 => format!("true <> {one}"),
        10 => format!("ln -T {one} {other}"),
        11 => format!("rmdir {one}"),
        _ => format!("cp -rT {one} {other}"),
    }
}

#[test]
fn random_commands_and_tool_calls_are_undone_exactly() {
    check_every_seed(12, |seed| {
        let (world, mut dice) = (World::new(), Dice(seed));
        plant(&world);
        let before = world.tree();
        let mut host = serve(&world, &[]);
        let mut story = Vec::new();
        for _ in 0..4 {
            let commands = Vec::from_iter((0..10).map(|_| random_command(&mut dice)));
            let path = dice.pick(&["a", "d/a", "f/a"]);
            run(&mut host, &commands.join("; ")).ok();
            // The commands may have put a folder there.
            let _ = host.write_file(path, "tool");
            story.push(format!("{}\nwrite {path}", commands.join("; ")));
        }

        let undone = world.cli(&["undo", "--session", &session_id(&world, &host)]);
        let context = format!("seed {seed}:\n{}\n{}", story.join("\n"), undone.stderr);
        before.assert_same(&world.tree(), &context);
        true
    });
}

#[test]
fn a_file_is_saved_once_even_if_its_folder_moves_and_not_at_all_if_it_is_new() {
    let world = World::new();
    world.write("d/old", "x".repeat(LARGE));
    let before = world.tree();
    let mut host = serve(&world, &[]);
    let session = session_id(&world, &host);

    output(
        &mut host,
        "echo >> d/old; cp d/old d/new; sleep 0.2; mv d e; echo >> e/old; echo >> e/new
         sleep 0.2; mv e/old e/renamed; echo >> e/renamed; rm -r e",
    );

    assert!(stored_bytes(&world, &session) < LARGE as u64 + RECORDS);
    undo_session(&world, &session);
    before.assert_same(&world.tree(), "undone");
}

#[test]
fn a_move_saves_nothing_and_keeps_the_inode() {
    let world = World::new();
    let path = world.write("d/old", "x".repeat(LARGE));
    let inode = || rustix::fs::stat(&path).unwrap().st_ino;
    let before = inode();
    let mut host = serve(&world, &[]);
    let session = session_id(&world, &host);

    output(&mut host, "mv d/old d/new; mv d e");

    assert!(stored_bytes(&world, &session) < RECORDS);
    undo_session(&world, &session);
    assert_eq!(inode(), before);
}

#[test]
fn a_command_that_leaves_everything_as_it_was_makes_no_change() {
    let world = World::new();
    plant(&world);
    let mut host = serve(&world, &[]);
    output(&mut host, "echo 1 > first");

    output(
        &mut host,
        "true <> a; true >> b; echo > t; rm t; mkdir u; rmdir u; touch d; ! rmdir d",
    );
    world.cli(&["undo"]).succeeds();

    assert!(!world.exists("first"));
}

#[test]
fn xattrs_come_back() {
    let world = World::new();
    let paths = [world.write("d/a", "a"), world.path("d")];
    for path in &paths {
        rustix::fs::setxattr(path, "user.note", b"kept", XattrFlags::empty()).unwrap();
    }

    output(&mut serve(&world, &[]), "rm -r d");
    world.cli(&["undo"]).succeeds();

    for path in &paths {
        let mut value = [0; 4];
        rustix::fs::getxattr(path, "user.note", &mut value[..]).unwrap();
        assert_eq!(&value, b"kept");
    }
}

#[test]
fn the_users_later_acl_or_xattr_stays() {
    // Owner rwx, user 4242 nothing, group r-x, mask r-x, others nothing.
    let acl =
        "0200000001000700ffffffff020000009210000004000500ffffffff10000500ffffffff20000000ffffffff";
    let acl = hex::decode(acl).unwrap();
    for (first, last, now_at, path) in [
        ("chmod 750 d", ":", "d", "d"),
        ("chmod 750 d", "touch d; chmod 700 d; chmod 750 d", "d", "d"),
        ("chmod 750 d; mv d e", ":", "e", "d"),
        ("echo >> d/a; chmod 750 d/a; mv d/a b", ":", "b", "d/a"),
    ] {
        for (name, value, mode) in [
            ("user.tag", &b"later"[..], 0o755),
            ("system.posix_acl_access", &acl, 0o750),
        ] {
            let world = World::new();
            world.write("d/a", "old");
            world.chmod(path, 0o755);
            let mut host = serve(&world, &[]);
            let session = session_id(&world, &host);
            let command = format!("{first}; sleep 600; {last}");
            let request = host.send_tool("run_command", json!({"command": command}));
            let sleeper = sleepers(&host.process, 1).remove(0);
            eventually("the result is taken", || {
                has_record(&world, &session, r#""mode":488"#)
            });

            rustix::fs::setxattr(world.path(now_at), name, value, XattrFlags::empty()).unwrap();
            sleeper.signal(Signal::TERM);
            host.outcome(request).ok();
            world.cli(&["undo"]).succeeds();

            let mut kept = [0; 64];
            let length =
                rustix::fs::getxattr(world.path(path), name, &mut kept[..]).expect(&command);
            assert_eq!(
                (&kept[..length], world.mode(path)),
                (value, mode),
                "{command}"
            );
            assert_eq!(world.text("d/a"), "old");
        }
    }
}

#[test]
fn overlapping_commands_and_tool_calls_are_undone_together() {
    let world = World::new();
    plant(&world);
    let before = world.tree();
    let mut host = serve(&world, &[]);
    let slow = "exec 3>> d/a; echo 1 >&3; echo 1 > b; sleep 600; echo 3 >&3; echo 3 >> b";
    let slow = host.send_tool("run_command", json!({"command": slow}));
    let sleeper = sleepers(&host.process, 1).remove(0);

    output(&mut host, "echo 2 >> d/a; echo 2 >> b; mv d g");
    host.edit("b", "2", "tool").ok();
    sleeper.signal(Signal::TERM);
    host.outcome(slow).ok();

    assert_eq!(world.text("g/a"), "d/a\n1\n2\n3\n");
    assert_eq!(world.text("b"), "1\ntool\n3\n");
    undo_session(&world, &session_id(&world, &host));
    before.assert_same(&world.tree(), "undone");
}

#[test]
fn a_file_that_stays_open_is_saved_again_in_the_next_change() {
    let world = World::new();
    world.write("log", "0\n");
    let mut host = serve(&world, &[]);
    let session = session_id(&world, &host);
    let id = start(&mut host, "exec 3>> log; echo 1 >&3; sleep 600; echo 2 >&3");
    let sleeper = sleepers(&host.process, 1).remove(0);
    eventually("the second change is open", || {
        has_record(&world, &session, r#"{"change":2,"step""#)
    });

    sleeper.signal(Signal::TERM);
    finish(&mut host, &id);

    for left in ["0\n1\n", "0\n"] {
        world.cli(&["undo"]).succeeds();
        assert_eq!(world.text("log"), left);
    }
}

#[test]
fn an_open_file_that_the_user_renames_is_followed() {
    for (from, to, name) in [("d/f", "g", "g"), ("d", "e", "e/f")] {
        let world = World::new();
        world.write("d/f", "old\n");
        let mut host = serve(&world, &[]);
        let command = "exec 3<> d/f; sleep 600; echo new >&3";
        let request = host.send_tool("run_command", json!({"command": command}));
        let sleeper = sleepers(&host.process, 1).remove(0);

        std::fs::rename(world.path(from), world.path(to)).unwrap();
        sleeper.signal(Signal::TERM);
        host.outcome(request).ok();

        assert_eq!(world.text(name), "new\n");
        world.cli(&["undo"]).succeeds();
        assert_eq!(world.text(name), "old\n");
        assert!(!world.exists("d/f"));
    }
}

#[test]
fn hundreds_of_open_files_are_followed() {
    let world = World::new();
    for number in 0..300 {
        world.write(&format!("d/{number}"), "old\n");
    }
    let mut host = serve(&world, &[]);
    let command = "for f in d/*; do exec {n}>> $f; echo new >&$n; done; sleep 600; :";
    let request = host.send_tool("run_command", json!({"command": command}));
    let sleeper = sleepers(&host.process, 1).remove(0);

    std::fs::rename(world.path("d"), world.path("e")).unwrap();
    sleeper.signal(Signal::TERM);
    host.outcome(request).ok();

    assert_eq!(world.text("e/99"), "old\nnew\n");
    world.cli(&["undo"]).succeeds();
    for number in 0..300 {
        assert_eq!(world.text(&format!("e/{number}")), "old\n");
    }
}

#[test]
fn an_open_file_that_the_user_moves_out_of_the_grant_keeps_its_saved_bytes() {
    let world = World::new();
    let path = world.write("f", "old\n");
    let outside = format!("{}/moved", world.state);
    let mut host = serve(&world, &[]);
    let command = "exec 3<> f; sleep 600; echo new >&3";
    let request = host.send_tool("run_command", json!({"command": command}));
    let sleeper = sleepers(&host.process, 1).remove(0);

    std::fs::rename(path, &outside).unwrap();
    sleeper.signal(Signal::TERM);
    host.outcome(request).ok();

    assert_eq!(std::fs::read_to_string(outside).unwrap(), "new\n");
    world.cli(&["undo", "--force"]).succeeds();
    assert_eq!(world.text("f"), "old\n");
}

#[test]
fn an_open_file_that_becomes_unreadable_is_saved_again_in_the_next_change() {
    let world = World::new();
    world.write("f", "old\n");
    let mut host = serve(&world, &[]);
    let session = session_id(&world, &host);
    let command = "exec 3<> f; chmod 200 f; sleep 600; echo newer >&3";
    let id = start(&mut host, command);
    let sleeper = sleepers(&host.process, 1).remove(0);
    eventually("the second change is open", || {
        has_record(&world, &session, r#"{"change":2,"step""#)
    });

    sleeper.signal(Signal::TERM);
    finish(&mut host, &id);

    world.chmod("f", 0o600);
    assert_eq!(world.text("f"), "newer\n");
    world.cli(&["undo", "--force"]).succeeds();
    assert_eq!(world.mode("f"), 0o200);
    world.chmod("f", 0o600);
    assert_eq!(world.text("f"), "old\n");
}

#[test]
fn opening_a_file_to_append_counts_as_overwriting() {
    let world = World::new();
    world.write("log", "0\n");
    let mut host = serve(&world, &["--ask", "overwrite"]);
    output(&mut host, "echo 1 >> new; echo 2 >> new");

    for (answer, left) in [("deny", "0\n"), ("approve", "0\n1\n")] {
        let request = host.send_tool("run_command", json!({"command": "echo 1 >> log"}));
        let (id, _) = pending(&world, &host);
        world.cli(&[answer, &id]).succeeds();
        host.outcome(request).ok();
        assert_eq!(world.text("log"), left);
    }
}

#[test]
fn a_file_that_stays_open_does_not_give_later_changes_its_label() {
    let world = World::new();
    let script = "exec 3> log; sleep 600; mkdir later; echo 1 >&3";
    let host = world.begin(&["run", "--", "sh", "-c", script]);
    let sleeper = sleepers(&host.process, 1).remove(0);
    let session = world.names(&format!("{}/grantfs/sessions", world.state));
    eventually("the second change is open", || {
        has_record(&world, &session[0], r#"{"change":2,"step""#)
    });

    sleeper.signal(Signal::TERM);
    host.finish().succeeds();

    let undone = world.cli(&["undo"]).succeeds();
    assert!(undone.contains("`mkdir later`"), "{undone}");
    assert_eq!(world.text("log"), "");
    assert!(!world.exists("later"));
}

#[test]
fn the_users_edit_during_a_command_is_not_taken_for_the_commands() {
    for last in ["true", "echo 2 >> a", "rm a"] {
        let world = World::new();
        let mut host = serve(&world, &[]);
        let session = session_id(&world, &host);
        let command = format!("echo 1 > a; sleep 600; {last}");
        let request = host.send_tool("run_command", json!({"command": command}));
        let sleeper = sleepers(&host.process, 1).remove(0);
        eventually("the result is taken", || {
            has_record(&world, &session, r#""result":"#)
        });

        world.write("a", "the user's");
        sleeper.signal(Signal::TERM);
        host.outcome(request).ok();

        if last == "rm a" {
            assert!(has_record(&world, &session, "the user's"));
        } else {
            world.cli(&["undo"]).fails(1, "changed since");
            assert!(world.text("a").starts_with("the user's"));
        }
    }
}

#[test]
fn a_file_that_another_program_is_writing_is_a_conflict() {
    let world = World::new();
    let path = world.write("data", "0\n");
    let mut other = OpenOptions::new().append(true).open(path).unwrap();
    let mut host = serve(&world, &[]);
    let request = host.send_tool(
        "run_command",
        json!({"command": "echo 1 >> data; sleep 600; :"}),
    );
    let sleeper = sleepers(&host.process, 1).remove(0);

    other.write_all(b"2\n").unwrap();
    drop(other);
    sleeper.signal(Signal::TERM);
    host.outcome(request).ok();

    world.cli(&["undo"]).fails(1, "changed since");
    world.cli(&["undo", "--force"]).succeeds();
    assert_eq!(world.text("data"), "0\n");
}

#[test]
fn a_change_whose_supervisor_was_killed_is_undone() {
    let world = World::new();
    plant(&world);
    let before = world.tree();
    let mut host = serve(&world, &[]);
    let session = session_id(&world, &host);
    let command = "exec 3>> a 4> new; echo 1 >&3; echo 1 >&4; mv d g; rm -r f g/e; sleep 600";
    let request = host.send_tool("run_command", json!({"command": command}));

    supervisor(&host).kill();
    let _ = host.outcome(request);
    host.finish();

    assert!(!world.exists("f"));
    undo_session(&world, &session);
    before.assert_same(&world.tree(), "undone");
}

#[test]
fn the_users_ignored_data_comes_back() {
    let world = World::new();
    world.write(".gitignore", "data/\n*.db\n");
    world.write("data/corpus/part.csv", "1,2\n");
    world.write("local.db", "rows\n");
    world.write("__pycache__/notes.txt", "no cache");
    let mut host = serve(&world, &[]);
    // Neither a command's edit nor the user's makes a file an output.
    output(
        &mut host,
        "sed -i s/rows/more/ local.db; echo 1 > data/made",
    );
    world.write("data/made", "the user's");
    let before = world.tree();

    output(&mut host, "rm -r data local.db __pycache__");
    world.cli(&["undo"]).succeeds();

    before.assert_same(&world.tree(), "undone");
}

#[test]
fn outputs_are_not_saved_and_undo_removes_them() {
    let world = World::new();
    world.write(".gitignore", "build/\n*.o\n");
    let before = world.tree();
    let mut host = serve(&world, &[]);
    let session = session_id(&world, &host);
    let write = format!(
        "for f in build/x x.o target/sub/x __pycache__/x.pyc; do head -c {LARGE} /dev/urandom > $f; done"
    );

    output(
        &mut host,
        "mkdir -p build t/sub __pycache__; touch t/CACHEDIR.TAG; mv t target",
    );
    output(&mut host, &write);
    output(&mut host, &format!("echo more >> .gitignore; {write}"));
    output(&mut host, "mv build/x build/y");
    output(&mut host, "echo >> build/y; rm -r target");

    assert!(stored_bytes(&world, &session) < RECORDS);
    undo_session(&world, &session);
    before.assert_same(&world.tree(), "undone");
}

#[test]
fn a_cache_that_the_session_found_is_saved_only_once() {
    let world = World::new();
    world.write("target/CACHEDIR.TAG", "");
    for path in ["target/a", "target/b"] {
        world.write(path, "x".repeat(LARGE));
    }
    let before = world.tree();
    let mut host = serve(&world, &[]);
    let session = session_id(&world, &host);
    let build = format!("cd target; rm a; head -c {LARGE} /dev/zero > a; cp a t; mv t b");

    for _ in 0..3 {
        output(&mut host, &build);
    }

    assert!(stored_bytes(&world, &session) < 2 * LARGE as u64 + RECORDS);
    undo_session(&world, &session);
    before.assert_same(&world.tree(), "undone");
}

#[test]
fn the_users_files_in_a_tagged_folder_are_saved() {
    let world = World::new();
    world.write("d/a", "the user's");
    let mut first = serve(&world, &[]);
    output(&mut first, "mkdir cache; touch cache/CACHEDIR.TAG");
    first.write_file("d/CACHEDIR.TAG", "").ok();
    world.write("cache/notes", "the user's");
    let before = world.tree();

    for mut host in [first, serve(&world, &[])] {
        for command in ["echo | tee cache/notes d/a", "rm -r cache/notes d"] {
            output(&mut host, command);
            world.cli(&["undo"]).succeeds();
            before.assert_same(&world.tree(), command);
        }
    }
}

#[test]
fn no_ignore_file_or_tag_of_a_trees_costs_the_user_a_byte() {
    let world = World::new();
    plant(&world);
    let before = world.tree();
    let mut first = serve(&world, &[]);
    let mut sessions = vec![session_id(&world, &first)];

    output(
        &mut first,
        "echo '*' > .gitignore; touch tag
         touch d/CACHEDIR.TAG && mv tag f/CACHEDIR.TAG && rm d/b && echo > f/a &&
         mkdir cache && touch cache/CACHEDIR.TAG && mv a d cache && mv f __pycache__",
    );
    output(&mut first, "echo source > made");
    output(&mut first, "echo other > made");
    world.cli(&["undo"]).succeeds();
    assert_eq!(world.text("made"), "source\n");
    first.finish();
    let mut second = serve(&world, &[]);
    sessions.push(session_id(&world, &second));
    output(&mut second, "rm -r cache __pycache__ b");

    for session in sessions.iter().rev() {
        undo_session(&world, session);
    }
    before.assert_same(&world.tree(), "undone");
}

#[test]
fn what_does_not_fit_in_the_store_needs_approval() {
    let world = World::new();
    world.write("large", "x".repeat(LARGE));
    world.write("small", "x");
    let limits = profile(&world, "[limits]\nundo_bytes = 100000");
    let mut host = serve(&world, &["--profile", limits]);
    output(&mut host, "rm small");

    for (answer, stays) in [("deny", true), ("approve", false)] {
        let request = host.send_tool("run_command", json!({"command": "rm large"}));
        let (id, question) = pending(&world, &host);
        assert!(question.to_string().contains("too large"), "{question}");
        world.cli(&[answer, &id]).succeeds();
        host.outcome(request).ok();
        assert_eq!(world.exists("large"), stays);
    }
}

#[test]
fn commands_side_by_side_share_the_stores_room() {
    let world = World::new();
    for path in ["a", "b"] {
        world.write(path, "x".repeat(LARGE));
    }
    let limits = profile(&world, "[limits]\nundo_bytes = 400000");
    let mut host = serve(&world, &["--profile", limits]);
    let slow = json!({"command": "mkdir begun; sleep 600; rm a"});
    let request = host.send_tool("run_command", slow);
    let sleeper = sleepers(&host.process, 1).remove(0);

    output(&mut host, "rm b");
    sleeper.signal(Signal::TERM);

    let (id, question) = pending(&world, &host);
    assert!(question.to_string().contains("too large"), "{question}");
    world.cli(&["deny", &id]).succeeds();
    host.outcome(request).ok();
    assert!(world.exists("a"));
}

#[test]
fn a_new_mode_for_an_earlier_fifo_needs_approval_and_is_recorded() {
    let world = World::new();
    let mut host = serve(&world, &[]);
    output(&mut host, "mkfifo pipe; chmod 640 pipe");

    for (answer, mode) in [("deny", 0o640), ("approve", 0o600)] {
        let request = host.send_tool("run_command", json!({"command": "chmod 600 pipe"}));
        let (id, question) = pending(&world, &host);
        assert!(question.to_string().contains("FIFO"), "{question}");
        world.cli(&[answer, &id]).succeeds();
        let reply = host.outcome(request).ok();
        assert_eq!(reply.contains("M pipe"), answer == "approve", "{reply}");
        assert_eq!(world.mode("pipe"), mode);
    }

    let undone = world.cli(&["undo"]).exits(1);
    assert!(undone.stderr.contains("not saved"), "{}", undone.stderr);
    assert!(world.exists("pipe"));
}

#[test]
fn a_store_that_cannot_grow_refuses_the_call() {
    let world = World::new();
    world.write("large", "x".repeat(LARGE));
    world.write("small", "x");
    let before = world.tree();
    let arguments = ["serve", ".", "--no-sync", "--commands"];
    let mut command = world.command_after("trap '' XFSZ; ulimit -f 200", &arguments);
    let mut host = Peer::spawn(&mut command).initialized();

    let reply = output(&mut host, "! rm large && ! echo > large && rm small");

    assert!(reply.contains("could not be saved"), "{reply}");
    world.cli(&["undo"]).succeeds();
    before.assert_same(&world.tree(), "undone");
}

#[test]
fn a_change_with_more_paths_than_its_table_holds_is_undone() {
    let world = World::new();
    world.write("d/0", "old");
    let before = world.tree();
    let mut host = serve(&world, &[]);

    let command = "echo 1 > d/0; for i in $(seq 17000); do : > d/$i; done
                   sleep 0.2; : > d/last; mv d e; echo 2 > e/0; rm e/[1-9]*";
    host.tool("run_command", json!({"command": command, "timeout": 600}))
        .ok();
    world.cli(&["undo"]).succeeds();

    before.assert_same(&world.tree(), "undone");
}
