//! `grantfs why`: goes as far as the decision, and says which layer stands behind it.

use std::rc::Rc;

use super::lookup::{locate_name, resolve};
use crate::config::ChangeKinds;
use crate::coordinator::change::{check_repositories, scan_tree};
use crate::coordinator::error::{Code, Error, Result};
use crate::coordinator::grants::{Grant, Grants, Need};
use crate::coordinator::request::Request;
use crate::coordinator::session::Session;
use crate::policy::repository::Effect;
use crate::policy::{AbsPath, FileKind, Operation, Ops, Transfer};
use crate::sandbox::landlock_alone_withholds;
use crate::wire::{Kind, WorkerError};

const REMOVING: Ops = Ops::DELETE.union(Ops::RENAME);

pub struct Explanation {
    pub allowed: bool,
    /// After following links, as far as they could be followed.
    pub path: AbsPath,
    pub rule: String,
    pub layer: &'static str,
}

pub async fn explain(request: &Request, op: Ops, raw_path: &str) -> Result<Explanation> {
    let session = request.session;
    let path = if op.intersects(REMOVING) {
        locate_name(request, raw_path)?
    } else {
        request.locate(raw_path)?
    };
    request.log.borrow_mut().name(&path);
    let decided = try_out(request, op, path.clone()).await;
    let path = request.log.borrow().last_path().cloned().unwrap_or(path);
    let allowed = decided.is_ok();
    let (rule, layer) = match decided {
        Ok(rule) => (rule, "Landlock and seccomp hold the worker to that grant"),
        Err(error) if error.code == Code::Denied => {
            explain_refusal(session, op, &path, error.message)
        }
        Err(error) => return Err(error),
    };
    Ok(Explanation {
        allowed,
        path,
        rule,
        layer,
    })
}

/// The rule, and the layer that enforces it.
fn explain_refusal(
    session: &Session,
    op: Ops,
    path: &AbsPath,
    refusal: String,
) -> (String, &'static str) {
    let layer = if refusal == hard_linked(path).message {
        "grantfs's own code: the worker's check"
    } else {
        layer_refusing(session.grants, op, path)
    };
    let need = Need::of(op, FileKind::Unknown);
    if session.policy.askable_at(path).contains(op)
        && session.grants.check_rules(path, need).is_ok()
    {
        let consequence = "so nothing is granted there until the user approves a request";
        return (format!("{path} lies under a --root, {consequence}"), layer);
    }
    (refusal, layer)
}

/// Asks what the operation would ask, and says what allows it.
async fn try_out(request: &Request, op: Ops, path: AbsPath) -> Result<String> {
    let policy = request.session.policy;
    let removes = op.intersects(REMOVING);
    let (at, meta) = resolve(request, path, Need::of(op, FileKind::Unseen), !removes).await?;
    let kind = meta.map_or(Kind::File, |meta| meta.kind);
    request.authorize(at.path().clone(), Need::of(op, kind.into()))?;
    if op.intersects(Ops::CHANGE) {
        let effect = if removes {
            Effect::Removes
        } else {
            Effect::Puts
        };
        check_repositories(request, at.path(), effect)?;
    }
    if removes {
        request.session.grants.check_displace(&at)?;
    }
    if removes && kind == Kind::Folder {
        scan_tree(request, &at, Transfer::Delete, false).await?;
    }
    let is_hard_linked = kind == Kind::File && meta.is_some_and(|meta| meta.links > 1);
    if policy.settings.refuse_hard_links && is_hard_linked && op != Ops::LIST {
        return Err(hard_linked(at.path()));
    }
    let change = match op {
        Ops::DELETE => ChangeKinds::DELETE,
        Ops::RENAME => ChangeKinds::RENAME,
        Ops::WRITE => ChangeKinds::OVERWRITE,
        Ops::CREATE => ChangeKinds::ADD,
        _ => ChangeKinds::empty(),
    };
    let (grant, is_change) = (at.grant(), op.intersects(Ops::CHANGE));
    let mut rule = format!("the policy grants {} on {}", grant.ops(), grant.path());
    if policy.settings.ask.intersects(change) {
        rule += ", and --ask holds each such change for the user";
    }
    for lift in policy
        .rules
        .describe_lifts(at.path(), kind.into(), is_change)
    {
        rule += &format!("; {lift}");
    }
    if op == Ops::READ
        && kind == Kind::File
        && let Some(cause) = policy.rules.blanking(at.path())
    {
        rule += &format!("; it is served with any credential blanked, since {cause}");
    }
    Ok(rule)
}

fn hard_linked(path: &AbsPath) -> Error {
    Error::from_worker(WorkerError::HardLinked, path)
}

/// What would still stand in the way if the decision let it through.
fn layer_refusing(grants: &Grants, op: Ops, path: &AbsPath) -> &'static str {
    let all = grants.all();
    let serves = |grant: &&Rc<Grant>| grant.covers(path) && grant.ops().contains(op);
    let serving = Vec::from_iter(all.iter().filter(serves));
    if let Some(grant) = serving.first() {
        let is_unreadable = |grant: &&Rc<Grant>| is_withheld_from_gate(grants, grant, path);
        return match op {
            _ if !grant.is_folder() => {
                "grantfs's own code, which withholds the operation from the worker's sandbox"
            }
            // A hostile worker could open a folder by itself.
            Ops::LIST | Ops::WATCH => {
                "grantfs's own code: the coordinator's check, then the gate, if the worker asks it"
            }
            Ops::READ if serving.iter().all(is_unreadable) => {
                "grantfs's own code: the coordinator's check, then the gate; and the kernel, by Landlock"
            }
            _ => "grantfs's own code: the coordinator's check, then the gate",
        };
    }
    let mut in_reach = all.iter().filter(|grant| grant.folder.covers(path));
    if op != Ops::WATCH
        && in_reach.all(|grant| landlock_alone_withholds(op, grant.ops(), grant.is_folder()))
    {
        return "the kernel, by Landlock and seccomp";
    }
    "the kernel, by seccomp"
}

/// Whether `path` is hidden, and Landlock lets the gate read no folder above it. The gate gets no
/// right on the grant's top, a hidden folder, or one that a pattern or a fixed path goes through.
fn is_withheld_from_gate(grants: &Grants, grant: &Grant, path: &AbsPath) -> bool {
    let operations = [
        Operation::Use(Ops::READ),
        Operation::PlaceLink,
        Operation::Displace,
    ];
    let kind = FileKind::Folder;
    let needs = operations.map(|operation| Need { operation, kind });
    let is_guarded = |folder: AbsPath| {
        needs
            .iter()
            .any(|need| grants.check_rules(&folder, *need).is_err())
    };
    let above = path.ancestors().skip(1);
    let mut between = above.take_while(|folder| !folder.covers(grant.path()));
    let reading = Need::of(Ops::READ, FileKind::File);
    grants.check_rules(path, reading).is_err() && between.all(is_guarded)
}
