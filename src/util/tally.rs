//! Counts changed files, for a line such as `2,113 files added, 4 deleted`.

use std::fmt;

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub added: u64,
    pub changed: u64,
    pub moved: u64,
    pub deleted: u64,
}

impl Tally {
    pub fn add(&mut self, was_there: bool, is_there: bool) {
        match (was_there, is_there) {
            (true, true) => self.changed += 1,
            (true, false) => self.deleted += 1,
            (false, true) => self.added += 1,
            (false, false) => {}
        }
    }
}

fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let counts = [
            (self.added, "added"),
            (self.changed, "changed"),
            (self.moved, "moved"),
            (self.deleted, "deleted"),
        ];
        let mut counts = counts.into_iter().filter(|(count, _)| *count > 0);
        let Some((count, verb)) = counts.next() else {
            return f.write_str("only folders changed");
        };
        let noun = if count == 1 { "file" } else { "files" };
        write!(f, "{} {noun} {verb}", grouped(count))?;
        for (count, verb) in counts {
            write!(f, ", {} {verb}", grouped(count))?;
        }
        Ok(())
    }
}
