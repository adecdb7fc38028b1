//! Helps a model that has named a path almost right.

use crate::coordinator::grants::file_uri;
use crate::coordinator::ops::LOOKS_ALIKE;
use crate::coordinator::{Code, Error, Request, Result, ops};

/// Runs `attempt` on the path, and again on its look-alike if it is missing. Never use it for
/// what is to be changed or deleted.
pub async fn with_lookalike<T>(
    request: &Request,
    raw_path: &str,
    attempt: impl AsyncFn(&str) -> Result<T>,
) -> Result<T> {
    let error = match attempt(raw_path).await {
        Err(error) if error.code == Code::NotFound => error,
        outcome => return outcome,
    };
    match Box::pin(ops::find_lookalike_of(request, raw_path)).await {
        Some(other) => Box::pin(attempt(&file_uri(&other))).await,
        None => Err(with_escape_advice(error)),
    }
}

/// A look-alike is never changed in place of a missing path, so the model is told how to name
/// it. Failing that, it is told `otherwise`.
pub async fn advise<T>(
    request: &Request,
    outcome: Result<T>,
    otherwise: Option<&str>,
) -> Result<T> {
    let Err(error) = outcome else { return outcome };
    let Some(missing) = error.missing_path() else {
        return Err(error);
    };
    let lookalike = Box::pin(ops::find_lookalike(request, missing)).await;
    Err(match (lookalike, otherwise) {
        (Some(other), _) => {
            let uri = file_uri(&other);
            error.adding(format!("{other} exists, {LOOKS_ALIKE}; name it as {uri}"))
        }
        (None, Some(advice)) if !has_escape(&error) => error.adding(advice),
        (None, _) => with_escape_advice(error),
    })
}

/// Listings show some bytes of a name as escapes, which a path does not understand.
fn has_escape(error: &Error) -> bool {
    let is_escape = |pair: &[u8]| matches!(pair, [b'\\', b'x' | b'u' | b'n' | b'r' | b't']);
    error
        .missing_path()
        .is_some_and(|path| path.bytes().windows(2).any(is_escape))
}

fn with_escape_advice(error: Error) -> Error {
    if !has_escape(&error) {
        return error;
    }
    error.adding(
        "For a name listed with escapes, give a percent-encoded file:// URI: %E9 for \\xe9, %0A \
         for \\n",
    )
}
