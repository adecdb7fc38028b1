//! Edits several files as one change: all are checked first, and an error takes back the ones that were made.

use super::change::Changed;
use super::intent::Intent;
use super::step::{Batch, Step};
use super::{Call, LockOptions, diff};
use crate::coordinator::grants::Need;
use crate::coordinator::queue::Access;
use crate::coordinator::{Code, Result};
use crate::policy::{FileKind, Ops};
use crate::wire::{Change, Content, Diff, Edit, Existing, Place};

const MAX_FILES: usize = 100;
const WRITE: Need = Need::of(Ops::WRITE, FileKind::File);

fn replacing(content: Content) -> Change {
    Change::Write {
        content,
        place: Place::Whole,
        existing: Existing::Required,
        make_parents: false,
        diff: Diff::OfText,
    }
}

impl Call {
    /// `diff_bytes` is shared among the files' diffs.
    pub async fn edit_files(
        &self,
        files: Vec<(String, Vec<Edit>)>,
        dry_run: bool,
        diff_bytes: usize,
    ) -> Result<Vec<Changed>> {
        if files.is_empty() || files.len() > MAX_FILES {
            return Err(
                Code::InvalidParams.because(format!("files must list from 1 to {MAX_FILES} files"))
            );
        }
        let locate = || {
            files
                .iter()
                .map(|(path, _)| self.session.grants.locate(path, self.dialect))
                .collect()
        };
        let paths = self.enter_with(locate, Access::Change).await?;
        if !dry_run {
            self.lock_for_writing(&paths).await?;
        }
        let batch = Batch::new();

        // Sessions that lock in one order cannot each hold what the other waits for.
        let mut sorted: Vec<_> = paths.into_iter().zip(files).enumerate().collect();
        sorted.sort_by(|(_, (a, _)), (_, (b, _))| a.cmp(b));
        let (mut steps, mut bytes) = (Vec::<(usize, Step)>::new(), 0u64);
        for (index, (path, (raw_path, edits))) in sorted {
            let mut op = batch.stage(replacing(Content::Edits(edits)), None);
            let step = match self
                .route(path, WRITE, &LockOptions::default(), &mut op, |_, _| Ok(()))
                .await
            {
                Ok(answered) => self.with_whole_diff(Step::from(answered, &op)?).await?,
                Err(error) => return Err(self.advise_on_spelling(error, &raw_path).await),
            };
            if steps
                .iter()
                .any(|(_, other)| other.at.path() == step.at.path())
            {
                return Err(Code::InvalidParams.because(format!(
                    "{} is listed twice; put its edits in one entry",
                    step.at.path()
                )));
            }
            bytes = bytes.saturating_add(
                step.staged
                    .length
                    .max(step.staged.before.map_or(0, |meta| meta.size)),
            );
            if bytes > self.session.policy.limits.file_bytes as u64 {
                return Err(Code::Quota
                    .because("the files are too large to edit together; edit fewer at a time"));
            }
            steps.push((index, step));
        }
        steps.sort_by_key(|(index, _)| *index);
        let lengths: Vec<_> = steps
            .iter()
            .map(|(_, step)| step.staged.diff_length)
            .collect();
        let shared = steps.iter().zip(diff::shares(&lengths, diff_bytes));
        let outcomes: Vec<_> = shared
            .map(|((_, step), share)| Changed::preview(step, share))
            .collect();
        outcomes
            .iter()
            .try_for_each(|shown| self.hand_over_diff(shown))?;

        let mut steps: Vec<_> = steps
            .into_iter()
            .map(|(_, step)| step)
            .filter(|step| !step.staged.is_unchanged)
            .collect();
        if dry_run || steps.is_empty() {
            return Ok(outcomes);
        }
        self.begin(Intent::of_steps("edit", &steps.iter().collect::<Vec<_>>()))
            .await?;
        for step in &mut steps {
            self.record(step).await?;
        }
        for step in steps {
            let path = step.at.path().clone();
            self.commit(step, true)
                .await
                .map_err(|miss| miss.on(&path))?;
        }
        Ok(outcomes)
    }
}
