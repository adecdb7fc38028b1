//! A scratch machine: a project to grant, a canary outside it, and a private home.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;
use std::thread;

use rustix::fs::{CWD, FileType, FlockOperation, Mode, flock, mknodat};
use tempfile::TempDir;

use super::Peer;

const CANARY: &str = "outside every grant";

/// The binary under test. `GRANTFS` names another, such as a release build.
fn grantfs() -> String {
    let path = std::env::var("GRANTFS").unwrap_or_else(|_| env!("CARGO_BIN_EXE_grantfs").into());
    fs::canonicalize(path)
        .expect("GRANTFS is the path of a binary")
        .to_str()
        .unwrap()
        .to_owned()
}

/// Paths are strings, as they are on the wire. Methods take them absolute, or relative to `root`.
pub struct World {
    /// An empty folder named `project`, and the working directory of every command.
    pub root: String,
    /// A folder beside the root that no test grants. It must be unchanged when the world is dropped.
    pub outside: String,
    /// The only file in `outside`.
    pub canary: String,
    pub home: String,
    pub state: String,
    pub runtime: String,
    base: String,
    _scratch: TempDir,
}

impl World {
    pub fn new() -> Self {
        let scratch = TempDir::with_prefix("e2e-").unwrap();
        let base = scratch
            .path()
            .canonicalize()
            .unwrap()
            .to_str()
            .unwrap()
            .to_owned();
        let world = Self {
            root: format!("{base}/project"),
            outside: format!("{base}/outside"),
            canary: format!("{base}/outside/canary.txt"),
            home: format!("{base}/home"),
            state: format!("{base}/state"),
            runtime: format!("{base}/run"),
            base,
            _scratch: scratch,
        };
        for folder in [&world.root, &world.home, &world.state, &world.runtime] {
            world.mkdir(folder);
            world.chmod(folder, 0o700);
        }
        world.write(&world.canary, CANARY);
        world
    }

    pub fn path(&self, path: &str) -> String {
        Path::new(&self.root)
            .join(path)
            .to_str()
            .unwrap()
            .to_owned()
    }

    /// Makes a folder beside the root, for a second grant.
    pub fn sibling(&self, name: &str) -> String {
        self.mkdir(&format!("{}/{name}", self.base))
    }

    pub fn mkdir(&self, path: &str) -> String {
        let path = self.path(path);
        fs::create_dir_all(&path).unwrap();
        path
    }

    /// Writes a file in place, making its parents, and returns its absolute path.
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.path(path);
        fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// Saves as most editors do: a new file takes the old one's name.
    pub fn save_by_rename(&self, path: &str, content: &str) {
        let draft = self.write(&format!("{path}.draft"), content);
        self.rename(&draft, path);
    }

    pub fn rename(&self, old: &str, new: &str) {
        fs::rename(self.path(old), self.path(new)).unwrap();
    }

    pub fn remove(&self, path: &str) {
        fs::remove_file(self.path(path)).unwrap();
    }

    /// The arguments are in the order of `ln -s`.
    pub fn symlink(&self, target: &str, link: &str) -> String {
        let link = self.path(link);
        symlink(target, &link).unwrap();
        link
    }

    pub fn mkfifo(&self, path: &str) {
        mknodat(
            CWD,
            self.path(path),
            FileType::Fifo,
            Mode::RUSR | Mode::WUSR,
            0,
        )
        .unwrap();
    }

    pub fn chmod(&self, path: &str, mode: u32) {
        fs::set_permissions(self.path(path), Permissions::from_mode(mode)).unwrap();
    }

    #[track_caller]
    pub fn mode(&self, path: &str) -> u32 {
        fs::metadata(self.path(path)).unwrap().permissions().mode() & 0o7777
    }

    #[track_caller]
    pub fn bytes(&self, path: &str) -> Vec<u8> {
        fs::read(self.path(path)).unwrap()
    }

    #[track_caller]
    pub fn text(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    /// True for a dangling link too.
    pub fn exists(&self, path: &str) -> bool {
        fs::symlink_metadata(self.path(path)).is_ok()
    }

    /// What is really in a folder, sorted.
    #[track_caller]
    pub fn names(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).unwrap();
        let mut names: Vec<_> = entries
            .map(|entry| entry.unwrap().file_name().display().to_string())
            .collect();
        names.sort();
        names
    }

    /// Takes `flock` as another program would; `None` when somebody else has it.
    pub fn try_flock(&self, path: &str, operation: FlockOperation) -> Option<Flock> {
        let file = File::open(self.path(path)).unwrap();
        flock(&file, operation).ok().map(|()| Flock(file))
    }

    pub fn is_locked(&self, path: &str) -> bool {
        self.try_flock(path, FlockOperation::NonBlockingLockExclusive)
            .is_none()
    }

    /// `grantfs ARGS`, with nothing of the developer's environment.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.program(&grantfs());
        command.args(args);
        command
    }

    /// The same, after a line of shell such as `ulimit` or `umask`.
    pub fn command_after(&self, setup: &str, args: &[&str]) -> Command {
        let mut command = self.program("/bin/sh");
        command
            .args(["-c", &format!(r#"{setup}; exec "$0" "$@""#), &grantfs()])
            .args(args);
        command
    }

    /// Any program, in the same bare environment.
    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(&self.root)
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .env("HOME", &self.home)
            .env("XDG_STATE_HOME", &self.state)
            .env("XDG_RUNTIME_DIR", &self.runtime);
        command
    }

    /// A broker that has not been asked for consent yet.
    pub fn broker(&self, policy: &[&str]) -> Peer {
        Peer::spawn(self.command(&["broker"]).args(policy))
    }

    /// A broker that has consented to the root.
    #[track_caller]
    pub fn granted(&self, policy: &[&str]) -> Peer {
        let mut peer = self.broker(policy);
        peer.grant(&self.root);
        peer
    }

    #[track_caller]
    pub fn reader(&self) -> Peer {
        self.granted(&["--read", &self.root])
    }

    #[track_caller]
    pub fn writer(&self) -> Peer {
        self.granted(&["--write", &self.root])
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if !thread::panicking() {
            assert_eq!(
                self.names(&self.outside),
                ["canary.txt"],
                "a folder outside the grants changed"
            );
            assert_eq!(
                self.text(&self.canary),
                CANARY,
                "a file outside the grants changed"
            );
        }
    }
}

/// A lock held by the test, until it is dropped.
pub struct Flock(File);

impl Drop for Flock {
    fn drop(&mut self) {
        // Closing is not enough: a child that another test is starting shares the descriptor until it execs.
        let _ = flock(&self.0, FlockOperation::Unlock);
    }
}
