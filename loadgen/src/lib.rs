//! The load harness. It sees every server from outside, through the Nacos protocol.
//!
//! Only [`live`] does IO. The scenario, plan, schedule, ledger, result and verdict are plain values.

pub mod abort;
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
pub mod verdict;
