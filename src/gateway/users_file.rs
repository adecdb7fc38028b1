//! A gateway's users file.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use toml::Spanned;

use crate::config::absolute;
use crate::config::dirs::real;
use crate::config::document::Document;
use crate::config::values::Many;
use crate::policy::AbsPath;

pub const FORMAT_VERSION: usize = 1;
pub const ROLES: [&str; 3] = ["viewer", "editor", "admin"];
const MAX_BYTES: u64 = 4 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    /// Required, so that a file which an editor has just emptied is not taken for one without
    /// users.
    version: Spanned<usize>,
    #[serde(default)]
    users: BTreeMap<String, Spanned<User>>,
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct User {
    token_sha256: String,
    pub role: String,
    #[serde(default, deserialize_with = "paths")]
    pub folders: Vec<PathBuf>,
    /// Read-only, whatever the role.
    #[serde(default, deserialize_with = "paths")]
    pub read: Vec<PathBuf>,
    pub profile: Option<PathBuf>,
}

fn paths<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<PathBuf>, D::Error> {
    Many::deserialize(deserializer).map(|many| many.0)
}

#[derive(Default)]
pub struct Users(pub BTreeMap<String, User>);

/// A token is random, so there is nothing for a slow hash to protect.
pub fn hash_token(token: &str) -> String {
    hex::encode(Sha256::digest(token))
}

pub fn check_name(name: &str) -> Result<String, String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-@".contains(c);
    if !name.chars().all(is_plain) || !(1..=64).contains(&name.len()) {
        return Err("a name has from 1 to 64 ASCII letters, digits and . _ - @".into());
    }
    Ok(name.into())
}

/// Whoever can write the file can give themselves any folder, so others must not be able to.
pub fn read_file(file: &Path) -> Result<Vec<u8>, String> {
    let name = file.display();
    let mut bytes = Vec::new();
    let failed = |error| format!("cannot read {name}: {error}");
    let opened = std::fs::File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(file)
        .map_err(failed)?;
    let metadata = opened.metadata().map_err(failed)?;
    if !metadata.is_file() || metadata.len() > MAX_BYTES {
        return Err(format!("{name} must be a regular file of at most 4 MiB"));
    }
    if metadata.mode() & 0o002 != 0 {
        return Err(format!("anyone can write {name}; run chmod o-w on it"));
    }
    opened
        .take(MAX_BYTES)
        .read_to_end(&mut bytes)
        .map_err(failed)?;
    Ok(bytes)
}

/// Each path as it is written, and without links.
fn spellings<'a>(
    paths: impl IntoIterator<Item = &'a PathBuf>,
    home: Option<&AbsPath>,
) -> Result<Vec<AbsPath>, String> {
    let mut all = Vec::new();
    for path in paths {
        let path = absolute(path, home)?;
        all.extend([AbsPath::from_path(&path), real(&path)]);
    }
    Ok(all)
}

impl User {
    /// The key that is wrong, and why.
    fn problem(&self) -> Option<(&'static str, &'static str)> {
        let hash = &self.token_sha256;
        if hash.len() != 64 || hex::decode(hash).is_err() {
            let why = "this takes the 64 hex digits that `grantfs token` prints, not the token";
            return Some(("token_sha256", why));
        }
        if !ROLES.contains(&&*self.role) {
            return Some(("role", "choose viewer, editor or admin"));
        }
        if self.folders.is_empty() && self.read.is_empty() {
            return Some(("folders", "name at least one folder"));
        }
        let is_relative = |path: &PathBuf| !path.is_absolute() && !path.starts_with("~");
        for (key, paths) in [
            ("folders", self.folders.as_slice()),
            ("read", self.read.as_slice()),
            ("profile", self.profile.as_slice()),
        ] {
            if paths.iter().any(is_relative) {
                return Some((key, "write an absolute path, or one that starts with ~/"));
            }
        }
        None
    }
}

impl Users {
    pub fn parse(bytes: &[u8], file: &str) -> Result<Users, String> {
        let (document, written) = Document::read::<Written>(bytes, file)?;
        document.check_version(&written.version, FORMAT_VERSION)?;
        let mut users = Users::default();
        let mut owners = BTreeMap::new();
        for (name, user) in written.users {
            let offset = user.span().start;
            let mut user = user.into_inner();
            let fault = |key: &str, why: &str| {
                let key = format!("users.{name}.{key}");
                document.fault(offset, key.trim_end_matches('.'), why)
            };
            check_name(&name).map_err(|why| fault("", &why))?;
            if let Some((key, why)) = user.problem() {
                return Err(fault(key, why));
            }
            user.token_sha256.make_ascii_lowercase();
            if let Some(other) = owners.insert(user.token_sha256.clone(), name.clone()) {
                let why = format!("{other} has the same token; give each user their own");
                return Err(fault("token_sha256", &why));
            }
            users.0.insert(name, user);
        }
        Ok(users)
    }

    pub fn profiles(&self) -> BTreeSet<&PathBuf> {
        self.0.values().flat_map(|user| &user.profile).collect()
    }

    /// A profile can add paths, so a user who could write one could widen another's access.
    pub fn check_profiles(&self, home: Option<&AbsPath>) -> Result<(), String> {
        let profiles = spellings(self.profiles(), home)?;
        for (name, user) in &self.0 {
            if user.role == "viewer" || profiles.is_empty() {
                continue;
            }
            for folder in spellings(&user.folders, home)? {
                if let Some(profile) = profiles.iter().find(|profile| folder.covers(profile)) {
                    return Err(format!(
                        "the profile {profile} lies in a folder that {name} can write; move it"
                    ));
                }
            }
        }
        Ok(())
    }

    /// Compares with every user's hash, each in constant time.
    pub fn identify(&self, token: &str) -> Option<(&String, &User)> {
        let hash = hash_token(token);
        let mut found = None;
        for (name, user) in &self.0 {
            if bool::from(user.token_sha256.as_bytes().ct_eq(hash.as_bytes())) {
                found = Some((name, user));
            }
        }
        found
    }
}
