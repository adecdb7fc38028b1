//! Everyday commands under grantfs and under other sandboxes, each in its mode nearest to ours.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use crate::commands::time_command;
use crate::host::time_program;
use crate::report::{compare, make_tree, milliseconds};
use crate::support::{Peer, World};

const NAMES: [&str; 6] = ["run", "run_command", "none", "sandlock", "nono", "srt"];

/// Each job's name, its rounds, what prepares it unconfined, and its work.
#[rustfmt::skip]
const JOBS: [(&str, usize, &str, &str); 8] = [
    ("start", 11, "", "true"),
    ("git status", 7, "", "git status --short"),
    ("git commit", 7, "sed -i 1p src/0/0/*", "git commit --quiet --all --message more"),
    ("grep -r", 5, "", "grep -r NEEDLE src"),
    ("make -j2", 3, "rm -f c/*.o", "make --silent -j2 -C c"),
    ("tar x", 3, "rm -rf x", "tar xf x.tar"),
    ("rm -r", 3, "tar xf x.tar", "rm -r x"),
    ("npm install", 3, "rm -rf node_modules", "npm install --silent --offline --no-save --cache cache ./many.tgz"),
];

const SET_UP: &str = "set -e
    tar cf x.tar x; tar czf many.tgz package; rm -r x package
    git init --quiet
    git config user.name Bench; git config user.email bench@example.invalid
    git config gc.auto 0; git config maintenance.auto false
    git add --all; git commit --quiet --message first; git gc --quiet
    sleep 1; git status --short";

fn make_project(world: &World) {
    for (folder, files) in [("src", 4_000), ("x", 5_000), ("package", 2_000)] {
        make_tree(world, folder, files);
    }
    for file in 0..16 {
        let mut text = "#include <stdio.h>\n#include <stdlib.h>\n#include <pthread.h>\n".to_owned();
        for step in 1..16 {
            text += &format!("int f{step}(int n) {{ int s = 0; ");
            text += &format!("while (n--) s += s / {step} + n; return s; }}\n");
        }
        world.write(&format!("c/{file}.c"), text);
    }
    let makefile = "CFLAGS = -O2\nall: $(patsubst %.c,%.o,$(wildcard *.c))\n";
    world.write("c/Makefile", makefile);
    let package = json!({"name": "many", "version": "1.0.0"});
    world.write("package/package.json", package.to_string());
    world.write("package.json", "{}");
    world.write(".env", "KEY=1\n");
    let ignored = "node_modules\ncache\n*.tar\n*.tgz\n*.o\n.env\n";
    world.write(".gitignore", ignored);
    time_program(world.program("sh").args(["-c", SET_UP]));
}

struct Sandboxes {
    world: World,
    installed: PathBuf,
    temp: String,
}

impl Sandboxes {
    fn peer(&self, program: &str, flags: &str) -> Command {
        let program = self.installed.join(program);
        let mut command = self.world.program(program.to_str().unwrap());
        command.args(flags.split_whitespace());
        command.env("TMPDIR", &self.temp);
        command.env("CLAUDE_TMPDIR", &self.temp);
        command.env("NONO_NO_UPDATE_CHECK", "1");
        command
    }

    /// Sandlock and srt hide `.env`. nono cannot, and keeps a rollback.
    fn shell(&self, name: &str) -> Command {
        let (root, temp) = (&self.world.root, &self.temp);
        let sandlock = format!(
            "run -r /usr -r /lib -r /lib64 -r /bin -r /etc -r /proc -r /sys -r /dev/urandom \
             -w /dev/null -w {temp} -w {root} --fs-deny {root}/.env -- sh"
        );
        let nono = format!(
            "run --silent --read /usr --read /etc --allow . --allow {temp} \
             --rollback --no-rollback-prompt -- sh"
        );
        let mut command = match name {
            "run" => self.world.command(&["run", "sh"]),
            "sandlock" => self.peer("bin/sandlock", &sandlock),
            "nono" => self.peer("bin/nono", &nono),
            "srt" => self.peer("srt/node_modules/.bin/srt", "-- sh"),
            _ => self.world.program("sh"),
        };
        command.env("PATH", self.path());
        command
    }

    fn path(&self) -> String {
        let installed = self.installed.display();
        format!("/usr/local/bin:/usr/bin:/bin:{installed}/rg/bin")
    }
}

pub fn run() {
    let installed = std::env::var_os("PEERS").unwrap_or("target/peers".into());
    let Ok(installed) = Path::new(&installed).canonicalize() else {
        return println!("  not measured: run tests/bench/install-peers first");
    };
    let world = World::new();
    let temp = world.sibling("temp");
    make_project(&world);
    let files = json!({"denyRead": [".env"], "allowWrite": [".", temp], "denyWrite": []});
    let network = json!({"allowedDomains": [], "deniedDomains": []});
    let settings = json!({"filesystem": files, "network": network}).to_string();
    world.write(&format!("{}/.srt-settings.json", world.home), settings);
    let sandboxes = Sandboxes {
        world,
        installed,
        temp,
    };
    let mut serve = sandboxes.world.command(&["serve", "--commands", "."]);
    let mut server = Peer::spawn(serve.env("PATH", sandboxes.path())).initialized();
    for (job, rounds, before, work) in JOBS {
        compare(&format!("{job}, ms"), &NAMES, rounds, |way, _| {
            time_program(sandboxes.shell("none").args(["-c", before]));
            match NAMES[way] {
                "run_command" => milliseconds(time_command(&mut server, work)),
                name => time_program(sandboxes.shell(name).args(["-c", work])),
            }
        });
    }
}
