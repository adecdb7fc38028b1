//! Choosing lines, by a merge or in a review. The model of a file is who last wrote each line.

use serde_json::json;

use super::SEEDS;
use super::history::{State, assert_goes_both_ways, assert_is, state_of, undo};
use crate::support::random::{Dice, check_every_seed};
use crate::support::session::session_id;
use crate::support::tree::Entry;
use crate::support::{Peer, World};

/// How many lines of a file can be edited. Three others follow each.
const PLACES: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Author {
    Nobody,
    Agent,
    User,
}

#[derive(Clone, Copy, Debug)]
enum Encoding {
    Utf8,
    Utf8WithMark,
    Utf16,
    Latin1,
}

#[derive(Clone, Debug)]
struct File {
    name: String,
    encoding: Encoding,
    line_end: &'static str,
    authors: [Author; PLACES],
    has_appendix: bool,
}

fn line(place: usize, author: Author) -> String {
    format!("le café numéro {place} a été préparé par {author:?}")
}

impl File {
    fn bytes(&self) -> Vec<u8> {
        let mut text = String::new();
        for (place, author) in self.authors.iter().enumerate() {
            text += &format!("{}\n{place}a\n{place}b\n{place}c\n", line(place, *author));
        }
        if self.has_appendix {
            text += "appendix\n";
        }
        let text = text.replace('\n', self.line_end);
        let marked = format!("\u{feff}{text}");
        match self.encoding {
            Encoding::Utf8 => text.into(),
            Encoding::Utf8WithMark => marked.into(),
            Encoding::Utf16 => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            Encoding::Latin1 => text.chars().map(|letter| letter as u8).collect(),
        }
    }

    fn places_of(&self, author: Author) -> Vec<usize> {
        (0..PLACES)
            .filter(|place| self.authors[*place] == author)
            .collect()
    }
}

/// Plants three files, and has a session edit a few lines of each.
fn edited(world: &World, dice: &mut Dice, encodings: &[Encoding]) -> (Peer, Vec<File>) {
    let mut host = world.host();
    let mut files = Vec::new();
    for name in ["a", "b", "c"] {
        let mut file = File {
            name: name.into(),
            encoding: dice.pick(encodings),
            line_end: dice.pick(&["\n", "\r\n"]),
            authors: [Author::Nobody; PLACES],
            has_appendix: false,
        };
        world.write(name, file.bytes());
        world.chmod(name, dice.pick(&[0o644, 0o600, 0o755]));
        for _ in 0..1 + dice.below(3) {
            let place = dice.pick(&file.places_of(Author::Nobody));
            host.edit(
                name,
                &line(place, Author::Nobody),
                &line(place, Author::Agent),
            )
            .ok();
            file.authors[place] = Author::Agent;
        }
        assert_eq!(world.bytes(name), file.bytes());
        files.push(file);
    }
    (host, files)
}

fn with_files(world: &World, mut state: State, files: &[File]) -> State {
    for file in files {
        let Entry::File { bytes, .. } = &mut state.get_mut(&world.path(&file.name)).unwrap().entry
        else {
            panic!("{file:?} is no file");
        };
        *bytes = file.bytes();
    }
    state
}

#[test]
fn a_merge_keeps_just_the_users_lines() {
    check_every_seed(SEEDS, |seed| {
        println!("seed {seed}");
        let (world, mut dice) = (World::new(), Dice(seed));
        let encodings = [
            Encoding::Utf8,
            Encoding::Utf8WithMark,
            Encoding::Utf16,
            Encoding::Latin1,
        ];
        let (mut host, mut files) = edited(&world, &mut dice, &encodings);
        for file in &mut files {
            if dice.below(2) == 0 {
                let content = format!("appendix{}", file.line_end);
                host.tool(
                    "append_file",
                    json!({"path": file.name, "content": content}),
                )
                .ok();
                file.has_appendix = true;
                assert_eq!(world.bytes(&file.name), file.bytes());
            }
            file.authors[dice.pick(&file.places_of(Author::Nobody))] = Author::User;
            world.write(&file.name, file.bytes());
        }
        println!("{files:#?}");
        let left = state_of(&world);
        let session = session_id(&world, &host);
        let merge = ["--session", &session, "--merge"];

        drop(undo(&world, &merge[..2]).exits(1));
        let mut clashing = dice.pick(&files);
        let saved = clashing.bytes();
        clashing.authors[dice.pick(&clashing.places_of(Author::Agent))] = Author::User;
        world.write(&clashing.name, clashing.bytes());
        drop(undo(&world, &merge).exits(1));
        world.write(&clashing.name, saved);
        let undone = undo(&world, &merge).exits(0);

        for file in &mut files {
            file.has_appendix = false;
            for place in file.places_of(Author::Agent) {
                file.authors[place] = Author::Nobody;
            }
        }
        let expected = with_files(&world, left.clone(), &files);
        assert_goes_both_ways(&world, &undone.stdout, &left, &expected);
        true
    });
}

#[test]
fn a_review_drops_just_the_unticked_hunks() {
    check_every_seed(SEEDS, |seed| {
        println!("seed {seed}");
        let (world, mut dice) = (World::new(), Dice(seed));
        let encodings = [Encoding::Utf8, Encoding::Utf8WithMark, Encoding::Latin1];
        let (host, mut files) = edited(&world, &mut dice, &encodings);
        let left = state_of(&world);
        // Unfolded, a file has a row, and each hunk has one and two more for its lines.
        let mut keys = "F".to_owned();
        for file in &mut files {
            keys += "j";
            for place in file.places_of(Author::Agent) {
                if dice.below(2) == 0 {
                    keys += " ";
                    file.authors[place] = Author::Nobody;
                }
                keys += "jjj";
            }
        }
        println!("{keys:?} {files:#?}");

        let mut review = world.terminal(&["review"]);
        let said = review
            .wait_for("Ticked is kept")
            .press(&keys)
            .press("c")
            .exits(0);

        let expected = with_files(&world, left.clone(), &files);
        assert_goes_both_ways(&world, &said, &left, &expected);
        drop(undo(&world, &["--session", &session_id(&world, &host)]).exits(0));
        for file in &mut files {
            file.authors = [Author::Nobody; PLACES];
        }
        assert_is(&world, &with_files(&world, left.clone(), &files));
        expected != left
    });
}
