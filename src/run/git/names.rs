//! What each name in a git folder is to a tree.

use gix_ignore::glob::wildmatch;
use gix_ignore::glob::wildmatch::Mode;

use super::Place;
use super::place::{is_dot_git, kind_at};
use crate::policy::FileKind;
use crate::policy::path::{components, loose};
use crate::policy::repository::{is_repository, mark};
use crate::wire::Kind;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// One that git makes and removes as it needs.
    Folder,
    /// A folder without which git would look for a repository elsewhere: `objects`, `refs`, or the
    /// git folder itself.
    Mark,
    /// Written in place, whatever it holds.
    Data,
    /// Only ever added.
    Object,
    /// A lock or a temporary file, which belongs to its maker.
    Private,
    Judged(Judged),
    /// What `init` copies from a template, and git never runs. See `in_repository`.
    Template,
    /// With what to do instead.
    Refused(&'static str),
}

impl Role {
    /// A template's files are open only in a repository that the session made.
    pub fn in_repository(self, is_new: bool, kind: Kind) -> Role {
        match (self, kind) {
            (Role::Template, _) if !is_new => ONLY_NEW,
            (Role::Template, Kind::Folder) => Role::Folder,
            (Role::Template, _) => Role::Data,
            _ => self,
        }
    }
}

/// The files that are judged by what they hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Judged {
    Head,
    Index,
    Config,
    PackedRefs,
    /// One reftable.
    Table,
    /// The list of those in use.
    Tables,
    Todo,
    Strategy,
    StrategyOptions,
    /// Those of a cherry-pick or a revert.
    Options,
    ApplyOptions,
    /// A `.git` that is a file.
    GitFile,
    /// A worktree's `gitdir`.
    GitDir,
    CommonDir,
}

impl Judged {
    /// Whether git also writes it in place. It replaces the others by a rename.
    pub fn is_small(self) -> bool {
        use Judged::{Config, Index, PackedRefs, Table, Tables};
        !matches!(self, Index | Config | PackedRefs | Table | Tables)
    }
}

pub const REPLACEMENT: &str =
    "a replacement makes git show one commit for another; ask the user to run this command";
const UNKNOWN: Role = Role::Refused(
    "git's everyday commands do not write it, and it could make the user's git run a program; \
     ask the user to run this command",
);
const ONLY_NEW: Role = Role::Refused(
    "only the user can change the hooks or the description of their repository; ask them to",
);
const MISSPELLED: Role =
    Role::Refused("some filesystems take this name for one of git's own; choose another name");
const NESTED: Role =
    Role::Refused("git would take a folder on its way for another repository; choose another name");

