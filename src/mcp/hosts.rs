//! The form of a tool's result for one client, and the hosts that need a plain one.

use super::era::{self, Era};
use crate::config::Policy;
use crate::config::settings::ResultForm;

/// With the note that continues it, a page stays under 32 KiB.
const MAX_PLAIN_PAGE_BYTES: usize = 32_000;

/// By `clientInfo.name`. Each gives its model `structuredContent` in place of the text, cuts a
/// result of 64 KiB, or both.
const PLAIN_HOSTS: [&str; 6] = [
    "claude-code",
    "codex-mcp-client",
    "gemini-cli-mcp-client",
    "Visual Studio Code",
    "Visual Studio Code - Insiders",
    "Code - OSS",
];

pub fn needs_plain_results(client_name: &str) -> bool {
    PLAIN_HOSTS.contains(&client_name)
}

/// What a request's sender can take.
#[derive(Clone, Copy)]
pub struct Form {
    pub era: Era,
    /// Results have `structuredContent`, and tools an `outputSchema`.
    pub is_structured: bool,
    pub has_audio: bool,
    pub output_bytes: usize,
}

impl Form {
    pub fn new(policy: &Policy, era: Era, version: &str, is_plain_host: bool) -> Form {
        let is_structured = match policy.settings.results {
            ResultForm::Auto => !is_plain_host,
            ResultForm::Plain => false,
            ResultForm::Structured => true,
        };
        let mut output_bytes = policy.limits.output_bytes;
        if !is_structured && !policy.settings.names_max_output {
            output_bytes = output_bytes.min(MAX_PLAIN_PAGE_BYTES);
        }
        Form {
            era,
            is_structured,
            has_audio: version != era::OLDEST,
            output_bytes,
        }
    }
}
