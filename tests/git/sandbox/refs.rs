//! The files that hold many refs: `packed-refs` and reftables.

use std::fs;

use serde_json::json;

use super::{FILES, REFTABLE, Repo, run};

const URL: &str = "https://me:hush@example.invalid/r";

/// Enough for several blocks of refs and of reflogs, with their indexes.
const MANY_BRANCHES: &str =
    "seq 800 | sed 's|.*|create refs/heads/b&/long-name HEAD|' | git update-ref --stdin";

#[test]
fn my_replacements_outlast_the_packing_of_refs() {
    for format in [FILES, REFTABLE] {
        let Some(repo) = Repo::in_format(format) else {
            continue;
        };
        repo.sh("git replace HEAD:a.txt $(echo mine | git hash-object -w --stdin)");
        let branch = match format {
            REFTABLE => MANY_BRANCHES,
            _ => "git branch b1/long-name",
        };
        let script = format!(
            "set -e; {branch}; git pack-refs --all; git branch -qD b1/long-name; git pack-refs --all"
        );

        repo.inside(&script).ok();

        assert_eq!(repo.git("show HEAD:a.txt"), "mine\n");
        assert_eq!(repo.git("branch --list 'b1/*'"), "");
    }
}

#[test]
fn a_table_in_which_git_could_find_unjudged_refs_is_refused() {
    let Some(repo) = Repo::in_format(REFTABLE) else {
        return;
    };
    repo.git("pack-refs --all");
    let name = repo.text(".git/reftable/tables.list");
    let real = fs::read(repo.path(&format!(".git/reftable/{}", name.trim()))).unwrap();
    let land = |at: usize, byte: u8| {
        let mut forged = real.clone();
        forged[at] = byte;
        fs::write(repo.path("forged"), forged).unwrap();
        repo.inside(
            "set -e; cd .git/reftable; rm -f a.ref; cp ../../forged a.temp.a; mv a.temp.a a.ref
            echo a.ref >tables.list.lock; mv tables.list.lock tables.list",
        )
    };
    let end_of_block = usize::from(real[27]);
    let (last_restart, ref_index) = (end_of_block - 3, real.len() - 37);

    land(last_restart, real[last_restart] + 1).fails("not as git writes");
    land(ref_index, 40).fails("not as git writes");
    land(0, b'X').fails("not as git writes");
    assert_eq!(repo.text(".git/reftable/tables.list"), name);
    land(0, b'R').ok();
    assert_eq!(repo.git("log --format=%s"), "start\n");
}

#[test]
fn with_reftable_a_worktree_leaves_the_main_head_alone() {
    let Some(repo) = Repo::in_format(REFTABLE) else {
        return;
    };
    let (top, git) = (repo.sibling("feature"), repo.path(".git"));
    repo.git(&format!("worktree add -q '{top}' -b feature"));
    repo.sh("git switch -qc earlier && git switch -q main");
    let mut host = repo.serve(&[&top, "--no-sync", "--commands"]);

    for words in [
        format!("--git-dir='{git}' symbolic-ref HEAD refs/heads/earlier"),
        format!("--git-dir='{git}' update-ref --no-deref HEAD feature"),
    ] {
        run(&mut host, &format!("git {words}")).fails("another work tree");
    }
    run(&mut host, &format!("rm '{git}/reftable/tables.list'")).fails("needs it");
    let work = "set -e; git commit -q --allow-empty -m two; git switch -qc other; git gc -q";
    run(&mut host, work).ok();

    assert_eq!(repo.git("symbolic-ref HEAD"), "refs/heads/main\n");
    assert_eq!(repo.git("log -1 --format=%s other"), "two\n");
}

#[test]
fn a_password_in_a_reftables_reflog_is_not_shown() {
    let Some(repo) = Repo::in_format(REFTABLE) else {
        return;
    };
    repo.sh(&format!(
        "set -e; git clone -q . ~/r; git -C ~/r commit -q --allow-empty -m more
        git -c url.$HOME/r.insteadOf={URL} pull -q {URL}; {MANY_BRANCHES}; git pack-refs --all"
    ));
    let before = repo.git("reflog --all");
    assert!(before.contains(URL));
    let table = format!(
        ".git/reftable/{}",
        repo.text(".git/reftable/tables.list").trim()
    );
    let mut host = repo.commands(&[]);

    let read = host
        .tool("read_media_file", json!({"path": table}))
        .0
        .to_string();
    // The base64 of a table's first bytes.
    assert!(!read.contains("UkVGV"), "{read:.200}");
    let copy = json!({"source": table, "destination": "copy"});
    host.tool("copy_path", copy).denied();
    let script = "set -e; git reflog; git reflog main; git commit -q --allow-empty -m x; git pack-refs --all";
    let said = run(&mut host, script).ok();

    assert_eq!(
        said.matches("example.invalid/r: Fast-forward").count(),
        2,
        "{said}"
    );
    assert!(!said.contains("hush"), "{said}");
    assert_eq!(
        repo.git("reflog --all").lines().count(),
        before.lines().count() + 2
    );
    host.tool("undo_change", json!({})).ok();
    assert_eq!(repo.git("reflog --all"), before);
}
