//! Undo of what git did in the sandbox, after whatever the user has done since.

use serde_json::json;

use super::{FILES, REFTABLE, Repo, SHA256, run};
use crate::support::Code;

const COMMIT: &str = "echo two >> a.txt && git commit -qam two";
const BRANCH: &str = "git switch -qc fix/a.key && echo b > b && git add b && git commit -qm b";
const DAY: &str = "set -e; git switch -qc topic; echo b > b; git add b; git commit -qm b
    git tag -am one v1; git switch -q main; echo two >> a.txt; git commit -qam two
    git rebase -q main topic; git branch -m fix/x; echo c >> b; git stash -q; git gc -q";
const PRUNE: &str = "git reflog expire --expire=now --all && git gc -q --prune=now";

#[track_caller]
fn assert_is(repo: &Repo, state: &str, context: &str) {
    assert_eq!(repo.state(), state, "{context}");
    assert_eq!(repo.sh("find .git -name '*.lock'"), "", "{context}");
    repo.fsck();
}

/// Returns the undo's own id.
#[track_caller]
fn undo(repo: &Repo, args: &[&str]) -> String {
    let said = repo.cli(&[&["undo"], args].concat()).succeeds();
    said.split_whitespace().last().unwrap().into()
}

#[track_caller]
fn assert_refused(repo: &Repo, args: &[&str], mentioning: &str) {
    let files = repo.tree();
    repo.cli(&[&["undo"], args].concat()).fails(1, mentioning);
    files.assert_same(&repo.tree(), mentioning);
}

#[test]
fn a_days_work_is_undone_and_so_is_the_undo() {
    for repo in [FILES, SHA256, REFTABLE]
        .into_iter()
        .filter_map(Repo::in_format)
    {
        let before = repo.state();
        repo.inside(DAY).ok();
        let after = repo.state();
        repo.git("status");
        let id = undo(&repo, &[]);
        assert_is(&repo, &before, "undone");
        repo.git("status");
        undo(&repo, &[&id]);
        assert_is(&repo, &after, "brought back");
    }
}

#[test]
fn the_tool_undoes_git_and_other_tools_still_cannot_change_it() {
    for script in [
        DAY,
        BRANCH,
        "git config user.name Robin",
        "git worktree add -q two",
    ] {
        let repo = Repo::new();
        repo.git("gc -q");
        let (before, config) = (repo.state(), repo.text(".git/config"));
        let mut host = repo.commands(&[]);
        run(&mut host, script).ok();
        repo.sh("touch a.txt; git status");
        host.tool("undo_change", json!({})).ok();
        assert_is(&repo, &before, script);
        assert_eq!(repo.text(".git/config"), config);
        assert!(!repo.exists("two") && !repo.exists(".git/worktrees"));
        host.write_file(".git/config", "").denied();
        host.write_file(".git/refs/heads/x", "").denied();
    }
}

#[test]
fn what_moves_nothing_stops_no_undo() {
    let harmless = [
        "touch a.txt; git status",
        "git pack-refs --all",
        "git gc -q",
        "git switch -q --detach; git switch -q -",
        "echo other > .git/COMMIT_EDITMSG",
    ];
    for setup in ["true", "git pack-refs --all"] {
        for since in harmless {
            let repo = Repo::new();
            repo.sh(setup);
            let before = repo.state();
            let mut host = repo.commands(&[]);
            run(
                &mut host,
                &format!("{COMMIT} && {BRANCH} && echo 3 >> b && git stash -q"),
            )
            .ok();
            repo.sh(since);
            host.tool("undo_change", json!({})).ok();
            assert_is(&repo, &before, &format!("{setup}; {since}"));
        }
    }
}

#[test]
fn a_large_index_may_be_refreshed_between_changes_and_after_them() {
    let repo = Repo::new();
    repo.sh("seq -f %0200g 1200 | xargs touch; git add -A; git commit -qm many");
    let before = repo.state();
    for _ in 0..2 {
        repo.inside(COMMIT).ok();
        repo.sh("touch -d 2002-02-02 a.txt; git status");
    }
    undo(&repo, &["--since", "1h"]);
    assert_is(&repo, &before, "undone");
}

#[test]
fn the_users_own_branch_stays() {
    let repo = Repo::new();
    repo.inside(BRANCH).ok();
    repo.git("branch fix/mine");
    undo(&repo, &[]);
    assert_eq!(repo.git("branch"), "  fix/mine\n* main\n");
    repo.fsck();
}

