//! Tools about the session itself: its changes and its access.

use std::rc::Rc;

use super::args::{Count, List, arguments};
use super::browse::limits_of;
use super::page::PageText;
use crate::coordinator::grants::{AccessRequest, Grant};
use crate::coordinator::{Code, Error, Request, Result, ops};
use crate::policy::Ops;
use crate::undo::store::format::parse_change_id;

const MAX_CHANGES: usize = 100;

arguments!(Changes {
    cursor: Count = super::browse::CURSOR
});

pub async fn changes(request: &Request, args: Changes) -> Result<String> {
    let below = args.cursor.0.unwrap_or(u64::MAX);
    let changes = ops::own_changes(request, MAX_CHANGES + 1, below).await?;
    let mut lines = PageText::new(request);
    let mut shown = 0;
    for change in changes.iter().take(MAX_CHANGES) {
        let state = if change.is_undone { " (undone)" } else { "" };
        let (id, time) = (&change.id, &change.begin.time);
        if lines.push(format_args!("{id} {time} {}{state}", change.summary())) {
            shown += 1;
        }
    }
    let cursor = changes[..shown]
        .last()
        .filter(|_| shown < changes.len())
        .map(|last| last.number.to_string());
    Ok(lines.finish(cursor, "No changes"))
}

arguments!(Undo { id: Option<String> = "From list_changes; by default the last change" });

pub async fn undo(request: &Request, args: Undo) -> Result<String> {
    let own = |id: String| match parse_change_id(&id) {
        Some((session, number)) if session == request.session.id => Ok(number),
        _ => Err(Code::NotFound
            .because("this session has no change with that id; list_changes shows them")),
    };
    let number = args.id.filter(|id| !id.is_empty()).map(own).transpose()?;
    let Some((change, undone)) = ops::undo_own(request, number).await? else {
        return Err(Code::NotFound.because(
            "this client has made no such change in this session; list_changes shows them",
        ));
    };
    let mut lines = PageText::new(request);
    lines.push(format_args!("Undid {}: {}", change.id, change.summary()));
    for note in &undone.leftovers {
        lines.push(format_args!("[{note}]"));
    }
    Ok(lines.text)
}

arguments!(Access {
    path: String = "",
    operations: Option<List<String>> = "Of read, list, watch, create, write, delete, rename. By \
                                        default read, list and watch",
    reason: Option<String> = "Shown to the user",
});

pub async fn request_access(request: &Request, args: Access) -> Result<String> {
    let named = args
        .operations
        .filter(|list| !list.0.is_empty())
        .map(|list| Ops::named(list.0.iter().flat_map(|names| names.split(','))));
    let ops = named
        .transpose()
        .map_err(|cause| Code::InvalidParams.because(cause))?;
    let wanted = AccessRequest {
        paths: vec![args.path],
        ops,
        message: args.reason.unwrap_or_default(),
    };
    let consent = ops::ask_for_access(request, &wanted, false).await?;
    if let Some(question) = consent.pending {
        return Err(Error::pending(question));
    }
    if consent.grants.is_empty() {
        let refusal = consent.refusals.into_iter().next();
        return Err(Code::Denied.because(refusal.unwrap_or("nothing was granted".into())));
    }
    let line = |grant: &Rc<Grant>| {
        let until = match grant.info().expires_at {
            Some(time) => format!(" until {time}"),
            None => String::new(),
        };
        format!("Granted: {}{}{until}", grant.path(), limits_of(grant.ops()))
    };
    let lines: Vec<_> = consent.grants.iter().take(50).map(line).collect();
    Ok(lines.join("\n"))
}
