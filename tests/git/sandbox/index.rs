//! The index, and the guarded files that it tracks.

use std::fs;

use super::{FILES, Repo, SHA256, run};
use crate::support::session::session_id;

const EDITOR: &str = ".vscode/settings.json";
const UNCHANGEABLE: &str = "a command may not change";

/// Branch `other` has run `script` and changed `a.txt`, and `main` has moved on too.
fn diverge(repo: &Repo, script: &str) {
    repo.sh(&format!(
        "set -e; git switch -qc other; {script}; echo two > a.txt; git add -Af; git commit -qm other
        git switch -q main; echo m > m; git add m; git commit -qm m"
    ));
}

/// Puts these bytes in place as git would.
fn land(repo: &Repo, bytes: &[u8]) -> super::Said {
    fs::write(repo.path("forged"), bytes).unwrap();
    repo.inside("cat forged > .git/index.lock && mv .git/index.lock .git/index")
}

fn index_of(repo: &Repo) -> Vec<u8> {
    fs::read(repo.path(".git/index")).unwrap()
}

#[test]
fn my_edit_to_a_tracked_secret_stays_mine_in_every_format() {
    for format in [FILES, SHA256] {
        for version in [2, 3, 4] {
            let repo = Repo::in_format(format).unwrap();
            let long = "folder/".repeat(30);
            repo.sh(&format!(
                "set -e; mkdir -p {long}; touch {long}x .env.test; git add -Af; git commit -qm more
                echo hush > .env.test; git update-index --index-version {version}"
            ));
            let said = repo.inside(
                "set -e; echo 2 >> a.txt; git stash -q; git reset -q --hard; git stash pop -q
                touch new; git add -N new; git diff; git add -A; git commit -qm second",
            );
            assert!(!said.ok().contains("hush"));
            assert_eq!(repo.git("status --porcelain"), " M .env.test\n");
            assert_eq!(repo.git("show --format= --name-only"), "a.txt\nnew\n");
            assert_eq!(index_of(&repo)[7] == 4, version == 4);
            repo.fsck();
        }
    }
}

#[test]
fn a_blanked_file_is_not_committed_blanked() {
    let repo = Repo::new();
    repo.write(
        ".npmrc",
        "//registry.example.invalid/:_authToken=hush-hush-hush\n",
    );
    repo.sh("git add -f .npmrc && git commit -qm token && touch .npmrc");
    repo.inside("echo 2 >> a.txt; git commit -qam second").ok();
    assert_eq!(repo.git("show --format= --name-only"), "a.txt\n");
}

#[test]
fn my_edit_that_is_as_old_as_the_index_is_still_seen() {
    let repo = Repo::tracking(&["ca.pem"]);
    repo.sh("git config core.trustctime false; echo two > ca.pem; touch -d 2001-01-01 ca.pem .git/index");
    repo.inside("touch b; git add b").ok();
    assert_eq!(repo.git("status --porcelain"), "A  b\n M ca.pem\n");
}

#[test]
fn git_stops_before_it_changes_or_deletes_a_guarded_file() {
    for change in [format!("echo two > {EDITOR}"), format!("rm {EDITOR}")] {
        let repo = Repo::tracking(&[EDITOR]);
        diverge(&repo, &change);
        let before = repo.state();
        let mut host = repo.commands(&[]);
        for words in ["switch", "merge", "rebase", "reset --hard", "cherry-pick"] {
            let said = run(&mut host, &format!("git {words} other"));
            said.fails(&format!("{UNCHANGEABLE} or stage {EDITOR}"));
            assert_eq!(repo.state(), before, "{words}");
        }
        assert!(!run(&mut host, "git ls-files").ok().contains(UNCHANGEABLE));
    }
}

#[test]
fn git_stops_before_it_changes_a_read_only_part() {
    let repo = Repo::tracking(&["vendor/lib.c"]);
    diverge(&repo, "echo two > vendor/lib.c");
    let before = repo.state();
    let mut host = repo.commands(&["--read", "vendor"]);
    run(&mut host, "git switch other").fails(UNCHANGEABLE);
    assert_eq!(repo.state(), before);
}

#[test]
fn what_is_guarded_follows_the_grants_the_files_and_the_index_within_a_session() {
    let repo = Repo::tracking(&[".npmrc", "private/notes"]);
    let mut host = repo.commands(&["private"]);
    let inner = format!("{}-g2", session_id(&repo, &host));
    let mut marked = || {
        let listed = run(&mut host, "git ls-files -t").ok();
        let marked = listed.lines().filter_map(|line| line.strip_prefix("S "));
        Vec::from_iter(marked).join(" ")
    };
    assert_eq!(marked(), "");

    repo.write(".npmrc", "//r.example.invalid/:_authToken=hush-hush-hush\n");
    assert_eq!(marked(), ".npmrc");
    repo.sh("touch b.key b.txt; git add -f b.key b.txt");
    assert_eq!(marked(), ".npmrc b.key");
    repo.cli(&["revoke", &inner]).succeeds();
    assert_eq!(marked(), ".npmrc b.key private/notes");
}

