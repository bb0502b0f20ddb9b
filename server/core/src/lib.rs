//! The config server's logic, without IO: events and the time go in, actions and a deadline come out.
//!
//! Time is a `Duration` since any fixed origin. No output depends on the order of a hash map, so the
//! same inputs always give the same outputs.

mod config;
mod health;
mod listens;
mod members;
mod moves;
mod node;
mod policy;
mod replication;
mod session;
mod table;
mod tasks;
mod write;

pub use config::{Audience, Config, Reader, Version};
pub use health::Health;
pub use listens::Listens;
pub use members::{Member, Report};
pub use moves::{Move, Moves};
pub use node::{Batch, Fanout, Job, Node, Update};
pub use policy::{ClusterPolicy, LoadPolicy, NotifyPolicy, PushPolicy, SessionPolicy, SyncPolicy};
pub use replication::{DumpTask, Load, PeerCall, Replication};
pub use session::{CANNOT_TELL, Eviction, Reply, Session, SessionRules, SessionTotals};
pub use table::{SessionId, Table};
pub use tasks::{Attempt, Backoff, Merge, Since, Tasks, Ticket};
pub use write::{Action, Change, Commit, Revision, Write, WriteError};
