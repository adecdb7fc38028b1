//! Who gets which path. Nothing that a peer sends can take a grant beyond the policy or the user's word.

use std::cell::RefCell;
use std::rc::Rc;

use futures_util::future::try_join_all;

use super::held::{Authority, Held};
use super::{Dialect, Grant, Need};
use crate::coordinator::prompts::{Asking, GrantOptions, Question, Subject, Verdict};
use crate::coordinator::{Code, Result, Session};
use crate::policy::{AbsPath, FileKind, Ops};
use crate::util::escape::clipped;
use crate::wire::digest;

const MAX_PATHS: usize = 1024;
/// More than a person can judge in one prompt.
const MAX_ASKED: usize = 16;
const MESSAGE_BYTES: usize = 500;

/// What a peer asks for.
pub struct AccessRequest {
    pub paths: Vec<String>,
    /// As named, without what they include. `None` asks for whatever is pre-approved, or the user picks.
    pub ops: Option<Ops>,
    pub message: String,
}

#[derive(Clone, Default)]
pub struct Consent {
    pub approved: Vec<AbsPath>,
    pub grants: Vec<Rc<Grant>>,
    /// The question that the user has not answered yet.
    pub pending: Option<Rc<Question>>,
    /// Why each of the other paths was left out.
    pub refusals: Vec<String>,
    /// For the log, which names every one of them.
    pub refused: Vec<(AbsPath, String)>,
}

/// A path that waits for the user.
pub struct Wanted {
    held: Held,
    written: AbsPath,
    /// What a plain yes grants.
    pub ops: Ops,
    /// What the user may pick.
    most: Ops,
}

/// What of `allowed` was asked for; nothing unless one of the named operations is among it.
fn narrowed(allowed: Ops, wanted: Option<Ops>) -> Ops {
    match wanted {
        None => allowed,
        Some(named) if allowed.has_any(named) => allowed.within(named.implied()),
        Some(_) => Ops::NONE,
    }
}

impl GrantOptions {
    pub(in crate::coordinator) fn check_against(&self, wanted: &[Wanted]) -> Result<(), String> {
        if let Some(stray) = self
            .only
            .iter()
            .find(|path| !wanted.iter().any(|each| each.held.path.covers(path)))
        {
            return Err(format!(
                "{stray} was not asked for; --only takes a requested path, or one beneath it"
            ));
        }
        let most = wanted
            .iter()
            .fold(Ops::NONE, |all, each| all.with(each.most));
        match self.ops {
            Some(ops) if !most.has(ops) => Err(format!("--ops can only choose from {most}")),
            _ => Ok(()),
        }
    }
}

impl Session {
    pub(in crate::coordinator) async fn consent(
        &'static self,
        wish: &AccessRequest,
        written: Vec<AbsPath>,
        asking: &Asking,
    ) -> Result<Consent> {
        let (mut consent, mut wanted) = (Consent::default(), Vec::<Wanted>::new());
        for path in written {
            match self.consider(path.clone(), wish.ops, &mut consent).await? {
                Ok(Some(_)) if wanted.len() == MAX_ASKED => consent.refuse(
                    &[path],
                    format!("ask the user for at most {MAX_ASKED} paths at once"),
                ),
                Ok(more) => {
                    wanted.extend(more.filter(|more| {
                        wanted.iter().all(|known| known.held.path != more.held.path)
                    }))
                }
                Err(why) => consent.refuse(&[path], why),
            }
        }
        consent.refusals.truncate(MAX_ASKED);
        if wanted.is_empty() {
            return Ok(consent);
        }
        let paths: Vec<_> = wanted.iter().map(|each| each.held.path.clone()).collect();
        let identities: Vec<_> = wanted
            .iter()
            .map(|each| (each.ops, each.most, each.held.opened.identity))
            .collect();
        let key = digest(format!("{paths:?}{identities:?}").as_bytes());
        let subject = Subject::Consent {
            wanted: RefCell::new(wanted),
            message: clipped(&wish.message, MESSAGE_BYTES),
        };
        let question = self.question(key, paths, subject)?;
        asking.wait(&question).await;
        match question.take_verdict() {
            None => consent.pending = Some(question),
            Some(Verdict::Declined) if question.has_lapsed() => {
                consent.refuse(&question.paths, "the user did not answer in time".into())
            }
            Some(Verdict::Declined) => consent.refuse(&question.paths, "the user declined".into()),
            Some(Verdict::Approved) => {
                let granted = question.granted.borrow();
                for grant in granted
                    .grants
                    .iter()
                    .filter(|grant| grant.ended().is_none())
                {
                    consent.add(Rc::clone(grant));
                }
                for path in &granted.approved {
                    if consent
                        .grants
                        .iter()
                        .any(|grant| !self.grants.effective(grant, path).is_empty())
                    {
                        consent.approve(path);
                    }
                }
                consent.refusals.extend_from_slice(&granted.refusals);
            }
        }
        Ok(consent)
    }

