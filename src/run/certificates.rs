//! The certificates that the user's programs trust, such as a company's.
//!
//! A tree gets a copy of each file that it cannot read. Such a file may hold a private key too, so
//! the copy has only the public blocks unless nothing else in it can be a secret.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use super::CommandConfinement;
use super::folder::paths_in;
use crate::credentials;
use crate::policy::AbsPath;

const VARIABLES: &str = "SSL_CERT_FILE SSL_CERT_DIR NIX_SSL_CERT_FILE NODE_EXTRA_CA_CERTS \
                         REQUESTS_CA_BUNDLE CURL_CA_BUNDLE GIT_SSL_CAINFO GIT_SSL_CAPATH PIP_CERT \
                         CARGO_HTTP_CAINFO DENO_CERT AWS_CA_BUNDLE CODEX_CA_CERTIFICATE";
const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_FILES_IN_FOLDER: usize = 2000;
/// How the edges of a certificate, a revocation list and a set of those end.
const PUBLIC: [&str; 3] = [" CERTIFICATE-----", " X509 CRL-----", " PKCS7-----"];
/// No key is spelled with fewer characters in a row.
const MIN_KEY_LENGTH: usize = 32;

#[derive(Clone, Default)]
pub struct Certificates {
    /// A relative path is that of a copy.
    variables: BTreeMap<&'static str, Vec<PathBuf>>,
    /// What stands for each real path.
    places: BTreeMap<PathBuf, PathBuf>,
    copies: Vec<(PathBuf, String)>,
}

pub fn is_variable(name: &str) -> bool {
    VARIABLES.split_whitespace().any(|known| known == name)
}

fn may_be_secret(text: &str) -> bool {
    let mut runs = text.split(|it: char| !it.is_ascii_alphanumeric() && !"+/-_".contains(it));
    text.contains("-----")
        || text.to_ascii_lowercase().contains("priv")
        || text.contains(|it: char| it.is_control() && !it.is_whitespace())
        || text.contains(char::REPLACEMENT_CHARACTER)
        || runs.any(|run| run.len() >= MIN_KEY_LENGTH)
        || credentials::blank(text.as_bytes()).is_some()
}

/// What a tree may read of `file`. `None` if that is nothing. Only where the user `is_naming` the
/// file itself is more than its blocks kept, since a command may have made a link to any file.
fn public_part(file: &Path, is_naming: bool) -> Option<String> {
    let metadata = file.metadata().ok()?;
    if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
        return None;
    }
    let bytes = fs::read(file).ok()?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let (mut kept, mut rest) = (String::new(), String::new());
    let mut is_inside = false;
    for line in text.lines().map(str::trim) {
        let is_edge = line.starts_with("-----");
        if is_edge {
            is_inside = PUBLIC.iter().any(|ending| line.ends_with(ending));
        }
        let part = if is_inside { &mut kept } else { &mut rest };
        part.extend([line, "\n"]);
        is_inside &= !line.starts_with("-----END");
    }
    if is_naming && !may_be_secret(&rest) {
        kept = text.into();
    }
    (!kept.is_empty()).then_some(kept)
}

impl Certificates {
    pub fn find(tree: &CommandConfinement) -> Certificates {
        let mut certificates = Certificates::default();
        for name in VARIABLES.split_whitespace() {
            if let Some(paths) = env::var_os(name) {
                certificates.add(name, &paths, tree);
            }
        }
        certificates
    }

    pub fn warn_of_dropped(&self) {
        for name in VARIABLES.split_whitespace() {
            let is_set = env::var_os(name).is_some_and(|paths| !paths.is_empty());
            if is_set && !self.variables.contains_key(name) {
                tracing::warn!("{name} is not passed on: it leads to no certificate in PEM form");
            }
        }
    }

    /// Has the variable `name` lead to the certificates at `paths`.
    pub fn add(&mut self, name: &'static str, paths: &OsStr, tree: &CommandConfinement) {
        let named = env::split_paths(paths);
        let places = Vec::from_iter(named.filter_map(|path| self.place_of(&path, tree)));
        if !places.is_empty() {
            self.variables.insert(name, places);
        }
    }

    fn place_of(&mut self, named: &Path, tree: &CommandConfinement) -> Option<PathBuf> {
        let real = fs::canonicalize(named).ok()?;
        if tree.may_read(&AbsPath::from_path(&real)) {
            return Some(real);
        }
        if let Some(place) = self.places.get(&real) {
            return Some(place.clone());
        }
        let place = PathBuf::from(self.places.len().to_string());
        let before = self.copies.len();
        let whole = public_part(&real, real == named);
        self.copies.extend(whole.map(|text| (place.clone(), text)));
        // OpenSSL finds a folder's certificates by their names.
        for file in paths_in(&real).take(MAX_FILES_IN_FOLDER) {
            if let (Some(name), Some(text)) = (file.file_name(), public_part(&file, false)) {
                self.copies.push((place.join(name), text));
            }
        }
        if self.copies.len() == before {
            return None;
        }
        self.places.insert(real, place.clone());
        Some(place)
    }

    /// Puts the copies in `folder`, and returns the variables.
    pub fn write(&self, folder: &Path) -> io::Result<Vec<(OsString, OsString)>> {
        for (place, text) in &self.copies {
            let file = folder.join(place);
            crate::state::private::create(file.parent().unwrap_or(folder))?;
            fs::write(file, text)?;
        }
        let mut variables = Vec::new();
        for (name, places) in &self.variables {
            let paths = env::join_paths(places.iter().map(|place| folder.join(place)));
            variables.extend(paths.map(|paths| (name.into(), paths)));
        }
        Ok(variables)
    }
}
