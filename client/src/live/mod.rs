//! A [`Client`](crate::Client) on real sockets, and the other ways to a server that the SDK and the harness share.

mod address;
mod admin;
mod caller;
mod documents;
mod driver;
mod grpc;
mod http;
mod http_calls;
mod login;
mod polling;
mod servers;

pub use address::Address;
pub use admin::{Clash, Imported, Listed, Unrecognized};
pub use caller::Caller;
pub use driver::{Host, drive};
pub use http::HttpConnection;
pub use login::{Authenticator, Login};
pub use servers::{Access, ServerList};
