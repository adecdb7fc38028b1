//! Lines to and from a child, with deadlines.
//!
//! There are no threads: nothing is read unless the test is waiting for something, so a test that does not
//! ask is a peer that has stopped reading, and the benchmark measures no extra wake-ups.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::mem;
use std::process::{Child, ChildStdin, ChildStdout};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{ioctl_fionbio, ioctl_fionread, retry_on_intr};

use super::DEADLINE;

pub struct Pipe {
    input: Option<ChildStdin>,
    output: BufReader<ChildStdout>,
    partial: Vec<u8>,
    lines: VecDeque<String>,
    ended: bool,
}

impl Pipe {
    pub fn new(child: &mut Child) -> Self {
        let input = child.stdin.take().unwrap();
        let output = child.stdout.take().unwrap();
        ioctl_fionbio(&input, true).unwrap();
        ioctl_fionbio(&output, true).unwrap();
        Self {
            input: Some(input),
            output: BufReader::with_capacity(1 << 16, output),
            partial: Vec::new(),
            lines: VecDeque::new(),
            ended: false,
        }
    }

    #[track_caller]
    pub fn write(&mut self, mut bytes: &[u8]) {
        let deadline = Instant::now() + DEADLINE;
        while !bytes.is_empty() {
            match self
                .input
                .as_ref()
                .expect("the input is closed")
                .write(bytes)
            {
                Ok(written) => bytes = &bytes[written..],
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.wait_for_room(deadline),
                Err(error) => panic!("grantfs stopped taking input: {error}"),
            }
        }
    }

    /// Reads meanwhile, because the child may be waiting for us to do so.
    #[track_caller]
    fn wait_for_room(&mut self, deadline: Instant) {
        assert!(
            Instant::now() < deadline,
            "grantfs is not reading its input"
        );
        let input = PollFd::new(self.input.as_ref().unwrap(), PollFlags::OUT);
        let output = PollFd::new(self.output.get_ref(), PollFlags::IN);
        wait_for_any(
            &mut [input, output],
            deadline.saturating_duration_since(Instant::now()),
        );
        self.read_available();
    }

    /// The next line without its newline, or `None` at the end of the output.
    #[track_caller]
    pub fn read_line(&mut self, deadline: Instant) -> Option<String> {
        while self.lines.is_empty() && !self.ended {
            assert!(
                Instant::now() < deadline,
                "gave up waiting for a message from grantfs"
            );
            if self.output.buffer().is_empty() {
                let output = PollFd::new(self.output.get_ref(), PollFlags::IN);
                wait_for_any(
                    &mut [output],
                    deadline.saturating_duration_since(Instant::now()),
                );
            }
            self.read_available();
        }
        self.lines.pop_front()
    }

    /// Whether the child has written something that has not been read.
    pub fn has_unread(&self) -> bool {
        ioctl_fionread(self.output.get_ref()).unwrap() > 0
    }

    /// Exactly what the child has written by now and nobody has taken. It may end in the middle of a line.
    pub fn take_written(&mut self) -> String {
        let in_pipe = ioctl_fionread(self.output.get_ref()).unwrap() as usize;
        let mut unread = vec![0; self.output.buffer().len() + in_pipe];
        self.output.read_exact(&mut unread).unwrap();
        unread.splice(..0, mem::take(&mut self.partial));
        self.lines
            .drain(..)
            .map(|line| line + "\n")
            .collect::<String>()
            + &String::from_utf8_lossy(&unread)
    }

    fn read_available(&mut self) {
        match self.output.read_until(b'\n', &mut self.partial) {
            Ok(_) if self.partial.ends_with(b"\n") => {
                self.partial.pop();
                let line =
                    String::from_utf8(mem::take(&mut self.partial)).expect("stdout is UTF-8");
                self.lines.push_back(line);
            }
            Ok(_) => self.ended = true,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => panic!("cannot read from grantfs: {error}"),
        }
    }

    pub fn close_input(&mut self) {
        self.input = None;
    }
}

/// Whether one of the descriptors became ready in time.
pub fn wait_for_any(descriptors: &mut [PollFd], timeout: Duration) -> bool {
    let timeout = Timespec::try_from(timeout).unwrap();
    retry_on_intr(|| poll(descriptors, Some(&timeout))).unwrap() > 0
}
