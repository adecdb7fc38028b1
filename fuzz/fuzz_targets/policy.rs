//! Paths and patterns against a model that works on lists of names. NULs in the input separate paths.
#![no_main]

use std::sync::LazyLock;

use grantfs::policy::{AbsPath, Dirs, FileKind, Ops, Policy, PolicyBuilder};

static POLICY: LazyLock<Policy> = LazyLock::new(|| {
    let base = grantfs_fuzz::scratch();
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
        allow: vec![(base.join("project"), Ops::ALL)],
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
    let (root, rules) = (&POLICY.entries[0].path, &POLICY.rules);
    let root_names = resolve(&[], root.bytes());
    let (path, names) = (root.join(line), resolve(&root_names, line));
    assert_eq!(
        path,
        names
            .iter()
            .fold(AbsPath::root(), |path, name| path.join(name))
    );
    assert_eq!(
        POLICY.entry_for(&path).is_some(),
        names.starts_with(&root_names)
    );
    let Some(inside) = names.strip_prefix(&root_names[..]) else {
        return;
    };

    let lower: Vec<_> = inside
        .iter()
        .map(|name| name.to_ascii_lowercase())
        .collect();
    let is_database = lower.len() >= 2 && lower[0] == b"top" && lower[1].ends_with(b".db");
    let must_hide = is_database
        || lower
            .iter()
            .any(|name| [&b"vault"[..], b".env", b".ssh"].contains(&&name[..]));
    let must_freeze = must_hide
        || lower
            .iter()
            .any(|name| name == b".git" || name.ends_with(b".lock"));
    let is_hidden = rules.denies_read(&path, FileKind::File).is_some();
    assert!(is_hidden || !must_hide, "{path} is not hidden");
    assert!(
        rules.denies_write(&path, FileKind::File).is_some() || !must_freeze,
        "{path} can be changed"
    );
    if lower
        .iter()
        .all(|name| name.iter().all(u8::is_ascii_alphanumeric) && name != b"vault")
    {
        assert!(!is_hidden, "{path} is hidden by no rule");
    }

    // A walk judges one name at a time, and must come to the same verdict.
    let mut above =
        std::iter::successors(Some(path.clone()), |path| Some(path.parent())).take(inside.len());
    assert_eq!(
        above.any(|path| rules.hides_entry(path.bytes(), FileKind::File)),
        is_hidden,
        "{path}"
    );
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| input.split(|byte| *byte == 0).for_each(check));
