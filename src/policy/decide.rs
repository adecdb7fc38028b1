//! The one decision: whether a grant allows an operation on a path.
//!
//! It is pure. The coordinator asks it before each request, the worker's walks ask it about each
//! name, the gate asks it again, and `grantfs why` reports its answer. The kernel holds a worker to
//! its grant even if it is wrong.

use super::path::{components, is_temp_name};
use super::rules::Spared;
use super::{AbsPath, FileKind, Ops, Reason, RelPath, RestrictionSet, Rule, Rules};

/// What one grant covers.
#[derive(Clone, Debug)]
pub struct Coverage {
    pub path: AbsPath,
    pub is_folder: bool,
    pub ops: Ops,
    /// The user approved the grant, rather than the policy.
    pub by_user: bool,
}

/// A path that may allow less than a grant around it.
#[derive(Clone, Debug, PartialEq)]
pub struct Restriction {
    pub path: AbsPath,
    /// What is still allowed there.
    pub ops: Ops,
    pub source: Source,
}

/// Where a restriction comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    /// The policy names the path. `askable` is what the user may approve there.
    Policy { is_file: bool, askable: Ops },
    /// The user granted the path again after a revocation, with only some operations.
    GivenBack,
    /// Holds the reason, such as "expired".
    Revoked(&'static str),
    /// A link or a hard link makes the path another name of something guarded.
    Linked,
    /// On `/`: the client has listed its roots, and nothing outside them is allowed.
    OutsideRoots,
    /// One of the client's roots. It is spared by `OutsideRoots`, and allows nothing by itself.
    ClientRoot,
}

/// All that a decision depends on.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub rules: &'a Rules,
    /// Without a grant, only the rules are asked.
    pub grant: Option<&'a Coverage>,
    pub restrictions: &'a [Restriction],
    /// More of them, none from the policy or the client's roots.
    pub many: &'a RestrictionSet,
}

/// What is to be done at a path.
#[derive(Clone, Copy, Debug)]
pub enum Operation {
    /// Any one of these operations.
    Use(Ops),
    /// The same, but the built-in patterns do not hold inside an installed package. It is for an
    /// entry that is deleted with its tree, put back by an undo, or used by a command.
    UseInTree(Ops),
    /// The same, but they do not hold from the last `.git` on. It is for the supervisor, which
    /// judges git's files itself.
    UseInGit(Ops),
    /// Showing a name in a walk that has judged the folders above it, and needs all of these.
    Visit(Ops),
    /// Putting a link there. Asked besides `Use`.
    PlaceLink,
    /// Moving, deleting or replacing it, with all that is beneath it. Asked besides `Use`.
    Displace,
}

/// Returns everything that the grant allows on `path`.
pub fn decide(
    view: View,
    path: &AbsPath,
    kind: FileKind,
    operation: Operation,
) -> Result<Ops, Reason> {
    let allowed = view.allowed(path);
    let is_granted = match operation {
        Operation::Use(ops) | Operation::UseInTree(ops) | Operation::UseInGit(ops) => {
            allowed.intersects(ops)
        }
        Operation::Visit(ops) => allowed.contains(ops),
        // A link on the way to a restricted path would lead around it.
        Operation::PlaceLink => !view
            .narrower()
            .any(|(inner, _)| path.strictly_covers_loosely(inner)),
        Operation::Displace => return check_displace(view, path).map(|()| allowed),
    };
    if !is_granted {
        return Err(Reason::NotGranted);
    }
    let rule_for = |kind| rule_against(view.rules, path, kind, operation);
    let rule = match kind {
        FileKind::Unseen => rule_for(FileKind::File).and_then(|_| rule_for(FileKind::Folder)),
        kind => rule_for(kind),
    };
    match rule {
        Some(rule) => Err(Reason::Rule(rule)),
        None => Ok(allowed),
    }
}

fn rule_against(
    rules: &Rules,
    path: &AbsPath,
    kind: FileKind,
    operation: Operation,
) -> Option<Rule> {
    match operation {
        Operation::Visit(_) if is_temp_name(path.name()) => Some(Rule::OwnFiles),
        Operation::Visit(_) => rules.denies_entry(path, kind),
        _ if components(path.bytes()).any(is_temp_name) => Some(Rule::OwnFiles),
        Operation::Use(ops) => rules.denies(ops, path, kind, Spared::Nothing),
        Operation::UseInTree(ops) => rules.denies(ops, path, kind, Spared::Packages),
        Operation::UseInGit(ops) => rules.denies(ops, path, kind, Spared::GitFolder),
        Operation::PlaceLink => rules.denies_link(path),
        Operation::Displace => rules.pins(path),
    }
}

