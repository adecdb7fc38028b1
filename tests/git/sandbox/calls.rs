//! Locks, objects and renames in a git folder, and new repositories.

use serde_json::json;

use super::{Repo, run};

const LEFT_OVER: &str = "find .git -name '*.lock' -o -name '*tmp*'";

#[test]
fn a_branch_may_have_the_name_of_a_secret_or_of_an_ignored_folder() {
    let repo = Repo::new();
    repo.write(".gitignore", "logs\nbuild\n");
    for branch in ["fix.key", "id_rsa/a", "config", "build/x", "opencode.json"] {
        let script = format!("git switch -qc {branch} && git commit -q --allow-empty -m {branch}");
        repo.inside(&script).ok();
        assert_eq!(repo.git("log -1 --format=%s").trim(), branch);
    }
    repo.wrapped(&[], "git branch -m fix.key new.pem").ok();
    assert_eq!(repo.git("log -1 --format=%s new.pem"), "fix.key\n");
    assert_eq!(repo.sh(LEFT_OVER), "");
}

#[test]
fn the_users_own_rules_hold_in_a_git_folder() {
    let repo = Repo::new();
    let before = repo.state();
    for (flags, script, cause) in [
        (["--protect", ".git"], "git branch x", "--protect '.git'"),
        (["--protect", "tags"], "git tag x", "--protect 'tags'"),
        (["--read", ".git/refs"], "git branch x", "not granted"),
    ] {
        let mut host = repo.commands(&flags);
        run(&mut host, "git status && git log").ok();
        run(&mut host, script).fails(cause);
        host.finish();
        assert_eq!(repo.state(), before);
        assert_eq!(repo.sh(LEFT_OVER), "");
    }
    let script = "git remote add origin ../other";
    repo.wrapped(&["--protect", "!.git"], script).ok();
    assert_eq!(repo.git("remote"), "origin\n");
}

#[test]
fn a_lock_belongs_to_its_maker() {
    let repo = Repo::new();
    repo.write(".git/config.lock", "# hush\n");
    for script in [
        "cat .git/config.lock",
        "echo x >> .git/config.lock",
        "chmod 666 .git/config.lock",
        "rm .git/config.lock",
        "mv .git/config.lock .git/ORIG_HEAD",
        "touch .git/index.lock && mv .git/index.lock .git/config.lock",
    ] {
        let said = repo.inside(script).fails("outside this session");
        assert!(!said.contains("hush"), "{said}");
    }
    assert_eq!(repo.sh("cat .git/config.lock"), "# hush\n");
    // The command's own `index.lock` went when it ended.
    assert_eq!(repo.sh(LEFT_OVER), ".git/config.lock\n");
}

#[test]
fn a_descriptor_of_a_lock_does_not_write_what_has_landed() {
    let repo = Repo::new();
    let script = "exec 3> .git/HEAD.lock; echo 'ref: refs/heads/x' >&3
        mv .git/HEAD.lock .git/HEAD; echo late >&3; cat .git/HEAD";
    assert!(!repo.inside(script).ok().contains("late"));
    assert_eq!(repo.sh("cat .git/HEAD"), "ref: refs/heads/x\n");
    assert_eq!(repo.sh(script), "ref: refs/heads/x\nlate\n");
}

#[test]
fn objects_are_only_added_and_the_repository_stays_one() {
    let repo = Repo::new();
    let id = repo.git("rev-parse HEAD:a.txt");
    let object = format!(".git/objects/{}/{}", &id[..2], id[2..].trim());
    let before = repo.state();
    for script in [
        "rm -f $o",
        "chmod 666 $o; echo x > $o",
        "touch -d 2001-01-01 $o",
        "echo x > .git/objects/tmp_x; mv -f .git/objects/tmp_x $o",
        "mv $o .git/ORIG_HEAD; rm -f .git/ORIG_HEAD",
        "rm .git/HEAD .git/config; mv .git/refs .git/logs/x; mv .git plain",
        "chmod 0 .git/HEAD .git/objects .git/refs .git",
        "ln -s ../../../a.txt .git/refs/heads/x; ln a.txt .git/refs/heads/y",
    ] {
        let look = format!("stat -c '%a %s %Y' {object}; stat -c %a .git .git/HEAD .git/refs");
        let earlier = repo.sh(&look);
        repo.inside(&format!("o={object}; {script}"));
        assert_eq!(repo.sh(&look), earlier, "{script}");
        assert_eq!(repo.state(), before, "{script}");
        repo.fsck();
    }
    let said = repo.inside("git gc -q --prune=now").ok();
    assert!(!said.contains("warning"), "{said}");
    assert!(repo.exists(&object));
}

