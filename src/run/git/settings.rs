//! The global settings that git gets in a tree. It cannot read the user's own, which may hold
//! credentials and name programs that it cannot run.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use super::config::text;
use super::excludes::{self, escaped};
use crate::config::git::{self, Setting};
use crate::config::{Policy, dirs};
use crate::credentials;
use crate::policy::{AbsPath, FileKind, decide_read};

/// The user's keys that are passed on, by section. `*` is all of it.
#[rustfmt::skip]
const KEPT: &[(&str, &str)] = &[
    // Who commits.
    ("user", "name email useconfigonly"), ("author", "*"), ("committer", "*"),
    // What is committed. Without its filter, a file of Git LFS would be committed whole.
    ("filter", "*"), ("i18n", "*"),
    ("core", "autocrlf eol safecrlf checkroundtripencoding whitespace abbrev quotepath commentchar \
              commentstring bigfilethreshold compression trustctime checkstat"),
    // How commands behave, but not how they sign, or which editors and viewers they start.
    ("init", "defaultbranch defaultobjectformat defaultrefformat"), ("commit", "cleanup status verbose"),
    ("tag", "sort"), ("push", "default autosetupremote followtags"), ("checkout", "defaultremote guess"),
    ("branch", "sort autosetupmerge autosetuprebase"), ("log", "date decorate follow abbrevcommit mailmap"),
    ("merge", "ff log conflictstyle autostash renames renamelimit renormalize name driver recursive"),
    ("diff", "algorithm context renames renamelimit indentheuristic mnemonicprefix noprefix submodule \
              xfuncname wordregex binary"),
    ("pull", "rebase ff autostash"), ("fetch", "prune prunetags"), ("submodule", "recurse"),
    ("advice", "*"), ("alias", "*"), ("am", "*"), ("apply", "*"), ("clean", "*"), ("grep", "*"),
    ("pretty", "*"), ("rebase", "*"), ("stash", "*"), ("status", "*"), ("versionsort", "*"),
    // Which repositories git trusts, and how it reaches others.
    ("safe", "*"), ("protocol", "*"), ("http", "sslcainfo sslcapath sslbackend version postbuffer"),
];

/// These hold in the granted repositories, over their own settings.
#[rustfmt::skip]
const FORCED: &[(&str, &str, &str)] = &[
    // Objects are never removed, so each collection would add a copy of the history.
    ("gc", "auto", "0"), ("maintenance", "auto", "false"),
    // Or git would look at the guarded files, which the index's view tells it to skip.
    ("sparse", "expectFilesOutsideOfPatterns", "true"),
    // It needs `MERGE_RR`, which is refused, and an old `rr-cache` turns it on.
    ("rerere", "enabled", "false"),
    // Hard links are refused.
    ("core", "createObject", "rename"),
    // An index that lands keeps none of these.
    ("core", "splitIndex", "false"), ("core", "untrackedCache", "false"), ("core", "fsmonitor", "false"),
    // Only the holder of the index's lock gets a stand-in for a guarded file.
    ("checkout", "workers", "1"),
];

/// The user's variables that are passed on.
pub const IDENTITY: [&str; 4] = [
    "GIT_AUTHOR_NAME",
    "GIT_AUTHOR_EMAIL",
    "GIT_COMMITTER_NAME",
    "GIT_COMMITTER_EMAIL",
];

const EXCLUDES: &str = "excludesfile";
const ATTRIBUTES: &str = "attributesfile";
/// A file with one of these in its name is taken for a list of patterns, wherever it lies.
const LIST_NAMES: [&str; 3] = ["ignore", "exclude", "attributes"];
/// Files may include each other.
const MAX_FILES: usize = 64;

