//! The Nacos 2.x config protocol as typed messages.
//!
//! Field spellings, nulls and the SDKs' quirks stop here: a decoded message is valid. This crate does
//! no IO and reads no clock.

mod content;
mod content_type;
mod frame;
mod json;
mod key;
mod request;
mod response;
mod stats;
mod stream;
mod variant;

pub use content::{Content, Details, Document, HeldMd5, Md5, Publication};
pub use content_type::{guess_type, known_type};
pub use frame::{FrameError, FrameReader, MAX_MESSAGE_BYTES, whole_message};
pub use generated::{Body, Header, Metadata, Payload};
pub use json::Malformed;
pub use key::{ConfigKey, InvalidParam, Spelling, WireKey};
pub use request::{BadRequest, Envelope, ListenEntry, Origin, Request, RequestKind};
pub use response::{ErrorCode, Refusal, Response};
pub use stats::{RetryGaps, STATS_PATH, ServerStats, StageCounters, Stages};
pub use stream::{AckKind, ClientMessage, ClientMetrics, RequestId, ServerMessage, Setup};
pub use variant::{TAG_HEADER, Tag, Variant};

mod generated {
    include!(concat!(env!("OUT_DIR"), "/_.rs"));
}

/// SDKs are given the HTTP port and add this to find the gRPC port.
pub const GRPC_PORT_OFFSET: u16 = 1000;
/// The gRPC path of unary calls.
pub const UNARY_PATH: &str = "/Request/request";
/// The gRPC path of the push stream.
pub const STREAM_PATH: &str = "/BiRequestStream/requestBiStream";