    /// The requested paths, made absolute. A relative one is read against the policy's paths.
    pub(in crate::coordinator) fn requested_paths(
        &self,
        wish: &AccessRequest,
        dialect: Dialect,
    ) -> Result<Vec<AbsPath>> {
        if wish.paths.len() > MAX_PATHS {
            return Err(
                Code::InvalidParams.because(format!("ask for at most {MAX_PATHS} paths at once"))
            );
        }
        let bases: Vec<_> = self
            .policy
            .entries
            .iter()
            .map(|entry| (entry.path.clone(), entry.is_folder))
            .collect();
        let absolute = |raw_path: &String| match self.grants.as_written(raw_path, dialect, &bases) {
            Err(error) if error.code == Code::Denied => None,
            other => Some(other.map_err(|error| error.with("path", clipped(raw_path, 4096)))),
        };
        wish.paths.iter().filter_map(absolute).collect()
    }

    /// Grants what needs no asking. Returns what does, or why the path is left out.
    async fn consider(
        &'static self,
        written: AbsPath,
        named: Option<Ops>,
        consent: &mut Consent,
    ) -> Result<Result<Option<Wanted>, String>> {
        let held = match self.hold(self.policy.aliases.real(written.clone())).await? {
            Ok(held) => held,
            Err(why) => return Ok(Err(why)),
        };
        let path = held.path.clone();
        let preapproved = self.grants.preapproved(&path);
        let live = self
            .grants
            .all()
            .iter()
            .map(|grant| self.grants.effective(grant, &path))
            .max_by_key(|ops| ops.count());
        let free = narrowed(
            live.filter(|live| live.has(preapproved))
                .unwrap_or(preapproved),
            named,
        );
        let most = narrowed(self.policy.askable_at(&path).with(preapproved), named);

        let is_enough = !free.is_empty() && (named.is_none() || free.has(most));
        let ops = if is_enough {
            free
        } else {
            named.map_or(Ops::VIEW.within(most), |_| most)
        };
        if !held.opened.exists && !ops.has(Ops::CREATE) {
            return Ok(Err(format!("{path} does not exist")));
        }
        if ops.is_empty() {
            return Ok(Err(match self.grants.revocation_of(&path) {
                Some(_) => {
                    self.grants
                        .explain_refusal(&path, Need::of(Ops::READ, FileKind::Unknown))
                        .message
                }
                None if self.grants.has_expired(&path) => {
                    format!("the time for which {path} could be granted is over")
                }
                None => format!("the policy allows only {preapproved} on {path}"),
            }));
        }
        if !is_enough {
            return Ok(Ok(Some(Wanted {
                held,
                written,
                ops,
                most,
            })));
        }
        match self.serving(&held, ops) {
            Some(grant) if !preapproved.has(ops) => {
                consent.add(grant);
                consent.approve(&path);
            }
            _ => {
                self.grant_tree(
                    held,
                    written,
                    ops.within(preapproved),
                    named,
                    Authority::Policy,
                    consent,
                )
                .await?
            }
        }
        Ok(Ok(None))
    }

    /// Grants a path, and the pre-approved ones beneath it.
    async fn grant_tree(
        &'static self,
        held: Held,
        written: AbsPath,
        ops: Ops,
        named: Option<Ops>,
        authority: Authority,
        consent: &mut Consent,
    ) -> Result<()> {
        let (path, is_folder) = (held.path.clone(), held.opened.is_folder);
        consent.add(self.grant(held, ops, authority).await?);
        consent.approve(&path);
        // The grant covers only the link's target, so no worker could resolve the link again.
        if !self
            .grants
            .all()
            .iter()
            .any(|grant| grant.path.strictly_covers(&written))
        {
            self.grants.aliases.borrow_mut().add(written, path.clone());
        }
        self.grants.remember_approved(&path, is_folder);

        for entry in self
            .policy
            .entries
            .iter()
            .filter(|entry| path.strictly_covers(&entry.path))
        {
            let ops = self
                .grants
                .preapproved(&entry.path)
                .within(named.map_or(Ops::ALL, Ops::implied));
            if !ops.is_empty()
                && let Ok(held) = self.hold(entry.path.clone()).await?
                && held.path == entry.path
            {
                consent.add(self.grant(held, ops, Authority::Policy).await?);
            }
        }
        Ok(())
    }

