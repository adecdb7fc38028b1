//! Small things that every process may use.

pub mod bucket;
pub mod bytes;
pub mod escape;
pub mod failpoint;
pub mod filesystem;
pub mod http;
pub mod io;
pub mod phrases;
pub mod reftable;
pub mod stderr;
pub mod tally;

pub fn timestamp(time: jiff::Timestamp) -> String {
    format!("{time:.3}")
}

/// Straight from the kernel. In a static build the usual crate opens `/dev/urandom`, which a sandbox forbids.
pub fn random_uuid() -> uuid::Uuid {
    let mut bytes = [0; 16];
    let fill = || rustix::rand::getrandom(&mut bytes[..], rustix::rand::GetRandomFlags::empty());
    // So few bytes always come whole, and every filter allows the call.
    assert_eq!(
        rustix::io::retry_on_intr(fill),
        Ok(16),
        "the kernel gave no random bytes"
    );
    uuid::Builder::from_random_bytes(bytes).into_uuid()
}

/// Cryptographically random.
pub fn random_u64() -> u64 {
    // Each half of a v4 UUID has a few fixed bits, in different places.
    let (high, low) = random_uuid().as_u64_pair();
    high ^ low
}
