//! Judges git's small files by what they hold. Only the plain forms that git writes pass, so git
//! cannot read one differently.

use super::names::Judged;
use super::{Place, Scene};
use crate::policy::AbsPath;
use crate::policy::path::components;
use crate::run::handle::{describe, open_real};
use crate::util::escape::clipped;
use crate::wire::Kind;

pub const COMMON_DIR: &[u8] = b"../..\n";
pub const OPEN_HOOKS: &str = "by core.hooksPath, the user's git would run hooks from a folder of \
    the new work tree that is not protected; ask the user to run this command";
const MAX_QUOTED_BYTES: usize = 80;

/// All of a to-do list's but `exec`.
#[rustfmt::skip]
const VERBS: &[&str] = &[
    "pick", "p", "revert", "edit", "e", "reword", "r", "fixup", "f", "squash", "s", "break", "b",
    "label", "l", "reset", "t", "merge", "m", "update-ref", "u", "noop", "drop", "d",
];

/// For any other, git runs the program `git-merge-NAME`.
const STRATEGIES: &[&str] = &["ort", "recursive", "resolve", "octopus", "ours", "subtree"];

/// Some strategies pass the rest on to other git commands. A final `=` stands for any value.
#[rustfmt::skip]
const STRATEGY_OPTIONS: &[&str] = &[
    "ours", "theirs", "patience", "histogram", "diff-algorithm=", "renormalize", "no-renormalize",
    "ignore-space-change", "ignore-all-space", "ignore-space-at-eol", "ignore-cr-at-eol",
    "no-renames", "find-renames", "find-renames=", "rename-threshold=", "subtree", "subtree=",
];

/// The keys of `sequencer/opts`, besides the strategy's.
#[rustfmt::skip]
const SEQUENCER_KEYS: &[&str] = &[
    "no-commit", "edit", "allow-empty", "allow-empty-message", "drop-redundant-commits",
    "keep-redundant-commits", "signoff", "record-origin", "allow-ff", "mainline", "allow-rerere-auto",
    "default-msg-cleanup",
];

/// What `git am` may pass to `git apply`, besides `-pN` and `-CN`. Others write outside the work tree.
#[rustfmt::skip]
const APPLY_OPTIONS: &[&str] = &[
    "--whitespace=", "--ignore-whitespace", "--ignore-space-change", "--directory=", "--exclude=",
    "--include=", "--quiet", "-q",
];

/// Not for the index, and a config passes only if it is empty.
/// The error says what to do instead.
pub fn check(scene: &Scene, file: Judged, written: &[u8]) -> Result<(), String> {
    match file {
        Judged::GitFile => git_folder_in(scene, written).map(drop),
        Judged::GitDir => check_work_tree(scene, written),
        _ => check_text(file, &String::from_utf8_lossy(written)),
    }
}

fn check_text(file: Judged, text: &str) -> Result<(), String> {
    let line = text.trim_end_matches(['\r', '\n']);
    match file {
        _ if text.contains('\0') => Err("it must be text; use a git command".into()),
        Judged::Head if is_head(line) => Ok(()),
        Judged::Head => Err("it must name a branch or a commit; use `git switch`".into()),
        Judged::CommonDir if line == "../.." => Ok(()),
        Judged::CommonDir => Err("it must be `../..`; use `git worktree add`".into()),
        Judged::Config if text.is_empty() => Ok(()),
        Judged::Todo => text.lines().try_for_each(check_step),
        Judged::Strategy => check_strategy(line),
        Judged::StrategyOptions => words(text).try_for_each(check_strategy_option),
        Judged::ApplyOptions => words(text).try_for_each(check_apply_option),
        Judged::Options => text.lines().try_for_each(check_setting),
        _ => Err("it cannot be written in place; use a git command".into()),
    }
}

fn is_head(line: &str) -> bool {
    let Some(name) = line.strip_prefix("ref: refs/") else {
        return matches!(line.len(), 40 | 64) && line.bytes().all(|it| it.is_ascii_hexdigit());
    };
    let is_odd = |c: char| c.is_ascii_control() || c == ' ';
    !name.is_empty() && !name.contains("..") && !name.contains(is_odd)
}

fn check_step(line: &str) -> Result<(), String> {
    let mut words = line.trim_start_matches('\u{feff}').split_ascii_whitespace();
    let verb = words.next().unwrap_or_default();
    // The user chooses what starts a comment. To git, any other such line is an error.
    if VERBS.contains(&verb) || !verb.starts_with(|c: char| c.is_ascii_alphabetic()) {
        return Ok(());
    }
    if matches!(verb, "exec" | "x") {
        return Err(
            "the user's `git rebase --continue` would run an `exec` line outside the \
            sandbox; use `break` or `edit`, and run the command yourself. If the rebase did not \
            start, clear it with `git rebase --abort`"
                .into(),
        );
    }
    Err(unknown("step", verb))
}

fn check_strategy(name: &str) -> Result<(), String> {
    if name.is_empty() || STRATEGIES.contains(&name) {
        return Ok(());
    }
    Err(unknown("merge strategy", name))
}

/// Without the quotes that git puts around each.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let quoted = text.split_ascii_whitespace();
    quoted.map(|word| word.trim_matches(['\'', '"']))
}

fn check_option(known: &[&str], option: &str) -> Result<(), String> {
    let name = option.split_inclusive('=').next().unwrap_or_default();
    if known.contains(&name) && !option.contains(['\'', '"', '\\', ' ', '\t']) {
        return Ok(());
    }
    Err(unknown("option", option))
}

fn check_strategy_option(option: &str) -> Result<(), String> {
    let name = option.strip_prefix("--").unwrap_or(option);
    check_option(STRATEGY_OPTIONS, name)
}

