//! What commands see of a repository's config, and what they can change in it.

use super::{FILES, REFTABLE, Repo, SHA256, run};

const CONFIG: &str = ".git/config";

fn with_config(text: &str) -> Repo {
    let repo = Repo::new();
    repo.write(CONFIG, text);
    repo
}

/// Puts `text` in place as git does, with a lock.
fn replacing(text: &str) -> String {
    format!("printf '{text}' > .git/config.lock && mv .git/config.lock .git/config")
}

#[test]
fn credentials_are_not_seen_and_outlast_a_change() {
    let real = "# was https://bob:hush@old.invalid\n\
        [remote \"origin\"]\n\turl = https://bob:hu\\\nsh@git.invalid/a\n\tpushurl = https://hush@git.invalid/a\n\
        [http]\n\textraHeader = X-Own: hush\n\tproxy = bob:hush@proxy.invalid:1\n\
        [url \"https://x:hush@git.invalid/\"]\n\tinsteadOf = short:\n\
        [sendemail]\n\tsmtpPass = hush\n\
        [branch \"old\"]\n\tpushRemote = https://bob:hush@git.invalid/b\n";
    let repo = with_config(real);
    let script = "set -e; git branch old; git branch -m old new; git config user.name Robin
        git config -l; cat .git/config";
    let said = repo.inside(script).ok();
    assert!(!said.contains("hush") && !said.contains("bob"), "{said}");
    assert!(said.contains("origin.url=https://git.invalid/a"), "{said}");
    let expected = real.replace("\"old\"", "\"new\"") + "[user]\n\tname = Robin\n";
    assert_eq!(repo.text(CONFIG), expected);
}

#[test]
fn comments_and_layout_stay() {
    #[rustfmt::skip]
    let table = [
        ("\u{feff}; a\r\n[User]\r\n  Name=Al # b\r\n", "config user.name Bo; git config user.email c",
         "\u{feff}; a\r\n[User]\r\n  Name = Bo # b\r\n\temail = c\r\n"),
        ("[user] name = \"A\\\n l\" ; b\n[a]\nb", "config user.name Bo", "[user] name = Bo ; b\n[a]\nb\n"),
        ("[http]\nextraHeader = c\\", "config pull.ff only", "[http]\nextraHeader = c\\\n\n[pull]\n\tff = only\n"),
        ("[branch.MAIN]\n# why\nown = 1\n", "branch -m Two; git config branch.main.rebase true",
         "[branch.MAIN]\n# why\nown = 1\n\trebase = true\n"),
        ("[branch \"main\"] # why\nown = 1\n", "branch -m Two", "[branch \"Two\"] # why\nown = 1\n"),
        ("[branch \"main\"]\nown\n", "branch -c two", "[branch \"main\"]\nown\n[branch \"two\"]\n\town\n"),
        ("[branch \"x\"]\n\town = 1\n[a]\nb\n", "branch x; git branch -d x", "[a]\nb\n"),
        ("[branch \"X\"]\nrebase\n", "config branch.x.rebase no", "[branch \"X\"]\nrebase\n[branch \"x\"]\n\trebase = no\n"),
    ];
    for (before, command, after) in table {
        let repo = with_config(before);
        repo.inside(&format!("set -e; git {command}")).ok();
        assert_eq!(repo.text(CONFIG), after);
    }
}

#[test]
fn git_reads_a_landed_value_as_it_was_given() {
    let repo = Repo::new();
    let mut host = repo.commands(&[]);
    for name in ["a\\", "\"a", " a ", "a#b;c", "[core] pager=x", "é\\n"] {
        run(&mut host, &format!("git config user.name '{name}'")).ok();
        assert_eq!(repo.git("config user.name"), format!("{name}\n"));
    }
    run(&mut host, "git config 'branch.a\"]b.rebase' true").ok();
    assert_eq!(repo.git("config 'branch.a\"]b.rebase'"), "true\n");
}

