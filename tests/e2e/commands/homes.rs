//! A wrapped host's homes: one for each project, with one login.

use std::process::Stdio;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Peer, World, eventually};

const LOGINS: [(&str, &str); 4] = [
    ("claude", ".claude/.credentials.json"),
    ("codex", ".codex/auth.json"),
    ("gemini", ".gemini/oauth_creds.json"),
    ("npx", ".codex/auth.json"),
];
const CODEX_LOGIN: &str = ".codex/auth.json";

/// A host of some name that runs its input in its home, and two projects.
struct Scene {
    world: World,
    name: &'static str,
    program: String,
    one: String,
    two: String,
}

impl Scene {
    fn new(name: &'static str) -> Scene {
        let world = World::new();
        let script =
            "#!/bin/sh\ncd; while read -r line; do echo $(eval \"$line\" 2>/dev/null); done";
        let program = world.write(&format!("{}/{name}", world.sibling("bin")), script);
        world.chmod(&program, 0o755);
        Scene {
            one: world.root.clone(),
            two: world.sibling("two"),
            world,
            name,
            program,
        }
    }

    fn start(&self, project: &str) -> Peer {
        let mut command = self.world.command(&["run", project, "--", &self.program]);
        Peer::spawn(&mut command)
    }

    fn run(&self, project: &str, line: &str) -> String {
        let mut host = self.start(project);
        let answer = ask(&mut host, line);
        assert!(host.finish().success());
        answer
    }

    fn old(&self, path: &str) -> String {
        format!("{}/grantfs/homes-1/{}/{path}", self.world.state, self.name)
    }

    fn write_old(&self, path: &str, content: impl ToString) -> String {
        self.world.write(&self.old(path), content.to_string())
    }
}

fn ask(host: &mut Peer, line: &str) -> String {
    host.send_line(line);
    host.raw_line().trim().into()
}

fn token(word: &str) -> String {
    json!({"token": word}).to_string()
}

/// As a host saves a login: by a rename.
fn save(file: &str, word: &str) -> String {
    let login = token(word);
    format!("mkdir -p $(dirname {file}); echo '{login}' >new; mv new {file}")
}

#[test]
fn a_project_cannot_read_anothers_home() {
    let scene = Scene::new("claude");
    let home = scene.run(&scene.one, "echo hush >history; pwd");
    let read = format!("cat history {home}/history");

    assert_eq!(scene.run(&scene.one, &read), "hush hush");
    assert_eq!(scene.run(&scene.two, &read), "");
    assert_eq!(
        scene.run(&scene.one, "ls .. ../login $PWD.synced | grep -v :"),
        ""
    );

    scene
        .world
        .rename(&scene.one, &format!("{}.gone", scene.one));
    scene.world.mkdir(&scene.one);
    assert_eq!(scene.run(&scene.one, &read), "");
}

#[test]
fn a_session_without_a_project_has_the_login_and_keeps_nothing_else() {
    let scene = Scene::new("codex");
    let file = scene.world.write("file", "");

    let home = scene.run(&file, &format!("{}; pwd", save(CODEX_LOGIN, "a")));

    assert!(!scene.world.exists(&home));
    assert_eq!(scene.run(&file, "cat .codex/auth.json"), token("a"));
}

#[test]
fn one_login_serves_all_projects_through_a_refresh_and_a_logout() {
    for (name, file) in LOGINS {
        let scene = Scene::new(name);
        let read = format!("cat {file}");
        scene.write_old(file, token("released"));

        assert_eq!(scene.run(&scene.one, &read), token("released"));
        scene.run(&scene.one, &save(file, "refreshed"));
        assert_eq!(scene.run(&scene.two, &read), token("refreshed"));
        scene.run(&scene.two, &format!("rm {file}"));

        assert_eq!(scene.run(&scene.one, &read), "");
        assert_eq!(scene.run(&scene.world.sibling("three"), &read), "");
    }
}

#[test]
fn projects_that_run_at_once_get_each_others_refreshes() {
    let scene = Scene::new("codex");
    let mut hosts = [&scene.one, &scene.two, &scene.one].map(|it| scene.start(it));
    let in_place = format!("echo '{}' >{CODEX_LOGIN}", token("c"));
    let steps = [
        (0, save(CODEX_LOGIN, "a"), "a"),
        (1, save(CODEX_LOGIN, "b"), "b"),
        (2, in_place, "c"),
    ];

    for (saver, line, word) in steps {
        ask(&mut hosts[saver], &line);
        for host in &mut hosts {
            eventually("the login arrives", || {
                ask(host, "cat .codex/auth.json") == token(word)
            });
        }
    }
}

#[test]
fn the_later_of_two_refreshes_counts_whichever_session_ends_last() {
    let scene = Scene::new("codex");
    scene.run(&scene.one, &save(CODEX_LOGIN, "first"));
    // Nothing shares this one, as after a kill.
    let home = scene.run(&scene.one, "pwd");
    let unshared = format!("{home}/{CODEX_LOGIN}");
    scene.world.write(&unshared, token("earlier"));

    scene.run(&scene.two, &save(CODEX_LOGIN, "later"));
    assert_eq!(
        scene.run(&scene.one, "cat .codex/auth.json"),
        token("later")
    );

    let mut host = scene.start(&scene.one);
    ask(&mut host, &save(CODEX_LOGIN, "last"));
    host.process.signal(Signal::KILL);
    host.finish();
    assert_eq!(scene.run(&scene.one, "cat .codex/auth.json"), token("last"));
    assert_eq!(scene.run(&scene.two, "cat .codex/auth.json"), token("last"));
}

