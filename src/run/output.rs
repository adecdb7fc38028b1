//! Keeps the start and the end of what a command prints.

use std::collections::VecDeque;
use std::io::{PipeReader, Read};

use crate::wire::command::Output;

pub struct Capture {
    pub pipe: PipeReader,
    kept_bytes: usize,
    start: Vec<u8>,
    end: VecDeque<u8>,
    omitted_bytes: u64,
}

impl Capture {
    pub fn new(pipe: PipeReader, kept_bytes: usize) -> Capture {
        Capture {
            pipe,
            kept_bytes,
            start: Vec::new(),
            end: VecDeque::new(),
            omitted_bytes: 0,
        }
    }

    /// What has been read since the last call, as a terminal would show it. Its `advice` is empty.
    pub fn take(&mut self) -> crate::wire::supervisor::Output {
        todo!()
    }

    /// False at the pipe's end.
    pub fn read(&mut self) -> bool {
        let mut buffer = [0; 64 * 1024];
        let length = self.pipe.read(&mut buffer).unwrap_or(0);
        let (start, end) =
            buffer[..length].split_at(length.min(self.kept_bytes - self.start.len()));
        self.start.extend(start);
        self.end.extend(end);
        let excess = self.end.len().saturating_sub(self.kept_bytes);
        self.end.drain(..excess);
        self.omitted_bytes += excess as u64;
        length > 0
    }

    /// Call it once every writer is dead. The mirror's path becomes the real one, which is what
    /// the other tools take.
    pub fn finish(mut self, mirror: &[u8], real: &[u8]) -> Output {
        while self.read() {}
        if self.omitted_bytes == 0 {
            self.start.extend(self.end.drain(..));
        }
        let respelled = |text: Vec<u8>| {
            let mut from = 0;
            let mut parts = Vec::new();
            for at in memchr::memmem::find_iter(&text, mirror).chain([text.len()]) {
                parts.push(&text[from..at]);
                from = at + mirror.len();
            }
            parts.join(real).into()
        };
        Output {
            start: respelled(self.start),
            omitted_bytes: self.omitted_bytes,
            end: respelled(self.end.into()),
        }
    }
}
