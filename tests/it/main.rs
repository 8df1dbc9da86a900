//! Postern's behaviour, through HTTP, against the real binary and a real PostgreSQL.

mod access;
mod commands;
mod contracts;
mod dead_letters;
mod deduplication;
mod delivery;
mod durability;
mod embedded;
mod filters;
mod messages;
mod openapi;
mod ordering;
mod retention;
mod server;
mod subscriptions;
mod support;
