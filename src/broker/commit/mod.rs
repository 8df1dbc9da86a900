//! The one commit path. Publications and subscriptions that have something to write wait on the
//! [`Agenda`]. Whenever a line is free, the [`Committer`] cuts a group of proposals from it, and hands
//! each its own verdict.

mod agenda;
mod committer;
mod flight;
mod group;
mod lanes;
mod publication;
mod tip;

pub use self::{
    agenda::{Agenda, Offer, Preview, Proposer, Turn},
    committer::Committer,
    publication::{Outgoing, Publication, Published},
};
