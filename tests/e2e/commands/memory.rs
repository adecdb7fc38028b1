//! `command_memory`: what counts, what counts only once, and what happens past it.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::process::Command;

use rustix::fs::{MemfdFlags, memfd_create};

use super::{output, run, serve, sleepers};
use crate::support::session::profile;
use crate::support::{Code, Peer, World};

const LIMIT: &str = "limits.command_memory = \"100MiB\"";
/// It keeps 40 MiB for as long as `sleep` does not read.
const HOG: &str = "dd if=/dev/zero bs=40M count=1 2>/dev/null | sleep";
const ROLE: &str = "GRANTFS_TEST_MEMORY";

fn limited(world: &World) -> Peer {
    serve(world, &["--profile", profile(world, LIMIT)])
}

#[track_caller]
fn is_killed(host: &mut Peer, command: &str) {
    run(host, command)
        .fails(Code::QuotaExceeded)
        .mentions("limits.command_memory");
    sleepers(&host.process, 0);
}

#[test]
fn processes_that_together_pass_the_limit_are_killed_and_the_session_goes_on() {
    let world = World::new();
    let mut host = limited(&world);
    let four = |seconds| format!("for n in 1 2 3 4; do {HOG} {seconds} & done; wait");
    output(&mut serve(&world, &[]), &four(1));

    is_killed(&mut host, &four(600));

    output(&mut host, &format!("{HOG} 1"));
}

#[test]
fn each_command_has_the_limit_to_itself() {
    let world = World::new();
    let mut host = limited(&world);
    let two = format!("{HOG} 600 & {HOG} 600");
    let arguments = serde_json::json!({"command": two, "background": true});
    host.tool("run_command", arguments).ok();
    sleepers(&host.process, 2);

    output(&mut host, &format!("{HOG} 1"));

    sleepers(&host.process, 2);
}

#[test]
fn a_wrapped_host_is_killed_with_the_reason() {
    let world = World::new();
    let script = format!("for n in 1 2 3 4; do {HOG} 600 & done; wait");
    let limit = profile(&world, LIMIT);

    let ran = world.cli(&["run", "--profile", limit, "--", "sh", "-c", &script]);

    ran.fails(1, "limits.command_memory");
}

#[test]
fn pages_that_forks_share_count_once() {
    let world = World::new();
    let command = "kept=$(head -c 10000000 /dev/zero | tr '\\0' x)
        for n in $(seq 40); do (sleep 2; :) & done; wait";

    output(&mut limited(&world), command);
}

#[test]
fn closed_files_in_shared_memory_count_for_the_command_that_made_them() {
    let world = World::new();
    let mut host = limited(&world);
    let folder = format!("/dev/shm/memory-test-{}", std::process::id());
    let fill = format!("for n in 1 2 3; do head -c 40M /dev/zero >{folder}/$n; done");

    is_killed(&mut host, &format!("mkdir {folder}; {fill}; sleep 600"));

    output(&mut host, &format!("sleep 0.3; rm -r {folder}"));
}

#[test]
fn memfds_and_shared_mappings_count_and_count_once() {
    if let Ok(role) = std::env::var(ROLE) {
        return hold(&role);
    }
    let world = World::new();
    let program = world.path("test-program");
    std::fs::copy(std::env::current_exe().unwrap(), &program).unwrap();
    let name = std::thread::current().name().unwrap().to_owned();
    let as_role = |role| format!("{ROLE}={role} {program} --exact {name}");
    let mut host = limited(&world);

    output(&mut host, &as_role("both"));
    is_killed(&mut host, &as_role("memfd"));
    is_killed(&mut host, &as_role("mapping"));
}

fn hold(role: &str) {
    // Without `CLOEXEC`, so that `sleep` holds it too.
    let mut memfd = File::from(memfd_create("held", MemfdFlags::empty()).unwrap());
    let mut fill = |bytes| io::copy(&mut io::repeat(1).take(bytes), &mut memfd).unwrap();
    let mut seconds = "600";
    match role {
        "memfd" => drop(fill(120 << 20)),
        "mapping" => touch_shared(-1, libc::MAP_ANONYMOUS, 120 << 20),
        _ => {
            fill(70 << 20);
            touch_shared(memfd.as_raw_fd(), 0, 70 << 20);
            seconds = "2";
        }
    }
    Command::new("sleep").arg(seconds).status().unwrap();
}

#[allow(unsafe_code)]
fn touch_shared(descriptor: i32, flags: i32, bytes: usize) {
    let rights = libc::PROT_READ | libc::PROT_WRITE;
    let flags = flags | libc::MAP_SHARED;
    // SAFETY: The mapping is new, and only its own bytes are written.
    unsafe {
        let start = libc::mmap(std::ptr::null_mut(), bytes, rights, flags, descriptor, 0);
        assert_ne!(start, libc::MAP_FAILED);
        start.cast::<u8>().write_bytes(1, bytes);
    }
}