/// Nothing may move on which another part of the policy stands.
fn check_displace(view: View, path: &AbsPath) -> Result<(), Reason> {
    let is_its_top = |grant: &Coverage| grant.is_folder && grant.path == *path;
    if view.grant.is_some_and(is_its_top) {
        return Err(Reason::IsGrantedFolder);
    }
    if let Some(rule) = rule_against(view.rules, path, FileKind::Unknown, Operation::Displace) {
        return Err(Reason::Pinned(rule));
    }
    for restriction in view.restrictions.iter().chain(view.many.within(path)) {
        let is_named_file = matches!(restriction.source, Source::Policy { is_file: true, .. });
        if path.covers_loosely(&restriction.path) && !(is_named_file && restriction.path == *path) {
            return Err(Reason::Holds(restriction.clone()));
        }
    }
    Ok(())
}

/// What is about to happen to a tree.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub enum Transfer {
    CopyTo(AbsPath),
    MoveTo(AbsPath),
    Delete,
}

/// Whether the rules let `entry`, a path beneath `top`, go with its tree. A refusal comes with
/// the path to name in it.
pub fn decide_transfer(
    rules: &Rules,
    (top, transfer): (&AbsPath, &Transfer),
    entry: &RelPath,
    kind: FileKind,
) -> Result<(), (AbsPath, Reason)> {
    let ask = |path: &AbsPath, operation| match decide(View::of(rules), path, kind, operation) {
        Ok(_) => Ok(()),
        Err(reason) => Err((path.clone(), reason)),
    };
    let from = top.join(entry);
    let arrive = |destination: &AbsPath| {
        let to = destination.join(entry);
        ask(&to, Operation::Use(Ops::CREATE))?;
        match kind {
            FileKind::Link => ask(&to, Operation::PlaceLink),
            _ => Ok(()),
        }
    };
    let decision = match transfer {
        Transfer::CopyTo(to) => ask(&from, Operation::Use(Ops::READ)).and_then(|()| arrive(to)),
        Transfer::MoveTo(to) => ask(&from, Operation::Use(Ops::RENAME)).and_then(|()| arrive(to)),
        Transfer::Delete => ask(&from, Operation::UseInTree(Ops::DELETE)),
    };
    match decision {
        // A hidden name stays hidden, even in the refusal.
        Err((_, Reason::Rule(rule))) if ask(&from, Operation::Use(Ops::READ)).is_err() => {
            Err((top.clone(), Reason::HoldsHidden(rule)))
        }
        decision => decision,
    }
}

impl Operation {
    /// What a grant must have for it.
    pub fn ops(self) -> Ops {
        match self {
            Operation::Use(ops)
            | Operation::UseInTree(ops)
            | Operation::UseInGit(ops)
            | Operation::Visit(ops) => ops,
            Operation::PlaceLink | Operation::Displace => Ops::NONE,
        }
    }
}

/// Whether the rules let `path` be seen and read, whatever the grant.
pub fn decide_read(rules: &Rules, path: &AbsPath, kind: FileKind) -> Result<Ops, Reason> {
    decide(View::of(rules), path, kind, Operation::Use(Ops::READ))
}

/// Only a root's own spelling is inside it.
pub fn is_outside_roots(restrictions: &[Restriction], path: &AbsPath) -> bool {
    let covers = |source| {
        let mut all = restrictions.iter();
        all.any(|each| each.source == source && each.path.covers(path))
    };
    covers(Source::OutsideRoots) && !covers(Source::ClientRoot)
}

impl Restriction {
    /// The same at `path`, allowing no more than what is `there` already.
    pub fn moved_to(&self, path: &AbsPath, there: Option<&Restriction>) -> Restriction {
        let ops = there.map_or(self.ops, |there| there.ops.intersection(self.ops));
        let source = match self.source {
            Source::GivenBack if ops.is_empty() => Source::Revoked("revoked"),
            source => source,
        };
        let path = path.clone();
        Restriction { path, ops, source }
    }

    /// Whether the user's word or a grant's end made it.
    pub fn is_users(&self) -> bool {
        matches!(self.source, Source::GivenBack | Source::Revoked(_))
    }
}

impl Coverage {
    pub fn covers(&self, path: &AbsPath) -> bool {
        self.path == *path || self.is_folder && self.path.covers(path)
    }
}

