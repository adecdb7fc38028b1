//! SEP-1708's `files/*` methods, for the broker and the proxy.

mod carried;
mod methods;
mod params;

use std::rc::Rc;

use serde_json::json;
use serde_json::value::RawValue;

use super::jsonrpc::{Admission, Id, RpcError, notification};
use crate::coordinator::grants::Dialect;
use crate::coordinator::ops::Call;
use crate::coordinator::prompts::{Asking, Dialog};
use crate::coordinator::{Frontend, Notice, Session};
use crate::io::{Outbox, Recall};
use crate::util::timestamp;
pub use carried::Carried;
use params::Request;
pub use params::is_method;

pub struct Files {
    session: &'static Session,
    outbox: Rc<Outbox>,
    asking: Asking,
    pub admission: Admission,
}

impl Files {
    /// Replies and notifications go to `outbox`.
    pub fn attach(
        session: &'static Session,
        outbox: Rc<Outbox>,
        dialog: Option<Rc<dyn Dialog>>,
    ) -> Rc<Files> {
        let asking = Asking {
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
        session.attach(files.clone());
        files
    }

    /// Starts answering a request. Returns once there is room for it, which is what slows a flood.
    pub async fn accept(&self, id: Id, method: &str, params: Option<&RawValue>) {
        self.outbox.room().await;
        let admitted = self
            .admission
            .admit(params.map_or(0, |params| params.get().len()))
            .await;
        let Some((method, request)) = Request::parse(method, params) else {
            return self.outbox.send(RpcError::unknown_method(method).line(&id));
        };
        let (call, outbox) = (
            Call::new(self.session, Dialect::Files).asking(self.asking.clone()),
            Rc::clone(&self.outbox),
        );
        tokio::task::spawn_local(async move {
            match methods::answer(&call, &id, method, &request).await {
                Ok(line) => {
                    let withdrawal = call.withdrawal();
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

    fn notify(&self, notice: Notice) {
        match notice {
            Notice::Changed { watch, path, kind } => {
                let now = timestamp(jiff::Timestamp::now());
                let params = json!({"path": watch.spell(path), "event": kind, "timestamp": now, "watchId": watch.id});
                let (grants, at) = (&self.session.grants, watch.at.clone());
                let (revocations, changed) = (grants.revocations(), at.path().join(path));
                let withdrawn = move || {
                    at.grant().ended().is_some()
                        || grants.revocations() != revocations && grants.is_revoked(&changed)
                };
                let line = notification("notifications/files/changed", &params);
                self.outbox
                    .send_recallable(line, Some(Box::new(move || withdrawn().then(Vec::new))));
            }
            Notice::Revoked { grant, reason } => {
                let params =
                    json!({"grantId": grant.id, "path": grant.path.text(), "reason": reason});
                self.outbox
                    .send(notification("notifications/files/revoked", &params));
            }
            Notice::Lost {
                grant,
                locks,
                watches,
            } => {
                let params = json!({"grantId": grant.id, "path": grant.path.text(), "lockIds": locks, "watchIds": watches});
                self.outbox
                    .send(notification("notifications/files/lost", &params));
            }
        }
    }
}
