//! The user's own settings, and grants that hold only a part of a repository.

use std::process::Stdio;

use serde_json::json;

use super::{Repo, run};
use crate::support::{Output, Peer};

fn in_home(repo: &Repo, name: &str, text: &str) {
    repo.write(&format!("{}/{name}", repo.home), text);
}

/// The root is the main checkout. Returns a linked worktree beside it, on the branch `name`.
fn linked(repo: &Repo, name: &str) -> String {
    let top = repo.sibling(name);
    repo.git(&format!("worktree add -q '{top}' -b {name}"));
    top
}

fn serve(repo: &Repo, top: &str, flags: &[&str]) -> Peer {
    repo.serve(&[&[top, "--no-sync", "--commands"], flags].concat())
}

fn cli_in(repo: &Repo, folder: &str, words: &[&str]) -> Output {
    repo.run(repo.command(words).current_dir(folder).stdin(Stdio::null()))
}

#[test]
fn git_gets_my_identity_and_preferences_but_no_credential_or_program() {
    let repo = Repo::new();
    let settings = "\u{feff}[user]\r\n\tname = \"Pat \\\"P\\\" Doe\" ; me\r\n\temail = home@example.invalid\r\n\
        [rebase]\n\tautoStash\n[commit]\n\tgpgSign = true\n[core]\n\thooksPath = ~/hooks\n\
        [http]\n\textraHeader = Authorization: hush\n[url \"https://a:hush@example.invalid\"]\n\tinsteadOf = x\n\
        [alias]\n\tst = status\n\tup = !echo hush\n[include]\n\tpath = empty\n\
        [includeIf \"gitdir:project/\"]\n\tpath = work\n[includeIf \"gitdir:~/other/\"]\n\tpath = other\n";
    in_home(&repo, ".gitconfig", settings);
    in_home(
        &repo,
        "work",
        "[user]\nemail = work@example.invalid\n[a]\nb = hush\n",
    );
    in_home(&repo, "other", "[user]\nemail = other@example.invalid\n");
    let script = "set -e; git commit -q --allow-empty -m x; git log -1 --format='%an <%ae>'
        git config --type=bool rebase.autostash; git st -s; cat \"${GIT_CONFIG_GLOBAL%/*}\"/config*
        git config --global user.name Robin; git config user.name";

    for said in [repo.inside(script).ok(), repo.wrapped(&[], script).ok()] {
        assert!(
            said.contains("Pat \"P\" Doe <work@example.invalid>\ntrue\n"),
            "{said}"
        );
        assert!(said.contains("Robin") && !said.contains("hush"), "{said}");
    }
    assert_eq!(repo.text(&format!("{}/.gitconfig", repo.home)), settings);
}

#[test]
fn adding_everything_passes_over_what_is_guarded_or_ignored_and_nothing_else() {
    let repo = Repo::new();
    in_home(&repo, ".config/git/ignore", "*.scratch");
    let left_out = ".env a/.ENV.local a/Server.PEM a/.kube/config id_rsa_work x.tfstate.backup \
        .vscode/settings.json private/a top.txt mine.scratch vendor/x/a.scratch";
    let added =
        ".env.example a/top.txt config.env.js id_rsa.pub id_rsa_test.go lifted.key vendor/x/ca.pem";
    for file in left_out.split(' ').chain(added.split(' ')) {
        repo.write(file, "text\n");
    }
    let flags = [
        "--deny",
        "private/",
        "--deny",
        "./top.txt",
        "--deny",
        "!lifted.key",
    ];
    let mut host = repo.commands(&flags);

    run(&mut host, "git add -A").ok();
    let staged = repo.git("diff --cached --name-only");
    assert_eq!(Vec::from_iter(staged.lines()).join(" "), added);
    let elsewhere = "cd $TMPDIR && git init -q t && cd t && touch .env && git add .env";
    run(&mut host, elsewhere).ok();
}

