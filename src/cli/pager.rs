//! Prints a diff: on a terminal in colour and through a pager, elsewhere as plain text.

use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::process::{Child, Command, Stdio};

use nix::sys::signal::Signal::{SIGINT, SIGQUIT};

use super::Stop;
use super::output::allows_colour;
use crate::util::escape::Escaped;

/// What a shell exits with when it cannot run a command.
const NOT_RUN: [Option<i32>; 2] = [Some(126), Some(127)];

pub struct Pager {
    out: BufWriter<Box<dyn Write>>,
    child: Option<Child>,
    pub is_terminal: bool,
    has_colour: bool,
    failure: Option<io::Error>,
}

/// One line of a diff, safe to show.
pub fn shown(line: impl AsRef<[u8]>) -> String {
    let parts = line.as_ref().split(|byte| *byte == b'\t');
    Vec::from_iter(parts.map(|part| Escaped(part).to_string())).join("    ")
}

fn start_pager() -> Option<Child> {
    let mut command = match std::env::var_os("PAGER") {
        Some(pager) if pager.is_empty() => return None,
        Some(pager) => {
            let mut shell = Command::new("/bin/sh");
            shell.arg("-c").arg(pager);
            // Without R, `PAGER=less` would spell out the colours.
            shell.env("LESS", std::env::var_os("LESS").unwrap_or("FRX".into()));
            shell
        }
        None => {
            let mut less = Command::new("less");
            less.arg("-FRX");
            less
        }
    };
    let child = command.stdin(Stdio::piped()).spawn().ok()?;
    // These keys are the pager's. Leaving before it would give the terminal to two programs.
    let _ = crate::sandbox::process::ignore_signals(&[SIGINT, SIGQUIT]);
    Some(child)
}

impl Pager {
    pub fn start() -> Pager {
        let is_terminal = io::stdout().is_terminal();
        let mut child = is_terminal.then(start_pager).flatten();
        let out: Box<dyn Write> = match child.as_mut().and_then(|child| child.stdin.take()) {
            Some(input) => Box::new(input),
            None => Box::new(io::stdout()),
        };
        Pager {
            out: BufWriter::with_capacity(64 * 1024, out),
            child,
            is_terminal,
            has_colour: is_terminal && allows_colour(),
            failure: None,
        }
    }

    /// Prints an escaped line. False once nothing more can be printed.
    pub fn print(&mut self, line: &str) -> bool {
        let colour = match line.bytes().next().filter(|_| self.has_colour) {
            Some(b'+') => Some(32),
            Some(b'-') => Some(31),
            Some(b'@') => Some(36),
            Some(b'd') if line.starts_with("diff --git ") => Some(1),
            _ => None,
        };
        match colour {
            Some(colour) => self.write_line(format!("\x1b[{colour}m{line}\x1b[m").as_bytes()),
            None => self.write_line(line.as_bytes()),
        }
        self.is_open()
    }

    /// Prints a line of a patch: for a program as it is, and on a terminal escaped.
    pub fn print_exact(&mut self, line: impl AsRef<[u8]>) {
        if self.is_terminal {
            self.print(&shown(line));
        } else {
            self.write_line(line.as_ref());
        }
    }

    fn write_line(&mut self, line: &[u8]) {
        if self.is_open() {
            let written = self.out.write_all(line);
            self.failure = written.and_then(|()| self.out.write_all(b"\n")).err();
        }
    }

    pub fn is_open(&self) -> bool {
        self.failure.is_none()
    }

    /// Waits for the pager. A closed pipe, as when the user leaves it early, is no error.
    pub fn finish(mut self) -> Result<(), Stop> {
        let failure = self.failure.or_else(|| self.out.flush().err());
        drop(self.out);
        let status = self.child.and_then(|mut child| child.wait().ok());
        if status.is_some_and(|status| NOT_RUN.contains(&status.code())) {
            return Err(Stop::Failed(
                "cannot run the pager; correct PAGER, or set it to nothing".into(),
            ));
        }
        match failure.filter(|error| error.kind() != ErrorKind::BrokenPipe) {
            Some(error) => Err(Stop::Failed(format!("cannot write the output: {error}"))),
            None => Ok(()),
        }
    }
}
