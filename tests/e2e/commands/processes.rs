//! What tracing gives a tree: signals, job control, its own `/proc` and terminals, and an end.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::process::Command;

use rustix::process::Signal;
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
use serde_json::json;

use super::{output, run, serve, sleepers};
use crate::support::session::profile;
use crate::support::{Code, Process, World, eventually};

/// Revokes the grant of `path`, in the session that has it.
pub(super) fn revoke(world: &World, path: &str) {
    let status = world.cli(&["status", "--json"]).json();
    let sessions = status["sessions"].as_array().unwrap().iter();
    let mut grants = sessions.flat_map(|session| session["grants"].as_array().unwrap());
    let grant = grants.find(|grant| grant["path"] == path).unwrap();
    let id = grant["id"].as_str().unwrap();
    world.cli(&["revoke", id]).succeeds();
}

/// A line of shell that runs this test again, where `is_inside` holds.
pub(super) fn own_command(world: &World) -> String {
    let program = world.path("test-program");
    fs::copy(std::env::current_exe().unwrap(), &program).unwrap();
    let name = std::thread::current().name().unwrap().to_owned();
    format!("{INSIDE}=1 {program} --exact {name} --nocapture")
}

const INSIDE: &str = "GRANTFS_TEST_INSIDE";

pub(super) fn is_inside() -> bool {
    std::env::var_os(INSIDE).is_some()
}

