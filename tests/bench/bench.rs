//! Measures the real binary from outside: `cargo bench`, or `cargo bench -- GROUP` for one group.

#[allow(
    dead_code,
    unused_imports,
    reason = "the benchmark needs only part of the tests' harness"
)]
#[path = "../e2e/support/mod.rs"]
mod support;

#[allow(dead_code, reason = "as above")]
#[path = "../e2e/gateway/client.rs"]
mod http_client;

mod commands;
mod day;
mod download;
mod durable;
mod grants;
mod host;
mod interfaces;
mod patterns;
mod peers;
mod records;
mod report;
mod requests;
mod sandboxes;
mod scale;
mod serve;
mod transfer;
mod watch;

const GROUPS: &[(&str, fn())] = &[
    ("peers", peers::run),
    ("sandboxes", sandboxes::run),
    ("requests", requests::run),
    ("durable", durable::run),
    ("commands", commands::run),
    ("project", commands::project),
    ("start", host::start),
    ("opens", host::opens),
    ("patterns", patterns::run),
    ("interfaces", interfaces::run),
    ("download", download::run),
    ("grants", grants::run),
    ("transfer", transfer::run),
    ("watch", watch::run),
    ("scale", scale::run),
    ("serve", serve::run),
    ("records", records::run),
    ("day", day::run),
];

fn main() {
    let args: Vec<String> = std::env::args().skip(1).collect();
    // `cargo test --all-targets` runs this too, unoptimized and without the flag.
    if !args.iter().any(|arg| arg == "--bench") {
        println!("run the benchmark with `cargo bench`");
        return;
    }
    let filters: Vec<&String> = args.iter().filter(|arg| !arg.starts_with('-')).collect();
    for (name, run) in GROUPS {
        if filters.is_empty() || filters.iter().any(|filter| name.contains(filter.as_str())) {
            println!("\n{name}");
            run();
        }
    }
}
