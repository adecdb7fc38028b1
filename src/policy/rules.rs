//! What is hidden or protected inside a grant.

use std::fmt;

use super::builtin::{DENIED, PROTECTED, package_depth};
use super::credentials::{BLANKED, is_elsewhere};
use super::links::credential_names::{blanked_through, holds_credential, is_source};
use super::links::{self, Interest};
use super::path::{AbsPath, beneath, depth, fold, loose, trimmed};
use super::patterns::{FileKind, Matched, Patterns};
use crate::util::escape::Escaped;

/// A rule that keeps a path from being read or changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rule {
    OwnFiles,
    Deny(Matched),
    Protect(Matched),
    /// Holds the extensions that may be written.
    Extension(String),
    /// The rule on a link that leads here.
    Linked(AbsPath, Box<Rule>),
    /// Holds the folder that git takes for one.
    Repository(AbsPath),
    /// Holds the folder that would become one.
    NewRepository(AbsPath),
    /// Holds the folder that `core.hooksPath` names.
    GitHooks(AbsPath),
    GitConfig,
    /// grantfs itself, or a launcher of it.
    Program,
    /// On another name of a blanked file.
    Credential,
}

/// A path that must not change, with all that is beneath it.
#[derive(Debug)]
pub struct Executed {
    pub path: AbsPath,
    pub rule: Rule,
    /// The folders above it must stay where they are, too.
    pub is_pinned: bool,
}

/// The rules that hold inside every grant: patterns, own files and extensions.
#[derive(Debug)]
pub struct Rules {
    deny: Patterns,
    protect: Patterns,
    /// Only its built-in patterns count. The exceptions to `deny` lift them.
    blank: Patterns,
    /// The system's patterns. They are judged apart, so that no `!` of the user's lifts them.
    system_deny: Vec<Patterns>,
    system_protect: Vec<Patterns>,
    /// The policy's paths. Naming a path lifts the built-in patterns for it.
    pub(super) named: Vec<AbsPath>,
    /// grantfs's own files and folders, in their loose spelling.
    own: Vec<Vec<u8>>,
    /// Each with its loose spelling.
    executed: Vec<(Vec<u8>, Executed)>,
    writable_extensions: Option<Vec<String>>,
    links: Vec<Link>,
    pub(super) listed: links::Listed,
}

/// A link that the patterns name. What it leads to is judged under the link's name as well as its
/// own.
#[derive(Debug)]
struct Link {
    name: AbsPath,
    /// In its loose spelling.
    target: Vec<u8>,
}

/// One of the names by which a path can be reached.
#[derive(Clone, Copy)]
struct Name<'a> {
    folded: &'a [u8],
    /// How many of its components the policy names.
    named: usize,
    /// The depth of a package that is being deleted, in which the built-in patterns do not hold.
    package: Option<usize>,
}

/// What `Rules` are made from.
#[derive(Default)]
pub struct RuleSources {
    pub deny: Vec<String>,
    pub protect: Vec<String>,
    pub anchors: Vec<AbsPath>,
    pub named: Vec<AbsPath>,
    pub own: Vec<AbsPath>,
    pub home: Option<AbsPath>,
    pub writable_extensions: Option<Vec<String>>,
    /// Each ceiling's deny patterns, protect patterns and folders.
    pub ceilings: Vec<(Vec<String>, Vec<String>, Vec<AbsPath>)>,
}

impl Name<'_> {
    /// The path of each folder on the way, and the whole, with its depth and kind.
    fn steps(&self, last: FileKind) -> impl Iterator<Item = (usize, &[u8], FileKind)> {
        let ends = memchr::memchr_iter(b'/', self.folded)
            .skip(1)
            .chain([self.folded.len()]);
        ends.zip(1..).map(move |(end, depth)| {
            let is_last = end == self.folded.len();
            let kind = if is_last { last } else { FileKind::Folder };
            (depth, &self.folded[..end], kind)
        })
    }

    fn first_match(&self, patterns: &Patterns, last: FileKind) -> Option<Matched> {
        self.steps(last).find_map(|(depth, path, kind)| {
            let is_in_package = self.package.is_some_and(|package| depth > package);
            patterns.judge(path, kind, depth > self.named && !is_in_package)
        })
    }
}

