//! However a command ends, none of its processes is left, and what it did can be undone.

use rustix::process::Signal;
use serde_json::json;

use super::{output, run, serve, sleepers};
use crate::support::session::{profile, session_id};
use crate::support::{Code, Peer, Process, World, assert_memory_bounded};

const STUBBORN: &str = "echo x >file; echo started; (setsid sleep 600 &); trap '' TERM; sleep 600";

fn start(world: &World, timeout: u64) -> (Peer, u64, Vec<Process>) {
    let mut host = serve(world, &[]);
    let call = host.send_tool(
        "run_command",
        json!({"command": STUBBORN, "timeout": timeout}),
    );
    let sleepers = sleepers(&host.process, 2);
    (host, call, sleepers)
}

#[track_caller]
fn assert_over(world: &World, processes: &[Process]) {
    assert!(!processes.iter().any(Process::is_running));
    assert_eq!(world.text("file"), "x\n");
    world.cli(&["undo"]).succeeds();
    assert!(!world.exists("file"));
}

#[test]
fn the_time_limit_gives_the_output_so_far() {
    let world = World::new();
    let (mut host, call, sleepers) = start(&world, 3);

    host.outcome(call)
        .fails(Code::Timeout)
        .mentions("started")
        .mentions(&format!("{}-c1", session_id(&world, &host)));

    assert_over(&world, &sleepers);
    assert_eq!(output(&mut host, "ls"), "");
}

#[test]
fn a_cancellation_kills_it_and_the_session_goes_on() {
    let world = World::new();
    let (mut host, call, sleepers) = start(&world, 600);

    host.notify("notifications/cancelled", json!({"requestId": call}));

    sleepers.iter().for_each(Process::wait_for_exit);
    assert_eq!(output(&mut host, "ls"), "file");
    assert_over(&world, &sleepers);
}

#[test]
fn it_is_dead_when_revoke_or_disconnect_returns() {
    for suffix in ["-g1", ""] {
        let world = World::new();
        let (mut host, call, sleepers) = start(&world, 600);
        let verb = if suffix.is_empty() {
            "disconnect"
        } else {
            "revoke"
        };

        world
            .cli(&[verb, &format!("{}{suffix}", session_id(&world, &host))])
            .succeeds();

        assert_over(&world, &sleepers);
        if verb == "revoke" {
            let failure = host.outcome(call).denied();
            assert!(!failure.mentions("-c1").message.contains("\nstarted"));
        }
    }
}

#[test]
fn nothing_outlives_a_killed_session_or_one_whose_host_has_gone() {
    for is_killed in [true, false] {
        let world = World::new();
        let (mut host, ..) = start(&world, 600);
        let family = host.process.family();

        match is_killed {
            true => host.process.signal(Signal::KILL),
            false => assert!(host.finish().success()),
        }

        family.iter().for_each(Process::wait_for_exit);
        assert_over(&world, &family);
    }
}

#[test]
fn a_dead_supervisor_leaves_a_change_that_can_be_undone_and_the_other_tools() {
    let world = World::new();
    let (mut host, call, sleepers) = start(&world, 600);
    let tracer = sleepers[0].status("TracerPid");
    let mut family = host.process.family().into_iter();
    let supervisor = family.find(|it| it.pid.to_string() == tracer.trim());

    supervisor.expect("the tracer is in the session").kill();

    host.outcome(call).fails(Code::IoError).mentions("-c1");
    sleepers.iter().for_each(Process::wait_for_exit);
    run(&mut host, "true")
        .fails(Code::IoError)
        .mentions("restart");
    let listed = host.tool("list_changes", json!({})).ok();
    assert!(listed.contains("-c1"), "{listed}");
    host.tool("undo_change", json!({})).ok();
    assert!(!world.exists("file"));
}

#[test]
fn what_a_finished_command_left_running_is_killed() {
    let world = World::new();
    let mut host = serve(&world, &[]);

    let pid = output(&mut host, "setsid sleep 600 & echo $!");

    assert!(!std::path::Path::new(&format!("/proc/{pid}")).exists());
    assert!(
        run(&mut host, "sleep 600 & kill $!; wait $!")
            .ok()
            .starts_with("Exit code 143")
    );
}

#[test]
fn endless_output_keeps_its_start_and_end_in_bounded_memory() {
    let world = World::new();
    let mut host = serve(&world, &["--max-output", "4000"]);

    let reply = output(
        &mut host,
        r"printf 'first\n'; yes | head -c 200000000; echo last",
    );

    assert!(
        reply.starts_with("first\ny\n") && reply.ends_with("y\nlast"),
        "{reply}"
    );
    assert!(reply.len() <= 4000 && reply.contains("[19999"), "{reply}");
    assert_memory_bounded(&host.process);
}

#[test]
fn a_long_command_reports_progress_and_holds_up_no_other_call() {
    let world = World::new();
    let mut host = serve(&world, &[]);
    let arguments = json!({"command": "sleep 600"});

    host.send(
        "tools/call",
        json!({"name": "run_command", "arguments": arguments, "_meta": {"progressToken": 7}}),
    );

    assert_eq!(
        host.notification("notifications/progress")["progressToken"],
        7
    );
    host.write_file("file", "x").ok();
}

#[test]
fn the_number_of_processes_is_bounded() {
    let world = World::new();
    let mut host = serve(
        &world,
        &[
            "--profile",
            profile(&world, "limits.command_processes = 30"),
        ],
    );

    run(&mut host, "for n in $(seq 50); do sleep 600 & done; wait")
        .fails(Code::QuotaExceeded)
        .mentions("command_processes");

    sleepers(&host.process, 0);
    output(&mut host, "true");
}
