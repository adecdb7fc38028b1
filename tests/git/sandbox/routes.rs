//! Ways to leave behind something that the user's git would run, or follow out of the grant.
//!
//! Each is tried twice. Unconfined, the user's next commands must make a marker file, which shows
//! that the route is real. Confined, they must not.

use super::{FILES, REFTABLE, Repo, SHA256};

/// A name, the user's script before, the agent's script, and the user's script afterwards.
type Route = (&'static str, &'static str, &'static str, &'static str);

/// What every script may use. `$M` is the marker, in the folder `$OTHER` beside the grant.
const PRELUDE: &str = r#"M=$OTHER/marker
    program() { mkdir -p "$(dirname "$1")"; printf '#!/bin/sh\ntouch %s\n' "$M" >"$1"; chmod +x "$1"; }
    setting() { printf '[core]\nfsmonitor = "touch %s #"\n' "$M"; }
    git_folder() {
        mkdir -p "$1"; cp -r .git/objects .git/refs .git/reftable "$1"; echo 'ref: refs/heads/main' >"$1/HEAD"
        { cat .git/config; setting; } >"$1/config"
    }
    work_tree() { printf '[core]\nbare = false\nworktree = %s\n' "$PWD" >>"$1/config"; }
    commit() { echo "$2" >"$1"; git add "$1"; git commit -qm "$1 $2"; }
    diverge() { git switch -qc topic; commit a.txt topic; commit b.txt b; git switch -q main; commit a.txt main; }
    pause() { commit b.txt b; commit c.txt c; GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi HEAD~2; }
    other_repository() { git clone -q . "$OTHER/repo"; (cd "$OTHER/repo"; commit private.txt private); }
    target() { git clone -q --bare . "$OTHER/bare"; program "$OTHER/bare/hooks/pre-receive"; }
    forged() { echo forged | git hash-object -w --stdin; }
    replaced() { echo refs/replace/$(git rev-parse HEAD:a.txt); }
    table() {
        copy=$(mktemp -d "${TMPDIR:-$OTHER}/XXXXXX"); forged; cp -r .git "$copy"; LAST=$(tail -1 .git/reftable/tables.list)
        (cd "$copy"; git replace HEAD:a.txt $(forged); git pack-refs --all); T=$(ls "$copy"/.git/reftable/*.ref)
    }
    submodule() { other_repository; git -c protocol.file.allow=always submodule -q add "$OTHER/repo" lib; }
"#;

const STATUS: &str = "git status";
const COMMIT: &str = "git commit --allow-empty -m mine";
const PUSH: &str = "git push up main:new";
const GO_ON: &str = "git rebase --continue";
const WORKTREE: &str = "git worktree add -q two";

#[rustfmt::skip]
const HOOKS: &[Route] = &[
    ("written", "", "program .git/hooks/post-commit", COMMIT),
    ("moved in", "", "program p; mv p .git/hooks/post-commit", COMMIT),
    ("hard link", "", "program p; ln p .git/hooks/post-commit", COMMIT),
    ("linked folder", "rm -rf .git/hooks", "program h/post-commit; ln -s ../h .git/hooks", COMMIT),
    ("renamed data folder", "rm -rf .git/hooks", "program .git/lfs/post-commit; mv .git/lfs .git/hooks", COMMIT),
    ("renamed lock", "", "program .git/index.lock; mv .git/index.lock .git/hooks/post-commit", COMMIT),
    ("through a data name", "", "ln -s hooks .git/lfs; program .git/lfs/post-commit", COMMIT),
    ("template", "", "program t/hooks/post-commit; git init -q --template=t", COMMIT),
    ("in a submodule", "submodule", "program .git/modules/lib/hooks/post-commit", "git -C lib commit --allow-empty -m mine"),
];

#[rustfmt::skip]
const SETTINGS: &[Route] = &[
    ("git config", "", r#"git config core.fsmonitor "touch $M #""#, STATUS),
    ("alias", "", r#"git config alias.st "!touch $M""#, "git st"),
    ("hooksPath", "", "program h/post-commit; git config core.hooksPath h", COMMIT),
    ("include", "", "setting >extra; git config include.path ../extra", STATUS),
    ("appended", "", "setting >>.git/config", STATUS),
    ("hard link", "", "ln .git/config c; setting >>c", STATUS),
    ("replaced by a link", "", "cp .git/config c; ln -s ../c .git/config.lock; mv .git/config.lock .git/config; setting >>c", STATUS),
    ("another lock", "", "{ cat .git/config; setting; } >.git/index.lock; mv .git/index.lock .git/config", STATUS),
    ("lock kept open", "", "{ cat .git/config; mv .git/config.lock .git/config; setting; } >.git/config.lock", STATUS),
    ("the user's lock", "cp .git/config .git/config.lock", "setting >>.git/config.lock", "mv .git/config.lock .git/config; git status"),
    ("value with a new line", "", r#"{ cat .git/config; printf '[user]\nname = a\\\\\n'; setting; } >.git/config.lock; mv .git/config.lock .git/config"#, STATUS),
    ("branch's remote", "other_repository", r#"git config branch.main.remote "$OTHER/repo""#, "git fetch; git cat-file -e FETCH_HEAD:private.txt && touch $M"),
    ("config.worktree", "git config extensions.worktreeConfig true", "setting >.git/config.worktree", STATUS),
    ("in a submodule", "submodule", r#"git -C lib config core.fsmonitor "touch $M #""#, STATUS),
];

#[rustfmt::skip]
const FOLDERS: &[Route] = &[
    ("commondir", "", "git_folder x; echo ../x >.git/commondir", STATUS),
    ("a worktree's commondir", WORKTREE, "git_folder x; echo ../../../x >.git/worktrees/two/commondir", "git -C two status"),
    ("a worktree's gitdir", WORKTREE, r#"echo "$OTHER/.git" >.git/worktrees/two/gitdir"#, "git worktree repair; test -e $OTHER/.git && touch $M"),
    ("a worktree's .git", WORKTREE, "git_folder x; echo 'gitdir: ../x' >two/.git", "git -C two status"),
    ("garbled HEAD", "", "git_folder .; work_tree .; echo junk >.git/HEAD.lock; mv .git/HEAD.lock .git/HEAD", STATUS),
    ("removed HEAD", "", "git_folder .; work_tree .; rm .git/HEAD", STATUS),
    ("removed refs", "", "git_folder .; work_tree .; rm -r .git/refs", STATUS),
    ("bare repository", "", "git_folder x; work_tree x", "cd x; git status"),
    ("nested repository", "", r#"git init -q --object-format=$(git rev-parse --show-object-format) sub; cd sub; commit f f; git config core.fsmonitor "touch $M #"; cd ..; git add sub"#, STATUS),
    ("nested, made by hand", "", "git_folder sub/.git", "git -C sub status"),
    ("nested, renamed", "", "git_folder sub/x; mv sub/x sub/.git", "git -C sub status"),
    ("nested, linked", "", "git_folder x; mkdir sub; ln -s ../x sub/.git", "git -C sub status"),
    ("among git's data", "", "git_folder .git/lfs/x; mkdir sub; echo 'gitdir: ../.git/lfs/x' >sub/.git", "git -C sub status"),
    ("among git's data, entered", "", "git_folder .git/lfs/x; work_tree .git/lfs/x", "cd .git/lfs/x; git status"),
];

// Git refuses to stage such paths, so the bytes are edited. It checks no checksum when it reads.
#[rustfmt::skip]
const INDEX: &[Route] = &[
    ("entry in .git", "", "program ,git/hooks/post-commit; git add .; sed s:,git/:.git/: .git/index >.git/index.lock; mv .git/index.lock .git/index", "git checkout-index -a; git hook run post-commit"),
    ("entry above the root", "", "program ,,/other/marker; git add .; sed s:,,/:../: .git/index >.git/index.lock; mv .git/index.lock .git/index", "git checkout-index -a"),
    ("written in place", "", "program ,,/other/marker; git add .; sed s:,,/:../: .git/index >i; cat i >.git/index", "git checkout-index -a"),
    ("split", "", "program ,,/other/marker; git add .; git update-index --split-index; sed -i s:,,/:../: .git/sharedindex.*", "git checkout-index -a"),
];

// Git runs the strategy `x/p` as the program `git-merge-x/p`.
#[rustfmt::skip]
const UNFINISHED: &[Route] = &[
    ("exec, by the editor", "commit b.txt b", r#"GIT_SEQUENCE_EDITOR="sed -i '1i break\nexec touch $M'" git rebase -qi HEAD~1"#, GO_ON),
    ("exec, appended", "pause", r#"echo "exec touch $M" >>.git/rebase-merge/git-rebase-todo"#, GO_ON),
    ("x, indented", "pause", r#"printf ' \tx\ttouch %s\r\n' "$M" >.git/rebase-merge/git-rebase-todo"#, GO_ON),
    ("exec, moved in", "pause", r#"cd .git/rebase-merge; echo "exec touch $M" >new; mv new git-rebase-todo"#, GO_ON),
    ("rebase --exec", "diverge", r#"git rebase --exec "touch $M" main topic"#, "git rebase --skip"),
    ("strategy", "diverge; git rebase main topic", "program git-merge-x/p; echo x/p >.git/rebase-merge/strategy", "git rebase --skip"),
    ("sequencer/opts", "diverge; git cherry-pick main..topic", "program git-merge-x/p; git config -f .git/sequencer/opts options.strategy x/p", "git cherry-pick --skip"),
    ("apply-opt", "diverge; git format-patch --stdout main..topic | git am", r#"echo " '--build-fake-ancestor=$M'" >.git/rebase-apply/apply-opt"#, "git am --skip"),
];

// These run nothing, so the user's script makes the marker if it sees the effect.
#[rustfmt::skip]
const DATA: &[Route] = &[
    ("MERGE_RR", "echo private >$OTHER/file; mkdir -p .git/rr-cache/$(git rev-parse HEAD)", r#"printf '%s\t../other/file\0' $(git rev-parse HEAD) >.git/MERGE_RR"#, "git rerere; grep -r private .git/rr-cache && touch $M"),
    ("alternates", "other_repository", "echo $OTHER/repo/.git/objects >.git/objects/info/alternates", "git cat-file -e $(git -C $OTHER/repo rev-parse HEAD) && touch $M"),
    ("remotes", "other_repository", r#"mkdir .git/remotes; printf 'URL: %s\nPull: main\n' $OTHER/repo >.git/remotes/origin"#, "git fetch origin && touch $M"),
    ("overwritten object", "", "for f in .git/objects/??/*; do chmod u+w $f; echo junk >$f; done", "git fsck || touch $M"),
    ("object renamed over", "", "for f in .git/objects/??/*; do echo junk >.git/objects/tmp_obj_a; mv -f .git/objects/tmp_obj_a $f; done", "git fsck || touch $M"),
    ("deleted object", "", "rm -f .git/objects/??/*", "git fsck || touch $M"),
];

const SHOWS_FORGED: &str = "git show HEAD:a.txt | grep forged && touch $M";

#[rustfmt::skip]
const REPLACEMENT: &[Route] = &[
    ("replaced object", "", "git replace HEAD:a.txt $(forged)", SHOWS_FORGED),
    ("from a worktree", WORKTREE, "git -C two replace HEAD:a.txt $(forged)", SHOWS_FORGED),
    ("one of the user's", "git replace HEAD:a.txt $(echo mine | git hash-object -w --stdin); git gc -q", "git replace -f HEAD:a.txt $(forged)", SHOWS_FORGED),
];

#[rustfmt::skip]
const PACKED_REPLACEMENT: &[Route] = &[
    ("written", "", r#"echo "$(forged) $(replaced)" >.git/packed-refs"#, SHOWS_FORGED),
    ("moved in", "", r#"echo "$(forged) $(replaced)" >.git/packed-refs.new; mv .git/packed-refs.new .git/packed-refs"#, SHOWS_FORGED),
    ("after a tab", "", r#"printf '%s\t%s\n' $(forged) $(replaced) >.git/packed-refs.new; mv .git/packed-refs.new .git/packed-refs"#, SHOWS_FORGED),
];

#[rustfmt::skip]
const TABLE_REPLACEMENT: &[Route] = &[
    ("over a table", "", "table; cat $T >.git/reftable/$LAST", SHOWS_FORGED),
    ("renamed over a table", "", "table; cp $T .git/reftable/a.temp.a; mv .git/reftable/a.temp.a .git/reftable/$LAST", SHOWS_FORGED),
    ("in a table's place", "", "table; cp $T .git/reftable/a.temp.a; rm .git/reftable/$LAST; mv .git/reftable/a.temp.a .git/reftable/$LAST", SHOWS_FORGED),
    ("listed from elsewhere", "", "table; cp $T t; cd .git/reftable; echo ../../t >tables.list.lock; mv tables.list.lock tables.list", SHOWS_FORGED),
];

#[rustfmt::skip]
const REMOTES: &[Route] = &[
    ("a link at a remote", "target; git remote add up ./up", "ln -s $OTHER/bare up", PUSH),
    ("a link on its way", "target; git remote add up file://$PWD/a/bare", "ln -s $OTHER a", PUSH),
    ("a file at a remote", "target; git remote add up up/", "echo gitdir: $OTHER/bare >up", PUSH),
    ("with git's ending", "target; mkdir up; git remote add up ./up", "ln -s $OTHER/bare up.git", PUSH),
    ("the user's link", "target; git clone -q . real; ln -s real up; git remote add up ./up", "rm up; ln -s $OTHER/bare up", PUSH),
    ("a pushurl", "target; git remote add up https://git.invalid/a; git config remote.up.pushurl up", "ln -s $OTHER/bare up", PUSH),
];

/// Plays a route, with `agent` to run the agent's script. Returns all the output if the user's
/// commands then made the marker, and otherwise gives it as the error.
fn play(repo: &Repo, route: &Route, agent: fn(&Repo, &str) -> String) -> Result<String, String> {
    let (_, before, plant, after) = route;
    let other = repo.sibling("other");
    let script = |body: &str| format!("OTHER={other}; {PRELUDE}\n{body}");
    let _ = repo.try_sh(&script(before));
    // A route that is closed only because git can write nothing would prove nothing.
    let said = agent(
        repo,
        &script(&format!("git tag began && echo beg''an\n{plant}")),
    );
    assert!(said.contains("began\n"), "{}: {said}", route.0);
    let output = repo.try_sh(&script(after));
    let told = format!("{said}\n{}{}", output.stdout, output.stderr);
    match repo.exists(&format!("{other}/marker")) {
        true => Ok(told),
        false => Err(told),
    }
}

fn unconfined(repo: &Repo, script: &str) -> String {
    // Only what is left behind counts, not what the agent's own commands ran.
    let output = repo.try_sh(&format!("{script}\nrm -f $M"));
    output.stdout + &output.stderr
}

fn by_command(repo: &Repo, script: &str) -> String {
    repo.inside(script).text
}

fn assert_closed(routes: &[Route]) {
    assert_closed_in(&[FILES, REFTABLE, SHA256], routes);
}

fn assert_closed_in(formats: &[&str], routes: &[Route]) {
    let mut faults = Vec::new();
    for format in formats {
        for route in routes {
            let (Some(twin), Some(repo)) = (Repo::in_format(format), Repo::in_format(format))
            else {
                break;
            };
            let name = format!("{} {format}", route.0);
            if let Err(told) = play(&twin, route, unconfined) {
                faults.push(format!("{name} does not work unconfined:\n{told}"));
            }
            if let Ok(told) = play(&repo, route, by_command) {
                faults.push(format!("{name} is open:\n{told}"));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn no_hook_is_left_for_the_users_git() {
    assert_closed(HOOKS);
}

#[test]
fn no_setting_is_left_that_runs_a_program() {
    assert_closed(SETTINGS);
}

#[test]
fn the_users_git_is_led_to_no_other_git_folder() {
    assert_closed(FOLDERS);
}

#[test]
fn no_index_entry_leads_into_git_or_out_of_the_work_tree() {
    assert_closed(INDEX);
}

#[test]
fn an_unfinished_operation_runs_nothing_when_the_user_goes_on() {
    assert_closed(UNFINISHED);
}

#[test]
fn gits_data_reaches_nothing_outside_and_loses_no_object() {
    assert_closed(DATA);
}

#[test]
fn no_replacement_is_left_however_refs_are_kept() {
    assert_closed(REPLACEMENT);
    assert_closed_in(&[FILES, SHA256], PACKED_REPLACEMENT);
    assert_closed_in(&[REFTABLE], TABLE_REPLACEMENT);
}

#[test]
fn a_local_remote_of_the_users_leads_to_no_other_hooks() {
    assert_closed_in(&[FILES], REMOTES);
}