fn in_each_spelling(paths: &[AbsPath]) -> Vec<Vec<u8>> {
    let spellings = paths
        .iter()
        .flat_map(|path| [fold(path.bytes()), loose(path.bytes())]);
    let mut spellings: Vec<_> = spellings.map(|path| path.into_owned()).collect();
    spellings.sort();
    spellings.dedup();
    spellings
}

impl Rules {
    pub fn new(sources: RuleSources) -> Result<Rules, String> {
        let mut system_deny = Vec::new();
        let mut system_protect = Vec::new();
        for (deny, protect, folders) in sources.ceilings {
            // Anchored at the root too, or naming a path inside a denied folder would get past it.
            let anchors = in_each_spelling(
                &[folders, sources.anchors.clone(), vec![AbsPath::root()]].concat(),
            );
            system_deny.push(Patterns::new(&[], deny, anchors.clone(), None)?);
            system_protect.push(Patterns::new(&[], protect, anchors, None)?);
        }
        let anchors = in_each_spelling(&sources.anchors);
        let home = sources.home.map(|home| loose(home.bytes()).into_owned());
        Ok(Rules {
            blank: Patterns::new(BLANKED, sources.deny.clone(), anchors.clone(), home.clone())?,
            deny: Patterns::new(DENIED, sources.deny, anchors.clone(), home.clone())?,
            protect: Patterns::new(PROTECTED, sources.protect, anchors, home)?,
            system_deny,
            system_protect,
            named: sources.named,
            own: sources
                .own
                .iter()
                .map(|path| loose(path.bytes()).into_owned())
                .collect(),
            executed: Vec::new(),
            writable_extensions: sources.writable_extensions,
            links: Vec::new(),
            listed: links::Listed::default(),
        })
    }

    /// The built-in patterns alone.
    pub fn built_in() -> Rules {
        Rules::new(RuleSources::default()).expect("only a user's pattern can be wrong")
    }

    /// The same, in a policy that names one path, and with one path as grantfs's own.
    pub fn built_in_for(named: AbsPath, own: AbsPath) -> Rules {
        let sources = RuleSources {
            named: vec![named],
            own: vec![own],
            ..RuleSources::default()
        };
        Rules::new(sources).expect("only a user's pattern can be wrong")
    }

    /// Looks on disk for the links that patterns name from `tops`, and guards the targets that
    /// `matter`.
    pub fn guard_link_targets(&mut self, tops: &[AbsPath], matter: impl Fn(&AbsPath) -> bool) {
        let interest_in = |path: &AbsPath, kind| {
            let rule = self.under_any_name(path.bytes(), |name| self.denies_write_name(name, kind));
            match rule {
                Some(
                    Rule::OwnFiles
                    | Rule::Deny(Matched::Builtin(_))
                    | Rule::Protect(Matched::Builtin(_)),
                ) => Interest::WithContents,
                _ if self.denies_link(path).is_some() => Interest::OnTheWay,
                Some(_) => Interest::Itself,
                None if self.blanks(path) => Interest::Itself,
                None if !blanked_through(self, path).is_empty() => Interest::OnTheWay,
                None => Interest::None,
            }
        };
        let is_hidden_file = |path: &AbsPath, is_inside| match is_inside {
            _ if is_source(self, path) => true,
            true => self.denies_read(path, FileKind::File).is_some(),
            false => self.denies_entry(path, FileKind::File).is_some(),
        };
        let mut listed = links::Listed::default();
        let find = |top| links::find(top, interest_in, is_hidden_file, &mut listed);
        let found = tops.iter().flat_map(find);
        self.links = found
            .filter(|link| matter(&link.target))
            .map(|link| Link {
                name: link.name,
                target: loose(link.target.bytes()).into_owned(),
            })
            .collect();
        listed.hard_links = links::other_names::find_hard_links(&listed);
        listed.with_credential = listed.hard_links.clone();
        listed.with_credential.retain(holds_credential);
        self.listed = listed;
    }

    /// Protects these, but for those of git's that a built-in pattern or an exception decides.
    pub fn protect_executed(&mut self, found: impl Iterator<Item = Executed>) {
        for executed in found {
            let folded = loose(executed.path.bytes()).into_owned();
            let named = self.named_depth(executed.path.bytes());
            let has_pattern = |above: AbsPath| {
                let above = loose(above.bytes());
                depth(&above) >= named
                    && !self
                        .protect
                        .builtins_on(&above, FileKind::Unknown)
                        .is_empty()
            };
            let is_decided = executed.path.ancestors().any(has_pattern)
                || self.leaves_to_patterns(&executed.path);
            if executed.rule == Rule::Program || !is_decided {
                self.executed.push((folded, executed));
            }
        }
    }

