//! Holds a session at a system call, so that a test can act at exactly that moment.

#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// The renames of a session, each of which waits until it is let go.
pub struct Renames(OwnedFd);

fn instruction(code: u32, k: u32, jf: u8) -> libc::sock_filter {
    let code = code as u16;
    libc::sock_filter { code, jt: 0, jf, k }
}

impl Renames {
    /// Those with flags, in the processes that `start` starts.
    pub fn of<T: Send>(start: impl FnOnce() -> T + Send) -> (T, Renames) {
        use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W};
        let flags = std::mem::offset_of!(libc::seccomp_data, args) as u32 + 4 * 8;
        let filtered = || {
            let mut filter = [
                instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0),
                instruction(BPF_JMP | BPF_JEQ, libc::SYS_renameat2 as u32, 3),
                instruction(BPF_LD | BPF_W | BPF_ABS, flags, 0),
                instruction(BPF_JMP | BPF_JSET, u32::MAX, 1),
                instruction(BPF_RET, libc::SECCOMP_RET_USER_NOTIF, 0),
                instruction(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
            ];
            let program = libc::sock_fprog {
                len: filter.len() as u16,
                filter: filter.as_mut_ptr(),
            };
            rustix::thread::set_no_new_privs(true).unwrap();
            // SAFETY: the program outlives the call, which returns a new descriptor.
            let listener = unsafe {
                let fd = libc::syscall(
                    libc::SYS_seccomp,
                    libc::SECCOMP_SET_MODE_FILTER,
                    libc::SECCOMP_FILTER_FLAG_NEW_LISTENER,
                    &program,
                );
                assert!(fd >= 0);
                OwnedFd::from_raw_fd(fd as i32)
            };
            (start(), Renames(listener))
        };
        std::thread::scope(|scope| scope.spawn(filtered).join().unwrap())
    }

    /// Runs `work`, and one of `acts` just before each of the first renames that it causes.
    pub fn during<T: Send>(&self, acts: &[&dyn Fn()], work: impl FnOnce() -> T + Send) -> T {
        let mut acts = acts.iter();
        let result = std::thread::scope(|scope| {
            let work = scope.spawn(work);
            let moment = Timespec {
                tv_sec: 0,
                tv_nsec: 5_000_000,
            };
            while !work.is_finished() {
                let mut waiting = [PollFd::new(&self.0, PollFlags::IN)];
                let _ = poll(&mut waiting, Some(&moment));
                if waiting[0].revents().contains(PollFlags::IN) {
                    if let Some(act) = acts.next() {
                        act();
                    }
                    self.let_go();
                }
            }
            work.join().unwrap()
        });
        assert_eq!(acts.len(), 0, "there were too few renames");
        result
    }

    fn let_go(&self) {
        // SAFETY: both structs hold only integers, and are the ones that these requests take.
        unsafe {
            let mut call: libc::seccomp_notif = std::mem::zeroed();
            libc::ioctl(
                self.0.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_RECV,
                &mut call,
            );
            let mut answer: libc::seccomp_notif_resp = std::mem::zeroed();
            answer.id = call.id;
            answer.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
            libc::ioctl(
                self.0.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_SEND,
                &mut answer,
            );
        }
    }
}
