//! `append_file` and `copy_file`, which the official server has beside `write_file`.

use super::args::arguments;
use super::hints::with_lookalike;
use crate::coordinator::ops::WriteOptions;
use crate::coordinator::{Cause, Request, Result, ops};
use crate::util::escape::Escaped;
use crate::wire::{Content, Existing, Place};

arguments!(AppendFile {
    path: String = "",
    content: String = "",
    encoding: Option<String> = "",
});

pub async fn append(request: &Request, args: AppendFile) -> Result<String> {
    let options = WriteOptions {
        place: Place::End,
        make_parents: true,
        ..WriteOptions::new(Existing::Allowed)
    };
    ops::write(
        request,
        &args.path,
        Content::LikeFile {
            text: args.content,
            label: args.encoding,
        },
        options,
    )
    .await?;
    Ok(format!("Successfully appended to {}", Escaped(args.path)))
}

arguments!(CopyFile {
    source: String = "",
    destination: String = ""
});

pub async fn copy(request: &Request, args: CopyFile) -> Result<String> {
    let copy = async |source: &str| ops::copy(request, source, &args.destination, false).await;
    let outcome = with_lookalike(request, &args.source, copy).await;
    outcome.map_err(|error| {
        // This tool has no such argument.
        if matches!(error.cause, Cause::NeedsRecursive) {
            error.adding("Use copy_path for that")
        } else {
            error
        }
    })?;
    Ok(format!(
        "Successfully copied {} to {}",
        Escaped(args.source),
        Escaped(args.destination)
    ))
}
