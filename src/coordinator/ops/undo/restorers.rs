//! The restorers that one undo uses: one for each grant, started when first needed.

use std::cell::RefCell;
use std::rc::Rc;

use rustix::io::Errno;

use crate::coordinator::grants::{Checked, Grant, Need, PrivilegedWorker};
use crate::coordinator::ipc::Worker;
use crate::coordinator::ops::call::{Miss, unexpected};
use crate::coordinator::ops::{Call, LockOptions, ReadRange};
use crate::coordinator::{Code, Error, Result};
use crate::policy::{AbsPath, Ops, RelPath};
use crate::wire::{Chunk, Data, Detail, Encoding, Examined, Op, Reply, WorkerError};

pub struct Restorers<'a> {
    pub call: &'a Call,
    started: RefCell<Vec<(Rc<Grant>, PrivilegedWorker)>>,
}

pub fn behind_a_link(path: &AbsPath) -> Error {
    Code::Conflict.because(format!(
        "a folder above {path} has become a link, and undo follows none"
    ))
}

impl<'a> Restorers<'a> {
    pub fn new(call: &'a Call) -> Restorers<'a> {
        Restorers {
            call,
            started: RefCell::default(),
        }
    }

    /// Checks the path against today's grants.
    pub fn authorize(&self, path: &AbsPath) -> Result<Checked> {
        // The rules let the step be made, and it is only what that step made that gets changed.
        self.call.authorize(
            path.clone(),
            Need::before_looking(Ops::CHANGE).as_tree_entry(),
        )
    }

    pub async fn of(&self, grant: &Rc<Grant>) -> Result<Rc<Worker>> {
        if let Some((_, restorer)) = self
            .started
            .borrow()
            .iter()
            .find(|(known, _)| Rc::ptr_eq(known, grant))
        {
            return Ok(Rc::clone(&restorer.0));
        }
        grant.swept().await;
        let restorer = grant.restorer().await?;
        let worker = Rc::clone(&restorer.0);
        self.started.borrow_mut().push((Rc::clone(grant), restorer));
        Ok(worker)
    }

    /// A grant that may not read gives no detail.
    pub async fn examine(&self, at: &Checked, detail: Detail) -> Result<Option<Examined>> {
        let detail = if at.ops().has(Ops::READ) {
            detail
        } else {
            Detail::None
        };
        let mut op = Op::Examine {
            path: RelPath::default(),
            detail,
        };
        match self
            .call
            .exchange(
                at,
                &self.of(at.grant()).await?,
                &LockOptions::default(),
                &mut op,
            )
            .await
        {
            Ok(answered) => match answered.reply {
                Reply::Examined(examined) => Ok(examined),
                _ => Err(unexpected(&answered.request)),
            },
            Err(Miss::WorkerError(fault)) if fault.is(Errno::NOTDIR) => Ok(None),
            Err(Miss::WorkerError(WorkerError::Link { .. })) => Err(behind_a_link(at.path())),
            Err(miss) => Err(miss.on(at.path())),
        }
    }

    pub async fn read(&self, path: &AbsPath, offset: u64, length: usize) -> Result<Vec<u8>> {
        let at = self.authorize(path)?;
        let mut op = ReadRange {
            offset,
            length,
            encoding: Encoding::Bytes,
        }
        .into_op();
        let answered = self
            .call
            .exchange(
                &at,
                &self.of(at.grant()).await?,
                &LockOptions::default(),
                &mut op,
            )
            .await;
        let answered = answered.map_err(|miss| miss.on(path))?;
        match answered.reply {
            Reply::Chunk(Chunk {
                data: Data::Bytes(bytes),
                ..
            }) => Ok(bytes.into_vec()),
            _ => Err(unexpected(&answered.request)),
        }
    }
}
