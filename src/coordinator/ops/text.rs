//! Reading and searching files as text.

use super::Call;
use super::call::{Answered, unexpected};
use crate::coordinator::Result;
use crate::coordinator::grants::Need;
use crate::coordinator::queue::Access;
use crate::policy::{AbsPath, FileKind, Ops, RelPath};
use crate::wire::{
    Excerpt, Kind, Matches, Meta, Op, Reply, Scope, Search, SearchQuery, TextFacts, TextQuery,
};

/// Lines are not counted in a larger file.
const MAX_COUNTED_BYTES: u64 = 1 << 30;
const READ: Need = Need::of(Ops::READ, FileKind::File);

impl Call {
    /// Takes one place in the queue for a request that will read all of these in turn.
    pub async fn queue_for(&self, raw_path: &[String]) -> Result<()> {
        let locate = || {
            Ok(raw_path
                .iter()
                .filter_map(|path| self.session.grants.locate(path, self.dialect).ok())
                .collect())
        };
        self.enter_with(locate, Access::Read).await?;
        // Each is logged when it is read.
        self.paths.take();
        Ok(())
    }

    pub async fn read_text(&self, raw_path: &str, query: TextQuery) -> Result<Excerpt> {
        let [path] = self.enter([raw_path], Access::Read).await?;
        self.session.admit_reading()?;
        let op = || Op::ReadText {
            path: RelPath::default(),
            query: Some(query),
        };
        match self
            .forgiving(path, async |path| self.ask(path, READ, op()).await)
            .await?
        {
            Answered {
                at,
                reply: Reply::Excerpt(excerpt),
                ..
            } if excerpt.text.len() <= query.max_bytes => self
                .hand_over(at.path(), excerpt.text.len())
                .map(|()| excerpt),
            Answered { request, .. } => Err(unexpected(&request)),
        }
    }

    /// The facts are missing where the file may not or cannot be read; `Some(None)` is a binary file.
    pub async fn describe(&self, raw_path: &str) -> Result<(Meta, Option<Option<TextFacts>>)> {
        let [path] = self.enter([raw_path], Access::Read).await?;
        let (at, meta) = self.find(path, Ops::STAT).await?;
        if meta.kind != Kind::File || meta.size > MAX_COUNTED_BYTES || !at.ops().has(Ops::READ) {
            return Ok((meta, None));
        }
        match self
            .ask(
                at.path().clone(),
                READ,
                Op::ReadText {
                    path: RelPath::default(),
                    query: None,
                },
            )
            .await
        {
            Ok(Answered {
                reply: Reply::Facts(facts),
                ..
            }) => Ok((meta, Some(facts))),
            _ => Ok((meta, None)),
        }
    }

    /// Returns the real path that was searched, too.
    pub async fn search(&self, raw_path: &str, query: SearchQuery) -> Result<(AbsPath, Matches)> {
        let [path] = self.enter([raw_path], Access::Scan).await?;
        self.session.admit_reading()?;
        self.session.admit_search(query.after.is_some()).await?;
        let (at, meta) = self.find(path, Ops::READ).await?;
        if meta.kind == Kind::Folder {
            self.authorize(at.path().clone(), Need::of(Ops::LIST, FileKind::Folder))?;
        }
        let op = Op::Search(Search {
            scope: Scope::default(),
            query,
        });
        let Answered {
            at, reply, request, ..
        } = self
            .ask(
                at.path().clone(),
                Need::of(Ops::READ, meta.kind.shape()),
                op,
            )
            .await?;
        let Reply::Matches(mut matches) = reply else {
            return Err(unexpected(&request));
        };
        let mut may_show = self.session.grants.showing(&at, Ops::READ);
        matches
            .files
            .retain(|file| may_show(&file.path, FileKind::File));
        for file in &matches.files {
            self.hand_over(
                &at.path().join(&file.path),
                file.lines.iter().map(|line| line.text.len()).sum(),
            )?;
        }
        Ok((at.path().clone(), matches))
    }
}
