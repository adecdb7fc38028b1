//! Which settings files are believed, and what a tree may learn of a registry's URL.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

use url::{Position, Url};

use crate::config::{Policy, dirs};
use crate::credentials;
use crate::policy::hosts::{Endpoint, HostName};
use crate::policy::{AbsPath, FileKind, Ops, decide_read};
use crate::run::caches::SettingsFile;
use crate::util::escape::Escaped;

const MAX_FILE_BYTES: u64 = 1 << 20;
/// Public registries, and the hosts that they redirect to or serve files from.
#[rustfmt::skip]
const PUBLIC: [(&str, &[&str]); 5] = [
    ("registry.npmjs.org", &["registry.yarnpkg.com"]),
    ("pypi.org", &["files.pythonhosted.org"]),
    ("pypi.python.org", &["pypi.org", "files.pythonhosted.org"]),
    ("test.pypi.org", &["test-files.pythonhosted.org"]),
    ("index.crates.io", &["static.crates.io"]),
];
/// Stands for a registry that a tree is not told of. With none, a package manager would take a
/// public package of the same name.
const WITHHELD: &str = "https://withheld-by-grantfs.invalid/";
/// A variable with one of these in its name may hold a token.
const SECRET_WORDS: [&str; 5] = ["TOKEN", "SECRET", "PASS", "KEY", "AUTH"];
const MIN_SECRET_BYTES: usize = 8;

#[derive(Default)]
pub struct Packages {
    pub hosts: BTreeSet<Endpoint>,
    /// Where cargo looks for the crates of crates.io.
    pub crates: Option<Endpoint>,
    pub variables: Vec<(String, String)>,
    /// A variable, and the file of certificates that it is to name.
    pub certificates: Vec<(&'static str, PathBuf)>,
    pub files: Vec<SettingsFile>,
    pub warnings: BTreeSet<String>,
}

pub struct Reader<'a> {
    pub policy: &'a Policy,
    pub found: Packages,
}

/// Whether `@packages` stands for `host` where no setting names another.
pub fn is_public(host: &HostName) -> bool {
    let host = host.to_string();
    let mut all = PUBLIC.iter();
    all.any(|(registry, others)| *registry == host || others.contains(&host.as_str()))
}

/// `None` if it is empty too.
pub fn variable(name: &str) -> Option<String> {
    let value = env::var(name).ok()?.trim().to_owned();
    (!value.is_empty()).then_some(value)
}

/// Those of our variables that are text.
pub fn variables() -> impl Iterator<Item = (String, String)> {
    let all = env::vars_os();
    all.filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
}

/// `url` has lost its login and its query already.
fn may_hold_token(url: &Url) -> bool {
    let (host, path) = (url.host_str().unwrap_or_default(), url.path());
    let is_from_secret = variables().any(|(name, value)| {
        let name = name.to_uppercase();
        let is_secret = SECRET_WORDS.iter().any(|word| name.contains(word));
        is_secret && value.len() >= MIN_SECRET_BYTES && path.contains(&value)
    });
    // Cloudsmith's first folder is a token, unless it is one of these.
    let is_open = path.starts_with("/public/") || path.starts_with("/basic/");
    is_from_secret
        || host == "dl.cloudsmith.io" && !is_open
        || credentials::blank(url.as_str().as_bytes()).is_some()
}

/// The URL without its login and its query, or why it cannot be passed on.
fn clean(written: &str) -> Result<Url, &'static str> {
    let mut url = Url::parse(written).map_err(|_| "is not a URL")?;
    // A login with a raw /, ? or # in it is taken for the host.
    let is_dotted = url.host_str().is_some_and(|host| host.contains('.'));
    if url.cannot_be_a_base() || !is_dotted && url[Position::BeforePath..].contains('@') {
        return Err("is not a URL, or its login is not percent-encoded");
    }
    let _ = url.set_password(None);
    if url.scheme() != "ssh" {
        let _ = url.set_username("");
    }
    url.set_query(None);
    url.set_fragment(None);
    if written.contains("${") && url.as_str().contains("$%7B") {
        return Err("names a variable that is not set");
    }
    match may_hold_token(&url) {
        true => Err("seems to have a token in its path"),
        false => Ok(url),
    }
}