    /// Grants all that the policy pre-approves, without being asked.
    pub async fn grant_policy(&'static self) -> Result<()> {
        let approved = || {
            self.policy
                .entries
                .iter()
                .filter(|entry| !entry.approved.is_empty())
        };
        // The workers seal themselves side by side. The spawner answers in turn, so the grants keep their order.
        try_join_all(approved().map(|entry| self.grant_entry(entry))).await?;
        approved().for_each(|entry| self.grants.remember_approved(&entry.path, entry.is_folder));
        Ok(())
    }

    async fn grant_entry(&'static self, entry: &crate::policy::Entry) -> Result<()> {
        match self.hold(entry.path.clone()).await? {
            Ok(held) if held.path == entry.path => {
                drop(self.grant(held, entry.approved, Authority::Policy).await?)
            }
            Ok(_) => tracing::warn!("skipping {}: it has become a link", entry.path),
            Err(why) => tracing::warn!("skipping {why}"),
        }
        Ok(())
    }

    /// The user said yes. Returns the grants, and why any path could not be granted after all.
    pub(in crate::coordinator) async fn grant_wanted(
        &'static self,
        wanted: Vec<Wanted>,
        terms: &GrantOptions,
    ) -> (Consent, Vec<String>) {
        let (mut consent, mut problems) = (Consent::default(), Vec::new());
        for Wanted {
            held,
            written,
            ops,
            most,
        } in wanted
        {
            let (ops, authority) = (
                terms.ops.map_or(ops, |picked| picked.within(most)),
                Authority::User(terms.lifetime),
            );
            let mut chosen = Vec::new();
            for part in terms
                .only
                .iter()
                .filter(|part| held.path.strictly_covers(part))
            {
                match self.hold(part.clone()).await {
                    Ok(Ok(part_held)) if part_held.path == *part => {
                        chosen.push((part_held, part.clone()))
                    }
                    _ => problems.push(format!("{part} is missing, hidden or a link")),
                }
            }
            if terms.only.is_empty() || terms.only.contains(&held.path) {
                chosen.push((held, written));
            }
            for (held, written) in chosen.into_iter().filter(|_| !ops.is_empty()) {
                let granted = self
                    .grant_tree(held, written, ops, Some(ops), authority, &mut consent)
                    .await;
                problems.extend(granted.err().map(|error| error.message));
            }
        }
        (consent, problems)
    }

    /// `grantfs grant`: the user's own word, within what the session was started with.
    pub(in crate::coordinator) async fn grant_unasked(
        &'static self,
        path: AbsPath,
        terms: &GrantOptions,
    ) -> Result<String, String> {
        let held = self
            .hold(self.policy.aliases.real(path.clone()))
            .await
            .map_err(|error| error.message)??;
        let most = self.policy.ceiling_at(&held.path);
        let usual = self
            .policy
            .entry_for(&held.path)
            .map(|(_, entry)| entry.approved)
            .filter(|ops| !ops.is_empty());
        let ops = terms.ops.or(usual).unwrap_or(Ops::VIEW.within(most));
        if !most.has(ops) || ops.is_empty() {
            return Err(format!(
                "the session was started with at most {most} on {}; restart it to allow more",
                held.path
            ));
        }
        if !held.opened.exists && !ops.has(Ops::CREATE) {
            return Err(format!("{} does not exist", held.path));
        }
        let mut consent = Consent::default();
        let granted = self
            .grant_tree(
                held,
                path,
                ops,
                terms.ops,
                Authority::User(terms.lifetime),
                &mut consent,
            )
            .await;
        granted.map_err(|error| error.message)?;
        Ok(consent
            .grants
            .iter()
            .map(|grant| grant.to_string())
            .collect::<Vec<_>>()
            .join("\n"))
    }
}

impl Consent {
    fn add(&mut self, grant: Rc<Grant>) {
        if !self.grants.iter().any(|known| Rc::ptr_eq(known, &grant)) {
            self.grants.push(grant);
        }
    }

    fn refuse(&mut self, paths: &[AbsPath], why: String) {
        self.refused
            .extend(paths.iter().map(|path| (path.clone(), why.clone())));
        self.refusals.push(why);
    }

    fn approve(&mut self, path: &AbsPath) {
        if !self.approved.contains(path) {
            self.approved.push(path.clone());
        }
    }
}
