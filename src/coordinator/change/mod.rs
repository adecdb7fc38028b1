//! The one way in which a file is changed. Every operation, undo included, builds a `Plan` and
//! hands it to `apply`.
//!
//! Locks are released while the user is asked, so an approval holds only if a fresh plan is the same.
//! The log and the saved bytes are synced before each step, and concurrent changes share those syncs.
//! Sessions lock a change's paths in a shared file, so nothing enters a folder between its check and
//! its move.

mod approve;
mod batch;
mod commit;
mod contents;
mod diff;
mod plan;
mod prepare;
mod ready;
mod record;
mod repositories;
mod reverse;
mod scan;
mod stale;
mod step;
mod transaction;

pub use plan::{Action, Applied, Contents, Expected, Intent, Plan, Preview, Step, Write, Written};
pub use prepare::count_diffs;
pub use repositories::check_path as check_repositories;
pub use reverse::{Reversal, plan_reversal, steps_for};
pub use scan::{check_transfer, scan_tree};

use approve::approve;
use prepare::prepare;
use transaction::Transaction;

use crate::coordinator::error::Result;
use crate::coordinator::request::Request;

/// Asks the user, if `--ask` holds it, about something that changes no file by itself.
pub fn approve_alone(request: &Request, intent: Intent) -> Result<()> {
    let change = prepare::PreparedChange {
        intent,
        writes: Vec::new(),
        shown: Vec::new(),
    };
    approve(request, &change).map(|approval| approval.use_up(request))
}

/// Makes the whole change, or else takes back what it made of it.
///
/// If the user must be asked, it fails with `Cause::Pending`, and `Request::run` has the plan
/// made afresh after the answer.
pub async fn apply(request: &Request, plan: &Plan) -> Result<Applied> {
    // Locks the files to be written and works out their diffs. Touches nothing.
    let prepared = prepare(request, plan).await?;
    if prepared.writes.is_empty() && plan.steps.is_empty() && plan.undoes.is_empty() {
        return Ok(Applied {
            written: prepared.shown,
            ..Applied::default()
        });
    }
    let approval = approve(request, &prepared)?;
    let _open = request.session.open_changes.begin()?;
    // Takes the path locks, counts the quotas, and records the intent in the log.
    let mut transaction = Transaction::begin(request, plan, &prepared.intent, approval).await?;
    // For each step: saves what it loses, syncs the records, and only then has it made.
    match transaction.commit(prepared).await {
        Ok(applied) => Ok(applied),
        Err(error) => Err(Box::pin(transaction.roll_back(error)).await),
    }
}
