//! Bounds on what one session may use. One table gives the defaults and a profile's `[limits]`.

use std::ops::RangeInclusive;
use std::sync::LazyLock;
use std::time::Duration;

use serde::Deserialize;

use super::values::{Number, Size, Span};

const MIB: usize = 1 << 20;
const DAY: u64 = 86_400;
pub const UNLIMITED: usize = usize::MAX / 4;

/// The TypeScript SDK closes the connection on a line over 10 MiB. This leaves room for the
/// envelope.
pub const REPLY_BYTES: usize = 10 * MIB - 64 * 1024;

/// The range of `output_bytes`. A tool's text is sent twice, and a cut needs room for its note.
pub const OUTPUT_RANGE: RangeInclusive<usize> = 1024..=4 * MIB;

/// The first `Limits` is made before any process is sealed, so none needs `sysinfo` for this.
static MACHINE_MEMORY: LazyLock<usize> = LazyLock::new(|| {
    let machine = rustix::system::sysinfo();
    machine.totalram as usize * machine.mem_unit as usize
});

trait Amount {
    fn amount(self) -> u64;
}

impl Amount for usize {
    fn amount(self) -> u64 {
        self as u64
    }
}

impl Amount for Duration {
    fn amount(self) -> u64 {
        self.as_secs()
    }
}

macro_rules! limits {
    ($($(#[$attribute:meta])* $name:ident: $type:ty = $default:expr, as $written:ty;)*) => {
        #[derive(Clone, Debug)]
        pub struct Limits {
            $(pub $name: $type,)*
        }

        impl Default for Limits {
            fn default() -> Limits {
                Limits { $($name: $default,)* }
            }
        }

        /// The limits that a profile sets.
        #[derive(Clone, Debug, Default, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct WrittenLimits {
            $($(#[$attribute])* pub $name: Option<$written>,)*
        }

        impl Limits {
            pub fn set(&mut self, written: &WrittenLimits) {
                $(self.$name = written.$name.map_or(self.$name, |value| value.0);)*
            }

            /// Those that differ from the defaults, with times in seconds.
            pub fn unusual(&self) -> Vec<(&'static str, u64)> {
                let all = [$((stringify!($name), self.$name.amount(), <$type>::amount($default)),)*];
                let unusual = all.into_iter().filter(|(_, value, default)| value != default);
                unusual.map(|(name, value, _)| (name, value)).collect()
            }

            pub fn lower_to(&mut self, written: &WrittenLimits) {
                $(self.$name = written.$name.map_or(self.$name, |value| value.0.min(self.$name));)*
            }
        }
    };
}

limits! {
    message_bytes: usize = 16 * MIB, as Size<1024, { 256 * MIB }>;
    output_bytes: usize = 64 * 1024, as Size<1024, { 4 * MIB }>;
    chunk_bytes: usize = 4 * MIB, as Size<4, { 7 * MIB }>;
    file_bytes: usize = 64 * MIB, as Size<1, { 256 * MIB }>;
    page_entries: usize = 10_000, as Number<30_000>;
    tree_entries: usize = 100_000, as Number<150_000>;
    walk_depth: usize = 256, as Number<1024>;
    other_names: usize = 50_000, as Number<150_000>;
    operation_time: Duration = Duration::from_secs(60), as Span;
    grants: usize = 256, as Number<4096>;
    locks: usize = 512, as Number<3000>;
    lock_idle_time: Duration = Duration::from_secs(600), as Span;
    watches: usize = 256, as Number<4096>;
    answer_wait: Duration = Duration::from_secs(45), as Span;
    request_life: Duration = Duration::from_secs(600), as Span;
    undo_bytes: usize = 2048 * MIB, as Size<1, UNLIMITED>;
    undo_age: Duration = Duration::from_secs(30 * DAY), as Span;
    audit_bytes: usize = 1024 * MIB, as Size<{ 64 * 1024 }, UNLIMITED>;
    operations_per_second: usize = 50_000, as Number<UNLIMITED>;
    searches_per_second: usize = 50, as Number<UNLIMITED>;
    read_bytes_per_second: usize = UNLIMITED, as Size<1, UNLIMITED>;
    written_bytes_per_second: usize = UNLIMITED, as Size<1, UNLIMITED>;
    read_bytes: usize = UNLIMITED, as Size<1, UNLIMITED>;
    written_bytes: usize = UNLIMITED, as Size<1, UNLIMITED>;
    command_time: Duration = Duration::from_secs(3600), as Span;
    command_processes: usize = 2048, as Number<30_000>;
    command_memory: usize = *MACHINE_MEMORY / 4 * 3, as Size<{ 16 * MIB }, UNLIMITED>;
    index_bytes: usize = 256 * MIB, as Size<1, UNLIMITED>;
    #[serde(alias = "mirror_bytes")]
    scratch_bytes: usize = 20 * 1024 * MIB, as Size<MIB, UNLIMITED>;
    alert_denials: usize = 50, as Number<UNLIMITED>;
    alert_files_read: usize = 2000, as Number<1_000_000>;
    alert_deletions: usize = 1000, as Number<UNLIMITED>;
}
