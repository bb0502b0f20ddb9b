//! Tests that start the real binary.

mod auth;
mod harness;
mod http_api;
mod planted_faults;
mod protocol;
mod recordings;
mod serving;
mod support;
mod transfer;
