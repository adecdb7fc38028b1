//! Searches find what `git grep` finds, whatever form the index has.

use std::collections::BTreeSet;

use serde_json::json;

use crate::ignore::{git, unthrottled};
use crate::support::{Code, Peer, World};

const RULES: &str = "lib/\n*.log\n!lib/new.js\nvendor\n";
const TRACKED: &[&str] = &[
    "a.js",
    "kept.log",
    "lib.log",
    "lib/x.js",
    "lib/deep/é y.js",
    "src/lib/x.js",
];
const UNTRACKED: &[&str] = &[
    "other.log",
    "lib/new.js",
    "lib/x.js.map",
    "lib/dee/z.js",
    "lib/deep/z.js",
    "out/lib/x.js",
];

/// The words of `command` hold no spaces.
fn run(world: &World, command: &str) -> String {
    let mut git = git(world);
    git.args(["-c", "user.name=a", "-c", "user.email=a@example.com"]);
    git.args([
        "-c",
        "protocol.file.allow=always",
        "-c",
        "core.quotePath=false",
    ]);
    let output = world.run(git.args(command.split(' ')));
    assert_eq!(output.code, Some(0), "{command}: {output:?}");
    output.stdout
}

fn commit_project(world: &World, folder: &str, init: &str) {
    world.write(&format!("{folder}/.gitignore"), RULES);
    for file in TRACKED {
        world.write(&format!("{folder}/{file}"), "needle\n");
    }
    world.write(
        &format!("{folder}/lib/{}.js", "long".repeat(50)),
        "needle\n",
    );
    for command in [init, "add -f .", "commit -m first"] {
        run(world, &format!("-C {folder} {command}"));
    }
    add_untracked(world, folder);
}

fn add_untracked(world: &World, folder: &str) {
    for file in UNTRACKED {
        world.write(&format!("{folder}/{file}"), "needle\n");
    }
}

#[track_caller]
fn assert_same_as_git(world: &World, host: &mut Peer, folder: &str) {
    let by_git = run(
        world,
        &format!("-C {folder} grep -l --recurse-submodules needle"),
    );
    let arguments = json!({"path": world.path(folder), "pattern": "needle", "output": "files"});
    let found = host.tool("search_content", arguments).ok();
    assert_eq!(
        BTreeSet::from_iter(found.lines()),
        BTreeSet::from_iter(by_git.lines())
    );
}

#[test]
fn every_form_of_index_is_read_and_read_again_when_it_changes() {
    for hash in ["sha1", "sha256"] {
        for form in [
            "--index-version 2",
            "--index-version 4",
            "--split-index",
            "--index-version 4 --split-index",
            "--untracked-cache",
        ] {
            let world = World::new();
            commit_project(&world, "p", &format!("init --object-format={hash}"));
            let mut host = unthrottled(&world);
            for command in [
                "config splitIndex.maxPercentChange 100",
                &format!("update-index {form}"),
                "rm --cached lib/x.js",
                "add -f other.log",
                "add -f --intent-to-add lib/dee/z.js",
                "update-index --chmod=+x kept.log",
                "-c index.recordEndOfIndexEntries=true -c index.threads=2 rm --cached lib.log",
            ] {
                run(&world, &format!("-C p {command}"));
                assert_same_as_git(&world, &mut host, "p");
            }
            assert_same_as_git(&world, &mut host, "p/src");
        }
    }
}

#[test]
fn a_sparse_index_is_read() {
    let world = World::new();
    commit_project(&world, "p", "init");
    run(&world, "-C p clean -fdx");
    run(&world, "-C p sparse-checkout set --sparse-index src");
    assert!(run(&world, "-C p ls-files --sparse").contains("\nlib/\n"));
    add_untracked(&world, "p");

    assert_same_as_git(&world, &mut unthrottled(&world), "p");
}

#[test]
fn submodules_and_worktrees_have_indexes_of_their_own() {
    let world = World::new();
    commit_project(&world, "p", "init");
    commit_project(&world, "library", "init");
    run(&world, "-C p worktree add ../tree");
    run(&world, "-C tree rm --cached kept.log");
    add_untracked(&world, "tree");
    for place in ["plain", "vendor", "lib/inner"] {
        run(
            &world,
            &format!("-C p submodule add -f {} {place}", world.path("library")),
        );
        add_untracked(&world, &format!("p/{place}"));
    }
    commit_project(&world, "p/lib/clone", "init");
    let mut host = unthrottled(&world);

    for folder in ["p", "p/vendor", "tree"] {
        assert_same_as_git(&world, &mut host, folder);
    }
}

#[test]
fn an_index_that_cannot_be_read_is_noted_in_every_result() {
    let world = World::new();
    commit_project(&world, "p", "init");
    run(&world, "-C p worktree add ../tree");
    let is_noted = |host: &mut Peer, folder: &str| {
        let arguments = json!({"path": world.path(folder), "pattern": "needle"});
        let found = host.tool("search_content", arguments).ok();
        assert!(found.contains("a.js"), "{found}");
        found.contains("its index cannot be read")
    };
    let mut host = unthrottled(&world);
    assert!(!is_noted(&mut host, "tree") && !is_noted(&mut host, "p"));
    world.write("p/.git/index", "damaged");
    assert!(is_noted(&mut host, "p"));
    world.write("p/.git/worktrees/tree/index", "damaged");
    assert!(is_noted(&mut world.serve(&[&world.path("tree")]), "tree"));
    world.remove("p/.git/index");
    assert!(!is_noted(&mut host, "p"));
}

#[test]
fn a_granted_folder_of_worktrees_follows_the_index_of_each() {
    let world = World::new();
    commit_project(&world, "p", "init");
    for tree in ["trees/one", "trees/two"] {
        run(&world, &format!("-C p worktree add ../{tree}"));
        add_untracked(&world, tree);
    }
    run(&world, "-C trees/two rm --cached kept.log");
    let mut host = world.serve(&[&world.path("trees")]);

    for tree in ["trees/one", "trees/two", "trees/one"] {
        assert_same_as_git(&world, &mut host, tree);
    }
}

#[test]
fn a_subfolder_a_worktree_or_a_submodule_that_is_granted_alone_follows_its_index() {
    let world = World::new();
    commit_project(&world, "library", "init");
    world.write("p/sub/.gitignore", RULES);
    world.write("p/sub.log", "needle\n");
    for file in TRACKED {
        world.write(&format!("p/sub/{file}"), "needle\n");
    }
    commit_project(&world, "p", "init");
    run(&world, "-C p worktree add ../tree");
    let library = world.path("library");
    run(
        &world,
        &format!("-C p submodule add -f {library} sub/vendor"),
    );
    run(&world, "-C p update-index --split-index");
    let grants = ["p/sub", "p/sub/vendor", "tree", "tree/sub"];
    for grant in grants {
        add_untracked(&world, grant);
    }

    for grant in grants {
        let mut host = world.serve(&[&world.path(grant)]);
        for command in [
            "status",
            "add -f lib/deep/z.js",
            "rm --cached kept.log",
            "ls-files",
        ] {
            run(&world, &format!("-C {grant} {command}"));
            assert_same_as_git(&world, &mut host, grant);
        }
        let index = json!({"path": world.path("p/.git/index")});
        host.tool("read_media_file", index)
            .fails(Code::PermissionDenied);
    }
}
