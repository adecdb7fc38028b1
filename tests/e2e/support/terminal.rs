//! A command on a pseudo-terminal of 80 by 24.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};
use std::thread;

use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use super::{World, eventually};

pub struct Terminal {
    child: Child,
    keyboard: File,
    /// All that was written to it, and what that shows now.
    output: Arc<Mutex<(Vec<u8>, vt100::Parser)>>,
    reader: Option<thread::JoinHandle<()>>,
}

impl World {
    /// Starts `grantfs ARGS` with a controlling terminal of its own, and no pager.
    pub fn terminal(&self, args: &[&str]) -> Terminal {
        self.terminal_answering(b"\x1b[1;1R", args)
    }

    /// The same, with this answer to a program that asks where the cursor is.
    pub fn terminal_answering(&self, answer: &'static [u8], args: &[&str]) -> Terminal {
        self.terminal_through(&[], answer, args)
    }

    /// Starts a shell with job control, in whose `script` grantfs is `$0`.
    pub fn terminal_shell(&self, script: &str) -> Terminal {
        self.terminal_through(&["sh", "-mc", script], b"", &[])
    }

    fn terminal_through(&self, starter: &[&str], answer: &'static [u8], args: &[&str]) -> Terminal {
        let mut command = self.program("setsid");
        command
            // A shell's background job inherits an ignored SIGINT.
            .args(["--ctty", "env", "--default-signal=INT,TSTP"])
            .args(starter)
            .arg(self.command(&[]).get_program())
            .args(args);
        command.env("TERM", "xterm").env("PAGER", "");
        Terminal::start(command, answer)
    }
}

fn set_size(terminal: &File, rows: u16, columns: u16) {
    let size = Winsize {
        ws_row: rows,
        ws_col: columns,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    tcsetwinsize(terminal, size).unwrap();
}

impl Terminal {
    fn start(mut command: Command, answer: &'static [u8]) -> Terminal {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let keyboard = File::from(openpt(flags).unwrap());
        unlockpt(&keyboard).unwrap();
        set_size(&keyboard, 24, 80);
        let end = || ioctl_tiocgptpeer(&keyboard, flags).unwrap();
        let child = command
            .stdin(end())
            .stdout(end())
            .stderr(end())
            .spawn()
            .unwrap();
        let output = Arc::new(Mutex::new((Vec::new(), vt100::Parser::new(24, 80, 0))));
        let (mut screen, shared) = (keyboard.try_clone().unwrap(), Arc::clone(&output));
        let reader = thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(length @ 1..) = screen.read(&mut bytes) {
                let (all, parser) = &mut *shared.lock().unwrap();
                all.extend(&bytes[..length]);
                parser.process(&bytes[..length]);
                if all.ends_with(b"\x1b[6n") {
                    screen.write_all(answer).unwrap();
                }
            }
        });
        Terminal {
            child,
            keyboard,
            output,
            reader: Some(reader),
        }
    }

    pub fn screen(&self) -> String {
        self.output.lock().unwrap().1.screen().contents()
    }

    #[track_caller]
    pub fn wait_for(&mut self, text: &str) -> &mut Terminal {
        eventually(&format!("the screen shows {text:?}"), || {
            self.screen().contains(text)
        });
        self
    }

    pub fn press(&mut self, keys: &str) -> &mut Terminal {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    pub fn resize(&mut self, rows: u16, columns: u16) -> &mut Terminal {
        set_size(&self.keyboard, rows, columns);
        self
    }

    pub fn signal(&mut self, signal: Signal) -> &mut Terminal {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        self
    }

    /// Whether typed text is shown and read by the line, as a shell's user expects.
    pub fn is_usable(&self) -> bool {
        let modes = tcgetattr(&self.keyboard).unwrap().local_modes;
        let output = self.output.lock().unwrap();
        let screen = output.1.screen();
        modes.contains(LocalModes::ECHO | LocalModes::ICANON)
            && screen.mouse_protocol_mode() == vt100::MouseProtocolMode::None
            && !(screen.alternate_screen() || screen.hide_cursor() || screen.bracketed_paste())
    }

    /// Waits for the command to exit with `code`, and returns all that it wrote.
    #[track_caller]
    pub fn exits(&mut self, code: i32) -> String {
        eventually("the command exits", || {
            self.child.try_wait().unwrap().is_some()
        });
        self.reader.take().unwrap().join().unwrap();
        assert_eq!(
            self.child.wait().unwrap().code(),
            Some(code),
            "{}",
            self.screen()
        );
        String::from_utf8_lossy(&self.output.lock().unwrap().0).into()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if thread::panicking() {
            println!("{}", self.screen());
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
