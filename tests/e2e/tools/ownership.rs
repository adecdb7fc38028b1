//! Owners, groups, ACLs and xattrs, through edits, copies and moves.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};

use rustix::fs::{XattrFlags, getxattr, setxattr};
use serde_json::json;

use crate::support::World;

const ACCESS: &str = "system.posix_acl_access";
const DEFAULT: &str = "system.posix_acl_default";

/// The owner has `own`, `user` may read and write, and the group may do nothing.
fn acl(own: u8, user: u32) -> Vec<u8> {
    let mut bytes = vec![2, 0, 0, 0];
    for (tag, rights) in [(1, own), (2, 6), (4, 0), (0x10, 6), (0x20, 0)] {
        bytes.extend([tag, 0, rights, 0]);
        bytes.extend(if tag == 2 { user } else { u32::MAX }.to_le_bytes());
    }
    bytes
}

fn set(path: &str, name: &str, value: &[u8]) {
    setxattr(path, name, value, XattrFlags::empty()).expect("TMPDIR must support ACLs and xattrs");
}

fn access(path: &str) -> (u32, [Option<Vec<u8>>; 3]) {
    let get = |name| {
        let mut value = [0; 4096];
        let length = getxattr(path, name, &mut value).ok()?;
        Some(value[..length].to_vec())
    };
    (
        fs::metadata(path).unwrap().mode(),
        [ACCESS, DEFAULT, "user.tag"].map(get),
    )
}

/// Only root can give a file away. For anyone else these tests cover files of their own.
fn give_away(path: &str, owner: Option<u32>, group: Option<u32>) -> bool {
    let is_root = rustix::process::geteuid().is_root();
    assert_eq!(chown(path, owner, group).is_ok(), is_root);
    is_root
}

#[test]
fn copies_and_moves_keep_acls_and_xattrs_and_inherit_none() {
    for (tool, ops) in [
        ("copy_path", "read,list,write"),
        ("copy_path", "create"),
        ("move_file", "read,list,write"),
    ] {
        let world = World::new();
        let other = world.sibling("other");
        set(&other, DEFAULT, &acl(7, 4343));
        world.write("tree/plain/file", "x");
        for (path, own) in [
            (world.write("tree/shared", "x"), 4),
            (world.path("tree"), 7),
        ] {
            set(&path, "user.tag", b"a\0b");
            set(&path, ACCESS, &acl(own, 4242));
        }
        set(&world.path("tree"), DEFAULT, &acl(7, 4242));
        let entries = ["tree", "tree/shared", "tree/plain", "tree/plain/file"];
        let before = entries.map(|entry| access(&world.path(entry)));

        let mut arguments =
            json!({"source": world.path("tree"), "destination": format!("{other}/tree")});
        if tool == "copy_path" {
            arguments["recursive"] = true.into();
        }
        let mut host = world.serve(&[&world.root, "--allow", &format!("{ops}={other}")]);
        host.tool(tool, arguments).ok();

        assert_eq!(
            entries.map(|entry| access(&format!("{other}/{entry}"))),
            before,
            "{tool} {ops}"
        );
    }
}

#[test]
fn a_copy_between_one_file_grants_keeps_them() {
    let world = World::new();
    let (source, copy) = (world.write("a", "x"), world.write("b", ""));
    set(&source, "user.tag", &[7; 2000]);
    set(&source, ACCESS, &acl(6, 4242));
    let mut host = world.serve(&[
        &world.sibling("other"),
        "--read",
        &source,
        "--allow",
        &format!("write={copy}"),
    ]);
    world.remove("b");

    host.tool("copy_path", json!({"source": source, "destination": copy}))
        .ok();

    assert_eq!(access(&copy), access(&source));
}

#[test]
fn a_copy_that_cannot_have_its_group_is_not_opened_to_another() {
    let world = World::new();
    world.chmod(&world.write("tree/a", "x"), 0o640);
    world.chmod("tree", 0o550);
    let is_lost = ["tree/a", "tree"].map(|path| give_away(&world.path(path), None, Some(4242)));

    let copy = json!({"source": "tree", "destination": "copy", "recursive": true});
    world.host().tool("copy_path", copy).ok();

    let modes = if is_lost[0] {
        [0o500, 0o600]
    } else {
        [0o550, 0o640]
    };
    assert_eq!([world.mode("copy"), world.mode("copy/a")], modes);
    world.chmod("tree", 0o700);
    world.chmod("copy", 0o700);
}

#[test]
fn an_edit_and_its_undo_keep_the_owner() {
    for granted in [".", "a"] {
        let world = World::new();
        let path = world.write("a", "port = 1\n");
        world.chmod("a", 0o666);
        let is_given = give_away(&path, Some(4242), Some(4242));
        let owners = || {
            fs::metadata(&path)
                .map(|it| (it.uid(), it.gid(), it.mode()))
                .unwrap()
        };
        let before = owners();
        let mut host = world.serve(&["--allow", &format!("write={}", world.path(granted))]);

        host.edit(&path, "1", "8080").ok();
        host.write_file(&path, "x").ok();
        assert_eq!((owners(), world.text("a")), (before, "x".into()));
        for restored in ["port = 8080\n", "port = 1\n"] {
            host.tool("undo_change", json!({})).ok();
            assert_eq!((owners(), world.text("a")), (before, restored.into()));
        }

        let script = json!({"path": path, "content": "ls", "executable": true});
        assert_eq!(host.tool("write_file", script).is_ok(), !is_given);
        assert_eq!(world.names("."), ["a"]);
    }
}
