//! Postern's behaviour, through HTTP, against the real binary and a real PostgreSQL.

mod access;
mod commands;
mod contracts;
mod database;
mod dead_letters;
mod deduplication;
mod delivery;
mod doctor;
mod durability;
mod embedded;
mod filters;
mod gateways;
mod messages;
mod openapi;
mod ordering;
mod overload;
mod retention;
mod server;
mod subscriptions;
mod support;
