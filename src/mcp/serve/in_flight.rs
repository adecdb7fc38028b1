//! The requests that are being served, each in a task of its own.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use crate::coordinator::Request;
use crate::mcp::jsonrpc::{Admission, Id};

#[derive(Default)]
pub(super) struct InFlight {
    pub admission: Admission,
    running: RefCell<BTreeMap<Id, Rc<Request>>>,
}

impl InFlight {
    /// Waits for room for a request of `bytes`, and then starts `serve`.
    pub async fn start(
        self: &Rc<Self>,
        id: Id,
        bytes: usize,
        request: Request,
        serve: impl AsyncFnOnce(&Id, &Request) + 'static,
    ) {
        let admitted = self.admission.admit(bytes).await;
        let request = Rc::new(request);
        self.running
            .borrow_mut()
            .insert(id.clone(), Rc::clone(&request));
        let in_flight = Rc::clone(self);
        tokio::task::spawn_local(async move {
            serve(&id, &request).await;
            in_flight.running.borrow_mut().remove(&id);
            drop(admitted);
        });
    }

    pub fn cancel(&self, id: &Id) {
        if let Some(request) = self.running.borrow().get(id) {
            request.cancellation.cancel();
        }
    }
}
