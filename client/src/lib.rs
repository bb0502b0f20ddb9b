//! A Nacos config client.
//!
//! [`Client`] is the Java SDK's behaviour as a state machine without IO. [`live`] runs one over TCP.

pub mod live;
mod machine;

pub use machine::{CallError, CallId, Client, Event, Input, Output, Profile, Trigger};
