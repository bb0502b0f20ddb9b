//! The load harness. It sees every server from outside, through the Nacos protocol.
//!
//! Only [`live`] does IO. The simulator shares all the rest, down to the steps of a run in [`conduct`].

pub mod abort;
pub mod conduct;
pub mod content;
pub mod dispatch;
pub mod footprint;
pub mod forecast;
pub mod ledger;
pub mod live;
pub mod plan;
pub mod report;
pub mod result;
pub mod rollout;
pub mod scenario;
pub mod schedule;
pub mod subscriber;
pub mod verdict;
