//! Tests that hold grantfs against git, which plain `cargo test` must not need. Run them with
//! `cargo test --test git`.

mod ignore;
mod patch;
mod sandbox;
#[allow(
    dead_code,
    unused_imports,
    reason = "this needs only part of the black-box harness"
)]
#[path = "../e2e/support/mod.rs"]
mod support;
mod tracked;