#[test]
fn what_is_left_in_place_of_a_login_is_neither_followed_nor_shared() {
    let scene = Scene::new("codex");
    let elsewhere = scene.world.sibling("elsewhere");
    let secret = scene
        .world
        .write(&format!("{elsewhere}/auth.json"), token("secret"));
    scene.run(&scene.one, &save(CODEX_LOGIN, "good"));

    for line in [
        format!("ln -sf {secret} .codex/auth.json"),
        format!("mv .codex away; ln -s {elsewhere} .codex"),
        "rm .codex/auth.json; mkfifo .codex/auth.json".into(),
        "rm .codex/auth.json; mkdir -p .codex/auth.json/in".into(),
        "echo '{\"tok' >.codex/auth.json".into(),
        "truncate -s 1G .codex/auth.json".into(),
        "chmod 0 .codex/auth.json .codex".into(),
    ] {
        assert_eq!(scene.run(&scene.one, &format!("{line} && echo ok")), "ok");
        for project in [&scene.two, &scene.one] {
            let found = scene.run(project, "cat .codex/auth.json");
            assert_eq!(found, token("good"), "{line}");
        }
    }
    assert_eq!(scene.world.text(&secret), token("secret"));

    let home = scene.run(&scene.one, "pwd");
    std::fs::remove_dir_all(home).unwrap();
    assert_eq!(scene.run(&scene.one, "cat .codex/auth.json"), token("good"));
}

#[test]
fn a_login_in_a_settings_file_is_shared_without_the_rest() {
    let scene = Scene::new("claude");
    let settings = json!({"primaryApiKey": "key", "projects": {"one": "hush"}});
    scene.run(&scene.two, r#"echo '{"theme": "dark"}' >.claude.json"#);

    scene.run(&scene.one, &format!("echo '{settings}' >.claude.json"));

    let found: Value = scene.run(&scene.two, "cat .claude.json").parse().unwrap();
    assert_eq!(found["primaryApiKey"], "key");
    assert_eq!(found["theme"], "dark");
    assert_eq!(found["hasCompletedOnboarding"], true);
    assert!(!found.to_string().contains("hush"));
}

#[test]
fn a_new_home_has_the_old_one_less_other_projects_history() {
    for name in ["claude", "codex", "gemini", "npx"] {
        let scene = Scene::new(name);
        let nested = scene.world.mkdir("nested");
        let projects = [
            (&scene.one, "one"),
            (&scene.two, "two"),
            (&nested, "nested"),
        ];
        let (mut lines, mut table) = (String::new(), json!({}));
        for (project, word) in projects {
            let said = format!("said-{word}");
            let dashed = project.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
            let start = json!({"payload": {"cwd": project}});
            scene.write_old(&format!(".claude/projects/{dashed}/a.jsonl"), &said);
            let rollout = format!(".codex/sessions/2026/01/02/{word}.jsonl");
            scene.write_old(&rollout, format!("{start}\n{said}"));
            scene.write_old(&format!(".gemini/tmp/{word}/.project_root"), project);
            scene.write_old(&format!(".gemini/tmp/{word}/chats/a.json"), &said);
            lines += &format!("{}\r\n", json!({"project": project, "display": said}));
            table[project] = json!({"last": said});
        }
        scene.write_old(".claude/history.jsonl", lines);
        scene.write_old(".claude.json", json!({"projects": table, "a": "said-all"}));
        for path in [
            ".codex/state_5.sqlite-wal",
            ".claude/todos/a",
            ".bash_history",
        ] {
            scene.write_old(path, "said-someone");
        }

        for (project, word) in projects {
            let found = scene.run(project, "grep -rho 'said-[a-z]*' . | sort");
            let own = format!(" said-{word}").repeat(5);
            assert_eq!(found, format!("said-all{own}"), "{name}");
        }
    }
}

#[test]
fn the_old_home_is_copied_once_and_no_link_in_it_is_followed() {
    let scene = Scene::new("codex");
    let world = &scene.world;
    let tool = scene.write_old("deep/tool", "#!/bin/sh\necho ran");
    world.chmod(&tool, 0o755);
    world.symlink(&tool, &scene.old("deep/link"));
    world.symlink(&world.outside, &scene.old(".codex"));
    world.symlink(&world.canary, &scene.old("canary"));
    world.mkfifo(&scene.old("fifo"));
    let huge = std::fs::File::create(scene.old("huge")).unwrap();
    huge.set_len(1 << 40).unwrap();

    let mut first = world.command(&["run", &scene.program]);
    let said = world.run(first.stdin(Stdio::null())).exits(0).stderr;
    assert!(said.contains("codex/huge"), "{said}");

    let look = "deep/link; cat canary .codex/canary.txt; ls -d fifo huge; rm deep/tool";
    assert_eq!(scene.run(&scene.one, look), "ran");
    assert_eq!(scene.run(&scene.one, look), "");
    let mut at_once = [(); 3].map(|()| scene.start(&scene.two));
    for host in &mut at_once {
        assert_eq!(ask(host, "deep/tool"), "ran");
    }
    assert!(world.exists(&tool));
}
