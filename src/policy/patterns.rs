//! One list of patterns, deny or protect: the built-in ones and the user's.

use ignore::Match;
use ignore::gitignore::Glob;

use super::builtin::Builtins;
use super::path::{beneath, components, fold, split_last};
use super::user_list::UserList;

/// What is known of the thing at a path. A pattern such as `build/` matches only a folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    File,
    Folder,
    /// Patterns treat it as a file.
    Link,
    /// It must pass both as a file and as a folder.
    Unknown,
    /// It has not been looked at yet, and passes if either would. Ask again once it has.
    Unseen,
}

/// A pattern that matched, and whose it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Matched {
    Builtin(&'static str),
    User(String),
    System(String),
}

/// A deny list or a protect list, compiled.
#[derive(Debug)]
pub struct Patterns {
    pub(super) builtins: Builtins,
    user_texts: Vec<String>,
    user: Globs,
    exceptions: Vec<Exception>,
    /// Folded folders at which the user's patterns are anchored.
    anchors: Vec<Vec<u8>>,
}

/// Some of the user's patterns, compiled.
#[derive(Debug)]
struct Globs {
    /// Matched beneath each of the policy's paths.
    relative: UserList,
    /// Patterns that start with `/` are tried as absolute paths too, since users write them so.
    absolute: UserList,
    /// Those that surely mean such a path. They hold for the policy's own paths and the folders
    /// above, too.
    surely_absolute: UserList,
}

/// A `!` pattern that lifts built-in ones.
#[derive(Debug)]
struct Exception {
    text: String,
    globs: Globs,
    /// The built-in patterns that it names, and so lifts. If it names none, it lifts all.
    named: Vec<&'static str>,
}

/// Not `/out` or `/*/out`, which in a `.gitignore` are about the project's own top.
pub fn is_surely_absolute(pattern: &str) -> bool {
    let body = pattern.trim_start_matches('!');
    let mut names = components(body.as_bytes());
    let is_plain = |name: &[u8]| !name.iter().any(|byte| b"*?[{".contains(byte));
    body.starts_with('/') && names.next().is_some_and(is_plain) && names.next().is_some()
}

impl Globs {
    fn new(patterns: &[String]) -> Result<Globs, String> {
        let is_absolute = |pattern: &&String| pattern.trim_start_matches('!').starts_with('/');
        let is_sure = |pattern: &&String| is_surely_absolute(pattern);
        Ok(Globs {
            relative: UserList::new(patterns.iter())?,
            absolute: UserList::new(patterns.iter().filter(is_absolute))?,
            surely_absolute: UserList::new(patterns.iter().filter(is_sure))?,
        })
    }

    /// The verdict on the last component of `folded`, from each anchor and from the root.
    fn verdicts<'a>(
        &'a self,
        folded: &[u8],
        is_folder: bool,
        anchors: &[Vec<u8>],
    ) -> impl Iterator<Item = Match<&'a Glob>> {
        let rests = anchors.iter().filter_map(|anchor| beneath(anchor, folded));
        let mut inside = rests.filter(|rest| !rest.is_empty()).peekable();
        let absolute = match inside.peek() {
            Some(_) => &self.absolute,
            None => &self.surely_absolute,
        };
        let whole = folded.get(1..).map(|path| (absolute, path));
        let readings = inside.map(|rest| (&self.relative, rest)).chain(whole);
        readings.map(move |(set, path)| set.matched(path, is_folder))
    }
}

/// An exception that names no built-in pattern, and follows one of the user's own, is about that
/// one alone.
fn exceptions_among(user: &[String], builtins: &Builtins) -> Result<Vec<Exception>, String> {
    let mut exceptions = Vec::new();
    let mut follows_own = false;
    for text in user {
        let Some(body) = text.strip_prefix('!') else {
            follows_own = true;
            continue;
        };
        let body = fold(body.trim_end().as_bytes());
        let named = builtins.named_by(&body);
        if !named.is_empty() || !follows_own {
            let globs = Globs::new(std::slice::from_ref(text))?;
            let text = text.clone();
            exceptions.push(Exception { text, globs, named });
        }
    }
    Ok(exceptions)
}

