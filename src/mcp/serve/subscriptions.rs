//! Subscriptions to resources, each of which is a watch. The handshake era makes them one by one;
//! in 2026 a `subscriptions/listen` request stays open as the stream of several.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use serde_json::json;
use tokio::sync::Mutex;

use super::connection::Connection;
use super::resources::{failure, path_of};
use super::respond::Responder;
use crate::coordinator::{Request, RequestOptions, Result, ops};
use crate::mcp::era::{Era, SUBSCRIPTION_KEY};
use crate::mcp::jsonrpc::{self, Id, RpcError};
use crate::wire::EventKind;

struct Subscription {
    uri: String,
    /// The id of its `subscriptions/listen`.
    stream: Option<Id>,
}

pub(super) struct Subscriptions {
    host: Rc<Connection>,
    by_watch: RefCell<BTreeMap<String, Subscription>>,
    /// The streams that have been acknowledged. Nothing may be sent on one before that.
    streams: RefCell<BTreeSet<Id>>,
    /// Keeps an unsubscribe behind the subscribe that was sent before it.
    turn: Mutex<()>,
}

/// The `_meta` member of a message on `stream`.
fn meta(stream: &Id) -> String {
    format!(r#""_meta":{{"{SUBSCRIPTION_KEY}":{}}}"#, stream.json())
}

impl Subscriptions {
    pub fn new(host: Rc<Connection>) -> Rc<Subscriptions> {
        Rc::new(Subscriptions {
            host,
            by_watch: RefCell::default(),
            streams: RefCell::default(),
            turn: Mutex::default(),
        })
    }

    fn request(&self, method: &'static str) -> Request {
        Request::new(self.host.session, method, RequestOptions::default())
    }

    fn has(&self, chosen: impl Fn(&Subscription) -> bool) -> bool {
        self.by_watch.borrow().values().any(chosen)
    }

    async fn add(&self, request: &Request, uri: &str, stream: Option<&Id>) -> Result<()> {
        self.host.roots.wait(request).await?;
        if self.has(|known| known.uri == uri && known.stream.as_ref() == stream) {
            return Ok(());
        }
        let kinds = vec![EventKind::Modified, EventKind::Created, EventKind::Deleted];
        let watch = ops::watch(request, path_of(uri)?, false, kinds).await?;
        let subscription = Subscription {
            uri: uri.into(),
            stream: stream.cloned(),
        };
        self.by_watch.borrow_mut().insert(watch, subscription);
        Ok(())
    }

    fn remove(&self, chosen: impl Fn(&Subscription) -> bool) {
        let mut by_watch = self.by_watch.borrow_mut();
        let removed = BTreeMap::from_iter(by_watch.extract_if(.., |_, known| chosen(known)));
        drop(by_watch);
        let watches = self.host.session.watches;
        watches.remove(|watch| removed.contains_key(&watch.id));
    }

    /// `resources/subscribe`, or without `is_wanted` its opposite.
    pub async fn set(self: &Rc<Self>, id: Id, uri: String, is_wanted: bool, responder: Responder) {
        let request = match is_wanted {
            true => self.request("resources/subscribe"),
            false => self.request("resources/unsubscribe"),
        };
        let (this, key, bytes) = (Rc::clone(self), id.clone(), uri.len());
        let serve = async move |_: &Connection, request: &Request| {
            let _turn = this.turn.lock().await;
            let attempt = async || {
                if is_wanted {
                    return this.add(request, &uri, None).await;
                }
                this.remove(|known| known.uri == uri && known.stream.is_none());
                Ok(())
            };
            let line = match request.run(attempt).await {
                _ if request.cancellation.is_cancelled() => return,
                Ok(()) => jsonrpc::result(&id, &json!({})),
                Err(error) => failure(error, &uri, Era::Handshake).line(&id),
            };
            responder.send(&id, line);
        };
        self.host.start(key, bytes, request, serve).await;
    }

    /// The acknowledgement lists the URIs that could be watched.
    pub async fn listen(self: &Rc<Self>, id: Id, uris: Vec<String>) -> Result<(), RpcError> {
        let limit = self.host.session.policy.limits.watches;
        if uris.len() > limit {
            let why = format!("a session may subscribe to {limit} resources; name fewer");
            return Err(RpcError::invalid_params(why));
        }
        let request = self.request("subscriptions/listen");
        let (this, key) = (Rc::clone(self), id.clone());
        let bytes = uris.iter().map(String::len).sum();
        let serve = async move |host: &Connection, whole: &Request| {
            let mut accepted = Vec::new();
            for uri in &uris {
                // Each has its own place in the queue, and its own record.
                let request = this.request("subscriptions/listen");
                let outcome = request.run(async || this.add(&request, uri, Some(&id)).await);
                accepted.extend(outcome.await.is_ok().then_some(uri));
                if whole.cancellation.is_cancelled() {
                    return this.cancel(&id);
                }
            }
            let filter = if accepted.is_empty() {
                json!({})
            } else {
                json!({"resourceSubscriptions": accepted})
            };
            let params = format!(r#"{{{},"notifications":{filter}}}"#, meta(&id));
            let method = "notifications/subscriptions/acknowledged";
            host.outbox.send(jsonrpc::notification(method, &params));
            this.streams.borrow_mut().insert(id.clone());
            this.close_if_empty(&id);
        };
        self.host.start(key, bytes, request, serve).await;
        Ok(())
    }

    pub fn cancel(&self, stream: &Id) {
        self.streams.borrow_mut().remove(stream);
        self.remove(|known| known.stream.as_ref() == Some(stream));
    }

    fn close_if_empty(&self, stream: &Id) {
        if !self.has(|known| known.stream.as_ref() == Some(stream))
            && self.streams.borrow_mut().remove(stream)
        {
            let result = format!(r#"{{"resultType":"complete",{}}}"#, meta(stream));
            let result = serde_json::value::RawValue::from_string(result).unwrap_or_default();
            self.host.outbox.send(jsonrpc::result(stream, &result));
        }
    }

    pub fn report_change(&self, watch_id: &str) {
        let by_watch = self.by_watch.borrow();
        let Some(Subscription { uri, stream }) = by_watch.get(watch_id) else {
            return;
        };
        let params = match stream {
            None => json!({"uri": uri}).to_string(),
            Some(stream) if self.streams.borrow().contains(stream) => {
                format!(r#"{{{},"uri":{}}}"#, meta(stream), json!(uri))
            }
            Some(_) => return,
        };
        let line = jsonrpc::notification("notifications/resources/updated", &params);
        self.host.outbox.send(line);
    }

    /// MCP cannot say that one subscription has ended. A last update has the client read again,
    /// and so learn why.
    pub fn report_end(&self, watch_id: &str) {
        self.report_change(watch_id);
        let ended = self.by_watch.borrow_mut().remove(watch_id);
        if let Some(stream) = ended.and_then(|ended| ended.stream) {
            self.close_if_empty(&stream);
        }
    }
}
