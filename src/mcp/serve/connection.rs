//! What the requests of one host share. Each is served in a task of its own.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::roots::Roots;
use crate::coordinator::{Request, Session};
use crate::mcp::dialog::Dialogs;
use crate::mcp::jsonrpc::{Admission, Id};
use crate::util::io::Outbox;

pub(super) struct Connection {
    pub session: &'static Session,
    pub outbox: Rc<Outbox>,
    pub dialogs: Rc<Dialogs>,
    pub roots: Rc<Roots>,
    pub admission: Admission,
    running: RefCell<BTreeMap<Id, Rc<Request>>>,
}

impl Connection {
    pub fn new(session: &'static Session, outbox: Rc<Outbox>) -> Rc<Connection> {
        let dialogs = Dialogs::new(Rc::clone(&outbox));
        Rc::new(Connection {
            session,
            roots: Roots::new(session, Rc::clone(&dialogs)),
            outbox,
            dialogs,
            admission: Admission::default(),
            running: RefCell::default(),
        })
    }

    /// Waits for room for a request of `bytes`, and then starts `serve`.
    pub async fn start(
        self: &Rc<Self>,
        id: Id,
        bytes: usize,
        request: Request,
        serve: impl AsyncFnOnce(&Connection, &Request) + 'static,
    ) {
        let admitted = self.admission.admit(bytes).await;
        let (this, request) = (Rc::clone(self), Rc::new(request));
        self.running
            .borrow_mut()
            .insert(id.clone(), Rc::clone(&request));
        tokio::task::spawn_local(async move {
            serve(&this, &request).await;
            this.running.borrow_mut().remove(&id);
            drop(admitted);
        });
    }

    pub fn cancel(&self, id: &Id) {
        if let Some(request) = self.running.borrow().get(id) {
            request.cancellation.cancel();
        }
    }
}
