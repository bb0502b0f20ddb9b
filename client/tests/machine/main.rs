//! The state machine, without sockets.

mod bench;
mod convergence;
mod java;
mod other_sdks;
mod watching;
