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
    ("write", Ops::WRITE, Ops::STAT.with(Ops::CREATE)),
    ("delete", Ops::DELETE, Ops::STAT),
    ("rename", Ops::RENAME, Ops::STAT.with(Ops::CREATE)),
];

impl Ops {
    pub const NONE: Ops = Ops(0);
    pub const READ: Ops = Ops(1);
    pub const LIST: Ops = Ops(1 << 1);
    pub const WATCH: Ops = Ops(1 << 2);
    pub const CREATE: Ops = Ops(1 << 3);
    pub const WRITE: Ops = Ops(1 << 4);
    pub const DELETE: Ops = Ops(1 << 5);
    pub const RENAME: Ops = Ops(1 << 6);

    /// Either of these allows `stat`.
    pub const STAT: Ops = Ops::READ.with(Ops::LIST);
    pub const VIEW: Ops = Ops::STAT.with(Ops::WATCH);
    pub const CHANGE: Ops = Ops::CREATE
        .with(Ops::WRITE)
        .with(Ops::DELETE)
        .with(Ops::RENAME);
    pub const ALL: Ops = Ops::VIEW.with(Ops::CHANGE);

    pub const fn with(self, other: Ops) -> Ops {
        Ops(self.0 | other.0)
    }

    pub const fn within(self, other: Ops) -> Ops {
        Ops(self.0 & other.0)
    }

    pub const fn without(self, other: Ops) -> Ops {
        Ops(self.0 & !other.0)
    }

    pub const fn has(self, all: Ops) -> bool {
        self.0 & all.0 == all.0
    }

    pub const fn has_any(self, any: Ops) -> bool {
        self.0 & any.0 != 0
    }

    pub const fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub const fn count(self) -> u32 {
        self.0.count_ones()
    }

    /// These operations and what they include.
    pub fn implied(self) -> Ops {
        let present = TABLE.iter().filter(|(_, op, _)| self.has(*op));
        present.fold(self, |all, (_, _, included)| all.with(*included))
    }

    pub fn names(self) -> Vec<&'static str> {
        TABLE
            .iter()
            .filter(|(_, op, _)| self.has(*op))
            .map(|(name, ..)| *name)
            .collect()
    }

    /// Exactly the operations named, without what they include.
    pub fn named<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> Result<Ops, String> {
        let mut ops = Ops::NONE;
        for name in names {
            let name = name.as_ref().trim();
            match TABLE
                .iter()
                .find(|(known, ..)| known.eq_ignore_ascii_case(name))
            {
                Some((_, op, _)) => ops = ops.with(*op),
                None => {
                    return Err(format!(
                        "{name:.40?} is not an operation; choose from {}",
                        Ops::ALL
                    ));
                }
            }
        }
        if ops.is_empty() {
            return Err(format!("no operation is named; choose from {}", Ops::ALL));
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
        f.pad(&if self.is_empty() {
            "nothing".into()
        } else {
            self.names().join(",")
        })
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
