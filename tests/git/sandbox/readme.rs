//! The README's commands, read from that page, with a script in place of the agent.

use std::fs;

use super::Repo;

/// The lines of the README's code blocks in one language, without their comments.
fn lines_in(language: &str) -> Vec<String> {
    let page = fs::read_to_string("README.md").unwrap();
    let mut lines = Vec::new();
    for block in page.split("```").skip(1).step_by(2) {
        if let Some(body) = block.strip_prefix(&format!("{language}\n")) {
            lines.extend(body.lines().map(|line| line.split(" # ").next().unwrap()));
        }
    }
    lines.iter().map(|line| line.trim().to_owned()).collect()
}

#[test]
fn the_readme_leads_to_a_reviewed_and_undone_commit() {
    let mut repo = Repo::unborn();
    let home = repo.home.clone();
    repo.0.root = repo.mkdir(&format!("{home}/project"));
    repo.git("init -q");
    repo.start(&["src/app.js"]);
    let before = repo.state();

    let key = repo.write("../.ssh/id_ed25519", "secret");
    let agent = format!(
        "#!/bin/sh\necho two >src/app.js; echo test >src/app.test.js; cat {key} 2>/dev/null\n\
         git add -A && git commit -qm Fix\n"
    );
    repo.write("../bin/claude", agent);
    repo.chmod("../bin/claude", 0o755);
    let program = repo.command(&[]).get_program().to_owned();
    repo.symlink(program.to_str().unwrap(), "../bin/grantfs");
    let type_in = |command: &str| {
        let output = repo.try_sh(&format!("PATH={home}/bin:$PATH; {command}"));
        assert_eq!(output.code, Some(0), "{command}: {output:?}");
        output.stderr.replace(&home, "/home/me")
    };

    let mut commands = lines_in("sh");
    commands.retain(|line| line.starts_with("grantfs "));
    let [run, review, undo, config] = commands.try_into().unwrap();

    let summary = type_in(&run);
    let (_, rest) = summary.split_once("--session ").unwrap();
    let summary = summary.replace(&rest[..10], "3fa85f6457");
    assert_eq!(Vec::from_iter(summary.lines()), lines_in("text"));
    assert_eq!(repo.git("log -1 --format=%s"), "Fix\n");

    assert_eq!(review, "grantfs review");
    let mut terminal = repo.terminal(&["review"]);
    terminal.wait_for("Ticked is kept").press(" c").exits(0);
    assert_ne!(repo.git("status --porcelain"), "");

    type_in(&undo);
    assert_eq!(repo.state(), before);

    type_in(&config);
    assert!(repo.text("../.cursor/mcp.json").contains("grantfs"));
}
