//! Who gets which path. Nothing that a peer sends can take a grant beyond the policy or the
//! user's word.

use std::cell::Cell;
use std::rc::Rc;

use super::grant::Grant;
use super::manager::{Authority, GrantManager, OpenedPath, Opening};
use super::table::{Grants, not_granted};
use crate::config::Policy;
use crate::coordinator::error::Result;
use crate::coordinator::prompts::{
    GrantOptions, Granted, PromptOptions, Prompts, Question, Subject, Verdict,
};
use crate::policy::{AbsPath, Ops};
use crate::util::escape::clipped;
use crate::wire::digest;

/// More than a person can judge in one prompt.
const MAX_ASKED: usize = 16;
const MAX_MESSAGE_BYTES: usize = 500;

/// What a peer asks for.
pub struct AccessRequest {
    pub paths: Vec<String>,
    /// As named, without what they include. `None` asks for whatever is pre-approved, or the
    /// user picks.
    pub ops: Option<Ops>,
    pub message: String,
}

/// What came of an `AccessRequest`.
#[derive(Default)]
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

impl Consent {
    fn add(&mut self, grant: Rc<Grant>) {
        if !self.grants.iter().any(|known| Rc::ptr_eq(known, &grant)) {
            self.grants.push(grant);
        }
    }

    fn approve(&mut self, path: &AbsPath) {
        if !self.approved.contains(path) {
            self.approved.push(path.clone());
        }
    }

    fn refuse(&mut self, paths: &[AbsPath], why: String) {
        self.refused
            .extend(paths.iter().map(|path| (path.clone(), why.clone())));
        self.refusals.push(why);
    }
}

/// A path that the user is asked about.
struct Wish {
    /// As the peer wrote it, which may be through a link.
    written: AbsPath,
    /// Or why a yes cannot grant it, which the peer learns only after that yes.
    opened: Opening,
    /// What it gets, unless the user picks.
    ops: Ops,
    /// What the user may pick from.
    offered: Ops,
}

enum Eligibility {
    /// The policy pre-approves it.
    Free(OpenedPath, Ops),
    /// The user has given it already.
    Served(AbsPath, Rc<Grant>),
    NeedsUser(Wish),
    Refused(String),
}

/// What of `allowed` was asked for; nothing unless one of the named operations is among it.
fn narrowed(allowed: Ops, named: Option<Ops>) -> Ops {
    match named {
        None => allowed,
        Some(named) if allowed.intersects(named) => allowed.intersection(named.implied()),
        Some(_) => Ops::NONE,
    }
}

pub struct Consents {
    pub policy: &'static Policy,
    pub grants: &'static Grants,
    pub manager: &'static GrantManager,
    pub prompts: &'static Prompts,
}

impl Consents {
    /// Grants what needs no asking, and puts the rest to the user as one question.
    pub async fn request(
        &'static self,
        request: &AccessRequest,
        paths: Vec<AbsPath>,
        prompt: &PromptOptions,
    ) -> Result<Consent> {
        let mut consent = Consent::default();
        let mut wanted = Vec::<Wish>::new();
        for path in paths {
            match self.consider(path.clone(), request.ops).await? {
                Eligibility::Free(opened, ops) => {
                    let by = Authority::Policy;
                    self.grant_tree(opened, path, ops, request.ops, by, &mut consent)
                        .await?;
                }
                Eligibility::Served(path, grant) => {
                    consent.add(grant);
                    consent.approve(&path);
                }
                Eligibility::NeedsUser(_) if wanted.len() == MAX_ASKED => {
                    let why = format!("ask the user for at most {MAX_ASKED} paths at once");
                    consent.refuse(&[path], why);
                }
                Eligibility::NeedsUser(new) => {
                    if wanted.iter().all(|known| known.written != new.written) {
                        wanted.push(new);
                    }
                }
                Eligibility::Refused(why) => consent.refuse(&[path], why),
            }
        }
        consent.refusals.truncate(MAX_ASKED);
        if !wanted.is_empty() {
            let question = self.question_for(wanted, &request.message)?;
            question.wait(prompt).await;
            self.collect(question, &mut consent);
        }
        Ok(consent)
    }

    /// Where the peer may only ask, the policy alone decides whether the user is asked. A refusal
    /// or a grant that depended on the disk would tell it what is there.
    async fn consider(&self, written: AbsPath, named: Option<Ops>) -> Result<Eligibility> {
        let real = self.policy.aliases.real(written.clone());
        let mut visited = Vec::new();
        let opening = self.manager.open_noting(real, &mut visited).await;
        let Some(path) = visited.iter().find(|path| self.needs_consent(path)) else {
            return Ok(self.judge(opening?, written, named, false));
        };
        if let Err(outside) = self.grants.check_in_roots(path) {
            return Ok(Eligibility::Refused(outside.message));
        }
        let offered = narrowed(self.policy.askable_at(path), named);
        let ops = offered.intersection(named.map_or(Ops::VIEW, Ops::implied));
        if ops.is_empty() {
            let why = self.explain_nothing_left(path, Ops::NONE);
            return Ok(Eligibility::Refused(why));
        }
        let opening = opening.unwrap_or_else(|error| Err(error.message));
        Ok(match self.judge(opening, written.clone(), named, true) {
            Eligibility::Refused(why) => Eligibility::NeedsUser(Wish {
                written,
                opened: Err(why),
                ops,
                offered,
            }),
            wish => wish,
        })
    }

