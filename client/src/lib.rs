//! An async client for Nacos-compatible config servers, on tokio.
//!
//! ```no_run
//! # async fn example() -> Result<(), confstorm_client::Error> {
//! use confstorm_client::{ConfigClient, DEFAULT_GROUP, Options};
//!
//! let client = ConfigClient::new(Options::new("127.0.0.1:8848")?)?;
//! client.publish("app.yaml", DEFAULT_GROUP, "port: 80").await?;
//! let mut watch = client.watch("app.yaml", DEFAULT_GROUP).await?;
//! while let Some(config) = watch.changed().await? {
//!     println!("{}", config.content());
//! }
//! # Ok(())
//! # }
//! ```
//!
//! [`ConfigClient`] is all that an application needs. Under it, [`Client`] is an SDK's behaviour as a
//! state machine without IO, and [`live`] runs one over TCP. The load harness uses those two directly.

mod error;
pub mod live;
mod machine;
mod sdk;

pub use confstorm_proto::{Details, Md5};
pub use error::Error;
pub use live::{Address, Clash, Imported, Listed, Login};
pub use machine::{
    CallError, CallId, Client, Event, Handshake, Input, Output, Pings, Profile, Reconnect, Transport, Trigger,
};
pub use sdk::{Config, ConfigClient, DEFAULT_GROUP, Options, Publish, Source, Version, Watch};
