//! Postern's vocabulary: names, messages, settings, filters and limits. No I/O happens here.

pub mod access;
mod attributes;
pub mod dead_letter;
pub mod destination;
mod envelope;
pub mod erasure;
pub mod event;
pub mod expectation;
pub mod filter;
mod ids;
pub mod journal;
pub mod json;
pub mod limits;
mod message;
mod name;
pub mod network;
pub mod outcome;
mod packed;
mod pattern;
pub mod push;
mod run;
pub mod subscription;
pub mod text;
mod time;

pub use attributes::Attributes;
pub use ids::{DeadLetterId, EntryId, Incarnation, Position, SubscriptionId, TopicId};
pub use limits::Limits;
pub use message::Message;
pub use name::Name;
pub use packed::Packed;
pub use pattern::{Selection, TypePattern, covers, is_pattern};
pub use run::{Page, Run, Stored};
pub use time::Timestamp;

/// Publishes the system events, and owns the subscriptions that the settings declare on open topics.
pub const OWN_SYSTEM: &str = "postern";

pub fn is_system_event(message_type: &str) -> bool {
    message_type.strip_prefix(OWN_SYSTEM).is_some_and(|rest| rest.starts_with('.'))
}

/// How many cases a property test runs. `FUZZ=100` runs a hundred times as many.
#[cfg(test)]
pub fn cases(usual: u32) -> u32 {
    usual * std::env::var("FUZZ").map_or(1, |times| times.parse().expect("FUZZ is a number"))
}

/// Property tests run the same cases every time.
#[cfg(test)]
pub fn seeded(usual: u32) -> proptest::test_runner::Config {
    let (cases, rng_seed) = (cases(usual), proptest::test_runner::RngSeed::Fixed(1));
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}

#[cfg(test)]
pub mod parser_tests;