impl<'a> View<'a> {
    pub fn of(rules: &'a Rules) -> View<'a> {
        View {
            rules,
            grant: None,
            restrictions: &[],
            many: RestrictionSet::EMPTY,
        }
    }

    /// What the grant allows on `path`, before the rules: the most specific path decides.
    pub fn allowed(self, path: &AbsPath) -> Ops {
        let granted = match self.grant {
            None => Ops::ALL,
            Some(grant) if grant.covers(path) && !is_outside_roots(self.restrictions, path) => {
                grant.ops
            }
            Some(_) => return Ops::NONE,
        };
        let near = self.restrictions.iter().chain(self.many.covering(path));
        let applying = self
            .narrowing(near)
            .filter(|(top, _)| top.covers_loosely(path));
        applying.fold(granted, |allowed, (_, ops)| allowed.intersection(ops))
    }

    /// The paths inside the grant that allow less than it does, with what each still allows.
    pub fn narrower(self) -> impl Iterator<Item = (&'a AbsPath, Ops)> {
        self.narrowing(self.restrictions.iter().chain(self.many.iter()))
    }

    fn narrowing(
        self,
        among: impl Iterator<Item = &'a Restriction>,
    ) -> impl Iterator<Item = (&'a AbsPath, Ops)> {
        among.filter_map(move |restriction| {
            let grant = self.grant?;
            let ops = match restriction.source {
                // A root needs the user's word, which a grant around it may have.
                Source::Policy { askable, .. } if restriction.ops.is_empty() && grant.by_user => {
                    askable
                }
                _ => restriction.ops,
            };
            let is_narrower =
                !ops.contains(grant.ops) && grant.path.strictly_covers_loosely(&restriction.path);
            is_narrower.then_some((&restriction.path, ops))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::FileKind::{File, Folder, Link, Unknown, Unseen};
    use super::Operation::{Displace, PlaceLink, Use, UseInGit, UseInTree, Visit};
    use super::*;
    use crate::policy::rules::RuleSources;

    fn abs(path: &str) -> AbsPath {
        AbsPath::root().join("/p").join(path)
    }

    fn rules() -> Rules {
        let sources = RuleSources {
            deny: vec!["out/".into()],
            protect: vec!["*.lock".into()],
            anchors: vec![abs(".")],
            named: vec![abs(".")],
            own: vec![abs("state/grantfs")],
            ..RuleSources::default()
        };
        Rules::new(sources).unwrap()
    }

    fn word(decision: Result<Ops, Reason>) -> &'static str {
        match decision {
            Ok(_) => "allowed",
            Err(Reason::NotGranted) => "not granted",
            Err(Reason::Rule(rule)) if rule.only_forbids_changes() => "protected",
            Err(Reason::Rule(_)) => "hidden",
            Err(Reason::HoldsHidden(_)) => "holds hidden",
            Err(Reason::IsGrantedFolder | Reason::Pinned(_) | Reason::Holds(_)) => "stays",
        }
    }

    #[test]
    fn each_question_has_its_answer() {
        let restrict = |path, ops, source| Restriction {
            path: abs(path),
            ops,
            source,
        };
        let named = |is_file| Source::Policy {
            is_file,
            askable: Ops::NONE,
        };
        let restrictions = [
            restrict("lib/vendor", Ops::VIEW, named(false)),
            restrict("notes", Ops::ALL, named(true)),
            restrict("a/gone", Ops::NONE, Source::Revoked("revoked")),
            restrict("b/back", Ops::READ, Source::GivenBack),
        ];
        let rules = rules();
        let grant = Coverage {
            path: abs("."),
            is_folder: true,
            ops: Ops::ALL,
            by_user: false,
        };
        let view = View {
            rules: &rules,
            grant: Some(&grant),
            restrictions: &restrictions,
            many: RestrictionSet::EMPTY,
        };
        #[rustfmt::skip]
        let table = [
            ("src/a",                    File,    Use(Ops::WRITE),        "allowed"),
            ("../p-out/a",               File,    Use(Ops::READ),         "not granted"),
            ("lib/vendor/a",             File,    Use(Ops::READ),         "allowed"),
            ("lib/VENDOR./a",            File,    Use(Ops::WRITE),        "not granted"),
            ("a/gone/x",                 File,    Use(Ops::STAT),         "not granted"),
            ("b/back",                   Folder,  Use(Ops::STAT),         "allowed"),
            ("b/back",                   Folder,  Visit(Ops::STAT),       "not granted"),
            (".env",                     File,    Use(Ops::READ),         "hidden"),
            (".env",                     File,    Visit(Ops::LIST),       "hidden"),
            (".ssh/config",              File,    Use(Ops::READ),         "hidden"),
            (".git/hooks/a",             File,    Use(Ops::READ),         "allowed"),
            (".git/hooks/a",             File,    Use(Ops::CREATE),       "protected"),
            ("a.lock",                   File,    Use(Ops::DELETE),       "protected"),
            ("out",                      File,    Use(Ops::READ),         "allowed"),
            ("out",                      Folder,  Use(Ops::READ),         "hidden"),
            ("out",                      Unseen,  Use(Ops::READ),         "allowed"),
            ("out",                      Unknown, Use(Ops::READ),         "hidden"),
            (".grantfs-1f.tmp",          File,    Use(Ops::READ),         "hidden"),
            (".grantfs-1f.tmp",          File,    Visit(Ops::LIST),       "hidden"),
            ("state/grantfs/log",        File,    Use(Ops::READ),         "hidden"),
            ("node_modules/x/ca.pem",    File,    UseInTree(Ops::DELETE), "allowed"),
            ("node_modules/x/ca.pem",    File,    Use(Ops::RENAME),       "hidden"),
            ("node_modules/x/yarn.lock", File,    UseInTree(Ops::DELETE), "protected"),
            (".git/refs/fix.key",        File,    UseInGit(Ops::WRITE),   "allowed"),
            (".git/index.lock",          File,    UseInGit(Ops::WRITE),   "protected"),
            (".ssh/.git/HEAD",           File,    UseInGit(Ops::READ),    "hidden"),
            (".husky/.git/HEAD",         File,    UseInGit(Ops::WRITE),   "protected"),
            ("lib/vendor/.git/HEAD",     File,    UseInGit(Ops::WRITE),   "not granted"),
            (".vscode",                  Link,    PlaceLink,              "protected"),
            ("docs",                     Link,    PlaceLink,              "allowed"),
            ("src",                      Folder,  Displace,               "allowed"),
            ("notes",                    File,    Displace,               "allowed"),
            (".",                        Folder,  Displace,               "stays"),
            ("lib",                      Folder,  Displace,               "stays"),
            ("a",                        Folder,  Displace,               "stays"),
            ("b",                        Folder,  Displace,               "stays"),
            ("state",                    Folder,  Displace,               "stays"),
        ];
        for (path, kind, operation, expected) in table {
            let decision = decide(view, &abs(path), kind, operation);
            assert_eq!(word(decision), expected, "{operation:?} on {kind:?} {path}");
        }
    }

    #[test]
    fn a_root_inside_a_grant_is_open_only_on_the_users_word() {
        let rules = rules();
        let source = Source::Policy {
            is_file: false,
            askable: Ops::ALL,
        };
        let restrictions = [Restriction {
            path: abs("root"),
            ops: Ops::NONE,
            source,
        }];
        for (by_user, expected) in [(false, "not granted"), (true, "allowed")] {
            let grant = Coverage {
                path: abs("."),
                is_folder: true,
                ops: Ops::VIEW,
                by_user,
            };
            let view = View {
                rules: &rules,
                grant: Some(&grant),
                restrictions: &restrictions,
                many: RestrictionSet::EMPTY,
            };
            assert_eq!(
                word(decide(view, &abs("root/a"), File, Use(Ops::READ))),
                expected
            );
        }
    }

    #[test]
    fn a_tree_is_judged_at_both_ends() {
        #[rustfmt::skip]
        let table = [
            (Transfer::MoveTo(abs("y")),       "tasks.json", File, "allowed"),
            (Transfer::MoveTo(abs(".vscode")), "tasks.json", File, "protected"),
            (Transfer::CopyTo(abs("y")),       ".vscode",    Link, "protected"),
            (Transfer::CopyTo(abs("y")),       ".env",       File, "holds hidden"),
            (Transfer::Delete,                 ".env",       File, "holds hidden"),
            (Transfer::Delete,                 ".git",       File, "protected"),
        ];
        for (transfer, entry, kind, expected) in table {
            let entry = RelPath::default().child(entry.as_bytes());
            let decision = decide_transfer(&rules(), (&abs("x"), &transfer), &entry, kind);
            let decision = decision.map(|()| Ops::ALL).map_err(|(_, reason)| reason);
            assert_eq!(word(decision), expected, "{transfer:?} {entry:?}");
        }
    }
}
