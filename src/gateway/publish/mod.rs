//! Publishing: authorize, validate, wrap, store.

mod events;
mod intake;
mod labels;
mod mixed;
mod options;
mod publisher;
mod publishing;
mod refusal;
mod rights;

pub use self::{
    events::EventRules,
    intake::Accepted,
    options::{PublishOptions, Shape},
    publisher::Publisher,
    publishing::Publishing,
};
