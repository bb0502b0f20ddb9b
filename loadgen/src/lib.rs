//! The load harness. It sees every server from outside, through the Nacos protocol.
//!
//! Only [`live`] does IO. The scenario, plan, schedule, ledger, result and verdict are plain values.

pub mod content;
pub mod dispatch;
pub mod ledger;
pub mod live;
pub mod plan;
pub mod report;
pub mod result;
pub mod scenario;
pub mod schedule;
pub mod verdict;
