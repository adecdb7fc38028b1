//! grantfs beside the servers that have no sandbox. They take turns, so that the machine's moods hit all alike.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use serde_json::{Value, json};

use crate::report::{LINE, make_tree, memory, middle, milliseconds, time, time_tool};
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
            // No peer syncs, and none cuts its replies.
            0 => (
                self.world.command(&["serve"]),
                &["--no-sync", "--max-output", "4MiB"],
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

    /// The other servers take seconds here, or run out of descriptors.
    fn searches(&self) {
        make_tree(&self.world, &self.tree, 50_000);
        let mut grantfs = self.start(0);
        let mut row = |label, tool, pattern: &str, flags: &[&str], lines| {
            let mut ripgrep = Command::new(self.installed.join("rg/bin/rg"));
            ripgrep.args(flags).args([pattern, &self.tree]);
            compare(label, &["grantfs", "ripgrep"], 7, |contestant, _| {
                let (elapsed, found) = match contestant {
                    0 => time_tool(
                        &mut grantfs,
                        tool,
                        json!({"path": self.tree, "pattern": pattern}),
                    ),
                    _ => time(|| String::from_utf8(ripgrep.output().unwrap().stdout).unwrap()),
                };
                assert_eq!(found.lines().count(), lines);
                milliseconds(elapsed)
            });
        };
        row(
            "find by name in 50,000, ms",
            "search_files",
            "*.rs",
            &["--files", "--glob"],
            500,
        );
        row(
            "search contents of 50,000, ms",
            "search_content",
            "NEEDLE",
            &["--line-number"],
            50,
        );
    }
}

/// Prints each contestant's median, and the first one's over the best of the others.
fn compare(
    label: &str,
    names: &[&str],
    rounds: usize,
    mut measure: impl FnMut(usize, usize) -> f64,
) {
    let mut samples = vec![Vec::new(); names.len()];
    for round in 0..rounds {
        for turn in 0..names.len() {
            let contestant = if round % 2 == 0 {
                turn
            } else {
                names.len() - 1 - turn
            };
            samples[contestant].push(measure(contestant, round));
        }
    }
    let medians: Vec<_> = samples.into_iter().map(middle).collect();
    let best_peer = medians[1..].iter().copied().fold(f64::INFINITY, f64::min);
    let each: Vec<_> = names
        .iter()
        .zip(&medians)
        .map(|(name, median)| format!("{name} {median:.3}"))
        .collect();
    crate::report::row(
        label,
        &format!("ratio {:.2}: {}", medians[0] / best_peer, each.join(", ")),
    );
}

pub fn run() {
    let installed = std::env::var_os("PEERS").unwrap_or("target/peers".into());
    let Ok(installed) = Path::new(&installed).canonicalize() else {
        return println!("  not measured: run tests/bench/install-peers first");
    };
    let world = World::new();
    let contest = Contest {
        tree: world.sibling("tree"),
        world,
        installed,
    };
    contest.starts();
    contest.small_requests();
    contest.searches();
}
