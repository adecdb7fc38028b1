//! Operations that change nothing.

use super::Call;
use super::call::{Answered, unexpected};
use crate::coordinator::grants::locks::LockOptions;
use crate::coordinator::grants::{Checked, Dialect, Need};
use crate::coordinator::queue::Access;
use crate::coordinator::{Code, Error, Result};
use crate::policy::{AbsPath, FileKind, Ops, RelPath};
use crate::wire::{
    self, Chunk, Encoding, EventKind, ListQuery, Locking, Meta, Op, Page, Reply, Scope, WorkerError,
};

#[derive(Clone)]
pub struct ReadRange {
    pub offset: u64,
    pub length: usize,
    pub encoding: Encoding,
}

pub struct Readout {
    pub path: AbsPath,
    pub chunk: Chunk,
    pub lock_id: Option<String>,
}

pub struct Listing {
    /// The real path of the folder.
    pub folder: AbsPath,
    pub page: Page,
    /// Where the next page starts, if there is one.
    pub next: Option<RelPath>,
}

pub(super) fn not_found(path: &AbsPath) -> Error {
    Error::from_fault(WorkerError::from(rustix::io::Errno::NOENT), path)
}

fn shape_of(meta: Option<Meta>) -> FileKind {
    meta.map_or(FileKind::Unknown, |meta| meta.kind.shape())
}

impl ReadRange {
    pub(super) fn into_op(self) -> Op {
        let ReadRange {
            offset,
            length,
            encoding,
        } = self;
        Op::Read(wire::Read {
            path: RelPath::default(),
            offset,
            length,
            encoding,
            locking: Locking::Brief,
        })
    }
}

impl Call {
    /// Routes an operation that keeps no lock and is the same for every grant.
    pub(super) async fn ask(&self, path: AbsPath, need: Need, mut op: Op) -> Result<Answered> {
        self.route(path, need, &LockOptions::default(), &mut op, |_, _| Ok(()))
            .await
    }

    /// The only existing path that looks like `path`, for a tool that did not find it.
    pub(super) async fn look_alike(&self, path: &AbsPath) -> Option<AbsPath> {
        let is_plain = path.bytes().iter().all(u8::is_ascii_graphic);
        if self.dialect != Dialect::Tools || is_plain {
            return None;
        }
        let need = Need::of(Ops::LIST, FileKind::Unknown);
        self.authorize(path.clone(), need)
            .ok()
            .filter(|at| at.grant().is_folder)?;
        match self
            .ask(path.clone(), need, Op::FindSimilar(Scope::default()))
            .await
            .ok()?
        {
            Answered {
                at,
                reply: Reply::Similar(Some(found)),
                ..
            } => Some(at.grant().folder.join(found)),
            _ => None,
        }
    }

    /// Runs `attempt` on `path`, and again on its look-alike if it is missing. Never for a change's target.
    pub(super) async fn forgiving<T>(
        &self,
        path: AbsPath,
        attempt: impl AsyncFn(AbsPath) -> Result<T>,
    ) -> Result<T> {
        match attempt(path.clone()).await {
            Err(error) if error.code == Code::NotFound => {
                match Box::pin(self.look_alike(&path)).await {
                    Some(other) => attempt(other).await,
                    None => Err(error),
                }
            }
            outcome => outcome,
        }
    }

    /// The real path, and what is there.
    pub(super) async fn resolve(
        &self,
        path: AbsPath,
        need: Need,
        follow: bool,
    ) -> Result<(Checked, Option<Meta>)> {
        let Answered {
            at, reply, request, ..
        } = self
            .ask(
                path,
                need,
                Op::Stat {
                    path: RelPath::default(),
                    follow,
                },
            )
            .await?;
        let Reply::Stat(meta) = reply else {
            return Err(unexpected(&request));
        };
        Ok((at, meta))
    }

    /// The same, where it may be a file or a folder. Patterns can tell the two apart.
    pub(super) async fn resolve_any(
        &self,
        path: AbsPath,
        ops: Ops,
        follow: bool,
    ) -> Result<(Checked, Option<Meta>)> {
        let (at, meta) = self
            .resolve(path, Need::before_looking(ops), follow)
            .await?;
        self.session
            .grants
            .check_rules(at.path(), Need::of(ops, shape_of(meta)))?;
        Ok((at, meta))
    }

    pub async fn stat(&self, raw_path: &str) -> Result<Meta> {
        let [path] = self.enter([raw_path], Access::Read).await?;
        Ok(self.find(path, Ops::STAT).await?.1)
    }