#[test]
fn a_shared_repository_keeps_its_modes() {
    let repo = Repo::new();
    repo.sh("git config core.sharedRepository group; chmod 600 .git/config");
    let script = "umask 022; git switch -qc a/b && echo 2 > a.txt && git commit -qam two";
    repo.inside(&format!("{script} && git config user.name Robin"))
        .ok();
    let modes = repo.sh("stat -c %a .git/config .git/refs/heads/a .git/refs/heads/a/b");
    assert_eq!(modes, "600\n2775\n664\n");
}

#[test]
fn status_is_no_change_and_needs_no_approval() {
    let repo = Repo::new();
    repo.sh("touch -d 2002-01-01 a.txt");
    let mut host = repo.commands(&["--ask", "change"]);
    run(
        &mut host,
        "GIT_OPTIONAL_LOCKS=1 git status && git diff-files --quiet",
    )
    .ok();
    host.finish();
    repo.git("diff-files --quiet");
}

#[test]
fn a_new_repository_can_be_made_cloned_and_removed() {
    let repo = Repo::new();
    let mut host = repo.commands(&[]);
    let script = "git init -q new && git -C new commit -q --allow-empty -m first
        git clone -q . copy && git clone -q file://$PWD fetched";
    run(&mut host, script).ok();
    assert_eq!(repo.git("-C new log --format=%s"), "first\n");
    assert_eq!(repo.git("-C new config core.filemode"), "true\n");
    assert!(!repo.git("-C new config -l").contains("symlinks"));
    for folder in ["copy", "fetched"] {
        assert_eq!(repo.git(&format!("-C {folder} status -s")), "");
        repo.git(&format!("-C {folder} fsck"));
    }
    run(&mut host, "rm -rf new copy fetched").ok();
    host.finish();
    assert_eq!(repo.git("status -s"), "");
}

/// The calls of libgit2's `init`, in their order. It renames a lock that it cannot link.
const LIBGIT2_INIT: &str = r#"set -e; mkdir -p new/.git; cd new/.git
    put() { ln $1.lock $1 2>/dev/null && rm $1.lock || mv $1.lock $1; }
    add() { { cat config; printf "$1\n"; } >config.lock; put config; }
    mkdir hooks info objects objects/info objects/pack refs refs/heads refs/tags
    echo Unnamed >description; echo '#!/bin/sh' >hooks/README.sample; echo '#' >info/exclude
    : >config
    add '[core]\n\tbare = false'; add '\trepositoryformatversion = 0'
    chmod u+x config; add '\tfilemode = true'; add '\tlogallrefupdates = true'
    echo 'ref: refs/heads/main' >HEAD.lock; put HEAD"#;

#[test]
fn libgit2_can_make_a_repository_which_can_be_undone_or_removed() {
    let repo = Repo::unborn();
    let mut host = repo.commands(&[]);
    run(&mut host, LIBGIT2_INIT).ok();
    assert_eq!(repo.git("-C new config core.logallrefupdates"), "true\n");
    assert_eq!(repo.sh("cat new/.git/hooks/*"), "#!/bin/sh\n");
    host.tool("undo_change", json!({})).ok();
    assert_eq!(repo.names("."), [""; 0]);

    run(&mut host, LIBGIT2_INIT).ok();
    run(&mut host, "git -C new commit -q --allow-empty -m first").ok();
    repo.git("-C new fsck --strict");
    run(&mut host, "rm -r new").ok();
    assert_eq!(repo.names("."), [""; 0]);
}

#[test]
fn a_template_opens_no_hook_no_setting_and_nothing_in_the_users_repository() {
    let repo = Repo::new();
    let mut host = repo.commands(&[]);
    run(&mut host, LIBGIT2_INIT).ok();
    for script in [
        "echo true >pre-commit",
        "mv README.sample pre-commit",
        "ln README.sample pre-commit",
        "ln -s README.sample pre-commit",
    ] {
        let said = run(&mut host, &format!("cd new/.git/hooks && {script}"));
        assert!(!said.is_ok, "{script}: {said:?}");
        assert_eq!(repo.names("new/.git/hooks"), ["README.sample"]);
    }
    let script = r"rm new/.git/config; printf '[core]\npager = x\n' >new/.git/config";
    assert!(run(&mut host, script).text.contains("was dropped"));
    assert_eq!(repo.sh("cat new/.git/config"), "");

    repo.sh("mkdir -p .git/hooks");
    for name in ["description", "hooks/new.sample"] {
        run(&mut host, &format!("echo x >.git/{name}")).fails("only the user");
    }
}
