//! What the drivers tell the ledger. All times are on one clock.

use std::sync::Arc;
use std::time::Duration;

use confstorm_client::{CallError, Trigger};
use confstorm_proto::Response;

use crate::content::Seen;
use crate::schedule::Arrival;

/// A publish must be reported as sent before it leaves, so that no client can report it first.
#[derive(Debug, Clone)]
pub enum Observation {
    Connected {
        client: u32,
        node: usize,
        planned: Duration,
        at: Duration,
    },
    Disconnected {
        client: u32,
        at: Duration,
        reason: Arc<str>,
    },
    /// One of a client's own listens, polls or queries failed. It tries again.
    Stumbled {
        at: Duration,
        reason: Arc<str>,
    },
    /// The server has confirmed all of this client's keys.
    InSync {
        client: u32,
    },
    Notified {
        client: u32,
        subscription: u32,
        at: Duration,
    },
    /// A notification that the client was told to lose.
    Ignored {
        subscription: u32,
        at: Duration,
    },
    Fetched(Fetch),
    Sent(Box<Sent>),
    /// The key's write in flight is over.
    Answered {
        key: u32,
        at: Duration,
        outcome: Outcome,
        lag: Duration,
    },
    Read {
        arrival: Arrival,
        at: Duration,
        outcome: Outcome,
        seen: Option<Seen>,
        lag: Duration,
    },
    /// It must be reported before it is done. Faults are numbered in the order of their names.
    FaultBegan {
        fault: usize,
        at: Duration,
    },
    FaultHealed {
        fault: usize,
        at: Duration,
        /// How long its node took to start.
        boot: Option<Duration>,
    },
    /// A read is still unanswered, past the abort rule's limit.
    Overdue {
        waited: Duration,
    },
    /// It must be reported before the step's writes leave.
    StepBegun {
        rollout: usize,
        at: Duration,
    },
    StepEnded {
        rollout: usize,
        took: Duration,
        /// Why its writes failed.
        error: Option<String>,
    },
    Unsent {
        arrival: Arrival,
        at: Duration,
    },
}

#[derive(Debug, Clone, Copy)]
pub struct Fetch {
    pub client: u32,
    pub subscription: u32,
    /// When the client heard of the change.
    pub learned_at: Duration,
    pub at: Duration,
    pub seen: Seen,
    pub trigger: Trigger,
    pub lateness: Lateness,
}

#[derive(Debug, Clone)]
pub struct Sent {
    pub arrival: Arrival,
    pub sequence: u32,
    pub at: Duration,
    /// How long it waited for the write before it.
    pub key_wait: Duration,
    /// How much of the time since it was planned the generator was late.
    pub lag: Duration,
    /// [`Lateness::total`] of each client thread at this moment.
    pub lateness: Box<[Duration]>,
}

/// How long a client thread has been running late since it started, in all.
#[derive(Debug, Clone, Copy, Default)]
pub struct Lateness {
    pub thread: usize,
    pub total: Duration,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    Acked,
    /// It surely had no effect.
    Failed(String),
    /// It may have had its effect, or may not.
    Unknown(String),
}

impl Outcome {
    /// Only the success of the request's own type counts, whatever the gRPC status was.
    pub fn of(result: &Result<Response, CallError>, is_success: impl FnOnce(&Response) -> bool) -> Self {
        match result {
            Ok(response) if is_success(response) => Self::Acked,
            Ok(Response::Refused(refusal)) if refusal.is_definite() => Self::Failed(refusal.to_string()),
            Ok(Response::Refused(refusal)) => Self::Unknown(refusal.to_string()),
            Ok(Response::NotFound) => Self::Failed("the config was not found".to_owned()),
            Ok(_) => Self::Unknown("the reply had another request's type".to_owned()),
            Err(error @ CallError::Unsent(_)) => Self::Failed(error.to_string()),
            Err(error @ CallError::Lost(_)) => Self::Unknown(error.to_string()),
        }
    }
}