#[derive(Clone)]
enum Item {
    Plain(Setting),
    /// A key of `core` that names a list of patterns, with that list.
    List(&'static str, Vec<u8>),
    /// Git itself decides whether the condition holds.
    If(Vec<u8>, Vec<Item>),
}

#[derive(Clone, Default)]
pub struct Settings {
    global: Vec<Item>,
    forced: Vec<Item>,
    /// The conditions under which those are forced.
    granted: Vec<Vec<u8>>,
}

fn setting(section: &str, subsection: Option<&[u8]>, key: &str, value: &[u8]) -> Setting {
    Setting {
        section: section.into(),
        subsection: subsection.map(Vec::from),
        key: key.into(),
        value: value.into(),
    }
}

fn is_kept(setting: &Setting) -> bool {
    let names_it = |keys: &str| keys.split_whitespace().any(|key| key == setting.key);
    let mut listed = KEPT
        .iter()
        .filter(|(section, _)| *section == setting.section);
    // A shell's alias can hold a secret in any form.
    let is_script = setting.section == "alias" && setting.value.starts_with(b"!");
    listed.any(|(_, keys)| *keys == "*" || names_it(keys))
        && !is_script
        && credentials::blank(&setting.value).is_none()
        && (setting.subsection.iter()).all(|name| credentials::blank(name).is_none())
}

fn is_named_as_list(path: &AbsPath) -> bool {
    let name = String::from_utf8_lossy(path.name()).to_lowercase();
    LIST_NAMES.iter().any(|word| name.contains(word))
}

/// For the git folder `top`, or with the ending `/`, for those beneath it.
fn condition_for(top: &AbsPath, ending: &str) -> Vec<u8> {
    let top = escaped(top.bytes().strip_suffix(b"/").unwrap_or(top.bytes()));
    [b"gitdir:", &top[..], ending.as_bytes()].concat()
}

struct Reader<'a> {
    policy: &'a Policy,
    home: Option<&'a Path>,
    files_left: usize,
}

