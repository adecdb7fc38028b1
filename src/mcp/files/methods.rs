//! Each method: from its parameters to its operation, and from the outcome to its result.

use base64_simd::{STANDARD, URL_SAFE_NO_PAD};
use serde::Serialize;
use serde_bytes::ByteBuf;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::params::{self, Method, NewKind};
use crate::coordinator::grants::{AccessRequest, LockOptions};
use crate::coordinator::ops::{Listing, WriteOptions};
use crate::coordinator::{Cause, Code, Request, Result, ops};
use crate::mcp::{jsonrpc, mime};
use crate::policy::path::MAX_PATH;
use crate::policy::{Ops, RelPath};
use crate::util::escape::clipped;
use crate::util::timestamp;
use crate::wire::{
    Content, Data, Encoding, EventKind, Existing, Filter, Kind, ListQuery, PageEntry, Place, Read,
    Skip, Time,
};

const DEFAULT_LENGTH: u64 = 1 << 20;
/// Escaping can make a name six times as long, and the reply must stay under 10 MiB.
const PAGE_NAME_BYTES: usize = 1 << 20;

/// A method's result, with the parts of it that the proxy acts on.
pub struct MethodResult {
    pub result: Box<RawValue>,
    /// The lock that the peer now holds.
    pub lock_id: Option<String>,
    /// The question that the request waits for.
    pub pending_id: Option<String>,
}

impl MethodResult {
    fn new(result: &impl Serialize) -> MethodResult {
        MethodResult {
            result: jsonrpc::raw(result),
            lock_id: None,
            pending_id: None,
        }
    }

    fn with_lock(mut result: Value, lock_id: Option<String>) -> MethodResult {
        result["lockId"] = lock_id.clone().into();
        MethodResult {
            lock_id,
            ..MethodResult::new(&result)
        }
    }
}

pub async fn answer(request: &Request, parsed: &Result<Method>) -> Result<MethodResult> {
    let outcome = request.run(async || attempt(request, parsed).await).await;
    match parsed.as_ref().ok().and_then(Method::path) {
        Some(path) => outcome.map_err(|error| error.with("path", clipped(path, MAX_PATH))),
        None => outcome,
    }
}

async fn attempt(request: &Request, parsed: &Result<Method>) -> Result<MethodResult> {
    match parsed.as_ref().map_err(Clone::clone)? {
        Method::Read(params) => read(request, params).await,
        Method::List(params) => list(request, params).await,
        Method::Consent(params) => Box::pin(consent(request, params)).await,
        Method::Write(params) => Box::pin(write(request, params)).await,
        Method::Create(params) => Box::pin(create(request, params)).await,
        Method::Delete(params) => Box::pin(delete(request, params)).await,
        Method::Rename(params) => Box::pin(rename(request, params)).await,
        Method::Watch(params) => watch(request, params).await,
        Method::Unwatch(params) => {
            let done = ops::unwatch(request, &params.watch_id).await?;
            Ok(MethodResult::new(&json!({"unwatched": done})))
        }
        Method::Unlock(params) => {
            let done = ops::unlock(request, &params.lock_id).await?;
            Ok(MethodResult::new(&json!({"unlocked": done})))
        }
        Method::Stat(params) => stat(request, params).await,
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
        Some(label) => Encoding::Text(clipped(label, 64)),
        None => Encoding::Text("utf-8".into()),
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

async fn consent(request: &Request, params: &params::Consent) -> Result<MethodResult> {
    let named = params.operations.as_ref().map(Ops::named).transpose();
    let ops = named.map_err(|cause| Code::InvalidParams.because(cause))?;
    let wanted = AccessRequest {
        paths: params.requested_paths.clone(),
        ops,
        message: params.message.clone().unwrap_or_default(),
    };
    let consent = ops::consent(request, &wanted, true).await?;
    let approved: Vec<_> = consent.approved.iter().map(|path| path.text()).collect();
    let grants: Vec<_> = consent.grants.iter().map(|grant| grant.info()).collect();
    let mut result =
        json!({"granted": !approved.is_empty(), "approvedPaths": approved, "grants": grants});
    let pending_id = consent.pending.map(|question| question.id.clone());
    if let Some(id) = &pending_id {
        result["pendingId"] = id.clone().into();
    }
    if !consent.refusals.is_empty() {
        result["refusals"] = consent.refusals.clone().into();
    }
    Ok(MethodResult {
        pending_id,
        ..MethodResult::new(&result)
    })
}

async fn read(request: &Request, params: &params::Read) -> Result<MethodResult> {
    let max_bytes = request.session.policy.limits.chunk_bytes as u64;
    let length = params.length.unwrap_or(DEFAULT_LENGTH).min(max_bytes) as usize;
    let range = Read {
        offset: params.offset.unwrap_or(0),
        length,
        encoding: encoding(&params.encoding),
    };
    let lock = lock_options(params.keep_locked, &params.lock_id);
    let read = ops::read(request, &params.path, &range, &lock).await?;
    let mut result = json!({
        "bytesRead": read.chunk.bytes_read,
        "eof": read.chunk.eof,
        "mimeType": mime::by_extension(&read.path),
        "size": read.chunk.meta.size,
        "version": read.chunk.meta.exact_version().to_string(),
    });
    result["content"] = match read.chunk.data {
        Data::Text(text) => text.into(),
        Data::Bytes(bytes) => STANDARD.encode_to_string(bytes).into(),
    };
    Ok(MethodResult::with_lock(result, read.lock_id))
}

async fn write(request: &Request, params: &params::Write) -> Result<MethodResult> {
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
    let existing = match params.create {
        Some(true) => Existing::Allowed,
        _ => Existing::Required,
    };
    let options = WriteOptions {
        place,
        if_version: params.if_version.as_ref().and_then(|it| it.parse().ok()),
        lock: lock_options(params.keep_locked, &params.lock_id),
        ..WriteOptions::new(existing)
    };
    let changed = match ops::write(request, &params.path, content, options).await {
        Err(error) if error.code == Code::NotFound && existing == Existing::Required => {
            return Err(error.adding("To make a new file, pass create: true"));
        }
        outcome => outcome?,
    };
    let version = changed.after.map(|meta| meta.exact_version().to_string());
    let result = json!({"bytesWritten": changed.written[0].length, "version": version});
    Ok(MethodResult::with_lock(result, changed.lock_id))
}

fn decode_base64(text: &str) -> Result<Vec<u8>> {
    let invalid = |_| {
        Code::InvalidParams.because("the content is not base64; encode it, or name a text encoding")
    };
    base64_simd::forgiving_decode_to_vec(text.as_bytes()).map_err(invalid)
}

/// The result of `files/list`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ListResult<'a> {
    entries: Vec<ListedEntry<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_cursor: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    skipped: Option<Value>,
}

/// One entry of a listing.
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
    let meta = entry.meta.as_ref();
    ListedEntry {
        lossy: name.as_bytes() != entry.path.bytes(),
        name,
        r#type: type_name(entry.kind),
        size: meta.filter(|_| entry.kind == Kind::File).map(|it| it.size),
        modified: meta.and_then(|meta| time(meta.modified)),
    }
}

