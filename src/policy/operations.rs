//! The seven operations. This one table drives authorisation, the sandbox and what users are shown.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A set of operations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Ops(u8);

/// Name, operation, and what it includes. Changes include reading because undo must save the old state.
const TABLE: [(&str, Ops, Ops); 7] = [
    ("read", Ops::READ, Ops::NONE),
    ("list", Ops::LIST, Ops::NONE),
    ("watch", Ops::WATCH, Ops::LIST),
    ("create", Ops::CREATE, Ops::NONE),
    ("write", Ops::WRITE, Ops::STAT.union(Ops::CREATE)),
    ("delete", Ops::DELETE, Ops::STAT),
    ("rename", Ops::RENAME, Ops::STAT.union(Ops::CREATE)),
];

bitflags::bitflags! {
    impl Ops: u8 {
        const READ = 1;
        const LIST = 1 << 1;
        const WATCH = 1 << 2;
        const CREATE = 1 << 3;
        const WRITE = 1 << 4;
        const DELETE = 1 << 5;
        const RENAME = 1 << 6;
    }
}

impl Ops {
    pub const NONE: Ops = Ops::empty();
    /// Either of these allows `stat`.
    pub const STAT: Ops = Ops::READ.union(Ops::LIST);
    pub const VIEW: Ops = Ops::STAT.union(Ops::WATCH);
    pub const CHANGE: Ops = Ops::ALL.difference(Ops::VIEW);
    pub const ALL: Ops = Ops::all();

    pub const fn count(self) -> u32 {
        self.0.count_ones()
    }

    /// These operations and what they include.
    pub fn implied(self) -> Ops {
        let present = TABLE.iter().filter(|(_, op, _)| self.contains(*op));
        present.fold(self, |all, (_, _, included)| all.union(*included))
    }

    pub fn names(self) -> Vec<&'static str> {
        let present = TABLE.iter().filter(|(_, op, _)| self.contains(*op));
        present.map(|(name, ..)| *name).collect()
    }

    /// Exactly the operations named, without what they include.
    pub fn named<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> Result<Ops, String> {
        let choices = || format!("choose from {}", Ops::ALL);
        let mut ops = Ops::NONE;
        for name in names {
            let name = name.as_ref().trim();
            let Some((_, op, _)) = TABLE.iter().find(|row| row.0.eq_ignore_ascii_case(name)) else {
                return Err(format!("{name:.40?} is not an operation; {}", choices()));
            };
            ops |= *op;
        }
        if ops.is_empty() {
            return Err(format!("no operation is named; {}", choices()));
        }
        Ok(ops)
    }
}

/// A comma-separated list, with what it includes.
impl FromStr for Ops {
    type Err = String;

    fn from_str(list: &str) -> Result<Ops, String> {
        Ops::named(list.split(',')).map(Ops::implied)
    }
}

impl fmt::Display for Ops {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.is_empty() {
            true => f.pad("nothing"),
            false => f.pad(&self.names().join(",")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operations_bring_what_they_include() {
        let parsed = |list: &str| list.parse::<Ops>().unwrap().to_string();
        assert_eq!(parsed("watch"), "list,watch");
        assert_eq!(parsed("write"), "read,list,create,write");
        assert_eq!(parsed("delete"), "read,list,delete");
        assert_eq!(parsed("create"), "create");
        assert!(
            "read,exec"
                .parse::<Ops>()
                .unwrap_err()
                .contains("\"exec\" is not an operation")
        );
    }
}
