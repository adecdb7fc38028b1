//! Each method: from its parameters to its operation, and from the outcome to its result.

use base64_simd::URL_SAFE_NO_PAD;
use serde::Serialize;
use serde_bytes::ByteBuf;
use serde_json::{Value, json};

use super::params::{self, Method, NewKind};
use crate::coordinator::Cause;
use crate::coordinator::grants::{AccessRequest, LockOptions};
use crate::coordinator::ops::{Listing, Readout, WriteOptions};
use crate::coordinator::{Code, Result};
use crate::coordinator::{Request, ops};
use crate::mcp::jsonrpc::{Body, Id};
use crate::mcp::mime;
use crate::policy::path::MAX_PATH;
use crate::policy::{Ops, RelPath};
use crate::util::escape::clipped;
use crate::util::timestamp;
use crate::wire::Read;
use crate::wire::{
    Content, Data, Encoding, EventKind, Existing, Filter, Gaps, Kind, ListQuery, PageEntry, Place,
    Time,
};

const DEFAULT_LENGTH: u64 = 1 << 20;
/// Escaping can make a name six times as long, and the reply must stay under 10 MiB.
const PAGE_NAME_BYTES: usize = 1 << 20;

/// The whole reply line.
pub async fn answer(request: &Request, id: &Id, parsed: &Result<Method>) -> Result<Vec<u8>> {
    let line = request
        .run(async || attempt(request, id, parsed.as_ref().map_err(Clone::clone)?).await)
        .await;
    let path = parsed.as_ref().ok().and_then(Method::path);
    line.map_err(|error| {
        path.into_iter().fold(error, |error, path| {
            error.with("path", clipped(path, MAX_PATH))
        })
    })
}

async fn attempt(request: &Request, id: &Id, parsed: &Method) -> Result<Vec<u8>> {
    let small = |result: Result<Value>| result.map(|result| Body::of(id, &result));
    match parsed {
        Method::Read(params) => read(request, id, params).await,
        Method::List(params) => list(request, id, params).await,
        Method::Consent(params) => small(Box::pin(consent(request, params)).await),
        Method::Write(params) => small(Box::pin(write(request, params)).await),
        Method::Create(params) => small(Box::pin(create(request, params)).await),
        Method::Delete(params) => small(Box::pin(delete(request, params)).await),
        Method::Rename(params) => small(Box::pin(rename(request, params)).await),
        Method::Watch(params) => small(watch(request, params).await),
        Method::Unwatch(params) => small(
            ops::unwatch(request, &params.watch_id)
                .await
                .map(|done| json!({"unwatched": done})),
        ),
        Method::Unlock(params) => small(
            ops::unlock(request, &params.lock_id)
                .await
                .map(|done| json!({"unlocked": done})),
        ),
        Method::Stat(params) => small(stat(request, params).await),
    }
}

fn lock_options(keep: Option<bool>, id: &Option<String>) -> LockOptions {
    LockOptions {
        keep: keep.unwrap_or(false),
        id: id.clone(),
    }
}

fn encoding(label: &Option<String>) -> Encoding {
    match label {
        Some(label) if label.eq_ignore_ascii_case("base64") => Encoding::Bytes,
        label => Encoding::Text(
            label
                .as_ref()
                .map_or("utf-8".into(), |label| clipped(label, 64)),
        ),
    }
}

fn type_name(kind: Kind) -> &'static str {
    match kind {
        Kind::File => "file",
        Kind::Folder => "directory",
        Kind::Link => "symlink",
        Kind::Other => "other",
    }
}

fn time(time: Time) -> Option<String> {
    jiff::Timestamp::new(time.seconds, time.nanos.try_into().ok()?)
        .ok()
        .map(timestamp)
}