impl<'a> Reader<'a> {
    pub fn new(policy: &'a Policy) -> Reader<'a> {
        let found = Packages::default();
        Reader { policy, found }
    }

    /// Expands a leading `~`.
    pub fn path(&self, written: &str) -> PathBuf {
        match (written.strip_prefix("~/"), &self.policy.home) {
            (Some(rest), Some(home)) => home.as_path().join(rest),
            _ => written.into(),
        }
    }

    /// The path in the variable `name`, or else `default`.
    pub fn path_in(&self, name: &str, default: &str) -> PathBuf {
        self.path(variable(name).as_deref().unwrap_or(default))
    }

    /// `file` in each of the system's folders for settings.
    pub fn in_system_folders(&self, file: &str) -> Vec<PathBuf> {
        let folders = variable("XDG_CONFIG_DIRS").unwrap_or("/etc/xdg".into());
        Vec::from_iter(env::split_paths(&folders).map(|folder| folder.join(file)))
    }

    /// The program `name` on the user's `PATH`.
    pub fn program(&self, name: &str) -> Option<PathBuf> {
        let folders = env::var_os("PATH")?;
        let mut files = env::split_paths(&folders).map(|folder| folder.join(name));
        files.find(|file| file.is_file() && self.is_users_own(file))
    }

    /// Whether a tree or a repository's author could have written `path`.
    fn is_exposed(&self, path: &AbsPath) -> bool {
        let policy = self.policy;
        let home = policy.home.as_ref().map(|home| dirs::real(home.as_path()));
        let working = env::current_dir().map(|it| AbsPath::from_path(&it));
        let entries = policy.with_brought().map(|entry| &entry.path);
        let is_in_project = entries.chain(&working).any(|top| {
            let holds_home = home.as_ref().is_some_and(|home| top.covers(home));
            top.covers(path) && !holds_home
        });
        let left = decide_read(&policy.rules, path, FileKind::Unknown).unwrap_or(Ops::NONE);
        let allowed = policy.ceiling_at(path).intersection(left);
        let extra = &policy.extra_access;
        let unjudged = [&extra.command.write, &extra.server_write, &policy.own];
        is_in_project
            || allowed.intersects(Ops::CHANGE)
            || unjudged.into_iter().flatten().any(|top| top.covers(path))
    }

    fn is_users_own(&self, file: &Path) -> bool {
        let mut spellings = crate::links::trace(file);
        spellings.push(AbsPath::from_path(file));
        file.is_absolute() && !spellings.iter().any(|path| self.is_exposed(path))
    }

    pub fn skip(&mut self, file: &Path, why: &str) {
        let file = Escaped(file.as_os_str().as_encoded_bytes());
        self.found
            .warnings
            .insert(format!("skipping {file}: {why}"));
    }

    /// `None` if it is missing, and with a warning if it is not believed.
    pub fn text(&mut self, file: &Path) -> Option<String> {
        let metadata = file.metadata().ok().filter(fs::Metadata::is_file)?;
        let why = if !self.is_users_own(file) {
            "an agent or a repository could write it; name its registries with --net HOST".into()
        } else if metadata.len() > MAX_FILE_BYTES {
            "it is larger than 1 MiB".into()
        } else {
            match fs::read(file) {
                Ok(bytes) => return Some(encoding_rs::UTF_8.decode(&bytes).0.into_owned()),
                Err(error) => error.to_string(),
            }
        };
        self.skip(file, &why);
        None
    }

    /// Notes the hosts of the registry at `written`, and returns what a tree is told in its place.
    /// `setting` is for a warning, which must not show the URL.
    pub fn registry(&mut self, setting: &str, written: &str) -> String {
        let written = written.trim();
        if written.starts_with('/') && !written.starts_with("//") {
            return written.into();
        }
        let bare = written.trim_start_matches("sparse+");
        let url = match clean(bare) {
            Ok(url) => url,
            Err(why) => {
                let setting = Escaped(setting);
                let way = "correct it, or pass it on with --command-env and --net HOST";
                let warning = format!("skipping {setting}, which {why}; {way}");
                self.found.warnings.insert(warning);
                return WITHHELD.into();
            }
        };
        if let ("http" | "https", Ok(endpoint)) = (url.scheme(), Endpoint::of_url(&url)) {
            self.add_host(endpoint);
        }
        format!("{}{url}", &written[..written.len() - bare.len()])
    }

    /// The same for each word of `list`. A word may start with `NAME=`.
    pub fn registries(&mut self, setting: &str, list: &str) -> String {
        let mut told = Vec::new();
        for word in list.split_whitespace() {
            let name_end = word
                .find('=')
                .filter(|at| !word[..*at].contains([':', '/']));
            let (name, url) = word.split_at(name_end.map_or(0, |at| at + 1));
            told.push(format!("{name}{}", self.registry(setting, url)));
        }
        told.join(" ")
    }

    pub fn add_public(&mut self, host: &str) -> Endpoint {
        let host = HostName::Name(host.into());
        let endpoint = Endpoint { host, port: 443 };
        self.add_host(endpoint.clone());
        endpoint
    }

    fn add_host(&mut self, endpoint: Endpoint) {
        let name = endpoint.host.to_string();
        self.found.hosts.insert(endpoint);
        for (_, others) in PUBLIC.iter().filter(|(registry, _)| *registry == name) {
            for other in *others {
                self.add_public(other);
            }
        }
    }

    pub fn set(&mut self, name: &str, value: String) {
        self.found.variables.push((name.into(), value));
    }

    pub fn trust(&mut self, variable: &'static str, file: &str) {
        let file = self.path(file);
        self.found.certificates.push((variable, file));
    }
}
