//! grantfs beside the servers that have no sandbox. They take turns, so that the machine's moods hit all alike.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::report::{LINE, compare, make_tree, memory, milliseconds, time, time_tool};
use crate::support::tools::edit_of;
use crate::support::{Peer, World};

const SERVERS: [&str; 3] = ["grantfs", "official", "rust-mcp-filesystem"];

struct Contest {
    world: World,
    installed: PathBuf,
    tree: String,
}

impl Contest {
    fn command(&self, server: usize) -> Command {
        let program = |name: &str| {
            self.world
                .program(self.installed.join(name).to_str().unwrap())
        };
        let (mut command, flags): (_, &[&str]) = match server {
            // No peer syncs, and none cuts its replies. Real hosts get plain results.
            0 => (
                self.world.command(&["serve"]),
                &["--no-sync", "--max-output", "4MiB", "--results", "plain"],
            ),
            1 => (program("node_modules/.bin/mcp-server-filesystem"), &[]),
            _ => (program("bin/rust-mcp-filesystem"), &["--allow-write"]),
        };
        command
            .env("PATH", std::env::var_os("PATH").unwrap())
            .args(flags)
            .args([&self.world.root, &self.tree]);
        command
    }

    fn start(&self, server: usize) -> Peer {
        Peer::spawn(&mut self.command(server)).initialized()
    }

    fn starts(&self) {
        let read = json!({"path": self.world.write("first.txt", LINE.repeat(64))});
        let first_read = |server| {
            let started = Instant::now();
            let mut peer = self.start(server);
            time_tool(&mut peer, "read_text_file", read.clone());
            (milliseconds(started.elapsed()), peer)
        };
        compare("start to first read, ms", &SERVERS, 21, |server, _| {
            first_read(server).0
        });
        compare("memory of all processes, MiB", &SERVERS, 3, |server, _| {
            memory(&first_read(server).1.process)
        });
    }

    fn small_requests(&self) {
        let (world, mut peers) = (&self.world, [0, 1, 2].map(|server| self.start(server)));
        let mut row =
            |label, rounds, tool, arguments: &dyn Fn(usize, usize) -> Value, shown: usize| {
                compare(label, &SERVERS, rounds, |server, round| {
                    let (elapsed, text) =
                        time_tool(&mut peers[server], tool, arguments(server, round));
                    assert!(text.len() >= shown, "{label}: {text:.200}");
                    milliseconds(elapsed)
                });
            };
        for (label, rounds, lines) in [("read 4 KiB, ms", 1001, 64), ("read 1 MiB, ms", 51, 16_384)]
        {
            let path = world.write("read.txt", LINE.repeat(lines));
            row(
                label,
                rounds,
                "read_text_file",
                &|_, _| json!({"path": path}),
                LINE.len() * lines,
            );
        }
        let own_file = |server: usize| world.path(SERVERS[server]);
        let text = |mark: usize| format!("{0}<{mark}>\n{0}", LINE.repeat(32));
        let write = |server, round| json!({"path": own_file(server), "content": text(200 - round)});
        row("write 4 KiB, ms", 201, "write_file", &write, 1);
        let edit = |server, round| {
            edit_of(
                &own_file(server),
                &format!("<{round}>"),
                &format!("<{}>", round + 1),
            )
        };
        row("edit 4 KiB, ms", 201, "edit_file", &edit, 1);
        (0..1000).for_each(|number| drop(world.write(&format!("many/file{number:04}.txt"), "x")));
        row(
            "list 1,000, ms",
            101,
            "list_directory",
            &|_, _| json!({"path": world.path("many")}),
            19_000,
        );
    }

    /// `ours` is given the round, and both sides must find as many lines.
    fn beside_ripgrep(
        &self,
        label: &str,
        arguments: &[&str],
        mut ours: impl FnMut(usize) -> (Duration, String),
    ) {
        let mut ripgrep = Command::new(self.installed.join("rg/bin/rg"));
        ripgrep.args(["--no-config", "--hidden"]).args(arguments);
        let mut theirs = || time(|| String::from_utf8(ripgrep.output().unwrap().stdout).unwrap());
        let lines = theirs().1.lines().count();
        compare(label, &["grantfs", "ripgrep"], 7, |contestant, round| {
            let (elapsed, found) = if contestant == 0 {
                ours(round)
            } else {
                theirs()
            };
            let paths = found
                .lines()
                .filter(|line| !line.is_empty() && !line.starts_with('['));
            assert_eq!(paths.count(), lines, "{label}");
            milliseconds(elapsed)
        });
    }

    /// Returns a session that has had time to index the tree.
    fn first_searches(&self, word: &str) -> Peer {
        let tree = self.tree.as_str();
        let mut grantfs = self.start(0);
        self.beside_ripgrep(
            "find by name, ms",
            &["--files", "--glob=*.rs", tree],
            |_| {
                time_tool(
                    &mut grantfs,
                    "search_files",
                    json!({"path": tree, "pattern": "*.rs"}),
                )
            },
        );
        let search = json!({"path": tree, "pattern": word});
        self.beside_ripgrep("first search, ms", &["--line-number", word, tree], |_| {
            time_tool(&mut self.start(0), "search_content", search.clone())
        });
        let before = memory(&grantfs.process);
        time_tool(&mut grantfs, "search_content", search);
        std::thread::sleep(Duration::from_secs(15));
        let growth = memory(&grantfs.process) - before;
        crate::report::row("memory for file summaries", &format!("{growth:.1} MiB"));
        grantfs
    }

    /// The other servers take seconds here, or run out of descriptors.
    fn generated_searches(&self) {
        let tree = self.tree.as_str();
        make_tree(&self.world, tree, 50_000);
        let changing = self.world.write(&format!("{tree}/changing.txt"), "WORD_0_");
        let mut grantfs = self.first_searches("NEEDLE");
        self.beside_ripgrep(
            "later search, ms",
            &["--line-number", "WORD_", tree],
            |round| {
                let word = format!("WORD_{round}_");
                self.world.write(&changing, &word);
                time_tool(
                    &mut grantfs,
                    "search_content",
                    json!({"path": tree, "pattern": word}),
                )
            },
        );
    }

    /// The patterns suit Linux's source.
    fn real_searches(&self) {
        let tree = self.tree.as_str();
        let mut grantfs = self.first_searches("landlock_restrict_self");
        for pattern in [
            "landlock_restrict_self",
            "(?i)Seccomp_Notif",
            r"pidfd_\w+\(|io_uring_setup",
            "mutex_lock",
            "[A-Z]{31}",
        ] {
            let search = json!({"path": tree, "pattern": pattern, "output": "files"});
            self.beside_ripgrep(pattern, &["--files-with-matches", pattern, tree], |_| {
                time_tool(&mut grantfs, "search_content", search.clone())
            });
        }
    }
}

pub fn run() {
    let installed = std::env::var_os("PEERS").unwrap_or("target/peers".into());
    let Ok(installed) = Path::new(&installed).canonicalize() else {
        return println!("  not measured: run tests/bench/install-peers first");
    };
    let world = World::new();
    let mut contest = Contest {
        tree: world.sibling("tree"),
        world,
        installed,
    };
    if let Ok(tree) = std::env::var("SOURCE_TREE") {
        contest.tree = tree;
        return contest.real_searches();
    }
    contest.starts();
    contest.small_requests();
    contest.generated_searches();
}