async fn consent(request: &Request, params: &params::Consent) -> Result<Value> {
    let ops = params
        .operations
        .as_ref()
        .map(Ops::named)
        .transpose()
        .map_err(|cause| Code::InvalidParams.because(cause))?;
    let consent = ops::consent(
        request,
        &AccessRequest {
            paths: params.requested_paths.clone(),
            ops,
            message: params.message.clone().unwrap_or_default(),
        },
        true,
    )
    .await?;
    let approved: Vec<_> = consent.approved.iter().map(|path| path.text()).collect();
    let grants: Vec<_> = consent.grants.iter().map(|grant| grant.info()).collect();
    let mut result =
        json!({"granted": !approved.is_empty(), "approvedPaths": approved, "grants": grants});
    if let Some(question) = &consent.pending {
        result["pendingId"] = question.id.clone().into();
    }
    if !consent.refusals.is_empty() {
        result["refusals"] = consent.refusals.clone().into();
    }
    Ok(result)
}

async fn read(request: &Request, id: &Id, params: &params::Read) -> Result<Vec<u8>> {
    let most = request.session.policy.limits.chunk_bytes;
    let length = params.length.unwrap_or(DEFAULT_LENGTH).min(most as u64) as usize;
    let range = Read {
        offset: params.offset.unwrap_or(0),
        length,
        encoding: encoding(&params.encoding),
    };
    let lock = lock_options(params.keep_locked, &params.lock_id);
    let Readout {
        path,
        chunk,
        lock_id,
    } = ops::read(request, &params.path, &range, &lock).await?;
    let mut body = Body::new(id);
    match &chunk.data {
        Data::Text(text) => body.raw("{\"content\":").text(text),
        Data::Bytes(bytes) => body.raw("{\"content\":").base64(bytes),
    };
    body.rest(&json!({
        "size": chunk.meta.size,
        "mimeType": mime::by_extension(&path),
        "lockId": lock_id,
        "bytesRead": chunk.bytes_read,
        "eof": chunk.eof,
        "version": chunk.meta.version().to_string(),
    }));
    Ok(body.finish())
}

async fn write(request: &Request, params: &params::Write) -> Result<Value> {
    let place = match (params.offset, params.append.unwrap_or(false)) {
        (Some(_), true) => {
            return Err(Code::InvalidParams.because("give offset or append, not both"));
        }
        (Some(offset), false) if offset > 1 << 62 => {
            return Err(Code::InvalidParams.because("the offset is too large"));
        }
        (Some(offset), false) => Place::At(offset),
        (None, true) => Place::End,
        (None, false) => Place::Whole,
    };
    let content = match encoding(&params.encoding) {
        Encoding::Text(label) => Content::Text {
            text: params.content.clone(),
            label,
        },
        Encoding::Bytes => Content::Bytes(decode_base64(&params.content)?.into()),
    };
    let existing = if params.create == Some(true) {
        Existing::Allowed
    } else {
        Existing::Required
    };
    let if_version = params
        .if_version
        .as_ref()
        .and_then(|version| version.parse().ok());
    let options = WriteOptions {
        place,
        if_version,
        lock: lock_options(params.keep_locked, &params.lock_id),
        ..WriteOptions::new(existing)
    };
    let changed = match ops::write(request, &params.path, content, options).await {
        Err(error) if error.code == Code::NotFound && existing == Existing::Required => {
            return Err(error.adding("To make a new file, pass create: true"));
        }
        outcome => outcome?,
    };
    let version = changed.after.map(|meta| meta.version().to_string());
    Ok(
        json!({"bytesWritten": changed.written[0].length, "lockId": changed.lock_id, "version": version}),
    )
}

fn decode_base64(text: &str) -> Result<Vec<u8>> {
    let invalid = |_| {
        Code::InvalidParams.because("the content is not base64; encode it, or name a text encoding")
    };
    base64_simd::forgiving_decode_to_vec(text.as_bytes()).map_err(invalid)
}

#[derive(Serialize)]
struct ListedEntry<'a> {
    name: std::borrow::Cow<'a, str>,
    r#type: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    size: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    modified: Option<String>,
    /// The name is not UTF-8, and is shown with replacement characters.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    lossy: bool,
}

fn listed(entry: &PageEntry) -> ListedEntry<'_> {
    let name = String::from_utf8_lossy(entry.path.bytes());
    ListedEntry {
        lossy: name.as_bytes() != entry.path.bytes(),
        name,
        r#type: type_name(entry.kind),
        size: entry
            .meta
            .as_ref()
            .filter(|_| entry.kind == Kind::File)
            .map(|meta| meta.size),
        modified: entry.meta.as_ref().and_then(|meta| time(meta.modified)),
    }
}