impl Reader<'_> {
    /// The system's and the user's, as git would find them.
    fn global(&mut self) -> Vec<Item> {
        let variable = |name| {
            env::var_os(name)
                .filter(|it| !it.is_empty())
                .map(PathBuf::from)
        };
        let in_home = |name| self.home.map(|home| home.join(name));
        let folder = variable("XDG_CONFIG_HOME").or(in_home(".config"));
        let in_folder = |name| Some(folder.as_ref()?.join("git").join(name));
        let mut items = Vec::new();
        for (key, name) in [(EXCLUDES, "ignore"), (ATTRIBUTES, "attributes")] {
            let list = in_folder(name).and_then(|file| self.list(&file, true));
            items.extend(list.map(|list| Item::List(key, list)));
        }
        let mut files = Vec::new();
        if variable("GIT_CONFIG_NOSYSTEM").is_none_or(|it| *it == *"0" || *it == *"false") {
            files.push(variable("GIT_CONFIG_SYSTEM").or(Some("/etc/gitconfig".into())));
        }
        match variable("GIT_CONFIG_GLOBAL") {
            None => files.extend([in_folder("config"), in_home(".gitconfig")]),
            named => files.push(named),
        }
        for file in files.into_iter().flatten() {
            items.extend(self.items_in(&file));
        }
        items
    }

    fn items_in(&mut self, file: &Path) -> Vec<Item> {
        let Some(bytes) = git::read(file).filter(|_| self.files_left > 0) else {
            return Vec::new();
        };
        self.files_left -= 1;
        let mut items = Vec::new();
        for setting in git::settings_in(&bytes) {
            let named = git::as_path(&setting.value, self.home);
            let included = named
                .as_ref()
                .map(|path| file.with_file_name("").join(path));
            match (
                &*setting.section,
                &setting.subsection,
                &*setting.key,
                included,
            ) {
                ("include", None, "path", Some(other)) => items.extend(self.items_in(&other)),
                ("includeif", Some(condition), "path", Some(other))
                    if credentials::blank(condition).is_none() =>
                {
                    let condition = self.anchored(condition, file);
                    items.push(Item::If(condition, self.items_in(&other)));
                }
                ("core", None, key @ (EXCLUDES | ATTRIBUTES), _) => {
                    let key = if key == EXCLUDES {
                        EXCLUDES
                    } else {
                        ATTRIBUTES
                    };
                    match named {
                        Some(path) if path.is_relative() => items.push(Item::Plain(setting)),
                        _ => {
                            let list = named.and_then(|path| self.list(&path, true));
                            items.push(Item::List(key, list.unwrap_or_default()));
                        }
                    }
                }
                _ if is_kept(&setting) => items.push(Item::Plain(setting)),
                _ => {}
            }
        }
        items
    }

    /// In a tree, `~/` and `./` would mean other folders.
    fn anchored(&self, condition: &[u8], file: &Path) -> Vec<u8> {
        for kind in [&b"gitdir:"[..], b"gitdir/i:"] {
            let (start, rest) = match (condition.strip_prefix(kind), self.home) {
                (Some([b'~', rest @ ..]), Some(home)) if rest.starts_with(b"/") => {
                    (dirs::real(home), rest)
                }
                (Some([b'.', rest @ ..]), _) if rest.starts_with(b"/") => {
                    (dirs::real(file).parent(), rest)
                }
                _ => continue,
            };
            return [kind, &escaped(start.bytes()), rest].concat();
        }
        condition.into()
    }

    /// Trees can read the copy, so neither a link nor a repository may choose just any file.
    fn list(&self, file: &Path, is_users_choice: bool) -> Option<Vec<u8>> {
        let real = AbsPath::from_path(&file.canonicalize().ok()?);
        let is_as_chosen = is_users_choice && real.as_path().file_name() == file.file_name();
        decide_read(&self.policy.rules, &real, FileKind::File).ok()?;
        (is_as_chosen || is_named_as_list(&real)).then(|| git::read(real.as_path()))?
    }

    /// The list that the repository at `top` names in place of the user's.
    fn own_excludes(&self, top: &AbsPath) -> Option<Item> {
        let (own, common) = git::git_folders(top.as_path(), git::load);
        let mut settings = git::settings_in(&git::read(&common.join("config"))?).into_iter();
        let named = settings.rfind(|it| it.section == "core" && it.key == EXCLUDES)?;
        let file = top.as_path().join(git::as_path(&named.value, self.home)?);
        let condition = condition_for(&dirs::real(&own), "");
        let list = Item::List(EXCLUDES, self.list(&file, false)?);
        Some(Item::If(condition, vec![list]))
    }
}

/// Only the ignore lists among `items`, each after `guarded`.
fn with_guarded(items: &[Item], guarded: &[u8]) -> Vec<Item> {
    let mut kept = Vec::new();
    for item in items {
        match item {
            Item::List(EXCLUDES, list) => {
                let list = list.strip_prefix(b"\xef\xbb\xbf").unwrap_or(list);
                kept.push(Item::List(EXCLUDES, [guarded, list].concat()));
            }
            Item::If(condition, inner) => {
                kept.push(Item::If(condition.clone(), with_guarded(inner, guarded)));
            }
            _ => {}
        }
    }
    kept
}

