//! Makes the kernel answer as an unusual filesystem does. Mounting one would take root.

use std::collections::BTreeMap;

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

#[derive(Clone, Copy)]
pub enum Quirk {
    /// FUSE and NFS.
    NoRenameFlags,
    NoHardLinks,
    NoChmod,
    /// No file can be replaced, as if each were mounted.
    MountPoints,
}

fn filter(quirk: Quirk) -> BpfProgram {
    let (call, flags, errno) = match quirk {
        Quirk::NoRenameFlags => (
            libc::SYS_renameat2,
            &[libc::RENAME_NOREPLACE, libc::RENAME_EXCHANGE][..],
            libc::EINVAL,
        ),
        Quirk::NoHardLinks => (libc::SYS_linkat, &[][..], libc::EPERM),
        Quirk::NoChmod => (libc::SYS_fchmod, &[][..], libc::EPERM),
        Quirk::MountPoints => (
            libc::SYS_renameat2,
            &[0, libc::RENAME_EXCHANGE][..],
            libc::EBUSY,
        ),
    };
    let rule = |flags: u32| {
        let condition =
            SeccompCondition::new(4, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, flags.into());
        SeccompRule::new(vec![condition.unwrap()]).unwrap()
    };
    let rules = BTreeMap::from([(call, flags.iter().copied().map(rule).collect())]);
    let arch = std::env::consts::ARCH.try_into().unwrap();
    let answer = SeccompAction::Errno(errno as u32);
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, answer, arch);
    filter.unwrap().try_into().unwrap()
}

/// The processes that `start` starts meet these quirks. Their own filters still kill as before.
pub fn with_quirks<T: Send>(quirks: &[Quirk], start: impl FnOnce() -> T + Send) -> T {
    let filtered = || {
        for quirk in quirks {
            seccompiler::apply_filter(&filter(*quirk)).unwrap();
        }
        start()
    };
    std::thread::scope(|scope| scope.spawn(filtered).join().unwrap())
}
