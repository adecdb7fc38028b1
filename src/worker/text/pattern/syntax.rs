//! What a query's pattern means.

use grep_regex::{ErrorKind, RegexMatcher, RegexMatcherBuilder};
use regex_syntax::ParserBuilder;
use regex_syntax::hir::{
    Class, ClassBytes, ClassBytesRange, ClassUnicode, ClassUnicodeRange, Hir, HirKind, Look,
};

use crate::util::escape::clipped;
use crate::wire::{SearchQuery, WorkerError};

const MAX_PATTERN_BYTES: usize = 8 * 1024;

pub fn compile(query: &SearchQuery) -> Result<RegexMatcher, WorkerError> {
    if query.pattern.is_empty() || query.pattern.len() > MAX_PATTERN_BYTES {
        return Err(WorkerError::Invalid(format!(
            "the pattern must have from 1 to {MAX_PATTERN_BYTES} bytes"
        )));
    }
    let mut builder = RegexMatcherBuilder::new();
    builder
        .case_insensitive(query.ignore_case)
        .word(query.whole_word)
        .fixed_strings(query.literal)
        .multi_line(true);
    builder
        .crlf(true)
        .line_terminator((!query.multiline).then_some(b'\n'))
        .size_limit(4 << 20)
        .dfa_size_limit(2 << 20)
        .nest_limit(64);
    builder.build(&query.pattern).map_err(|error| {
        let cause = error.to_string();
        let last_line = cause.lines().last().unwrap_or_default();
        let cause = clipped(last_line.trim_start_matches("error: "), 200);
        let advice = match error.kind() {
            ErrorKind::NotAllowed(_) => "set multiline: true to match across lines",
            _ if query.literal => "search for a shorter text",
            _ => "fix it, or set literal: true; there is no look-around or backreference",
        };
        WorkerError::Invalid(format!("the regex cannot be used ({cause}); {advice}"))
    })
}

/// The same expression that `compile` builds, which the library does not hand out.
pub fn parse(query: &SearchQuery) -> Result<Hir, WorkerError> {
    let pattern = match query.literal {
        true => &regex_syntax::escape(&query.pattern),
        false => &query.pattern,
    };
    let mut parser = ParserBuilder::new();
    parser.case_insensitive(query.ignore_case).utf8(false);
    parser.multi_line(true).crlf(true);
    let parsed = parser.build().parse(&format!("(?:{pattern})"));
    let mut hir = parsed.map_err(|error| WorkerError::Invalid(clipped(&error.to_string(), 200)))?;
    if !query.multiline {
        hir = within_line(hir);
    }
    if query.whole_word {
        let start = Hir::look(Look::WordStartHalfUnicode);
        hir = Hir::concat(vec![start, hir, Hir::look(Look::WordEndHalfUnicode)]);
    }
    Ok(hir)
}

/// Takes the newline out of every class.
fn within_line(hir: Hir) -> Hir {
    match hir.into_kind() {
        HirKind::Empty => Hir::empty(),
        HirKind::Literal(literal) => Hir::literal(literal.0),
        HirKind::Look(look) => Hir::look(look),
        HirKind::Class(Class::Unicode(mut class)) => {
            class.difference(&ClassUnicode::new([ClassUnicodeRange::new('\n', '\n')]));
            Hir::class(Class::Unicode(class))
        }
        HirKind::Class(Class::Bytes(mut class)) => {
            class.difference(&ClassBytes::new([ClassBytesRange::new(b'\n', b'\n')]));
            Hir::class(Class::Bytes(class))
        }
        HirKind::Repetition(mut repeated) => {
            *repeated.sub = within_line(*repeated.sub);
            Hir::repetition(repeated)
        }
        HirKind::Capture(mut group) => {
            *group.sub = within_line(*group.sub);
            Hir::capture(group)
        }
        HirKind::Concat(parts) => Hir::concat(parts.into_iter().map(within_line).collect()),
        HirKind::Alternation(parts) => {
            Hir::alternation(parts.into_iter().map(within_line).collect())
        }
    }
}

/// How many places of the expression a search can be in at once. At least 1.
pub fn width(hir: &Hir) -> usize {
    match hir.kind() {
        HirKind::Empty | HirKind::Look(_) | HirKind::Class(_) => 1,
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Repetition(repeated) => {
            let copies = repeated.max.unwrap_or(repeated.min).max(1);
            width(&repeated.sub).saturating_mul(copies as usize)
        }
        HirKind::Capture(group) => width(&group.sub).saturating_add(2),
        HirKind::Concat(parts) | HirKind::Alternation(parts) => {
            parts.iter().map(width).fold(0, usize::saturating_add)
        }
    }
}

pub fn has_literal_cr(hir: &Hir) -> bool {
    match hir.kind() {
        HirKind::Literal(literal) => literal.0.contains(&b'\r'),
        other => other.subs().iter().any(has_literal_cr),
    }
}
