//! A client's roots, which never grant anything. Those under a `--root` are put to the user, and
//! with `--confine-roots` they narrow the policy.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::SetOnce;

use super::params::Params;
use crate::coordinator::grants::{AccessRequest, RelativePaths};
use crate::coordinator::{Code, Error, Request, RequestOptions, Result, Session, ops};
use crate::mcp::dialog::{Capabilities, Dialogs};
use crate::mcp::era;
use crate::mcp::jsonrpc::{self, Id, member, parse_small};
use crate::policy::{AbsPath, Ops};

/// Names our request among a 2026-era result's `inputRequests`.
const INPUT_KEY: &str = "grantfs/roots";
const MAX_LIST_BYTES: usize = 1 << 20;
const MAX_ASKED_ROOTS: usize = 16;
const MAX_CONFINING_ROOTS: usize = 256;

/// The result of `roots/list`.
#[derive(Deserialize, PartialEq)]
struct RootList {
    roots: Vec<Root>,
}

#[derive(Deserialize, PartialEq)]
struct Root {
    uri: String,
}

/// Our `roots/list` request, and what becomes of its answer.
pub(super) struct Roots {
    session: &'static Session,
    dialogs: Rc<Dialogs>,
    /// The id of our latest request, until its answer has taken effect.
    asked: RefCell<Option<Id>>,
    /// There while requests must wait for the list, and set when it is in force.
    awaited: RefCell<Option<Rc<SetOnce<()>>>>,
    is_confined: Cell<bool>,
    /// The list in force, if it came with a 2026-era call.
    carried: RefCell<Option<RootList>>,
}

impl Roots {
    pub fn new(session: &'static Session, dialogs: Rc<Dialogs>) -> Rc<Roots> {
        Rc::new(Roots {
            session,
            dialogs,
            asked: RefCell::default(),
            awaited: RefCell::default(),
            is_confined: Cell::new(false),
            carried: RefCell::default(),
        })
    }

    /// A gateway has no way to ask its clients.
    fn confines(&self) -> bool {
        let settings = &self.session.policy.settings;
        settings.confine_roots && !settings.is_guest
    }

    /// Holds requests back, if a list is to come that may narrow them.
    pub fn expect(&self) {
        if self.dialogs.capabilities.get().roots && self.confines() {
            self.awaited.borrow_mut().get_or_insert_default();
        }
    }

    pub fn ask(&self) {
        self.expect();
        let matters = self.confines() || self.session.policy.has_roots();
        if self.dialogs.capabilities.get().roots && matters {
            let id = Id::own();
            let request = jsonrpc::request(&id, "roots/list", &"{}");
            self.dialogs.host.send(request);
            self.asked.replace(Some(id));
        }
    }

    /// Returns once the latest list is in force.
    pub async fn wait(&self, request: &Request) -> Result<()> {
        let Some(awaited) = self.awaited.borrow().clone() else {
            return Ok(());
        };
        // The client has not sent `notifications/initialized`.
        if self.asked.borrow().is_none() {
            self.ask();
        }
        let timeout = self.session.policy.limits.operation_time;
        tokio::select! {
            biased;
            () = awaited.wait() => return Ok(()),
            () = request.cancellation.cancelled() => return Err(Error::cancelled()),
            () = self.session.prompts.hung_up.cancelled() => {}
            () = tokio::time::sleep(timeout) => {}
        }
        Err(Code::Timeout.because(
            "the client has not answered roots/list, so nothing was done; the user can start \
             grantfs without --confine-roots",
        ))
    }

    /// Returns whether the response was to our request.
    pub fn take_response(self: &Rc<Self>, id: &Id, outcome: Result<&RawValue, &RawValue>) -> bool {
        if self.asked.borrow().as_ref() != Some(id) {
            return false;
        }
        let list = outcome
            .ok()
            .and_then(|raw| parse_small(raw, MAX_LIST_BYTES));
        let (roots, id) = (Rc::clone(self), id.clone());
        tokio::task::spawn_local(async move { roots.apply(id, list).await });
        true
    }

    /// Whether a 2026-era request is from a client whose roots must narrow it.
    fn applies_to(&self, params: &Params) -> bool {
        let declared = params.meta.as_ref().and_then(|meta| meta.capabilities);
        self.confines() && Capabilities::read(declared).roots
    }

