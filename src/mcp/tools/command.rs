//! `run_command`.

use std::time::Duration;

use super::args::{Count, arguments};
use super::page::budget;
use crate::coordinator::ops::{self, Invocation};
use crate::coordinator::{Code, Error, Request, Result};

const DEFAULT_SECONDS: u64 = 120;

arguments!(Run {
    command: String = "For sh -c",
    cwd: Option<String> = "By default the first folder",
    timeout: Count = "Seconds; 120 by default",
});

pub async fn run(request: &Request, args: Run) -> Result<String> {
    if args.command.trim().is_empty() || args.timeout.0 == Some(0) {
        return Err(Code::InvalidParams.because("give a command, and a timeout of at least 1"));
    }
    let cwd = args.cwd.as_deref().filter(|cwd| !cwd.is_empty());
    let invocation = Invocation {
        command: &args.command,
        cwd: cwd.unwrap_or("."),
        timeout: Some(Duration::from_secs(
            args.timeout.0.unwrap_or(DEFAULT_SECONDS),
        )),
        kept_bytes: budget(request) / 3,
    };
    let ran = ops::run_command(request, &invocation).await?;
    let output = &ran.output;
    let notes = [&ran.changed.ids[..], &output.advice].concat().join("\n");
    let text = format!("{}{}{notes}", output.start, output.end);
    if let Some(error) = ran.failure {
        let message = format!("{}\n{text}", error.message);
        return Err(Error { message, ..error });
    }
    let ending = ran.ending.map(|it| it.to_string()).unwrap_or_default();
    Ok(format!("{ending}\n{text}"))
}