    /// Whether git's files at `path` are left to the patterns: they lie in a `.git`, or where an
    /// exception lifts every built-in pattern.
    pub(super) fn leaves_to_patterns(&self, path: &AbsPath) -> bool {
        path.ancestors().any(|above| {
            *loose(above.name()) == *b".git"
                || self.lifts(false, ".git", &fold(above.bytes()), FileKind::Folder)
        })
    }

    fn denies_executed(&self, name: Name) -> Option<Rule> {
        let (_, executed) = self.executed.iter().find(|(path, executed)| {
            let is_lifted = || executed.rule != Rule::Program && depth(path) <= name.named;
            beneath(path, name.folded).is_some() && !is_lifted()
        })?;
        Some(executed.rule.clone())
    }

    /// The rule on something executed that lies at or beneath `folded`.
    fn leads_to_executed(&self, folded: &[u8]) -> Option<Rule> {
        let mut pinned = self
            .executed
            .iter()
            .filter(|(_, executed)| executed.is_pinned);
        let (_, executed) = pinned.find(|(path, _)| beneath(folded, path).is_some())?;
        Some(executed.rule.clone())
    }

    /// Whether a file at `path` is served with its credentials blanked.
    pub fn blanks(&self, path: &AbsPath) -> bool {
        self.blanking(path).is_some()
    }

    /// The pattern by which it is.
    pub fn blanking(&self, path: &AbsPath) -> Option<Rule> {
        self.under_any_name(path.bytes(), |name| {
            let matching = self.blank.builtins_on(name.folded, FileKind::File);
            let (pattern, _) = matching.into_iter().find(|(pattern, exception)| {
                exception.is_none() && !is_elsewhere(pattern, name.folded)
            })?;
            (depth(name.folded) > name.named).then_some(Rule::Deny(Matched::Builtin(pattern)))
        })
    }

    /// Whether a move starts or ends the blanking of a file.
    pub fn move_changes_blanking(&self, from: &AbsPath, to: &AbsPath) -> bool {
        self.blanks(from) != self.blanks(to)
    }

    pub fn is_in_package(&self, path: &AbsPath) -> bool {
        let named = self.named_depth(path.bytes());
        let package = package_depth(&fold(path.bytes()), named);
        package.is_some_and(|package| package < depth(path.bytes()))
    }

    /// In its loose spelling.
    pub fn home(&self) -> Option<&[u8]> {
        self.deny.home.as_deref()
    }

    /// grantfs's own files and folders, in their loose spelling.
    pub fn own_paths(&self) -> &[Vec<u8>] {
        &self.own
    }

    /// Whether one of the user's exceptions lifts this built-in pattern at `folded`.
    pub fn lifts(&self, is_deny: bool, builtin: &str, folded: &[u8], kind: FileKind) -> bool {
        let patterns = if is_deny { &self.deny } else { &self.protect };
        patterns.exception_to(builtin, folded, kind).is_some()
    }

    /// How many components of `path` the policy names. The built-in patterns hold below them.
    pub fn named_depth(&self, path: &[u8]) -> usize {
        let covering = self
            .named
            .iter()
            .filter(|named| beneath(named.bytes(), path).is_some());
        covering
            .map(|named| depth(named.bytes()))
            .max()
            .unwrap_or(0)
    }

    /// Asks `judge` about `path` as it is spelled, as vfat or NTFS would read it, and by way of
    /// each link.
    fn under_any_name(
        &self,
        path: &[u8],
        mut judge: impl FnMut(Name) -> Option<Rule>,
    ) -> Option<Rule> {
        let folded = fold(path);
        let trimmed = trimmed(&folded);
        let named = self.named_depth(path);
        let mut spellings = std::iter::once(&*folded).chain(trimmed.as_deref());
        if let Some(rule) = spellings.find_map(|folded| {
            judge(Name {
                folded,
                named,
                package: None,
            })
        }) {
            return Some(rule);
        }
        self.links.iter().find_map(|link| {
            let rest = beneath(&link.target, trimmed.as_deref().unwrap_or(&folded))?;
            let mut folded = fold(link.name.bytes()).into_owned();
            let named = match named.checked_sub(depth(&link.target)) {
                Some(further) => depth(&folded) + further,
                None => self.named_depth(link.name.bytes()),
            };
            if !rest.is_empty() {
                folded.push(b'/');
                folded.extend_from_slice(rest);
            }
            judge(Name {
                folded: &folded,
                named,
                package: None,
            })
            .map(|rule| rule.by_way_of(&link.name))
        })
    }