#[test]
fn a_repositorys_own_ignore_file_counts_but_it_cannot_name_any_file() {
    let repo = Repo::new();
    in_home(&repo, "work-ignore", "*.log\n");
    repo.write("a.log", "");
    repo.write(".env", "");
    repo.git("config core.excludesFile '~/work-ignore'");
    assert!(
        repo.inside("echo \"[$(git status -s)]\"")
            .ok()
            .contains("[]")
    );

    in_home(&repo, "diary", "hush\n");
    repo.git("config core.excludesFile '~/diary'");
    repo.mkdir(&format!("{}/.config/git", repo.home));
    repo.symlink("../../diary", &format!("{}/.config/git/ignore", repo.home));
    let copies = repo
        .inside("grep -rh -e hus. -e '^.husky' \"${GIT_CONFIG_GLOBAL%/*}\"")
        .ok();
    assert!(
        copies.contains(".husky") && !copies.contains("hush"),
        "{copies}"
    );
}

#[test]
fn a_linked_worktree_commits_and_is_undone_by_every_route() {
    let repo = Repo::new();
    let top = linked(&repo, "feature");
    let before = repo.state();
    let mut host = serve(&repo, &top, &[]);

    run(&mut host, "echo two >>a.txt && git commit -qam two").ok();
    assert_eq!(repo.git("log -1 --format=%s feature"), "two\n");
    host.tool("undo_change", json!({})).text();
    assert_eq!(repo.state(), before);

    run(&mut host, "git commit -q --allow-empty -m empty").ok();
    cli_in(&repo, &repo.root, &["undo"]).fails(1, "no change");
    cli_in(&repo, &top, &["undo"]).succeeds();
    assert_eq!(repo.state(), before);

    let script = "set -e; echo 3 >>a.txt; git stash -q; git switch -qc other; git gc -q; git worktree add -q inner";
    let said = run(&mut host, script).ok();
    assert!(!said.contains("could not"), "{said}");
    cli_in(&repo, &top, &["undo", "--since", "1h"]).succeeds();
    assert_eq!(repo.state(), before);
    assert_eq!(repo.git(&format!("-C '{top}' status -sb")), "## feature\n");
    repo.fsck();
}

#[test]
fn a_brought_folder_opens_no_other_work_tree_and_serves_no_file_tool() {
    let repo = Repo::new();
    let (top, other) = (linked(&repo, "feature"), linked(&repo, "other"));
    repo.git("remote add origin https://bob:hush@example.invalid/a");
    let (before, git) = (repo.state(), repo.path(".git"));
    let mut host = serve(&repo, &top, &[]);

    assert!(!run(&mut host, "git remote -v").ok().contains("hush"));
    for folder in [git.clone(), format!("{git}/worktrees/other")] {
        for words in ["symbolic-ref HEAD refs/heads/feature", "read-tree --empty"] {
            run(&mut host, &format!("git --git-dir='{folder}' {words}")).fails("another work tree");
        }
    }
    run(&mut host, &format!("echo true >'{git}/hooks/pre-commit'")).fails("hook");
    run(
        &mut host,
        &format!("cat '{}/a.txt' '{other}/a.txt'", repo.root),
    )
    .fails("denied");
    host.read_text(&format!("{git}/HEAD")).denied();
    host.write_file(&format!("{git}/refs/heads/x"), "x")
        .denied();
    assert_eq!(repo.state(), before);
}