fn cursor_after(path: RelPath) -> String {
    format!("after.{}", URL_SAFE_NO_PAD.encode_to_string(path.bytes()))
}

fn position(cursor: &str) -> Result<RelPath> {
    let decode = || {
        let encoded = cursor.strip_prefix("after.")?;
        let bytes = URL_SAFE_NO_PAD.decode_to_vec(encoded).ok()?;
        RelPath::try_from(ByteBuf::from(bytes)).ok()
    };
    let invalid = "that is not a cursor; pass the last reply's nextCursor as it is";
    decode().ok_or_else(|| Code::InvalidParams.because(invalid))
}

async fn list(request: &Request, params: &params::List) -> Result<MethodResult> {
    let recursive = params.recursive == Some(true);
    let query = ListQuery {
        max_depth: if recursive { usize::MAX } else { 1 },
        filter: Filter {
            skip_dotfiles: params.include_hidden != Some(true),
            ..Filter::default()
        },
        with_meta: true,
        after: params.cursor.as_deref().map(position).transpose()?,
        max_entries: request.session.policy.limits.page_entries,
        max_bytes: PAGE_NAME_BYTES,
    };
    let Listing { page, next, .. } = ops::list(request, &params.path, &query).await?;
    let unreadable = page.gaps.count(Skip::Unreadable);
    let too_deep = page.gaps.count(Skip::TooDeep);
    let skipped = json!({"unreadable": unreadable, "tooDeep": too_deep});
    Ok(MethodResult::new(&ListResult {
        entries: page.entries.iter().map(listed).collect(),
        next_cursor: next.map(cursor_after),
        skipped: (unreadable > 0 || too_deep > 0).then_some(skipped),
    }))
}

async fn create(request: &Request, params: &params::Create) -> Result<MethodResult> {
    let lock = lock_options(params.keep_locked, &params.lock_id);
    let changed = match params.r#type {
        NewKind::Directory => ops::make_folder(request, &params.path, false, lock).await?,
        NewKind::File => {
            let options = WriteOptions {
                lock,
                ..WriteOptions::new(Existing::Refused)
            };
            let empty = Content::Bytes(ByteBuf::new());
            ops::write(request, &params.path, empty, options).await?
        }
    };
    let result = json!({"created": changed.written[0].is_new});
    Ok(MethodResult::with_lock(result, changed.lock_id))
}

async fn delete(request: &Request, params: &params::Delete) -> Result<MethodResult> {
    let lock = lock_options(params.keep_locked, &params.lock_id);
    let recursive = params.recursive == Some(true);
    let changed = ops::delete(request, &params.path, recursive, lock).await?;
    let result = json!({"deleted": true});
    Ok(MethodResult::with_lock(result, changed.lock_id))
}

async fn rename(request: &Request, params: &params::Rename) -> Result<MethodResult> {
    let lock = lock_options(params.keep_locked, &params.lock_id);
    let overwrite = params.overwrite == Some(true);
    match ops::rename(request, &params.old_path, &params.new_path, overwrite, lock).await {
        Ok(lock_id) => Ok(MethodResult::with_lock(json!({"renamed": true}), lock_id)),
        Err(error) if matches!(error.cause, Cause::Replaceable) => {
            Err(error.adding("To replace it, pass overwrite: true"))
        }
        Err(error) => Err(error),
    }
}

async fn watch(request: &Request, params: &params::Watch) -> Result<MethodResult> {
    let mut events = vec![EventKind::Modified, EventKind::Created, EventKind::Deleted];
    if let Some(named) = &params.events {
        events.retain(|kind| named.contains(kind));
    }
    let recursive = params.recursive == Some(true);
    let id = ops::watch(request, &params.path, recursive, events).await?;
    let mut result = json!({"watching": true, "watchId": id});
    if let Some(warning) = ops::watch_warning(request, &id) {
        result["warning"] = warning.into();
    }
    Ok(MethodResult::new(&result))
}

async fn stat(request: &Request, params: &params::Stat) -> Result<MethodResult> {
    let meta = ops::stat(request, &params.path).await?;
    Ok(MethodResult::new(&json!({
        "type": type_name(meta.kind),
        "size": meta.size,
        "modified": time(meta.modified),
        "version": meta.exact_version().to_string(),
    })))
}