impl Patterns {
    /// `anchors` and `home` are folded.
    pub fn new(
        builtin: &[&'static str],
        user: Vec<String>,
        anchors: Vec<Vec<u8>>,
        home: Option<Vec<u8>>,
    ) -> Result<Patterns, String> {
        let builtins = Builtins::new(builtin, home);
        Ok(Patterns {
            user: Globs::new(&user)?,
            exceptions: exceptions_among(&user, &builtins)?,
            user_texts: user,
            builtins,
            anchors,
        })
    }

    /// The same, where only the exceptions among the user's patterns count.
    pub fn with_exceptions(
        builtin: &[&'static str],
        user: &[String],
        anchors: Vec<Vec<u8>>,
        home: Option<Vec<u8>>,
    ) -> Result<Patterns, String> {
        let mut patterns = Patterns::new(builtin, Vec::new(), anchors, home)?;
        patterns.exceptions = exceptions_among(user, &patterns.builtins)?;
        Ok(patterns)
    }

    /// Judges the last component of `folded`.
    pub fn judge(&self, folded: &[u8], kind: FileKind, with_builtins: bool) -> Option<Matched> {
        if self.has_users_own() {
            for is_folder in kind.readings() {
                let mut verdicts = self.user.verdicts(folded, *is_folder, &self.anchors);
                if let Some(Match::Ignore(glob)) = verdicts.find(Match::is_ignore) {
                    return Some(Matched::User(self.as_written(glob.original())));
                }
            }
        }
        if !with_builtins {
            return None;
        }
        let stands = |builtin: &&str| self.exception_to(builtin, folded, kind).is_none();
        self.builtins
            .matching(folded)
            .find(stands)
            .map(Matched::Builtin)
    }

    /// The built-in patterns that match the last component of `folded`, each with the exception
    /// that lifts it.
    pub fn builtins_on(&self, folded: &[u8], kind: FileKind) -> Vec<(&'static str, Option<&str>)> {
        let matching = self.builtins.matching(folded);
        matching
            .map(|builtin| (builtin, self.exception_to(builtin, folded, kind)))
            .collect()
    }

    /// An exception for a file is one for its backups too.
    pub fn exception_to(&self, builtin: &str, folded: &[u8], kind: FileKind) -> Option<&str> {
        if self.exceptions.is_empty() {
            return None;
        }
        let (parents, name) = split_last(folded);
        let mut readings = self.builtins.readings(name);
        readings.find_map(|name| self.exception_at(builtin, &[parents, name].join(&b'/'), kind))
    }

    fn exception_at(&self, builtin: &str, folded: &[u8], kind: FileKind) -> Option<&str> {
        // A link in the home folder guards its target even where the policy does not include the
        // link.
        let covers = |anchor: &Vec<u8>| beneath(anchor, folded).is_some();
        let anchors = match self.anchors.iter().any(covers) {
            true => &self.anchors,
            false => self.builtins.home.as_slice(),
        };
        let lifting = self
            .exceptions
            .iter()
            .find(|Exception { globs, named, .. }| {
                let matches = |is_folder: &bool| {
                    let mut verdicts = globs.verdicts(folded, *is_folder, anchors);
                    verdicts.any(|verdict| verdict.is_whitelist())
                };
                (named.is_empty() || named.contains(&builtin))
                    && kind.readings().iter().all(matches)
            });
        Some(&lifting?.text)
    }

    /// A pattern that goes through the folder `folded`. A link there would carry files into the
    /// pattern.
    pub fn passing_through(&self, folded: &[u8]) -> Option<Matched> {
        let name = components(folded).next_back()?;
        let by_builtin = self.builtins.all().find_map(|builtin| {
            let inside = [folded, b"/", builtin.after_folder(name)?.as_bytes()].concat();
            let stands = self
                .builtins_on(&inside, FileKind::Unknown)
                .contains(&(builtin.text, None));
            stands.then_some(Matched::Builtin(builtin.text))
        });
        let passes = |text: &&String| {
            let folded = fold(text.as_bytes());
            let mut folders = components(&folded).rev().skip(1);
            !text.starts_with('!') && folders.any(|folder| folder == name)
        };
        let by_user = || self.user_texts.iter().find(passes).cloned();
        by_builtin.or_else(|| by_user().map(Matched::User))
    }

    pub fn has_users_own(&self) -> bool {
        !self.user_texts.is_empty()
    }

    fn as_written(&self, line: &str) -> String {
        let ending = line.trim_start_matches('\\').as_bytes();
        let mut texts = self.user_texts.iter();
        let written = texts.find(|text| fold(text.as_bytes()).ends_with(ending));
        written.map_or(line, String::as_str).to_owned()
    }
}

impl FileKind {
    fn readings(self) -> &'static [bool] {
        match self {
            FileKind::File | FileKind::Link => &[false],
            FileKind::Folder => &[true],
            FileKind::Unknown | FileKind::Unseen => &[false, true],
        }
    }
}
