//! Paths and `decide` against a model that works on lists of names. NULs in the input separate paths.
#![no_main]

use std::sync::LazyLock;

use grantfs::testing::{
    AbsPath, Coverage, Dirs, FileKind, Operation, Ops, Policy, PolicyBuilder, View, decide,
};

static POLICY: LazyLock<Policy> = LazyLock::new(|| {
    let base = grantfs_fuzz::scratch();
    let docs = base.join("project/docs");
    std::fs::create_dir(&docs).unwrap();
    let dirs = Dirs {
        home: None,
        state: base.join("state"),
        config: base.join("config"),
        runtime: Vec::new(),
    };
    let (deny, protect) = (
        vec!["vault".into(), "/top/*.db".into()],
        vec!["*.lock".into()],
    );
    PolicyBuilder {
        allow: vec![(base.join("project"), Ops::ALL), (docs, Ops::READ)],
        deny,
        protect,
        ..PolicyBuilder::default()
    }
    .build(&dirs, &[])
    .unwrap()
});

fn resolve<'a>(start: &[&'a [u8]], path: &'a [u8]) -> Vec<&'a [u8]> {
    let mut names = if path.starts_with(b"/") {
        Vec::new()
    } else {
        start.to_vec()
    };
    for name in path.split(|byte| *byte == b'/') {
        match name {
            b"" | b"." => {}
            b".." => names.truncate(names.len().saturating_sub(1)),
            _ => names.push(name),
        }
    }
    names
}

fn check(line: &[u8]) {
    let grant = Coverage {
        path: POLICY.entries[0].path.clone(),
        is_folder: true,
        ops: Ops::ALL,
        by_user: false,
    };
    let view = View {
        grant: Some(&grant),
        restrictions: &POLICY.restrictions(),
        ..View::of(&POLICY.rules)
    };
    let allows = |path: &AbsPath, operation| decide(view, path, FileKind::File, operation).is_ok();

    let root_names = resolve(&[], grant.path.bytes());
    let path = grant.path.join(line);
    let names = resolve(&root_names, line);
    assert_eq!(
        path,
        names
            .iter()
            .fold(AbsPath::root(), |path, name| path.join(name))
    );

    let can_read = allows(&path, Operation::Use(Ops::READ));
    let can_write = allows(&path, Operation::Use(Ops::WRITE));
    assert!(
        can_read || !can_write,
        "{path} is hidden but can be changed"
    );
    let Some(inside) = names.strip_prefix(&root_names[..]) else {
        return assert!(!can_read, "{path} is outside the grant");
    };

    let lower: Vec<_> = inside
        .iter()
        .map(|name| name.to_ascii_lowercase())
        .collect();
    let is_database = lower.len() >= 2 && lower[0] == b"top" && lower[1].ends_with(b".db");
    let is_secret = |name: &Vec<u8>| [&b"vault"[..], b".env", b".ssh"].contains(&&name[..]);
    let is_protected = |name: &Vec<u8>| name == b".git" || name.ends_with(b".lock");
    let is_plain = |name: &Vec<u8>| name.iter().all(u8::is_ascii_alphanumeric);
    if is_database || lower.iter().any(is_secret) {
        assert!(!can_read, "{path} is not hidden");
    } else if lower.iter().all(is_plain) {
        assert!(can_read, "{path} is hidden by no rule");
    }
    if lower.iter().any(is_protected) || lower.first().is_some_and(|name| name == b"docs") {
        assert!(!can_write, "{path} can be changed");
    }

    // A walk judges one name at a time, and must come to the same verdict.
    let above = std::iter::successors(Some(path.clone()), |path| Some(path.parent()));
    let is_reached = above
        .take(inside.len())
        .all(|path| allows(&path, Operation::Visit(Ops::READ)));
    assert_eq!(is_reached, can_read, "{path}");
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| input.split(|byte| *byte == 0).for_each(check));