    fn denies_read_name(&self, name: Name, kind: FileKind) -> Option<Rule> {
        if self
            .own
            .iter()
            .any(|own| beneath(own, name.folded).is_some())
        {
            return Some(Rule::OwnFiles);
        }
        let by_system = self
            .system_deny
            .iter()
            .find_map(|patterns| name.first_match(patterns, kind));
        by_system
            .map(of_system)
            .or_else(|| name.first_match(&self.deny, kind))
            .map(Rule::Deny)
    }

    fn denies_write_name(&self, name: Name, kind: FileKind) -> Option<Rule> {
        self.denies_read_name(name, kind).or_else(|| {
            let by_system = self
                .system_protect
                .iter()
                .find_map(|patterns| name.first_match(patterns, kind));
            by_system
                .map(of_system)
                .or_else(|| name.first_match(&self.protect, kind))
                .map(Rule::Protect)
                .or_else(|| self.denies_executed(name))
        })
    }

    /// The rule that hides `path` or a folder above it.
    pub fn denies_read(&self, path: &AbsPath, kind: FileKind) -> Option<Rule> {
        self.under_any_name(path.bytes(), |name| self.denies_read_name(name, kind))
    }

    /// The rule that keeps `path` from being changed or created.
    pub(super) fn denies_write(&self, path: &AbsPath, kind: FileKind) -> Option<Rule> {
        let rule = self.under_any_name(path.bytes(), |name| self.denies_write_name(name, kind));
        rule.or_else(|| self.denies_extension(path, kind))
    }

    fn denies_extension(&self, path: &AbsPath, kind: FileKind) -> Option<Rule> {
        let writable = self
            .writable_extensions
            .as_ref()
            .filter(|_| matches!(kind, FileKind::File | FileKind::Link))?;
        let name = fold(path.name());
        let has = |extension: &String| match extension.as_str() {
            "" => !name.iter().skip(1).any(|byte| *byte == b'.'),
            _ => name
                .strip_suffix(extension.as_bytes())
                .is_some_and(|stem| stem.ends_with(b".")),
        };
        (!writable.iter().any(has)).then(|| Rule::Extension(writable.join(", ")))
    }

    /// The rule against deleting one entry of a tree. What an installed package ships may be
    /// deleted with it, which neither shows a file nor puts one anywhere.
    pub(super) fn denies_removal(&self, path: &AbsPath, kind: FileKind) -> Option<Rule> {
        let rule = self.under_any_name(path.bytes(), |name| {
            let package = package_depth(name.folded, name.named);
            self.denies_write_name(Name { package, ..name }, kind)
        });
        rule.or_else(|| self.denies_extension(path, kind))
    }

    /// The rule that a link placed at `path` would get around.
    pub(super) fn denies_link(&self, path: &AbsPath) -> Option<Rule> {
        self.under_any_name(path.bytes(), |name| {
            let passing = |user: &Patterns, system: &[Patterns]| {
                let by_system = system
                    .iter()
                    .find_map(|patterns| patterns.passing_through(name.folded));
                by_system
                    .map(of_system)
                    .or_else(|| user.passing_through(name.folded))
            };
            let denied = passing(&self.deny, &self.system_deny).map(Rule::Deny);
            denied
                .or_else(|| passing(&self.protect, &self.system_protect).map(Rule::Protect))
                .or_else(|| self.leads_to_executed(name.folded))
        })
    }

    /// The rule that needs `path` to stay where it is: it lies on the way to grantfs's own files,
    /// or to what a guarded link leads to.
    pub(super) fn pins(&self, path: &AbsPath) -> Option<Rule> {
        let spelling = loose(path.bytes());
        if self.own.iter().any(|own| beneath(&spelling, own).is_some()) {
            return Some(Rule::OwnFiles);
        }
        if let Some(rule) = self.leads_to_executed(&spelling) {
            return Some(rule);
        }
        let depends_on_it = |link: &&Link| {
            beneath(&spelling, &link.target).is_some() || path.covers_loosely(&link.name)
        };
        self.links.iter().filter(depends_on_it).find_map(|link| {
            let rule = self
                .denies_write(&link.name, FileKind::Unknown)
                .or_else(|| self.denies_link(&link.name));
            rule.map(|rule| rule.by_way_of(&link.name))
        })
    }

