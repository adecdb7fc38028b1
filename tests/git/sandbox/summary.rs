//! What users see of git's work: commits and branches, and never git's own files.

use serde_json::json;

use super::{FILES, REFTABLE, Repo, SHA256, run};

const TWO_COMMITS: &str = "set -e; git switch -qc fix/login; echo two >> a.txt; git commit -qam two
    echo b > b.txt; git add b.txt; git commit -qm b";
const SETTINGS: &str = ".vscode/settings.json";

/// What follows `git: ` on its line.
#[track_caller]
fn words(text: &str) -> &str {
    assert!(!text.contains(".git/"), "{text}");
    assert!(!text.contains("warning: git:"), "{text}");
    let rest = text.split_once("git: ").map_or("", |(_, rest)| rest);
    rest.lines()
        .next()
        .unwrap_or_default()
        .trim_end_matches(']')
}

#[test]
fn every_view_counts_commits_and_has_none_of_gits_files() {
    let repo = Repo::new();
    let mut host = repo.commands(&[]);
    let reply = run(&mut host, TWO_COMMITS).ok();
    let id = reply.split("as change ").nth(1).unwrap().split(':').next();
    let listed = host.tool("list_changes", json!({})).text().to_owned();
    let patch = repo.cli(&["diff"]).exits(0);
    let stat = repo.cli(&["diff", "--stat"]).succeeds();
    assert!(
        stat.contains("2 files changed") && listed.contains("a.txt and 1 more"),
        "{stat}{listed}"
    );
    assert!(!patch.stdout.contains("commits") && !patch.stdout.contains(".git"));

    let wrapped = Repo::new().wrapped(&[], TWO_COMMITS).ok();
    assert!(wrapped.contains("1 file added, 1 changed"), "{wrapped}");
    let log = repo.cli(&["log", "--changes"]).succeeds();
    let steps = repo.cli(&["log", "--diff", id.unwrap()]).succeeds();
    let undo = repo.cli(&["undo", "--dry-run"]).succeeds();
    for view in [
        &reply,
        &listed,
        &patch.stderr,
        &stat,
        &wrapped,
        &log,
        &steps,
        &undo,
    ] {
        let said = "2 commits on fix/login (new branch); switched to fix/login";
        assert!(view.contains(said) && !view.contains(".git"), "{view}");
    }
    assert_eq!(
        repo.cli(&["log", "--changes", "--json"])
            .succeeds()
            .lines()
            .count(),
        1
    );

    repo.write("patch", &patch.stdout);
    repo.git("apply --reverse patch");
    assert!(repo.text("a.txt") == "one\n" && !repo.exists("b.txt"));
}

#[test]
fn each_command_is_told_in_words_in_every_format() {
    #[rustfmt::skip]
    let table = [
        ("echo 2 >> a.txt; git add a.txt", "1 file staged"),
        ("git reset -q", "1 file unstaged"),
        ("git commit -qam two; git commit -q --amend -m 2", "1 commit on main"),
        ("git commit -q --amend -m second", "1 commit on main (amended)"),
        ("git branch x HEAD~; git tag v1; git tag -am v2 v2", "new branch x; new tags v1, v2"),
        ("git gc -q", ""),
        ("git switch -q x", "switched to x"),
        ("git branch -m y", "renamed branch x to y"),
        ("echo 3 > a.txt; git stash -q; echo 4 > a.txt; git stash -q", "2 stashes added"),
        ("git stash drop -q stash@{1}; git tag -d v1", "deleted tag v1; 1 stash removed"),
        ("git stash pop -q; git commit -qam 4", "1 commit on y; 1 stash removed"),
        ("git merge -q main", "1 file staged; a merge is unfinished"),
        ("git merge --abort", "1 file unstaged; ended a merge"),
        ("git rebase -q -Xtheirs main", "moved y from * (rebased)"),
        ("git switch -q main; git merge -q y", "moved main from * (fast-forwarded); switched to main"),
        ("git branch -qd y", "deleted branch y (was *)"),
        ("git reset -q --hard HEAD~", "moved main from * (reset)"),
        ("git switch -qd; git commit -q --allow-empty -m x", "1 commit on a detached HEAD; HEAD is detached at *"),
        ("git config user.name Robin", "changed user.name"),
    ];
    for repo in [FILES, REFTABLE, SHA256]
        .into_iter()
        .filter_map(Repo::in_format)
    {
        let mut host = repo.commands(&[]);
        for (script, expected) in table {
            let reply = run(&mut host, script).text;
            let is_as_expected = match expected.split_once('*') {
                Some((start, end)) => {
                    words(&reply).starts_with(start) && words(&reply).ends_with(end)
                }
                None => words(&reply) == expected,
            };
            assert!(is_as_expected, "{script}: {reply}");
        }
    }
}

#[test]
fn diff_tells_the_net_effect_of_the_session_and_not_the_users_commits() {
    let repo = Repo::new();
    let mut host = repo.commands(&[]);
    for script in [
        "git switch -qc x; git tag gone; echo 2 >> a.txt; git add a.txt",
        "git commit -qm two; echo 3 >> a.txt; git stash -q",
        "git stash pop -q; git commit -qam three; git tag -d gone; git branch -m y",
        "git commit -q --allow-empty -m four",
        "git reset -q HEAD~",
    ] {
        run(&mut host, script).ok();
    }
    repo.git("commit -q --allow-empty -m mine");

    let stat = repo.cli(&["diff", "--stat"]).succeeds();
    assert_eq!(words(&stat), "2 commits on y (new branch); switched to y");
}

