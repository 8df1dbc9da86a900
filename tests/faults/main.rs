//! Real deployments and real faults: `cargo test --test faults`. Needs Linux, PgBouncer and libfaketime.

mod checker;
mod clients;
mod deployments;
mod history;
mod nemesis;
mod replicas;
#[path = "../it/support/mod.rs"]
#[expect(dead_code, unused_imports, reason = "the other test binary uses more of it")]
mod support;
