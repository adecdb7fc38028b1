//! A call that is about to change something in a grant.

use rustix::io::Errno;

use crate::policy::AbsPath;
use crate::run::advice::Refusal;
use crate::run::target::{Stop, Target};
use crate::wire::Kind;
use crate::wire::supervisor::TreeId;

#[derive(Clone, Copy)]
pub enum Act<'a> {
    Create(Kind),
    /// Truncating, or opening to write. Even a descriptor that appends can truncate.
    Write,
    SetAttributes {
        /// Afterwards its owner may be unable to read it.
        may_close: bool,
    },
    Remove,
    RenameTo(&'a Target),
    /// The target becomes another name of this file.
    LinkOf(&'a Target),
}

/// A call that has been allowed in a grant.
pub struct Intent<'a> {
    pub tree: TreeId,
    pub thread: i32,
    pub grant: &'a AbsPath,
    pub target: &'a Target,
    pub act: Act<'a>,
}

impl Intent<'_> {
    /// False for a call that changes nothing that undo could restore.
    pub(super) fn needs_record(&self) -> Result<bool, Errno> {
        let is_new = matches!(self.act, Act::Create(_) | Act::LinkOf(_));
        let meta = match (self.target.meta(), is_new) {
            (None, true) => return Ok(true),
            (None, false) => return Err(Errno::NOENT),
            (Some(_), true) => return Err(Errno::EXIST),
            (Some(meta), false) => meta,
        };
        Ok(match self.act {
            Act::Write => meta.kind == Kind::File && meta.links > 0,
            Act::SetAttributes { .. } => meta.kind != Kind::Link && meta.links > 0,
            // Between two names of one file, a rename does nothing.
            Act::RenameTo(to) => to.meta().is_none_or(|it| it.identity != meta.identity),
            _ => true,
        })
    }
}

pub fn refuse(errno: Errno, path: &AbsPath, why: &str) -> Stop {
    let sentence = format!("{path} was not changed: {why}");
    Stop::Refused(errno, Refusal::Explained(path.clone(), sentence))
}
