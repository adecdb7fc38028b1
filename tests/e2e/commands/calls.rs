//! The supervisor performs a command's file calls as the kernel would.

use std::io::Write;
use std::os::unix::fs::MetadataExt;

use rustix::fs::Mode;

use super::{itself, output, run, serve};
use crate::support::World;

/// Asserts that `script` prints the same in a grant as it does unconfined, and returns that.
#[track_caller]
fn same_as_unconfined(script: &str) -> String {
    let script = format!("export LC_ALL=C; exec 2>&1; {script}; echo end");
    let twin = World::new();
    let mut unconfined = twin.program("sh");
    unconfined.current_dir(&twin.root).args(["-c", &script]);
    let expected = String::from_utf8(unconfined.output().unwrap().stdout).unwrap();

    let world = World::new();
    world.write("script", &script);
    let reply = output(&mut serve(&world, &[]), "sh -c \"$(cat script)\"");

    assert!(
        reply.contains(&expected[..expected.len() - 1]),
        "{reply}\n\nis not\n\n{expected}"
    );
    expected
}

#[test]
fn calls_that_must_fail_give_the_kernels_errors() {
    let printed = same_as_unconfined(
        "mkdir d d/e; touch f; ln -s loop loop; ln -s missing dangling; ln -s d to_d
         cat f/ loop dangling f/x d/missing/..; tee d new/ dangling/ </dev/null
         mkdir f d/. dangling missing/x f/x; rmdir d f d/. d/e/.. to_d to_d/ missing
         unlink d; unlink f/; unlink to_d/; link d other; link f d; ln -sT x missing/
         mv -T d d/e/x; mv -T d/e d; mv -T f/ g; mkfifo f; truncate -s 1 d",
    );

    assert!(printed.contains("Too many levels of symbolic links"));
}

#[test]
fn links_are_followed_as_the_kernel_follows_them() {
    same_as_unconfined(
        "mkdir -p a/b; ln -s a/b short; ln -s ../made a/b/dangling; echo one >short/dangling
         cat a/made short/../made; echo two >'x (deleted)'; cat /dev/stdin <'x (deleted)'
         mkdir 'd (deleted)'; (cd 'd (deleted)'; echo three >f; cat f)
         mkdir gone; (cd gone; rmdir ../gone; touch f; cat ../a/made)",
    );
}

#[test]
fn proc_self_and_links_to_it_mean_the_caller() {
    let printed = same_as_unconfined(
        "ln -s /proc/self me; ln -s /dev/stdout out; cat /proc/self/comm me/comm
         echo piped | cat /dev/stdin; echo linked >out; echo kept >f; cat me/cwd/f
         exec 3<f; rm f; cat /dev/fd/3",
    );

    assert_eq!(printed, "cat\ncat\npiped\nlinked\nkept\nkept\nend\n");
}

#[test]
fn new_entries_follow_the_callers_umask() {
    let printed = same_as_unconfined(
        "umask 027; touch f; mkdir d; mkfifo p; umask 0; touch g; stat -c %a f d p g
         chmod 604 f; touch -d @1000 f; cp -p f h; stat -c '%a %Y' h",
    );

    assert_eq!(printed, "640\n750\n640\n666\n604 1000\nend\n");
}

#[test]
fn a_umask_holds_for_its_own_process_from_the_next_call_on() {
    let printed = same_as_unconfined(
        "umask 022; : >a; umask 077; : >b; (: >c; umask 0; : >d); : >e; umask 022; : >f
         stat -c %a a b c d e f",
    );

    assert_eq!(printed, "644\n600\n600\n666\n600\n644\nend\n");
}

#[test]
fn a_umask_holds_for_the_other_threads_too() {
    const UMASKS: [u32; 4] = [0o022, 0o077, 0, 0o027];
    if std::env::var_os("GRANTFS_TEST_INSIDE").is_some() {
        for umask in UMASKS {
            let set = move || rustix::process::umask(Mode::from_raw_mode(umask));
            std::thread::spawn(set).join().unwrap();
            std::fs::write(format!("{umask}"), "").unwrap();
        }
        return;
    }
    let world = World::new();
    let words = itself("calls::a_umask_holds_for_the_other_threads_too");
    let mut host = serve(&world, &["--command-read", &words[0]]);

    output(
        &mut host,
        &format!("GRANTFS_TEST_INSIDE=1 {}", words.join(" ")),
    );

    for umask in UMASKS {
        let made = std::fs::metadata(world.path(&format!("{umask}"))).unwrap();
        assert_eq!(made.mode() & 0o777, 0o666 & !umask);
    }
}