    /// What `path` leads to, which must exist.
    pub(super) async fn find(&self, path: AbsPath, ops: Ops) -> Result<(Checked, Meta)> {
        let attempt = async |path| match self.resolve_any(path, ops, true).await? {
            (at, Some(meta)) => Ok((at, meta)),
            (at, None) => Err(not_found(at.path())),
        };
        self.forgiving(path, attempt).await
    }

    pub async fn read(
        &self,
        raw_path: &str,
        range: ReadRange,
        wish: &LockOptions,
    ) -> Result<Readout> {
        let [path] = self
            .enter(
                [raw_path],
                if wish.keep {
                    Access::Change
                } else {
                    Access::Read
                },
            )
            .await?;
        self.session.admit_reading()?;
        let readout = self
            .forgiving(path, async |path| {
                self.read_at(path, range.clone(), wish).await
            })
            .await?;
        if let Err(error) = self.hand_over(&readout.path, readout.chunk.bytes_read) {
            // The peer will not learn the id of a lock that this read took.
            let is_new = |id: &String| {
                wish.keep && wish.id.is_none() && readout.lock_id.as_ref() == Some(id)
            };
            self.session
                .locks
                .release(self.session, |lock| is_new(&lock.id))
                .await;
            return Err(error);
        }
        Ok(readout)
    }

    pub(super) async fn read_at(
        &self,
        path: AbsPath,
        range: ReadRange,
        wish: &LockOptions,
    ) -> Result<Readout> {
        let (length, need) = (range.length, Need::of(Ops::READ, FileKind::File));
        let Answered {
            at,
            reply,
            request,
            claim,
        } = self
            .route(path, need, wish, &mut range.into_op(), |_, _| Ok(()))
            .await?;
        match reply {
            Reply::Chunk(chunk) if chunk.bytes_read <= length.max(4) && chunk.is_plausible() => {
                let lock_id = self
                    .session
                    .locks
                    .settle(self.session, claim, &at, &request.worker);
                Ok(Readout {
                    path: at.path().clone(),
                    chunk,
                    lock_id,
                })
            }
            _ => Err(unexpected(&request)),
        }
    }

    pub async fn list(&self, raw_path: &str, query: ListQuery) -> Result<Listing> {
        let [path] = self
            .enter(
                [raw_path],
                if query.max_depth > 1 {
                    Access::Scan
                } else {
                    Access::Read
                },
            )
            .await?;
        if query.filter.glob.is_some() {
            self.session.admit_search(query.after.is_some()).await?;
        }
        let op = Op::List(wire::List {
            scope: Scope::default(),
            query,
        });
        let Answered {
            at, reply, request, ..
        } = self
            .forgiving(path, async |path| {
                self.ask(path, Need::of(Ops::LIST, FileKind::Folder), op.clone())
                    .await
            })
            .await?;
        let Reply::Page(mut page) = reply else {
            return Err(unexpected(&request));
        };
        let mut may_show = self.session.grants.showing(&at, Ops::LIST);
        page.entries
            .retain(|entry| may_show(&entry.path, entry.kind.shape()));
        let next = page
            .entries
            .last()
            .filter(|_| page.more)
            .map(|entry| entry.path.clone());
        Ok(Listing {
            folder: at.path().clone(),
            page,
            next,
        })
    }

    /// Returns the watch's id.
    pub async fn watch(
        &self,
        raw_path: &str,
        recursive: bool,
        wanted: Vec<EventKind>,
    ) -> Result<String> {
        let [path] = self.enter([raw_path], Access::Read).await?;
        let watches = &self.session.watches;
        let place = watches.reserve(&self.session.policy.limits)?;
        let op = Op::Watch {
            key: place.key,
            scope: Scope::default(),
            recursive,
        };
        let (_, meta) = self.resolve_any(path.clone(), Ops::WATCH, true).await?;
        let Answered { at, request, .. } = self
            .ask(path, Need::of(Ops::WATCH, shape_of(meta)), op)
            .await?;
        Ok(watches.add(place, at, request.worker.clone(), raw_path, wanted))
    }

    pub async fn unwatch(&self, id: &str) -> Result<bool> {
        self.enter([], Access::Read).await?;
        Ok(!self
            .session
            .watches
            .remove(|watch| watch.id == id)
            .is_empty())
    }

    /// Waits for the earlier requests on the locked file, so that it can be sent right behind a write.
    pub async fn unlock(&self, id: &str) -> Result<bool> {
        let locks = &self.session.locks;
        self.enter_with(|| Ok(Vec::from_iter(locks.path_of(id))), Access::Change)
            .await?;
        Ok(!locks
            .release(self.session, |lock| lock.id == id)
            .await
            .is_empty())
    }
}
