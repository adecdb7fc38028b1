use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::coordinator::grants::GrantInfo;
use crate::coordinator::limiter::Alert;
use crate::coordinator::prompts::{GrantOptions, Page, Part, QuestionInfo};
use crate::coordinator::session::Mode;
use crate::policy::AbsPath;
use crate::policy::hosts::HostPattern;

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "camelCase")]
pub enum Command {
    Status,
    Show {
        id: String,
        part: Part,
        offset: usize,
    },
    Approve {
        id: String,
        terms: GrantOptions,
        all_for: Option<Duration>,
    },
    Deny {
        id: String,
        reason: Option<String>,
    },
    Grant {
        path: AbsPath,
        terms: GrantOptions,
    },
    GrantHost {
        host: HostPattern,
        lifetime: Option<Duration>,
    },
    Revoke {
        grant: String,
    },
    Resume,
    Disconnect,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ControlReply {
    Status(Box<SessionStatus>),
    Page(Page),
    /// What happened, for the user to read.
    Done(String),
    Failed(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionStatus {
    pub id: String,
    pub pid: u32,
    pub mode: Mode,
    /// The folder for which `approve --always` remembers a host.
    pub project: Option<AbsPath>,
    pub grants: Vec<GrantStatus>,
    pub pending: Vec<QuestionInfo>,
    pub requester: String,
    pub suspended: bool,
    /// The paths that the session keeps locked.
    pub locks: Vec<String>,
    pub alerts: Vec<Alert>,
    /// The latest audit records, oldest first. `status` leaves them to `log`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recent: Vec<serde_json::Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GrantStatus {
    #[serde(flatten)]
    pub grant: GrantInfo,
    pub worker_pid: Option<i32>,
}
