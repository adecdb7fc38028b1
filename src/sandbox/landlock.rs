//! Builds Landlock domains from all that the kernel has, and insists that they are fully enforced.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::path::Path;
use std::sync::LazyLock;

use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetError, RulesetStatus, Scope,
};
use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::Errno;

use super::profile::{Access as Rights, SandboxProfile, Tags};
use super::{SealError, SealStep, checked};

/// Below this, a rename between folders is impossible inside any domain.
pub const FLOOR_ABI: i32 = 2;

#[derive(Clone, Copy, Debug)]
pub struct Support {
    /// What the kernel reports.
    pub abi: i32,
    fs: BitFlags<AccessFs>,
    net: BitFlags<AccessNet>,
    scopes: BitFlags<Scope>,
}

impl Support {
    pub fn has_truncate(&self) -> bool {
        self.fs.contains(AccessFs::Truncate)
    }

    pub fn has_tcp(&self) -> bool {
        self.net.contains(AccessNet::ConnectTcp)
    }

    pub fn has_signal_scope(&self) -> bool {
        self.scopes.contains(Scope::Signal)
    }

    pub fn has_abstract_scope(&self) -> bool {
        self.scopes.contains(Scope::AbstractUnixSocket)
    }

    /// Whether it governs connections to socket files that were bound outside a domain.
    pub fn has_socket_files(&self) -> bool {
        self.fs.contains(AccessFs::ResolveUnix)
    }

    fn create(&self) -> Result<RulesetCreated, RulesetError> {
        let mut ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        ruleset = ruleset.handle_access(self.fs)?;
        if !self.net.is_empty() {
            ruleset = ruleset.handle_access(self.net)?;
        }
        if !self.scopes.is_empty() {
            ruleset = ruleset.scope(self.scopes)?;
        }
        ruleset.create()
    }
}

/// What this kernel enforces, or why it is not enough and what to do about it.
pub fn support() -> Result<Support, String> {
    static SUPPORT: LazyLock<Result<Support, String>> = LazyLock::new(probe);
    SUPPORT.clone()
}

fn probe() -> Result<Support, String> {
    const VERSION: u32 = 1;
    const TURN_ON: &str = "add landlock to the lsm= list on the kernel's command line";
    const UPGRADE: &str =
        "grantfs needs Linux 5.19 or later; on Ubuntu 22.04, install linux-generic-hwe-22.04";
    // SAFETY: with this flag the call reads no memory and only returns a number.
    let abi = checked(unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0, 0, VERSION) });
    let abi = abi.map_err(|errno| match errno {
        Errno::OPNOTSUPP => format!("Landlock is turned off; {TURN_ON}"),
        _ => format!(
            "this kernel has no Landlock, or a container blocks the landlock_* system calls; {UPGRADE}"
        ),
    })?;
    if abi < FLOOR_ABI {
        return Err(format!(
            "this kernel's Landlock is ABI {abi}, which is too old; {UPGRADE}"
        ));
    }
    let known = ABI::from(abi);
    let mut support = Support {
        abi,
        fs: AccessFs::from_all(known),
        net: AccessNet::from_all(known),
        scopes: BitFlags::empty(),
    };
    // Some vendor kernels report an ABI whose scopes they reject, so each is tried for real.
    for scopes in Scope::from_all(known).iter().map(BitFlags::from) {
        if (Support { scopes, ..support }).create().is_ok() {
            support.scopes |= scopes;
        }
    }
    Ok(support)
}

/// Narrows this thread alone: beneath `root` it may read only `readable`, and what lies in those.
///
/// The `landlock` crate would need a `stat` that takes a path, which a gate must not have.
pub fn restrict_reading(root: BorrowedFd, readable: &[BorrowedFd]) -> std::io::Result<()> {
    #[repr(C, packed)]
    struct Rule {
        rights: u64,
        beneath: i32,
    }
    const PATH_BENEATH: i32 = 1;

    // A domain that does not allow `Refer` refuses every move between folders.
    let (read, refer) = (AccessFs::ReadFile as u64, AccessFs::Refer as u64);
    let handled = read | refer;
    let size = size_of_val(&handled);
    // SAFETY: the kernel reads `size` bytes, and nothing else owns the descriptor that it returns.
    let ruleset = unsafe {
        let made = libc::syscall(libc::SYS_landlock_create_ruleset, &handled, size, 0);
        OwnedFd::from_raw_fd(checked(made)?)
    };
    let id = ruleset.as_raw_fd();
    for (fd, rights) in readable.iter().map(|fd| (fd, read)).chain([(&root, refer)]) {
        let rule = Rule {
            rights,
            beneath: fd.as_raw_fd(),
        };
        // SAFETY: the kernel reads one `Rule`, which has its layout.
        checked(unsafe { libc::syscall(libc::SYS_landlock_add_rule, id, PATH_BENEATH, &rule, 0) })?;
    }
    // SAFETY: the call takes no pointer.
    checked(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, id, 0) })?;
    Ok(())
}

/// A domain under construction. Whatever is not allowed is denied.
pub struct Domain {
    ruleset: RulesetCreated,
    handled: BitFlags<AccessFs>,
}

#[derive(Clone, Copy, Default)]
pub struct Exceptions {
    /// Signals may leave the domain. A process that kills others, or whose children use PDEATHSIG,
    /// needs this.
    pub signals: bool,
    pub network: bool,
}

impl Domain {
    pub fn new(exceptions: Exceptions) -> Result<Domain, SealError> {
        let mut support = support().step("use Landlock")?;
        if exceptions.signals {
            support.scopes.remove(Scope::Signal);
        }
        if exceptions.network {
            support.net = BitFlags::empty();
        }
        Ok(Domain {
            ruleset: support.create().step("create a Landlock ruleset")?,
            handled: support.fs,
        })
    }

    pub fn allow(&mut self, beneath: BorrowedFd, rights: Rights) -> Result<(), SealError> {
        let rights = rights & self.handled;
        if !rights.is_empty() {
            let added = (&mut self.ruleset).add_rule(PathBeneath::new(beneath, rights));
            added.step("add a Landlock rule")?;
        }
        Ok(())
    }

    /// Allows a file or folder by name. One that does not exist needs no rule.
    pub fn allow_path(&mut self, path: &Path, rights: Rights) -> Result<(), SealError> {
        match rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()) {
            Ok(opened) => self.allow_opened(opened.as_fd(), rights),
            Err(_) => Ok(()),
        }
    }

    /// A file gets those of `rights` that a file can have.
    pub fn allow_opened(
        &mut self,
        opened: BorrowedFd,
        mut rights: Rights,
    ) -> Result<(), SealError> {
        let stat = rustix::fs::fstat(opened).step("look at an allowed path")?;
        if FileType::from_raw_mode(stat.st_mode) != FileType::Directory {
            rights &= AccessFs::from_file(ABI::V10);
        }
        self.allow(opened, rights)
    }

    /// Allows the paths that the profile itself names.
    pub fn allow_listed(&mut self, profile: &SandboxProfile) -> Result<(), SealError> {
        let rules = profile.landlock.iter();
        for rule in rules.filter(|rule| rule.when.holds(Tags::empty())) {
            for path in rule.paths {
                self.allow_path(path.as_ref(), rule.flags())?;
            }
        }
        Ok(())
    }

    pub fn enforce(self) -> Result<(), SealError> {
        let status = self.ruleset.restrict_self().step("enforce Landlock")?;
        if status.ruleset != RulesetStatus::FullyEnforced || !status.no_new_privs {
            return Err("the kernel enforces only part of the ruleset").step("enforce Landlock");
        }
        Ok(())
    }
}
