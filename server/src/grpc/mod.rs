//! The gRPC port.
//!
//! The services are tonic's. They run on h2 directly, with one task for a whole connection, because
//! under hyper every call costs a task and every connection's stream holds one.

mod connection;
mod exchange;
mod services;
mod unary;

pub use connection::serve;