#[test]
fn a_brought_folder_gets_no_more_than_its_grant_and_ends_with_it() {
    let repo = Repo::new();
    let top = linked(&repo, "feature");
    for flags in [
        &["--read-only"][..],
        &["--protect", ".git"],
        &["--protect", ".git/refs/tags"],
    ] {
        let mut host = serve(&repo, &top, flags);
        run(&mut host, "git status && git log").ok();
        run(&mut host, "git tag v1").fails("denied");
    }
    assert_eq!(repo.git("tag"), "");

    let spare = repo.sibling("spare");
    let read = format!("cd '{spare}' && cat '{}'", repo.path(".git/HEAD"));
    let mut host = serve(&repo, &spare, &["--write", &top]);
    run(&mut host, &read).ok();
    let session = repo.session(&host);
    assert_eq!(session["grants"].as_array().unwrap().len(), 2);
    repo.cli(&["revoke", session["grants"][1]["id"].as_str().unwrap()])
        .succeeds();
    run(&mut host, &read).fails("revoked");
    repo.cli(&["grant", session["id"].as_str().unwrap(), &top])
        .succeeds();
    run(&mut host, &read).ok();
}

#[test]
fn the_ceiling_bounds_a_brought_folder() {
    let repo = Repo::new();
    let (top, main) = (linked(&repo, "feature"), &repo.root);
    let script = "git log >/dev/null && echo read; git tag v1 && echo wrote; true";
    for (more, expected) in [
        ("]".into(), ""),
        (format!("]\nread = ['{main}']"), "read\n"),
        (format!(", '{main}']"), "read\nwrote\n"),
    ] {
        in_home(
            &repo,
            "ceiling.toml",
            &format!("version = 1\ncommands = true\ncommand_net = true\nwrite = ['{top}'{more}\n"),
        );
        let mut command = repo.command(&["run", &top, "--", "sh", "-c", script]);
        command.env("GRANTFS_CEILING", format!("{}/ceiling.toml", repo.home));
        assert_eq!(repo.run(command.stdin(Stdio::null())).succeeds(), expected);
    }
}

#[test]
fn a_git_file_brings_no_folder_that_does_not_name_it() {
    let repo = Repo::new();
    linked(&repo, "feature");
    let (top, git) = (repo.sibling("download"), repo.path(".git"));
    repo.write(&format!("{top}/own/commondir"), &git);
    repo.write(&format!("{top}/own/gitdir"), format!("{top}/.git"));
    repo.write(&format!("{top}/own/HEAD"), "ref: refs/heads/main\n");
    for named in [&git, &format!("{git}/worktrees/feature"), "own", &repo.root] {
        repo.write(&format!("{top}/.git"), format!("gitdir: {named}\n"));
        let mut host = serve(&repo, &top, &[]);
        run(&mut host, &format!("cat '{git}/HEAD'")).fails("name each other");
    }
}

#[test]
fn a_granted_submodule_brings_only_its_own_git_folder() {
    let repo = Repo::new();
    let source = repo.sibling("source");
    repo.sh(&format!(
        "git clone -q . '{source}' && git -c protocol.file.allow=always submodule -q add '{source}' lib"
    ));
    repo.write("lib/.env", "hush");
    let mut host = serve(&repo, &repo.path("lib"), &[]);

    run(
        &mut host,
        "echo two >>a.txt && git add -A && git commit -qm two",
    )
    .ok();
    assert_eq!(
        repo.git("-C lib show --format=%s --name-only"),
        "two\n\na.txt\n"
    );
    run(&mut host, "cat ../.git/HEAD").fails("denied");
    cli_in(&repo, &repo.path("lib"), &["undo"]).succeeds();
    assert_eq!(repo.git("-C lib log --format=%s"), "start\n");
}

#[test]
fn the_worktree_of_a_bare_repository_can_be_read() {
    let repo = Repo::new();
    let (bare, top) = (repo.sibling("bare.git"), repo.sibling("feature"));
    repo.sh(&format!(
        "git clone -q --bare . '{bare}' && git -C '{bare}' worktree add -q '{top}'"
    ));
    let mut host = serve(&repo, &top, &[]);
    assert!(
        run(&mut host, "echo two >>a.txt; git diff")
            .ok()
            .contains("+two")
    );
    run(&mut host, "git commit -am two").fails("bare repository");
}

#[test]
fn a_subfolder_is_told_what_to_grant() {
    let repo = Repo::tracking(&["web/b.txt"]);
    let mut host = serve(&repo, &repo.path("web"), &[]);
    run(&mut host, "git status").fails(&format!("--write {} for commits", repo.root));
}