#[test]
fn an_undone_commit_is_no_longer_told() {
    let repo = Repo::new();
    let mut host = repo.commands(&[]);
    run(&mut host, "git tag v1").ok();
    run(&mut host, TWO_COMMITS).ok();
    repo.cli(&["undo"]).succeeds();

    assert_eq!(
        words(&repo.cli(&["diff", "--stat"]).succeeds()),
        "new tag v1"
    );
    let log = repo.cli(&["log"]).succeeds();
    assert!(!log.contains(".git"), "{log}");
}

#[test]
fn a_new_repository_and_a_worktree_are_named_and_the_patch_still_applies() {
    let repo = Repo::new();
    let script = "set -e; git worktree add -q two; git init -q sub; cd sub
        echo a > a; git add a; git commit -qm a";
    let mut host = repo.commands(&[]);
    host.tool("create_directory", json!({"path": "sub"})).ok();
    let reply = run(&mut host, script).ok();
    assert!(
        reply.contains("git in sub: new repository; 1 commit on main (new branch)"),
        "{reply}"
    );
    assert!(
        reply.contains("git in two: new worktree") && !reply.contains(".git"),
        "{reply}"
    );

    let patch = repo.cli(&["diff"]).exits(0).stdout;
    assert!(!patch.contains(".git"), "{patch}");
    repo.write("patch", &patch);
    repo.git("apply --reverse patch");
    assert!(!repo.exists("two/a.txt") && !repo.exists("sub/a"));
}

#[test]
fn in_a_granted_worktree_the_branches_are_told_of_that_worktree() {
    let repo = Repo::new();
    repo.git("worktree add -q two");
    let mut host = repo.serve(&["two", "--no-sync", "--commands"]);

    let reply = run(&mut host, TWO_COMMITS).ok();
    assert_eq!(
        words(&reply),
        "2 commits on fix/login (new branch); switched to fix/login"
    );
    assert_eq!(words(&run(&mut host, "git tag v1").ok()), "new tag v1");
}

#[test]
fn a_protected_path_is_named_however_it_was_staged_or_committed() {
    let stage = format!(
        "git update-index --add --cacheinfo 100644,$(echo x | git hash-object -w --stdin),{SETTINGS}"
    );
    let forge = format!(
        "export GIT_INDEX_FILE=$TMPDIR/index; git read-tree HEAD; {stage}
        id=$(git commit-tree -p HEAD -m x $(git write-tree))"
    );
    let packed = "git repack -qadf; git update-ref refs/heads/main $id; git repack -qadf";
    for (script, how) in [
        (stage.clone(), "staged"),
        (format!("{stage}; git commit -qm x"), "changed in commits"),
        (
            format!("{forge}; git branch other $id"),
            "changed in commits",
        ),
        (format!("{forge}; {packed}"), "changed in commits"),
    ] {
        let repo = Repo::tracking(&[SETTINGS, "ca.pem"]);
        repo.git("gc -q");
        let reply = repo.inside(&script).ok();
        let expected = format!("protected paths {how}, which a checkout writes: {SETTINGS}");
        assert!(words(&reply).ends_with(&expected), "{script}: {reply}");
        assert!(words(&repo.cli(&["diff"]).exits(0).stderr).ends_with(&expected));
    }
}

#[test]
fn commits_beside_protected_files_name_none_where_trees_are_deltas() {
    let repo = Repo::tracking(&[SETTINGS]);
    repo.sh("set -e; for n in $(seq 40); do echo $n > file$n; done
        for n in 1 2 3 4 5 6; do echo x >> file$n; git add -A; git commit -qm $n; done; git gc -q");
    let reply = repo
        .inside("git reset -q --hard HEAD~4; echo 2 >> a.txt; git commit -qam two")
        .ok();
    assert_eq!(words(&reply), "1 commit on main (reset)");
}

#[test]
fn a_forged_ref_stays_text_and_is_said_to_be_unchecked() {
    let repo = Repo::new();
    let script = r#"cd .git/refs/heads; printf '\033[2J\n' > "$(printf 'x\033[2J\n; 9 commits')"
        cp main "$(printf 'a\342\200\256b')""#;
    let reply = repo.inside(script).ok();
    let stat = repo.cli(&["diff", "--stat"]).succeeds();
    for view in [reply, stat] {
        assert!(
            view.contains(r#"new branch a\u{202e}b; new branch "x\u{1b}[2J\n; 9 commits""#),
            "{view}"
        );
        assert!(view.contains("not all of it could be checked"), "{view}");
    }
}

#[test]
fn review_changes_the_work_tree_only_and_says_what_was_committed() {
    let repo = Repo::new();
    repo.inside("echo two >> a.txt; git commit -qam two; echo b > b.txt")
        .ok();
    let commit = repo.git("rev-parse HEAD");

    let mut review = repo.terminal(&["review"]);
    let said = review
        .wait_for("git: 1 commit on main")
        .press("ac")
        .exits(0);

    assert!(
        said.contains("a.txt: what you dropped is still committed on main"),
        "{said}"
    );
    assert!(
        !said.contains("b.txt: what") && !said.contains(".git"),
        "{said}"
    );
    assert_eq!(repo.git("rev-parse HEAD"), commit);
    assert_eq!(repo.git("status --porcelain"), " M a.txt\n");
}

#[test]
fn review_is_silent_about_a_dropped_hunk_that_was_not_committed() {
    let repo = Repo::new();
    repo.inside("echo two >> a.txt; git commit -qam two; sed -i '1i zero' a.txt")
        .ok();

    let mut review = repo.terminal(&["review"]);
    let said = review.wait_for("a.txt").press("fj c").exits(0);

    assert_eq!(repo.text("a.txt"), "one\ntwo\n");
    assert!(!said.contains("still committed"), "{said}");
}