    fn needs_consent(&self, path: &AbsPath) -> bool {
        let is_served = |grant: &Rc<Grant>| !self.grants.allowed(grant, path).is_empty();
        !self.policy.askable_at(path).is_empty()
            && self.manager.preapproved(path).is_empty()
            && !self.grants.all().iter().any(is_served)
    }

    fn judge(
        &self,
        opening: Opening,
        written: AbsPath,
        named: Option<Ops>,
        must_ask: bool,
    ) -> Eligibility {
        let opened = match opening {
            Ok(opened) => opened,
            Err(why) => return Eligibility::Refused(why),
        };
        let path = opened.path.clone();
        if let Err(outside) = self.grants.check_in_roots(&path) {
            return Eligibility::Refused(outside.message);
        }
        let preapproved = self.manager.preapproved(&path);
        let all = self.grants.all();
        let allowed = all.iter().map(|grant| self.grants.allowed(grant, &path));
        let most = allowed.max_by_key(|ops| ops.count());
        let live = most.filter(|ops| ops.contains(preapproved));
        let free = narrowed(live.unwrap_or(preapproved), named);
        let offered = narrowed(self.policy.askable_at(&path).union(preapproved), named);

        let is_enough =
            !must_ask && !free.is_empty() && (named.is_none() || free.contains(offered));
        let ops = match named {
            _ if is_enough => free,
            Some(_) => offered,
            None => offered.intersection(Ops::VIEW),
        };
        if !opened.opened.exists && !ops.contains(Ops::CREATE) {
            Eligibility::Refused(format!("{path} does not exist"))
        } else if ops.is_empty() {
            Eligibility::Refused(self.explain_nothing_left(&path, preapproved))
        } else if !is_enough {
            Eligibility::NeedsUser(Wish {
                opened: Ok(opened),
                written,
                ops,
                offered,
            })
        } else if !preapproved.contains(ops)
            && let Some(grant) = self.manager.serving(&opened, ops)
        {
            Eligibility::Served(path, grant)
        } else {
            Eligibility::Free(opened, ops.intersection(preapproved))
        }
    }

    fn explain_nothing_left(&self, path: &AbsPath, preapproved: Ops) -> String {
        if self.grants.revocation_of(path).is_some() {
            not_granted(self.grants, path, Ops::READ).message
        } else if self.manager.has_expired(path) {
            format!("the time for which {path} could be granted is over")
        } else {
            format!("the policy allows only {preapproved} on {path}")
        }
    }

    /// The same question as before, if that is open or its answer is still to be collected.
    fn question_for(&'static self, wanted: Vec<Wish>, message: &str) -> Result<Rc<Question>> {
        let (mut paths, mut terms) = (Vec::new(), Vec::new());
        let (mut ops, mut offered) = (Ops::NONE, Ops::NONE);
        for each in &wanted {
            ops = ops.union(each.ops);
            offered = offered.union(each.offered);
            let opened = each.opened.as_ref().ok();
            paths.push(opened.map_or(&each.written, |it| &it.path).clone());
            let identity = opened.map(|it| it.opened.identity);
            terms.push((&each.written, each.ops, each.offered, identity));
        }
        let key = digest(format!("{paths:?}{terms:?}").as_bytes());
        if let Some(earlier) = self.prompts.by_key(key) {
            let granted = earlier.granted().grants;
            let is_live = |(id, _): &(String, String)| self.grants.by_id(id).is_some();
            if granted.is_empty() || granted.iter().any(is_live) {
                return Ok(earlier);
            }
            earlier.use_up();
        }

        let subject = Subject::Consent {
            ops,
            offered,
            message: clipped(message, MAX_MESSAGE_BYTES),
            grant: Cell::new(Some(Box::new(|options| {
                Box::pin(self.grant_wanted(wanted, options))
            }))),
        };
        Ok(self.prompts.ask(key, paths, subject, String::new())?)
    }

