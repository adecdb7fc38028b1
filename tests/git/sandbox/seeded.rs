//! Random git commands are undone. `GRANTFS_TEST_SEEDS` sets the number of seeds.

use serde_json::json;

use super::{FILES, REFTABLE, Repo, SHA256, run};
use crate::support::random::{Dice, check_every_seed};

const SEEDS: u64 = 6;
const SCRIPTS: usize = 4;
const COMMANDS_IN_A_SCRIPT: usize = 4;

/// The user's unfinished work: packed and loose refs, a stash, and staged and unstaged edits.
const SETUP: &str =
    "set -e; git switch -qc one; echo 1 >>a.txt; echo 1 >b; git add .; git commit -qm 1
    git tag v; git switch -qc x/y main; echo 2 >c; git add .; git commit -qm 2; git pack-refs --all
    git switch -q main; echo 3 >>a.txt; git commit -qam 3; echo 4 >>a.txt; git stash -q";
const UNFINISHED: [&str; 3] = ["", "echo 5 >b; git add b; echo 6 >>b", "echo 7 >untracked"];

/// `$B` is a branch, `$F` a file and `$N` a number. Many fail or stop at a conflict, as they may.
const COMMANDS: &[&str] = &[
    "echo $N >>$F",
    "echo $N >>$F; git add $F",
    "echo $N >>$F; git add -A; git commit -m $N",
    "echo $N >$F; git add $F; git commit -m $N $F",
    "git commit -a --amend -m $N",
    "git rm -f $F",
    "git mv $F moved$N",
    "git restore --staged --worktree $F",
    "git status",
    "git switch $B",
    "git switch -C $B",
    "git switch -c new$N",
    "git switch --detach $B",
    "git branch -D $B",
    "git branch -M $B renamed$N",
    "git branch -u $B",
    "git tag -f v",
    "git tag -a v$N -m $N",
    "git tag -d v",
    "echo $N >>a.txt; git stash -u",
    "git stash pop",
    "git stash clear",
    "git merge $B",
    "git rebase $B",
    "git cherry-pick $B",
    "git revert HEAD",
    "git add -A; git rebase --continue || git commit -m $N",
    "git rebase --abort || git merge --abort",
    "git reset --hard $B",
    "git reset HEAD~",
    "git bisect start HEAD HEAD~2",
    "git notes add -fm $N",
    "git config user.name n$N",
    "git worktree add tree$N",
    "git init nested$N; git -C nested$N commit --allow-empty -m $N",
    "git pack-refs --all",
    "git gc",
    "git reflog expire --expire=now --all; git gc --prune=now",
];

fn script(dice: &mut Dice) -> String {
    let mut script = String::from("export GIT_EDITOR=true\n");
    for _ in 0..COMMANDS_IN_A_SCRIPT {
        let command = dice.pick(COMMANDS);
        let command = command.replace("$B", dice.pick(&["main", "one", "x/y"]));
        let command = command.replace("$F", dice.pick(&["a.txt", "b", "c"]));
        script += &command.replace("$N", &dice.below(1000).to_string());
        script += "\n";
    }
    script
}

/// The long status tells of an unfinished merge, rebase or bisection.
fn everything(repo: &Repo) -> String {
    let more = "export GIT_OPTIONAL_LOCKS=0
        git status; git diff-files -p; git worktree list; git config --local -l; ls -A";
    repo.state() + &repo.sh(more)
}

#[track_caller]
fn assert_back(repo: &Repo, before: &str, story: &str) {
    let now = everything(repo);
    assert!(now == before, "{story}\nbefore:\n{before}\nnow:\n{now}");
    let fsck = repo.try_sh("git fsck --strict --no-dangling");
    assert_eq!(fsck.code, Some(0), "{story}\n{fsck:?}");
}

/// `undo_change` takes back each command's change in turn, through every earlier state.
fn undo_each_change(repo: &Repo, scripts: &[String], story: &str) -> bool {
    let mut host = repo.commands(&[]);
    let mut changes = Vec::new();
    for script in scripts {
        let before = everything(repo);
        let reply = run(&mut host, script).text;
        match reply.split_once("as change ") {
            Some((_, rest)) => {
                let is_in_id = |c: &char| c.is_ascii_alphanumeric() || *c == '-';
                let id: String = rest.chars().take_while(is_in_id).collect();
                changes.push((id, before));
            }
            None => assert_back(repo, &before, &format!("{story}\nno change in {reply}")),
        }
    }
    for (id, before) in changes.iter().rev() {
        let outcome = host.tool("undo_change", json!({"id": id}));
        assert!(outcome.is_ok(), "{story}\n{id}: {}", outcome.text());
        assert_back(repo, before, &format!("{story}\nafter undoing {id}"));
    }
    !changes.is_empty()
}

/// `grantfs undo` takes back the session that `work` runs.
fn undo_the_session(repo: &Repo, story: &str, work: impl FnOnce()) -> bool {
    let before = everything(repo);
    work();
    if everything(repo) == before {
        return false;
    }
    // It refreshes the index, which must not count as the user's change.
    repo.git("status");
    let undo = repo.cli(&["undo", "--since", "1h"]);
    assert_eq!(undo.code, Some(0), "{story}\n{undo:?}");
    assert_back(repo, &before, story);
    true
}

fn check(format: &str, first_seed: u64) {
    if Repo::in_format(format).is_none() {
        return;
    }
    check_every_seed(SEEDS, |seed| {
        let mut dice = Dice(first_seed + seed);
        let repo = Repo::in_format(format).unwrap();
        repo.sh(&format!("{SETUP}\n{}", dice.pick(&UNFINISHED)));
        let scripts: Vec<_> = (0..SCRIPTS).map(|_| script(&mut dice)).collect();
        let story = format!("seed {seed}:\n{}", scripts.join("\n"));
        match seed % 3 {
            0 => undo_each_change(&repo, &scripts, &story),
            1 => undo_the_session(&repo, &story, || {
                let mut host = repo.commands(&[]);
                for script in &scripts {
                    run(&mut host, script);
                }
                host.finish();
            }),
            _ => undo_the_session(&repo, &story, || {
                repo.wrapped(&[], &scripts.concat());
            }),
        }
    });
}

#[test]
fn random_git_commands_are_undone() {
    check(FILES, 0);
}

#[test]
fn random_git_commands_are_undone_in_a_reftable_repository() {
    check(REFTABLE, 1 << 20);
}

#[test]
fn random_git_commands_are_undone_in_a_sha256_repository() {
    check(SHA256, 2 << 20);
}