#[test]
fn what_the_user_has_moved_is_overwritten_only_by_force() {
    for (script, since, why) in [
        (
            COMMIT,
            "git commit -q --allow-empty -m mine",
            "the branch main",
        ),
        (
            COMMIT,
            "git commit -q --allow-empty -m mine; git gc -q",
            "the branch main",
        ),
        (COMMIT, "touch mine; git add mine", "the index"),
        (COMMIT, "git switch -qc mine", "HEAD"),
        (COMMIT, "git switch -q --detach", "HEAD"),
        ("git branch x", "git switch -q x", "HEAD"),
        (BRANCH, "git branch -qD main", "HEAD"),
        ("git tag v1", "git pack-refs --all", "the tag v1"),
        (
            "echo 2 > a.txt; git stash -q",
            "echo 3 > a.txt; git stash -q",
            "the stash",
        ),
    ] {
        let repo = Repo::new();
        repo.inside(script).ok();
        repo.sh(since);
        let mine = repo.state();
        assert_refused(&repo, &[], why);
        assert_refused(&repo, &["--merge"], why);
        let id = undo(&repo, &["--force"]);
        repo.fsck();
        undo(&repo, &[&id]);
        assert_is(&repo, &mine, since);
    }
}

#[test]
fn nothing_is_undone_while_the_users_git_holds_a_lock() {
    let repo = Repo::new();
    let before = repo.state();
    let mut host = repo.commands(&[]);
    run(&mut host, COMMIT).ok();
    for name in ["index", "HEAD", "refs/heads/main", "packed-refs"] {
        let lock = format!(".git/{name}.lock");
        repo.write(&lock, "mine");
        assert_refused(&repo, &["--force"], &lock);
        let refusal = host.tool("undo_change", json!({}));
        refusal.fails(Code::ConcurrencyConflict).mentions(&lock);
        repo.remove(&lock);
    }
    undo(&repo, &[]);
    assert_is(&repo, &before, "undone");
}

#[test]
fn an_undo_that_needs_a_pruned_object_is_refused() {
    let side = format!("{BRANCH} && git switch -q main");
    for format in [FILES, SHA256, REFTABLE] {
        for (setup, script) in [
            (&*side, "git branch -qD fix/a.key"),
            ("echo 2 > a.txt; git add a.txt", "git reset -q --hard"),
            ("echo 2 > a.txt; git stash -q", "git stash drop -q"),
        ] {
            let Some(repo) = Repo::in_format(format) else {
                continue;
            };
            repo.sh(setup);
            repo.inside(script).ok();
            repo.sh(PRUNE);
            assert_refused(&repo, &["--force"], "only the work tree");
        }
        let Some(repo) = Repo::in_format(format) else {
            continue;
        };
        repo.inside(COMMIT).ok();
        let id = undo(&repo, &[]);
        repo.git("prune --expire=now");
        assert_refused(&repo, &[&id], "pruned");
    }
}

#[test]
fn a_path_is_undone_in_the_work_tree_only() {
    for path in ["a.txt", "."] {
        let repo = Repo::new();
        let before = repo.state();
        repo.inside(COMMIT).ok();
        undo(&repo, &["--path", path]);
        assert_eq!(repo.git("log --format=%s"), "two\nstart\n");
        assert_eq!(repo.git("status --porcelain"), " M a.txt\n");
        undo(&repo, &[]);
        assert_is(&repo, &before, path);
    }
}

#[test]
fn a_merging_undo_keeps_a_later_edit_and_takes_back_the_commit() {
    let repo = Repo::new();
    repo.sh("seq 9 > a.txt; git commit -qam nine");
    repo.inside(COMMIT).ok();
    repo.sh("sed -i 1s/1/mine/ a.txt; git status");
    undo(&repo, &["--merge"]);
    assert_eq!(repo.git("log --format=%s"), "nine\nstart\n");
    assert_eq!(repo.git("diff --numstat"), "1\t1\ta.txt\n");
}

#[test]
fn a_new_repository_goes_whole_or_not_at_all() {
    let start = "git init -q && echo one > a.txt && git add a.txt && git commit -qm start";
    let repo = Repo::unborn();
    let mut host = repo.commands(&[]);
    run(&mut host, start).ok();
    run(&mut host, COMMIT).ok();
    host.tool("undo_change", json!({})).ok();
    repo.fsck();
    repo.git("branch mine");
    assert_refused(&repo, &["--force"], "has been added since");
    repo.git("branch -qD mine");
    repo.git("gc -q");
    let state = repo.state();
    let id = undo(&repo, &[]);
    assert_eq!(repo.names("."), [""; 0]);
    undo(&repo, &[&id]);
    assert_is(&repo, &state, "brought back");

    let repo = Repo::unborn();
    let mut host = repo.commands(&[]);
    run(&mut host, start).ok();
    host.tool("undo_change", json!({})).ok();
    assert_eq!(repo.names("."), [""; 0]);
}
