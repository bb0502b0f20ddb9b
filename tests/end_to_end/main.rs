//! Tests that start the real binary.

mod auth;
mod cluster;
mod config_command;
mod connections;
mod faults;
mod fleets;
mod harness;
mod http_api;
mod operating;
mod planted_faults;
mod protocol;
mod recordings;
mod reported_faults;
mod sdk;
mod serving;
mod simulator;
mod staging;
mod support;
mod tls;
mod transfer;
