//! Why a connection was refused, and the way out.

use super::grants::Lack;
use crate::audit::record::{ROUTINE, UNGRANTED};
use crate::coordinator::prompts::{Question, Verdict};
use crate::policy::hosts::{Endpoint, HostPattern};
use crate::run::packages;

pub struct Refusal {
    /// For the log.
    pub outcome: &'static str,
    pub why: String,
}

/// A registry's files lie on further hosts, which `@packages` has too.
fn flag_for(endpoint: &Endpoint) -> String {
    let flag = format!("--net {}", HostPattern::of(endpoint));
    match packages::is_public(&endpoint.host) {
        true => format!("--net @packages or {flag}"),
        false => flag,
    }
}

impl Refusal {
    /// One that no grant of the host would lift.
    pub fn blocked(why: String) -> Refusal {
        let outcome = "blocked";
        Refusal { outcome, why }
    }

    pub fn of(lack: Lack, endpoint: &Endpoint, session_id: &str) -> Refusal {
        let host = HostPattern::of(endpoint);
        let now = format!("`grantfs grant {session_id} --net {host}`");
        let flag = flag_for(endpoint);
        let ungranted = format!("it is not granted; the user can allow it with {flag}");
        let (outcome, why) = match lack {
            Lack::Forbidden(why) => ("forbidden", why),
            Lack::Revoked => ("revoked", format!("it was revoked; {now} gives it back")),
            Lack::Routine => (ROUTINE, ungranted),
            Lack::Unknown => (UNGRANTED, format!("{ungranted}, or at once with {now}")),
        };
        Refusal { outcome, why }
    }

    /// For a host that the user has been asked about, and has not granted.
    pub fn after(question: &Question, endpoint: &Endpoint) -> Refusal {
        let (flag, id) = (flag_for(endpoint), &question.id);
        let (outcome, why) = match question.verdict() {
            Some(Verdict::Declined) => ("declined", question.refusal()),
            Some(_) => (
                UNGRANTED,
                format!("it is not granted; the user can allow it with {flag}"),
            ),
            None => (
                UNGRANTED,
                format!(
                    "it is not granted; try again once the user has run `grantfs approve {id}`, \
                     or has added {flag}"
                ),
            ),
        };
        Refusal { outcome, why }
    }

    pub fn words(&self, endpoint: &Endpoint) -> String {
        format!("a connection to {endpoint}: {}", self.why)
    }
}
