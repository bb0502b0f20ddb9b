//! The config server's logic, without IO: events and the time go in, actions and a deadline come out.
//!
//! Time is a `Duration` since any fixed origin. No output depends on the order of a hash map, so the
//! same inputs always give the same outputs.

mod config;
mod listens;
mod node;
mod policy;
mod replication;
mod session;
mod table;
mod tasks;
mod write;

pub use config::{Audience, Config, Reader, Version};
pub use listens::Listens;
pub use node::{Batch, Fanout, Node, Update};
pub use policy::{LoadPolicy, NotifyPolicy, PushPolicy, SessionPolicy, SyncPolicy};
pub use replication::{DumpTask, Load, Replication};
pub use session::{CANNOT_TELL, Eviction, Reply, Session, SessionRules};
pub use table::{SessionId, Table};
pub use tasks::{Attempt, Backoff, Merge, Since, Tasks, Ticket};
pub use write::{Action, Change, Commit, Revision, Write, WriteError};
