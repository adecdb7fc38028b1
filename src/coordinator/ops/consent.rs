//! Asking for access.

use std::slice;

use crate::audit::writer::LogEntry;
use crate::coordinator::error::{Code, Result};
use crate::coordinator::grants::{AccessRequest, Consent};
use crate::coordinator::request::Request;

const MAX_PATHS: usize = 1024;

/// For a request that succeeds whatever is refused, so that each refusal needs its own record.
/// With `holds_the_line`, requests sent behind it wait for it.
pub async fn consent(
    request: &Request,
    wanted: &AccessRequest,
    holds_the_line: bool,
) -> Result<Consent> {
    let session = request.session;
    let consent = ask_for_access(request, wanted, holds_the_line).await?;
    for (path, why) in &consent.refused {
        let paths = slice::from_ref(path);
        session.records.audit.note(&LogEntry {
            paths,
            detail: Some(why),
            ..LogEntry::of("denial", "consent")
        });
        session.limiter.count_denial();
    }
    Ok(consent)
}

/// For a request that fails if it is refused, and is logged as a denial for that.
pub async fn ask_for_access(
    request: &Request,
    wanted: &AccessRequest,
    holds_the_line: bool,
) -> Result<Consent> {
    let session = request.session;
    let admission = session.queue.admission().await;
    let _admission = holds_the_line.then_some(admission);
    if wanted.paths.len() > MAX_PATHS {
        let message = format!("ask for at most {MAX_PATHS} paths at once");
        return Err(Code::InvalidParams.because(message));
    }
    let paths = session
        .resolver
        .locate_requested(&wanted.paths, request.options.relative_paths)?;
    for path in &paths {
        request.log.borrow_mut().name(path);
    }
    let asking = session
        .consents
        .request(wanted, paths, &request.options.prompt);
    request.unless_cancelled(asking).await?
}
