//! `grantfs why`: takes the road as far as the decision, and says which layer stands behind it.

use super::Call;
use crate::coordinator::grants::Need;
use crate::coordinator::queue::Access;
use crate::coordinator::{Code, Result};
use crate::policy::{AbsPath, ChangeKinds, FileKind, Ops};
use crate::sandbox::landlock_alone_withholds;
use crate::wire::Kind;

pub struct Explanation {
    pub allowed: bool,
    /// After following links, as far as they could be followed.
    pub path: AbsPath,
    pub rule: String,
    pub layer: &'static str,
}

const REMOVING: Ops = Ops::DELETE.with(Ops::RENAME);
const BOTH_LAYERS: &str = "Landlock and seccomp hold the worker to that grant";
const OWN_CODE: &str = "grantfs's own code, not the kernel";

impl Call {
    pub async fn explain(&self, op: Ops, raw_path: &str) -> Result<Explanation> {
        let [path] = match op.has_any(REMOVING) {
            true => self.enter_names([raw_path]).await?,
            false => self.enter([raw_path], Access::Read).await?,
        };
        let decided = self.decide(op, path.clone()).await;
        let path = self.paths.borrow().in_order.last().cloned().unwrap_or(path);
        let refusal = match decided {
            Ok(rule) => {
                return Ok(Explanation {
                    allowed: true,
                    path,
                    rule,
                    layer: BOTH_LAYERS,
                });
            }
            Err(error) if error.code == Code::Denied => error.message,
            Err(error) => return Err(error),
        };
        let is_askable = self.session.policy.askable_at(&path).has(op)
            && self
                .session
                .grants
                .check_rules(&path, Need::of(op, FileKind::Unknown))
                .is_ok();
        let rule = if is_askable {
            format!(
                "{path} lies under a --root, so nothing is granted there until the user approves a request"
            )
        } else {
            refusal
        };
        Ok(Explanation {
            allowed: false,
            layer: self.layer_refusing(op, &path),
            path,
            rule,
        })
    }

    async fn decide(&self, op: Ops, path: AbsPath) -> Result<String> {
        let removes = op.has_any(REMOVING);
        let (at, meta) = self
            .resolve(path, Need::before_looking(op), !removes)
            .await?;
        let kind = meta.map_or(Kind::File, |meta| meta.kind);
        self.authorize(at.path().clone(), Need::of(op, kind.shape()))?;
        if removes {
            self.session.grants.check_movable(&at)?;
        }
        if removes && kind == Kind::Folder {
            self.survey(
                super::tree::Plan {
                    source: &at,
                    destination: None,
                    removing: true,
                },
                false,
            )
            .await?;
        }
        let settings = &self.session.policy.settings;
        if settings.refuse_hard_links
            && kind == Kind::File
            && op != Ops::LIST
            && meta.is_some_and(|meta| meta.links > 1)
        {
            return Err(crate::coordinator::Error::from_fault(
                crate::wire::WorkerError::HardLinked,
                at.path(),
            ));
        }
        let kinds = [
            (Ops::DELETE, ChangeKinds::DELETE),
            (Ops::RENAME, ChangeKinds::RENAME),
            (Ops::WRITE, ChangeKinds::OVERWRITE),
            (Ops::CREATE, ChangeKinds::ADD),
        ];
        let is_held = kinds
            .iter()
            .any(|(kind_of, kinds)| *kind_of == op && settings.ask.has_any(*kinds));
        let held = if is_held {
            ", and --ask holds each such change for the user"
        } else {
            ""
        };
        let mut clauses = vec![format!(
            "the policy grants {} on {}{held}",
            at.grant().ops,
            at.grant().path
        )];
        let rules = &self.session.policy.rules;
        clauses.extend(rules.describe_lifts(at.path(), kind.shape(), op.has_any(Ops::CHANGE)));
        Ok(clauses.join("; "))
    }

    /// What would still stand in the way if the path check let it through.
    fn layer_refusing(&self, op: Ops, path: &AbsPath) -> &'static str {
        let grants = self.session.grants.all();
        if grants
            .iter()
            .any(|grant| grant.covers(path) && grant.ops.has(op))
        {
            return OWN_CODE;
        }
        let mut in_reach = grants.iter().filter(|grant| grant.folder.covers(path));
        match op == Ops::WATCH
            || !in_reach.all(|grant| landlock_alone_withholds(op, grant.ops, grant.is_folder))
        {
            true => "the kernel, by seccomp",
            false => "the kernel, by Landlock and seccomp",
        }
    }
}
