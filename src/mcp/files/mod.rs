//! SEP-1708's `files/*` methods, for the broker and the proxy.

mod carried;
mod methods;
mod params;

use std::rc::Rc;

use serde_json::json;
use serde_json::value::RawValue;

use super::jsonrpc::{self, Admission, Id, RpcError, notification};
use crate::coordinator::grants::{Frontend, Notice, RelativePaths};
use crate::coordinator::prompts::{Dialog, PromptOptions};
use crate::coordinator::{LockWait, Request, RequestOptions, Session};
use crate::util::io::{Outbox, Recall};
use crate::util::timestamp;
pub use carried::Carried;
use params::Method;
pub use params::is_method;

/// A peer's connection, as far as the `files/*` methods go.
pub struct Files {
    session: &'static Session,
    outbox: Rc<Outbox>,
    asking: PromptOptions,
    pub admission: Admission,
}

impl Files {
    /// Replies and notifications go to `outbox`.
    pub fn attach(
        session: &'static Session,
        outbox: Rc<Outbox>,
        dialog: Option<Rc<dyn Dialog>>,
    ) -> Rc<Files> {
        let asking = PromptOptions {
            dialog,
            timeout: session.policy.limits.answer_wait,
            only_for_dialog: false,
        };
        let files = Rc::new(Files {
            session,
            outbox,
            asking,
            admission: Admission::default(),
        });
        session.peer.attach(files.clone());
        files
    }

    fn request(
        &self,
        method: &'static str,
        params: Option<&RawValue>,
        prompt: PromptOptions,
    ) -> Request {
        let options = RequestOptions {
            relative_paths: RelativePaths::ByName,
            lock_wait: LockWait::Brief,
            prompt,
            arguments: super::logged::arguments(params),
            ..RequestOptions::default()
        };
        Request::new(self.session, method, options)
    }

    async fn admit(&self, params: Option<&RawValue>) -> impl Sized + use<> {
        let bytes = params.map_or(0, |params| params.get().len());
        self.admission.admit(bytes).await
    }

    /// Starts answering a request. Returns once there is room for it, which is what slows a flood.
    pub async fn accept(&self, id: Id, method: &str, params: Option<&RawValue>) {
        self.outbox.room().await;
        let admitted = self.admit(params).await;
        let Some((method, parsed)) = Method::parse(method, params) else {
            return self.outbox.send(RpcError::unknown_method(method).line(&id));
        };
        let request = self.request(method, params, self.asking.clone());
        let outbox = Rc::clone(&self.outbox);
        tokio::task::spawn_local(async move {
            match methods::answer(&request, &parsed).await {
                Ok(answer) => {
                    let line = jsonrpc::result(&id, &answer.result);
                    let withdrawal = request.withdrawal();
                    let recall: Recall =
                        Box::new(move || withdrawal().map(|error| RpcError::from(error).line(&id)));
                    outbox.send_recallable(line, Some(recall));
                }
                Err(error) => outbox.send(RpcError::from(error).line(&id)),
            }
            drop(admitted);
        });
    }
}

impl Frontend for Files {
    fn outbox(&self) -> &Outbox {
        &self.outbox
    }

    fn how_to_ask(&self) -> &'static str {
        super::HOW_TO_ASK
    }

    fn notify(&self, notice: &Notice) {
        match notice {
            Notice::Changed { watch, path, kind } => {
                let now = timestamp(jiff::Timestamp::now());
                let params = json!({
                    "path": watch.spell(path),
                    "event": kind,
                    "timestamp": now,
                    "watchId": watch.id,
                });
                let grants = &self.session.grants;
                let at = watch.at.clone();
                let revocations = grants.revocations();
                let changed = at.path().join(path);
                let withdrawn = move || {
                    at.grant().check_live().is_err()
                        || grants.revocations() != revocations
                            && grants.revocation_of(&changed).is_some()
                };
                let line = notification("notifications/files/changed", &params);
                let recall: Recall = Box::new(move || withdrawn().then(Vec::new));
                self.outbox.send_recallable(line, Some(recall));
            }
            Notice::Revoked { grant, reason } => {
                let params =
                    json!({"grantId": grant.id, "path": grant.path().text(), "reason": reason});
                self.outbox
                    .send(notification("notifications/files/revoked", &params));
            }
            Notice::Lost {
                grant,
                locks,
                watches,
            } => {
                let params = json!({
                    "grantId": grant.id,
                    "path": grant.path().text(),
                    "lockIds": locks,
                    "watchIds": watches,
                });
                self.outbox
                    .send(notification("notifications/files/lost", &params));
            }
        }
    }
}
