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
    let is_plain = name
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"._-@".contains(&byte));
    if !is_plain || !(1..=64).contains(&name.len()) {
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

impl User {
    /// The key that is wrong, and why.
    fn problem(&self) -> Option<(&'static str, &'static str)> {
        let is_hash = self.token_sha256.len() == 64
            && self
                .token_sha256
                .bytes()
                .all(|byte| byte.is_ascii_hexdigit());
        let is_relative = |path: &PathBuf| !path.is_absolute() && !path.starts_with("~");
        let absolute = "write an absolute path, or one that starts with ~/";
        let problems = [
            (
                !is_hash,
                "token_sha256",
                "this takes the 64 hex digits that `grantfs token` prints, not the token",
            ),
            (
                !ROLES.contains(&&*self.role),
                "role",
                "choose viewer, editor or admin",
            ),
            (
                self.folders.is_empty() && self.read.is_empty(),
                "folders",
                "name at least one folder",
            ),
            (self.folders.iter().any(is_relative), "folders", absolute),
            (self.read.iter().any(is_relative), "read", absolute),
            (self.profile.iter().any(is_relative), "profile", absolute),
        ];
        problems
            .into_iter()
            .find(|(is_wrong, ..)| *is_wrong)
            .map(|(_, key, why)| (key, why))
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
                document.fault(
                    offset,
                    format!("users.{name}.{key}").trim_end_matches('.'),
                    why,
                )
            };
            check_name(&name).map_err(|why| fault("", &why))?;
            if let Some((key, why)) = user.problem() {
                return Err(fault(key, why));
            }
            user.token_sha256.make_ascii_lowercase();
            if let Some(other) = owners.insert(user.token_sha256.clone(), name.clone()) {
                return Err(fault(
                    "token_sha256",
                    &format!("{other} has the same token; give each user their own"),
                ));
            }
            users.0.insert(name, user);
        }
        Ok(users)
    }

    /// A profile can add paths, so a user who could write one could widen another's access.
    pub fn check_profiles(&self, home: Option<&AbsPath>) -> Result<(), String> {
        let spellings = |path: &PathBuf| {
            absolute(path, home).map(|path| [AbsPath::from_path(&path), real(&path)])
        };
        let profiles: BTreeSet<_> = self
            .0
            .values()
            .filter_map(|user| user.profile.as_ref())
            .collect();
        let profiles: Vec<_> = profiles
            .into_iter()
            .map(spellings)
            .collect::<Result<_, _>>()?;
        for (name, user) in self
            .0
            .iter()
            .filter(|(_, user)| user.role != "viewer" && !profiles.is_empty())
        {
            for folder in user
                .folders
                .iter()
                .map(spellings)
                .collect::<Result<Vec<_>, _>>()?
                .as_flattened()
            {
                if let Some(profile) = profiles
                    .as_flattened()
                    .iter()
                    .find(|profile| folder.covers(profile))
                {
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
