//! An active subscription. Calls gather on its desk; when the commit path asks, it decides on them all
//! and proposes one journal entry, and it answers them on the verdict.
//!
//! Deciding never waits. What it lacks is loaded by a task, and it then asks to be called on again.

mod active;
mod call;
mod desk;
mod handover;
mod loading;
mod registry;
mod request;
mod shared;
mod shelf;
mod traffic;

pub use self::{
    call::{Call, Outcomes, Receive},
    handover::{Delivery, Handover},
    registry::Registry,
    request::{Report, Request, Whereabouts},
    shared::Shared,
};
