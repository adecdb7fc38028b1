//! What a session was started with, written before it is confined and where it cannot write
//! afterwards.
//!
//! A session can rewrite its own undo store. This is what keeps a forged store from steering
//! `grantfs undo`.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::config::Policy;
use crate::policy::{AbsPath, Ops};
use crate::state::append::Appender;
use crate::state::private;

const FORMAT_VERSION: u32 = 1;
const FOLDER: &str = "scopes";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Scope {
    format: u32,
    /// The policy's paths in which something could be changed.
    pub changeable: Vec<AbsPath>,
    /// Each git folder among them, with the work tree that brought it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub brought: Vec<(AbsPath, AbsPath)>,
    /// The session's own limits, so that another session's lower ones do not evict what it meant to
    /// keep.
    pub undo_bytes: usize,
    pub undo_seconds: u64,
    pub audit_bytes: usize,
}

impl Scope {
    pub fn file(state: &Path, session: &str) -> PathBuf {
        state.join(FOLDER).join(session)
    }

    pub fn write(state: &Path, session: &str, policy: &Policy) -> io::Result<()> {
        let entries = policy.with_brought();
        let changeable = entries.filter(|entry| entry.ceiling().intersects(Ops::CHANGE));
        let brought = policy.brought.iter();
        let scope = Scope {
            format: FORMAT_VERSION,
            changeable: changeable.map(|entry| entry.path.clone()).collect(),
            brought: Vec::from_iter(
                brought.map(|it| (it.entry.path.clone(), it.work_tree.clone())),
            ),
            undo_bytes: policy.limits.undo_bytes,
            undo_seconds: policy.limits.undo_age.as_secs(),
            audit_bytes: policy.limits.audit_bytes,
        };
        private::create(&state.join(FOLDER))?;
        Appender::create(&Scope::file(state, session))?.append(&serde_json::to_vec(&scope)?)
    }

    /// Of every session that has not been evicted.
    pub fn all(state: &Path) -> impl Iterator<Item = Scope> {
        let sessions = crate::util::filesystem::names(&state.join(FOLDER));
        sessions.filter_map(|session| Scope::read(state, &session))
    }

    pub fn read(state: &Path, session: &str) -> Option<Scope> {
        let scope: Scope =
            serde_json::from_slice(&std::fs::read(Scope::file(state, session)).ok()?).ok()?;
        Some(scope).filter(|scope| scope.format == FORMAT_VERSION)
    }
}
