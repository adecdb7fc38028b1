//! A real coordinator whose worker is the fuzzer. Whatever the worker answers, the tool call must end with
//! a JSON reply of bounded size.
//!
//! The input is a byte that chooses the tool, then answers, each a length byte and a postcard body.
#![no_main]

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::sync::{LazyLock, Mutex};
use std::thread;

use grantfs::testing::{
    Dirs, FromSpawner, FromWorker, HEADER_BYTES, Identity, Opened, Ops, PolicyBuilder, Profile,
    ToSpawner, ToWorker, WorkerError, decode, encode, frame_length, receive, send, socket_pair,
};
use grantfs_fuzz::{Peer, UNTHROTTLED, scratch, tool_call};
use rustix::net::{RecvFlags, SocketType};

static ANSWERS: Mutex<VecDeque<Vec<u8>>> = Mutex::new(VecDeque::new());
static HOST: LazyLock<Mutex<Peer<UnixStream, UnixStream>>> = LazyLock::new(start);

fn hostile_worker(mut socket: UnixStream) -> std::io::Result<()> {
    socket.write_all(&encode(&FromWorker::Ready(Ok(()))))?;
    loop {
        let mut header = [0; HEADER_BYTES];
        socket.read_exact(&mut header)?;
        let mut body = vec![0; frame_length(&header).unwrap()];
        socket.read_exact(&mut body)?;
        let Some(ToWorker::Request(id, ..)) = decode(&body) else {
            continue;
        };
        let answer = ANSWERS.lock().unwrap().pop_front();
        // A body that is no reply is sent as a frame of its own, and the request is answered after it.
        let result = answer.as_deref().and_then(decode);
        if let Some(raw) = answer.filter(|_| result.is_none()) {
            socket.write_all(&[&(raw.len() as u32).to_le_bytes()[..], &raw].concat())?;
        }
        socket.write_all(&encode(&FromWorker::Done(
            id,
            result.unwrap_or(Err(WorkerError::Cancelled)),
        )))?;
    }
}

fn spawner(socket: &OwnedFd, identity: Identity) -> std::io::Result<()> {
    loop {
        match receive(socket, RecvFlags::empty())?.0 {
            ToSpawner::Open { .. } => {
                let opened = Opened {
                    handle: 1,
                    is_folder: true,
                    exists: true,
                    identity,
                };
                send(socket, &FromSpawner::Opened(opened), &[])?;
            }
            ToSpawner::Spawn { .. } => {
                let (ours, theirs) = UnixStream::pair()?;
                thread::spawn(|| hostile_worker(ours));
                // Always readable, like the pidfd of a process that has exited.
                let pidfd = rustix::event::eventfd(1, rustix::event::EventfdFlags::empty())?;
                send(
                    socket,
                    &FromSpawner::Spawned(0, None),
                    &[theirs.as_fd(), pidfd.as_fd()],
                )?;
            }
            ToSpawner::Close(_) | ToSpawner::Reap(_) => {
                send(socket, &FromSpawner::Reaped(None), &[])?
            }
        }
    }
}

fn start() -> Mutex<Peer<UnixStream, UnixStream>> {
    let base = scratch();
    let dirs = Dirs {
        home: None,
        state: base.join("state"),
        config: base.join("config"),
        runtime: Vec::new(),
    };
    let mut builder = PolicyBuilder {
        allow: vec![(base.join("project"), Ops::ALL)],
        ..PolicyBuilder::default()
    };
    Profile::parse(UNTHROTTLED.as_bytes(), "", &[])
        .unwrap()
        .apply(&mut builder);
    let (policy, folder) = (
        builder.build(&dirs, &[]).unwrap(),
        base.join("project").metadata().unwrap(),
    );

    let (ours, theirs) = socket_pair(SocketType::SEQPACKET).unwrap();
    thread::spawn(move || {
        spawner(
            &ours,
            Identity {
                device: folder.dev(),
                inode: folder.ino(),
            },
        )
    });
    let (host, peer) = UnixStream::pair().unwrap();
    thread::spawn(move || {
        grantfs::testing::run_coordinator(
            policy,
            &dirs,
            (theirs, peer.into()),
            grantfs::testing::serve,
        )
        .unwrap()
    });
    Mutex::new(Peer::new(host.try_clone().unwrap(), host))
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((choice, mut rest)) = input.split_first() else {
        return;
    };
    let mut answers = VecDeque::new();
    while let Some((answer, after)) = rest
        .split_first()
        .and_then(|(length, rest)| rest.split_at_checked(usize::from(*length)))
    {
        answers.push_back(answer.to_vec());
        rest = after;
    }
    *ANSWERS.lock().unwrap() = answers;
    let (tool, arguments) = tool_call(*choice, "a/b", "c");
    assert!(HOST.lock().unwrap().tool(tool, &arguments).len() < 10 << 20);
});