fn check_apply_option(option: &str) -> Result<(), String> {
    match option.as_bytes() {
        [b'-', b'p' | b'C', number @ ..] if number.iter().all(u8::is_ascii_digit) => Ok(()),
        _ => check_option(APPLY_OPTIONS, option),
    }
}

fn check_setting(line: &str) -> Result<(), String> {
    let line = line.trim_ascii();
    let is_word = |value: &str| value.bytes().all(|it| it.is_ascii_alphanumeric());
    match line.split_once(" = ") {
        None if matches!(line, "" | "[options]") => Ok(()),
        Some(("strategy", name)) => check_strategy(name),
        Some(("strategy-option", option)) => check_strategy_option(option),
        Some((key, value)) if SEQUENCER_KEYS.contains(&key) && is_word(value) => Ok(()),
        _ => Err(unknown("option", line)),
    }
}

fn unknown(what: &str, word: &str) -> String {
    format!(
        "the {what} `{}` is not known to be harmless when the user's git goes on; leave it out, or \
         ask the user to run this command",
        clipped(word, MAX_QUOTED_BYTES)
    )
}

/// Where a file's one line leads from `folder`. After a name, `..` could pass through a link.
fn path_in(line: &[u8], folder: &AbsPath) -> Option<AbsPath> {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    let mut downwards = components(line).skip_while(|name| *name == b"..");
    let is_plain = !line.iter().any(u8::is_ascii_control) && downwards.all(|name| name != b"..");
    is_plain.then(|| folder.join(line))
}

/// With no link on the way.
fn is_granted_folder(scene: &Scene, path: &AbsPath) -> bool {
    let found = open_real(path).and_then(describe);
    (scene.is_writable)(path) && found.is_ok_and(|meta| meta.kind == Kind::Folder)
}

/// Where a `.git` file leads.
pub fn git_folder_in(scene: &Scene, written: &[u8]) -> Result<Place, String> {
    let line = written.strip_prefix(b"gitdir: ");
    let path = line.and_then(|line| path_in(line, &scene.place.folder.parent()));
    let place = path.and_then(|path| Place::of(scene.policy, &path));
    match place {
        Some(place) if place.name.is_empty() && is_granted_folder(scene, &place.folder) => {
            match opens_hooks(scene, &place) {
                true => Err(OPEN_HOOKS.into()),
                false => Ok(place),
            }
        }
        _ => Err(
            "it must lead to a granted repository's git folder; delete it, and use \
            `git worktree add` or plain `git init`"
                .into(),
        ),
    }
}

/// Whether the tree could write a hook for the folder that gets the scene's `.git`. A relative
/// `core.hooksPath` names another folder in each work tree, and the background walk comes too late.
pub fn opens_hooks(scene: &Scene, repository: &Place) -> bool {
    let configs = [
        repository.common.as_path().join("config"),
        repository.folder.as_path().join("config.worktree"),
    ];
    let work_tree = scene.place.folder.parent();
    let folders = scene.policy.repositories.hook_folders(&configs);
    let mut relative = folders.iter().filter(|folder| folder.is_relative());
    relative.any(|folder| {
        let hook = AbsPath::from_path(&work_tree.as_path().join(folder).join("pre-commit"));
        (scene.is_writable)(&hook) && !(scene.is_guarded)(&hook)
    })
}

fn check_work_tree(scene: &Scene, written: &[u8]) -> Result<(), String> {
    match path_in(written, &scene.place.folder) {
        Some(path) if path.name() == b".git" && is_granted_folder(scene, &path.parent()) => Ok(()),
        _ => {
            Err("a worktree must lie in a folder that is granted for writing; add it there".into())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Judged::*;
    use super::*;

    #[test]
    fn only_what_runs_nothing_passes() {
        #[rustfmt::skip]
        let table = [
            (Head,            "ref: refs/heads/fix/é\n",                             true),
            (Head,            "ref: refs/heads/.invalid\r\n",                        true),
            (Head,            "0123456789012345678901234567890123456789\n",          true),
            (Head,            "",                                                    false),
            (Head,            "0123456\n",                                           false),
            (Head,            "ref: main\n",                                         false),
            (Head,            "ref: refs/../config\n",                               false),
            (CommonDir,       "../..\n",                                             true),
            (CommonDir,       "../../x\n",                                           false),
            (Todo,            "pick 1 exec\r\n\n# x, exec\n; exec\nbreak\r\n",       true),
            (Todo,            "pick 1\n \texec true\n",                              false),
            (Todo,            "\rx\ttrue",                                           false),
            (Todo,            "\u{feff}exec true",                                   false),
            (Todo,            "execute true",                                        false),
            (Strategy,        "ort\n",                                               true),
            (Strategy,        "ort\n/../x",                                          false),
            (StrategyOptions, "\"ours\" \"find-renames=50\"\n",                      true),
            (StrategyOptions, " --theirs",                                           true),
            (StrategyOptions, "\"index-output=/x\"",                                 false),
            (ApplyOptions,    " '-p2' '--whitespace=fix'\n",                         true),
            (ApplyOptions,    " '--directory=a' '--unsafe-paths'",                   false),
            (Options,         "[options]\n\tmainline = 1\n\tstrategy = ort\n",       true),
            (Options,         "[options]\n\tstrategy = x\n",                         false),
            (Options,         "[options] strategy = x\n",                            false),
            (Options,         "[options]\n\tstrategy-option = subtree=a --x\n",      false),
            (Options,         "[include]\n",                                         false),
        ];
        for (file, text, passes) in table {
            assert_eq!(check_text(file, text).is_ok(), passes, "{file:?} {text:?}");
        }
    }
}
