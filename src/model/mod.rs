//! Postern's vocabulary: names, messages, settings, filters and limits. No I/O happens here.

pub mod dead_letter;
pub mod filter;
pub mod json;
mod limits;
mod message;
mod name;
pub mod subscription;
pub mod text;
mod time;

pub use limits::Limits;
pub use message::{Attributes, Message, Run, Stored};
pub use name::{Name, TypePattern};
pub use time::Timestamp;

/// A message's place in its topic's log, counted from 1.
pub type Position = i64;
