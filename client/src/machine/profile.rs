//! The timers of the SDK that a client imitates.

use std::time::Duration;

#[derive(Debug, Clone)]
pub struct Profile {
    /// The address that the client declares.
    pub client_ip: Box<str>,
    /// For a dial, and for each of the client's own calls.
    pub call_timeout: Duration,
    /// Tries of a call within its time-out, of a health check, and of the first connection.
    pub tries: u32,
    pub setup_timeout: Duration,
    /// The wait after the set-up, for a server that does not acknowledge it.
    pub setup_pause: Duration,
    /// After this much silence, the client checks the server's health.
    pub health_period: Duration,
    /// The pause between reconnects grows by this with each pass over the server list.
    pub reconnect_step: Duration,
    pub max_reconnect_steps: u32,
    /// The pause before listening again after a failure.
    pub listen_retry: Duration,
    /// How often every key is checked, whether or not it was pushed.
    pub resync: Duration,
}

impl Profile {
    /// The most keys that the Java SDK listens to on one connection.
    pub const MAX_LISTENS: usize = 3000;

    /// nacos-client 2.x.
    pub fn java() -> Self {
        Self {
            client_ip: "127.0.0.1".into(),
            call_timeout: Duration::from_secs(3),
            tries: 4,
            setup_timeout: Duration::from_secs(5),
            setup_pause: Duration::from_millis(100),
            health_period: Duration::from_secs(5),
            reconnect_step: Duration::from_millis(100),
            max_reconnect_steps: 50,
            listen_retry: Duration::from_millis(50),
            resync: Duration::from_secs(180),
        }
    }
}
