//! The commands of the guide, read from that page and run in their order.
//!
//! The test plays the user, who types them, and the host, which starts what `config --install`
//! wrote and makes the calls that the text supposes.

use std::fs;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::session::{delete, held, session_id};
use crate::support::{Peer, World};

/// Stands in for the wrapped agent, and succeeds if it meets what the guide says.
const CLAUDE: &str = "#!/bin/sh\ncat ../docs/manual.md && ! touch .github/ci.yml\n";

/// What the page has in place of the real session and home folder.
const SESSION: &str = "3fa85f6457";
const HOME: &str = "/home/me";

enum Step {
    /// A TOML block, whose first line names its file.
    Save { file: String, text: String },
    /// A line of an `sh` block, or of a `console` block with the lines that it prints.
    Type {
        command: String,
        prints: Vec<String>,
    },
}

fn steps_of(page: &str) -> Vec<Step> {
    let text = fs::read_to_string(page).unwrap().replace("\\\n", "");
    let typed = |line: &str| Step::Type {
        command: line.split(" # ").next().unwrap().trim().to_owned(),
        prints: Vec::new(),
    };
    let mut steps = Vec::new();
    for block in text.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", body) => steps.extend(body.lines().map(typed)),
            ("console", body) => {
                for line in body.lines().filter(|line| line.trim() != "...") {
                    match (line.strip_prefix("$ "), steps.last_mut()) {
                        (Some(command), _) => steps.push(typed(command)),
                        (None, Some(Step::Type { prints, .. })) => prints.push(line.to_owned()),
                        _ => panic!("{page}: no command prints {line:?}"),
                    }
                }
            }
            ("toml", body) => steps.push(Step::Save {
                file: body.lines().next().unwrap().replace("# ~/", ""),
                text: body.to_owned(),
            }),
            (language, _) => panic!("{page}: nothing checks a block of {language:?}"),
        }
    }
    steps
}

/// A line without what differs between runs and machines: ids, numbers and a program's folder.
fn shape(line: &str) -> String {
    let line = line.replace("\"e2e\"", "\"my-host\"");
    let line = line.trim_start_matches("/usr").trim_start_matches("/bin/");
    let varies = |word: &str| {
        word.bytes().all(|byte| byte.is_ascii_digit())
            || word.len() == SESSION.len() && word.bytes().all(|byte| byte.is_ascii_hexdigit())
    };
    let words = line.split(|c: char| !c.is_alphanumeric());
    let words: Vec<_> = words.filter(|word| !varies(word)).collect();
    words.join(" ")
}

struct Reader {
    host: Option<Peer>,
    session: String,
    world: World,
}

impl Reader {
    fn new() -> Reader {
        let mut world = World::new();
        world.root = world.mkdir(&format!("{}/project", world.home));
        for file in [
            ".env",
            "old.txt",
            "data.sqlite",
            "src/main.rs",
            "tests/main.rs",
            ".github/ci.yml",
            "../docs/manual.md",
            "../notes/today.md",
            "../notes/private/diary.md",
            "../work/report/draft.md",
        ] {
            world.write(file, "before\n");
        }
        world.write("../bin/claude", CLAUDE);
        world.chmod("../bin/claude", 0o755);
        let program = world.command(&[]).get_program().to_owned();
        world.symlink(program.to_str().unwrap(), "../bin/grantfs");
        Reader {
            host: None,
            session: String::new(),
            world,
        }
    }

    /// Follows a page. `after` is called with each command that has been run.
    fn follow(&mut self, page: &str, mut after: impl FnMut(&mut Reader, &str)) {
        for step in steps_of(page) {
            match step {
                Step::Save { file, text } => {
                    self.world.write(&format!("../{file}"), text);
                }
                Step::Type { command, prints } => {
                    self.run(&command, &prints);
                    after(self, &command);
                }
            }
        }
    }

    fn run(&self, command: &str, prints: &[String]) {
        let world = &self.world;
        let (screen, ready, keys) = match command {
            "grantfs top" => ("top", &*self.session, "q"),
            // Unticks the first file.
            "grantfs review" => ("review", "Ticked is kept", " c"),
            _ => return self.run_in_shell(command, prints),
        };
        let mut terminal = world.terminal(&[screen]);
        terminal.wait_for(ready).press(keys).exits(0);
    }

    fn run_in_shell(&self, command: &str, prints: &[String]) {
        let world = &self.world;
        let mut shell = world.program("/bin/sh");
        shell
            .args(["-c", &command.replace(SESSION, &self.session)])
            .env("PATH", format!("{}/bin:/usr/bin:/bin", world.home))
            .stdin(Stdio::null());
        let output = world.run(&mut shell);
        let shows_a_refusal = prints.iter().any(|line| line.contains("denied"));
        let code = Some(i32::from(shows_a_refusal));
        assert_eq!(output.code, code, "{command}: {output:?}");

        let printed = (output.stdout + &output.stderr).replace(&world.home, HOME);
        let mut lines = printed.lines().map(shape);
        for line in prints {
            let is_printed = lines.any(|printed| printed == shape(line));
            assert!(is_printed, "{command} printed\n{printed}\nand not\n{line}");
        }
    }

