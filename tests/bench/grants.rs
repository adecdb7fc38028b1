//! Starting and ending a worker.

use crate::report::{median, memory, row, time};
use crate::support::World;

const ROUNDS: usize = 200;
const LIVE: usize = 256;

pub fn run() {
    let world = World::new();
    let mut peer = world.broker(&["--write", &world.root]);
    // Keeps the session's start out of the first sample.
    peer.grant(&world.mkdir("first"));

    let (mut grants, mut revocations, mut starts) = (Vec::new(), Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        // A revoked path stays denied, so each round needs its own.
        let folder = world.mkdir(&round.to_string());
        let (elapsed, grant) = time(|| peer.grant(&folder));
        grants.push(elapsed);
        peer.list(&folder).ok();

        revocations.push(time(|| world.cli(&["revoke", &grant]).succeeds()).0);
        peer.notification("notifications/files/revoked");
        starts.push(time(|| world.cli(&["--help"]).succeeds()).0);
    }
    median("grant (files/consent)", grants);
    median("revocation (grantfs revoke)", revocations);
    median("  starting a command (grantfs --help)", starts);

    let before = memory(&peer.process);
    for number in 1..LIVE {
        let folder = world.mkdir(&format!("live/{number}"));
        peer.grant(&folder);
        peer.list(&folder).ok();
    }
    let each = (memory(&peer.process) - before) / (LIVE - 1) as f64;
    row(
        "memory of each of 256 live grants",
        &format!("{each:8.3} MiB"),
    );
}
