//! The systems under test. Each gets a fresh queue for every measurement.

pub mod nats;
pub mod pgmq;
pub mod postern;
pub mod rabbitmq;
pub mod redis;