    fn collect(&self, question: Rc<Question>, consent: &mut Consent) {
        let Some(verdict) = question.verdict() else {
            consent.pending = Some(question);
            return;
        };
        question.use_up();
        match verdict {
            Verdict::Unanswered => {
                consent.refuse(&question.paths, "the user did not answer in time".into())
            }
            Verdict::Declined => consent.refuse(
                &question.paths,
                format!("the user declined{}", question.reason_given()),
            ),
            Verdict::Approved => {
                let granted = question.granted();
                for (id, _) in &granted.grants {
                    if let Some(grant) = self.grants.by_id(id) {
                        consent.add(grant);
                    }
                }
                for path in &granted.paths {
                    let mut grants = consent.grants.iter();
                    if grants.any(|grant| !self.grants.allowed(grant, path).is_empty()) {
                        consent.approve(path);
                    }
                }
                consent.refusals.extend(granted.problems);
            }
        }
    }

    /// Grants a path, and the pre-approved ones beneath it with as much of `named` as they allow.
    async fn grant_tree(
        &self,
        opened: OpenedPath,
        written: AbsPath,
        ops: Ops,
        named: Option<Ops>,
        authority: Authority,
        consent: &mut Consent,
    ) -> Result<()> {
        let path = opened.path.clone();
        let is_folder = opened.opened.is_folder;
        consent.add(self.manager.grant(opened, ops, authority).await?);
        consent.approve(&path);
        // The grant covers only the link's target, so no worker could resolve the link again.
        let is_above = |grant: &Rc<Grant>| grant.path().strictly_covers(&written);
        if !self.grants.all().iter().any(is_above) {
            self.manager.resolver.add_alias(written, path.clone());
        }
        self.manager.resolver.add_base(&path, is_folder);

        let entries = self.policy.entries.iter();
        for entry in entries.filter(|entry| path.strictly_covers(&entry.path)) {
            let preapproved = self.manager.preapproved(&entry.path);
            let ops = preapproved.intersection(named.map_or(Ops::ALL, Ops::implied));
            if !ops.is_empty()
                && let Ok(opened) = self.manager.open_exactly(&entry.path).await?
            {
                consent.add(self.manager.grant(opened, ops, Authority::Policy).await?);
            }
        }
        Ok(())
    }

    /// The user said yes.
    async fn grant_wanted(&self, wanted: Vec<Wish>, options: GrantOptions) -> Granted {
        let mut consent = Consent::default();
        let mut problems = Vec::new();
        for wish in wanted {
            let ops = options
                .ops
                .map_or(wish.ops, |it| it.intersection(wish.offered));
            let whole = match wish.opened {
                Ok(opened) => opened,
                Err(why) => {
                    problems.extend(options.only.is_empty().then_some(why));
                    continue;
                }
            };
            let mut chosen = Vec::new();
            let parts = options.only.iter();
            for part in parts.filter(|part| whole.path.strictly_covers(part)) {
                match self.manager.open_exactly(part).await {
                    Ok(Ok(opened)) => chosen.push((opened, part.clone())),
                    _ => problems.push(format!("{part} is missing, hidden or a link")),
                }
            }
            if options.only.is_empty() || options.only.contains(&whole.path) {
                chosen.push((whole, wish.written));
            }
            for (opened, written) in chosen.into_iter().filter(|_| !ops.is_empty()) {
                let by = Authority::User(options.lifetime);
                let granted = self.grant_tree(opened, written, ops, Some(ops), by, &mut consent);
                problems.extend(granted.await.err().map(|error| error.message));
            }
        }
        let grants = consent
            .grants
            .iter()
            .map(|grant| (grant.id.clone(), grant.to_string()));
        Granted {
            grants: grants.collect(),
            paths: consent.approved,
            problems,
        }
    }

    /// `grantfs grant`: the user's own word, within what the session was started with.
    pub async fn grant_unasked(
        &self,
        written: AbsPath,
        options: &GrantOptions,
    ) -> Result<String, String> {
        let real = self.policy.aliases.real(written.clone());
        let opening = self.manager.open_path(real).await;
        let opened = opening.map_err(|error| error.message)??;
        let path = &opened.path;
        let offered = self.policy.ceiling_at(path);
        let usual = self.policy.entry_for(path).map(|(_, entry)| entry.approved);
        let ops = options
            .ops
            .or(usual.filter(|ops| !ops.is_empty()))
            .unwrap_or(offered.intersection(Ops::VIEW));
        if !offered.contains(ops) || ops.is_empty() {
            let way = "restart it to allow more";
            return Err(format!(
                "the session was started with at most {offered} on {path}; {way}"
            ));
        }
        if !opened.opened.exists && !ops.contains(Ops::CREATE) {
            return Err(format!("{path} does not exist"));
        }
        let mut consent = Consent::default();
        let by = Authority::User(options.lifetime);
        let granted = self.grant_tree(opened, written, ops, options.ops, by, &mut consent);
        granted.await.map_err(|error| error.message)?;
        let lines: Vec<_> = consent.grants.iter().map(ToString::to_string).collect();
        Ok(lines.join("\n"))
    }
}
