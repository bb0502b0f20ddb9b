pub mod balancer;
pub mod cluster;
pub mod database;
pub mod grpc;
pub mod http;
pub mod process;
pub mod proxy;

use std::time::{Duration, Instant};

/// Waits for something that the server does by itself.
pub async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + grpc::PATIENCE;
    while !holds().await {
        assert!(Instant::now() < deadline, "it never happened");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