#[test]
fn either_end_of_a_fifo_waits_for_the_other() {
    let printed = same_as_unconfined(
        "mkfifo p; cat p & echo one >p; wait; echo two >p & cat p; wait
         cat p & : >p; wait; cat p & { rm p; echo three; } >p; wait",
    );

    assert_eq!(printed, "one\ntwo\nthree\nend\n");
}

#[test]
fn a_program_runs_as_soon_as_it_is_written() {
    same_as_unconfined("for i in $(seq 50); do cp /bin/true t$i && ./t$i; done");
}

#[test]
fn no_change_reaches_a_files_other_names() {
    let world = World::new();
    let other = World::new();
    let outside = other.path("file");
    std::fs::write(&outside, "old\n").unwrap();
    let names = ["appended", "replaced", "cut", "chmodded", "touched"];
    for name in names {
        std::fs::hard_link(&outside, world.path(name)).unwrap();
    }
    let before = std::fs::metadata(&outside).unwrap();

    output(
        &mut serve(&world, &[]),
        "echo new >>appended && echo new >replaced && truncate -s 1 cut && chmod 700 chmodded \
         && touch -c -d @1000 touched",
    );

    let after = std::fs::metadata(&outside).unwrap();
    assert_eq!(std::fs::read_to_string(&outside).unwrap(), "old\n");
    assert_eq!(
        (after.mode(), after.mtime()),
        (before.mode(), before.mtime())
    );
    let texts = names.map(|name| world.text(name));
    assert_eq!(texts, ["old\nnew\n", "new\n", "o", "old\n", "old\n"]);
    assert_eq!(world.mode("chmodded"), 0o700);
    assert_eq!(world.names("").len(), names.len());
}

#[test]
fn a_hard_linked_file_is_not_taken_from_its_writer() {
    let world = World::new();
    let path = world.write("log", "");
    std::fs::hard_link(&path, world.path("backup")).unwrap();
    let mut writer = std::fs::File::options().append(true).open(path).unwrap();

    let reply = output(&mut serve(&world, &[]), "tee -a log </dev/null || true");
    writer.write_all(b"later").unwrap();

    assert!(reply.contains("busy"), "{reply}");
    assert_eq!(world.text("log"), "later");
}

#[test]
fn a_descriptor_that_only_reads_changes_nothing() {
    let world = World::new();
    world.write("file", "old");
    world.chmod("file", 0o644);
    let mut host = world.serve(&["--read", ".", "--commands"]);
    assert!(output(&mut host, "cat /dev/fd/3 3<file").contains("old"));

    for change in ["echo new >", "chmod 600", "touch -d @1000", "truncate -s 0"] {
        let reply = run(
            &mut host,
            &format!("exec 3<file; {change} /dev/fd/3 || echo refused"),
        );
        assert!(reply.ok().contains("\nrefused"), "{change}");
    }

    assert_eq!(
        (world.text("file"), world.mode("file")),
        ("old".into(), 0o644)
    );
}

#[test]
fn nothing_becomes_setuid() {
    let world = World::new();
    world.write("written", "old");
    world.chmod("written", 0o4755);

    run(
        &mut serve(&world, &[]),
        "touch made; chmod 6755 made; : >>written",
    )
    .ok();

    assert_eq!(
        std::fs::metadata(world.path("made")).unwrap().mode() & 0o7777,
        0o755
    );
    assert_eq!(
        std::fs::metadata(world.path("written")).unwrap().mode() & 0o6000,
        0
    );
}

#[test]
fn a_hard_linked_files_holes_are_not_filled() {
    let world = World::new();
    let script = "echo first > a; truncate -s 32M a; echo middle >> a; truncate -s 64M a
                  ln a b; chmod 600 b";

    output(&mut serve(&world, &[]), script);

    let copy = std::fs::metadata(world.path("b")).unwrap();
    assert_eq!(copy.nlink(), 1);
    assert!(copy.blocks() * 512 < 8 << 20);
    assert!(world.bytes("a") == world.bytes("b"));
}
