//! A client's roots are only ever requests: those under a `--root` are put to the user.

use std::rc::Rc;

use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::Server;
use crate::coordinator::grants::{AccessRequest, RelativePaths};
use crate::coordinator::prompts::PromptOptions;
use crate::coordinator::{Request, RequestOptions, ops};
use crate::mcp::jsonrpc::{self, Id};
use crate::policy::Ops;

#[derive(Deserialize)]
struct Roots {
    roots: Vec<Root>,
}

#[derive(Deserialize)]
struct Root {
    uri: String,
}

impl Server {
    pub(super) fn ask_for_roots(&self) {
        if self.dialogs.capabilities.get().roots && self.session.policy.has_roots() {
            let id = Id::own();
            self.outbox
                .send(jsonrpc::request(&id, "roots/list", &json!({})));
            self.roots_request.replace(Some(id));
        }
    }

    pub(super) fn take_roots(self: &Rc<Self>, result: &RawValue) {
        let listed = Some(result.get())
            .filter(|text| text.len() <= 1 << 20)
            .and_then(|text| serde_json::from_str::<Roots>(text).ok());
        let session = self.session;
        let uris = listed
            .into_iter()
            .flat_map(|listed| listed.roots)
            .map(|root| root.uri);
        let is_new = |uri: &String| {
            let path = session
                .resolver
                .locate(uri, RelativePaths::InFirstFolder)
                .ok()
                .filter(|_| uri.starts_with("file://"));
            let is_granted = |path| session.grants.all().iter().any(|grant| grant.covers(path));
            path.as_ref().is_some_and(|path| {
                !session.policy.askable_at(path).is_empty() && !is_granted(path)
            })
        };
        let paths: Vec<_> = uris.filter(is_new).take(16).collect();
        if paths.is_empty() {
            return;
        }
        let wanted = AccessRequest {
            paths,
            ops: Some(Ops::ALL),
            message: "The host lists this as a workspace root".into(),
        };
        let prompt = PromptOptions {
            dialog: Some(self.dialogs.clone()),
            ..PromptOptions::default()
        };
        let request = Request::new(
            session,
            "roots/list",
            RequestOptions {
                prompt,
                ..RequestOptions::default()
            },
        );
        tokio::task::spawn_local(async move {
            let _ = request
                .run(async || ops::consent(&request, &wanted, false).await)
                .await;
        });
    }
}