/// Patterns as in `.gitignore`, from the git folder. The first that matches counts.
type Table = &'static [(Role, &'static [&'static str])];

/// Libgit2 writes these even with no template, as for `cargo new`.
const TEMPLATE_FILES: Table = &[
    // On NTFS, `pre-commit:.sample` is a stream of the hook itself.
    (MISSPELLED, &["hooks/*:*"]),
    (Role::Template, &["description", "hooks/*.sample"]),
];
const TEMPLATE_FOLDERS: Table = &[(Role::Template, &["hooks"])];

/// Refused whether file or folder, as is all that no table has. These have better advice.
#[rustfmt::skip]
const CLOSED: Table = &[
    (Role::Refused("the user's git would run a hook outside the sandbox; ask the user to install it"),
        &["hooks", "hooks/**"]),
    (Role::Refused("only the user can add or remove a submodule; ask them to run this command"),
        &["modules", "modules/**"]),
    (Role::Refused(REPLACEMENT), &["refs/replace", "refs/replace/**"]),
    (Role::Refused("rerere's records can make git write outside the repository; use `git -c rerere.enabled=false`"),
        &["MERGE_RR*", "rr-cache", "rr-cache/**"]),
    (Role::Refused("it would lead git to another repository's objects; clone without --shared or --reference"),
        &["objects/info/*alternates*"]),
    (Role::Refused("a split index cannot be checked; the user can run `git update-index --no-split-index`"),
        &["sharedindex*"]),
];

/// The files of any git folder. Each may also have a lock, `NAME.lock`.
#[rustfmt::skip]
const FILES: Table = &[
    // Unless git can read it, it looks for a repository elsewhere.
    (Role::Judged(Judged::Head), &["HEAD"]),
    // An entry can lead a checkout into `.git`.
    (Role::Judged(Judged::Index), &["index"]),
    // The user's `--continue` runs what these name.
    (Role::Judged(Judged::Todo), &["rebase-merge/git-rebase-todo", "sequencer/todo"]),
    (Role::Judged(Judged::Strategy), &["rebase-merge/strategy", "rebase-apply/strategy"]),
    (Role::Judged(Judged::StrategyOptions), &["rebase-merge/strategy_opts", "rebase-apply/strategy_opts"]),
    (Role::Judged(Judged::Options), &["sequencer/opts"]),
    (Role::Judged(Judged::ApplyOptions), &["rebase-apply/apply-opt"]),
    // These can hold refs whose names are refused.
    (Role::Judged(Judged::Table), &["reftable/*.ref", "reftable/*.log"]),
    (Role::Judged(Judged::Tables), &["reftable/tables.list"]),
    // `sed -i` is a common editor of messages.
    (Role::Private, &["index.stash.*", "next-index-*", "reftable/*.temp.*", "sed??????"]),
    (Role::Data, &[
        "refs/**", "logs/**", "rebase-merge/*", "rebase-apply/*", "sequencer/*",
        "ORIG_HEAD", "FETCH_HEAD", "MERGE_HEAD", "REBASE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD",
        "AUTO_MERGE", "BISECT_*", "MERGE_MSG", "MERGE_MODE", "MERGE_AUTOSTASH", "SQUASH_MSG",
        "COMMIT_EDITMSG", "TAG_EDITMSG", "NOTES_EDITMSG", "EDIT_DESCRIPTION", "rebased-patches",
    ]),
];

/// Further files of the folder that a repository's worktrees share.
#[rustfmt::skip]
const COMMON_FILES: Table = &[
    (Role::Judged(Judged::Config), &["config"]),
    (Role::Judged(Judged::PackedRefs), &["packed-refs"]),
    (Role::Private, &[
        "objects/??/tmp_*", "objects/pack/tmp_*", "objects/pack/.tmp-*", "objects/tmp_*", "objects/tmp_*/**",
        "objects/bitmap-ref-tips_*", "objects/maintenance.lock", "objects/info/packs_*", "info/refs_*",
        "objects/info/commit-graphs/tmp_*", "packed-refs.new", "shallow_*", "lfs/tmp/**", "lfs/incomplete/**",
        // A fetch keeps its pack from `gc` until a ref leads to it.
        "objects/pack/*.keep",
        // With this, `init` finds out whether the filesystem has links.
        "t??????",
    ]),
    (Role::Object, &["objects/??/*", "objects/pack/*", "lfs/objects/**"]),
    (Role::Data, &[
        "objects/info/packs", "objects/info/commit-graph", "objects/info/commit-graphs/*", "lfs/**",
        "info/refs", "info/exclude", "shallow", "gc.pid", "gc.log",
    ]),
];

/// Further files of a linked worktree's git folder.
const LINKED_FILES: Table = &[
    // It says where `git worktree` deletes and repairs.
    (Role::Judged(Judged::GitDir), &["gitdir"]),
    // It says whose config and hooks count.
    (Role::Judged(Judged::CommonDir), &["commondir"]),
    (Role::Data, &["locked"]),
];

#[rustfmt::skip]
const FOLDERS: Table = &[
    (Role::Mark, &["refs"]),
    (Role::Folder, &["refs/**", "logs", "logs/**", "reftable", "rebase-merge", "rebase-apply", "sequencer"]),
];

#[rustfmt::skip]
const COMMON_FOLDERS: Table = &[
    (Role::Mark, &["objects"]),
    (Role::Private, &["objects/tmp_*", "objects/tmp_*/**"]),
    (Role::Folder, &[
        "objects/??", "objects/pack", "objects/info", "objects/info/commit-graphs", "info", "worktrees",
        "lfs", "lfs/**",
    ]),
];

/// `kind` is what is there, or is to be.
pub fn role_of(place: &Place, kind: Kind) -> Role {
    let name = place.name.bytes();
    let is_misspelled = |name: &[u8]| is_dot_git(name) && name != b".git";
    if components(place.folder.bytes()).any(is_misspelled) {
        return MISSPELLED;
    }
    if name.is_empty() {
        return match kind {
            Kind::Folder => Role::Mark,
            _ if place.folder.name() == b".git" => Role::Judged(Judged::GitFile),
            _ => UNKNOWN,
        };
    }
    let role = listed(place, name, kind, Mode::empty());
    if matches!(role, Role::Refused(_)) {
        return role;
    }
    // Where case is ignored, `refs/Replace` is no ordinary folder of refs.
    if role != listed(place, &loose(name), kind, Mode::IGNORE_CASE) || has_short_name(name) {
        return MISSPELLED;
    }
    if passes_repository(place) {
        return NESTED;
    }
    role
}

/// Whether a table allows the name, for a file or for a folder. It does not look at the disk.
pub fn is_listed(place: &Place) -> bool {
    let name = place.name.bytes();
    let is_allowed = |kind| {
        let role = listed(place, name, kind, Mode::empty());
        !matches!(role, Role::Refused(_))
            && role == listed(place, &loose(name), kind, Mode::IGNORE_CASE)
    };
    let is_plain = !components(name).any(is_dot_git) && !has_short_name(name);
    name.is_empty() || is_plain && (is_allowed(Kind::File) || is_allowed(Kind::Folder))
}

fn listed(place: &Place, name: &[u8], kind: Kind, case: Mode) -> Role {
    let tables = match (kind, place.is_linked()) {
        (Kind::Folder, false) => [TEMPLATE_FOLDERS, CLOSED, COMMON_FOLDERS, FOLDERS],
        (Kind::Folder, true) => [&[], CLOSED, &[], FOLDERS],
        (_, false) => [TEMPLATE_FILES, CLOSED, COMMON_FILES, FILES],
        (_, true) => [&[], CLOSED, LINKED_FILES, FILES],
    };
    let mut locked = name;
    while let Some(shorter) = locked.strip_suffix(b".lock") {
        locked = shorter;
    }
    let is_lock = kind != Kind::Folder && locked != name;
    if is_lock
        && !matches!(
            first_match(tables, locked, case),
            Role::Refused(_) | Role::Template
        )
    {
        return Role::Private;
    }
    first_match(tables, name, case)
}

fn first_match(tables: [Table; 4], name: &[u8], case: Mode) -> Role {
    let mode = case | Mode::NO_MATCH_SLASH_LITERAL;
    let matches = |pattern: &&str| wildmatch((*pattern).into(), name.into(), mode);
    let mut rows = tables.into_iter().flatten();
    let row = rows.find(|(_, patterns)| patterns.iter().any(matches));
    row.map_or(UNKNOWN, |(role, _)| *role)
}

/// On vfat and NTFS, `GIT-RE~1` may be the to-do list.
fn has_short_name(name: &[u8]) -> bool {
    let mut pairs = name.array_windows();
    pairs.any(|pair| matches!(pair, [b'~', b'0'..=b'9']))
}

/// Whether a folder on the way from the git folder is a repository, or would be with this path.
fn passes_repository(place: &Place) -> bool {
    // Most of a commit's calls are for objects, and only a mark could complete a repository there.
    let is_plain = |name: &[u8]| mark(name).is_none() && !is_dot_git(name);
    let in_objects = place.name.bytes().strip_prefix(b"objects/");
    if in_objects.is_some_and(|rest| components(rest).all(is_plain)) {
        return false;
    }
    let mut folder = place.folder.clone();
    for name in components(place.name.bytes()) {
        let arriving = mark(name);
        let afterwards = |mark: &str| match Some(mark) == arriving {
            true => Some(FileKind::File),
            false => kind_at(&folder.join(mark)),
        };
        if is_dot_git(name) || folder != place.folder && is_repository(afterwards) {
            return true;
        }
        folder.push(name);
    }
    false
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::policy::AbsPath;

    /// A path that ends in a slash is a folder.
    fn role_at(top: &AbsPath, path: &str) -> String {
        let place = Place::beneath(top.clone(), &top.join(path)).unwrap();
        let kind = match path.ends_with('/') {
            true => Kind::Folder,
            false => Kind::File,
        };
        match role_of(&place, kind) {
            Role::Refused(_) => "Refused".into(),
            role => format!("{role:?}"),
        }
    }

    #[test]
    fn each_name_has_its_role() {
        let scratch = tempfile::tempdir().unwrap();
        let top = AbsPath::from_path(scratch.path()).join(".git");
        let present = "modules/lib/a/HEAD modules/lib/a/modules/b/HEAD worktrees/w/modules/c/HEAD \
            logs/HEAD logs/refs/x lfs/old/HEAD lfs/old/objects/x lfs/old/refs/x";
        for file in present.split(' ').map(|name| top.join(name)) {
            fs::create_dir_all(file.parent().as_path()).unwrap();
            fs::write(file.as_path(), "").unwrap();
        }
        #[rustfmt::skip]
        let table = [
            ("Mark", "./ refs/ objects/ worktrees/w/ modules/lib/a/ modules/lib/a/objects/"),
            ("Folder", "refs/heads/Fix/ objects/ab/ worktrees/ worktrees/w/logs/ refs/heads/objects/"),
            ("Data", "refs/heads/fix.key refs/heads/config refs/remotes/o/HEAD logs/HEAD ORIG_HEAD"),
            ("Data", "rebase-merge/git-rebase-todo.backup worktrees/w/locked modules/lib/a/refs/x"),
            ("Object", "objects/ab/cdef objects/pack/pack-1.idx modules/lib/a/objects/ab/cd"),
            ("Private", "index.lock index.lock.lock config.lock refs/heads/x.lock objects/ab/tmp_obj_1"),
            ("Private", "objects/maintenance.lock objects/tmp_objdir-1/ab/ packed-refs.new"),
            ("Judged(GitFile)", "."),
            ("Judged(Head)", "HEAD worktrees/w/HEAD modules/lib/a/HEAD modules/lib/a/worktrees/v/HEAD"),
            ("Judged(Config)", "config modules/lib/a/config modules/lib/a/modules/b/config"),
            ("Judged(Config)", "worktrees/w/modules/c/config"),
            ("Judged(Table)", "reftable/0x01-0x01-ab.ref worktrees/w/reftable/a.ref"),
            ("Judged(CommonDir)", "worktrees/w/commondir"),
            ("Template", "hooks/ hooks/README.sample description"),
            ("Refused", "hooks hooks/x.sample/ hooks/a/x.sample hooks/x.sample.lock hooks/x:.sample Hooks/"),
            ("Refused", "description/ description.lock worktrees/w/hooks/ worktrees/w/description"),
            ("Refused", "hooks/x hooks/x.lock commondir config.worktree MERGE_RR remotes/o HEAD/"),
            ("Refused", "objects/info/alternates info/attributes refs/replace/a refs objects worktrees/w"),
            ("Refused", "worktrees/w/config worktrees/w/objects/ worktrees/w/worktrees/v/HEAD"),
            ("Refused", "modules/lib/ modules/lib/HEAD modules/lib/config modules/lib/a/hooks/x"),
            ("Refused", "Config head refs/Replace/a refs/replace./a rebase-merge/Git-Rebase-Todo"),
            ("Refused", "rebase-merge/strategy. rebase-merge/GIT-RE~1 Worktrees/w/HEAD refs/x.LOCK"),
            ("Refused", "refs/.git logs/.GIT/HEAD worktrees/.git/ logs/objects/ logs/commondir lfs/old/config"),
        ];
        for (expected, paths) in table {
            for path in paths.split(' ') {
                assert_eq!(role_at(&top, path), expected, "{path}");
            }
        }
        for other in [".GIT", ".git.", ".g\u{200c}it", ".git:x"] {
            for path in [".", "./", "HEAD", "refs/x"] {
                assert_eq!(role_at(&top.parent().join(other), path), "Refused");
            }
        }
    }
}
