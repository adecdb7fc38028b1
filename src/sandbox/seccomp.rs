//! Turns a profile's calls into seccomp filters.

use std::collections::{BTreeMap, BTreeSet};
use std::slice;

use seccompiler::SeccompAction::{self, Allow, Errno, Log};
use seccompiler::{BpfProgram, SeccompCmpArgLen, SeccompCondition, SeccompFilter, SeccompRule};

use super::profile::{Condition, SyscallRule, Value};
use super::{SealError, SealStep};

/// Gives the values that an `@name` in a profile may have.
pub type Pins<'a> = &'a dyn Fn(&str) -> Vec<u64>;

/// Compiled filters, in the order in which they must be installed.
pub struct Filters(Vec<BpfProgram>);

/// One alternative for each value.
fn alternatives(condition: &Condition, pins: Pins) -> Result<Vec<SeccompCondition>, String> {
    let (width, values) = match condition.value {
        Value::Int(value) => (SeccompCmpArgLen::Dword, vec![value & u64::from(u32::MAX)]),
        Value::Pinned(name) if pins(name).is_empty() => {
            return Err(format!("@{name} has no value"));
        }
        Value::Pinned(name) => (SeccompCmpArgLen::Qword, pins(name)),
    };
    let Condition { index, compare, .. } = condition;
    let with = |value| SeccompCondition::new(*index, width.clone(), compare.clone(), value);
    let conditions: Result<_, _> = values.into_iter().map(with).collect();
    conditions.map_err(|error| error.to_string())
}

fn program<'a>(
    calls: impl Iterator<Item = &'a SyscallRule>,
    pins: Pins,
    matched: SeccompAction,
    otherwise: SeccompAction,
) -> Result<BpfProgram, Box<dyn std::error::Error>> {
    let mut rules: BTreeMap<i64, Vec<SeccompRule>> = BTreeMap::new();
    let mut unconditional = Vec::new();
    for call in calls {
        if call.args.is_empty() {
            unconditional.push((call.number, Vec::new()));
            continue;
        }
        let mut combinations = vec![Vec::new()];
        for condition in call.args {
            let mut longer = Vec::new();
            for last in alternatives(condition, pins)? {
                let add_last = |earlier: &Vec<_>| [earlier, slice::from_ref(&last)].concat();
                longer.extend(combinations.iter().map(add_last));
            }
            combinations = longer;
        }
        for conditions in combinations {
            let rule = SeccompRule::new(conditions)?;
            rules.entry(call.number).or_default().push(rule);
        }
    }
    // To seccompiler, a call without rules always matches.
    rules.extend(unconditional);
    let arch = std::env::consts::ARCH.try_into()?;
    Ok(SeccompFilter::new(rules, otherwise, matched, arch)?.try_into()?)
}

/// A filter that holds the calls marked `notify` for a listener. seccompiler has no such action, so
/// it is put in the place of another.
pub fn notifying(calls: &[SyscallRule]) -> Result<BpfProgram, SealError> {
    let held = calls.iter().filter(|call| call.notify);
    let compiled = program(held, &|_| Vec::new(), Log, Allow);
    let mut program = compiled.step("compile the seccomp filter")?;
    for instruction in &mut program {
        if (instruction.code.into(), instruction.k) == (libc::BPF_RET, libc::SECCOMP_RET_LOG) {
            instruction.k = libc::SECCOMP_RET_USER_NOTIF;
        }
    }
    Ok(program)
}

impl Filters {
    /// An allowlist: any other call gets `otherwise`.
    pub fn compile(
        calls: &[SyscallRule],
        pins: Pins,
        otherwise: SeccompAction,
    ) -> Result<Filters, SealError> {
        let mut programs = Vec::new();
        // A filter has one action, so each errno takes its own. They go first, while seccomp() is still allowed.
        for errno in BTreeSet::from_iter(calls.iter().filter_map(|call| call.errno)) {
            let answered = calls.iter().filter(|call| call.errno == Some(errno));
            programs.push(program(answered, pins, Errno(errno as u32), Allow));
        }
        programs.push(program(calls.iter(), pins, Allow, otherwise));
        Result::from_iter(programs)
            .map(Filters)
            .step("compile the seccomp filter")
    }

    pub fn install(&self) -> Result<(), SealError> {
        for program in &self.0 {
            seccompiler::apply_filter_all_threads(program).step("install the seccomp filter")?;
        }
        Ok(())
    }
}