#[test]
fn git_finishes_without_new_guarded_files() {
    let repo = Repo::new();
    diverge(
        &repo,
        "mkdir -p .husky/_ z; echo x | tee .husky/_/h .env z/.env z/z; ln -s a.txt .envrc",
    );
    repo.write(".env", "mine\n");
    let said = repo.inside("git merge -q other && git commit -q --allow-empty -am next");
    let said = said.ok();
    assert!(
        [".husky/_/h", "z/.env"].iter().all(|it| said.contains(it)),
        "{said}"
    );
    assert!(!fs::exists(repo.path(".husky")).unwrap());
    assert_eq!(repo.sh("cat .env z/z"), "mine\nx\n");
    let status = repo.git("status --porcelain");
    assert_eq!(status, " M .env\n D .envrc\n D .husky/_/h\n D z/.env\n");
    assert_eq!(repo.git("log --diff-filter=D --oneline"), "");
}

#[test]
fn git_finishes_without_new_folders_in_a_read_only_part() {
    for words in ["switch -q", "merge -q", "rebase -q"] {
        let repo = Repo::tracking(&["vendor/lib.c"]);
        diverge(
            &repo,
            "mkdir -p vendor/a/b; echo x | tee vendor/a/b/c vendor/a/d vendor/e z",
        );
        repo.sh("touch -d 2001-01-01 vendor");
        let mut host = repo.commands(&["--read", "vendor"]);

        let script = format!("git {words} other && git commit -q --allow-empty -am next");
        let said = run(&mut host, &script).ok();

        assert!(said.contains("vendor/a/b/c"), "{said}");
        assert_eq!(repo.sh("cat a.txt z; date -r vendor +%Y"), "two\nx\n2001\n");
        let status = repo.git("status --porcelain");
        assert_eq!(status, " D vendor/a/b/c\n D vendor/a/d\n D vendor/e\n");
        assert_eq!(repo.git("log --diff-filter=D --oneline"), "");
        run(&mut host, "mkdir -p vendor/a/b").fails("denied");
    }
}

#[test]
fn a_tracked_bare_repository_leaves_no_checkout_half_done() {
    // Git leaves the folders that it does not track.
    for (clear, left_out) in [
        ("true", "b.git/HEAD"),
        ("rm -r b.git", "b.git/refs/tags/v1"),
    ] {
        let repo = Repo::new();
        diverge(
            &repo,
            "git clone -q --bare . b.git; git -C b.git tag v1; echo x > z",
        );
        repo.sh(clear);
        let said = repo.inside("git merge -q other && git commit -q --allow-empty -am next");
        assert!(
            said.ok()
                .contains(&format!("without writing {}", repo.path(left_out)))
        );
        assert_eq!(repo.git("status --porcelain"), format!(" D {left_out}\n"));
        assert_eq!(repo.git("log --diff-filter=D --oneline"), "");

        repo.git("restore b.git");
        let before = repo.state();
        repo.inside("git reset --hard :/start").fails(UNCHANGEABLE);
        assert_eq!(repo.state(), before);
    }
}

#[test]
fn holding_the_lock_writes_nothing_guarded() {
    let repo = Repo::tracking(&[EDITOR]);
    let script =
        format!("set -C; : > .git/index.lock; echo x > .envrc; echo x >| {EDITOR}; rm {EDITOR}");
    assert!(repo.inside(&script).text.contains("Permission denied"));
    assert!(!fs::exists(repo.path(".envrc")).unwrap());
    assert_eq!(repo.git("status --porcelain --ignored"), "");
}

#[test]
fn a_new_worktree_is_clean_without_the_guarded_files() {
    let repo = Repo::tracking(&[EDITOR, "ca.pem"]);
    let said = repo.inside("git worktree add -q two -b two").ok();
    assert!(said.contains("two/ca.pem"), "{said}");
    assert_eq!(repo.git("-C two status --porcelain"), "");
    repo.git("-C two restore --ignore-skip-worktree-bits ca.pem");
    assert_eq!(repo.sh("cat two/a.txt two/ca.pem"), "one\none\n");
}

