//! What is hidden or protected inside a grant.

use std::collections::BTreeSet;

use super::blanked::{BLANKED, REFLOGS, is_elsewhere, is_reflog};
use super::builtin::{DENIED, PROTECTED, package_depth};
use super::layered::LayeredPatterns;
use super::names::{Link, Name, Names};
use super::path::{AbsPath, beneath, depth, fold, loose, trimmed};
use super::patterns::{FileKind, Matched, Patterns};
use super::{Executed, Ops, Rule};
use crate::util::escape::Escaped;

/// The rules that hold inside every grant: patterns, own files and extensions.
#[derive(Debug)]
pub struct Rules {
    deny: LayeredPatterns,
    protect: LayeredPatterns,
    /// Only its built-in patterns count. The exceptions to `deny` lift them.
    blank: Patterns,
    names: Names,
    /// grantfs's own files and folders, in their loose spelling.
    own: Vec<Vec<u8>>,
    /// Each with its loose spelling.
    executed: Vec<(Vec<u8>, Executed)>,
    writable_extensions: Option<Vec<String>>,
    pub listed: Listed,
}

/// What the search for links at the start has seen besides symbolic links.
#[derive(Debug, Default)]
pub struct Listed {
    pub folders: Vec<AbsPath>,
    /// Blanked files too.
    pub hidden_files: Vec<AbsPath>,
    /// The names that those files have in those folders, if they have several.
    pub hard_links: Vec<AbsPath>,
    /// Those of them that hold a credential.
    pub with_credential: Vec<AbsPath>,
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

/// Where the built-in patterns do not hold.
#[derive(Clone, Copy)]
pub(super) enum Spared {
    Nothing,
    Packages,
    GitFolder,
}

fn loosely(path: &AbsPath) -> Vec<u8> {
    loose(path.bytes()).into_owned()
}

fn in_each_spelling(paths: &[AbsPath]) -> Vec<Vec<u8>> {
    let folded = paths.iter().map(|path| fold(path.bytes()).into_owned());
    Vec::from_iter(BTreeSet::from_iter(folded.chain(paths.iter().map(loosely))))
}

impl Rules {
    pub fn new(sources: RuleSources) -> Result<Rules, String> {
        let mut system_deny = Vec::new();
        let mut system_protect = Vec::new();
        for (deny, protect, folders) in sources.ceilings {
            // Anchored at the root too, or naming a path inside a denied folder would get past it.
            let anchors = [folders, sources.anchors.clone(), vec![AbsPath::root()]].concat();
            let anchors = in_each_spelling(&anchors);
            system_deny.push(Patterns::new(&[], deny, anchors.clone(), None)?);
            system_protect.push(Patterns::new(&[], protect, anchors, None)?);
        }
        let anchors = in_each_spelling(&sources.anchors);
        let home = sources.home.as_ref().map(loosely);
        Ok(Rules {
            blank: Patterns::with_exceptions(
                BLANKED,
                &sources.deny,
                anchors.clone(),
                home.clone(),
            )?,
            deny: LayeredPatterns {
                system: system_deny,
                user: Patterns::new(DENIED, sources.deny, anchors.clone(), home.clone())?,
            },
            protect: LayeredPatterns {
                system: system_protect,
                user: Patterns::new(PROTECTED, sources.protect, anchors, home)?,
            },
            names: Names {
                named: sources.named,
                links: Vec::new(),
            },
            own: sources.own.iter().map(loosely).collect(),
            executed: Vec::new(),
            writable_extensions: sources.writable_extensions,
            listed: Listed::default(),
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

    /// From now on `target` is judged under the name `link` too.
    pub fn add_link(&mut self, link: AbsPath, target: &AbsPath) {
        let target = loosely(target);
        self.names.links.push(Link { name: link, target });
    }

    pub fn protect_executed(&mut self, found: impl Iterator<Item = Executed>) {
        for executed in found {
            if executed.rule == Rule::Program || !self.decides_by_pattern(&executed.path) {
                self.executed.push((loosely(&executed.path), executed));
            }
        }
    }

    /// Whether a built-in pattern or an exception decides about a path that git's settings name.
    pub fn decides_by_pattern(&self, path: &AbsPath) -> bool {
        let named = self.named_depth(path.bytes());
        let has_pattern = |above: AbsPath| {
            let above = loose(above.bytes());
            let patterns = self.protect.user.builtins_on(&above, FileKind::Unknown);
            depth(&above) >= named && !patterns.is_empty()
        };
        let is_left = |above: AbsPath| self.leaves_to_patterns(&above);
        path.ancestors().any(has_pattern) || path.ancestors().any(is_left)
    }

    /// Whether git's files in and beneath `path` are left to the patterns: it is a `.git`, or an
    /// exception lifts every built-in pattern there.
    pub(super) fn leaves_to_patterns(&self, path: &AbsPath) -> bool {
        *loose(path.name()) == *b".git"
            || self.lifts(false, ".git", &fold(path.bytes()), FileKind::Folder)
    }

    /// Whether a file at `path` is served with its credentials blanked.
    pub fn blanks(&self, path: &AbsPath) -> bool {
        self.blanking(path).is_some()
    }

    /// The pattern by which it is.
    pub fn blanking(&self, path: &AbsPath) -> Option<Rule> {
        self.names.under_any(path, |name| {
            let matching = self.blank.builtins_on(name.folded, FileKind::File);
            let found = matching.into_iter().find(|(pattern, exception)| {
                exception.is_none() && !is_elsewhere(pattern, name.folded)
            });
            let pattern = match found {
                Some((pattern, _)) => pattern,
                None if !is_reflog(name.folded) => return None,
                None if self.lifts(true, REFLOGS, name.folded, FileKind::File) => return None,
                None => REFLOGS,
            };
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

    /// The policy's paths.
    pub fn named(&self) -> &[AbsPath] {
        &self.names.named
    }

    /// In its loose spelling.
    pub fn home(&self) -> Option<&[u8]> {
        self.deny.user.builtins.home.as_deref()
    }

    /// grantfs's own files and folders, in their loose spelling.
    pub fn own_paths(&self) -> &[Vec<u8>] {
        &self.own
    }

    /// Whether one of the user's exceptions lifts this built-in pattern at `folded`.
    pub fn lifts(&self, is_deny: bool, builtin: &str, folded: &[u8], kind: FileKind) -> bool {
        let patterns = if is_deny { &self.deny } else { &self.protect };
        patterns.user.exception_to(builtin, folded, kind).is_some()
    }

    /// How many components of `path` the policy names. The built-in patterns hold below them.
    pub fn named_depth(&self, path: &[u8]) -> usize {
        self.names.named_depth(path)
    }

    fn hides(&self, name: Name, kind: FileKind) -> Option<Rule> {
        let is_own = |own: &Vec<u8>| beneath(own, name.folded).is_some();
        if self.own.iter().any(is_own) {
            return Some(Rule::OwnFiles);
        }
        self.deny.first_match(name, kind).map(Rule::Deny)
    }

    fn hides_or_protects(&self, name: Name, kind: FileKind) -> Option<Rule> {
        let protects = || self.protect.first_match(name, kind).map(Rule::Protect);
        if let Some(rule) = self.hides(name, kind).or_else(protects) {
            return Some(rule);
        }
        let (_, executed) = self.executed.iter().find(|(path, executed)| {
            // Naming a path in the policy opens it, unless grantfs starts from there.
            let holds = executed.rule == Rule::Program || depth(path) > name.named;
            holds && beneath(path, name.folded).is_some()
        })?;
        Some(executed.rule.clone())
    }

    /// The rule on something pinned that lies at or beneath `folded`.
    fn pinned_beneath(&self, folded: &[u8]) -> Option<Rule> {
        let mut pinned = self.executed.iter().filter(|(_, each)| each.is_pinned);
        let (_, executed) = pinned.find(|(path, _)| beneath(folded, path).is_some())?;
        Some(executed.rule.clone())
    }

    /// The rule that hides `path` or a folder above it.
    pub fn denies_read(&self, path: &AbsPath, kind: FileKind) -> Option<Rule> {
        self.names.under_any(path, |name| self.hides(name, kind))
    }

    /// The rule that hides or protects `path`, whatever its extension.
    pub fn guards(&self, path: &AbsPath, kind: FileKind) -> Option<Rule> {
        self.names
            .under_any(path, |name| self.hides_or_protects(name, kind))
    }

    /// The rule against `ops` on `path`.
    pub(super) fn denies(
        &self,
        ops: Ops,
        path: &AbsPath,
        kind: FileKind,
        spared: Spared,
    ) -> Option<Rule> {
        let is_change = ops.intersects(Ops::CHANGE);
        let rule = self.names.under_any(path, |mut name| {
            name.spared = match spared {
                Spared::Packages => package_depth(name.folded, name.named),
                // A link's name, as that of a hook, still guards what it leads to.
                Spared::GitFolder if loose(name.folded) == loose(path.bytes()) => {
                    path.above_git().map(|folder| depth(folder.bytes()))
                }
                _ => None,
            };
            match is_change {
                true => self.hides_or_protects(name, kind),
                false => self.hides(name, kind),
            }
        });
        match rule {
            None if is_change => self.denies_extension(path, kind),
            rule => rule,
        }
    }

    fn denies_extension(&self, path: &AbsPath, kind: FileKind) -> Option<Rule> {
        let writable = self.writable_extensions.as_ref()?;
        let name = fold(path.name());
        let has = |extension: &String| match extension.as_str() {
            "" => !name.iter().skip(1).any(|byte| *byte == b'.'),
            _ => name.ends_with(format!(".{extension}").as_bytes()),
        };
        let is_file = matches!(kind, FileKind::File | FileKind::Link);
        (is_file && !writable.iter().any(has)).then(|| Rule::Extension(writable.join(", ")))
    }

    /// The rule that a link placed at `path` would get around.
    pub fn denies_link(&self, path: &AbsPath) -> Option<Rule> {
        self.names.under_any(path, |name| {
            if let Some(matched) = self.deny.passing_through(name.folded) {
                return Some(Rule::Deny(matched));
            }
            if let Some(matched) = self.protect.passing_through(name.folded) {
                return Some(Rule::Protect(matched));
            }
            self.pinned_beneath(name.folded)
        })
    }

    /// The rule that needs `path` to stay where it is: it lies on the way to grantfs's own files,
    /// or to what a guarded link leads to.
    pub(super) fn pins(&self, path: &AbsPath) -> Option<Rule> {
        let spelling = loose(path.bytes());
        if self.own.iter().any(|own| beneath(&spelling, own).is_some()) {
            return Some(Rule::OwnFiles);
        }
        if let Some(rule) = self.pinned_beneath(&spelling) {
            return Some(rule);
        }
        let depends_on_it = |link: &&Link| {
            beneath(&spelling, &link.target).is_some() || path.covers_loosely(&link.name)
        };
        let mut links = self.names.links.iter().filter(depends_on_it);
        links.find_map(|Link { name, .. }| {
            let rule = self.guards(name, FileKind::Unknown);
            Some(rule.or_else(|| self.denies_link(name))?.by_way_of(name))
        })
    }

    /// For walks, which have judged the folders above already: the rule that hides this entry.
    pub fn denies_entry(&self, path: &AbsPath, kind: FileKind) -> Option<Rule> {
        let folded = fold(path.bytes());
        let leads_here = |link: &Link| beneath(&link.target, &folded).is_some();
        // Only a name that something may hide is worth the whole question.
        let may_be_hidden = trimmed(&folded).is_some()
            || self.names.links.iter().any(leads_here)
            || self.deny.matches_entry(&folded, kind)
            || self.own.iter().any(|own| **own == *folded);
        may_be_hidden.then(|| self.denies_read(path, kind))?
    }

    /// For a file in a folder that nothing guards. False if surely no rule hides, blanks or protects
    /// it. It is much quicker than those questions.
    pub fn may_guard_entry(&self, path: &AbsPath) -> bool {
        let folded = fold(path.bytes());
        let covers = |top: &[u8]| beneath(top, &folded).is_some();
        self.writable_extensions.is_some()
            || trimmed(&folded).is_some()
            || self.names.links.iter().any(|link| covers(&link.target))
            || self.own.iter().any(|own| covers(own))
            || self.executed.iter().any(|(top, _)| covers(top))
            || self.deny.matches_entry(&folded, FileKind::File)
            || self.protect.matches_entry(&folded, FileKind::File)
            || self.blank.builtins.matching(&folded).next().is_some()
    }

    /// The ceilings' part of `denies_read`.
    pub fn denies_read_by_system(&self, path: &AbsPath, kind: FileKind) -> Option<Rule> {
        self.names.under_any(path, |name| {
            self.deny.first_system_match(name, kind).map(Rule::Deny)
        })
    }

    pub fn system_denies_any(&self) -> bool {
        self.deny.system.iter().any(Patterns::has_users_own)
    }

    /// For `why`: a clause for each built-in pattern that matches on the way to `path` but is
    /// lifted.
    pub fn describe_lifts(&self, path: &AbsPath, kind: FileKind, is_change: bool) -> Vec<String> {
        let lists = [("deny", &self.deny), ("protect", &self.protect)];
        let mut clauses = Vec::new();
        self.names.under_any(path, |name| {
            for (flag, patterns) in &lists[..=usize::from(is_change)] {
                for (depth, step, kind) in name.steps(kind) {
                    for (builtin, exception) in patterns.user.builtins_on(step, kind) {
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