impl Settings {
    /// Call it before the environment is wiped.
    pub fn read(policy: &Policy) -> Settings {
        let mut reader = Reader {
            policy,
            home: policy.home.as_ref().map(AbsPath::as_path),
            files_left: MAX_FILES,
        };
        let mut global = reader.global();
        let folders = policy.with_brought().filter(|entry| entry.is_folder);
        let mut tops = Vec::from_iter(folders.map(|entry| &entry.path));
        let mut lists = global.clone();
        if !lists.iter().any(|it| matches!(it, Item::List(EXCLUDES, _))) {
            lists.insert(0, Item::List(EXCLUDES, Vec::new()));
        }
        lists.extend(tops.iter().filter_map(|top| reader.own_excludes(top)));
        let guarded = excludes::guarded(policy);
        let mut forced = with_guarded(&lists, &guarded);
        for top in &tops {
            let blanked = excludes::blanked(policy, top);
            if !blanked.is_empty() {
                let (own, _) = git::git_folders(top.as_path(), git::load);
                let longer = with_guarded(&lists, &[&guarded[..], &blanked].concat());
                forced.push(Item::If(condition_for(&dirs::real(&own), ""), longer));
            }
        }
        for (section, key, value) in FORCED {
            forced.push(Item::Plain(setting(section, None, key, value.as_bytes())));
        }
        // A template's hooks would be refused.
        global.push(Item::Plain(setting("init", None, "templateDir", b"")));
        // A wrapped host's home lasts, and a project's tests may make their own.
        global.push(Item::Plain(setting(
            "include",
            None,
            "path",
            b"~/.gitconfig",
        )));
        tops.sort();
        tops.dedup_by(|inner, outer| outer.covers(inner));
        let mut granted = Vec::from_iter(tops.into_iter().map(|top| condition_for(top, "/")));
        // A submodule's git folder lies beneath no top, but is one.
        let submodules = policy.brought.iter().filter(|it| it.own == it.entry.path);
        granted.extend(submodules.map(|it| condition_for(&it.own, "")));
        Settings {
            global,
            forced,
            granted,
        }
    }

    /// Makes `folder` and fills it. Returns the variables that lead git there.
    pub fn write(&self, folder: &Path) -> io::Result<Vec<(OsString, OsString)>> {
        fs::create_dir(folder)?;
        let mut writer = Writer { folder, count: 0 };
        let forced = writer.config(&self.forced)?;
        let mut variables = vec![
            ("GIT_CONFIG_GLOBAL".into(), writer.config(&self.global)?),
            ("GIT_CONFIG_NOSYSTEM".into(), "1".into()),
            (
                "GIT_CONFIG_COUNT".into(),
                self.granted.len().to_string().into(),
            ),
        ];
        for (index, condition) in self.granted.iter().enumerate() {
            let key = [b"includeIf.", &condition[..], b".path"].concat();
            variables.push((format!("GIT_CONFIG_KEY_{index}"), key));
            variables.push((format!("GIT_CONFIG_VALUE_{index}"), forced.clone()));
        }
        let all = variables.into_iter();
        Ok(Vec::from_iter(all.map(|(name, value)| {
            (name.into(), OsString::from_vec(value))
        })))
    }
}

/// Its methods return the path of the file that they write.
struct Writer<'a> {
    folder: &'a Path,
    count: usize,
}

impl Writer<'_> {
    fn file(&mut self, name: &str, bytes: &[u8]) -> io::Result<Vec<u8>> {
        self.count += 1;
        let path = self.folder.join(format!("{name}-{}", self.count));
        fs::write(&path, bytes)?;
        Ok(path.into_os_string().into_vec())
    }

    fn config(&mut self, items: &[Item]) -> io::Result<Vec<u8>> {
        let mut text = Vec::new();
        for item in items {
            let setting = match item {
                Item::Plain(plain) => plain.clone(),
                Item::List(key, list) => setting("core", None, key, &self.file(key, list)?),
                Item::If(_, inner) if inner.is_empty() => continue,
                Item::If(condition, inner) => {
                    setting("includeIf", Some(condition), "path", &self.config(inner)?)
                }
            };
            text.extend(format!("[{}", setting.section).bytes());
            if let Some(name) = &setting.subsection {
                text.push(b' ');
                text.extend(quoted(name));
            }
            text.extend(format!("]\n\t{} = ", setting.key).bytes());
            text.extend(quoted(&setting.value));
            text.push(b'\n');
        }
        self.file("config", &text)
    }
}

fn quoted(value: &[u8]) -> Vec<u8> {
    [b"\"", &text::escaped(value)[..], b"\""].concat()
}