#[test]
fn run_and_doctor_name_committed_secrets() {
    let repo = Repo::tracking(&[".env", ".env.example", "a/.ssh/config", "test/ca.pem"]);
    repo.write("untracked.key", "");
    let doctor = repo.cli(&["doctor"]).succeeds();
    assert!(
        doctor.contains("history: .env, a/.ssh/config, test/ca.pem;"),
        "{doctor}"
    );
    let said = repo.wrapped(&["--deny", "a.txt"], "true").ok();
    assert!(
        said.contains("history: .env, a.txt, a/.ssh/config;"),
        "{said}"
    );
    assert_eq!(repo.wrapped(&["--deny", ".git"], "true").ok(), "");
}

#[test]
fn backups_of_hidden_files_are_ignored_too() {
    let repo = Repo::new();
    for name in [
        "a.pem.prev",
        "a.key.1",
        ".a.pem.swp",
        "id_rsa.save",
        ".netrc.copy",
    ] {
        repo.write(name, "hush\n");
    }
    repo.write("a.pem.txt", "open\n");
    repo.write("notes.prev", "open\n");
    repo.inside("git add -A").ok();
    assert_eq!(repo.git("ls-files"), "a.pem.txt\na.txt\nnotes.prev\n");
}

#[test]
fn an_untracked_file_with_a_credential_upsets_no_stash() {
    let repo = Repo::new();
    let token = "//registry.example.invalid/:_authToken=hush-hush-hush\n";
    repo.write(".npmrc", token);
    repo.write(".yarnrc", "plain\n");
    let script = "set -e; echo two > a.txt; git stash -qu; test ! -e .yarnrc; git stash pop -q
        git init -q inner; cd inner; echo fund=false > .npmrc; git add -A";
    repo.inside(script).ok();
    assert_eq!(repo.sh("cat .npmrc a.txt"), format!("{token}two\n"));
    assert_eq!(repo.git("-C inner ls-files"), ".npmrc\n");
}

#[test]
fn a_credential_store_in_the_git_folder_is_hidden() {
    let repo = Repo::new();
    repo.write(".git/credentials", "https://me:hush@example.invalid\n");
    assert!(repo.sh("cat .git/credentials").contains("hush"));
    let mut host = repo.commands(&[]);
    assert!(!run(&mut host, "cat .git/credentials").text.contains("hush"));
    let read = host.tool("read_text_file", json!({"path": ".git/credentials"}));
    let read = read.0.to_string();
    assert!(
        read.contains(".git/credentials") && !read.contains("hush"),
        "{read}"
    );
}

#[test]
fn a_password_that_my_pull_left_in_the_reflog_is_not_shown() {
    let repo = Repo::new();
    let url = "https://me:hush@example.invalid/r";
    repo.sh(&format!(
        "set -e; git clone -q . ~/r; git -C ~/r commit -q --allow-empty -m more
        git -c url.$HOME/r.insteadOf={url} pull -q {url}"
    ));
    let script = "set -e; git commit -q --allow-empty -m x; git reflog; cat .git/logs/refs/heads/*";
    let before = repo.git("reflog");
    assert!(before.contains(url));
    let mut host = repo.commands(&[]);
    let said = run(&mut host, script).ok();
    let read = host.tool(
        "read_text_file",
        json!({"path": ".git/logs/refs/heads/main"}),
    );
    for said in [&said[..], read.text()] {
        assert!(said.contains("example.invalid/r: Fast-forward"), "{said}");
        assert!(!said.contains("hush"), "{said}");
    }
    host.tool("undo_change", json!({})).ok();
    assert_eq!(repo.git("reflog"), before);
    let mut host = repo.commands(&["--deny", "!HEAD"]);
    let read = host.tool("read_text_file", json!({"path": ".git/logs/HEAD"}));
    assert!(read.text().contains(url));
}