async fn list(request: &Request, id: &Id, params: &params::List) -> Result<Vec<u8>> {
    let position = |cursor: &String| {
        let bytes = URL_SAFE_NO_PAD
            .decode_to_vec(cursor.strip_prefix("after.")?)
            .ok()?;
        RelPath::try_from(ByteBuf::from(bytes)).ok()
    };
    let invalid = || {
        Code::InvalidParams
            .because("that is not a cursor; pass the last reply's nextCursor as it is")
    };
    let query = ListQuery {
        max_depth: if params.recursive == Some(true) {
            usize::MAX
        } else {
            1
        },
        filter: Filter {
            skip_dotfiles: params.include_hidden != Some(true),
            ..Filter::default()
        },
        with_meta: true,
        after: params
            .cursor
            .as_ref()
            .map(|cursor| position(cursor).ok_or_else(invalid))
            .transpose()?,
        max_entries: request.session.policy.limits.page_entries,
        max_bytes: PAGE_NAME_BYTES,
    };
    let Listing { page, next, .. } = ops::list(request, &params.path, &query).await?;
    let mut body = Body::new(id);
    body.raw("{\"entries\":")
        .value(&page.entries.iter().map(listed).collect::<Vec<_>>());
    if let Some(next) = next {
        body.raw(",\"nextCursor\":").text(&format!(
            "after.{}",
            URL_SAFE_NO_PAD.encode_to_string(next.bytes())
        ));
    }
    if page.gaps != Gaps::default() {
        body.raw(",\"skipped\":")
            .value(&json!({"unreadable": page.gaps.unreadable, "tooDeep": page.gaps.too_deep}));
    }
    body.raw("}");
    Ok(body.finish())
}

async fn create(request: &Request, params: &params::Create) -> Result<Value> {
    let lock = lock_options(params.keep_locked, &params.lock_id);
    let changed = match params.r#type {
        NewKind::Directory => ops::make_folder(request, &params.path, false, lock).await?,
        NewKind::File => {
            let options = WriteOptions {
                lock: lock,
                ..WriteOptions::new(Existing::Refused)
            };
            ops::write(
                request,
                &params.path,
                Content::Bytes(ByteBuf::new()),
                options,
            )
            .await?
        }
    };
    Ok(json!({"created": changed.written[0].is_new, "lockId": changed.lock_id}))
}

async fn delete(request: &Request, params: &params::Delete) -> Result<Value> {
    let lock = lock_options(params.keep_locked, &params.lock_id);
    let lock_id = ops::delete(request, &params.path, params.recursive == Some(true), lock)
        .await?
        .lock_id;
    Ok(json!({"deleted": true, "lockId": lock_id}))
}

async fn rename(request: &Request, params: &params::Rename) -> Result<Value> {
    let lock = lock_options(params.keep_locked, &params.lock_id);
    let overwrite = params.overwrite == Some(true);
    let lock_id =
        match ops::rename(request, &params.old_path, &params.new_path, overwrite, lock).await {
            Err(error) if matches!(error.cause, Cause::Replaceable) => {
                return Err(error.adding("To replace it, pass overwrite: true"));
            }
            outcome => outcome?,
        };
    Ok(json!({"renamed": true, "lockId": lock_id}))
}

async fn watch(request: &Request, params: &params::Watch) -> Result<Value> {
    let every = [EventKind::Modified, EventKind::Created, EventKind::Deleted];
    let wanted = every.into_iter().filter(|kind| {
        params
            .events
            .as_ref()
            .is_none_or(|named| named.contains(kind))
    });
    let id = ops::watch(
        request,
        &params.path,
        params.recursive == Some(true),
        wanted.collect(),
    )
    .await?;
    Ok(json!({"watching": true, "watchId": id}))
}

async fn stat(request: &Request, params: &params::Stat) -> Result<Value> {
    let meta = ops::stat(request, &params.path).await?;
    let version = meta.version().to_string();
    Ok(
        json!({"type": type_name(meta.kind), "size": meta.size, "modified": time(meta.modified), "version": version}),
    )
}
