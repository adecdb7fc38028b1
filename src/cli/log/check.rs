//! `log --verify`: reports on each session's chain.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::Path;

use crate::audit::verify::{self, ChainBreak};
use crate::cli::Stop;
use crate::util::escape::Escaped;
use crate::util::phrases::counted;

/// Unlike `output::print`, a closed pipe must not turn a failure into exit 0.
fn say(line: String) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

pub fn run(state: &Path, sessions: &BTreeSet<String>) -> Result<(), Stop> {
    let mut records = 0;
    let mut checked = 0;
    let mut unsealed = 0;
    let mut failed = 0;
    for session in sessions {
        match verify::session(state, session) {
            Ok(intact) => {
                if let count @ 1.. = intact.evicted {
                    say(format!(
                        "session {session}: rotation evicted its first {count} records"
                    ));
                }
                if intact.is_cut_short {
                    say(format!(
                        "session {session}: its last line is cut short, as after a crash"
                    ));
                }
                records += intact.records;
                checked += usize::from(intact.records > 0);
                unsealed += usize::from(intact.records > 0 && !intact.is_sealed);
            }
            Err(ChainBreak { file, line, fault }) => {
                let file = Escaped(file.as_os_str().as_encoded_bytes());
                say(format!("session {session}, line {line} of {file}: {fault}"));
                failed += 1;
            }
        }
    }
    if failed > 0 {
        let all = failed + checked;
        return Err(format!("logs that failed the check: {failed} of {all}").into());
    }
    let sessions = counted(checked, "session");
    say(format!("Intact: {records} records of {sessions}."));
    if unsealed > 0 {
        say(format!(
            "Live or killed sessions, whose removed tail would not show: {unsealed}."
        ));
    }
    Ok(())
}
