//! Command lines give the same result confined as unconfined.
//!
//! Each line runs in three repositories: unconfined, by `run_command`, and under `grantfs run`.
//! With fixed dates even the hashes agree, so output, exit code and state are compared whole.

use super::{FILES, REFTABLE, Repo, SHA256, run};
use crate::support::Peer;

const DATES: &str = "export GIT_AUTHOR_DATE=2020-01-01T00:00Z GIT_COMMITTER_DATE=2020-01-01T00:00Z \
                     GIT_EDITOR=true GIT_CONFIG_NOSYSTEM=1";

/// A hook, a remote in the grant that is one commit ahead, and a submodule.
const SETUP: &str = "git commit -q --amend --reset-author -m start
    printf '/up/\\n/two/\\n/new/\\n/copy/\\n' >>.git/info/exclude
    git clone -q . up; git -C up commit -q --allow-empty -m ahead; git remote add origin ./up
    git -c protocol.file.allow=always submodule -q add \"$PWD/up\" lib
    git config -f .gitmodules submodule.lib.url ./up; git commit -qam lib
    printf '#!/bin/sh\\necho Hooked: yes >>$1\\n' >.git/hooks/commit-msg; chmod +x .git/hooks/commit-msg";

/// Each must succeed unconfined, so `!` marks a command that stops at a conflict.
const LINES: &[&str] = &[
    "git status && git log --stat && git config user.name",
    "echo two >>a.txt && echo b >b && git diff && git add -A && git diff --cached",
    "git commit -m second && git commit --amend -m amended && git log -1 --format=%B",
    "echo x >>a.txt && echo x >>b && git commit -m partial b && git restore a.txt",
    "mkdir d && git mv b d/b && chmod +x d/b && ln -s a.txt link && git add . && git commit -m moved",
    "git rm link && git restore --staged --worktree link && echo n >n && git add -N n && git reset && git clean -f",
    "git branch x/y && git branch -m x/y x && git branch -c x z && git branch -D x z",
    "git tag v1 && git tag -a v2 -m two && git describe && git tag -d v1",
    "git switch -c topic && echo topic >a.txt && git commit -am topic && echo t >t && git add t && git commit -m t",
    "git switch - && echo main >a.txt && git commit -am main",
    "git switch --detach HEAD~ && git checkout main",
    "echo s >>a.txt && echo u >u && git stash -u && echo r >>a.txt && git stash push a.txt && git stash list",
    "git stash drop && git stash pop && git reset --hard && git clean -f",
    "! git merge topic",
    "git merge --abort && ! git merge topic && git checkout --theirs a.txt && git commit -a --no-edit",
    "git reset --hard HEAD~ && git merge --squash -X ours topic && git commit --no-edit && git reset --hard HEAD~",
    "! git cherry-pick main..topic",
    "git cherry-pick --skip && git revert --no-edit HEAD && git reset --hard HEAD~2",
    "git format-patch --stdout main..topic >p && ! git am -3 p",
    "git am --skip && rm p && git reset --hard HEAD~",
    "! git rebase --apply main topic && git rebase --abort",
    "! git rebase main topic",
    "echo both >a.txt && git add a.txt && git rebase --continue",
    "GIT_SEQUENCE_EDITOR='sed -i 2s/pick/squash/' git rebase -i HEAD~2",
    "GIT_SEQUENCE_EDITOR='sed -i 1s/pick/edit/' git rebase -i HEAD~2",
    "git commit --amend -m edited && git rebase --continue",
    "echo f >>t && git commit -a --fixup HEAD && echo dirty >>t && git rebase -i --autosquash --autostash -X ours main",
    "git restore . && git switch main && git merge --no-ff topic",
    "git bisect start HEAD v2~2 && git bisect run test ! -e t",
    "git bisect reset && git notes add -m note && git notes show",
    "git fetch origin && git switch -c up origin/main && git pull --rebase && git config branch.up.remote",
    "git branch -m down && git switch main && git branch -D down",
    "git config user.name Robin && git config pull.rebase true && git commit --allow-empty -m robin",
    "git worktree add two && cd two && echo w >w && git add w && git commit -m w && git status",
    "git worktree lock two && git worktree unlock two && git worktree remove two && git worktree prune",
    "cd lib && git switch -c fix && echo l >l && git add l && git commit -m l && cd .. && git commit -am bump",
    "git init new && cd new && echo n >n && git add n && git commit -m n && git config core.filemode && ! git config core.symlinks",
    "git clone up copy && git -C copy log --oneline && git -C copy status",
    "git pack-refs --all && git branch -d topic && git gc -q && git reflog -3 --format=%gs",
    "git commit --allow-empty -m last && git repack -adq && git commit-graph write --reachable && git fsck --no-dangling",
];

/// Prints the output and the exit code as one line, which a reply carries unchanged.
fn script(line: &str) -> String {
    format!(
        "{DATES}; {{ echo '<<'; ({line}) 2>&1 </dev/null; echo \"exit $? >>\"; }} \
         | tr -s '[:space:][:cntrl:]' ' '; echo"
    )
}

fn result(repo: &Repo, said: &str) -> String {
    let start = said.find("<<").unwrap_or_else(|| panic!("{said}"));
    let end = said.rfind(">>").unwrap_or_else(|| panic!("{said}"));
    let output = said[start..end].replace(&repo.root, "ROOT");
    format!("{output}\n{}", repo.state())
}

fn agrees_with_its_twin(format: &str) {
    let [Some(twin), Some(served), Some(wrapped)] = [format; 3].map(Repo::in_format) else {
        return;
    };
    for repo in [&twin, &served, &wrapped] {
        repo.sh(&format!("set -e; {DATES}; {SETUP}"));
    }
    let mut session = served.commands(&[]);
    let shell = r#"while read -r line; do (eval "$line"); done"#;
    let mut host = Peer::spawn(&mut wrapped.command(&["run", "--", "sh", "-c", shell]));

    for line in LINES {
        let script = script(line);
        host.send_line(script.as_str());
        let expected = result(&twin, &twin.sh(&script));
        assert!(expected.contains("exit 0 \n"), "{line}: {expected}");
        let reply = run(&mut session, &script).ok();
        let results = [
            ("run_command", result(&served, &reply)),
            ("run", result(&wrapped, &host.raw_line())),
        ];
        for (way, found) in results {
            assert!(
                found == expected,
                "{line}\nunconfined: {expected}\n{way}: {found}\nthe reply: {reply}"
            );
        }
    }
    session.finish();
    host.finish();
    served.fsck();
    wrapped.fsck();
}

#[test]
fn git_agrees_with_its_unconfined_twin() {
    agrees_with_its_twin(FILES);
}

#[test]
fn git_agrees_with_its_twin_in_a_reftable_repository() {
    agrees_with_its_twin(REFTABLE);
}

#[test]
fn git_agrees_with_its_twin_in_a_sha256_repository() {
    agrees_with_its_twin(SHA256);
}
