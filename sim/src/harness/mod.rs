//! The load generator's side: the fleets, the publishers and readers, and the conductor's hands.

mod clients;
mod faults;
mod rig;
mod senders;

pub use clients::Clients;
pub use rig::SimRig;
pub use senders::Senders;