#[test]
fn a_forged_index_is_refused_and_the_session_goes_on() {
    let repo = Repo::tracking(&["zzzz/hooks/x"]);
    let real = index_of(&repo);
    let (body, checksum) = real.split_at(real.len() - 20);
    let at = memchr::memmem::find(&real, b"zzzz/").unwrap();
    let first = memchr::memmem::find(&real, b"a.txt").unwrap();
    let with = |at: usize, bytes: &[u8]| [&real[..at], bytes, &real[at + bytes.len()..]].concat();
    let extended = |extension: &[u8]| [body, extension, checksum].concat();

    land(&repo, &with(first, b"../ab")).fails("out of the work tree");
    land(&repo, &with(at, b"z/..")).fails("out of the work tree");
    land(&repo, &with(8, &[0xff; 4])).fails("is no index");
    land(&repo, &real[..30]).fails("is no index");
    land(&repo, &extended(b"link\0\0\0\0")).fails("split");
    land(&repo, &extended(b"REUC\xff\xff\xff\xff")).fails("is no index");
    let hidden = [&b"REUC\0\0\0\x20EOIE\0\0\0\x18"[..], &[0; 24]].concat();
    let changed = with(first, b"b.txt");
    land(&repo, &[&changed[..body.len()], &hidden, checksum].concat()).fails("is no index");
    land(&repo, &index_of(&Repo::in_format(SHA256).unwrap())).fails("is no index");
    assert_eq!(index_of(&repo), real);

    land(&repo, &changed).ok();
    assert_eq!(repo.git("ls-files"), "b.txt\nzzzz/hooks/x\n");
}

#[test]
fn a_split_index_can_be_read_and_stops_git_before_any_change() {
    let repo = Repo::new();
    diverge(&repo, "true");
    repo.git("update-index --split-index");
    let before = repo.state();
    repo.inside("git status --short && git diff").ok();
    repo.inside("git switch other").fails("--no-split-index");
    assert_eq!(repo.state(), before);
}

#[test]
fn a_sparse_checkout_stays_sparse() {
    for flag in ["--sparse-index", "--no-sparse-index"] {
        let repo = Repo::tracking(&["in/a", "in/ca.pem", "out/a", "out/ca.pem"]);
        diverge(&repo, "echo two | tee out/ca.pem out/new.pem in/a");
        repo.git(&format!("sparse-checkout set {flag} in"));
        repo.inside("git merge -q other && touch in/b && git add -A && git commit -qm b")
            .ok();
        assert_eq!(repo.git("status --porcelain"), "");
        let skipped = repo.sh("git ls-files -t | grep ^S");
        assert_eq!(skipped, "S out/a\nS out/ca.pem\nS out/new.pem\n");
    }
}

#[test]
fn no_index_outlasts_the_config_that_names_its_hash() {
    let repo = Repo::unborn();
    let mut host = repo.commands(&[]);
    let start = format!(
        "set -e; git init -q {SHA256}; touch a; git add a; git commit -qm a; git worktree add -q w"
    );
    run(&mut host, &start).ok();
    let before = repo.state();

    run(&mut host, "rm .git/config").ok();
    assert_eq!(repo.sh("cat .git/index .git/worktrees/w/index"), "");
    host.tool("undo_change", serde_json::json!({})).ok();
    assert_eq!(repo.state(), before);

    run(
        &mut host,
        "rm .git/config .git/index && rm -r .git </dev/null",
    )
    .ok();
    assert!(!repo.exists(".git"));
}

const TOKEN: &str = "//registry.example.invalid/:_authToken=hush-hush-hush\n";

#[test]
fn an_untracked_file_with_a_credential_stays_untracked() {
    for add in ["add -A", "add -f .npmrc web b", "add -N ."] {
        let repo = Repo::new();
        repo.write(".npmrc", TOKEN);
        repo.write("web/.npmrc", TOKEN);
        repo.write("b/.npmrc", "fund=false\n");
        let said = repo.inside(&format!("git {add} && git commit -qam second"));
        assert!(said.ok().contains(".npmrc untracked"), "{add}");
        assert_eq!(repo.git("show --format= --name-only"), "b/.npmrc\n");
        assert_eq!(repo.git("status --porcelain"), "?? .npmrc\n?? web/\n");
        repo.fsck();
    }
}

#[test]
fn a_credential_that_i_added_to_a_tracked_file_is_not_staged() {
    let repo = Repo::tracking(&[".npmrc"]);
    repo.write(".npmrc", TOKEN);
    assert!(!repo.inside("git status -s").ok().contains(".npmrc"));
    for add in [
        "add -A",
        "add --sparse .npmrc",
        "update-index --no-skip-worktree .npmrc",
        "update-index --add --replace .npmrc",
    ] {
        repo.inside(&format!("git {add}; git commit -q --allow-empty -am next"))
            .ok();
        assert_eq!(repo.git("show HEAD:.npmrc"), "one\n", "{add}");
        assert_eq!(repo.git("status --porcelain"), " M .npmrc\n", "{add}");
    }
}
