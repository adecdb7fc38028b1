//! The times and xattrs that an undo leaves, by each way of choosing.

use std::fs::File;
use std::time::{Duration, SystemTime};

use rustix::fs::{XattrFlags, getxattr, setxattr};

use super::rename;
use crate::support::World;
use crate::support::session::{delete, session_id};

const WAYS: [&[&str]; 3] = [&[], &["--path", "."], &["--merge"]];

fn tag(world: &World, path: &str) -> String {
    let mut value = [0; 32];
    let length = getxattr(world.path(path), "user.tag", &mut value[..]).unwrap_or(0);
    String::from_utf8_lossy(&value[..length]).into()
}

#[test]
fn a_path_that_held_other_bytes_gets_the_present_time() {
    let long_ago = SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000_000);
    let files = ["edited", "replaced", "d/replaced", "deleted", "moved"];
    for way in WAYS {
        let world = World::new();
        for name in files {
            let file = File::open(world.write(name, "old")).unwrap();
            file.set_modified(long_ago).unwrap();
        }
        let mut host = world.host();
        delete(&mut host, "deleted").ok();
        for name in ["replaced", "d", "moved"] {
            rename(&mut host, name, &format!("{name}.bak"));
        }
        for name in &files[..3] {
            host.write_file(name, "new").ok();
        }
        let session = session_id(&world, &host);

        world
            .cli(&[&["undo", "--session", &session], way].concat())
            .succeeds();

        let time = |name| std::fs::metadata(world.path(name)).unwrap().modified();
        let is_old = files.map(|name| time(name).unwrap() == long_ago);
        assert_eq!(is_old, [false, false, false, true, true], "{way:?}");
        assert_eq!(files.map(|name| world.text(name)), ["old"; 5]);
    }
}

#[test]
fn xattrs_come_back_and_later_ones_stay() {
    let paths = ["moved", "moved/a", "deleted", "deleted/a", "edited"];
    for way in WAYS {
        let world = World::new();
        let set_tag = |path, value: &str| {
            let flags = XattrFlags::empty();
            setxattr(world.path(path), "user.tag", value.as_bytes(), flags).unwrap();
        };
        for file in ["moved/a", "deleted/a", "edited"] {
            world.write(file, "old");
        }
        for path in paths {
            set_tag(path, path);
        }
        let mut host = world.host();
        host.write_file("moved/a", "new").ok();
        rename(&mut host, "moved", "elsewhere");
        delete(&mut host, "deleted").ok();
        host.write_file("edited", "new").ok();
        set_tag("edited", "later");
        let session = session_id(&world, &host);

        world
            .cli(&[&["undo", "--session", &session], way].concat())
            .succeeds();

        let tags = paths.map(|path| tag(&world, path));
        assert_eq!(tags[..4], paths[..4], "{way:?}");
        assert_eq!(tags[4], "later", "{way:?}");
    }
}