    /// Starts the server that a host's file names, as that host would.
    fn restart_host(&mut self, file: &str) -> &mut Peer {
        let text = self.world.text(file);
        let entry = serde_json::from_str::<Value>(&text).unwrap()["mcpServers"]["grantfs"].take();
        let args: Vec<String> = serde_json::from_value(entry["args"].clone()).unwrap();
        let mut server = self.world.program(entry["command"].as_str().unwrap());
        let host = Peer::spawn(server.args(args)).initialized();
        self.session = session_id(&self.world, &host);
        self.host.insert(host)
    }

    fn host(&mut self) -> &mut Peer {
        self.host.as_mut().expect("a host has been connected")
    }
}

/// A part of one command, and what the agent does or what must hold once that has been run.
type Sequel = (&'static str, fn(&mut Reader));

const SEQUELS: [Sequel; 11] = [
    ("rm old.txt", |reader| {
        assert!(reader.world.exists(".env") && !reader.world.exists("old.txt"))
    }),
    ("grantfs undo", |reader| {
        assert_eq!(reader.world.text("old.txt"), "before\n")
    }),
    ("--ask delete --install", |reader| {
        let host = reader.restart_host(".mcp.json");
        let command = json!({"command": "! grep before .env && grep before old.txt"});
        let reply = host.tool("run_command", command);
        assert!(reply.text().starts_with("Exit code 0"));
        host.read_text("data.sqlite").denied();
        held(delete(host, "old.txt"));
    }),
    ("approve 3fa85f6457-p1", |reader| {
        delete(reader.host(), "old.txt").ok();
        held(delete(reader.host(), "tests"));
    }),
    ("deny 3fa85f6457-p2", |reader| {
        let wish = json!({"path": "~/work/report", "operations": ["read", "list", "write"]});
        held(reader.host().tool("request_access", wish));
    }),
    ("approve 3fa85f6457-p3", |reader| {
        let host = reader.host();
        host.read_text("~/work/report/draft.md").ok();
        assert!(!host.write_file("~/work/report/draft.md", "").is_ok());
    }),
    ("revoke", |reader| {
        let host = reader.host();
        assert!(!host.read_text("~/work/report/draft.md").is_ok());
        host.write_file("a.txt", "new\n").ok();
        host.edit("src/main.rs", "before", "after").ok();
        host.write_file("z.txt", "new\n").ok();
    }),
    ("review", |reader| assert!(!reader.world.exists("a.txt"))),
    ("--path old.txt", |reader| {
        assert!(!reader.world.exists("z.txt"));
        assert_eq!(reader.world.text("old.txt"), "before\n");
        assert_eq!(reader.world.text("src/main.rs"), "after\n");
    }),
    ("undo --session", |reader| {
        assert_eq!(reader.world.text("src/main.rs"), "before\n")
    }),
    ("--profile notes", |reader| {
        let host = reader.restart_host("../.config/Claude/claude_desktop_config.json");
        host.write_file("new.md", "").ok();
        host.write_file("new.sh", "").denied();
        host.read_text("private/diary.md").denied();
        held(host.write_file("today.md", "after\n"));
        assert!(!host.tool_names().contains(&"delete_path".to_owned()));
    }),
];

#[test]
fn the_guide_can_be_followed_from_top_to_bottom() {
    let mut left = SEQUELS.to_vec();
    Reader::new().follow("docs/guide.md", |reader, command| {
        if let Some(index) = left.iter().position(|(part, _)| command.contains(part)) {
            left.remove(index).1(reader);
        }
    });
    let missing: Vec<_> = left.iter().map(|(part, _)| *part).collect();
    assert_eq!(missing, [""; 0], "the guide has no such commands");
}

#[test]
fn the_example_profile_and_ceiling_do_what_they_say() {
    let world = Reader::new().world;
    let [profile, ceiling] = ["profile", "ceiling"].map(|name| {
        let text = fs::read(format!("docs/examples/{name}.toml")).unwrap();
        world.write(&format!("../{name}.toml"), text)
    });
    let mut host = Peer::spawn(&mut world.command(&["serve", "--profile", &profile])).initialized();
    host.write_file("~/project/new.md", "").ok();
    host.write_file("~/project/new.sh", "").denied();

    let under_ceiling = |args: &[&str]| {
        let mut command = world.command(args);
        command.env("GRANTFS_CEILING", &ceiling);
        command
    };
    let mut host = Peer::spawn(&mut under_ceiling(&["serve", &world.home])).initialized();
    host.read_text("~/notes/today.md").denied();
    held(host.write_file("~/project/old.txt", "after\n"));
    let mut with_commands = under_ceiling(&["serve", &world.root, "--commands"]);
    world
        .run(with_commands.stdin(Stdio::null()))
        .fails(2, "commands");
}
