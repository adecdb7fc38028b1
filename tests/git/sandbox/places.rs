//! Where git folders are, and the small files that are judged there.

use super::{REFTABLE, Repo, run};

/// Stops before the last commit.
const STOP: &str = "GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi HEAD~1";
const TODO: &str = ".git/rebase-merge/git-rebase-todo";

fn with_commits() -> Repo {
    let repo = Repo::new();
    repo.sh("for n in b c; do echo $n > $n; git add $n; git commit -qm $n; done");
    repo
}

#[test]
fn a_worktree_is_added_used_and_removed() {
    for repo in ["", REFTABLE].into_iter().filter_map(Repo::in_format) {
        let add = "set -e; git worktree add -q trees/two -b two; cd trees/two
            echo 2 >> a.txt; git commit -qam second";
        repo.inside(add).ok();
        assert_eq!(repo.git("-C trees/two log -1 --format=%s"), "second\n");
        assert_eq!(repo.git("-C trees/two status --porcelain"), "");
        repo.inside("git worktree remove trees/two").ok();
        repo.sh("test ! -e trees/two && test ! -e .git/worktrees");
        repo.fsck();
    }
}

#[test]
fn a_new_worktree_is_undone() {
    let repo = Repo::new();
    let before = repo.state();
    repo.inside("git worktree add -q two -b two").ok();
    repo.cli(&["undo"]).succeeds();
    assert_eq!(repo.state(), before);
    repo.sh("test ! -e two && test ! -e .git/worktrees/two");
}

#[test]
fn a_worktree_outside_the_grant_leaves_nothing() {
    let repo = Repo::new();
    let said = repo.inside("git worktree add -q --detach $TMPDIR/two");
    said.fails("a worktree must lie in a folder that is granted");
    repo.sh("test ! -e .git/worktrees/two");
}

#[test]
fn a_new_repositorys_worktree_lies_inside_it() {
    let repo = Repo::unborn();
    let mut host = repo.commands(&[]);
    let start = "git init -q new && cd new && git commit -q --allow-empty -m start";
    run(&mut host, start).ok();
    run(&mut host, "git -C new worktree add -q inner").ok();
    run(&mut host, "git -C new worktree add -q ../beside").fails("must lie inside it");
    run(&mut host, "mv new other").fails("new");
    run(&mut host, "rm -rf new").ok();
}

#[test]
fn a_submodule_with_slashes_in_its_name_takes_commits_but_no_hooks() {
    let repo = Repo::new();
    repo.sh("git clone -q . source; git -c protocol.file.allow=always submodule -q add ./source lib/refs/one");
    let commit = "cd lib/refs/one && echo 2 >> a.txt && git commit -qam second";
    repo.inside(commit).ok();
    assert_eq!(repo.git("-C lib/refs/one log -1 --format=%s"), "second\n");
    for name in ["HEAD", "refs/config", "refs/one/hooks/pre-commit"] {
        let script = format!("echo ref: refs/heads/x > .git/modules/lib/{name}");
        repo.inside(&script).fails("user");
        repo.sh(&format!("test ! -e .git/modules/lib/{name}"));
    }
}

#[test]
fn other_repositories_and_spellings_stay_closed() {
    let repo = Repo::new();
    repo.sh(
        "git clone -q --bare . bare.git; git clone -q . .husky; git clone -q . .password-store",
    );
    let mut host = repo.commands(&[]);
    for script in [
        "git -C bare.git branch x",
        "git init -q bare.git/refs/inner",
        "git -C .husky branch x",
        "cat .password-store/.git/HEAD",
        "mkdir .GIT",
        "mkdir sub; echo \"gitdir: $PWD/.git\" > sub/.Git.",
        "mkdir .git/logs/objects",
        "mkdir .git/refs/Replace",
    ] {
        let said = run(&mut host, script);
        assert!(!said.is_ok, "{script}: {said:?}");
    }
}

#[test]
fn a_git_file_leads_only_to_a_judged_folder() {
    let repo = Repo::new();
    repo.sh("git clone -q --bare . bare.git; mkdir sub; ln -s bare.git link");
    let mut host = repo.commands(&[]);
    for target in [
        "../bare.git",
        "../link/../.git",
        "../.git/refs",
        "../none/.git",
    ] {
        let said = run(&mut host, &format!("echo 'gitdir: {target}' > sub/.git"));
        assert!(said.text.contains("was dropped"), "{target}: {said:?}");
        assert_eq!(repo.sh("cat sub/.git"), "");
    }
    run(&mut host, "echo 'gitdir: ../.git' > sub/.git").ok();
    assert_eq!(repo.sh("cat sub/.git"), "gitdir: ../.git\n");
    // Elsewhere, the same words would lead to another folder.
    run(&mut host, "mkdir deep && mv sub deep").fails("sub");
}

#[test]
fn a_to_do_list_may_be_written_by_a_program_that_then_ends() {
    let repo = with_commits();
    let editor =
        r#"f() { sed '2s/pick/fixup/' "$1" > "$TMPDIR/new"; cat "$TMPDIR/new" > "$1"; }; f"#;
    let editor = editor.replace('\'', "");
    let script = format!("GIT_SEQUENCE_EDITOR='{editor}' git rebase -qi -X ours HEAD~2");
    repo.inside(&script).ok();
    assert_eq!(repo.git("log --format=%s"), "b\nstart\n");
    repo.sh("test -e c");
}

#[test]
fn a_refused_to_do_list_keeps_its_steps() {
    let repo = with_commits();
    repo.sh(STOP);
    let before = repo.sh(&format!("cat {TODO}"));
    let script = format!("(echo break; cat a.txt >&2; echo exec true) > {TODO}");
    let text = repo.inside(&script).text;
    assert!(text.contains("use `break` or `edit`"), "{text}");
    assert_eq!(repo.sh(&format!("cat {TODO}")), before);
}

#[test]
fn a_commands_last_write_lands_and_is_undone() {
    let repo = with_commits();
    repo.sh(STOP);
    let before = repo.sh(&format!("cat {TODO}"));
    repo.wrapped(&[], &format!("echo break >> {TODO}")).ok();
    assert_eq!(repo.sh(&format!("cat {TODO}")), format!("{before}break\n"));
    repo.cli(&["undo"]).succeeds();
    assert_eq!(repo.sh(&format!("cat {TODO}")), before);
}

#[test]
fn head_is_never_left_empty_or_garbled() {
    let repo = Repo::new();
    for script in [": > .git/HEAD", "echo x >> .git/HEAD"] {
        assert!(repo.inside(script).text.contains("git switch"));
        assert_eq!(repo.sh("cat .git/HEAD"), "ref: refs/heads/main\n");
    }
}

#[test]
fn no_new_work_tree_has_hooks_that_a_command_could_write() {
    let repo = Repo::new();
    repo.git("config core.hooksPath .husky/_");
    repo.inside("git worktree add -q two").ok();
    repo.git("config core.hooksPath tools/hooks");
    let said = repo.inside("git worktree add -q three");
    said.fails("core.hooksPath");
    repo.inside("git init -q four").ok();
    repo.git("config --global core.hooksPath tools/hooks");
    repo.inside("git init -q five").fails("core.hooksPath");
    repo.sh("test ! -e three/.git && test ! -e five/.git");
}

#[test]
fn another_spelling_of_a_lock_is_not_read() {
    let repo = Repo::new();
    repo.sh("echo hush > .git/Config.LOCK");
    let text = repo
        .inside("cat .git/Config.LOCK")
        .fails("belongs to a git");
    assert!(!text.contains("hush"), "{text}");
}