#[test]
fn a_handled_signal_fails_no_call() {
    let world = World::new();
    world.write("file", "plain");
    let mut host = serve(&world, &[]);
    // A shell's handlers have no SA_RESTART.
    let script = r#"trap "seen=yes" USR1
        (while kill -USR1 $$; do n=0; while [ $n -lt 100 ]; do n=$((n+1)); done; done) &
        until [ $seen ]; do :; done
        n=0; while [ $n -lt 3000 ]; do n=$((n+1)); true <file; true >>made; done; kill $!; echo over"#;
    world.write("script", script);

    let reply = output(&mut host, "sh script");

    assert!(reply.starts_with("over"), "{reply}");
    assert!(!reply.contains("Interrupted"), "{reply}");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn an_ignored_signal_does_not_end_a_wait() {
    use rustix::event::epoll;
    if is_inside() {
        let script = "sleep 0.5; echo";
        let mut command = Command::new("sh");
        command
            .args(["-c", script])
            .stdout(std::process::Stdio::piped());
        let mut child = command.spawn().unwrap();
        // Its SIGCHLD comes to this thread.
        let mut brief = Command::new("sleep").arg("0.1").spawn().unwrap();
        let poller = epoll::create(epoll::CreateFlags::CLOEXEC).unwrap();
        let (pipe, data) = (child.stdout.take().unwrap(), epoll::EventData::new_u64(0));
        epoll::add(&poller, &pipe, data, epoll::EventFlags::IN).unwrap();
        let mut events = Vec::with_capacity(1);
        epoll::wait(&poller, rustix::buffer::spare_capacity(&mut events), None).unwrap();
        return assert!(child.wait().unwrap().success() && brief.wait().unwrap().success());
    }
    let world = World::new();
    let command = own_command(&world);

    assert!(output(&mut serve(&world, &[]), &command).contains("1 passed"));
}

#[test]
fn a_signal_reaches_a_call_that_waits() {
    let world = World::new();
    let mut host = serve(&world, &[]);

    let reply = output(
        &mut host,
        "mkfifo $TMPDIR/fifo; timeout 0.2 cat $TMPDIR/fifo; echo $?",
    );

    assert_eq!(reply, "124");
}

#[test]
fn a_process_stays_stopped_until_it_is_continued() {
    let world = World::new();
    let mut host = serve(&world, &[]);
    let command = "sh -c 'kill -STOP $$; echo second' & \
        until [[ $(</proc/$!/stat) == *') '[tT]* && $(</proc/$!/cmdline) == sh* ]] 2>/dev/null; do :; done; \
        sleep 0.3; echo first; kill -CONT $!; wait";

    assert!(output(&mut host, command).ends_with("first\nsecond"));
}

#[test]
fn ctrl_z_fg_and_a_resize_reach_the_host_and_the_session_goes_on_meanwhile() {
    let world = World::new();
    let private = world.mkdir("private");
    world.write("private/file", "canary");
    let host = r#"trap "stty size" WINCH; trap "echo continued; cat private/file; exit 7" CONT
        echo ready; while :; do read line; done"#;
    let mut terminal = world.terminal_shell(&format!(
        r#""$0" run . private -- sh -c '{host}'; echo suspended; read line; fg >/dev/null"#
    ));

    terminal
        .wait_for("ready")
        .resize(30, 100)
        .wait_for("30 100");
    terminal.press("\x1a").wait_for("suspended");
    revoke(&world, &private);
    assert!(!terminal.screen().contains("continued"));
    terminal.press("\n").wait_for("continued");

    assert!(!terminal.exits(7).contains("canary"));
}

#[test]
fn a_signal_to_run_reaches_the_hosts_handler() {
    let world = World::new();
    let script = "trap 'exit 9' TERM; sleep 600 & wait";
    let host = world.begin(&["run", "--", "sh", "-c", script]);
    sleepers(&host.process, 1);

    host.process.signal(Signal::TERM);

    assert_eq!(host.finish().code, Some(9));
}

#[test]
fn proc_shows_a_command_its_own_processes_and_no_others() {
    let world = World::new();
    let mut host = serve(&world, &[]);
    let stranger = std::process::id();
    fs::read(format!("/proc/{stranger}/cmdline")).unwrap();

    let own = "sleep 600 & until [ \"$(cat /proc/$!/comm)\" = sleep ]; do :; done; \
        cat /proc/self/comm /proc/thread-self/comm; cat /proc/[0-9]*/comm 2>/dev/null | sort -u";
    let names = output(&mut host, own);

    assert!(names.starts_with("cat\ncat\nbash\n"), "{names}");
    assert!(
        names.contains("sleep") && !names.contains("grantfs"),
        "{names}"
    );
    for closed in [
        format!("cat /proc/{stranger}/cmdline"),
        format!("cat /proc/{stranger}/task/{stranger}/status"),
        format!("ls /proc/{stranger}"),
        "cat /proc/$PPID/status".into(),
        "cat /proc/$PPID/fd/0".into(),
        "true </proc/$$/mem".into(),
        "cat /proc/self/net/unix".into(),
        "echo 500 >/proc/self/oom_score_adj".into(),
    ] {
        let reply = output(&mut host, &format!("! {closed}"));
        assert!(reply.contains("Permission denied"), "{closed}: {reply}");
    }
}

#[test]
fn a_command_sees_another_commands_name_but_not_its_environment() {
    let world = World::new();
    let mut host = serve(&world, &[]);
    let background = json!({"command": "sleep 600", "background": true});
    host.tool("run_command", background).ok();
    let pid = sleepers(&host.process, 1)[0].pid;

    assert_eq!(output(&mut host, &format!("cat /proc/{pid}/comm")), "sleep");
    output(&mut host, &format!("! cat /proc/{pid}/environ"));
}

#[test]
fn descriptors_open_by_name_with_no_more_access_than_they_have() {
    let world = World::new();
    let mut host = serve(&world, &[]);
    let command = "echo a >/dev/stderr; echo b | cat /dev/stdin >/dev/stdout; cat <(echo c); \
        head -c 2 /dev/zero /dev/urandom >/dev/null; echo d | tee >(cat >/dev/null)";
    let writes_to_its_input = "sleep 0.1 | sh -c 'echo x >/dev/stdin'";
    assert!(
        Command::new("sh")
            .args(["-c", writes_to_its_input])
            .status()
            .unwrap()
            .success()
    );

    assert_eq!(output(&mut host, command), "a\nb\nc\nd");
    output(&mut host, &format!("! {writes_to_its_input}"));
    output(&mut host, "! cat /dev/stdout");
}

#[test]
fn dev_stderr_leads_wherever_the_user_sent_the_hosts_output() {
    let world = World::new();
    let log = format!("{}/log", world.home);
    let args = ["run", "--", "sh", "-c", "echo text >>/dev/stderr"];

    assert!(world.cli(&args).stderr.contains("text"));
    let mut redirected = world.command_after(&format!("exec 2>{log}"), &args);
    world.run(&mut redirected).succeeds();
    assert!(world.text(&log).starts_with("text\n"));
    assert!(world.terminal(&args).exits(0).contains("text"));
}

/// Returns its controlling end, and the name of the other.
fn new_pty() -> (File, String) {
    let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    unlockpt(&master).unwrap();
    let name = ptsname(&master, Vec::new()).unwrap().into_string().unwrap();
    (master.into(), name)
}

fn open_terminal(name: &str) -> std::io::Result<File> {
    let mut options = File::options();
    options
        .read(true)
        .write(true)
        .custom_flags(libc::O_NOCTTY)
        .open(name)
}

#[test]
fn a_command_has_the_terminals_that_it_opens_and_no_others() {
    if is_inside() {
        let (mut master, name) = new_pty();
        let terminal = open_terminal(&name).unwrap();
        assert!(open_terminal("/dev/tty").is_err());
        rustix::process::setsid().unwrap();
        rustix::process::ioctl_tiocsctty(&terminal).unwrap();
        open_terminal("/dev/tty")
            .unwrap()
            .write_all(b"text")
            .unwrap();
        let mut shown = [0; 4];
        master.read_exact(&mut shown).unwrap();
        println!("it shows {}", String::from_utf8_lossy(&shown));
        // Closing it would hang us up.
        return std::mem::forget(master);
    }
    let world = World::new();
    let (_master, name) = new_pty();
    open_terminal(&name).unwrap();
    let command = own_command(&world);
    let mut host = serve(&world, &[]);

    let reply = output(&mut host, &format!("{command} && ! true <{name}"));

    assert!(reply.contains("it shows text"), "{reply}");
}

#[test]
fn a_revocation_kills_just_the_processes_that_hold_something_revoked() {
    let world = World::new();
    let private = world.mkdir("private");
    world.write("private/file", "canary");
    world.write("file", "plain");
    fs::copy("/bin/sleep", world.path("private/sleep")).unwrap();
    let script = "sleep 1 3<file 600 & sleep 2 600 3<private/file & sleep 3 600 3>>private/new & \
        (cd private; exec sleep 4 600) & (PATH=$PWD/private; exec sleep 5 600) & \
        while :; do wait; done";
    let host = world.begin(&["run", ".", "private", "--", "sh", "-c", script]);
    let sleepers = sleepers(&host.process, 5);
    let is_innocent = |process: &Process| {
        let words = fs::read(format!("/proc/{}/cmdline", process.pid)).unwrap();
        words.starts_with(b"sleep\x001\0")
    };
    let (innocent, holders): (Vec<_>, Vec<_>) = sleepers.into_iter().partition(is_innocent);

    revoke(&world, &private);

    assert!(!holders.iter().any(Process::is_running));
    assert!(innocent[0].is_running() && host.process.is_running());
}

#[test]
fn a_revocation_kills_just_the_processes_that_watch_something_revoked() {
    use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
    use std::os::unix::process::CommandExt;
    if is_inside() {
        let folder = std::env::var("FOLDER").unwrap();
        let watcher = inotify::init(CreateFlags::empty()).unwrap();
        inotify::add_watch(&watcher, &folder, WatchFlags::CREATE).unwrap();
        let mut sleep = Command::new("sleep");
        panic!("{}", sleep.arg("600").env("FOLDER", folder).exec());
    }
    let world = World::new();
    let private = world.mkdir("private");
    for folder in ["open", "private/deep", "moved"] {
        world.mkdir(folder);
    }
    let script = format!(
        "for folder in open private private/deep moved; do FOLDER=$folder {} & done; wait",
        own_command(&world)
    );
    let host = world.begin(&["run", ".", "private", "--", "sh", "-c", &script]);
    let mut sleepers = sleepers(&host.process, 4);
    world.rename("moved", "private/moved");

    revoke(&world, &private);

    sleepers.retain(Process::is_running);
    assert_eq!(sleepers.len(), 1);
    let variables = fs::read_to_string(format!("/proc/{}/environ", sleepers[0].pid)).unwrap();
    assert!(variables.contains("FOLDER=open"));
}

#[test]
fn a_revocation_kills_a_tree_with_a_descriptor_in_flight() {
    if is_inside() {
        let (ours, _theirs) = std::os::unix::net::UnixStream::pair().unwrap();
        let file = File::open("private/file").unwrap();
        let descriptors = [std::os::fd::AsFd::as_fd(&file)];
        let mut space = [std::mem::MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = rustix::net::SendAncillaryBuffer::new(&mut space);
        control.push(rustix::net::SendAncillaryMessage::ScmRights(&descriptors));
        let data = [std::io::IoSlice::new(b"x")];
        rustix::net::sendmsg(&ours, &data, &mut control, rustix::net::SendFlags::empty()).unwrap();
        drop(file);
        Command::new("sleep").arg("600").status().unwrap();
        return;
    }
    let world = World::new();
    let private = world.mkdir("private");
    world.write("private/file", "canary");
    let script = format!("sleep 600 & {}", own_command(&world));
    let host = world.begin(&["run", ".", "private", "--", "sh", "-c", &script]);
    let sleepers = sleepers(&host.process, 2);

    revoke(&world, &private);

    assert!(!sleepers.iter().any(Process::is_running));
    assert_eq!(host.finish().code, Some(137));
}

#[test]
fn a_tree_that_keeps_forking_is_killed_whole() {
    let world = World::new();
    world.write("again", "echo >>count; setsid sh again &");
    let mut host = serve(&world, &[]);
    let command = "sh again; sh again; until [ $(wc -l <count) -gt 100 ]; do :; done";

    output(&mut host, command);

    let count = world.text("count");
    output(&mut host, "sleep 0.2");
    assert_eq!(world.text("count"), count);
}

#[test]
fn threads_and_processes_count_towards_the_limit_only_while_they_live() {
    let world = World::new();
    let limit = profile(&world, "limits.command_processes = 10");
    let mut host = serve(&world, &["--profile", limit]);

    output(&mut host, "for n in $(seq 100); do (exec true); done");
    run(&mut host, "for n in $(seq 10); do sleep 600 & done; wait")
        .fails(Code::QuotaExceeded)
        .mentions("command_processes");

    sleepers(&host.process, 0);
}

/// Those of grantfs's processes that are left when a host or command has started.
fn our_processes(top: &Process) -> Vec<Process> {
    let is_ours = |process: &Process| {
        let name = fs::read(format!("/proc/{}/comm", process.pid)).unwrap_or_default();
        !matches!(&name[..], b"" | b"sh\n" | b"bash\n" | b"sleep\n")
    };
    top.family().into_iter().filter(is_ours).collect()
}

#[test]
fn no_descendant_is_left_whichever_of_our_processes_is_killed() {
    let script = "(setsid sleep 600 &); trap '' TERM HUP; sleep 600; true";
    for is_wrapped in [false, true] {
        for index in 0.. {
            let world = World::new();
            let mut command = match is_wrapped {
                true => world.command(&["run", "--", "sh", "-c", script]),
                false => world.command(&["serve", ".", "--no-sync", "--commands"]),
            };
            let mut host = crate::support::Peer::spawn(&mut command);
            if !is_wrapped {
                host = host.initialized();
                host.send_tool("run_command", json!({"command": script}));
            }
            let sleepers = sleepers(&host.process, 2);
            let ours = our_processes(&host.process);
            let Some(victim) = ours.get(index) else {
                assert!(index >= 3);
                break;
            };

            victim.kill();

            // A worker or a gate is replaced, and the session goes on until it is ended.
            if !sleepers[0].exits_within(std::time::Duration::from_millis(300)) {
                ours[0].end_with(Signal::KILL);
            }
            eventually("no process of the tree is left", || {
                !sleepers.iter().any(Process::is_running)
            });
        }
    }
}