    /// For walks, which have judged the folders above already: the rule that hides this entry.
    pub(super) fn denies_entry(&self, path: &AbsPath, kind: FileKind) -> Option<Rule> {
        let folded = fold(path.bytes());
        let leads_here = |link: &Link| beneath(&link.target, &folded).is_some();
        // Only a name that something may hide is worth the whole question.
        let may_be_hidden = trimmed(&folded).is_some()
            || self.links.iter().any(leads_here)
            || self.deny.judge(&folded, kind, true).is_some()
            || self.own.iter().any(|own| **own == *folded)
            || self
                .system_deny
                .iter()
                .any(|patterns| patterns.judge(&folded, kind, false).is_some());
        may_be_hidden.then(|| self.denies_read(path, kind))?
    }

    /// The ceilings' part of `denies_read`.
    pub fn denies_read_by_system(&self, path: &AbsPath, kind: FileKind) -> Option<Rule> {
        self.under_any_name(path.bytes(), |name| {
            let matched = self
                .system_deny
                .iter()
                .find_map(|patterns| name.first_match(patterns, kind));
            matched.map(of_system).map(Rule::Deny)
        })
    }

    pub fn system_denies_any(&self) -> bool {
        self.system_deny.iter().any(Patterns::has_users_own)
    }

    /// For `why`: a clause for each built-in pattern that matches on the way to `path` but is
    /// lifted.
    pub fn describe_lifts(&self, path: &AbsPath, kind: FileKind, is_change: bool) -> Vec<String> {
        let lists = [("deny", &self.deny), ("protect", &self.protect)];
        let mut clauses = Vec::new();
        self.under_any_name(path.bytes(), |name| {
            for (flag, patterns) in &lists[..=usize::from(is_change)] {
                for (depth, step, kind) in name.steps(kind) {
                    for (builtin, exception) in patterns.builtins_on(step, kind) {
                        let cause = match exception {
                            Some(text) => format!("--{flag} '{}'", Escaped(text)),
                            None if depth <= name.named => "naming the path in the policy".into(),
                            None => continue,
                        };
                        clauses.push(format!(
                            "the built-in {flag} pattern {builtin} is lifted by {cause}"
                        ));
                    }
                }
            }
            None
        });
        clauses.dedup();
        clauses
    }
}

fn of_system(matched: Matched) -> Matched {
    match matched {
        Matched::User(text) => Matched::System(text),
        other => other,
    }
}

impl Rule {
    fn by_way_of(self, link: &AbsPath) -> Rule {
        match self {
            Rule::OwnFiles | Rule::Linked(..) => self,
            rule => Rule::Linked(link.clone(), Box::new(rule)),
        }
    }

    /// Whether the path may still be seen and read.
    pub fn only_forbids_changes(&self) -> bool {
        match self {
            Rule::Linked(_, rule) => rule.only_forbids_changes(),
            Rule::Repository(_) | Rule::NewRepository(_) => true,
            Rule::GitHooks(_) | Rule::GitConfig | Rule::Program => true,
            rule => matches!(rule, Rule::Protect(_) | Rule::Extension(_)),
        }
    }
}

