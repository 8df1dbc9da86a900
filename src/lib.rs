//! Postern, a contract-first messaging gateway on PostgreSQL. `docs/architecture.md` is the map.

mod app;
mod auth;
mod broker;
pub mod cli;
mod config;
mod contracts;
mod gateway;
mod http;
mod model;
pub mod postgres;
mod push;
mod store;
mod telemetry;
