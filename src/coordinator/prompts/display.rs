//! A question in words. What grantfs knows comes first; what the peer says is escaped and set apart.

use serde::{Deserialize, Serialize};

use super::{Question, Subject};
use crate::policy::Ops;
use crate::util::escape::{Escaped, clipped};

/// For the diff in `status`, and again for the paths.
const MAX_INFO_BYTES: usize = 64 * 1024;
/// A prompt is measured as it is displayed, so that no kind of padding can push a part out of sight unnoticed.
const MAX_PROMPT_BYTES: usize = 6000;
const MAX_PROMPT_LINES: usize = 100;
const MAX_PROMPT_LINE_BYTES: usize = 1000;
const MAX_PAGE_BYTES: usize = 512 * 1024;

/// The two texts that make up a whole question.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Part {
    /// Who asks for what, escaped.
    Heading,
    Diff,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Page {
    pub text: String,
    pub is_last: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct QuestionInfo {
    pub id: String,
    /// "consent" or "approval".
    pub kind: String,
    pub paths: Vec<String>,
    /// For a consent to a host, in place of `paths`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// For a consent, the peer's own words; otherwise the same as `summary`.
    pub message: String,
    /// In our words.
    pub summary: String,
    pub requester: String,
    pub operations: Vec<String>,
    pub diff: Option<String>,
    /// Why the change could not be undone.
    pub cannot_undo: Option<String>,
    /// Some of `paths` or of `diff` is left out.
    #[serde(default)]
    pub is_cut: bool,
    /// The command that prints all of it.
    #[serde(default)]
    pub show_command: String,
}

pub fn cut_notice(id: &str) -> String {
    format!(
        "This is cut; `grantfs show {}` prints all of it.",
        Escaped(id)
    )
}

impl Page {
    /// What follows the byte at `offset`. `None` once the question is answered, or if no page
    /// starts there.
    pub fn of(question: &Question, part: Part, offset: usize) -> Option<Page> {
        let page_of = |text: &str| {
            let rest = text.get(offset..).filter(|_| question.is_open())?;
            let end = rest.floor_char_boundary(MAX_PAGE_BYTES);
            Some(Page {
                text: rest[..end].into(),
                is_last: end == rest.len(),
            })
        };
        match part {
            Part::Heading => {
                page_of(&Vec::from_iter(QuestionInfo::outline(question).lines()).join("\n"))
            }
            Part::Diff => page_of(&question.diff.borrow()),
        }
    }
}

impl QuestionInfo {
    /// Of bounded size.
    pub fn of(question: &Question) -> QuestionInfo {
        let mut info = QuestionInfo::outline(question);
        let mut path_bytes = 0;
        info.paths.retain(|path| {
            path_bytes += path.len();
            path_bytes <= MAX_INFO_BYTES
        });
        let diff = question.diff.borrow();
        info.is_cut = path_bytes > MAX_INFO_BYTES || diff.len() > MAX_INFO_BYTES;
        if diff.len() > MAX_INFO_BYTES {
            let start = clipped(&diff, MAX_INFO_BYTES);
            info.diff = Some(format!("{start}\n\\ {}\n", cut_notice(&question.id)));
        } else if !diff.is_empty() {
            info.diff = Some(diff.clone());
        }
        info
    }

    /// With every path, and no diff.
    fn outline(question: &Question) -> QuestionInfo {
        let (message, ops, cannot_undo) = match &question.subject {
            Subject::Consent { message, ops, .. } => (message.clone(), *ops, None),
            Subject::Host { .. } => (String::new(), Ops::NONE, None),
            Subject::Change { unsaved, .. } => (question.headline(), Ops::NONE, unsaved.clone()),
        };
        QuestionInfo {
            id: question.id.clone(),
            kind: question.kind().into(),
            paths: question.paths.iter().map(|it| it.text().into()).collect(),
            host: question.host(),
            message,
            summary: question.headline(),
            requester: question.requester(),
            operations: ops.names().into_iter().map(String::from).collect(),
            diff: None,
            cannot_undo,
            is_cut: false,
            show_command: format!("grantfs show {}", question.id),
        }
    }

    /// Escaped. Every line that a peer could shape starts with a mark of ours.
    fn lines(&self) -> impl Iterator<Item = String> {
        let (requester, summary) = (Escaped(&self.requester), Escaped(&self.summary));
        let mut lines = vec![format!("grantfs: {requester} asks to {summary}")];
        if self.paths.len() > 1 {
            lines.extend(self.paths.iter().map(|path| format!("  {}", Escaped(path))));
        }
        if self.kind == "consent" && !self.message.is_empty() {
            lines.push("Its own words, which grantfs has not checked:".into());
            lines.push(format!("| {}", Escaped(&self.message)));
        }
        let diff = self.diff.as_deref().unwrap_or_default();
        let quote = |line: &str| format!("| {}", Escaped(line.replace('\t', "    ")));
        let quoted = diff.split_terminator('\n').map(quote);
        lines.into_iter().chain(quoted)
    }

    /// For a dialog or a terminal.
    pub fn prompt(&self) -> String {
        let mut lines = Vec::new();
        let mut bytes = 0;
        let mut is_cut = self.is_cut;
        for line in self.lines() {
            is_cut |= line.len() > MAX_PROMPT_LINE_BYTES;
            let line = clipped(&line, MAX_PROMPT_LINE_BYTES);
            bytes += line.len();
            if bytes > MAX_PROMPT_BYTES || lines.len() == MAX_PROMPT_LINES {
                is_cut = true;
                break;
            }
            lines.push(line);
        }
        if is_cut {
            // Also at the start, since a host may show no more than that.
            let loss = if self.cannot_undo.is_some() {
                " The change cannot be undone."
            } else {
                ""
            };
            lines.insert(0, format!("grantfs: {}{loss}", cut_notice(&self.id)));
            lines.push(cut_notice(&self.id));
        }
        lines.join("\n")
    }
}