/// Names the rule and what lifts it.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (flag, matched) = match self {
            Rule::OwnFiles => {
                return f.write_str("grantfs's own files are out of reach, whatever the policy");
            }
            Rule::Extension(list) => {
                return write!(
                    f,
                    "the profile's writable_extensions allow only: {}",
                    Escaped(list)
                );
            }
            Rule::Linked(link, rule) => {
                return write!(f, "the link {link} leads there, and {rule}");
            }
            Rule::Repository(folder) => {
                let way = format!("the user can open it with --write {folder}");
                return write!(
                    f,
                    "{folder} is a git repository, whose settings run programs; {way}"
                );
            }
            Rule::NewRepository(folder) => {
                return write!(
                    f,
                    "{folder} would become a git repository (HEAD, with objects and refs or with \
                     commondir), whose settings run programs; use another name"
                );
            }
            Rule::GitHooks(folder) => {
                let way = "the user can open a hook or its folder by naming it with --write";
                return write!(
                    f,
                    "git runs the hooks in {folder}, which core.hooksPath names; {way}"
                );
            }
            Rule::GitConfig => {
                return f.write_str(
                    "git reads settings from there, which can run programs; the user can open \
                     the file by naming it with --write",
                );
            }
            Rule::Program => {
                return f
                    .write_str("a host starts grantfs from there, so only the user can change it");
            }
            Rule::Credential => {
                return f.write_str(
                    "the file holds a credential, which cannot be blanked under this name; the \
                     user can open it by naming it with --read or --write",
                );
            }
            Rule::Deny(matched) => ("deny", matched),
            Rule::Protect(matched) => ("protect", matched),
        };
        match matched {
            Matched::Builtin(text) => {
                // The user's pattern of several parts holds only at the top, unless it says
                // otherwise.
                let anywhere = if text.contains('/') && !text.starts_with('~') {
                    "**/"
                } else {
                    ""
                };
                let way = format!("the user can lift it with --{flag} '!{anywhere}{text}'");
                write!(f, "the built-in {flag} pattern {text} applies; {way}")
            }
            Matched::System(text) => {
                write!(
                    f,
                    "the system's policy has the {flag} pattern {}, which nothing lifts",
                    Escaped(text)
                )
            }
            Matched::User(text) => {
                write!(
                    f,
                    "the rule --{flag} '{}' applies; only the user can remove it",
                    Escaped(text)
                )
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn abs(path: &str) -> AbsPath {
        AbsPath::root().join(path)
    }

    fn rules(deny: &[&str], named: &[&str]) -> Rules {
        let named: Vec<AbsPath> = named.iter().map(|path| abs(path)).collect();
        let deny = deny.iter().map(|text| text.to_string()).collect();
        let own = vec![abs("/h/.config/grantfs")];
        Rules::new(RuleSources {
            deny,
            anchors: named.clone(),
            named,
            own,
            ..RuleSources::default()
        })
        .unwrap()
    }

    fn hidden(rules: &Rules, path: &str) -> bool {
        rules.denies_read(&abs(path), FileKind::File).is_some()
    }

    #[test]
    fn secrets_are_hidden_in_any_letter_case_but_templates_are_not() {
        let rules = rules(&[], &["/h"]);
        for path in [
            "/h/.env",
            "/h/a/.ENV.local",
            "/h/.ssh/config",
            "/h/x.PEM",
            "/h/.kube/config",
        ] {
            assert!(hidden(&rules, path), "{path}");
        }
        for path in ["/h/.env.example", "/h/env", "/h/config", "/h/id_rsa.pub"] {
            assert!(!hidden(&rules, path), "{path}");
        }
    }

    #[test]
    fn naming_a_path_lifts_built_in_patterns_but_not_the_users_or_our_own() {
        let rules = rules(
            &["vault"],
            &["/h", "/h/.aws/config", "/h/vault/a", "/h/.config/grantfs"],
        );
        assert!(!hidden(&rules, "/h/.aws/config"));
        for path in [
            "/h/.aws/credentials",
            "/h/vault/a",
            "/h/.config/grantfs/p.toml",
        ] {
            assert!(hidden(&rules, path), "{path}");
        }
    }

    #[test]
    fn patterns_work_as_people_write_them() {
        for pattern in ["Out/*.log", "/out", "./out/", "/h/out", "*.LOG", "out/"] {
            assert!(
                hidden(&rules(&[pattern], &["/h"]), "/h/out/a.log"),
                "{pattern}"
            );
        }
        assert!(hidden(&rules(&["#a#"], &["/h"]), "/h/#a#"));
        assert!(!hidden(&rules(&["!.env"], &["/h"]), "/h/.env"));
    }

    #[test]
    fn the_last_matching_pattern_wins_whatever_its_shape() {
        let patterns = [
            "*.txt",
            "!Keys/**/*.txt",
            "keys/a/?.txt",
            "!b.txt",
            "v[0-_]*.md",
        ];
        let rules = rules(&patterns, &["/h"]);
        for path in ["/h/a.txt", "/h/KEYS/a/C.TXT", "/h/v1.md"] {
            assert!(hidden(&rules, path), "{path}");
        }
        for path in ["/h/keys/c.txt", "/h/keys/a/b.txt", "/h/va.md"] {
            assert!(!hidden(&rules, path), "{path}");
        }
    }

    #[test]
    fn an_allow_list_hides_the_other_files() {
        let rules = rules(&["*", "!*/", "!*.rs"], &["/h"]);
        assert!(!hidden(&rules, "/h/src/a.rs") && hidden(&rules, "/h/src/a.txt"));
    }
}