    /// Whether a 2026-era request would be served before any roots of its client are known.
    pub fn are_missing(&self, params: &Params) -> bool {
        self.applies_to(params) && !self.is_confined.get() && self.carried.borrow().is_none()
    }

    /// Puts the list that a 2026-era call carries in force, or returns the result that asks for it.
    /// That era has no notice of a change, so each call is asked.
    pub async fn take_or_ask(&self, params: &Params<'_>) -> Option<Value> {
        if !self.applies_to(params) {
            return None;
        }
        let responses = params.input_responses;
        let Some(answer) = responses.and_then(|all| member(all, &[INPUT_KEY])) else {
            // A call that returns from a dialog brought its list in the round before.
            let state = params.request_state.as_ref();
            let question = state.and_then(|state| self.session.prompts.by_token(state));
            if question.is_some() && !self.are_missing(params) {
                return None;
            }
            return Some(json!({
                "resultType": "input_required",
                "inputRequests": {INPUT_KEY: {"method": "roots/list", "params": {}}},
                "_meta": era::result_meta(),
            }));
        };
        let list = parse_small(answer, MAX_LIST_BYTES);
        if list.is_none() || list != *self.carried.borrow() {
            let paths = self.resolve(list.as_ref()).await;
            self.narrow(list.as_ref(), &paths);
            self.carried.replace(list);
        }
        None
    }

    async fn resolve(&self, list: Option<&RootList>) -> Vec<AbsPath> {
        let mut paths = Vec::new();
        if let Some(list) = list.filter(|_| self.confines()) {
            let listed = list.roots.iter().take(MAX_CONFINING_ROOTS);
            paths.extend(listed.filter_map(|root| self.locate(&root.uri)));
        }
        self.session.manager.resolve_roots(paths).await
    }

    fn narrow(&self, list: Option<&RootList>, paths: &[AbsPath]) {
        // As in the official server, a client that has never had a usable root keeps the policy.
        let narrows = self.is_confined.get() || !paths.is_empty() || list.is_none();
        if self.confines() && narrows {
            self.is_confined.set(true);
            self.session.manager.confine(paths);
        }
    }

    async fn apply(&self, id: Id, list: Option<RootList>) {
        let paths = self.resolve(list.as_ref()).await;
        // The list has changed again meanwhile.
        if self.asked.borrow().as_ref() != Some(&id) {
            return;
        }
        self.asked.take();
        self.carried.take();
        self.narrow(list.as_ref(), &paths);
        if let Some(awaited) = self.awaited.take() {
            let _ = awaited.set(());
        }
        if let Some(list) = list {
            self.request_access(list);
        }
    }

    /// A root that is not understood would confine nothing, so it may also be a plain path, or
    /// `file:/path` as Java writes it.
    fn locate(&self, uri: &str) -> Option<AbsPath> {
        let path = match uri.split_at_checked(5) {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("file:") => {
                format!("file://{}", rest.strip_prefix("//").unwrap_or(rest))
            }
            _ if uri.starts_with('/') => uri.into(),
            _ => return None,
        };
        let resolver = &self.session.resolver;
        resolver.locate(&path, RelativePaths::InFirstFolder).ok()
    }

    /// Whether the user may be asked for it, and it is not granted yet.
    fn is_new(&self, uri: &str) -> bool {
        let session = self.session;
        let Some(path) = self.locate(uri) else {
            return false;
        };
        !session.policy.askable_at(&path).is_empty()
            && !session.grants.all().iter().any(|grant| grant.covers(&path))
    }

    fn request_access(&self, list: RootList) {
        let uris = list.roots.into_iter().map(|root| root.uri);
        let paths: Vec<_> = uris
            .filter(|uri| self.is_new(uri))
            .take(MAX_ASKED_ROOTS)
            .collect();
        if paths.is_empty() {
            return;
        }
        let wanted = AccessRequest {
            paths,
            ops: Some(Ops::ALL),
            message: "The host lists this as a workspace root".into(),
        };
        let mut options = RequestOptions::default();
        options.prompt.dialog = Some(self.dialogs.clone());
        let request = Request::new(self.session, "roots/list", options);
        tokio::task::spawn_local(async move {
            let ask = async || ops::consent(&request, &wanted, false).await;
            let _ = request.run(ask).await;
        });
    }
}
