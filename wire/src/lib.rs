//! What a connection's task runs on, in the server and in the client alike.
//!
//! One task drives an HTTP/2 connection and all of its streams. [`Cork`] gives each turn of that task
//! one write to the socket, and [`Alarm`] gives it one timer. Its [`Socket`] may be TLS.

mod clock;
mod cork;
mod tls;

pub use clock::{Alarm, Clock};
pub use cork::{Cork, CorkedIo};
pub use tls::{Acceptor, Connector, Protocol, Socket, TlsError};

/// The HTTP/2 window, per stream and per connection, that grpc-java announces.
pub const WINDOW_BYTES: u32 = 1024 * 1024;
/// h2 closes a connection whose unread small frames pass a budget. This one lets pushes or acks fill the window.
pub const SMALL_FRAME_BUDGET: usize = 4 * WINDOW_BYTES as usize;