#[test]
fn other_keys_and_values_are_refused_by_name() {
    let real = "[core]\nbare = false\n[remote \"origin\"]\nurl = https://git.invalid/a\n";
    let repo = with_config(real);
    let mut host = repo.commands(&[]);
    for (key, value) in [
        ("core.pager", "x"),
        ("include.path", "../x"),
        ("core.filemode", "false"),
        ("remote.origin.url", "https://other.invalid/a"),
        ("remote.two.url", "https://other.invalid/a"),
        ("branch.main.mergeoptions", "-sx"),
        ("branch.main.remote", "Origin"),
        ("branch.main.remote", "./x"),
        ("branch.main.remote", "https://other.invalid/a"),
        ("branch.main.remote", "--upload-pack=x"),
        ("branch.main.merge", "--upload-pack=x"),
        ("branch.main.merge", "+a:refs/heads/main"),
        ("pull.rebase", "--exec=x"),
        ("user.name", "a\n[core]pager=x"),
    ] {
        run(&mut host, &format!("git config -- {key} '{value}'")).fails(&format!("`{key}`"));
    }
    run(&mut host, "git config --unset core.bare").fails("`core.bare`");
    assert_eq!(repo.text(CONFIG), real);
}

#[test]
fn none_of_a_commands_own_text_lands() {
    let repo = with_config("");
    let mut host = repo.commands(&[]);
    for (text, why) in [
        (r#"[branch "a\0"]\nrebase\n"#, "not plain text"),
        (r"\377\376[user]\nname=a\n", "not plain text"),
        (r#"[user]\nname="a\n"#, "line 2"),
        (r"[user]\nname=a\r[core]pager=x\n", "`user.name`"),
        (r"[user]\nname\n", "`user.name`"),
        (r"[user][core]pager=x", "`core.pager`"),
        (r"[user.x]\nname=a\n", "`user.x.name`"),
    ] {
        run(&mut host, &replacing(text)).fails(why);
    }
    for lines in ["a", "[a]"] {
        let flood = format!("yes '{lines}' | head -n 60000 > .git/config.lock");
        run(
            &mut host,
            &format!("{flood}; mv .git/config.lock .git/config"),
        )
        .fails("50000 keys");
    }
    assert_eq!(repo.text(CONFIG), "");
    let odd = r"\357\273\277pager=x\n[USER] # \\\r\nNAME=a\\\r\n[core]pager=x\n[hook]";
    run(&mut host, &replacing(odd)).ok();
    assert_eq!(repo.text(CONFIG), "[user]\n\tname = a[core]pager=x\n");
}

#[test]
fn includes_are_inlined_and_stay_includes() {
    let real = "[user]\nname = First\n[include]\npath = ~/one\npath = ~/absent\npath = ~/pipe\n\
        path = ~/.pypirc\n[includeIf \"onbranch:other\"]\npath = ~/never\n";
    let repo = with_config(real);
    let one =
        "[user]\nname = Inc\n[includeIf \"gitdir:/\"]\npath = two\n[http]\nextraHeader = hush\n";
    for (name, text) in [
        ("one", one),
        ("two", "[a]\nb = deep\n"),
        ("never", "[a]\nb = hush\n"),
        (".pypirc", "[a]\nc = hush\n"),
    ] {
        repo.write(&format!("{}/{name}", repo.home), text);
    }
    let mut host = repo.commands(&[]);
    repo.sh("mkfifo ~/pipe");
    let said = run(&mut host, "git config --local -l").ok();
    assert!(
        said.contains("name=Inc") && said.contains("a.b=deep"),
        "{said}"
    );
    assert!(!said.contains("hush"), "{said}");
    run(&mut host, "git config --unset user.name").fails("included file");
    run(
        &mut host,
        "git config user.name A && git config user.name B",
    )
    .ok();
    let expected = real.replace("[user]\nname = First\n", "") + "[user]\n\tname = B\n";
    assert_eq!(repo.text(CONFIG), expected);

    repo.write(CONFIG, "[include]\npath = config\npath = config\n");
    run(&mut host, "git status").fails("circle");
}

#[test]
fn init_clone_and_fetch_write_what_they_write_unconfined() {
    for format in [FILES, REFTABLE, SHA256] {
        if Repo::in_format(format).is_none() {
            continue;
        }
        let script = format!(
            "set -e; git init -q {format} a; git -C a commit -q --allow-empty -m one
            git clone -q {} a b; git -C a commit -q --allow-empty -m two; git -C b pull -q",
            format.replace(SHA256, "")
        );
        let repo = Repo::unborn();
        let settings = "cat a/.git/config b/.git/config; git -C b log --format=%s";
        let expected = repo.sh(&format!("{script}; {settings}; rm -rf a b"));
        repo.inside(&script).ok();
        repo.git("-C b config --unset remote.origin.pushurl");
        assert_eq!(repo.sh(settings), expected);
    }
}

#[test]
fn my_push_runs_no_hook_behind_a_local_remote_that_a_command_chose() {
    for connect in [
        "git clone -q a b",
        "git clone -q file://$PWD/a b",
        "git init -q b; git -C b remote add origin $PWD/a; git -C b pull -q origin main",
    ] {
        let repo = Repo::unborn();
        repo.sh(
            "set -e; git init -q --bare ~/other; cd ~/other; mkdir -p hooks
            printf '#!/bin/sh\ntouch ~/ran\n' > hooks/pre-receive; chmod +x hooks/pre-receive",
        );
        let script = format!(
            "set -e; git init -q a; git -C a commit -q --allow-empty -m one; {connect}
            git -C b push -q origin main:inside; rm -rf a; ln -s {}/other a",
            repo.home
        );
        repo.inside(&script).ok();
        repo.inside("git -C b config user.name Sam").ok();
        repo.inside("git -C b config remote.origin.pushurl $PWD/a")
            .fails("`remote.origin.pushurl`");

        let push = repo.try_sh("git -C b push origin main");
        assert!(push.stderr.contains("unset its pushurl"), "{push:?}");
        repo.sh("test ! -e ~/ran");
        repo.git("-C b config --unset remote.origin.pushurl");
        repo.sh("git -C b push -q origin main && test -e ~/ran");
    }
}

#[test]
fn a_new_repository_gets_no_setting_that_leads_elsewhere() {
    let repo = Repo::unborn();
    let mut host = repo.commands(&[]);
    run(&mut host, "git init -q && echo a > a && git add a").ok();
    for (key, value) in [
        ("core.bare", "true"),
        ("core.worktree", "/"),
        ("extensions.objectformat", "sha256"),
        ("remote.o.url", "ext::x"),
        ("remote.o.url", "x://a"),
        ("remote.o.url", "ssh://-oProxyCommand=x/a"),
        ("remote.o.url", "$TMPDIR"),
        ("remote.o.url", "file://$TMPDIR"),
        ("remote.o.uploadpack", "x"),
        ("remote.o.promisor", "true"),
        ("remote.o.fetch", "+refs/*:refs/replace/*"),
    ] {
        run(&mut host, &format!("git config {key} \"{value}\"")).fails(&format!("`{key}`"));
    }
    run(&mut host, "git remote add o https://git.invalid/a").ok();
    run(&mut host, "git remote set-url o https://other.invalid/a").fails("`remote.o.url`");
}

#[test]
fn init_in_the_users_repository_changes_nothing() {
    let repo = Repo::new();
    let before = repo.sh("stat -c %a .git/config; cat .git/config");
    repo.inside("git init -q").ok();
    assert_eq!(repo.sh("stat -c %a .git/config; cat .git/config"), before);
}

#[test]
fn a_submodule_takes_commits_and_updates() {
    let repo = Repo::new();
    repo.sh(
        "git clone -q . ~/lib; git -c protocol.file.allow=always submodule -q add ~/lib lib
        git commit -qm lib",
    );
    let before = repo.text(".git/modules/lib/config");
    let script = "set -e; cd lib; echo b > b; git add b; git commit -qm inner
        cd ..; git submodule update --init";
    repo.inside(script).ok();
    assert_eq!(repo.git("-C lib log --format=%s main"), "inner\nstart\n");
    assert_eq!(repo.git("-C lib log --format=%s"), "start\n");
    assert_eq!(repo.text(".git/modules/lib/config"), before);
}
