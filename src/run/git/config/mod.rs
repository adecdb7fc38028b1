//! A repository's `config`: what a tree sees of it, and which of its changes land.
//!
//! None of the tree's text lands. Its settings are compared with those that it was shown, and the
//! differences that pass are written into the real file in our own spelling.

mod allowed;
mod edit;
mod includes;
mod secrets;
pub mod text;

use std::collections::{BTreeMap, BTreeSet};

use super::Scene;
use crate::credentials;
use crate::policy::path::components;
use allowed::Judge;
use edit::Change;
use text::{Key, Setting, Text, Value, by_key};

/// A push to a local remote runs its hooks, and a tree can later make that path lead anywhere. So
/// such a remote gets this `pushurl`, which git prints when the push fails. Trees do not see it.
const NO_PUSH: &[u8] = b"/dev/null/a sandboxed command chose this remote, so check where its url \
    leads, then unset its pushurl";
const PUSH_URL: &str = "pushurl";

/// One setting of the view.
struct Shown {
    setting: Setting,
    /// With its credential.
    real: Value,
}

struct View {
    shown: Vec<Shown>,
    /// The keys that an included file sets.
    included: BTreeSet<Key>,
}

/// `None` if the tree may read the real file.
pub fn view(scene: &Scene, real: &[u8]) -> Result<Option<Vec<u8>>, String> {
    let text = match parse_real(real) {
        Ok(text) => text,
        Err(why) if secrets::may_have_header(real) => return Err(why),
        // Git says best what is wrong with it.
        Err(_) => return Ok(credentials::blank(real)),
    };
    let view = View::of(scene, &text)?;
    // A comment can hold a credential too.
    let is_clean = credentials::blank(real).is_none() && !secrets::may_have_header(real);
    if is_clean && view.settings().eq(text.settings()) {
        return Ok(None);
    }
    Ok(Some(text::spell(view.settings(), b"\n")))
}

/// The bytes that take the place of `real`, which is empty for a new file.
pub fn land(scene: &Scene, real: &[u8], written: &[u8]) -> Result<Vec<u8>, String> {
    let view = View::of(scene, &parse_real(real)?)?;
    let written = Text::parse(written).map_err(|why| format!("{why}; use `git config`"))?;
    let (old, new) = (by_key(view.settings()), by_key(written.settings()));
    let judge = Judge::new(scene, view.settings());
    // `git branch -m` and `-c` take along whatever a branch has, as editors add their own keys.
    let mut of_branches = BTreeMap::new();
    let mut unchanged = BTreeMap::new();
    for Shown { setting, real } in &view.shown {
        unchanged.insert((&setting.key, &setting.value), real);
        if setting.key.is_of_branch() {
            of_branches.insert((&setting.key.name, &setting.value), real);
        }
    }

    let mut changes = BTreeMap::new();
    for key in BTreeSet::from_iter(old.keys().chain(new.keys()).copied()) {
        if old.get(key) == new.get(key) {
            continue;
        }
        let rule = judge.rule_for(key)?;
        let mut values = Vec::new();
        for &value in new.get(key).into_iter().flatten() {
            let moved = of_branches.get(&(&key.name, value));
            let moved = moved.filter(|_| key.is_of_branch());
            match unchanged.get(&(key, value)).or(moved) {
                Some(&real) => values.push(real.clone()),
                None => values.push(judge.check(rule, key, value)?),
            }
        }
        let goes_last = view.included.contains(key);
        if goes_last && (values.is_empty() || !has_one_value(key)) {
            return Err(format!(
                "{key} is set in an included file, which only the user can change"
            ));
        }
        if key.is_remote_url() && values.iter().flatten().any(|url| allowed::is_local(url)) {
            changes.extend([no_push(key)]);
        }
        changes.insert(key.clone(), Change { values, goes_last });
    }
    edit::apply(real, &changes)
}

fn no_push(url: &Key) -> (Key, Change) {
    let key = Key {
        section: url.section.clone(),
        name: PUSH_URL.into(),
    };
    let change = Change {
        values: vec![Some(NO_PUSH.into())],
        goes_last: false,
    };
    (key, change)
}

fn parse_real(real: &[u8]) -> Result<Text, String> {
    Text::parse(real).map_err(|why| format!("{why}; the user can mend the file"))
}

/// Whether the last value is the only one that counts.
fn has_one_value(key: &Key) -> bool {
    matches!(&*key.section.kind, "user" | "pull")
}

impl View {
    fn of(scene: &Scene, real: &Text) -> Result<View, String> {
        let file = scene.place.common.join("config");
        // Outside a `.git`, no pattern knows the file, so none can have been lifted.
        let is_lifted = !scene.policy.rules.blanks(&file)
            && components(file.bytes()).any(|name| name == b".git");
        let (settings, included) = includes::inline(scene, &file, real)?;
        let mut seen = BTreeSet::new();
        let mut shown = Vec::new();
        for setting in settings.into_iter().rev() {
            let key = &setting.key;
            if key.name == PUSH_URL && setting.value.as_deref() == Some(NO_PUSH) {
                continue;
            }
            // `git config` refuses to replace a key that one file has twice.
            if has_one_value(key) && included.contains(key) && !seen.insert(key.clone()) {
                continue;
            }
            let real = setting.value.clone();
            let setting = match is_lifted {
                true => Some(setting),
                false => secrets::without_credentials(setting),
            };
            shown.extend(setting.map(|setting| Shown { setting, real }));
        }
        shown.reverse();
        Ok(View { shown, included })
    }

    fn settings(&self) -> impl Iterator<Item = &Setting> {
        self.shown.iter().map(|shown| &shown.setting)
    }
}
