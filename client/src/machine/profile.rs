//! The habits and timers of the SDK that a client imitates.

use std::time::Duration;

use confstorm_proto::{AckKind, Spelling};

#[derive(Debug, Clone)]
pub struct Profile {
    /// The name and version that the client declares.
    pub version: &'static str,
    pub transport: Transport,
    /// How it writes the default namespace.
    pub spelling: Spelling,
    /// For a dial, and for each of the client's own calls but a query.
    pub call_timeout: Duration,
    pub query_timeout: Duration,
    /// Tries of a call within its time-out, of a health check, and of the first connection.
    pub tries: u32,
    pub setup_timeout: Duration,
    /// The wait after a set-up that is not acknowledged, or before trying a health check that came too early.
    pub setup_pause: Duration,
    /// After this much silence, the client checks the server's health.
    pub health_period: Duration,
    pub reconnect: Reconnect,
    /// A connection that is lost sooner than this counts as a failed attempt.
    pub stable_after: Duration,
    pub pings: Pings,
    /// The response type with which it answers a push.
    pub ack: AckKind,
    /// Whether a push is followed by a listen, or straight by the query.
    pub listens_before_query: bool,
    /// Whether a query is followed by a listen with the new md5.
    pub listens_after_query: bool,
    /// Whether it listens again at once after a reconnect, or only at the next resync.
    pub listens_after_reconnect: bool,
    /// Whether a key is first listened to at the first recheck, and then at each one until it is pushed.
    pub repeats_listens: bool,
    /// The pause before listening again after a failure.
    pub listen_retry: Duration,
    /// How often a key that was refused, or whose listen is repeated, is checked.
    pub recheck: Duration,
    /// How often every key is checked, whether or not it was pushed.
    pub resync: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    Grpc(Handshake),
    /// `keep_alive` is whether one connection serves many requests.
    LongPoll {
        keep_alive: bool,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Handshake {
    /// A server check, the set-up, and a wait for its acknowledgement.
    Acknowledged,
    /// A server check, the set-up, and a pause.
    Paused,
    /// The set-up, a health check, and a server check.
    SetupFirst,
}

/// The pause between attempts to connect.
#[derive(Debug, Clone, Copy)]
pub enum Reconnect {
    Fixed(Duration),
    /// It grows by `step` with each pass over the server list.
    Growing {
        step: Duration,
        max: Duration,
    },
    Doubling {
        first: Duration,
        max: Duration,
    },
}

impl Reconnect {
    pub(super) fn pause(self, failures: u32, servers: u32) -> Duration {
        match self {
            Self::Fixed(pause) => pause,
            Self::Growing { step, max } => step.saturating_mul(failures.div_ceil(servers)).min(max),
            Self::Doubling { first, max } => {
                first.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(max)
            }
        }
    }
}

/// HTTP/2 pings, which gRPC libraries send to measure the link.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pings {
    Never,
    Once,
    /// After a reply, unless one is out.
    AfterReplies,
}

const fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

const fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

impl Profile {
    /// The most keys that go into one listen, as in the Java SDK.
    pub const MAX_LISTENS: usize = 3000;
    /// How long a long poll asks to be held.
    pub const POLL_HOLD: Duration = seconds(30);

    pub fn polls(&self) -> bool {
        matches!(self.transport, Transport::LongPoll { .. })
    }

    /// This crate's own SDK: Java's habits, under its own name.
    pub fn native() -> Self {
        Self {
            version: concat!("confstorm:v", env!("CARGO_PKG_VERSION")),
            stable_after: seconds(1),
            pings: Pings::Never,
            ..Self::java()
        }
    }

    /// nacos-client 2.x.
    pub fn java() -> Self {
        Self {
            version: "Nacos-Java-Client:v2.4.3",
            transport: Transport::Grpc(Handshake::Acknowledged),
            spelling: Spelling::Plain,
            call_timeout: seconds(3),
            query_timeout: seconds(3),
            tries: 4,
            setup_timeout: seconds(5),
            setup_pause: millis(100),
            health_period: seconds(5),
            reconnect: Reconnect::Growing { step: millis(100), max: seconds(5) },
            stable_after: Duration::ZERO,
            pings: Pings::Once,
            ack: AckKind::Notify,
            listens_before_query: true,
            listens_after_query: true,
            listens_after_reconnect: true,
            repeats_listens: false,
            listen_retry: millis(50),
            recheck: seconds(5),
            resync: seconds(180),
        }
    }

    /// nacos-client 3.x.
    pub fn java3() -> Self {
        Self { version: "Nacos-Java-Client:v3.2.1", spelling: Spelling::Public, ..Self::java() }
    }

    /// nacos-client 1.4.
    pub fn java1() -> Self {
        Self {
            version: "1.4.8",
            transport: Transport::LongPoll { keep_alive: true },
            spelling: Spelling::Absent,
            tries: 1,
            reconnect: Reconnect::Fixed(seconds(2)),
            listens_after_query: false,
            listen_retry: seconds(2),
            ..Self::java()
        }
    }

    /// nacos-sdk-go 2.3, which calls itself 2.2.7.
    pub fn go() -> Self {
        Self {
            version: "Nacos-Go-Client:v2.2.7",
            transport: Transport::Grpc(Handshake::Paused),
            pings: Pings::Never,
            ack: AckKind::NotifySubscriber,
            resync: seconds(300),
            ..Self::java()
        }
    }

    /// nacos-sdk-python 3.2.
    pub fn python() -> Self {
        Self {
            version: "Nacos-Python-Client:v3.2.0",
            reconnect: Reconnect::Fixed(millis(500)),
            pings: Pings::AfterReplies,
            ack: AckKind::NotifySubscriber,
            listens_after_query: false,
            repeats_listens: true,
            resync: seconds(300),
            ..Self::java()
        }
    }

    /// nacos-config 2.6. It makes no pause after a failure; a millisecond stands for its own work.
    pub fn node() -> Self {
        Self {
            version: "nodejs-diamond-client/2.6.3",
            transport: Transport::LongPoll { keep_alive: false },
            spelling: Spelling::Plain,
            reconnect: Reconnect::Fixed(millis(1)),
            listen_retry: millis(1),
            ..Self::java1()
        }
    }

    /// The crate nacos-sdk 0.8.
    pub fn rust() -> Self {
        Self {
            version: "Nacos-Rust-Client:0.8.3",
            transport: Transport::Grpc(Handshake::SetupFirst),
            setup_pause: millis(300),
            reconnect: Reconnect::Doubling { first: seconds(2), max: seconds(64) },
            pings: Pings::Never,
            listens_before_query: false,
            listens_after_query: false,
            listens_after_reconnect: false,
            resync: seconds(60),
            ..Self::java()
        }
    }
}
