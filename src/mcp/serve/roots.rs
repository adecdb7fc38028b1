//! A client's roots are only ever requests: those under a `--root` are put to the user.

use std::cell::RefCell;
use std::rc::Rc;

use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use crate::coordinator::grants::{AccessRequest, RelativePaths};
use crate::coordinator::prompts::PromptOptions;
use crate::coordinator::{Request, RequestOptions, Session, ops};
use crate::io::Outbox;
use crate::mcp::dialog::Dialogs;
use crate::mcp::jsonrpc::{self, Id};
use crate::policy::Ops;

const MAX_LIST_BYTES: usize = 1 << 20;
const MAX_ROOTS: usize = 16;

/// The result of `roots/list`.
#[derive(Deserialize)]
struct RootList {
    roots: Vec<Root>,
}

#[derive(Deserialize)]
struct Root {
    uri: String,
}

/// Our `roots/list` request, and what becomes of its answer.
pub(super) struct Roots {
    session: &'static Session,
    dialogs: Rc<Dialogs>,
    /// The id of the request that is not answered yet.
    asked: RefCell<Option<Id>>,
}

impl Roots {
    pub fn new(session: &'static Session, dialogs: Rc<Dialogs>) -> Roots {
        Roots {
            session,
            dialogs,
            asked: RefCell::default(),
        }
    }

    pub fn ask(&self, outbox: &Outbox) {
        if self.dialogs.capabilities.get().roots && self.session.policy.has_roots() {
            let id = Id::own();
            outbox.send(jsonrpc::request(&id, "roots/list", &json!({})));
            self.asked.replace(Some(id));
        }
    }

    /// Returns whether the response was to our request.
    pub fn take_response(&self, id: &Id, outcome: Result<&RawValue, &RawValue>) -> bool {
        if self
            .asked
            .borrow_mut()
            .take_if(|asked| asked == id)
            .is_none()
        {
            return false;
        }
        if let Ok(result) = outcome
            && result.get().len() <= MAX_LIST_BYTES
            && let Ok(list) = serde_json::from_str(result.get())
        {
            self.request_access(list);
        }
        true
    }

    /// Whether the user may be asked for it, and it is not granted yet.
    fn is_new(&self, uri: &str) -> bool {
        let session = self.session;
        let Ok(path) = session.resolver.locate(uri, RelativePaths::InFirstFolder) else {
            return false;
        };
        uri.starts_with("file://")
            && !session.policy.askable_at(&path).is_empty()
            && !session.grants.all().iter().any(|grant| grant.covers(&path))
    }

    fn request_access(&self, list: RootList) {
        let uris = list.roots.into_iter().map(|root| root.uri);
        let paths: Vec<_> = uris
            .filter(|uri| self.is_new(uri))
            .take(MAX_ROOTS)
            .collect();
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
        let options = RequestOptions {
            prompt,
            ..RequestOptions::default()
        };
        let request = Request::new(self.session, "roots/list", options);
        tokio::task::spawn_local(async move {
            let _ = request
                .run(async || ops::consent(&request, &wanted, false).await)
                .await;
        });
    }
}
