//! Other spellings that some filesystem takes for a guarded name.

use super::rename;
use crate::support::World;
use crate::support::session::delete;

fn spellings(name: &str) -> [String; 5] {
    let (start, end) = name.split_at(2);
    [
        format!("{name}."),
        format!("{name} . "),
        format!("{start}\u{200c}{end}"),
        format!("\u{feff}{name}.\u{ad}"),
        format!("{name}::$INDEX_ALLOCATION"),
    ]
}

#[test]
fn every_restriction_holds_in_every_spelling() {
    let world = World::new();
    world.mkdir("vendor");
    let revoked = world.mkdir("revoked");
    world.write("draft/a", "");
    let mut host = world.serve(&[
        &world.root,
        &world.home,
        &revoked,
        "--read=vendor",
        "--deny=vault",
        "--protect=*.lock",
    ]);
    let session = world.session(&host);
    let grant = session["grants"]
        .as_array()
        .unwrap()
        .iter()
        .find(|grant| grant["path"] == revoked)
        .unwrap();
    world
        .cli(&["revoke", grant["id"].as_str().unwrap()])
        .succeeds();

    for name in [
        ".git", ".env", "a.pem", "vault", "a.lock", "vendor", "revoked",
    ] {
        for spelling in spellings(name) {
            host.write_file(&format!("{spelling}/a"), "").denied();
            rename(&mut host, "draft", &spelling).denied();
        }
    }
    for spelling in spellings(".config") {
        host.write_file(&format!("{spelling}/git/config"), "")
            .denied();
        host.write_file(&format!("{}/{spelling}/grantfs/p.toml", world.home), "")
            .denied();
    }
    host.write_file(".git:stream", "").denied();
}

#[test]
fn consent_to_another_spelling_of_a_narrower_path_is_as_narrow() {
    let world = World::new();
    world.mkdir("lib/vendor");
    let mut peer = world.broker(&["--write", &world.root, "--read=lib/vendor"]);

    // Where the filesystem ignores the difference, these are the same folders.
    peer.grant(&world.mkdir("lib/VENDOR."));
    peer.grant(&world.mkdir("LIB"));

    peer.write(&world.path("lib/VENDOR./a"), "").denied();
    peer.create(&world.path("LIB/vendor"), "directory").denied();
    peer.write(&world.path("LIB/other"), "").ok();
}

#[test]
fn ordinary_names_that_look_like_other_spellings_stay_usable() {
    let world = World::new();
    let mut host = world.host();
    for name in [
        "notes~1",
        "NOTES~1/A~2.TXT",
        "etc.",
        "12:30.md",
        "\u{2764}\u{fe0f}.md",
        "...",
    ] {
        host.write_file(name, "one").ok();
        host.write_file(name, "two").ok();
        assert_eq!(host.read_text(name).ok(), "two");
    }
    world
        .broker(&["--read", &world.root])
        .grant(&world.path("NOTES~1"));
    delete(&mut host, "NOTES~1").ok();

    world.write("box~1/old", "");
    world
        .serve(&["--allow=create=."])
        .write_file("box~1/new~1", "")
        .ok();
    world
        .serve(&[&world.root, "--deny=*", "--deny=!*.md"])
        .read_text("12:30.md")
        .ok();
}
